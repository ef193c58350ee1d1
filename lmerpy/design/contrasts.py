"""How a factor's levels become columns, with R's contrasts and their names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design import bases
from lmerpy.design.reading import read_matrix
from lmerpy.design.values import Factor, Matrix, Value, label, match_levels
from lmerpy.errors import ArgumentError, choose, listing
from lmerpy.formula.nodes import Name

CONTRAST_NAMES = ("contr.treatment", "contr.sum", "contr.helmert", "contr.poly", "contr.SAS", "contr.sdif")
ALL_FACTORS = None  # the key under which contrasts="contr.sum" is held


@dataclass(frozen=True, eq=False)
class Contrast:
    matrix: Floats  # (levels, columns)
    suffixes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Treatment:
    """Treatment coding against a chosen level, as in C(f, Treatment("b"))."""

    reference: object = None


def as_mapping(given: Any) -> dict[Any, Any]:
    """The argument `contrasts`, copied so that later edits by the user reach no refit."""
    if given is None:
        return {}
    if isinstance(given, str):
        return {ALL_FACTORS: _kind("contrasts", given)}
    if not isinstance(given, Mapping):
        raise ArgumentError(
            "contrasts maps factors to contrasts, as in {'recipe': 'contr.sum'}, or names one for all: 'contr.sum'."
        )
    return {name: value.copy() if hasattr(value, "copy") else value for name, value in given.items()}


def variable_named(key: Any, variables: Iterable[str]) -> str:
    """The text of the variable that a key of `contrasts` names. The key needs no backticks."""
    return key if key in variables else Name(str(key)).text


def requested_contrasts(
    contrasts: Mapping[Any, Any], variables: Iterable[str], values: Mapping[str, Value], default: str | None = None
) -> dict[str, Any]:
    """For each factor: its own entry in `contrasts`, else what C() gave it, else the one for all, else `default`."""
    named = {variable_named(key, values): value for key, value in contrasts.items() if key is not ALL_FACTORS}
    requested = {}
    for text in variables:
        value = values[text]
        if named.get(text) is not None:
            requested[text] = named[text]
        elif isinstance(value, Factor) and value.contrast is None:
            requested[text] = contrasts.get(ALL_FACTORS, default)
    return requested


def _kind(argument: str, name: str) -> str:
    return choose(argument, "contr." + name.removeprefix("contr."), CONTRAST_NAMES)


def contrast_for(name: str, factor: Factor, requested: Any = None) -> Contrast:
    """The contrast `requested` (a name or a matrix), else the one given to C(), else R's default."""
    in_formula = requested is None
    if in_formula:
        requested = factor.contrast
    if requested is None:
        requested = "contr.poly" if factor.ordered else "contr.treatment"
    if isinstance(requested, Treatment):
        return _treatment(factor, 0 if requested.reference is None else _place(name, factor, requested.reference))
    if not isinstance(requested, str):
        return _from_matrix(name, factor, requested, completed=in_formula)
    kind = _kind(f"contrasts[{name!r}]", requested)
    count = len(factor.levels)
    numbered = tuple(str(column) for column in range(1, count))
    if kind == "contr.sum":
        return Contrast(np.vstack([np.eye(count - 1), -np.ones(count - 1)]), numbered)
    if kind == "contr.helmert":
        return Contrast((np.diag(np.arange(count)) - np.triu(np.ones(count), 1))[:, 1:], numbered)
    if kind == "contr.sdif":  # each coefficient is a level's mean less that of the level before
        is_later = np.arange(count)[:, None] >= np.arange(1, count)
        differences = tuple(f"{later}-{earlier}" for earlier, later in pairwise(factor.labels))
        return Contrast(is_later - is_later.mean(axis=0), differences)
    if kind == "contr.poly":
        suffixes = (".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, count)))
        return Contrast(bases.equally_spaced_polynomials(count).T, suffixes[: count - 1])
    return _treatment(factor, count - 1 if kind == "contr.SAS" else 0)


def _place(name: str, factor: Factor, level: object) -> int:
    place = int(match_levels(np.array([level], dtype=object), factor.levels)[0])
    if place < 0:
        raise ArgumentError(f"{name} has no level {level!r}. Its levels are {listing(factor.labels, 12)}.")
    return place


def _treatment(factor: Factor, reference: int) -> Contrast:
    others = [place for place in range(len(factor.levels)) if place != reference]
    return Contrast(np.eye(len(factor.levels))[:, others], tuple(factor.labels[place] for place in others))


def _from_matrix(name: str, factor: Factor, given: Any, completed: bool) -> Contrast:
    count = len(factor.levels)
    try:
        if isinstance(given, Matrix):
            given = pd.DataFrame(given.columns.T, columns=given.suffixes)
        frame = pd.DataFrame(given)
        matrix = read_matrix(frame, name).T
    except (TypeError, ValueError):
        raise ArgumentError(
            f"The contrasts of {name} must be a matrix of numbers or one of {CONTRAST_NAMES}."
        ) from None
    if len(matrix) != count or not 0 < matrix.shape[1] < count or not np.isfinite(matrix).all():
        raise ArgumentError(
            f"The contrasts of {name} have shape {matrix.shape}. Give finite numbers in one row for each of "
            f"its {count} levels ({listing(factor.labels)}) and at most {count - 1} columns."
        )
    if not isinstance(frame.index, pd.RangeIndex):
        places = [_place(name, factor, level) for level in frame.index]
        if len(set(places)) < count:
            raise ArgumentError(f"The contrasts of {name} name a level twice. Give one row for each.")
        matrix = matrix[np.argsort(places)]
    with_constant = np.column_stack([np.ones(count), matrix])
    if np.linalg.matrix_rank(with_constant) < with_constant.shape[1]:
        raise ArgumentError(f"The contrasts of {name} are redundant. Remove the columns that repeat others.")
    names = frame.columns + 1 if isinstance(frame.columns, pd.RangeIndex) else frame.columns
    if completed:  # R's C() adds orthogonal contrasts to too few; its contrasts= does not
        orthogonal, _ = np.linalg.qr(with_constant, mode="complete")
        matrix = np.column_stack([matrix, orthogonal[:, len(names) + 1 :]])
    added = range(len(names) + 1, matrix.shape[1] + 1)
    return Contrast(matrix, tuple(label(name) for name in (*names, *added)))
