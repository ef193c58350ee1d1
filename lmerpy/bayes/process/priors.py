"""The priors of a process model: for each parameter's coefficients as for an ordinary model's, in its own units."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes import prior_choice as choice
from lmerpy.bayes.auxiliary import range_of
from lmerpy.bayes.prior_choice import DEFAULT, DEFAULT_SCALE, Choice, Priors, TermPrior
from lmerpy.bayes.priors import exponential, gamma, lkj, lognormal, normal, uniform
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.predictors import is_rate
from lmerpy.errors import ArgumentError, listing
from lmerpy.families.density import Density
from lmerpy.families.family import Family

_SHAPES = {"a": gamma(4, 1), "b": gamma(1, 0.2)}  # Lisi (2018)
_SD_OF_LOG_GAPS = 1.0  # a gap between thresholds is in units of the latent SD, and so less uncertain than a scale
_SLACK = 1e-3  # a link may stop just short of the ends of its range
_COVARIANCE = lkj(1, sd=exponential(1, autoscale=True))


def choose_process_priors(design: Design, y: Floats, density: Density, given: Mapping[str, Any]) -> Priors:
    """`given` holds the arguments of `stan_glmer`. A rate's intercept follows from its shapes, and so has no prior."""
    family = density.family
    units = density.units(y)
    typical = density.typical(y)
    if design.offset is not None:
        typical[0] -= design.offset.mean()
    coefficients, centres = _coefficients(design, family, typical, units, given)
    normal_terms = replace(design, terms=tuple(term for term in design.terms if not is_rate(term)))
    if not normal_terms.terms:
        choice.refuse_unused("prior_covariance", given, "The model has no normal group effects")
    priors = choice.term_priors(normal_terms, given["prior_covariance"], 1.0, _COVARIANCE)
    terms = [_in_units(prior, term, units) for prior, term in zip(priors, normal_terms.terms, strict=True)]
    chosen = _auxiliary_priors(family, given)
    return Priors(tuple(coefficients), None, (*terms, *_rates(family, chosen)), centres, _scalars(family, y, chosen))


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


def _shape_names(family: Family) -> list[str]:
    return [f"{name}_{shape}" for name in family.rates for shape in _SHAPES]


def _auxiliary_priors(family: Family, given: Mapping[str, Any]) -> Mapping[str, Any]:
    """`prior_aux` by name. One prior is for all parameters of one kind: a family's only scalar, gaps, or shapes."""
    names = [*family.scalars, *_shape_names(family)]
    chosen = given["prior_aux"]
    if not names:
        reason = f"No parameter of {family!r} is a single number or comes from a beta distribution"
        choice.refuse_unused("prior_aux", given, reason)
    if isinstance(chosen, Mapping):
        choice.check_names("prior_aux", chosen, names)
        return chosen
    if family.scalars and len(names) > 1 and not (family.is_ordinal or choice.is_default(chosen)):
        raise ArgumentError(
            f"prior_aux must say which of {listing(names)} it is for. Give a dict, as in {{{names[0]!r}: {chosen}}}."
        )
    return dict.fromkeys(names, chosen)


def _scalars(family: Family, y: Floats, chosen: Mapping[str, Any]) -> tuple[Choice, ...]:
    """By default, wide around the family's typical value, or else uniform over a bounded range."""
    typical = family.typical(y)
    ceilings = family.ceilings(y)
    choices = []
    for name in family.scalars:
        lower, upper = range_of(family, name)
        highest = ceilings.get(name, upper)
        if np.isfinite(highest):
            default = uniform(lower, highest)
        elif np.isfinite(lower):
            default = lognormal(np.log(typical[name]), _SD_OF_LOG_GAPS if family.is_ordinal else DEFAULT_SCALE)
        else:
            default = normal(typical[name], DEFAULT_SCALE * max(abs(typical[name]), 1))
        prior = choice.single(f"prior_aux[{name!r}]", chosen.get(name, DEFAULT), default)
        if np.isfinite(upper) and not lower - _SLACK <= prior.support[0] < prior.support[1] <= upper + _SLACK:
            raise ArgumentError(f"{name} lies between {lower:.3g} and {upper:.3g}. Give it a uniform() prior in there.")
        own = choice.in_units(name, prior, abs(typical[name]))
        choices.append(own if lower < 0 else choice.positive(own))
    return tuple(choices)


def _rates(family: Family, chosen: Mapping[str, Any]) -> list[TermPrior]:
    names = _shape_names(family)
    priors = [choice.single(f"prior_aux[{name!r}]", chosen.get(name, DEFAULT), _SHAPES[name[-1]]) for name in names]
    if any(prior.distribution == "flat" for prior in priors):
        raise ArgumentError("A flat prior on a beta's shapes leaves the posterior improper. Use one such as gamma().")
    shapes = [choice.positive(choice.in_units(name, prior, 1.0)) for name, prior in zip(names, priors, strict=True)]
    return [TermPrior(1.0, None, shapes=pair) for pair in zip(shapes[::2], shapes[1::2], strict=True)]
