"""Hold BLAS to one thread while lmerpy works, and restore the user's setting afterwards.

Most products here are small. NumPy and SciPy each bring a pool of threads that spin while they wait,
which makes such products a hundred times slower on a busy machine.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is found below)
from threadpoolctl import ThreadpoolController

_WORTH_THREADS = 2000  # rows of a dense factorisation


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _set(counts: list[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=True):
        library.set_num_threads(count)


class _OneThread:
    """Counts its users, so that nested calls and concurrent threads restore the setting once."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.original: list[int] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.original = [library.num_threads for library in _libraries()]
                _set([1] * len(self.original))
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                _set(self.original)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        with self:
            _set(self.original)
            try:
                yield
            finally:
                _set([1] * len(self.original))


one_thread = _OneThread()


def threads_for(size: int) -> AbstractContextManager[None]:
    """Give the user's threads back for one large factorisation."""
    return one_thread.lifted() if size >= _WORTH_THREADS else nullcontext()
