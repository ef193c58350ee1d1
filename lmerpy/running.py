"""Look after the settings that threads share, from the start of the first running call to the end of the last.

BLAS is held to one thread. Most products here are small, and NumPy and SciPy each bring a pool of threads that spin
while they wait, which makes such products a hundred times slower on a busy machine.

The start method of `multiprocessing` is left unset if it was. joblib, tqdm and Numba all fix it by asking for it, after
which the user's `set_start_method` would raise.
"""

import multiprocessing
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that it is found below)
from threadpoolctl import ThreadpoolController

from lmerpy import progress

_WORTH_THREADS = 2000  # rows of a dense factorisation
_DEFAULT_START_METHOD = multiprocessing.get_all_start_methods()[0]


@dataclass(frozen=True)
class _Settings:
    blas_threads: list[int]  # for each library
    start_method: str | None


_lock = threading.Lock()
_callers: set[int] = set()  # the threads that are within a call
_users_settings: _Settings | None = None  # None while they are in force


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _set_blas_threads(counts: list[int]) -> None:
    for library, count in zip(_blas().lib_controllers, counts, strict=True):
        library.set_num_threads(count)
    # threadpoolctl heeds only the thread that set a limit, until that thread leaves a block. The last call to end may
    # be in another thread.
    with _blas().limit(limits=None):
        pass


def _limit_blas() -> None:
    _set_blas_threads([1] * len(_blas().lib_controllers))


def _take_settings() -> None:
    global _users_settings
    if _users_settings is None:
        counts = [library.num_threads for library in _blas().lib_controllers]
        _users_settings = _Settings(counts, multiprocessing.get_start_method(allow_none=True))
    _limit_blas()


def _restore_settings() -> None:
    global _users_settings
    if _users_settings is None:
        return
    _set_blas_threads(_users_settings.blas_threads)
    # Any method but the default was chosen meanwhile, by the user.
    is_default = multiprocessing.get_start_method(allow_none=True) == _DEFAULT_START_METHOD
    if is_default and _users_settings.start_method is None:
        multiprocessing.set_start_method(None, force=True)
    _users_settings = None


@contextmanager
def call() -> Iterator[None]:
    """Surround a public call. Nested and concurrent calls restore the settings once."""
    thread = threading.get_ident()
    if thread in _callers:
        yield
        return
    try:
        with _lock:
            _callers.add(thread)
            if len(_callers) == 1:
                _take_settings()
        with progress.shown():
            yield
    finally:
        with _lock:
            _callers.discard(thread)
            if not _callers:
                _restore_settings()


@contextmanager
def blas_threads_for(size: int) -> Iterator[None]:
    """Give the user's threads back for a factorisation of `size` rows, if it is large."""
    if size < _WORTH_THREADS or _users_settings is None:
        yield
        return
    try:
        with _lock:
            _set_blas_threads(_users_settings.blas_threads)
        yield
    finally:
        with _lock:
            _limit_blas()
