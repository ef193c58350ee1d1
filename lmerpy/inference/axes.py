"""The values at which a variable is held, by default or as the user chose, and their combinations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.design.reading import read_labels
from lmerpy.design.values import Factor, label, match_levels
from lmerpy.errors import ArgumentError, listing, suggestion

Axis = Factor | Floats  # the values that one variable takes


def positions(sizes: Sequence[int]) -> Ints:
    """(variables, cells): every combination, with the first variable varying fastest."""
    return np.indices(sizes[::-1]).reshape(len(sizes), math.prod(sizes))[::-1]


def levels_of(axis: Axis) -> np.ndarray:
    return axis.levels[axis.codes] if isinstance(axis, Factor) else axis


def default_values(values: Axis, is_discrete: bool) -> Axis:
    if isinstance(values, Factor):
        return replace(values, codes=np.unique(values.codes[values.codes >= 0]))
    values = values[~np.isnan(values)]
    has_two = np.all((values == values.min()) | (values == values.max()))
    return np.unique(values) if is_discrete or has_two else values.mean(keepdims=True)


def chosen_values(name: str, values: Axis, given: Any, argument: str = "at") -> Axis:
    """The values that an `argument` gives for one variable, whose observed `values` say what kind it is."""
    if isinstance(given, Mapping) or len(getattr(given, "columns", ())):
        raise ArgumentError(f"{argument} needs a value or a list of values for {name!r}, not a {type(given).__name__}.")
    wanted = pd.unique(read_labels(given))
    if not len(wanted):
        raise ArgumentError(f"{argument} has no values for {name!r}. Give at least one, or leave it out.")
    if isinstance(values, Factor):
        used = np.unique(values.codes[values.codes >= 0])
        found = match_levels(wanted, values.levels[used])
        if (found < 0).any():
            advice = suggestion(wanted[found < 0][0], map(label, values.levels[used]))
            raise ArgumentError(f"{name} has no level {listing(wanted[found < 0])} in the rows used. {advice}")
        return replace(values, codes=used[pd.unique(found)])
    numbers = pd.to_numeric(wanted, errors="coerce")
    if not np.isfinite(numbers).all():
        raise ArgumentError(f"{name} is numeric, so {argument} needs finite numbers for it, not {listing(wanted)}.")
    return numbers
