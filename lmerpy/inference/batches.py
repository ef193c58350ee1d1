"""Run many small fits as batches, spread over joblib, with the same numbers for any number of workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from lmerpy.arrays import Seed
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.predictions import generator

T = TypeVar("T")


def batch_sizes(fit: LikelihoodFit, total: int) -> list[int]:
    """Split `total` fits into batches whose size depends on the model alone."""
    size = fit.problem.batch_size
    return [min(size, total - start) for start in range(0, total, size)]


def spread(
    task: Callable[..., T], arguments: Iterable[tuple[Any, ...]], sizes: Sequence[int], label: str, n_jobs: int | None
) -> Iterator[T]:
    """`task(*each)` for each of `arguments`, in order. A progress bar appears after two seconds."""
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise ArgumentError(f"n_jobs must be a number of workers, or -1 for all cores, not {n_jobs!r}.")
    results = Parallel(n_jobs=n_jobs, return_as="generator")(delayed(_run)(task, *each) for each in arguments)
    # Closing the results stops the workers, should Ctrl-C arrive between two of them.
    with closing(results), tqdm(total=sum(sizes), desc=label, unit="fit", delay=2, leave=False) as progress:
        for result, size in zip(results, sizes, strict=True):
            progress.update(size)
            yield result


@public
def _run(task: Callable[..., T], *arguments: Any) -> T:
    return task(*arguments)


def replicate(
    task: Callable[[int, np.random.Generator], T], sizes: Sequence[int], seed: Seed, label: str, n_jobs: int | None
) -> list[T]:
    """`task(size, rng)` for each batch, each with a random stream of its own."""
    streams = np.random.default_rng(generator(seed).integers(2**63)).spawn(len(sizes))
    return list(spread(task, zip(sizes, streams, strict=True), sizes, label, n_jobs))
