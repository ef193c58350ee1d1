"""Adaptive Gauss-Hermite quadrature for one scalar term, as a correction to the Laplace approximation.

Liu and Pierce (1994, Biometrika 81, 624-629). For a group with information A and conditional
variance C, the nodes are the mode plus d = sqrt(C) z, and the Laplace integral is multiplied by the
mean over z of exp(r), where r is the log-likelihood at d less its quadratic approximation.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.numerics.pirls import PIRLS
from lmerpy.numerics.solver import Solver

SMALLEST_VARIANCE = 1e-12  # the derivative in C divides by sqrt(C)


class Correction(NamedTuple):
    """What is added to the deviance, with its partial derivatives. W and g are those of the term's predictor."""

    value: Floats  # (B,)
    by_inputs: Floats  # (T, B, n), holding W and g fixed
    by_W: Floats  # (B, n)
    by_g: Floats  # (B, n)
    by_variance: Floats  # (B, 1, 1)


@cache
def _rule(points: int) -> tuple[Floats, Floats]:
    nodes, weights = special.roots_hermitenorm(points)
    return nodes[:, None], np.log(weights / weights.sum())[:, None]


def outermost_node(points: int) -> float:
    return float(_rule(points)[0].max())


def _at_shifts(modes: PIRLS, shifts: Floats) -> Floats:
    """(1 + T, B, J, n): the log-likelihood and scores, with the last active predictor moved by `shifts` (B, J, n)."""
    conditional = modes.conditional
    count = shifts.shape[1]
    eta = conditional.predictors(modes.point.eta).repeat(count, axis=1)
    eta[conditional.active - 1] += shifts.reshape(eta.shape[1:])
    y = conditional.y.repeat(count, axis=0)
    out = conditional.density.run(conditional.density.programs.score, y, eta, conditional.scalars.repeat(count, axis=0))
    return out.reshape(len(out), *shifts.shape)


def correction(modes: PIRLS, cholesky: Solver, points: int) -> Correction:
    nodes, log_weights = _rule(points)
    Z = modes.basis.Z
    codes = Z.factors[0].codes
    column = Z.factors[0].columns[0]
    own = modes.conditional.active  # the place of the term's score, after the log-likelihood
    A = cholesky.ZtZ[:, None]  # (B, 1, G)
    C = cholesky.group_variances(0)[:, 0]
    shifts = np.sqrt(C) * nodes  # (B, J, G)
    shifted = _at_shifts(modes, column * shifts[..., codes])
    at_mode = _at_shifts(modes, np.zeros((len(A), 1, Z.n)))

    mode_score = Z.group_sums(column * at_mode[own])
    gains = Z.group_sums(shifted[0] - at_mode[0])
    remainder = np.where(np.isnan(gains), -np.inf, gains) - mode_score * shifts + A * shifts**2 / 2
    total = special.logsumexp(remainder + log_weights, axis=1, keepdims=True)
    posterior = np.exp(remainder + log_weights - total)
    by_row = posterior[..., codes]
    scores = np.where(by_row > 0, shifted[1:], 0)  # a node outside the family's range has no weight

    slopes = Z.group_sums(column * scores[own - 1]) - mode_score + A * shifts
    by_C = np.sum(posterior * slopes * shifts, axis=1, keepdims=True) / (2 * C)
    by_A = np.sum(posterior * shifts**2, axis=1, keepdims=True) / 2 - C**2 * by_C
    return Correction(
        -2 * total.sum(axis=(1, 2)),
        -2 * (np.sum(by_row * scores, axis=2) - at_mode[1:, :, 0]),
        -2 * column**2 * by_A[:, 0, codes],
        2 * column * np.sum(posterior * shifts, axis=1)[:, codes],
        -2 * np.sum(by_C * (1 - A * C) ** 2, axis=2, keepdims=True),
    )
