"""Which family to use, for a response that the chosen one cannot give."""

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.families.classical import is_whole
from lmerpy.families.family import Family


def other_family(family: Family, y: Floats, is_bad: Bools) -> str:
    """A sentence or two, from the whole response and the rows that `family` refuses."""
    if family.circular:
        return ""
    if y.min() < 0:
        return "If negative values stand for missing ones, make them NaN. If they are real, use gaussian or t_family."
    is_count = is_whole(y).all()
    has_zeros = not y.all()
    if not y[is_bad].any():
        if is_count and family.discrete:
            return f"To allow zeros, add ziformula='~ 1', or use {family.name.removeprefix('truncated_')}."
        return f"To allow zeros, add ziformula='~ 1', or use {'ordbeta' if y.max() <= 1 else 'tweedie'}."
    too_large = [name for name in family.ceilings(y) if name in family.constants]
    if too_large:
        return f"Give a smaller {too_large[0]}, or leave it out to estimate it."
    if is_count:
        return "For counts with no known number of trials, use poisson or nbinom2." if y.max() > 1 else "Use binomial."
    rates = "For a rate, model its count, with offset(log(exposure)). " if family.discrete else ""
    if y.max() <= 1:
        suited = "ordbeta" if has_zeros or np.any(y == 1) else "beta_family"
        return f"{'' if family.has_trials else rates}For proportions with no trials, use {suited}."
    if not family.in_range(np.array([2.0]))[0]:
        return f"Divide percentages by 100. For amounts with no upper end, use {'tweedie' if has_zeros else 'Gamma'}."
    return f"{rates}For amounts that are not counted, use {'tweedie' if has_zeros else 'Gamma'}."
