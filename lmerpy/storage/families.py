"""Families in a file. The user's own are named, and recognised by their values when they are passed again."""

from typing import Any

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError
from lmerpy.families.cumulative import cumulative
from lmerpy.families.density import Density
from lmerpy.families.family import Family
from lmerpy.families.links import LINKS
from lmerpy.families.lookup import FAMILIES, as_family
from lmerpy.families.nonlinear import nonlinear
from lmerpy.families.thresholds import CategoryThresholds
from lmerpy.families.wrappers import Dispersed, Wrapper, ZeroInflated, truncated
from lmerpy.storage import version1_families
from lmerpy.storage.archive import CodeNeededError, shaped
from lmerpy.storage.columns import Entry
from lmerpy.storage.labels import decode_label, encode_label

_PROBES = np.array([-1.5, -0.25, 0.25, 0.75, 2.0])  # values of every predictor and scalar, on the scale of its link
_WRAPPERS = {"zi": ZeroInflated, "disp": Dispersed}  # by the parameter that each adds
_BUILT_IN = {**FAMILIES, nonlinear.__name__: nonlinear}
_RESPONSES = np.array([0.0, 0.5, 1.0, 1.0, 3.0])


def _at_probes(family: Family) -> dict[str, Floats]:
    values = family.values([_PROBES] * (len(family.predicted) + len(family.scalars)))
    ones = np.ones(len(_PROBES))
    responses = np.minimum(_RESPONSES, 1).round() if family.has_trials else _RESPONSES
    return {"means": family.mean(**values), "log_densities": Density(family, ones, ones).at_values(responses, values)}


def _arguments(family: Family) -> dict[str, Any]:
    return {name: encode_label(value) for name, value in family.arguments.items()}


def encode_family(family: Family) -> Entry:
    if isinstance(family, truncated):
        return {"wrapper": "truncated", "base": encode_family(family.base)}
    if isinstance(family, Wrapper):
        (parameter,) = set(family.links) - set(family.base.links)
        return {"wrapper": parameter, "formula": family.formulas[parameter], "base": encode_family(family.base)}
    own = None
    if type(family) is not _BUILT_IN.get(family.name):
        own = "family"
    elif LINKS.get(family.link.name) != family.link:
        own = "link"
    probes = {what: values.tolist() for what, values in _at_probes(family).items()} if own else {}
    thresholds = family.thresholds
    return {
        "name": family.name,
        "link": family.link.name,
        "arguments": _arguments(family),
        "own": own,
        "probes": probes,
        "categories": thresholds and {"labels": list(thresholds.labels), "scores": thresholds.scores},
    }


def _decode_wrapper(entry: Entry, given: Any) -> Family:
    inner = given.base if isinstance(given, Wrapper) else given
    base = decode_family(entry["base"], inner)
    if entry["wrapper"] == "truncated":
        return truncated(base)
    return _WRAPPERS[entry["wrapper"]](base, entry["formula"])


def decode_family(entry: Entry, given: Any) -> Family:
    if "wrapper" in entry:
        return _decode_wrapper(entry, given)
    arguments = {name: decode_label(value) for name, value in (entry["arguments"] or {}).items()}
    if entry["own"] is None:
        return _with_categories(_BUILT_IN[entry["name"]](**arguments), entry)
    own = f"family {entry['name']!r}" if entry["own"] == "family" else f"link {entry['link']!r}"
    if given is None:
        example = "..." if entry["own"] == "family" else f"{entry['name']}(link=...)"
        raise CodeNeededError(
            f"The fit uses your own {own}, and a file holds no code. Pass load(path, family={example})."
        )
    try:
        is_bare = isinstance(given, type) and issubclass(given, Family)
        family = given(**arguments) if is_bare else as_family(given)
        if entry["arguments"] is None:
            family = version1_families.with_one_predictor(family)
    except ArgumentError as error:
        raise CodeNeededError(str(error)) from None
    if not _is_alike(family, entry):
        formulas = f" with {arguments}" if arguments else ""
        raise CodeNeededError(f"family={family!r} differs from the fit's {own}{formulas}. Pass the one that it used.")
    return family


def _with_categories(family: Family, entry: Entry) -> Family:
    if not isinstance(family, cumulative):
        return family
    labels = tuple(map(str, entry["categories"]["labels"]))
    scores = shaped(entry["categories"]["scores"], len(labels), what="the categories' scores")
    if not (2 <= len(labels) == len(set(labels)) <= limits.CATEGORIES and np.all(np.diff(scores) > 0)):
        raise ValueError("its categories are not those of a scale")
    return family.with_thresholds(CategoryThresholds(family.threshold, labels, scores))


def _is_alike(family: Family, entry: Entry) -> bool:
    """The `arguments` are None for a family of version 1 that had no formulas."""
    if (family.name.casefold(), family.link.name) != (entry["name"].casefold(), entry["link"]):
        return False
    if entry["arguments"] is not None and entry["arguments"] != _arguments(family):
        return False
    found = _at_probes(family)
    return all(
        np.allclose(found[what], shaped(saved, len(_PROBES), what="the family"), 1e-9, 1e-12, equal_nan=True)
        for what, saved in entry["probes"].items()
    )
