"""The random-walk sampler of Metropolis et al. (1953, J. Chem. Phys. 21, 1087-1092), for teaching."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.errors import ArgumentError, ConvergenceWarning, LimitError, listing, warn, whole_number
from lmerpy.models.predictions import generator


@dataclass(frozen=True, eq=False, repr=False)
class MetropolisDraws(NamedDraws):
    """The chains of a random walk."""

    names: tuple[str, ...]
    path: Floats  # (chains, iter, parameters): where each chain was after each step, warm-up included
    warmup: int
    sample_stats: Mapping[str, np.ndarray]  # `lp` and `accepted` after the warm-up, each (chains, draws)

    @property
    def chains(self) -> int:
        return len(self.path)

    @property
    def acceptance_rate(self) -> float:
        """The share of proposals that were accepted after the warm-up. Between 0.2 and 0.5 is efficient."""
        return float(self.sample_stats["accepted"].mean())

    @cached_property
    def parameters(self) -> dict[str, dict[str, Floats]]:
        kept = self.path[:, self.warmup :].reshape(-1, len(self.names))
        return {"parameters": dict(zip(self.names, kept.T, strict=True))}


Walk = TypeVar("Walk", bound=MetropolisDraws)


def random_walk(
    result_class: type[Walk],
    log_density: Callable[[Floats], float],
    start: Any,
    scale: Any,
    names: Sequence[str] | None,
    chains: int,
    iter: int,
    warmup: int | None,
    seed: Seed,
) -> Walk:
    """The work of `metropolis`, which explains the arguments."""
    if not callable(log_density):
        raise ArgumentError(f"log_density must be a function of a vector of parameters, not {log_density!r}.")
    chains = whole_number("chains", chains)
    length = whole_number("iter", iter, 10)
    warmup = length // 2 if warmup is None else whole_number("warmup", warmup, 0)
    if length - warmup < 5:
        raise ArgumentError(f"iter={length} includes warmup={warmup}, which leaves under 5 draws. Raise iter.")
    names, starts = _starts(start, names, chains)
    if starts.size * length > limits.MATRIX_CELLS:
        raise LimitError(f"The chains would hold more than {limits.MATRIX_CELLS:,} values. Lower iter or chains.")
    scales = _scales(scale, names)
    streams = generator(seed).spawn(chains)
    walks = [_walk(log_density, first, scales, length, rng) for first, rng in zip(starts, streams, strict=True)]
    path, heights, accepted = map(np.array, zip(*walks, strict=True))
    path.flags.writeable = False
    draws = result_class(names, path, warmup, {"lp": heights[:, warmup:], "accepted": accepted[:, warmup:]})
    for note in findings(draws):
        warn(note, ConvergenceWarning)
    return draws


def _walk(
    log_density: Callable[[Floats], float], here: Floats, scales: Floats, length: int, rng: np.random.Generator
) -> tuple[Floats, Floats, np.ndarray]:
    """One chain's positions (length, parameters), their log densities, and which steps were taken."""
    path = np.empty((length, len(here)))
    heights = np.empty(length)
    accepted = np.zeros(length, dtype=bool)
    height = _height(log_density, here)
    if not np.isfinite(height):
        raise ArgumentError(f"log_density is {height} at the start {here.tolist()}. Start where it is finite.")
    for step in range(length):
        proposal = here + scales * rng.standard_normal(len(here))
        proposed = _height(log_density, proposal)
        if np.log(rng.random()) < proposed - height:  # always uphill, and downhill with the ratio of the densities
            here = proposal
            height = proposed
            accepted[step] = True
        path[step] = here
        heights[step] = height
    return path, heights, accepted


def _height(log_density: Callable[[Floats], float], point: Floats) -> float:
    value = np.asarray(log_density(point.copy()))
    if value.size != 1 or value.dtype.kind not in "fiu" or value == np.inf:
        raise ArgumentError(
            f"log_density must return one number below infinity, but at {point.tolist()} it gave "
            f"{listing(value.ravel().tolist(), 3)}. Return the sum of the log densities."
        )
    return float(value.item())


def _starts(start: Any, names: Sequence[str] | None, chains: int) -> tuple[tuple[str, ...], Floats]:
    """The parameters' names, and each chain's start (chains, parameters)."""
    is_list = isinstance(start, list | tuple) and all(isinstance(item, Mapping) for item in start)
    try:
        if isinstance(start, Mapping | pd.Series | pd.DataFrame) or is_list:
            start = pd.DataFrame(start if is_list or isinstance(start, pd.DataFrame) else [start])
            names = list(map(str, start.columns)) if names is None else names
        values = np.atleast_2d(np.array(start, dtype=float))
    except (TypeError, ValueError):
        values = np.full((1, 1), np.nan)
    if values.ndim > 2 or not values.size or not np.isfinite(values).all():
        raise ArgumentError("start must hold one finite number for each parameter, as in {'mu': 0, 'log_sd': 1}.")
    if len(values) not in (1, chains):
        raise ArgumentError(f"start has {len(values)} rows for {chains} chains. Give one, or one for each chain.")
    count = values.shape[1]
    names = [f"theta[{place}]" for place in range(count)] if names is None else names
    labels = tuple(map(str, np.atleast_1d(names)))
    if not len(labels) == len(set(labels)) == count:
        raise ArgumentError(f"names must be {count} different names, one for each value of start, not {names!r}.")
    return labels, np.broadcast_to(values, (chains, count))


def _scales(scale: Any, names: Sequence[str]) -> Floats:
    is_named = isinstance(scale, Mapping | pd.Series) and set(dict(scale)) == set(names)
    values = np.asarray([scale[name] for name in names] if is_named else scale)
    is_numeric = values.dtype.kind in "fiu" and values.shape in ((), (len(names),))
    if not (is_numeric and np.all((values > 0) & np.isfinite(values))):
        raise ArgumentError(f"scale must be a positive number, or one for each of {listing(names)}, not {scale!r}.")
    return values.astype(float)
