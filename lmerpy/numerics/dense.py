"""A batch of dense positive definite matrices, factorised by LAPACK. Only upper triangles are read."""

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
    def __init__(self, matrices: Floats) -> None:
        """`matrices` (B, m, m) are overwritten."""
        self.factors = matrices
        with running.blas_threads_for(matrices.shape[1]):
            for matrix in matrices:
                if lapack.dpotrf(matrix.T, lower=1, clean=0, overwrite_a=1)[1]:
                    matrix[:] = np.nan  # rounding, at absurd variances; the optimiser steps back

    @property
    def log_determinant(self) -> Floats:
        return 2 * np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1)

    def solve(self, right: Floats) -> Floats:
        """In place, for contiguous right (B, c, m)."""
        for factor, each in zip(self.factors, right, strict=True):
            lapack.dpotrs(factor.T, each.T, lower=1, overwrite_b=1)
        return right

    def invert(self, out: Floats) -> None:
        """Fill the upper triangles of out (B, m, m) with the inverses."""
        out[:] = self.factors
        with running.blas_threads_for(out.shape[1]):
            for matrix in out:
                lapack.dpotri(matrix.T, lower=1, overwrite_c=1)
