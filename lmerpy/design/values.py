"""What a variable can be: numbers (a 1-D array), a `Factor`, or a `Matrix` of named columns."""

import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.spelling import SEPARATOR, all_as_seen, as_seen
from lmerpy.errors import DataError
from lmerpy.formula.nodes import number_text

# Unicode collation puts these before digits and letters, in this order.
_PUNCTUATION = {ord(mark): rank + 1 for rank, mark in enumerate(" _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$")}
_COLLATION = _PUNCTUATION | dict.fromkeys(range(0x300, 0x370))  # and without accents


@dataclass(frozen=True, eq=False)
class Factor:
    codes: Ints  # (n,); -1 where missing
    levels: np.ndarray
    ordered: bool = False
    origin: str = "category"  # or "text", "logical", "time": what the column held, unless declared a factor
    contrast: Any = None  # as given to C()
    merged: tuple[str, ...] = ()  # labels that became one level with others that look the same

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | slice) -> "Factor":
        return replace(self, codes=self.codes[rows])

    @cached_property
    def labels(self) -> list[str]:
        return [label(level) for level in self.levels]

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


Value = np.ndarray | Factor | Matrix


def label(level: object) -> str:
    """A level as R shows it in the name of a coefficient."""
    if isinstance(level, bool | np.bool_):
        return str(level).upper()
    if isinstance(level, float):
        return str(int(level)) if level.is_integer() else number_text(level)
    return str(level).removesuffix(" 00:00:00") if isinstance(level, pd.Timestamp) else str(level)


def match_levels(new: np.ndarray, known: np.ndarray) -> Ints:
    """Where each of `new` is in `known`, or -1. Failing an exact match, 308, 308.0 and " 308" are one id."""
    found = pd.Index(known).get_indexer(pd.Index(new)).astype(np.intp)
    both_numeric = new.dtype.kind in "if" and known.dtype.kind in "if"
    if (found < 0).any() and not both_numeric:
        keys = pd.Index([_loose_key(level) for level in known])
        unambiguous = np.flatnonzero(~keys.duplicated(keep=False))
        loose = keys[unambiguous].get_indexer(pd.Index([_loose_key(level) for level in new[found < 0]]))
        found[found < 0] = np.append(unambiguous, -1)[loose]
    return found


def _loose_key(level: object) -> str:
    text = label(level)
    text = text if text.isascii() and text.isalnum() else as_seen(text)
    if text.isdecimal():
        return text.lstrip("0") or "0"
    try:
        return label(float(text))
    except ValueError:
        return {"TRUE": "1", "FALSE": "0"}.get(text.upper(), text)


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
    factor = Factor(codes, levels, ordered)
    return _merged(factor, levels.tolist())[0] if pd.api.types.infer_dtype(levels) == "string" else factor


def _merged(factor: Factor, labels: list[str]) -> tuple[Factor, list[str]]:
    """The factor with one level for labels that look the same and none for blank ones, and how its levels look."""
    seen = all_as_seen(labels)
    if seen is labels:
        return factor, seen
    new_codes, looks = pd.factorize(np.array([each or None for each in seen], dtype=object))
    levels, kept = looks.copy(), new_codes >= 0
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
    if value.dtype.kind == "i" and len(value) and int(value.max()) - int(low := value.min()) < 2 * len(value):
        # Compact integer ids need no hashing.
        return Factor(value - low, np.arange(low, value.max() + 1)).without_unused_levels()
    codes, levels = pd.factorize(value, sort=True)
    if levels.dtype.kind == "f" and np.all((levels == np.round(levels)) & (np.abs(levels) < 2**53)):
        levels = levels.astype(np.int64)
    elif levels.dtype.kind == "f":  # as in R, numbers that agree to 15 digits are one level
        merged, rounded = pd.factorize(np.array([float(f"{level:.15g}") for level in levels]))
        return Factor(codes, levels).recoded(merged, rounded)
    return Factor(codes, levels)


def as_groups(name: str, value: Value) -> Factor:
    """`as_factor` for ids, which must not have been rounded."""
    factor = as_factor(value)
    if factor.levels.dtype.kind == "f" and np.any(np.abs(factor.levels) >= 2**53):
        raise DataError(
            f"{name} holds ids such as {np.abs(factor.levels).max():g}, but they were read as floats, "
            "which may have rounded different ids to one. Read the column as text, as with dtype=str."
        )
    return factor


def crossed(factors: list[Factor]) -> tuple[Ints, Ints]:
    """Codes (n,) of the observed combinations of complete factors, and each one's codes (factors, cells)."""
    codes, parts = np.zeros(len(factors[0]), dtype=np.intp), np.zeros((0, 1), dtype=np.intp)
    for factor in factors:
        cells = as_factor(codes * len(factor.levels) + factor.codes)
        earlier, own = np.divmod(cells.levels, len(factor.levels))
        codes, parts = cells.codes, np.vstack([parts[:, earlier], own])
    return codes, parts


def is_missing(value: Value) -> Bools:
    if isinstance(value, Factor):
        return value.codes < 0
    return np.any(np.isnan(value.columns), axis=0) if isinstance(value, Matrix) else np.isnan(value)
