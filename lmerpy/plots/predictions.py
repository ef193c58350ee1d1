"""`plot_predictions`: how the mean prediction depends on up to three predictors, over the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.values import Factor, as_factor, label, match_levels
from lmerpy.errors import ArgumentError, choose, flag
from lmerpy.inference.average_effects import averager_for, avg_predictions, treatment_of_groups
from lmerpy.inference.axes import chosen_values, default_values, levels_of
from lmerpy.inference.outcomes import Outcome
from lmerpy.inference.recipes import observed_variable
from lmerpy.inference.specs import name_list
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.plots import marks
from lmerpy.plots.canvas import COLOURS, MARKERS, Panels, check_series, series_keys
from lmerpy.plots.shown_values import along_axis, spotlights
from lmerpy.plots.variables import grouping_named, response_name, success_name

_DRAWS = 1_000
_MOST_POINTS = 3_000  # in one panel and colour
_BINS = 10


@dataclass(frozen=True, eq=False)
class _Role:
    """A variable on the horizontal axis, in colours or in panels."""

    name: str
    values: Any  # (k,): those that are predicted
    texts: list[str]
    is_factor: bool
    of_rows: Any  # (n,): each row's nearest value, or -1 if its level is not shown
    observed: Any = None  # (n,), of a covariate

    @classmethod
    def of(cls, fit: LikelihoodFit | BayesFit, name: str, given: Any, is_axis: bool) -> "_Role":
        observed, is_discrete = observed_variable(fit.design, name)
        chosen = None if given is None else levels_of(chosen_values(name, observed, given, "condition"))
        if is_discrete or (is_axis and chosen is None and len(default_values(observed, False)) == 2):
            values = levels_of(default_values(observed, True)) if chosen is None else chosen
            factor = as_factor(observed)
            of_rows = np.append(match_levels(factor.levels, values), -1)[factor.codes]
            return cls(name, values, [label(value) for value in values], True, of_rows)
        assert not isinstance(observed, Factor)
        x = observed.astype(np.float64)
        meanings: Sequence[str] = ()
        if chosen is not None:
            values = np.sort(chosen).astype(np.float64)
        elif is_axis:
            values = along_axis(x, is_curve=True)
        else:
            values, meanings = spotlights(x)
        texts = [f"{value:g}" for value in values]
        if meanings:
            decimals = max(1 - int(np.floor(np.log10(np.diff(values).min()))), 0)
            texts = [f"{value:z.{decimals}f} ({meaning})" for value, meaning in zip(values, meanings, strict=True)]
        return cls(name, values, texts, False, np.searchsorted((values[1:] + values[:-1]) / 2, x), x)

    @property
    def titles(self) -> list[str]:
        return [f"{self.name} = {text}" if self.name else "" for text in self.texts]


def _within_range(table: pd.DataFrame, outcome: Outcome, level: float) -> pd.DataFrame:
    """With Wald intervals on a scale where the outcome has no bounds."""
    link = outcome.link
    eta = link.link(table["estimate"].to_numpy())
    margin = ndtri((1 + level) / 2) * table["std.error"].to_numpy() / link.slopes(eta)[0]
    ends = link.mean(np.array([eta - margin, eta + margin]))
    is_ordered = (ends[0] <= table["estimate"]) & (table["estimate"] <= ends[1])
    lower, upper = np.where(is_ordered, ends, table[["conf.low", "conf.high"]].T)
    return table.assign(**{"conf.low": lower, "conf.high": upper})


@generic
def plot_predictions(
    fit: LikelihoodFit | BayesFit,
    condition: str | Sequence[str] | Mapping[str, Any],
    *,
    points: bool | str = True,
    re_form: object = None,
    type: str | None = None,
    conf_level: float = 0.95,
    draw: bool = True,
    ax: Any = None,
) -> Any:
    """The mean prediction against a predictor, with its interval and the data. Its values are `avg_predictions`'.

    condition: up to three predictors: for the horizontal axis, the colours and the panels. A covariate runs over its
        range on the axis, and is otherwise at its mean and one SD either side. A dict gives values, or None for those.
    points: True for the data, which if binary are binned; "groups" or a grouping's name for each group's means; False
        for none. A row takes the colour and panel of the value nearest to its own.
    re_form, type, conf_level: as in `avg_predictions`. A Bayesian fit uses 1,000 draws.
    draw: False returns the table instead.

    >>> from lmerpy import lmer, load_dataset, plot_predictions
    >>> fit = lmer("distance ~ age * Sex + (1 | Subject)", load_dataset("Orthodont"))
    >>> plot_predictions(fit, ["age", "Sex"]).axes[0].get_xlabel()
    'age'
    """
    wanted = condition if isinstance(condition, Mapping) else dict.fromkeys(name_list("condition", condition))
    averager = averager_for(fit, type, re_form, None)
    outcome = averager.outcome
    most = 2 if outcome.factor else 3  # its levels take the colours
    if not 1 <= len(wanted) <= most:
        raise ArgumentError(f"condition must name from 1 to {most} predictors, the first for the horizontal axis.")
    roles = [_Role.of(fit, name, given, place == 0) for place, (name, given) in enumerate(wanted.items())]
    has_data = type is None or type.casefold() in ("response", "prob")
    if isinstance(points, str) and not has_data:
        raise ArgumentError(f"The data are not on the scale of type={type!r}. Leave out points.")
    data = _Data.of(fit, points) if has_data else None
    is_bayesian = isinstance(fit, BayesFit)
    options: dict[str, Any] = {
        "re_form": re_form,
        "type": type,
        "conf_level": conf_level,
        "draws": _DRAWS if is_bayesian else None,
    }
    if len(roles) > 1 and not outcome.factor and flag("draw", draw):
        check_series(len(roles[1].values), roles[1].name, "Name it third, for panels, or choose its values.")
    table = avg_predictions(fit, {role.name: role.values for role in roles}, **options).to_frame()
    if not is_bayesian:
        table = _within_range(table, outcome, conf_level).drop(columns=["statistic", "p.value"])
    if not flag("draw", draw):
        return table

    everywhere = np.zeros(fit.design.n, dtype=np.intp)
    estimates = table[["estimate", "conf.low", "conf.high"]].to_numpy()
    estimates = estimates.reshape(len(roles[0].values), -1, outcome.size, 3)
    if outcome.factor:
        check_series(outcome.size, outcome.factor, "Pass type='response' for the mean.")
        roles.insert(1, _Role(outcome.factor, outcome.levels, list(outcome.levels), True, everywhere))
        estimates = estimates.swapaxes(1, 2)
    while len(roles) < 3:
        roles.append(_Role("", [0], [""], True, everywhere))  # one colour, or one panel
    axis, colour, panel = roles
    estimates = estimates.reshape(len(axis.values), len(colour.values), len(panel.values), 3)
    size = None if len(panel.values) == 1 else (3.2, 2.8)
    panels = Panels(ax, len(panel.values), size, remedy="Choose fewer values.", sharex=True, sharey=True)
    for place, axes in enumerate(panels.axes):
        for series in range(len(colour.values)):
            slot = 0.6 / len(colour.values) if axis.is_factor else 0.0
            shift = slot * (series - (len(colour.values) - 1) / 2)
            if data is not None:
                is_shown = (panel.of_rows == place) & (axis.of_rows >= 0)
                category = series if outcome.factor else None
                rows = np.flatnonzero(is_shown if outcome.factor else is_shown & (colour.of_rows == series))
                data.draw(axes, axis, rows, category, series, shift, slot)
            _draw_estimates(axes, axis, estimates[:, series, place].T, series, shift)
        panels.title(axes, panel.titles[place])
    if axis.is_factor:
        panels.name_columns(axis.texts, 20)
    panels.label(axis.name, _quantity(fit, outcome, type))
    line = "none" if axis.is_factor else "-"
    entries = series_keys([title or "Model" for title in colour.titles], linestyle=line)
    panels.legend(entries, f"Mean {treatment_of_groups(averager)}".strip() + f", with {100 * conf_level:g}% interval")
    return panels.figure


def _quantity(fit: LikelihoodFit | BayesFit, outcome: Outcome, type: str | None) -> str:
    if outcome.factor:
        return "Probability"
    if type is not None and type.casefold() != "response":
        return f"Prediction ({type})"
    return f"Probability of {success_name(fit)}" if fit.family.has_trials else response_name(fit)


def _draw_estimates(axes: Any, axis: _Role, estimates: Floats, series: int, shift: float) -> None:
    centre, lower, upper = estimates
    colour = COLOURS[series]
    if axis.is_factor:
        x = np.arange(len(centre)) + shift
        axes.vlines(x, lower, upper, color=colour, linewidth=1.8, zorder=4)
        style = {"markersize": 7, "markeredgecolor": "white", "linestyle": "none"}
        axes.plot(x, centre, color=colour, marker=MARKERS[series], zorder=5, **style)
    else:
        marks.band(axes, axis.values, lower, upper, colour)
        axes.plot(axis.values, centre, color=colour, linewidth=1.8, zorder=4)


@dataclass(frozen=True, eq=False)
class _Data:
    """The responses behind a figure, on the scale of their mean."""

    fit: LikelihoodFit | BayesFit
    groups: Ints | None  # (n,), if each group's means are shown

    @classmethod
    def of(cls, fit: LikelihoodFit | BayesFit, points: bool | str) -> "_Data | None":
        if not isinstance(points, str):
            return cls(fit, None) if flag("points", points) else None
        name = choose("points", points, ["groups", *fit.design.groupings]) if fit.design.terms else None
        return cls(fit, grouping_named(fit.design, None if name == "groups" else name).codes)

    def draw(
        self, axes: Any, axis: _Role, rows: Ints, category: int | None, series: int, shift: float, slot: float
    ) -> None:
        """Of some `rows`; with a `category`, their shares in it."""
        if not axis.is_factor:
            rows = rows[(axis.observed[rows] >= axis.values[0]) & (axis.observed[rows] <= axis.values[-1])]
        if not len(rows):
            return
        fit = self.fit
        x = (axis.of_rows if axis.is_factor else axis.observed)[rows].astype(np.float64)
        y = fit.y[rows]
        if category is not None and fit.family.thresholds is not None:
            y = (fit.family.thresholds.codes(y) == category).astype(np.float64)
        is_share = category is not None or fit.family.has_trials
        weights = fit.prior_weights[rows] if is_share else np.ones(len(rows))
        style = {"marker": MARKERS[series], "alpha": 0.35}
        if self.groups is not None:
            is_few = axis.is_factor or len(np.unique(x)) <= 1.5 * _BINS
            frame = pd.DataFrame({"weight": weights, "x": weights * x, "y": weights * y})
            sums = frame.groupby([self.groups[rows], x] if is_few else self.groups[rows]).sum()
            x = (sums["x"] / sums["weight"]).to_numpy()
            y = (sums["y"] / sums["weight"]).to_numpy()
        elif is_share:
            x, y, totals = marks.binned(x, y, weights, len(axis.values) if axis.is_factor else _BINS)
            areas = 36 * (0.25 + 0.75 * totals / totals.max())
            axes.scatter(x + shift + 0.3 * slot, y, areas, COLOURS[series], linewidths=0, zorder=3, **style)
            return
        rng = np.random.default_rng(0)
        kept = rng.permutation(len(x))[:_MOST_POINTS]
        jitter = rng.uniform(0.2, 0.55, len(kept)) * slot  # beside the estimate, which a dense cloud would hide
        marks.points(axes, x[kept] + shift + jitter, y[kept], COLOURS[series], **style)
