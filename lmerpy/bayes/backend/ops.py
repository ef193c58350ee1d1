"""Numba kernels as differentiable PyTensor operations on vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_undefined
from pytensor.graph import Apply, Op


def data(values: Any) -> Any:
    """An array whose values and shape are no part of the graph, so that compiled code serves other data too."""
    return pytensor.shared(np.array(values, order="C"), borrow=True)


class Kernel(Op):
    """`function(*variables, *constants)`, which returns one vector or a tuple of them.

    `gradient` takes the same arguments and then the gradients in the results, and returns those in the variables.
    """

    __props__ = ("function", "variables", "results", "gradient")

    def __init__(self, function: Any, variables: int, results: int, gradient: Any = None) -> None:
        self.function, self.variables, self.results, self.gradient = function, variables, results, gradient

    def __str__(self) -> str:
        return self.function.__name__

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(map(pt.as_tensor, inputs)), [pt.dvector() for _ in range(self.results)])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: list[Any]) -> None:
        results = self.function(*map(np.ascontiguousarray, inputs))
        for cell, result in zip(storage, results if self.results > 1 else [results], strict=True):
            cell[0] = result

    def by_variables(self, inputs: Sequence[Any], outputs: Sequence[Any], by_outputs: Sequence[Any]) -> list[Any]:
        pairs = zip(outputs, by_outputs, strict=True)
        given = [out.zeros_like() if isinstance(by.type, DisconnectedType) else by for out, by in pairs]
        return Kernel(self.gradient, 0, self.variables)(*inputs, *given, return_list=True)

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], by_outputs: Sequence[Any]) -> list[Any]:
        undefined = [grad_undefined(self, place, each) for place, each in enumerate(inputs)]
        return [*self.by_variables(inputs, outputs, by_outputs), *undefined[self.variables :]]

    if not hasattr(Op, "pullback"):  # its name before PyTensor 3
        L_op = pullback


class ValueAndGradients(Kernel):
    """A kernel that returns a value (1,) and with it the gradient in each variable."""

    def by_variables(self, inputs: Sequence[Any], outputs: Sequence[Any], by_outputs: Sequence[Any]) -> list[Any]:
        return [by_outputs[0][0] * gradient for gradient in outputs[1:]]
