"""Rates from a beta distribution, on the logit scale."""

import numpy as np

from lmerpy.arrays import Floats


def draw_logits(a: Floats, b: Floats, rng: np.random.Generator) -> Floats:
    """The logits of Beta(a, b) variates, which for a small shape would themselves round to 0 or 1.

    A Gamma(s) variate is a Gamma(s + 1) one times U^(1 / s) (Marsaglia and Tsang 2000, ACM TOMS 26, 363-372).
    """
    first, second = (np.log(rng.gamma(shape + 1)) - rng.exponential(1 / shape) for shape in (a, b))
    return first - second
