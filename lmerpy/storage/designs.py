"""A design in a file: its formula, and the means to tell that the data give the same design again."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.build import build_design
from lmerpy.design.design import Design, Options, Recorded
from lmerpy.design.evaluate import Scope
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, Matrix, Value
from lmerpy.errors import LmerpyError, SavedFitError
from lmerpy.storage.archive import shaped
from lmerpy.storage.columns import Entry, decode_column, encode_column
from lmerpy.storage.residuals import encode_residuals, with_saved_residuals

_GOLDEN = (5**0.5 - 1) / 2
_ROUNDING = 1e-10  # relative


def _numbers(value: Value) -> Floats:
    """(k, n)"""
    if isinstance(value, Factor):
        return value.without_unused_levels().codes[None].astype(np.float64)
    return value.columns if isinstance(value, Matrix) else value[None]


def _parts(design: Design) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """What each part of the design is called, its columns' names, and its numbers (k, n)."""
    yield "rows", [""], design.positions[None]
    yield "fixed effects", list(design.fixed.names), design.columns
    for term in design.terms:
        yield f"effects of {term.name}", list(term.names), term.columns
        yield f"groups of {term.name}", [""], term.grouping.codes[None]
    if design.residuals is not None:
        yield "dispersion", list(design.residuals.layout.names[1:]), design.residuals.columns
    if design.series is not None:
        yield (
            "series",
            ["groups", *[""] * len(design.series.times)],
            np.vstack([design.series.groups, design.series.times]),
        )
    for name, value in (("response", design.response), ("weights", design.weights), ("offset", design.offset)):
        if value is not None:
            numbers = _numbers(value)
            yield name, [""] * len(numbers), numbers


def _sums(design: Design) -> Iterator[tuple[str, list[str], Floats, Floats]]:
    """Each part's columns, summed with multipliers that differ from row to row."""
    multipliers = np.arange(design.n) * _GOLDEN
    multipliers += 1 - np.floor(multipliers)  # spread evenly between 1 and 2
    for part, names, columns in _parts(design):
        yield part, names, columns, np.asarray(columns, dtype=np.float64) @ multipliers


def encode_design(design: Design) -> Entry:
    return {
        "formula": design.formula.text,
        "observations": design.n,
        "response": _replaced_response(design),
        "plain": sorted(design.options.recorded.plain or ()),
        "times": _times(design),
        "residuals": encode_residuals(design),
        "checks": [{"part": part, "names": names, "sums": sums.tolist()} for part, names, _, sums in _sums(design)],
    }


def _times(design: Design) -> dict[str, dict[str, float]]:
    """The time of each level of an ar1() factor, since the file lacks the unused levels that leave gaps."""
    times = {}
    for term in design.terms:
        for text in term.bar.effects.variables:
            value = design.values[text]
            if term.times is not None and isinstance(value, Factor):
                times[text] = dict(zip(value.labels, term.times, strict=True))
    return times


def _recorded(entry: Entry, of_data: Recorded) -> Recorded:
    plain = None if entry["plain"] is None else frozenset(entry["plain"])
    times = {}
    for variable, by_label in entry["times"].items():
        times[variable] = {label: float(time) for label, time in by_label.items()}
    return replace(of_data, plain=plain, times=times)


def _with_plain_variables_named(design: Design) -> Design:
    """So that an update codes the bars that the fit had as they were, and new ones as any fit does."""
    if design.options.recorded.plain is not None:
        return design
    bars = [term.bar for term in design.terms if term.bar.split or term.bar.is_over_time]
    plain = frozenset(text for bar in bars for text in bar.effects.variables)
    return replace(design, options=replace(design.options, recorded=Recorded(plain)))


def _replaced_response(design: Design) -> Entry | None:
    """The response of a refitted model, which is not the one in its data."""
    response = design.response
    if response is None or design.formula.response is None:
        return None
    own = Scope(design.table, design.options.functions).variable(design.formula.response)[design.rows.used]
    if type(own) is type(response) and np.array_equal(_numbers(own), _numbers(response)):
        return None
    if not isinstance(response, Factor):
        return {"rows": design.positions, "numbers": _numbers(response)}
    levels = encode_column(pd.Series(response.levels, dtype=object))
    return {
        "rows": design.positions,
        "codes": response.codes,
        "levels": levels,
        "logical": response.origin == "logical",
    }


def decode_design(entry: Entry, table: Table, options: Options) -> Design:
    """The design before the family has read its response; `check_design` comes after that."""
    vetted = copy.copy(table)
    vetted.is_vetted = True  # only for now: an update is checked like any other model
    options = replace(options, recorded=_recorded(entry, options.recorded))
    options = with_saved_residuals(entry["residuals"], options, len(table))
    try:
        design = replace(build_design(entry["formula"], vetted, options), table=table)
    except LmerpyError as error:
        raise differs(str(error).rstrip(".")) from None
    design = _with_plain_variables_named(design)
    saved = entry["response"]
    if saved is None:
        return design
    if "codes" in saved:
        codes = shaped(saved["codes"], design.n, what="the response").astype(np.intp)
        levels = decode_column(saved["levels"]).to_numpy()
        origin = "logical" if saved["logical"] else "category"
        return replace(design, response=Factor(codes, levels, origin=origin))
    count = len(saved["numbers"])
    if count not in (1, 2):
        raise ValueError("its response has neither one column nor two")
    numbers = np.zeros((count, len(table)))  # rows that the response lacks had no trials
    numbers[:, saved["rows"]] = saved["numbers"]
    numbers = numbers[:, design.rows.used]
    return replace(design, response=numbers[0] if count == 1 else Matrix.numbered(numbers))


def check_design(entry: Entry, design: Design) -> None:
    if design.n != entry["observations"]:
        raise differs(f"it has {design.n:,} rows in place of {entry['observations']:,}")
    saved = {check["part"]: check for check in entry["checks"]}
    for part, names, columns, sums in _sums(design):
        check = saved.pop(part, None)
        if check is None or check["names"] != names:
            raise differs(f"the names of the {part} differ")
        gaps = np.abs(sums - shaped(check["sums"], len(sums), what="a check"))
        if np.all(gaps <= _ROUNDING * np.abs(sums)):
            continue
        if not np.all(gaps <= _ROUNDING * np.abs(columns).sum(axis=1)):  # a sum may have cancelled to nearly zero
            raise differs(f"the values of the {part} differ")
    if saved:
        raise differs(f"it lacks the {next(iter(saved))}")


def differs(detail: str) -> SavedFitError:
    return SavedFitError(
        f"Its data do not give the model that was saved: {detail}. If you passed functions= or family=, pass the "
        "ones that the fit used. Otherwise use another copy of the file."
    )
