"""The core: M = I + L'AL, where A is what the layer leaves of Z'Z for the other factors' effects."""

from collections.abc import Sequence

import numpy as np

from lmerpy.arrays import Floats, inner
from lmerpy.numerics import kernels
from lmerpy.numerics.dense import DenseFactor, mirror
from lmerpy.numerics.pattern import Pattern
from lmerpy.numerics.supernodal import SparseFactor

_TINY_VARIANCE = 1e-40


class Lambda:
    """L (B, k, k) with orthogonal columns, and the inverse of its transpose."""

    def __init__(self, covariance: Floats) -> None:
        variances, axes = (covariance[:, 0], 1.0) if covariance.shape[1] == 1 else np.linalg.eigh(covariance)
        lengths = np.sqrt(np.maximum(variances, _TINY_VARIANCE))[:, None]
        self.matrix: Floats = np.ascontiguousarray(axes * lengths)
        self.dual: Floats = np.ascontiguousarray(axes / lengths)


def times_core(pattern: Pattern, values: Floats, vectors: Floats) -> Floats:
    """The core of `values` (B or 1, stored) times vectors (B, c, m)."""
    if not pattern.upper:
        return vectors @ pattern.core_of(values)
    entries, source = values[:, None], np.ascontiguousarray(vectors)
    out = np.empty_like(source)
    kernels.pull(*pattern.upper, entries, source, out[:, :, None])
    kernels.push(*pattern.upper, entries, source[:, :, None], out)
    return out - entries[..., pattern.upper.starts[:-1]] * source  # both counted the diagonal


class Core:
    pattern: Pattern
    roots: Sequence[Lambda]
    factor: DenseFactor | SparseFactor

    def _mix(self, vectors: Floats, transposed: bool, stride: int = 1) -> None:
        """Multiply vectors (B, c, m stride) in place by L or L', with `stride` numbers for each effect."""
        for piece in self.pattern.core:
            root, start = self.roots[piece.factor].matrix, piece.start - self.pattern.core_start
            matrix = np.ascontiguousarray(root.mT) if transposed else root
            kernels.mix_in_place(matrix, vectors, start * stride, piece.groups * stride)

    def solve(self, right: Floats) -> Floats:
        """M^-1 L' right, for contiguous right (B, c, m), which is overwritten."""
        self._mix(right, transposed=True)
        return self.factor.solve(right)

    def invert(self, selected: Floats, gradients: list[Floats]) -> None:
        """Fill the core's part of `selected` with L M^-1 L', and add to each factor's gradient of log|M|."""
        raise NotImplementedError


class DenseCore(Core):
    factor: DenseFactor

    def __init__(self, pattern: Pattern, values: Floats, roots: Sequence[Lambda]) -> None:
        self.pattern, self.roots = pattern, roots
        self.half_scaled = pattern.core_of(values)  # becomes AL
        mirror(self.half_scaled)
        self._mix(self.half_scaled, transposed=True)
        scaled = self.half_scaled.copy()
        self._mix(scaled.reshape(len(scaled), 1, -1), True, pattern.m)
        scaled.reshape(len(scaled), -1)[:, :: pattern.m + 1] += 1
        self.factor = DenseFactor(scaled)

    def invert(self, selected: Floats, gradients: list[Floats]) -> None:
        inverse = self.pattern.core_of(selected)
        self.factor.invert(inverse)
        mirror(inverse)
        for piece in self.pattern.core:
            rows = slice(piece.start - self.pattern.core_start, piece.end - self.pattern.core_start)
            left, right = (each[:, rows].reshape(len(each), piece.width, -1) for each in (inverse, self.half_scaled))
            gradients[piece.factor] += self.roots[piece.factor].dual @ inner(left, right)  # M^-1 L'A = L'Z'V^-1 Z
        self._mix(inverse.reshape(len(inverse), 1, -1), False, self.pattern.m)
        self._mix(inverse, transposed=False)


def _between(left: Floats, blocks: Floats, right: Floats) -> Floats:
    """left (B, k, k) times each of the blocks (B, k, h, E) times right' (B, h, h)."""
    if blocks.shape[1:3] == (1, 1):
        return (left * right)[..., None] * blocks
    return right[:, None] @ (left @ blocks.reshape(*blocks.shape[:2], -1)).reshape(blocks.shape)


class SparseCore(Core):
    factor: SparseFactor

    def __init__(self, pattern: Pattern, values: Floats, roots: Sequence[Lambda]) -> None:
        assert pattern.plan
        self.pattern, self.roots, self.scaled = pattern, roots, []
        matrices = np.zeros((len(values), pattern.plan.size))
        for blocks in pattern.core_blocks:
            first, second = roots[blocks.first].matrix, roots[blocks.second].matrix
            self.scaled.append(_between(first.mT, np.take(values, blocks.stored, axis=1), second.mT))
            matrices[:, blocks.planned] = self.scaled[-1]
        matrices[:, pattern.core_diagonal] += 1
        self.factor = SparseFactor(pattern.plan, matrices)

    def invert(self, selected: Floats, gradients: list[Floats]) -> None:
        inverse = self.factor.selected_inverse()
        for blocks, scaled in zip(self.pattern.core_blocks, self.scaled, strict=True):
            first, second = self.roots[blocks.first], self.roots[blocks.second]
            own = np.take(inverse, blocks.planned, axis=1)
            selected[:, blocks.stored] = _between(first.matrix, own, second.matrix)
            # The diagonal blocks of M^-1 L'AL are those of L'Z'V^-1 ZL. A stored block stands for its mirror too.
            own *= blocks.shares
            gradients[blocks.first] += first.dual @ np.einsum("bije,blje->bil", own, scaled) @ first.dual.mT
            gradients[blocks.second] += second.dual @ np.einsum("bjie,bjle->bil", own, scaled) @ second.dual.mT
