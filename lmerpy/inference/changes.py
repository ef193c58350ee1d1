"""Read `variables`: the values that predictors are set to, and which of those are compared."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats, Ints
from lmerpy.design.design import Design
from lmerpy.design.values import label
from lmerpy.errors import ArgumentError, LimitError, choose
from lmerpy.inference.axes import Axis, chosen_values, default_values, levels_of, positions
from lmerpy.inference.counterfactuals import WeightedRows
from lmerpy.inference.recipes import observed_variable
from lmerpy.inference.specs import name_list

_OF_LEVELS = ("reference", "pairwise", "sequential")
_SPANS = {
    "sd": ["(mean - sd/2)", "(mean + sd/2)"],
    "2sd": ["(mean - sd)", "(mean + sd)"],
    "iqr": ["Q1", "Q3"],
    "minmax": ["Min", "Max"],
}


def settings_of(design: Design, variables: Any) -> tuple[pd.DataFrame, dict[str, Axis]]:
    """The labels of every combination of values, the last varying fastest, and each variable's value in it."""
    wanted = variables if isinstance(variables, Mapping) else dict.fromkeys(name_list("variables", variables))
    axes = {}
    for name, given in wanted.items():
        observed, is_discrete = observed_variable(design, name)
        if given is not None:
            axes[name] = chosen_values(name, observed, given, "variables")
        elif is_discrete or len(default_values(observed, False)) == 2:
            axes[name] = default_values(observed, True)
        else:
            axes[name] = np.unique(np.nanquantile(np.asarray(observed), np.linspace(0, 1, 5)))
    sizes = [len(axis) for axis in axes.values()]
    if math.prod(sizes) > limits.CONTRASTS:
        raise LimitError(f"variables has {math.prod(sizes):,} combinations; the limit is {limits.CONTRASTS:,}.")
    places = positions(sizes[::-1])[::-1]
    settings = {name: axis[own] for (name, axis), own in zip(axes.items(), places, strict=True)}
    labels = pd.DataFrame({name: levels_of(axis) for name, axis in settings.items()}, pd.RangeIndex(places.shape[1]))
    return labels.infer_objects(), settings


@dataclass(frozen=True, eq=False)
class Changes:
    """Comparisons among the settings of one variable."""

    name: str
    values: Axis  # (settings,), or (settings, rows)
    labels: list[str]  # of the settings
    higher: Ints  # for each comparison, the setting that it changes to
    lower: Ints
    is_discrete: bool
    step: float | None = None  # if that is added to each row's own value

    def contrasts(self, join: str) -> list[str]:
        """Their names, where `join` puts two labels together."""
        if self.step is not None and join == "{} - {}":
            return [f"{self.step:+g}"]
        return [join.format(self.labels[i], self.labels[j]) for i, j in zip(self.higher, self.lower, strict=True)]


def changes_of(design: Design, name: str, given: Any, sample: WeightedRows) -> Changes:
    observed, is_discrete = observed_variable(design, name)
    if name not in sample.columns:
        raise ArgumentError(f"{name!r} is only in random effects that re_form leaves out, so it has no effect.")
    is_binary = not is_discrete and np.isin(np.asarray(observed), [0, 1]).all()
    second_with_first = (np.array([1]), np.array([0]))  # `higher` and `lower`, for two settings
    if is_discrete and (given is None or isinstance(given, str)):
        values = default_values(observed, True)
        kind = choose(f"variables[{name!r}]", given or "reference", _OF_LEVELS)
        return Changes(name, values, _labels(values), *_pairs(kind, len(values)), True)
    if is_binary and given is None:
        return Changes(name, np.array([0.0, 1.0]), ["0", "1"], *second_with_first, True)
    if isinstance(given, str):
        kind = choose(f"variables[{name!r}]", given, list(_SPANS))
        return Changes(
            name, _span(kind, np.asarray(observed, dtype=np.float64)), _SPANS[kind], *second_with_first, False
        )
    if not is_discrete and (given is None or isinstance(given, Real)):
        step = 1.0 if given is None else float(given)
        if not (step and math.isfinite(step)):
            raise ArgumentError(f"The step for {name!r} must be a finite number other than 0, not {given!r}.")
        x = np.asarray(sample.columns[name], dtype=np.float64)
        labels = ["x", f"(x {'+' if step > 0 else '-'} {abs(step):g})"]
        return Changes(name, np.array([x, x + step]), labels, *second_with_first, False, step)
    values = chosen_values(name, observed, given, "variables")
    if len(values) != 2:
        raise ArgumentError(f"variables needs two different values for {name!r}, from and to, not {given!r}.")
    return Changes(name, values, _labels(values), *second_with_first, is_discrete)


def _labels(values: Axis) -> list[str]:
    return [label(level) for level in levels_of(values)]


def _pairs(kind: str, count: int) -> tuple[Ints, Ints]:
    if kind == "pairwise":
        if count * (count - 1) // 2 > limits.CONTRASTS:
            raise LimitError(f"All pairs of {count:,} levels exceed the limit of {limits.CONTRASTS:,} contrasts.")
        higher, lower = np.tril_indices(count, -1)
        return higher, lower
    higher = np.arange(1, count)
    return higher, higher - 1 if kind == "sequential" else np.zeros_like(higher)


def _span(kind: str, observed: Floats) -> Floats:
    if kind in ("iqr", "minmax"):
        return np.nanquantile(observed, [0.25, 0.75] if kind == "iqr" else [0, 1])
    return np.nanmean(observed) + np.nanstd(observed, ddof=1) * np.array([-1, 1]) / (2 if kind == "sd" else 1)
