"""The coupling K: the block of Z'Z that joins the layer's effects (rows) to the core's (columns).

`inverse` is always the layer's blocks (Sigma^-1 + A)^-1, (B, k, k, G), and C the conditional covariance of the effects.
"""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.numerics import kernels
from lmerpy.numerics.pattern import Pattern


class SparseCoupling:
    """K where each group meets few of the core's effects, which `pattern.links` lists."""

    def __init__(self, pattern: Pattern, ZtZ: Floats) -> None:
        assert pattern.links
        self.pattern = pattern
        self.links = pattern.links
        self.entries = np.ascontiguousarray(pattern.coupling(ZtZ))  # (B or 1, k, entries)

    def push(self, source: Floats) -> Floats:
        """K' source, from the layer (B, c, k, G) to the core (B, c, m)."""
        out = np.zeros((*source.shape[:2], self.pattern.m))
        kernels.push(*self.links, self.entries, np.ascontiguousarray(source), out)
        return out

    def pull(self, source: Floats) -> Floats:
        """K source, from the core (B, c, m) to the layer (B, c, k, G)."""
        layer = self.pattern.layer
        out = np.empty((*source.shape[:2], layer.width, layer.groups))
        kernels.pull(*self.links, self.entries, np.ascontiguousarray(source), out)
        return out

    def eliminate(self, inverse: Floats, core: Floats) -> None:
        """Make the Schur complement in place: core (B, stored) -= K' inverse K."""
        pattern = self.pattern
        K = self._repeated(len(inverse))
        kernels.subtract_outer(pattern.visits, self.links.effects, K, inverse, pattern.m, pattern.upper, core)

    def invert(self, inverse: Floats, selected: Floats) -> Floats:
        """Given the core's part of C in `selected`, fill the coupling's part with -inverse K C.

        Returns the diagonal blocks (B, k, k, G) of K C K'.
        """
        pattern = self.pattern
        K = self._repeated(len(inverse))
        KC = np.zeros_like(K)
        kernels.times_selected(pattern.visits, self.links.effects, K, pattern.m, pattern.upper, selected, KC)
        return self.close(KC, inverse, selected)

    def close(self, KC: Floats, inverse: Floats, selected: Floats) -> Floats:
        """The same, given the entries (B, k, entries) of K C wherever K has one."""
        pattern = self.pattern
        K = self._repeated(len(inverse))
        in_place = pattern.coupling(selected)
        covariances = np.ascontiguousarray(in_place)  # a copy only for a batch of several
        covariances[:] = 0
        KCKt = np.empty_like(inverse)
        kernels.close_groups(self.links.starts, K, KC, inverse, covariances, KCKt)
        in_place[:] = covariances
        return KCKt

    def _repeated(self, batch: int) -> Floats:
        """The entries, once for each member of the batch."""
        return self.entries if len(self.entries) == batch else np.repeat(self.entries, batch, axis=0)


class DenseCoupling:
    """The same operations by BLAS, for groups that each meet much of the core, as subjects meet items."""

    def __init__(self, pattern: Pattern, ZtZ: Floats) -> None:
        self.pattern = pattern
        self.layer = pattern.layer
        self.K = pattern.coupling(ZtZ).reshape(len(ZtZ), -1, pattern.m)  # (B or 1, k G, m)

    def push(self, source: Floats) -> Floats:
        return source.reshape(*source.shape[:2], -1) @ self.K

    def pull(self, source: Floats) -> Floats:
        return (source @ self.K.mT).reshape(*source.shape[:2], self.layer.width, -1)

    def eliminate(self, inverse: Floats, core: Floats) -> None:
        self.pattern.core_of(core)[:] -= self.K.mT @ self._blocks_times(inverse, self.K)

    def invert(self, inverse: Floats, selected: Floats) -> Floats:
        KC = self.K @ self.pattern.core_of(selected)
        covariances = self.pattern.coupling(selected)
        covariances[:] = self._blocks_times(-inverse, KC).reshape(covariances.shape)
        KCKt = self._by_group(self.K) @ self._by_group(KC).mT
        return np.ascontiguousarray(KCKt.transpose(0, 2, 3, 1))

    def _by_group(self, matrix: Floats) -> Floats:
        """The view (B, G, k, m) of a matrix (B, k G, m)."""
        return matrix.reshape(len(matrix), self.layer.width, self.layer.groups, -1).swapaxes(1, 2)

    def _blocks_times(self, blocks: Floats, matrix: Floats) -> Floats:
        """Diagonal blocks (B, k, k, G) times a matrix (B or 1, k G, m)."""
        if self.layer.width == 1:
            return blocks[:, 0].mT * matrix
        out = np.empty((len(blocks), *matrix.shape[1:]))
        groups_first = np.ascontiguousarray(blocks.transpose(0, 3, 1, 2))
        np.matmul(groups_first, self._by_group(matrix), out=self._by_group(out))
        return out
