"""The design of a model: the arrays that a formula makes of a data frame, and the recipe behind them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from lmerpy.arrays import Floats, Ints
from lmerpy.design.columns import Layout
from lmerpy.design.operands import numbers
from lmerpy.design.residual_forms import CorStruct, Residuals
from lmerpy.design.rows import Rows
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, Value, as_factor, label
from lmerpy.formula.algebra import term_text
from lmerpy.formula.bars import Bar, part_text
from lmerpy.formula.model import Formula
from lmerpy.formula.nodes import Node

_LAG_DECIMALS = 9  # so that times such as 0.1, 0.2 and 0.3 count as equally spaced


@dataclass(frozen=True, eq=False)
class Recorded:
    """What a saved fit says of its bars that its data cannot. It holds for updates on the same data."""

    plain: frozenset[str] | None = frozenset()  # variables that || and ar1() code as a single bar does; None for all
    times: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # for a factor of ar1(), by label
    places: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # of a column's levels, as first declared
    row_times: Mapping[str, Floats] = field(default_factory=dict)  # (d, the table's rows), of correlated residuals

    def is_plain(self, variable: str) -> bool:
        return self.plain is None or variable in self.plain


class Further(NamedTuple):
    """A linear predictor beside the one of the model's own formula."""

    name: str
    formula: str  # one-sided; empty for a parameter of a nonlinear mean
    is_rate: bool = False  # its one term stands for rates from a beta distribution
    is_relative: bool = False  # its terms are coded as if beside an intercept, which it does not have


class Predictor(NamedTuple):
    """One of a design's linear predictors."""

    name: str  # empty for the first, unless the mean is nonlinear
    fixed: Layout
    columns: slice  # among the design's


@dataclass(frozen=True, eq=False)
class Options:
    """The arguments, beside the formula and data, that shape a design."""

    weights: Any = None
    offset: Any = None
    contrasts: Mapping[Any, Any] = field(default_factory=dict)
    subset: Any = None
    na_action: str = "omit"
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    recorded: Recorded = Recorded()
    further: tuple[Further, ...] | None = None  # with a tuple, even an empty one, bars may be joined by labels
    parameters: tuple[str, ...] | None = None  # of a nonlinear mean; with a tuple, the formula has three parts
    residuals: Residuals | None = None  # None if they are independent and alike


OPTION_NAMES = ("weights", "offset", "contrasts", "subset", "na_action", "functions")  # those that users pass


@dataclass(frozen=True, eq=False)
class Grouping:
    """A grouping factor: the observed combinations of one or more variables."""

    name: str
    variables: tuple[Node, ...]
    variable_levels: tuple[np.ndarray, ...]
    parts: Ints  # (variables, levels): each level's code in each variable
    codes: Ints  # (n,)

    @property
    def size(self) -> int:
        return self.parts.shape[1]

    def take(self, rows: Ints) -> "Grouping":
        present = as_factor(self.codes[rows])
        return replace(self, parts=self.parts[:, present.levels], codes=present.codes)

    @cached_property
    def levels(self) -> pd.Index:
        if len(self.variables) == 1:
            return pd.Index(self.variable_levels[0][self.parts[0]], name=self.name).infer_objects()
        joined = self._joined(label)
        # Labels that contain ':' can run together, as "a:b" with "c" and "a" with "b:c" do.
        return joined if joined.is_unique else self._joined(lambda level: repr(label(level)))

    def _joined(self, show: Callable[[object], str]) -> pd.Index:
        labels = [
            np.array([show(level) for level in levels], dtype=object)[codes]
            for levels, codes in zip(self.variable_levels, self.parts, strict=True)
        ]
        return pd.Index([":".join(cell) for cell in zip(*labels, strict=True)], name=self.name)


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Effects that share one covariance matrix across the levels of a grouping."""

    name: str  # the grouping's, numbered from its second term on: Subject, Subject.1
    bar: Bar
    grouping: Grouping
    layout: Layout  # of the whole bar, which || splits into one term for each column
    part: slice
    columns: Floats  # (k, n)
    times: tuple[float, ...] | None = field(default=None, kw_only=True)  # of the columns of ar1(); None for 1, 2, 3

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names[self.part]

    @property
    def predictors(self) -> Ints:
        """(k,): the linear predictor that each effect feeds."""
        return self.layout.predictors[self.part]

    @property
    def text(self) -> str:
        """As messages name the term, and as '-' removes it from a formula."""
        grouping = term_text(self.grouping.variables)
        if self.bar.split:
            return part_text(term_text(self.layout.column_as_term(self.part.start)), grouping)
        return self.bar.text(grouping)

    @property
    def time_step(self) -> float:
        """The smallest gap between the times of ar1(), over which the correlation is rho."""
        return 1.0 if self.times is None else float(np.diff(np.sort(self.times)).min())

    @property
    def steps(self) -> tuple[float, ...] | None:
        """The times of ar1() in units of `time_step`. None if each column is one step after the last."""
        if self.times is None or not self.bar.is_over_time or len(self.columns) == 1:
            return None
        steps = np.round((np.array(self.times) - min(self.times)) / self.time_step, _LAG_DECIMALS)
        return None if np.all(np.abs(np.diff(steps)) == 1) else tuple(steps.tolist())


@dataclass(frozen=True, eq=False)
class Series:
    """The groups within which residuals correlate, and where in its group each row lies."""

    structure: CorStruct
    grouping: Grouping | None  # None if all rows are one group
    times: Floats  # (d, n): times, coordinates in space, or numbers for the visits
    clocks: tuple[tuple[Factor, Floats] | None, ...]  # for a covariate that is read by its levels, the time of each
    visits: tuple[str, ...]  # for a structure over a fixed set of visits, in order
    visit_times: Floats
    strata: Factor | None  # the arms that have their own parameters
    longest: int  # the most rows that a group of the fitted data has

    @property
    def groups(self) -> Ints:
        return np.zeros(self.times.shape[1], dtype=np.intp) if self.grouping is None else self.grouping.codes

    def take(self, rows: Ints) -> "Series":
        grouping = None if self.grouping is None else self.grouping.take(rows)
        strata = None if self.strata is None else self.strata[rows]
        return replace(self, grouping=grouping, times=self.times[:, rows], strata=strata)


@dataclass(frozen=True, eq=False)
class ResidualDesign:
    """What the residuals' covariance depends on."""

    series: Series | None  # None if they are independent
    layout: Layout  # of the log SD
    values: Mapping[str, Value]  # its variables, by their text
    columns: Floats  # (r, n): all of the layout's but the intercept

    def take(self, rows: Ints) -> "ResidualDesign":
        series = None if self.series is None else self.series.take(rows)
        values = {text: value[rows] for text, value in self.values.items()}
        return ResidualDesign(series, self.layout, values, self.columns[:, rows])


@dataclass(frozen=True, eq=False)
class Design:
    """Arrays hold the n rows used, with one variable to a row of the array, and are read-only."""

    formula: Formula
    table: Table
    options: Options
    rows: Rows
    learnt: dict[str, Any]  # by transformations such as scale()
    values: Mapping[str, Value]  # the predictors, by their text
    response: Value | None
    fixed: Layout
    columns: Floats  # (p, n): X', aliased columns included
    terms: tuple[RandomTerm, ...]
    weights: Floats | None
    offset: Floats | None
    residuals: ResidualDesign | None = None

    @property
    def prior_weights(self) -> Floats:
        """(n,): `weights`, or ones if there are none."""
        return np.ones(self.n) if self.weights is None else self.weights

    @property
    def n(self) -> int:
        return self.columns.shape[1]

    @cached_property
    def predictors(self) -> list[Predictor]:
        """They share the rows, and their columns stand side by side."""
        first = self.formula.curve.parameters[0] if self.formula.curve else ""
        names = [first, *(further.name for further in self.options.further or ())]
        predictors = []
        start = 0
        for name, layout in zip(names, self.fixed.by_predictor, strict=True):
            predictors.append(Predictor(name, layout, slice(start, start + len(layout.names))))
            start += len(layout.names)
        return predictors

    @cached_property
    def covariates(self) -> Floats:
        """(C, n): what a nonlinear mean reads beside its parameters."""
        texts = self.formula.curve.covariates if self.formula.curve else ()
        return np.array([numbers(self.values[text]) for text in texts]).reshape(len(texts), self.n)

    @cached_property
    def index(self) -> pd.Index:
        return self.table.index[self.rows.used]

    @cached_property
    def groupings(self) -> dict[str, Grouping]:
        return {term.grouping.name: term.grouping for term in self.terms}

    @property
    def series(self) -> Series | None:
        return None if self.residuals is None else self.residuals.series

    @cached_property
    def all_groupings(self) -> dict[str, Grouping]:
        """Those of the random effects, and that of any correlated residuals."""
        own = self.series.grouping if self.series else None
        return self.groupings if own is None else {own.name: own} | self.groupings

    @cached_property
    def positions(self) -> Ints:
        """(n,): where the rows used are in the table."""
        return np.arange(len(self.table))[self.rows.used]

    @property
    def result_positions(self) -> Ints:
        """Where the rows of results are in the table: those used and, with na_action="exclude", the incomplete ones."""
        if self.options.na_action == "exclude" and len(self.rows.incomplete):
            return np.union1d(self.positions, self.rows.incomplete)
        return self.positions

    def lined_up_with(self, count: int) -> tuple[Table, Ints | slice]:
        """The rows that `count` values stand for, and where the rows used are among them.

        The values may be for all rows of the table, for the rows of results, or for the rows used.
        """
        if count == len(self.table):
            return self.table, self.rows.used
        shown = self.result_positions
        if count == len(shown) > self.n:
            return self.table.blank(shown), np.searchsorted(shown, self.positions)
        return self.table.blank(self.positions), slice(None)

    def take(self, rows: Ints) -> "Design":
        """Some of the n rows, with the same columns. Groups that lose all their rows go."""
        groupings = {name: grouping.take(rows) for name, grouping in self.groupings.items()}
        nothing = np.zeros(0, dtype=np.intp)
        taken = Rows(self.positions[rows], nothing, nothing)
        return replace(
            self,
            rows=taken,
            options=replace(self.options, subset=taken),  # so that an update keeps to these rows
            values={text: value[rows] for text, value in self.values.items()},
            response=None if self.response is None else self.response[rows],
            columns=self.columns[:, rows],
            terms=tuple(
                replace(term, grouping=groupings[term.grouping.name], columns=term.columns[:, rows])
                for term in self.terms
            ),
            weights=None if self.weights is None else self.weights[rows],
            offset=None if self.offset is None else self.offset[rows],
            residuals=None if self.residuals is None else self.residuals.take(rows),
        )

    def sparse_z(self) -> sparse.csc_array:
        """(n, q), in lme4's order: by term, then level, then effect."""
        blocks = [sparse.csc_array((self.n, 0))]
        for term in self.terms:
            k = len(term.columns)
            places = term.grouping.codes[:, None] * k + np.arange(k)
            entries = (term.columns.T.flatten(), places.ravel(), np.arange(self.n + 1) * k)
            blocks.append(sparse.csr_array(entries, shape=(self.n, k * term.grouping.size)))
        z = sparse.hstack(blocks, format="csc")
        z.eliminate_zeros()
        return z
