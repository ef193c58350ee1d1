"""Linear models whose residuals are correlated or have unequal SDs: `gls`, `mmrm`, and `lmer` with their arguments."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.design.design import Design
from lmerpy.design.residual_forms import Residuals, residuals_for
from lmerpy.errors import ArgumentError, DataError, LimitError, LmerpyWarning, flag
from lmerpy.families.links import LINKS
from lmerpy.models.control import FitControl, as_control
from lmerpy.models.estimates import Estimates, stated_estimates
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.linear import (
    LinearFit,
    check_groups_leave_residual,
    check_residual,
    checked_response,
    fit_linear,
    linear_estimates,
    linear_problem,
    reduced_responses,
)
from lmerpy.models.parameters import Parameter, parameter_values
from lmerpy.models.residual_notes import residual_notes, vanishing_sd_message
from lmerpy.models.residual_parameters import ResidualParameters, residual_rows
from lmerpy.models.theta import params_from_start
from lmerpy.numerics.correlated import (
    CorrelatedLandscape,
    CorrelatedProblem,
    CorrelatedSolution,
    layout_for,
    unprofiled,
)
from lmerpy.numerics.correlated_curvature import curvature_of
from lmerpy.numerics.curvature import Curvature
from lmerpy.numerics.linear import LinearSolution
from lmerpy.numerics.newton import Evaluation
from lmerpy.numerics.optima import Search

_LARGEST_LOG = 200  # of sigma over a typical SD; the square of much more would overflow


@dataclass(frozen=True, eq=False, repr=False)
class CorrelatedFit(LinearFit):
    """`estimates.sigma` is the SD of a row whose dispersion columns are zero; the numerics hold a typical SD."""

    problem: CorrelatedProblem

    @property
    def fitter(self) -> str:
        return _fitter(self.design)

    @property
    def title(self) -> str:
        kinds = {
            "gls": "Generalised least squares",
            "mmrm": "Model for repeated measures",
            "lmer": "Linear mixed model",
        }
        return f"{kinds[self.fitter]} fit by {'REML' if self.reml else 'maximum likelihood'}"

    @cached_property
    def residual(self) -> ResidualParameters:
        return residual_parameters(self.design, self.problem)

    @cached_property
    def parameters(self) -> list[Parameter]:
        table = super().parameters
        identity = LINKS["identity"]
        own = []
        for place, name in enumerate(self.residual.correlation_names):
            own.append(Parameter(f"cor_{name}", "residual", "", identity, place))
        for place, name in enumerate(self.residual.dispersion_names):
            own.append(Parameter(f"disp_{name}", "residual", "disp", identity, place))
        variances = len(table) - self.basis.p
        return [*table[:variances], *own, *table[variances:]]

    def parameter_values(self, estimates: Estimates) -> Floats:
        is_own = np.array([parameter.kind == "residual" for parameter in self.parameters])
        others = [parameter for parameter in self.parameters if parameter.kind != "residual"]
        values = np.empty((len(estimates.beta), len(is_own)))
        values[:, ~is_own] = parameter_values(self.design, others, estimates)
        params = estimates.params
        values[:, is_own] = np.hstack([self.residual.correlations(params), self.residual.coefficients(params)])
        return values

    @property
    def npar(self) -> int:
        return super().npar + len(self.residual.shown) + len(self.residual.dispersion.kept)

    @property
    def takes_t_tests(self) -> bool:
        return False

    @property
    def effects_unit(self) -> float:
        return float(self.estimates.sigma[0] * np.exp(-self.residual.log_sigma_ratio(self.estimates.params)[0]))

    @property
    def reported_unit(self) -> float:
        return float(self.estimates.sigma[0])

    @property
    def params_of_R(self) -> Floats:
        return self.estimates.params[:, self.problem.of_R]

    @property
    def relative_sds(self) -> Floats:
        sds = self.problem.layout.rows.sds(self.params_of_R)[0] * self.effects_unit / self.estimates.sigma[0]
        return sds / np.sqrt(self.prior_weights)

    @property
    def has_dispformula(self) -> bool:
        return bool(self.residual.dispersion_names) and self.fitter != "mmrm"

    @property
    def dispersion_names(self) -> list[str]:
        return ["(Intercept)", *self.residual.dispersion_names]

    @property
    def dispersion_coefficients(self) -> Floats:
        """(1 + r,): of the log SD, with the intercept first."""
        return np.append(np.log(self.estimates.sigma), self.residual.coefficients(self.estimates.params))

    @cached_property
    def dispersion_root(self) -> Floats:
        """R, where RR' is their covariance, from the observed information."""
        residual = self.residual
        root = self.curvature.directions[0].T @ self.curvature.observed_root[0]
        of_delta = root[residual.of_dispersion]
        # The typical SD follows the other parameters through the residual sum of squares, with an error of its own.
        of_intercept = self.solution.log_rss_gradient[0] @ root / 2 + residual.dispersion.to_log_sigma @ of_delta
        joint = np.pad(np.vstack([of_intercept, residual.dispersion.to_coefficients @ of_delta]), ((0, 0), (0, 1)))
        joint[0, -1] = np.sqrt(0.5 / self.solution.dof)
        return joint

    @cached_property
    def diagnoses(self) -> list[tuple[str, type[LmerpyWarning]]]:
        return residual_notes(self, self.residual)

    def _solution_at(self, params: Floats) -> LinearSolution:
        return CorrelatedSolution(self.problem, self.reduced(self.y[None]), params, self.reml)

    def curvature_of(self, solution: Any) -> Curvature:
        return curvature_of(solution)

    def fit_design(self, design: Design, **changes: Any) -> LikelihoodFit:
        old = self.design
        is_same = design.columns is old.columns and design.terms == old.terms and design.residuals is old.residuals
        return fit_with_residuals(design, **(self.arguments | changes), problem=self.problem if is_same else None)

    def searched(self, responses: Floats, start: Floats | None) -> Search[LinearSolution]:
        landscape = CorrelatedLandscape(self.problem, self.reduced(responses), self.reml, self.control)
        if start is None:
            return landscape.search_afresh()
        if start.shape[1] == self.problem.space.size:
            return landscape.search(start)
        of_R = self.params_of_R.copy()
        if len(self.residual.at_bounds(self.estimates.params)):  # where no slope would lead a search back
            of_R[0, : self.residual.correlation.size] = self.residual.correlation.starts[0]
        return landscape.search(np.hstack([start, np.repeat(of_R, len(start), axis=0)]))

    def _estimates_of(self, solution: LinearSolution, converged: Bools) -> Estimates:
        return _estimates(self.residual, solution, converged)

    def _unprofiled(self, response: Any, params: Floats) -> Evaluation:
        return unprofiled(self.problem, response, params)

    def stated(self, design: Design, beta: Floats, roots: tuple[Floats, ...], scalars: Floats) -> LikelihoodFit:
        """With this fit's correlation and ratios of SDs."""
        problem = correlated_problem(design)
        residual = residual_parameters(design, problem)
        delta, ratio = residual.dispersion.from_coefficients(self.residual.all_coefficients(self.estimates.params))
        of_Sigma = problem.basis.params_from([root @ root.mT / (scalars[0] * ratio) ** 2 for root in roots])
        params = np.hstack([of_Sigma, self.estimates.params[:, self.residual.of_correlation], delta[None]])
        kept = (problem.basis.aliases @ beta)[None]
        estimates = stated_estimates(params, kept, roots, scalars, scalars[None])
        flat = (False,) * len(roots)
        return CorrelatedFit(design, problem, beta @ design.columns, estimates, FitControl(), self.reml, flat)

    def draw(self, eta: Floats, sizes: Floats, rng: np.random.Generator) -> Floats:
        layout = self.problem.layout
        noise = layout.at(self.params_of_R).colour(rng.standard_normal((1, *eta.shape[1:])))[0]
        return eta[0] + layout.unsorted(noise) * (self.effects_unit / np.sqrt(sizes))

    def residuals_of(self, eta: Floats, kind: str | None) -> Floats:
        if kind != "normalized":
            return super().residuals_of(eta, kind)
        layout = self.problem.layout
        weighted = self.basis.weighted(self.y - eta[0])[None, None, layout.order]
        whitened = layout.unsorted(layout.at(self.params_of_R).whiten(weighted)[0, 0])
        return whitened * self.estimates.sigma[0] / self.effects_unit


def _fitter(design: Design) -> str:
    if design.terms:
        return "lmer"
    return "mmrm" if design.series is not None and design.series.structure.is_mmrm else "gls"


def correlated_problem(design: Design) -> CorrelatedProblem:
    layout = layout_for(residual_rows(design))
    try:
        independent = linear_problem(design)
    except LimitError as refusal:
        if len(design.groupings) < 2:
            raise
        instead = 'fit it by glmer(family="gaussian")' if design.series is None else "leave out correlation="
        raise LimitError(
            f"{refusal} Or {instead}: the iterative solver takes far larger crossed designs, but not with lmer's "
            "correlated or unequal residuals."
        ) from None
    return CorrelatedProblem(independent, layout, inflates_errors=_fitter(design) == "gls")


def residual_parameters(design: Design, problem: CorrelatedProblem) -> ResidualParameters:
    return ResidualParameters(design, problem.layout, problem.of_R.start)


def _estimates(residual: ResidualParameters, solution: LinearSolution, converged: Bools) -> Estimates:
    estimates = linear_estimates(solution, converged & solution.responses.vary)
    sigma = estimates.sigma * np.exp(residual.log_sigma_ratio(solution.params))
    return replace(estimates, sigma=sigma, scalars=sigma[:, None])


def fit_with_residuals(
    design: Design, REML: bool = True, control: Any = None, start: Any = None, problem: CorrelatedProblem | None = None
) -> LinearFit:
    """Any linear model. One that says nothing of its residuals is fitted from cross-products alone."""
    if design.residuals is None:
        return fit_linear(design, REML, control, start)
    reml = flag("REML", REML)
    control = as_control(control)
    if control.solver == "iterative":
        raise ArgumentError("Correlated or unequal residuals need the exact solver. Leave solver out of lmerControl().")
    y = checked_response(design, control)
    problem = problem or correlated_problem(design)
    responses = reduced_responses(design, problem, y[None])
    check_residual(design, problem, responses)
    given = None if start is None else params_from_start(problem, start)
    try:
        search = CorrelatedLandscape(problem, responses, reml, control).search_afresh(given)
    except np.linalg.LinAlgError:  # some rows' weights have grown without bound
        raise DataError(vanishing_sd_message(design, y)) from None
    check_groups_leave_residual(search.solution)
    residual = residual_parameters(design, problem)
    _check_sigma(residual, search.solution)
    flat = problem.basis.covariances.flat(search.optimum, problem.resolutions)
    estimates = _estimates(residual, search.solution, search.optimum.converged)
    return CorrelatedFit(design, problem, y, estimates, control, reml, flat, search=search)


def _check_sigma(residual: ResidualParameters, solution: LinearSolution) -> None:
    if not np.isfinite(solution.value[0]):
        raise DataError(
            "The residuals' correlation matrix is singular at every start, as when rows lie very close under "
            "corGaus(). Add nugget=True, or use corExp()."
        )
    if abs(residual.log_sigma_ratio(solution.params)[0]) > _LARGEST_LOG:
        raise DataError(
            "sigma is the residual SD where the variables of dispformula are zero, which is too far from the data to "
            "compute. Centre them, as in '~ scale(year)'."
        )


def updated_residuals(fit: LinearFit, changes: dict[str, Any]) -> Residuals | None:
    """What `update` fits. Any `correlation` and `dispformula` are taken out of `changes`."""
    old = fit.design.options.residuals or Residuals()
    if old.is_mmrm:
        return old
    new = residuals_for(changes.pop("correlation", old.correlation), changes.pop("dispformula", old.dispformula))
    return new or (Residuals() if fit.fitter == "gls" else None)
