"""Whether random terms can imitate the residual, so that the split of the variance between them is arbitrary.

That is so if the identity is a combination of the matrices V_a = Z dSigma_a Z', the derivatives of the response's
covariance. Least squares decides it from their inner products, which need only each group's C = Z'Z.
"""

from collections.abc import Iterator

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design.design import RandomTerm
from lmerpy.formula.algebra import term_text
from lmerpy.formula.nodes import Call
from lmerpy.models.fit import LikelihoodFit

_UNEXPLAINED = 1e-10  # the share of the identity that rounding leaves
_CHUNK_NUMBERS = 1_000_000
_VANISHED = 1e-4  # of the typical variance


def covering_terms(fit: LikelihoodFit) -> Iterator[tuple[int, list[int]]]:
    """Each grouping of a linear model that has no more rows than effects in any group, with its terms' places."""
    design = fit.design
    if fit.fitter != "lmer" or design.residuals is not None:
        return
    for factor, grouping in enumerate(design.groupings.values()):
        places = [place for place, term in enumerate(design.terms) if term.grouping.name == grouping.name]
        width = sum(len(design.terms[place].columns) for place in places)
        if width * grouping.size >= design.n and np.bincount(grouping.codes).max() <= width:
            yield factor, places


def typical_variance(fit: LikelihoodFit) -> float:
    """The geometric mean of the eigenvalues of the response's covariance, for rows of weight 1 (roughly, by REML)."""
    df = fit.design.n - fit.basis.p if fit.reml else fit.design.n
    return float(np.exp(fit.estimates.criterion[0] / df - 1 + np.log(fit.prior_weights).mean()) / (2 * np.pi))


def terms_in_place_of_residual(fit: LikelihoodFit) -> list[RandomTerm]:
    """The terms that have left the residual no variance, as ar1() often does with one row for each time."""
    for _, places in covering_terms(fit):
        if fit.estimates.sigma[0] ** 2 < _VANISHED * typical_variance(fit):
            return [fit.design.terms[place] for place in places]
    return []


def terms_like_residual(fit: LikelihoodFit) -> list[RandomTerm]:
    """The terms of the first grouping whose effects can imitate the residual exactly, if there is one."""
    design = fit.design
    for factor, places in covering_terms(fit):
        grouping = design.terms[places[0]].grouping
        Z = np.vstack([fit.basis.whitenings[place].T @ design.terms[place].columns for place in places])
        directions = fit.basis.covariances.directions(fit.estimates.params)[factor][0]
        if _spans_identity(fit.basis.weighted(Z), grouping.codes, directions):
            return [design.terms[place] for place in places]
    return []


def series_like_residual(fit: LikelihoodFit) -> RandomTerm | None:
    """An ar1() term with an effect for every row, if its grouping's other terms have too few effects for that."""
    terms = fit.design.terms
    for _, places in covering_terms(fit):
        rows = np.bincount(terms[places[0]].grouping.codes).max()
        over_time = [terms[place] for place in places if terms[place].bar.is_over_time]
        others = sum(len(terms[place].columns) for place in places if not terms[place].bar.is_over_time)
        if len(over_time) == 1 and others < rows <= len(over_time[0].columns):
            return over_time[0]
    return None


def as_correlation(term: RandomTerm) -> str:
    """The argument that gives the residuals themselves the correlation of an ar1() term."""
    time = "1"
    gaps = np.zeros(0)
    if term.times is not None:
        node = next(iter(term.bar.effects.variables.values()))
        is_conversion = isinstance(node, Call) and node.function == "factor" and len(node.children) == 1
        time = node.children[0].text if is_conversion else node.text
        gaps = np.diff(term.times)
    name = "corAR1" if np.allclose(gaps, np.round(gaps)) else "corCAR1"
    form = f"~ {time} | {term_text(term.grouping.variables)}"
    return f"correlation={name}({form!r})"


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
