"""The groups' own effects: caterpillar plots and Q-Q plots."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from lmerpy import views
from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import tails
from lmerpy.design.values import label
from lmerpy.errors import ArgumentError, probability, suggestion
from lmerpy.inference.intervals import confint
from lmerpy.inference.lm_list import LmList
from lmerpy.models.effects import RandomEffects, coef, frames_by_grouping, ranef
from lmerpy.models.fit import Fit
from lmerpy.models.generics import generic, specialises
from lmerpy.plots import marks
from lmerpy.plots.canvas import Panels, label_axes, name_ticks, rows_height
from lmerpy.plots.residuals import plot, qqmath

_MOST_NAMES = 100  # in a caterpillar plot, which grows to hold them


class _Effects(NamedTuple):
    """One grouping's estimates and intervals, each (levels, k)."""

    centres: pd.DataFrame
    lower: Floats
    upper: Floats


def _chosen(names: Sequence[str], group: str | None) -> list[str]:
    if not names:
        raise ArgumentError("This model has no groups. Fit one with a term such as (1 | g).")
    found = [name for name in names if group in (None, name, name.strip("`"))]
    if not found:
        raise ArgumentError(f"The model has no grouping {group!r}. {suggestion(group, names)}")
    return found


def _normal_intervals(effects: RandomEffects, group: str | None, level: float) -> dict[str, _Effects]:
    found = {}
    critical = ndtri((1 + probability("level", level)) / 2)
    for name in _chosen(list(effects), group):
        modes = effects[name]
        reach = critical * np.sqrt(np.einsum("gii->gi", effects.condVar(name)).clip(0))
        found[name] = _Effects(modes, modes.to_numpy() - reach, modes.to_numpy() + reach)
    return found


def _posterior_intervals(fit: BayesFit, group: str | None, level: float) -> dict[str, _Effects]:
    probs = [0.5, *tails(probability("level", level))]
    names = _chosen(list(fit.design.groupings), group)
    quantiles = [np.quantile(draws, probs, axis=0) for draws in fit.draws.effects]
    centres, lower, upper = (frames_by_grouping(fit.design, list(by_term)) for by_term in zip(*quantiles, strict=True))
    return {name: _Effects(centres[name], lower[name].to_numpy(), upper[name].to_numpy()) for name in names}


def _panels(ax: Any, groupings: Mapping[str, _Effects], height: float) -> tuple[Panels, list[tuple[Any, str, int]]]:
    """A titled panel for each effect of each grouping, with the grouping's name and the effect's place."""
    cells = [(name, place) for name, effects in groupings.items() for place in range(effects.centres.shape[1])]
    columns = 4 if len(cells) == 4 else 3
    panels = Panels(ax, len(cells), (3.6 if len(cells) == 1 else 2.7, height), columns, remedy="Choose a group=.")
    for axes, (name, place) in zip(panels.axes, cells, strict=True):
        panels.title(axes, groupings[name].centres.columns[place])
    return panels, [(axes, *cell) for axes, cell in zip(panels.axes, cells, strict=True)]


def _caterpillars(groupings: Mapping[str, _Effects], what: str, ax: Any, zero: bool = True) -> Any:
    indexes = [effects.centres.index for effects in groupings.values()]
    panels, cells = _panels(
        ax,
        groupings,
        max(rows_height(levels, most=_MOST_NAMES) if len(levels) <= _MOST_NAMES else 3.5 for levels in indexes),
    )
    widths = np.zeros(panels.columns)
    for count, (axes, name, place) in enumerate(cells):
        centres, lower, upper = groupings[name]
        is_named = len(centres) <= _MOST_NAMES  # then a row is the same level in every panel
        order = np.argsort(centres.iloc[:, 0 if is_named else place].to_numpy(), kind="stable")
        marks.intervals(axes, centres.to_numpy()[order, place], lower[order, place], upper[order, place])
        if zero:
            marks.reference_line(axes, x=0)
        column = count % panels.columns
        is_first = place == 0 or column == 0
        if is_named:
            width = name_ticks(axes.yaxis, [label(level) for level in centres.index[order]], _MOST_NAMES)
            if is_first:
                widths[column] = max(widths[column], width - 0.5)
            axes.set_ylim(-0.7, len(centres) - 0.3)
        axes.tick_params(labelleft=is_first)
        label_axes(axes, y=(name.strip("`") + ("" if is_named else ", by rank")) if is_first else None)
    panels.grow(width=widths.sum())
    panels.label(what)
    return panels.figure


@generic
def dotplot(fit: Fit, group: str | None = None, *, level: float = 0.95, ax: Any = None) -> Any:
    """A caterpillar plot: each group's effects with intervals, in order, in a panel for each effect.

    It takes a fit, `ranef(fit)` or an `lmList`. A likelihood fit shows conditional modes and normal intervals from
    the conditional SDs; a Bayesian fit shows posterior medians and central intervals. `group` picks one grouping.

    >>> from lmerpy import dotplot, lmer, load_dataset
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> [ax.get_title() for ax in dotplot(fit).axes]
    ['(Intercept)', 'Days']
    """
    if not isinstance(fit, BayesFit):
        return _of_ranef(ranef(fit), group, level=level, ax=ax)  # type: ignore[arg-type]
    return _caterpillars(_posterior_intervals(fit, group, level), f"Group effect, {100 * level:g}% interval", ax)


@specialises(plot)
@specialises(dotplot)
@views.plot.register(RandomEffects)
def _of_ranef(effects: RandomEffects, group: str | None = None, *, level: float = 0.95, ax: Any = None) -> Any:
    return _caterpillars(_normal_intervals(effects, group, level), f"Group effect, {100 * level:g}% interval", ax)


@specialises(plot)
@specialises(dotplot)
def dotplot_by_group(fit: LmList, *, level: float = 0.95, ax: Any = None) -> Any:
    centres = coef(fit)
    ends = confint(fit, level=level).to_numpy()  # type: ignore[arg-type]
    effects = _Effects(centres, ends[:, 0].reshape(centres.shape), ends[:, 1].reshape(centres.shape))
    return _caterpillars({str(fit.levels.name): effects}, f"Coefficient, {100 * level:g}% interval", ax, zero=False)


@specialises(qqmath)
@views.qqmath.register(RandomEffects)
def _quantiles(effects: RandomEffects, group: str | None = None, *, level: float = 0.95, ax: Any = None) -> Any:
    groupings = _normal_intervals(effects, group, level)
    panels, cells = _panels(ax, groupings, 2.8)
    for axes, name, place in cells:
        centres, lower, upper = groupings[name]
        order = np.argsort(centres.to_numpy()[:, place])
        scores = marks.normal_scores(len(order))
        marks.intervals(axes, centres.to_numpy()[order, place], lower[order, place], upper[order, place], places=scores)
        marks.reference_line(axes, x=0)
        label_axes(axes, f"Effect of {name.strip('`')}")
    panels.label(y="Standard normal quantile")
    return panels.figure
