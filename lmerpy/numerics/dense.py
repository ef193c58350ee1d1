"""A batch of dense positive definite matrices, factorised by LAPACK. Only upper triangles are read.

LAPACK reads by columns, so it is given transposes, and lower triangles. SciPy then works in place if it can, but does
not promise to. Each result is therefore assigned, which NumPy skips if the memory is the same.
"""

import numpy as np
from scipy.linalg import lapack

from lmerpy import running
from lmerpy.arrays import Floats
from lmerpy.numerics import kernels


def mirror(matrices: Floats) -> None:
    """Copy the upper triangles of (B, m, m) to the lower."""
    for matrix in matrices:
        kernels.mirror_upper(matrix)


class DenseFactor:
    """The Cholesky factors U (B, m, m) of matrices U'U. A matrix that is not positive definite gives NaN."""

    def __init__(self, matrices: Floats) -> None:
        """`matrices` (B, m, m) are overwritten."""
        self.factors = matrices
        with running.blas_threads_for(matrices.shape[1]):
            for matrix in matrices:
                factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
                # Rounding makes it fail at absurd variances, from which the optimiser steps back.
                matrix[:] = np.nan if failed else factor.T

    @property
    def log_determinant(self) -> Floats:
        """(B,), of the matrices."""
        return 2 * np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)

    def solve(self, right: Floats) -> Floats:
        """Overwrite right (B, c, m) with the solutions, and return it."""
        for factor, vectors in zip(self.factors, right, strict=True):
            solutions, _ = lapack.dpotrs(factor.T, vectors.T, lower=True, overwrite_b=True)
            vectors[:] = solutions.T
        return right

    def invert(self, out: Floats) -> None:
        """Fill the upper triangles of out (B, m, m) with the inverses."""
        out[:] = self.factors
        with running.blas_threads_for(out.shape[1]):
            for matrix in out:
                inverse, failed = lapack.dpotri(matrix.T, lower=True, overwrite_c=True)
                matrix[:] = np.nan if failed else inverse.T
