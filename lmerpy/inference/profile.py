"""Likelihood profiles on the ML deviance, and the intervals that they give (Bates and Watts 1988, chapter 6)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from lmerpy import views
from lmerpy.arrays import Floats
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, probability
from lmerpy.inference.parameters import chosen_parameters
from lmerpy.inference.profile_search import from_best_optimum, search_profiles
from lmerpy.inference.profile_targets import targets_of
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic

_STEPS = 8  # of `profile`, to each side
_SAME_ZETA = 0.01  # nearer points are shown once, since a bound is met often


def profile_intervals(fit: LikelihoodFit, places: Sequence[int], level: float, n_jobs: int | None) -> Floats:
    """(2, parameters): the lower and upper ends. They enclose the part around every optimum that is high enough."""
    if not places:
        return np.zeros((2, 0))
    cutoff = float(ndtri((1 + level) / 2)) ** 2

    def ends_around(best: LikelihoodFit) -> Floats:
        ends = []
        for optimum in (best, *best.rivals):
            gap = optimum.estimates.criterion[0] - best.estimates.criterion[0]
            if gap < cutoff:
                zeta = np.sqrt(cutoff - gap)
                jobs = [(place, end) for end in (-zeta, zeta) for place in places]
                ends.append([search.end for search in search_profiles(optimum, jobs, n_jobs, gap)])
        both = np.reshape(ends, (-1, len(places)))
        return np.array([both[::2].min(axis=0), both[1::2].max(axis=0)])

    return from_best_optimum(fit, ends_around)


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Likelihood profiles, from `profile`. `confint` turns them into intervals."""

    fit: LikelihoodFit  # by maximum likelihood
    places: list[int]
    points: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """One row for each point: `.par`, its value `.focal`, the signed root `.zeta`, and every parameter there."""
        return self.points.copy()

    def __repr__(self) -> str:
        return f"Likelihood profiles of {self.fit.formula}\n{self.points[['.par', '.focal', '.zeta']]!r}"

    @public
    def plot(self, which: Any = None, *, level: float = 0.95, absVal: bool = False, ax: Any = None) -> Any:
        """Zeta against each parameter; see `plot`."""
        return views.plot(self, which, level=level, absVal=absVal, ax=ax)


@generic
def profile(fit: LikelihoodFit, which: Any = None, alphamax: float = 0.01, *, n_jobs: int | None = None) -> Profile:
    """The profile of each parameter in `which` (as `confint`'s `parm`), out to the level 1 - `alphamax`.

    `confint` takes the result too. A profile stops early where it meets a boundary.
    Zeta is the signed root of the rise in deviance (Bates and Watts 1988, chapter 6). `n_jobs` is as in `bootMer`.

    >>> points = profile(lmer("Yield ~ (1 | Batch)", load_dataset("Dyestuff")), "sigma").to_frame()
    >>> points[".zeta"].round(2).agg(["min", "max"]).tolist()
    [-2.58, 2.58]
    """
    places = chosen_parameters(fit, which)
    if not places:
        raise ArgumentError(f"which={which!r} chooses no parameter of this model. Leave it out to profile them all.")
    widest = float(ndtri(1 - probability("alphamax", alphamax) / 2))
    jobs = [(place, widest * step / _STEPS) for place in places for step in range(-_STEPS, _STEPS + 1) if step]
    fit, searches = from_best_optimum(fit, lambda best: (best, search_profiles(best, jobs, n_jobs)))
    names = fit.parameter_names
    surface = fit.surface()
    found = [(place, 0.0, surface.optimum[0]) for place in places]
    for (place, _), search in zip(jobs, searches, strict=True):
        if search.state in ("found", "bound") and search.zeta > 0:
            found.append((place, search.sign * search.zeta, search.point))
    found.sort(key=lambda row: row[:2])
    owners, zetas, points = map(np.array, zip(*found, strict=True))
    values = np.empty((len(found), len(names)))
    for place, target in enumerate(targets_of(fit, surface)):
        values[:, place] = target.reported(target.plain(target.measure(points)[0]))
    focal = values[np.arange(len(owners)), owners]
    head = pd.DataFrame({".par": np.array(names)[owners], ".focal": focal, ".zeta": zetas})
    table = head.join(pd.DataFrame(values, columns=names))
    is_new = (np.abs(np.diff(zetas, prepend=np.inf)) > _SAME_ZETA) | (np.diff(owners, prepend=-1) != 0)
    return Profile(fit, places, table[is_new].reset_index(drop=True))
