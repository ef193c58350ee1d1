"""Figures for the results of `profile`, `bootMer`, `emmeans` and `power`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from lmerpy.design.values import label
from lmerpy.errors import ArgumentError, flag, probability, suggestion
from lmerpy.inference.bootstrap import Bootstrap
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.marginal_means import emmeans
from lmerpy.inference.means import MarginalMeans, MeansAndContrasts
from lmerpy.inference.profile import Profile
from lmerpy.inference.psychometric import Thresholds
from lmerpy.inference.reference_grid import ReferenceGrid
from lmerpy.inference.specs import name_list
from lmerpy.models.fit import LikelihoodFit, method, specialises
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
    name_ticks,
    rows_height,
)
from lmerpy.plots.residuals import plot
from lmerpy.plots.variables import family_name, response_name

_MOST_BARS = 12  # along a number; more become a band


def _chosen(argument: str, given: Any, known: Any) -> list[Any]:
    for name in name_list(argument, given):
        if name not in known:
            raise ArgumentError(f"There is no parameter {name!r}. {suggestion(name, known)}")
    return name_list(argument, given) or list(known)


@specialises(plot)
def _profiles(result: Profile, which: Any = None, *, level: float = 0.95, absVal: bool = False, ax: Any = None) -> Any:
    critical, fold = ndtri((1 + probability("level", level)) / 2), np.abs if flag("absVal", absVal) else np.asarray
    profiles = dict(list(result.points.groupby(".par", sort=False)))
    names = _chosen("which", which, profiles)
    panels = Panels(ax, len(names), remedy="Choose parameters with which=.", sharey=True)
    for each, name in zip(panels.axes, names, strict=True):
        values, zeta = profiles[name][".focal"], profiles[name][".zeta"]
        each.plot(values, fold(zeta), color=BLUE, linewidth=1.5)
        marks.reference_line(each, y=0)
        for end in np.unique(fold([-critical, critical])):
            each.axhline(end, color=RED, linestyle="--", linewidth=0.8)
        reached = [end for end in (-critical, critical) if zeta.min() <= end <= zeta.max()]
        each.vlines(np.interp(reached, zeta, values), 0, fold(reached), color=RED, linewidth=0.8)
        panels.title(each, name)
    panels.label(y=f"{'Root' if absVal else 'Signed root'} of the rise in deviance")
    panels.legend([("Profile", key(color=BLUE)), (f"{100 * level:g}% limits", key(color=RED, linestyle="--"))])
    return panels.figure


@specialises(plot)
def _replicates(result: Bootstrap, parm: Any = None, *, level: float = 0.95, type: str = "perc", ax: Any = None) -> Any:
    names, ends = _chosen("parm", parm, result.t0.index), result.confint(level=level, type=type).to_numpy()
    places = [place for place, name in enumerate(result.t0.index) if name in names]
    panels = Panels(ax, len(places), remedy="Choose statistics with parm=.")
    for each, place in zip(panels.axes, places, strict=True):
        marks.shaded_density(each, marks.density(result.t.iloc[:, place].to_numpy()), ends[place])
        each.axvline(result.t0.iloc[place], color=RED, linewidth=1.2)
        each.set(yticks=[], ylim=(0, None))
        panels.title(each, result.t0.index[place])
    panels.label(y="Bootstrap density")
    panels.legend([("Estimate", key(color=RED)), (f"{100 * level:g}% interval", key(color=LIGHT, linewidth=7))])
    return panels.figure


def _estimates(table: GroupedTable) -> np.ndarray:
    """(3, rows): the estimates and the ends of their intervals."""
    ends = ["lower.CL", "upper.CL"] if "lower.CL" in table else ["asymp.LCL", "asymp.UCL"]
    return table[[table.columns[table.keys_shown], *ends]].to_numpy(float).T


def _rounded(values: pd.Series) -> pd.Series:
    """A covariate's values to 4 digits, unless that would merge some or change whole numbers."""
    if values.dtype.kind != "f":
        return values
    short = values.map(lambda value: float(f"{value:.4g}") if abs(value) < 1000 else round(value, 1))
    return short if short.nunique() == values.nunique() else values


def _cell_labels(table: pd.DataFrame, names: Any, with_names: bool = False) -> pd.Series:
    """For each row, its values of the columns `names`."""
    prefixes = [f"{name} = " * with_names for name in names]
    rows = table[list(names)].apply(_rounded).to_numpy(object)
    return pd.Series([", ".join(p + label(value) for p, value in zip(prefixes, row, strict=True)) for row in rows])


def _forest(table: GroupedTable, what: str, ax: Any) -> Any:
    keys = [name for name in table.columns[: table.keys_shown] if name not in table.by]
    labels, estimates = _cell_labels(table, keys), _estimates(table)
    groups = labels.groupby(_cell_labels(table, table.by, True), sort=False).indices
    size = (4.6 if len(groups) == 1 else 3.0, rows_height(labels[max(groups.values(), key=len)].tolist()))
    panels = Panels(ax, len(groups), size, remedy="Choose fewer values with at=.", sharex=True)
    widths = np.zeros(panels.columns)
    for place, (each, (title, rows)) in enumerate(zip(panels.axes, groups.items(), strict=True)):
        marks.intervals(each, *estimates[:, rows])
        for missing in np.flatnonzero(np.isnan(estimates[0, rows]))[:50]:
            each.text(0.5, missing, "not estimable", transform=each.get_yaxis_transform(), ha="center", va="center")
        width = name_ticks(each.yaxis, labels[rows].tolist())
        each.set_ylim(len(rows) - 0.4, -0.6)
        repeats = place % panels.columns and labels[rows].tolist() == labels[list(groups.values())[place - 1]].tolist()
        each.tick_params(labelleft=not (panels.is_own and repeats))
        widths[place % panels.columns] = max(widths[place % panels.columns], (width - 0.5) * (not repeats))
        if "contrast" in keys:
            marks.reference_line(each, x=1 if "null" in table else 0)
        panels.title(each, title)
    panels.grow(width=widths.sum())
    panels.label(what, ", ".join(name for name in keys if name not in ("contrast", "1")))
    return panels.figure


def _quantity(means: MarginalMeans) -> str:
    name = response_name(means.fit)
    if means.column != "emmean":
        return f"Slope in {means.column.removesuffix('.trend')}"
    if means.scale is not None and (means.on_response or family_name(means.fit) != "gaussian"):
        is_probability = means.on_response and family_name(means.fit) == "binomial"
        scale = "response" if means.on_response else means.scale.name
        return "Probability" if is_probability else f"Marginal mean on the {scale} scale"
    return f"Marginal mean of {name}"


@specialises(plot)
def _means(means: MarginalMeans, *, ax: Any = None) -> Any:
    return _forest(means.grouped_table, f"{_quantity(means)}, {100 * means.level:g}% interval", ax)


@specialises(plot)
def _means_of_pair(result: MeansAndContrasts, *, ax: Any = None) -> Any:
    return _means(result.emmeans, ax=ax)


@specialises(plot)
def _thresholds(result: Thresholds, *, ax: Any = None) -> Any:
    return _forest(result.grouped_table, f"{result.column.upper()}, {100 * result.level:g}% interval", ax)


@specialises(plot)
def _contrasts(table: GroupedTable, *, ax: Any = None) -> Any:
    quantity = str(table.columns[table.keys_shown]).replace(".", " ").capitalize()
    return _forest(table, f"{quantity}, with its confidence interval", ax)


@method
def emmip(fit: LikelihoodFit, formula: str, *, ax: Any = None, **options: Any) -> Any:
    """An interaction plot of marginal means with their intervals. `options` go to `emmeans`.

    formula: "a ~ b | c" puts b on the horizontal axis, with a line for each a and a panel for each c.
        Over more than 12 values of a number, given in `at`, the intervals become a band.

    >>> from lmerpy import emmip, lmer, load_dataset
    >>> fit = lmer("angle ~ recipe * temperature + (1 | recipe:replicate)", load_dataset("cake"))
    >>> emmip(fit, "recipe ~ temperature").axes[0].get_xlabel()
    'temperature'
    """
    left, tilde, right = str(formula).partition("~")
    if not (tilde and right.partition("|")[0].strip()):
        raise ArgumentError(f"formula must be like 'a ~ b', '~ b' or 'a ~ b | c', not {formula!r}.")
    means = emmeans(fit, f"~ {left} * {right}", **options)
    table = means.grouped_table
    lines = emmeans(fit, f"~ {left}", **options).cells.columns if left.strip() else []
    traces = [table.columns[means.cells.columns.get_loc(name)] for name in lines]
    across = [name for name in table.columns[: table.keys_shown] if name not in (*traces, *table.by)]
    (series, names), (groups, titles) = (pd.factorize(_cell_labels(table, each, True)) for each in (traces, table.by))
    places, ticks = pd.factorize(_cell_labels(table, across))
    covariates = set(table.select_dtypes("number")) - ReferenceGrid.of(fit.design, options.get("at")).discrete
    is_numeric = len(across) == 1 and across[0] in covariates and len(ticks) > 2
    x = table[across[0]].to_numpy(float) if is_numeric else places
    check_series(len(names), left.strip(), "Put it after the | for panels, or choose values with at=.")
    is_curve = is_numeric and len(ticks) > _MOST_BARS
    step = 0 if is_curve else np.diff(np.unique(x)).min() if len(ticks) > 1 else 1
    x = x + step * min(0.08, 0.4 / len(names)) * (series - (len(names) - 1) / 2)  # so that the bars do not merge
    centre, lower, upper = _estimates(table)

    size = None if len(titles) == 1 else (3.2, 2.8)
    panels = Panels(ax, len(titles), size, remedy="Choose fewer values with at=.", sharey=True)
    for group, each in enumerate(panels.axes):
        for line in range(len(names)):
            rows = np.flatnonzero((groups == group) & (series == line))
            rows = rows[np.argsort(x[rows])]
            if is_curve:
                marks.band(each, x[rows], lower[rows], upper[rows], COLOURS[line])
            else:
                each.vlines(x[rows], lower[rows], upper[rows], color=COLOURS[line], linewidth=1)
            style = {"marker": MARKERS[line], "markersize": 5, "markevery": len(rows) // 5 if is_curve else None}
            each.plot(x[rows], centre[rows], color=COLOURS[line], linewidth=1.4, **style)
        panels.title(each, titles[group])
    if not is_numeric:
        panels.name_columns(list(ticks), 20)
    panels.label(", ".join(across), _quantity(means))
    if traces:
        panels.legend([(name, key(color=c, marker=m)) for name, c, m in zip(names, COLOURS, MARKERS, strict=False)])
    return panels.figure


@specialises(plot)
def _power(table: pd.DataFrame, *, target: float = 0.8, ax: Any = None) -> Any:
    if not {"test", "size", "power", "lower", "upper"} <= set(table.columns):
        raise ArgumentError("plot() takes a table only from power() or a contrast. For draws, use mcmc_intervals().")
    target, tests = probability("target", target), list(table.groupby("test", sort=False))
    check_series(len(tests), "These tests", "Plot some of the table's rows.")
    panels, sizes = Panels(ax), np.unique(table["size"])
    each = panels.axes[0]
    for (_, rows), colour, marker in zip(tests, COLOURS, MARKERS, strict=False):
        rows = rows.sort_values("size")
        each.vlines(rows["size"], rows["lower"], rows["upper"], color=colour, linewidth=1)
        each.plot(rows["size"], rows["power"], color=colour, marker=marker, markersize=5, linewidth=1.4)
    each.axhline(target, color=GREY, linestyle="--", linewidth=0.8)
    each.set_ylim(0, 1.03)
    if np.diff(sizes).min(initial=np.ptp(sizes)) >= np.ptp(sizes) / 12:
        each.set_xticks(sizes)
    heading = getattr(table, "heading", "")
    varied = heading.rpartition("; size is the number of ")
    label_axes(each, f"Number of {varied[2] if varied[1] else 'rows'}" if heading else "Size", "Power")
    panels.legend([(name, key(color=c, marker=m)) for (name, _), c, m in zip(tests, COLOURS, MARKERS, strict=False)])
    return panels.figure
