from lmerpy.bayes.metropolis import metropolis

__all__ = ["metropolis"]
