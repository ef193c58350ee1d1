"""Whether random terms can imitate the residual, so that the split of the variance between them is arbitrary.

That is so if the identity is a combination of the matrices V_a = Z dSigma_a Z', the derivatives of the response's
covariance. Least squares decides it from their inner products, which need only each group's C = Z'Z.
"""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design.design import RandomTerm
from lmerpy.models.fit import LikelihoodFit

_UNEXPLAINED = 1e-10  # the share of the identity that rounding leaves
_CHUNK_NUMBERS = 1_000_000


def terms_like_residual(fit: LikelihoodFit) -> list[RandomTerm]:
    """The terms of the first grouping that can do so."""
    design = fit.design
    if fit.fitter != "lmer":
        return []
    for factor, grouping in enumerate(design.groupings.values()):
        places = [place for place, term in enumerate(design.terms) if term.grouping.name == grouping.name]
        width = sum(len(design.terms[place].columns) for place in places)
        if np.bincount(grouping.codes).max() > width:  # the effects cannot reach every row of that group
            continue
        Z = np.vstack([fit.basis.whitenings[place].T @ design.terms[place].columns for place in places])
        directions = fit.basis.covariances.directions(fit.estimates.params)[factor][0]
        if _spans_identity(fit.basis.weighted(Z), grouping.codes, directions):
            return [design.terms[place] for place in places]
    return []


def _spans_identity(Z: Floats, codes: np.ndarray, directions: Floats) -> bool:
    """Z is (k, n), and `directions` (P, k, k)."""
    sizes = np.linalg.norm(directions, axis=(1, 2))
    directions = directions[sizes > 0] / sizes[sizes > 0, None, None]
    if not len(directions):
        return False
    C = np.array([[np.bincount(codes, left * right) for right in Z] for left in Z]).T  # (groups, k, k)
    with_identity = np.einsum("aij,ij->a", directions, C.sum(axis=0))
    gram = np.zeros((len(directions), len(directions)))
    chunk = max(_CHUNK_NUMBERS // directions.size, 1)
    for start in range(0, len(C), chunk):
        products = directions[:, None] @ C[start : start + chunk]
        gram += products.reshape(len(gram), -1) @ products.mT.reshape(len(gram), -1).T
    explained = with_identity @ np.linalg.lstsq(gram, with_identity)[0]
    n = Z.shape[1]
    return bool(n - explained < _UNEXPLAINED * n)
