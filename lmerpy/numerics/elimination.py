"""What both solvers share: block elimination in M = I + Lambda'Z'Z Lambda, for a batch of Sigma = Lambda Lambda'.

The algebra is that of Bates, Maechler, Bolker and Walker (2015, J. Stat. Softw. 67(1)), with the selected inverse of
Takahashi, Fagan and Chen (1973). The response has relative covariance V = I + Z Sigma Z', with |V| = |M|. Given the
response, the effects have relative covariance C = Lambda M^-1 Lambda'.

The factor with the most effects, the layer, is block diagonal and is eliminated first. The other effects are the core.
Only the layer's blocks and the core are scaled by Lambda; the coupling between them stays as it is in Z'Z.

Derivatives are taken in Sigma, where a boundary is an ordinary point. They need a division by Lambda, so Lambda is
built from eigenvectors and its zero columns are made tiny instead. Every quantity in such a column is then
proportionally tiny with full relative precision, and the division is exact.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Floats, inner
from lmerpy.numerics import kernels
from lmerpy.numerics.cores import Lambda, times_core
from lmerpy.numerics.couplings import DenseCoupling, SparseCoupling
from lmerpy.numerics.z_matrix import ZMatrix


def times_blocks(blocks: Floats, vectors: Floats) -> Floats:
    """Blocks (B, k, k, G) times vectors (B, c, k, G), group by group."""
    out = np.zeros((max(len(blocks), len(vectors)), *vectors.shape[1:]))
    kernels.multiply_blocks(np.ascontiguousarray(blocks), np.ascontiguousarray(vectors), out)
    return out


def _sum_over_groups(left: Floats, right: Floats) -> Floats:
    """(B, k, k): the sum over groups of left right', for blocks (B, k, k, G)."""
    return inner(left.reshape(*left.shape[:2], -1), right.reshape(*right.shape[:2], -1))


class _Inverse(NamedTuple):
    """What one pass back through the factor gives."""

    selected: Floats
    determinant_gradients: list[Floats]


class LayerElimination:
    """The layer's part in a `Solver`, which describes the methods. A subclass supplies the core's.

    Each group of the layer has a block in three arrays (B, k, k, G):

        layer_ZtZ       A, its block of Z'Z
        layer_solver    (I + Lambda'A Lambda)^-1 Lambda'
        layer_inverse   (Sigma^-1 + A)^-1, the covariance of its effects if the core's were known
    """

    def __init__(self, Z: ZMatrix, ZtZ: Floats, covariances: Sequence[Floats]) -> None:
        """`ZtZ` is (B or 1, stored), and `covariances` has one matrix (B, k, k) for each factor."""
        pattern = Z.pattern
        layer = pattern.layer
        self.Z = Z
        self.ZtZ = ZtZ
        self.pattern = pattern
        self.Lambdas = [Lambda(covariance) for covariance in covariances]
        self.batch = len(covariances[0] if covariances else ZtZ)
        self.pivots = np.empty((self.batch, layer.width, layer.groups))
        if pattern.q:
            self.layer_Lambda = self.Lambdas[layer.factor]
            self.layer_ZtZ = np.ascontiguousarray(pattern.diagonal(ZtZ))
            self.layer_solver, self.layer_inverse = np.empty((2, self.batch, *self.layer_ZtZ.shape[1:]))
            kernels.factor_blocks(
                self.layer_ZtZ, self.layer_Lambda.matrix, self.layer_solver, self.layer_inverse, self.pivots
            )
        if pattern.m:
            self.coupling = SparseCoupling(pattern, ZtZ) if pattern.links else DenseCoupling(pattern, ZtZ)
            self._prepare_core()

    def _prepare_core(self) -> None:
        raise NotImplementedError

    @property
    def _core_log_determinant(self) -> Floats:
        raise NotImplementedError

    def _solve_core(self, right: Floats) -> Floats:
        """The core's spherical effects (B, c, m), for what the layer leaves of `right`, which may be overwritten."""
        raise NotImplementedError

    def _invert_core(self, selected: Floats, gradients: list[Floats]) -> Floats:
        """Fill in the core's and the coupling's parts of both. Returns the diagonal blocks (B, k, k, G) of K C K'."""
        raise NotImplementedError

    @property
    def log_determinant(self) -> Floats:
        total = np.log(self.pivots).sum(axis=(1, 2))
        if self.pattern.m:
            total = total + self._core_log_determinant
        return total

    def solve(self, right: Floats) -> tuple[Floats, Floats]:
        """Block substitution for the spherical effects u. Then b = Lambda u, and alpha = Lambda'^-1 u."""
        pattern = self.pattern
        layer = pattern.layer
        batch = max(self.batch, len(right))
        out = np.empty((2, batch, *right.shape[1:]))
        effects, alpha = out
        if pattern.m:
            right = np.repeat(right, batch // len(right), axis=0)  # a copy, which is overwritten
            core = slice(pattern.core_start, None)
            explained = self.coupling.push(times_blocks(self.layer_inverse, layer.of(right)))
            right[..., core] = self._solve_core(right[..., core] - explained)
            for piece in pattern.core:
                root = self.Lambdas[piece.factor]
                kernels.finish_solve(root.matrix, root.dual, None, piece.start, piece.end, right, out)
            layer.of(right)[:] -= self.coupling.pull(effects[..., core])
        if pattern.q:
            root = self.layer_Lambda
            right = np.ascontiguousarray(right)
            kernels.finish_solve(root.matrix, root.dual, self.layer_solver, 0, layer.end, right, out)
        return effects, alpha

    def times_ZtZ(self, vectors: Floats) -> Floats:
        pattern = self.pattern
        if not pattern.q:
            return vectors
        layer_part = pattern.layer.of(vectors)
        layer_product = times_blocks(self.layer_ZtZ, layer_part)
        if not pattern.m:
            return layer_product.reshape(vectors.shape)
        core_part = vectors[..., pattern.core_start :]
        layer_product += self.coupling.pull(core_part)
        core_product = times_core(pattern, self.ZtZ, core_part) + self.coupling.push(layer_part)
        return np.concatenate([layer_product.reshape(*vectors.shape[:2], -1), core_product], axis=2)

    @cached_property
    def _inverse(self) -> _Inverse:
        return self._pass_back(self._invert_core)

    def _pass_back(self, invert_core: Callable[[Floats, list[Floats]], Floats]) -> _Inverse:
        pattern = self.pattern
        selected = np.empty((self.batch, pattern.size))
        gradients = [np.zeros(root.matrix.shape) for root in self.Lambdas]
        if not pattern.q:
            return _Inverse(selected, gradients)

        # The gradient of log|V| in a factor's matrix is the sum of its groups' diagonal blocks of Z'V^-1 Z.
        solver = self.layer_solver
        inverse = self.layer_inverse
        dual = self.layer_Lambda.dual
        pattern.diagonal(selected)[:] = inverse
        scaled_gradient = _sum_over_groups(solver, self.layer_ZtZ)  # Lambda' times the layer's gradient
        if pattern.m:
            from_core = invert_core(selected, gradients)  # what the core's uncertainty adds to each group
            pattern.diagonal(selected)[:] += times_blocks(inverse, times_blocks(from_core, inverse))
            scaled_gradient -= _sum_over_groups(times_blocks(from_core, solver), solver) @ dual.mT
        gradients[pattern.layer.factor] = dual @ scaled_gradient
        return _Inverse(selected, gradients)

    @property
    def selected_inverse(self) -> Floats:
        """(B, stored): the entries of C wherever Z'Z has one, in the layout of `Pattern`."""
        return self._inverse.selected

    @property
    def determinant_gradients(self) -> list[Floats]:
        return self._inverse.determinant_gradients

    def group_variances(self, factor: int) -> Floats:
        return self.selected_inverse[:, self.Z.cells[factor].places]

    def row_variances(self) -> Floats:
        return self.Z.quadratic_forms(self.selected_inverse)[0]

    def row_covariances(self) -> Floats:
        return self.Z.quadratic_forms(self._inverse.selected)
