"""The priors of a process model: for each parameter's coefficients as for an ordinary model's, in its own units."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes import prior_choice as choice
from lmerpy.bayes.prior_choice import DEFAULT, Choice, Priors, TermPrior
from lmerpy.bayes.priors import exponential, gamma, lkj, normal
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.predictors import Stack, is_rate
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
    fixed, parameters = design.fixed, [name for name in family.predicted if name not in family.rates]
    assert isinstance(fixed, Stack)
    layouts = dict(zip(parameters, fixed.parts, strict=False))
    places = {name: np.flatnonzero(fixed.predictors == owner) for owner, name in enumerate(parameters)}
    slopes = {name: [fixed.names[at] for at in own[layouts[name].terms.intercept :]] for name, own in places.items()}
    with_intercept = [name for name in parameters if layouts[name].terms.intercept]
    known = [each for name, own in slopes.items() if own for each in (name, *own)]
    for_slopes = _by_parameter("prior", given, parameters[0], known)
    for_intercepts = _by_parameter("prior_intercept", given, parameters[0], with_intercept)

    choices, centres = [], np.zeros(len(design.columns))
    for (name, own), location, unit in zip(places.items(), typical, units, strict=False):
        if name in with_intercept:
            default = normal(location, 2.5, autoscale=True)
            prior = choice.single(f"prior_intercept[{name!r}]", for_intercepts.get(name, DEFAULT), default)
            choices.append(choice.in_units(fixed.names[own[0]], prior, unit))
            own = own[1:]
            centres[own] = design.columns[own].mean(axis=1) * given["center_intercept"]
        is_coefficient = any(name in each for each in slopes.values())  # which then has the better claim to the name
        shared = DEFAULT if is_coefficient and isinstance(given["prior"], Mapping) else for_slopes.get(name, DEFAULT)
        priors = choice.by_name(f"prior[{name!r}]", shared, slopes[name], normal(0, 2.5, autoscale=True))
        for label, prior, column in zip(slopes[name], priors, design.columns[own], strict=True):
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
    own = own if len(prior.sds) > 1 else own.mean(keepdims=True)
    sds = (choice.in_units(sd.name, sd.specified, unit) for sd, unit in zip(prior.sds, own, strict=False))
    return replace(prior, sds=tuple(sds))


def _rates(family: Family, given: Mapping[str, Any]) -> list[TermPrior]:
    names, chosen = [f"{name}_{shape}" for name in family.rates for shape in _SHAPES], given["prior_aux"]
    if not names:
        choice.refuse_unused("prior_aux", given, f"No parameter of {family!r} comes from a beta distribution")
    if not isinstance(chosen, Mapping):
        chosen = dict.fromkeys(names, chosen)
    choice.check_names("prior_aux", chosen, names)
    priors = [choice.single(f"prior_aux[{name!r}]", chosen.get(name, DEFAULT), _SHAPES[name[-1]]) for name in names]
    if any(prior.distribution == "flat" for prior in priors):
        raise ArgumentError("A flat prior on a beta's shapes leaves the posterior improper. Use one such as gamma().")
    shapes = [choice.positive(choice.in_units(name, prior, 1.0)) for name, prior in zip(names, priors, strict=True)]
    return [TermPrior(1.0, None, shapes=pair) for pair in zip(shapes[::2], shapes[1::2], strict=True)]
