"""Derivatives of the linear predictor in the cells of a reference grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.design.design import Design
from lmerpy.design.group_replay import groupwise_parts
from lmerpy.design.rows import expression
from lmerpy.design.values import Factor, Matrix, Value, as_factor
from lmerpy.errors import ArgumentError, DataError, FormulaError, listing, suggestion
from lmerpy.formula.nodes import Name, Node
from lmerpy.inference.differences import least_step, one_sided_slopes
from lmerpy.inference.expressions import (
    columns_in,
    fitted_value,
    grid_variables,
    numeric_columns,
    unwrapped,
    with_columns,
    with_stand_ins,
)
from lmerpy.inference.reference_grid import ReferenceGrid, offset_argument, read_as_levels

_RIGHT = 1
_LEFT = -1
_NUDGE = 1e-12  # in units of the spread: how near a factor's step must be to count as at the point
_KINK = 1e-5  # the relative difference between the slopes on the two sides


@dataclass(frozen=True, eq=False)
class Covariate:
    """The `var` of a trend or threshold, and the column of a grid that moves it."""

    grid: ReferenceGrid
    column: str
    observed: Floats  # the column, in the rows used
    through: Node | None = None  # `var`, if it is a function of the column and not the column itself

    @classmethod
    def of(
        cls,
        design: Design,
        var: object,
        at: Mapping[str, Any] | None,
        named: Sequence[str],
        linear: tuple[int, ...] = (0,),
    ) -> "Covariate":
        """`var` is a numeric column, or an expression in the fixed effects such as log(x)."""
        node = _find(design, var)
        groupwise = groupwise_parts(design, [node])
        grid = ReferenceGrid.of(design, at, named, [*columns_in(design, [node]), *groupwise], linear)
        name = node.name if isinstance(node, Name) else node.text
        if name in grid.axes:
            return cls._of_column(grid, name)
        inner = with_stand_ins(node, groupwise)
        sources = grid_variables(design, [inner])
        if not set(sources) <= grid.axes.keys():
            terms = list(groupwise_parts(design, grid.predictors.values()))
            raise ArgumentError(f"{name} enters the model only through {listing(terms)}. Name one of those as var.")
        derived = grid.with_derived(inner)
        elsewhere = grid_variables(design, [*derived.predictors.values(), *derived.offsets])
        if not set(sources) <= set(elsewhere):
            return cls(derived, name, np.asarray(fitted_value(design, node), dtype=np.float64))
        if len(sources) > 1:
            raise ArgumentError(
                f"{name} cannot change unless other terms do, and they depend on which of {listing(sources)} "
                "changes. Name one of those as var."
            )
        return cls._of_column(grid, sources[0], inner)

    @classmethod
    def _of_column(cls, grid: ReferenceGrid, name: str, through: Node | None = None) -> "Covariate":
        observed = grid.observed[name]
        if isinstance(observed, Factor) or name in read_as_levels(grid.design, grid.predictors.values()):
            raise ArgumentError(f"{name!r} is not a numeric predictor of the model, which treats it as a factor.")
        return cls(grid, name, np.asarray(observed, dtype=np.float64), through)

    @property
    def spread(self) -> float:
        return float(np.nanstd(self.observed) or np.nanmax(np.abs(self.observed)) or 1)

    @property
    def in_cells(self) -> Floats:
        return np.asarray(self.grid.columns[self.column], dtype=np.float64)

    def moves(self, node: Node) -> bool:
        return self.column in grid_variables(self.grid.design, [node])

    def slopes(self, node: Node, side: int) -> Floats:
        """(k, cells): the derivatives of the k columns of `node`; NaN where there is none on that side."""
        if isinstance(node, Name):
            return np.ones((1, self.grid.size))

        def evaluate(x: Floats) -> Floats:
            return numeric_columns(self.grid.scope({self.column: x}).variable(node))

        return one_sided_slopes(evaluate, self.in_cells, self.spread, side)

    def keeps_level(self, node: Node, factor: Factor, side: int) -> Bools:
        """(cells,): whether `node`, whose value is `factor`, is the same just to that side."""
        x = self.in_cells
        nudged = x + side * np.maximum(least_step(x), _NUDGE * self.spread)
        beside = as_factor(self.grid.scope({self.column: nudged}).variable(node))
        return beside.on_levels(factor.levels).codes == factor.codes


def _find(design: Design, var: object) -> Node:
    """The column or numeric expression that `var` names, without any I() around it."""
    nodes = [*design.fixed.terms.variables.values(), *design.formula.offsets, *offset_argument(design)]
    if design.formula.curve:
        nodes += design.formula.curve.covariates.values()
    parts = {part.text: part for node in nodes for part in node.walk() if columns_in(design, [part])}
    try:
        node = parts.get(expression(var, design.table).text) if isinstance(var, str) else None
    except FormulaError:
        node = None
    if node is None or not isinstance(fitted_value(design, node), np.ndarray):
        columns = {name: fitted_value(design, Name(name)) for name in columns_in(design, nodes)}
        terms = {text: design.values[text] for text in design.fixed.terms.variables}
        numeric = [name for name, value in (columns | terms).items() if isinstance(value, np.ndarray)]
        raise ArgumentError(f"var={var!r} is not a numeric predictor of the model. {suggestion(var, numeric)}")
    return unwrapped(node)


def trend_rows(covariate: Covariate) -> tuple[Floats, list[str]]:
    """(cells, all columns + offset): the derivatives of the grid's rows; and notes on what they leave out."""
    grid = covariate.grid
    values = grid.values(grid.scope())
    moving = {text: node for text, node in grid.predictors.items() if covariate.moves(node)}
    factors = {text: value for text, value in values.items() if text in moving and isinstance(value, Factor)}
    numeric = {text: node for text, node in moving.items() if text not in factors}
    offsets = [node for node in grid.offsets if covariate.moves(node)]
    if not (numeric or offsets):
        raise ArgumentError(
            f"{covariate.column!r} is not a numeric predictor of the model, which has it only in the steps of "
            f"{listing(list(factors))}. Compare its values with emmeans() and at=."
        )
    nodes = {node.text: node for node in (*numeric.values(), *offsets, covariate.through) if node is not None}
    slopes, kinked = _slopes(covariate, nodes, factors)

    rows = np.zeros((grid.size, len(grid.design.columns) + 1))
    for text in numeric:
        rows[:, :-1] += _product_rule(grid, values, text, slopes[text])
    for node in offsets:
        rows[:, -1] += slopes[node.text][0]
    if covariate.through is not None:
        inner_slope = slopes[covariate.through.text][0]
        if (inner_slope == 0).any():
            raise DataError(
                f"{covariate.through.text} does not change with {covariate.column} in part of the reference grid, so "
                f"there is no trend in it. Use var={covariate.column!r}, or choose other values with at=."
            )
        rows /= inner_slope[:, None]

    notes = []
    flat = [*factors, *(text for text in numeric if not slopes[text].any())]
    if flat:
        notes.append(f"NOTE: These terms are flat here, and any steps in them are not counted: {', '.join(flat)}")
    if kinked:
        notes.append(f"NOTE: At the kink of {', '.join(kinked)}, the slope is that for larger {covariate.column}")
    if offsets:
        notes.append(f"Trends include the slope of {', '.join(node.text for node in offsets)}")
    return rows, notes


def covariate_trends(covariate: Covariate) -> Floats | None:
    """(C, cells): the derivatives of the grid's `covariates`. A condition among them has none."""
    grid = covariate.grid
    if grid.design.formula.curve is None or grid.covariates is None:
        return None
    trends = np.zeros_like(grid.covariates)
    for trend, text in zip(trends, grid.design.formula.curve.covariates, strict=True):
        node = grid.predictors[text]
        if covariate.moves(node) and not isinstance(grid.design.values[text], Factor):
            nodes = {part.text: part for part in (node, covariate.through) if part is not None}
            slopes = _slopes(covariate, nodes, {})[0]
            trend[:] = slopes[node.text][0] / (1 if covariate.through is None else slopes[covariate.through.text][0])
    return trends


def _slopes(
    covariate: Covariate, nodes: Mapping[str, Node], factors: Mapping[str, Factor]
) -> tuple[dict[str, Floats], list[str]]:
    """The derivatives (k, cells) of `nodes`, and those of them that have a kink in some cell.

    They are taken to the right, unless the model has a step there and none to the left.
    """
    slopes = {}
    has_slope = {}
    keeps_levels = {}
    for side in (_RIGHT, _LEFT):
        slopes[side] = {text: covariate.slopes(node, side) for text, node in nodes.items()}
        has_slope[side] = ~np.isnan(np.vstack(list(slopes[side].values()))).any(axis=0)
        kept = [covariate.keeps_level(covariate.grid.predictors[text], factors[text], side) for text in factors]
        keeps_levels[side] = np.all(kept, axis=0)
    has_none = ~has_slope[_RIGHT] & ~has_slope[_LEFT]
    if has_none.any():
        raise DataError(
            f"The model jumps or is vertical at {covariate.column} = {covariate.in_cells[has_none][0]:g}, so it has "
            "no trend there. Choose values on either side with at=."
        )
    is_left = has_slope[_LEFT] & (~has_slope[_RIGHT] | (keeps_levels[_LEFT] & ~keeps_levels[_RIGHT]))
    chosen = {}
    kinked = []
    for text in nodes:
        left = slopes[_LEFT][text]
        right = slopes[_RIGHT][text]
        chosen[text] = np.where(is_left, left, right)
        if np.any(~is_left & (np.abs(right - left) > _KINK * _typical_slope(covariate, text, right))):
            kinked.append(text)
    return chosen, kinked


def _typical_slope(covariate: Covariate, text: str, slopes: Floats) -> Floats:
    """(cells,): the size that a difference between `slopes` (k, cells) is judged against, even where they are 0."""
    fitted = covariate.grid.design.values.get(text)
    overall = 0.0
    if isinstance(fitted, Matrix | np.ndarray):
        overall = np.std(fitted.columns if isinstance(fitted, Matrix) else fitted) / covariate.spread
    return np.abs(slopes).max(axis=0) + overall


def _product_rule(grid: ReferenceGrid, values: Mapping[str, Value], text: str, slopes: Floats) -> Floats:
    """(cells, all columns): the part of the derivative of X that is due to the predictor `text`."""
    derivative = with_columns(values[text], slopes)
    zero = with_columns(values[text], np.zeros_like(slopes))
    rows = np.zeros((grid.size, len(grid.design.columns)))
    for k, layout in zip(grid.linear, grid.layouts, strict=True):
        moved, still = (layout.build({**values, text: own}, grid.size) for own in (derivative, zero))
        rows[:, grid.design.predictors[k].columns] = (moved - still).T
    return rows
