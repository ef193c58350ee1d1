"""Take the noise out of the probes' estimates of a log-determinant, where groups are only weakly crossed.

There log(I - F) is close to a polynomial in F, and F is sparse but for a part of low rank. So the means of z'F^k z,
which are traces, can be computed exactly. They serve as control variates: whatever they predict of a probe's estimate
is noise. Any matrix would leave the estimate unbiased, so one that is only near F will do.
"""

import numpy as np
from scipy import sparse

from lmerpy.arrays import Floats
from lmerpy.numerics.preconditioning import Preconditioned
from lmerpy.numerics.threads import PANEL, by_panels, in_parallel

_HIGHEST_POWER = 8

# For each entry of the coupling, so that time and memory grow in step with the data.
_MOST_ENTRIES = 8  # of the sparse matrix
_MOST_PATHS = 400  # through it, which its traces are sums over
_SMALL_COUPLING = 1_000_000  # entries: a smaller one is allowed as much

_PATHS_AT_ONCE = 2_000_000


class Powers:
    """Of the symmetric matrix F = E - left right', where `left` and `right` are (m, r)."""

    def __init__(self, system: Preconditioned, left: Floats, right: Floats) -> None:
        allowance = max(system.K.nnz, _SMALL_COUPLING)
        self.E = _sparse_E(system, _MOST_ENTRIES * allowance)
        hubs_left, hubs_right = _hubs_part(system)
        self.left = np.hstack([left, -hubs_left])
        self.right = np.hstack([right, hubs_right])
        self.depth, paths = _affordable_depth(self.E, _MOST_PATHS * allowance)
        chunks = np.split(np.arange(system.m), np.flatnonzero(np.diff(np.cumsum(paths) // _PATHS_AT_ONCE)) + 1)
        panels = [slice(first, first + PANEL) for first in range(0, self.left.shape[1], PANEL)]
        self.traces = sum(in_parallel(self._traces_of_E, chunks)) + sum(in_parallel(self._change_in_traces, panels))

    def _times(self, vectors: Floats) -> Floats:
        return self.E @ vectors - self.left @ (self.right.T @ vectors)

    def _traces_of_E(self, chunk: np.ndarray) -> Floats:
        """(2 depth,): the sums of some diagonal entries of E, E^2, and so on."""
        rows = self.E[chunk]
        traces = [0.0, rows.data @ rows.data]
        for _ in range(1, self.depth):
            following = rows @ self.E
            traces += [following.multiply(rows).sum(), following.data @ following.data]
            rows = following
        return np.array(traces)

    def _change_in_traces(self, columns: slice) -> Floats:
        """(2 depth,): the part of some columns in tr(F^k - E^k), which is -tr(right' sum_j E^(k-1-j) F^j left)."""
        powered = np.ascontiguousarray(self.left[:, columns])
        total = powered
        changes = [-np.vdot(self.right[:, columns], total)]
        for _ in range(1, 2 * self.depth):
            powered = self._times(powered)
            total = self.E @ total + powered
            changes.append(-np.vdot(self.right[:, columns], total))
        return np.array(changes)

    def deviations(self, probes: Floats) -> Floats:
        """(c, 2 depth): z'F^k z less its mean, for probes (m, c)."""
        forms = []
        powered = probes
        for _ in range(self.depth):
            following = self._times(powered)
            forms += [np.einsum("mc,mc->c", following, powered), np.einsum("mc,mc->c", following, following)]
            powered = following
        return np.column_stack(forms) - self.traces


def _sparse_E(system: Preconditioned, most_entries: int) -> sparse.csr_array:
    """E, but for the hubs, and for what the layer's largest groups add, which is many entries that are all small."""
    others = sparse.diags_array(1.0 - np.isin(np.arange(system.m), system.layout.pattern.hubs), format="csr")
    K = system.K @ others
    counts = np.diff(K.indptr).astype(np.intp)
    ascending = np.sort(counts)
    too_large = ascending[np.cumsum(ascending**2) > most_entries]
    if len(too_large):
        K = K[counts < too_large[0]]
    E = K.T.tocsr() @ K - others @ system.R @ others
    return E - sparse.diags_array(E.diagonal(), format="csr")


def _hubs_part(system: Preconditioned) -> tuple[Floats, Floats]:
    """The hubs' rows and columns of E, as a product left right'. In a sparse matrix they would fill its powers."""
    hubs = system.layout.pattern.hubs
    units = np.zeros((system.m, len(hubs)))
    units[hubs, np.arange(len(hubs))] = 1
    columns = by_panels(system.E_times, units)
    columns[hubs] /= 2  # which the rows count again
    return np.hstack([units, columns]), np.hstack([columns, units])


def _affordable_depth(E: sparse.csr_array, most_paths: int) -> tuple[int, Floats]:
    """The highest power of E whose rows can be formed, and (m,) the number of products that each row takes."""
    links = sparse.csr_array((np.ones(E.nnz), E.indices, E.indptr), E.shape)
    depth = 1
    paths = links @ np.ones(E.shape[0])
    while 2 * depth < _HIGHEST_POWER:
        longer = links @ paths
        if longer.sum() > most_paths:
            break
        depth += 1
        paths = longer
    return depth, paths


def controlled(estimates: Floats, deviations: Floats) -> Floats:
    """(N,): the estimates, less what a regression on the deviations (N, k) predicts of them.

    Each one's slopes are fitted to the other probes, which keeps it unbiased and its spread honest.
    """
    X = np.column_stack([np.ones(len(estimates)), deviations])
    solver = np.linalg.pinv(X)
    centre = estimates.mean()
    coefficients = solver @ (estimates - centre)
    leverages = np.vecdot(X, solver.T)
    deleted_residuals = (estimates - centre - X @ coefficients) / (1 - leverages)
    deleted_intercepts = coefficients[0] - solver[0] * deleted_residuals
    return centre + deleted_intercepts + deleted_residuals
