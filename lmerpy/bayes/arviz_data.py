"""Draws for ArviZ: an `InferenceData` up to ArviZ 0.23, and a `DataTree` from ArviZ 1."""

from typing import Any

import numpy as np

from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.libraries import importing
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.bayes.predictions import pointwise

_MOST_POINTWISE = 20_000_000  # log-likelihoods to include; `loo` and `waic` need none stored


def _key(name: str) -> str:
    return name.replace("/", "\N{DIVISION SLASH}")  # a tree takes "/" for a path


def inference_data(fit: NamedDraws) -> Any:
    with importing():
        import arviz  # slow to import

    posterior = {_key(name): fit.by_chain(values) for name, values in fit.population.items()}
    groups = {"posterior": posterior, "sample_stats": dict(fit.sample_stats)}
    coords: dict[str, Any] = {}
    dims = {}
    if isinstance(fit, BayesFit):
        for term, effects in zip(fit.design.terms, fit.draws.effects, strict=True):
            name, effect, level = _key(f"b[{term.name}]"), _key(f"{term.name}_effect"), _key(f"{term.name}_level")
            posterior[name], dims[name] = fit.by_chain(effects), [effect, level]
            coords |= {effect: list(term.names), level: list(term.grouping.levels)}
        groups["observed_data"], dims["y"] = {"y": fit.observed}, ["row"]
        if len(fit.draws) * fit.design.n <= _MOST_POINTWISE:
            groups["log_likelihood"] = {"y": fit.by_chain(np.hstack(list(pointwise(fit))))}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, coords=coords, dims=dims)
    return arviz.from_dict(groups, coords=coords, dims=dims)
