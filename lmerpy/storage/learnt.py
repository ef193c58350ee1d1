"""What transformations such as scale() learnt from whole columns, so that the file can do without excluded rows."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Ints
from lmerpy.design.evaluate import Scope, bare_name
from lmerpy.design.factor_functions import DummyLevels
from lmerpy.design.group_means import GroupMeans
from lmerpy.design.group_replay import groups_in
from lmerpy.design.lags import LaggedLevels
from lmerpy.design.own_functions import FittedCall
from lmerpy.design.values import as_factor, match_levels
from lmerpy.formula.nodes import Call, Node, calls_in
from lmerpy.storage.columns import Entry
from lmerpy.storage.labels import decode_label, encode_label

LABELLING = {"factor", "as.factor", "ordered", "as.ordered", "relevel", "C"}  # unused levels go anyway
_COUNTING = {"as.numeric", "as.integer"}


def encode_learnt(learnt: dict[str, Any], nodes: Iterable[Node], scope: Scope, hidden: Bools) -> list[Entry]:
    """An entry for each call in `nodes` that needs one. No label is written that only `hidden` rows have."""
    shown = np.flatnonzero(~hidden)
    entries = []
    for text, call in {call.text: call for call in calls_in(nodes) if call.text in learnt}.items():
        content = _encode(learnt, call, scope, shown)
        if content:
            entries.append({"call": text, **content})
    return entries


def _encode(learnt: dict[str, Any], call: Call, scope: Scope, shown: Ints) -> Entry:
    value = learnt[call.text]
    name = bare_name(call.function)
    if isinstance(value, FittedCall):  # it is called again on loading
        return {}
    if isinstance(value, GroupMeans):
        if len(shown) < len(scope.table):
            value = value.only(groups_in(scope, call, shown))
        groups = [_labels(levels[codes]) for levels, codes in zip(value.levels, value.parts, strict=True)]
        entry = {"groups": groups, "means": [None if np.isnan(mean) else mean for mean in value.means.tolist()]}
        return entry | {"labels": _labels(value.labels)} if isinstance(value, LaggedLevels) else entry
    if isinstance(value, DummyLevels):
        is_shown = _is_shown(value.others, call, scope, shown)
        return {"kept": _labels(value.kept), "others": _labels(value.others[is_shown])}
    labels_by_place = "labels" in dict(call.arguments) and f"levels of {call.text}" not in learnt
    if name in _COUNTING or (name in LABELLING and labels_by_place):
        pairs = zip(_labels(value), _is_shown(value, call, scope, shown), strict=True)
        return {"levels": [level if is_shown else None for level, is_shown in pairs]}
    if name in LABELLING:
        return {}
    return {"numbers": np.asarray(value, dtype=np.float64).tolist()}


def _labels(levels: np.ndarray) -> list[Any]:
    return [encode_label(level) for level in levels]


def _is_shown(levels: np.ndarray, call: Call, scope: Scope, shown: Ints) -> Bools:
    """Which of the `levels` the call's factor has in the rows that are written."""
    named = [node for keyword, node in call.arguments if keyword in ("x", "f")]
    unnamed = [node for keyword, node in call.arguments if keyword is None]
    factor = as_factor(scope.variable([*named, *unnamed][0]))
    return match_levels(levels, factor[shown].without_unused_levels().levels) >= 0


def decode_learnt(entries: list[Entry]) -> dict[str, Any]:
    return {str(entry["call"]): _decode(entry) for entry in entries}


def _decode(entry: Entry) -> Any:
    if "numbers" in entry:
        return np.array(entry["numbers"], dtype=np.float64)[()]
    if "kept" in entry:
        return DummyLevels(_levels(entry["kept"]), _levels(entry["others"]))
    if "groups" in entry:
        return _decode_means(entry)
    return _levels([f"(withheld {i})" if level is None else level for i, level in enumerate(entry["levels"], 1)])


def _levels(labels: list[Any]) -> np.ndarray:
    return np.fromiter(map(decode_label, labels), dtype=object)


def _decode_means(entry: Entry) -> GroupMeans:
    codes, levels = zip(*(pd.factorize(_levels(labels)) for labels in entry["groups"]), strict=True)
    parts = np.array(codes)
    means = np.array(entry["means"], dtype=np.float64)
    if means.shape != parts.shape[1:] or np.unique(parts, axis=1).shape != parts.shape:
        raise ValueError("its groups do not have one mean each")
    if "labels" not in entry:
        return GroupMeans(levels, parts, means)
    if not np.isin(means[~np.isnan(means)], np.arange(len(entry["labels"]))).all():
        raise ValueError("its lags are not places among their labels")
    return LaggedLevels(levels, parts, means, labels=_levels(entry["labels"]))
