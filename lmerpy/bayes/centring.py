"""Group effects as a function of variables z that are nearly standard normal in the posterior.

Around the likelihood fit, a group's data are about Gaussian in its effects b, with information A and
score r at b = 0. With b = Lu and M = I + L'AL = RR', the effects are then about u = R^-T (R^-1 L'r + z)
for z ~ N(0, I), whatever L and the coefficients are (Tan 2021, JRSS B 83, 30-57). The change of
variables is exact, so a poor approximation costs speed only. With A = 0 and r = 0 it is the non-centred
form, and as the data come to dominate it tends to the centred one.

All factors' effects lie end to end, each as (k, G). `shapes` (factors, 2) holds k and G.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.roots import GroupedTerms
from lmerpy.design.design import Design
from lmerpy.models.checks import conditioned
from lmerpy.numerics.kernels import sum_products
from lmerpy.numerics.solver import factorise

_LEAST_VARIANCE = 0.01  # in the conditioned basis; keeps a singular fit's factors in play


@dataclass(frozen=True, eq=False)
class Working:
    """The weighted least-squares problem that approximates the likelihood near its maximum."""

    weights: Floats  # (n,)
    response: Floats  # (n,), less the offset
    covariances: Sequence[Floats]  # for each term (1, k, k)


@dataclass(frozen=True, eq=False)
class Centring:
    shapes: Ints
    information: Floats  # each factor's A (k, k, G), end to end
    scores: Floats  # (p + 1, q): r is the last row less beta times the others

    @classmethod
    def of(
        cls, design: Design, factors: Sequence[GroupedTerms], columns: Floats, working: Working | None
    ) -> "Centring":
        """`columns` (p, n) are those of beta. Without `working`, the form is the non-centred one."""
        shapes = np.array([(factor.width, factor.levels) for factor in factors], dtype=np.intp).reshape(-1, 2)
        if working is None:
            k, groups = shapes.T
            return cls(shapes, np.zeros(k**2 @ groups), np.zeros((len(columns) + 1, k @ groups)))
        information = []
        scores = []
        targets = _left_by_other_factors(design, np.vstack([columns, working.response]), working)
        for factor, target in zip(factors, targets, strict=True):
            own = factor.columns(design)
            sums = np.zeros((1, factor.width + len(target), factor.width, factor.levels))
            codes = design.groupings[factor.grouping].codes
            sum_products(codes, own * working.weights, np.vstack([own, target])[None], None, sums)
            information.append(sums[0, : factor.width].ravel())
            scores.append(sums[0, factor.width :].reshape(len(target), -1))
        return cls(shapes, np.concatenate(information), np.hstack(scores))

    def standardised(self, b: Floats, roots: Sequence[Floats], beta: Floats) -> Floats:
        """z = R'u - R^-1 L'r (S, q), for effects b (S, q), each factor's L (S, k, k), and beta (S, p)."""
        z = np.empty_like(b)
        scores = self.scores[-1] - beta @ self.scores[:-1]
        at = 0
        at_blocks = 0
        for (k, groups), root in zip(self.shapes, roots, strict=False):
            own = slice(at, at + k * groups)
            A = self.information[at_blocks : at_blocks + k * k * groups].reshape(k, k, groups).transpose(2, 0, 1)
            R = np.linalg.cholesky(np.eye(k) + root.mT[:, None] @ A @ root[:, None])  # (S, G, k, k)
            u = np.linalg.solve(root, b[:, own].reshape(-1, k, groups)).mT[..., None]
            right = (root.mT @ scores[:, own].reshape(-1, k, groups)).mT[..., None]
            z[:, own] = (R.mT @ u - np.linalg.solve(R, right))[..., 0].mT.reshape(len(b), -1)
            at += k * groups
            at_blocks += k * k * groups
        return z


def _left_by_other_factors(design: Design, targets: Floats, working: Working) -> list[Floats]:
    """For each factor, `targets` (c, n) less what the others explain in a joint fit.

    Otherwise each of several crossed factors would try to absorb the whole of a change in the intercept.
    """
    if len(design.groupings) == 1:
        return [targets]
    basis = conditioned(replace(design, columns=np.zeros((0, design.n))), np.sqrt(working.weights))
    estimated = basis.covariances.matrices(basis.params_from(working.covariances))
    covariances = [matrix + _LEAST_VARIANCE * np.eye(matrix.shape[1]) for matrix in estimated]
    cholesky = factorise(basis.Z, basis.Z.crossproduct(), covariances)
    joint = cholesky.solve(basis.Z.transposed(basis.weighted(targets)[None]))[0][0]
    left = []
    for slots in basis.pattern.slots:
        others = joint.copy()
        others[:, slots] = 0
        left.append(targets - basis.Z.times(others) / np.sqrt(working.weights))
    return left
