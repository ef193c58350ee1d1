"""`pp_check`: the data beside replications of them (Gelman, Meng and Stern 1996, Stat. Sinica 6, 733-807)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.diagnostics import arviz
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.predictions import Predictor
from lmerpy.errors import ArgumentError, choose, whole_number
from lmerpy.models.fit import method
from lmerpy.plots import marks
from lmerpy.plots.canvas import Panels
from lmerpy.plots.variables import response_name

_OBSERVED, _REPLICATED = "#011f4b", "#6497b1"
_STATISTICS: dict[str, Callable[[Floats], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "sd": lambda values: np.std(values, ddof=1),
    "min": np.min,
    "max": np.max,
}
_MOST_BARS = 30
_USUAL_VALUES = 20_000_000


@method
def pp_check(
    fit: BayesFit,
    plotfun: str | None = None,
    nreps: int | None = None,
    *,
    redraw: bool = False,
    stat: str | Callable[[Floats], float] = "mean",
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Plot the response against data sets that the model generates, and return the matplotlib figure.

    plotfun: "dens_overlay", "ecdf_overlay", "bars" (the default for small counts) or "stat".
    nreps: the number of data sets: 50 for an overlay, else 1,000; fewer if that makes over 20 million values.
    redraw: give every group new effects, which also checks their population distribution.
    stat: for "stat": "mean", "median", "sd", "min", "max" or a function of a response vector.

    >>> from lmerpy import load_dataset, pp_check, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> pp_check(fit, "stat", stat="max", seed=1).axes[0].get_xlabel()
    'max of Reaction'
    """
    y = fit.observed
    default = "bars" if fit.family.discrete and y.max() <= _MOST_BARS else "dens_overlay"
    options = ["dens_overlay", "ecdf_overlay", "bars", "stat"]
    kind = choose("plotfun", default if plotfun is None else str(plotfun).removeprefix("ppc_"), options)
    if kind == "bars" and not fit.family.discrete:
        raise ArgumentError(f"Bars show counts, not a {fit.family.name} response. Use plotfun='dens_overlay'.")
    function = stat if callable(stat) else _STATISTICS[choose("stat", stat, list(_STATISTICS))]
    usual = min(50 if kind.endswith("overlay") else 1000, len(fit.draws), max(_USUAL_VALUES // len(y), 10))
    predictor = Predictor(fit, draws=usual if nreps is None else whole_number("nreps", nreps), redraw=redraw, seed=seed)
    replicated = np.hstack([predictor.responses(eta, fit.sizes[part]) for part, eta in predictor.chunks()])

    panels, label = Panels(ax), response_name(fit)
    ax, earlier = panels.axes[0], panels.axes[0].get_legend_handles_labels()[0]
    if kind == "stat":
        _statistic(ax, function(y), np.array([function(each) for each in replicated]))
        label = f"{getattr(stat, '__name__', stat)} of {label}"
    elif kind == "bars":
        _bars(ax, y, replicated)
    else:
        _overlay(ax, y, replicated, kind)
    panels.label(label)
    panels.legend([(each.get_label(), each) for each in ax.get_legend_handles_labels()[0] if each not in earlier])
    return panels.figure


def _overlay(ax: Any, y: Floats, replicated: Floats, kind: str) -> None:
    def draw(values: Floats, **style: Any) -> None:
        values = values[np.isfinite(values)]
        if kind == "ecdf_overlay":
            ranks = marks.evenly(len(values), marks.MOST_VECTOR_MARKS)
            ax.step(np.sort(values)[np.append(0, ranks)], np.append(0, ranks + 1) / len(values), where="post", **style)
        elif np.ptp(values):
            ax.plot(*arviz().kde(values, bound_correction=False, extend=True)[:2], **style)

    for place, values in enumerate(replicated):
        draw(values, color=_REPLICATED, alpha=0.4, linewidth=0.6, label=None if place else "Replicated")
    draw(y, color=_OBSERVED, linewidth=2, label="Observed")
    ax.set_ylabel("Density" if kind == "dens_overlay" else "Cumulative proportion")
    ax.set_ylim(bottom=0)


def _bars(ax: Any, y: Floats, replicated: Floats) -> None:
    from matplotlib.ticker import MaxNLocator

    values = np.arange(max(y.max(), min(np.nanquantile(replicated, 0.999), 2 * y.max() + 1)) + 1).round()
    low, middle, high = np.quantile(
        [np.sum(replicated == value, axis=1) for value in values], [0.05, 0.5, 0.95], axis=1
    )
    ax.bar(values, [np.sum(y == value) for value in values], color=_REPLICATED, label="Observed")
    style = {"fmt": "o", "markersize": 4, "color": _OBSERVED, "label": "Replicated (median, 90%)"}
    ax.errorbar(values, middle, [middle - low, high - middle], **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_ylabel("Rows")


def _statistic(ax: Any, observed: float, replicated: Floats) -> None:
    ax.hist(replicated[np.isfinite(replicated)], bins=30, color=_REPLICATED, label="Replicated")
    ax.axvline(observed, color=_OBSERVED, linewidth=2, label="Observed")
    ax.set_ylabel("Data sets")
