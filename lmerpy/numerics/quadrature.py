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
from lmerpy.numerics.cholesky import Cholesky
from lmerpy.numerics.modes import Modes

SMALLEST_VARIANCE = 1e-12  # the derivative in C divides by sqrt(C)


class Correction(NamedTuple):
    """What is added to the deviance, with its partial derivatives."""

    value: Floats  # (B,)
    by_eta: Floats  # (B, n), holding the expected weights and alpha fixed
    by_weight: Floats  # (B, n)
    by_score: Floats  # (B, n)
    by_variance: Floats  # (B, 1, 1)
    by_dispersion: Floats  # (B,)


@cache
def _rule(points: int) -> tuple[Floats, Floats]:
    nodes, weights = special.roots_hermitenorm(points)
    return nodes[:, None], np.log(weights / weights.sum())[:, None]


def outermost_node(points: int) -> float:
    return float(_rule(points)[0].max())


def correction(modes: Modes, cholesky: Cholesky, points: int) -> Correction:
    rows, working, (nodes, log_weights) = modes.rows, modes.working, _rule(points)
    effects = rows.basis.Z
    codes, column = effects.factors[0].codes, effects.factors[0].columns[0]
    information, variance = cholesky.ZtZ[:, None], cholesky.selected_inverse[:, None]  # (B, 1, G)
    shifts = np.sqrt(variance) * nodes  # (B, K, G)
    y, dispersion = modes.y[:, None], modes.dispersion[:, None]
    eta = modes.point.eta[:, None] + column * shifts[..., codes]  # (B, K, n)
    shifted = rows.working(y, eta, dispersion)

    mode_score = effects.transposed(working.score[:, None])
    gains = effects.group_sums(shifted.log_likelihood - working.log_likelihood[:, None])
    remainder = np.where(np.isnan(gains), -np.inf, gains) - mode_score * shifts + information * shifts**2 / 2
    total = special.logsumexp(remainder + log_weights, axis=1, keepdims=True)
    posterior = np.exp(remainder + log_weights - total)
    by_row = posterior[..., codes]

    def row_mean(values: Floats) -> Floats:
        return np.where(by_row > 0, by_row * values, 0).sum(axis=1)

    slopes = effects.transposed(np.where(by_row > 0, shifted.score, 0)) - mode_score + information * shifts
    by_variance = np.sum(posterior * slopes * shifts, axis=1, keepdims=True) / (2 * variance)
    by_information = np.sum(posterior * shifts**2, axis=1, keepdims=True) / 2 - variance**2 * by_variance
    by_dispersion = np.zeros(len(y))
    if rows.family.has_dispersion:
        at_nodes = rows.family.log_density_slope(y, rows.mean(eta), rows.weights, dispersion)
        at_mode = rows.family.log_density_slope(modes.y, rows.mean(modes.point.eta), rows.weights, modes.dispersion)
        by_dispersion = np.sum(row_mean(at_nodes) - at_mode, axis=1)
    return Correction(
        -2 * total.sum(axis=(1, 2)),
        -2 * (row_mean(shifted.score) - working.score),
        -2 * column**2 * by_information[:, 0, codes],
        2 * column * np.sum(posterior * shifts, axis=1)[:, codes],
        -2 * np.sum(by_variance * (1 - information * variance) ** 2, axis=2, keepdims=True),
        -2 * by_dispersion,
    )
