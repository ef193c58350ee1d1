"""P-values and critical values adjusted for a family of t tests.

Arrays are (families, tests). A test that is NaN does not count towards its family's size.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.errors import choose
from lmerpy.inference.studentized_range import LARGEST_DF, range_tail

_SYNONYMS = {"bh": "fdr", "dunnett": "dunnettx"}


def adjustment_name(adjust: object) -> str:
    spelt = _SYNONYMS.get(str(adjust).casefold(), adjust)
    return choose("adjust", spelt, ["tukey", "holm", "bonferroni", "sidak", "fdr", "dunnettx", "none"])


def for_intervals(adjust: str) -> str:
    """Stepwise methods have no intervals of their own."""
    return "bonferroni" if adjust in ("holm", "fdr") else adjust


def means_compared(tests: float) -> float:
    """The number of means that has this many pairs."""
    return float(1 + np.sqrt(1 + 8 * tests)) / 2


def _single_step(adjust: str, tests: int, size: Floats, df: Floats) -> Floats:
    """The adjusted p-value of a statistic of absolute value `size`."""
    p = 2 * special.stdtr(df, -size)
    if adjust == "none" or tests == 1:
        return p
    if adjust == "bonferroni":
        return np.minimum(tests * p, 1)
    sidak = -np.expm1(special.xlog1py(tests, -p))
    if adjust == "sidak":
        return sidak
    tukey = range_tail(np.sqrt(2) * size, means_compared(tests), df)
    # Dunnett's distribution lies between these two; the weights are those of emmeans' approximation.
    return tukey if adjust == "tukey" else (sidak + (tests - 1) * tukey) / tests


def _stepwise(adjust: str, tests: int, size: Floats, df: Floats) -> Floats:
    """Holm (1979, Scand. J. Stat. 6, 65-70), or Benjamini and Hochberg (1995, JRSS B 57, 289-300)."""
    p = 2 * special.stdtr(df, -size)
    order = np.argsort(p, axis=1)
    ranks = np.arange(p.shape[1])
    ascending = np.take_along_axis(p, order, axis=1)
    if adjust == "holm":
        scaled = np.maximum.accumulate(ascending * (tests - ranks), axis=1)
    else:
        descending = (ascending * tests / (ranks + 1))[:, ::-1]
        scaled = np.fmin.accumulate(descending, axis=1)[:, ::-1]
    np.put_along_axis(p, order, np.minimum(scaled, 1), axis=1)
    return p


def _critical(adjust: str, alpha: float, tests: int, df: Floats) -> Floats:
    """The size of statistic whose adjusted p-value is `alpha`."""
    alone = -special.stdtrit(df, alpha / 2)
    bonferroni = -special.stdtrit(df, alpha / (2 * tests))
    if adjust == "none" or tests == 1:
        return alone
    if adjust == "bonferroni":
        return bonferroni
    if adjust == "sidak":
        return -special.stdtrit(df, -np.expm1(np.log1p(-alpha) / tests) / 2)
    from scipy.optimize.elementwise import find_root  # slow to import

    def excess(size: Floats, df: Floats) -> Floats:
        return np.log(_single_step(adjust, tests, size, df) / alpha)

    # Solve once for each distinct df. The root lies between the unadjusted value and Bonferroni's.
    rounded = np.minimum(df, LARGEST_DF).round(6)
    distinct, first, inverse = np.unique(rounded, return_index=True, return_inverse=True)
    bracket = (0.99 * alone.ravel()[first], 1.01 * bonferroni.ravel()[first])
    roots = find_root(excess, bracket, args=(distinct,), tolerances={"xrtol": 1e-10}).x
    return roots[inverse].reshape(df.shape)


def _by_family_size(function: Callable[..., Floats], *arrays: Floats) -> Floats:
    """Call `function(tests, *arrays)` on the families of each size in turn."""
    counts = np.sum(~np.isnan(arrays[0]), axis=1)
    result = np.full(arrays[0].shape, np.nan)
    for tests in np.unique(counts[counts > 0]):
        result[counts == tests] = function(int(tests), *(array[counts == tests] for array in arrays))
    return result


def adjusted_p(statistic: Floats, df: Floats, adjust: str) -> Floats:
    """Two-sided p-values."""
    function = _stepwise if adjust in ("holm", "fdr") else _single_step
    return _by_family_size(partial(function, adjust), np.abs(statistic), df)


def critical_values(df: Floats, level: float, adjust: str) -> Floats:
    """The multiples of the standard errors that give each family's intervals a joint coverage of `level`."""
    return _by_family_size(partial(_critical, for_intervals(adjust), 1 - level), df)
