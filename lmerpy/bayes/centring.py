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
from lmerpy.numerics.kernels import add_effects, kernel, sum_products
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
        shapes = np.array([(factor.width, factor.levels) for factor in factors], dtype=np.intp)
        if working is None:
            k, groups = shapes.T
            return cls(shapes, np.zeros(k**2 @ groups), np.zeros((len(columns) + 1, k @ groups)))
        information, scores = [], []
        targets = _left_by_other_factors(design, np.vstack([columns, working.response]), working)
        for factor, target in zip(factors, targets, strict=True):
            own = factor.columns(design)
            sums = np.zeros((1, factor.width + len(target), factor.width, factor.levels))
            codes = design.groupings[factor.grouping].codes
            sum_products(codes, own * working.weights, np.vstack([own, target])[None], None, sums)
            information.append(sums[0, : factor.width].ravel())
            scores.append(sums[0, factor.width :].reshape(len(target), -1))
        return cls(shapes, np.concatenate(information), np.hstack(scores))

    def effects(self, z: Floats, roots: Floats, beta: Floats) -> Floats:
        """(S, q), for draws z (S, q), roots (S, entries) and beta (S, p)."""
        drawn = np.empty_like(z)
        for out, own, root, coefficients in zip(drawn, z, roots, beta, strict=True):
            score = self.scores[-1] - coefficients @ self.scores[:-1]
            out[:] = effects(own.copy(), root.copy(), score, self.shapes, self.information)[0]
        return drawn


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


# The kernels hold a small matrix for each group as (rows, columns, G), and a vector as one column.


@kernel
def _times(left: Floats, right: Floats) -> Floats:
    out = np.zeros((left.shape[0], right.shape[1], right.shape[2]))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for m in range(right.shape[0]):
                for g in range(out.shape[2]):
                    out[i, j, g] += left[i, m, g] * right[m, j, g]
    return out


@kernel
def _transposed(blocks: Floats) -> Floats:
    out = np.empty((blocks.shape[1], blocks.shape[0], blocks.shape[2]))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for g in range(out.shape[2]):
                out[i, j, g] = blocks[j, i, g]
    return out


@kernel
def _stretch(values: Floats, start: int, rows: int, columns: int, groups: int) -> Floats:
    out = np.empty(rows * columns * groups)
    for i in range(out.size):
        out[i] = values[start + i]
    return out.reshape(rows, columns, groups)


@kernel
def _store(values: Floats, start: int, blocks: Floats) -> None:
    for i, value in enumerate(blocks.reshape(blocks.size)):
        values[start + i] = value


@kernel
def _factorised(roots: Floats, start: int, information: Floats) -> tuple[Floats, Floats, Floats]:
    """L, AL and R^-1 for each group. Row by row, R^-1 makes the unit vectors orthonormal under M."""
    k, _, groups = information.shape
    root, inverse = np.empty((k, k, groups)), np.zeros((k, k, groups))
    for i in range(k):
        for j in range(k):
            for g in range(groups):
                root[i, j, g] = roots[start + i * k + j]
    half = _times(information, root)
    rest = _times(_transposed(root), half)  # M - I, whose lower triangle becomes R
    for i in range(k):
        for g in range(groups):
            inverse[i, i, g] = 1.0
    for j in range(k):
        for g in range(groups):
            reciprocal = 1 / np.sqrt(1 + rest[j, j, g])
            for m in range(j + 1):
                inverse[j, m, g] *= reciprocal
            for i in range(j + 1, k):
                rest[i, j, g] *= reciprocal
                for m in range(j + 1):
                    inverse[i, m, g] -= rest[i, j, g] * inverse[j, m, g]
                for m in range(j + 1, i + 1):
                    rest[i, m, g] -= rest[i, j, g] * rest[m, j, g]
    return root, half, inverse


@kernel
def effects(z: Floats, roots: Floats, scores: Floats, shapes: Ints, information: Floats) -> tuple[Floats, Floats]:
    """The effects b (q,), and (1,) the log of their prior density times the Jacobian from z."""
    out, density = np.empty(z.size), -z.size * np.log(2 * np.pi) / 2
    at = at_root = at_blocks = np.intp(0)
    for factor in range(len(shapes)):
        k, groups = shapes[factor, 0], shapes[factor, 1]
        root, _, inverse = _factorised(roots, at_root, _stretch(information, at_blocks, k, k, groups))
        centre = _times(inverse, _times(_transposed(root), _stretch(scores, at, k, 1, groups)))
        spherical = _times(_transposed(inverse), centre + _stretch(z, at, k, 1, groups))
        _store(out, at, _times(root, spherical))
        for i in range(k):
            for g in range(groups):
                density += np.log(inverse[i, i, g]) - spherical[i, 0, g] ** 2 / 2
        at, at_root, at_blocks = at + k * groups, at_root + k * k, at_blocks + k * k * groups
    return out, np.full(1, density)


@kernel
def effects_gradient(
    z: Floats, roots: Floats, scores: Floats, shapes: Ints, information: Floats, by_effects: Floats, by_density: Floats
) -> tuple[Floats, Floats, Floats]:
    """Gradients in the two results of `effects`, carried back to z, roots and scores.

    The step through R is that of Murray (2016, arXiv:1602.07527).
    """
    by_z, by_roots, by_scores = np.empty(z.size), np.zeros(roots.size), np.empty(z.size)
    at = at_root = at_blocks = np.intp(0)
    for factor in range(len(shapes)):
        k, groups = shapes[factor, 0], shapes[factor, 1]
        root, half, inverse = _factorised(roots, at_root, _stretch(information, at_blocks, k, k, groups))
        own, score = _stretch(z, at, k, 1, groups), _stretch(scores, at, k, 1, groups)
        given, upper, across = _stretch(by_effects, at, k, 1, groups), _transposed(inverse), _transposed(root)
        centre = _times(inverse, _times(across, score))
        spherical = _times(upper, centre + own)
        by_own = _times(inverse, _times(across, given) - by_density[0] * spherical)
        by_right = _times(upper, by_own)
        _store(by_z, at, by_own)
        _store(by_scores, at, _times(root, by_right))

        middle = np.empty((k, k, groups))  # minus twice the gradient in M, between R' and R
        for i in range(k):
            for j in range(i + 1):
                for g in range(groups):
                    entry = by_own[i, 0, g] * centre[j, 0, g] + by_own[j, 0, g] * (centre[i, 0, g] + own[i, 0, g])
                    middle[i, j, g] = middle[j, i, g] = entry + by_density[0] * (i == j)
        through_m = _times(half, _times(upper, _times(middle, inverse)))
        for i in range(k):
            for j in range(k):
                for g in range(groups):
                    direct = given[i, 0, g] * spherical[j, 0, g] + score[i, 0, g] * by_right[j, 0, g]
                    by_roots[at_root + i * k + j] += direct - through_m[i, j, g]
        at, at_root, at_blocks = at + k * groups, at_root + k * k, at_blocks + k * k * groups
    return by_z, by_roots, by_scores


@kernel
def centred_density(b: Floats, roots: Floats, shapes: Ints) -> tuple[Floats, Floats, Floats]:
    """The log prior density (1,) of effects that are sampled as they are, and its gradients."""
    density, by_b, by_roots = -b.size * np.log(2 * np.pi) / 2, np.empty(b.size), np.empty(roots.size)
    at = at_root = np.intp(0)
    for factor in range(len(shapes)):
        k, groups = shapes[factor, 0], shapes[factor, 1]
        inverse = np.linalg.inv(_stretch(roots, at_root, k, k, np.intp(1)).reshape(k, k))
        spherical = inverse @ _stretch(b, at, k, np.intp(1), groups).reshape(k, groups)
        density += groups * np.linalg.slogdet(inverse)[1] - np.sum(spherical**2) / 2
        _store(by_b, at, -inverse.T @ spherical)
        _store(by_roots, at_root, inverse.T @ (spherical @ spherical.T - groups * np.eye(k)))
        at, at_root = at + k * groups, at_root + k * k
    return np.full(1, density), by_b, by_roots


def sparse_columns(design: Design, factors: Sequence[GroupedTerms]) -> tuple[Ints, Floats]:
    """Z by its entries: for each of a row's K effects, its place among all q, and its value. Both (K, n)."""
    places, start = [], 0
    for factor in factors:
        places.append(
            start + factor.levels * np.arange(factor.width)[:, None] + design.groupings[factor.grouping].codes
        )
        start += factor.width * factor.levels
    return np.vstack(places), np.vstack([factor.columns(design) for factor in factors])


@kernel
def z_times(b: Floats, places: Ints, values: Floats) -> Floats:
    out, stacked = np.zeros((1, places.shape[1])), _stretch(b, np.intp(0), np.intp(1), np.intp(1), b.size)
    for j in range(len(places)):
        add_effects(places[j], values[j : j + 1], stacked, out)
    return out[0]


@kernel
def z_times_gradient(b: Floats, places: Ints, values: Floats, by_rows: Floats) -> Floats:
    out, stacked = np.zeros((1, 1, 1, b.size)), np.ascontiguousarray(by_rows).reshape(1, 1, by_rows.size)
    for j in range(len(places)):
        sum_products(places[j], values[j : j + 1], stacked, None, out)
    return out.reshape(b.size)
