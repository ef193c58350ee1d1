"""The solver for crossed designs whose core is too large to factorise.

The layer is eliminated exactly. Solves with the core are by conjugate gradients, and as good as exact. Its
log-determinant and the entries of its inverse are estimates, from probes that depend on the design alone.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics.cores import Lambda
from lmerpy.numerics.couplings import SparseCoupling
from lmerpy.numerics.elimination import LayerElimination
from lmerpy.numerics.pattern import Piece
from lmerpy.numerics.preconditioning import Preconditioned, block_diagonal, inverse_roots
from lmerpy.numerics.probing import Probed, Settled, probed, settled, settled_inverse
from lmerpy.numerics.sampled import Symmetric, with_values
from lmerpy.numerics.z_matrix import ZMatrix

# Of the variance that one group's data resolve. The gradient divides by the variance, and so needs one above rounding.
_LEAST_VARIANCE = 1e-8
_PAIRS_AT_ONCE = 50_000


class _MemberCore:
    """The core of one member of the batch. Its Lambda is the symmetric root, which has no signs to flip the probes."""

    def __init__(self, solver: "Iterative", member: int) -> None:
        pattern = solver.pattern
        layout = solver.Z.layout
        self.pattern = pattern
        ZtZ = solver.ZtZ[member % len(solver.ZtZ)]
        own = [solver.Lambdas[piece.factor].matrix[member] for piece in pattern.core]
        least_sds = [np.sqrt(_LEAST_VARIANCE * piece.groups / solver.Z.n) for piece in pattern.core]
        self.roots = [_symmetric_root(matrix, least) for matrix, least in zip(own, least_sds, strict=True)]
        self.true_roots = [_symmetric_root(matrix, 0.0) for matrix in own]
        self.Lambda = self._repeated(self.roots)

        triangle = with_values(layout.upper, ZtZ[: pattern.core_size])
        A = triangle + sparse.triu(triangle, k=1).T.tocsr()
        self.K = with_values(layout.coupling, ZtZ[pattern.coupling_offset :])
        layer_root = _root_of_inverse(solver.layer_Lambda, solver.layer_ZtZ, member)
        R = sparse.eye_array(pattern.m, format="csr") + self.Lambda @ A @ self.Lambda
        self.system = Preconditioned(layout, R, block_diagonal(layer_root.swapaxes(0, 1)) @ self.K @ self.Lambda)

    def _repeated(self, matrices: Sequence[Floats]) -> sparse.csr_array:
        """(m, m): each piece's matrix (k, k), once for each of its groups."""
        blocks = [
            block_diagonal(np.repeat(matrix[..., None], piece.groups, axis=2))
            for piece, matrix in zip(self.pattern.core, matrices, strict=True)
        ]
        return sparse.block_diag(blocks, format="csr")

    @cached_property
    def probed(self) -> Probed:
        return probed(self.system)

    @cached_property
    def settled(self) -> Settled:
        return settled(self.system, self.probed)

    @cached_property
    def settled_inverse(self) -> Symmetric:
        return settled_inverse(self.system, self.probed, self.settled)

    def covariance(self, is_final: bool) -> Symmetric:
        """The core's part of C."""
        inverse = self.settled_inverse if is_final else self.probed.inverse
        return inverse.transformed(self._repeated(self.true_roots) @ self.system.T)

    def gradients(self) -> list[Floats]:
        """For each piece (k, k), from Lambda'Z'V^-1 Z Lambda = I - M^-1."""
        pattern = self.pattern
        layout = self.system.layout
        inverse = with_values(layout.near, self.probed.inverse.transformed(self.system.T).at(layout.near))
        gradients = []
        for piece, root in zip(pattern.core, self.roots, strict=True):
            scaled = np.sum(np.eye(piece.width)[..., None] - self._own_blocks(piece, inverse), axis=2)
            dual = np.linalg.inv(root)
            gradients.append(dual @ scaled @ dual)
        return gradients

    def _own_blocks(self, piece: Piece, estimate: sparse.csr_array) -> Floats:
        """(k, k, G), of M^-1. A small factor has too few groups to average out the noise of the probes' `estimate`."""
        if not piece.is_small:
            return self.system.layout.own_blocks(piece, estimate)
        block = self.system.inverse_block(self.pattern.core_rows(piece))
        return np.einsum("igjg->ijg", block.reshape(2 * (piece.width, piece.groups)))


def _symmetric_root(matrix: Floats, least_sd: float) -> Floats:
    """From a root (k, k) with orthogonal columns."""
    sds = np.linalg.norm(matrix, axis=0)
    axes = matrix / sds
    return (axes * np.maximum(sds, least_sd)) @ axes.T


def _root_of_inverse(root: Lambda, blocks: Floats, member: int) -> Floats:
    """(k, k, G): for each of the layer's `blocks` A (B or 1, k, k, G), a root of (Sigma^-1 + A)^-1."""
    matrix = root.matrix[member]
    scaled = matrix.T @ np.tensordot(matrix.T, blocks[member % len(blocks)], 1)
    return np.tensordot(matrix, inverse_roots(np.eye(len(matrix))[..., None] + scaled)[0], 1)


class Iterative(LayerElimination):
    """A `Solver`; that class describes its methods."""

    coupling: SparseCoupling

    def __init__(self, Z: ZMatrix, ZtZ: Floats, covariances: Sequence[Floats], is_rough: bool) -> None:
        super().__init__(Z, ZtZ, covariances)
        self.is_rough = is_rough

    def _prepare_core(self) -> None:
        self.cores = [_MemberCore(self, member) for member in range(self.batch)]

    @property
    def _core_log_determinant(self) -> Floats:
        return np.array([core.probed.samples.mean() for core in self.cores])

    @property
    def is_definite(self) -> Bools:
        """Without the probes. What this misses, a solve finds, and answers with NaN."""
        return np.isfinite([core.system.log_scale for core in self.cores])

    @property
    def determinant_correction(self) -> Floats:
        return np.array([core.settled.samples.mean() - core.probed.samples.mean() for core in self.cores])

    @property
    def determinant_samples(self) -> Floats:
        return self.cores[0].settled.samples

    def _solve_core(self, right: Floats) -> Floats:
        pattern = self.pattern
        spherical = np.empty_like(right)
        for member, own in enumerate(right):
            place = member % self.batch
            core = self.cores[place]
            solved = core.system.solve(core.Lambda @ own.T, self.is_rough).T
            for piece, root in zip(pattern.core, core.roots, strict=True):
                # From the coordinates of the symmetric root to alpha, and on to those of the factor's own Lambda.
                change = self.Lambdas[piece.factor].matrix[place].T @ np.linalg.inv(root)
                rows = pattern.core_rows(piece)
                by_effect = solved[:, rows].reshape(len(own), piece.width, piece.groups)
                spherical[member, :, rows] = (change @ by_effect).reshape(len(own), rows.stop - rows.start)
        return spherical

    def _invert_core(self, selected: Floats, gradients: list[Floats], is_final: bool = False) -> Floats:
        pattern = self.pattern
        KC = np.zeros((self.batch, pattern.layer.width, pattern.entries))
        for member, core in enumerate(self.cores):
            for piece, gradient in zip(pattern.core, core.gradients(), strict=True):
                gradients[piece.factor][member] = gradient
            C = core.covariance(is_final)
            selected[member, : pattern.core_size] = C.at(self.Z.layout.upper)
            C.add_at(core.K, core.K, KC[member].reshape(-1))
        return self.coupling.close(KC, self.layer_inverse, selected)

    @cached_property
    def selected_inverse(self) -> Floats:
        return self._pass_back(partial(self._invert_core, is_final=True)).selected

    def covariances(self, first: Ints, second: Ints) -> Floats:
        """Given the core's effects, the layer's are -D K times them, and noise of their own."""
        pattern = self.pattern
        core = self.cores[0]
        C = core.covariance(is_final=True)
        from_core = sparse.vstack(
            [block_diagonal(-self.layer_inverse[0]) @ core.K, sparse.eye_array(pattern.m, format="csr")], format="csr"
        )
        early = np.minimum(first, second)
        late = np.maximum(first, second) - pattern.core_start
        out = np.empty(len(first))
        for start in range(0, len(out), _PAIRS_AT_ONCE):
            part = slice(start, start + _PAIRS_AT_ONCE)
            effects, owners = np.unique(early[part], return_inverse=True)
            where = sparse.csr_array((np.ones(len(owners)), (owners, late[part])), (len(effects), pattern.m))
            entries = np.zeros(where.nnz)
            C.add_at(where, from_core[effects], entries)
            out[part] = with_values(where, entries)[owners, late[part]]
        return out
