"""P-values and critical values adjusted for a family of t tests.

Arrays are (families, tests). A test that is NaN does not count towards its family's size. With `tails` 1, large
statistics alone speak against the null hypothesis.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.errors import choose
from lmerpy.inference.max_t import MaxT, radius_tail
from lmerpy.inference.studentized_range import LARGEST_DF, range_tail

NEED_CORRELATIONS = ("mvt", "scheffe")
_METHODS = ("tukey", "holm", "bonferroni", "sidak", "fdr", "dunnettx", *NEED_CORRELATIONS, "none")
_SYNONYMS = {"bh": "fdr", "dunnett": "dunnettx", "scheffé": "scheffe"}


def adjustment_name(adjust: object) -> str:
    return choose("adjust", _SYNONYMS.get(str(adjust).casefold(), adjust), _METHODS)


def suitable(adjust: str, are_all_pairs: bool, tails: int = 2) -> tuple[str, list[str]]:
    """The adjustment to use, and a note if it is not the one asked for."""
    if adjust == "tukey" and not are_all_pairs:
        return "sidak", ["Note: Tukey's method suits only all pairwise comparisons; Sidak's was used."]
    if tails == 1 and adjust in ("tukey", "dunnettx", "scheffe"):
        return "sidak", [f"Note: The {adjust} method suits only two-sided tests; Sidak's was used."]
    return adjust, []


def for_intervals(adjust: str) -> str:
    """Stepwise methods have no intervals of their own."""
    return "bonferroni" if adjust in ("holm", "fdr") else adjust


def means_compared(tests: float) -> float:
    """The number of means that has this many pairs."""
    return float(1 + np.sqrt(1 + 8 * tests)) / 2


def adjustment_notes(adjust: str, df: Floats, has_intervals: bool = True, has_p: bool = True) -> list[str]:
    counts = set(np.sum(~np.isnan(df), axis=1).tolist()) - {0}
    if adjust == "none" or counts <= {1}:
        return []
    if len(counts) > 1:
        family = "varying family sizes"
    elif adjust == "tukey":
        family = f"comparing a family of {means_compared(max(counts)):.4g} estimates"
    else:
        family = f"{max(counts)} tests"
    notes = []
    if has_intervals:
        notes.append(f"Conf-level adjustment: {for_intervals(adjust)} method for {family}")
    if has_p:
        notes.append(f"P value adjustment: {adjust} method for {family}")
    return notes


def _single_step(adjust: str, tails: int, tests: int, size: Floats, df: Floats) -> Floats:
    """The adjusted p-value of a statistic, or if two-sided of its absolute value, `size`."""
    p = tails * special.stdtr(df, -size)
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


def _stepwise(adjust: str, tails: int, tests: int, size: Floats, df: Floats) -> Floats:
    """Holm (1979, Scand. J. Stat. 6, 65-70), or Benjamini and Hochberg (1995, JRSS B 57, 289-300)."""
    p = tails * special.stdtr(df, -size)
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


def _solved(tail: Callable[[Floats, Floats], Floats], alpha: float, tails: int, tests: int, df: Floats) -> Floats:
    """Where `tail(size, df)` is `alpha`, which is between the unadjusted critical value and Bonferroni's."""
    from scipy.optimize.elementwise import find_root  # slow to import

    def excess(size: Floats, df: Floats) -> Floats:
        return np.log(tail(size, df) / alpha)

    distinct, inverse = np.unique(df.round(6), return_inverse=True)
    alone = -special.stdtrit(distinct, alpha / tails)
    bonferroni = -special.stdtrit(distinct, alpha / (tails * tests))
    bracket = (alone - 0.01 * np.abs(alone), bonferroni + 0.01 * np.abs(bonferroni))
    roots = find_root(excess, bracket, args=(distinct,), tolerances={"xrtol": 1e-10}).x
    return roots[inverse].reshape(df.shape)


def _critical(adjust: str, alpha: float, tails: int, tests: int, df: Floats) -> Floats:
    """The size of statistic whose adjusted p-value is `alpha`."""
    if adjust == "none" or tests == 1:
        return -special.stdtrit(df, alpha / tails)
    if adjust == "bonferroni":
        return -special.stdtrit(df, alpha / (tails * tests))
    if adjust == "sidak":
        return -special.stdtrit(df, -np.expm1(np.log1p(-alpha) / tests) / tails)
    return _solved(partial(_single_step, adjust, tails, tests), alpha, tails, tests, np.minimum(df, LARGEST_DF))


def _correlated_p(adjust: str, family: MaxT, size: Floats, df: Floats) -> Floats:
    """Scheffé's method (1953, Biometrika 40, 87-104) covers every combination of the family's estimates."""
    return family.tail(size, df) if adjust == "mvt" else radius_tail(size, family.rank, df)


def _correlated_critical(adjust: str, alpha: float, tails: int, family: MaxT, df: Floats) -> Floats:
    if adjust == "mvt":
        return _solved(family.tail, alpha, tails, len(df), df)
    rank = family.rank
    return np.sqrt(np.where(np.isinf(df), special.chdtri(rank, alpha), rank * special.fdtri(rank, df, 1 - alpha)))


def _by_family_size(function: Callable[..., Floats], *arrays: Floats) -> Floats:
    """Call `function(tests, *arrays)` on the families of each size in turn."""
    counts = np.sum(~np.isnan(arrays[0]), axis=1)
    result = np.full(arrays[0].shape, np.nan)
    for tests in np.unique(counts[counts > 0]):
        result[counts == tests] = function(int(tests), *(array[counts == tests] for array in arrays))
    return result


def _by_family(function: Callable[..., Floats], families: Sequence[MaxT | None], *arrays: Floats) -> Floats:
    """Call `function(family, *arrays)` on the tests of each family in turn."""
    result = np.full(arrays[0].shape, np.nan)
    for place, family in enumerate(families):
        is_tested = ~np.isnan(arrays[0][place])
        if is_tested.any():
            result[place, is_tested] = function(family, *(array[place, is_tested] for array in arrays))
    return result


def adjusted_p(
    statistic: Floats, df: Floats, adjust: str, tails: int = 2, families: Sequence[MaxT | None] = ()
) -> Floats:
    """families: for the methods that need their correlations, each family's tests that are not NaN."""
    size = np.abs(statistic) if tails == 2 else statistic
    if adjust in NEED_CORRELATIONS:
        return _by_family(partial(_correlated_p, adjust), families, size, df)
    function = _stepwise if adjust in ("holm", "fdr") else _single_step
    return _by_family_size(partial(function, adjust, tails), size, df)


def critical_values(
    df: Floats, level: float, adjust: str, tails: int = 2, families: Sequence[MaxT | None] = ()
) -> Floats:
    """The multiples of the standard errors that give each family's intervals a joint coverage of `level`."""
    if adjust in NEED_CORRELATIONS:
        return _by_family(partial(_correlated_critical, adjust, 1 - level, tails), families, df)
    return _by_family_size(partial(_critical, for_intervals(adjust), 1 - level, tails), df)
