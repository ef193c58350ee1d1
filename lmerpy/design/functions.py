"""The functions that a formula can call, under R's names. No other code can be reached from one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.design import bases
from lmerpy.design.columns import check_cells
from lmerpy.design.contrasts import Treatment
from lmerpy.design.table import read_series
from lmerpy.design.values import Factor, Matrix, as_factor, crossed, is_missing, label, logical, match_levels
from lmerpy.errors import listing
from lmerpy.formula.nodes import number_text


class NotNumericError(TypeError):
    def __init__(self, value: object) -> None:
        super().__init__("it needs numbers")
        self.value = value


@dataclass(frozen=True)
class Memory:
    """What one call learnt from the fitted data, so that new data get the same transformation."""

    learnt: dict[str, Any]
    key: str
    replaying: bool

    def __call__(self, learn: Callable[[], Any]) -> Any:
        if not self.replaying:
            self.learnt[self.key] = learn()
        return self.learnt[self.key]


def numbers(value: Any) -> Any:
    """A float or float array; TRUE is 1."""
    if isinstance(value, Factor) and value.origin == "logical":
        return np.where(value.codes < 0, np.nan, value.codes)
    if isinstance(value, Matrix) and len(value.columns) == 1:
        return value.columns[0]
    if isinstance(value, np.ndarray | float | int | np.number) and np.asarray(value).dtype.kind in "biuf":
        return np.asarray(value, dtype=np.float64)[()]
    raise NotNumericError(value)


def plain(value: Any) -> Any:
    """A value as NumPy holds it: labels for a factor, (n, k) for a matrix."""
    if isinstance(value, Factor) and value.origin != "logical":
        return np.append(value.levels.astype(object), np.array([None]))[value.codes]
    if isinstance(value, Factor):
        return numbers(value) if is_missing(value).any() else value.codes > 0
    return value.columns.T if isinstance(value, Matrix) else value


def from_plain(result: Any, name: str) -> Any:
    """The inverse of `plain`, for whatever a function returns."""
    if np.ndim(result) == 2:
        if not np.shape(result)[1]:
            raise ValueError("it gave a matrix with no columns")
        matrix = Matrix.numbered(np.asarray(result, dtype=np.float64).T)
        return replace(matrix, suffixes=tuple(map(str, result.columns))) if hasattr(result, "columns") else matrix
    return read_series(pd.Series(result), name) if np.ndim(result) else result


def _known(x: Any) -> Floats:
    values = np.atleast_1d(numbers(x))
    if np.isinf(values).any():
        raise ValueError(f"{np.isinf(values).sum():,} of its values are infinite; remove those rows")
    if np.isnan(values).all():
        raise ValueError("all of its values are missing")
    return values[~np.isnan(values)]


def _count(value: Any, what: str, least: int = 1) -> int:
    if not (np.ndim(value) == 0 and least <= numbers(value) <= limits.EFFECTS_PER_GROUP and value == int(value)):
        raise ValueError(f"{what} must be a whole number from {least} to {limits.EFFECTS_PER_GROUP}")
    return int(value)


def _elementwise(function: Callable[..., Any], arity: int = 1) -> Callable[..., Any]:
    def call(*values: Any) -> Any:
        if len(values) != arity:  # a further argument would be NumPy's output buffer
            raise TypeError(f"it takes {arity} argument{'s' * (arity > 1)}")
        return function(*map(numbers, values))

    return call


def _log(x: Any, base: Any = None) -> Any:
    return np.log(numbers(x)) / (1 if base is None else np.log(numbers(base)))


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    test = numbers(test)
    yes, no = (np.asarray(numbers(each) if isinstance(each, Matrix) else plain(each), object) for each in (yes, no))
    chosen = np.where(test != 0, yes, no)
    return from_plain(np.where(np.isnan(test), np.array(None), chosen), "ifelse")


def _vector(*items: Any) -> np.ndarray:
    if sum(np.size(plain(item)) for item in items) > limits.FORMULA_VALUES and len(items) > 1:
        raise ValueError("it joins single values and short lists; for columns side by side use cbind()")
    joined = np.concatenate([np.atleast_1d(np.asarray(plain(item), dtype=object)) for item in items])
    return joined if any(isinstance(item, str) for item in joined) else joined.astype(np.float64)


def cbind(columns: list[tuple[str, Any]]) -> Matrix:
    """Values side by side, each under its name, which may be empty. If names repeat, they are numbered."""
    parts = [
        each if isinstance(each, Matrix) else Matrix(np.atleast_2d(numbers(each)), (name,)) for name, each in columns
    ]
    rows = max(map(len, parts))
    check_cells(rows, sum(len(part.columns) for part in parts))
    stacked = np.vstack([np.broadcast_to(part.columns, (len(part.columns), rows)) for part in parts])
    names = tuple(name for part in parts for name in part.suffixes)
    return Matrix(stacked, names) if len(set(names)) == len(names) else Matrix.numbered(stacked)


def _columns(matrix: Any, index: Any) -> Matrix:
    """`matrix[, index]`: columns by name, by position from 1, or all but those at negative positions."""
    if not isinstance(matrix, Matrix):  # scale() gives a matrix of one column in R
        matrix = Matrix.numbered(np.atleast_2d(numbers(matrix)))
    count = len(matrix.suffixes)
    wanted = np.atleast_1d(plain(index)).tolist()
    if all(name in matrix.suffixes for name in wanted):
        places = [matrix.suffixes.index(name) for name in wanted]
    elif all(position in range(1, count + 1) for position in wanted) and not isinstance(index, bool):
        places = [int(position) - 1 for position in wanted]
    elif all(position in range(-count, 0) for position in wanted):
        places = [place for place in range(count) if -(place + 1) not in wanted]
    else:
        raise ValueError(f"choose columns by position, from 1 to {count}, or by name: {listing(matrix.suffixes)}")
    if not places or len(set(places)) < len(places):
        raise ValueError("choose at least one column, and none twice")
    return Matrix(matrix.columns[places], tuple(matrix.suffixes[place] for place in places))


def _interaction(*variables: Any, drop: bool = True, sep: str = ".") -> Factor:
    factors = [as_factor(each) for each in variables[::-1]]  # the first varies fastest
    complete = np.flatnonzero(~np.any([is_missing(factor) for factor in factors], axis=0))
    codes = np.full(len(factors[0]), -1)
    codes[complete], parts = crossed([factor[complete] for factor in factors])
    labels = [sep.join([f.labels[code] for f, code in zip(factors, cell, strict=True)][::-1]) for cell in parts.T]
    if len(set(labels)) < len(labels):
        raise ValueError(f"different combinations get the same label; choose another sep than {sep!r}")
    return Factor(codes, np.array(labels, dtype=object))


def _summary(statistic: Callable[[Floats], Any], memory: Memory, x: Any, *, na_rm: bool = True) -> float:
    if not memory.replaying and len(_known(x)) < 2:
        raise ValueError("it summarises a column, not a single value")
    return memory(lambda: float(statistic(_known(x))))


def _scale(memory: Memory, x: Any, center: Any = True, scale: Any = True) -> Floats:
    def learn() -> tuple[float, float]:
        known = _known(x)
        origin = known.mean() if center is True else float(center)
        unit = np.sqrt(np.sum((known - origin) ** 2) / (len(known) - 1)) if scale is True else float(scale) or 1.0
        if not unit > 0:
            raise ValueError("the column is constant; remove it from the formula")
        return origin, unit

    origin, unit = memory(learn)
    return (numbers(x) - origin) / unit


def _poly(memory: Memory, x: Any, degree: Any = 1, raw: bool = False) -> Matrix:
    degree = _count(degree, "degree")
    check_cells(np.size(numbers(x)), degree)
    if raw:
        return Matrix.numbered(numbers(x) ** np.arange(1, degree + 1)[:, None])
    if not memory.replaying and degree >= (distinct := len(np.unique(_known(x)))):
        raise ValueError(f"the degree must be less than the {distinct} distinct values")
    return Matrix.numbered(bases.polynomials(numbers(x), memory(lambda: bases.learn_polynomials(_known(x), degree))))


def _knots(x: Any, df: Any, df_without_knots: int, knots: Any, boundary: Any) -> Floats:
    known = _known(x)
    ends = np.array([known.min(), known.max()]) if boundary is None else np.sort(_known(boundary))
    if knots is None:
        count = 0 if df is None else _count(df, "df", df_without_knots) - df_without_knots
        knots = bases.quantile_knots(known, count, ends)
    knots = np.sort(np.atleast_1d(numbers(knots)))
    _count(len(knots), "the number of knots", 0)
    check_cells(np.size(numbers(x)), len(knots) + df_without_knots)
    if len(ends) != 2 or not ends[0] < ends[1] or not np.all((knots > ends[0]) & (knots < ends[1])):
        raise ValueError("the knots must lie between two different boundary knots, by default the range of x")
    return np.concatenate([ends[:1], knots, ends[1:]])


def _ns(
    memory: Memory, x: Any, df: Any = None, knots: Any = None, intercept: bool = False, Boundary_knots: Any = None
) -> Matrix:
    learnt = memory(lambda: _knots(x, df, 1 + bool(intercept), knots, Boundary_knots))
    return Matrix.numbered(bases.b_splines(numbers(x), learnt, 3, intercept, natural=True))


def _bs(
    memory: Memory, x: Any, df: Any = None, knots: Any = None, degree: Any = 3, intercept: bool = False,
    Boundary_knots: Any = None,
) -> Matrix:  # fmt: skip
    degree = _count(degree, "degree")
    learnt = memory(lambda: _knots(x, df, degree + bool(intercept), knots, Boundary_knots))
    return Matrix.numbered(bases.b_splines(numbers(x), learnt, degree, intercept))


def _remembered_factor(memory: Memory, x: Any) -> Factor:
    factor = replace(as_factor(x).without_unused_levels(), origin="category")
    levels = memory(lambda: factor.levels)
    return factor.on_levels(levels) if memory.replaying else factor


def _factor(memory: Memory, x: Any, levels: Any = None, labels: Any = None, ordered: Any = None) -> Factor:
    factor = _remembered_factor(memory, x)
    if levels is not None:
        levels = replace(memory, key=f"levels of {memory.key}")(lambda: pd.unique(np.atleast_1d(plain(levels))))
        places = match_levels(factor.levels, levels)
        unseen = (places < 0) & (np.arange(len(places)) >= len(memory.learnt[memory.key]))
        places[unseen] = len(levels) + np.arange(unseen.sum())  # left for the design to refuse by name
        factor = factor.recoded(places, np.concatenate([levels.astype(object), factor.levels[unseen]]))
    if labels is not None:
        count = len(memory.learnt[memory.key] if levels is None else levels)
        if np.size(labels) != count:
            raise ValueError(f"it has {count} levels but {np.size(labels)} labels")
        names = [label(each) for each in (*np.atleast_1d(labels), *factor.levels[count:])]
        factor = factor.recoded(*pd.factorize(np.array(names, dtype=object)))
    return factor if ordered is None else replace(factor, ordered=bool(ordered))


def _relevel(memory: Memory, x: Any, ref: Any) -> Factor:
    factor = _remembered_factor(memory, x)
    by_position = isinstance(ref, float) and ref in range(1, len(factor.levels) + 1)
    first = int(ref) - 1 if by_position else match_levels(np.array([ref], dtype=object), factor.levels)[0]
    if first < 0:
        raise ValueError(f"{ref!r} is not among the levels {', '.join(factor.labels[:12])}")
    if factor.ordered:
        raise ValueError("an ordered factor has no reference level; write factor(x, ordered = FALSE) first")
    order = np.concatenate([[first], np.delete(np.arange(len(factor.levels)), first)])
    return factor.recoded(np.argsort(order), factor.levels[order])


def _contrasted(memory: Memory, x: Any, contr: Any = None, levels: Any = None) -> Factor:
    return replace(_factor(memory, x, levels), contrast=contr)


def _as_numeric(memory: Memory, x: Any) -> Any:
    if not isinstance(x, Factor) or x.origin in ("logical", "time"):
        return numbers(x)
    if (x.origin == "text" and not memory.replaying) or (memory.replaying and memory.key not in memory.learnt):
        return np.append(x.levels.astype(np.float64), np.nan)[x.codes]
    levels = memory(lambda: x.levels)
    codes = x.on_levels(levels).codes
    if (codes >= len(levels)).any():
        raise ValueError("it has levels that the fitted data did not have")
    return np.where(codes < 0, np.nan, codes + 1.0)


def _as_character(x: Any) -> Any:
    factor = as_factor(x)
    return from_plain(np.array([*factor.labels, None], dtype=object)[factor.codes], "as.character")


def _cut(
    memory: Memory, x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True,
    ordered_result: bool = False,
) -> Factor | Floats:  # fmt: skip
    def learn() -> Floats:
        if np.size(breaks) > 1:
            return np.unique(numbers(breaks))
        known = _known(x)
        edges = np.linspace(known.min(), known.max(), _count(breaks, "breaks", 2) + 1)
        edges[[0, -1]] += np.ptp(known) * np.array([-1e-3, 1e-3])
        return edges

    edges, values = memory(learn), numbers(x)
    codes = np.searchsorted(edges, values, side="left" if right else "right") - 1
    digits = next((d for d in range(3, 15) if len({f"{edge:.{d}g}" for edge in edges}) == len(edges)), 15)
    width = 4 if np.isneginf(edges[0]) else 0  # R pads Inf to the width of -Inf
    shown = [f"{edge:.{digits}g}" if np.isfinite(edge) else number_text(edge).rjust(width) for edge in edges]
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(shown)]
    if include_lowest:
        end = 0 if right else len(names) - 1
        codes[values == edges[0 if right else -1]] = end
        names[end] = f"[{names[end][1:-1]}]"
    codes[codes >= len(names)] = -1
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1.0)
    if labels is not None and np.size(labels) != len(names):
        raise ValueError(f"it has {len(names)} intervals but {np.size(labels)} labels")
    merged, levels = pd.factorize(np.array(names if labels is None else labels, dtype=object, ndmin=1))
    return Factor(np.append(merged, -1)[codes], levels, bool(ordered_result))


_ONE_ARGUMENT = (
    "abs sign sqrt exp expm1 log1p log2 log10 floor ceil trunc square sin cos tan sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh"
)
_R_SPELLINGS: dict[str, Callable[..., Any]] = {
    "ceiling": np.ceil, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "gamma": special.gamma, "lgamma": special.gammaln, "plogis": special.expit, "qlogis": special.logit,
    "pnorm": special.ndtr, "qnorm": special.ndtri,
}  # fmt: skip
_SUMMARIES: dict[str, Callable[[Floats], Any]] = {
    "mean": np.mean, "median": np.median, "min": np.min, "max": np.max, "sum": np.sum,
    "sd": partial(np.std, ddof=1), "var": partial(np.var, ddof=1), "np.std": np.std, "np.var": np.var,
}  # fmt: skip

STATELESS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(getattr(np, name)) for name in _ONE_ARGUMENT.split()},
    **{name: _elementwise(function) for name, function in _R_SPELLINGS.items()},
    **{name: _elementwise(getattr(np, name), 2) for name in ("power", "minimum", "maximum", "arctan2")},
    "atan2": _elementwise(np.arctan2, 2),
    "pmin": lambda *values: reduce(np.minimum, map(numbers, values)),
    "pmax": lambda *values: reduce(np.maximum, map(numbers, values)),
    "round": lambda x, digits=0: np.round(numbers(x), int(digits)),
    "log": _log,
    "I": lambda x: x,
    "offset": numbers,
    "is.na": lambda x: logical(is_missing(x)),
    "ifelse": _ifelse,
    "where": _ifelse,
    "c": _vector,
    "cbind": cbind,
    "[": _columns,
    "interaction": _interaction,
    "as.character": _as_character,
    "Treatment": Treatment,
}

# These take a `Memory` first.
STATEFUL: dict[str, Callable[..., Any]] = {
    **{name: partial(_summary, statistic) for name, statistic in _SUMMARIES.items()},
    "scale": _scale,
    "center": partial(_scale, scale=False),
    "poly": _poly,
    "ns": _ns,
    "bs": _bs,
    "factor": _factor,
    "as.factor": _factor,
    "ordered": partial(_factor, ordered=True),
    "as.ordered": partial(_factor, ordered=True),
    "relevel": _relevel,
    "C": _contrasted,
    "as.numeric": _as_numeric,
    "as.integer": lambda memory, x: np.trunc(_as_numeric(memory, x)),
    "cut": _cut,
}
