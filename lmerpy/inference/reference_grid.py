"""The reference grid (Searle, Speed and Milliken 1980, Am. Stat. 34, 216-221), and averages over it.

The grid crosses values of the raw variables, which the formula then transforms. As in R, the first
variable varies fastest.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.design import Design
from lmerpy.design.evaluate import Scope
from lmerpy.design.replay import replay_variable
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, Value, as_factor, is_missing, label, match_levels
from lmerpy.errors import ArgumentError, DataError, LimitError, choose, listing, suggestion
from lmerpy.formula.nodes import Call, Name, Node
from lmerpy.inference.nesting import find_nests
from lmerpy.models.fit import LikelihoodFit

Axis = Factor | Floats  # the values that one variable takes


def columns_in(design: Design, nodes: Iterable[Node]) -> list[str]:
    """The data's columns that `nodes` read, in order."""
    names = (each.name for node in nodes for each in node.walk() if isinstance(each, Name))
    return [name for name in dict.fromkeys(names) if name in design.table.columns]


def name_list(argument: str, given: Any) -> list[str]:
    names = [] if given is None else [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"{argument} must be a variable's name or a list of names, not {given!r}.")
    return list(dict.fromkeys(names))


def positions(sizes: Sequence[int]) -> Ints:
    """(variables, cells): every combination, with the first variable varying fastest."""
    return np.indices(sizes[::-1]).reshape(len(sizes), math.prod(sizes))[::-1]


def regrouped(sizes: Mapping[str, int], first: Sequence[str]) -> Ints:
    """(other combinations, combinations of `first`): the places of cells that cross variables of these `sizes`."""
    names = list(sizes)
    order = [names.index(name) for name in (*first, *(name for name in names if name not in first))]
    places = np.arange(math.prod(sizes.values())).reshape(tuple(sizes.values()), order="F")
    return places.transpose(order).reshape((math.prod(sizes[name] for name in first), -1), order="F").T


def _levels(axis: Axis) -> np.ndarray:
    return axis.levels[axis.codes] if isinstance(axis, Factor) else axis


@dataclass(frozen=True, eq=False)
class Grid:
    design: Design
    weights: Floats  # (n,)
    axes: dict[str, Axis]
    observed: dict[str, Axis]  # in the rows used
    discrete: frozenset[str]  # factors, and numbers that the formula makes factors of

    @classmethod
    def of(cls, fit: LikelihoodFit, at: Mapping[str, Any] | None, named: Sequence[str] = ()) -> "Grid":
        """Factors at all their levels and covariates at their means, unless `at` has values for them."""
        if not isinstance(at, Mapping | None):
            raise ArgumentError(f"at must map variables to values, as in at={{'x': [1, 2]}}, not {at!r}.")
        design = fit.design
        at, nodes = at or {}, design.fixed.terms.variables
        names = columns_in(design, [*nodes.values(), *design.formula.offsets])
        for name in (*named, *at):
            if name not in names:
                raise ArgumentError(f"{name!r} is not a column that the fixed effects use. {suggestion(name, names)}")
        observed = {name: design.table.read(name)[design.rows.used] for name in names}
        discrete = {name for name in names if isinstance(observed[name], Factor)}
        for text, node in nodes.items():
            if isinstance(value := design.values[text], Factor) and value.origin != "logical":
                discrete.update(columns_in(design, [node]))
        axes = {
            name: _chosen(name, values, at[name]) if name in at else _default(values, name in discrete)
            for name, values in observed.items()
        }
        for text, node in nodes.items():
            if isinstance(node, Call) and node.function in ("factor", "as.factor", "C", "ordered"):
                for name in at.keys() & {each.name for each in node.children[:1] if isinstance(each, Name)}:
                    _chosen(text, as_factor(observed[name]), at[name])  # refuses a number that is not a level
        cells = math.prod(map(len, axes.values()))
        if cells > (most := min(limits.GRID_CELLS, limits.GRID_ENTRIES // max(len(design.columns), 1))):
            widest = max(axes, key=lambda name: len(axes[name]))
            raise LimitError(
                f"The reference grid has {cells:,} cells; the limit is {most:,}. Choose fewer values with at=, "
                f"starting with {widest!r}, which has {len(axes[widest]):,}."
            )
        return cls(design, fit.prior_weights, axes, observed, frozenset(discrete))

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(axis) for name, axis in self.axes.items()}

    def labels(self, names: Sequence[str]) -> pd.DataFrame:
        """A row for each combination of `names`."""
        places = positions([self.sizes[name] for name in names])
        columns = {name: _levels(self.axes[name])[each] for name, each in zip(names, places, strict=True)}
        return pd.DataFrame(columns, pd.RangeIndex(places.shape[1])).infer_objects()

    def averaged_over(self, names: Sequence[str]) -> list[str]:
        return [name for name, size in self.sizes.items() if size > 1 and name not in names]

    def covariate(self, var: object) -> Floats:
        """The values, in the rows used, of a numeric column or of a numeric term such as log(x)."""
        terms = {text: value for text, value in self.design.values.items() if text in self.design.fixed.terms.variables}
        known: dict[str, Value] = terms | self.observed
        numeric = [name for name, each in known.items() if isinstance(each, np.ndarray) and name not in self.discrete]
        if not isinstance(var, str) or var not in numeric:
            raise ArgumentError(f"var={var!r} is not a numeric predictor of the model. {suggestion(var, numeric)}")
        return np.asarray(known[var], dtype=np.float64)

    def rows(self, var: str | None = None, change: Callable[[Any], Floats] = np.asarray) -> Floats:
        """(cells, p + 1): X with its aliased columns, then the offset, after a `change` to the covariate `var`."""
        design, places = self.design, positions(list(self.sizes.values()))
        cells = places.shape[1]
        columns: dict[str, Value] = {name: self.axes[name][each] for name, each in zip(self.axes, places, strict=True)}
        if var in columns:
            columns[var] = change(columns[var])
        # The scope is given its columns ready made, so the table supplies only their names and length.
        table = Table(pd.DataFrame(0, pd.RangeIndex(cells), list(columns)))
        scope = Scope(table, design.options.functions, design.learnt, True, columns)
        nodes = design.fixed.terms.variables
        values = {text: replay_variable(scope, node, design.values[text]) for text, node in nodes.items()}
        if var in values and var not in self.axes:
            values[var] = change(values[var])
        offsets = {node.text: scope.numeric(node) for node in design.formula.offsets}
        for text, value in (values | offsets).items():
            if is_missing(value).any() or (isinstance(value, np.ndarray) and np.isinf(value).any()):
                raise DataError(f"{text} is undefined in part of the reference grid. Choose other values with at=.")
        offset = sum(offsets.values(), np.full(cells, self._argument_offset()))
        return np.vstack([design.fixed.build(values, cells), offset]).T

    def _argument_offset(self) -> float:
        """The mean of an offset that was given beside the formula."""
        design = self.design
        if design.options.offset is None or design.offset is None:
            return 0.0
        scope = Scope(design.table, design.options.functions, design.learnt, replaying=True)
        return float(np.mean(design.offset - sum(scope.numeric(n)[design.rows.used] for n in design.formula.offsets)))

    def average(self, rows: Floats, names: Sequence[str], weights: str = "equal") -> Floats:
        """`rows` (cells, k) averaged over the other variables, for each combination of `names`."""
        places = regrouped(self.sizes, names)
        shares = self._shares(names, choose("weights", weights, ["equal", "proportional", "cells"]))[places]
        return np.sum(rows[places] * shares[..., None], axis=0) / shares.sum(axis=0)[:, None]

    @cached_property
    def nests(self) -> dict[str, list[str]]:
        """For each nested factor, those that it is nested in."""
        design, codes = self.design, {}
        for text, node in design.fixed.terms.variables.items():
            names, value = columns_in(design, [node]), design.values[text]
            if isinstance(value, Factor) and len(names) == 1 and names[0] in self.discrete:
                own = as_factor(self.observed[names[0]]).codes.astype(np.intp)
                if len(pd.unique(own)) == len(pd.unique(value.codes)):  # the raw values behind cut() settle any factor
                    codes[names[0]] = own
        return find_nests(codes, [set(columns_in(design, term)) for term in design.fixed.terms.terms])

    def exists(self, names: Sequence[str]) -> Bools:
        """For each combination of `names`, whether the nesting of factors allows it."""
        return self._shares(names, "equal")[regrouped(self.sizes, names)].sum(axis=0) > 0

    def _shares(self, names: Sequence[str], weights: str) -> Floats:
        """(cells,): relative weights in an average. A nested factor is averaged within each nest first."""
        if weights == "cells":
            return self._frequencies(self.axes)
        shares = np.ones(math.prod(self.sizes.values()))
        if weights == "proportional":
            # As in R, the nests whose factors are averaged each keep their own proportions.
            apart = {outer for inner, outers in self.nests.items() if inner not in names for outer in outers}
            summed = regrouped(self.sizes, [name for name in self.axes if name in {*names, *self.nests} - apart])
            shares[summed] = self._frequencies(self.axes)[summed].sum(axis=1, keepdims=True)
        for inner, outers in self.nests.items():
            within = self._frequencies([inner, *outers])
            if weights == "equal" or inner in names:
                within = np.sign(within)
            if inner not in names:
                levels = regrouped(self.sizes, [inner])
                within[levels] /= np.maximum(within[levels].sum(axis=1, keepdims=True), 1e-300)
            shares *= within
        return shares

    def _frequencies(self, names: Collection[str]) -> Floats:
        """(cells,): the total weight of the rows with each cell's levels of `names`, continuous covariates aside."""
        design, places = self.design, positions(list(self.sizes.values()))
        of_row, of_cell, size = np.zeros(design.n, np.intp), np.zeros(places.shape[1], np.intp), 1
        inside = np.ones(design.n, dtype=bool)
        for (name, axis), own in zip(self.axes.items(), places, strict=True):
            if name not in names:
                continue
            values = self.observed[name]
            if name in self.discrete or (len(axis) > 1 and np.isin(np.asarray(values), _levels(axis)).all()):
                factor = as_factor(values)
                codes = np.append(match_levels(factor.levels, _levels(axis)), -1)[factor.codes]
                inside &= codes >= 0
                of_row, of_cell, size = of_row + size * codes, of_cell + size * own, size * len(axis)
        return np.bincount(of_row[inside], self.weights[inside], size)[of_cell].astype(np.float64)

    def at_mean(self, var: str) -> "Grid":
        """With one value of a covariate, even if it has only two."""
        return (
            replace(self, axes=self.axes | {var: self.covariate(var).mean(keepdims=True)}) if var in self.axes else self
        )


def _default(values: Axis, is_discrete: bool) -> Axis:
    if isinstance(values, Factor):
        return replace(values, codes=np.unique(values.codes[values.codes >= 0]))
    values = values[~np.isnan(values)]
    has_two = np.all((values == values.min()) | (values == values.max()))
    return np.unique(values) if is_discrete or has_two else values.mean(keepdims=True)


def _chosen(name: str, values: Axis, given: Any) -> Axis:
    wanted = pd.unique(np.array(list(given) if pd.api.types.is_list_like(given) else [given], dtype=object).ravel())
    if not len(wanted):
        raise ArgumentError(f"at has no values for {name!r}. Give at least one, or leave it out.")
    if isinstance(values, Factor):
        used = np.unique(values.codes[values.codes >= 0])
        found = match_levels(wanted, values.levels[used])
        if (found < 0).any():
            advice = suggestion(wanted[found < 0][0], map(label, values.levels[used]))
            raise ArgumentError(f"{name} has no level {listing(wanted[found < 0])} in the rows used. {advice}")
        return replace(values, codes=used[pd.unique(found)])
    numbers = pd.to_numeric(wanted, errors="coerce")
    if not np.isfinite(numbers).all():
        raise ArgumentError(f"{name} is numeric, so at needs finite numbers for it, not {listing(wanted)}.")
    return numbers
