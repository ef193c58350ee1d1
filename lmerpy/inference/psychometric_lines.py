"""The linear predictor of a psychometric function, as a straight line in the stimulus for each condition."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.errors import ArgumentError
from lmerpy.formula.nodes import Name
from lmerpy.inference.averaging import Averaging
from lmerpy.inference.estimability import estimable_part
from lmerpy.inference.expressions import grid_variables
from lmerpy.inference.specs import name_list
from lmerpy.inference.trends import Covariate
from lmerpy.models.fit import LikelihoodFit

_STRAIGHT = 1e-7  # the largest departure from a line, relative to its rise
_ROUNDING = 1e-14
_MOST_PROBES = 100


@dataclass(frozen=True, eq=False)
class StimulusLines:
    """In each condition, the linear predictor is height + slope * (x - centre)."""

    cells: pd.DataFrame
    centre: float
    heights: Floats  # (cells, p + 1): rows that multiply the coefficients, then the offset
    slopes: Floats
    averaged: list[str]

    @classmethod
    def of(cls, fit: LikelihoodFit | BayesFit, var: str, by: Any, at: Mapping[str, Any] | None) -> "StimulusLines":
        if not fit.family.has_trials:
            raise ArgumentError("A psychometric function needs a binomial fit, such as glmer(..., binomial('probit')).")
        names = name_list("by", by)
        stimulus = _stimulus(fit, var, names, at)
        grid = stimulus.grid
        low = np.nanmin(stimulus.observed)
        high = np.nanmax(stimulus.observed)
        first = _rows_at(stimulus, low)
        last = _rows_at(stimulus, high)
        slopes = (last - first) / (high - low)
        slack = _STRAIGHT * np.abs(last - first).max(axis=0) + _ROUNDING * np.abs([first, last]).max(axis=(0, 1))
        for x in _probes(stimulus):
            if np.any(np.abs(_rows_at(stimulus, x) - first - (x - low) * slopes) > slack):
                raise ArgumentError(
                    f"The linear predictor is not a straight line in {var}. If the model has one transformation of "
                    f"it, name that, as in var='log({var})'."
                )
        averaging = Averaging(grid, fit.prior_weights)
        heights = averaging.average((first + last) / 2, names)
        slopes = averaging.average(slopes, names)
        if isinstance(fit, LikelihoodFit):
            heights = estimable_part(fit, heights)
            slopes = estimable_part(fit, slopes)
        cells = grid.labels(names) if names else pd.DataFrame({"1": ["overall"]})
        return cls(cells, (low + high) / 2, heights, slopes, grid.averaged_over(names))

    def thresholds(self, beta: Floats, target: float, is_distance: bool) -> Floats:
        """(cells, B), for coefficients (B, p): where the line reaches `target`, or how far it runs to rise by it."""
        height = self.heights[:, :-1] @ beta.T + self.heights[:, -1:]
        slope = self.slopes[:, :-1] @ beta.T + self.slopes[:, -1:]
        return np.abs(target / slope) if is_distance else self.centre + (target - height) / slope


def _stimulus(fit: LikelihoodFit | BayesFit, var: str, by: list[str], at: Mapping[str, Any] | None) -> Covariate:
    """The covariate `var`, on a grid that has one value of it."""
    stimulus = Covariate.of(fit.design, var, at, by)
    grid = stimulus.grid
    if stimulus.through is not None:
        raise ArgumentError(
            f"{stimulus.column} is in other terms than {var}, so the function is not a straight line in either."
        )
    in_use = grid_variables(fit.design, [*grid.predictors.values(), *grid.offsets])
    own = [name for name in grid.axes if name == stimulus.column or name not in in_use]
    for name in own:
        if name in by or name in (at or {}):
            raise ArgumentError(
                f"{name!r} is the stimulus, which the threshold is a value of. Take it out of by and at."
            )
    single = {name: grid.axes[name][:1] for name in own}
    return replace(stimulus, grid=replace(grid, axes=grid.axes | single))


def _rows_at(stimulus: Covariate, x: float) -> Floats:
    return stimulus.grid.rows({stimulus.column: np.full(stimulus.grid.size, x)})


def _probes(stimulus: Covariate) -> Floats:
    """Where to check that the line is straight: between the data's values, and at them for terms like I(x == 0)."""
    observed = stimulus.observed[~np.isnan(stimulus.observed)]
    between = observed.min() + np.ptp(observed) * np.array([0.13, 0.5, 0.79])
    nodes = [*stimulus.grid.predictors.values(), *stimulus.grid.offsets]
    if all(isinstance(node, Name) for node in nodes if stimulus.moves(node)):
        return between
    distinct = np.unique(observed)
    if len(distinct) > _MOST_PROBES:
        distinct = np.unique(np.quantile(observed, np.linspace(0, 1, _MOST_PROBES), method="nearest"))
    return np.concatenate([between, distinct])
