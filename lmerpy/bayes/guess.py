"""A cheap fit that tells the sampler where to look. It changes no posterior, only the time to explore it."""

from dataclasses import dataclass, replace

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.auxiliary import auxiliary_of, has_residual_sd
from lmerpy.bayes.centring import Working
from lmerpy.bayes.fit import Specification
from lmerpy.errors import LmerpyError
from lmerpy.families.classical import Classical
from lmerpy.models.control import FitControl
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import fit_generalised, on_link_scales
from lmerpy.models.predictions import fitted_predictors

LENIENT = FitControl(check_nobs_vs_nlev="ignore", check_nobs_vs_nRE="ignore")  # priors identify such models
_LARGEST_SHAPE = 1e3  # of a negative binomial, whose estimate is infinite without overdispersion


@dataclass(frozen=True, eq=False)
class Guess:
    beta: Floats  # (p,), for the centred columns
    errors: Floats  # (p,): the order of magnitude of their posterior SDs
    auxiliary: float
    effects_sd: float  # of what a term adds to the linear predictor
    working: Working | None = None
    rivals: tuple["Guess", ...] = ()  # from the likelihood's other optima


def first_guess(specification: Specification) -> Guess:
    if specification.prior_only:
        return _from_priors(specification)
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
    auxiliary = abs(priors.auxiliary.used.typical) or 1.0 if priors.auxiliary else 1.0
    return Guess(beta, _errors(specification, np.zeros(specification.design.n)), auxiliary, auxiliary)


def _from_least_squares(specification: Specification) -> Guess:
    family, response, offset = specification.family, specification.response, specification.design.offset
    assert isinstance(family, Classical)
    target = family.link.link(family.near(response.y, response.weights)) - (0 if offset is None else offset)
    root_weights = np.sqrt(response.weights)
    columns, target = specification.centred_columns * root_weights, target * root_weights
    lengths = np.maximum(np.linalg.norm(columns, axis=1), np.finfo(float).tiny)
    beta = np.linalg.lstsq(columns.T / lengths, target)[0] / lengths
    sd = np.sqrt(np.mean((target - beta @ columns) ** 2))
    sd = sd if sd > 1e-10 * target.std() else target.std() or 1.0
    auxiliary = sd if has_residual_sd(family) else 1.0
    return Guess(beta, _errors(specification, response.weights / sd**2), auxiliary, sd / 2 / root_weights.mean())


def _from_fit(specification: Specification, fit: LikelihoodFit) -> Guess:
    design, family, response = specification.design, specification.family, specification.response
    scalars = np.minimum(fit.estimates.scalars[0], _LARGEST_SHAPE if family.discrete else np.inf)
    beta = np.zeros(len(design.columns))
    beta[fit.basis.kept] = fit.beta
    eta = fitted_predictors(fit)[0]
    offset = 0 if design.offset is None else design.offset
    density = specification.density
    at_mode = response.y[None], eta[None, None], on_link_scales(family, scalars)
    score = density.run(density.programs.score, *at_mode)[1, 0]
    expected = density.run(density.programs.expected, *at_mode)[0, 0]
    if not np.isfinite([expected, score]).all() or not expected.any():
        return _from_least_squares(specification)
    weights = np.maximum(expected, 1e-10 * expected.max())
    working = Working(weights, eta - offset + score / weights, fit.estimates.covariances)
    # A singular fit's SDs are zero; those of a separated one can be anything.
    least = 0.2 * min(weights.mean() ** -0.5, 1 if family.discrete else np.inf)
    effects_sd = max(float(np.std(eta - offset - beta @ design.columns)), least)
    beta[:1] += beta @ specification.priors.centres
    described = auxiliary_of(family)
    auxiliary = float(scalars[0] ** described.power) if described else 1.0
    return Guess(beta, _errors(specification, weights), auxiliary, effects_sd, working)


def _errors(specification: Specification, weights: Floats) -> Floats:
    scales = np.array([choice.used.parameters.get("scale", np.inf) for choice in specification.priors.coefficients])
    precisions = specification.centred_columns**2 @ weights + scales**-2
    return np.where(precisions > 0, precisions, 1) ** -0.5
