"""Run parts of one computation on all cores. The parts never depend on the number of cores, so neither do the sums."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from itertools import pairwise
from typing import TypeVar

import numpy as np
from joblib import cpu_count

from lmerpy.arrays import Floats
from lmerpy.numerics.prefetching import aligned_copy

Part = TypeVar("Part")
Result = TypeVar("Result")

PANEL = 16  # columns that are multiplied together: two lines of the processor's cache for each row
_FASTER_SINGLY = 4  # columns

_CORES = cpu_count()
_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def in_parallel(task: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """`task` for each part, in order. After Ctrl-C or an error, the others stop at their next `checkpoint`."""
    if len(parts) < 2:
        return [task(part) for part in parts]
    abandoned = threading.Event()

    def run(part: Part) -> Result:
        _abandoned.set(abandoned)
        checkpoint()
        return task(part)

    with ThreadPoolExecutor(min(_CORES, len(parts))) as pool:
        try:
            # The context carries NumPy's settings for floating-point warnings.
            futures = [pool.submit(copy_context().run, run, part) for part in parts]
            return [future.result() for future in futures]
        finally:
            abandoned.set()


def checkpoint() -> None:
    abandoned = _abandoned.get()
    if abandoned and abandoned.is_set():
        raise CancelledError


def by_panels(task: Callable[[Floats], Floats], columns: np.ndarray) -> Floats:
    """`task` for at least two panels of the `columns` (m, c), put side by side again. It gets a copy of its panel."""
    count = columns.shape[1]
    out = np.empty(columns.shape)

    def fill(panel: slice) -> None:
        out[:, panel] = task(aligned_copy(columns[:, panel]))

    parts = count if count <= _FASTER_SINGLY else max(2, -(-count // PANEL))
    in_parallel(fill, stretches(count, parts))
    return out


def stretches(count: int, parts: int) -> list[slice]:
    """So many places, cut into parts of about the same length."""
    ends = np.linspace(0, count, parts + 1).astype(int).tolist()
    return [slice(start, end) for start, end in pairwise(ends)]
