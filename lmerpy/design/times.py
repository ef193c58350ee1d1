"""The times of the effects of an ar1() term, from the labels of its factor."""

import datetime as dt
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.evaluate import Scope, bare_name
from lmerpy.design.values import Factor, Matrix, Value, as_factor
from lmerpy.errors import DataError, DataWarning, FormulaError, listing, warn
from lmerpy.formula.algebra import term_text
from lmerpy.formula.bars import Bar
from lmerpy.formula.nodes import Call, Node

_CONVERSIONS = {"factor", "as.factor", "ordered", "as.ordered", "C"}
_DAY = pd.Timedelta(days=1)


def time_factor(bar: Bar, values: Mapping[str, Value]) -> Node | None:
    """The factor whose levels are the columns of an ar1() term. None for several numeric columns, taken in order."""
    variables = bar.effects.variables
    factors = [node for text, node in variables.items() if isinstance(values[text], Factor)]
    numbers = [node for text, node in variables.items() if not isinstance(values[text], Factor | Matrix)]
    grouping = term_text(bar.groupings[0])
    if len(variables) == len(numbers) == 1:
        raise FormulaError(
            f"In {bar.text(grouping)}, {numbers[0].text} is a number, which gives one slope and no effect for each "
            f"time. Write ar1(0 + factor({numbers[0].text}) | {grouping})."
        )
    if not factors and not bar.effects.intercept:
        return None
    is_one_series = len(factors) == len(bar.effects.with_intercept) == 1
    if not is_one_series or len(factors) + len(numbers) < len(variables):
        example = term_text(factors[:1]) or "time"
        raise FormulaError(
            f"{bar.text(grouping)} needs one effect for each time, so one factor and no intercept. "
            f"Write ar1(0 + {example} | {grouping}), and add other effects as terms of their own."
        )
    return factors[0]


def times_of(node: Node, used: Factor, scope: Scope) -> Floats:
    """(levels,): the time of each level of `used`, the factor `node` in the rows that the model uses."""
    times = _stated_times(used)
    if times is None:
        declared = _declared(node, scope)
        _check_order(node, declared)
        return pd.Index(declared.labels).get_indexer(used.labels).astype(np.float64)
    if len(np.unique(times)) < len(times):
        raise DataError(f"Two levels of {node.text} are the same time: {listing(used.labels, 12)}. Merge them.")
    return times


def _stated_times(factor: Factor) -> Floats | None:
    """The labels as numbers, and dates and durations in days. None for other labels."""
    levels = pd.Index(list(factor.levels))
    if all(isinstance(level, dt.date) for level in levels):
        moments = pd.to_datetime(levels, utc=True)
        return ((moments - moments.min()) / _DAY).to_numpy()
    if isinstance(levels, pd.TimedeltaIndex):
        return (levels / _DAY).to_numpy()
    if isinstance(levels, pd.PeriodIndex):
        return levels.astype(np.int64).to_numpy(np.float64)
    if all(isinstance(level, dt.time) for level in levels):
        return (pd.to_timedelta(factor.labels) / _DAY).to_numpy()
    numbers = pd.to_numeric(pd.Series(factor.labels), errors="coerce").to_numpy(np.float64)
    return numbers if np.isfinite(numbers).all() else None


def _declared(node: Node, scope: Scope) -> Factor:
    """The factor with all of its declared levels. factor(x) alone declares none, and drops the unused ones."""
    while isinstance(node, Call) and bare_name(node.function) in _CONVERSIONS:
        keywords = [keyword for keyword, _ in node.arguments]
        places_before_levels = 2 if bare_name(node.function) == "C" else 1
        if {"levels", "labels"} & set(keywords) or keywords.count(None) > places_before_levels:
            break
        node = node.children[keywords.index("x" if "x" in keywords else None)]
    return as_factor(scope.variable(node))


def _check_order(node: Node, declared: Factor) -> None:
    labels = declared.labels
    if declared.origin == "text":
        raise DataError(
            f"ar1() needs the order in time of {node.text}, but it is plain text ({listing(labels)}). Use a column "
            "of times, as in factor(week), or declare the order with pd.Categorical(column, categories=[...])."
        )
    numbered = [re.fullmatch(r"(\D*)(\d+)(\D*)", label) for label in labels]
    numbers = [int(match[2]) for match in numbered if match]
    if len(numbers) == len(labels) and labels == sorted(labels) and numbers != sorted(numbers):
        warn(
            f"ar1() takes the levels of {node.text} in their declared order, which is alphabetical: "
            f"{listing(labels)}. If that is not their order in time, declare it with "
            "pd.Categorical(column, categories=[...]).",
            DataWarning,
        )
