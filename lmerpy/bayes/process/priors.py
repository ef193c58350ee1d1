"""The priors of a process model: for each parameter's coefficients as for an ordinary model's, in its own units."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes import prior_choice as choice
from lmerpy.bayes.prior_choice import DEFAULT, DEFAULT_SCALE, Choice, Priors, TermPrior
from lmerpy.bayes.priors import exponential, gamma, lkj, normal
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.predictors import is_rate
from lmerpy.errors import ArgumentError
from lmerpy.families.density import Density
from lmerpy.families.family import Family

_SHAPES = {"a": gamma(4, 1), "b": gamma(1, 0.2)}  # Lisi (2018)
_COVARIANCE = lkj(1, sd=exponential(1, autoscale=True))


def choose_process_priors(design: Design, y: Floats, density: Density, given: Mapping[str, Any]) -> Priors:
    """`given` holds the arguments of `stan_glmer`. A rate's intercept follows from its shapes, and so has no prior."""
    family = density.family
    units = density.units(y)
    coefficients, centres = _coefficients(design, family, density.typical(y), units, given)
    normal_terms = replace(design, terms=tuple(term for term in design.terms if not is_rate(term)))
    if not normal_terms.terms:
        choice.refuse_unused("prior_covariance", given, "The model has no normal group effects")
    priors = choice.term_priors(normal_terms, given["prior_covariance"], 1.0, _COVARIANCE)
    terms = [_in_units(prior, term, units) for prior, term in zip(priors, normal_terms.terms, strict=True)]
    return Priors(tuple(coefficients), None, (*terms, *_rates(family, given)), centres)


def _coefficients(
    design: Design, family: Family, typical: Floats, units: Floats, given: Mapping[str, Any]
) -> tuple[list[Choice], Floats]:
    """The priors of all predictors' coefficients, and the centres (p,) at which the intercepts have theirs."""
    parameters = [name for name in family.predicted if name not in family.rates]
    predictors = dict(zip(parameters, design.predictors, strict=False))
    with_intercept = [name for name, predictor in predictors.items() if predictor.fixed.terms.intercept]
    slopes = {}  # each parameter's columns other than the intercept
    for name, predictor in predictors.items():
        start = predictor.columns.start + (1 if name in with_intercept else 0)
        slopes[name] = slice(start, predictor.columns.stop)
    labels = {name: design.fixed.names[columns] for name, columns in slopes.items()}
    all_labels = [label for own in labels.values() for label in own]
    known = [name for name in parameters if labels[name]] + all_labels
    for_slopes = _by_parameter("prior", given, family.first, known)
    for_intercepts = _by_parameter("prior_intercept", given, family.first, with_intercept)

    choices = []
    centres = np.zeros(len(design.columns))
    for name, location, unit in zip(parameters, typical, units, strict=False):
        columns = design.columns[slopes[name]]
        if name in with_intercept:
            default = normal(location, DEFAULT_SCALE, autoscale=True)
            prior = choice.single(f"prior_intercept[{name!r}]", for_intercepts.get(name, DEFAULT), default)
            choices.append(choice.in_units(design.fixed.names[predictors[name].columns.start], prior, unit))
            if given["center_intercept"]:
                centres[slopes[name]] = columns.mean(axis=1)
        shared = for_slopes.get(name, DEFAULT)
        if name in all_labels and isinstance(given["prior"], Mapping):
            shared = DEFAULT  # a coefficient has the better claim to the name
        priors = choice.by_name(f"prior[{name!r}]", shared, labels[name], normal(0, DEFAULT_SCALE, autoscale=True))
        for label, prior, column in zip(labels[name], priors, columns, strict=True):
            prior = choice.single(f"prior[{label!r}]", for_slopes.get(label, DEFAULT), prior)
            choices.append(choice.in_units(label, prior, unit / choice.spread(column)))
    return choices, centres


def _by_parameter(argument: str, given: Mapping[str, Any], first: str, known: list[str]) -> Mapping[str, Any]:
    """A prior that is not in a dict is for the first parameter, as in brms."""
    if isinstance(given[argument], Mapping):
        choice.check_names(argument, given[argument], known)
        return given[argument]
    if first not in known:
        choice.refuse_unused(argument, given, f"The model's formula has no such coefficient for {first}")
    return {first: given[argument]}


def _in_units(prior: TermPrior, term: RandomTerm, units: Floats) -> TermPrior:
    own = units[term.predictors] / [choice.spread(column) for column in term.columns]
    if len(prior.sds) <= 1:
        own = own.mean(keepdims=True)
    sds = (choice.in_units(sd.name, sd.specified, unit) for sd, unit in zip(prior.sds, own, strict=False))
    return replace(prior, sds=tuple(sds))


def _rates(family: Family, given: Mapping[str, Any]) -> list[TermPrior]:
    names = [f"{name}_{shape}" for name in family.rates for shape in _SHAPES]
    chosen = given["prior_aux"]
    if not names:
        reason = f"No parameter of {family!r} comes from a beta distribution"
        if len(family.predicted) > 1:
            example = f"prior_intercept={{{family.predicted[1]!r}: normal(0, 1)}}"
            reason += f" (the others take a prior on their link's scale, as in {example})"
        choice.refuse_unused("prior_aux", given, reason)
    if not isinstance(chosen, Mapping):
        chosen = dict.fromkeys(names, chosen)
    choice.check_names("prior_aux", chosen, names)
    priors = [choice.single(f"prior_aux[{name!r}]", chosen.get(name, DEFAULT), _SHAPES[name[-1]]) for name in names]
    if any(prior.distribution == "flat" for prior in priors):
        raise ArgumentError("A flat prior on a beta's shapes leaves the posterior improper. Use one such as gamma().")
    shapes = [choice.positive(choice.in_units(name, prior, 1.0)) for name, prior in zip(names, priors, strict=True)]
    return [TermPrior(1.0, None, shapes=pair) for pair in zip(shapes[::2], shapes[1::2], strict=True)]
