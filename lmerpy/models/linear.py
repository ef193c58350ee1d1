"""Linear models: conditioning, optimisation, fit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.design.design import Design
from lmerpy.errors import DataError, flag
from lmerpy.families.links import LINKS, Link
from lmerpy.models import checks
from lmerpy.models.control import FitControl, as_control
from lmerpy.models.criterion_error import is_imprecise
from lmerpy.models.estimates import Estimates, stated_estimates
from lmerpy.models.fit import LikelihoodFit, Surface
from lmerpy.models.theta import params_from_start
from lmerpy.numerics.charts import Line, Space
from lmerpy.numerics.curvature import Curvature
from lmerpy.numerics.linear import EXACT_FIT, LinearProblem, LinearSolution, Responses, unprofiled
from lmerpy.numerics.linear_search import LinearLandscape
from lmerpy.numerics.newton import Evaluation, Objective
from lmerpy.numerics.optima import Search


@dataclass(frozen=True, eq=False, repr=False)
class LinearFit(LikelihoodFit):
    """A linear model, from `lmer` or, with no random effects, from `lm`."""

    problem: LinearProblem

    @property
    def fitter(self) -> str:
        return "lmer" if self.design.terms else "lm"

    @property
    def title(self) -> str:
        if not self.design.terms:
            return "Linear model fit by least squares"
        return f"Linear mixed model fit by {'REML' if self.reml else 'maximum likelihood'}"

    @property
    def arguments(self) -> dict[str, Any]:
        return {"REML": self.reml, "control": self.control, "start": None}

    @property
    def scalar_links(self) -> dict[str, Link]:
        return {"sigma": LINKS["log"]}

    @property
    def effects_unit(self) -> float:
        return float(self.estimates.sigma[0])

    @cached_property
    def solution(self) -> LinearSolution:
        return self.search.solution if self.search else self._solution_at(self.estimates.params)

    def _solution_at(self, params: Floats) -> LinearSolution:
        return LinearSolution(self.problem, self.reduced(self.y[None]), params, self.reml)

    @cached_property
    def curvature(self) -> Curvature:
        return self.curvature_of(self.solution)

    def curvature_of(self, solution: Any) -> Curvature:
        """For a batch of fits of this design."""
        return Curvature(solution)

    @property
    def relative_sds(self) -> Floats:
        """(n,): each row's residual SD, over sigma."""
        return 1 / np.sqrt(self.prior_weights)

    @cached_property
    def parameter_covariance(self) -> Floats:
        """(P, P): of the covariance parameters, from the observed information with sigma profiled out."""
        root = self.curvature.directions[0].T @ self.curvature.observed_root[0]
        return root @ root.T

    def reduced(self, responses: Floats) -> Responses:
        return reduced_responses(self.design, self.problem, responses)

    def fit_design(self, design: Design, **changes: Any) -> LikelihoodFit:
        problem = self.problem if design.columns is self.design.columns and design.terms == self.design.terms else None
        if as_control(changes.get("control", self.control)).solver != self.control.solver:
            problem = None
        return fit_linear(design, **(self.arguments | changes), problem=problem)

    def searched(self, responses: Floats, start: Floats | None) -> Search[LinearSolution]:
        landscape = LinearLandscape(self.problem, self.reduced(responses), self.reml, self.control)
        return landscape.search(landscape.moment_start() if start is None else start)

    def estimates_at(self, params: Floats) -> Estimates:
        return self._estimates_of(self._solution_at(params), np.ones(1, dtype=bool))

    def _estimates_of(self, solution: LinearSolution, converged: Bools) -> Estimates:
        return linear_estimates(solution, converged)

    def _unprofiled(self, response: Any, params: Floats) -> Evaluation:
        return unprofiled(self.problem, response, params)

    def estimate(
        self, responses: Floats, similar: bool = True, start: Floats | None = None
    ) -> tuple[Estimates, LinearSolution]:
        if similar and start is None:
            covariances = self.basis.covariances
            own = covariances.inside(covariances.matrices(self.estimates.params), self.problem.resolutions)
            start = np.tile(own, (len(responses), 1))
        search = self.searched(responses, start)
        return self._estimates_of(search.solution, search.optimum.converged), search.solution

    def stated(self, design: Design, beta: Floats, roots: tuple[Floats, ...], scalars: Floats) -> LikelihoodFit:
        return stated_linear(design, self.reml, beta, roots, scalars)

    def surface(self) -> Surface:
        solution = self.solution
        response = self.solution.responses
        origin = response.least_squares[0]
        scale = float(response.scale[0])
        params = np.hstack(
            [solution.params, (solution.coefficients - origin) / scale, np.log(solution.rss / solution.dof)[None]]
        )
        space = Space([*self.problem.space.regions, Line(self.basis.p + 1)])

        def objective(size: int) -> Objective:
            return lambda at, members: self._unprofiled(response, at)

        return Surface(objective, space, params, origin, scale, relative=True)

    def mean(self, eta: Floats) -> Floats:
        return eta[0]

    def draw(self, eta: Floats, sizes: Floats, rng: np.random.Generator) -> Floats:
        return eta[0] + rng.standard_normal(eta.shape[1:]) * (self.estimates.sigma[0] / np.sqrt(sizes))

    def residuals_of(self, eta: Floats, kind: str | None) -> Floats:
        return (self.y - eta[0]) * (1 / self.relative_sds if kind in ("pearson", "deviance", "normalized") else 1)


def fit_linear(
    design: Design, REML: bool = True, control: Any = None, start: Any = None, problem: LinearProblem | None = None
) -> LinearFit:
    reml = flag("REML", REML) and bool(design.terms)
    control = as_control(control)
    y = checked_response(design, control)
    problem = problem or linear_problem(design, control.solver)
    responses = reduced_responses(design, problem, y[None])
    check_residual(design, problem, responses)
    if len(design.groupings) > 1:
        _check_varies_within_groups(design, y)
    landscape = LinearLandscape(problem, responses, reml, control)
    params = landscape.moment_start() if start is None else params_from_start(problem, start)
    if design.terms and problem.basis.covariances.is_linear:
        from lmerpy.models.mixedlm import BlockedMixedLM  # statsmodels is slow to import

        search = BlockedMixedLM(landscape).optimised(params)
    else:  # MixedLM cannot hold ar1() or cs() with unequal variances
        search = landscape.search(params)
    check_groups_leave_residual(search.solution)
    flat = problem.basis.covariances.flat(search.optimum, problem.resolutions)
    estimates = linear_estimates(search.solution, search.optimum.converged)
    fit = LinearFit(design, problem, y, estimates, control, reml, flat, search=search)
    if is_imprecise(fit):  # so take the exact solver, however slow, if memory allows
        problem = linear_problem(design, "patient")
        if not problem.basis.pattern.is_iterative:
            return fit_linear(design, reml, control, start, problem)
    return fit


def checked_response(design: Design, control: FitControl) -> Floats:
    y = checks.numeric_response(design)
    checks.check_variation(design, y)
    checks.check_levels(design, control, has_sigma=True)
    return y


def _leaves_residual(solution: LinearSolution) -> Bools:
    """(B,): whether the residuals are well above rounding."""
    return solution.rss > 100 * EXACT_FIT * solution.basis.n


def check_groups_leave_residual(solution: LinearSolution) -> None:
    if not _leaves_residual(solution)[0]:
        raise _explained_by_groups(solution.basis.n)


def _check_varies_within_groups(design: Design, y: Floats) -> None:
    """The usual way for groups to leave no residual, which a search over several groupings takes long to find."""
    if design.offset is not None:
        y = y - design.offset
    for term in design.terms:
        codes = term.grouping.codes
        by_group = np.empty(term.grouping.size)
        by_group[codes] = y
        if term.bar.effects.intercept and len(by_group) < design.n and np.array_equal(by_group[codes], y):
            raise _explained_by_groups(design.n)


def _explained_by_groups(n: int) -> DataError:
    return DataError(
        f"The groups explain all {n:,} values of the response exactly, which leaves no residual "
        "variance. If the response is constant within groups, keep one row for each and use lm()."
    )


def least_squares(design: Design) -> LinearFit:
    """A fit with no checks, for the small groups of `lmList`, which may be fitted exactly."""
    y = checks.numeric_response(design)
    problem = linear_problem(design)
    control = FitControl()
    landscape = LinearLandscape(problem, reduced_responses(design, problem, y[None]), False, control)
    search = landscape.search(np.zeros((1, 0)))
    return LinearFit(
        design, problem, y, linear_estimates(search.solution, search.optimum.converged), control, False, ()
    )


def stated_linear(design: Design, reml: bool, beta: Floats, roots: tuple[Floats, ...], scalars: Floats) -> LinearFit:
    """A model with given parameters, to simulate from. `beta` covers all of the design's columns."""
    problem = linear_problem(design, "auto")
    params = problem.basis.params_from([root @ root.mT / scalars[0] ** 2 for root in roots])
    kept = (problem.basis.aliases @ beta)[None]
    estimates = stated_estimates(params, kept, roots, scalars, scalars[None])
    return LinearFit(design, problem, beta @ design.columns, estimates, FitControl(), reml, (False,) * len(roots))


def linear_problem(design: Design, solver: str | None = None) -> LinearProblem:
    root_weights = None if design.weights is None else np.sqrt(design.weights)
    return LinearProblem(checks.conditioned(design, root_weights, solver=solver))


def reduced_responses(design: Design, problem: LinearProblem, responses: Floats) -> Responses:
    return problem.responses(responses if design.offset is None else responses - design.offset)


def check_residual(design: Design, problem: LinearProblem, responses: Responses) -> None:
    if not responses.vary[0] or problem.basis.p >= design.n:
        raise DataError(
            f"The {problem.basis.p:,} fixed effects explain all {design.n:,} values of the response exactly, "
            "which leaves no variance to estimate. Remove a predictor that is computed from the response, or add rows."
        )


def linear_estimates(solution: LinearSolution, converged: Bools) -> Estimates:
    basis = solution.basis
    roots = tuple(root * solution.sigma[:, None, None] for root in basis.term_roots(solution.params))
    beta = solution.coefficients @ basis.to_coefficients.T
    if basis.pattern.q:
        converged = converged & _leaves_residual(solution) & solution.responses.vary
    return Estimates(
        solution.params, beta, roots, solution.sigma, solution.sigma[:, None], solution.criterion, converged
    )
