"""Group effects that are sampled: their prior density, and the change of variables that `centring` describes.

Each function here takes the population parameters, the roots' entries and then the sampled variables, of which the
first q stand for the effects. It hands the same vector to the next step, with the effects b in their place. All
factors' effects lie end to end, each as (k, G). The kernels hold a small matrix for each group as (rows, columns, G).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.density.native import Handle, add, dot, evaluate
from lmerpy.numerics.kernels import kernel

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_SMALL = 1e-100  # logarithms are dear, so factors are multiplied down to this size first


class Factors(NamedTuple):
    shapes: Ints  # (factors, 2): k and G
    information: Floats  # each factor's A (k, k, G), end to end
    scores: Floats  # (p + 1, q): r is the last row less beta times the others
    first_entry: int  # of the roots, in the vector
    first_effect: int
    likelihood: Handle  # without one, `standardised` gives the effects in place of its gradient


@kernel
def _times(left: Floats, left_transposed: bool, right: Floats) -> Floats:
    """Group by group, a square `left` or its transpose times `right`."""
    out = np.zeros(right.shape)
    for i in range(right.shape[0]):
        for m in range(right.shape[0]):
            row = m if left_transposed else i
            column = i if left_transposed else m
            for j in range(right.shape[1]):
                for g in range(right.shape[2]):
                    out[i, j, g] += left[row, column, g] * right[m, j, g]
    return out


@kernel
def _inverse_factor(rest: Floats) -> Floats:
    """R^-1 for each group, where RR' = I + rest. The lower triangle of `rest` is overwritten."""
    k, _, groups = rest.shape
    inverse = np.zeros(rest.shape)
    for j in range(k):
        for g in range(groups):
            inverse[j, j, g] = 1 / math.sqrt(1 + rest[j, j, g])
        for m in range(j):
            for g in range(groups):
                inverse[j, m, g] *= inverse[j, j, g]
        for i in range(j + 1, k):
            for g in range(groups):
                rest[i, j, g] *= inverse[j, j, g]
            for m in range(j + 1):
                for g in range(groups):
                    inverse[i, m, g] -= rest[i, j, g] * inverse[j, m, g]
            for m in range(j + 1, i + 1):
                for g in range(groups):
                    rest[i, m, g] -= rest[i, j, g] * rest[m, j, g]
    return inverse


def standardised(size: int, x_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    """From z, the effects are b = Lu with u = R^-T (R^-1 L'r + z). The step back through R is Murray's (2016,
    arXiv:1602.07527)."""
    table = table_at[0]
    x = carray(x_at, size)
    gradient = carray(gradient_at, size)
    p = len(table.scores) - 1
    q = table.scores.shape[1]
    start = np.intp(0)
    plain = np.bool_(False)
    transposed = np.bool_(True)

    scores = np.zeros(q)
    for j in range(p + 1):
        add(-x[j] if j < p else 1.0, table.scores[j], start, scores, start, q)
    inner = np.zeros(size)
    add(1.0, x, start, inner, start, size)

    # What the way back needs, for all factors end to end.
    kept_roots = np.empty(len(table.information))
    kept_inverses = np.zeros(len(table.information))
    kept_centres = np.zeros(q)
    kept_spherical = np.zeros(q)
    value = -q * _LOG_ROOT_TWO_PI
    at = at_blocks = start
    at_root = table.first_entry
    for factor in range(len(table.shapes)):
        k = table.shapes[factor, 0]
        groups = table.shapes[factor, 1]
        count = k * groups
        for entry in range(k * k):
            for g in range(groups):
                kept_roots[at_blocks + entry * groups + g] = x[at_root + entry]
        L = kept_roots[at_blocks : at_blocks + k * count].reshape(k, k, groups)
        A = table.information[at_blocks : at_blocks + k * count].reshape(k, k, groups)
        inverse = _inverse_factor(_times(L, transposed, _times(A, plain, L)))
        centre = _times(inverse, plain, _times(L, transposed, scores[at : at + count].reshape(k, 1, groups)))
        add(1.0, centre.reshape(count), start, kept_centres, at, count)
        add(1.0, x, table.first_effect + at, centre.reshape(count), start, count)
        u = _times(inverse, transposed, centre)
        b = _times(L, plain, u).reshape(count)
        for i in range(count):
            inner[table.first_effect + at + i] = b[i]
        add(1.0, u.reshape(count), start, kept_spherical, at, count)
        add(1.0, inverse.reshape(k * count), start, kept_inverses, at_blocks, k * count)

        product = 1.0  # of the Jacobian
        for i in range(k):
            for g in range(groups):
                product *= inverse[i, i, g]
                if not product > _SMALL:
                    value += math.log(product)
                    product = 1.0
        value += math.log(product)
        at += count
        at_root += k * k
        at_blocks += k * count
    value -= dot(kept_spherical, start, kept_spherical, start, q) / 2

    if not table.likelihood.function:
        add(1.0, inner, start, gradient, start, size)
        value_at[0] = value
        return 0
    value_at[0] = value + evaluate(table.likelihood, inner, gradient)

    by_scores = np.zeros(q)
    at = at_blocks = start
    at_root = table.first_entry
    for factor in range(len(table.shapes)):
        k = table.shapes[factor, 0]
        groups = table.shapes[factor, 1]
        count = k * groups
        first = table.first_effect + at
        L = kept_roots[at_blocks : at_blocks + k * count].reshape(k, k, groups)
        A = table.information[at_blocks : at_blocks + k * count].reshape(k, k, groups)
        inverse = kept_inverses[at_blocks : at_blocks + k * count].reshape(k, k, groups)
        by_u = _times(L, transposed, gradient[first : first + count].reshape(k, 1, groups))
        add(-1.0, kept_spherical, at, by_u.reshape(count), start, count)
        by_z = _times(inverse, plain, by_u)
        by_right = _times(inverse, transposed, by_z)  # the gradient in L'r
        add(1.0, _times(L, plain, by_right).reshape(count), start, by_scores, at, count)

        middle = np.empty((k, k, groups))  # minus twice the gradient in M, between R' and R
        for i in range(k):
            for j in range(i + 1):
                for g in range(groups):
                    shifted = kept_centres[at + i * groups + g] + x[first + i * groups + g]
                    term = by_z[i, 0, g] * kept_centres[at + j * groups + g] + by_z[j, 0, g] * shifted + (i == j)
                    middle[i, j, g] = middle[j, i, g] = term
        # R^-T middle R^-1 is symmetric, and so is the transpose of (R^-T middle)', premultiplied by R^-T.
        halfway = _times(inverse, transposed, middle)
        for i in range(k):
            for j in range(k):
                for g in range(groups):
                    middle[i, j, g] = halfway[j, i, g]
        through_M = _times(A, plain, _times(L, plain, _times(inverse, transposed, middle)))
        for i in range(k):
            for j in range(k):
                total = dot(gradient, first + i * groups, kept_spherical, at + j * groups, groups)
                total += dot(scores, at + i * groups, by_right.reshape(count), j * groups, groups)
                for g in range(groups):
                    total -= through_M[i, j, g]
                gradient[at_root + i * k + j] += total
        for i in range(k):
            for g in range(groups):
                gradient[first + i * groups + g] = by_z[i, 0, g]
        at += count
        at_root += k * k
        at_blocks += k * count
    for j in range(p):
        gradient[j] -= dot(table.scores[j], start, by_scores, start, q)
    return 0


def centred(size: int, x_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    """The effects are sampled as they are."""
    table = table_at[0]
    x = carray(x_at, size)
    gradient = carray(gradient_at, size)
    start = np.intp(0)
    value = evaluate(table.likelihood, x, gradient) if table.likelihood.function else 0.0
    at = table.first_effect
    at_root = table.first_entry
    for factor in range(len(table.shapes)):
        k = table.shapes[factor, 0]
        groups = table.shapes[factor, 1]
        L = x[at_root : at_root + k * k].reshape(k, k)

        # With LL' = RR' for a triangular R, as L itself need not be.
        R = np.zeros((k, k))
        for i in range(k):
            for j in range(i + 1):
                rest = dot(L[i], start, L[j], start, k) - dot(R[i], start, R[j], start, j)
                R[i, j] = math.sqrt(rest) if i == j else rest / R[j, j]
            value -= groups * (math.log(R[i, i]) + _LOG_ROOT_TWO_PI)

        # Solve LL' [alpha, dual] = [b, L].
        width = groups + k
        solved = np.zeros((k, width))
        for i in range(k):
            add(1 / R[i, i], x, at + i * groups, solved[i], start, groups)
            add(1 / R[i, i], L[i], start, solved[i], groups, k)
            for j in range(i):
                add(-R[i, j] / R[i, i], solved[j], start, solved[i], start, width)
            value -= dot(solved[i], start, solved[i], start, groups) / 2
        for i in range(k - 1, -1, -1):
            for j in range(i + 1, k):
                add(-R[j, i], solved[j], start, solved[i], start, width)
            for column in range(width):
                solved[i, column] /= R[i, i]

        for i in range(k):
            add(-1.0, solved[i], start, gradient, at + i * groups, groups)
            add(-1.0 * groups, solved[i], groups, gradient, at_root + i * k, k)
            for j in range(k):
                add(dot(solved[i], start, solved[j], start, groups), L[j], start, gradient, at_root + i * k, k)
        at += k * groups
        at_root += k * k
    value_at[0] = value
    return 0
