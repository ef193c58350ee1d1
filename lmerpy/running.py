"""Look after the settings that all threads share, from the start of the first running call to the end of the last.

BLAS is held to one thread. Most products here are small, and NumPy and SciPy each bring a pool of threads that spin
while they wait, which makes such products a hundred times slower on a busy machine.

pandas, Numba and others use `warnings.catch_warnings`, which is not thread-safe: when two uses overlap, the later one
can restore the temporary filters of the earlier one, for good.
"""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is found below)
from threadpoolctl import ThreadpoolController

R = TypeVar("R")

_WORTH_THREADS = 2000  # rows of a dense factorisation
_SWAPPED = ("filters", "showwarning", "_showwarnmsg_impl")  # by `catch_warnings`


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set_blas(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=False):
        library.set_num_threads(count)


class _Settings:
    """As they were before the first call."""

    def __init__(self) -> None:
        self.blas = [library.num_threads for library in _libraries()]
        self.warnings = {name: getattr(warnings, name) for name in _SWAPPED}
        self.filters = list(warnings.filters)
        self.threads: set[int] = set()  # those that have called since

    def restore(self) -> None:
        _set_blas(self.blas)
        # A race leaves another list in place. Filters that the user adds go into the same list, and stay.
        if len(self.threads) > 1 and warnings.filters is not self.warnings["filters"]:
            self.warnings["filters"][:] = self.filters
            vars(warnings).update(self.warnings)


class _Calls:
    """Knows the running calls, so that nested and concurrent ones restore the settings once."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.running: set[object] = set()
        self.before: _Settings | None = None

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
            self.running.add(call)
            if self.before is None:
                self.before = _Settings()
                _set_blas([1] * len(_libraries()))
            self.before.threads.add(threading.get_ident())

    def _end(self, call: object) -> None:
        with self.lock:
            self.running.discard(call)
            if self.before and not self.running:
                self.before.restore()
                self.before = None

    @contextmanager
    def with_blas_threads(self) -> Iterator[None]:
        counts = self.before.blas if self.before else []
        try:
            with self.lock:
                _set_blas(counts)
            yield
        finally:
            with self.lock:
                _set_blas([1] * len(counts))


calls = _Calls()


def blas_threads_for(size: int) -> AbstractContextManager[None]:
    """Give the user's threads back for one large factorisation."""
    return calls.with_blas_threads() if size >= _WORTH_THREADS else nullcontext()
