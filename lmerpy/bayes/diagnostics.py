"""Whether the draws can be trusted, by the checks of Vehtari et al. (2021, Bayesian Analysis 16, 667-718)."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.mixing import Mixing, in_blocks
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.errors import counted, listing

_RHAT = 1.01
_RHAT_OF_EFFECTS = 1.05  # among hundreds, some pass the stricter bound by chance
_ESS_PER_CHAIN = 100
_LOW_ACCEPTANCE = 0.15  # of a random walk's proposals
_HIGH_ACCEPTANCE = 0.6
_FINDINGS: WeakKeyDictionary[NamedDraws, list[str]] = WeakKeyDictionary()  # each printout repeats them


@np.errstate(all="ignore")  # a constant has no Rhat
def convergence(chains: int, draws: Mapping[str, Floats], columns: tuple[str, ...]) -> pd.DataFrame:
    """For each named quantity (S,), some of: the mean's `mcse`, rank-normalised `Rhat`, bulk `n_eff`, `n_tail`."""
    blocks = (Mixing(block.reshape(len(block), chains, -1)) for block in in_blocks(draws.values()))
    rows = [row for block in blocks for row in np.transpose([getattr(block, name)() for name in columns])]
    return pd.DataFrame(rows, list(draws), list(columns), dtype=float)


def findings(fit: NamedDraws) -> list[str]:
    """Each sign of trouble, with the parameters concerned and what to try."""
    if fit not in _FINDINGS:
        notes = _of_nuts(fit) if isinstance(fit, BayesFit) else _of_random_walk(fit)
        _FINDINGS[fit] = [note for note in notes if note]
    return _FINDINGS[fit]


def _of_nuts(fit: BayesFit) -> list[str | None]:
    population = fit.population
    remedy = _other_form(fit)
    # Effects that were integrated out are exact draws given the others.
    effects = {} if fit.specification.parameterization == "marginal" else fit.parameters["varying"]
    table = convergence(fit.chains, population | effects, ("Rhat", "n_eff", "n_tail"))
    bounds = np.repeat([_RHAT, _RHAT_OF_EFFECTS], [len(population), len(effects)])
    mixing = [_rhat(table, bounds, remedy), _ess(table, fit.chains, remedy)]
    return [*fit.sampler_notes, _divergences(fit, population), *mixing, _depth(fit, table)]


def _of_random_walk(walk: NamedDraws) -> list[str | None]:
    table = convergence(walk.chains, walk.population, ("Rhat", "n_eff", "n_tail"))
    rate = walk.sample_stats["accepted"].mean()
    remedy = ""
    if not _LOW_ACCEPTANCE <= rate <= _HIGH_ACCEPTANCE:
        change = "smaller" if rate < _LOW_ACCEPTANCE else "larger"
        remedy = f"a {change} scale ({rate:.0%} of the proposals were accepted), "
    return [_rhat(table, _RHAT, remedy), _ess(table, walk.chains, remedy)]


def _other_form(fit: BayesFit) -> str:
    """The first remedy to suggest, if the user chose a parameterisation that often mixes worse."""
    is_chosen = fit.design.terms and fit.specification.parameterization in ("centered", "noncentered")
    return "the default parameterization, " if is_chosen and fit.arguments["parameterization"] else ""


def _divergences(fit: BayesFit, population: Mapping[str, Floats]) -> str | None:
    diverged = fit.sample_stats["diverging"].ravel()
    if not diverged.any():
        return None
    shifts = (pd.DataFrame(population).rank(pct=True)[diverged] - 0.5).mean()
    most = shifts.abs().nlargest(2).index
    where = " and ".join(f"{name!r} is {'high' if shifts[name] > 0 else 'low'}" for name in most)
    higher = 1 - (1 - fit.sampling.adapt_delta) / 10
    return (
        f"{counted(int(diverged.sum()), 'transition')} of {len(diverged):,} diverged, mostly where {where}, so the "
        f"draws may miss that region. Try {_other_form(fit)}adapt_delta={higher:.6g}, or more informative priors."
    )


def _rhat(table: pd.DataFrame, bounds: Any, remedy: str) -> str | None:
    high = table["Rhat"][~(table["Rhat"] <= bounds)].fillna(np.inf).sort_values(ascending=False)
    if high.empty:
        return None
    if np.isinf(high.iloc[0]):
        stuck = listing(high.index[np.isinf(high)])
        return f"The chains never moved in {stuck}. Try {remedy}other starts or other priors."
    return (
        f"The chains disagree about {listing(high.index)}: Rhat is up to {high.iloc[0]:.3f}, and should be below "
        f"{_RHAT}. Try {remedy}a larger iter, or priors that identify these parameters."
    )


def _ess(table: pd.DataFrame, chains: int, remedy: str) -> str | None:
    needed = _ESS_PER_CHAIN * chains
    sizes = table[["n_eff", "n_tail"]].min(axis=1)
    low = sizes[sizes < needed].sort_values()
    if low.empty:
        return None
    return (
        f"The effective sample size of {listing(low.index)} is as low as {low.iloc[0]:.0f}; medians and intervals "
        f"need {needed}. Try {remedy}a larger iter, or more informative priors."
    )


def _depth(fit: BayesFit, table: pd.DataFrame) -> str | None:
    count = int(fit.sample_stats["reached_max_treedepth"].sum())
    if not count:
        return None
    depth = fit.sampling.max_treedepth
    return (
        f"{counted(count, 'transition')} stopped at the maximum tree depth of {depth}, which slows the exploration, "
        f"most of all of {listing(table['n_eff'].nsmallest(2).index)}. Try {_other_form(fit)}"
        f"max_treedepth={depth + 2}, or more informative priors."
    )
