"""Families of contrasts within the groups of a table's cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats, Ints, places_by_code
from lmerpy.errors import ArgumentError, LimitError, choose, listing, suggestion
from lmerpy.inference.contrast_coefficients import METHODS, named_family, own_contrasts
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.multiplicity import adjustment_name, for_intervals, means_compared
from lmerpy.inference.specs import name_list

_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class Comparisons:
    """The same contrasts within each `by` group of a table's cells."""

    names: pd.DataFrame  # a row for each contrast
    ratio_names: pd.DataFrame  # the same, for when differences are the logs of ratios
    coefficients: Floats  # (contrasts, cells of a group)
    places: Ints  # (groups, cells of a group)
    groups: pd.DataFrame  # a row for each group
    adjust: str
    notes: tuple[str, ...]

    @classmethod
    def among(cls, cells: pd.DataFrame, method: Any, by: Any, adjust: str | None, ref: Any = None) -> "Comparisons":
        """Every `by` group of `cells` has the same combinations of the other columns, in the same order."""
        by = name_list("by", by)
        places = np.array(_groups(cells, by))
        compared = cells.iloc[places[0]].drop(columns=by)
        if isinstance(method, str):
            method = _method_name("method", method)
        elif not isinstance(method, Mapping | pd.DataFrame):
            raise ArgumentError("Give a method's name, or coefficients by name, as in {'A - B': [1, -1, 0]}.")
        if ref is not None and not (isinstance(method, str) and method == "trt.vs.ctrl"):
            raise ArgumentError("ref= names the control level of method='trt.vs.ctrl'. Leave it out for other methods.")
        if isinstance(method, str):
            _check_count(method, *places.shape)
            family = named_family(method, compared, ref)
            adjust, notes = _adjustment(adjust, METHODS[method])
        else:
            family = own_contrasts(method, compared)
            adjust, notes = _adjustment(adjust, "none")
        names = pd.DataFrame({"contrast": family.names})
        ratio_names = pd.DataFrame({"contrast": family.ratio_names})
        return cls(names, ratio_names, family.rows, places, cells[by].iloc[places[:, 0]], adjust, notes)

    @classmethod
    def crossed(cls, cells: pd.DataFrame, methods: Any, by: list[str], adjust: str | None) -> "Comparisons":
        """Products of one contrast for each variable, the first varying fastest."""
        places = np.array(_groups(cells, by))
        compared = cells.iloc[places[0]].drop(columns=by)
        variables = list(compared.columns)
        methods = list(methods) if isinstance(methods, list | tuple) else [methods] * len(variables)
        if len(methods) != len(variables) or not all(isinstance(method, str) for method in methods):
            raise ArgumentError(f"interaction takes one method's name, or one for each of {listing(variables)}.")
        if compared.nunique().prod() != len(compared):
            raise ArgumentError(f"Contrasts of contrasts need crossed factors, but {listing(variables)} are nested.")
        _check_count("eff", *places.shape)
        names = ratio_names = pd.DataFrame(index=[0])
        coefficients = np.ones((1, len(compared)))
        for variable, method in zip(variables, methods, strict=True):
            method = _method_name("interaction", method)
            levels = compared[[variable]].drop_duplicates()
            _check_count(method, len(places) * len(names), len(levels))
            family = named_family(method, levels)
            names = pd.DataFrame({f"{variable}_{method}": family.names}).merge(names, "cross")
            ratio_names = pd.DataFrame({f"{variable}_{method}": family.ratio_names}).merge(ratio_names, "cross")
            codes = pd.factorize(compared[variable])[0]
            coefficients = (family.rows[:, None, codes] * coefficients).reshape(-1, len(compared))
        adjust, notes = _adjustment(adjust, "none")
        groups = cells[by].iloc[places[:, 0]]
        return cls(names.iloc[:, ::-1], ratio_names.iloc[:, ::-1], coefficients, places, groups, adjust, notes)

    def of(self, values: Floats) -> Floats:
        """(groups, contrasts, k), from (cells, k). A cell that is NaN spoils only the contrasts that use it."""
        grouped = values[self.places]
        is_spoilt = (self.coefficients != 0) @ np.isnan(grouped).any(axis=2, keepdims=True)
        return np.where(is_spoilt, np.nan, self.coefficients @ np.nan_to_num(grouped))

    def magnitudes(self, values: Floats) -> Floats:
        """As `of`, but the sums of the terms' absolute values."""
        return np.abs(self.coefficients) @ np.abs(np.nan_to_num(values[self.places]))

    def without_rounding(self, values: Floats) -> Floats:
        """As `of`, with exact zeros where the terms cancel."""
        contrasts = self.of(values)
        return np.where(np.abs(contrasts) < _ROUNDING * self.magnitudes(values), 0, contrasts)

    def table(self, numbers: Mapping[str, Any], notes: Sequence[str], ratios: bool = False) -> GroupedTable:
        names = self.ratio_names if ratios else self.names
        groups = self.groups.iloc[np.repeat(np.arange(len(self.groups)), len(names))].reset_index(drop=True)
        groups = groups.rename(columns={name: f"{name}.1" for name in names})
        labels = pd.concat([names] * len(self.groups), ignore_index=True).join(groups)
        return GroupedTable.join(labels, numbers, list(groups.columns), [*notes, *self.notes])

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


def _method_name(argument: str, method: str) -> str:
    return choose(argument, method.replace("_", "."), list(METHODS))


def _adjustment(adjust: str | None, default: str) -> tuple[str, tuple[str, ...]]:
    """The adjustment to use, and a note if it is not the one asked for."""
    adjust = adjustment_name(default if adjust is None else adjust)
    if adjust == "tukey" and default != "tukey":
        return "sidak", ("Note: Tukey's method suits only all pairwise comparisons; Sidak's was used.",)
    return adjust, ()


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
    if all(np.array_equal(compared[group], compared[groups[0]]) for group in groups):
        return [np.arange(len(cells))]
    return [group for group in groups if len(group) > 1] or groups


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
