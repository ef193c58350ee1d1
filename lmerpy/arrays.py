"""Names for the array types that every package passes around, and grouping by integer codes."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
Seed = int | np.random.Generator | None

_FEW_ROWS = 4
_LONG_ROW = 20_000


def places_by_code(codes: Ints) -> list[Ints]:
    """For each code from 0 up, where it occurs, in order."""
    order = np.argsort(codes, kind="stable")
    ends = np.cumsum(np.bincount(codes))
    return np.split(order, ends[:-1])


def ranks_within(codes: Ints) -> Ints:
    """Each element's place among those with its code."""
    counts = np.bincount(codes)
    ranks = np.empty_like(codes)
    firsts = np.cumsum(counts) - counts
    ranks[np.argsort(codes, kind="stable")] = np.arange(len(codes)) - np.repeat(firsts, counts)
    return ranks


def inner(left: Floats, right: Floats) -> Floats:
    """left right', for (..., c, n). BLAS's matrix product is slow on a few long rows, where dot products are not."""
    if left.shape[-2] <= _FEW_ROWS and left.shape[-1] > _LONG_ROW:
        return np.vecdot(left[..., None, :], right[..., None, :, :])
    return left @ right.mT


def held_once(array: Floats, earlier: Iterable[Floats]) -> Floats:
    """An earlier array that is equal, or else this one. Crossed groupings mostly have the same columns."""
    return next((other for other in earlier if np.array_equal(other, array)), array)
