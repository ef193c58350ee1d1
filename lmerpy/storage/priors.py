"""Priors in a file: as the user gave them, for `update`, and as they were used."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lmerpy.bayes.prior_choice import Choice, Priors, TermPrior
from lmerpy.bayes.priors import Decov, Lkj, Prior
from lmerpy.design.design import Design
from lmerpy.design.predictors import is_rate
from lmerpy.storage.archive import shaped
from lmerpy.storage.columns import Entry

_DISTRIBUTIONS = ("normal", "student_t", "cauchy", "exponential", "gamma", "lognormal", "uniform", "flat")


def encode_setting(given: Any) -> Any:
    """An argument of `stan_glmer`: a number, text, None, a prior, or a dict of them."""
    match given:
        case Prior():
            return {"prior": given.distribution, "parameters": dict(given.parameters), "autoscale": given.autoscale}
        case Decov():
            return {"decov": [given.regularization, given.concentration, given.shape, given.scale]}
        case Lkj():
            return {
                "lkj": given.regularization,
                "sd": encode_setting(given.sd),
                "else": encode_setting(given.otherwise),
            }
        case Mapping():
            return {"by name": [[name, encode_setting(prior)] for name, prior in given.items()]}
    return given


def decode_setting(entry: Any) -> Any:
    match entry:
        case {"prior": name, "parameters": parameters, "autoscale": autoscale} if name in _DISTRIBUTIONS:
            values = {
                key: tuple(map(float, value)) if np.ndim(value) else float(value) for key, value in parameters.items()
            }
            return Prior(name, values, bool(autoscale))
        case {"decov": values}:
            return Decov(*map(float, values))
        case {"lkj": regularization, "sd": sd, "else": otherwise}:
            return Lkj(float(regularization), decode_setting(sd), decode_setting(otherwise))
        case {"by name": pairs}:
            return {name: decode_setting(prior) for name, prior in pairs}
        case dict():
            raise ValueError("a prior is of no known kind")
    return entry


def _encode_choice(choice: Choice) -> Entry:
    return {"name": choice.name, "specified": encode_setting(choice.specified), "used": encode_setting(choice.used)}


def _decode_choice(entry: Entry) -> Choice:
    return Choice(str(entry["name"]), decode_setting(entry["specified"]), decode_setting(entry["used"]))


def encode_priors(priors: Priors) -> Entry:
    return {
        "coefficients": [*map(_encode_choice, priors.coefficients)],
        "centres": priors.centres,
        "auxiliary": priors.auxiliary and _encode_choice(priors.auxiliary),
        "scalars": [*map(_encode_choice, priors.scalars)],
        "correlation": [*map(_encode_choice, priors.correlation)],
        "terms": [
            {
                "lkj": term.regularization,
                "decov": encode_setting(term.decov),
                "sds": [*map(_encode_choice, term.sds)],
                "shapes": [*map(_encode_choice, term.shapes)],
            }
            for term in priors.terms
        ],
    }


def decode_priors(entry: Entry, design: Design) -> Priors:
    rates = sum(map(is_rate, design.terms))  # whose intercepts have no prior of their own
    if (len(entry["coefficients"]) + rates, len(entry["terms"])) != (len(design.columns), len(design.terms)):
        raise ValueError("its priors do not match its parameters")
    return Priors(
        tuple(map(_decode_choice, entry["coefficients"])),
        entry["auxiliary"] and _decode_choice(entry["auxiliary"]),
        tuple(
            TermPrior(
                float(term["lkj"]),
                decode_setting(term["decov"]),
                tuple(map(_decode_choice, term["sds"])),
                tuple(map(_decode_choice, term.get("shapes", ()))),
            )
            for term in entry["terms"]
        ),
        shaped(entry["centres"], len(design.columns), what="the vector of centres"),
        tuple(map(_decode_choice, entry.get("scalars", ()))),
        tuple(map(_decode_choice, entry.get("correlation", ()))),
    )
