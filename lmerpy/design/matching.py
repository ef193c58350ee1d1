"""Find labels among a factor's levels, though they may arrive as another type."""

import datetime as dt
import math
import re
from collections import defaultdict
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Ints
from lmerpy.design.spelling import as_seen
from lmerpy.errors import DataError, listing
from lmerpy.formula.nodes import number_text

_NUMERAL = re.compile(r"[-+]?(\d{1,200}\.?\d*|\.\d+)([eE][-+]?\d\d?)?")
_FRACTION = re.compile(r"\.\d*[1-9]")
_TRUTHS = {"TRUE": 1, "FALSE": 0}
_LEVEL_DIGITS = 1e-14  # levels are rounded to 15 digits
_LARGEST_SINGLE = float(np.finfo(np.float32).max)


def label(level: object) -> str:
    """A level as R shows it in the name of a coefficient."""
    if isinstance(level, bool | np.bool_):
        return str(level).upper()
    if isinstance(level, float):
        return str(int(level)) if level.is_integer() else number_text(level)
    if isinstance(level, pd.Timestamp):
        return str(level).removesuffix(" 00:00:00")
    return str(level)


def match_levels(new: np.ndarray, known: np.ndarray) -> Ints:
    """Where each of `new` is in `known`, or -1.

    Text matches text that looks the same, so "007" is not "7" and "1.10" is not "1.1". A number matches text that reads
    as it, so 308, 308.0 and "308" are one id. Integers are compared exactly, however long.
    """
    if new.dtype.kind == "i" and known.dtype.kind == "i":
        return pd.Index(known).get_indexer(pd.Index(new)).astype(np.intp)
    wanted = _objects(new)
    levels = _objects(known)
    place_of = {level: place for place, level in enumerate(levels)}
    found = np.array([place_of.get(value, -1) for value in wanted], dtype=np.intp)
    unmatched = np.flatnonzero(found < 0)
    if len(unmatched):
        found[unmatched] = _match_loosely([wanted[place] for place in unmatched], levels)
    return found


def _objects(values: np.ndarray) -> list[Any]:
    return pd.Index(values).tolist() if values.dtype.kind in "Mm" else values.tolist()


def _match_loosely(wanted: list[Any], levels: list[Any]) -> list[int]:
    has_zone = {value.tzinfo is not None for value in (*wanted, *levels) if isinstance(value, dt.datetime)}
    if len(has_zone) > 1:
        raise DataError(
            f"Times with a zone cannot be matched with times that have none, as {label(wanted[0])} would have to be. "
            "Give all or none a zone, with .dt.tz_localize()."
        )
    texts = [value for value in (*wanted, *levels) if isinstance(value, str)]
    # astype(str) turns the id 308 into "308.0" in a column of floats. Beside "308.1", it is an id of its own.
    spare_ending = "" if any(_FRACTION.search(text) for text in texts) else ".0"

    def spelling(text: str) -> str:
        return as_seen(text).removesuffix(spare_ending)

    def are_distinct(value: Any, level: Any) -> bool:
        """Whether two labels with one key differ all the same, because neither has lost anything to its type."""
        if isinstance(value, str) and isinstance(level, str):
            return spelling(value) != spelling(level)
        return all(isinstance(moment, dt.datetime) and moment.tzinfo for moment in (value, level))

    key_of = spelling if len(texts) == len(wanted) + len(levels) else _key
    places = defaultdict(list)
    for place, level in enumerate(levels):
        places[key_of(level)].append(place)
    found = []
    for value in wanted:
        matches = [place for place in places.get(key_of(value), ()) if not are_distinct(value, levels[place])]
        if len(matches) > 1:
            raise DataError(
                f"{label(value)} could be any of the labels {listing(label(levels[place]) for place in matches)}. "
                "Give it as text, spelt as in the data."
            )
        found.append(matches[0] if matches else -1)
    return found


def _key(level: Any) -> object:
    """What a label has in common with its forms in other types: a number, or else its text."""
    if isinstance(level, dt.datetime | np.datetime64):  # the time on the clock, to be found by text or by a date
        return label(pd.Timestamp(level).tz_localize(None))
    if isinstance(level, float) and not level.is_integer() and abs(level) < _LARGEST_SINGLE:
        single = np.float32(level)
        if math.isclose(float(single), level, rel_tol=_LEVEL_DIGITS):  # it was widened, as by astype(float)
            level = np.format_float_scientific(single)
    text = label(level)
    if not (text.isascii() and text.isalnum()):
        text = as_seen(text)
    if _NUMERAL.fullmatch(text):
        number = Decimal(text)
        return int(number) if number == int(number) else float(f"{number:.15g}")
    return _TRUTHS.get(text.upper(), text)
