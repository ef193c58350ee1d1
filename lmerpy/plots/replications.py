"""One panel of a predictive check. `y` (n,) is the response, and `replicated` (data sets, n) the model's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.arviz_data import dataset, tree
from lmerpy.bayes.libraries import alone, arviz, importing
from lmerpy.plots import marks
from lmerpy.plots.canvas import BLUE, DARK
from lmerpy.plots.tails import TailScale

OBSERVED = DARK
MIDDLE = BLUE
REPLICATED = "#6FAED6"
BAND = "#C3DCEE"
OPACITY = 0.35
MOST_INTERVALS = 100
UNIFORM_LEVEL = 0.99
_MOST_STEPS = 1000  # of an ECDF's band; that of more values is the same, scaled
_BINS = 30


def overlay(ax: Any, y: Floats, replicated: Floats, curve: Callable[..., None]) -> None:
    for values in replicated:
        curve(ax, values[np.isfinite(values)], color=REPLICATED, alpha=0.4, linewidth=0.6)
    curve(ax, y, color=OBSERVED, linewidth=2)


def cumulative(ax: Any, values: Floats, **style: Any) -> None:
    if len(values):
        ranks = marks.evenly(len(values), marks.MOST_VECTOR_MARKS)
        ax.step(np.sort(values)[np.append(0, ranks)], np.append(0, ranks + 1) / len(values), where="post", **style)


def density(ax: Any, values: Floats, scale: TailScale, is_angle: bool, **style: Any) -> None:
    if not (len(values) and np.ptp(values)):
        return
    if is_angle:
        places, heights, _ = arviz().kde(values, circular=True)
    else:
        places, heights, _ = arviz().kde(scale.forward(values), bound_correction=False, extend=True)
    ax.plot(scale.inverse(places), heights, **style)


def histogram(ax: Any, observed: float, replicated: Floats, scale: TailScale) -> None:
    counts, edges = np.histogram(scale.forward(replicated[np.isfinite(replicated)]), _BINS)
    edges = scale.inverse(edges)
    ax.bar(edges[:-1], counts, np.diff(edges), align="edge", color=REPLICATED)
    ax.axvline(observed, color=OBSERVED, linewidth=2)


def largest_count(y: Floats, replicated: Floats) -> int:
    """The last count to show: all that were observed, and the replicated ones up to about twice as far."""
    return int(np.ceil(max(y.max(), min(np.nanquantile(replicated, 0.999), 2 * y.max() + 1))))


def bars(ax: Any, y: Floats, replicated: Floats) -> None:
    counts = np.arange(largest_count(y, replicated) + 1)
    frequencies = [np.sum(replicated == count, axis=1) for count in counts]
    low, middle, high = np.quantile(frequencies, [0.05, 0.5, 0.95], axis=1)
    ax.bar(counts, [np.sum(y == count) for count in counts], color=REPLICATED)
    ax.errorbar(counts, middle, [middle - low, high - middle], fmt="o", markersize=4, color=OBSERVED)
    _whole_ticks(ax)


def _whole_ticks(ax: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def _by_arviz(
    function: str, ax: Any, y: np.ndarray, replicated: np.ndarray, visuals: dict[str, Any], **options: Any
) -> None:
    """Have a function of arviz-plots draw on `ax`, without its labels."""
    with importing():
        import arviz_plots  # slow to import
        import xarray

    groups = {
        "observed_data": dataset({"y": y}, [], {"y": ["row"]}),
        "posterior_predictive": dataset({"y": replicated[None]}, ["chain", "draw"], {"y": ["row"]}),
    }
    canvas = xarray.Dataset({"figure": np.array(ax.figure, dtype=object), "plot": np.array(ax, dtype=object)})
    collection = arviz_plots.PlotCollection(groups["posterior_predictive"], tree({"/": canvas}), backend="matplotlib")
    visuals = {"title": False, "xlabel": False, "ylabel": False, **visuals}
    with alone():
        getattr(arviz_plots, function)(
            tree(groups), sample_dims=["chain", "draw"], plot_collection=collection, visuals=visuals, **options
        )


def rootogram(ax: Any, y: Floats, replicated: Floats, largest: int) -> None:
    """The frequencies of the counts up to `largest` (Kleiber and Zeileis 2016, Am. Stat. 70, 296-303)."""
    pooled = np.where(replicated <= largest, replicated, largest + 2).astype(np.int64)  # the rest fall out of view
    width = float(np.clip(100 / (largest + 1), 1, 4))
    visuals = {
        "predictive_markers": {"color": MIDDLE, "marker": "D", "size": 4 + width**2, "zorder": 3},
        "credible_interval": {"color": REPLICATED, "alpha": 0.6, "width": width},
        "observed_markers": False,  # ArviZ leaves out the counts that never occur, though they too can misfit
        "grid": False,
    }
    _by_arviz("plot_ppc_rootogram", ax, y.astype(np.int64), pooled, visuals, ci_prob=0.9, point_estimate="mean")
    counts = np.arange(largest + 1)
    ax.plot(
        counts, [np.sum(y == count) for count in counts], "o", color=OBSERVED, markersize=3, zorder=4, clip_on=False
    )
    ax.set_xlim(-0.7 - largest / 100, largest + 0.7)
    _whole_ticks(ax)


def intervals(ax: Any, y: Floats, replicated: Floats) -> None:
    order = np.lexsort([np.nanmean(replicated, axis=0), np.nanmedian(replicated, axis=0)])
    rows = order[marks.evenly(len(y), MOST_INTERVALS)]
    width = float(np.clip(0.6 * 72 * ax.bbox.width / ax.figure.dpi / len(rows), 0.8, 4))  # in points
    visuals = {
        "twig": {"color": MIDDLE, "alpha": OPACITY, "width": width},  # where the two overlap, they are darker
        "trunk": {"color": MIDDLE, "alpha": OPACITY, "width": width},
        "prediction_markers": False,
        "observed_markers": {"color": OBSERVED, "size": 6, "zorder": 3},
    }
    _by_arviz("plot_ppc_interval", ax, y[rows], replicated[:, rows], visuals, ci_probs=(0.5, 0.9), ci_kind="eti")
    ax.set_xticks([])


def scatter(ax: Any, y: Floats, replicated: Floats) -> None:
    means = np.nanmean(replicated, axis=0)
    marks.cloud(ax, means, y)
    ends = [np.nanmin(means), np.nanmax(means)]
    ax.plot(ends, ends, color=OBSERVED, linewidth=1)


def uniformity(ax: Any, pit: Floats) -> None:
    """The ECDF less the uniform one, with ArviZ's simultaneous band (Saeilynoja et al. 2022, Stat. Comput. 32, 32).

    The `plot_ecdf_pit` of arviz-plots 0.8 divides by the largest value, which hides predictions that are too high.
    """
    with importing():
        from arviz_stats.ecdf_utils import ecdf_pit  # slow to import

    count = min(len(pit), _MOST_STEPS)
    if count > 1:
        places, _, lower, upper = ecdf_pit(pit[:count], UNIFORM_LEVEL, n_simulations=1000)
        narrowing = np.sqrt(count / len(pit))
        ax.fill_between(places, narrowing * (lower - places), narrowing * (upper - places), color=BAND, linewidth=0)
    places = np.linspace(0, 1, _MOST_STEPS + 1)
    marks.reference_line(ax, y=0)
    ax.plot(places, np.searchsorted(np.sort(pit), places, side="right") / len(pit) - places, color=OBSERVED)
    ax.set_xlim(0, 1)
