"""The Laplace approximation to a generalised model's deviance, with its exact gradient.

The parameters are the covariance parameters, the coefficients and the log of any dispersion. As in
lme4, the determinant uses expected weights. It depends on the parameters through the modes too; that
part of the gradient takes one adjoint solve (Skaug and Fournier 2006, CSDA 51, 699-709).
"""

from functools import cached_property

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics import quadrature
from lmerpy.numerics.charts import Line, Space
from lmerpy.numerics.covariances import outer_sums, scoring_step
from lmerpy.numerics.information import joint_information
from lmerpy.numerics.modes import Linearisation, Modes, Rows, WeightedSystem
from lmerpy.numerics.newton import PATIENCE, Evaluation, chart_hessian

# Root mean square changes in eta, in its standard errors, at which the modes count as found.
_ROUGH, _SEARCHING, _TIGHT = 3e-2, 1e-5, 1e-10


class LaplaceProblem:
    def __init__(self, rows: Rows, points: int, y: Floats) -> None:
        """With `points` 0, the coefficients are found with the modes and are no parameters of the search."""
        self.rows, self.basis, self.points = rows, rows.basis, points
        basis, count = rows.basis, rows.basis.covariances.size
        self.beta = slice(count, count + basis.p * (points > 0))
        information = self.first_guess(y[None])[0].weights.sum() * basis.unit**2
        self.resolutions = [min((factor.levels / information) ** 0.5, 1.0) for factor in basis.Z.factors]
        free = [Line(self.beta.stop - count, 0.3), Line(int(rows.family.has_dispersion))]
        self.space = Space([*basis.covariances.regions(self.resolutions), *free])
        self.batch_size = basis.batch_size((30 + 3 * basis.p + 12 * (points - 1)) * basis.n)

    def first_guess(self, y: Floats) -> tuple[Linearisation, Floats]:
        """A linearisation about a mean between y and its average, and a dispersion (B, 1)."""
        family, weights = self.rows.family, self.rows.weights
        near = family.start(y, weights)
        mean = near.mean(axis=1, keepdims=True)
        dispersion = (
            family.moment_dispersion(y, mean + 0 * y, weights) if family.has_dispersion else np.ones((len(y), 1))
        )
        return self.rows.linearised_at(y, (near + mean) / 2, dispersion), dispersion

    def joined(self, covariance_params: Floats, beta: Floats, dispersion: Floats) -> Floats:
        parts = [beta] * (self.points > 0) + [np.log(dispersion)] * self.rows.family.has_dispersion
        return np.hstack([covariance_params, *parts])

    def dispersion(self, params: Floats) -> Floats:
        return np.exp(params[:, -1:]) if self.rows.family.has_dispersion else np.ones((len(params), 1))

    def params_at(self, y: Floats, covariance_params: Floats) -> tuple[Floats, Modes]:
        """All parameters, with the coefficients and any dispersion fitted roughly to the given covariances."""
        family = self.rows.family
        linearisation, dispersion = self.first_guess(y)
        matrices = self.basis.covariances.matrices(covariance_params)
        modes = Modes(self.rows, y, matrices, None, dispersion, linearisation, _ROUGH)
        if family.has_dispersion:
            share = self.basis.n / max(self.basis.n - self.basis.pattern.q / 2, self.basis.n / 2)
            dispersion = share * family.moment_dispersion(y, self.rows.mean(modes.point.eta), self.rows.weights)
            modes = Modes(self.rows, y, matrices, None, dispersion, modes.linearisation, _ROUGH)
        return self.joined(covariance_params, modes.point.beta, dispersion), modes

    def start(self, y: Floats) -> tuple[Floats, Modes]:
        """Starting parameters from one step of penalised quasi-likelihood, and the modes behind it."""
        covariances = self.basis.covariances
        covariance_params = np.tile(covariances.neutral() / 2, (len(y), 1))
        params, modes = self.params_at(y, covariance_params)
        matrices = covariances.matrices(covariance_params)
        traces, alpha = modes.system.cholesky.determinant_gradients, modes.refined.alpha[:, None]
        gradients = [a - b for a, b in zip(traces, outer_sums(self.basis.pattern, alpha, alpha), strict=True)]
        changes = scoring_step(self.basis.pattern, traces, gradients)
        moved = [
            np.nan_to_num(matrix + change, posinf=0, neginf=0) for matrix, change in zip(matrices, changes, strict=True)
        ]
        if moved:
            params[:, : covariances.size] = covariances.inside(moved, self.resolutions)
        return params, modes

    def cautious_start(self, y: Floats) -> tuple[Floats, Linearisation]:
        """A constant mean and little variance: inside the family's range when other starts are not."""
        covariances, beta, dispersion = self.basis.covariances, self.rows.level(y), self.first_guess(y)[1]
        small = covariances.inside(covariances.matrices(0 * covariances.neutral()), self.resolutions)
        mean = self.rows.mean(beta @ self.basis.X)
        params = self.joined(np.tile(small, (len(y), 1)), beta, dispersion)
        return params, self.rows.linearised_at(y, mean, dispersion)


class LaplaceSolution:
    def __init__(
        self, problem: LaplaceProblem, y: Floats, params: Floats, start: Linearisation, tolerance: float = _TIGHT
    ) -> None:
        self.problem, self.basis, self.y, self.params = problem, problem.basis, y, params
        matrices = self.basis.covariances.matrices(params)
        if problem.points > 1:
            matrices = [np.maximum(matrices[0], quadrature.SMALLEST_VARIANCE)]
        beta = params[:, problem.beta] if problem.points else None
        self.modes = modes = Modes(problem.rows, y, matrices, beta, problem.dispersion(params), start, tolerance)
        is_canonical = modes.system.weights is modes.working.expected
        self.system = modes.system if is_canonical else WeightedSystem(self.basis, matrices, modes.working.expected)
        self.cholesky = self.system.cholesky
        self.effects, self.coefficients = modes.refined.effects, modes.refined.beta

    @cached_property
    def _beyond_modes(self) -> quadrature.Correction:
        """The part of the deviance that the modes do not minimise: the determinant and any quadrature."""
        value = self.cholesky.log_determinant
        leverage = self.basis.Z.quadratic_forms(self.cholesky.selected_inverse)
        if self.problem.points <= 1:
            return quadrature.Correction(value, 0.0, leverage, 0.0, 0.0, 0.0)  # type: ignore[arg-type]
        extra = quadrature.correction(self.modes, self.cholesky, self.problem.points)
        return extra._replace(value=value + extra.value, by_weight=leverage + extra.by_weight)

    @cached_property
    def _by_eta(self) -> Floats:
        beyond, working = self._beyond_modes, self.modes.working
        slope = beyond.by_weight * working.expected_slope
        return slope + beyond.by_eta - beyond.by_score * working.observed if self.problem.points > 1 else slope

    @cached_property
    def value(self) -> Floats:
        """The deviance, less the family's constants, carried to the refined modes to first order."""
        modes = self.modes
        value = (
            modes.penalised + self._beyond_modes.value + np.vecdot(self._by_eta, modes.refined.eta - modes.point.eta)
        )
        return np.where(modes.converged & np.isfinite(value), value, np.inf)

    @cached_property
    def score(self) -> Floats:
        """At the refined modes."""
        return self.modes.linearisation.target - self.modes.system.weights * self.modes.refined.eta

    @cached_property
    def gradient(self) -> Floats:
        problem, basis, modes, beyond = self.problem, self.basis, self.modes, self._beyond_modes
        rows, alpha = problem.rows, modes.refined.alpha[:, None]
        adjoint = modes.system.solve(self._by_eta, np.zeros_like(self.coefficients) if problem.points else None)
        implicit = outer_sums(basis.pattern, adjoint.alpha[:, None] - alpha, alpha)
        by_matrix = [
            a + b + beyond.by_variance for a, b in zip(self.cholesky.determinant_gradients, implicit, strict=True)
        ]
        parts = [basis.covariances.chain(self.params, by_matrix)]
        if problem.points:
            parts.append((self._by_eta - modes.system.weights * adjoint.eta - 2 * self.score) @ basis.X.T)
        if rows.family.has_dispersion:
            mu = rows.mean(modes.refined.eta)
            # Scores and weights are both inversely proportional to the variance.
            through_variance = beyond.by_weight * modes.working.expected + (adjoint.eta + beyond.by_score) * self.score
            by_row = 2 * rows.family.log_density_slope(self.y, mu, rows.weights, modes.dispersion)
            by_row += through_variance * rows.family.log_variance_slope(mu, modes.dispersion)
            parts.append((beyond.by_dispersion - by_row.sum(axis=1))[:, None])
        return np.concatenate(parts, axis=1)

    @cached_property
    def information(self) -> Floats:
        """The average information of the working linear model."""
        basis, modes, family = self.basis, self.modes, self.problem.rows.family
        columns = basis.X[None]
        if family.has_dispersion:
            slope = family.log_variance_slope(self.problem.rows.mean(modes.point.eta), modes.dispersion)
            residual = np.nan_to_num(slope * modes.working.score / modes.working.expected)
            columns = np.concatenate([np.broadcast_to(columns, (len(residual), *basis.X.shape)), residual[:, None]], 1)
        _, alpha, gram = self.system.absorb(columns)
        directions = basis.covariances.along_directions(self.params, basis.pattern, modes.refined.alpha)
        return joint_information(self.cholesky, directions, alpha, gram, basis.p, profiled=not self.problem.points)

    def evaluation(self) -> Evaluation:
        return Evaluation(self.value, self.gradient, self.information)

    def gradient_at(self, params: Floats, members: Ints) -> Floats:
        """Near this solution's own parameters."""
        size, start = self.problem.batch_size, self.modes.linearisation
        batches = [(members[i : i + size], params[i : i + size]) for i in range(0, len(members), size)]
        return np.vstack(
            [LaplaceSolution(self.problem, self.y[some], at, start[some], 1e-8).gradient for some, at in batches]
        )

    @property
    def rows_at_edge(self) -> Bools:
        """(B, n): whose mean is all but outside the family's range, at the modes or at a quadrature node."""
        modes, reach = self.modes, np.full_like(self.y, 0.01 * self.basis.unit)
        if self.problem.points > 1:
            variances = self.basis.Z.quadratic_forms(self.cholesky.selected_inverse)
            reach += quadrature.outermost_node(self.problem.points) * np.sqrt(variances)
        near = [modes.rows.working(self.y, modes.point.eta + shift, modes.dispersion) for shift in (-reach, reach)]
        return np.isnan(near[0].log_likelihood + near[1].log_likelihood)

    @property
    def fixed_shrinkage(self) -> Floats:
        """(B, p, q): how the modes fall as each coefficient rises."""
        return self.system.fixed[0]

    @property
    def conditional_root(self) -> Floats:
        """(B, p, p): R, where RR' is the covariance of the coefficients if the other parameters were known."""
        return _inverse_root(self.system.fixed[2])

    @cached_property
    def coefficient_root(self) -> Floats:
        """The same from the coefficients' block of the inverse Hessian over all parameters."""
        if not self.problem.points:
            return self.conditional_root * np.sqrt(self._pearson_share)[:, None, None]
        chart, own = self.problem.space.chart(self.params, self.gradient), self.problem.beta
        # Rounding in the gradient grows with the information, as with counts in the millions.
        information = self.modes.working.expected.sum(axis=1).max() * self.basis.unit**2
        step, members = float(np.clip(1e-9 * np.sqrt(information), 1e-6, 1e-3)), np.arange(len(self.y))
        hessian = np.nan_to_num(chart_hessian(self.gradient_at, chart, self.gradient, members, step)) / 2
        others = np.delete(np.arange(hessian.shape[1]), own)
        curvatures, axes = np.linalg.eigh(hessian[:, others][:, :, others])
        shared = hessian[:, own, others] @ axes / np.sqrt(np.where(curvatures > 1e-5, curvatures, np.inf))[:, None]
        return chart.jacobian[:, own, own] @ _inverse_root(hessian[:, own, own] - shared @ shared.mT)

    @property
    def _pearson_share(self) -> Floats:
        """For a model with no random effects, R's Pearson estimate of the dispersion over ours."""
        if self.basis.pattern.q or not self.problem.rows.family.has_sigma:
            return np.ones(len(self.y))
        working = self.modes.working
        return np.sum(working.score**2 / working.expected, axis=1) / (self.basis.n - self.basis.p)

    @property
    def sigma(self) -> Floats:
        dispersion = self.modes.dispersion[:, 0] * self._pearson_share
        return np.sqrt(dispersion) if self.problem.rows.family.has_sigma else np.ones(len(self.y))


def _inverse_root(information: Floats) -> Floats:
    """A direction with no information, as under separation, gets a vast variance."""
    values, axes = np.linalg.eigh(np.nan_to_num(information))
    return axes / np.sqrt(np.maximum(np.abs(values), 1e-16))[:, None]


class LaplaceObjective:
    """The deviance for a batch of responses, each evaluation starting from the modes of the last good one."""

    def __init__(self, problem: LaplaceProblem, y: Floats, start: Linearisation) -> None:
        self.problem, self.y = problem, y
        self.start = Linearisation(*(np.broadcast_to(each, y.shape).copy() for each in (start.weights, start.target)))
        self.latest, self.calls = np.full(len(y), np.inf), 0
        self.lowest, self.at_lowest = self.latest.copy(), self.start[np.arange(len(y))]

    def __call__(self, params: Floats, members: Ints) -> Evaluation:
        self.calls += 1
        tolerance = _SEARCHING if self.calls < PATIENCE else _TIGHT  # from then on, gradients are differenced
        solution = LaplaceSolution(self.problem, self.y[members], params, self.start[members], tolerance)
        value, found = solution.value, solution.modes.linearisation
        for values, kept, margin in ((self.latest, self.start, 30), (self.lowest, self.at_lowest, 0)):
            good = (value < values[members] + margin).nonzero()[0]
            kept[members[good]], values[members[good]] = found if len(good) == len(value) else found[good], value[good]
        return solution.evaluation()
