"""The data of a saved fit, with the arguments that choose, weight and code its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Bools
from lmerpy.design.contrasts import Treatment
from lmerpy.design.design import Design, Options, Recorded
from lmerpy.design.evaluate import Scope
from lmerpy.design.own_functions import as_functions
from lmerpy.design.reading import read_matrix
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, is_missing
from lmerpy.design.variables import columns_of, variables_in
from lmerpy.errors import ArgumentError, listing
from lmerpy.formula.nodes import Node, calls_in
from lmerpy.storage import version1_values
from lmerpy.storage.archive import CodeNeededError, shaped
from lmerpy.storage.columns import Entry, decode_column, decode_index, encode_column, encode_index, without_backend
from lmerpy.storage.labels import decode_label, encode_label
from lmerpy.storage.learnt import decode_learnt, encode_learnt
from lmerpy.storage.withholding import SavedTable, Withheld, blanked


@dataclass(frozen=True)
class Keeping:
    """What the user wants in the file, beyond what the model uses."""

    columns: Sequence[str]
    rows: bool
    index: bool


def _mask(table: Table, *positions: Any) -> Bools:
    mask = np.zeros(len(table), dtype=bool)
    for rows in positions:
        mask[rows] = True
    return mask


def encode_data(design: Design, keeping: Keeping) -> Entry:
    table = design.table
    options = design.options
    rows = design.rows
    variables = variables_in(design)
    names = dict.fromkeys(
        [*(name for node in variables.values() for name in columns_of(node, table)), *keeping.columns]
    )
    whole = {name: without_backend(table.series(name)).reset_index(drop=True) for name in names}
    scope = Scope(table, options.functions)
    withheld = _withheld(design, scope, variables, keeping)
    chosen = None if options.subset is None else _mask(table, rows.used, rows.incomplete, rows.weightless)

    written = whole if keeping.rows else {name: blanked(column, withheld.rows) for name, column in whole.items()}

    def argument(given: Any) -> Any:
        return given if isinstance(given, str | None) else np.where(withheld.rows, np.nan, given)

    return {
        "name": table.name,
        "index": encode_index(
            _labels(table.index, withheld.unlabelled) if keeping.index else pd.RangeIndex(len(table))
        ),
        "columns": [[name, _column(name, column)] for name, column in written.items()],
        "places": _declared_places(design, whole, written),
        "learnt": encode_learnt(design.learnt, variables.values(), scope, withheld.rows),
        "withheld": np.flatnonzero(withheld.rows),
        "unlabelled": np.flatnonzero(withheld.unlabelled),
        "weightless": np.flatnonzero(withheld.weightless),
        "gaps": list(withheld.gaps.items()),
        "weights": argument(options.weights),
        "offset": argument(options.offset),
        "subset": {"condition": options.subset if isinstance(options.subset, str) else None, "rows": chosen},
        "na_action": options.na_action,
        "first_release": version1_values.describe(design),
        "contrasts": [[encode_label(name), _encode_contrast(given)] for name, given in options.contrasts.items()],
        "functions": sorted(options.functions.keys() & {call.function for call in calls_in(variables.values())}),
    }


def _declared_places(
    design: Design, whole: Mapping[str, pd.Series], written: Mapping[str, pd.Series]
) -> dict[str, dict[str, float]]:
    """Where each level stood in a categorical that loses some, since ar1() takes unused levels as gaps in time."""
    earlier = design.options.recorded.places
    places = {name: dict(earlier[name]) for name in written if name in earlier}
    for name, column in written.items():
        if name in places or not isinstance(column.dtype, pd.CategoricalDtype):
            continue
        count = len(column.cat.categories)
        if count == len(whole[name].cat.categories) or count > limits.EFFECTS_PER_GROUP:
            continue
        declared = design.table.read(name)
        if isinstance(declared, Factor):
            codes = np.unique(declared.codes[column.notna().to_numpy() & (declared.codes >= 0)])
            if (np.diff(codes) > 1).any():
                places[name] = {declared.labels[code]: float(code - codes[0]) for code in codes}
    return places


def _column(name: str, column: pd.Series) -> Entry:
    try:
        return encode_column(column)
    except TypeError:
        raise ArgumentError(f"{name!r} holds lists or other containers. Leave it out of keep_columns.") from None


def _withheld(design: Design, scope: Scope, variables: Mapping[str, Node], keeping: Keeping) -> Withheld:
    table = design.table
    options = design.options
    rows = design.rows
    nothing = _mask(table)
    earlier = table.withheld if isinstance(table, SavedTable) else Withheld(nothing, {}, nothing, nothing)
    hidden = nothing if keeping.rows else ~_mask(table, rows.used) & ~earlier.rows
    gaps = dict(earlier.gaps)
    if hidden.any():
        values = {text: scope.variable(node) for text, node in variables.items()}
        for name, given in (("weights=", options.weights), ("offset=", options.offset)):
            if isinstance(given, np.ndarray):
                values[name] = given
        for text, value in values.items():
            gaps[text] = np.flatnonzero(is_missing(value) & hidden | _mask(table, gaps.get(text, [])))
    in_results = _mask(table, rows.incomplete) & (options.na_action == "exclude")
    has_labels = keeping.index and type(table.index) is not pd.RangeIndex
    unlabelled = (hidden & ~in_results | earlier.unlabelled) & has_labels
    weightless = hidden & _mask(table, rows.weightless) | earlier.weightless
    gaps = {text: places for text, places in gaps.items() if len(places)}
    return Withheld(hidden | earlier.rows, gaps, unlabelled, weightless)


def _labels(index: pd.Index, unlabelled: Bools) -> pd.Index:
    """Unlabelled rows repeat the first label that is shown, which keeps the index's type."""
    return index[np.where(unlabelled, np.argmin(unlabelled), np.arange(len(index)))] if unlabelled.any() else index


def _encode_contrast(given: Any) -> Any:
    if isinstance(given, str | None):
        return given
    if isinstance(given, Treatment):
        return {"reference": encode_label(given.reference)}
    frame = pd.DataFrame(given)
    return {
        "matrix": read_matrix(frame, "contrasts").T,
        "rows": encode_index(frame.index),
        "columns": encode_index(frame.columns),
    }


def _decode_contrast(entry: Any) -> Any:
    if isinstance(entry, str | None):
        return entry
    if "reference" in entry:
        return Treatment(decode_label(entry["reference"]))
    matrix = entry["matrix"][:]  # refuses a single number, which pandas would repeat in every cell
    return pd.DataFrame(matrix, decode_index(entry["rows"]), decode_index(entry["columns"]))


def decode_data(entry: Entry, functions: Mapping[str, Callable[..., Any]]) -> tuple[SavedTable, Options]:
    columns = {name: decode_column(column) for name, column in entry["columns"]}
    index = decode_index(entry["index"])
    if {len(column) for column in columns.values()} != {len(index)}:
        raise ValueError("its columns and its row labels differ in number")
    condition = entry["subset"]["condition"]
    chosen = entry["subset"]["rows"]
    if chosen is not None:
        chosen = shaped(chosen, len(index), what="the subset") > 0
    if condition is not None:  # a column of this name is read in place of the columns that the condition names
        columns[condition] = pd.Series(chosen)
    frame = pd.DataFrame(columns, copy=False).set_axis(index)
    plain = Table(frame[[]])
    gaps = {text: np.flatnonzero(_mask(plain, rows)) for text, rows in entry["gaps"]}
    hidden, unlabelled, weightless = (_mask(plain, entry[key]) for key in ("withheld", "unlabelled", "weightless"))
    withheld = Withheld(hidden, gaps, unlabelled, weightless)
    contrasts = {decode_label(name): _decode_contrast(given) for name, given in entry["contrasts"]}
    subset = chosen if condition is None else condition
    options = Options(entry["weights"], entry["offset"], contrasts, subset, entry["na_action"], functions)
    places = {}
    for name, by_label in entry["places"].items():
        places[name] = {label: float(place) for label, place in by_label.items()}
    options = replace(options, recorded=Recorded(places=places))
    return SavedTable(frame, entry["name"], withheld, condition, decode_learnt(entry["learnt"])), options


def check_functions(entry: Entry, functions: Any) -> None:
    try:
        as_functions(functions)
    except ArgumentError as error:
        raise CodeNeededError(str(error)) from None
    lacking = [name for name in entry["functions"] if name not in functions]
    if lacking:
        raise CodeNeededError(
            f"The formula calls your own {listing(lacking, 12)}, and a file holds no code. "
            f"Pass load(path, functions={{{', '.join(f'{name!r}: ...' for name in lacking)}}})."
        )
