"""Draws for ArviZ: an `InferenceData` up to ArviZ 0.23, and a `DataTree` from ArviZ 1."""

from dataclasses import replace
from typing import Any

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.bambi_terms import Translation, bambi_draws, effects_dims, effects_key, key
from lmerpy.bayes.density.population import Population
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.libraries import importing
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.bayes.predictions import pointwise
from lmerpy.bayes.predictor import PosteriorPredictor
from lmerpy.bayes.stan import on_design
from lmerpy.errors import LimitError, flag, whole_number
from lmerpy.formula.nodes import EXACT_INTEGER
from lmerpy.models.generics import generic
from lmerpy.models.predictions import generator

_MOST_BY_ROW = 20_000_000  # draws times rows, for `fit.idata` to hold log-likelihoods and replications

Groups = dict[str, dict[str, np.ndarray]]


def inference_data(fit: NamedDraws) -> Any:
    """What `fit.idata` holds."""
    groups = _groups(fit)
    if isinstance(fit, BayesFit) and len(fit.draws) * fit.design.n <= _MOST_BY_ROW:
        groups |= _groups_by_row(fit, generator(0))
    return _converted(fit, groups)


@generic
def to_idata(fit: BayesFit, *, prior: bool = False, thin: int = 1, seed: Seed = 0) -> Any:
    """`fit.idata`, with the log-likelihood and the replications at any size, and with draws from the prior if wanted.

    prior: add the groups `prior` and `prior_predictive`. This samples the model again, with `prior_PD=True`.
    thin: keep one in this many of each chain's draws.
    seed: of the replications and of the prior's draws.

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> to_idata(fit, thin=10).posterior_predictive["y"].shape
    (4, 100, 180)
    """
    wants_prior = flag("prior", prior)
    thin = whole_number("thin", thin)
    rng = generator(seed)
    thinned = _thinned(fit, thin)
    if len(thinned.draws) * fit.design.n > limits.MATRIX_CELLS:
        raise LimitError(
            f"{len(thinned.draws):,} draws of {fit.design.n:,} rows exceed {limits.MATRIX_CELLS:,} values. Raise thin."
        )
    groups = _groups(thinned) | _groups_by_row(thinned, rng)
    if wants_prior:
        before = _thinned(on_design(fit, fit.design, prior_PD=True, seed=rng, refresh=0), thin)
        groups["prior"] = _parameters(before)
        groups["prior_predictive"] = {"y": _replications(before, rng)}
    return _converted(fit, groups)


def _thinned(fit: BayesFit, thin: int) -> BayesFit:
    kept = fit.by_chain(np.arange(len(fit.draws), dtype=np.float64))[:, ::thin].astype(np.intp)
    statistics = {name: values[:, ::thin] for name, values in fit.sample_stats.items()}
    return replace(fit, draws=fit.draws[kept.ravel()], sample_stats=statistics)


def _parameters(fit: NamedDraws) -> dict[str, np.ndarray]:
    """Each (chains, draws, ...)."""
    parameters = {key(name): fit.by_chain(values) for name, values in fit.population.items()}
    if isinstance(fit, BayesFit):
        for term, effects in zip(fit.design.terms, fit.draws.effects, strict=True):
            parameters[effects_key(term)] = fit.by_chain(effects)
        parameters |= bambi_draws(fit)
    return parameters


def _groups(fit: NamedDraws) -> Groups:
    """Those whose size does not grow with the draws times the rows."""
    groups = {"posterior": _parameters(fit), "sample_stats": dict(fit.sample_stats)}
    if isinstance(fit, BayesFit):
        groups["observed_data"] = {"y": _typed(fit, fit.observed)}
        log_prior = Population(fit.specification).log_prior(fit.draws)
        groups["log_prior"] = {key(name): fit.by_chain(values) for name, values in log_prior.items()}
    return groups


def _groups_by_row(fit: BayesFit, rng: np.random.Generator) -> Groups:
    log_lik = fit.by_chain(np.hstack(list(pointwise(fit))))
    return {"log_likelihood": {"y": log_lik}, "posterior_predictive": {"y": _replications(fit, rng)}}


def _replications(fit: BayesFit, rng: np.random.Generator) -> np.ndarray:
    """(chains, draws, n)."""
    return _typed(fit, fit.by_chain(PosteriorPredictor(fit, seed=rng).all_responses()))


def _typed(fit: BayesFit, responses: Floats) -> np.ndarray:
    """Counts as integers, by which ArviZ knows them to be discrete."""
    if fit.family.discrete and np.all((responses % 1 == 0) & (np.abs(responses) < EXACT_INTEGER)):
        return responses.astype(np.int64)
    return responses


def _converted(fit: NamedDraws, groups: Groups) -> Any:
    with importing():
        import arviz  # slow to import

    coords: dict[str, Any] = {}
    dims = {}
    if isinstance(fit, BayesFit):
        for term in fit.design.terms:
            effect, level = effects_dims(term)
            dims[effects_key(term)] = [effect, level]
            coords[effect] = list(term.names)
            coords[level] = list(term.grouping.levels)
        for variable in Translation(fit.specification).variables:
            dims[variable.name] = list(variable.coords)
            coords |= variable.coords
    datasets = {}
    for name, variables in groups.items():
        has_rows = name not in ("posterior", "prior", "log_prior", "sample_stats")  # a predictor may be named y too
        sample_dims = [] if name == "observed_data" else ["chain", "draw"]
        datasets[name] = dataset(variables, sample_dims, {"y": ["row"]} if has_rows else dims, coords)
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return tree(datasets)


def dataset(
    variables: dict[str, np.ndarray], sample_dims: list[str], dims: dict[str, list[str]], coords: Any = None
) -> Any:
    with importing():
        from arviz_base import dict_to_dataset  # slow to import

    return dict_to_dataset(variables, sample_dims=sample_dims, dims=dims, coords=coords, check_conventions=False)


def tree(datasets: dict[str, Any]) -> Any:
    from xarray import DataTree  # slow to import

    return DataTree.from_dict(datasets)
