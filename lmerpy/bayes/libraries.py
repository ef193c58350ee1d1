"""Use PyMC, ArviZ and their kin without letting them change the process's settings."""

import gc
import os
import random
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import event
from numba.core.errors import NumbaWarning

from lmerpy import running
from lmerpy.warning_filters import temporary_filters

_LOCK = threading.RLock()


@contextmanager
def alone() -> Iterator[None]:
    """One thread at a time, and without the libraries' remarks on layouts, on BLAS and on their future.

    PyTensor switches its global configuration while it builds a graph, and imports add warning filters. Other
    threads still hear lmerpy's own warnings.
    """
    with _LOCK, running.call(), temporary_filters():
        for category in (FutureWarning, DeprecationWarning, NumbaWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", module="arviz|bambi|numba|nutpie|pymc|pytensor")
        yield


class _Announcer(event.Listener):
    def __init__(self) -> None:
        self.has_spoken = False

    def on_start(self, _: event.Event) -> None:
        if not self.has_spoken and sys.stderr:
            print(
                "Compiling the sampler. This takes some seconds, and the code is kept for later fits.", file=sys.stderr
            )
        self.has_spoken = True

    def on_end(self, _: event.Event) -> None:
        pass


def announcing_compilation(is_wanted: bool) -> AbstractContextManager[Any]:
    """Say so, once, if Numba starts to compile."""
    return event.install_listener("numba:run_pass", _Announcer()) if is_wanted else nullcontext()


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Private, and removed at exit."""
    return tempfile.TemporaryDirectory(prefix="lmerpy-")


@contextmanager
def _without_collections() -> Iterator[None]:
    """Modules last, and searching their many new objects for garbage takes a third of the time of importing them."""
    was_collecting = gc.isenabled()
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():  # what the user has frozen must stay so
            gc.freeze()
            gc.unfreeze()  # into the oldest generation, which is seldom searched
        if was_collecting:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """As `alone`. PyTensor and ArviZ write to the home folder on import, so lend them another if it is read-only."""
    with alone():
        home = Path(os.path.expanduser("~"))
        lent = {}
        if not (home.is_dir() and os.access(home, os.W_OK)):
            flags = f"base_compiledir={_scratch().name},{os.environ.get('PYTENSOR_FLAGS', '')}"  # the user's own win
            lent = {"PYTENSOR_FLAGS": flags, "XDG_CACHE_HOME": _scratch().name}
        before = {name: os.environ[name] for name in lent if name in os.environ}
        os.environ.update(lent)
        stream = random.getstate()  # rich, which PyMC imports, draws from it
        try:
            with _without_collections():
                yield
        finally:
            random.setstate(stream)
            for name in lent:
                del os.environ[name]
            os.environ.update(before)


@cache
def arviz() -> Any:
    """ArviZ's statistics on plain arrays, which are the same in all its versions."""
    with importing():
        from arviz_stats.base import array_stats  # slow to import

    return array_stats
