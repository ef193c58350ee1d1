"""Choose the rows that a model uses: one mask over its variables, weights, offset and subset."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.conversion_advice import conversion_advice
from lmerpy.design.evaluate import Scope
from lmerpy.design.operands import NotNumericError, numbers
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, Matrix, Value, as_factor, is_labels, is_missing, label, match_levels
from lmerpy.errors import ArgumentError, DataError, DataWarning, counted, listing, suggestion, warn
from lmerpy.formula.nodes import Call, Chain, Literal, Name, Node
from lmerpy.formula.parser import parse


@dataclass(frozen=True, eq=False)
class Rows:
    """Positions in the table."""

    used: Ints | slice  # a slice when all are used, so that nothing is copied
    incomplete: Ints
    weightless: Ints

    @property
    def notes(self) -> list[str]:
        reasons = ((self.incomplete, "deleted due to missingness"), (self.weightless, "with zero weight left out"))
        return [f"({counted(len(rows), 'observation')} {reason})" for rows, reason in reasons if len(rows)]


def expression(text: str, table: Table) -> Node:
    """An argument such as `weights`, given as text: a column's name, or else an expression."""
    return Name(text) if text in table else parse(text)


def numeric_argument(scope: Scope, given: Any, argument: str) -> Floats:
    """`weights` or `offset`, from a column's name, an expression or an array."""
    if isinstance(given, str):
        return scope.numeric(expression(given, scope.table))
    value = scope.table.per_row(given, argument)
    try:
        return numbers(value)
    except NotNumericError:
        assert isinstance(value, Factor)
        raise DataError(conversion_advice(argument, value)) from None


def subset_mask(scope: Scope, subset: Any) -> Bools:
    table = scope.table
    if subset is None:
        return np.ones(len(table), dtype=bool)
    if isinstance(subset, Rows):
        wanted = np.zeros(len(table), dtype=bool)
        wanted[subset.used] = True
        return wanted
    if isinstance(subset, str):
        condition = expression(subset, table)
        chosen = scope.variable(condition)
        warn_of_unknown_labels(scope, condition, "subset")
    else:
        chosen = table.per_row(subset, "subset")
    if not (isinstance(chosen, Factor) and chosen.origin == "logical"):
        raise ArgumentError("subset must be True or False for each row, or a condition such as 'Days > 1'.")
    return chosen.codes == 1


def warn_of_unknown_labels(scope: Scope, within: Node, where: str) -> None:
    """A misspelt label matches no row, which in `!=` or `%in%` would go unnoticed."""
    for node in within.walk():
        if not (isinstance(node, Chain) and node.operators in (("==",), ("!=",), ("%in%",))):
            continue
        for side, other in (node.operands, node.operands[::-1]):
            column = scope.columns.get(side.name) if isinstance(side, Name) else None
            if column is None:
                continue
            has_labels = is_labels(column)  # else a number is no label
            labels = [
                value for value in _literals(other) if isinstance(value, str) or (has_labels and _is_number(value))
            ]
            if not labels:
                continue
            factor = as_factor(column)
            wanted = np.array(labels, object)
            for unknown in map(label, wanted[match_levels(wanted, factor.levels) < 0]):
                advice = suggestion(unknown, factor.labels)
                warn(f"{where} names the label {unknown!r}, which no row of {side.text} has. {advice}", DataWarning)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _literals(node: Node) -> list[object]:
    """A constant, the members of c(), or the ends of a range."""
    if (isinstance(node, Call) and node.function == "c") or (isinstance(node, Chain) and node.operators == (":",)):
        return [value for child in node.children for value in _literals(child)]
    return [node.value] if isinstance(node, Literal) and node.text != "NA" else []


def choose_rows(table: Table, values: Mapping[str, Value], wanted: Bools, weights: Floats | None, fail: bool) -> Rows:
    missing = {name: is_missing(value) for name, value in values.items()}
    gaps = {name: gap & wanted for name, gap in missing.items() if gap.any()}
    complete = wanted & ~np.any(list(gaps.values()), axis=0) if gaps else wanted
    incomplete = np.flatnonzero(wanted & ~complete)
    counts = ", ".join(f"{gap.sum():,} in {name}" for name, gap in gaps.items() if gap.any())
    if fail and len(incomplete):
        raise DataError(f"Values are missing ({counts}). Fill them in, or use na_action='omit' to drop those rows.")
    weightless = np.zeros(0, dtype=np.intp)
    if weights is not None:
        refuse_rows(table, complete & (weights < 0), "weights is negative", "Weights must be 0 or more.")
        weightless = np.flatnonzero(complete & (weights == 0))
        complete = complete & (weights != 0)
    if not complete.any():
        cause = f"values are missing: {counts}" if counts else "check subset and weights"
        raise DataError(f"None of the {len(table):,} rows can be used ({cause if len(table) else 'no data'}).")
    for name, value in values.items():
        _check_magnitude(table, name, value, complete)
    return Rows(slice(None) if complete.all() else np.flatnonzero(complete), incomplete, weightless)


def _check_magnitude(table: Table, name: str, value: Value, used: Bools) -> None:
    if isinstance(value, Factor) or (isinstance(value, np.ndarray) and value.dtype.kind == "i"):
        return
    entries = value.columns if isinstance(value, Matrix) else value
    entries = entries if used.all() else entries[..., used]
    peak = max(entries.max(), -entries.min())
    if peak > limits.MAGNITUDE or 0 < peak < 1 / limits.MAGNITUDE:
        check_finite(table, name, value, used)
        raise DataError(
            f"The values of {name} reach {peak:.3g} in size, too {'large' if peak > 1 else 'small'} to be squared. "
            f"Change the unit, so that the largest lies between {1 / limits.MAGNITUDE:g} and {limits.MAGNITUDE:g}."
        )


def check_finite(table: Table, name: str, value: Value, used: Bools) -> None:
    if isinstance(value, Factor) or (isinstance(value, np.ndarray) and value.dtype.kind == "i"):
        return
    infinite = np.isinf(value.columns).any(axis=0) if isinstance(value, Matrix) else np.isinf(value)
    refuse_rows(table, infinite & used, f"{name} is infinite", "Remove those rows or change the transformation.")


def refuse_rows(table: Table, bad: Bools, fault: str, remedy: str) -> None:
    if bad.any():
        labels = table.row_labels(np.flatnonzero(bad))
        raise DataError(f"{fault} in {counted(len(labels), 'row')} ({listing(labels)}). {remedy}")


def warn_of_undefined(scope: Scope, node: Node, value: Value, wanted: Bools) -> None:
    """Warn when a transformation loses rows that the data had, as the log of a negative number does."""
    if isinstance(node, Name):
        return
    lost = is_missing(value) & wanted
    for part in node.walk():
        if lost.any() and isinstance(part, Name) and part.name in scope.columns:
            lost &= ~is_missing(scope.columns[part.name])
        elif lost.any() and isinstance(part, Call) and part.function == "lag":  # which has no value at first
            lost &= ~is_missing(scope.variable(part))
    if lost.any():
        labels = scope.table.row_labels(np.flatnonzero(lost))
        warn(
            f"{node.text} is undefined in {counted(len(labels), 'row')} ({listing(labels)}), now left out.", DataWarning
        )
