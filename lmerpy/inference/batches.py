"""Run many small fits as batches, spread over joblib, with the same numbers for any number of workers."""

import io
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, redirect_stderr, redirect_stdout
from itertools import islice
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend
from tqdm import tqdm

from lmerpy.arrays import Seed
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.predictions import generator

T = TypeVar("T")

_TASKS_PER_ROUND = 8  # for each worker, on a backend that returns its results all at once


def batch_sizes(fit: LikelihoodFit, total: int) -> list[int]:
    """Split `total` fits into batches whose size depends on the model alone."""
    size = fit.problem.batch_size
    return [min(size, total - start) for start in range(0, total, size)]


def spread(
    task: Callable[..., T], arguments: Iterable[tuple[Any, ...]], sizes: Sequence[int], label: str, n_jobs: int | None
) -> Iterator[T]:
    """`task(*given)` for each tuple of `arguments`, in order. A progress bar appears after two seconds."""
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise ArgumentError(f"n_jobs must be a number of workers, or -1 for all cores, not {n_jobs!r}.")
    with ExitStack() as stack:
        # A program without a console has no streams, but tqdm and joblib's workers need them to start.
        if sys.stdout is None:
            stack.enter_context(redirect_stdout(io.StringIO()))
        if sys.stderr is None:
            stack.enter_context(redirect_stderr(io.StringIO()))
        # Closing the results stops the workers, should Ctrl-C arrive between two of them.
        results = stack.enter_context(closing(_results(task, arguments, n_jobs)))
        progress = stack.enter_context(tqdm(total=sum(sizes), desc=label, unit="fit", delay=2, leave=False))
        for result, size in zip(results, sizes, strict=True):
            progress.update(size)
            yield result


def _results(
    task: Callable[..., T], arguments: Iterable[tuple[Any, ...]], n_jobs: int | None
) -> Generator[T, None, None]:
    backend, _ = get_active_backend()
    if backend.supports_return_generator:
        yield from Parallel(n_jobs=n_jobs, return_as="generator")(delayed(_run)(task, *given) for given in arguments)
    elif effective_n_jobs(n_jobs) == 1:
        yield from (_run(task, *given) for given in arguments)
    else:
        # "multiprocessing" returns its results all at once, and its plain pickle cannot carry a lambda.
        jobs = (delayed(_run_pickled)(cloudpickle.dumps((task, *given))) for given in arguments)
        round_size = _TASKS_PER_ROUND * effective_n_jobs(n_jobs)
        with Parallel(n_jobs=n_jobs) as parallel:
            while True:
                this_round = list(islice(jobs, round_size))
                if not this_round:
                    return
                yield from map(cloudpickle.loads, parallel(this_round))


def _run_pickled(job: bytes) -> bytes:
    return cloudpickle.dumps(_run(*cloudpickle.loads(job)))


@public
def _run(task: Callable[..., T], *arguments: Any) -> T:
    return task(*arguments)


def replicate(
    task: Callable[[int, np.random.Generator], T], sizes: Sequence[int], seed: Seed, label: str, n_jobs: int | None
) -> list[T]:
    """`task(size, rng)` for each batch, each with a random stream of its own."""
    streams = np.random.default_rng(generator(seed).integers(2**63)).spawn(len(sizes))
    return list(spread(task, zip(sizes, streams, strict=True), sizes, label, n_jobs))
