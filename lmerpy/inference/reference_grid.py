"""The reference grid (Searle, Speed and Milliken 1980, Am. Stat. 34, 216-221).

The grid crosses values of the raw variables, which the formula then transforms. As in R, the first
variable varies fastest.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.design.columns import Layout
from lmerpy.design.design import Design
from lmerpy.design.evaluate import Scope
from lmerpy.design.group_replay import groupwise_parts, in_typical_group
from lmerpy.design.lags import LaggedLevels
from lmerpy.design.replay import replay_variable
from lmerpy.design.rows import expression
from lmerpy.design.values import Factor, LongIntegers, Matrix, Value, as_factor, is_missing
from lmerpy.errors import ArgumentError, DataError, LimitError, listing, suggestion
from lmerpy.formula.nodes import Call, Name, Node
from lmerpy.inference.axes import Axis, chosen_values, default_values, levels_of, positions
from lmerpy.inference.expressions import columns_in, fitted_value, grid_variables, is_call_of, scope_of, with_stand_ins

_FACTOR_MAKERS = ("factor", "as.factor", "C", "ordered", "as.ordered", "relevel", "dummy")


def offset_argument(design: Design) -> list[Node]:
    """The expression that the fit was given as `offset=`, if any."""
    given = design.options.offset
    return [expression(given, design.table)] if isinstance(given, str) else []


def read_as_levels(design: Design, nodes: Collection[Node]) -> dict[str, str]:
    """The columns whose every value is a level, as in factor(x), each with the call that makes it so."""
    calls = [part for node in nodes for part in node.walk() if is_call_of(design, part, _FACTOR_MAKERS)]
    return {first.name: call.text for call in calls for first in call.children[:1] if isinstance(first, Name)}


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """Its variables are the data's columns, and any group mean such as ave(x, g) that the user names."""

    design: Design
    linear: tuple[int, ...]  # the linear predictors whose columns it fills
    axes: dict[str, Axis]
    observed: dict[str, Axis]  # in the rows used
    discrete: frozenset[str]  # factors, and numbers that the formula makes factors of
    predictors: dict[str, Node]  # those of the fixed effects, by their text
    offsets: tuple[Node, ...]  # those that are computed in each cell
    constant_offset: float
    derived: tuple[Node, ...] = ()  # expressions of the variables that `predictors` and `offsets` read as columns

    @classmethod
    def of(
        cls,
        design: Design,
        at: Mapping[str, Any] | None,
        named: Sequence[str] = (),
        moved: Sequence[str] = (),
        linear: tuple[int, ...] = (0,),
    ) -> "ReferenceGrid":
        """Factors at all their levels and covariates at their means, unless `at` has values for them.

        An `offset=` of the fit is held at its mean, unless it reads a column that is in `at`, `named` or `moved`.
        """
        if not isinstance(at, Mapping | None):
            raise ArgumentError(f"at must map variables to values, as in at={{'x': [1, 2]}}, not {at!r}.")
        at = at or {}
        has_offset = 0 in linear
        argument = offset_argument(design) if has_offset else []
        mentioned = {*at, *named, *moved}
        is_set = not mentioned.isdisjoint(columns_in(design, argument))
        offsets = [*(design.formula.offsets if has_offset else []), *(argument if is_set else [])]
        variables = {text: node for k in linear for text, node in design.predictors[k].fixed.terms.variables.items()}
        if design.formula.curve and len(linear) == len(design.predictors):
            variables |= design.formula.curve.covariates
        nodes = [*variables.values(), *offsets]
        _check_not_elsewhere(design, [*named, *at, *moved], [*nodes, *argument])
        groupwise = groupwise_parts(design, nodes)
        lagged_factors = {text for text in groupwise if isinstance(design.learnt[text], LaggedLevels)}  # have no mean
        stand_ins = {text: call for text, call in groupwise.items() if text in mentioned | lagged_factors}
        predictors = {text: with_stand_ins(node, stand_ins) for text, node in variables.items()}
        offsets = [with_stand_ins(node, stand_ins) for node in offsets]

        names = grid_variables(design, [*predictors.values(), *offsets])
        _check_names(design, [*named, *at], names, groupwise)
        _check_centring(design, groupwise, at)
        observed: dict[str, Any] = {name: fitted_value(design, stand_ins.get(name, Name(name))) for name in names}
        as_levels = read_as_levels(design, predictors.values())
        discrete = {name for name in names if isinstance(observed[name], Factor) or name in as_levels}
        for text, node in predictors.items():
            value = design.values[text]
            if isinstance(value, Factor) and value.origin != "logical":
                discrete.update(grid_variables(design, [node]))

        for name in discrete:
            if isinstance(observed[name], LongIntegers):  # floats would merge them
                observed[name] = as_factor(observed[name])
        axes = {
            name: chosen_values(name, values, at[name]) if name in at else default_values(values, name in discrete)
            for name, values in observed.items()
        }
        for name in at.keys() & as_levels.keys():
            chosen_values(as_levels[name], as_factor(observed[name]), at[name])  # refuses a number that is not a level
        _check_size(design, axes)
        constant_offset = _mean_offset_argument(design) if has_offset and not is_set else 0.0
        return cls(design, linear, axes, observed, frozenset(discrete), predictors, tuple(offsets), constant_offset)

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(axis) for name, axis in self.axes.items()}

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.sizes.values())

    @property
    def layouts(self) -> list[Layout]:
        return [self.design.predictors[k].fixed for k in self.linear]

    @property
    def terms(self) -> list[set[str]]:
        """The variables that each fixed term reads."""
        return [self._variables_of(term) for layout in self.layouts for term in layout.terms.terms]

    @property
    def interactions(self) -> list[set[str]]:
        """The same for the products of several predictors."""
        return [self._variables_of(term) for layout in self.layouts for term in layout.terms.terms if len(term) > 1]

    def _variables_of(self, term: Sequence[Node]) -> set[str]:
        return set(grid_variables(self.design, [self.predictors[node.text] for node in term]))

    def labels(self, names: Sequence[str]) -> pd.DataFrame:
        """A row for each combination of `names`."""
        places = positions([self.sizes[name] for name in names])
        columns = {name: levels_of(self.axes[name])[own] for name, own in zip(names, places, strict=True)}
        return pd.DataFrame(columns, pd.RangeIndex(places.shape[1])).infer_objects()

    def averaged_over(self, names: Sequence[str]) -> list[str]:
        return [name for name, size in self.sizes.items() if size > 1 and name not in names]

    def with_derived(self, node: Node) -> "ReferenceGrid":
        """The grid in which the expression `node` is a column, so that it can be changed wherever it occurs."""
        return replace(
            self,
            predictors={text: with_stand_ins(own, [node.text]) for text, own in self.predictors.items()},
            offsets=tuple(with_stand_ins(offset, [node.text]) for offset in self.offsets),
            derived=(*self.derived, node),
        )

    @cached_property
    def columns(self) -> dict[str, Value]:
        """The value (cells,) of each variable."""
        places = positions(list(self.sizes.values()))
        columns: dict[str, Value] = {name: self.axes[name][own] for name, own in zip(self.axes, places, strict=True)}
        for node in self.derived:
            columns[node.text] = self._scope_of(columns).numeric(node)
        return columns

    @cached_property
    def _typical_group(self) -> tuple[dict[str, Any], dict[str, Value]]:
        return in_typical_group(self.design, self.axes, self.size)

    def _scope_of(self, columns: Mapping[str, Value]) -> Scope:
        learnt, fillers = self._typical_group
        return scope_of(self.design, {**fillers, **columns}, self.size, learnt)

    def scope(self, changes: Mapping[str, Floats] | None = None) -> Scope:
        """Evaluates expressions in each cell, after `changes` to some columns."""
        return self._scope_of({**self.columns, **(changes or {})})

    def values(self, scope: Scope) -> dict[str, Value]:
        """The predictors in each cell."""
        fitted = self.design.values
        values = {text: replay_variable(scope, node, fitted[text]) for text, node in self.predictors.items()}
        for text, value in values.items():
            _check_defined(text, value)
        return values

    @property
    def covariates(self) -> Floats | None:
        """(C, cells): those of a nonlinear mean, if the grid has them."""
        curve = self.design.formula.curve
        if curve is None or not curve.covariates or not curve.covariates.keys() <= self.predictors.keys():
            return None
        scope = self.scope()
        return np.array([scope.numeric(self.predictors[text]) for text in curve.covariates])

    def rows(self, changes: Mapping[str, Floats] | None = None) -> Floats:
        """(cells, all columns + offset): X with its aliased columns, then the offset. Other predictors' are 0."""
        scope = self.scope(changes)
        values = self.values(scope)
        X = np.zeros((len(self.design.columns), self.size))
        for k in self.linear:
            predictor = self.design.predictors[k]
            X[predictor.columns] = predictor.fixed.build(values, self.size)
        offset = np.full(self.size, self.constant_offset)
        for node in self.offsets:
            offset += scope.numeric(node)
            _check_defined(node.text, offset)
        return np.vstack([X, offset]).T


def _check_not_elsewhere(design: Design, wanted: Sequence[str], nodes: Sequence[Node]) -> None:
    """Refuse a column that `nodes` do not read, if the formula of some other linear predictor does."""
    if len(design.predictors) == 1:
        return
    used = columns_in(design, nodes)
    for predictor in design.predictors:
        for name in columns_in(design, predictor.fixed.terms.variables.values()):
            if name in wanted and name not in used:
                owner = f"the formula for {predictor.name}" if predictor.name else "the model's own formula"
                raise ArgumentError(
                    f"{name!r} is in {owner}, and not in the one that these results describe. For that formula, pass "
                    f"component={predictor.name or 'cond'!r} to emmeans(); for the mean, component='response'."
                )


def _check_names(design: Design, wanted: Sequence[str], names: Sequence[str], groupwise: Mapping[str, Call]) -> None:
    for name in wanted:
        if name in names:
            continue
        within = [text for text, call in groupwise.items() if name in columns_in(design, [call])]
        if within:
            raise ArgumentError(
                f"{name!r} enters the model only through {listing(within)}. Name that instead, as in "
                f"at={{{within[0]!r}: [0, 1]}}."
            )
        advice = suggestion(name, [*names, *groupwise, *columns_in(design, offset_argument(design))])
        if design.options.offset is not None and not offset_argument(design):
            advice += " To set an offset that the fit was given as an array, pass offset=."
        raise ArgumentError(f"{name!r} is not a column that the fixed effects use. {advice}")


def _check_centring(design: Design, groupwise: Mapping[str, Call], at: Mapping[str, Any]) -> None:
    """center(x, by = g) subtracts the typical mean, which would contradict another that `at` gives for ave(x, g)."""
    centred = [call for text, call in groupwise.items() if text not in at and is_call_of(design, call, ["center"])]
    means = [call for text, call in groupwise.items() if text in at and is_call_of(design, call, ["ave"])]
    for call in centred:
        if at.keys() & set(grid_variables(design, [call])) & set(columns_in(design, means)):
            raise ArgumentError(f"With a group mean in at, give values for {call.text!r} and not for its column.")


def _check_size(design: Design, axes: Mapping[str, Axis]) -> None:
    cells = math.prod(map(len, axes.values()))
    most = min(limits.GRID_CELLS, limits.GRID_ENTRIES // max(len(design.columns), 1))
    if cells > most:
        widest = max(axes, key=lambda name: len(axes[name]))
        raise LimitError(
            f"The reference grid has {cells:,} cells; the limit is {most:,}. Choose fewer values with at=, "
            f"starting with {widest!r}, which has {len(axes[widest]):,}."
        )


def is_undefined(value: Value) -> bool:
    """Whether it is missing or infinite anywhere."""
    numbers = value.columns if isinstance(value, Matrix) else value
    return bool(is_missing(value).any() or (isinstance(numbers, np.ndarray) and np.isinf(numbers).any()))


def _check_defined(text: str, value: Value) -> None:
    if is_undefined(value):
        raise DataError(f"{text} is undefined in part of the reference grid. Choose other values with at=.")


def _mean_offset_argument(design: Design) -> float:
    """The mean of an offset that was given beside the formula."""
    if design.options.offset is None or design.offset is None:
        return 0.0
    in_formula = sum(np.mean(np.asarray(fitted_value(design, node))) for node in design.formula.offsets)
    return float(design.offset.mean() - in_formula)
