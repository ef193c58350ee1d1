"""The loops over rows and blocks that NumPy cannot express, compiled by Numba on first use and cached on disk.

Every array leads with a batch axis B; an input that the whole batch shares has length 1 there.
Stacks of G small blocks keep G last, so that the innermost loop runs over groups and vectorises.

Three idioms recur. `b % len(array)` reads member b of an array, or its only member if it is shared. `np.uintp` marks an
index as not negative, which saves Numba a test in each pass. In the two searches a comparison is added as 0 or 1,
because an `if` there would be mispredicted half the time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.caches import cached

Lists = tuple[Ints, Ints]  # as `pattern.Listing` holds them

_WIDEST_BY_LOOPS = 5  # a wider matrix is multiplied faster by BLAS
_TURNS = 4  # stretches of rows in `sum_products`
_CHUNK = 1024  # groups that `mix_in_place` holds in cache at once
_LONG_ROW = 16  # entries for each one that is sought, from which bisection beats a walk
_TILE = 32  # rows and columns that `mirror_upper` does


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use. Sums may be reordered, but NaN and infinity keep their meaning."""
    return cached(partial(numba.njit, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}), function)


@kernel
def sum_products(codes: Ints, left: Floats, right: Floats, weights: Floats | None, out: Floats) -> None:
    """out (B, c, k, G) += the sums by `codes` (n,) of left (k, n) times right (B, c, n) times any weights (B, n).

    In sorted data each addition would wait for the one before, so stretches of rows that lie far apart take turns.
    """

    def add(b: int, shared: int, j: int, i: int, row: np.uintp) -> None:
        product = left[i, row] * right[shared, j, row]
        out[b, j, i, np.uintp(codes[row])] += product if weights is None else product * weights[b, row]

    stretch = codes.size // _TURNS
    for b in range(out.shape[0]):
        shared = b % right.shape[0]
        for j in range(out.shape[1]):
            for i in range(out.shape[2]):
                for first in range(stretch):
                    for turn in range(_TURNS):
                        add(b, shared, j, i, np.uintp(first + turn * stretch))
                for row in range(_TURNS * stretch, codes.size):
                    add(b, shared, j, i, np.uintp(row))


@kernel
def put(places: Ints, values: Floats, out: Floats) -> None:
    """out[:, places] = values (B, N), in a third of NumPy's time."""
    for b in range(len(out)):
        for e in range(len(places)):
            out[b, np.uintp(places[e])] = values[b, e]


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
        b_blocks = b % blocks.shape[0]
        b_vectors = b % vectors.shape[0]
        for c in range(out.shape[1]):
            for i in range(out.shape[2]):
                for j in range(out.shape[2]):
                    for g in range(out.shape[3]):
                        out[b, c, i, g] += blocks[b_blocks, i, j, g] * vectors[b_vectors, c, j, g]


@kernel
def _mix(matrix: Floats, source: Floats, target: Floats) -> None:
    """target (k, N) = matrix (k, k) times source (k, N)."""
    if len(matrix) > _WIDEST_BY_LOOPS:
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
    """right (k, k, G) becomes (I + blocks)^-1 right, and `pivots` (k, G) those of LDL'. `blocks` is overwritten.

    This is Gauss-Jordan elimination, of all groups at once. A positive definite matrix needs no exchange of rows.
    """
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
    """Factorise I + Lambda'A Lambda, for `blocks` A (B, k, k, G) and `root` Lambda (B, k, k).

    Fills `pivots` (B, k, G), solver = (I + Lambda'A Lambda)^-1 Lambda' (B, k, k, G) and inverse = Lambda solver.
    """
    k, groups = pivots.shape[1:]
    transposed = np.empty((k, k))
    scaled = np.empty((k, k, groups))
    for b in range(len(solver)):
        for i in range(k):
            for j in range(k):
                transposed[i, j] = root[b, j, i]
                for g in range(groups):
                    solver[b, i, j, g] = root[b, j, i]
        half = inverse[b]  # holds Lambda'A until the last line
        _mix(transposed, blocks[b % len(blocks)].reshape(k, k * groups), half.reshape(k, k * groups))
        for i in range(k):
            _mix(transposed, half[i], scaled[i])
        _solve_blocks(scaled, solver[b], pivots[b])
        _mix(root[b], solver[b].reshape(k, k * groups), half.reshape(k, k * groups))


@kernel
def finish_solve(
    root: Floats, dual: Floats, solver: Floats | None, start: int, end: int, right: Floats, out: Floats
) -> None:
    """Fill out (2, B, c, q) with b = root u and alpha = dual u, for the factor with effects `start` to `end`.

    The spherical effects u are `solver` (B, k, k, G) times `right` (B, c, q), or without a solver `right` itself.
    """
    k = root.shape[1]
    groups = (end - start) // k
    solved = np.empty((k, groups))
    for b in range(out.shape[1]):
        shared = b % len(root)
        for c in range(out.shape[2]):
            u = right[b % len(right), c, start:end].reshape(k, groups)
            if solver is not None:
                for i in range(k):
                    for g in range(groups):
                        solved[i, g] = solver[shared, i, 0, g] * u[0, g]
                    for j in range(1, k):
                        for g in range(groups):
                            solved[i, g] += solver[shared, i, j, g] * u[j, g]
                u = solved
            _mix(root[shared], u, out[0, b, c, start:end].reshape(k, groups))
            _mix(dual[shared], u, out[1, b, c, start:end].reshape(k, groups))


@kernel
def mix_in_place(matrix: Floats, vectors: Floats, start: int, groups: int) -> None:
    """Multiply by `matrix` (B, k, k) the (k, groups) stretch that begins at `start` in each of `vectors` (B, c, N)."""
    k = matrix.shape[1]
    chunk = min(groups, _CHUNK)
    held = np.empty((k, chunk))
    for b in range(len(vectors)):
        weights = matrix[b % len(matrix)]
        rows = vectors[b]
        for c in range(len(rows)):
            for first in range(start, start + groups, chunk):
                count = min(chunk, start + groups - first)
                for j in range(k):
                    for g in range(np.uintp(count)):
                        held[j, g] = rows[c, np.uintp(first + j * groups) + g]
                for i in range(k):
                    at = np.uintp(first + i * groups)
                    for g in range(np.uintp(count)):
                        rows[c, at + g] = weights[i, 0] * held[0, g]
                    for j in range(1, k):
                        for g in range(np.uintp(count)):
                            rows[c, at + g] += weights[i, j] * held[j, g]


@kernel
def mirror_upper(matrix: Floats) -> None:
    """Copy the upper triangle to the lower, in tiles that stay in cache."""
    size = len(matrix)
    for top in range(0, size, _TILE):
        for left in range(0, top + 1, _TILE):
            for i in range(top, min(top + _TILE, size)):
                for j in range(left, min(left + _TILE, i)):
                    matrix[i, j] = matrix[j, i]


@kernel
def _bisect(listed: Ints, low: int, count: int, wanted: int) -> int:
    """Where `wanted` is among the `count` ascending numbers from `low` on."""
    while count > 1:
        half = count // 2
        low += half * (listed[np.uintp(low + half)] <= wanted)
        count -= half
    return low


@kernel
def find_listed(starts: Ints, listed: Ints, rows: Ints, wanted: Ints, out: Ints) -> None:
    """Where each of `wanted` is in its row's ascending stretch of `listed`."""
    for e in range(len(out)):
        out[e] = _bisect(listed, starts[rows[e]], starts[rows[e] + 1] - starts[rows[e]], wanted[e])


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
    """Where the core stores its entries (effects[first], effects[e]), for e from `first` up to `end`.

    A dense core has them at the returned offset plus effects[e]. For a sparse core, found[e] is set to the place.
    """
    if upper is None:
        return effects[first] * m
    starts, listed = upper
    cursor = starts[effects[first]]
    row_end = starts[effects[first] + 1]
    if row_end - cursor > _LONG_ROW * (end - first):  # a hub's
        for e in range(first, end):
            cursor = _bisect(listed, cursor, row_end - cursor, effects[e])
            found[e] = cursor
        return 0
    e = first
    while e < end:  # walk along the row, and move on to the next effect at each match
        found[np.uintp(e)] = cursor
        e += listed[np.uintp(cursor)] == effects[np.uintp(e)]
        cursor += 1
    return 0


@kernel
def subtract_outer(
    visits: Ints, effects: Ints, coupling: Floats, inverse: Floats, m: int, upper: Lists | None, core: Floats
) -> None:
    """core (B, stored) -= coupling' inverse coupling, for a coupling (B, k, entries). See `Pattern.visits`."""
    places = effects if upper is None else np.empty_like(effects)
    for visit in range(len(visits)):
        first = visits[visit, 0]
        end = visits[visit, 1]
        g = visits[visit, 2]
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
        first = visits[visit, 0]
        end = visits[visit, 1]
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
                    total = 0.0
                    weight = inverse[b, i, j, g]
                    for e in range(np.uintp(starts[g]), np.uintp(starts[g + 1])):
                        total += product[b, i, e] * coupling[b, j, e]
                        out[b, i, e] -= weight * product[b, j, e]
                    forms[b, i, j, g] = total
