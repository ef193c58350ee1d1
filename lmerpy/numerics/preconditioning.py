"""The core's matrix, never formed, in coordinates where it is close to the identity.

Eliminating the layer leaves M = I + Lambda'(A - K'D K)Lambda, with A the core's part of Z'Z, K the coupling and D the
layer's conditional covariances. A sparse change of coordinates T makes T'MT = I - E. In E each group's own block is
zero. So, nearly, are the blocks that join a group to one in which it is nested, such as a film to its director.
"""

import numpy as np
from scipy import sparse

from lmerpy.arrays import Floats
from lmerpy.numerics.kernels import kernel
from lmerpy.numerics.krylov import conjugate_gradients
from lmerpy.numerics.layout import SparseLayout
from lmerpy.numerics.prefetching import AHEAD, aligned, prefetch_row
from lmerpy.numerics.sampled import CompressedRows, gram_at, with_values
from lmerpy.numerics.threads import by_panels

_RESIDUAL = 1e-12  # of a solve, relative to its right-hand side
_ROUGH_RESIDUAL = 1e-6
_BLOCK_RESIDUAL = 1e-7


def block_diagonal(blocks: Floats) -> sparse.csr_array:
    """One factor's blocks (k, k, G) as a matrix, in which effect i of group g is at i G + g."""
    width, _, groups = blocks.shape
    slots = np.arange(width * groups, dtype=np.int32).reshape(width, groups)
    starts = np.arange(0, blocks.size + 1, width, dtype=np.int32)
    return sparse.csr_array((blocks.transpose(0, 2, 1).ravel(), np.tile(slots.T.ravel(), width), starts))


def inverse_roots(blocks: Floats) -> tuple[Floats, float]:
    """Triangles T (k, k, G) with T' blocks T = I, and the sum of log|blocks|. NaN unless all are positive definite."""
    blocks = blocks.copy()
    roots = np.zeros_like(blocks)
    log_determinant = 0.0
    for j in range(len(blocks)):
        log_determinant += np.log(blocks[j, j]).sum()
        pivot = np.sqrt(blocks[j, j])
        row = blocks[j, j + 1 :] / pivot
        roots[j, j] = 1
        roots[:, j] /= pivot
        roots[:, j + 1 :] -= roots[:, j, None] * row
        blocks[j + 1 :, j + 1 :] -= row[:, None] * row
    return roots, log_determinant


class Preconditioned:
    """T'MT = R - K'K for one value of the covariances, where R and K are sparse and have taken up T."""

    def __init__(self, layout: SparseLayout, R: sparse.csr_array, K: sparse.csr_array) -> None:
        """M = R - K'K."""
        pattern = layout.pattern
        self.layout = layout
        self.m = pattern.m
        self.R = R
        self.K = K
        self.T = sparse.eye_array(self.m, format="csr")
        self.log_scale = 0.0  # log|M| less log|T'MT|
        for piece, where in layout.kinship:
            known = with_values(where, self.at(where))
            roots, log_determinant = inverse_roots(layout.own_blocks(piece, known))
            self.log_scale += log_determinant
            rows = pattern.core_rows(piece)
            self._change(rows, block_diagonal(roots), known[rows])

    def _change(self, rows: slice, root: sparse.csr_array, known: sparse.csr_array) -> None:
        """Scale one factor's `rows` by `root`, and regress them out of the groups in which theirs are nested."""
        is_own = (known.indices >= rows.start) & (known.indices < rows.stop)
        regression = root @ (root.T.tocsr() @ with_values(known, np.where(is_own, 0.0, known.data)))
        identity = sparse.eye_array(self.m, format="csr")
        changed = root @ identity[rows] - regression
        step = sparse.vstack([identity[: rows.start], changed, identity[rows.stop :]], format="csr")
        self.R = step.T.tocsr() @ self.R @ step
        self.K = self.K @ step
        self.T = self.T @ step

    def at(self, where: sparse.csr_array) -> Floats:
        """The entries that `where` lists."""
        rows = np.repeat(np.arange(self.m), np.diff(where.indptr))
        self.R.sort_indices()
        return self.R[rows, where.indices] - gram_at(self.K, where)

    def times(self, vectors: Floats, out: Floats | None = None) -> Floats:
        """For contiguous vectors (m, c). Large arrays are slow to allocate, so loops pass the same `out` again."""
        if out is None:
            out = aligned(vectors.shape)
        R = CompressedRows.of(self.R)
        K = CompressedRows.of(self.K)
        if vectors.shape[1] == 1:
            _times_one(R, K, vectors[:, 0], out[:, 0])
        else:
            _times_panel(R, K, vectors, out)
        return out

    def E_times(self, vectors: Floats, out: Floats | None = None) -> Floats:
        out = self.times(vectors, out)
        return np.subtract(vectors, out, out=out)

    def solve(self, right: Floats, is_rough: bool) -> Floats:
        """M^-1 right, (m, c)."""
        residual = _ROUGH_RESIDUAL if is_rough else _RESIDUAL

        def solve_panel(panel: Floats) -> Floats:
            scaled = self.T.T @ panel
            enough = residual**2 * np.einsum("mc,mc->c", scaled, scaled)
            return self.T @ conjugate_gradients(self.times, scaled, enough, is_rough).solutions

        return by_panels(solve_panel, right)

    def inverse_block(self, rows: slice) -> Floats:
        """M^-1 at those rows and columns, by a solve for each. In this form the solves' errors count only squared."""

        def solve_panel(panel: Floats) -> Floats:
            enough = _BLOCK_RESIDUAL**2 * np.einsum("mc,mc->c", panel, panel)
            return conjugate_gradients(self.times, panel, enough).solutions

        right = self.T[rows].T.toarray()
        solutions = by_panels(solve_panel, right)
        block = solutions.T @ right
        return block + block.T - solutions.T @ by_panels(self.times, solutions)


@kernel
def _times_one(R: CompressedRows, K: CompressedRows, vector: Floats, out: Floats) -> None:
    """As `_times_panel`, for a vector (m,), where loops over the columns would take most of the time."""
    for row in range(len(out)):
        total = 0.0
        for e in range(R.starts[row], R.starts[row + 1]):
            total += R.values[e] * vector[R.columns[e]]
        out[row] = total
    for row in range(len(K.starts) - 1):
        total = 0.0
        for e in range(K.starts[row], K.starts[row + 1]):
            total += K.values[e] * vector[K.columns[e]]
        for e in range(K.starts[row], K.starts[row + 1]):
            out[K.columns[e]] -= K.values[e] * total


@kernel
def _times_panel(R: CompressedRows, K: CompressedRows, vectors: Floats, out: Floats) -> None:
    """out (m, c) = (R - K'K) vectors, in one pass over K."""
    count = vectors.shape[1]
    for row in range(len(out)):
        for c in range(count):
            out[row, c] = 0.0
        for e in range(R.starts[row], R.starts[row + 1]):
            for c in range(count):
                out[row, c] += R.values[e] * vectors[R.columns[e], c]
    product = np.empty(count)  # one row of K vectors
    for row in range(len(K.starts) - 1):
        for c in range(count):
            product[c] = 0.0
        for e in range(K.starts[row], K.starts[row + 1]):
            soon = K.columns[min(e + AHEAD, len(K.columns) - 1)]
            prefetch_row(vectors, soon)
            prefetch_row(out, soon)
            i = K.columns[e]
            weight = K.values[e]
            for c in range(count):
                product[c] += weight * vectors[i, c]
        for e in range(K.starts[row], K.starts[row + 1]):
            i = K.columns[e]
            weight = K.values[e]
            for c in range(count):
                out[i, c] -= weight * product[c]
