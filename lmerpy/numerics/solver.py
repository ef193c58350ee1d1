"""What the rest of the package asks of a factorisation, and the one way to get one.

With Sigma the relative covariance of the effects b, V = I + Z Sigma Z' is that of the response, and
C = (Sigma^-1 + Z'Z)^-1 that of b given the response. Any weights are taken to be inside Z'Z.
"""

from collections.abc import Sequence
from typing import Protocol

from lmerpy.arrays import Floats
from lmerpy.numerics.cholesky import Cholesky
from lmerpy.numerics.z_matrix import ZMatrix


class Solver(Protocol):
    """Sigma^-1 + Z'Z, ready to solve with, for a batch of B values of Sigma."""

    @property
    def ZtZ(self) -> Floats:
        """(B or 1, stored): as `factorise` was given it."""

    @property
    def log_determinant(self) -> Floats:
        """(B,): log|V|."""

    @property
    def determinant_gradients(self) -> list[Floats]:
        """For each grouping factor, the derivative (B, k, k) of log|V| in its covariance matrix."""

    def solve(self, right: Floats) -> tuple[Floats, Floats]:
        """For right = Z'r (B or 1, c, q): the effects b = C Z'r, and alpha = Z'V^-1 r. Both are (B, c, q)."""

    def times_ZtZ(self, vectors: Floats) -> Floats:
        """Z'Z times vectors (B, c, q)."""

    def group_variances(self, factor: int) -> Floats:
        """(B, k, k, G): the diagonal blocks of C, one for each group of a grouping factor."""

    def row_variances(self) -> Floats:
        """(B, n): the diagonal of Z C Z'."""

    def row_covariances(self) -> Floats:
        """The same for each pair of linear predictors, as `ZMatrix.quadratic_forms` packs them."""


def factorise(Z: ZMatrix, ZtZ: Floats, covariances: Sequence[Floats]) -> Cholesky:
    """`ZtZ` is from `Z.crossproduct`, and `covariances` has one matrix (B, k, k) for each grouping factor."""
    return Cholesky(Z, ZtZ, covariances)
