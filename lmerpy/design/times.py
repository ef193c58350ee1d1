"""The times of the effects of an ar1() term, from the labels of its factor."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.clock import stated_times
from lmerpy.design.evaluate import Scope, bare_name
from lmerpy.design.values import Factor, Matrix, Value, as_factor
from lmerpy.errors import DataError, DataWarning, FormulaError, listing, warn
from lmerpy.formula.algebra import term_text
from lmerpy.formula.bars import Bar
from lmerpy.formula.nodes import Call, Name, Node

_CONVERSIONS = {"factor", "as.factor", "ordered", "as.ordered", "C"}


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


def times_of(
    node: Node, used: Factor, scope: Scope, places: Mapping[str, Mapping[str, float]], user: str = "ar1()"
) -> Floats:
    """(levels,): the time of each level of `used`, the factor `node` in the rows that the model uses.

    `places` has the declared order of the columns whose unused levels a saved file lacks. Messages name the `user`.
    """
    times = stated_times(used)
    if times is None:
        source = _declaration(node)
        declared = as_factor(scope.variable(source))
        _check_order(node, declared, isinstance(source, Name), user)
        if isinstance(source, Name) and source.name in places:
            return np.array([places[source.name][label] for label in used.labels])
        return pd.Index(declared.labels).get_indexer(used.labels).astype(np.float64)
    if len(np.unique(times)) < len(times):
        raise DataError(f"Two levels of {node.text} are the same time: {listing(used.labels, 12)}. Merge them.")
    return times


def _declaration(node: Node) -> Node:
    """The part of a factor that declares its levels. factor(x) alone declares none, and drops the unused ones."""
    while isinstance(node, Call) and bare_name(node.function) in _CONVERSIONS:
        keywords = [keyword for keyword, _ in node.arguments]
        places_before_levels = 2 if bare_name(node.function) == "C" else 1
        if {"levels", "labels"} & set(keywords) or keywords.count(None) > places_before_levels:
            break
        node = node.children[keywords.index("x" if "x" in keywords else None)]
    return node


def _check_order(node: Node, declared: Factor, is_column: bool, user: str) -> None:
    labels = declared.labels
    if declared.origin == "text":
        raise DataError(
            f"{user} needs the order in time of {node.text}, but it is plain text ({listing(labels)}). Use a column "
            "of times, as in factor(week), or declare the order with pd.Categorical(column, categories=[...])."
        )
    numbered = [re.fullmatch(r"(\D*)(\d+)(\D*)", label) for label in labels]
    numbers = [int(match[2]) for match in numbered if match]
    if len(numbers) == len(labels):
        is_doubtful = numbers != sorted(numbers)
    else:  # astype("category") and read_spss sort words such as "pre", "post" and "followup"
        are_words = not re.search(r"\d", "".join(labels)) and max(map(len, labels)) > 1
        is_doubtful = are_words and is_column and not declared.ordered and len(labels) > 2
    if is_doubtful and labels == sorted(labels):
        warn(
            f"{user} takes the levels of {node.text} in their declared order, which is alphabetical: "
            f"{listing(labels)}. Declare their order in time with "
            "pd.Categorical(column, categories=[...], ordered=True).",
            DataWarning,
        )
