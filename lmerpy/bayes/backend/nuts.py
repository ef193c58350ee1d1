"""Sample a model with nutpie's NUTS (Hoffman and Gelman 2014, JMLR 15, 1593-1623).

The population parameters are few, and often strongly correlated. They are sampled in coordinates that the curvature at
their mode makes standard normal, with a skew for each group SD. On top of that the warm-up adapts each one's scale.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np
import nutpie
import pymc as pm
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel

from lmerpy.arrays import Floats
from lmerpy.bayes.backend.sampled import compiled
from lmerpy.bayes.density.skew import fitted_skews
from lmerpy.bayes.fit import Sampling
from lmerpy.bayes.starts import ChainStart
from lmerpy.caches import cached_callback
from lmerpy.errors import LmerpyError

_STATISTICS = {  # ArviZ's names for nutpie's
    "diverging": "diverging",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "energy": "energy",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}


class _Coordinates:
    """Those in which the chains of one start move."""

    def __init__(self, model: pm.Model, start: ChainStart) -> None:
        self.start = start
        self.d = len(start.mode.centre)
        whitened = compiled(model, start.mode.centre, start.mode.axes)
        # Another parameterisation's density does not peak where the mode was found.
        is_skewed = np.zeros(self.d, dtype=bool)
        is_skewed[start.joint.population.places.scales] = start.joint is start.searched
        self.skews = fitted_skews(whitened, is_skewed, start.joint.size)
        self.density = self.skews.density(whitened)

    def initial_point(self, seed: int) -> Floats:
        point = self.start(seed)
        point[: self.d] = self.skews.backward(point[: self.d])
        return point

    def restore(self, points: Floats) -> Floats:
        """Turn the sampler's points (..., size) into the model's, in place. Returns what the skews added to lp."""
        mode = self.start.mode
        z, log_jacobians = self.skews.forward(points[..., : self.d])
        points[..., : self.d] = mode.centre + z @ mode.axes.T
        return log_jacobians


def sample(
    model: pm.Model, starts: Sequence[ChainStart], sampling: Sampling, rng: np.random.Generator
) -> tuple[Floats, dict[str, np.ndarray]]:
    """The unconstrained points (chains, draws, size), and the sampler's statistics (chains, draws)."""
    coordinates = [_Coordinates(model, start) for start in starts]
    traces: list[Any] = []
    running: list[Any] = []
    busy = 0  # cores

    def finish() -> None:
        while running:
            traces.append(running[0].wait())
            del running[0]

    try:
        for own in coordinates:
            cores = min(own.start.chains, sampling.cores)
            if busy + cores > sampling.cores:
                finish()
                busy = 0
            has_bar = sampling.progress and not running  # two would overwrite each other
            running.append(_launch(own, sampling, cores, int(rng.integers(2**63)), has_bar))
            busy += cores
        finish()
    except RuntimeError as error:
        raise LmerpyError(f"The sampler, nutpie, stopped with an error: {error}") from error
    finally:
        for sampler in running:
            with suppress(RuntimeError, ValueError):  # it may be the one that failed
                sampler.cancel()

    points = [np.ascontiguousarray(trace.posterior["point"].to_numpy()[:, :: sampling.thin]) for trace in traces]
    log_jacobians = [own.restore(drawn) for own, drawn in zip(coordinates, points, strict=True)]
    statistics: dict[str, Any] = {}
    for old, new in _STATISTICS.items():
        values = np.concatenate([trace.sample_stats[old].to_numpy() for trace in traces])
        values = values.reshape(sampling.chains, sampling.draws, sampling.thin)
        statistics[new] = values.any(axis=2) if values.dtype == bool else values[..., 0]  # thinning hides no trouble
    statistics["lp"] = statistics["lp"] - np.concatenate(log_jacobians)
    return points[0] if len(points) == 1 else np.concatenate(points), statistics


def _launch(coordinates: _Coordinates, sampling: Sampling, cores: int, seed: int, has_bar: bool) -> Any:
    density = coordinates.density
    start = coordinates.start
    size = start.joint.size
    given = {
        "compiled_logp_func": density.callback,
        "compiled_expand_func": _storing(),
        "initial_point_func": coordinates.initial_point,
        "user_data": density.table,
        "logp_func": density,  # keeps alive what the table points to
        "n_expanded": size,
        "shape_info": (["point"], [slice(size)], [(size,)]),
        "dims": {},
        "_n_dim": size,
        "_shapes": {"point": (size,)},
        "_coords": {},
    }
    # The other fields differ between nutpie's versions, and serve only to swap the data.
    unused = dict.fromkeys(field.name for field in fields(CompiledPyMCModel))
    return nutpie.sample(
        CompiledPyMCModel(**(unused | given)),
        draws=sampling.draws * sampling.thin,
        tune=sampling.warmup,
        chains=start.chains,
        cores=cores,
        seed=seed,
        save_warmup=False,
        progress_bar=has_bar,
        target_accept=sampling.adapt_delta,
        maxdepth=sampling.max_treedepth,
        blocking=False,  # or nutpie would answer Ctrl-C with half a trace
    )


def _store_draw(size: int, _: int, point: Any, out: Any, table: Any) -> int:
    for i in range(size):
        out[i] = point[i]
    return 0


@cache
def _storing() -> Any:
    """What nutpie stores of a draw: all of it, as it is."""
    doubles = types.CPointer(types.double)
    return cached_callback(types.int64(types.uint64, types.uint64, doubles, doubles, types.voidptr), _store_draw)
