"""A cache of compiled code that is damaged or cannot be written costs time, and never the answer."""

import errno
import os
import runpy
import shutil

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

SOURCE = """
import numba
from lmerpy.caches import cached, cached_callback

def triple(x):
    return 3 * x

def make_kernel():
    return cached(numba.njit, triple)

def make_callback():
    return cached_callback(numba.float64(numba.float64), triple)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def module(tmp_path, folder):
    """Each function that it makes starts with nothing in memory, as in a new process."""
    path = tmp_path / "tripling.py"
    path.write_text(SOURCE)
    return runpy.run_path(str(path), run_name=__name__)


def was_loaded(module, kind):
    """Check the answer, and say whether its code came from the disk."""
    if kind == "callback":
        callback = module["make_callback"]()
        assert callback.ctypes(1.5) == 4.5
        return bool(callback.cache_hits)
    kernel = module["make_kernel"]()
    assert kernel(1.5) == 4.5
    return bool(kernel.stats.cache_hits)


DAMAGES = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: np.random.default_rng(0).bytes(len(content)),
    "zeroed within": lambda content: content[:100] + bytes(len(content) // 4) + content[100 + len(content) // 4 :],
}
each_kind = pytest.mark.parametrize("kind", ["kernel", "callback"])


@each_kind
@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_replaced(module, folder, kind, suffix, damage):
    assert not was_loaded(module, kind)
    (path,) = folder.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert not was_loaded(module, kind)
    assert was_loaded(module, kind)


@each_kind
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_a_cache_that_cannot_be_written(module, folder, kind, code, monkeypatch):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    assert not was_loaded(module, kind)
    assert not list(folder.rglob("*.nb?"))


@pytest.mark.parametrize("is_blocked", [False, True])
def test_a_cache_that_is_removed_while_running(module, folder, is_blocked):
    kernel = module["make_kernel"]()
    assert kernel(2) == 6
    shutil.rmtree(folder)
    if is_blocked:
        folder.touch()
    assert kernel(1.5) == 4.5


def test_an_index_that_points_to_other_code(module, folder, monkeypatch):
    """The disk fills up after a new index is written, so the data file still holds the code for integers."""

    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert module["make_kernel"]()(2) == 6
    (index,) = folder.rglob("*.nbi")
    index.unlink()
    with monkeypatch.context() as patched:
        patched.setattr(IndexDataCacheFile, "_save_data", refuse)
        assert not was_loaded(module, "kernel")
    assert not was_loaded(module, "kernel")
    assert was_loaded(module, "kernel")
