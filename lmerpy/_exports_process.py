from lmerpy.bayes.metropolis import metropolis
from lmerpy.bayes.process.angles import angle_difference, kappa_to_sd, sd_to_kappa, von_mises_mixture
from lmerpy.bayes.process.family import ProcessFamily
from lmerpy.bayes.process.psychometric import psychometric

__all__ = [
    "ProcessFamily",
    "angle_difference",
    "kappa_to_sd",
    "metropolis",
    "psychometric",
    "sd_to_kappa",
    "von_mises_mixture",
]
