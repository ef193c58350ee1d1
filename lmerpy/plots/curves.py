"""Fitted curves over the data: one panel for each group, and psychometric functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmerpy.arrays import Floats, Ints, places_by_code
from lmerpy.design.design import Grouping
from lmerpy.design.values import Factor, label, match_levels
from lmerpy.errors import ArgumentError, as_list, listing, probability, silenced
from lmerpy.inference.lm_list import LmList
from lmerpy.models.fit import Fit
from lmerpy.models.generics import generic
from lmerpy.plots import marks
from lmerpy.plots.canvas import COLOURS, GREY, MARKERS, MOST_PANELS, Panels, key, series_keys
from lmerpy.plots.curve_predictions import Curve, CurvePredictions, horizontal_grid, horizontal_variable
from lmerpy.plots.variables import combinations, grouping_named, response_name, success_name

_USUAL_PANELS = 36
_MOST_POINTS = 1_000  # under one curve


def _levels_shown(grouping: Grouping, levels: Any) -> Ints:
    if levels is None:
        return marks.evenly(grouping.size, _USUAL_PANELS)
    wanted = np.array(as_list(levels), dtype=object)
    found = match_levels(wanted, grouping.levels.to_numpy())
    if not len(found) or (found < 0).any():
        raise ArgumentError(
            f"levels must be among those of {grouping.name} ({listing(grouping.levels)}), "
            f"not {listing(wanted[found < 0]) or 'empty'}."
        )
    return found


def _observed(fit: Any) -> tuple[Floats, Floats]:
    """The response on the scale of its mean, and how many trials stand behind each row."""
    if isinstance(fit, LmList):
        return np.asarray(fit.design.response, dtype=float), np.ones(fit.design.n)
    return fit.y, fit.prior_weights if fit.family.has_trials else np.ones(fit.design.n)


def _panels(ax: Any, count: int) -> Panels:
    size: tuple[float, float] | None
    if count == 1:
        size = None
        columns = 1
    elif count <= 6:
        size = (2.4, 2.1)
        columns = 3
    else:
        size = (1.5, 1.45)
        columns = 5 if count <= 15 else 6
    return Panels(ax, count, size, columns, remedy="Choose fewer levels.", sharex=True, sharey=True)


def _draw_estimate(axes: Any, along: Floats, draws: Floats, band: Floats | None, colour: str, is_factor: bool) -> None:
    ticks = {"marker": "_", "markersize": 12, "markeredgewidth": 1.4} if is_factor else {}
    axes.plot(along, np.median(draws, axis=0), color=colour, linewidth=1.4, **ticks)
    if band is None:
        return
    if is_factor:
        axes.vlines(along, *band, color=colour, alpha=0.35, linewidth=5)
    else:
        marks.band(axes, along, band[0], band[1], colour)


def _draw(fit: Any, x: str | None, by: Any, grouping: Grouping | None, levels: Any, level: float, ax: Any) -> Any:
    design = fit.design
    level = probability("level", level)
    is_binomial = fit.family.has_trials
    name, values = horizontal_variable(design, x)
    y, sizes = _observed(fit)
    series, labels = combinations(design, by, len(COLOURS), "colours")
    is_factor = isinstance(values, Factor)
    places = values.codes if is_factor else values
    shown = np.zeros(1, dtype=np.intp) if grouping is None else _levels_shown(grouping, levels)
    members = [np.arange(design.n)] if grouping is None else places_by_code(grouping.codes)
    seen = np.concatenate([places[members[code]] for code in shown])
    grid = horizontal_grid(design, name, seen)
    curves = [
        Curve(panel, int(member), rows[series[rows] == member], np.unique(places[rows]) if is_factor else grid)
        for panel, rows in enumerate(members[code] for code in shown[:MOST_PANELS])
        for member in np.unique(series[rows])
    ]
    predictions = CurvePredictions(fit, name, values, curves, sizes)
    own = predictions(None)
    has_population = bool(design.terms) and not isinstance(fit, LmList)
    with silenced():  # the same rows, so any warning was given already
        population = predictions("~0") if has_population else own
        bands = predictions.bands(own, level)

    panels = _panels(ax, len(shown))
    rng = np.random.default_rng(0)
    for curve, draws, typical, band in zip(curves, own, population, bands, strict=True):
        axes = panels.axes[curve.panel]
        colour = COLOURS[curve.series]
        marker = MARKERS[curve.series]
        rows = curve.rows
        slot = 0.7 / len(labels) if is_factor else 0.0  # at a level, the series stand side by side
        shift = slot * (curve.series - (len(labels) - 1) / 2)
        along = curve.grid + shift
        if is_binomial:
            bins = len(curve.grid) if is_factor else 10
            centres, shares, trials = marks.binned(places[rows], y[rows], sizes[rows], bins)
            areas = (36 if len(shown) == 1 else 16) * (0.25 + 0.75 * trials / trials.max())
            axes.scatter(centres + shift, shares, areas, colour, marker=marker, linewidths=0, zorder=3)
            axes.set(ylim=(-0.04, 1.04), yticks=[0, 0.5, 1])
        else:
            rows = rng.permutation(rows)[:_MOST_POINTS]
            jitter = rng.uniform(-0.3, 0.3, len(rows)) * slot * (len(rows) > 2 * len(curve.grid))
            faint = {"alpha": 0.3} if jitter.any() else {}  # so that the estimates show through
            marks.points(axes, places[rows] + shift + jitter, y[rows], colour, marker=marker, **faint)
        _draw_estimate(axes, along, draws, band, colour, is_factor)
        if has_population:
            dashed = "_--" if is_factor else "--"
            axes.plot(along, np.median(typical, axis=0), dashed, color=colour if by else GREY, linewidth=0.9)
    if grouping is not None:
        for axes, code in zip(panels.axes, shown, strict=True):
            panels.title(axes, label(grouping.levels[code]))
    if is_factor:
        panels.name_columns(values.labels, 8 if len(shown) > 1 else 25)
    panels.label(name, f"Proportion of {success_name(fit)}" if is_binomial else response_name(fit))
    entries = series_keys([text for text in labels if text])
    if has_population:
        solid = "Mean of these groups" if grouping is None else f"This {grouping.name.strip('`')}"
        entries += [(solid, key(color=GREY if by else COLOURS[0])), ("Typical group", key(color=GREY, linestyle="--"))]
    if bands[0] is not None:
        entries.append((f"{100 * level:g}% interval", key(color=GREY if by else COLOURS[0], alpha=0.25, linewidth=7)))
    is_some = grouping is not None and len(shown) < grouping.size
    if entries or is_some:
        note = f"{len(shown)} of {grouping.size:,} levels of {grouping.name}" if grouping and is_some else None
        panels.legend(entries or [("Separate fit", key(color=COLOURS[0]))], note)
    return panels.figure


@generic
def plot_groups(
    fit: Fit,
    x: str | None = None,
    by: str | Sequence[str] | None = None,
    *,
    group: str | None = None,
    levels: Any = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """Each group's data against the predictor `x`, with its fitted curve and, dashed, that of a typical group.

    by: columns whose values get a colour and a curve each. A curve averages over all other predictors.
    group, levels: the grouping and its levels to show; by default the formula's first, and up to 36, evenly spaced.
    level: of the pointwise band around each solid curve.

    >>> from lmerpy import lmer, load_dataset, plot_groups
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> [ax.get_title() for ax in plot_groups(fit, "Days", levels=[308, 309]).axes]
    ['308', '309']
    """
    return _draw(fit, x, by, grouping_named(fit.design, group), levels, level, ax)


@generic
def plot_psychometric(
    fit: Fit,
    x: str | None = None,
    by: str | Sequence[str] | None = None,
    *,
    group: str | None = None,
    levels: Any = None,
    level: float = 0.95,
    ax: Any = None,
) -> Any:
    """Proportions against the stimulus `x`, in bins whose areas show their trials, with the fitted curves.

    Without `group`, one panel pools the observers. Its solid curve is their mean, which is shallower than the dashed
    curve of a typical observer. With `group`, each observer has a panel. See `plot_groups` for the other arguments.

    >>> from lmerpy import binomial, glm, plot_psychometric
    >>> trials = {"x": [1, 2, 3, 4, 5], "yes": [1, 5, 10, 15, 19]}
    >>> plot_psychometric(glm("cbind(yes, 20 - yes) ~ x", trials, binomial("probit"))).axes[0].get_ylabel()
    'Proportion of yes'
    """
    if not fit.family.has_trials:
        raise ArgumentError("A psychometric function needs a binary or binomial response. Use plot_groups().")
    is_pooled = group is None and levels is None
    return _draw(fit, x, by, None if is_pooled else grouping_named(fit.design, group), levels, level, ax)
