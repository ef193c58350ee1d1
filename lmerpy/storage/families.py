"""Families in a file. The user's own are named, and recognised by their values when they are passed again."""

from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.process.family import ProcessFamily
from lmerpy.bayes.stan import PROCESS_FAMILIES, any_family
from lmerpy.errors import ArgumentError
from lmerpy.numerics.families import FAMILIES, Family
from lmerpy.numerics.links import LINKS
from lmerpy.storage.archive import CodeNeededError, shaped
from lmerpy.storage.columns import Entry
from lmerpy.storage.labels import decode_label, encode_label

_PROBES = np.array([[-1.5, -0.25, 0.25, 0.75, 2.0]])  # values of the linear predictor
_RESPONSES = np.array([[0.0, 0.5, 1.0, 1.0, 3.0]])


def _values(family: Family | ProcessFamily) -> Floats:
    """The means at the probes, then the variances at a dispersion of 1, or a process family's log densities."""
    if isinstance(family, ProcessFamily):
        etas = np.array([_PROBES] * len(family.predicted))
        return np.append(family.mean(**family.values(etas)), family.log_density_at(_RESPONSES, etas))
    mean = family.link.mean(_PROBES)
    return np.append(mean, np.broadcast_to(family.variance(mean, np.ones((1, 1)))[0], mean.shape))


def _arguments(family: Family | ProcessFamily) -> list[list[Any]] | None:
    return [[k, encode_label(v)] for k, v in family.arguments.items()] if isinstance(family, ProcessFamily) else None


def encode_family(family: Family | ProcessFamily) -> Entry:
    entry: Entry = {"name": family.name, "link": family.link.name, "arguments": _arguments(family)}
    if type(family) not in (FAMILIES.get(family.name), PROCESS_FAMILIES.get(family.name)):
        return entry | {"own": "family", "values": _values(family).tolist()}
    if LINKS.get(family.link.name) != family.link:
        return entry | {"own": "link", "values": _values(family).tolist()}
    return entry | {"own": None, "theta": getattr(family, "theta", None)}


def decode_family(entry: Entry, given: Any) -> Family | ProcessFamily:
    name, link, pairs = entry["name"], entry["link"], entry.get("arguments")
    arguments = {key: decode_label(value) for key, value in pairs or ()}
    if entry["own"] is None and pairs is not None:
        return PROCESS_FAMILIES[name](**arguments)
    if entry["own"] is None:
        shape = {} if entry["theta"] is None else {"theta": entry["theta"]}
        return FAMILIES[name](link=LINKS[link], **shape)
    own, example = (f"link {link!r}", f"{name}(link=...)") if entry["own"] == "link" else (f"family {name!r}", "...")
    if given is None:
        raise CodeNeededError(
            f"The fit uses your own {own}, and a file holds no code. Pass load(path, family={example})."
        )
    try:
        is_bare = isinstance(given, type) and issubclass(given, ProcessFamily)
        family = given(**arguments) if is_bare else any_family(given)
    except ArgumentError as error:
        raise CodeNeededError(str(error)) from None
    is_alike = (family.name, family.link.name, _arguments(family)) == (name, link, pairs)
    saved = shaped(entry["values"], 2 * _PROBES.size, what="the family")
    if not (is_alike and np.allclose(_values(family), saved, 1e-9, 0, equal_nan=True)):
        formulas = f" with {arguments}" if arguments else ""
        raise CodeNeededError(f"family={family!r} differs from the fit's {own}{formulas}. Pass the one that it used.")
    return family
