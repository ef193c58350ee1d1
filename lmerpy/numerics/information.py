"""The average information when the coefficients are parameters beside the variances."""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.numerics.solver import Solver

_RIDGE = 1e-13  # for a coefficient with no information, as under separation


def joint_information(
    cholesky: Solver, directions: Floats, alpha: Floats, gram: Floats, p: int, profiled: int = 0
) -> Floats:
    """On the scale of a deviance, over the covariance parameters, the p coefficients and any further ones.

    `directions` (B, P, q) are the derivatives of the effects' covariance times alpha at the modes.
    `alpha` (B, c, q) and `gram` (B, c, c) are Z'V^-1 U and U'V^-1 U, where U is X and then the
    working residuals of parameters such as sigma. The first `profiled` coefficients are eliminated.
    """
    count = directions.shape[1]
    whole = np.empty((len(gram), count + gram.shape[1], count + gram.shape[1]))
    whole[:, :count, :count] = directions @ cholesky.solve(cholesky.times_ZtZ(directions))[1].mT
    whole[:, :count, count:] = directions @ alpha.mT
    whole[:, count:, :count] = whole[:, :count, count:].mT
    whole[:, count:, count:] = gram
    if profiled:
        own = slice(count, count + profiled)
        whole = np.delete(np.delete(whole - _through(whole, own), own, axis=1), own, axis=2)
    # A coefficient carries twice the information of a variance with the same column.
    return whole + _through(whole, slice(count, count + p - profiled)) if p > profiled else whole


def _through(whole: Floats, own: slice) -> Floats:
    """The part of the information that the parameters `own` account for."""
    block = whole[:, own, own]
    ridge = (_RIDGE * np.abs(block).max(axis=(1, 2), keepdims=True) + 1e-300) * np.eye(block.shape[1])
    return whole[:, :, own] @ np.linalg.solve(block + ridge, whole[:, own])
