"""Generalised linear models: conditioning, optimisation, fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Bools, Floats
from lmerpy.design.design import Design
from lmerpy.design.values import Matrix, Value
from lmerpy.errors import (
    ArgumentError,
    LmerpyWarning,
    whole_number,
)
from lmerpy.models import checks
from lmerpy.models.control import FitControl, as_control
from lmerpy.models.diagnoses import diagnose, no_estimate
from lmerpy.models.fit import Estimates, LikelihoodFit, Surface
from lmerpy.models.linear import fit_linear
from lmerpy.models.responses import Response, read_response
from lmerpy.models.theta import params_from_start, split_start
from lmerpy.numerics.families import Family, as_family, binomial, gaussian, negative_binomial, poisson
from lmerpy.numerics.laplace import LaplaceObjective, LaplaceProblem, LaplaceSolution
from lmerpy.numerics.laplace_search import LaplaceLandscape
from lmerpy.numerics.modes import Rows
from lmerpy.numerics.optima import Search


@dataclass(frozen=True, eq=False, repr=False)
class GeneralisedFit(LikelihoodFit):
    """A generalised linear model, from `glmer`, `glmer_nb` or, with no random effects, `glm`."""

    problem: LaplaceProblem
    response: Response
    nAGQ: int

    @property
    def family(self) -> Family:
        return self.problem.rows.family

    @property
    def fitter(self) -> str:
        return "glmer" if self.design.terms else "glm"

    @property
    def title(self) -> str:
        method = "Laplace Approximation" if self.nAGQ == 1 else f"Adaptive Gauss-Hermite Quadrature, nAGQ = {self.nAGQ}"
        model = (
            f"mixed model fit by maximum likelihood ({method})"
            if self.design.terms
            else "model fit by maximum likelihood"
        )
        name = (
            f"Negative Binomial({self.shape:.4f})" if isinstance(self.family, negative_binomial) else self.family.name
        )
        success = f", success is {self.response.success!r}" if self.response.success else ""
        return f"Generalized linear {model}\n Family: {name}  ( {self.family.link.name} ){success}"

    @property
    def arguments(self) -> dict[str, Any]:
        return {"family": self.family, "nAGQ": self.nAGQ, "control": self.control, "start": None}

    @property
    def has_sigma(self) -> bool:
        return self.family.has_sigma

    @property
    def npar(self) -> int:
        return self.basis.p + self.basis.covariances.size + self.family.has_dispersion

    @property
    def effects_unit(self) -> float:
        return 1.0

    @property
    def prior_weights(self) -> Floats:
        return self.response.weights

    @property
    def trials(self) -> Floats | None:
        return self.response.trials

    @property
    def dispersion(self) -> float:
        return float(self.problem.dispersion(self.estimates.params)[0, 0])

    @property
    def shape(self) -> float:
        """Of the negative binomial family; NaN for others."""
        return float(self.family.shape(self.dispersion)) if isinstance(self.family, negative_binomial) else np.nan

    @cached_property
    def solution(self) -> LaplaceSolution:
        if self.saved and self.saved.solution:
            return self.saved.solution
        return self.search.solution if self.search else self._solution_at(self.estimates.params)

    def _solution_at(self, params: Floats) -> LaplaceSolution:
        y = self.y[None]
        return LaplaceSolution(self.problem, y, params, self.problem.first_guess(y)[0])

    @property
    def response_value(self) -> Value:
        return self.y if self.trials is None else Matrix.numbered(np.array([self.y, 1 - self.y]) * self.trials)

    def with_estimates(self, y: Floats, estimates: Estimates) -> Self:
        return replace(self, y=y, estimates=estimates, response=replace(self.response, y=y), search=None, saved=None)

    def fit_design(self, design: Design, **changes: Any) -> LikelihoodFit:
        if (
            self.trials is not None
            and design.columns is self.design.columns
            and isinstance(design.response, np.ndarray)
        ):
            successes = design.response  # as `simulate` gives them
            design = replace(design, response=Matrix.numbered(np.array([successes, self.trials - successes])))
        fit = fit_generalised(design, **(self.arguments | changes))
        is_refit = design.columns is self.design.columns and isinstance(design.response, np.ndarray)
        if is_refit and self.response.success and isinstance(fit, GeneralisedFit):  # 1 still stands for that level
            return replace(fit, response=replace(fit.response, success=self.response.success))
        return fit

    def searched(self, responses: Floats, start: Floats | None) -> Search[LaplaceSolution]:
        problem = self.problem
        landscape = LaplaceLandscape(problem, responses, self.control)
        if start is not None and start.shape[1] > self.basis.covariances.size:
            eta = self.beta @ self.design.columns[self.basis.kept] + self._offset
            mu = np.broadcast_to(self.mean(eta), responses.shape)
            return landscape.search(start, problem.rows.linearised_at(responses, mu, problem.dispersion(start)))
        params, modes = problem.start(responses) if start is None else problem.params_at(responses, start)
        return landscape.search(params, modes.linearisation)

    def estimates_at(self, params: Floats) -> Estimates:
        return _estimates(self._solution_at(params), np.ones(1, dtype=bool), self.response)

    def estimate(
        self, responses: Floats, similar: bool = True, start: Floats | None = None
    ) -> tuple[Estimates, LaplaceSolution]:
        if similar and start is None:
            covariances = self.basis.covariances
            start = np.tile(self.estimates.params, (len(responses), 1))
            start[:, : covariances.size] = covariances.inside(covariances.matrices(start[:1]), self.problem.resolutions)
        search = self.searched(responses, start)
        return _estimates(search.solution, search.optimum.converged, self.response), search.solution

    @property
    def _offset(self) -> Floats | float:
        return 0.0 if self.design.offset is None else self.design.offset

    def stated(self, design: Design, beta: Floats, roots: tuple[Floats, ...], dispersion: float) -> LikelihoodFit:
        return stated_generalised(design, self.family, self.nAGQ, beta, roots, dispersion)

    def surface(self) -> Surface:
        if self.design.terms and not self.nAGQ:
            raise ArgumentError("With nAGQ=0 the coefficients do not maximise a likelihood. Use update(fit, nAGQ=1).")
        problem = LaplaceProblem(self.problem.rows, self.nAGQ or 1, self.y)
        start = self.solution.modes.linearisation
        covariance_params = self.estimates.params[:, : self.basis.covariances.size]
        params = problem.joined(
            covariance_params, self.solution.coefficients, problem.dispersion(self.estimates.params)
        )

        def objective(size: int) -> LaplaceObjective:
            return LaplaceObjective(problem, np.broadcast_to(self.y, (size, len(self.y))), start)

        return Surface(objective, problem.space, params, np.zeros(self.basis.p), 1.0, False)

    def mean(self, linear_predictor: Floats) -> Floats:
        return self.family.link.mean(linear_predictor)

    def draw(self, mean: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
        return self.family.draw(mean, weights, self.dispersion, rng)

    @property
    def is_discrete(self) -> bool:
        return self.family.discrete

    def draw_to_refit(self, mean: Floats, rng: np.random.Generator) -> Floats:
        weights = self.prior_weights
        if not self.is_discrete or isinstance(self.family, binomial) or np.all(weights == 1):
            return self.draw(mean, weights, rng)
        if isinstance(self.family, poisson):  # a sum of Poisson counts is one
            return self.draw(mean * weights, weights, rng) / weights
        raise ArgumentError(
            f"Weights count rows in the {self.family.name} family, and each needs a draw of its own. "
            "Repeat the rows instead, as in data.loc[data.index.repeat(weights)]."
        )

    def separated(self, solution: LaplaceSolution) -> Bools:
        # In the conditioned basis, only a direction with no information left has such a standard error.
        is_vast = np.abs(solution.conditional_root).max(axis=(1, 2), initial=0) > 100
        return is_vast & np.isfinite(solution.value) & self.is_discrete

    def residuals_of(self, mean: Floats, kind: str | None) -> Floats:
        if self.family.discrete:  # a mean that has been rounded to the end of its range has no variance
            mean = np.clip(mean, 1e-300, 1 - 2**-52 if isinstance(self.family, binomial) else np.inf)
        family, gap, dispersion = self.family, self.y - mean, np.array(self.dispersion)
        if kind == "response":
            return gap
        if kind == "working":
            return gap / family.link.slopes(family.link.link(mean))[0]
        if kind == "pearson":
            variance = family.variance(mean, dispersion)[0] / (dispersion if family.has_sigma else 1)
            return gap * np.sqrt(self.prior_weights / variance)
        return np.sign(gap) * np.sqrt(family.deviance(self.y, mean, self.prior_weights, dispersion))

    @cached_property
    def diagnoses(self) -> list[tuple[str, type[LmerpyWarning]]]:
        if self.saved:
            return self.saved.diagnoses
        return diagnose(self.solution, self.design, self.names, bool(self.estimates.converged[0]))


def is_linear(family: Family) -> bool:
    return type(family) is gaussian and family.link.name == "identity"


def fit_generalised(
    design: Design, family: Any, nAGQ: int = 1, control: Any = None, start: Any = None
) -> LikelihoodFit:
    family, control = as_family(family), as_control(control)
    if is_linear(family):
        return fit_linear(design, False, control, start)
    design, response = read_response(design, family)
    checks.check_variation(design, response.y)
    checks.check_levels(design, control, family.has_sigma)
    problem, y = laplace_problem(design, family, nAGQ, response), response.y[None]
    params, modes = problem.start(y)
    theta, beta = split_start(start, [design.fixed.names[place] for place in problem.basis.kept])
    if theta is not None:
        params[:, : problem.basis.covariances.size] = params_from_start(problem, theta)
    if beta is not None and problem.points:  # with nAGQ=0 the coefficients are found with the modes
        params[:, problem.beta] = np.linalg.solve(problem.basis.to_coefficients, beta)
    search = LaplaceLandscape(problem, y, control).search(params, modes.linearisation)
    if not np.isfinite(search.solution.value[0]):
        raise no_estimate(search.solution, design)
    flat = problem.basis.covariances.flat(search.optimum, problem.resolutions)
    estimates = _estimates(search.solution, search.optimum.converged, response)
    return GeneralisedFit(design, problem, response.y, estimates, control, False, flat, response, nAGQ, search=search)


def laplace_problem(design: Design, family: Family, nAGQ: int, response: Response) -> LaplaceProblem:
    points = whole_number("nAGQ", nAGQ, 0) if design.terms else 0
    if points > limits.QUADRATURE_POINTS:
        raise ArgumentError(
            f"nAGQ is {points}; the limit is {limits.QUADRATURE_POINTS}, and 25 is nearly always exact."
        )
    if points > 1 and [len(term.columns) for term in design.terms] != [1]:
        raise ArgumentError(f"nAGQ={points} needs a single scalar term such as (1 | g). Use nAGQ=1 for this model.")
    # A link such as the identity carries the response's units.
    near = family.start(response.y, response.weights)
    spread = 1.0 if isinstance(family, binomial) else np.std(family.link.link((near + near.mean()) / 2))
    basis = checks.conditioned(design, unit=float(spread) if spread > 0 else 1.0)
    return LaplaceProblem(Rows(basis, family, response.weights, design.offset), points, response.y)


def stated_generalised(
    design: Design, family: Family, nAGQ: int, beta: Floats, roots: tuple[Floats, ...], dispersion: float
) -> GeneralisedFit:
    """A model with given parameters, to simulate from. `beta` covers all of the design's columns."""
    weights = np.ones(design.n) if design.weights is None else design.weights
    trials = np.round(design.response.columns.sum(axis=0)) if isinstance(design.response, Matrix) else None
    eta = beta @ design.columns + (0 if design.offset is None else design.offset)
    mean, rng = family.link.mean(eta)[None], np.random.default_rng(0)
    y = family.draw(mean, weights if trials is None else trials, dispersion, rng)[0]  # sets the scale
    response = Response(y, weights if trials is None else weights * trials, trials)
    problem = laplace_problem(design, family, nAGQ, response)
    basis, kept = problem.basis, problem.basis.aliases @ beta
    conditioned_beta = np.linalg.solve(basis.to_coefficients, kept)[None]
    params = problem.joined(
        basis.params_from([root @ root.mT for root in roots]), conditioned_beta, np.array([[dispersion]])
    )
    sigma = np.sqrt([dispersion if family.has_sigma else 1.0])
    estimates = Estimates(params, kept[None], roots, sigma, np.array([np.nan]), np.array([True]))
    return GeneralisedFit(design, problem, y, estimates, FitControl(), False, (False,) * len(roots), response, nAGQ)


def _estimates(solution: LaplaceSolution, converged: Bools, response: Response) -> Estimates:
    basis = solution.basis
    criterion = solution.value - 2 * response.constant(solution.problem.rows.family, solution.y)
    beta = solution.coefficients @ basis.to_coefficients.T
    roots = tuple(basis.term_roots(solution.params))
    return Estimates(solution.params, beta, roots, solution.sigma, criterion, converged & np.isfinite(criterion))
