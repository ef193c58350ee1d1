"""Chosen entries of matrix products that would be far too large to form. `where` is a sparse matrix that lists them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lmerpy.arrays import Floats
from lmerpy.numerics.kernels import kernel
from lmerpy.numerics.prefetching import AHEAD, prefetch_row
from lmerpy.numerics.threads import in_parallel, stretches

Indices = NDArray[np.uint32]

_STRETCHES = 8  # of rows, which the cores share out


class CompressedRows(NamedTuple):
    """A sparse matrix as the kernels take it. Unsigned indices save Numba a test, and the limits keep them small."""

    starts: Indices
    columns: Indices
    values: Floats

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "CompressedRows":
        starts = np.asarray(matrix.indptr, np.int32).view(np.uint32)
        columns = np.asarray(matrix.indices, np.int32).view(np.uint32)
        return cls(starts, columns, matrix.data)


def with_values(where: sparse.csr_array, values: Floats) -> sparse.csr_array:
    return sparse.csr_array((values, where.indices, where.indptr), where.shape)


def gram_at(K: sparse.csr_array, where: sparse.csr_array) -> Floats:
    """The entries of K'K."""
    out = np.zeros(where.nnz)
    _add_gram(CompressedRows.of(K), CompressedRows.of(where), out)
    return out


def symmetrised_at(left: Floats, right: Floats, where: sparse.csr_array) -> Floats:
    """The entries of left right' + right left', for two matrices (m, c)."""
    out = np.zeros(where.nnz)
    identity = CompressedRows.of(sparse.eye_array(len(left), format="csr"))
    _add_dense(identity, left, right, CompressedRows.of(where), 0, len(left), out)
    return out


class Symmetric(NamedTuple):
    """The matrix F + F' of order m, where F = sparse_left sparse_right' + dense_left dense_right'."""

    sparse_left: sparse.csr_array  # (m, m)
    sparse_right: sparse.csr_array
    dense_left: Floats  # (m, c)
    dense_right: Floats

    def transformed(self, T: sparse.csr_array) -> "Symmetric":
        """T times the matrix times T'."""
        return Symmetric(*in_parallel(T.__matmul__, self))

    def at(self, where: sparse.csr_array) -> Floats:
        """The entries of the matrix."""
        out = np.zeros(where.nnz)
        self.add_at(where, sparse.eye_array(where.shape[0], format="csr"), out)
        return out

    def add_at(self, where: sparse.csr_array, rows: sparse.csr_array, out: Floats) -> None:
        """out += the entries of `rows` times the matrix."""
        source = CompressedRows.of(rows)
        wanted = CompressedRows.of(where)
        left = CompressedRows.of(self.sparse_left)
        right = CompressedRows.of(self.sparse_right)

        def fill(own: slice) -> None:
            _add_sparse(source, left, right, wanted, own.start, own.stop, out)
            _add_sparse(source, right, left, wanted, own.start, own.stop, out)
            _add_dense(source, self.dense_left, self.dense_right, wanted, own.start, own.stop, out)

        in_parallel(fill, stretches(where.shape[0], _STRETCHES))


@kernel
def _add_gram(K: CompressedRows, where: CompressedRows, out: Floats) -> None:
    spread = np.zeros(len(where.starts) - 1)  # one row of K, with its zeros
    for row in range(len(K.starts) - 1):
        entries = range(K.starts[row], K.starts[row + 1])
        for e in entries:
            spread[K.columns[e]] = K.values[e]
        for e in entries:
            i = K.columns[e]
            for place in range(where.starts[i], where.starts[i + 1]):
                out[place] += K.values[e] * spread[where.columns[place]]
        for e in entries:
            spread[K.columns[e]] = 0.0


@kernel
def _add_sparse(
    rows: CompressedRows,
    left: CompressedRows,
    right: CompressedRows,
    where: CompressedRows,
    first: int,
    end: int,
    out: Floats,
) -> None:
    """out += the entries of rows left right', from row `first` up to `end`."""
    product = np.zeros(len(left.starts) - 1)  # one row of rows left, with its zeros
    for row in range(first, end):
        for e in range(rows.starts[row], rows.starts[row + 1]):
            i = rows.columns[e]
            for f in range(left.starts[i], left.starts[i + 1]):
                product[left.columns[f]] += rows.values[e] * left.values[f]
        for place in range(where.starts[row], where.starts[row + 1]):
            j = where.columns[place]
            for f in range(right.starts[j], right.starts[j + 1]):
                out[place] += product[right.columns[f]] * right.values[f]
        for e in range(rows.starts[row], rows.starts[row + 1]):
            i = rows.columns[e]
            for f in range(left.starts[i], left.starts[i + 1]):
                product[left.columns[f]] = 0.0


@kernel
def _add_dense(
    rows: CompressedRows, left: Floats, right: Floats, where: CompressedRows, first: int, end: int, out: Floats
) -> None:
    """out += the entries of rows (left right' + right left'), from row `first` up to `end`."""
    count = left.shape[1]
    by_left = np.empty(count)
    by_right = np.empty(count)
    for row in range(first, end):
        for c in range(count):
            by_left[c] = 0.0
            by_right[c] = 0.0
        for e in range(rows.starts[row], rows.starts[row + 1]):
            soon = rows.columns[min(e + AHEAD // 4, len(rows.columns) - 1)]  # these rows are long
            prefetch_row(left, soon)
            prefetch_row(right, soon)
            i = rows.columns[e]
            weight = rows.values[e]
            for c in range(count):
                by_left[c] += weight * left[i, c]
                by_right[c] += weight * right[i, c]
        for place in range(where.starts[row], where.starts[row + 1]):
            j = where.columns[place]
            total = 0.0
            for c in range(count):
                total += by_left[c] * right[j, c] + by_right[c] * left[j, c]
            out[place] += total
