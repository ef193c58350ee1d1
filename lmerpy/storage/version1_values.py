"""Give a fit that release 0.1.0 saved the values that it was fitted to.

That release widened single precision without rounding, compared ids as floats, and let products of integers wrap
around. The estimates in its files belong to those values, right or wrong.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.design.columns import Layout
from lmerpy.design.design import Design, Options
from lmerpy.design.evaluate import Scope
from lmerpy.design.operands import numbers, plain
from lmerpy.design.operators import ARITHMETIC, COMPARISONS, operate, truth
from lmerpy.design.precision import is_narrow
from lmerpy.design.rows import expression
from lmerpy.design.spelling import as_seen
from lmerpy.design.values import Factor, Value, as_factor, is_labels, label, logical
from lmerpy.design.variables import variables_in
from lmerpy.errors import DataWarning, LmerpyError, listing, warn
from lmerpy.formula.nodes import EXACT_INTEGER, Call, Chain
from lmerpy.formula.parser import parse
from lmerpy.storage.columns import Entry, decode_column, encode_column
from lmerpy.storage.withholding import SavedTable


def migrate_data(data: Entry) -> None:
    """Change the "data" of a version 1 document in place."""
    data["columns"] = [[name, encode_column(_as_read(decode_column(column)))] for name, column in data["columns"]]
    data["first_release"] = {"expressions": None, "products": True}


def _as_read(column: pd.Series) -> pd.Series:
    """The column in a type that is read today as it was read then."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        is_single = is_narrow(dtype.categories.dtype)
        return column.cat.rename_categories(dtype.categories.astype(np.float64)) if is_single else column
    if dtype.kind == "f":
        return column.astype(np.float64 if isinstance(dtype, np.dtype) else "Float64")
    if dtype.kind not in "iuO" or (isinstance(dtype, np.dtype) and dtype.kind == "i"):
        return column
    distinct = column.dropna().unique().astype(object)
    kind = pd.api.types.infer_dtype(distinct)
    is_number = kind in ("integer", "decimal", "mixed-integer-float")
    if is_number and np.abs(distinct).max() > EXACT_INTEGER:
        return column.astype("category") if kind == "integer" else column.astype(np.float64)
    if kind == "bytes":
        return column.map(lambda text: text.decode(errors="replace"), na_action="ignore")
    if kind in ("mixed", "mixed-integer") and set(distinct) != {0, 1}:
        return column.map(label, na_action="ignore")
    return column


def describe(design: Design) -> Entry | None:
    """The entry "first_release" of a file: which expressions and products still have the values of release 0.1.0."""
    table = design.table
    if not (isinstance(table, SavedTable) and table.is_first_release):
        return None
    return {"expressions": list(table.outcomes), "products": bool(_overflowed(design))}


def with_outcomes(entry: Entry, formula: str, table: SavedTable, options: Options) -> Options:
    """Give the table the outcomes of comparisons and sums that differ today. Returns the options to go with it."""
    table.is_first_release = True
    options = replace(options, functions={name: partial(_widened, own) for name, own in options.functions.items()})
    tree = parse(formula)
    roots = [tree.children[0], *(node for node in tree.walk() if isinstance(node, Call))]  # where "+" is a sum
    roots += [expression(given, table) for given in (options.weights, options.offset) if isinstance(given, str)]
    chains = {node.text: node for root in roots for node in root.walk() if isinstance(node, Chain)}
    outcomes = {}
    for text, node in chains.items():
        if entry["expressions"] is None or text in entry["expressions"]:
            then = _outcome(_FloatScope(table, options.functions), node)
            if then is not None and not _are_equal(then, _outcome(Scope(table, options.functions), node)):
                outcomes[text] = then
    table.outcomes = outcomes
    return options


def _widened(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    result = function(*arguments, **named)
    return result.astype(np.float64) if np.ndim(result) and is_narrow(np.asarray(result).dtype) else result


def _outcome(scope: Scope, node: Chain) -> Value | None:
    try:
        return scope.variable(node)
    except LmerpyError:  # a constant such as 1:5, or a comparison that is refused
        return None


def _are_equal(first: Value, second: Value | None) -> bool:
    return second is not None and np.array_equal(numbers(first), numbers(second), equal_nan=True)


class _FloatScope(Scope):
    """Every number is a float, and so is text that reads as one."""

    def operate(self, symbol: str, left: Any, right: Any) -> Any:
        if symbol == "%in%":
            factor = as_factor(left)
            members = pd.unique(np.atleast_1d(plain(right)))
            if not any(isinstance(member, str) for member in members):
                members = members.astype(np.float64)
            is_member = _match(factor.levels, members) >= 0
            return logical(np.append(is_member, pd.isna(members).any())[factor.codes])
        sides = sorted((left, right), key=_rank)
        if symbol in ("==", "!=") and any(is_labels(side) or isinstance(side, str) for side in sides):
            return _compare_labels(symbol, *sides)
        if symbol in ARITHMETIC or (symbol in COMPARISONS and not any(map(is_labels, sides))):
            return operate(symbol, numbers(left), numbers(right))
        return operate(symbol, left, right)


def _rank(value: Any) -> int:
    """The side of lower rank gives the levels."""
    if is_labels(value):
        return 0
    return 2 if isinstance(value, str) else 1


def _compare_labels(symbol: str, column: Any, other: Any) -> Any:
    factor = as_factor(column)
    if np.ndim(plain(other)):
        other = as_factor(other)
    else:
        other = Factor(np.zeros(1, np.intp), np.array([float(other) if type(other) is int else other], object))
    places = np.append(_match(other.levels, factor.levels), -1)[other.codes]
    return truth(COMPARISONS[symbol](factor.codes, places), (factor.codes < 0) | (other.codes < 0))


def _match(new: np.ndarray, known: np.ndarray) -> Ints:
    found = pd.Index(known).get_indexer(pd.Index(new))
    if new.dtype.kind in "if" and known.dtype.kind in "if":
        return found
    keys = pd.Index([_key(level) for level in known])
    unambiguous = np.flatnonzero(~keys.duplicated(keep=False))
    loose = keys[unambiguous].get_indexer(pd.Index([_key(level) for level in new]))
    return np.where(found < 0, np.append(unambiguous, -1)[loose], found)


def _key(level: object) -> str:
    text = as_seen(label(level))
    if text.isdecimal():
        return text.lstrip("0") or "0"
    try:
        return label(float(text))
    except ValueError:
        return {"TRUE": "1", "FALSE": "0"}.get(text.upper(), text)


def with_wrapped_products(design: Design) -> Design:
    def wrapped(layout: Layout, columns: Floats, part: slice) -> Floats:
        places = range(len(layout.names))[part]
        for place, product in _wrapped_columns(layout, design.values):
            if place in places:
                columns = columns if columns.flags.writeable else columns.copy()
                columns[places.index(place)] = product
        columns.flags.writeable = False
        return columns

    terms = tuple(replace(term, columns=wrapped(term.layout, term.columns, term.part)) for term in design.terms)
    return replace(design, columns=wrapped(design.fixed, design.columns, slice(None)), terms=terms)


def _wrapped_columns(layout: Layout, values: Mapping[str, Value]) -> Iterator[tuple[int, Floats]]:
    """The place and the values of each column in which a product of integers overflowed."""
    end = 0
    for term in layout.coded:
        start = end
        end += math.prod(len(coded.suffixes) for coded in term)
        own = [values[coded.variable] for coded in term]
        is_integer = [isinstance(value, np.ndarray) and value.dtype.kind == "i" for value in own]
        if sum(is_integer) < 2:
            continue
        factors: list[Any] = [
            [value] if whole else coded.columns(value)
            for coded, value, whole in zip(term, own, is_integer, strict=True)
        ]
        for place, columns in enumerate(itertools.product(*factors[::-1]), start):  # the first variable varies fastest
            product = reduce(np.multiply, columns[::-1])
            true_product = reduce(np.multiply, (np.asarray(column, dtype=np.float64) for column in columns))
            if not np.allclose(product, true_product):
                yield place, product.astype(np.float64)


def _overflowed(design: Design) -> list[str]:
    """The names of the design's columns that hold wrapped products."""
    parts = [(design.fixed, design.columns, slice(None))]
    parts += [(term.layout, term.columns, term.part) for term in design.terms]
    names = []
    for layout, columns, part in parts:
        own = dict(zip(range(len(layout.names))[part], columns, strict=True))
        for place, product in _wrapped_columns(layout, design.values):
            if place in own and np.array_equal(own[place], product):
                names.append(layout.names[place])
    return names


def warn_of_wrong_values(design: Design) -> None:
    table = design.table
    if not (isinstance(table, SavedTable) and table.is_first_release):
        return
    used = {node.text for root in variables_in(design).values() for node in root.walk()}
    wrong = _overflowed(design) + [text for text in table.outcomes if text in used]
    if wrong:
        warn(
            f"Release 0.1.0 computed {listing(wrong)} wrongly, and this fit has the numbers that it had then. "
            "Fit the model again to the original data.",
            DataWarning,
        )
