"""Hold BLAS to one thread while lmerpy works, and restore the user's setting afterwards.

Most products here are small. NumPy and SciPy each bring a pool of threads that spin while they wait,
which makes such products a hundred times slower on a busy machine.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is found below)
from threadpoolctl import ThreadpoolController

R = TypeVar("R")

_WORTH_THREADS = 2000  # rows of a dense factorisation


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=False):
        library.set_num_threads(count)


class _OneThread:
    """Knows its users, so that nested calls and concurrent threads restore the setting once."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users: set[object] = set()
        self.original: list[int] = []  # empty unless the setting is ours

    def run(self, function: Callable[..., R], args: Sequence[Any], kwargs: Mapping[str, Any]) -> R:
        """Restores the setting even if Ctrl-C lands while it is being changed."""
        user = object()
        try:
            self._hold(user)
            return function(*args, **kwargs)
        finally:
            try:
                self._release(user)
            except KeyboardInterrupt:
                self._release(user)
                raise

    def _hold(self, user: object) -> None:
        with self.lock:
            self.users.add(user)
            if not self.original:
                self.original = [library.num_threads for library in _libraries()]
                _set([1] * len(self.original))

    def _release(self, user: object) -> None:
        with self.lock:
            self.users.discard(user)
            if not self.users:
                _set(self.original)
                self.original = []

    @contextmanager
    def lifted(self) -> Iterator[None]:
        try:
            with self.lock:
                _set(self.original)
            yield
        finally:
            with self.lock:
                _set([1] * len(self.original))


one_thread = _OneThread()


def threads_for(size: int) -> AbstractContextManager[None]:
    """Give the user's threads back for one large factorisation."""
    return one_thread.lifted() if size >= _WORTH_THREADS else nullcontext()
