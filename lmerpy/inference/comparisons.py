"""Families of contrasts among the cells of a table, and tables that print as emmeans' do."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits, text
from lmerpy.arrays import Floats, Ints, places_by_code
from lmerpy.design.values import label, match_levels
from lmerpy.errors import ArgumentError, LimitError, choose, listing, suggestion
from lmerpy.inference.multiplicity import adjustment_name, for_intervals, means_compared
from lmerpy.inference.reference_grid import name_list

# Each family, with the adjustment that it gets by default.
METHODS = {
    "pairwise": "tukey", "revpairwise": "tukey", "consec": "sidak", "trt.vs.ctrl": "dunnettx", "eff": "fdr",
    "poly": "none",
}  # fmt: skip
_DEGREES = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")


class GroupedTable(text.Printed):
    """A data frame that prints one block for each `by` group, then notes."""

    _metadata = ["heading", "notes", "by", "keys_shown"]  # noqa: RUF012
    by: tuple[str, ...] = ()
    keys_shown: int = 0  # how many leading columns name the rows

    @classmethod
    def join(
        cls, labels: pd.DataFrame, numbers: Mapping[str, Any], by: Sequence[str], notes: Sequence[str]
    ) -> "GroupedTable":
        # A predictor may have the name of a column of results.
        renamed = {name: f"{name}.1" for name in labels.columns if name in numbers}
        table = cls(labels.rename(columns=renamed).assign(**{name: np.ravel(each) for name, each in numbers.items()}))
        table.by, table.notes = tuple(renamed.get(name, name) for name in by), tuple(notes)
        table.keys_shown = labels.shape[1]
        return table

    @classmethod
    def stack(cls, tables: Sequence["GroupedTable"]) -> "GroupedTable":
        table = cls(pd.concat([each.to_frame() for each in tables], ignore_index=True))
        table.by, table.keys_shown = tables[0].by, tables[0].keys_shown
        table.notes = tuple(dict.fromkeys(note for each in tables for note in each.notes))
        return table

    def printed_cells(self, name: str, place: int) -> list[str]:
        values = self[name].to_numpy()
        if place < self.keys_shown:
            return [f"{each:.6g}" if isinstance(each, float) else label(each) for each in values]
        if name == "p.value":
            return ["NA" if np.isnan(p) else "<0.0001" if p < 1e-4 else f"{p:.4f}" for p in values]
        if name in ("t.ratio", "z.ratio"):
            return ["NA" if np.isnan(each) else f"{each:.3f}" for each in values]
        if name == "df":
            return text.numbers(values.round(1), 7)
        is_rounding = name in ("estimate", "emmean") and np.abs(values) < 1e-10 * self["SE"].to_numpy()
        visible = np.where(is_rounding, 0, values)
        return text.numbers(visible, 3 if name == "SE" else 4, "nonEst" if place == self.keys_shown else "NA")

    def __repr__(self) -> str:
        cells = {name: self.printed_cells(name, place) for place, name in enumerate(self.columns)}
        groups: dict[str, list[int]] = {}
        for row in range(len(self)):
            groups.setdefault(", ".join(f"{name} = {cells[name][row]}" for name in self.by), []).append(row)
        lines = [""] * (len(self) + 1)
        for place, (name, column) in enumerate(cells.items()):
            if name not in self.by:
                width, align = max(map(len, (name, *column))), str.ljust if place < self.keys_shown else str.rjust
                lines = [f"{line} {align(cell, width)}" for line, cell in zip(lines, (name, *column), strict=True)]
        blocks = [
            "\n".join([*([f"{heading}:"] if heading else []), lines[0], *(lines[row + 1] for row in rows)])
            for heading, rows in groups.items()
        ]
        return "\n\n".join(filter(None, [*blocks, "\n".join(self.notes)]))


@dataclass(frozen=True, eq=False)
class Comparisons:
    """The same contrasts within each `by` group of a table's cells."""

    names: pd.DataFrame  # a row for each contrast
    coefficients: Floats  # (contrasts, cells of a group)
    places: Ints  # (groups, cells of a group)
    groups: pd.DataFrame
    adjust: str
    notes: tuple[str, ...]

    @classmethod
    def among(cls, cells: pd.DataFrame, method: Any, by: Any, adjust: str | None, ref: Any = None) -> "Comparisons":
        """Every `by` group of `cells` has the same combinations of the other columns, in the same order."""
        by = name_list("by", by)
        compared = [name for name in cells.columns if name not in by]
        places = np.array(_groups(cells, by))
        if isinstance(method, Mapping):
            (names, coefficients), default = _custom(method, places.shape[1]), "none"
        elif not isinstance(method, str):
            raise ArgumentError("Give a method's name, or coefficients by name, as in {'A - B': [1, -1, 0]}.")
        else:
            method = choose("method", method.replace("_", "."), list(METHODS))
            _check_count(method, *places.shape)
            names, coefficients = _family(method, cells.iloc[places[0]][compared], ref)
            default = METHODS[method]
        if ref is not None and method != "trt.vs.ctrl":
            raise ArgumentError("ref= names the control level of method='trt.vs.ctrl'. Leave it out for other methods.")
        return cls._of(pd.DataFrame({"contrast": names}), coefficients, cells[by], places, adjust, default)

    @classmethod
    def crossed(cls, cells: pd.DataFrame, methods: Any, by: list[str], adjust: str | None) -> "Comparisons":
        """Products of one contrast for each variable, the first varying fastest."""
        places = np.array(_groups(cells, by))
        first = cells.iloc[places[0]].drop(columns=by)
        methods = list(methods) if isinstance(methods, list | tuple) else [methods] * first.shape[1]
        if len(methods) != first.shape[1] or not all(isinstance(each, str) for each in methods):
            raise ArgumentError(f"interaction takes one method's name, or one for each of {listing(list(first))}.")
        if first.nunique().prod() != len(first):
            raise ArgumentError(f"Contrasts of contrasts need crossed factors, but {listing(list(first))} are nested.")
        names, coefficients = pd.DataFrame(index=[0]), np.ones((1, len(first)))
        _check_count("eff", *places.shape)
        for variable, method in zip(first, methods, strict=True):
            method = choose("interaction", method.replace("_", "."), list(METHODS))
            levels = first[[variable]].drop_duplicates()
            _check_count(method, len(places) * len(names), len(levels))
            own, rows = _family(method, levels, None)
            names = pd.DataFrame({f"{variable}_{method}": own}).merge(names, "cross")
            coefficients = (rows[:, None, pd.factorize(first[variable])[0]] * coefficients).reshape(-1, len(first))
        return cls._of(names.iloc[:, ::-1], coefficients, cells[by], places, adjust, "none")

    @classmethod
    def _of(
        cls, names: pd.DataFrame, coefficients: Floats, by: pd.DataFrame, places: Ints, adjust: str | None, default: str
    ) -> "Comparisons":
        adjust, notes = adjustment_name(default if adjust is None else adjust), []
        if adjust == "tukey" and default != "tukey":
            adjust, notes = "sidak", ["Note: Tukey's method suits only all pairwise comparisons; Sidak's was used."]
        groups = by.iloc[places[:, 0]].reset_index(drop=True)
        return cls(names, coefficients, places, groups, adjust, tuple(notes))

    def of(self, values: Floats) -> Floats:
        """(groups, contrasts, k), from (cells, k). A cell that is NaN spoils only the contrasts that use it."""
        grouped = values[self.places]
        spoilt = (self.coefficients != 0) @ np.isnan(grouped).any(axis=2, keepdims=True)
        return np.where(spoilt, np.nan, self.coefficients @ np.nan_to_num(grouped))

    def table(self, numbers: Mapping[str, Any], notes: Sequence[str], ratios: bool = False) -> GroupedTable:
        names = self.names.replace(" - ", " / ", regex=True) if ratios else self.names
        labels = self.groups.loc[self.groups.index.repeat(len(names))].reset_index(drop=True)
        labels = labels.rename(columns={name: f"{name}.1" for name in names})
        by = list(labels.columns)
        labels = pd.concat([names] * len(self.groups), ignore_index=True).join(labels)
        return GroupedTable.join(labels, numbers, by, [*notes, *self.notes])

    def adjustment_notes(self, df: Floats, has_p: bool = True) -> list[str]:
        counts = set(np.sum(~np.isnan(df), axis=1).tolist()) - {0}
        if self.adjust == "none" or counts <= {1}:
            return []
        if len(counts) > 1:
            family = "varying family sizes"
        elif self.adjust == "tukey":
            family = f"comparing a family of {means_compared(max(counts)):.4g} estimates"
        else:
            family = f"{max(counts)} tests"
        notes = [f"Conf-level adjustment: {for_intervals(self.adjust)} method for {family}"]
        return [*notes, f"P value adjustment: {self.adjust} method for {family}"] if has_p else notes


def _groups(cells: pd.DataFrame, by: Sequence[str]) -> list[Ints]:
    """The places of each `by` group's cells, with the first of `by` varying fastest."""
    codes = np.zeros(len(cells), dtype=np.intp)
    for name in reversed(by):
        if name not in cells:
            raise ArgumentError(f"by={name!r} is not a variable of this table. {suggestion(name, cells.columns)}")
        own, levels = pd.factorize(cells[name])
        codes = codes * len(levels) + own
    return list(places_by_code(np.unique(codes, return_inverse=True)[1]))


def alike_parts(cells: pd.DataFrame, by: Sequence[str]) -> list[Ints]:
    """The places of cells that `Comparisons` can take together: all, unless nesting gives groups different levels."""
    groups = _groups(cells, by)
    compared = cells.drop(columns=list(by)).to_numpy()
    if all(np.array_equal(compared[each], compared[groups[0]]) for each in groups):
        return [np.arange(len(cells))]
    return [each for each in groups if len(each) > 1] or groups


def _check_count(method: str, groups: int, size: int) -> None:
    if size < 2:
        raise ArgumentError(
            "There is only 1 estimate in each group, so nothing to compare. Name a factor, give a covariate "
            "several values with at=, or pass by=[] to compare across groups."
        )
    count = groups * (size * (size - 1) // 2 if method.endswith("pairwise") else size)
    if count > limits.CONTRASTS:
        raise LimitError(
            f"That makes {count:,} contrasts; the limit is {limits.CONTRASTS:,}. Use by=, or at= for fewer levels."
        )


def _custom(given: Mapping[Any, Any], size: int) -> tuple[list[str], Floats]:
    if not given:
        raise ArgumentError("There are no contrasts. Give them by name, as in {'A - B': [1, -1, 0]}.")
    rows = [pd.to_numeric(np.array(each, dtype=object).ravel(), errors="coerce") for each in given.values()]
    for name, row in zip(given, rows, strict=True):
        if len(row) != size or not np.isfinite(row).all():
            raise ArgumentError(f"The contrast {name!r} needs {size} finite numbers, one for each estimate in a group.")
    return [str(name) for name in given], np.array(rows, dtype=np.float64)


def _cell_names(cells: pd.DataFrame) -> list[str]:
    """As R labels them: numbers follow their variable's name, and labels with operators are bracketed."""
    parts = []
    for name in cells.columns:
        labels = [label(each) for each in cells[name]]
        is_numeric = pd.to_numeric(pd.Series(labels), errors="coerce").notna().all()
        parts.append([name + each for each in labels] if is_numeric else labels)
    return [f"({each})" if re.search(r"[-+*/]", each) else each for each in map(" ".join, zip(*parts, strict=True))]


def _family(method: str, cells: pd.DataFrame, ref: Any) -> tuple[list[str], Floats]:
    names, size = _cell_names(cells), len(cells)
    if method == "poly":
        rows = _whole_polynomials(size)
        return list(_DEGREES[: len(rows)]), rows
    if method == "eff":
        return [f"{name} effect" for name in names], np.eye(size) - 1 / size
    if method == "trt.vs.ctrl":
        control = 0 if ref is None else _control(cells, ref)
        first, second = np.delete(np.arange(size), control), np.full(size - 1, control)
    elif method == "consec":
        first, second = np.arange(1, size), np.arange(size - 1)
    else:
        first, second = np.triu_indices(size, 1) if method == "pairwise" else np.tril_indices(size, -1)
    unit = np.eye(size)
    return [f"{names[i]} - {names[j]}" for i, j in zip(first, second, strict=True)], unit[first] - unit[second]


def _control(cells: pd.DataFrame, ref: Any) -> int:
    levels = [" ".join(map(label, row)) for row in cells.itertuples(index=False)]
    place = match_levels(np.array([label(ref)], dtype=object), np.array(levels, dtype=object))[0]
    if place < 0:
        raise ArgumentError(f"ref={ref!r} is not a level. Name the control, one of {listing(levels, 12)}.")
    return int(place)


def _whole_polynomials(size: int) -> Floats:
    """Orthogonal polynomials on equally spaced points, in the smallest whole numbers, by exact Gram-Schmidt."""
    points, rows = np.arange(size).astype(object), [np.ones(size, dtype=object)]
    for _ in _DEGREES[: size - 1]:
        row = points * rows[-1]
        for earlier in rows[-2:]:
            row = row * (earlier @ earlier) - earlier * (row @ earlier)
        rows.append(row // np.gcd.reduce(row))
    return np.array(rows[1:], dtype=np.float64)
