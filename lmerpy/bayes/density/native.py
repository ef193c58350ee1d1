"""Compiled functions with their data, which nutpie, Python and other such functions can call.

All have the signature of nutpie's log density: `function(size, x, gradient, value, table)`, where the last four are
pointers, and the gradient starts as zeros. They call each other by address, so each is compiled once and alone,
whatever it is combined with.
"""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, is_jitted

from lmerpy.arrays import Floats
from lmerpy.caches import cached_callback
from lmerpy.numerics.kernels import kernel

_DOUBLES = types.CPointer(types.double)
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


class Handle(NamedTuple):
    """The addresses of a compiled function and of its data."""

    function: int
    table: int


NOTHING = Handle(0, 0)


class Native:
    """`function`, bound to `data`: a named tuple of arrays, numbers, None, other `Native`s and such tuples."""

    def __init__(self, function: Callable[..., int], data: tuple[Any, ...], needs: Any = None) -> None:
        """needs: whatever owns the function behind a `Handle` in `data`."""
        self._held: list[Any] = [needs]  # all that the table points to
        layout, words = self._laid_out(data)
        self.table = np.array(words, dtype=np.int64)
        self.callback = _compiled(function, layout)
        self.handle = Handle(self.callback.address, self.table.ctypes.data)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """The value and the gradient at x (size,)."""
        values, gradients = self.at_each(np.asarray(x)[None])
        return float(values[0]), gradients[0]

    def at_each(self, points: Floats) -> tuple[Floats, Floats]:
        """The values (S,) and gradients (S, size) at points (S, size)."""
        points = np.array(points, dtype=np.float64, order="C")
        values = np.empty(len(points))
        gradients = np.zeros_like(points)
        _evaluate_each(self.handle, points, values, gradients)
        return values, gradients

    def _laid_out(self, data: Any) -> tuple[Any, list[int]]:
        """Numba's type of `data`, and the 64-bit words in which compiled code holds a value of that type."""
        if isinstance(data, Native):
            self._held.append(data)
            return self._laid_out(data.handle)
        if isinstance(data, tuple):
            parts = [self._laid_out(part) for part in data]
            layout = types.BaseTuple.from_types([layout for layout, _ in parts], type(data))
            return layout, [word for _, words in parts for word in words]
        if isinstance(data, np.ndarray):
            array = np.ascontiguousarray(data, dtype=np.float64 if data.dtype.kind == "f" else np.int64)
            self._held.append(array)
            layout = types.Array(numba.from_dtype(array.dtype), array.ndim, "C")
            # With no owners, threads count no references to the array, and so do not wait for each other.
            owners = [0, 0]
            return layout, [*owners, array.size, array.itemsize, array.ctypes.data, *array.shape, *array.strides]
        if data is None:
            return types.none, [0]
        if isinstance(data, float):
            return types.float64, [int(np.float64(data).view(np.int64))]
        return types.int64, [int(data)]


@cache
def _compiled(function: Any, layout: Any) -> Any:
    # Numba notices a change only in the function's own file. The name also keeps each layout in a file of its own.
    callees = [value.py_func for value in function.__globals__.values() if is_jitted(value)]
    digest = hashlib.sha256(str(layout).encode())
    for source in sorted({__file__, *map(inspect.getfile, callees)}):
        digest.update(Path(source).read_bytes())
    function.__qualname__ = f"{function.__name__}_{digest.hexdigest()[:16]}"
    signature = types.int64(types.intp, _DOUBLES, _DOUBLES, _DOUBLES, types.CPointer(layout))
    return cached_callback(signature, function, _OPTIONS)


@intrinsic
def call_address(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at an address. Its `arguments` are a tuple of integers and addresses."""

    def code(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        word = ir.IntType(64)
        kind = ir.FunctionType(ir.VoidType(), [word] * len(arguments))
        function = builder.inttoptr(given[0], kind.as_pointer())
        builder.call(function, [builder.extract_value(given[1], place) for place in range(len(arguments))])
        return context.get_dummy_value()

    return types.none(address, arguments), code


@kernel
def evaluate(handle: Handle, x: Floats, gradient: Floats) -> float:
    """The value of another compiled function, which fills `gradient`. NaN if it gives none."""
    value = np.empty(1)
    value[0] = np.nan
    call_address(handle.function, (x.size, x.ctypes.data, gradient.ctypes.data, value.ctypes.data, handle.table))
    return value[0]


@kernel
def _evaluate_each(handle: Handle, points: Floats, values: Floats, gradients: Floats) -> None:
    for s in range(len(points)):
        values[s] = evaluate(handle, points[s], gradients[s])


@kernel
def add(weight: float, source: Floats, source_start: int, target: Floats, target_start: int, count: int) -> None:
    """Add `weight` times a stretch of one vector to a stretch of another. Slices take seconds to compile."""
    for i in range(np.uintp(count)):
        target[np.uintp(target_start) + i] += weight * source[np.uintp(source_start) + i]


@kernel
def dot(left: Floats, left_start: int, right: Floats, right_start: int, count: int) -> float:
    """The inner product of two stretches."""
    total = 0.0
    for i in range(np.uintp(count)):
        total += left[np.uintp(left_start) + i] * right[np.uintp(right_start) + i]
    return total
