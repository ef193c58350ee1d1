"""What transformations such as scale() learnt from whole columns, so that the file can do without excluded rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lmerpy.arrays import Bools
from lmerpy.design.evaluate import Scope, bare_name
from lmerpy.design.values import as_factor, match_levels
from lmerpy.design.variables import columns_of
from lmerpy.errors import ArgumentError
from lmerpy.formula.nodes import Call, Literal, Node
from lmerpy.storage.columns import Entry
from lmerpy.storage.labels import decode_label, encode_label

LABELLING = {"factor", "as.factor", "ordered", "as.ordered", "relevel", "C"}  # unused levels go anyway
_COUNTING = {"as.numeric", "as.integer"}
_PICKING = {"ns", "bs", "median", "min", "max"}  # what they learn can be the very value of one row


def calls_in(nodes: Iterable[Node]) -> Iterator[Call]:
    return (each for node in nodes for each in node.walk() if isinstance(each, Call))


def encode_learnt(learnt: dict[str, Any], nodes: Iterable[Node], scope: Scope, hidden: Bools) -> list[Entry]:
    entries = []
    for text, call in {call.text: call for call in calls_in(nodes) if call.text in learnt}.items():
        name, keywords = bare_name(call.function), [keyword or "" for keyword, _ in call.arguments]
        x = call.children[keywords.index("x" if "x" in keywords else "")]
        labels_by_place = "labels" in keywords and f"levels of {text}" not in learnt
        if name in _COUNTING or (name in LABELLING and labels_by_place):
            shown = as_factor(scope.variable(x))[np.flatnonzero(~hidden)].without_unused_levels().levels
            places = zip(learnt[text], match_levels(learnt[text], shown), strict=True)
            entries.append({"call": text, "levels": [encode_label(each) if at >= 0 else None for each, at in places]})
        elif name not in LABELLING:
            numbers = np.asarray(learnt[text], dtype=np.float64)
            if name in _PICKING and hidden.any():
                _refuse_hidden_values(call, numbers, scope, x, hidden)
            entries.append({"call": text, "numbers": numbers.tolist()})
    return entries


def _refuse_hidden_values(call: Call, numbers: np.ndarray, scope: Scope, x: Node, hidden: Bools) -> None:
    if not columns_of(x, scope.table):
        return  # as in max(c(1, 2))
    values = scope.numeric(x)
    written = [each.value for each in call.walk() if isinstance(each, Literal)]  # the formula shows these anyway
    for number in numbers.ravel():
        if number in values[hidden] and number not in values[~hidden] and abs(number) not in written:
            raise ArgumentError(
                f"{call.text} rests on a value of {x.text} that only excluded rows have, and the file would show it. "
                "Drop those rows from the data and fit again, or write them too with keep_rows=True."
            )


def decode_learnt(entries: list[Entry]) -> dict[str, Any]:
    return {str(each["call"]): _decoded(each) for each in entries}


def _decoded(entry: Entry) -> Any:
    if "numbers" in entry:
        return np.array(entry["numbers"], dtype=np.float64)[()]
    levels = (f"(withheld {i})" if each is None else decode_label(each) for i, each in enumerate(entry["levels"], 1))
    return np.fromiter(levels, dtype=object)
