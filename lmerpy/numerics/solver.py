"""What the rest of the package asks of a factorisation, and the one way to get one.

With Sigma the relative covariance of the effects b, V = I + Z Sigma Z' is that of the response, and
C = (Sigma^-1 + Z'Z)^-1 that of b given the response. Any weights are taken to be inside Z'Z.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from lmerpy import progress
from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics.cholesky import Cholesky
from lmerpy.numerics.iterative import Iterative
from lmerpy.numerics.newton import NOISY_STEP, Control
from lmerpy.numerics.z_matrix import ZMatrix

_PROBING_NOISE = 1.0  # in deviance: over a step that gains more, the probes' error changes by far less than the gain


class Solver(Protocol):
    """Sigma^-1 + Z'Z, ready to solve with, for a batch of B values of Sigma."""

    @property
    def ZtZ(self) -> Floats:
        """(B or 1, stored): as `factorise` was given it."""

    @property
    def log_determinant(self) -> Floats:
        """(B,): log|V|, or an estimate of it that is smooth in Sigma."""

    @property
    def determinant_correction(self) -> Floats:
        """(B,): what more work adds to an estimated `log_determinant`, for the criterion that is reported."""

    @property
    def determinant_samples(self) -> Floats:
        """(N,): but for a constant, each probe's estimate of the first member's corrected log|V|. Empty if exact."""

    @property
    def is_definite(self) -> Bools:
        """(B,): whether the matrix is positive definite, which negative weights can prevent."""

    @property
    def determinant_gradients(self) -> list[Floats]:
        """For each grouping factor, the derivative (B, k, k) of log|V| in its covariance matrix."""

    def solve(self, right: Floats) -> tuple[Floats, Floats]:
        """For right = Z'r (B or 1, c, q): the effects b = C Z'r, and alpha = Z'V^-1 r. Both are (B, c, q)."""

    def times_ZtZ(self, vectors: Floats) -> Floats:
        """Z'Z times vectors (B, c, q)."""

    def group_variances(self, factor: int) -> Floats:
        """(B, k, k, G): the diagonal blocks of C, one for each group of a grouping factor."""

    def covariances(self, first: Ints, second: Ints) -> Floats:
        """(N,): the first member's entries of C between effects (N,) of one grouping factor and those of another."""

    def row_variances(self) -> Floats:
        """(B, n): the diagonal of Z C Z'."""

    def row_covariances(self) -> Floats:
        """The same for each pair of linear predictors, as `ZMatrix.quadratic_forms` packs them.

        These are the derivatives of `log_determinant` in the rows' weights, and are estimated as it is.
        """


def factorise(Z: ZMatrix, ZtZ: Floats, covariances: Sequence[Floats], is_rough: bool = False) -> Solver:
    """`ZtZ` is from `Z.crossproduct`, and `covariances` has one matrix (B, k, k) for each grouping factor.

    `is_rough`: a few digits of each solution will do.
    """
    if Z.pattern.is_slow:
        progress.advance()
    if Z.pattern.is_iterative:
        return Iterative(Z, ZtZ, covariances, is_rough)
    return Cholesky(Z, ZtZ, covariances)


def control_for(Z: ZMatrix, control: Control) -> Control:
    """The optimiser's settings, for a deviance that comes from `factorise`."""
    return replace(control, noise=_PROBING_NOISE) if Z.pattern.is_iterative else control


def least_step(Z: ZMatrix) -> float:
    """For differences of what `factorise` gives."""
    return NOISY_STEP if Z.pattern.is_iterative else 0.0
