from lmerpy.plots.predictive import pp_check

__all__ = ["pp_check"]
