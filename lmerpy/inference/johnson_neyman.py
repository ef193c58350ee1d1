"""The values of a moderator at which a simple slope is significant (Johnson and Neyman 1936; Bauer and Curran 2005)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import views
from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.boundary import public
from lmerpy.design.values import Factor
from lmerpy.errors import ArgumentError, probability
from lmerpy.inference.expressions import columns_in
from lmerpy.inference.marginal_means import emmeans, emtrends
from lmerpy.inference.means import IN_INTERACTIONS, MarginalMeans
from lmerpy.inference.ordinal_modes import target_in_mode
from lmerpy.inference.reference_grid import ReferenceGrid
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic

_STEPS = 101  # over the observed range
_BEYOND = np.geomspace(1e-2, 1e6, 100)  # in observed ranges: where to look beyond the data
_STRAIGHT = 1e-6  # the largest departure from a line, relative to its size


@dataclass(frozen=True, eq=False, repr=False)
class JohnsonNeyman:
    """From `johnson_neyman`. `bounds` holds the moderator's values at which significance changes, in order."""

    bounds: Floats
    signs: tuple[int, ...]  # of a significant effect, or else 0: below the first bound, between each two, and above
    effect: str
    modx: str
    observed: Floats  # the moderator, in the rows used
    curve: Floats  # (4, points) over its range: its values, the effect, and the ends of its interval
    alpha: float
    is_posterior: bool
    notes: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """The effect with its interval, over the moderator's observed range."""
        frame = pd.DataFrame(self.curve[1:].T, columns=["estimate", "conf.low", "conf.high"])
        frame["significant"] = np.array(self.signs)[np.searchsorted(self.bounds, self.curve[0])] != 0
        frame.insert(0, f"{self.modx}.1" if self.modx in frame else self.modx, self.curve[0])
        return frame

    @property
    def criterion(self) -> str:
        if self.is_posterior:
            return f"its central {100 * (1 - self.alpha):g}% posterior interval excludes 0"
        return f"p < {self.alpha:g}"

    def __repr__(self) -> str:
        low, high = self.curve[0, [0, -1]]
        lines = [f"Johnson-Neyman intervals for the {self.effect} ({self.criterion})"]
        ends = [-np.inf, *self.bounds, np.inf]
        for start, end, sign in zip(ends, ends[1:], self.signs, strict=False):
            share = np.mean((self.observed > start) & (self.observed <= end))
            verdict = {1: "positive", -1: "negative", 0: "unclear" if self.is_posterior else "not significant"}[sign]
            where = "outside the data" if end < low or start > high else f"{share:.0%} of the rows"
            lines.append(f"  {self._stretch(start, end)}: {verdict} ({where})")
        return "\n".join([*lines, "", f"The observed range of {self.modx} is {low:.4g} to {high:.4g}", *self.notes])

    def _stretch(self, start: float, end: float) -> str:
        if np.isinf(start):
            return f"every {self.modx}" if np.isinf(end) else f"{self.modx} below {end:.4g}"
        return f"{self.modx} above {start:.4g}" if np.isinf(end) else f"{self.modx} from {start:.4g} to {end:.4g}"

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """The effect and its band against the moderator, coloured where it is significant."""
        return views.plot(self, ax=ax)


@generic
def johnson_neyman(
    fit: LikelihoodFit | BayesFit,
    pred: str,
    modx: str,
    *,
    alpha: float = 0.05,
    at: Mapping[str, Any] | None = None,
    component: str | None = None,
    **options: Any,
) -> JohnsonNeyman:
    """Over which values of the moderator `modx` the effect of `pred` is significant, on the model's scale.

    pred: a covariate, for its simple slope, or a factor of two levels, for their difference.
    alpha: at each of `.bounds`, that is the p-value of `emtrends(...).test()`, with the df that it has there.
    at, component, options: as in `emtrends`. Other moderators are averaged over, unless `at` holds them.

    If the effect is a straight line in `modx`, bounds are found outside the data too. A Bayesian fit takes central
    posterior intervals. `.plot()` draws the figure.

    >>> fit = lmer("distance ~ age * Sex + (1 | Subject)", load_dataset("Orthodont"))
    >>> johnson_neyman(fit, "Sex", "age").bounds.round(1).tolist()
    [-27.6, 8.8]
    """
    alpha = probability("alpha", alpha)
    if not (isinstance(pred, str) and isinstance(modx, str)):
        raise ArgumentError("pred and modx must each be one name, as in johnson_neyman(fit, 'x', 'z').")
    for name in options:
        if name in ("by", "level", "adjust", "type"):
            raise ArgumentError(
                f"johnson_neyman() has no argument {name!r}. It takes alpha=, and at= to hold a variable."
            )
    design = fit.design
    grid = ReferenceGrid.of(design, at, [modx], linear=target_in_mode(fit, None, component, False).predictors)
    if modx in grid.discrete:
        raise ArgumentError(f"{modx!r} is a factor. For the slope at each level, use emtrends(fit, {modx!r}, var=...).")
    if modx in (at or {}):
        raise ArgumentError(f"{modx!r} is the moderator, which runs over all its values. Take it out of at.")
    observed = np.asarray(grid.observed[modx], dtype=np.float64)
    observed = observed[~np.isnan(observed)]
    levels = _two_levels(grid, pred)
    options |= {"component": component, "level": 1 - alpha}

    def effects_at(values: Floats) -> MarginalMeans:
        held = {**(at or {}), modx: values}
        if levels is None:
            return emtrends(fit, [modx], pred, at=held, **options)
        return emmeans(fit, [pred], by=modx, at=held, **options).pairs(reverse=True).source

    points = np.linspace(observed.min(), observed.max(), _STEPS)
    effects = effects_at(points)
    curve = effects.central_intervals()
    if np.isnan(curve).any():
        raise ArgumentError(f"The data cannot estimate the effect of {pred!r} at every {modx}. See emtrends().")
    sizes = np.abs(effects.rows).max(axis=0)
    if np.all(np.ptp(effects.rows, axis=0) <= _STRAIGHT * sizes * (np.ptp(points) / np.abs(points).max())):
        raise ArgumentError(
            f"The effect of {pred!r} does not depend on {modx!r} in this model. Add their interaction to the formula."
        )
    notes = [note for note in effects.notes if note != IN_INTERACTIONS]
    if effects.scale is not None:
        notes.append(f"The effect is on the {effects.scale_name} (not the response) scale")
    on_line = partial(_on_line, effects, points)
    if np.all(np.abs(on_line(points).rows - effects.rows) <= _STRAIGHT * sizes):
        beyond = np.ptp(points) * _BEYOND
        bounds, signs = _bounds(on_line, np.concatenate([points[0] - beyond[::-1], points, points[-1] + beyond]))
    else:
        bounds, signs = _bounds(effects_at, points)
        notes.append(f"The effect is not a straight line in {modx}, so only its observed range was searched")
    name = f"slope of {pred}" if levels is None else f"difference {levels[1]} - {levels[0]} in {pred}"
    is_posterior = isinstance(fit, BayesFit)
    return JohnsonNeyman(
        bounds, signs, name, modx, observed, np.vstack([points, curve]), alpha, is_posterior, tuple(notes)
    )


def _two_levels(grid: ReferenceGrid, pred: str) -> list[str] | None:
    """The labels of `pred`, if it is a factor."""
    if pred not in grid.discrete or pred not in columns_in(grid.design, grid.predictors.values()):
        return None
    axis = grid.axes[pred]
    if len(axis) != 2:
        raise ArgumentError(f"{pred!r} has {len(axis)} levels. Choose the two to compare with at={{{pred!r}: [...]}}.")
    return [axis.labels[code] for code in axis.codes] if isinstance(axis, Factor) else [f"{x:g}" for x in axis]


def _on_line(effects: MarginalMeans, points: Floats, values: Floats) -> MarginalMeans:
    """The effects at `values`, on the straight line through those at the first and last of `points`."""
    share = (values[:, None] - points[0]) / np.ptp(points)
    rows = effects.rows[0] + share * (effects.rows[-1] - effects.rows[0])
    return replace(effects, rows=rows, cells=pd.DataFrame(index=range(len(rows))), by=(), contrasted=None)


def _bounds(effects_at: Callable[[Floats], MarginalMeans], points: Floats) -> tuple[Floats, tuple[int, ...]]:
    """Where an end of the interval crosses zero between `points`, and the effect's sign in each stretch."""
    from scipy.optimize.elementwise import find_root  # slow to import

    def end_at(values: Floats, end: Floats) -> Floats:
        distinct, places = np.unique(values, return_inverse=True)
        return effects_at(distinct).central_intervals()[1:][end.astype(np.intp), places]

    ends = effects_at(points).central_intervals()[1:]
    is_past = np.array([ends[0] > 0, ends[1] < 0])
    which, before = np.nonzero(np.diff(is_past, axis=1))
    bounds = np.zeros(0)
    if len(which):
        brackets = (points[before], points[before + 1])
        bounds = find_root(end_at, brackets, args=(which,), tolerances={"xrtol": 1e-10}).x
    signs = [int(is_past[0, 0]) - int(is_past[1, 0])]
    for end in which[np.argsort(bounds)]:
        if signs[-1]:
            signs.append(0)
        else:  # the lower end rises above zero, or the upper end falls below it
            signs.append(1 if end == 0 else -1)
    return np.sort(bounds), tuple(signs)
