"""The operators of a formula's expressions, with R's treatment of missing values and exact long integers."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.design.operands import NotNumericError, numbers, plain
from lmerpy.design.values import (
    Factor,
    LongIntegers,
    as_factor,
    is_labels,
    logical,
    match_levels,
    rounded_ids_error,
)
from lmerpy.formula.nodes import EXACT_INTEGER

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power,
    "%%": np.mod, "%/%": np.floor_divide,
}  # fmt: skip
COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_EXACT_ARITHMETIC = ("+", "-", "%%", "%/%")  # these take ids and time stamps apart, so the last digits matter


def operate(symbol: str, left: Any, right: Any) -> Any:
    if symbol in ARITHMETIC:
        return _calculate(symbol, left, right)
    if symbol in COMPARISONS:
        return _compare(symbol, left, right)
    if symbol == "%in%":
        return _is_member(left, right)
    if symbol == ":":
        return _range(left, right)
    return _connect(symbol.startswith("|"), numbers(left), numbers(right))


def truth(is_true: Any, missing: Any) -> Any:
    return logical(is_true, missing) if np.ndim(is_true) else bool(is_true)


def _is_long(value: Any) -> bool:
    """Whether it is an integer, or a column of them, that floats would round."""
    if isinstance(value, LongIntegers):
        return value.exact is not None
    if isinstance(value, np.ndarray) and value.dtype.kind == "i" and value.size:
        return max(int(value.max()), -int(value.min())) >= EXACT_INTEGER
    return isinstance(value, int) and abs(value) >= EXACT_INTEGER


def _exact(value: Any) -> np.ndarray:
    """Numbers as Python's own, which compares and adds integers exactly. Missing ones are 1."""
    if isinstance(value, LongIntegers) and value.exact is not None:
        return np.append(value.exact.levels, 1)[value.exact.codes]
    if _is_long(value):
        return np.asarray(value, dtype=object)
    return np.nan_to_num(numbers(value), nan=1, posinf=np.inf, neginf=-np.inf).astype(object)


def _calculate(symbol: str, left: Any, right: Any) -> Any:
    rounded = ARITHMETIC[symbol](numbers(left), numbers(right))
    if symbol not in _EXACT_ARITHMETIC or not (_is_long(left) or _is_long(right)):
        return rounded
    # Python's integers serve only if all is whole. A missing value counts as whole here, and an infinite one does not.
    sides = [np.nan_to_num(numbers(side), nan=1, posinf=0.5, neginf=0.5) for side in (left, right)]
    divides_by_zero = symbol.startswith("%") and np.any(sides[1] == 0)
    if divides_by_zero or any(np.any(side != np.rint(side)) for side in sides):
        return rounded
    as_integers = np.frompyfunc(int, 1, 1)
    result = ARITHMETIC[symbol](as_integers(_exact(left)), as_integers(_exact(right)), dtype=object)
    if not np.ndim(result):
        if np.isnan(rounded):
            return rounded
        return result if _is_long(result) else np.float64(result)
    codes, distinct = pd.factorize(result)
    return LongIntegers.of(np.where(np.isnan(rounded), -1, codes), distinct.tolist())


def _compare(symbol: str, left: Any, right: Any) -> Any:
    by_order = symbol not in ("==", "!=")
    if any(is_labels(side) or isinstance(side, str) for side in (left, right)):
        left, right = _places(left, right, by_order)
    missing = np.isnan(numbers(left)) | np.isnan(numbers(right))
    if not (_is_long(left) or _is_long(right)):
        return truth(COMPARISONS[symbol](numbers(left), numbers(right)), missing)
    if not by_order:
        _refuse_rounded(left)
        _refuse_rounded(right)
    return truth(COMPARISONS[symbol](_exact(left), _exact(right)), missing)


def _refuse_rounded(value: Any) -> None:
    """A column of long floats cannot be matched with a long integer, whose last digits it may have lost."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f" and not _is_long(value):
        sizes = np.abs(value[np.isfinite(value)])
        if np.any(sizes >= EXACT_INTEGER):
            raise rounded_ids_error("A column in a comparison", sizes.max())


def _places(left: Any, right: Any, by_order: bool) -> tuple[Any, Any]:
    """Both sides as places among the levels of the one that is a factor, or else of the one that is a column."""
    if not is_labels(left) and (is_labels(right) or (isinstance(left, str) and not isinstance(right, str))):
        return _places(right, left, by_order)[::-1]
    factor = as_factor(left)
    if not by_order:
        _refuse_rounded(left)
    other = as_factor(right) if np.ndim(plain(right)) else Factor(np.zeros(1, np.intp), np.array([right], object))
    other = other.on_levels(factor.levels)
    if by_order and not (factor.ordered and other.codes.max() < len(factor.levels)):
        raise NotNumericError(factor)
    return factor.float_codes(), other.float_codes()


def _is_member(value: Any, collection: Any) -> Factor:
    factor = as_factor(value)
    if isinstance(collection, LongIntegers):
        collection = as_factor(collection)
    members = pd.unique(np.atleast_1d(plain(collection)))
    is_missing = pd.isna(members)
    if any(_is_long(member) or isinstance(member, str) for member in members.tolist()):
        _refuse_rounded(value)
    places = match_levels(members[~is_missing], factor.levels)
    is_wanted = np.isin(np.arange(len(factor.levels)), places)
    return logical(np.append(is_wanted, is_missing.any())[factor.codes])


def _range(first: Any, last: Any) -> np.ndarray:
    span = np.nan if np.ndim(first) or np.ndim(last) else _calculate("-", last, first)
    if not abs(span) < limits.MATRIX_COLUMNS:
        raise ValueError("inside a function ':' makes a short range, as in 1:5; use interaction() or '*'")
    steps = np.sign(span) * np.arange(int(abs(span)) + 1)
    return np.array([first + int(step) for step in steps], dtype=object) if _is_long(first) else first + steps


def _connect(is_or: bool, left: Any, right: Any) -> Any:
    """One FALSE settles an 'and' and one TRUE an 'or', even if the other side is missing."""
    has_missing = np.isnan(left) | np.isnan(right)
    if is_or:
        has_true = (np.abs(left) > 0) | (np.abs(right) > 0)
        return truth(has_true, has_missing & ~has_true)
    has_false = (left == 0) | (right == 0)
    return truth(~has_false, has_missing & ~has_false)
