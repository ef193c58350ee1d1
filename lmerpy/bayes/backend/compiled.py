"""Compile a PyMC model's log density and gradient to native code, once for all models of the same form.

Compiling takes far longer than sampling a small model. So whatever does not depend on the parameters is
evaluated beforehand and passed in as data. What is left of the graph is the same for any formula with
the same family and kinds of prior, and is the key under which Numba keeps the code on disk.
"""

import ctypes
import hashlib
import inspect
import itertools
import uuid
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba import types
from numba.core import cgutils
from numba.core.bytecode import FunctionIdentity
from numba.extending import intrinsic
from pytensor.compile.mode import Mode
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant, clone_replace
from pytensor.graph.traversal import graph_inputs, io_toposort

from lmerpy.arrays import Floats
from lmerpy.bayes.backend.ops import Kernel
from lmerpy.bayes.libraries import alone
from lmerpy.caches import cached_callback
from lmerpy.numerics import kernels

_DOUBLES = types.CPointer(types.double)
_SIGNATURE = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)  # as nutpie calls it
_LOADED: dict[str, Any] = {}
_PENDING: dict[str, tuple[Callable[[], Any], tuple[Any, ...]]] = {}  # how to build a graph, and its arrays' types


def evaluated(outputs: Sequence[Any]) -> list[np.ndarray]:
    """The values of variables that depend on data alone, without compiling."""
    return pytensor.function([], list(outputs), mode=Mode("py", None))()


class Density:
    """The model's log density in coordinates whose first `len(centre)` are mapped to centre + axes @ z.

    The model's unconstrained `variables`, vectors of the given `sizes` or scalars, lie end to end.
    """

    def __init__(self, model: pm.Model, variables: Sequence[Any], sizes: Sequence[int], dense: int) -> None:
        self.size, self.centre, self.axes = sum(sizes), np.zeros(dense), np.eye(dense)
        values = [model.rvs_to_values[variable] for variable in variables]
        logp, inputs, arrays = _without_data(model.logp(), values)
        self._arrays = [self.centre, self.axes, np.cumsum([0, *sizes]), *arrays]  # `table` points into these
        self.table = np.array([word for array in self._arrays for word in _as_numba_holds(array)], dtype=np.intp)
        self.function = _function(logp, values, inputs, tuple(map(numba.typeof, self._arrays)))

    def __call__(self, z: Floats) -> tuple[float, Floats]:
        """The log density and its gradient; -inf where either is undefined."""
        z, gradient, value = np.array(z), np.zeros(self.size), np.zeros(1)
        pointers = [each.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for each in (z, gradient, value)]
        failed = self.function.ctypes(self.size, *pointers, self.table.ctypes.data)
        return (-np.inf, np.zeros(self.size)) if failed else (value[0], gradient)

    def unconstrained(self, z: Floats) -> Floats:
        """(..., size), in place."""
        dense = len(self.centre)
        z[..., :dense] = self.centre + z[..., :dense] @ self.axes.T
        return z


def _without_data(logp: Any, values: Sequence[Any]) -> tuple[Any, list[Any], list[np.ndarray]]:
    """`logp` with an input for each part that depends on data alone; those inputs; and their values."""
    varying = set(values)
    parts: dict[Any, None] = {}
    for node in io_toposort(list(graph_inputs([logp])), [logp]):
        if varying.intersection(node.inputs) or not all(isinstance(out.type, pt.TensorType) for out in node.outputs):
            varying.update(node.outputs)
            parts |= {each: None for each in node.inputs if each not in varying and _holds_data(each)}
    inputs = [pt.tensor(dtype=each.dtype, shape=[1 if one else None for one in each.broadcastable]) for each in parts]
    arrays = [np.array(each, order="C") for each in evaluated(list(parts))]
    return clone_replace(logp, dict(zip(parts, inputs, strict=True)), rebuild_strict=False), inputs, arrays


def _holds_data(variable: Any) -> bool:
    return isinstance(variable.type, pt.TensorType) and any(
        isinstance(root, SharedVariable) or np.size(root.data) > 1 for root in graph_inputs([variable])
    )


def _as_numba_holds(array: np.ndarray) -> list[int]:
    """The fields of a Numba array that borrows its memory: two null owners, then the layout."""
    return [0, 0, array.size, array.itemsize, array.ctypes.data, *array.shape, *array.strides]


def _key(logp: Any, inputs: Sequence[Any], arrays: tuple[Any, ...]) -> str:
    """A digest of all that decides the compiled code."""
    places = {each: place for place, each in enumerate(inputs)}
    lines: list[object] = [pytensor.__version__, pm.__version__, list(map(str, arrays)), [each.type for each in inputs]]
    sources = {kernels.__file__, inspect.getfile(Kernel)}
    for node in io_toposort(list(inputs), [logp]):
        arguments = [
            (each.type, np.asarray(each.data).tolist()) if isinstance(each, Constant) else places[each]
            for each in node.inputs
        ]
        lines.append((type(node.op), str(node.op), arguments, _inner_graph(node.op)))
        places |= {each: len(places) + place for place, each in enumerate(node.outputs)}
        if isinstance(node.op, Kernel):
            sources.add(inspect.getfile(node.op.function.py_func))
    digest = hashlib.sha256(repr(lines).encode())
    for source in sorted(sources):
        digest.update(Path(source).read_bytes())
    return digest.hexdigest()[:32]


def _inner_graph(op: Any) -> str:
    return pytensor.dprint(op.fgraph, file="str", print_type=True) if hasattr(op, "fgraph") else ""


def _function(logp: Any, values: Sequence[Any], inputs: Sequence[Any], arrays: tuple[Any, ...]) -> Any:
    key = _key(logp, [*values, *inputs], arrays)
    with alone():
        if key not in _LOADED:
            # Numba numbers its symbols from 1 in every process, so two cached graphs could share a name, and the
            # second to load would run the first one's code. PyTensor 3 takes the same precaution.
            counter, unique = FunctionIdentity._unique_ids, itertools.count(uuid.uuid4().int)
            FunctionIdentity._unique_ids = unique
            try:
                _LOADED[key] = _compile(key, partial(_build, logp, values, inputs), arrays)
            finally:
                if FunctionIdentity._unique_ids is unique:
                    FunctionIdentity._unique_ids = counter
        return _LOADED[key]


def _compile(key: str, build: Callable[[], Any], arrays: tuple[Any, ...]) -> Any:
    try:
        _PENDING[key] = cache(build), arrays
        return _entry_point(key)
    except Exception:
        # PyTensor keeps each operation's code in a cache of its own, which raises if it is damaged or cannot be
        # written. Any other error comes again.
        _PENDING[key] = cache(build), arrays
        with pytensor.config.change_flags(numba__cache=False):
            return _entry_point(key)
    finally:
        del _PENDING[key]


def _build(logp: Any, values: Sequence[Any], inputs: Sequence[Any]) -> Any:
    """The slow part, which runs only when the disk has no code for this graph."""
    from pytensor.link.numba.dispatch import numba_funcify  # slow to import

    numba_funcify.register(Kernel, lambda op, **_: op.function)
    point, ends = pt.dvector("point"), pt.lvector("ends")
    stable = pytensor.graph.rewrite_graph(logp, include=["canonicalize", "stabilize"])
    gradient = pt.concatenate([pt.atleast_1d(each) for each in pytensor.grad(stable, list(values))])
    parts = {
        value: point[ends[place] : ends[place + 1]] if value.ndim else point[ends[place]]
        for place, value in enumerate(values)
    }
    outputs = clone_replace([stable, gradient], parts)
    return pm.compile([point, ends, *inputs], outputs, mode="NUMBA", on_unused_input="ignore").vm.jit_fn


def _loaded(context: Any, builder: Any, layout: Any, table: Any) -> Any:
    return builder.load(builder.bitcast(table, context.get_value_type(layout).as_pointer()))


@intrinsic
def _preconditioner(typing: Any, table: Any) -> Any:
    """The table's first two arrays."""
    layout = types.Tuple([types.float64[::1], types.float64[:, ::1]])
    return layout(table), lambda context, builder, _, given: _loaded(context, builder, layout, given[0])


@intrinsic(prefer_literal=True)
def _graph_at(typing: Any, key: Any, point: Any, table: Any) -> Any:
    """Call the graph of this `key` on `point` and the table's other arrays. Numba asks only when it must compile."""
    build, arrays = _PENDING[key.literal_value]
    signature = types.Dispatcher(build()).get_call_type(typing, (point, *arrays[2:]), {})

    def code(context: Any, builder: Any, _: Any, given: Any) -> Any:
        held = cgutils.unpack_tuple(builder, _loaded(context, builder, types.Tuple(arrays), given[2]))
        arguments = [given[1], *held[2:]]
        if len(signature.args) == 1:  # a graph that PyTensor caches itself takes *args
            arguments = [context.make_tuple(builder, signature.args[0], arguments)]
        return context.get_function(types.Dispatcher(build()), signature)(builder, arguments)

    return signature.return_type(key, point, table), code


@kernels.kernel
def _mapped(axes: Floats, vector: Floats, transposed: bool) -> Floats:
    """`vector` with its first entries multiplied by `axes`."""
    out = vector.copy()
    for i in range(len(axes)):
        out[i] = 0.0
        for j in range(len(axes)):
            out[i] += (axes[j, i] if transposed else axes[i, j]) * vector[j]
    return out


def _entry_point(key: str) -> Any:
    def entry(size: int, z: Any, gradient: Any, logp: Any, table: Any) -> int:
        centre, axes = _preconditioner(table)
        try:
            point = _mapped(axes, numba.carray(z, (size,)), False)
            for i in range(len(centre)):
                point[i] += centre[i]
            value, slopes = _graph_at(key, point, table)
            logp[0] = total = value.item()
            for i, slope in enumerate(_mapped(axes, slopes, True)):
                gradient[i] = slope
                total += slope
        except Exception:
            return 1
        return 0 if np.isfinite(total) else 1  # nutpie treats a positive code as a divergence

    entry.__qualname__ = f"density_{key}"  # a cache file of its own, so that processes do not race for one
    return cached_callback(_SIGNATURE, entry)


@partial(cached_callback, types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr))
def keep_draw(size: int, _: int, z: Any, out: Any, table: Any) -> int:
    """What nutpie stores of a draw: all of it, as it is."""
    for i in range(size):
        out[i] = z[i]
    return 0
