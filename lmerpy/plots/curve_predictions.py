"""The numbers behind fitted curves: where they are evaluated, their heights and their bands.

A curve is the mean prediction over its own rows, with `x` set to each value in turn. So whatever else varies among
those rows, such as items or covariates, is averaged as it is in the points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import tails
from lmerpy.bayes.predictions import posterior_epred
from lmerpy.design.design import Design
from lmerpy.design.group_replay import groupwise_parts
from lmerpy.design.replay import new_matrices, replay_scope
from lmerpy.design.values import Factor, as_factor
from lmerpy.errors import ArgumentError, suggestion
from lmerpy.formula.nodes import Node
from lmerpy.inference.expressions import as_series, columns_in, fitted_value, is_call_of, with_stand_ins
from lmerpy.inference.lm_list import LmList
from lmerpy.inference.predict import predict
from lmerpy.plots import marks
from lmerpy.plots.bands import confidence_band
from lmerpy.plots.variables import column

_STEPS = 41
_ROWS_AVERAGED = 4_000  # over all curves
_DRAWS = 400


@dataclass(frozen=True, eq=False)
class Curve:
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


def horizontal_variable(design: Design, x: str | None) -> tuple[str, Any]:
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


def horizontal_grid(design: Design, name: str, seen: Floats) -> Floats:
    """Even steps, and finer ones where the values crowd, as they do under a logarithm."""
    if name in columns_in(design, _groupers(design)):  # as in year + (1 | year): other values have no effects
        values = np.unique(seen)
        return values[marks.evenly(len(values), _STEPS)]
    even = np.linspace(seen.min(), seen.max(), _STEPS)
    crowded = np.unique(np.quantile(seen, np.linspace(0, 1, _STEPS)))
    return np.union1d(even, crowded[1:][np.diff(crowded) < (even[1] - even[0]) / 2])


class CurvePredictions:
    """The rows to predict for some curves, and the matrix that averages them into the curves' points."""

    def __init__(self, fit: Any, name: str, x: Any, curves: Sequence[Curve], sizes: Floats) -> None:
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
            return [np.quantile(draws, tails(level), axis=0) for draws in curves]
        if isinstance(self.fit, LmList):
            return [None] * len(curves)
        rows = new_matrices(self.fit.design, self.new, range(len(self.fit.design.terms)), True, self.offset)
        ends = confidence_band(self.fit, rows, self.averages, np.hstack(curves)[0], self.ends, level)
        return np.split(ends, self.ends, axis=1)
