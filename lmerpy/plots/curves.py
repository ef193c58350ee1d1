"""Fitted curves over the data: one panel for each group, and psychometric functions.

A curve is the mean prediction over its own rows, with `x` set to each value in turn. So whatever else varies among
those rows, such as items or covariates, is averaged as it is in the points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmerpy.arrays import Floats, Ints, places_by_code
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.predictions import posterior_epred
from lmerpy.design.design import Design, Grouping
from lmerpy.design.group_replay import groupwise_parts
from lmerpy.design.replay import new_matrices, replay_scope
from lmerpy.design.values import Factor, as_factor, label, match_levels
from lmerpy.errors import ArgumentError, as_list, listing, probability, silenced, suggestion
from lmerpy.formula.nodes import Node
from lmerpy.inference.expressions import as_series, columns_in, fitted_value, is_call_of, with_stand_ins
from lmerpy.inference.lm_list import LmList
from lmerpy.inference.predict import predict
from lmerpy.models.fit import Fit
from lmerpy.models.generics import generic
from lmerpy.plots import marks
from lmerpy.plots.bands import confidence_band
from lmerpy.plots.canvas import COLOURS, GREY, MARKERS, MOST_PANELS, Panels, key
from lmerpy.plots.variables import column, combinations, grouping_named, response_name, success_name

_STEPS = 41
_USUAL_PANELS = 36
_ROWS_AVERAGED = 4_000  # over all curves
_DRAWS = 400
_MOST_POINTS = 1_000  # under one curve


@dataclass(frozen=True, eq=False)
class _Curve:
    panel: int
    series: int
    rows: Ints
    grid: Floats  # values of x, or codes of its levels


def _variables(design: Design) -> list[Node]:
    layouts = [design.fixed, *(term.layout for term in design.terms)]
    return [node for layout in layouts for node in layout.terms.variables.values()]


def _lags(design: Design) -> dict[str, Node]:
    """Along a curve they keep their fitted values, as other covariates do."""
    parts = groupwise_parts(design, _variables(design))
    return {text: call for text, call in parts.items() if is_call_of(design, call, ["lag"])}


def _predictors(design: Design) -> list[str]:
    lags = _lags(design)
    nodes = [with_stand_ins(node, lags) for node in _variables(design)]
    covariates = design.formula.curve.covariates.values() if design.formula.curve else ()
    return columns_in(design, [*covariates, *nodes])


def _stimulus(design: Design, x: str | None) -> tuple[str, Any]:
    """The column on the horizontal axis, as a `Factor` if the formula makes one of it."""
    known = _predictors(design)
    if x is None and len(known) != 1:
        raise ArgumentError(f"Name the predictor for the horizontal axis as x. {suggestion('', known)}")
    name = known[0] if x is None else x
    if name not in known:
        raise ArgumentError(f"x={name!r} is not a column that the model's predictors use. {suggestion(name, known)}")
    values = column(design, name)
    nodes = design.fixed.terms.variables
    made = [design.values[text] for text, node in nodes.items() if name in columns_in(design, [node])]
    # factor(x) has a level for each value, but cut(x) and I(x > 0) leave x a number.
    is_factor = isinstance(values, Factor) or any(
        isinstance(value, Factor) and len(value.levels) >= len(np.unique(values)) for value in made
    )
    return name, as_factor(values).without_unused_levels() if is_factor else values.astype(float)


def _groupers(design: Design) -> list[Any]:
    return [node for grouping in design.groupings.values() for node in grouping.variables]


def _grid(design: Design, name: str, seen: Floats) -> Floats:
    """Even steps, and finer ones where the values crowd, as they do under a logarithm."""
    if name in columns_in(design, _groupers(design)):  # as in year + (1 | year): other values have no effects
        values = np.unique(seen)
        return values[marks.evenly(len(values), _STEPS)]
    even = np.linspace(seen.min(), seen.max(), _STEPS)
    crowded = np.unique(np.quantile(seen, np.linspace(0, 1, _STEPS)))
    return np.union1d(even, crowded[1:][np.diff(crowded) < (even[1] - even[0]) / 2])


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


class _Predictions:
    """The rows to predict for some curves, and the matrix that averages them into the curves' points."""

    def __init__(self, fit: Any, name: str, x: Any, curves: Sequence[_Curve], sizes: Floats) -> None:
        design = fit.design
        self.fit = fit
        used = dict.fromkeys([*_predictors(design), *columns_in(design, [*_groupers(design), *design.formula.offsets])])
        values_of = {variable: column(design, variable) for variable in used}
        values_of |= {text: fitted_value(design, call) for text, call in _lags(design).items()}
        table = pd.DataFrame({variable: as_series(values) for variable, values in values_of.items()})
        offset = np.zeros(design.n)
        if design.options.offset is not None:  # the part that was given beside the formula
            offset = design.offset - sum(map(replay_scope(design, table).numeric, design.formula.offsets))
        others = table.assign(**{name: offset})
        rng = np.random.default_rng(0)
        most = max(_ROWS_AVERAGED * _STEPS // sum(len(curve.grid) for curve in curves), 20)
        sources = []
        values = []
        blocks = []
        for curve in curves:
            kinds = others.iloc[curve.rows].groupby(list(table), observed=True, sort=False, dropna=False).ngroup()
            rows = curve.rows[np.unique(kinds, return_index=True)[1]]
            shares = np.bincount(kinds, sizes[curve.rows])
            kept = rng.permutation(len(rows))[:most]
            sources.append(np.tile(rows[kept], len(curve.grid)))
            values.append(np.repeat(curve.grid, len(kept)))
            blocks.append(sparse.kron(sparse.eye_array(len(curve.grid)), shares[kept, None] / shares[kept].sum()))
        source = np.concatenate(sources)
        value = np.concatenate(values)
        if isinstance(x, Factor):  # take each level from a row that has it, so that it keeps its type
            value = table[name].iloc[np.unique(x.codes, return_index=True)[1][value.astype(np.intp)]].array
        self.new = table.iloc[source].assign(**{name: value})
        self.offset = None if design.options.offset is None else offset[source]
        self.averages = sparse.block_diag(blocks, format="csr")
        self.ends = np.cumsum([len(curve.grid) for curve in curves])[:-1]

    def __call__(self, re_form: str | None) -> list[Floats]:
        """For each curve (draws, grid). A likelihood fit has one draw."""
        total: Any = 0.0
        step = 10_000 if isinstance(self.fit, BayesFit) else len(self.new)
        for part in (slice(start, start + step) for start in range(0, len(self.new), step)):
            new = self.new.iloc[part]
            offset = None if self.offset is None else self.offset[part]
            if isinstance(self.fit, BayesFit):
                draws = min(_DRAWS, len(self.fit.draws))
                means = posterior_epred(self.fit, new, re_form, draws=draws, offset=offset, seed=0)
            elif isinstance(self.fit, LmList):
                means = predict(self.fit, new, offset=offset)  # type: ignore[arg-type]
            else:
                means = predict(self.fit, new, re_form, True, "response", offset=offset)
            means = np.atleast_2d(means.to_numpy())
            total = total + (np.exp(1j * means) if self.fit.family.circular else means) @ self.averages[part]
        if self.fit.family.circular:  # mean directions, with each draw on the same turn as the others
            centre = np.sum(total, axis=0)
            total = np.angle(centre) + np.angle(total / centre)
        return np.split(total, self.ends, axis=1)

    def bands(self, curves: Sequence[Floats], level: float) -> Sequence[Floats | None]:
        """For each of the groups' own `curves`, the ends (2, grid) of its intervals."""
        if isinstance(self.fit, BayesFit):
            return [np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0) for draws in curves]
        if isinstance(self.fit, LmList):
            return [None] * len(curves)
        rows = new_matrices(self.fit.design, self.new, range(len(self.fit.design.terms)), True, self.offset)
        ends = confidence_band(self.fit, rows, self.averages, np.hstack(curves)[0], self.ends, level)
        return np.split(ends, self.ends, axis=1)


def _observed(fit: Any) -> tuple[Floats, Floats]:
    """The response on the scale of its mean, and how many trials stand behind each row."""
    if isinstance(fit, LmList):
        return np.asarray(fit.design.response, dtype=float), np.ones(fit.design.n)
    response = fit.specification.response if isinstance(fit, BayesFit) else fit
    if not fit.family.has_trials:
        return response.y, np.ones(fit.design.n)
    return response.y, response.weights if isinstance(fit, BayesFit) else fit.prior_weights


def _draw(fit: Any, x: str | None, by: Any, grouping: Grouping | None, levels: Any, level: float, ax: Any) -> Any:
    design = fit.design
    level = probability("level", level)
    is_binomial = fit.family.has_trials
    name, values = _stimulus(design, x)
    y, sizes = _observed(fit)
    series, labels = combinations(design, by, len(COLOURS), "colours")
    is_factor = isinstance(values, Factor)
    places = values.codes if is_factor else values
    shown = np.zeros(1, dtype=np.intp) if grouping is None else _levels_shown(grouping, levels)
    members = [np.arange(design.n)] if grouping is None else places_by_code(grouping.codes)
    seen = np.concatenate([places[members[code]] for code in shown])
    grid = _grid(design, name, seen)
    curves = [
        _Curve(panel, int(member), rows[series[rows] == member], np.unique(places[rows]) if is_factor else grid)
        for panel, rows in enumerate(members[code] for code in shown[:MOST_PANELS])
        for member in np.unique(series[rows])
    ]
    predictions = _Predictions(fit, name, values, curves, sizes)
    own = predictions(None)
    has_population = bool(design.terms) and not isinstance(fit, LmList)
    with silenced():  # the same rows, so any warning was given already
        population = predictions("~0") if has_population else own
        bands = predictions.bands(own, level)

    is_few = len(shown) <= 6
    size: tuple[float, float] | None = (2.4, 2.1) if is_few else (1.5, 1.45)
    columns = 3 if is_few else 6
    if len(shown) == 1:
        size = None
        columns = 1
    columns = 5 if 6 < len(shown) <= 15 else columns
    panels = Panels(ax, len(shown), size, columns, remedy="Choose fewer levels.", sharex=True, sharey=True)
    rng = np.random.default_rng(0)
    for curve, draws, typical, band in zip(curves, own, population, bands, strict=True):
        axes = panels.axes[curve.panel]
        colour = COLOURS[curve.series]
        marker = MARKERS[curve.series]
        rows = curve.rows
        slot = 0.7 / len(labels) * is_factor  # at a level, the series stand side by side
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
        ticks = {"marker": "_", "markersize": 12, "markeredgewidth": 1.4} if is_factor else {}
        axes.plot(along, np.median(draws, axis=0), color=colour, linewidth=1.4, **ticks)
        if band is not None and is_factor:
            axes.vlines(along, *band, color=colour, alpha=0.35, linewidth=5)
        elif band is not None:
            marks.band(axes, curve.grid, band[0], band[1], colour)
        if has_population:
            dashed = "_--" if is_factor else "--"
            axes.plot(along, np.median(typical, axis=0), dashed, color=colour if by else GREY, linewidth=0.9)
    for axes, code in zip(panels.axes, shown, strict=True):
        if grouping is not None:
            panels.title(axes, label(grouping.levels[code]))
    if is_factor:
        panels.name_columns(values.labels, 8 if len(shown) > 1 else 25)
    panels.label(name, f"Proportion of {success_name(fit)}" if is_binomial else response_name(fit))
    entries = [(text, key(color=c, marker=m)) for text, c, m in zip(labels, COLOURS, MARKERS, strict=False) if text]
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
