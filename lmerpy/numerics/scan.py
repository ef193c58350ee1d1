"""The deviance of a linear model with one scalar term, over the whole range of its variance.

With a = Z'Z for a group and u = Z'[X y], the cross-products under V^-1 are [X y]'[X y] less the sum over groups of
(u u' / a) * a S / (1 + a S). Groups of nearly one size share that last factor, so a scan costs almost nothing.
"""

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics import kernels
from lmerpy.numerics.linear import LinearProblem, Responses

_MOST_COLUMNS = 30  # each point of the scan factorises X'V^-1 X
_SIZE_CLASS = 0.02  # groups whose sizes differ by less are pooled
_STEP = 0.35  # in log S
_WORTH_A_DESCENT = 15.0  # above the scan's lowest deviance
_FLAT = 0.01  # a deviance that moves less over the whole scan has only the dips that rounding makes


def can_scan(problem: LinearProblem) -> bool:
    return problem.basis.covariances.widths == [1] and problem.basis.p <= _MOST_COLUMNS


def scan(problem: LinearProblem, responses: Responses, reml: bool) -> tuple[Floats, Floats]:
    """Relative variances S (K,) from 0 up, and the deviance (B, K) at each, less a constant."""
    basis = problem.basis
    sizes = np.maximum(problem.ZtZ[0], 1e-12)
    classes = (np.log(sizes / sizes.min()) / _SIZE_CLASS).astype(np.intp)
    counts = np.bincount(classes)
    present = np.flatnonzero(counts)
    class_sizes = np.bincount(classes, sizes)[present] / counts[present]

    def by_class(left: Floats, right: Floats) -> Floats:
        sums = np.zeros((*right.shape[:2], len(left), len(counts)))
        kernels.sum_products(classes, left, np.ascontiguousarray(right), None, sums)
        return sums[..., present]

    variances = np.append(0, np.exp(np.arange(np.log(0.02 / sizes.max()), np.log(1e9 / sizes.mean()), _STEP)))
    signal = class_sizes[:, None] * variances
    shrinkage = signal / (1 + signal)  # (classes, K)
    X_means = problem.ZtX[0] / sizes
    y_sums = responses.by_effects[:, -1:]
    XX = problem.XtX - (by_class(X_means, problem.ZtX)[0] @ shrinkage).T  # (K, p, p)
    Xy = responses.gram[:, -1, :-1] - (by_class(X_means, y_sums)[:, 0] @ shrinkage).transpose(2, 0, 1)  # (K, B, p)
    yy = basis.n - by_class(1 / sizes[None], y_sums**2)[:, 0, 0] @ shrinkage  # (B, K)

    rss = yy - np.vecdot(Xy @ np.linalg.inv(XX), Xy).T
    log_determinant = counts[present] @ np.log1p(signal)
    dof = basis.n
    if reml:
        log_determinant += np.linalg.slogdet(XX).logabsdet
        dof -= basis.p
    deviance = log_determinant + dof * np.log(np.where(rss > 0, rss, np.inf))
    return variances, deviance


def other_dips(variances: Floats, deviance: Floats, found: Floats) -> tuple[Ints, Floats]:
    """The members and variances of a scan's local minima, but for those at the variances `found` (B,)."""
    padded = np.pad(deviance, ((0, 0), (1, 1)), constant_values=np.inf)
    is_dip: Bools = (deviance < padded[:, :-2]) & (deviance <= padded[:, 2:])
    is_dip &= deviance < deviance.min(axis=1, keepdims=True) + _WORTH_A_DESCENT
    is_dip &= np.ptp(deviance, axis=1, keepdims=True) > _FLAT
    offsets = np.arange(len(variances)) - np.searchsorted(variances, found)[:, None]
    members, places = np.nonzero(is_dip & (offsets != 0) & (offsets != -1))
    return members, variances[places]
