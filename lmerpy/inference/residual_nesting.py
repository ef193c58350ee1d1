"""Whether one linear model's residual SDs and correlations are a special case of another's."""

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.design.design import Design, Series
from lmerpy.inference.submodels import spans
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.linear import LinearFit

# Structures that have the same correlations go by one name. Exponential decay is AR(1) with a positive coefficient.
_KINDS = {
    **dict.fromkeys(["corAR1", "corCAR1", "corExp", "ar1", "ar1h"], "ar1"),
    **dict.fromkeys(["corCompSymm", "cs", "csh"], "cs"),
    **dict.fromkeys(["corSymm", "us"], "us"),
    "toeph": "toep",
    "adh": "ad",
}
_WITHIN = {  # the other kinds of which each is a special case, beside "us"
    "ar1": ("toep", "ad"),
    "cs": ("toep",),
    "corARMA": ("toep",),
    "corGaus": ("toep",),
}
_SAME_WEIGHTS = 1e-9  # a range of log ratios that is only rounding


def residuals_may_nest(small: LikelihoodFit, large: LikelihoodFit) -> bool:
    """False if `small` has residual SDs or correlations that the structure of `large` cannot give.

    Only the kinds of structure are compared if the fits have their rows in different orders. Times never are.
    """
    if not (isinstance(small, LinearFit) and isinstance(large, LinearFit)):
        return True
    same_order = np.array_equal(small.y, large.y)
    if same_order and not _sds_nest(small.design, large.design):
        return False
    series = small.design.series
    if series is None:
        return True
    if _effects_stand_in(large.design, series, same_order):
        return True
    outer = large.design.series
    if outer is None or not _structures_nest(series, outer):
        return False
    if not same_order:
        return True
    if _kind(outer) == "us":  # it can set the correlations between smaller groups to zero
        return _lie_within(series.groups, outer.groups)
    return _same_groups(series.groups, outer.groups)


def _dispersion_columns(design: Design) -> Floats:
    """(r, n): those of the log SD, with the intercept."""
    ones = np.ones((1, design.n))
    return ones if design.residuals is None else np.vstack([ones, design.residuals.columns])


def _sds_nest(small: Design, large: Design) -> bool:
    """Weights are an offset of the log SD, so `large` must be able to make up any difference in them."""
    is_weighted = (small.prior_weights > 0) & (large.prior_weights > 0)
    log_ratios = np.log(small.prior_weights[is_weighted] / large.prior_weights[is_weighted])
    needed = _dispersion_columns(small)[:, is_weighted]
    if np.ptp(log_ratios) > _SAME_WEIGHTS:
        needed = np.vstack([needed, log_ratios])
    return spans(_dispersion_columns(large)[:, is_weighted], needed)


def _kind(series: Series) -> str:
    structure = series.structure
    if structure.name == "corARMA" and (structure.p, structure.q) == (1, 0):
        return "ar1"
    return _KINDS.get(structure.name, structure.name)


def _structures_nest(small: Series, large: Series) -> bool:
    if small.strata is not None and large.strata is None:
        return False
    inner = small.structure
    outer = large.structure
    kinds = (_kind(small), _kind(large))
    if kinds == ("corARMA", "corARMA"):
        return inner.p <= outer.p and inner.q <= outer.q
    if kinds == ("ar1", "corARMA"):  # AR(1) with a nugget is ARMA(1, 1)
        return outer.p > 0 and (outer.q > 0 or not inner.nugget)
    if inner.nugget and not outer.nugget:
        return _kind(large) in ("toep", "us")
    return _kind(large) in (_kind(small), "us", *_WITHIN.get(_kind(small), ()))


def _effects_stand_in(design: Design, series: Series, same_order: bool) -> bool:
    """Random effects of the same groups can give compound symmetry, and those of ar1() can give AR(1)."""
    terms = [term for term in design.terms if not same_order or _same_groups(term.grouping.codes, series.groups)]
    if _kind(series) == "ar1":
        return any(term.bar.is_over_time for term in terms)
    return _kind(series) == "cs" and bool(terms)


def _lie_within(inner: Ints, outer: Ints) -> bool:
    """Whether each group of `inner` (n,) has all its rows in one group of `outer` (n,)."""
    outer_of = np.zeros(inner.max() + 1, dtype=outer.dtype)
    outer_of[inner] = outer
    return np.array_equal(outer_of[inner], outer)


def _same_groups(first: Ints, second: Ints) -> bool:
    return _lie_within(first, second) and _lie_within(second, first)
