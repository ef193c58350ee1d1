"""Replay the user's own functions, which may look across rows, as `x - x.mean()` does.

A call keeps the arguments and the result that it had in the fit. New rows get the function's value only if it does
not depend on the company that they are in. Otherwise they get the value that they have among the fitted rows, if that
is well defined, or the fitted shift and scale of a function that only standardises, and else an error.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.operands import Memory
from lmerpy.errors import ArgumentError, DataError

_COMPANY = 1000  # fitted rows beside which new ones are tried first, so that a prediction stays cheap
_ROUNDING = 1e-8  # relative differences below this are not the work of other rows

Arguments = dict[int | str, Any]  # by position or keyword
Columns = dict[int | str, np.ndarray]  # the arguments that have a value for each row


@dataclass(frozen=True, eq=False)
class FittedCall:
    rows: int
    columns: Columns
    result: Any


def as_functions(given: Any) -> dict[str, Callable[..., Any]]:
    """The argument `functions`, checked and copied."""
    functions = {} if given is None else given
    if not (isinstance(functions, Mapping) and all(map(callable, functions.values()))):
        raise ArgumentError("functions maps names to functions, as in {'logit': scipy.special.logit}.")
    return dict(functions)


def remembering(function: Callable[..., Any], memory: Memory, rows: int) -> Callable[..., Any]:
    """`function` of NumPy values for a table of so many `rows`, with the same values in a replay as in the fit."""

    def call(*args: Any, **named: Any) -> Any:
        arguments: Arguments = {**dict(enumerate(args)), **named}  # type: ignore[dict-item]
        if not memory.replaying:
            columns = {key: value.copy() for key, value in arguments.items() if np.shape(value)[:1] == (rows,)}
            result = function(*args, **named)
            memory(lambda: FittedCall(rows, columns, copy(result)))
            return result
        fitted = memory.learnt.get(memory.key)
        if fitted is None or not fitted.columns:
            return function(*args, **named)
        if np.shape(fitted.result)[:1] != (fitted.rows,):  # a summary, such as a mean or some knots
            return fitted.result
        return _Replay(function, arguments, fitted).result(memory.key)

    return call


class _Replay:
    def __init__(self, function: Callable[..., Any], arguments: Arguments, fitted: FittedCall) -> None:
        self.function = function
        self.arguments = arguments
        self.fitted = fitted
        self.new: Columns = {key: arguments[key] for key in fitted.columns}
        self.count = len(next(iter(self.new.values())))
        self.rng = np.random.default_rng(0)

    def result(self, text: str) -> Any:
        if all(same_values(self.new[key], column, tolerance=0) for key, column in self.fitted.columns.items()):
            return self.fitted.result
        try:
            alone = self._on(self.new)
        except Exception:  # it may need more rows than these, as pd.qcut does
            result = self._among_fitted_rows()
            if result is None:
                raise
            return result
        company = self.rng.choice(self.fitted.rows, min(self.fitted.rows, _COMPANY), replace=False)
        beside = self._beside(company, np.arange(self.count))
        if beside is not None and same_values(_take(beside, len(company) + np.arange(self.count)), alone):
            return alone
        result = self._among_fitted_rows()
        if result is None:
            raise DataError(
                f"{text} looks across rows, so it would treat new rows otherwise than the fitted ones. Use scale(), "
                "center(), ave(), mean() or the like, which remember the fitted data, or compute a column before "
                "fitting."
            )
        return result

    def _on(self, columns: Columns) -> Any:
        arguments = self.arguments | {key: column.copy() for key, column in columns.items()}
        args = [value for key, value in arguments.items() if isinstance(key, int)]
        named = {key: value for key, value in arguments.items() if isinstance(key, str)}
        return self.function(*args, **named)

    def _joined(self, fitted_rows: Ints, new_rows: Ints) -> Columns:
        return {
            key: np.concatenate([column[fitted_rows], self.new[key][new_rows]])
            for key, column in self.fitted.columns.items()
        }

    def _beside(self, fitted_rows: Ints, new_rows: Ints) -> Any:
        """The result for some fitted rows and then some new ones, or None if the fitted ones lose their values.

        The function sees them shuffled, which exposes one that depends on their order.
        """
        order = self.rng.permutation(len(fitted_rows) + len(new_rows))
        with suppress(Exception):  # a function that cannot take these rows has not shown that it keeps their values
            shuffled = {key: column[order] for key, column in self._joined(fitted_rows, new_rows).items()}
            result = _take(self._on(shuffled), np.argsort(order))
            if same_values(_take(result, np.arange(len(fitted_rows))), _take(self.fitted.result, fitted_rows)):
                return result
        return None

    def _among_fitted_rows(self) -> Any:
        """A row with the arguments of a fitted one has its value. Others must leave all values as they were."""
        everyone = np.arange(self.fitted.rows)
        joined = self._joined(everyone, np.arange(self.count))
        frame = pd.concat([pd.DataFrame(column) for column in joined.values()], axis=1, ignore_index=True)
        kinds = frame.groupby(list(frame.columns), sort=False, dropna=False).ngroup().to_numpy()
        twins = np.unique(kinds, return_index=True)[1][kinds[self.fitted.rows :]]  # the first row of the same kind
        is_unseen = twins >= self.fitted.rows
        result = self._with_unseen(twins, is_unseen)
        is_complete = frame.notna().all(axis=1).to_numpy()[self.fitted.rows :]
        if result is None and (is_unseen & ~is_complete).any():  # one missing value spoils a mean
            result = self._with_unseen(np.where(is_unseen & ~is_complete, -1, twins), is_unseen & is_complete)
        return self._by_fitted_line() if result is None else result

    def _by_fitted_line(self) -> Floats | None:
        """The values of a function of one column that only shifts and rescales it, whatever the rows."""
        if len(self.new) != 1:
            return None
        (fitted_x,) = self.fitted.columns.values()
        (new_x,) = self.new.values()
        line = _line_through(fitted_x, self.fitted.result)
        if line is None or new_x.dtype.kind not in "iuf":
            return None
        # Ranks of evenly spaced values lie on a line too, until other values join them.
        joined = self._joined(np.arange(self.fitted.rows), np.flatnonzero(np.isfinite(new_x)))
        (joined_x,) = joined.values()
        with suppress(Exception):  # a function that cannot take these rows is no mere change of scale
            if _line_through(joined_x, self._on(joined)) is not None:
                return line(new_x)
        return None

    def _with_unseen(self, twins: Ints, is_unseen: Bools) -> Any:
        """The new rows' values, or None if the unseen ones change any others.

        twins: for each new row, the first with its arguments among the fitted rows and then the new; -1 for no value.
        """
        n = self.fitted.rows
        everyone = np.arange(n)
        unseen, places = np.unique(twins[is_unseen] - n, return_inverse=True)
        result = self._beside(everyone, unseen)
        if result is None:
            return None
        # Nor may the unseen rows depend on each other: try them twice over, and the two ends alone.
        own = np.arange(len(unseen))
        for chosen in (np.tile(own, 2), own[:1], own[-1:]) if len(unseen) else ():
            other = self._beside(everyone, unseen[chosen])
            if other is None or not same_values(other, _take(result, np.concatenate([everyone, n + chosen]))):
                return None
        rows = twins.copy()
        rows[is_unseen] = n + places
        return _take(result, rows)


def _line_through(x: np.ndarray, result: Any) -> Callable[[np.ndarray], Floats] | None:
    """The straight line on which all points (x, result) lie, if there is one and it has a slope."""
    y = np.asarray(result)
    if y.shape != x.shape or x.ndim != 1 or x.dtype.kind not in "iuf" or y.dtype.kind != "f":
        return None
    is_known = np.isfinite(x)
    x = x[is_known].astype(np.float64)
    y = y[is_known]
    if not len(x) or not np.isfinite(y).all() or y[x.argmin()] == y[x.argmax()]:
        return None
    slope = (y[x.argmax()] - y[x.argmin()]) / np.ptp(x)

    def line(values: np.ndarray) -> Floats:
        return y[x.argmin()] + slope * (values - x.min())

    return line if np.abs(line(x) - y).max() <= _ROUNDING * np.ptp(y) else None


def _take(result: Any, rows: Ints) -> Any:
    """Rows of whatever a function returned. Row -1 is missing."""
    if np.ndim(result) == 1:
        return pd.Series(result).reset_index(drop=True).reindex(rows).reset_index(drop=True)
    taken = pd.DataFrame(np.asarray(result, dtype=np.float64)).reindex(rows).to_numpy()
    return pd.DataFrame(taken, columns=list(result.columns)) if hasattr(result, "columns") else taken


def same_values(first: Any, second: Any, tolerance: float = _ROUNDING) -> bool:
    """Whether two arrays of numbers or labels agree, in their missing values too."""
    first = np.asarray(first)
    second = np.asarray(second)
    if first.shape != second.shape:
        return False
    is_known = ~pd.isna(first)
    if not np.array_equal(is_known, ~pd.isna(second)):
        return False
    first = first[is_known]
    second = second[is_known]
    if not tolerance or "f" not in (first.dtype.kind, second.dtype.kind) or object in (first.dtype, second.dtype):
        return bool(np.all(first == second))
    sizes = np.abs(second[np.isfinite(second)].astype(np.float64))
    typical = sizes.mean() if len(sizes) else 0.0
    return bool(np.allclose(first, second, rtol=tolerance, atol=tolerance * typical))
