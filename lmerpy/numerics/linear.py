"""The profiled deviance of a linear mixed model, with its exact gradient and average information.

Everything comes from cross-products, so an evaluation does not touch the rows, and many responses
share all but their own. The deviance is that of Bates, Maechler, Bolker and Walker (2015, J. Stat.
Softw. 67(1)), and the information that of Gilmour, Thompson and Cullis (1995, Biometrics 51, 1440-1450).

V = I + Z Sigma Z' is the covariance of y over sigma^2. For a column r, alpha = Z'V^-1 r, and the effects that
it implies are b = Sigma alpha. `params` are the parameters of Sigma, which the covariance structures define.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints, inner
from lmerpy.numerics.charts import Space
from lmerpy.numerics.conditioning import Basis
from lmerpy.numerics.covariances import outer_sums
from lmerpy.numerics.information import joint_information
from lmerpy.numerics.newton import Evaluation
from lmerpy.numerics.solver import Solver, factorise

EXACT_FIT = 1e-13  # the share of the least-squares residual below which only rounding is left
_CONSTANT_RESPONSE = 1e-14  # of the fitted values: least-squares residuals this small are rounding
_LEAST_EIGENVALUE = 1e-14  # of [X y]'V^-1 [X y] for each row, which rounding can take below zero


@dataclass(frozen=True, eq=False)
class Responses:
    """A batch of responses, each less its least-squares fit and scaled to a unit mean square."""

    least_squares: Floats  # (B, p): the coefficients that were taken out
    scale: Floats  # (B,): the root mean square of what they left
    gram: Floats  # (B, p + 1, p + 1): [X y]'[X y]
    by_effects: Floats  # (B, p + 1, q): Z'[X y]

    def __len__(self) -> int:
        return len(self.scale)

    @property
    def vary(self) -> Bools:
        """Whether least squares leaves more than rounding."""
        return self.scale > _CONSTANT_RESPONSE * np.linalg.norm(self.least_squares, axis=1)

    def __getitem__(self, members: Ints | slice) -> "Responses":
        return Responses(self.least_squares[members], self.scale[members], self.gram[members], self.by_effects[members])


class LinearProblem:
    """The cross-products of a design, which all responses share."""

    def __init__(self, basis: Basis) -> None:
        self.basis = basis
        self.ZtZ = basis.Z.crossproduct()
        self.XtX = inner(basis.X, basis.X)
        self.ZtX = basis.Z.transposed(basis.X[None])
        # For each factor, the relative standard error of one group's mean: an SD far below it is hard to tell from 0.
        self.resolutions = [(factor.levels / basis.n) ** 0.5 for factor in basis.Z.factors]
        self.space = Space(basis.covariances.regions(self.resolutions))
        self.batch_size = basis.batch_size(3 * basis.n)

    def responses(self, y: Floats) -> Responses:
        """Reduce responses (B, n), less any offset, to their cross-products."""
        basis = self.basis
        p = self.basis.p
        y = basis.weighted(y)
        least_squares = y @ basis.X.T / basis.n  # X is orthogonal, with X'X = n I
        residuals = least_squares @ basis.X
        np.subtract(y, residuals, out=residuals)
        scale = np.sqrt(np.vecdot(residuals, residuals) / basis.n)
        divisor = np.where(scale > 0, scale, 1)[:, None]

        gram = np.empty((len(y), p + 1, p + 1))
        gram[:, :p, :p] = self.XtX
        gram[:, p, :p] = gram[:, :p, p] = residuals @ basis.X.T / divisor
        gram[:, p, p] = basis.n
        by_effects = np.empty((len(y), p + 1, basis.pattern.q))
        by_effects[:, :p] = self.ZtX
        by_effects[:, p] = basis.Z.transposed(residuals[None])[0] / divisor
        return Responses(least_squares, scale, gram, by_effects)


def _cholesky_of_semidefinite(matrices: Floats, floor: float) -> np.ndarray:
    """Lower factors (B, c, c). If there are none, eigenvalues are first raised to `floor`."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # rounding, where groups explain a column almost exactly
        values, axes = np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0))
        return np.linalg.cholesky((axes * np.maximum(values, floor)[:, None]) @ axes.mT)


class LinearSolution:
    """Generalised least squares at covariance parameters (B, P), in the conditioned basis."""

    def __init__(self, problem: LinearProblem, responses: Responses, params: Floats, reml: bool) -> None:
        self.problem = problem
        self.responses = responses
        self.params = params
        self.reml = reml
        basis = problem.basis
        self.basis = basis
        self.dof = basis.n - basis.p if reml else basis.n
        self.cholesky, gram, by_effects = self._cross_products()
        # (B, p + 1, q): b and alpha for each column of [X y], as if it were the response.
        self.column_effects, self.column_alpha = self.cholesky.solve(by_effects)
        self.remainder = gram - inner(by_effects, self.column_effects)  # [X y]'V^-1 [X y]

        # The paper's R_X' is the leading block of this factor, and the penalised residual norm is its last pivot.
        factor = _cholesky_of_semidefinite(self.remainder, _LEAST_EIGENVALUE * basis.n)
        pivots = factor.diagonal(axis1=1, axis2=2)
        self.rss = pivots[:, -1] ** 2
        self.log_determinant = self.cholesky.log_determinant
        if reml:
            self.log_determinant = self.log_determinant + 2 * np.log(pivots[:, :-1]).sum(axis=1)
        # Its rows make [X y] orthonormal under V^-1; the last gives the residual over its length.
        self.whitener = np.linalg.inv(factor)

    def _cross_products(self) -> tuple[Solver, Floats, Floats]:
        """The factorisation, [X y]'[X y] and Z'[X y]."""
        cholesky = factorise(self.basis.Z, self.problem.ZtZ, self.basis.covariances.matrices(self.params))
        return cholesky, self.responses.gram, self.responses.by_effects

    def at(self, params: Floats, reml: bool) -> Self:
        """The same responses at other parameters, or by the other criterion."""
        return type(self)(self.problem, self.responses, params, reml)

    @property
    def value(self) -> Floats:
        """(B,): the deviance, less the constants that `criterion` adds."""
        deviance = self.log_determinant + self.dof * np.log(self.rss)
        return np.where(self.rss > EXACT_FIT * self.basis.n, deviance, np.inf)

    @cached_property
    def alpha(self) -> Floats:
        """(B, p + 1, q): Z'V^-1 times the whitened X and residual."""
        return self.whitener @ self.column_alpha

    @cached_property
    def matrix_gradients(self) -> list[Floats]:
        """For each factor, the gradient (B, k, k) of `value` in its covariance matrix."""
        # The residual enters through dof log(rss), and the columns of X only through REML's log|X'V^-1 X|.
        weights = np.full((self.basis.p + 1, 1, 1), 1.0 if self.reml else 0.0)
        weights[-1] = self.dof
        squares = outer_sums(self.basis.pattern, self.alpha, self.alpha, weights)
        return [trace - square for trace, square in zip(self.cholesky.determinant_gradients, squares, strict=True)]

    @cached_property
    def gradient(self) -> Floats:
        """(B, P): of `value`, in the parameters."""
        return self.basis.covariances.chain(self.params, self.matrix_gradients)

    @cached_property
    def log_rss_gradient(self) -> Floats:
        """(B, P): of log(rss), in the parameters."""
        residual = self.alpha[:, -1:]
        return -self.basis.covariances.chain(self.params, outer_sums(self.basis.pattern, residual, residual))

    @cached_property
    def information(self) -> Floats:
        """(B, P, P): the average information, with sigma profiled out.

        Parameter a has the working variate Z D_a alpha, where D_a is the derivative of Sigma. These are their
        cross-products under V^-1, less what X and the residual explain of them.
        """
        variates = self.basis.covariances.along_directions(self.params, self.basis.pattern, self.alpha[:, -1])
        _, variate_alpha = self.cholesky.solve(self.cholesky.times_ZtZ(variates))
        explained = variates @ self.alpha.mT
        return self.dof * (variates @ variate_alpha.mT - explained @ explained.mT)

    def evaluation(self) -> Evaluation:
        return Evaluation(self.value, self.gradient, self.information)

    @property
    def _residual_weights(self) -> Floats:
        """(B, p + 1): the combination of [X y] that is the residual, in the response's units."""
        return self.whitener[:, -1] * (np.sqrt(self.rss) * self.responses.scale)[:, None]

    @property
    def coefficients(self) -> Floats:
        """(B, p): beta."""
        return self.responses.least_squares - self._residual_weights[:, :-1]

    @property
    def effects(self) -> Floats:
        """(B, q): the conditional modes b."""
        return np.vecmat(self._residual_weights, self.column_effects)

    @property
    def sigma(self) -> Floats:
        """(B,): the residual SD."""
        dof = self.dof if self.basis.pattern.q else self.basis.n - self.basis.p  # as lm reports it
        return self.responses.scale * np.sqrt(self.rss / dof)

    @property
    def coefficient_root(self) -> Floats:
        """(B, p, p): R, such that RR' is the covariance of the coefficients."""
        return self.conditional_root * self.sigma[:, None, None]

    @property
    def conditional_root(self) -> Floats:
        """(B, p, p): the same over sigma, which is the inverse of the paper's R_X."""
        return self.whitener[:, :-1, :-1].mT

    @property
    def fixed_shrinkage(self) -> Floats:
        """(B, p, q): how the modes fall as each coefficient rises."""
        return self.column_effects[:, :-1]

    @property
    def criterion(self) -> Floats:
        """(B,): -2 times the (restricted) log-likelihood, on the user's scale."""
        basis = self.basis
        log_jacobian = 0.0  # of the changes that made the conditioned basis
        if self.reml:
            log_jacobian += np.log(np.abs(basis.to_coefficients.diagonal())).sum()
        if basis.root_weights is not None:
            log_jacobian += np.log(basis.root_weights).sum()
        variance = self.rss * self.responses.scale**2 / self.dof
        log_determinant = self.log_determinant + self.cholesky.determinant_correction
        return log_determinant - 2 * log_jacobian + self.dof * (1 + np.log(2 * np.pi * variance))


def to_residual_columns(beta: Floats, log_variance: Floats) -> Floats:
    """(B, p + 1, p + 1): from the columns [X y] to [X r] / sigma, where r = y - X beta for `beta` (B, p)."""
    change = np.tile(np.eye(beta.shape[1] + 1), (len(beta), 1, 1))
    change[:, -1, :-1] = -beta
    return change * np.exp(-log_variance[:, None, None] / 2)


def unprofiled(problem: LinearProblem, response: Responses, params: Floats) -> Evaluation:
    """One response's deviance at `params` (B, P + p + 1): covariance parameters, coefficients and log(sigma^2)."""
    basis = problem.basis
    covariances = basis.covariances
    beta = params[:, covariances.size : -1]
    log_variance = params[:, -1]
    solution = LinearSolution(problem, response, params[:, : covariances.size], reml=False)

    to_residual = to_residual_columns(beta, log_variance)
    alpha = to_residual @ solution.column_alpha
    gram = to_residual @ solution.remainder @ to_residual.mT
    value = solution.log_determinant + basis.n * log_variance + gram[:, -1, -1]

    traces = solution.cholesky.determinant_gradients
    squares = outer_sums(basis.pattern, alpha[:, -1:], alpha[:, -1:])
    by_matrices = [trace - square for trace, square in zip(traces, squares, strict=True)]
    by_beta = -2 * gram[:, -1, :-1]
    by_log_variance = basis.n - gram[:, -1, -1:]
    gradient = np.hstack([covariances.chain(params, by_matrices), by_beta, by_log_variance])

    variates = covariances.along_directions(params, basis.pattern, alpha[:, -1])
    return Evaluation(value, gradient, joint_information(solution.cholesky, variates, alpha, gram, basis.p))
