"""Pointwise confidence bands for a likelihood fit's mean predictions, by the delta method."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from lmerpy.arrays import Floats, Ints
from lmerpy.design.replay import Matrices
from lmerpy.design.selection import selected_effects
from lmerpy.inference.quantities import quantity_of
from lmerpy.inference.uncertainty import PredictionRows
from lmerpy.models.predictions import linear_predictors

_INDEPENDENT = 1e-5  # the least singular value of gradients of unit length that counts as a direction


def confidence_band(fit: Any, rows: Matrices, averages: Any, means: Floats, starts: Ints, level: float) -> Floats:
    """(2, points) around `means`, from normal quantiles on the link scale. NaN where an end leaves the link's range.

    averages: sparse (rows, points), which makes the points from the rows' predictions.
    starts: the first point of each curve but the first.
    """
    selected = selected_effects(fit.design, None)
    quantity = quantity_of(fit, "response")
    link = quantity.link
    eta, slopes = quantity.linearised(fit, linear_predictors(fit, rows, selected))
    gradients = sparse.csc_array(averages[rows.complete] * link.slopes(eta)[0][:, None])
    errors = _standard_errors(fit, PredictionRows(fit, rows, selected, True, False, slopes), gradients, starts)
    margins = np.outer([-1, 1], ndtri((1 + level) / 2) * errors)
    with np.errstate(all="ignore"):
        centres = link.link(means)
        ends = link.mean(centres + margins / link.slopes(centres)[0])
    return np.where((ends[0] <= means) & (means <= ends[1]), ends, np.nan)


def _standard_errors(fit: Any, parts: PredictionRows, gradients: Any, starts: Ints) -> Floats:
    """Of weighted sums of linear predictors, from the mixed-model equations (Henderson 1975)."""
    fixed = parts.fixed @ gradients
    variance = np.zeros(gradients.shape[1])
    if fit.design.terms:
        pattern = fit.basis.pattern
        columns = np.vstack(parts.estimated)
        slots = np.vstack([of_term[:, codes] for of_term, codes in zip(pattern.slots, parts.codes, strict=True)])
        places = slots.ravel(), np.tile(np.arange(slots.shape[1]), len(slots))
        effects = sparse.csc_array((columns.ravel(), places), (pattern.q, slots.shape[1])) @ gradients
        fixed = fixed - parts.shrinkage(fit.solution) @ effects
        curves = np.split(np.arange(len(variance)), starts)
        variance = np.concatenate([_effects_variance(fit.solution.cholesky, effects[:, curve]) for curve in curves])
    root = parts.root(fit.solution)
    return np.sqrt(fit.effects_unit**2 * variance + np.sum((root.T @ fixed) ** 2, axis=0))


def _effects_variance(cholesky: Any, gradients: Any) -> Floats:
    """(points,) from sparse (q, points). One curve's gradients span few directions, and only those are solved for."""
    touched = np.unique(gradients.indices)
    block = gradients[touched].toarray()
    sizes = np.linalg.norm(block, axis=0)
    if not np.isfinite(sizes).all() or not sizes.any():
        return sizes
    vectors, values, _ = np.linalg.svd(block / np.where(sizes > 0, sizes, 1), full_matrices=False)
    vectors = vectors[:, values > _INDEPENDENT]
    directions = np.zeros((1, vectors.shape[1], gradients.shape[0]))
    loadings = vectors.T @ block
    directions[0][:, touched] = vectors.T
    covariance = cholesky.solve(directions)[0][0][:, touched] @ vectors
    return np.sum(covariance @ loadings * loadings, axis=0)
