"""The functions that a formula can call, under R's names. No other code can be reached from one."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special

from lmerpy import limits
from lmerpy.design import factor_functions, group_means, lags, transformations
from lmerpy.design.columns import check_cells
from lmerpy.design.contrasts import Treatment
from lmerpy.design.operands import from_plain, numbers, plain
from lmerpy.design.values import Matrix, is_missing, logical
from lmerpy.errors import counted, listing
from lmerpy.formula.nodes import EXACT_INTEGER


def _elementwise(function: Callable[..., Any], arity: int = 1) -> Callable[..., Any]:
    def call(*values: Any) -> Any:
        if len(values) != arity:  # a further argument would be NumPy's output buffer
            raise TypeError(f"it takes {counted(arity, 'argument')}")
        return function(*map(numbers, values))

    return call


def _log(x: Any, base: Any = None) -> Any:
    return np.log(numbers(x)) / (1 if base is None else np.log(numbers(base)))


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    def branch(value: Any) -> np.ndarray:
        return np.asarray(numbers(value) if isinstance(value, Matrix) else plain(value), dtype=object)

    test = numbers(test)
    chosen = np.where(test != 0, branch(yes), branch(no))
    return from_plain(np.where(np.isnan(test), np.array(None), chosen), "ifelse")


def _vector(*items: Any) -> np.ndarray:
    if sum(np.size(plain(item)) for item in items) > limits.FORMULA_VALUES and len(items) > 1:
        raise ValueError("it joins single values and short lists; for columns side by side use cbind()")
    joined = np.concatenate([np.atleast_1d(np.asarray(plain(item), dtype=object)) for item in items])
    if any(isinstance(item, str) or (isinstance(item, int) and abs(item) > EXACT_INTEGER) for item in joined):
        return joined
    return joined.astype(np.float64)


def cbind(columns: list[tuple[str, Any]]) -> Matrix:
    """Values side by side, each under its name, which may be empty. If names repeat, they are numbered."""
    parts = [
        value if isinstance(value, Matrix) else Matrix(np.atleast_2d(numbers(value)), (name,))
        for name, value in columns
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
    ":": lambda *groupings: groupings,
    "[": _columns,
    "interaction": factor_functions.interaction,
    "as.character": factor_functions.as_character,
    "Treatment": Treatment,
}

# These take a `Memory` first.
STATEFUL: dict[str, Callable[..., Any]] = {
    **{name: partial(transformations.summary, statistic) for name, statistic in transformations.STATISTICS.items()},
    "scale": transformations.scale,
    "poly": transformations.poly,
    "ns": transformations.ns,
    "bs": transformations.bs,
    "center": group_means.center,
    "ave": group_means.ave,
    "lag": lags.lag,
    "factor": factor_functions.factor,
    "as.factor": factor_functions.factor,
    "ordered": partial(factor_functions.factor, ordered=True),
    "as.ordered": partial(factor_functions.factor, ordered=True),
    "relevel": factor_functions.relevel,
    "C": factor_functions.contrasted,
    "dummy": factor_functions.dummy,
    "as.numeric": factor_functions.as_numeric,
    "as.integer": factor_functions.as_integer,
    "cut": factor_functions.cut,
}
