"""What integrating out the group effects adds to a Gaussian log-likelihood: (r'Cr - log|M|) / 2.

Here r = Z'e, A = Z'Z, M = I + L'AL and C = L M^-1 L'. The gradient in r is Cr, the effects' conditional mean. The steps
and kernels are those of `numerics.cholesky`: the layer is eliminated block by block, and `core` takes what is left.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from lmerpy.arrays import Floats
from lmerpy.bayes.density.core import core_for
from lmerpy.bayes.density.native import Handle, Native, add, dot, evaluate
from lmerpy.numerics.kernels import factor_blocks, multiply_blocks
from lmerpy.numerics.pattern import Pattern

_LARGE = 1e100  # logarithms are dear, so pivots are multiplied up to this size first


class _Layer(NamedTuple):
    blocks: Floats  # (1, k, k, G): the layer's part of A
    root_start: int  # of its L among the roots' entries
    entries: int
    core: Handle


def integral_for(pattern: Pattern, ZtZ: Floats, blocks: Floats) -> Native:
    """A function of each factor's L (k, k), end to end, and then r (q,). `blocks` (k, k, G) are the layer's."""
    starts = np.cumsum([0, *(piece.width**2 for piece in sorted(pattern.pieces))])
    core: Any = core_for(pattern, ZtZ, starts)
    return Native(integral, _Layer(blocks[None], starts[pattern.layer.factor], starts[-1], core))


def integral(size: int, x_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    table = table_at[0]
    x = carray(x_at, size)
    gradient = carray(gradient_at, size)
    _, k, _, groups = table.blocks.shape
    entries = table.entries
    own = k * groups  # the layer's effects
    m = size - entries - own
    start = np.intp(0)
    root = x[table.root_start : table.root_start + k * k]

    # For each group, solver = (I + L'AL)^-1 L' and inverse = L solver.
    solver = np.empty((1, k, k, groups))
    inverse = np.empty((1, k, k, groups))
    pivots = np.empty((1, k, groups))
    factor_blocks(table.blocks, root.reshape(1, k, k), solver, inverse, pivots)
    value = 0.0
    product = 1.0
    for pivot in pivots.reshape(own):
        product *= pivot
        if not product < _LARGE:
            value -= math.log(product) / 2
            product = 1.0
    value -= math.log(product) / 2

    right = np.zeros(own)  # r, less what the core's effects explain
    add(1.0, x, entries, right, start, own)
    if m:
        # The core takes [roots, inverse, inverse r, its own r], and gives [by roots, forms, coupled, its effects].
        at_layer = entries + k * own
        inner = np.zeros(at_layer + own + m)
        outer = np.zeros(at_layer + own + m)
        add(1.0, x, start, inner, start, entries)
        add(1.0, inverse.reshape(k * own), start, inner, entries, k * own)
        alone = inner[at_layer : at_layer + own]
        multiply_blocks(inverse, right.reshape(1, 1, k, groups), alone.reshape(1, 1, k, groups))
        add(1.0, x, entries + own, inner, at_layer + own, m)
        value += evaluate(table.core, inner, outer)
        add(1.0, outer, start, gradient, start, entries)
        add(-1.0, outer, at_layer, right, start, own)
        add(1.0, outer, at_layer + own, gradient, entries + own, m)
        value += dot(alone, start, x, entries, own) / 2

        # log|M| of the core depends on L through `inverse`. Its gradient is (I - A inverse) forms solver'.
        forms = outer[entries:at_layer].reshape(1, k, k, groups)  # symmetric, so that its rows serve as its columns
        halfway = np.zeros((1, k, k, groups))
        absorbed = np.zeros((1, k, k, groups))
        multiply_blocks(inverse, forms, halfway)
        multiply_blocks(table.blocks, halfway, absorbed)
        for i in range(k):
            for j in range(k):
                for h in range(k):
                    total = dot(forms[0, h, i], start, solver[0, j, h], start, groups)
                    total -= dot(absorbed[0, h, i], start, solver[0, j, h], start, groups)
                    gradient[table.root_start + i * k + j] += total

    spherical = np.zeros(own)
    multiply_blocks(solver, right.reshape(1, 1, k, groups), spherical.reshape(1, 1, k, groups))
    effects = gradient[entries : entries + own]
    for i in range(k):
        for j in range(k):
            add(root[i * k + j], spherical, j * groups, effects, i * groups, groups)
    if not m:
        value += dot(effects, start, right, start, own) / 2

    explained = np.zeros(own)
    multiply_blocks(table.blocks, effects.reshape(1, 1, k, groups), explained.reshape(1, 1, k, groups))
    add(-1.0, explained, start, right, start, own)  # now Z'V^-1 e
    for i in range(k):
        for j in range(k):
            total = dot(right, i * groups, spherical, j * groups, groups)
            total -= dot(table.blocks.reshape(k * own), i * own, solver.reshape(k * own), j * own, own)
            gradient[table.root_start + i * k + j] += total
    value_at[0] = value
    return 0
