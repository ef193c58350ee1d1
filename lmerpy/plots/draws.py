"""Figures of posterior draws, under bayesplot's names (Gabry et al. 2019, J. R. Stat. Soc. A 182, 389-402)."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import shortest_intervals, tails
from lmerpy.bayes.metropolis import MetropolisDraws
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.bayes.stan import update_posterior
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, LimitError, choose, counted, flag, listing, probability
from lmerpy.models.generics import generic, specialises
from lmerpy.plots import marks
from lmerpy.plots.canvas import BLUE, COLOURS, LIGHT, MOST_LABELS, RED, Panels, key, label_axes, rows_height
from lmerpy.plots.residuals import plot

_MOST_STEPS = 10_000  # of a chain in a trace
_MOST_PAIRS = 10
_MOST_AREAS = 50
_MOST_DOTS = 4_000


@dataclass(frozen=True, eq=False)
class _DerivedDraws(NamedDraws):
    """Draws that the user derived, as one chain."""

    columns: dict[str, Floats]
    sample_stats: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def chains(self) -> int:
        return 1

    @cached_property
    def parameters(self) -> dict[str, dict[str, Floats]]:
        return {"parameters": self.columns}


def _sample(given: Any) -> NamedDraws:
    if isinstance(given, NamedDraws):
        return given
    try:
        table = pd.DataFrame(given).astype(float)
    except (TypeError, ValueError):
        table = pd.DataFrame()
    if len(table) < 2 or table.empty or not table.columns.is_unique or not np.isfinite(table.to_numpy()).all():
        raise ArgumentError(
            "This figure needs a Bayesian fit, the result of metropolis(), or a table of finite draws with a "
            f"differently named column for each quantity. This {type(given).__name__} is none of them."
        )
    return _DerivedDraws({str(name): values.to_numpy() for name, values in table.items()})


def _chosen(sample: NamedDraws, pars: Any, regex_pars: Any) -> dict[str, Floats]:
    """By default the population's parameters, with SDs and correlations in place of covariances."""
    if pars is not None or regex_pars is not None:
        return sample.selected(pars, regex_pars)
    covariances = sample.parameters.get("Sigma", {})
    plain = {name: values for name, values in sample.population.items() if name not in covariances}
    return plain | sample.derived.get("sd", {}) | sample.derived.get("cor", {})


def _diverged(sample: NamedDraws) -> np.ndarray:
    return np.flatnonzero(sample.sample_stats.get("diverging", []))


def _divergence_key(count: int, marker: str, colour: str) -> list[tuple[str, Any]]:
    if not count:
        return []
    return [(counted(count, "divergence"), key(color=colour, marker=marker, linestyle="none"))]


def _trace_columns(count: int) -> int:
    if count == 1:
        return 1
    if count in (2, 4):
        return 2
    return 3 if count <= 18 else 5


@public
def mcmc_trace(x: Any, pars: Any = None, regex_pars: Any = None, *, inc_warmup: bool = False, ax: Any = None) -> Any:
    """Each chain's path, in a panel for each parameter. Ticks along the bottom mark divergences.

    x: a Bayesian fit, the result of `metropolis`, or a table with a column of draws for each quantity.
    pars, regex_pars: as in `summary`. By default, all but the groups' own effects.
    inc_warmup: also show the warm-up, which only `metropolis` keeps.

    >>> from lmerpy import mcmc_trace, metropolis
    >>> draws = metropolis(lambda x: -(x[0] ** 2) / 2, {"mu": 0}, scale=2.4, seed=1)
    >>> len(mcmc_trace(draws).axes[0].lines)
    4
    """
    sample = _sample(x)
    paths = {name: sample.by_chain(values) for name, values in _chosen(sample, pars, regex_pars).items()}
    if flag("inc_warmup", inc_warmup):
        if not isinstance(sample, MetropolisDraws):
            raise ArgumentError("Only metropolis() keeps its warm-up. Leave inc_warmup out.")
        paths = {name: sample.path[..., sample.names.index(name)] for name in paths}
    columns = _trace_columns(len(paths))
    size = (5.5, 2.4) if len(paths) == 1 else (3.0, 1.8)
    panels = Panels(ax, len(paths), size, columns, remedy="Choose parameters with pars=.", sharex=True)
    colours = list(itertools.islice(itertools.cycle(COLOURS), sample.chains))
    diverged = _diverged(sample)
    for axes, (name, chains) in zip(panels.axes, paths.items(), strict=True):
        steps = marks.evenly(chains.shape[1], _MOST_STEPS)
        for chain, colour in zip(chains, colours, strict=True):
            axes.plot(steps + 1, chain[steps], color=colour, linewidth=0.4, alpha=0.7, rasterized=len(steps) > 2000)
        if inc_warmup and isinstance(sample, MetropolisDraws):
            axes.axvspan(0, sample.warmup, color="0.92", zorder=0)
        if len(diverged):
            bottom = {"transform": axes.get_xaxis_transform(), "color": "black", "linewidth": 1.0}
            axes.vlines(diverged % chains.shape[1] + 1, 0, 0.08, **bottom)
        panels.title(axes, name)
    panels.label("Iteration" if inc_warmup else "Draw")
    entries = [(f"Chain {place + 1}", key(color=colour)) for place, colour in enumerate(colours[: len(COLOURS)])]
    if inc_warmup:
        entries.append(("Warm-up", key(color="0.92", linewidth=7)))
    panels.legend(entries + _divergence_key(len(diverged), "|", "black"))
    return panels.figure


@public
def mcmc_pairs(x: Any, pars: Any = None, regex_pars: Any = None, *, ax: Any = None) -> Any:
    """Each pair of up to 10 parameters, with histograms on the diagonal and divergences marked. See `mcmc_trace`.

    ax: a square array of axes. Those above the diagonal are hidden.

    >>> from lmerpy import mcmc_pairs
    >>> mcmc_pairs({"a": [1, 2, 4], "b": [3, 1, 2]}).axes[-1].get_xlabel()
    'b'
    """
    sample = _sample(x)
    chosen = _chosen(sample, pars, regex_pars)
    diverged = _diverged(sample)
    count = len(chosen)
    if count > _MOST_PAIRS:
        raise LimitError(f"Pairs of {count:,} parameters are too many; the limit is {_MOST_PAIRS}. Choose with pars=.")
    side = 1.5 if count > 3 else 2.1
    panels = Panels(ax, count**2, (side, side), count, sharex="col")
    draws = list(chosen.items())
    shown = marks.evenly(len(draws[0][1]), _MOST_DOTS)
    diverged_shown = diverged[marks.evenly(len(diverged), _MOST_DOTS)]
    for axes, (row, column) in zip(panels.axes, np.ndindex(count, count), strict=True):
        y_name, y = draws[row]
        x_name, values = draws[column]
        if column > row:
            axes.set_visible(False)
        elif column == row:
            axes.hist(values, bins=30, color=LIGHT, histtype="stepfilled", edgecolor=BLUE, linewidth=0.8)
            axes.set_yticks([])
            axes.spines["left"].set_visible(False)
        else:
            marks.points(axes, values[shown], y[shown], markersize=1.8 if len(shown) > 500 else 3)
            axes.plot(values[diverged_shown], y[diverged_shown], "x", color=RED, markersize=5, markeredgewidth=1.3)
            axes.tick_params(labelleft=column == 0)
        label_axes(axes, x_name if row == count - 1 else None, y_name if column == 0 else None, int(side * 11))
    if len(diverged):
        panels.legend(_divergence_key(len(diverged), "x", RED))
    return panels.figure


def _summaries(chosen: Mapping[str, Floats], probs: Mapping[str, float], point_est: str, interval: str) -> list[Floats]:
    """The points (k,), then the ends (k, 2) for each probability."""
    centre: Callable[..., Any] = getattr(np, choose("point_est", point_est, ["median", "mean"]))
    is_hpd = choose("interval", interval, ["central", "hpd"]) == "hpd"
    found = []
    values = np.array(list(chosen.values()))
    for name, given in probs.items():
        prob = probability(name, given)
        ends = shortest_intervals(values, prob) if is_hpd else np.quantile(values, tails(prob), axis=1)
        found.append(ends.T)
    return [centre(values, axis=1), *found]


def _interval_name(prob: float, interval: str) -> str:
    kind = "HPD interval" if interval.casefold() == "hpd" else "interval"
    return f"{100 * prob:g}% {kind}"


@public
def mcmc_intervals(
    x: Any,
    pars: Any = None,
    regex_pars: Any = None,
    *,
    prob: float = 0.5,
    prob_outer: float = 0.9,
    point_est: str = "median",
    interval: str = "central",
    ax: Any = None,
) -> Any:
    """A point, a thick and a thin interval for each parameter. `mcmc_trace` explains the first arguments.

    point_est: "median" or "mean".
    interval: "central", or "hpd" for the shortest ones.

    >>> from lmerpy import mcmc_intervals
    >>> [text.get_text() for text in mcmc_intervals({"a": [1, 2, 4], "b": [3, 1, 2]}).axes[0].get_yticklabels()]
    ['a', 'b']
    """
    chosen = _chosen(_sample(x), pars, regex_pars)
    names = list(chosen)
    rows = marks.evenly(len(names), marks.MOST_VECTOR_MARKS)
    probs = {"prob": prob, "prob_outer": prob_outer}
    centres, inner, outer = _summaries({names[row]: chosen[names[row]] for row in rows}, probs, point_est, interval)
    if prob > prob_outer:
        raise ArgumentError(f"prob={prob} is for the inner interval, so it cannot exceed prob_outer={prob_outer}.")
    panels = Panels(ax, size=(5.5, rows_height(names)))
    weight = 1 if len(rows) <= MOST_LABELS else 0.4
    axes = panels.axes[0]
    point = {"marker": "o", "color": BLUE, "markerfacecolor": "white", "linestyle": "none"}
    axes.hlines(rows, *outer.T, color=BLUE, linewidth=weight)
    axes.hlines(rows, *inner.T, color=BLUE, linewidth=3.5 * weight)
    axes.plot(centres, rows, markersize=5.5 * weight, **point)
    if outer.min() < 0 < outer.max():
        marks.reference_line(axes, x=0)
    panels.name_rows(names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    bars = [(_interval_name(p, interval), key(color=BLUE, linewidth=w)) for p, w in ((prob, 3.5), (prob_outer, 1))]
    panels.legend([(point_est.capitalize(), key(**point)), *bars])
    return panels.figure


@public
def mcmc_areas(
    x: Any,
    pars: Any = None,
    regex_pars: Any = None,
    *,
    prob: float = 0.5,
    point_est: str = "median",
    interval: str = "central",
    ax: Any = None,
) -> Any:
    """The densities of up to 50 parameters, at equal heights, each shaded over an interval. See `mcmc_intervals`.

    >>> from lmerpy import mcmc_areas
    >>> len(mcmc_areas({"a": [1, 2, 4], "b": [3, 1, 2]}, prob=0.8).axes)
    1
    """
    chosen = _chosen(_sample(x), pars, regex_pars)
    if len(chosen) > _MOST_AREAS:
        raise LimitError(f"{len(chosen):,} densities are too many; the limit is {_MOST_AREAS}. Use mcmc_intervals().")
    centres, ends = _summaries(chosen, {"prob": prob}, point_est, interval)
    panels = Panels(ax, size=(5.5, rows_height(list(chosen), 0.45 if len(chosen) <= 12 else 0.3)))
    axes = panels.axes[0]
    for row, values in enumerate(chosen.values()):  # the axis points down
        grid, heights = marks.density(values)
        heights = -0.85 * heights / heights.max()
        marks.shaded_density(axes, (grid, heights), ends[row], row)
        axes.vlines(centres[row], row, row + np.interp(centres[row], grid, heights), color=BLUE, linewidth=1.5)
    if ends.min() < 0 < ends.max():
        marks.reference_line(axes, x=0)
    panels.name_rows(list(chosen))
    axes.set_ylim(len(chosen) - 0.8, -1)
    point = key(color=BLUE, marker="|", markersize=9, markeredgewidth=1.5, linestyle="none")
    panels.legend([(point_est.capitalize(), point), (_interval_name(prob, interval), key(color=LIGHT, linewidth=7))])
    return panels.figure


@generic
def posterior_vs_prior(
    fit: BayesFit, pars: Any = None, regex_pars: Any = None, *, prior: Any = None, seed: Seed = 0, ax: Any = None
) -> Any:
    """Each parameter's prior and posterior densities, at equal heights. `mcmc_trace` explains `pars`.

    prior: draws from the prior under the same names. By default the model is sampled again with `prior_PD=True`.

    >>> from lmerpy import load_dataset, posterior_vs_prior, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> posterior_vs_prior(fit, "Days").axes[0].get_title()
    'Days'
    """
    if prior is None and fit.specification.prior_only:
        raise ArgumentError("These are draws from the prior already. Pass a fit made without prior_PD.")
    chosen = _chosen(fit, pars, regex_pars)
    prior = update_posterior(fit, prior_PD=True, seed=seed, refresh=0) if prior is None else prior
    return _both(chosen, _sample(prior), ax)


@specialises(posterior_vs_prior)
def walk_vs_prior(
    x: MetropolisDraws, pars: Any = None, regex_pars: Any = None, *, prior: Any = None, ax: Any = None
) -> Any:
    if prior is None:
        raise ArgumentError(f"metropolis() knows no prior. Pass prior= draws of {listing(x.names)} from it.")
    return _both(_chosen(x, pars, regex_pars), _sample(prior), ax)


def _both(posterior: Mapping[str, Floats], prior: NamedDraws, ax: Any) -> Any:
    before = prior.selected(list(posterior))
    panels = Panels(ax, len(posterior), (2.7, 1.9) if len(posterior) > 1 else None, remedy="Choose with pars=.")
    for axes, (name, values) in zip(panels.axes, posterior.items(), strict=True):
        lower, upper = np.quantile(before[name], [0.1, 0.9])
        margin = 0.4 * (upper - lower)  # a heavy-tailed prior is cut off beyond this
        low = min(lower - margin, values.min())
        high = max(upper + margin, values.max())
        grid, heights = marks.density(before[name][(before[name] >= low) & (before[name] <= high)])
        axes.plot(grid, heights / heights.max(), color=RED, linestyle="--", linewidth=1.2)
        grid, heights = marks.density(values)
        marks.shaded_density(axes, (grid, heights / heights.max()), grid[[0, -1]])
        axes.set(yticks=[], ylim=(0, 1.05))
        panels.title(axes, name)
    panels.label(y="Relative density")
    panels.legend([("Prior", key(color=RED, linestyle="--")), ("Posterior", key(color=BLUE))])
    return panels.figure


FIGURES = {"intervals": mcmc_intervals, "areas": mcmc_areas, "trace": mcmc_trace, "pairs": mcmc_pairs}


@specialises(plot)
def plot_draws(
    x: NamedDraws, plotfun: str = "intervals", pars: Any = None, regex_pars: Any = None, **options: Any
) -> Any:
    figure: Any = FIGURES[choose("plotfun", str(plotfun).removeprefix("mcmc_"), list(FIGURES))]
    return figure(x, pars, regex_pars, **options)
