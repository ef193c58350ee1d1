"""The rows that average effects are taken over, as they are or with some variables set to other values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmerpy.arrays import Floats, Ints
from lmerpy.design.design import Design
from lmerpy.design.replay import replay_scope
from lmerpy.design.rows import numeric_argument, refuse_rows
from lmerpy.design.values import Factor, Value, as_factor, crossed, is_missing
from lmerpy.errors import ArgumentError, DataError, counted
from lmerpy.formula.nodes import Name
from lmerpy.inference.expressions import fitted_value
from lmerpy.inference.outcome_averages import Averager
from lmerpy.inference.recipes import Recipe, observed_variable
from lmerpy.inference.reference_grid import offset_argument

_NUMBERS_PER_BATCH = 2_000_000  # in X, for the rows that are built at once


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """Rows that are alike in all that matters are kept once, with their total weight."""

    averager: Averager
    recipe: Recipe
    columns: dict[str, Value]  # of the m distinct rows
    offset: Floats  # (m,): what the fit was given as an array
    codes: dict[str, Ints]  # (m,), for each grouping whose effects are as fitted
    labels: pd.DataFrame  # of the G averages
    shares: Any  # sparse (G, m)
    count: int  # of all rows

    @classmethod
    def of(
        cls, averager: Averager, newdata: Any, by: list[str], wts: Any, ignored: Collection[str] = ()
    ) -> "WeightedRows":
        """ignored: columns that will always be set, so that rows may differ in them."""
        design = averager.fit.design
        recipe = Recipe.of(design, averager.terms, averager.selected)
        staying = [name for name in recipe.groupings if name not in recipe.regrouped_by(ignored)]
        ignored = set(ignored).difference(*map(recipe.group_columns, staying))
        sources = {name: Name(name) for name in (*recipe.columns, *by)} | recipe.held
        if newdata is None:
            count = design.n
            read = {name: fitted_value(design, node) for name, node in sources.items()}
        else:
            scope = replay_scope(design, newdata)
            count = len(scope.table)
            read = {name: scope.variable(node) for name, node in sources.items() if name not in ignored}
        _check_complete({name: read[name] for name in (by if newdata is None else read)}, count)
        offset = _array_offset(design, newdata, count)
        groups, labels = _groups({name: read[name] for name in by}, count)
        weights = _weights(averager.fit, newdata, wts, count)
        totals = np.bincount(groups, weights)
        if not totals.all():
            raise DataError("wts is zero in every row of an average. Leave those rows out.")

        needed = [name for name in (*recipe.columns, *recipe.held) if name not in ignored]
        kinds = _kinds([offset, *(read[name] for name in needed)])
        first = np.unique(kinds, return_index=True)[1]
        columns = {name: read[name][first] for name in needed}
        if newdata is None:
            codes = {name: design.groupings[name].codes[first] for name in staying}
        else:
            codes = {name: recipe.codes(name, columns) for name in staying}
        shares = sparse.csr_array((weights / totals[groups], (groups, kinds)))
        return cls(averager, recipe, columns, offset[first], codes, labels, shares, count)

    def _batches(self, count: int, size: int) -> Iterator[slice]:
        """Slices of `count` things with `size` rows each, few enough that their X can be built at once."""
        step = max(_NUMBERS_PER_BATCH // (size * (len(self.recipe.design.columns) + 4)), 1)
        return (slice(start, start + step) for start in range(0, count, step))

    def _taken(self, places: Ints | slice) -> tuple[dict[str, Value], dict[str, Ints]]:
        columns = {name: column[places] for name, column in self.columns.items()}
        return columns, {name: codes[places] for name, codes in self.codes.items()}

    def means(self, settings: Mapping[str, Any], count: int = 1) -> Floats:
        """(count, L, G, width), as an `Averager` gives them, under `count` settings of some columns.

        A column's settings are one value for all rows each, (count,), or one for each row, (count, m).
        """
        if self.averager.outcome.place is not None:
            for name, values in settings.items():
                if self.recipe.is_straight_in(name) and np.ndim(values) == 1 and len(np.unique(values)) > 2:
                    return self._on_lines(settings, name)
        recipe = self.recipe
        size = len(self.offset)
        regrouped = recipe.regrouped_by(settings)
        parts = []
        for batch in self._batches(count, size):
            chosen = np.arange(count)[batch]
            places = np.tile(np.arange(size), len(chosen))
            columns, codes = self._taken(places)
            for name, values in settings.items():
                is_by_row = isinstance(values, np.ndarray) and values.ndim == 2
                columns[name] = values[batch].ravel() if is_by_row else values[np.repeat(chosen, size)]
            codes |= {name: recipe.codes(name, columns) for name in regrouped}
            shares = sparse.kron(sparse.eye_array(len(chosen)), self.shares, "csr")
            averages = self.averager.mean(recipe.rows(columns, codes, self.offset[places]), shares)
            parts.append(averages.reshape(len(averages), len(chosen), len(self.labels), -1).swapaxes(0, 1))
        return np.concatenate(parts)

    def _on_lines(self, settings: Mapping[str, Any], name: str) -> Floats:
        """`means` that are straight lines in the column `name`, from its least and greatest values alone."""
        x = np.asarray(settings[name], dtype=np.float64)
        others = {other: values for other, values in settings.items() if other != name}
        lines = _kinds([np.zeros(len(x)), *others.values()])
        first = np.unique(lines, return_index=True)[1]
        ends = {other: values[np.tile(first, 2)] for other, values in others.items()}
        ends[name] = np.repeat([x.min(), x.max()], len(first))
        low, high = np.split(self.means(ends, 2 * len(first)), 2)
        shares = (x - x.min()) / np.ptp(x)
        return low[lines] + shares[:, None, None, None] * (high - low)[lines]

    def slopes(self, name: str) -> Floats:
        """(L, G, width): of the outcome in the numeric column `name`."""
        observed = np.asarray(observed_variable(self.recipe.design, name)[0], dtype=np.float64)
        spread = float(np.nanstd(observed) or 1)
        parts = []
        for batch in self._batches(len(self.offset), 1):
            columns, codes = self._taken(batch)
            rows = self.recipe.rows(columns, codes, self.offset[batch])
            derivatives = self.recipe.derivatives(columns, codes, name, spread)
            parts.append(self.averager.slope(rows, derivatives, spread, self.shares[:, batch]))
        return np.sum(parts, axis=0)


def _check_complete(columns: Mapping[str, Value], count: int) -> None:
    if not count:
        raise DataError("newdata has no rows. Give it at least one, or leave it out.")
    for name, column in columns.items():
        missing = int(is_missing(column).sum())
        if missing:
            raise DataError(f"{name} is missing in {counted(missing, 'row')} to average. Fill them in, or drop them.")


def _groups(by: Mapping[str, Value], count: int) -> tuple[Ints, pd.DataFrame]:
    """Each row's combination of the `by` columns, and their labels."""
    if not by:
        return np.zeros(count, dtype=np.intp), pd.DataFrame(index=[0])
    factors = [as_factor(column) for column in by.values()]
    groups, parts = crossed(factors)
    labels = {name: factor.levels[part] for name, factor, part in zip(by, factors, parts, strict=True)}
    return groups, pd.DataFrame(labels).infer_objects()


def _kinds(columns: Sequence[Any]) -> Ints:
    """(n,): a number for each distinct row."""
    kinds = np.zeros(len(columns[0]), dtype=np.intp)
    for column in columns:
        exact = getattr(column, "exact", None) or column  # floats would merge long integers
        codes, distinct = pd.factorize(exact.codes if isinstance(exact, Factor) else exact, use_na_sentinel=False)
        kinds = pd.factorize(kinds * len(distinct) + codes)[0]
    return kinds


def _array_offset(design: Design, newdata: Any, count: int) -> Floats:
    """The part of the offset that the fit was given as an array."""
    if design.options.offset is None or offset_argument(design) or design.offset is None:
        return np.zeros(count)
    if newdata is not None:
        raise ArgumentError("The fit's offset was an array, which newdata lacks. Fit it as offset='column'.")
    return design.offset - sum(np.asarray(fitted_value(design, node)) for node in design.formula.offsets)


def _weights(fit: Any, newdata: Any, wts: Any, count: int) -> Floats:
    design = fit.design
    if wts is None or wts is False:
        return np.ones(count)
    if wts is True:
        if newdata is not None:
            raise ArgumentError("wts=True takes the fit's weights, which newdata lacks. Name a column instead.")
        return np.asarray(fit.prior_weights)
    scope = replay_scope(design, design.table.frame if newdata is None else newdata)
    weights = numeric_argument(scope, wts, "wts")
    is_used = np.ones(len(weights), dtype=bool)
    if newdata is None:
        is_used = np.isin(np.arange(len(weights)), design.positions)
    is_bad = is_used & ~((weights >= 0) & (weights < np.inf))
    refuse_rows(scope.table, is_bad, "wts is negative or missing", "Weights must be 0 or more.")
    return weights[is_used]
