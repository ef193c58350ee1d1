"""The layer's coupling to the core: the off-diagonal blocks B, one for each group."""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.numerics import kernels
from lmerpy.numerics.pattern import Pattern


class SparseCoupling:
    def __init__(self, pattern: Pattern, values: Floats) -> None:
        assert pattern.links
        self.pattern, self.links, self.entries = pattern, pattern.links, np.ascontiguousarray(pattern.coupling(values))

    def push(self, source: Floats) -> Floats:
        """B' source: (B, c, k, G) to (B, c, m)."""
        out = np.zeros((*source.shape[:2], self.pattern.m))
        kernels.push(*self.links, self.entries, np.ascontiguousarray(source), out)
        return out

    def pull(self, source: Floats) -> Floats:
        """B source: (B, c, m) to (B, c, k, G)."""
        out = np.empty((*source.shape[:2], self.pattern.layer.width, self.pattern.layer.groups))
        kernels.pull(*self.links, self.entries, np.ascontiguousarray(source), out)
        return out

    def eliminate(self, inverse: Floats, core: Floats) -> None:
        """The Schur complement: core (B, stored) -= B' inverse B, for blocks `inverse` (B, k, k, G)."""
        pattern, entries = self.pattern, self._for_each(inverse)
        kernels.subtract_outer(pattern.visits, self.links.effects, entries, inverse, pattern.m, pattern.upper, core)

    def invert(self, inverse: Floats, selected: Floats) -> Floats:
        """Fill this coupling's part of the selected inverse C with -inverse B C, and return B C B'."""
        pattern, entries = self.pattern, self._for_each(inverse)
        product, own, forms = np.zeros_like(entries), np.zeros_like(entries), np.empty_like(inverse)
        kernels.times_selected(pattern.visits, self.links.effects, entries, pattern.m, pattern.upper, selected, product)
        kernels.close_groups(self.links.starts, entries, product, inverse, own, forms)
        self.pattern.coupling(selected)[:] = own
        return forms

    def _for_each(self, batch: Floats) -> Floats:
        return self.entries if len(self.entries) == len(batch) else np.repeat(self.entries, len(batch), axis=0)


class DenseCoupling:
    """The same operations by BLAS, for groups that each meet much of the core, as subjects meet items."""

    def __init__(self, pattern: Pattern, values: Floats) -> None:
        self.pattern, self.layer = pattern, pattern.layer
        self.matrix = pattern.coupling(values).reshape(len(values), -1, pattern.m)  # (B, k G, m)

    def push(self, source: Floats) -> Floats:
        return source.reshape(*source.shape[:2], -1) @ self.matrix

    def pull(self, source: Floats) -> Floats:
        return (source @ self.matrix.mT).reshape(*source.shape[:2], self.layer.width, -1)

    def eliminate(self, inverse: Floats, core: Floats) -> None:
        self.pattern.core_of(core)[:] -= self.matrix.mT @ self._scaled(inverse, self.matrix)

    def invert(self, inverse: Floats, selected: Floats) -> Floats:
        product, stored = self.matrix @ self.pattern.core_of(selected), self.pattern.coupling(selected)
        stored[:] = self._scaled(-inverse, product).reshape(stored.shape)
        return np.ascontiguousarray((self._by_group(self.matrix) @ self._by_group(product).mT).transpose(0, 2, 3, 1))

    def _by_group(self, matrix: Floats) -> Floats:
        return matrix.reshape(len(matrix), self.layer.width, self.layer.groups, -1).swapaxes(1, 2)

    def _scaled(self, blocks: Floats, matrix: Floats) -> Floats:
        out = np.empty((len(blocks), *matrix.shape[1:]))
        np.matmul(np.ascontiguousarray(blocks.transpose(0, 3, 1, 2)), self._by_group(matrix), out=self._by_group(out))
        return out
