"""The part of `integral` for the groupings beyond the largest, whose m effects are the core.

B couples the layer to the core, and D is the layer's `inverse`. Eliminating the layer leaves S = A - B'DB of the core's
Z'Z, and w = r - B'D r_layer of its Z'e. With M = I + L'SL and C = L M^-1 L', the value is (w'Cw - log|M|) / 2.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from numba.extending import get_cython_function_address

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.density.native import Native, add, call_address, dot
from lmerpy.numerics.kernels import kernel, mirror_upper, subtract_outer, times_selected
from lmerpy.numerics.ordering import Supernodes
from lmerpy.numerics.pattern import Listing, Pattern
from lmerpy.numerics.supernodal import backward_sweep, factorise_panels, forward_sweep, invert_panels

_LOWER = ord("L")  # LAPACK reads by columns, so this is the upper triangle


class _Blocks(NamedTuple):
    """The N entries of the blocks of S that join two groups, (k, h, E) for each pair of factors, end to end."""

    stored: Ints  # (N,): their places in S
    planned: Ints  # (N,): and in M
    rows: Ints  # (N,): their effects
    columns: Ints
    shares: Floats  # (N,): a half for blocks on the diagonal, and else 1
    products: Ints  # (T, 5): an entry (i, j) of a pair's blocks, an entry (a, b), E, and where L[i, a] and L[j, b] are


class _Core(NamedTuple):
    ZtZ: Floats  # (stored,)
    coupling: Floats  # (1, k, entries): B
    links: Listing  # of the layer's groups
    visits: Ints  # as `Pattern.visits`; none if each group is joined to the whole core
    upper: Listing | None
    blocks: _Blocks
    mixes: Ints  # (T, 4): where an effect i of a factor starts, where an effect a does, G, and where L[i, a] is
    diagonal: Ints  # (m,): in M
    ranks: Ints  # (m,): in the order of elimination
    nodes: Supernodes | None
    size: int  # of M
    entries: int  # of the roots
    lapack: Ints  # the addresses of dpotrf, dpotrs and dpotri


def core_for(pattern: Pattern, ZtZ: Floats, root_starts: Ints) -> Native:
    """`root_starts` say where each factor's L is among the roots' entries. The core may be empty."""
    m = pattern.m
    groups = pattern.layer.groups
    mixes = []
    for piece in pattern.core:
        start = piece.start - pattern.core_start
        for i, a in np.ndindex(piece.width, piece.width):
            at_root = root_starts[piece.factor] + i * piece.width + a
            mixes.append((start + i * piece.groups, start + a * piece.groups, piece.groups, at_root))
    routines = ("dpotrf", "dpotrs", "dpotri")
    table = _Core(
        ZtZ=ZtZ[0, : pattern.core_size],
        coupling=pattern.coupling(ZtZ),
        links=pattern.links or Listing(np.arange(groups + 1) * m, np.tile(np.arange(m), groups)),
        visits=pattern.visits if pattern.links else np.zeros((0, 3), np.intp),
        upper=pattern.upper,
        blocks=_blocks_of(pattern, root_starts),
        mixes=np.array(mixes, dtype=np.intp).reshape(-1, 4),
        diagonal=pattern.core_diagonal if pattern.plan else np.arange(m) * (m + 1),
        ranks=pattern.plan.ranks if pattern.plan else np.arange(m),
        nodes=pattern.plan.supernodes if pattern.plan else None,
        size=pattern.plan.size if pattern.plan else m * m,
        entries=root_starts[-1],
        lapack=np.array([get_cython_function_address("scipy.linalg.cython_lapack", name) for name in routines]),
    )
    return Native(core, table)


def _stored_blocks(pattern: Pattern) -> list[tuple[int, int, Ints, Ints, Floats]]:
    """As `Pattern.core_blocks`, for a dense core too."""
    if pattern.plan:
        return list(pattern.core_blocks)
    found = []
    for first, second in itertools.combinations_with_replacement(pattern.core, 2):
        levels = np.indices((second.groups, first.groups)).reshape(2, -1)
        shares = np.ones(levels.shape[1])
        if first is second:
            levels = levels[:, levels[0] >= levels[1]]
            shares = np.where(levels[0] == levels[1], 0.5, 1.0)
        stored = pattern.places(second.factor, first.factor, levels)
        found.append((first.factor, second.factor, stored, stored, shares))
    return found


def _blocks_of(pattern: Pattern, root_starts: Ints) -> _Blocks:
    nothing = np.zeros(0, np.intp)
    stored = [nothing]
    planned = [nothing]
    shares = [np.zeros(0)]
    products = []
    start = 0
    for first, second, in_S, in_M, own_shares in _stored_blocks(pattern):
        k, h, count = in_S.shape
        for i, j, a, b in np.ndindex(k, h, k, h):
            at_roots = (root_starts[first] + i * k + a, root_starts[second] + j * h + b)
            products.append((start + (i * h + j) * count, start + (a * h + b) * count, count, *at_roots))
        stored.append(in_S.ravel())
        planned.append(in_M.ravel())
        shares.append(np.tile(own_shares, k * h))
        start += in_S.size
    places = np.concatenate(stored)
    if pattern.upper:
        rows = pattern.upper.rows[places]
        columns = pattern.upper.effects[places]
    else:
        rows, columns = np.divmod(places, max(pattern.m, 1))
    table = np.array(products, dtype=np.intp).reshape(-1, 5)
    return _Blocks(places, np.concatenate(planned), rows, columns, np.concatenate(shares), table)


@kernel
def _invert_dense(lapack: Ints, matrix: Floats, right: Floats) -> float:
    """The upper triangle of matrix (m m,) becomes its inverse's, and right (m,) the solution. Gives log|matrix|."""
    m = len(right)
    numbers = np.empty(4, np.int32)  # Fortran takes every argument by its address
    numbers[0] = m
    numbers[1] = 1
    numbers[2] = 0
    numbers[3] = _LOWER
    size = np.intp(numbers.ctypes.data)
    one = size + 4
    failed = size + 8
    triangle = size + 12
    call_address(lapack[0], (triangle, size, matrix.ctypes.data, size, failed))
    if numbers[2]:  # by rounding, at absurd variances
        return np.nan
    total = 0.0
    for i in range(m):
        total += 2 * math.log(matrix[i * (m + 1)])
    call_address(lapack[1], (triangle, size, one, matrix.ctypes.data, size, right.ctypes.data, size, failed))
    call_address(lapack[2], (triangle, size, matrix.ctypes.data, size, failed))
    return np.nan if numbers[2] else total


@kernel
def _invert(nodes: Supernodes | None, lapack: Ints, matrix: Floats, right: Floats) -> tuple[float, Floats]:
    """log|M| and the selected inverse. `right` (m,), in the order of elimination, becomes the solution."""
    if nodes is None:
        return _invert_dense(lapack, matrix, right), matrix
    most_updated = 0
    for node in range(len(nodes.firsts) - 1):
        width = nodes.firsts[node + 1] - nodes.firsts[node]
        most_updated = max(most_updated, nodes.starts[node + 1] - nodes.starts[node] - width)
    work = np.empty(most_updated * most_updated)
    places = np.empty(most_updated, np.intp)
    values = matrix.reshape(1, matrix.size)
    below = np.zeros(1)
    factorise_panels(nodes, values, work, places, below)
    forward_sweep(nodes, values, right.reshape(1, 1, right.size))
    top = nodes.offsets[-2]
    log_determinant = below[0] + _invert_dense(lapack, matrix[top:], right[nodes.firsts[-2] :])
    backward_sweep(nodes, values, right.reshape(1, 1, right.size))
    inverse = np.zeros(matrix.size)
    add(1.0, matrix, top, inverse, top, matrix.size - top)
    invert_panels(nodes, values, work, places, inverse.reshape(1, matrix.size))
    return log_determinant, inverse


def core(size: int, x_at: Any, out_at: Any, value_at: Any, table_at: Any) -> int:
    """Takes [roots, D, D r_layer, r]. Gives [the gradient in the roots, B C B', B C w, C w]."""
    table = table_at[0]
    blocks = table.blocks
    starts, linked = table.links
    x = carray(x_at, size)
    out = carray(out_at, size)
    m = len(table.ranks)
    _, k, couplings = table.coupling.shape
    groups = len(starts) - 1
    at_layer = table.entries + k * k * groups
    at_core = size - m
    start = np.intp(0)
    D = x[table.entries : at_layer].reshape(1, k, k, groups)
    is_dense = len(table.visits) == 0
    B = table.coupling.reshape(k * couplings)

    S = np.zeros(len(table.ZtZ))
    if is_dense:
        DB = np.zeros(B.size)
        for i in range(k):
            for j in range(k):
                for g in range(groups):
                    add(-D[0, i, j, g], B, (j * groups + g) * m, DB, (i * groups + g) * m, m)
        np.dot(B.reshape(k * groups, m).T, DB.reshape(k * groups, m), S.reshape(m, m))
    else:
        subtract_outer(table.visits, linked, table.coupling, D, m, table.upper, S.reshape(1, S.size))
    add(1.0, table.ZtZ, start, S, start, S.size)
    w = np.zeros(m)
    add(1.0, x, at_core, w, start, m)
    for i in range(k):
        for g in range(groups):
            for e in range(starts[g], starts[g + 1]):
                w[linked[e]] -= B[i * couplings + e] * x[at_layer + i * groups + g]

    count = len(blocks.stored)
    of_S = np.empty(count)
    of_M = np.zeros(count)
    for e in range(count):
        of_S[e] = S[blocks.stored[e]]
    for t in range(len(blocks.products)):
        row = blocks.products[t]
        add(x[row[3]] * x[row[4]], of_S, row[0], of_M, row[1], row[2])
    M = np.zeros(table.size)
    for e in range(count):
        M[blocks.planned[e]] = of_M[e]
    u = np.zeros(m)  # L'w, and then the spherical effects M^-1 L'w
    for t in range(len(table.mixes)):
        row = table.mixes[t]
        add(x[row[3]], w, row[0], u, row[1], row[2])
    ordered = np.empty(m)
    for i in range(m):
        M[table.diagonal[i]] += 1
        ordered[table.ranks[i]] = u[i]

    log_determinant, inverse = _invert(table.nodes, table.lapack, M, ordered)

    for i in range(m):
        u[i] = ordered[table.ranks[i]]
    for t in range(len(table.mixes)):
        row = table.mixes[t]
        add(x[row[3]], u, row[1], out, at_core + row[0], row[2])
        out[row[3]] += dot(w, row[0], u, row[1], row[2])
    value_at[0] = (dot(w, start, out, at_core, m) - log_determinant) / 2

    by_M = np.empty(count)
    of_C = np.zeros(count)
    for e in range(count):
        of_M[e] = inverse[blocks.planned[e]]
        by_M[e] = -blocks.shares[e] * (of_M[e] + u[blocks.rows[e]] * u[blocks.columns[e]])
    for t in range(len(blocks.products)):
        row = blocks.products[t]
        by_product = dot(of_S, row[0], by_M, row[1], row[2])
        out[row[3]] += by_product * x[row[4]]
        out[row[4]] += by_product * x[row[3]]
        add(x[row[3]] * x[row[4]], of_M, row[1], of_C, row[0], row[2])
    C = S  # which is no longer needed
    for e in range(count):
        C[blocks.stored[e]] = of_C[e]

    BC = np.zeros(B.size)
    if is_dense:
        mirror_upper(C.reshape(m, m))
        np.dot(B.reshape(k * groups, m), C.reshape(m, m), BC.reshape(k * groups, m))
    else:
        product = BC.reshape(1, k, couplings)
        times_selected(table.visits, linked, table.coupling, m, table.upper, C.reshape(1, C.size), product)
    for i in range(k):
        for g in range(groups):
            first = starts[g]
            for e in range(first, starts[g + 1]):
                out[at_layer + i * groups + g] += B[i * couplings + e] * out[at_core + linked[e]]
            for j in range(k):
                form = dot(BC, i * couplings + first, B, j * couplings + first, starts[g + 1] - first)
                out[table.entries + (i * k + j) * groups + g] = form
    return 0
