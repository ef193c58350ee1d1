"""The profiled deviance of a linear mixed model, with its exact gradient and average information.

Everything comes from cross-products, so an evaluation does not touch the rows, and many responses
share all but their own. The information is that of Gilmour, Thompson and Cullis (1995, Biometrics
51, 1440-1450). V is the covariance of y over sigma^2, and P = V^-1 less its projection on X.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints, inner
from lmerpy.numerics.charts import Space
from lmerpy.numerics.conditioning import Basis
from lmerpy.numerics.covariances import outer_sums
from lmerpy.numerics.information import joint_information
from lmerpy.numerics.newton import Evaluation
from lmerpy.numerics.solver import factorise

EXACT_FIT = 1e-13  # the share of the least-squares residual below which only rounding is left


@dataclass(frozen=True, eq=False)
class Responses:
    """A batch of responses, each less its least-squares fit and scaled to a unit mean square."""

    least_squares: Floats  # (B, p)
    scale: Floats  # (B,)
    gram: Floats  # (B, p + 1, p + 1): [X y]'[X y]
    by_effects: Floats  # (B, p + 1, q): Z'[X y]

    def __len__(self) -> int:
        return len(self.scale)

    @property
    def vary(self) -> Bools:
        """Whether least squares leaves more than rounding."""
        return self.scale > 1e-14 * np.linalg.norm(self.least_squares, axis=1)

    def __getitem__(self, members: Ints | slice) -> "Responses":
        return Responses(*(part[members] for part in vars(self).values()))


class LinearProblem:
    def __init__(self, basis: Basis) -> None:
        self.basis = basis
        self.ZtZ = basis.Z.crossproduct()
        self.XtX = inner(basis.X, basis.X)
        self.ZtX = basis.Z.transposed(basis.X[None])
        self.resolutions = [(factor.levels / basis.n) ** 0.5 for factor in basis.Z.factors]
        self.space = Space(basis.covariances.regions(self.resolutions))
        self.batch_size = basis.batch_size(3 * basis.n)

    def responses(self, y: Floats) -> Responses:
        """Reduce responses (B, n), less any offset, to their cross-products."""
        basis, p = self.basis, self.basis.p
        y = basis.weighted(y)
        least_squares = y @ basis.X.T / basis.n
        residuals = least_squares @ basis.X
        np.subtract(y, residuals, out=residuals)
        scale = np.sqrt(np.vecdot(residuals, residuals) / basis.n)
        divisor = np.where(scale > 0, scale, 1)[:, None]
        gram, by_effects = np.empty((len(y), p + 1, p + 1)), np.empty((len(y), p + 1, basis.pattern.q))
        gram[:, :p, :p], gram[:, p, p] = self.XtX, basis.n
        gram[:, p, :p] = gram[:, :p, p] = residuals @ basis.X.T / divisor
        by_effects[:, :p] = self.ZtX
        by_effects[:, p] = basis.Z.transposed(residuals[None])[0] / divisor
        return Responses(least_squares, scale, gram, by_effects)


def _cholesky_of_semidefinite(matrices: Floats, floor: float) -> np.ndarray:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # rounding, where groups explain a column almost exactly
        values, axes = np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0))
        return np.linalg.cholesky((axes * np.maximum(values, floor)[:, None]) @ axes.mT)


class LinearSolution:
    """Generalised least squares at covariance parameters (B, P), in the conditioned basis."""

    def __init__(self, problem: LinearProblem, responses: Responses, params: Floats, reml: bool) -> None:
        self.problem, self.responses, self.params, self.reml = problem, responses, params, reml
        self.basis = basis = problem.basis
        self.dof = basis.n - basis.p * reml
        self.cholesky = factorise(basis.Z, problem.ZtZ, basis.covariances.matrices(params))
        self.column_effects, self.column_alpha = self.cholesky.solve(responses.by_effects)
        self.remainder = responses.gram - inner(responses.by_effects, self.column_effects)  # [X y]'V^-1 [X y]
        factor = _cholesky_of_semidefinite(self.remainder, 1e-14 * basis.n)
        # Its rows make [X y] orthonormal under V^-1; the last gives the residual over its length.
        self.whitener = np.linalg.inv(factor)
        pivots = factor.diagonal(axis1=1, axis2=2)
        self.rss = pivots[:, -1] ** 2
        self.log_determinant = self.cholesky.log_determinant + 2 * reml * np.log(pivots[:, :-1]).sum(axis=1)

    @property
    def value(self) -> Floats:
        """The deviance, less the constants that `criterion` adds."""
        return np.where(self.rss > EXACT_FIT * self.basis.n, self.log_determinant + self.dof * np.log(self.rss), np.inf)

    @cached_property
    def alpha(self) -> Floats:
        """(B, p + 1, q): Z'V^-1 times the whitened X and residual."""
        return self.whitener @ self.column_alpha

    @cached_property
    def matrix_gradients(self) -> list[Floats]:
        """The gradient of `value` in each factor's covariance matrix."""
        weights = np.append(np.full(self.basis.p, float(self.reml)), self.dof)[:, None, None]
        explained = outer_sums(self.basis.pattern, self.alpha, self.alpha, weights)
        return [trace - each for trace, each in zip(self.cholesky.determinant_gradients, explained, strict=True)]

    @cached_property
    def gradient(self) -> Floats:
        return self.basis.covariances.chain(self.params, self.matrix_gradients)

    @cached_property
    def log_rss_gradient(self) -> Floats:
        residual = self.alpha[:, -1:]
        return -self.basis.covariances.chain(self.params, outer_sums(self.basis.pattern, residual, residual))

    @cached_property
    def information(self) -> Floats:
        working = self.basis.covariances.along_directions(self.params, self.basis.pattern, self.alpha[:, -1])
        _, projected = self.cholesky.solve(self.cholesky.times_ZtZ(working))
        explained = working @ self.alpha.mT
        return self.dof * (working @ projected.mT - explained @ explained.mT)

    def evaluation(self) -> Evaluation:
        return Evaluation(self.value, self.gradient, self.information)

    @property
    def _residual_weights(self) -> Floats:
        """(B, p + 1): the combination of [X y] that is the residual, in the response's units."""
        return self.whitener[:, -1] * (np.sqrt(self.rss) * self.responses.scale)[:, None]

    @property
    def coefficients(self) -> Floats:
        return self.responses.least_squares - self._residual_weights[:, :-1]

    @property
    def effects(self) -> Floats:
        return np.vecmat(self._residual_weights, self.column_effects)

    @property
    def sigma(self) -> Floats:
        dof = self.dof if self.basis.pattern.q else self.basis.n - self.basis.p  # as lm reports it
        return self.responses.scale * np.sqrt(self.rss / dof)

    @property
    def coefficient_root(self) -> Floats:
        """(B, p, p): R, such that RR' is the covariance of the coefficients."""
        return self.conditional_root * self.sigma[:, None, None]

    @property
    def conditional_root(self) -> Floats:
        """The same over sigma."""
        return self.whitener[:, :-1, :-1].mT

    @property
    def fixed_shrinkage(self) -> Floats:
        """(B, p, q): how the modes fall as each coefficient rises."""
        return self.column_effects[:, :-1]

    @property
    def criterion(self) -> Floats:
        """-2 times the (restricted) log-likelihood, on the user's scale."""
        basis = self.basis
        units = self.reml * np.log(np.abs(basis.to_coefficients.diagonal())).sum()
        weights = 0.0 if basis.root_weights is None else np.log(basis.root_weights).sum()
        variance = self.rss * self.responses.scale**2 / self.dof
        return self.log_determinant - 2 * (units + weights) + self.dof * (1 + np.log(2 * np.pi * variance))


def unprofiled(problem: LinearProblem, response: Responses, params: Floats) -> Evaluation:
    """One response's deviance at rows of covariance parameters, coefficients and log(sigma^2)."""
    basis, count = problem.basis, problem.basis.covariances.size
    solution = LinearSolution(problem, response, params[:, :count], reml=False)
    columns = np.tile(np.eye(basis.p + 1), (len(params), 1, 1))  # [X y] to X and the residual, over sigma
    columns[:, -1, :-1] = -params[:, count:-1]
    columns *= np.exp(-params[:, -1, None, None] / 2)
    alpha, gram = columns @ solution.column_alpha, columns @ solution.remainder @ columns.mT
    explained = outer_sums(basis.pattern, alpha[:, -1:], alpha[:, -1:])
    by_matrix = [trace - each for trace, each in zip(solution.cholesky.determinant_gradients, explained, strict=True)]
    gradient = [basis.covariances.chain(params, by_matrix), -2 * gram[:, -1, :-1], basis.n - gram[:, -1, -1:]]
    directions = basis.covariances.along_directions(params, basis.pattern, alpha[:, -1])
    return Evaluation(
        solution.log_determinant + basis.n * params[:, -1] + gram[:, -1, -1],
        np.hstack(gradient),
        joint_information(solution.cholesky, directions, alpha, gram, basis.p),
    )
