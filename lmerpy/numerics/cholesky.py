"""The blocked Cholesky factorisation of M = I + L'Z'ZL, for a batch of relative covariances S = LL'.

The algebra is that of Bates, Maechler, Bolker and Walker (2015, J. Stat. Softw. 67(1)), with the
selected inverse of Takahashi, Fagan and Chen (1973). Write A = Z'Z, V = I + ZSZ', and C = L M^-1 L'
for the conditional covariance of the effects. Only pivots are scaled by L; couplings stay as in A.

Derivatives are taken in S, where a boundary is an ordinary point. They need a division by L, so L
is built from eigenvectors and its zero columns are made tiny instead. Every quantity in such a
column is then proportionally tiny with full relative precision, and the division is exact.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from lmerpy import blas
from lmerpy.arrays import Floats
from lmerpy.numerics import kernels
from lmerpy.numerics.couplings import coupling_of
from lmerpy.numerics.pattern import Layer, Pattern, Piece

_TINY_VARIANCE = 1e-40


def times_blocks(blocks: Floats, vectors: Floats) -> Floats:
    """Blocks (B, k, k, G) times vectors (B, c, k, G), group by group."""
    out = np.zeros((max(len(blocks), len(vectors)), *vectors.shape[1:]))
    kernels.multiply_blocks(np.ascontiguousarray(blocks), np.ascontiguousarray(vectors), out)
    return out


def _times(matrix: Floats, vectors: Floats) -> Floats:
    """One matrix (B, k, k) times vectors (B, c, k, G)."""
    return matrix[:, None] * vectors if matrix.shape[1] == 1 else matrix[:, None] @ vectors


def _summed(left: Floats, right: Floats) -> Floats:
    """The sum over groups of left right', for blocks (B, k, k, G)."""
    return left.reshape(*left.shape[:2], -1) @ right.reshape(*right.shape[:2], -1).mT


class Root:
    """L (B, k, k) with orthogonal columns, and the inverse of its transpose."""

    def __init__(self, covariance: Floats) -> None:
        variances, axes = (covariance[:, 0], 1.0) if covariance.shape[1] == 1 else np.linalg.eigh(covariance)
        lengths = np.sqrt(np.maximum(variances, _TINY_VARIANCE))[:, None]
        self.matrix: Floats = axes * lengths
        self.dual: Floats = axes / lengths


class _Pivots:
    """One layer at its turn: its blocks A, and E = (I + L'AL)^-1 L' for each group."""

    def __init__(self, pattern: Pattern, layer: Layer, values: Floats, root: Root) -> None:
        self.layer, self.root, self.blocks = layer, root, layer.diagonal(values)
        if layer.start and layer.width > 1:  # earlier layers have updated the upper triangle only
            below, above = np.tril_indices(layer.width, -1)
            self.blocks[:, below, above] = self.blocks[:, above, below]
        transposed = root.matrix.mT
        scaled = np.ascontiguousarray(_times(transposed, _times(transposed, self.blocks).swapaxes(1, 2)))
        self.solver = np.repeat(transposed[..., None], layer.groups, axis=-1)
        kernels.solve_blocks(scaled, self.solver)
        self.log_determinant = np.log(scaled.diagonal(axis1=1, axis2=2)).sum(axis=(1, 2))
        self.coupling = coupling_of(pattern, layer, values)

    @cached_property
    def inverse(self) -> Floats:
        """K = L E = (S^-1 + A)^-1, (B, k, k, G)."""
        return np.ascontiguousarray(_times(self.root.matrix, self.solver.swapaxes(1, 2)))


class _Core:
    """What the layers leave, factorised by LAPACK."""

    def __init__(self, pattern: Pattern, values: Floats, roots: Sequence[Root]) -> None:
        self.pattern, self.roots = pattern, roots
        self.half_scaled = pattern.core_of(values)  # becomes AL
        for matrix in self.half_scaled:
            kernels.mirror_upper(matrix)
        self._mix(self.half_scaled, rows=False, transposed=True)
        self.factor = self.half_scaled.copy()
        self._mix(self.factor, rows=True, transposed=True)
        diagonal = np.einsum("bii->bi", self.factor)
        diagonal += 1
        with blas.threads_for(pattern.m):
            for matrix in self.factor:
                if lapack.dpotrf(matrix.T, lower=1, clean=0, overwrite_a=1)[1]:
                    matrix[:] = np.nan  # rounding, at absurd variances; the optimiser steps back
        self.log_determinant = 2 * np.log(diagonal).sum(axis=1)

    def _mix(self, matrices: Floats, rows: bool, transposed: bool) -> None:
        """Multiply in place the rows, or else the columns, by L or L'."""
        stride = self.pattern.m if rows else 1
        for piece in self.pattern.core:
            roots = self.roots[piece.factor].matrix
            start = (piece.start - self.pattern.core_start) * stride
            for root, matrix in zip(np.ascontiguousarray(roots.mT if transposed else roots), matrices, strict=True):
                kernels.mix_in_place(root, matrix.reshape(1, -1) if rows else matrix, start, piece.groups * stride)

    def solve(self, right: Floats) -> Floats:
        """M^-1 L' right, for right (B, c, m)."""
        spherical = right.copy()
        self._mix(spherical, rows=False, transposed=True)
        for factor, each in zip(self.factor, spherical, strict=True):
            lapack.dpotrs(factor.T, each.T, lower=1, overwrite_b=1)
        return spherical

    def invert(self, selected: Floats, gradients: list[Floats]) -> None:
        inverse = self.pattern.core_of(selected)
        inverse[:] = self.factor
        with blas.threads_for(self.pattern.m):
            for matrix in inverse:
                lapack.dpotri(matrix.T, lower=1, overwrite_c=1)
                kernels.mirror_upper(matrix)
        for piece in self.pattern.core:
            rows = slice(piece.start - self.pattern.core_start, piece.end - self.pattern.core_start)
            left, right = (each[:, rows].reshape(len(each), piece.width, -1) for each in (inverse, self.half_scaled))
            gradients[piece.factor] += self.roots[piece.factor].dual @ (left @ right.mT)  # M^-1 L'A = L'Z'V^-1 Z
        self._mix(inverse, rows=True, transposed=False)
        self._mix(inverse, rows=False, transposed=False)


class Cholesky:
    def __init__(self, pattern: Pattern, crossproduct: Floats, covariances: Sequence[Floats]) -> None:
        """`crossproduct` (B or 1, stored) holds Z'Z; `covariances` has one (B, k, k) for each factor."""
        self.pattern, self.crossproduct = pattern, crossproduct
        self.roots = [Root(covariance) for covariance in covariances]
        self.batch = len(covariances[0] if covariances else crossproduct)
        values = crossproduct
        if len(pattern.pieces) > 1:
            values = np.repeat(crossproduct, self.batch // len(crossproduct), axis=0)
        self.layers = []
        for layer in pattern.layers:
            self.layers.append(pivots := _Pivots(pattern, layer, values, self.roots[layer.factor]))
            if pivots.coupling:
                pivots.coupling.eliminate(pivots.inverse, values)
        self.core = _Core(pattern, values, self.roots) if pattern.m else None
        parts: list[_Pivots | _Core] = [*self.layers, *filter(None, [self.core])]
        self.log_determinant: Floats = sum((part.log_determinant for part in parts), np.zeros(self.batch))

    def solve(self, right: Floats) -> tuple[Floats, Floats]:
        """For right = Z'y (B or 1, c, q): the effects C Z'y and the scores Z'V^-1 y, each (B, c, q)."""
        pattern = self.pattern
        if len(pattern.pieces) > 1:
            right = np.repeat(right, self.batch // len(right), axis=0)
        for pivots in self.layers:
            if pivots.coupling:
                pivots.coupling.push(-times_blocks(pivots.inverse, pivots.layer.of(right)), right)
        effects, scores = np.empty((2, max(self.batch, len(right)), *right.shape[1:]))

        def store(piece: Piece, spherical: Floats) -> None:
            root = self.roots[piece.factor]
            piece.of(effects)[:], piece.of(scores)[:] = _times(root.matrix, spherical), _times(root.dual, spherical)

        if self.core:
            right[..., pattern.core_start :] = self.core.solve(right[..., pattern.core_start :])
            for piece in pattern.core:
                store(piece, piece.of(right))
        for pivots in reversed(self.layers):
            own = pivots.layer.of(right)
            store(
                pivots.layer,
                times_blocks(pivots.solver, own - pivots.coupling.pull(effects) if pivots.coupling else own),
            )
        return effects, scores

    def times_crossproduct(self, vectors: Floats) -> Floats:
        """Z'Z vectors, for vectors (B, c, q)."""
        pattern, out = self.pattern, np.zeros_like(vectors)
        if pattern.m:
            out[..., pattern.core_start :] = vectors[..., pattern.core_start :] @ pattern.core_of(self.crossproduct)
        for layer in pattern.layers:
            layer.of(out)[:] += times_blocks(layer.diagonal(self.crossproduct), layer.of(vectors))
            if coupling := coupling_of(pattern, layer, self.crossproduct):
                layer.of(out)[:] += coupling.pull(vectors)
                coupling.push(layer.of(vectors), out)
        return out

    @cached_property
    def _inverted(self) -> tuple[Floats, list[Floats]]:
        selected = np.empty((self.batch, self.pattern.size))
        gradients = [np.zeros_like(root.matrix) for root in self.roots]
        if self.core:
            self.core.invert(selected, gradients)
        for pivots in reversed(self.layers):
            layer, dual, solver = pivots.layer, pivots.root.dual, pivots.solver
            own = _summed(solver, pivots.blocks)
            layer.diagonal(selected)[:] = pivots.inverse
            if pivots.coupling:
                forms = pivots.coupling.invert(pivots.inverse, selected)
                layer.diagonal(selected)[:] += times_blocks(pivots.inverse, times_blocks(forms, pivots.inverse))
                own -= _summed(times_blocks(forms, solver), solver) @ dual.mT
            gradients[layer.factor] += dual @ own
        return selected, gradients

    @property
    def selected_inverse(self) -> Floats:
        """(B, stored): the entries of C wherever the pattern has one."""
        return self._inverted[0]

    @property
    def determinant_gradients(self) -> list[Floats]:
        """d log|M| / dS for each factor, (B, k, k): the sum of its diagonal blocks of Z'V^-1 Z."""
        return self._inverted[1]
