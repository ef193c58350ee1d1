"""`pp_check`: the data beside replications of them (Gelman, Meng and Stern 1996, Stat. Sinica 6, 733-807)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lmerpy.arrays import Floats, Seed, places_by_code
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.libraries import arviz
from lmerpy.bayes.predictions import Predictor
from lmerpy.errors import ArgumentError, choose, whole_number
from lmerpy.models.generics import generic
from lmerpy.plots import marks
from lmerpy.plots.canvas import MOST_PANELS, Panels, key
from lmerpy.plots.variables import combinations, is_circular, response_name

_OBSERVED, _REPLICATED = "#02304D", "#6FAED6"
_STATISTICS: dict[str, Callable[[Floats], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "sd": lambda values: np.std(values, ddof=1),
    "min": np.min,
    "max": np.max,
}
_OF_ANGLES: dict[str, Callable[[Floats], Any]] = {
    "mean": lambda angles: np.angle(np.exp(1j * angles).mean()),
    "sd": lambda angles: np.sqrt(-2 * np.log(np.abs(np.exp(1j * angles).mean()))),
}
_HEIGHTS = {"dens_overlay": "Density", "ecdf_overlay": "Cumulative proportion", "bars": "Rows", "stat": "Data sets"}
_MOST_BARS = 30
_USUAL_VALUES = 20_000_000


@generic
def pp_check(
    fit: BayesFit,
    plotfun: str | None = None,
    nreps: int | None = None,
    *,
    by: str | Sequence[str] | None = None,
    redraw: bool = False,
    stat: str | Callable[[Floats], float] = "mean",
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Plot the response against data sets that the model generates, and return the matplotlib figure.

    plotfun: "dens_overlay", "ecdf_overlay", "bars" (the default for small counts) or "stat".
    nreps: the number of data sets: 50 for an overlay, else 1,000; fewer if that makes over 20 million values.
    by: columns whose values get a panel each.
    redraw: give every group new effects, which also checks their population distribution.
    stat: for "stat": "mean", "median", "sd", "min", "max" or a function of a response vector. The mean and SD
        of angles are circular.

    >>> from lmerpy import load_dataset, pp_check, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> pp_check(fit, "stat", stat="max", seed=1).axes[0].get_xlabel()
    'max of Reaction'
    """
    y = fit.observed
    default = "bars" if fit.family.discrete and y.max() <= _MOST_BARS else "dens_overlay"
    kind = choose("plotfun", default if plotfun is None else str(plotfun).removeprefix("ppc_"), list(_HEIGHTS))
    if kind == "bars" and not fit.family.discrete:
        raise ArgumentError(f"Bars show counts, not a {fit.family.name} response. Use plotfun='dens_overlay'.")
    statistics = _STATISTICS | (_OF_ANGLES if is_circular(fit) else {})
    function = stat if callable(stat) else statistics[choose("stat", stat, list(statistics))]
    codes, titles = combinations(fit.design, by, MOST_PANELS, "panels")
    usual = min(50 if kind.endswith("overlay") else 1000, len(fit.draws), max(_USUAL_VALUES // len(y), 10))
    predictor = Predictor(fit, draws=usual if nreps is None else whole_number("nreps", nreps), redraw=redraw, seed=seed)
    replicated = np.hstack([predictor.responses(eta, fit.sizes[part]) for part, eta in predictor.chunks()])

    panels = Panels(ax, len(titles), (2.2, 1.8) if len(titles) > 6 else None, sharex=True, sharey=kind != "stat")
    for each, title, rows in zip(panels.axes, titles, places_by_code(codes), strict=True):
        if kind == "stat":
            _statistic(each, function(y[rows]), np.array([function(values) for values in replicated[:, rows]]))
        elif kind == "bars":
            _bars(each, y[rows], replicated[:, rows])
        else:
            _overlay(each, y[rows], replicated[:, rows], kind, is_circular(fit))
        if title:
            panels.title(each, title)
    for each in panels.axes:
        each.set_ylim(bottom=0)
    name = f"{getattr(stat, '__name__', stat)} of " * (kind == "stat") + response_name(fit)
    panels.label(name, _HEIGHTS[kind])
    line, block = key(color=_OBSERVED, linewidth=2), key(color=_REPLICATED, linewidth=1 if "overlay" in kind else 7)
    if kind == "bars":
        panels.legend([("Observed", block), ("Replicated (median, 90%)", key(color=_OBSERVED, marker="o"))])
    else:
        panels.legend([("Observed", line), ("Replicated", block)])
    return panels.figure


def _overlay(ax: Any, y: Floats, replicated: Floats, kind: str, is_angle: bool) -> None:
    def draw(values: Floats, **style: Any) -> None:
        values = values[np.isfinite(values)]
        if kind == "ecdf_overlay":
            ranks = marks.evenly(len(values), marks.MOST_VECTOR_MARKS)
            ax.step(np.sort(values)[np.append(0, ranks)], np.append(0, ranks + 1) / len(values), where="post", **style)
        elif is_angle:
            ax.plot(*arviz().kde(values, circular=True)[:2], **style)
        elif np.ptp(values):
            ax.plot(*arviz().kde(values, bound_correction=False, extend=True)[:2], **style)

    for values in replicated:
        draw(values, color=_REPLICATED, alpha=0.4, linewidth=0.6)
    draw(y, color=_OBSERVED, linewidth=2)


def _bars(ax: Any, y: Floats, replicated: Floats) -> None:
    from matplotlib.ticker import MaxNLocator

    values = np.arange(max(y.max(), min(np.nanquantile(replicated, 0.999), 2 * y.max() + 1)) + 1).round()
    low, middle, high = np.quantile(
        [np.sum(replicated == value, axis=1) for value in values], [0.05, 0.5, 0.95], axis=1
    )
    ax.bar(values, [np.sum(y == value) for value in values], color=_REPLICATED)
    style = {"fmt": "o", "markersize": 4, "color": _OBSERVED}
    ax.errorbar(values, middle, [middle - low, high - middle], **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _statistic(ax: Any, observed: float, replicated: Floats) -> None:
    ax.hist(replicated[np.isfinite(replicated)], bins=30, color=_REPLICATED)
    ax.axvline(observed, color=_OBSERVED, linewidth=2)
