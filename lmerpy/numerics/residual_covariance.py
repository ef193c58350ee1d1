"""The relative covariance R of the residuals: correlations within groups, between SDs that vary by row.

The parameters are the correlation's, and then the coefficients delta of log SD = delta U. The columns U (r, n) are
centred, so the SDs have a geometric mean of 1 and add nothing to log|R|. Q is the inverse of R.

Rows are sorted so that those of a group are consecutive. `order` says how, and all vectors here are in that order.
"""

from dataclasses import dataclass

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.conditioning import triangular_factor
from lmerpy.numerics.correlations import Correlation

_LEAST_SQUARE = 1e-3  # keeps the log of a residual that is fitted exactly finite
_SCORING_STEPS = 2


class DispersionBasis:
    """The change from the user's columns (all, n) of the log SD to U, which are centred and orthonormal."""

    def __init__(self, columns: Floats) -> None:
        n = columns.shape[1]
        self.all_columns = columns
        kept, factor = triangular_factor(np.vstack([np.ones(n), columns]))
        self.kept = kept[1:] - 1
        self.centre = columns[self.kept].mean(axis=1)
        self.to_coefficients = np.linalg.inv(factor[1:, kept[1:]]) * np.sqrt(n)  # (r, r): from delta to the user's
        self.to_log_sigma = -self.centre @ self.to_coefficients  # (r,): and to the log SD where all columns are zero

    def from_coefficients(self, coefficients: Floats) -> tuple[Floats, float]:
        """delta, and the SDs' geometric mean over sigma, for coefficients of all the columns."""
        log_sds = coefficients @ self.all_columns
        return self.conditioned(self.all_columns) @ log_sds / len(log_sds), float(np.exp(log_sds.mean()))

    def conditioned(self, columns: Floats) -> Floats:
        return self.to_coefficients.T @ (columns[self.kept] - self.centre[:, None])


@dataclass(frozen=True, eq=False)
class ResidualRows:
    """What R is made from, in the design's order of rows."""

    correlation: Correlation
    groups: Ints  # (n,)
    coordinates: Floats  # (d, n)
    U: Floats  # (r, n)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.correlation.size + len(self.U)

    def in_time_order(self) -> Ints:
        """The rows by group, and within that by their first coordinate."""
        return np.lexsort((*self.coordinates[::-1], self.groups))

    def sds(self, params: Floats) -> Floats:
        """(B, n), for parameters (B, size)."""
        return np.exp(params[:, self.correlation.size :] @ self.U)

    def between(self, params: Floats, first: Ints, second: Ints) -> Floats:
        """The entries of R for one set of parameters (1, size), at rows of one group. The two arrays broadcast."""
        separations = self.correlation.separations(self.coordinates[:, first], self.coordinates[:, second])
        correlations = self.correlation.at(params[:, : self.correlation.size], separations.ravel())
        sds = self.sds(params)[0]
        return sds[first] * correlations.reshape(separations.shape) * sds[second]


class ResidualLayout:
    """How R is held for some rows, whatever the parameters. The kinds are `Chains`, `Stretches` and `Blocks`."""

    rows: ResidualRows
    order: Ints  # (n,): the design's rows, as they are sorted here
    separations: Floats  # (L,): the distinct ones that R needs
    numbers: int  # about how many one value of R takes

    @property
    def pairs(self) -> tuple[Ints, Ints]:
        """The rows and the columns of the entries that Q has, in both triangles."""
        raise NotImplementedError

    def at(self, params: Floats) -> "ResidualCovariance":
        """For a batch of parameters (B, size)."""
        raise NotImplementedError

    def moment_start(self, residuals: Floats) -> Floats:
        """(B, size), from residuals (B, n) with a unit mean square, in the design's order."""
        U = self.rows.U
        n = U.shape[1]
        squares = residuals**2 + _LEAST_SQUARE
        delta = np.log(squares) @ U.T / (2 * n)
        for _ in range(_SCORING_STEPS):
            ratios = squares * np.exp(-2 * delta @ U)
            delta += np.clip((ratios / ratios.mean(axis=1, keepdims=True)) @ U.T / (2 * n), -0.5, 0.5)
        return np.hstack([self._correlation_start(residuals * np.exp(-delta @ U)), delta])

    def _correlation_start(self, standardised: Floats) -> Floats:
        return np.repeat(self.rows.correlation.starts[:1], len(standardised), axis=0)

    def unsorted(self, vectors: Floats) -> Floats:
        """(..., n) in the design's order."""
        out = np.empty_like(vectors)
        out[..., self.order] = vectors
        return out


class ResidualCovariance:
    """R = LL' for a batch of B values of the P parameters. L is lower triangular, and vectors are (B, c, n)."""

    log_determinant: Floats  # (B,); infinite where R is singular to rounding
    diagonal: Floats  # (B, n): of Q

    def solve(self, vectors: Floats) -> Floats:
        """Q times vectors."""
        raise NotImplementedError

    def whiten(self, vectors: Floats) -> Floats:
        """L^-1 times vectors: each row's error of prediction from its group's earlier rows, over its SD."""
        raise NotImplementedError

    def colour(self, vectors: Floats) -> Floats:
        """L times vectors, which turns independent draws into residuals."""
        raise NotImplementedError

    @property
    def entries(self) -> Floats:
        """(B, pairs): those of Q."""
        raise NotImplementedError

    @property
    def determinant_gradient(self) -> Floats:
        """(B, P): of log|R|."""
        raise NotImplementedError

    def form_gradient(self, vectors: Floats, weights: Floats | None = None) -> Floats:
        """(B, P): of the sum of v'Qv over the vectors, plus that of Q's entries times any `weights` (B, pairs)."""
        raise NotImplementedError

    def directions_times(self, vector: Floats) -> Floats:
        """(B, P, n): each derivative of R times one vector (B, n)."""
        raise NotImplementedError
