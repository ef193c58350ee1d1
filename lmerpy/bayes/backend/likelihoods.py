"""A family's log-likelihood as a PyTensor operation, by way of its traced density."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.backend.ops import Kernel, data
from lmerpy.caches import exact_kernel
from lmerpy.families.density import Density
from lmerpy.tracing import interpreter


@exact_kernel
def _scores(
    inputs: Floats, y: Floats, weights: Floats, code: Ints, constants: Floats, sizes: Ints
) -> tuple[Floats, Floats]:
    """Each row's value (n,) and its derivatives in the `inputs` (T n,). `sizes`: the registers, and K."""
    n = len(y)
    stacked = inputs.copy().reshape(-1, 1, n)
    out = np.empty((1 + len(stacked), 1, n))
    arrays = (y.copy().reshape(1, 1, n), weights.copy(), stacked[: sizes[1]].copy(), stacked[sizes[1] :].copy(), out)
    interpreter.run(code, constants, sizes[0], arrays, out)
    return out[0, 0].copy(), out[1:].copy().ravel()


class _ByRow(Kernel):
    def by_variables(self, inputs: Sequence[Any], outputs: Sequence[Any], by_outputs: Sequence[Any]) -> list[Any]:
        return [(outputs[1].reshape((-1, by_outputs[0].shape[0])) * by_outputs[0]).ravel()]


def log_likelihood(density: Density, observed: Floats, inputs: Sequence[Any]) -> Any:
    """(n,), with all constants, from the predictors (n,) and then the scalars, on the scales of their links."""
    program = density.programs.score
    zeros = data(np.zeros(len(observed)))
    stacked = pt.concatenate([each + zeros for each in inputs])
    sizes = np.array([program.registers, len(density.family.predicted)])
    arrays = map(data, (observed, density.weights, program.code, program.constants, sizes))
    return _ByRow(_scores, 1, 2)(stacked, *arrays)[0] + data(density.constants(observed[None])[0])
