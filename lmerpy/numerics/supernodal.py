"""A batch of sparse positive definite matrices, factorised supernode by supernode.

A panel [D E] becomes [D^-1, Y], with Y = D^-1 E, and E'Y is taken from the later panels. The selected inverse
follows in reverse (Lin and others 2011, ACM TOMS 37(4), article 40). Only upper triangles are read.
"""

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.dense import DenseFactor
from lmerpy.numerics.kernels import kernel, mirror_upper
from lmerpy.numerics.ordering import Plan, Supernodes


class SparseFactor:
    def __init__(self, plan: Plan, values: Floats) -> None:
        """`values` (B, plan.size) hold the matrices, and are overwritten."""
        self.plan, self.values, nodes = plan, values, plan.supernodes
        self._most_updated = int(np.max(np.diff(nodes.starts) - np.diff(nodes.firsts)))
        below = np.zeros(len(values))
        _factorise(nodes, values, *self._workspace(), below)
        self.top = DenseFactor(self._top_of(values))
        self.log_determinant: Floats = below + self.top.log_determinant

    def _workspace(self) -> tuple[Floats, Ints]:
        return np.empty(self._most_updated**2), np.empty(self._most_updated, np.intp)

    def _top_of(self, values: Floats) -> Floats:
        firsts, offsets = self.plan.supernodes.firsts, self.plan.supernodes.offsets
        return values[:, offsets[-2] :].reshape(len(values), firsts[-1] - firsts[-2], -1)

    def solve(self, right: Floats) -> Floats:
        """For right (B, c, m)."""
        nodes, ordered = self.plan.supernodes, np.take(right, self.plan.order, axis=2)
        _forward(nodes, self.values, ordered)
        ordered[..., nodes.firsts[-2] :] = self.top.solve(ordered[..., nodes.firsts[-2] :].copy())
        _backward(nodes, self.values, ordered)
        return np.take(ordered, self.plan.ranks, axis=2)

    def selected_inverse(self) -> Floats:
        """(B, plan.size): the entries of the inverse wherever the factor has one."""
        inverse = np.empty_like(self.values)
        self.top.invert(self._top_of(inverse))
        _invert(self.plan.supernodes, self.values, *self._workspace(), inverse)
        return inverse


@kernel
def _panel(nodes: Supernodes, node: int, values: Floats) -> tuple[Floats, Ints]:
    """The view (w, w + r) of one matrix's `values`, and the r later columns."""
    width, start, end = nodes.firsts[node + 1] - nodes.firsts[node], nodes.starts[node], nodes.starts[node + 1]
    panel = values[nodes.offsets[node] : nodes.offsets[node + 1]].reshape(width, end - start)
    return panel, nodes.columns[start + width : end]


@kernel
def _beyond_diagonal(panel: Floats) -> Floats:
    """A contiguous copy (w, r), for BLAS."""
    width = len(panel)
    part = np.empty((width, panel.shape[1] - width))
    for i in range(width):
        for j in range(part.shape[1]):
            part[i, j] = panel[i, width + j]
    return part


@kernel
def _exchange(nodes: Supernodes, later: Ints, values: Floats, square: Floats, places: Ints, subtract: bool) -> None:
    """Subtract the upper triangle of `square` from the entries that `later` columns share, or else read it there."""
    node, top = -1, len(nodes.firsts) - 2
    for i in range(len(later)):
        if nodes.owners[later[i]] != node:
            node = nodes.owners[later[i]]
            listed, j, cursor = nodes.columns[nodes.starts[node] :], i, later[i] - nodes.firsts[node]
            while j < len(later):
                cursor = later[j] - nodes.firsts[top] if node == top else cursor
                places[j] = cursor
                j += listed[cursor] == later[j]
                cursor += 1
        length = nodes.starts[node + 1] - nodes.starts[node]
        row = values[nodes.offsets[node] + (later[i] - nodes.firsts[node]) * length :]
        if subtract:
            for k in range(np.uintp(i), np.uintp(len(later))):
                row[np.uintp(places[k])] -= square[i, k]
        else:
            for k in range(np.uintp(i), np.uintp(len(later))):
                square[i, k] = row[np.uintp(places[k])]


@kernel
def _sweep(panel: Floats) -> float:
    """[D E] becomes [D^-1, D^-1 E] by Gauss-Jordan steps. Gives log|D|."""
    width, length = panel.shape
    for i in range(width):
        for j in range(i):
            panel[i, j] = panel[j, i]
    total = 0.0
    for p in range(width):
        own = panel[p]
        pivot, own[p] = own[p], 1.0
        total += np.log(pivot)
        for j in range(length):
            own[j] *= 1 / pivot
        for i in range(width):
            if i != p:
                other = panel[i]
                weight, other[p] = other[p], 0.0
                for j in range(length):
                    other[j] -= weight * own[j]
    return total


@kernel
def _factorise(nodes: Supernodes, values: Floats, work: Floats, places: Ints, log_determinant: Floats) -> None:
    for b in range(len(values)):
        for node in range(len(nodes.firsts) - 2):
            panel, later = _panel(nodes, node, values[b])
            before, square = _beyond_diagonal(panel), work[: len(later) ** 2].reshape(len(later), len(later))
            log_determinant[b] += _sweep(panel)
            if len(later):
                np.dot(before.T, _beyond_diagonal(panel), square)
                _exchange(nodes, later, values[b], square, places, np.bool_(True))


@kernel
def _invert(nodes: Supernodes, values: Floats, work: Floats, places: Ints, inverse: Floats) -> None:
    """With C the inverse at the later columns, a panel of the inverse is [D^-1 + YCY', -YC]."""
    for b in range(len(values)):
        for node in range(len(nodes.firsts) - 3, -1, -1):
            (panel, later), own = _panel(nodes, node, values[b]), _panel(nodes, node, inverse[b])[0]
            width, square = len(panel), work[: len(later) ** 2].reshape(len(later), len(later))
            solved = _beyond_diagonal(panel)
            product = np.empty_like(solved)
            if len(later):
                _exchange(nodes, later, inverse[b], square, places, np.bool_(False))
                mirror_upper(square)
                np.dot(solved, square, product)
            for i in range(width):
                for k in range(len(later)):
                    own[i, width + k] = -product[i, k]
                for j in range(i, width):
                    total = panel[i, j]
                    for k in range(len(later)):
                        total += product[i, k] * solved[j, k]
                    own[i, j] = total


@kernel
def _forward(nodes: Supernodes, values: Floats, right: Floats) -> None:
    """Each supernode takes Y' times its part of `right` (B, c, m) from the later parts."""
    for b in range(len(right)):
        for node in range(len(nodes.firsts) - 2):
            panel, later = _panel(nodes, node, values[b % len(values)])
            for c in range(right.shape[1]):
                for i in range(len(panel)):
                    weight = right[b, c, nodes.firsts[node] + i]
                    for k in range(len(later)):
                        right[b, c, np.uintp(later[k])] -= weight * panel[i, len(panel) + k]


@kernel
def _backward(nodes: Supernodes, values: Floats, right: Floats) -> None:
    """Each supernode's part becomes D^-1 times itself, less Y times the later solutions."""
    known = np.empty(right.shape[2])
    for b in range(len(right)):
        for node in range(len(nodes.firsts) - 3, -1, -1):
            panel, later = _panel(nodes, node, values[b % len(values)])
            width, first = len(panel), nodes.firsts[node]
            for c in range(right.shape[1]):
                for i in range(width):
                    known[i] = right[b, c, first + i]
                for k in range(len(later)):
                    known[width + k] = -right[b, c, np.uintp(later[k])]
                for i in range(width):
                    total = 0.0
                    for k in range(panel.shape[1]):
                        total += panel[i, k] * known[k]
                    right[b, c, first + i] = total
