"""Z as an operator, never formed: each factor is its rows' level codes and k dense columns.

A model can have several linear predictors, each with its own Z. Every column feeds one of them. Symmetric matrices over
the predictors, such as a row's weights, are packed by rows of the lower triangle.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics import kernels
from lmerpy.numerics.dense import mirror
from lmerpy.numerics.layout import SparseLayout
from lmerpy.numerics.pattern import Pattern


@dataclass(frozen=True, eq=False)
class FactorColumns:
    codes: Ints  # (n,)
    levels: int
    columns: Floats  # (k, n)
    runs: Sequence[tuple[int, slice]] = ((0, slice(None)),)  # consecutive columns, with the predictor that they feed


class _Cells(NamedTuple):
    """The observed combinations of the levels of two factors, which may be the same one."""

    first: int
    second: int
    codes: Ints  # (n,)
    places: Ints  # (second's k, first's k, cells) in the pattern's flat array


class _Block(NamedTuple):
    """The part of some `_Cells` in which each factor's columns feed one predictor."""

    codes: Ints  # (n,)
    left: Floats  # (k, n): columns of the first factor
    right: Floats  # (h, n): and of the second
    weight: int  # the place of the two predictors among packed weights
    places: Ints  # (h, k, cells)
    copies: float  # 2 between different factors, where the block stands for its mirror image too


def combinations_of_levels(first: FactorColumns, second: FactorColumns) -> tuple[Ints, Ints]:
    """Each row's cell (n,), and each cell's two levels (2, cells)."""
    within = np.zeros(first.levels, np.intp)
    within[first.codes] = second.codes
    if np.array_equal(within[first.codes], second.codes):  # nested, so each level of the first is one cell
        return first.codes, np.array([np.arange(first.levels), within])
    keys = first.codes * second.levels + second.codes
    if first.levels * second.levels > 4 * len(keys):
        cells, codes = np.unique(keys, return_inverse=True)
    else:
        seen = np.bincount(keys) > 0
        cells = np.flatnonzero(seen)
        codes = (np.cumsum(seen) - 1)[keys]
    return codes, np.array(np.divmod(cells, second.levels))


def runs_of(predictors: Sequence[int] | Ints) -> list[tuple[int, slice]]:
    """Each stretch of equal `predictors`."""
    runs = []
    start = 0
    for predictor, members in itertools.groupby(predictors):
        end = start + len(list(members))
        runs.append((int(predictor), slice(start, end)))
        start = end
    return runs


def packed(a: int, b: int) -> int:
    """The place of entry (a, b) in a packed symmetric matrix."""
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


def _sums(codes: Ints, count: int, columns: Floats, vectors: Floats, weights: Floats | None = None) -> Floats:
    """(B, c, k, count): `columns` (k, n) times `vectors` (B or 1, c, n) and any `weights` (B, n), summed by `codes`."""
    sums = np.zeros((len(vectors if weights is None else weights), vectors.shape[1], len(columns), count))
    kernels.sum_products(codes, columns, vectors, weights, sums)
    return sums


class ZMatrix:
    def __init__(self, factors: Sequence[FactorColumns], n: int, solver: str | None = None) -> None:
        """`solver` is as in `Pattern`."""
        self.factors = factors
        self.n = n
        # The first A predictors include all that have effects.
        self.predictors = 1 + max((predictor for factor in factors for predictor, _ in factor.runs), default=0)
        pairs = {}
        for f, h in itertools.combinations(range(len(factors)), 2):
            pairs[f, h] = combinations_of_levels(factors[f], factors[h])
        sizes = [factor.levels for factor in factors]
        widths = [len(factor.columns) for factor in factors]
        self.pattern = Pattern(sizes, widths, {pair: levels for pair, (_, levels) in pairs.items()}, solver)
        own = {(f, f): (factor.codes, np.tile(np.arange(factor.levels), (2, 1))) for f, factor in enumerate(factors)}
        self.cells = [_Cells(*pair, codes, self.pattern.places(*pair, levels)) for pair, (codes, levels) in own.items()]
        index = self.pattern.index_type
        for pair, (codes, levels) in pairs.items():
            places = self.pattern.places(*pair, levels)
            self.cells.append(_Cells(*pair, codes.astype(index, copy=False), places.astype(index, copy=False)))

    @cached_property
    def layout(self) -> SparseLayout:
        return SparseLayout(self.pattern)

    @cached_property
    def _blocks(self) -> list[_Block]:
        blocks = []
        for first, second, codes, places in self.cells:
            left = self.factors[first]
            right = self.factors[second]
            copies = 1.0 if first == second else 2.0
            for (a, rows), (b, columns) in itertools.product(left.runs, right.runs):
                own = np.ascontiguousarray(places[columns, rows])
                blocks.append(_Block(codes, left.columns[rows], right.columns[columns], packed(a, b), own, copies))
        return blocks

    def crossproduct(self, weights: Floats | None = None) -> Floats:
        """Z'WZ in the pattern's layout, (B, stored), for packed weights (A (A + 1) / 2, B, n)."""
        values = np.zeros((1 if weights is None else weights.shape[1], self.pattern.size))
        for block in self._blocks:
            own = None if weights is None else weights[block.weight]
            sums = _sums(block.codes, block.places.shape[2], block.left, block.right[None], own)
            if sums.size == values.size and not self.pattern.m:  # already in that layout
                return sums.reshape(values.shape)
            kernels.put(block.places.ravel(), sums.reshape(len(sums), -1), values)
        if self.pattern.m > 1 and not self.pattern.upper:
            mirror(self.pattern.core_of(values))
        return values

    def transposed(self, *vectors: Floats) -> Floats:
        """Z' vectors, (B, c, q), for one array (B, c, n) for each predictor."""
        shape = vectors[0].shape[:2]
        parts = []
        for piece in self.pattern.pieces:
            factor = self.factors[piece.factor]
            for predictor, rows in factor.runs:
                sums = _sums(factor.codes, piece.groups, factor.columns[rows], vectors[predictor])
                parts.append(sums.reshape(*shape, sums.shape[2] * piece.groups))
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty((*shape, 0)), *parts], axis=2)

    def rows(self, rows: Ints) -> Floats:
        """(c, q): some rows of Z, with all predictors' columns."""
        out = np.zeros((len(rows), self.pattern.q))
        for factor, slots in zip(self.factors, self.pattern.slots, strict=True):
            out[np.arange(len(rows)), slots[:, factor.codes[rows]]] = factor.columns[:, rows]
        return out

    def group_sums(self, vectors: Floats) -> Floats:
        """(B, c, n) summed within the first factor's groups, (B, c, G)."""
        return _sums(self.factors[0].codes, self.factors[0].levels, np.ones((1, self.n)), vectors)[:, :, 0]

    def times(self, effects: Floats) -> Floats:
        """Z effects in the first predictor: (B, q) to (B, n)."""
        return self.times_each(effects)[0]

    def times_each(self, effects: Floats) -> Floats:
        """Z effects: (B, q) to (A, B, n)."""
        out = np.zeros((self.predictors, len(effects), self.n))
        for piece in self.pattern.pieces:
            factor = self.factors[piece.factor]
            for predictor, rows in factor.runs:
                own = np.ascontiguousarray(piece.of(effects)[:, rows])
                kernels.add_effects(factor.codes, factor.columns[rows], own, out[predictor])
        return out

    def quadratic_forms(self, values: Floats) -> Floats:
        """Each row's Z C Z' (A (A + 1) / 2, B, n), for C in the pattern's layout.

        Entries off the diagonal are doubled, so that the sum of products with packed weights W is the trace of C Z'WZ.
        """
        out = np.zeros((packed(self.predictors, 0), len(values), self.n))
        for block in self._blocks:
            for column, places in zip(block.right, block.places, strict=True):
                entries = block.copies * values.take(places, axis=1)
                kernels.add_effects(block.codes, block.left * column, entries, out[block.weight])
        return out
