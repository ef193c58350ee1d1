"""Apply a design's recipe to new data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.design import Design, Grouping
from lmerpy.design.evaluate import Scope
from lmerpy.design.group_replay import learnt_for_new_rows
from lmerpy.design.rows import check_finite, numeric_argument, refuse_rows
from lmerpy.design.spelling import gists
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, Matrix, Value, as_factor, as_groups, crossed, is_missing
from lmerpy.errors import ArgumentError, DataError, DataWarning, counted, listing, warn
from lmerpy.formula.nodes import Node


@dataclass(frozen=True, eq=False)
class Matrices:
    """X and the requested parts of Z for n complete rows."""

    index: pd.Index  # of all rows, complete or not
    complete: Ints | slice
    columns: Floats  # (p, n), aliased columns included
    effects: Mapping[int, Floats]  # place of the term: (k, n)
    codes: Mapping[str, Ints]  # grouping: (n,); new groups are numbered on from the fitted ones
    offset: Floats | float
    covariates: Floats | None = None  # (C, n), of a nonlinear mean

    def padded(self, values: Floats) -> Floats:
        """(..., n) to (..., all rows), with NaN in the incomplete ones."""
        full = np.full((*values.shape[:-1], len(self.index)), np.nan)
        full[..., self.complete] = values
        return full

    def without_intercept(self) -> "Matrices":
        """With zeros in the first column."""
        return replace(self, columns=np.vstack([0 * self.columns[0], self.columns[1:]]))

    def only(self, wanted: Bools) -> "Matrices":
        """With the rows that are not `wanted` (n,) counted as incomplete."""
        return Matrices(
            self.index,
            np.arange(len(self.index))[self.complete][wanted],
            self.columns[:, wanted],
            {place: columns[:, wanted] for place, columns in self.effects.items()},
            {name: codes[wanted] for name, codes in self.codes.items()},
            self.offset[wanted] if isinstance(self.offset, np.ndarray) else self.offset,
            None if self.covariates is None else self.covariates[:, wanted],
        )


def fitted_matrices(design: Design, terms: Sequence[int]) -> Matrices:
    """The design's own rows. With na_action="exclude", the incomplete ones keep their place."""
    index: pd.Index = design.index
    complete: Ints | slice = slice(None)
    shown = design.result_positions
    if len(shown) > design.n:
        index = design.table.index[shown]
        complete = np.searchsorted(shown, design.positions)
    effects = {place: design.terms[place].columns for place in terms}
    codes = {name: grouping.codes for name, grouping in design.groupings.items()}
    offset = 0.0 if design.offset is None else design.offset
    covariates = design.covariates if design.formula.curve else None
    return Matrices(index, complete, design.columns, effects, codes, offset, covariates)


def new_matrices(
    design: Design,
    data: Any,
    terms: Sequence[int],
    allow_new_levels: bool = False,
    offset: Any = None,
    ungrouped: Sequence[int] = (),
) -> Matrices:
    """Replay the fixed part and the random `terms`, reading only the columns that they need.

    Of the `ungrouped` terms, only the effects' columns are made.
    """
    if offset is not None and design.formula.offsets and design.options.offset is None:
        raise ArgumentError(f"{design.formula.offsets[0].text} is read from the new data. Leave offset= out.")
    scope = replay_scope(design, data)
    table = scope.table
    chosen = {place: design.terms[place] for place in (*terms, *ungrouped)}
    layouts = dict.fromkeys(term.layout for term in chosen.values())
    nodes = design.fixed.terms.variables
    for layout in layouts:
        nodes = nodes | layout.terms.variables
    values = {text: replay_variable(scope, node, design.values[text]) for text, node in nodes.items()}
    of_mean = design.formula.curve.covariates if design.formula.curve else {}
    covariates = {text: scope.numeric(node) for text, node in of_mean.items()}
    groupings = {chosen[place].grouping.name: chosen[place].grouping for place in terms}
    members = {name: _members(scope, grouping) for name, grouping in groupings.items()}
    total_offset = _argument(design, scope, "offset", offset, 0.0)
    for node in design.formula.offsets:
        total_offset = total_offset + scope.numeric(node)

    numbers = {**values, **covariates, "The offset": total_offset}
    needed = [*numbers.values(), *(factor for factors in members.values() for factor in factors)]
    usable = ~np.any([is_missing(value) for value in needed], axis=0)
    for text, value in numbers.items():
        check_finite(table, text, value, usable)
    complete = slice(None) if usable.all() else np.flatnonzero(usable)
    values = {text: value[complete] for text, value in values.items()}
    n = int(usable.sum())
    built = {layout: layout.build(values, n) for layout in layouts}
    effects = {place: built[term.layout][term.part] for place, term in chosen.items()}
    codes = {
        name: group_codes(groupings[name], [factor[complete] for factor in factors], allow_new_levels)
        for name, factors in members.items()
    }
    read = np.array([covariate[complete] for covariate in covariates.values()]) if covariates else None
    return Matrices(table.index, complete, design.fixed.build(values, n), effects, codes, total_offset[complete], read)


def _members(scope: Scope, grouping: Grouping) -> list[Factor]:
    try:
        return [as_groups(node.text, scope.variable(node)) for node in grouping.variables]
    except DataError as error:
        raise DataError(
            f"{error} To leave out the effects of all groups, pass re_form='~0'; to keep some, name their terms there."
        ) from None


def replay_variable(scope: Scope, node: Node, fitted: Value) -> Value:
    """A predictor in new data, as the same kind of value and with the same levels as it was fitted."""
    if isinstance(fitted, Matrix):
        value = scope.variable(node)
        if not (isinstance(value, Matrix) and value.suffixes == fitted.suffixes):
            raise DataError(f"{node.text} must give the {len(fitted.suffixes)} columns that it gave for the fit.")
        return value
    if not isinstance(fitted, Factor):
        return scope.numeric(node)
    factor = as_factor(scope.variable(node)).without_unused_levels().on_levels(fitted.levels)
    unseen = factor.labels[len(fitted.levels) :]
    if unseen:
        raise DataError(
            f"{node.text} has {counted(len(unseen), 'level')} that the fitted data did not have: {listing(unseen)}. "
            f"Use the fitted levels ({listing(fitted.labels)}); allow_new_levels concerns groups only."
        )
    return factor


def _argument(design: Design, scope: Scope, name: str, given: Any, default: float) -> Floats:
    """`weights` or `offset` for new rows: as given, or else from the columns that the fit took it from."""
    fitted_with = getattr(design.options, name)
    if given is None and fitted_with is None:
        return np.full(len(scope.table), default)
    if given is None and not isinstance(fitted_with, str):
        raise ArgumentError(f"The model was given {name} as an array. Pass {name}= for the new rows too.")
    if given is not None:  # a new expression has learnt nothing from the fitted data
        scope = Scope(scope.table, scope.user_functions)
    return numeric_argument(scope, fitted_with if given is None else given, name)


def replay_scope(design: Design, data: Any) -> Scope:
    return Scope(Table(data, is_kept=False), design.options.functions, learnt_for_new_rows(design), replaying=True)


def new_weights(design: Design, data: Any, weights: Any) -> Floats:
    scope = replay_scope(design, data)
    values = _argument(design, scope, "weights", weights, 1.0)
    refuse_rows(scope.table, values < 0, "weights is negative", "Weights must be 0 or more.")
    return np.where(values > 0, values, np.nan)


def new_codes(design: Design, data: Any, grouping: Grouping) -> Ints:
    """Each new row's group. Those that the fit did not have follow the fitted ones."""
    return group_codes(grouping, _members(replay_scope(design, data), grouping), allow_new_levels=True)


def group_codes(grouping: Grouping, factors: list[Factor], allow_new_levels: bool) -> Ints:
    factors = [factor.on_levels(levels) for factor, levels in zip(factors, grouping.variable_levels, strict=True)]
    if allow_new_levels:
        for factor, known in zip(factors, grouping.variable_levels, strict=True):
            _check_new_labels(grouping.name, factor, len(known))
    # Crossing the fitted levels together with the new rows numbers both alike.
    together = [
        Factor(np.concatenate([fitted, factor.codes]), factor.levels)
        for fitted, factor in zip(grouping.parts, factors, strict=True)
    ]
    cells, parts = crossed(together)
    code_of_cell = np.full(parts.shape[1], -1)
    code_of_cell[cells[: grouping.size]] = np.arange(grouping.size)
    unseen = np.flatnonzero(code_of_cell < 0)
    if len(unseen) and not allow_new_levels:
        labels = [":".join(f.labels[code] for f, code in zip(factors, parts[:, cell], strict=True)) for cell in unseen]
        raise DataError(
            f"{grouping.name} has {counted(len(unseen), 'level')} that the fitted data did not have: "
            f"{listing(labels)}. Pass allow_new_levels=True to treat them as new groups, or re_form='~0'."
        )
    code_of_cell[unseen] = grouping.size + np.arange(len(unseen))
    return code_of_cell[cells[grouping.size :]]


def _check_new_labels(name: str, factor: Factor, known: int) -> None:
    """Warn of new groups, the levels after the first `known`, that may be fitted ones misspelt."""
    new = np.unique(factor.codes[factor.codes >= known])
    if not len(new) or not isinstance(factor.levels[0], str):
        return
    keys = gists(factor.labels)
    fitted = dict(zip(keys[:known], factor.labels, strict=False))
    alike = [[factor.labels[code], fitted[keys[code]]] for code in new.tolist() if keys[code] in fitted]
    if alike:
        warn(
            f"{name} has new groups that differ from fitted ones only in case or spelling: {listing(alike)}. "
            "If they are the same, spell them as in the fitted data.",
            DataWarning,
        )
