"""Families in a file. The user's own are named, and recognised by their values when they are passed again."""

from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.numerics.families import FAMILIES, Family, as_family
from lmerpy.numerics.links import LINKS
from lmerpy.storage.archive import CodeNeededError, shaped
from lmerpy.storage.columns import Entry

_PROBES = np.array([[-1.5, -0.25, 0.25, 0.75, 2.0]])  # values of the linear predictor


def _values(family: Family) -> Floats:
    """The means at the probes, and the variances there at a dispersion of 1."""
    mean = family.link.mean(_PROBES)
    return np.append(mean, np.broadcast_to(family.variance(mean, np.ones((1, 1)))[0], mean.shape))


def encode_family(family: Family) -> Entry:
    entry: Entry = {"name": family.name, "link": family.link.name}
    if FAMILIES.get(family.name) is not type(family):
        return entry | {"own": "family", "values": _values(family).tolist()}
    if LINKS.get(family.link.name) != family.link:
        return entry | {"own": "link", "values": _values(family).tolist()}
    return entry | {"own": None, "theta": getattr(family, "theta", None)}


def decode_family(entry: Entry, given: Any) -> Family:
    name, link = entry["name"], entry["link"]
    if entry["own"] is None:
        shape = {} if entry["theta"] is None else {"theta": entry["theta"]}
        return FAMILIES[name](link=LINKS[link], **shape)
    own, example = (f"link {link!r}", f"{name}(link=...)") if entry["own"] == "link" else (f"family {name!r}", "...")
    if given is None:
        raise CodeNeededError(
            f"The fit uses your own {own}, and a file holds no code. Pass load(path, family={example})."
        )
    family = as_family(given)
    saved = shaped(entry["values"], 2 * _PROBES.size, what="the family")
    if (family.name, family.link.name) != (name, link) or not np.allclose(_values(family), saved, 1e-9, 0, True):
        raise CodeNeededError(
            f"family={family!r} gives other means or variances than the fit's {own}. Pass the one that it used."
        )
    return family
