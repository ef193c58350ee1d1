"""Ask the processor for a row of a matrix ahead of its use. Numba has no word for this, so it is stated to LLVM.

Products that visit rows at random otherwise wait for memory, which makes them four times slower on ten million entries.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from lmerpy.arrays import Floats
from lmerpy.numerics.kernels import kernel

AHEAD = 24  # entries: about as many as are done while one row arrives
_LINE = 8  # numbers that arrive together


def aligned(shape: tuple[int, ...]) -> Floats:
    """An empty matrix that begins where a line of the cache does, so that its rows take as few lines as they can."""
    size = shape[0] * shape[1]
    room = np.empty(size + _LINE)
    start = -(room.ctypes.data // room.itemsize) % _LINE
    return room[start : start + size].reshape(shape)


def aligned_copy(matrix: np.ndarray) -> Floats:
    copy = aligned(matrix.shape)
    copy[:] = matrix
    return copy


@intrinsic
def _prefetch(_: Any, array: Any, place: Any) -> Any:
    """For the number at a `place` in a contiguous array. It changes nothing but the time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = ir.IntType(8).as_pointer()
        integer = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, integer, integer, integer])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        builder.call(function, [address, integer(0), integer(3), integer(1)])  # to read, into every cache, as data

    return numba.void(array, numba.intp), generate


@kernel
def prefetch_row(matrix: Floats, row: int) -> None:
    count = matrix.shape[1]
    for column in range(0, count, _LINE):
        _prefetch(matrix, row * count + column)
    _prefetch(matrix, row * count + count - 1)  # a row need not begin where a line does
