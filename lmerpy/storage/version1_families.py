"""Version 1 had two kinds of family: those with formulas, and those with a mean and at most one dispersion."""

from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError
from lmerpy.families.density import Density
from lmerpy.families.family import Family
from lmerpy.families.lookup import FAMILIES
from lmerpy.storage.labels import encode_label

_POWERS = (0.5, 1.0, -1.0, -0.5)  # of the dispersion: an SD, a variance, a shape or precision, and its root


def migrate_model(model: dict[str, Any], kind: str) -> None:
    old = model["family"]
    values = old.get("values", [])
    half = len(values) // 2
    probes = {"means": values[:half]} if values else {}
    arguments: dict[str, Any] | None
    if old.get("arguments") is not None:
        arguments = dict(old["arguments"])
        if values and "lapse" not in arguments:  # a psychometric function was probed outside its range
            probes["log_densities"] = values[half:]
    elif old["own"] is None:
        arguments = {"link": encode_label(old["link"])}
        if old["theta"] is not None:
            arguments["theta"] = encode_label(old["theta"])
    else:
        arguments = None
    model["family"] = {"name": old["name"], "link": old["link"], "arguments": arguments, "own": old["own"]}
    model["family"]["probes"] = probes
    if kind == "generalised":
        model["expected_information"] = True
        model["scalars"] = None  # `scalars_from` finds them, once the family is known


def with_one_predictor(family: Family) -> Family:
    """A rewritten family whose further parameter, if it has one, is a plain number as the dispersion was."""
    plain = family.given(**{name: None for name, formula in family.formulas.items() if formula == "~ 1"})
    if len(plain.predicted) > 1 or len(plain.scalars) > 1:
        raise ArgumentError(
            f"The saved family had a mean and at most one dispersion, but {family!r} estimates more. "
            "Give its other parameters the numbers that they had."
        )
    return plain


def scalars_from(dispersion: float, density: Density, y: Floats, eta: Floats) -> dict[str, float]:
    """The family's further parameter, given the fitted predictor `eta` (n,).

    A rewritten family may hold the dispersion in any of the usual ways. The saved one was the likeliest.
    """
    family = density.family
    if not family.scalars:
        return {}
    (name,) = family.scalars
    if family.has_sigma or family.name in FAMILIES:
        return {name: dispersion**0.5 if family.has_sigma else 1 / dispersion}
    candidates = dispersion ** np.array(_POWERS)
    linked = family.link_of(name).link(candidates)[:, None]
    heights = density.varying(y[None], eta[None, None], linked).sum(axis=1)
    return {name: float(candidates[np.nanargmax(heights)])}
