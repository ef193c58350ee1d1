"""Look after the settings that threads share, from the start of the first running call to the end of the last.

BLAS is held to one thread. Most products here are small, and NumPy and SciPy each bring a pool of threads that spin
while they wait, which makes such products a hundred times slower on a busy machine.

The warning filters are repaired if calls overlapped.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is found below)
from threadpoolctl import OpenBLASController, ThreadpoolController

from lmerpy.warning_filters import Snapshot

R = TypeVar("R")

_WORTH_THREADS = 2000  # rows of a dense factorisation


@cache
def _loaded_blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _libraries(per_thread: bool) -> list[Any]:
    """Those whose limit applies to the calling thread, or those whose limit applies to the process."""
    found = _loaded_blas()
    openmp = [each for each in found if each.internal_api == "openblas" and each.threading_layer == "openmp"]
    return [each for each in found if (each.internal_api == "mkl" or each in openmp) == per_thread]


def _set_blas(libraries: list[Any], counts: list[int]) -> None:
    for library, count in zip(libraries, counts, strict=False):
        # threadpoolctl heeds only the first thread that sets a limit, but the last call to end may be in another.
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()


class _Limit:
    """One BLAS thread, for as long as any of `calls` runs."""

    def __init__(self, per_thread: bool) -> None:
        self.per_thread = per_thread
        self.calls: set[object] = set()
        self.original: list[int] = []  # empty unless the setting is ours

    def hold(self, call: object) -> None:
        self.calls.add(call)
        if not self.original:
            self.original = [library.num_threads for library in _libraries(self.per_thread)]
            self.apply(lifted=False)

    def release(self, call: object) -> None:
        self.calls.discard(call)
        if not self.calls:
            # A count above one was set meanwhile by the user, in another thread.
            now = [library.num_threads for library in _libraries(self.per_thread)]
            self.original = [old if new == 1 else new for old, new in zip(self.original, now, strict=False)]
            self.apply(lifted=True)
            self.original = []

    def apply(self, lifted: bool) -> None:
        if self.original:
            _set_blas(_libraries(self.per_thread), self.original if lifted else [1] * len(self.original))


class _ThreadsOwnLimit(_Limit, threading.local):
    pass


class _Calls:
    """Nested and concurrent calls restore the settings once."""

    def __init__(self) -> None:
        self.lock, self.shared = threading.Lock(), _Limit(per_thread=False)
        self.limits = self.shared, _ThreadsOwnLimit(per_thread=True)
        self.warnings: Snapshot | None = None
        self.threads: set[int] = set()  # those that have called since the snapshot

    def run(self, function: Callable[..., R], args: Sequence[Any], kwargs: Mapping[str, Any]) -> R:
        """Restores the settings even if Ctrl-C lands while they are being changed."""
        call = object()
        try:
            self._start(call)
            return function(*args, **kwargs)
        finally:
            try:
                self._end(call)
            except KeyboardInterrupt:
                self._end(call)
                raise

    def _start(self, call: object) -> None:
        with self.lock:
            for limit in self.limits:
                limit.hold(call)
            self.warnings = self.warnings or Snapshot()
            self.threads.add(threading.get_ident())

    def _end(self, call: object) -> None:
        with self.lock:
            for limit in self.limits:
                limit.release(call)
            if self.warnings and not self.shared.calls:
                if len(self.threads) > 1:
                    self.warnings.repair()
                self.warnings, self.threads = None, set()

    def _apply(self, lifted: bool) -> None:
        with self.lock:
            for limit in self.limits:
                limit.apply(lifted)

    @contextmanager
    def with_blas_threads(self) -> Iterator[None]:
        try:
            self._apply(lifted=True)
            yield
        finally:
            self._apply(lifted=False)


calls = _Calls()


def blas_threads_for(size: int) -> AbstractContextManager[None]:
    """Give the user's threads back for one large factorisation."""
    return calls.with_blas_threads() if size >= _WORTH_THREADS else nullcontext()
