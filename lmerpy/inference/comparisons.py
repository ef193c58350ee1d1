"""Families of contrasts within the groups of a table's cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats, Ints, places_by_code
from lmerpy.errors import ArgumentError, LimitError, choose, listing, suggestion
from lmerpy.inference.contrast_coefficients import METHODS, named_family, own_contrasts
from lmerpy.inference.specs import name_list

_SUM_TOLERANCE = 1e-9  # for the sum of a contrast's coefficients, relative to that of their absolute values


@dataclass(frozen=True, eq=False)
class Comparisons:
    """The same contrasts within each `by` group of a table's cells."""

    names: pd.DataFrame  # a row for each contrast
    ratio_names: pd.DataFrame  # the same, for when differences are the logs of ratios
    coefficients: Floats  # (contrasts, cells of a group)
    places: Ints  # (groups, cells of a group)
    groups: pd.DataFrame  # a row for each group
    adjust: str  # the method's own

    @classmethod
    def among(cls, cells: pd.DataFrame, method: Any, by: Any, ref: Any = None) -> "Comparisons":
        """Every `by` group of `cells` has the same combinations of the other columns, in the same order."""
        by = name_list("by", by)
        places = np.array(groups_of(cells, by))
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
            adjust = METHODS[method]
        else:
            family = own_contrasts(method, compared)
            adjust = "none"
        names = pd.DataFrame({"contrast": family.names})
        ratio_names = pd.DataFrame({"contrast": family.ratio_names})
        return cls(names, ratio_names, family.rows, places, cells[by].iloc[places[:, 0]], adjust)

    @classmethod
    def crossed(cls, cells: pd.DataFrame, methods: Any, by: list[str]) -> "Comparisons":
        """Products of one contrast for each variable, the first varying fastest."""
        places = np.array(groups_of(cells, by))
        compared = cells.iloc[places[0]].drop(columns=by)
        variables = list(compared.columns)
        methods = _method_for_each(variables, methods)
        if compared.nunique().prod() != len(compared):
            raise ArgumentError(f"Contrasts of contrasts need crossed factors, but {listing(variables)} are nested.")
        _check_count("eff", *places.shape)
        names = ratio_names = pd.DataFrame(index=[0])
        coefficients = np.ones((1, len(compared)))
        for variable, method in zip(variables, methods, strict=True):
            levels = compared[[variable]].drop_duplicates()
            if isinstance(method, str):
                method = _method_name("interaction", method)
                _check_count(method, len(places) * len(names), len(levels))
                family = named_family(method, levels)
            else:
                family = own_contrasts(method, levels)
            column = f"{variable}_{method if isinstance(method, str) else 'custom'}"
            names = pd.DataFrame({column: family.names}).merge(names, "cross")
            ratio_names = pd.DataFrame({column: family.ratio_names}).merge(ratio_names, "cross")
            codes = pd.factorize(compared[variable])[0]
            coefficients = (family.rows[:, None, codes] * coefficients).reshape(-1, len(compared))
        groups = cells[by].iloc[places[:, 0]]
        return cls(names.iloc[:, ::-1], ratio_names.iloc[:, ::-1], coefficients, places, groups, "none")

    @property
    def are_differences(self) -> bool:
        """Whether each contrast's coefficients sum to zero."""
        sizes = np.abs(self.coefficients).sum(axis=1)
        return bool(np.all(np.abs(self.coefficients.sum(axis=1)) <= _SUM_TOLERANCE * sizes))

    @property
    def ratio_notes(self) -> list[str]:
        """Say what the ratios are, unless each is that of two means."""
        coefficients = self.coefficients
        is_simple = (np.count_nonzero(coefficients, axis=1) == 2) & (np.abs(coefficients).max(axis=1) == 1)
        if is_simple.all():
            return []
        if self.names.shape[1] > 1 and np.isin(coefficients, [-1, 0, 1]).all():
            return ["Each estimate is a ratio of ratios"]
        return ["Each ratio is a product of the estimates, raised to the contrast's coefficients"]

    def at(self, places: Ints) -> "Comparisons":
        """For a larger table, in which its cells are at `places`."""
        return replace(self, places=places[self.places])

    def of(self, values: Floats) -> Floats:
        """(groups, contrasts, k), from (cells, k). A cell that is NaN spoils only the contrasts that use it."""
        grouped = values[self.places]
        is_spoilt = (self.coefficients != 0) @ np.isnan(grouped).any(axis=2, keepdims=True)
        return np.where(is_spoilt, np.nan, self.coefficients @ np.nan_to_num(grouped))

    def magnitudes(self, values: Floats) -> Floats:
        """As `of`, but the sums of the terms' absolute values."""
        return np.abs(self.coefficients) @ np.abs(np.nan_to_num(values[self.places]))

    def labels(self, are_ratios: bool = False, renames_groups: bool = True) -> pd.DataFrame:
        """A row for each contrast in each group.

        If a group's column has the name of a contrast's, the former is renamed with `renames_groups`, else the latter.
        """
        names = self.ratio_names if are_ratios else self.names
        groups = self.groups.iloc[np.repeat(np.arange(len(self.groups)), len(names))].reset_index(drop=True)
        if renames_groups:
            groups = groups.rename(columns={name: f"{name}.1" for name in names})
        while not groups.columns.intersection(names.columns).empty:
            names = names.rename(columns={name: f"{name}1" for name in groups})
        return names.iloc[np.tile(np.arange(len(names)), len(self.groups))].reset_index(drop=True).join(groups)


def _method_for_each(variables: list[str], methods: Any) -> list[Any]:
    """From one method, a list, or a dict by variable. A method is a name, or coefficients by name."""
    if isinstance(methods, Mapping) and set(methods) == set(variables):
        methods = [methods[variable] for variable in variables]
    elif isinstance(methods, str):
        methods = [methods] * len(variables)
    is_list = isinstance(methods, list | tuple) and len(methods) == len(variables)
    if not (is_list and all(isinstance(method, str | Mapping | pd.DataFrame) for method in methods)):
        raise ArgumentError(
            f"interaction takes one method's name, or a list or dict with one for each of {listing(variables)}. "
            "In those, coefficients of your own go by name, as in {'A - B': [1, -1, 0]}."
        )
    return list(methods)


def _method_name(argument: str, method: str) -> str:
    return choose(argument, method.replace("_", "."), list(METHODS))


def groups_of(cells: pd.DataFrame, by: Sequence[str]) -> list[Ints]:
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
    groups = groups_of(cells, by)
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
