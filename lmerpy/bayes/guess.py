"""A cheap fit that tells the sampler where to look. It changes no posterior, only the time to explore it."""

from dataclasses import dataclass, replace

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.auxiliary import auxiliary_of, has_residual_sd
from lmerpy.bayes.centring import Working
from lmerpy.bayes.correlation import scalars_for
from lmerpy.bayes.fit import Specification
from lmerpy.errors import LmerpyError
from lmerpy.families.classical import Classical
from lmerpy.models.control import FitControl
from lmerpy.models.correlated import CorrelatedFit, fit_with_residuals
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import fit_generalised
from lmerpy.models.laplace_setup import on_link_scales
from lmerpy.models.predictions import fitted_predictors

LENIENT = FitControl(check_nobs_vs_nlev="ignore", check_nobs_vs_nRE="ignore")  # priors identify such models
_LARGEST_SHAPE = 1e3  # of a negative binomial, whose estimate is infinite without overdispersion
_EXACT_FIT = 1e-10  # a residual SD, as a share of the response's
_LEAST_WEIGHT = 1e-10  # of a row, as a share of the largest
_LEAST_SD = 0.2  # of the effects, as a share of a row's; a singular fit's is zero


@dataclass(frozen=True, eq=False)
class Guess:
    beta: Floats  # (p,), for the centred columns
    errors: Floats  # (p,): the order of magnitude of their posterior SDs
    auxiliary: float
    effects_sd: float  # of what a term adds to the linear predictor
    working: Working | None = None
    rivals: tuple["Guess", ...] = ()  # from the likelihood's other optima
    scalars: tuple[float, ...] = ()  # of a family that has no auxiliary parameter
    correlation: tuple[float, ...] = ()  # the scalars behind that of the residuals


def first_guess(specification: Specification) -> Guess:
    if specification.prior_only:
        return _from_priors(specification)
    if specification.design.series is not None:
        return _from_correlated_fit(specification)
    if specification.parameterization == "marginal":  # whose own density is as quick to climb as lmer's
        return _from_least_squares(specification)
    try:
        fit = fit_generalised(specification.design, specification.family, nAGQ=0, control=LENIENT)
        rivals = tuple(_from_fit(specification, rival) for rival in fit.rivals)
        return replace(_from_fit(specification, fit), rivals=rivals)
    except LmerpyError:  # the likelihood has no maximum, as when all counts are zero
        return _from_least_squares(specification)


def _from_priors(specification: Specification) -> Guess:
    priors = specification.priors
    beta = np.array([choice.used.typical for choice in priors.coefficients])
    auxiliary = 1.0
    if priors.auxiliary and priors.auxiliary.used.typical:
        auxiliary = abs(priors.auxiliary.used.typical)
    errors = _errors(specification, np.zeros(specification.design.n))
    return Guess(beta, errors, auxiliary, auxiliary, correlation=mild_correlation(specification))


def mild_correlation(specification: Specification) -> tuple[float, ...]:
    scalars = scalars_for(specification.design)
    return tuple(scalars.values(scalars.correlation.starts[:1])[0])


def _from_correlated_fit(specification: Specification) -> Guess:
    design = specification.design
    rough = replace(_from_least_squares(specification), correlation=mild_correlation(specification))
    try:
        fit = fit_with_residuals(design, control=LENIENT)
    except LmerpyError:
        return rough
    assert isinstance(fit, CorrelatedFit)
    correlation = fit.residual.correlation
    params = fit.estimates.params[:, fit.residual.of_correlation]
    if len(fit.residual.at_bounds(fit.estimates.params)):
        params = correlation.starts[:1]
    # Correlated rows say less about their mean than as many independent ones.
    share = fit.residual.layout.at(params).solve(np.ones((1, 1, design.n))).mean()
    sigma = float(fit.estimates.sigma[0])
    weights = share * specification.response.weights / sigma**2
    working = Working(weights, specification.response.y - _offset(specification), fit.estimates.covariances)
    values = tuple(scalars_for(design).values(params)[0])
    return replace(rough, errors=_errors(specification, weights), auxiliary=sigma, working=working, correlation=values)


def least_squares(columns: Floats, target: Floats) -> Floats:
    """The coefficients (p,) of columns (p, n), which may be aliased and in any units."""
    lengths = np.maximum(np.linalg.norm(columns, axis=1), np.finfo(float).tiny)
    return np.linalg.lstsq(columns.T / lengths, target)[0] / lengths


def _from_least_squares(specification: Specification) -> Guess:
    family = specification.family
    response = specification.response
    assert isinstance(family, Classical)
    root_weights = np.sqrt(response.weights)
    eta = family.link.link(family.near(response.y, response.weights))
    target = (eta - _offset(specification)) * root_weights
    columns = specification.centred_columns * root_weights
    beta = least_squares(columns, target)
    sd = np.sqrt(np.mean((target - beta @ columns) ** 2))
    if np.ptp(eta) == 0:  # whose SD is rounding
        sd = 1.0
    elif not sd > _EXACT_FIT * target.std():
        sd = target.std() or 1.0
    auxiliary = sd if has_residual_sd(family) else 1.0
    return Guess(beta, _errors(specification, response.weights / sd**2), auxiliary, sd / 2 / root_weights.mean())


def _from_fit(specification: Specification, fit: LikelihoodFit) -> Guess:
    design = specification.design
    family = specification.family
    density = specification.density
    scalars = fit.estimates.scalars[0]
    if family.discrete:
        scalars = np.minimum(scalars, _LARGEST_SHAPE)
    eta = fitted_predictors(fit)[0]
    at_mode = (specification.response.y[None], eta[None, None], on_link_scales(family, scalars))
    score = density.run(density.programs.score, *at_mode)[1, 0]
    expected = density.run(density.programs.expected, *at_mode)[0, 0]
    if not np.isfinite([expected, score]).all() or not expected.any():
        return _from_least_squares(specification)
    weights = np.maximum(expected, _LEAST_WEIGHT * expected.max())
    without_offset = eta - _offset(specification)
    working = Working(weights, without_offset + score / weights, fit.estimates.covariances)

    beta = np.zeros(len(design.columns))
    beta[fit.basis.kept] = fit.beta
    row_sd = weights.mean() ** -0.5  # on the link's scale
    if family.discrete:
        row_sd = min(row_sd, 1.0)  # that of a separated fit can be anything
    effects_sd = max(float(np.std(without_offset - beta @ design.columns)), _LEAST_SD * row_sd)
    beta[:1] += beta @ specification.priors.centres
    described = auxiliary_of(family)
    auxiliary = float(scalars[0] ** described.power) if described else 1.0
    return Guess(beta, _errors(specification, weights), auxiliary, effects_sd, working)


def _offset(specification: Specification) -> Floats | float:
    offset = specification.design.offset
    return 0.0 if offset is None else offset


def _errors(specification: Specification, weights: Floats) -> Floats:
    scales = np.array([choice.used.parameters.get("scale", np.inf) for choice in specification.priors.coefficients])
    precisions = specification.centred_columns**2 @ weights + scales**-2
    return np.where(precisions > 0, precisions, 1) ** -0.5
