"""A fit's draws for ArviZ: an `InferenceData` up to ArviZ 0.23, and a `DataTree` from ArviZ 1."""

import warnings
from typing import Any

import numpy as np

from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.predictions import pointwise

_MOST_POINTWISE = 20_000_000  # log-likelihoods to include; `loo` and `waic` need none stored


def inference_data(fit: BayesFit) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz  # slow to import

    def key(name: str) -> str:
        return name.replace("/", "\N{DIVISION SLASH}")  # a tree takes "/" for a path

    posterior = {key(name): fit.by_chain(values) for name, values in fit.population.items()}
    coords: dict[str, Any] = {}
    dims = {"y": ["row"]}
    for term, effects in zip(fit.design.terms, fit.draws.effects, strict=True):
        name, effect, level = key(f"b[{term.name}]"), key(f"{term.name}_effect"), key(f"{term.name}_level")
        posterior[name], dims[name] = fit.by_chain(effects), [effect, level]
        coords |= {effect: list(term.names), level: list(term.grouping.levels)}
    groups = {"posterior": posterior, "sample_stats": dict(fit.sample_stats), "observed_data": {"y": fit.observed}}
    if len(fit.draws) * fit.design.n <= _MOST_POINTWISE:
        groups["log_likelihood"] = {"y": fit.by_chain(np.hstack(list(pointwise(fit))))}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, coords=coords, dims=dims)
    return arviz.from_dict(groups, coords=coords, dims=dims)
