"""Figures for results that come from many refits: those of `profile`, `bootMer` and `power`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from lmerpy import views
from lmerpy.errors import ArgumentError, flag, probability, suggestion
from lmerpy.inference.bootstrap import Bootstrap
from lmerpy.inference.profile import Profile
from lmerpy.inference.specs import name_list
from lmerpy.models.generics import specialises
from lmerpy.plots import marks
from lmerpy.plots.canvas import (
    BLUE,
    COLOURS,
    GREY,
    LIGHT,
    MARKERS,
    RED,
    Panels,
    check_series,
    key,
    label_axes,
    series_keys,
)
from lmerpy.plots.residuals import plot


def _chosen(argument: str, given: Any, known: Any) -> list[Any]:
    for name in name_list(argument, given):
        if name not in known:
            raise ArgumentError(f"There is no parameter {name!r}. {suggestion(name, known)}")
    return name_list(argument, given) or list(known)


@specialises(plot)
@views.plot.register(Profile)
def _profiles(result: Profile, which: Any = None, *, level: float = 0.95, absVal: bool = False, ax: Any = None) -> Any:
    critical = ndtri((1 + probability("level", level)) / 2)
    fold = np.abs if flag("absVal", absVal) else np.asarray
    profiles = dict(list(result.points.groupby(".par", sort=False)))
    names = _chosen("which", which, profiles)
    panels = Panels(ax, len(names), remedy="Choose parameters with which=.", sharey=True)
    for axes, name in zip(panels.axes, names, strict=True):
        values = profiles[name][".focal"]
        zeta = profiles[name][".zeta"]
        axes.plot(values, fold(zeta), color=BLUE, linewidth=1.5)
        marks.reference_line(axes, y=0)
        for end in np.unique(fold([-critical, critical])):
            axes.axhline(end, color=RED, linestyle="--", linewidth=0.8)
        reached = [end for end in (-critical, critical) if zeta.min() <= end <= zeta.max()]
        axes.vlines(np.interp(reached, zeta, values), 0, fold(reached), color=RED, linewidth=0.8)
        panels.title(axes, name)
    panels.label(y=f"{'Root' if absVal else 'Signed root'} of the rise in deviance")
    panels.legend([("Profile", key(color=BLUE)), (f"{100 * level:g}% limits", key(color=RED, linestyle="--"))])
    return panels.figure


@specialises(plot)
@views.plot.register(Bootstrap)
def _replicates(result: Bootstrap, parm: Any = None, *, level: float = 0.95, type: str = "perc", ax: Any = None) -> Any:
    names = _chosen("parm", parm, result.t0.index)
    ends = result.confint(level=level, type=type).to_numpy()
    places = [place for place, name in enumerate(result.t0.index) if name in names]
    panels = Panels(ax, len(places), remedy="Choose statistics with parm=.")
    for axes, place in zip(panels.axes, places, strict=True):
        marks.shaded_density(axes, marks.density(result.t.iloc[:, place].to_numpy()), ends[place])
        axes.axvline(result.t0.iloc[place], color=RED, linewidth=1.2)
        axes.set(yticks=[], ylim=(0, None))
        panels.title(axes, result.t0.index[place])
    panels.label(y="Bootstrap density")
    panels.legend([("Estimate", key(color=RED)), (f"{100 * level:g}% interval", key(color=LIGHT, linewidth=7))])
    return panels.figure


@specialises(plot)
def _power(table: pd.DataFrame, *, target: float = 0.8, ax: Any = None) -> Any:
    if not {"test", "size", "power", "lower", "upper"} <= set(table.columns):
        raise ArgumentError("plot() takes a table only from power() or a contrast. For draws, use mcmc_intervals().")
    target = probability("target", target)
    tests = list(table.groupby("test", sort=False))
    check_series(len(tests), "These tests", "Plot some of the table's rows.")
    panels = Panels(ax)
    sizes = np.unique(table["size"])
    axes = panels.axes[0]
    for (_, rows), colour, marker in zip(tests, COLOURS, MARKERS, strict=False):
        rows = rows.sort_values("size")
        axes.vlines(rows["size"], rows["lower"], rows["upper"], color=colour, linewidth=1)
        axes.plot(rows["size"], rows["power"], color=colour, marker=marker, markersize=5, linewidth=1.4)
    axes.axhline(target, color=GREY, linestyle="--", linewidth=0.8)
    axes.set_ylim(0, 1.03)
    if np.diff(sizes).min(initial=np.ptp(sizes)) >= np.ptp(sizes) / 12:
        axes.set_xticks(sizes)
    heading = getattr(table, "heading", "")
    _, is_stated, varied = heading.rpartition("; size is the number of ")
    label_axes(axes, f"Number of {varied if is_stated else 'rows'}" if heading else "Size", "Power")
    panels.legend(series_keys(name for name, _ in tests))
    return panels.figure
