"""Adaptive Gauss-Hermite quadrature over the k effects of one grouping, as a correction to the Laplace approximation.

Liu and Pierce (1994, Biometrika 81, 624-629); Pinheiro and Chao (2006, JCGS 15, 58-81). For a group with information
A and conditional covariance C = LL', the nodes are the mode plus d = L z, for z on a product grid. The Laplace integral
is multiplied by the mean over z of exp(r), where r is the log-likelihood at d less its quadratic approximation.

L is triangular. An effect with no variance then has an axis of the grid to itself, so the result stays smooth in C at a
singular fit. Below, a group's matrices are the last two axes of arrays (B, G, k, k).
"""

import itertools
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.numerics.pirls import PIRLS
from lmerpy.numerics.solver import Solver

_JITTER = 1e-12  # on the diagonal of C, since the derivative in C divides by L
_ROWS_AT_ONCE = 100_000  # rows times nodes, so that memory does not grow with the grid
_NO_HEIGHT = -1e300  # of a node outside the family's range, on the log scale


class Correction(NamedTuple):
    """What is added to the deviance, with its partial derivatives. W and g are those of the active predictors."""

    value: Floats  # (B,)
    by_inputs: Floats  # (T, B, n), holding W and g fixed
    by_W: Floats  # packed
    by_g: Floats  # (A, B, n)
    by_covariance: Floats  # (B, G, k, k): each group's part


@dataclass
class _Sums:
    """Over the nodes so far, each weighted by its share of the integral times exp(-`peak`)."""

    peak: Floats  # (B, G)
    total: Floats  # (B, G)
    scores: Floats  # (T, B, n)
    z: Floats  # (B, G, k)
    z_z: Floats  # (B, G, k, k)
    slopes_z: Floats  # (B, G, k, k): the derivatives of r in d, times z'


@cache
def _grid(points: int, width: int) -> tuple[Floats, Floats]:
    """The nodes (J, k) and log weights (J,) of a rule for k standard normal variables."""
    nodes, weights = special.roots_hermitenorm(points)
    places = np.array(list(itertools.product(range(points), repeat=width)))
    return nodes[places], np.log(weights / weights.sum())[places].sum(axis=1)


def outermost_node(points: int, width: int) -> float:
    """Its distance from the mode, in conditional SDs."""
    return float(_grid(points, 1)[0].max() * np.sqrt(width))


def _lower_root(C: Floats) -> Floats:
    """Cholesky factors. Where the modes were not found they are NaN, which NumPy's function would not allow."""
    L = np.zeros_like(C)
    for j in range(C.shape[-1]):
        column = C[..., j:, j] - np.matvec(L[..., j:, :j], L[..., j, :j])
        pivot = column[..., :1] + _JITTER * (1 + C[..., j, j, None])
        column[..., :1] = np.where(pivot > 0, pivot, np.nan)
        L[..., j:, j] = column / np.sqrt(column[..., :1])
    return L


def _through_root(L: Floats, by_L: Floats) -> Floats:
    """From a derivative in L to the one in C (Murray 2016, arXiv 1602.07527)."""
    width = L.shape[-1]
    inverse = np.zeros_like(L)
    for i, unit in enumerate(np.eye(width)):
        inverse[..., i, :] = (unit - np.vecmat(L[..., i, :i], inverse[..., :i, :])) / L[..., i, i, None]
    lower = (L.mT @ by_L) * (np.tri(width) - np.eye(width) / 2)
    return inverse.mT @ (lower + lower.mT) @ inverse / 2


def _at_shifts(modes: PIRLS, shifts: Floats) -> tuple[Floats, Floats, Floats]:
    """With the effects moved by `shifts` (B, J, k, G): the rows' log-likelihoods (B, J, n) and scores (T, B, J, n),
    and the groups' scores (B, J, k, G)."""
    conditional = modes.conditional
    density = conditional.density
    Z = modes.basis.Z
    batch, count = shifts.shape[:2]
    eta = conditional.predictors(modes.point.eta).repeat(count, axis=1)
    eta[: conditional.active] += Z.times_each(shifts.reshape(batch * count, -1))
    y = conditional.y.repeat(count, axis=0)
    out = density.run(density.programs.score, y, eta, conditional.scalars.repeat(count, axis=0))
    out = out.reshape(len(out), batch, count, Z.n)
    return out[0], out[1:], Z.transposed(*out[1 : 1 + conditional.active]).reshape(shifts.shape)


def _sum_over_grid(modes: PIRLS, A: Floats, L: Floats, points: int) -> _Sums:
    """The `scores` are measured from those at the mode."""
    Z = modes.basis.Z
    codes = Z.factors[0].codes
    batch, groups, width, _ = L.shape
    all_nodes, log_weights = _grid(points, width)
    mode_rows, mode_scores, mode_slopes = _at_shifts(modes, np.zeros((batch, 1, width, groups)))
    sums = _Sums(
        peak=np.full((batch, groups), _NO_HEIGHT),
        total=np.zeros((batch, groups)),
        scores=np.zeros((len(mode_scores), batch, Z.n)),
        z=np.zeros((batch, groups, width)),
        z_z=np.zeros(L.shape),
        slopes_z=np.zeros(L.shape),
    )
    roots = np.ascontiguousarray(np.moveaxis(L, 1, 3))  # groups last, as the effects have them
    pulls = np.ascontiguousarray(np.moveaxis(A @ L, 1, 3))
    step = max(_ROWS_AT_ONCE // (batch * Z.n), 1)
    for first in range(0, len(all_nodes), step):
        nodes = all_nodes[first : first + step]
        shifts = np.einsum("bikg,jk->bjig", roots, nodes, order="C")
        pull = np.einsum("bikg,jk->bjig", pulls, nodes)  # A d
        rows, scores, slopes = _at_shifts(modes, shifts)
        remainder = Z.group_sums(rows - mode_rows) + np.sum((pull / 2 - mode_slopes) * shifts, axis=2)
        heights = np.fmax(remainder + log_weights[first : first + step, None], -np.inf)
        peak = np.maximum(sums.peak, heights.max(axis=1))
        kept = np.exp(sums.peak - peak)
        weights = np.exp(heights - peak[:, None])  # (B, J, G)
        by_row = weights[..., codes]
        scores -= mode_scores
        slopes += pull - mode_slopes
        if not weights.all():  # the scores at a node with no weight need not be finite
            scores = np.where(by_row > 0, scores, 0)
            slopes = np.where(weights[:, :, None] > 0, slopes, 0)
        squares = (nodes[:, :, None] * nodes[:, None]).reshape(len(nodes), -1)
        sums = _Sums(
            peak=peak,
            total=kept * sums.total + weights.sum(axis=1),
            scores=kept[:, codes] * sums.scores + np.einsum("tbjn,bjn->tbn", scores, by_row),
            z=kept[..., None] * sums.z + weights.mT @ nodes,
            z_z=kept[..., None, None] * sums.z_z + (weights.mT @ squares).reshape(L.shape),
            slopes_z=kept[..., None, None] * sums.slopes_z + (weights[:, :, None] * slopes).swapaxes(1, 3) @ nodes,
        )
    return sums


def correction(modes: PIRLS, solver: Solver, points: int) -> Correction:
    """With `points` nodes along each of the k axes."""
    Z = modes.basis.Z
    A = np.moveaxis(Z.pattern.diagonal(solver.ZtZ), 3, 1)
    C = np.moveaxis(solver.group_variances(0), 3, 1)
    L = _lower_root(C)
    sums = _sum_over_grid(modes, A, L, points)
    total = sums.total[..., None, None]

    # Derivatives of each group's log mean of exp(r). C = (Sigma^-1 + A)^-1 moves with A and with Sigma.
    by_C = _through_root(L, sums.slopes_z / total)
    by_A = L @ (sums.z_z / total) @ L.mT / 2 - C @ by_C @ C
    shrinkage = np.eye(L.shape[-1]) - C @ A
    by_covariance = shrinkage.mT @ by_C @ shrinkage
    mean_shift = np.matvec(L, sums.z / total[..., 0])
    return Correction(
        value=-2 * np.sum(sums.peak + np.log(sums.total), axis=1),
        by_inputs=-2 * sums.scores / sums.total[:, Z.factors[0].codes],
        by_W=-2 * Z.quadratic_forms(np.moveaxis(by_A, 1, 3).reshape(len(L), -1)),
        by_g=2 * Z.times_each(mean_shift.mT.reshape(len(L), -1)),
        by_covariance=-2 * by_covariance,
    )
