"""Nakagawa's partition of variance where the mean also depends on a zero part, truncation or further formulas.

All three parts are on the scale of the link, applied to the mean of the whole distribution. With one formula that
predicts the mean, they are the usual ones.
"""

from dataclasses import replace

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.design.replay import fitted_matrices
from lmerpy.errors import ArgumentError
from lmerpy.families.family import Family
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.predictions import drawing_weights, fitted_predictors, linear_predictors

_STEP = 1e-5  # in a predictor's units


def is_needed(fit: GeneralisedFit) -> bool:
    family = fit.family
    is_plain = len(family.predicted) == 1 and type(family).expectation is Family.expectation
    return not (family.is_ordinal or (is_plain and family.first_is_mean))


def _linked_mean(fit: GeneralisedFit, eta: Floats) -> Floats:
    return fit.family.link.link(fit.family.expectation(**fit.values(eta)))


def fixed_part(fit: GeneralisedFit) -> tuple[Floats, Design]:
    """Each row's linked mean (n,) at the fixed effects, and a design whose terms give what their effects add to it."""
    family = fit.family
    if family.circular or fit.design.formula.curve or family.link != family.link_of(family.first):
        raise ArgumentError(
            f"The partition of variance needs a family whose formulas predict the mean through a link, which "
            f"{family!r} is not. Compare models by AIC()."
        )
    design = fit.design
    rows = fitted_matrices(design, [])
    eta = linear_predictors(fit, rows, {})
    eta[0] -= rows.offset - np.mean(rows.offset)  # an offset explains nothing
    steps = _STEP * np.diag(fit.basis.units)[..., None]
    changes = [_linked_mean(fit, eta + step) - _linked_mean(fit, eta - step) for step in steps]
    slopes = np.array(changes) / (2 * steps.sum(axis=1))
    terms = tuple(replace(term, columns=term.columns * slopes[term.predictors]) for term in design.terms)
    return _linked_mean(fit, eta), replace(design, terms=terms)


def distribution_variance(fit: GeneralisedFit) -> float:
    """With the first parameter at its average, and the others as each row has them."""
    family = fit.family
    values = fit.values(fitted_predictors(fit))
    values[family.first] = np.full(fit.design.n, values[family.first].mean())
    mean = family.expectation(**values)
    variance = family.variance(**family.with_size(values, drawing_weights(fit)))
    if family.link.name == "log":  # the lognormal approximation
        return float(np.mean(np.log1p(variance / mean**2)))
    return float(np.mean(variance / family.link.slopes(family.link.link(mean))[0] ** 2))  # the delta method
