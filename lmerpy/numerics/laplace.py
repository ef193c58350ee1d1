"""The Laplace approximation to a generalised model's deviance, with its exact gradient.

The deviance is the penalised one at the modes, plus log|I + Sigma Z'WZ|. W is the exact curvature, as in glmmTMB, or
its expectation, as in lme4. The determinant depends on the parameters through the modes too; that part of the gradient
takes one adjoint solve (Skaug and Fournier 2006, CSDA 51, 699-709). For each row, with C the covariance of its active
predictors given the data, the deviance's derivative in the T inputs of its density is

    a - W v - 2 g,   where a is the derivative of tr(C W) with C held, and v = Z (Sigma^-1 + Z'WZ)^-1 Z'a.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics import cutpoints, quadrature
from lmerpy.numerics.covariances import outer_sums
from lmerpy.numerics.information import joint_information
from lmerpy.numerics.laplace_problem import LaplaceProblem
from lmerpy.numerics.newton import PATIENCE, Evaluation, chart_hessian
from lmerpy.numerics.pirls import PIRLS, Linearisation, Point, WeightedSystem
from lmerpy.numerics.solver import least_step
from lmerpy.numerics.z_matrix import packed

# Tolerances of the modes.
_ROUGH = 1e-2
_SEARCHING = 1e-5
_DIFFERENCING = 1e-8
_TIGHT = 1e-10
_FLAT = 1e-5  # a curvature below which a parameter counts as known
_WARM_ENOUGH = 30  # in deviance: the modes of a trial that is worse by more make a poor start

# Of a row's leverage; see `LaplaceSolution.least_leverage`.
SUSPECT_LEVERAGE = -1
_BROKEN_LEVERAGE = -5


class RowTerms(NamedTuple):
    """Each row's part in the deviance, over all T inputs."""

    a: Floats  # (T, B, n): the derivatives of what the modes do not minimise
    held: Floats  # (B, n): the log-likelihood's terms that no active predictor enters
    g: list[Floats]  # T of (B, n)
    W: list[Floats]  # packed


class LaplaceSolution:
    def __init__(
        self,
        problem: LaplaceProblem,
        y: Floats,
        params: Floats,
        start: Linearisation,
        tolerance: float = _TIGHT,
        is_near: bool = False,
    ) -> None:
        """`start`, `tolerance` and `is_near` are for `PIRLS`."""
        self.problem = problem
        self.basis = problem.basis
        self.y = y
        self.params = params
        matrices = self.basis.covariances.matrices(params)
        self.conditional = problem.conditional(y, params)
        level = None if problem.points else problem.typical(y)[0][:, : problem.profiled]
        self.modes = modes = PIRLS(self.conditional, matrices, level, start, tolerance, is_near)
        self.system = modes.system
        if problem.density.expected:
            self.system = WeightedSystem(self.basis, matrices, self.conditional.expected(modes.point.eta))
        self.cholesky = self.system.cholesky
        self.effects = modes.refined.effects
        self.coefficients = np.hstack([modes.refined.beta, params[:, problem.beta]])

    @cached_property
    def correction(self) -> quadrature.Correction | None:
        if self.problem.points <= 1:
            return None
        return quadrature.correction(self.modes, self.cholesky, self.problem.points)

    @cached_property
    def _row_covariances(self) -> Floats:
        return self.cholesky.row_covariances()

    @cached_property
    def least_leverage(self) -> Floats:
        """(B,): the lowest of the rows' tr(C W), which are ordinarily from about 0 to 1.

        If a density is not log-concave, some effects can have two modes. Where one is about to vanish its curvature
        goes to 0, and a leverage and the approximate deviance fall without bound, though the true deviance does not.
        """
        family = self.problem.family
        is_expected = family.is_classical and (self.problem.density.expected or family.has_canonical_link)
        if is_expected or not self.basis.pattern.q:
            return np.zeros(len(self.y))
        return np.einsum("kbn,kbn->bn", self._row_covariances, self.system.W).min(axis=1)

    @cached_property
    def rows(self) -> RowTerms:
        conditional = self.conditional
        density = conditional.density
        local = self.modes.local
        extra = self.correction
        C = self._row_covariances + extra.by_W if extra else self._row_covariances
        eta = conditional.predictors(self.modes.point.eta)
        out = density.run(density.programs.rest, self.y, eta, conditional.scalars, C)
        inputs = len(density.programs.inputs)
        first_W = 1 + 2 * inputs - conditional.active
        a = out[:inputs]
        W = [*local.W, *out[first_W:]]
        if extra:
            a += extra.by_inputs
            _less_W_times(a, W, extra.by_g)
        return RowTerms(a, out[inputs], [*local.g, *out[inputs + 1 : first_W]], W)

    @cached_property
    def value(self) -> Floats:
        """The deviance, less the family's constants, carried to the refined modes to first order."""
        modes = self.modes
        change = modes.refined.eta - modes.point.eta
        value = modes.penalised + self.cholesky.log_determinant + np.vecdot(self.rows.a[: len(change)], change).sum(0)
        value -= 2 * self.rows.held.sum(axis=1)
        if self.correction:
            value += self.correction.value
        is_mode = modes.converged if self.problem.density.expected else modes.converged & modes.is_concave
        return np.where(is_mode & np.isfinite(value), value, np.inf)

    @cached_property
    def criterion(self) -> Floats:
        """(B,): -2 times the log-likelihood, as it is reported."""
        constants = self.problem.density.constants(self.y).sum(axis=1)
        return self.value - 2 * constants + self.cholesky.determinant_correction

    @cached_property
    def g(self) -> Floats:
        """(T, B, n): the scores at the refined modes."""
        return _less_W_times(np.array(self.rows.g), self.rows.W, self.modes.refined.eta - self.modes.point.eta)

    @cached_property
    def adjoint(self) -> Point:
        """The solve that carries the determinant's dependence on the modes."""
        return self.modes.system.solve(self.rows.a[: self.conditional.active], with_beta=not self.problem.points)

    @property
    def gradient_by_rows(self) -> Floats:
        """(T, B, n): the deviance's derivatives in each row's inputs."""
        return _less_W_times(self.rows.a - 2 * self.g, self.rows.W, self.adjoint.eta)

    @cached_property
    def gradient(self) -> Floats:
        basis = self.basis
        problem = self.problem
        alpha = self.modes.refined.alpha[:, None]
        implicit = outer_sums(basis.pattern, self.adjoint.alpha[:, None] - alpha, alpha)
        by_matrix = [trace + own for trace, own in zip(self.cholesky.determinant_gradients, implicit, strict=True)]
        if self.correction:
            by_matrix[0] += self.correction.by_covariance.sum(axis=1)
        by_inputs = self.gradient_by_rows
        by_beta = basis.X_transposed(by_inputs[: len(basis.units)])
        by_rows = by_inputs[len(basis.units) :]
        thresholds = problem.family.thresholds
        by_scalars = thresholds.sums(self._categories, by_rows)[..., 0] if thresholds else by_rows.sum(axis=2).T
        return problem.joined(basis.covariances.chain(self.params, by_matrix), by_beta, by_scalars)

    @cached_property
    def _categories(self) -> Ints:
        assert self.problem.family.thresholds is not None
        return self.problem.family.thresholds.codes(self.y)

    @cached_property
    def products(self) -> tuple[Floats, Floats]:
        """Z'WU and U'WU, where U is X and then a constant for each scalar. W is that of the determinant."""
        basis = self.basis
        columns = [basis.X[own] for own in basis.columns_of]
        W = [*self.system.W, *self.rows.W[len(self.system.W) :]]
        thresholds = self.problem.family.thresholds
        if thresholds:
            return cutpoints.with_gaps(self.system.products(columns, W), basis, thresholds, self._categories, W)
        columns += [np.ones((1, basis.n))] * len(self.problem.family.scalars)
        return self.system.products(columns, W)

    @cached_property
    def absorbed(self) -> tuple[Floats, Floats, Floats]:
        """The effects and alpha (B, c, q) of those columns, and U'V^-1 U."""
        return self.system.absorb(*self.products)

    @cached_property
    def information(self) -> Floats:
        """The average information of the working linear model."""
        basis = self.basis
        _, alpha, gram = self.absorbed
        coefficients = basis.p
        if self.problem.family.thresholds:  # their gaps act as coefficients do
            coefficients = gram.shape[1]
        elif self.problem.family.scalars:  # they act as variances do, whose working residuals have twice the curvature
            gram = gram.copy()
            gram[:, basis.p :, basis.p :] += self.products[1][:, basis.p :, basis.p :]
        directions = basis.covariances.along_directions(self.params, basis.pattern, self.modes.refined.alpha)
        return joint_information(self.cholesky, directions, alpha, gram, coefficients, self.problem.profiled)

    def evaluation(self) -> Evaluation:
        """Where the approximation breaks down there is no gradient, which ends a search that goes there."""
        is_broken = self.least_leverage < _BROKEN_LEVERAGE
        return Evaluation(self.value, np.where(is_broken[:, None], np.nan, self.gradient), self.information)

    def gradient_at(self, params: Floats, members: Ints) -> Floats:
        """Near this solution's own parameters."""
        gradients = []
        for first in range(0, len(members), self.problem.batch_size):
            batch = slice(first, first + self.problem.batch_size)
            start = self.modes.linearisation[members[batch]]
            near = LaplaceSolution(
                self.problem, self.y[members[batch]], params[batch], start, _DIFFERENCING, is_near=True
            )
            gradients.append(near.gradient)
        return np.vstack(gradients)

    @property
    def inputs(self) -> list[Floats]:
        """The predictors (B, n) at the modes, any covariates and the scalars (B, 1), as `Family.values` takes them."""
        predictors = self.conditional.predictors(self.modes.point.eta)
        return [*predictors, *self.problem.density.covariates, *self.conditional.scalars.T[..., None]]

    @property
    def rows_at_edge(self) -> Bools:
        """(B, n): whose mean is all but outside the family's range, at the modes or at a quadrature node."""
        reach = np.zeros_like(self.modes.point.eta)
        reach[0] = 0.01 * self.basis.units[0]
        if self.problem.points > 1:
            outermost = quadrature.outermost_node(self.problem.points, self.basis.covariances.widths[0])
            reach[0] += outermost * np.sqrt(self.cholesky.row_variances())
        below, above = (self.conditional.local(self.modes.point.eta + shift) for shift in (-reach, reach))
        return np.isnan(below.log_likelihood + above.log_likelihood)

    @property
    def fixed_shrinkage(self) -> Floats:
        """(B, p, q): how the modes fall as each coefficient rises."""
        return self.absorbed[0][:, : self.basis.p]

    @property
    def conditional_root(self) -> Floats:
        """(B, p, p): R, where RR' is the covariance of the coefficients if the other parameters were known."""
        return inverse_root(self.absorbed[2][:, : self.basis.p, : self.basis.p])

    @cached_property
    def coefficient_root(self) -> Floats:
        """The same from the coefficients' block of the inverse Hessian over all parameters."""
        if not self.problem.points:
            return self.conditional_root * np.sqrt(self.pearson_share)[:, None, None]
        return self._marginal_root(self.problem.beta)

    @cached_property
    def joint_root(self) -> Floats:
        """(B, p + m, p + m): the same for the coefficients and the scalars together."""
        if not self.problem.points:
            return inverse_root(self.absorbed[2]) * np.sqrt(self.pearson_share)[:, None, None]
        return self._marginal_root(slice(self.problem.beta.start, None))

    @cached_property
    def _observed_information(self) -> tuple[Floats, Floats]:
        """(B, P, P) each: in a chart of the parameters, and that chart's Jacobian."""
        chart = self.problem.space.chart(self.params, self.gradient)
        # Rounding in the gradient grows with the information, as with vast counts, and with the coefficients.
        information = np.abs(self.system.W[0]).sum(axis=1).max() * self.basis.units[0] ** 2
        rounding = max(1e-9 * np.sqrt(information), 3e-8 * np.sqrt(np.abs(self.coefficients).max(initial=0)))
        step = float(np.clip(rounding, max(1e-6, least_step(self.basis.Z)), 1e-3))
        members = np.arange(len(self.y))
        hessian = chart_hessian(self.gradient_at, chart, self.gradient, members, step)
        return np.nan_to_num(hessian) / 2, chart.jacobian

    @property
    def parameter_root(self) -> Floats:
        """(B, P, P): the same for all parameters. Those at a boundary, or with no information, count as known."""
        hessian, jacobian = self._observed_information
        curvatures, axes = np.linalg.eigh(hessian)
        return jacobian @ axes / np.sqrt(np.where(curvatures > _FLAT, curvatures, np.inf))[:, None]

    def _marginal_root(self, own: slice) -> Floats:
        hessian, jacobian = self._observed_information
        others = np.delete(np.arange(hessian.shape[1]), own)
        curvatures, axes = np.linalg.eigh(hessian[:, others][:, :, others])
        shared = hessian[:, own, others] @ axes / np.sqrt(np.where(curvatures > _FLAT, curvatures, np.inf))[:, None]
        return jacobian[:, own, own] @ inverse_root(hessian[:, own, own] - shared @ shared.mT)

    @property
    def pearson_share(self) -> Floats:
        """(B,): for R's `glm` with a sigma, its Pearson estimate of sigma^2 over ours, and otherwise 1."""
        family = self.problem.family
        if self.basis.pattern.q or not (family.has_sigma and family.is_classical):
            return np.ones(len(self.y))
        return np.sum(self.modes.local.g[0] ** 2 / self.system.W[0], axis=1) / (self.basis.n - self.basis.p)


def _less_W_times(vectors: Floats, W: list[Floats], moved: Floats) -> Floats:
    """`vectors` (T, B, n), which are overwritten, less W times a change (A, B, n) in the active predictors."""
    for t, vector in enumerate(vectors):
        for active, change in enumerate(moved):
            vector -= W[packed(t, active)] * change
    return vectors


def inverse_root(information: Floats) -> Floats:
    """A direction with no information, as under separation, gets a vast variance."""
    values, axes = np.linalg.eigh(np.nan_to_num(information))
    return axes / np.sqrt(np.maximum(np.abs(values), 1e-16))[:, None]


class LaplaceObjective:
    """The deviance for a batch of responses, each evaluation starting from the modes of the last good one.

    keeps_branch: start from those of the lowest one instead, so that a failed step cannot lead to another of two modes.
    is_rough: an error in the deviance of 0.0001 for each row will do.
    """

    def __init__(
        self,
        problem: LaplaceProblem,
        y: Floats,
        start: Linearisation,
        keeps_branch: bool = False,
        is_rough: bool = False,
    ) -> None:
        self.problem = problem
        self.y = y
        self.keeps_branch = keeps_branch
        self.tolerance = _ROUGH if is_rough else _SEARCHING
        owners = np.arange(len(y)) % start.W.shape[1]  # one start may serve all
        self.calls = 0
        self.latest = np.full(len(y), np.inf)
        self.start = start[owners]
        self.lowest = np.full(len(y), np.inf)
        self.at_lowest = start[owners]
        self.lowest_params = np.full((len(y), problem.space.size), np.nan)
        self.lowest_leverage = np.zeros(len(y))

    def __call__(self, params: Floats, members: Ints) -> Evaluation:
        self.calls += 1
        tolerance = self.tolerance if self.calls < PATIENCE else _TIGHT  # from then on, gradients are differenced
        start = self.at_lowest if self.keeps_branch else self.start
        solution = LaplaceSolution(self.problem, self.y[members], params, start[members], tolerance)
        found = solution.modes.linearisation
        is_lowest = solution.value < self.lowest[members]
        self.lowest_params[members[is_lowest]] = params[is_lowest]
        self.lowest_leverage[members[is_lowest]] = solution.least_leverage[is_lowest]
        for values, kept, margin in ((self.latest, self.start, _WARM_ENOUGH), (self.lowest, self.at_lowest, 0)):
            good = np.flatnonzero(solution.value < values[members] + margin)
            kept[members[good]] = found if len(good) == len(members) else found[good]
            values[members[good]] = solution.value[good]
        return solution.evaluation()
