"""The centring of a nonlinear mean's effects, from the linear model that is tangent to it at the likelihood's maximum.

A curve's parameters stand in for each other, so a group's effect on one must move with the coefficients of all.
"""

from collections.abc import Sequence
from dataclasses import replace

from lmerpy.bayes.centring import Centring, Working
from lmerpy.bayes.fit import Specification
from lmerpy.bayes.guess import LENIENT
from lmerpy.bayes.roots import GroupedTerms
from lmerpy.errors import DataError
from lmerpy.families.curves import mean_program
from lmerpy.models.generalised import fit_generalised
from lmerpy.models.predictions import fitted_predictors
from lmerpy.numerics.newton import PATIENCE


def tangent_centring(specification: Specification, factors: Sequence[GroupedTerms]) -> Centring | None:
    """None if the likelihood has no ordinary maximum, as when only the priors determine the curve."""
    design = specification.design
    curve = design.formula.curve
    assert curve is not None
    try:
        fit = fit_generalised(
            design, specification.family, control=replace(LENIENT, maxiter=2 * PATIENCE), expected=True
        )
    except DataError:
        return None
    if not fit.estimates.converged[0] or fit.diagnoses:
        return None
    inputs = fitted_predictors(fit)
    evaluated = mean_program(curve, True).elementwise(*inputs)
    mean = evaluated[0]
    slopes = evaluated[1:]
    response = fit.y - mean + (slopes * inputs[: len(slopes)]).sum(axis=0)
    working = Working(fit.prior_weights / fit.estimates.sigma[0] ** 2, response, fit.estimates.covariances)
    terms = tuple(replace(term, columns=term.columns * slopes[term.predictors]) for term in design.terms)
    columns = specification.centred_columns * slopes[design.fixed.predictors]
    return Centring.of(replace(design, terms=terms), factors, columns, working)
