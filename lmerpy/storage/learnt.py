"""What transformations such as scale() learnt from whole columns, so that the file can do without excluded rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lmerpy.arrays import Bools
from lmerpy.design.evaluate import Scope, bare_name
from lmerpy.design.values import as_factor, match_levels
from lmerpy.formula.nodes import Call, Node
from lmerpy.storage.columns import Entry
from lmerpy.storage.labels import decode_label, encode_label

LABELLING = {"factor", "as.factor", "ordered", "as.ordered", "relevel", "C"}  # unused levels go anyway
_COUNTING = {"as.numeric", "as.integer"}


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
            entries.append({"call": text, "numbers": np.asarray(learnt[text], dtype=np.float64).tolist()})
    return entries


def decode_learnt(entries: list[Entry]) -> dict[str, Any]:
    return {str(each["call"]): _decoded(each) for each in entries}


def _decoded(entry: Entry) -> Any:
    if "numbers" in entry:
        return np.array(entry["numbers"], dtype=np.float64)[()]
    levels = (f"(withheld {i})" if each is None else decode_label(each) for i, each in enumerate(entry["levels"], 1))
    return np.fromiter(levels, dtype=object)
