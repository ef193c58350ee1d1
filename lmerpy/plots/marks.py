"""Marks that several figures draw. Their cost and a saved file's size stay bounded, however much data there is."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.libraries import arviz
from lmerpy.plots.canvas import BLUE, DARK, GREY, LIGHT

MOST_VECTOR_MARKS = 2_000
_MOST_POINTS = 20_000


def evenly(count: int, most: int) -> Ints:
    """At most `most` of the places below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def with_tails(count: int) -> Ints:
    """Which of many ordered values to draw: all the extremes, and evenly spaced ranks and normal scores between."""
    share = MOST_VECTOR_MARKS // 8
    ends = np.arange(min(count, share))
    scores = np.linspace(-1, 1, 2 * share) * ndtri(0.5 / max(count, 1))
    return np.unique([*ends, *(count - 1 - ends), *evenly(count, 4 * share), *(count * ndtr(scores)).astype(np.intp)])


def points(ax: Any, x: Floats, y: Floats, colour: str = BLUE, **style: Any) -> None:
    """Smaller and fainter as they get more."""
    magnitude = np.log10(len(x) + 1)
    size = np.interp(magnitude, [2, 4], [4, 1.8])
    alpha = np.interp(magnitude, [2, 4], [0.75, 0.25])
    style = {"marker": "o", "markersize": size, "alpha": alpha, "rasterized": len(x) > MOST_VECTOR_MARKS} | style
    ax.plot(x, y, linestyle="none", color=colour, markeredgewidth=0, **style)


def cloud(ax: Any, x: Floats, y: Floats) -> None:
    """Points, or where they would merge, hexagons that darken with their count and still show a lone outlier."""
    if len(x) <= _MOST_POINTS:
        return points(ax, x, y)
    from matplotlib.colors import LinearSegmentedColormap

    shades = LinearSegmentedColormap.from_list("counts", [LIGHT, DARK])
    ax.hexbin(x, y, gridsize=70, bins="log", mincnt=1, cmap=shades, linewidths=0.1, rasterized=True)


def reference_line(ax: Any, *, x: float | None = None, y: float | None = None) -> None:
    style = {"color": GREY, "linewidth": 0.8, "zorder": 1}
    if x is None:
        ax.axhline(y, **style)
    else:
        ax.axvline(x, **style)


def binned(x: Floats, y: Floats, weights: Floats, bins: int) -> tuple[Floats, Floats, Floats]:
    """Weighted means of x and y, and total weights: at each distinct x, or else between quantiles of x."""
    edges = np.unique(x)
    if len(edges) > 1.5 * bins:
        edges = np.quantile(x, np.arange(bins) / bins)
    codes = np.searchsorted(edges, x, side="right") - 1
    total, x_sum, y_sum = (np.bincount(codes, weights * values).astype(float) for values in (1, x, y))
    used = total > 0
    return x_sum[used] / total[used], y_sum[used] / total[used], total[used]


def density(values: Floats) -> tuple[Floats, Floats]:
    """ArviZ's kernel estimate, reflected at the ends so that it respects bounds. A constant is a spike."""
    values = values[np.isfinite(values)]
    if not len(values):
        return np.zeros(0), np.zeros(0)
    if not np.ptp(values):
        return np.repeat(values[:1], 2), np.array([0.0, 1.0])
    low, high = np.quantile(values, [0.025, 0.975])
    # A heavy tail would leave the grid no points for the bulk.
    bulk = values[(values >= 2 * low - high) & (values <= 2 * high - low)] if high > low else values
    grid, heights, _ = arviz().kde(bulk, bw="scott")
    return grid, heights * len(bulk) / len(values)


def shaded_density(ax: Any, curve: tuple[Floats, Floats], ends: Floats, base: float = 0.0) -> None:
    """A density above `base`, shaded between `ends`."""
    grid, heights = curve
    ax.plot(grid, base + heights, color=BLUE, linewidth=1.2)
    ax.fill_between(grid, base, base + heights, where=(grid >= ends[0]) & (grid <= ends[1]), color=LIGHT, linewidth=0)


def intervals(ax: Any, centres: Floats, lower: Floats, upper: Floats, places: Floats | None = None) -> None:
    """Estimates on horizontal bars, at heights 0, 1, ... or `places`. Very many are thinned."""
    shown = with_tails(len(centres))
    is_many = len(centres) > 100
    heights = shown if places is None else places[shown]
    style = {"color": LIGHT, "linewidth": 0.6} if is_many else {"color": BLUE, "linewidth": 1.2}
    ax.hlines(heights, lower[shown], upper[shown], **style)
    ax.plot(centres[shown], heights, "o", color=BLUE, markersize=1.5 if is_many else 4)


def band(ax: Any, x: Floats, lower: Floats, upper: Floats, colour: str) -> None:
    ax.fill_between(x, lower, upper, color=colour, alpha=0.2, linewidth=0)


def normal_scores(count: int) -> Floats:
    """The normal quantiles of R's `ppoints`."""
    shift = 3 / 8 if count <= 10 else 1 / 2
    return ndtri((np.arange(1, count + 1) - shift) / (count + 1 - 2 * shift))
