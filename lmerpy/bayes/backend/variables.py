"""Priors as Bambi states them. Those of one kind share one PyMC vector, which keeps the graph small."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import bambi as bmb
import numpy as np
import pymc as pm

from lmerpy.arrays import Floats
from lmerpy.bayes.backend.ops import data
from lmerpy.bayes.priors import Prior

_IN_PYMC = {
    "normal": ("Normal", {"location": "mu", "scale": "sigma"}),
    "student_t": ("StudentT", {"df": "nu", "location": "mu", "scale": "sigma"}),
    "cauchy": ("Cauchy", {"location": "alpha", "scale": "beta"}),
    "exponential": ("Exponential", {"rate": "lam"}),
    "gamma": ("Gamma", {"shape": "alpha", "rate": "beta"}),
    "beta": ("Beta", {"a": "alpha", "b": "beta"}),
    "uniform": ("Uniform", {"lower": "lower", "upper": "upper"}),
    "flat": ("Flat", {}),
}


@dataclass(frozen=True, eq=False)
class Variable:
    """A PyMC variable that holds some `places` of a longer vector, and where to start looking for its mode."""

    name: str
    prior: bmb.Prior
    places: list[int]
    start: Floats


def variables(
    name: str, priors: Sequence[Prior], start: Floats, labels: Sequence[str] | None = None, positive: bool = False
) -> list[Variable]:
    """A variable for each kind of distribution among `priors`. `start` is moved into their support."""
    kinds = sorted({prior.distribution for prior in priors})
    found = []
    for kind in kinds:
        places = [place for place, prior in enumerate(priors) if prior.distribution == kind]
        own = [priors[place] for place in places]
        inside = np.array([_inside(priors[place], start[place]) for place in places])
        coords = range(len(places)) if labels is None else [labels[place] for place in places]
        prior = _bambi_prior(own, coords, inside if positive else None)
        found.append(Variable(name if len(kinds) == 1 else f"{name}_{kind}", prior, places, inside))
    return found


def positive_scalar(name: str, prior: Prior, start: float) -> Variable:
    inside = np.array([_inside(prior, start)])
    return Variable(name, _bambi_prior([prior], None, inside[0]), [0], inside)


def unbounded(name: str, start: Floats) -> Variable:
    """A vector whose density the family supplies."""
    return Variable(name, bmb.Prior("Flat", dist=partial(_create, pm.Flat, range(len(start)), None)), [], start)


def _inside(prior: Prior, value: float) -> float:
    lower, upper = prior.support
    if np.isfinite(upper):
        return np.clip(value, lower + (upper - lower) / 1000, upper - (upper - lower) / 1000)
    return value if value > lower else prior.typical


def _bambi_prior(priors: Sequence[Prior], coords: Any, positive_start: Any) -> bmb.Prior:
    name, renamed = _IN_PYMC[priors[0].distribution]
    arguments = {new: np.array([prior.parameters[old] for prior in priors]) for old, new in renamed.items()}
    cut = positive_start is not None and priors[0].support[0] < 0
    create = partial(_create, getattr(pm, name), coords, positive_start if cut else None)
    return bmb.Prior(f"Positive{name}" if cut else name, dist=create, **arguments)


def _create(distribution: Callable[..., Any], coords: Any, positive_start: Any, name: str, **arguments: Any) -> Any:
    arguments.pop("dims", None)
    given = {key: data(value if coords is None else np.atleast_1d(value)) for key, value in arguments.items()}
    if coords is not None:
        pm.modelcontext(None).add_coord(f"{name}_index", list(coords))
        given["dims"] = f"{name}_index"
    if positive_start is not None:  # as in Stan, the bound cuts the distribution off
        given |= {"default_transform": pm.distributions.transforms.log, "initval": positive_start}
    return distribution(name, **given)
