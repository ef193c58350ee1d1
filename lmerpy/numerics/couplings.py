"""A layer's coupling to the later effects: the off-diagonal blocks B, one (k, rows) for each group."""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.numerics import kernels
from lmerpy.numerics.pattern import Layer, Pattern


class SparseCoupling:
    def __init__(self, pattern: Pattern, layer: Layer, values: Floats) -> None:
        self.pattern, self.layer = pattern, layer
        self.entries = np.ascontiguousarray(layer.coupling(values))

    def push(self, source: Floats, out: Floats) -> None:
        """out (B, c, q) += B' source, for source (B, c, k, G)."""
        kernels.push(self.layer.starts, self.layer.rows, self.entries, np.ascontiguousarray(source), out)

    def pull(self, source: Floats) -> Floats:
        """B source: (B, c, q) to (B, c, k, G)."""
        out = np.empty((*source.shape[:2], self.layer.width, self.layer.groups))
        kernels.pull(self.layer.starts, self.layer.rows, self.entries, source, out)
        return out

    def eliminate(self, inverse: Floats, values: Floats) -> None:
        """The Schur complement: values -= B' inverse B, for blocks `inverse` (B, k, k, G)."""
        scaled, where = self._scaled(inverse, self.entries), (self.pattern.directory, self.pattern.all_rows)
        kernels.subtract_outer(self.layer.starts, self.layer.rows, scaled, self.entries, *where, values)

    def invert(self, inverse: Floats, selected: Floats) -> Floats:
        """Fill this coupling's part of the selected inverse C with -inverse B C, and return B C B'."""
        product, where = np.zeros_like(self.entries), (self.pattern.directory, self.pattern.all_rows)
        kernels.times_selected(self.layer.starts, self.layer.rows, self.entries, *where, selected, product)
        self.layer.coupling(selected)[:] = -self._scaled(inverse, product)
        forms = np.zeros_like(inverse)
        kernels.sum_products(self._groups(), self.entries, product, forms)
        return forms

    def _groups(self) -> np.ndarray:
        return np.repeat(np.arange(self.layer.groups), np.diff(self.layer.starts))

    def _scaled(self, blocks: Floats, entries: Floats) -> Floats:
        out = np.zeros_like(entries)
        kernels.multiply_blocks(np.repeat(blocks, np.diff(self.layer.starts), axis=-1), entries[:, None], out[:, None])
        return out


class DenseCoupling:
    """The same operations by BLAS, for groups that each meet much of the core, as subjects meet items."""

    def __init__(self, pattern: Pattern, layer: Layer, values: Floats) -> None:
        self.pattern, self.layer = pattern, layer
        self.matrix = layer.coupling(values).reshape(len(values), -1, pattern.m)  # (B, k G, m)

    def push(self, source: Floats, out: Floats) -> None:
        out[..., self.pattern.core_start :] += source.reshape(*source.shape[:2], -1) @ self.matrix

    def pull(self, source: Floats) -> Floats:
        return (source[..., self.pattern.core_start :] @ self.matrix.mT).reshape(
            *source.shape[:2], self.layer.width, -1
        )

    def eliminate(self, inverse: Floats, values: Floats) -> None:
        self.pattern.core_of(values)[:] -= self.matrix.mT @ self._scaled(inverse, self.matrix)

    def invert(self, inverse: Floats, selected: Floats) -> Floats:
        product, stored = self.matrix @ self.pattern.core_of(selected), self.layer.coupling(selected)
        stored[:] = self._scaled(-inverse, product).reshape(stored.shape)
        return np.ascontiguousarray((self._by_group(self.matrix) @ self._by_group(product).mT).transpose(0, 2, 3, 1))

    def _by_group(self, matrix: Floats) -> Floats:
        return matrix.reshape(len(matrix), self.layer.width, self.layer.groups, -1).swapaxes(1, 2)

    def _scaled(self, blocks: Floats, matrix: Floats) -> Floats:
        out = np.empty((len(blocks), *matrix.shape[1:]))
        np.matmul(np.ascontiguousarray(blocks.transpose(0, 3, 1, 2)), self._by_group(matrix), out=self._by_group(out))
        return out


def coupling_of(pattern: Pattern, layer: Layer, values: Floats) -> SparseCoupling | DenseCoupling | None:
    if not len(layer.rows):
        return None
    return (DenseCoupling if layer.dense else SparseCoupling)(pattern, layer, values)
