"""What the functions of a formula share: conversions of their arguments, and their memory of the fitted data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.design.reading import read_array, read_matrix
from lmerpy.design.values import Factor, Matrix, is_logical, is_missing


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
    if is_logical(value):
        return value.float_codes()
    if isinstance(value, Matrix) and len(value.columns) == 1:
        return value.columns[0]
    if isinstance(value, int):  # NumPy would hold a long one as an object
        return np.float64(value)
    if isinstance(value, np.ndarray | float | np.number) and np.asarray(value).dtype.kind in "biuf":
        return np.asarray(value, dtype=np.float64)[()]
    raise NotNumericError(value)


def plain(value: Any) -> Any:
    """A value as NumPy holds it: labels for a factor, (n, k) for a matrix."""
    if isinstance(value, Matrix):
        return value.columns.T
    if not isinstance(value, Factor):
        return value
    if value.origin == "logical":
        return numbers(value) if is_missing(value).any() else value.codes > 0
    return np.append(value.levels.astype(object), np.array([None]))[value.codes]


def from_plain(result: Any, name: str) -> Any:
    """The inverse of `plain`, for whatever a function returns."""
    if np.ndim(result) == 0:
        return result
    if np.ndim(result) != 2:
        return read_array(result, name)
    if not np.shape(result)[1]:
        raise ValueError("it gave a matrix with no columns")
    matrix = Matrix.numbered(read_matrix(result, name))
    if hasattr(result, "columns"):
        return replace(matrix, suffixes=tuple(map(str, result.columns)))
    return matrix


def known_values(x: Any) -> Floats:
    """The values of x that are not missing. There must be some, and none may be infinite."""
    values = np.atleast_1d(numbers(x))
    if np.isinf(values).any():
        raise ValueError(f"{np.isinf(values).sum():,} of its values are infinite; remove those rows")
    if np.isnan(values).all():
        raise ValueError("all of its values are missing")
    return values[~np.isnan(values)]


def whole_count(value: Any, what: str, least: int = 1) -> int:
    """An argument such as a degree, which sets a number of columns."""
    if not (np.ndim(value) == 0 and least <= numbers(value) <= limits.EFFECTS_PER_GROUP and value == int(value)):
        raise ValueError(f"{what} must be a whole number from {least} to {limits.EFFECTS_PER_GROUP}")
    return int(value)
