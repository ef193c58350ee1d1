"""The blocked Cholesky factorisation of M = I + L'Z'ZL, for a batch of relative covariances S = LL'.

The algebra is that of Bates, Maechler, Bolker and Walker (2015, J. Stat. Softw. 67(1)), with the
selected inverse of Takahashi, Fagan and Chen (1973). Write A = Z'Z, V = I + ZSZ', and C = L M^-1 L'
for the conditional covariance of the effects. Only the layer's blocks and the core are scaled by L;
the couplings between them stay as in A.

Derivatives are taken in S, where a boundary is an ordinary point. They need a division by L, so L
is built from eigenvectors and its zero columns are made tiny instead. Every quantity in such a
column is then proportionally tiny with full relative precision, and the division is exact.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lmerpy.arrays import Floats, inner
from lmerpy.numerics import kernels
from lmerpy.numerics.cores import DenseCore, Lambda, SparseCore, times_core
from lmerpy.numerics.couplings import DenseCoupling, SparseCoupling
from lmerpy.numerics.z_matrix import ZMatrix


def times_blocks(blocks: Floats, vectors: Floats) -> Floats:
    """Blocks (B, k, k, G) times vectors (B, c, k, G), group by group."""
    out = np.zeros((max(len(blocks), len(vectors)), *vectors.shape[1:]))
    kernels.multiply_blocks(np.ascontiguousarray(blocks), np.ascontiguousarray(vectors), out)
    return out


def _summed(left: Floats, right: Floats) -> Floats:
    """The sum over groups of left right', for blocks (B, k, k, G)."""
    return inner(left.reshape(*left.shape[:2], -1), right.reshape(*right.shape[:2], -1))


class Cholesky:
    """For each group of the layer, with its block A: `solver` is (I + L'AL)^-1 L', and `inverse` is (S^-1 + A)^-1."""

    def __init__(self, Z: ZMatrix, ZtZ: Floats, covariances: Sequence[Floats]) -> None:
        """`ZtZ` (B or 1, stored) holds Z'Z; `covariances` has one (B, k, k) for each factor."""
        self.Z = Z
        pattern = Z.pattern
        self.pattern, self.ZtZ, layer = pattern, ZtZ, pattern.layer
        self.roots = [Lambda(covariance) for covariance in covariances]
        self.batch = len(covariances[0] if covariances else ZtZ)
        self.pivots = np.empty((self.batch, layer.width, layer.groups))
        if pattern.q:
            self.root, self.blocks = self.roots[layer.factor], np.ascontiguousarray(pattern.diagonal(ZtZ))
            self.solver, self.inverse = np.empty((2, self.batch, *self.blocks.shape[1:]))
            kernels.factor_blocks(self.blocks, self.root.matrix, self.solver, self.inverse, self.pivots)
        if pattern.m:
            self.coupling = (SparseCoupling if pattern.links else DenseCoupling)(pattern, ZtZ)
            complement = np.repeat(ZtZ[:, : pattern.core_size], self.batch // len(ZtZ), axis=0)
            self.coupling.eliminate(self.inverse, complement)
            self.core = (SparseCore if pattern.plan else DenseCore)(pattern, complement, self.roots)

    @property
    def log_determinant(self) -> Floats:
        return np.log(self.pivots).sum(axis=(1, 2)) + (self.core.factor.log_determinant if self.pattern.m else 0)

    def solve(self, right: Floats) -> tuple[Floats, Floats]:
        """For right = Z'y (B or 1, c, q): the effects C Z'y and alpha = Z'V^-1 y, each (B, c, q)."""
        pattern, layer = self.pattern, self.pattern.layer
        out = np.empty((2, max(self.batch, len(right)), *right.shape[1:]))
        if pattern.m:
            right, split = np.repeat(right, out.shape[1] // len(right), axis=0), pattern.core_start
            explained = self.coupling.push(times_blocks(self.inverse, layer.of(right)))
            right[..., split:] = self.core.solve(right[..., split:] - explained)
            for piece in pattern.core:
                root = self.roots[piece.factor]
                kernels.finish_solve(root.matrix, root.dual, None, piece.start, piece.end, right, out)
            layer.of(right)[:] -= self.coupling.pull(out[0, ..., split:])
        if pattern.q:
            root, right = self.root, np.ascontiguousarray(right)
            kernels.finish_solve(root.matrix, root.dual, self.solver, 0, layer.end, right, out)
        return out[0], out[1]

    def times_ZtZ(self, vectors: Floats) -> Floats:
        """Z'Z vectors, for vectors (B, c, q)."""
        pattern, layer = self.pattern, self.pattern.layer
        if not pattern.q:
            return vectors
        own = times_blocks(self.blocks, layer.of(vectors))
        if not pattern.m:
            return own.reshape(vectors.shape)
        rest = vectors[..., pattern.core_start :]
        own += self.coupling.pull(rest)
        others = times_core(pattern, self.ZtZ, rest) + self.coupling.push(layer.of(vectors))
        return np.concatenate([own.reshape(*vectors.shape[:2], -1), others], axis=2)

    @cached_property
    def _inverted(self) -> tuple[Floats, list[Floats]]:
        pattern, selected = self.pattern, np.empty((self.batch, self.pattern.size))
        gradients = [np.zeros(root.matrix.shape) for root in self.roots]
        if pattern.q:
            own, pattern.diagonal(selected)[:] = _summed(self.solver, self.blocks), self.inverse
            if pattern.m:
                self.core.invert(selected, gradients)
                forms = self.coupling.invert(self.inverse, selected)
                pattern.diagonal(selected)[:] += times_blocks(self.inverse, times_blocks(forms, self.inverse))
                own -= _summed(times_blocks(forms, self.solver), self.solver) @ self.root.dual.mT
            gradients[pattern.layer.factor] = self.root.dual @ own
        return selected, gradients

    @property
    def selected_inverse(self) -> Floats:
        """(B, stored): the entries of C wherever the pattern has one."""
        return self._inverted[0]

    @property
    def determinant_gradients(self) -> list[Floats]:
        """d log|M| / dS for each factor, (B, k, k): the sum of its diagonal blocks of Z'V^-1 Z."""
        return self._inverted[1]

    def group_variances(self, factor: int) -> Floats:
        return self.selected_inverse[:, self.Z.cells[factor].places]

    def row_variances(self) -> Floats:
        return self.Z.quadratic_forms(self.selected_inverse)
