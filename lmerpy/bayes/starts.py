"""Where each chain starts: around the posterior's modes, or at the values that the user gives as `init`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.bayes.fit import Draws
from lmerpy.bayes.modes import Mode, PosteriorModes
from lmerpy.errors import ArgumentError, suggestion

_DISPERSION = 3.0  # chains start up to this many approximate posterior SDs from a mode, in each direction
_EFFECTS_DISPERSION = 2.0
_TRIES = 10  # to find a start with a finite density, each at half the dispersion of the last


def checked_init(init: Any, chains: int) -> list[dict[str, float]] | None:
    """Values by name, for all chains or for each. None leaves the starts to lmerpy."""
    if init is None or (isinstance(init, str) and init == "random"):
        return None
    is_shared = isinstance(init, Mapping)
    given = [init] if is_shared else init
    if not isinstance(given, list | tuple) or not all(isinstance(values, Mapping) for values in given):
        raise ArgumentError(
            f"init must be a dict such as {{'sigma': 2}}, or a list with one for each chain, not {init!r}."
        )
    if not is_shared and len(given) != chains:
        raise ArgumentError(f"init has {len(given)} sets of values for {chains} chains. Give one dict, or {chains}.")
    for values in given:
        for name, value in values.items():
            if not (isinstance(value, Real) and np.isfinite(float(value))):
                raise ArgumentError(f"init[{name!r}] must be a finite number, not {value!r}.")
    return [{name: float(value) for name, value in values.items()} for values in given]


@dataclass(frozen=True, eq=False)
class ChainStart:
    """Some chains that start alike, and that sample in the coordinates of one `mode`."""

    joint: JointDensity
    searched: JointDensity  # the same model in the parameterisation in which the mode was found
    mode: Mode
    chains: int
    values: Mapping[str, float]

    @np.errstate(all="ignore")
    def __call__(self, seed: int) -> Floats:
        """A random point (size,) in those coordinates."""
        rng = np.random.default_rng(seed)
        for attempt in range(_TRIES):
            point = self._point(rng, 0.5**attempt)
            if np.isfinite(self.joint.log_density(point[None])[0]):
                break
        d = len(self.mode.centre)
        return np.concatenate([self.mode.standardised(point[:d]), point[d:]])

    def _point(self, rng: np.random.Generator, dispersion: float) -> Floats:
        d = len(self.mode.centre)
        point = dispersion * rng.uniform(-1, 1, self.searched.size)
        point[:d] = self.mode.centre + self.mode.axes @ (_DISPERSION * point[:d])
        point[d:] *= _EFFECTS_DISPERSION
        if self.searched is self.joint and not self.values:
            return point
        draw = _with_values(self.joint, self.searched.draws(point[None], rng), self.values)
        return self.joint.points(draw)[0]


def plan_starts(
    joint: JointDensity, searched: JointDensity, landscape: PosteriorModes, chains: int, init: Sequence[Any] | None
) -> list[ChainStart]:
    """Each mode that matters gets a chain, and the other chains are shared out by mass."""
    if init is not None:
        starts = [ChainStart(joint, searched, landscape.modes[0], chains // len(init), values) for values in init]
        for start in starts:
            _check(start)
        return starts
    masses = landscape.masses[: min(landscape.needed, chains)]
    counts = np.ones(len(masses), dtype=int)
    for _ in range(chains - len(masses)):
        counts[np.argmax(masses * chains - counts)] += 1
    return [
        ChainStart(joint, searched, mode, int(count), {}) for mode, count in zip(landscape.modes, counts, strict=False)
    ]


def _check(start: ChainStart) -> None:
    known = list(start.joint.population.reported(start.mode.centre[None]))
    for name in start.values:
        if name not in known:
            raise ArgumentError(
                f"init names {name!r}, which is no parameter that it can set. {suggestion(name, known)}"
            )
    value, _ = start.joint.posterior(start.mode.centre, start.mode.axes)(start(0))
    if not np.isfinite(value):
        raise ArgumentError(
            f"The posterior density is zero at init={start.values}. Give values that the priors and the link allow."
        )


def _with_values(joint: JointDensity, draw: Draws, values: Mapping[str, float]) -> Draws:
    """One draw, with the parameters that `values` name set to them."""
    population = joint.population
    beta = draw.beta.copy()
    for place, scalar in enumerate(population.scalars[population.places.coefficients]):
        beta[0, place] = values.get(scalar.name, beta[0, place])
    further = draw.further.copy()
    for place, scalar in enumerate(population.scalars[population.places.further]):
        further[0, place] = values.get(scalar.name, further[0, place])
    roots = [root.copy() for root in draw.roots]
    for name, (place, rows) in population.sd_rows.items():
        if name in values:
            sd = values[name] if values[name] > 0 else np.nan
            roots[place][0, rows] *= sd / np.linalg.norm(roots[place][0, rows], axis=1, keepdims=True)
    return population.with_further(replace(draw, beta=beta, roots=tuple(roots)), further)
