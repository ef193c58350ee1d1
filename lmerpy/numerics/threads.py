"""Run parts of one computation on all cores. The parts never depend on the number of cores, so neither do the sums."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

import numpy as np
from joblib import cpu_count

from lmerpy.arrays import Floats

Part = TypeVar("Part")
Result = TypeVar("Result")

PANEL = 16  # columns that are multiplied together: two lines of the processor's cache for each row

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


def by_panels(task: Callable[[Floats], Floats], columns: Floats) -> Floats:
    """`task` for at least two panels of the `columns` (m, c), put side by side again."""
    count = columns.shape[1]
    if not count:
        return columns
    panels = np.array_split(columns, min(count, max(2, -(-count // PANEL))), axis=1)
    return np.hstack(in_parallel(lambda panel: task(np.ascontiguousarray(panel)), panels))
