"""A batch of sparse positive definite matrices, factorised supernode by supernode.

A supernode is w consecutive rows that have entries in the same r later columns. They are stored as one dense panel
[D E], of shape (w, w + r). The last supernode, the top, has no later columns and goes to LAPACK.

A panel becomes [D^-1, Y], with Y = D^-1 E, and E'Y is taken from the later panels. The selected inverse follows in
reverse (Lin and others 2011, ACM TOMS 37(4), article 40). Only upper triangles are read.
"""

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.dense import DenseFactor
from lmerpy.numerics.kernels import kernel, mirror_upper
from lmerpy.numerics.ordering import Plan, Supernodes


class SparseFactor:
    def __init__(self, plan: Plan, values: Floats) -> None:
        """`values` (B, plan.size) hold the matrices, and are overwritten."""
        self.plan = plan
        self.values = values
        nodes = plan.supernodes
        self._most_updated = int(np.max(np.diff(nodes.starts) - np.diff(nodes.firsts)))
        log_determinant_below = np.zeros(len(values))
        factorise_panels(nodes, values, *self._workspace(), log_determinant_below)
        self.top = DenseFactor(self._top_of(values))
        self.log_determinant: Floats = log_determinant_below + self.top.log_determinant

    def _workspace(self) -> tuple[Floats, Ints]:
        """Room for the largest update E'Y, and for the places of its columns."""
        return np.empty(self._most_updated**2), np.empty(self._most_updated, np.intp)

    def _top_of(self, values: Floats) -> Floats:
        """The view (B, w, w) of the top's panel."""
        firsts = self.plan.supernodes.firsts
        offsets = self.plan.supernodes.offsets
        return values[:, offsets[-2] :].reshape(len(values), firsts[-1] - firsts[-2], -1)

    def solve(self, right: Floats) -> Floats:
        """The solutions for right-hand sides (B, c, m)."""
        nodes = self.plan.supernodes
        ordered = np.take(right, self.plan.order, axis=2)
        forward_sweep(nodes, self.values, ordered)
        top = slice(nodes.firsts[-2], None)
        ordered[..., top] = self.top.solve(ordered[..., top].copy())
        backward_sweep(nodes, self.values, ordered)
        return np.take(ordered, self.plan.ranks, axis=2)

    def selected_inverse(self) -> Floats:
        """(B, plan.size): the entries of the inverse wherever the factor has one."""
        inverse = np.empty_like(self.values)
        self.top.invert(self._top_of(inverse))
        invert_panels(self.plan.supernodes, self.values, *self._workspace(), inverse)
        return inverse


@kernel
def _panel(nodes: Supernodes, node: int, values: Floats) -> tuple[Floats, Ints]:
    """The view (w, w + r) of one matrix's `values`, and the r later columns."""
    width = nodes.firsts[node + 1] - nodes.firsts[node]
    start = nodes.starts[node]
    end = nodes.starts[node + 1]
    panel = values[nodes.offsets[node] : nodes.offsets[node + 1]].reshape(width, end - start)
    return panel, nodes.columns[start + width : end]


@kernel
def _beyond_diagonal(panel: Floats) -> Floats:
    """A contiguous copy (w, r) of a panel's later columns, for BLAS."""
    width = len(panel)
    part = np.empty((width, panel.shape[1] - width))
    for i in range(width):
        for j in range(part.shape[1]):
            part[i, j] = panel[i, width + j]
    return part


@kernel
def _exchange(nodes: Supernodes, later: Ints, values: Floats, square: Floats, places: Ints, subtract: bool) -> None:
    """Subtract the upper triangle of `square` from the entries that `later` columns share, or else read it there."""
    node = -1
    top = len(nodes.firsts) - 2
    for i in range(len(later)):
        if nodes.owners[later[i]] != node:
            # The row lies in another supernode than the last, so find where that one keeps the remaining columns.
            node = nodes.owners[later[i]]
            listed = nodes.columns[nodes.starts[node] :]
            j = i
            cursor = later[i] - nodes.firsts[node]
            while j < len(later):
                if node == top:  # it has every column, so there is nothing to search
                    cursor = later[j] - nodes.firsts[top]
                places[j] = cursor
                j += listed[cursor] == later[j]  # an `if` would be mispredicted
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
        pivot_row = panel[p]
        pivot = pivot_row[p]
        total += np.log(pivot)
        pivot_row[p] = 1.0  # column p is no longer needed, and becomes a column of the inverse
        for j in range(length):
            pivot_row[j] *= 1 / pivot
        for i in range(width):
            if i != p:
                row = panel[i]
                weight = row[p]
                row[p] = 0.0
                for j in range(length):
                    row[j] -= weight * pivot_row[j]
    return total


@kernel
def factorise_panels(nodes: Supernodes, values: Floats, work: Floats, places: Ints, log_determinant: Floats) -> None:
    """Eliminate every supernode below the top, and add each log|D| to `log_determinant` (B,)."""
    for b in range(len(values)):
        for node in range(len(nodes.firsts) - 2):
            panel, later = _panel(nodes, node, values[b])
            E = _beyond_diagonal(panel)
            square = work[: len(later) ** 2].reshape(len(later), len(later))
            log_determinant[b] += _sweep(panel)
            if len(later):
                np.dot(E.T, _beyond_diagonal(panel), square)
                _exchange(nodes, later, values[b], square, places, np.bool_(True))


@kernel
def invert_panels(nodes: Supernodes, values: Floats, work: Floats, places: Ints, inverse: Floats) -> None:
    """With C the inverse at the later columns, a panel of the inverse is [D^-1 + YCY', -YC]."""
    for b in range(len(values)):
        for node in range(len(nodes.firsts) - 3, -1, -1):
            panel, later = _panel(nodes, node, values[b])
            inverse_panel, _ = _panel(nodes, node, inverse[b])
            width = len(panel)
            square = work[: len(later) ** 2].reshape(len(later), len(later))
            Y = _beyond_diagonal(panel)
            YC = np.empty_like(Y)
            if len(later):
                _exchange(nodes, later, inverse[b], square, places, np.bool_(False))
                mirror_upper(square)
                np.dot(Y, square, YC)
            for i in range(width):
                for k in range(len(later)):
                    inverse_panel[i, width + k] = -YC[i, k]
                for j in range(i, width):
                    total = panel[i, j]
                    for k in range(len(later)):
                        total += YC[i, k] * Y[j, k]
                    inverse_panel[i, j] = total


@kernel
def forward_sweep(nodes: Supernodes, values: Floats, right: Floats) -> None:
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
def backward_sweep(nodes: Supernodes, values: Floats, right: Floats) -> None:
    """Each supernode's part becomes D^-1 times itself, less Y times the later solutions."""
    known = np.empty(right.shape[2])
    for b in range(len(right)):
        for node in range(len(nodes.firsts) - 3, -1, -1):
            panel, later = _panel(nodes, node, values[b % len(values)])
            width = len(panel)
            first = nodes.firsts[node]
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
