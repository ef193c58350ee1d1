"""The fit of a generalised linear model, and the search for its estimates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.design.design import Design
from lmerpy.design.values import Matrix, Value
from lmerpy.errors import ArgumentError, LmerpyWarning, whole_number
from lmerpy.families.family import Family
from lmerpy.families.links import Link
from lmerpy.families.lookup import as_family
from lmerpy.models import checks
from lmerpy.models.control import FitControl, as_control
from lmerpy.models.criterion_error import is_imprecise
from lmerpy.models.diagnoses import VAST_ERROR, diagnose, no_estimate
from lmerpy.models.estimates import Estimates, stated_estimates
from lmerpy.models.fit import LikelihoodFit, Surface
from lmerpy.models.laplace_setup import laplace_problem, on_link_scales, sigma_among
from lmerpy.models.linear import fit_linear
from lmerpy.models.residuals import residuals_under
from lmerpy.models.responses import Response, read_response
from lmerpy.models.theta import params_from_start, split_start
from lmerpy.numerics.laplace import LaplaceObjective, LaplaceSolution
from lmerpy.numerics.laplace_problem import LaplaceProblem
from lmerpy.numerics.laplace_search import LaplaceLandscape
from lmerpy.numerics.newton import PATIENCE, Control, descend
from lmerpy.numerics.optima import Search
from lmerpy.numerics.pirls import Linearisation

_TRIAL = Control(tolerance=1e-5, maxiter=PATIENCE + 4)  # ample for a smooth likelihood


@dataclass(frozen=True, eq=False, repr=False)
class GeneralisedFit(LikelihoodFit):
    """A generalised linear model, from `glmer`, `glmer_nb` or, with no random effects, `glm`."""

    problem: LaplaceProblem
    response: Response
    nAGQ: int

    @property
    def family(self) -> Family:
        return self.problem.family

    @property
    def fitter(self) -> str:
        return "glmer" if self.design.terms else "glm"

    @property
    def has_fallen_back(self) -> bool:
        """Whether this is a mixture that takes the expected information, because the exact curvature failed."""
        return self.problem.density.expected and not self.family.is_classical and self.family.has_expected_information

    @property
    def title(self) -> str:
        method = "Laplace Approximation" if self.nAGQ == 1 else f"Adaptive Gauss-Hermite Quadrature, nAGQ = {self.nAGQ}"
        if self.has_fallen_back:
            method += ", expected information"
        model = "model fit by maximum likelihood"
        if self.design.terms:
            model = f"mixed {model} ({method})"
        name = self.family.title(self.scalars)
        success = f", success is {self.response.success!r}" if self.response.success else ""
        further = ""
        for parameter, formula in self.family.formulas.items():
            further += f"\n   {self.family.link_of(parameter).name}({parameter}) {formula}"
            if parameter in self.family.meanings:
                further += f", where {parameter} is the {self.family.meanings[parameter]}"
        return f"Generalized linear {model}\n Family: {name}  ( {self.family.link.name} ){success}{further}"

    @property
    def arguments(self) -> dict[str, Any]:
        return {"family": self.family, "nAGQ": self.nAGQ, "control": self.control, "start": None}

    @property
    def scalar_links(self) -> dict[str, Link]:
        return {name: self.family.link_of(name) for name in self.family.scalars}

    @property
    def held(self) -> dict[str, float]:
        return self.family.constants

    @property
    def family_at_shape(self) -> Family:
        """With the estimates of its scalars held, other than sigma. Deviances compare only at one shape."""
        return self.family.given(**{name: value for name, value in self.scalars.items() if name != "sigma"})

    @property
    def effects_unit(self) -> float:
        return 1.0

    @property
    def prior_weights(self) -> Floats:
        return self.response.weights

    @property
    def trials(self) -> Floats | None:
        return self.response.trials

    @cached_property
    def solution(self) -> LaplaceSolution:
        if self.saved and self.saved.solution:
            return self.saved.solution
        return self.search.solution if self.search else self._solution_at(self.estimates.params)

    @cached_property
    def joint_root(self) -> Floats:
        """(p + m, p + m): R, where RR' is the covariance of `beta` and the scalars on the scales of their links."""
        if self.saved and self.saved.joint_root is not None:
            return self.saved.joint_root
        root = self.solution.joint_root[0].copy()
        root[: self.basis.p] = self.basis.to_coefficients @ root[: self.basis.p]
        return root

    def _solution_at(self, params: Floats) -> LaplaceSolution:
        y = self.y[None]
        return LaplaceSolution(self.problem, y, params, self.problem.first_guess(y))

    @property
    def response_value(self) -> Value:
        return self.y if self.trials is None else Matrix.numbered(np.array([self.y, 1 - self.y]) * self.trials)

    def with_estimates(self, y: Floats, estimates: Estimates) -> Self:
        return replace(self, y=y, estimates=estimates, response=replace(self.response, y=y), search=None, saved=None)

    def fit_design(self, design: Design, **changes: Any) -> LikelihoodFit:
        is_refit = design.columns is self.design.columns and isinstance(design.response, np.ndarray)
        if is_refit and self.trials is not None:
            assert isinstance(design.response, np.ndarray)
            successes = design.response  # as `simulate` gives them
            design = replace(design, response=Matrix.numbered(np.array([successes, self.trials - successes])))
        if self.has_fallen_back and "family" not in changes:  # so that the two compare
            changes = {"expected": True} | changes
        fit = fit_generalised(design, **(self.arguments | changes))
        if is_refit and self.response.success and isinstance(fit, GeneralisedFit):  # 1 still stands for that level
            return replace(fit, response=replace(fit.response, success=self.response.success))
        return fit

    def searched(self, responses: Floats, start: Floats | None) -> Search[LaplaceSolution]:
        problem = self.problem
        landscape = LaplaceLandscape(problem, responses, self.control)
        if start is not None and start.shape[1] > self.basis.covariances.size:
            return landscape.search(start, self._near_fixed_part(responses, start))
        params, modes = problem.start(responses) if start is None else problem.params_at(responses, start)
        return landscape.search(params, modes.linearisation)

    def estimates_at(self, params: Floats) -> Estimates:
        return _estimates(self._solution_at(params), np.ones(1, dtype=bool))

    def estimate(
        self, responses: Floats, similar: bool = True, start: Floats | None = None
    ) -> tuple[Estimates, LaplaceSolution]:
        if similar and start is None:
            covariances = self.basis.covariances
            start = np.tile(self.estimates.params, (len(responses), 1))
            start[:, : covariances.size] = covariances.inside(covariances.matrices(start[:1]), self.problem.resolutions)
        search = self.searched(responses, start)
        return _estimates(search.solution, search.optimum.converged), search.solution

    def _near_fixed_part(self, responses: Floats, params: Floats) -> Linearisation:
        """Simulated responses share the fit's coefficients, but not its effects."""
        beta = np.linalg.solve(self.basis.to_coefficients, self.beta)
        eta = self.basis.X_times(np.tile(beta, (len(responses), 1)))
        return self.problem.conditional(responses, params).linearised_at(eta[: self.problem.density.active])

    def stated(self, design: Design, beta: Floats, roots: tuple[Floats, ...], scalars: Floats) -> LikelihoodFit:
        return stated_generalised(design, self.family, self.nAGQ, beta, roots, scalars)

    def check_maximises_likelihood(self) -> None:
        if self.design.terms and not self.nAGQ:
            raise ArgumentError("With nAGQ=0 the coefficients do not maximise a likelihood. Use update(fit, nAGQ=1).")

    def surface(self) -> Surface:
        self.check_maximises_likelihood()
        problem = LaplaceProblem(self.problem.likelihood, self.nAGQ or 1, self.y)
        start = self.solution.modes.linearisation
        own = self.estimates.params
        params = problem.joined(own[:, : problem.beta.start], self.solution.coefficients, self.problem.scalars(own))

        def objective(size: int) -> LaplaceObjective:
            return LaplaceObjective(problem, np.broadcast_to(self.y, (size, len(self.y))), start)

        return Surface(objective, problem.space, params, origin=np.zeros(self.basis.p), scale=1.0, relative=False)

    def values(self, eta: Floats) -> dict[str, Floats]:
        """The family's parameters (...), from the K linear predictors and any C covariates (K + C, ...)."""
        return self.family.values([*eta, *self.problem.scalars(self.estimates.params)[0]])

    def mean(self, eta: Floats) -> Floats:
        return self.family.mean(**self.values(eta))

    def draw(self, eta: Floats, sizes: Floats, rng: np.random.Generator) -> Floats:
        return self.family.draw_with(self.values(eta), sizes, rng)

    @property
    def is_discrete(self) -> bool:
        return self.family.discrete

    def draw_to_refit(self, eta: Floats, rng: np.random.Generator) -> Floats:
        sizes, repeats = self.problem.density.weights[:, 0]
        return self.family.draw_average(self.values(eta), sizes, repeats, rng)

    def separated(self, solution: LaplaceSolution) -> Bools:
        first = solution.conditional_root[:, self.basis.columns_of[0]]
        is_vast = np.abs(first).max(axis=(1, 2), initial=0) > VAST_ERROR
        return is_vast & np.isfinite(solution.value) & self.is_discrete

    def residuals_of(self, eta: Floats, kind: str | None) -> Floats:
        return residuals_under(self.problem.density, self.y, self.values(eta), kind)

    @cached_property
    def diagnoses(self) -> list[tuple[str, type[LmerpyWarning]]]:
        if self.saved:
            return self.saved.diagnoses
        return diagnose(self.solution, self.design, self.names, bool(self.estimates.converged[0]))


def fit_generalised(
    design: Design, family: Any, nAGQ: int = 1, control: Any = None, start: Any = None, expected: bool | None = None
) -> LikelihoodFit:
    """`expected` is as in `laplace_problem`."""
    family = as_family(family)
    control = as_control(control)
    if family.is_linear:
        whole_number("nAGQ", nAGQ, 0)  # any number of points is exact here
        return fit_linear(design, False, control, start)
    design, response = read_response(design, family)
    checks.check_variation(design, response.y)
    family.check_response(response.y, response.sizes(family))
    checks.check_levels(design, control, family.has_sigma)
    problem = laplace_problem(design, family, nAGQ, response, expected, control.solver)
    if expected is None and _is_degenerate(problem, response.y[None]):
        expected = True
        problem = laplace_problem(design, family, nAGQ, response, expected, control.solver)
    fit = _searched_fit(design, problem, response, nAGQ, control, start)
    if is_imprecise(fit):  # so take the exact solver, however slow, if memory allows
        problem = laplace_problem(design, family, nAGQ, response, expected, "patient")
        if not problem.basis.pattern.is_iterative:
            return _searched_fit(design, problem, response, nAGQ, control, start)
    return fit


def _is_degenerate(problem: LaplaceProblem, y: Floats) -> bool:
    """Whether a mixture that could take the expected information has no optimum under the exact curvature.

    Where a group's effects have two modes that merge, the curvature vanishes and the approximation has a pole.
    """
    family = problem.family
    if family.is_classical or not (family.has_expected_information and problem.basis.pattern.q):
        return False
    params, modes = problem.start(y)
    objective = LaplaceObjective(problem, y, modes.linearisation)
    return not descend(objective, problem.space, params, np.arange(1), _TRIAL).converged[0]


def _searched_fit(
    design: Design, problem: LaplaceProblem, response: Response, nAGQ: int, control: FitControl, start: Any
) -> GeneralisedFit:
    y = response.y[None]
    params, modes = problem.start(y)
    thresholds = response.thresholds
    names = [design.fixed.names[place] for place in problem.basis.kept]
    theta, beta = split_start(start, thresholds.among(names) if thresholds else names)
    if theta is not None:
        params[:, : problem.basis.covariances.size] = params_from_start(problem, theta)
    if beta is not None and thresholds:
        beta, params[0, problem.beta.stop :] = thresholds.from_reported(beta)
    if beta is not None and problem.points:  # with nAGQ=0 the coefficients are found with the modes
        params[:, problem.beta] = np.linalg.solve(problem.basis.to_coefficients, beta)
    search = LaplaceLandscape(problem, y, control).search(params, modes.linearisation)
    if not np.isfinite(search.solution.value[0]):
        raise no_estimate(search.solution, design)
    flat = problem.basis.covariances.flat(search.optimum, problem.resolutions)
    estimates = _estimates(search.solution, search.optimum.converged)
    return GeneralisedFit(design, problem, response.y, estimates, control, False, flat, response, nAGQ, search=search)


def stated_generalised(
    design: Design, family: Family, nAGQ: int, beta: Floats, roots: tuple[Floats, ...], scalars: Floats
) -> GeneralisedFit:
    """A model with given parameters, to simulate from. `beta` covers all of the design's columns."""
    weights = design.prior_weights
    trials = np.round(design.response.columns.sum(axis=0)) if isinstance(design.response, Matrix) else None
    eta = [beta[predictor.columns] @ design.columns[predictor.columns] for predictor in design.predictors]
    if design.offset is not None:
        eta[0] += design.offset
    linked = on_link_scales(family, scalars)
    sizes = weights if trials is None else trials
    # One draw sets the scale.
    y = family.draw_with(family.values([*eta, *design.covariates, *linked[0]]), sizes, np.random.default_rng(0))
    response = Response(y, weights if trials is None else weights * trials, trials, covariates=design.covariates)
    problem = laplace_problem(design, family, nAGQ, response)
    basis = problem.basis
    kept = basis.aliases @ beta
    conditioned_beta = np.linalg.solve(basis.to_coefficients, kept)[None]
    params = problem.joined(basis.params_from([root @ root.mT for root in roots]), conditioned_beta, linked)
    sigma = sigma_among(family, scalars[None])
    estimates = stated_estimates(params, kept[None], roots, sigma, scalars[None])
    return GeneralisedFit(design, problem, y, estimates, FitControl(), False, (False,) * len(roots), response, nAGQ)


def _estimates(solution: LaplaceSolution, converged: Bools) -> Estimates:
    problem = solution.problem
    family = problem.family
    criterion = solution.criterion
    beta = solution.coefficients @ problem.basis.to_coefficients.T
    roots = tuple(problem.basis.term_roots(solution.params))
    scalars = problem.scalars(solution.params).copy()
    for name, column in zip(family.scalars, scalars.T, strict=True):
        column[:] = family.link_of(name).mean(column)
    sigma = sigma_among(family, scalars) * np.sqrt(solution.pearson_share)
    return Estimates(solution.params, beta, roots, sigma, scalars, criterion, converged & np.isfinite(criterion))
