"""The loops over rows and blocks that NumPy cannot express, compiled by Numba on first use and cached on disk.

Every array leads with a batch axis B; an input that the whole batch shares has length 1 there.
Stacks of G small blocks keep G last, so that the innermost loop runs over groups and vectorises.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.caches import cached

Lists = tuple[Ints, Ints]  # as `pattern.Listing` holds them


def kernel(function: Callable[..., Any]) -> Any:
    return cached(partial(numba.njit, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}), function)


@kernel
def sum_products(codes: Ints, left: Floats, right: Floats, weights: Floats | None, out: Floats) -> None:
    """out (B, c, k, G) += the sums by `codes` (n,) of left (k, n) times right (B, c, n) times any weights (B, n)."""
    for b in range(out.shape[0]):
        shared = b % right.shape[0]
        for j in range(out.shape[1]):
            for i in range(out.shape[2]):
                for row in range(codes.size):
                    product = left[i, row] * right[shared, j, row]
                    out[b, j, i, np.uintp(codes[row])] += product if weights is None else product * weights[b, row]


@kernel
def logit_rows(y: Floats, eta: Floats, weights: Floats, odds: Floats, log_total: Floats, out: Floats) -> None:
    """out (4, B, n): log-likelihood, score, information and its slope, from odds = exp(-|eta|) and log(1 + odds)."""
    for b in range(len(eta)):
        for row in range(len(weights)):
            likelier = 1 / (1 + odds[b, row])
            lean, information = np.copysign(likelier - 0.5, eta[b, row]), weights[row] * odds[b, row] * likelier**2
            out[0, b, row] = weights[row] * ((y[b, row] - (eta[b, row] > 0)) * eta[b, row] - log_total[b, row])
            out[1, b, row] = weights[row] * ((y[b, row] - 0.5) - lean)
            out[2, b, row], out[3, b, row] = information, -2 * lean * information


@kernel
def add_effects(codes: Ints, columns: Floats, effects: Floats, out: Floats) -> None:
    """out (B, n) += each row's columns (k, n) times the effects (B, k, G) of its group."""
    for b in range(out.shape[0]):
        for i in range(columns.shape[0]):
            for row in range(codes.size):
                out[b, row] += columns[i, row] * effects[b, i, np.uintp(codes[row])]


@kernel
def multiply_blocks(blocks: Floats, vectors: Floats, out: Floats) -> None:
    """out (B, c, k, G) += blocks (B, k, k, G) times each of the c vectors (B, c, k, G)."""
    for b in range(out.shape[0]):
        b_blocks, b_vectors = b % blocks.shape[0], b % vectors.shape[0]
        for c in range(out.shape[1]):
            for i in range(out.shape[2]):
                for j in range(out.shape[2]):
                    for g in range(out.shape[3]):
                        out[b, c, i, g] += blocks[b_blocks, i, j, g] * vectors[b_vectors, c, j, g]


@kernel
def _mix(matrix: Floats, source: Floats, target: Floats) -> None:
    """target (k, N) = matrix (k, k) times source (k, N)."""
    if len(matrix) > 5:
        np.dot(matrix, source, target)
        return
    for i in range(len(matrix)):
        weight = matrix[i, 0]
        for g in range(source.shape[1]):
            target[i, g] = weight * source[0, g]
        for j in range(1, len(matrix)):
            weight = matrix[i, j]
            for g in range(source.shape[1]):
                target[i, g] += weight * source[j, g]


@kernel
def _solve_blocks(blocks: Floats, right: Floats, pivots: Floats) -> None:
    """right (k, k, G) becomes (I + blocks)^-1 right, and `pivots` (k, G) those of LDL'. `blocks` is overwritten."""
    k, groups = pivots.shape
    for p in range(k):
        for g in range(groups):
            pivots[p, g] = blocks[p, p, g] + 1.0
        for j in range(k):
            for g in range(groups):
                right[p, j, g] /= pivots[p, g]
            if j > p:
                for g in range(groups):
                    blocks[p, j, g] /= pivots[p, g]
            for i in range(k):
                if i != p:
                    for g in range(groups):
                        right[i, j, g] -= blocks[i, p, g] * right[p, j, g]
                    if j > p:
                        for g in range(groups):
                            blocks[i, j, g] -= blocks[i, p, g] * blocks[p, j, g]


@kernel
def factor_blocks(blocks: Floats, root: Floats, solver: Floats, inverse: Floats, pivots: Floats) -> None:
    """For blocks A (B, k, k, G) and root L (B, k, k): solver = (I + L'AL)^-1 L', and inverse = L solver."""
    k, groups = pivots.shape[1:]
    transposed, scaled = np.empty((k, k)), np.empty((k, k, groups))
    for b in range(len(solver)):
        for i in range(k):
            for j in range(k):
                transposed[i, j] = root[b, j, i]
                for g in range(groups):
                    solver[b, i, j, g] = root[b, j, i]
        half = inverse[b]  # free until the end
        _mix(transposed, blocks[b % len(blocks)].reshape(k, k * groups), half.reshape(k, k * groups))
        for i in range(k):
            _mix(transposed, half[i], scaled[i])
        _solve_blocks(scaled, solver[b], pivots[b])
        _mix(root[b], solver[b].reshape(k, k * groups), half.reshape(k, k * groups))


@kernel
def finish_solve(
    root: Floats, dual: Floats, solver: Floats | None, start: int, end: int, right: Floats, out: Floats
) -> None:
    """Between `start` and `end`, out (2, B, c, q) gets `root` and `dual` (B, k, k) times any solver times `right`."""
    k = root.shape[1]
    groups = (end - start) // k
    solved = np.empty((k, groups))
    for b in range(out.shape[1]):
        shared = b % len(root)
        for c in range(out.shape[2]):
            own = right[b % len(right), c, start:end].reshape(k, groups)
            if solver is not None:
                for i in range(k):
                    for g in range(groups):
                        solved[i, g] = solver[shared, i, 0, g] * own[0, g]
                    for j in range(1, k):
                        for g in range(groups):
                            solved[i, g] += solver[shared, i, j, g] * own[j, g]
                own = solved
            _mix(root[shared], own, out[0, b, c, start:end].reshape(k, groups))
            _mix(dual[shared], own, out[1, b, c, start:end].reshape(k, groups))


@kernel
def mix_in_place(matrix: Floats, vectors: Floats, start: int, groups: int) -> None:
    """Multiply by `matrix` (B, k, k) the (k, groups) stretch that begins at `start` in each of `vectors` (B, c, N)."""
    k, chunk = matrix.shape[1], min(groups, 1024)
    held = np.empty((k, chunk))
    for b in range(len(vectors)):
        own, rows = matrix[b % len(matrix)], vectors[b]
        for c in range(len(rows)):
            for first in range(start, start + groups, chunk):
                count = min(chunk, start + groups - first)
                for j in range(k):
                    for g in range(np.uintp(count)):
                        held[j, g] = rows[c, np.uintp(first + j * groups) + g]
                for i in range(k):
                    at = np.uintp(first + i * groups)
                    for g in range(np.uintp(count)):
                        rows[c, at + g] = own[i, 0] * held[0, g]
                    for j in range(1, k):
                        for g in range(np.uintp(count)):
                            rows[c, at + g] += own[i, j] * held[j, g]


@kernel
def mirror_upper(matrix: Floats) -> None:
    """Copy the upper triangle to the lower, in tiles that stay in cache."""
    size, tile = len(matrix), 32
    for top in range(0, size, tile):
        for left in range(0, top + 1, tile):
            for i in range(top, min(top + tile, size)):
                for j in range(left, min(left + tile, i)):
                    matrix[i, j] = matrix[j, i]


@kernel
def find_listed(starts: Ints, listed: Ints, rows: Ints, wanted: Ints, out: Ints) -> None:
    """Where each of `wanted` is in its row's ascending stretch of `listed`, by bisection."""
    for e in range(len(out)):
        low, count = starts[rows[e]], starts[rows[e] + 1] - starts[rows[e]]
        while count > 1:
            half = count // 2
            low += half * (listed[low + half] <= wanted[e])
            count -= half
        out[e] = low


@kernel
def push(starts: Ints, effects: Ints, coupling: Floats, source: Floats, out: Floats) -> None:
    """out (B, c, m) += coupling' (B, k, entries) times source (B, c, k, G)."""
    for b in range(out.shape[0]):
        shared = b % coupling.shape[0]
        for c in range(out.shape[1]):
            for i in range(source.shape[2]):
                for g in range(source.shape[3]):
                    weight = source[b, c, i, g]
                    for e in range(np.uintp(starts[g]), np.uintp(starts[g + 1])):
                        out[b, c, np.uintp(effects[e])] += coupling[shared, i, e] * weight


@kernel
def pull(starts: Ints, effects: Ints, coupling: Floats, source: Floats, out: Floats) -> None:
    """The transpose of `push`: out (B, c, k, G) = coupling times source (B, c, m)."""
    for b in range(out.shape[0]):
        shared = b % coupling.shape[0]
        for c in range(out.shape[1]):
            for i in range(out.shape[2]):
                for g in range(out.shape[3]):
                    total = 0.0
                    for e in range(np.uintp(starts[g]), np.uintp(starts[g + 1])):
                        total += coupling[shared, i, e] * source[b, c, np.uintp(effects[e])]
                    out[b, c, i, g] = total


@kernel
def _locate(effects: Ints, first: int, end: int, m: int, upper: Lists | None, found: Ints) -> int:
    """Entry (effects[first], effects[e]) is at the result plus effects[e], or in a sparse core at found[e]."""
    if upper is None:
        return effects[first] * m
    cursor = upper[0][effects[first]]
    while first < end:  # a merge with no branch to mispredict
        found[np.uintp(first)] = cursor
        first += upper[1][np.uintp(cursor)] == effects[np.uintp(first)]
        cursor += 1
    return 0


@kernel
def subtract_outer(
    visits: Ints, effects: Ints, coupling: Floats, inverse: Floats, m: int, upper: Lists | None, core: Floats
) -> None:
    """core (B, stored) -= coupling' inverse coupling, for a coupling (B, k, entries). See `Pattern.visits`."""
    places = effects if upper is None else np.empty_like(effects)
    for visit in range(len(visits)):
        first, end, g = visits[visit, 0], visits[visit, 1], visits[visit, 2]
        base = np.uintp(_locate(effects, first, end, m, upper, places))
        for b in range(len(core)):
            for i in range(coupling.shape[1]):
                weight = 0.0
                for j in range(coupling.shape[1]):
                    weight += inverse[b, i, j, g] * coupling[b, j, first]
                for e in range(np.uintp(first), np.uintp(end)):
                    core[b, base + np.uintp(places[e])] -= weight * coupling[b, i, e]


@kernel
def times_selected(
    visits: Ints, effects: Ints, coupling: Floats, m: int, upper: Lists | None, core: Floats, out: Floats
) -> None:
    """out (B, k, entries) += coupling times the symmetric `core` (B, stored), within each group's effects."""
    places = effects if upper is None else np.empty_like(effects)
    for visit in range(len(visits)):
        first, end = visits[visit, 0], visits[visit, 1]
        base = np.uintp(_locate(effects, first, end, m, upper, places))
        for b in range(len(core)):
            for i in range(coupling.shape[1]):
                weight = coupling[b, i, first]
                total = weight * core[b, base + np.uintp(places[first])]
                for e in range(np.uintp(first + 1), np.uintp(end)):
                    entry = core[b, base + np.uintp(places[e])]
                    total += entry * coupling[b, i, e]
                    out[b, i, e] += entry * weight
                out[b, i, first] += total


@kernel
def close_groups(starts: Ints, coupling: Floats, product: Floats, inverse: Floats, out: Floats, forms: Floats) -> None:
    """Group by group: out (B, k, entries) -= inverse product, and forms (B, k, k, G) = product coupling'."""
    for b in range(len(out)):
        for i in range(out.shape[1]):
            for j in range(out.shape[1]):
                for g in range(starts.size - 1):
                    total, weight = 0.0, inverse[b, i, j, g]
                    for e in range(np.uintp(starts[g]), np.uintp(starts[g + 1])):
                        total += product[b, i, e] * coupling[b, j, e]
                        out[b, i, e] -= weight * product[b, j, e]
                    forms[b, i, j, g] = total
