"""The coefficient plot: the estimates of one fit or several, with their intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.bayes.fit import BayesFit
from lmerpy.boundary import public
from lmerpy.design.column_labels import INTERCEPT, Labeller, columns_by_name
from lmerpy.errors import ArgumentError, LimitError, as_list, flag, probability, suggestion
from lmerpy.inference.coefficient_summary import coefficient_summary, in_component
from lmerpy.inference.named_fits import named_fits
from lmerpy.inference.standardised import standardize_parameters
from lmerpy.plots import marks
from lmerpy.plots.canvas import COLOURS, MARKERS, MOST_LABELS, Panels, check_series, key, rows_height

_ROW_SHARE = 0.6  # of a row's height, over which several fits spread
_INCHES_PER_FIT = 0.13
_COLUMNS = ["estimate", "conf.low", "conf.high"]


def _estimates(fit: Any, level: float, standardize: bool, component: str, **errors: Any) -> pd.DataFrame:
    """By the coefficients' full names."""
    if standardize:
        table = standardize_parameters(fit, ci=level, component="all", **errors).to_frame().drop(columns="CI")
    else:
        table = coefficient_summary(fit, level, None, **errors)[_COLUMNS]
    return table.set_axis(_COLUMNS, axis=1).iloc[in_component(fit, list(table.index), component).places]


def _rows(
    fits: Sequence[Any], tables: Sequence[pd.DataFrame], terms: Any, intercept: bool, labeller: Labeller
) -> dict[str, dict[int, str]]:
    """For each row's label, the coefficient that each fit has there. `a:b` and `b:a` share a row."""
    members: dict[object, dict[int, str]] = {}
    labels: dict[object, str] = {}
    meanings: dict[str, object] = {}
    slopes = []
    for place, (fit, table) in enumerate(zip(fits, tables, strict=True)):
        columns = columns_by_name(fit.design)
        for name in table.index:
            column = columns.get(name)
            meaning = meanings[name] = name if column is None else column.meaning
            members.setdefault(meaning, {})[place] = name
            labels.setdefault(meaning, labeller.column(name, column))
            if column is not None and column.name != INTERCEPT:
                slopes.append(name)
    for name in as_list(terms):
        if name not in meanings:
            raise ArgumentError(f"terms names {name!r}, which is no coefficient. {suggestion(name, meanings)}")
    chosen = as_list(terms) or (list(meanings) if intercept or not slopes else slopes)
    rows = {labels[meanings[name]]: members[meanings[name]] for name in chosen}
    if len(rows) < len({meanings[name] for name in chosen}):
        raise ArgumentError("labels gives two coefficients the same name. Give each its own.")
    return rows


def _axis_label(fits: Sequence[Any], level: float, exponentiate: bool, standardize: bool) -> str:
    families = [fit.family for fit in fits]
    what = "Estimate"
    if exponentiate:
        are_odds = all(family.discrete and family.link.name == "logit" for family in families)
        what = "Odds ratio" if are_odds else "Ratio"
    if standardize:
        what = f"Standardised {what.lower()}"
    kinds = dict.fromkeys("credible" if isinstance(fit, BayesFit) else "confidence" for fit in fits)
    return f"{what} with {100 * level:g}% {' or '.join(kinds)} interval"


def _ratio_axis(ax: Any) -> None:
    """Logarithmic, so that a ratio and its inverse are equally far from 1, but labelled in plain numbers."""
    from matplotlib import ticker

    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    if decades < 0.8:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
    ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_locator(ticker.NullLocator())


@public
def plot_coefficients(
    *fits: Any,
    names: Sequence[str] | None = None,
    terms: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    level: float = 0.95,
    intercept: bool = False,
    exponentiate: bool = False,
    standardize: bool = False,
    component: str = "cond",
    vcov: str | None = None,
    cluster: Any = None,
    ax: Any = None,
) -> Any:
    """A coefficient plot, or forest plot: each fixed effect with its interval, in a colour for each fit.

    fits, names, terms, labels, component, vcov, cluster: as in `model_table`.
    level: of the intervals, which are Wald's on the tests' df, or central ones of the draws.
    intercept: show intercepts and thresholds too.
    exponentiate: show ratios, such as odds ratios, on a logarithmic axis.
    standardize: show the coefficients of `standardize_parameters`, so that predictors in other units compare.

    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load_dataset("cbpp"), "binomial")
    >>> plot_coefficients(fit, exponentiate=True).axes[0].get_xlabel()
    'Odds ratio with 95% confidence interval'
    """
    models = named_fits("plot_coefficients", fits, names)
    check_series(len(models), "These fits", "Plot fewer at a time.")
    level = probability("level", level)
    exponentiate = flag("exponentiate", exponentiate)
    standardize = flag("standardize", standardize)
    labeller = Labeller(labels, in_words=True)
    tables = [_estimates(fit, level, standardize, component, vcov=vcov, cluster=cluster) for fit in models.values()]
    rows = _rows(list(models.values()), tables, terms, flag("intercept", intercept), labeller)
    labeller.check_all_used()
    if not rows:
        raise ArgumentError("The model has no fixed effects. For those of its groups, use dotplot().")
    if len(rows) > MOST_LABELS:
        raise LimitError(f"That makes {len(rows):,} rows; the limit is {MOST_LABELS}. Choose some with terms=.")

    panels = Panels(ax, size=(5, rows_height(list(rows), least=0.17 + _INCHES_PER_FIT * len(models))))
    axes = panels.axes[0]
    legend = []
    for place, (name, table) in enumerate(zip(models, tables, strict=True)):
        present = {height: members[place] for height, members in enumerate(rows.values()) if place in members}
        values = table.loc[list(present.values())].to_numpy().T
        centres, lower, upper = np.exp(values) if exponentiate else values
        heights = np.array(list(present)) + _ROW_SHARE * (place - (len(models) - 1) / 2) / len(models)
        style = {"color": COLOURS[place], "marker": MARKERS[place], "markersize": 4.5}
        axes.hlines(heights, lower, upper, color=COLOURS[place], linewidth=1.3)
        axes.plot(centres, heights, linestyle="none", **style)
        legend.append((name, key(**style)))
    marks.reference_line(axes, x=1 if exponentiate else 0)
    if exponentiate:
        _ratio_axis(axes)
    panels.name_rows(list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(_axis_label(list(models.values()), level, exponentiate, standardize))
    if len(models) > 1:
        panels.legend(legend)
    return panels.figure
