"""The average information when the coefficients are parameters beside the variances."""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.numerics.cholesky import Cholesky


def joint_information(
    cholesky: Cholesky, directions: Floats, alpha: Floats, gram: Floats, p: int, profiled: bool = False
) -> Floats:
    """On the scale of a deviance, over the covariance parameters, the p coefficients and any dispersion.

    `directions` (B, P, q) are the derivatives of the effects' covariance times alpha at the modes.
    `alpha` (B, c, q) and `gram` (B, c, c) are Z'V^-1 U and U'V^-1 U, where U is X and then the
    dispersion's working residual. With `profiled`, the coefficients are eliminated.
    """
    count = directions.shape[1]
    whole = np.empty((len(gram), count + gram.shape[1], count + gram.shape[1]))
    whole[:, :count, :count] = directions @ cholesky.solve(cholesky.times_ZtZ(directions))[1].mT
    whole[:, :count, count:] = directions @ alpha.mT
    whole[:, count:, :count], whole[:, count:, count:] = whole[:, :count, count:].mT, gram
    own = slice(count, count + p)
    ridge = (1e-13 * np.abs(gram).max(axis=(1, 2), initial=0, keepdims=True) + 1e-300) * np.eye(p)
    through_fixed = whole[:, :, own] @ np.linalg.solve(whole[:, own, own] + ridge, whole[:, own])
    if profiled:
        return np.delete(np.delete(whole - through_fixed, own, axis=1), own, axis=2)
    return whole + through_fixed  # a coefficient carries twice the information of a variance with the same column
