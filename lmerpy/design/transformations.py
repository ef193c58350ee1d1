"""Functions of a numeric column that remember the fitted data: summaries, scaling, polynomials and splines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design import bases
from lmerpy.design.columns import check_cells
from lmerpy.design.operands import Memory, known_values, numbers, whole_count
from lmerpy.design.values import Matrix

STATISTICS: dict[str, Callable[[Floats], Any]] = {
    "mean": np.mean, "median": np.median, "min": np.min, "max": np.max, "sum": np.sum,
    "sd": partial(np.std, ddof=1), "var": partial(np.var, ddof=1), "np.std": np.std, "np.var": np.var,
}  # fmt: skip


def summary(statistic: Callable[[Floats], Any], memory: Memory, x: Any, *, na_rm: bool = True) -> float:
    def learn() -> float:
        known = known_values(x)
        if len(known) < 2:
            raise ValueError("it summarises a column, not a single value")
        if not na_rm and len(known) < np.size(numbers(x)):
            raise ValueError("the column has missing values; leave na.rm out to skip them")
        return float(statistic(known))

    return memory(learn)


def scale(memory: Memory, x: Any, center: Any = True, scale: Any = True) -> Floats:
    def learn() -> tuple[float, float]:
        known = known_values(x)
        origin = known.mean() if center is True else float(center)
        if scale is True:
            unit = np.sqrt(np.sum((known - origin) ** 2) / (len(known) - 1))
        elif scale is False:
            unit = 1.0
        else:
            unit = float(scale)
        if not unit > 0:
            raise ValueError(
                "the column is constant; remove it from the formula" if scale is True else "scale must be positive"
            )
        return origin, unit

    origin, unit = memory(learn)
    return (numbers(x) - origin) / unit


def poly(memory: Memory, x: Any, degree: Any = 1, raw: bool = False) -> Matrix:
    degree = whole_count(degree, "degree")
    check_cells(np.size(numbers(x)), degree)
    if raw:
        return Matrix.numbered(numbers(x) ** np.arange(1, degree + 1)[:, None])

    def learn() -> Floats:
        known = known_values(x)
        distinct = len(np.unique(known))
        if degree >= distinct:
            raise ValueError(f"the degree must be less than the {distinct} distinct values")
        return bases.learn_polynomials(known, degree)

    return Matrix.numbered(bases.polynomials(numbers(x), memory(learn)))


def _knots(x: Any, df: Any, df_without_knots: int, knots: Any, boundary: Any) -> Floats:
    """All knots in order, with the boundary knots at the ends."""
    known = known_values(x)
    ends = np.array([known.min(), known.max()]) if boundary is None else np.sort(known_values(boundary))
    if knots is None:
        count = 0 if df is None else whole_count(df, "df", df_without_knots) - df_without_knots
        knots = bases.quantile_knots(known, count, ends)
    knots = np.sort(np.atleast_1d(numbers(knots)))
    whole_count(len(knots), "the number of knots", 0)
    check_cells(np.size(numbers(x)), len(knots) + df_without_knots)
    if len(ends) != 2 or not ends[0] < ends[1] or not np.all((knots > ends[0]) & (knots < ends[1])):
        raise ValueError("the knots must lie between two different boundary knots, by default the range of x")
    return np.concatenate([ends[:1], knots, ends[1:]])


def ns(
    memory: Memory, x: Any, df: Any = None, knots: Any = None, intercept: bool = False, Boundary_knots: Any = None
) -> Matrix:
    df_without_knots = 2 if intercept else 1
    all_knots = memory(lambda: _knots(x, df, df_without_knots, knots, Boundary_knots))
    return Matrix.numbered(bases.b_splines(numbers(x), all_knots, 3, intercept, natural=True))


def bs(
    memory: Memory,
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
) -> Matrix:
    degree = whole_count(degree, "degree")
    df_without_knots = degree + 1 if intercept else degree
    all_knots = memory(lambda: _knots(x, df, df_without_knots, knots, Boundary_knots))
    return Matrix.numbered(bases.b_splines(numbers(x), all_knots, degree, intercept))
