"""The loops that NumPy cannot express, compiled by Numba on first use and cached on disk.

Every array leads with a batch axis B; an input that the whole batch shares has length 1 there.
Stacks of G small blocks keep G last, so that the innermost loop runs over groups and vectorises.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics.caches import cached


def kernel(function: Callable[..., Any]) -> Any:
    return cached(partial(numba.njit, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}), function)


@kernel
def sum_products(codes: Ints, left: Floats, right: Floats, out: Floats) -> None:
    """out (B, c, k, G) += the sums by `codes` (n,) of left (B, k, n) times right (B, c, n)."""
    for b in range(out.shape[0]):
        b_left, b_right = b % left.shape[0], b % right.shape[0]
        for j in range(out.shape[1]):
            for i in range(out.shape[2]):
                for row in range(codes.size):
                    out[b, j, i, np.uintp(codes[row])] += left[b_left, i, row] * right[b_right, j, row]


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
def solve_blocks(blocks: Floats, right: Floats) -> None:
    """right (B, k, k, G) becomes (I + blocks)^-1 right. The diagonals of `blocks` become the LDL' pivots."""
    k, groups = blocks.shape[2], blocks.shape[3]
    for b in range(blocks.shape[0]):
        for p in range(k):
            for g in range(groups):
                blocks[b, p, p, g] += 1.0
            for j in range(k):
                for g in range(groups):
                    right[b, p, j, g] /= blocks[b, p, p, g]
                if j > p:
                    for g in range(groups):
                        blocks[b, p, j, g] /= blocks[b, p, p, g]
                for i in range(k):
                    if i != p:
                        for g in range(groups):
                            right[b, i, j, g] -= blocks[b, i, p, g] * right[b, p, j, g]
                        if j > p:
                            for g in range(groups):
                                blocks[b, i, j, g] -= blocks[b, i, p, g] * blocks[b, p, j, g]


@kernel
def mix_in_place(matrix: Floats, vectors: Floats, start: int, groups: int) -> None:
    """Multiply by `matrix` (k, k) the (k, groups) stretch of each row of `vectors` that begins at `start`."""
    k, chunk = len(matrix), 1024
    held = np.empty((k, chunk))
    for row in range(len(vectors)):
        for first in range(0, groups, chunk):
            count = min(chunk, groups - first)
            for j in range(k):
                source = vectors[row, start + j * groups + first :]
                for g in range(count):
                    held[j, g] = source[g]
                    source[g] = 0.0
            for i in range(k):
                target = vectors[row, start + i * groups + first :]
                for j in range(k):
                    for g in range(count):
                        target[g] += matrix[i, j] * held[j, g]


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
def push(starts: Ints, rows: Ints, coupling: Floats, source: Floats, out: Floats) -> None:
    """out (B, c, q) += coupling (B, k, entries) times source (B, c, k, G)."""
    for b in range(out.shape[0]):
        shared = b % coupling.shape[0]
        for c in range(out.shape[1]):
            for i in range(source.shape[2]):
                for g in range(source.shape[3]):
                    weight = source[b, c, i, g]
                    for e in range(np.uintp(starts[g]), np.uintp(starts[g + 1])):
                        out[b, c, np.uintp(rows[e])] += coupling[shared, i, e] * weight


@kernel
def pull(starts: Ints, rows: Ints, coupling: Floats, source: Floats, out: Floats) -> None:
    """The transpose of `push`: out (B, c, k, G) = coupling' source (B, c, q)."""
    for b in range(out.shape[0]):
        shared = b % coupling.shape[0]
        for c in range(out.shape[1]):
            for i in range(out.shape[2]):
                for g in range(out.shape[3]):
                    total = 0.0
                    for e in range(np.uintp(starts[g]), np.uintp(starts[g + 1])):
                        total += coupling[shared, i, e] * source[b, c, np.uintp(rows[e])]
                    out[b, c, i, g] = total


@kernel
def _locate(wanted: Ints, directory: Ints, all_rows: Ints, found: Ints) -> tuple[Ints, int]:
    """Where the entries (wanted[e], wanted[0]) are stored: at array[e] + base. See `Pattern.directory`."""
    column = wanted[0]
    block_end, block_base, cursor = directory[column, 0], directory[column, 1], directory[column, 2]
    if wanted[-1] < block_end:
        return wanted, block_base
    for e in range(wanted.size):
        if wanted[e] < block_end:
            found[e] = block_base + wanted[e]
        else:
            while all_rows[cursor] != wanted[e]:
                cursor += 1
            found[e] = directory[column, 3] + cursor
    return found, 0


@kernel
def subtract_outer(
    starts: Ints, rows: Ints, left: Floats, right: Floats, directory: Ints, all_rows: Ints, values: Floats
) -> None:
    """values (B, stored) -= left' right, group by group, for two couplings (B, k, entries)."""
    found = np.empty(len(directory), np.intp)
    for g in range(starts.size - 1):
        end = starts[g + 1]
        for first in range(starts[g], end):
            places, base = _locate(rows[first:end], directory, all_rows, found)
            for b in range(len(values)):
                for i in range(left.shape[1]):
                    weight, source = left[b, i, first], right[b, i, first:end]
                    for e in range(source.size):
                        values[b, np.uintp(base + places[e])] -= weight * source[e]


@kernel
def times_selected(
    starts: Ints, rows: Ints, coupling: Floats, directory: Ints, all_rows: Ints, values: Floats, out: Floats
) -> None:
    """out (B, k, entries) += coupling times the symmetric matrix `values`, within each group's rows."""
    found = np.empty(len(directory), np.intp)
    for g in range(starts.size - 1):
        end = starts[g + 1]
        for first in range(starts[g], end):
            places, base = _locate(rows[first:end], directory, all_rows, found)
            for b in range(len(values)):
                for i in range(coupling.shape[1]):
                    source, target = coupling[b, i, first:end], out[b, i, first:end]
                    weight = source[0]
                    total = weight * values[b, base + places[0]]
                    for e in range(1, source.size):
                        entry = values[b, np.uintp(base + places[e])]
                        total += entry * source[e]
                        target[e] += entry * weight
                    target[0] += total


@kernel
def independent_set(starts: Ints, neighbours: Ints, candidates: Ints, blocked: Bools) -> None:
    """Go through `candidates` in order; each that is not yet blocked blocks its neighbours."""
    for node in candidates:
        if not blocked[node]:
            for e in range(starts[node], starts[node + 1]):
                blocked[neighbours[e]] = True
            blocked[node] = False
