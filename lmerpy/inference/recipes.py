"""Build a model's rows, and their derivatives, from columns that may have been changed.

A group mean or a lag is read as a column of its own. So it keeps its value when the column behind it changes, and no
row depends on another.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.design.columns import Layout
from lmerpy.design.design import Design
from lmerpy.design.evaluate import Scope
from lmerpy.design.group_replay import groupwise_parts, learnt_for_new_rows
from lmerpy.design.replay import Matrices, new_codes, replay_variable
from lmerpy.design.values import Factor, Value
from lmerpy.errors import ArgumentError, DataError, listing, silenced, suggestion
from lmerpy.formula.nodes import Name, Node
from lmerpy.inference.axes import Axis
from lmerpy.inference.differences import one_sided_slopes
from lmerpy.inference.expressions import (
    as_series,
    columns_in,
    fitted_value,
    grid_variables,
    is_call_of,
    numeric_columns,
    scope_of,
    with_columns,
    with_stand_ins,
)
from lmerpy.inference.reference_grid import is_undefined, offset_argument, read_as_levels


@dataclass(frozen=True, eq=False)
class Recipe:
    design: Design
    terms: list[int]  # the random terms whose columns are built
    groupings: list[str]  # whose codes are needed
    predictors: dict[str, Node]  # of X and those terms, by their text
    covariates: list[Node]  # of a nonlinear mean
    offsets: list[Node]
    held: dict[str, Node]  # the group means and lags, which the others read as columns

    @classmethod
    def of(cls, design: Design, terms: Collection[int] = (), grouped: Collection[int] = ()) -> "Recipe":
        layouts = [design.fixed, *(design.terms[place].layout for place in terms)]
        predictors = {text: node for layout in layouts for text, node in layout.terms.variables.items()}
        covariates = list(design.formula.curve.covariates.values()) if design.formula.curve else []
        offsets = [*design.formula.offsets, *offset_argument(design)]
        groupwise = groupwise_parts(design, [*predictors.values(), *covariates, *offsets])
        held: dict[str, Node] = {
            text: call for text, call in groupwise.items() if not is_call_of(design, call, ["center"])
        }
        return cls(
            design,
            list(terms),
            list(dict.fromkeys(design.terms[place].grouping.name for place in grouped)),
            {text: with_stand_ins(node, held) for text, node in predictors.items()},
            [with_stand_ins(node, held) for node in covariates],
            [with_stand_ins(node, held) for node in offsets],
            held,
        )

    @property
    def nodes(self) -> list[Node]:
        return [*self.predictors.values(), *self.covariates, *self.offsets]

    @property
    def variables(self) -> list[str]:
        """What the predictors change with. Offsets do not count."""
        return grid_variables(self.design, [*self.predictors.values(), *self.covariates])

    @property
    def columns(self) -> list[str]:
        """Of the data, all that are read."""
        groups = [node for name in self.groupings for node in self.design.groupings[name].variables]
        return columns_in(self.design, [*self.nodes, *groups])

    def is_straight_in(self, name: str) -> bool:
        """Whether X, Z and the offset are straight lines in a numeric column, since no function is applied to it."""
        moving = [node for node in self.nodes if name in grid_variables(self.design, [node])]
        is_plain = all(isinstance(node, Name) for node in moving)
        return is_plain and not observed_variable(self.design, name)[1]

    def group_columns(self, grouping: str) -> set[str]:
        return set(columns_in(self.design, self.design.groupings[grouping].variables))

    def regrouped_by(self, names: Collection[str]) -> list[str]:
        """The groupings in which setting these columns moves a row to another group.

        A factor does that to `Worker:Machine`, but not to `arm:patient` if the patient alone settles the group.
        """
        factors = {name for name in names if observed_variable(self.design, name)[1]}
        moved = []
        for name in self.groupings:
            grouping = self.design.groupings[name]
            stays = np.array([factors.isdisjoint(columns_in(self.design, [node])) for node in grouping.variables])
            if not stays.all() and (
                not stays.any() or np.unique(grouping.parts[stays], axis=1).shape[1] < grouping.size
            ):
                moved.append(name)
        return moved

    def codes(self, name: str, columns: Mapping[str, Value]) -> Ints:
        """Each row's fitted group."""
        grouping = self.design.groupings[name]
        frame = pd.DataFrame({column: as_series(columns[column]) for column in sorted(self.group_columns(name))})
        with silenced():
            codes = new_codes(self.design, frame, grouping)
        unseen = np.flatnonzero(codes >= grouping.size)
        if len(unseen):
            example = listing(frame.iloc[unseen[:1]].astype(str).to_dict("records"))
            raise DataError(
                f"Some rows would be in groups of {name} that were not fitted, such as {example}. Pass "
                "re_form='integrate' to average over the population of groups, or re_form='~0'."
            )
        return codes

    @cached_property
    def _learnt(self) -> dict[str, Any]:
        return learnt_for_new_rows(self.design)

    def _scope(self, columns: Mapping[str, Value], size: int) -> Scope:
        return scope_of(self.design, columns, size, self._learnt)

    def _values(self, scope: Scope) -> dict[str, Value]:
        fitted = self.design.values
        return {text: replay_variable(scope, node, fitted[text]) for text, node in self.predictors.items()}

    def rows(self, columns: Mapping[str, Value], codes: Mapping[str, Ints], offset: Floats) -> Matrices:
        """offset: (n,), any that no expression gives."""
        size = len(offset)
        scope = self._scope(columns, size)
        values = self._values(scope)
        others = {node.text: scope.numeric(node) for node in (*self.covariates, *self.offsets)}
        for text, value in (values | others).items():
            if is_undefined(value):
                raise DataError(f"{text} is undefined at some of the values to average over. Choose others.")
        built = {layout: layout.build(values, size) for layout in self._layouts}
        return self._assembled(built, others, codes, offset)

    @property
    def _layouts(self) -> set[Layout]:
        return {self.design.fixed, *(self.design.terms[place].layout for place in self.terms)}

    def _assembled(
        self, built: Mapping[Layout, Floats], others: Mapping[str, Floats], codes: Mapping[str, Ints], offset: Floats
    ) -> Matrices:
        terms = self.design.terms
        return Matrices(
            pd.RangeIndex(len(offset)),
            slice(None),
            built[self.design.fixed],
            {place: built[terms[place].layout][terms[place].part] for place in self.terms},
            codes,
            offset + sum(others[node.text] for node in self.offsets),
            np.array([others[node.text] for node in self.covariates]) if self.covariates else None,
        )

    def derivatives(
        self, columns: Mapping[str, Value], codes: Mapping[str, Ints], name: str, spread: float
    ) -> Matrices:
        """Of `rows` in the column `name`, whose SD is `spread`. Steps do not count."""
        size = len(columns[name])
        values = self._values(self._scope(columns, size))
        moving = [node for node in self.nodes if name in grid_variables(self.design, [node])]
        numeric = [node for node in moving if not isinstance(values.get(node.text), Factor)]
        if not numeric:
            raise ArgumentError(f"The model has {name!r} only in steps, so it has no slope. Use avg_comparisons().")
        slopes = {node.text: self._slopes(node, columns, name, spread) for node in numeric}
        built = {layout: np.zeros((len(layout.names), size)) for layout in self._layouts}
        for layout, total in built.items():
            for text in slopes.keys() & layout.terms.variables.keys():  # the columns are linear in each predictor
                total += layout.build(values | {text: with_columns(values[text], slopes[text])}, size)
                total -= layout.build(values | {text: with_columns(values[text], 0 * slopes[text])}, size)
        others = {node.text: np.zeros(size) for node in (*self.covariates, *self.offsets)}
        others |= {text: slopes[text][0] for text in slopes.keys() & others.keys()}
        return self._assembled(built, others, codes, np.zeros(size))

    def _slopes(self, node: Node, columns: Mapping[str, Value], name: str, spread: float) -> Floats:
        """(k, n): of the k columns of `node`, to the right, or to the left where it jumps on the right."""
        x = np.asarray(columns[name], dtype=np.float64)
        if isinstance(node, Name):
            return np.ones((1, len(x)))

        def evaluate(moved: Floats) -> Floats:
            return numeric_columns(self._scope({**columns, name: moved}, len(x)).variable(node))

        with silenced():  # a step may leave the range of a spline
            slopes = one_sided_slopes(evaluate, x, spread, 1)
            if np.isnan(slopes).any():
                slopes = np.where(np.isnan(slopes).any(axis=0), one_sided_slopes(evaluate, x, spread, -1), slopes)
        if np.isnan(slopes).any():
            where = x[np.isnan(slopes).any(axis=0)][0]
            raise DataError(f"{node.text} jumps or is vertical at {name} = {where:g}. Use avg_comparisons().")
        return slopes


def observed_variable(design: Design, name: object) -> tuple[Axis, bool]:
    """A predictor's values in the rows used, and whether the model takes them as levels."""
    recipe = Recipe.of(design, range(len(design.terms)))
    known = grid_variables(design, recipe.nodes)
    if not isinstance(name, str) or name not in known:
        raise ArgumentError(f"{name!r} is not a predictor of the model. {suggestion(name, known)}")
    values: Any = fitted_value(design, recipe.held.get(name, Name(name)))
    return values, isinstance(values, Factor) or name in read_as_levels(design, recipe.nodes)
