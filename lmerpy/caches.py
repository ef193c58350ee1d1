"""Keep compiled code on disk. A cache that is damaged or cannot be written costs only the time to compile.

Numba's own cache raises in both cases, and Numba has no public way to choose another. So this module alone uses its
private attributes, and tests/test_compiled_cache.py holds them.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.core.serialize import dumps


class _CheckedFiles:
    """A function's index and data files. Each entry carries a checksum, and says what it was compiled from.

    Numba writes the index first. After a failed write, the index can therefore point to other code that is intact.
    """

    def __init__(self, files: Any) -> None:
        self.files = files
        self.origin = (numba.__version__, files._source_stamp)

    def load(self, key: Any) -> Any:
        """The entry, or None if there is no sound one."""
        try:
            checksum, content = self.files.load(key)
            if checksum != hashlib.sha256(content).digest():
                return None
            origin, saved_key, entry = pickle.loads(content)
        except Exception:  # unpickling damaged bytes can raise anything
            return None
        return entry if origin == self.origin and saved_key == key else None

    def save(self, key: Any, entry: Any) -> None:
        content = dumps((self.origin, key, entry))
        checked = (hashlib.sha256(content).digest(), content)
        try:
            self.files.save(key, checked)
        except Exception:  # the index may be damaged, so start a new one
            self.flush()
            self.files.save(key, checked)

    def flush(self) -> None:
        self.files.flush()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _CheckedFiles(self._cache_file)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def _cache_for(function: Callable[..., Any]) -> Any:
    try:
        return _Cache(function)
    except RuntimeError:  # Numba can write neither beside the source nor at home
        return NullCache()


def cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """As `compiler(function, cache=True)`, for `numba.njit` with any options."""
    dispatcher = compiler(function)
    dispatcher._cache = _cache_for(function)
    return dispatcher


def exact_kernel(function: Callable[..., Any]) -> Any:
    """A cached Numba function that keeps the order of its arithmetic, and gives NaN where Python would raise."""
    return cached(numba.njit(nogil=True, error_model="numpy"), function)


def cached_callback(signature: Any, function: Callable[..., Any], options: dict[str, Any] | None = None) -> Any:
    """As `numba.cfunc(signature, cache=True, **options)(function)`."""
    callback = CFunc(function, (signature.args, signature.return_type), locals={}, options=options or {})
    callback._cache = _cache_for(function)
    callback.compile()
    return callback
