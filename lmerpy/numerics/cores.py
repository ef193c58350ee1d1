"""The core: M = I + Lambda'A Lambda for the effects outside the layer, where A is the Schur complement in Z'Z."""

from collections.abc import Sequence

import numpy as np

from lmerpy.arrays import Floats, inner
from lmerpy.numerics import kernels
from lmerpy.numerics.dense import DenseFactor, mirror
from lmerpy.numerics.pattern import Pattern
from lmerpy.numerics.supernodal import SparseFactor

_TINY_VARIANCE = 1e-40  # stands in for zero, so that Lambda has an inverse


class Lambda:
    """One factor's block of lme4's Lambda, but with orthogonal columns in place of a triangle.

    `matrix` (B, k, k) times its transpose is the covariance. `dual` is the inverse of its transpose.
    """

    def __init__(self, covariance: Floats) -> None:
        axes: Floats | float
        if covariance.shape[1] == 1:
            variances = covariance[:, 0]
            axes = 1.0
        else:
            variances, axes = np.linalg.eigh(covariance)
        sds = np.sqrt(np.maximum(variances, _TINY_VARIANCE))[:, None]
        self.matrix: Floats = np.ascontiguousarray(axes * sds)
        self.dual: Floats = np.ascontiguousarray(axes / sds)


def times_core(pattern: Pattern, values: Floats, vectors: Floats) -> Floats:
    """The core of the symmetric matrix `values` (B or 1, stored) times vectors (B, c, m)."""
    if not pattern.upper:
        return vectors @ pattern.core_of(values)
    # The stored triangle plus its transpose, less the diagonal, which both of them hold.
    triangle = values[:, None]
    vectors = np.ascontiguousarray(vectors)
    out = np.empty_like(vectors)
    kernels.pull(*pattern.upper, triangle, vectors, out[:, :, None])
    kernels.push(*pattern.upper, triangle, vectors[:, :, None], out)
    diagonal = triangle[..., pattern.upper.starts[:-1]]
    return out - diagonal * vectors


class Core:
    """What a dense and a sparse core share. `Lambdas` has an entry for every factor, the layer's too."""

    pattern: Pattern
    Lambdas: Sequence[Lambda]
    factor: DenseFactor | SparseFactor

    def _times_Lambda(self, vectors: Floats, transposed: bool, stride: int = 1) -> None:
        """Multiply vectors (B, c, m stride) in place by Lambda or Lambda', with `stride` numbers for each effect."""
        for piece in self.pattern.core:
            matrix = self.Lambdas[piece.factor].matrix
            if transposed:
                matrix = np.ascontiguousarray(matrix.mT)
            start = piece.start - self.pattern.core_start
            kernels.mix_in_place(matrix, vectors, start * stride, piece.groups * stride)

    def solve(self, right: Floats) -> Floats:
        """M^-1 Lambda' right, for contiguous right (B, c, m), which is overwritten."""
        self._times_Lambda(right, transposed=True)
        return self.factor.solve(right)

    def invert(self, selected: Floats, gradients: list[Floats]) -> None:
        """Fill the core's part of `selected` with Lambda M^-1 Lambda', and add to each factor's gradient of log|M|."""
        raise NotImplementedError


class DenseCore(Core):
    factor: DenseFactor

    def __init__(self, pattern: Pattern, schur: Floats, Lambdas: Sequence[Lambda]) -> None:
        """`schur` (B, m m) holds the upper triangle of A, and is overwritten."""
        self.pattern = pattern
        self.Lambdas = Lambdas
        batch = len(schur)
        self.A_Lambda = pattern.core_of(schur)
        mirror(self.A_Lambda)
        self._times_Lambda(self.A_Lambda, transposed=True)  # acts on each row, and so from the right
        M = self.A_Lambda.copy()
        self._times_Lambda(M.reshape(batch, 1, -1), transposed=True, stride=pattern.m)  # from the left
        M.reshape(batch, -1)[:, :: pattern.m + 1] += 1  # the diagonal
        self.factor = DenseFactor(M)

    def invert(self, selected: Floats, gradients: list[Floats]) -> None:
        pattern = self.pattern
        batch = len(selected)
        inverse = pattern.core_of(selected)
        self.factor.invert(inverse)
        mirror(inverse)
        for piece in pattern.core:
            # M^-1 Lambda'A equals Lambda'Z'V^-1 Z, of which the gradient needs the groups' diagonal blocks.
            rows = slice(piece.start - pattern.core_start, piece.end - pattern.core_start)
            left = inverse[:, rows].reshape(batch, piece.width, -1)
            right = self.A_Lambda[:, rows].reshape(batch, piece.width, -1)
            gradients[piece.factor] += self.Lambdas[piece.factor].dual @ inner(left, right)
        self._times_Lambda(inverse.reshape(batch, 1, -1), transposed=False, stride=pattern.m)
        self._times_Lambda(inverse, transposed=False)


def _sandwich(left: Floats, blocks: Floats, right: Floats) -> Floats:
    """left (B, k, k) times each of the blocks (B, k, h, E) times right' (B, h, h)."""
    if blocks.shape[1:3] == (1, 1):
        return (left * right)[..., None] * blocks
    from_left = left @ blocks.reshape(*blocks.shape[:2], -1)
    return right[:, None] @ from_left.reshape(blocks.shape)


class SparseCore(Core):
    factor: SparseFactor

    def __init__(self, pattern: Pattern, schur: Floats, Lambdas: Sequence[Lambda]) -> None:
        """`schur` (B, pattern.core_size) holds the entries of A that `pattern.upper` lists."""
        assert pattern.plan
        self.pattern = pattern
        self.Lambdas = Lambdas
        self.scaled = []  # Lambda'A Lambda, for each of the pattern's `core_blocks`
        M = np.zeros((len(schur), pattern.plan.size))
        for blocks in pattern.core_blocks:
            first = Lambdas[blocks.first].matrix
            second = Lambdas[blocks.second].matrix
            scaled = _sandwich(first.mT, np.take(schur, blocks.stored, axis=1), second.mT)
            M[:, blocks.planned] = scaled
            self.scaled.append(scaled)
        M[:, pattern.core_diagonal] += 1
        self.factor = SparseFactor(pattern.plan, M)

    def invert(self, selected: Floats, gradients: list[Floats]) -> None:
        M_inverse = self.factor.selected_inverse()
        for blocks, scaled in zip(self.pattern.core_blocks, self.scaled, strict=True):
            first = self.Lambdas[blocks.first]
            second = self.Lambdas[blocks.second]
            inverse = np.take(M_inverse, blocks.planned, axis=1)
            selected[:, blocks.stored] = _sandwich(first.matrix, inverse, second.matrix)
            # The diagonal blocks of M^-1 Lambda'A Lambda are those of Lambda'Z'V^-1 Z Lambda.
            # A stored block stands for its mirror image too, so it adds to both of its factors.
            inverse *= blocks.shares
            by_first = np.einsum("bije,blje->bil", inverse, scaled)
            by_second = np.einsum("bjie,bjle->bil", inverse, scaled)
            gradients[blocks.first] += first.dual @ by_first @ first.dual.mT
            gradients[blocks.second] += second.dual @ by_second @ second.dual.mT
