"""The names and coefficients of contrasts among the cells of a table: R's families, or the user's own."""

import re
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.design.bases import learn_polynomials, polynomials
from lmerpy.design.values import label, match_levels
from lmerpy.errors import ArgumentError, listing
from lmerpy.inference.grouped_table import cell_names

# Each family, with the adjustment that it gets by default.
METHODS = {
    "pairwise": "tukey", "revpairwise": "tukey", "consec": "mvt", "trt.vs.ctrl": "dunnettx", "eff": "fdr",
    "poly": "none", "opoly": "none",
}  # fmt: skip
_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")
_EVEN_SPACING = 0.02  # steps may differ by this share, as those of 0.33, 0.67 and 1 do


class ContrastCoefficients(NamedTuple):
    names: list[str]
    ratio_names: list[str]  # for when differences are the logs of ratios
    rows: Floats  # (contrasts, cells)


def named_family(method: str, cells: pd.DataFrame, ref: Any = None) -> ContrastCoefficients:
    """One of `METHODS`."""
    names = [f"({name})" if re.search(r"[-+*/]", name) else name for name in _labels_as_in_r(cells)]
    size = len(cells)
    if method in ("poly", "opoly"):
        rows = _polynomials(method, cells)
        degrees = list(_DEGREES[: len(rows)])
        return ContrastCoefficients(degrees, degrees, rows)
    if method == "eff":
        effects = [f"{name} effect" for name in names]
        return ContrastCoefficients(effects, effects, np.eye(size) - 1 / size)
    first, second = _pairs(method, cells, ref)
    pairs = [(names[i], names[j]) for i, j in zip(first, second, strict=True)]
    unit = np.eye(size)
    return ContrastCoefficients(list(map(" - ".join, pairs)), list(map(" / ".join, pairs)), unit[first] - unit[second])


def _pairs(method: str, cells: pd.DataFrame, ref: Any) -> tuple[Ints, ...]:
    """The places of the cells that each difference adds, and of those that it subtracts."""
    size = len(cells)
    if method == "trt.vs.ctrl":
        control = 0 if ref is None else _places_of([ref], cells)[0]
        if control < 0:
            raise ArgumentError(
                f"ref={ref!r} is not a level. Name the control, one of {listing(cell_names(cells), 12)}."
            )
        return np.delete(np.arange(size), control), np.full(size - 1, control)
    if method == "consec":
        return np.arange(1, size), np.arange(size - 1)
    return np.triu_indices(size, 1) if method == "pairwise" else np.tril_indices(size, -1)


def _polynomials(method: str, cells: pd.DataFrame) -> Floats:
    scores = _as_numbers(cells.iloc[:, 0]) if cells.shape[1] == 1 else None
    if method == "opoly":
        x = np.arange(float(len(cells))) if scores is None else scores
        return polynomials(x, learn_polynomials(x, min(len(x) - 1, len(_DEGREES))))
    if scores is not None and np.ptp(np.diff(scores)) > 2 * _EVEN_SPACING * np.abs(np.diff(scores)).max():
        raise ArgumentError(
            f"'poly' needs equally spaced levels, but {cells.columns[0]} has {listing(cell_names(cells))}. Use 'opoly' "
            "for polynomials in these values, or give coefficients of your own."
        )
    return _whole_polynomials(len(cells))


def _whole_polynomials(size: int) -> Floats:
    """Orthogonal polynomials on equally spaced points, in the smallest whole numbers, by exact Gram-Schmidt."""
    points = np.arange(size).astype(object)
    rows = [np.ones(size, dtype=object)]
    for _ in _DEGREES[: size - 1]:
        row = points * rows[-1]
        for earlier in rows[-2:]:
            row = row * (earlier @ earlier) - earlier * (row @ earlier)
        rows.append(row // np.gcd.reduce(row))
    return np.array(rows[1:], dtype=np.float64)


def _as_numbers(levels: pd.Series) -> Floats | None:
    numbers = pd.to_numeric(pd.Series([label(level) for level in levels]), errors="coerce").to_numpy(float)
    return numbers if np.isfinite(numbers).all() else None


def _labels_as_in_r(cells: pd.DataFrame) -> list[str]:
    """As R labels them: numbers follow their variable's name."""
    parts = []
    for name in cells.columns:
        prefix = "" if _as_numbers(cells[name]) is None else name
        parts.append([prefix + label(level) for level in cells[name]])
    return list(map(" ".join, zip(*parts, strict=True)))


def _places_of(keys: list[Any], cells: pd.DataFrame) -> Ints:
    """The cell that each key names, or -1. A key is a level, a tuple of levels, or a label as the tables print it."""
    places = np.full(len(keys), -1)
    if all(isinstance(key, tuple) and len(key) == cells.shape[1] for key in keys):
        matches = np.ones((len(keys), len(cells)), dtype=bool)
        for name, wanted in zip(cells.columns, zip(*keys, strict=True), strict=True):
            codes, levels = pd.factorize(cells[name].to_numpy(object))
            matches &= match_levels(np.array(wanted, dtype=object), levels)[:, None] == codes
        return np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
    texts = np.array([label(key) for key in keys], dtype=object)
    for spellings in (cell_names(cells), _labels_as_in_r(cells)):
        unambiguous = np.flatnonzero(~pd.Index(spellings).duplicated(keep=False))
        found = match_levels(texts, np.array(spellings, dtype=object)[unambiguous])
        places = np.where(places < 0, np.append(unambiguous, -1)[found], places)
    return places


def own_contrasts(given: Mapping[Any, Any] | pd.DataFrame, cells: pd.DataFrame) -> ContrastCoefficients:
    """From a dict of contrasts, or a data frame that has the cells' labels along one side."""
    if isinstance(given, pd.DataFrame):
        given = _with_contrasts_as_columns(given, cells)
    contrasts = list(given.items())
    if not contrasts:
        raise ArgumentError("There are no contrasts. Give them by name, as in {'A - B': [1, -1, 0]}.")
    names = [str(name) for name, _ in contrasts]
    return ContrastCoefficients(names, names, np.array([_own_row(str(name), row, cells) for name, row in contrasts]))


def _with_contrasts_as_columns(frame: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    def names_cells(index: pd.Index) -> bool:
        return not _is_default(index) and bool(np.all(_places_of(list(index), cells) >= 0))

    if not names_cells(frame.columns):
        if _is_default(frame.index) and np.any(_places_of(list(map(str, frame.columns)), cells) >= 0):
            raise ArgumentError(
                "Some of the data frame's columns are levels and some are not. Give it a row for each of "
                f"{listing(cell_names(cells), 12)} as its index, and a column for each contrast."
            )
        return frame
    if names_cells(frame.index):
        raise ArgumentError(
            "Both the rows and the columns of the data frame are levels, so either could be the contrasts. "
            "Pass dict(frame) for a contrast in each column, or dict(frame.T) for one in each row."
        )
    return frame.T


def _is_default(index: pd.Index) -> bool:
    """Whether it is the 0, 1, 2, ... that pandas gives to unlabelled values."""
    return isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(len(index)))


def _own_row(name: str, given: Any, cells: pd.DataFrame) -> Floats:
    if isinstance(given, Mapping):
        return _labelled_row(name, list(given), list(given.values()), cells)
    if isinstance(given, pd.Series):
        # A default index counts as labels only if all of it could be, as when the levels are 0, 1 and 2.
        keys = _keys_of(name, given.index, cells)
        if not _is_default(given.index) or np.all(_places_of(keys, cells) >= 0):
            return _labelled_row(name, keys, given.tolist(), cells)
    is_list = np.ndim(np.array(given, dtype=object)) == 1 and not isinstance(given, Set)
    row = _numbers(list(given) if is_list else [])
    if len(row) != len(cells) or not np.isfinite(row).all():
        raise ArgumentError(
            f"The contrast {name!r} needs {len(cells)} finite numbers, one for each estimate in a group, or a dict "
            "from levels to numbers, as in {'B - A': {'B': 1, 'A': -1}}."
        )
    return row


def _keys_of(name: str, index: pd.Index, cells: pd.DataFrame) -> list[Any]:
    """The labels of `index`, with the parts of each in the order of the cells' variables."""
    if index.nlevels > 1 and set(index.names) == set(cells.columns):
        return list(index.reorder_levels(list(cells.columns)))  # type: ignore[attr-defined]
    if any(own in cells.columns and own != variable for own, variable in zip(index.names, cells, strict=False)):
        raise ArgumentError(
            f"The contrast {name!r} is indexed by {listing(index.names)}, but the estimates in a group are those of "
            f"{listing(list(cells.columns))}. Index it by these."
        )
    return list(index)


def _labelled_row(name: str, keys: list[Any], values: list[Any], cells: pd.DataFrame) -> Floats:
    """Cells that no key names get 0."""
    places = _places_of(keys, cells)
    unknown = [str(key) for key, place in zip(keys, places, strict=True) if place < 0]
    if unknown:
        raise ArgumentError(
            f"The contrast {name!r} names {listing(unknown)}, but the estimates in a group are those of "
            f"{listing(cell_names(cells), 12)}. Use these labels, or a plain list in this order."
        )
    if len(set(places)) < len(places):
        raise ArgumentError(f"The contrast {name!r} names a level twice. Give each level one coefficient.")
    coefficients = _numbers(values)
    if not (keys and np.isfinite(coefficients).all()):
        raise ArgumentError(f"The contrast {name!r} needs a finite number for each label; 0 leaves a level out.")
    row = np.zeros(len(cells))
    row[places] = coefficients
    return row


def _numbers(values: list[Any]) -> Floats:
    return pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").to_numpy(np.float64, na_value=np.nan)
