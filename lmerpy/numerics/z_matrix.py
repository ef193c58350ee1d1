"""Z as an operator, never formed: each factor is its rows' level codes and k dense columns."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics import kernels
from lmerpy.numerics.dense import mirror
from lmerpy.numerics.pattern import Pattern


@dataclass(frozen=True, eq=False)
class FactorColumns:
    codes: Ints  # (n,)
    levels: int
    columns: Floats  # (k, n)


class _Cells(NamedTuple):
    """The observed combinations of the levels of two factors, which may be the same one."""

    first: int
    second: int
    codes: Ints  # (n,)
    places: Ints  # (second's k, first's k, cells) in the pattern's flat array


def _combinations(first: FactorColumns, second: FactorColumns) -> tuple[Ints, Ints]:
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
        cells, codes = np.flatnonzero(seen), (np.cumsum(seen) - 1)[keys]
    return codes, np.array(np.divmod(cells, second.levels))


class ZMatrix:
    def __init__(self, factors: Sequence[FactorColumns], n: int) -> None:
        self.factors, self.n = factors, n
        sizes = [factor.levels for factor in factors]
        pairs = {(f, h): _combinations(factors[f], factors[h]) for f, h in itertools.combinations(range(len(sizes)), 2)}
        widths, cells = [len(factor.columns) for factor in factors], {pair: each[1] for pair, each in pairs.items()}
        self.pattern = pattern = Pattern(sizes, widths, cells)
        own = {(f, f): (each.codes, np.tile(np.arange(each.levels), (2, 1))) for f, each in enumerate(factors)}
        self.cells = [
            _Cells(*pair, codes, pattern.places(*pair, levels)) for pair, (codes, levels) in (own | pairs).items()
        ]

    def _sums(self, codes: Ints, count: int, factor: int, vectors: Floats, weights: Floats | None) -> Floats:
        """(B, c, k, count): a factor's columns times vectors (B or 1, c, n) and any weights, summed by `codes`."""
        columns = self.factors[factor].columns
        sums = np.zeros((len(vectors if weights is None else weights), vectors.shape[1], len(columns), count))
        kernels.sum_products(codes, columns, vectors, weights, sums)
        return sums

    def crossproduct(self, weights: Floats | None = None) -> Floats:
        """Z'WZ in the pattern's layout, (B, stored), for weights (B, n)."""
        values = np.zeros((1 if weights is None else len(weights), self.pattern.size))
        for first, second, codes, places in self.cells:
            sums = self._sums(codes, places.shape[2], first, self.factors[second].columns[None], weights)
            if not self.pattern.m:  # already in that layout
                return sums.reshape(values.shape)
            values[:, places] = sums
        if self.pattern.m > 1 and not self.pattern.upper:
            mirror(self.pattern.core_of(values))
        return values

    def transposed(self, vectors: Floats) -> Floats:
        """Z' vectors: (B, c, n) to (B, c, q)."""
        shape, parts = vectors.shape[:2], []
        for factor, start, end, _, groups in self.pattern.pieces:
            parts.append(
                self._sums(self.factors[factor].codes, groups, factor, vectors, None).reshape(*shape, end - start)
            )
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty((*shape, 0)), *parts], axis=2)

    def group_sums(self, vectors: Floats) -> Floats:
        """(B, c, n) summed within the first factor's groups, (B, c, G)."""
        sums = np.zeros((*vectors.shape[:2], 1, self.factors[0].levels))
        kernels.sum_products(self.factors[0].codes, np.ones((1, self.n)), vectors, None, sums)
        return sums[:, :, 0]

    def times(self, effects: Floats) -> Floats:
        """Z effects: (B, q) to (B, n)."""
        out = np.zeros((len(effects), self.n))
        for piece in self.pattern.pieces:
            factor = self.factors[piece.factor]
            kernels.add_effects(factor.codes, factor.columns, np.ascontiguousarray(piece.of(effects)), out)
        return out

    def quadratic_forms(self, values: Floats) -> Floats:
        """The diagonal (B, n) of Z C Z', for C in the pattern's layout."""
        out = np.zeros((len(values), self.n))
        for cells in self.cells:
            both_triangles = 1.0 if cells.first == cells.second else 2.0
            for column, places in zip(self.factors[cells.second].columns, cells.places, strict=True):
                products = self.factors[cells.first].columns * (both_triangles * column)
                kernels.add_effects(cells.codes, products, np.take(values, places, axis=1), out)
        return out
