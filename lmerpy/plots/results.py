"""Figures for tables of estimates: marginal means, trends, thresholds and their contrasts."""

from typing import Any

import numpy as np
import pandas as pd

from lmerpy import views
from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.values import label
from lmerpy.errors import ArgumentError
from lmerpy.inference.expressions import columns_in
from lmerpy.inference.grouped_table import GroupedTable, stated_level
from lmerpy.inference.marginal_means import emmeans, read_specs
from lmerpy.inference.means import MarginalMeans, MeansAndContrasts
from lmerpy.inference.psychometric import Thresholds
from lmerpy.inference.reference_grid import ReferenceGrid
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic, specialises
from lmerpy.plots import marks
from lmerpy.plots.canvas import (
    COLOURS,
    MARKERS,
    Panels,
    check_series,
    name_ticks,
    rows_height,
    series_keys,
)
from lmerpy.plots.residuals import plot
from lmerpy.plots.shown_values import along_axis, spotlights
from lmerpy.plots.variables import response_name

_ENDS = (("lower.CL", "upper.CL"), ("asymp.LCL", "asymp.UCL"), ("lower.HPD", "upper.HPD"), ("conf.low", "conf.high"))
_OF_CATEGORIES = {
    "prob": "Probability",
    "cum.prob": "Probability below the threshold",
    "exc.prob": "Probability above the threshold",
    "mean.class": "Mean class",
}
_ROUNDING = 1e-12  # what is left of the mean of a centred covariate, relative to its other values
_MOST_BARS = 12  # along a number; more become a band
_MOST_FLAGS = 50  # rows marked as not estimable
_MARGIN = 0.1  # beyond the finite estimates, as a share of their range


def _estimates(table: GroupedTable) -> np.ndarray:
    """(3, rows): the estimates and the ends of their intervals."""
    ends = next((ends for ends in _ENDS if ends[0] in table), None)
    if ends is None:
        raise ArgumentError("This table has no intervals to draw. Plot the means or contrasts themselves.")
    return table[[table.columns[table.keys_shown], *ends]].to_numpy(float).T


def _rounded(values: pd.Series) -> pd.Series:
    """A covariate's values to 4 digits, unless that would merge some or change whole numbers."""
    if values.dtype.kind != "f":
        return values
    values = values.mask(values.abs() < _ROUNDING * values.abs().max(), 0.0)
    short = values.map(lambda value: float(f"{value:.4g}") if abs(value) < 1000 else round(value, 1))
    return short if short.nunique() == values.nunique() else values


def _cell_labels(table: pd.DataFrame, names: Any, with_names: bool = False) -> pd.Series:
    """For each row, its values of the columns `names`."""
    prefixes = [f"{name} = " if with_names else "" for name in names]
    rows = table[list(names)].apply(_rounded).to_numpy(object)
    return pd.Series([", ".join(p + label(value) for p, value in zip(prefixes, row, strict=True)) for row in rows])


def _within_view(estimates: Floats) -> tuple[Floats, tuple[float, float] | None]:
    """Matplotlib omits a bar that has no end. This runs it to the edge of the view, which it then returns too."""
    finite = estimates[np.isfinite(estimates)]
    if not (np.isinf(estimates).any() and len(finite)):
        return estimates, None
    margin = _MARGIN * (np.ptp(finite) or 1)
    view = (finite.min() - margin, finite.max() + margin)
    return np.clip(estimates, *view), view


def _forest(table: GroupedTable, what: str, ax: Any) -> Any:
    keys = [name for name in table.columns[: table.keys_shown] if name not in table.by]
    labels = _cell_labels(table, keys)
    estimates, view = _within_view(_estimates(table))
    groups = labels.groupby(_cell_labels(table, table.by, True), sort=False).indices
    size = (4.6 if len(groups) == 1 else 3.0, rows_height(labels[max(groups.values(), key=len)].tolist()))
    panels = Panels(ax, len(groups), size, remedy="Choose fewer values with at=.", sharex=True)
    widths = np.zeros(panels.columns)
    previous_names: list[str] = []
    for place, (axes, (title, rows)) in enumerate(zip(panels.axes, groups.items(), strict=True)):
        marks.intervals(axes, *estimates[:, rows])
        for missing in np.flatnonzero(np.isnan(estimates[0, rows]))[:_MOST_FLAGS]:
            axes.text(0.5, missing, "not estimable", transform=axes.get_yaxis_transform(), ha="center", va="center")
        names = labels[rows].tolist()
        width = name_ticks(axes.yaxis, names)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        if view is not None:
            axes.set_xlim(view)
        column = place % panels.columns
        repeats_names = column > 0 and names == previous_names
        axes.tick_params(labelleft=not (panels.is_own and repeats_names))
        if not repeats_names:
            widths[column] = max(widths[column], width - 0.5)
        if "contrast" in keys:
            marks.reference_line(axes, x=1 if table.columns[table.keys_shown].endswith("ratio") else 0)
        panels.title(axes, title)
        previous_names = names
    panels.grow(width=widths.sum())
    panels.label(what, ", ".join(name for name in keys if name not in ("contrast", "1")))
    return panels.figure


def _quantity(means: MarginalMeans) -> str:
    if means.is_trend:
        return f"Slope in {means.column.removesuffix('.trend')}"
    if means.column in _OF_CATEGORIES and means.fit.family.is_ordinal:
        return _OF_CATEGORIES[means.column]
    if means.subject:
        return f"Marginal mean of {means.subject}" + (f", {means.scale_name} scale" if _is_linked(means) else "")
    if _is_linked(means) and not means.fit.family.is_linear:
        return f"Marginal mean on the {means.scale_name} scale"
    if means.fit.family.has_trials:
        return "Probability"
    if means.column != "emmean" or (means.scale is not None and means.on_response):
        response = means.fit.design.formula.response
        assert response is not None
        return f"Marginal mean of {', '.join(columns_in(means.fit.design, [response]))}"
    return f"Marginal mean of {response_name(means.fit)}"


def _is_linked(means: MarginalMeans) -> bool:
    return means.scale is not None and not means.on_response and means.scale_name != "link"


@specialises(plot)
@views.plot.register(MarginalMeans)
def _means(means: MarginalMeans, *, ax: Any = None) -> Any:
    return _forest(means.grouped_table, f"{_quantity(means)}, {100 * means.level:g}% interval", ax)


@specialises(plot)
@views.plot.register(MeansAndContrasts)
def _means_of_pair(result: MeansAndContrasts, *, ax: Any = None) -> Any:
    return _means(result.emmeans, ax=ax)


@specialises(plot)
@views.plot.register(Thresholds)
def _thresholds(result: Thresholds, *, ax: Any = None) -> Any:
    return _forest(result.grouped_table, f"{result.column.upper()}, {100 * result.level:g}% interval", ax)


@specialises(plot)
def _contrasts(table: GroupedTable, *, ax: Any = None) -> Any:
    quantity = str(table.columns[table.keys_shown]).replace(".", " ").capitalize()
    level = stated_level(table.notes)
    kind = "HPD interval" if "lower.HPD" in table else "interval"
    return _forest(table, f"{quantity}, {100 * level:g}% {kind}" if level else quantity, ax)


def _with_covariates(fit: LikelihoodFit | BayesFit, left: str, right: str, at: Any) -> tuple[Any, frozenset[str]]:
    """`at` with values for the covariates that the figure shows and it lacks; and the variables that are factors."""
    across = read_specs(fit, f"~ {right}", None)
    of_outcome = {response_name(fit), "cut"} - set(fit.design.values)
    names = [name for name in (*read_specs(fit, f"~ {left}", None).names, *across.names) if name not in of_outcome]
    grid = ReferenceGrid.of(fit.design, at, names, linear=tuple(range(len(fit.design.predictors))))
    at = dict(at or {})
    for name in names:
        if name not in at and name not in grid.discrete and len(grid.axes[name]) == 1:
            observed = np.asarray(grid.observed[name], dtype=np.float64)
            at[name] = along_axis(observed) if across.compared == [name] else spotlights(observed).values
    return at, grid.discrete


@generic
def emmip(fit: LikelihoodFit | BayesFit, formula: str, *, ax: Any = None, **options: Any) -> Any:
    """An interaction plot of marginal means with their intervals. `options` go to `emmeans`.

    formula: "a ~ b | c" puts b on the horizontal axis, with a line for each a and a panel for each c.
        Unless `at` has its values, a covariate b runs over its range, and a covariate a or c is at its mean and one
        SD either side. Over more than 12 values of b, the intervals become a band.

    >>> from lmerpy import emmip, lmer, load_dataset
    >>> fit = lmer("angle ~ recipe * temperature + (1 | recipe:replicate)", load_dataset("cake"))
    >>> emmip(fit, "recipe ~ temperature").axes[0].get_xlabel()
    'temperature'
    """
    left, tilde, right = str(formula).partition("~")
    if not (tilde and right.partition("|")[0].strip()):
        raise ArgumentError(f"formula must be like 'a ~ b', '~ b' or 'a ~ b | c', not {formula!r}.")
    options["at"], discrete = _with_covariates(fit, left, right, options.get("at"))
    means = emmeans(fit, f"~ {left} * {right}", **options)
    table = means.grouped_table
    lines = emmeans(fit, f"~ {left}", **options).cells.columns if left.strip() else []
    if response_name(fit) not in read_specs(fit, f"~ {left}", None).names:  # probabilities always bring their category
        lines = [name for name in lines if name != response_name(fit)]
    traces = [table.columns[means.cells.columns.get_loc(name)] for name in lines]
    across = [name for name in table.columns[: table.keys_shown] if name not in (*traces, *table.by)]
    series, names = pd.factorize(_cell_labels(table, traces, True))
    groups, titles = pd.factorize(_cell_labels(table, table.by, True))
    places, ticks = pd.factorize(_cell_labels(table, across))
    covariates = set(table.select_dtypes("number")) - discrete
    is_numeric = len(across) == 1 and across[0] in covariates and len(ticks) > 2
    x = table[across[0]].to_numpy(float) if is_numeric else places
    check_series(len(names), left.strip(), "Put it after the | for panels, or choose values with at=.")
    is_curve = is_numeric and len(ticks) > _MOST_BARS
    if not is_curve:  # move the lines apart, so that their bars do not merge
        step = np.diff(np.unique(x)).min() if len(ticks) > 1 else 1
        x = x + step * min(0.08, 0.4 / len(names)) * (series - (len(names) - 1) / 2)
    (centre, lower, upper), view = _within_view(_estimates(table))

    size = None if len(titles) == 1 else (3.2, 2.8)
    panels = Panels(ax, len(titles), size, remedy="Choose fewer values with at=.", sharey=True)
    for group, axes in enumerate(panels.axes):
        for line in range(len(names)):
            rows = np.flatnonzero((groups == group) & (series == line))
            rows = rows[np.argsort(x[rows])]
            if is_curve:
                marks.band(axes, x[rows], lower[rows], upper[rows], COLOURS[line])
            else:
                axes.vlines(x[rows], lower[rows], upper[rows], color=COLOURS[line], linewidth=1)
            style = {"marker": MARKERS[line], "markersize": 5, "markevery": len(rows) // 5 if is_curve else None}
            axes.plot(x[rows], centre[rows], color=COLOURS[line], linewidth=1.4, **style)
        if view is not None:
            axes.set_ylim(view)
        panels.title(axes, titles[group])
    if not is_numeric:
        panels.name_columns(list(ticks), 20)
    panels.label(", ".join(across), _quantity(means))
    if traces:
        panels.legend(series_keys(names))
    return panels.figure
