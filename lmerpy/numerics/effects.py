"""Z as an operator, never formed: each factor is its rows' level codes and k dense columns."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics import kernels
from lmerpy.numerics.pattern import Pattern


@dataclass(frozen=True, eq=False)
class FactorColumns:
    codes: Ints  # (n,)
    levels: int
    columns: Floats  # (k, n)


@dataclass(frozen=True, eq=False)
class _Cells:
    """The observed combinations of the levels of two factors, which may be the same one."""

    first: int
    second: int
    codes: Ints  # (n,)
    places: Ints  # (second's k, first's k, cells) in the pattern's flat array


def _combinations(first: FactorColumns, second: FactorColumns) -> tuple[Ints, Ints]:
    """Each row's cell (n,), and each cell's two levels (2, cells)."""
    keys = first.codes * second.levels + second.codes
    if first.levels * second.levels > 4 * len(keys):
        cells, codes = np.unique(keys, return_inverse=True)
    else:
        seen = np.bincount(keys) > 0
        cells, codes = np.flatnonzero(seen), (np.cumsum(seen) - 1)[keys]
    return codes, np.array(np.divmod(cells, second.levels))


class Effects:
    def __init__(self, factors: Sequence[FactorColumns], n: int) -> None:
        self.factors, self.n = factors, n
        sizes = [factor.levels for factor in factors]
        pairs = {(f, h): _combinations(factors[f], factors[h]) for f, h in itertools.combinations(range(len(sizes)), 2)}
        edges = [levels + np.array([[sum(sizes[:f])], [sum(sizes[:h])]]) for (f, h), (_, levels) in pairs.items()]
        edge_array = np.hstack(edges) if edges else np.zeros((2, 0), dtype=np.intp)
        self.pattern = pattern = Pattern(sizes, [len(factor.columns) for factor in factors], edge_array)
        slots = pattern.slots
        self.cells = [
            _Cells(f, f, factor.codes, pattern.block_base[slots[f]][:, None] + slots[f])
            for f, factor in enumerate(factors)
        ]
        for (f, h), (codes, levels) in pairs.items():
            self.cells.append(_Cells(f, h, codes, pattern.locate(slots[h][:, None, levels[1]], slots[f][:, levels[0]])))

    def _weighted(self, weights: Floats | None) -> list[Floats]:
        return [each.columns[None] if weights is None else each.columns * weights[:, None] for each in self.factors]

    def crossproduct(self, weights: Floats | None = None) -> Floats:
        """Z'WZ in the pattern's layout, (B, stored), for weights (B, n)."""
        weighted = self._weighted(weights)
        values = np.zeros((1 if weights is None else len(weights), self.pattern.size))
        for cells in self.cells:
            sums = np.zeros((len(values), *cells.places.shape))
            kernels.sum_products(cells.codes, weighted[cells.first], self.factors[cells.second].columns[None], sums)
            values[:, cells.places] = sums
        if len(self.pattern.core) > 1:
            for core in self.pattern.core_of(values):
                kernels.mirror_upper(core)
        return values

    def transposed(self, vectors: Floats, weights: Floats | None = None) -> Floats:
        """Z'W vectors: (B or 1, c, n) to (B, c, q)."""
        out = np.empty((len(vectors if weights is None else weights), vectors.shape[1], self.pattern.q))
        for factor, columns, slots in zip(self.factors, self._weighted(weights), self.pattern.slots, strict=True):
            sums = np.zeros((*out.shape[:2], *slots.shape))
            kernels.sum_products(factor.codes, columns, vectors, sums)
            if len(self.factors) == 1:  # already in the order of elimination
                return sums.reshape(out.shape)
            out[..., slots] = sums
        return out

    def group_sums(self, vectors: Floats) -> Floats:
        """(B, c, n) summed within the first factor's groups, (B, c, G)."""
        sums = np.zeros((*vectors.shape[:2], 1, self.factors[0].levels))
        kernels.sum_products(self.factors[0].codes, np.ones((1, 1, self.n)), vectors, sums)
        return sums[:, :, 0]

    def times(self, effects: Floats) -> Floats:
        """Z effects: (B, q) to (B, n)."""
        out = np.zeros((len(effects), self.n))
        for factor, slots in zip(self.factors, self.pattern.slots, strict=True):
            kernels.add_effects(factor.codes, factor.columns, np.take(effects, slots, axis=1), out)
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
