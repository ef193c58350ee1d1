"""What a variable can be: numbers (a 1-D array), a `Factor`, or a `Matrix` of named columns."""

import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.matching import label as label
from lmerpy.design.matching import match_levels as match_levels
from lmerpy.design.spelling import SEPARATOR, all_as_seen
from lmerpy.errors import DataError
from lmerpy.formula.nodes import EXACT_INTEGER

# Unicode collation puts these before digits and letters, in this order.
_PUNCTUATION = {ord(mark): rank + 1 for rank, mark in enumerate(" _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$")}
_COLLATION = _PUNCTUATION | dict.fromkeys(range(0x300, 0x370))  # and without accents


@dataclass(frozen=True, eq=False)
class Factor:
    codes: Ints  # (n,); -1 where missing
    levels: np.ndarray
    ordered: bool = False
    # "category" if a formula made it; else what the column held: "declared" levels, "text", "logical" or "time"
    origin: str = "category"
    contrast: Any = None  # as given to C()
    merged: tuple[str, ...] = ()  # labels that became one level with others that look the same

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | slice) -> "Factor":
        return replace(self, codes=self.codes[rows])

    @cached_property
    def labels(self) -> list[str]:
        return [label(level) for level in self.levels]

    def float_codes(self) -> Floats:
        """The codes, with NaN where missing."""
        return np.where(self.codes < 0, np.nan, self.codes)

    def level_numbers(self) -> Floats:
        """Each row's level as a number, with NaN where missing. A level that reads as none is a ValueError."""
        return np.append(self.levels.astype(np.float64), np.nan)[self.codes]

    def recoded(self, new_codes: Ints, levels: np.ndarray) -> "Factor":
        """The factor in which old level i has become level `new_codes[i]` of `levels`."""
        return replace(self, codes=np.append(new_codes, -1)[self.codes], levels=levels)

    def without_unused_levels(self) -> "Factor":
        used = np.zeros(len(self.levels) + 1, dtype=bool)
        used[self.codes] = True
        return self if used[:-1].all() else self.recoded(np.cumsum(used[:-1]) - 1, self.levels[used[:-1]])

    def on_levels(self, known: np.ndarray) -> "Factor":
        """The same values with `known` as the first levels, and any others after them."""
        found = match_levels(self.levels, known)
        unseen = found < 0
        found[unseen] = len(known) + np.arange(unseen.sum())
        return self.recoded(found, np.concatenate([known.astype(object), self.levels[unseen].astype(object)]))


@dataclass(frozen=True, eq=False)
class Matrix:
    columns: Floats  # (k, n)
    suffixes: tuple[str, ...]

    def __len__(self) -> int:
        return self.columns.shape[1]

    def __getitem__(self, rows: Ints | slice) -> "Matrix":
        return Matrix(self.columns[:, rows], self.suffixes)

    @classmethod
    def numbered(cls, columns: Floats) -> "Matrix":
        return cls(columns, tuple(str(number + 1) for number in range(len(columns))))


class LongIntegers(np.ndarray):
    """Whole numbers that float64 would round, and that int64 cannot hold because they are too long or partly missing.

    They are floats with NaN to any arithmetic, and keep their `exact` values for use as ids.
    """

    exact: Factor | None = None  # None in whatever NumPy computes from them

    @classmethod
    def of(cls, codes: Ints, distinct: list[int]) -> np.ndarray:
        """The plainest array that keeps `distinct[codes]` exactly, where the code -1 is missing."""
        levels, new_codes = np.unique(np.array(distinct, dtype=object), return_inverse=True)
        size = max(map(abs, distinct), default=0)
        if size <= np.iinfo(np.int64).max and np.all(codes >= 0):
            return np.array(distinct, dtype=np.int64)[codes]
        floats = np.array([*distinct, np.nan], dtype=np.float64)[codes]
        if size < EXACT_INTEGER:
            return floats
        return cls._joined(floats, Factor(np.append(new_codes, -1)[codes], levels))

    @classmethod
    def _joined(cls, floats: Floats, exact: Factor | None) -> "LongIntegers":
        array = floats.view(cls)
        array.exact = exact
        return array

    def __getitem__(self, rows: Any) -> Any:
        floats = np.asarray(self)[rows]
        if self.exact is None or np.ndim(floats) != 1:
            return floats
        return self._joined(floats, self.exact[rows])

    def __reduce__(self) -> tuple[Any, ...]:
        return self._joined, (np.asarray(self), self.exact)


class CoarseFloats(np.ndarray):
    """Floats from single or half precision that are too large for it to tell whole numbers apart."""


Value = np.ndarray | Factor | Matrix


def logical(truth: Bools, missing: Bools | bool = False) -> Factor:
    return Factor(np.where(missing, -1, truth).astype(np.intp), np.array([False, True]), origin="logical")


def text_factor(codes: Ints, labels: list[str]) -> Factor:
    """A factor of distinct `labels`, sorted as R sorts in English (a A b B)."""
    merged, seen = _merged(Factor(codes, np.array(labels, dtype=object), origin="text"), labels)
    joined = unicodedata.normalize("NFD", SEPARATOR.join(seen))
    keys: list[Any] = joined.casefold().translate(_COLLATION).split(SEPARATOR)
    if len(set(keys)) < len(seen):
        keys = list(zip(keys, joined.casefold().split(SEPARATOR), joined.swapcase().split(SEPARATOR), strict=True))
    order = np.array(sorted(range(len(seen)), key=keys.__getitem__), dtype=np.intp)
    new_codes = np.empty_like(order)
    new_codes[order] = np.arange(len(order))
    return merged.recoded(new_codes, merged.levels[order])


def declared_factor(codes: Ints, levels: np.ndarray, ordered: bool) -> Factor:
    """A factor with its levels in the user's order."""
    factor = Factor(codes, levels, ordered, origin="declared")
    if pd.api.types.infer_dtype(levels) == "string":
        return _merged(factor, levels.tolist())[0]
    return factor


def _merged(factor: Factor, labels: list[str]) -> tuple[Factor, list[str]]:
    """The factor with one level for labels that look the same and none for blank ones, and how its levels look."""
    seen = all_as_seen(labels)
    if seen is labels:
        return factor, seen
    new_codes, looks = pd.factorize(np.array([text or None for text in seen], dtype=object))
    levels = looks.copy()
    kept = new_codes >= 0
    is_alone = kept & (np.bincount(new_codes + 1)[new_codes + 1] == 1)
    levels[new_codes[is_alone]] = factor.levels[is_alone]  # the user's own spelling, so that results join their data
    merged = tuple(factor.levels[kept & ~is_alone])
    return replace(factor.recoded(new_codes, levels), merged=merged), looks.tolist()


def as_factor(value: Value) -> Factor:
    """A factor whose levels are the sorted distinct values."""
    if isinstance(value, Factor):
        return value
    if isinstance(value, Matrix):
        raise DataError("A matrix cannot be a factor. Use a single column.")
    if not np.ndim(value):
        raise ValueError("it needs a column, not a single value")
    if isinstance(value, LongIntegers) and value.exact is not None:
        return value.exact.without_unused_levels()
    if value.dtype.kind == "i" and len(value):
        lowest = int(value.min())
        span = int(value.max()) - lowest
        if span < 2 * len(value):  # compact ids need no hashing
            return Factor(value - lowest, lowest + np.arange(span + 1)).without_unused_levels()
    codes, levels = pd.factorize(np.asarray(value), sort=True)
    if levels.dtype.kind != "f":
        return Factor(codes, levels)
    if np.all((levels == np.round(levels)) & (np.abs(levels) < EXACT_INTEGER)):
        return Factor(codes, levels.astype(np.int64))
    # As in R, numbers that agree to 15 digits are one level.
    merged, rounded = pd.factorize(np.array([float(f"{level:.15g}") for level in levels]))
    return Factor(codes, levels).recoded(merged, rounded)


def as_groups(name: str, value: Value) -> Factor:
    """`as_factor` for ids, which must not have been rounded."""
    factor = as_factor(value)
    is_long_float = factor.levels.dtype.kind == "f" and np.any(np.abs(factor.levels) >= EXACT_INTEGER)
    if is_long_float or (isinstance(value, CoarseFloats) and len(factor.levels)):
        raise rounded_ids_error(name, np.abs(factor.levels).max())
    return factor


def rounded_ids_error(name: str, example: float) -> DataError:
    return DataError(
        f"{name} holds ids such as {example:g}, but they were read as floats, "
        "which may have rounded different ids to one. Read the column as text, as with dtype=str."
    )


def crossed(factors: list[Factor]) -> tuple[Ints, Ints]:
    """Codes (n,) of the observed combinations of complete factors, and each one's codes (factors, cells)."""
    codes = np.zeros(len(factors[0]), dtype=np.intp)
    parts = np.zeros((0, 1), dtype=np.intp)
    for factor in factors:
        cells = as_factor(codes * len(factor.levels) + factor.codes)
        earlier, own = np.divmod(cells.levels, len(factor.levels))
        codes = cells.codes
        parts = np.vstack([parts[:, earlier], own])
    return codes, parts


def is_constant_within(values: np.ndarray, groups: Ints) -> bool:
    """Whether the `values` (n,) are the same in all rows of each of the `groups` (n,)."""
    by_group = np.empty(groups.max() + 1, dtype=values.dtype)
    by_group[groups] = values
    return bool(np.array_equal(by_group[groups], values))


def is_logical(value: object) -> bool:
    return isinstance(value, Factor) and value.origin == "logical"


def is_labels(value: object) -> bool:
    """Whether it is a factor other than one of TRUE and FALSE, which also count as numbers."""
    return isinstance(value, Factor) and value.origin != "logical"


def is_missing(value: Value) -> Bools:
    if isinstance(value, Factor):
        return value.codes < 0
    if isinstance(value, Matrix):
        return np.any(np.isnan(value.columns), axis=0)
    return np.isnan(np.asarray(value))
