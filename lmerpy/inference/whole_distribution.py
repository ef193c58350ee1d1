"""Nakagawa's partition of variance where the mean also depends on a zero part, truncation or further formulas.

All three parts are on the scale of the link, applied to the mean of the whole distribution. With one formula that
predicts the mean, they are the usual ones.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.design import Design
from lmerpy.design.replay import fitted_matrices
from lmerpy.errors import ArgumentError
from lmerpy.families.family import Family
from lmerpy.inference.differences import central_slopes
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.predictions import drawing_weights, fitted_predictors, linear_predictors


def is_needed(fit: GeneralisedFit | BayesFit) -> bool:
    family = fit.family
    is_plain = len(family.predicted) == 1 and type(family).expectation is Family.expectation
    return not (family.is_ordinal or (is_plain and family.first_is_mean))


def check_link(fit: GeneralisedFit | BayesFit) -> None:
    family = fit.family
    if family.circular or fit.design.formula.curve or family.link != family.link_of(family.first):
        raise ArgumentError(
            f"The partition of variance needs a family whose formulas predict the mean through a link, which "
            f"{family!r} is not. Compare models by {'loo' if isinstance(fit, BayesFit) else 'AIC'}()."
        )


def linked_means(
    family: Family, values: Callable[[Floats], Mapping[str, Floats]], eta: Floats, units: Floats
) -> tuple[Floats, Floats]:
    """The link of the mean (...), and its slopes (K, ...) in the predictors `eta` (K, ...), which have `units` (K,)."""

    def linked(at: Floats) -> Floats:
        return family.link.link(family.expectation(**values(at)))

    return linked(eta), central_slopes(lambda moved: linked(np.array(moved)), list(eta), units)


def row_variances(family: Family, values: Mapping[str, Floats], sizes: Floats) -> Floats:
    """The variance of each row about its mean, on the link's scale."""
    mean = family.expectation(**values)
    variance = family.variance(**family.with_size(values, sizes))
    if family.link.name == "log":  # the lognormal approximation
        return np.log1p(variance / mean**2)
    return variance / family.link.slopes(family.link.link(mean))[0] ** 2  # the delta method


def fixed_part(fit: GeneralisedFit) -> tuple[Floats, Design]:
    """Each row's linked mean (n,) at the fixed effects, and a design whose terms give what their effects add to it."""
    check_link(fit)
    design = fit.design
    rows = fitted_matrices(design, [])
    eta = linear_predictors(fit, rows, {})
    eta[0] -= rows.offset - np.mean(rows.offset)  # an offset explains nothing
    means, slopes = linked_means(fit.family, fit.values, eta, fit.basis.units)
    terms = tuple(replace(term, columns=term.columns * slopes[term.predictors]) for term in design.terms)
    return means, replace(design, terms=terms)


def distribution_variance(fit: GeneralisedFit) -> float:
    """The mean of `row_variances`, with the first parameter at its average and the others as each row has them."""
    family = fit.family
    values = fit.values(fitted_predictors(fit))
    values[family.first] = np.full(fit.design.n, values[family.first].mean())
    return float(np.mean(row_variances(family, values, drawing_weights(fit))))
