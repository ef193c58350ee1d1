"""lme4's theta: each term's lower Cholesky factor of its relative covariance, packed by column."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, listing
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.parameters import structure_of

_ROUNDING = 1e-12  # of a row's length: what is left of a row that earlier ones explain


def lower_factor(root: Floats) -> Floats:
    """The lower triangular L with LL' = root root' and no negative diagonal, also when singular."""
    factor = np.zeros_like(root)
    rest = root.copy()
    for column, row in enumerate(rest):
        length = np.linalg.norm(row)
        if length > _ROUNDING * np.linalg.norm(root[column]):
            axis = row / length
            factor[column:, column] = rest[column:] @ axis
            rest -= np.outer(factor[:, column], axis)
    return factor


def relative_factors(fit: LikelihoodFit) -> list[Floats]:
    """Each term's lower Cholesky factor (k, k), relative to sigma in a linear model."""
    return [lower_factor(root[0] / fit.reported_unit) for root in fit.estimates.roots]


def theta_of(fit: LikelihoodFit) -> pd.Series:
    names = []
    values = []
    for term, factor in zip(fit.design.terms, relative_factors(fit), strict=True):
        for i, j in zip(*structure_of(term).theta_entries, strict=True):
            effects = [term.names[i]] if i == j else [term.names[i], term.names[j]]
            names.append(".".join([term.grouping.name, *effects]))
            values.append(factor[i, j])
    return pd.Series(values, names, dtype=float)


def _check_keys(start: Mapping[str, Any]) -> None:
    unknown = [key for key in start if key not in ("theta", "fixef", "beta")]
    if unknown:
        raise ArgumentError(f"start takes 'theta' and 'fixef', not {listing(unknown)}.")


def split_start(start: Any, names: Sequence[str]) -> tuple[Any, Floats | None]:
    """The theta and the coefficients (p,) in `glmer`'s `start`, each None if it is not given."""
    if not isinstance(start, Mapping):
        return start, None
    _check_keys(start)
    given = start.get("fixef", start.get("beta"))
    if given is None:
        return start.get("theta"), None
    try:
        if isinstance(given, Mapping | pd.Series) and len(given) == len(names):
            given = [given[name] for name in names]
        beta = np.asarray(given, dtype=np.float64).ravel()
    except (KeyError, TypeError, ValueError):
        beta = np.array([np.nan])
    if len(beta) != len(names) or not np.isfinite(beta).all():
        raise ArgumentError(f"start['fixef'] must hold a finite value for each of {listing(names)}, as fixef() does.")
    return start.get("theta"), beta


def params_from_start(problem: Any, start: Any) -> Floats:
    """The optimiser's covariance parameters (1, P) for a user's theta, moved clear of the boundary."""
    basis = problem.basis
    covariances = basis.covariances
    places = [block.structure.theta_entries for block in covariances.blocks]
    count = sum(len(rows) for rows, _ in places)
    if isinstance(start, Mapping):
        _check_keys(start)
        start = start.get("theta")
    try:
        theta = np.asarray(start, dtype=np.float64).ravel()
    except (TypeError, ValueError):
        theta = np.zeros(0)
    if len(theta) != count or not np.isfinite(theta).all():
        raise ArgumentError(f"start must hold the {count} finite values of theta, as getME(fit, 'theta') gives them.")
    matrices = []
    for block, (rows, columns) in zip(covariances.blocks, places, strict=True):
        factor = np.zeros((1, block.structure.width, block.structure.width))
        factor[0, rows, columns] = theta[: len(rows)]
        theta = theta[len(rows) :]
        matrices.append(factor @ factor.mT)
    return covariances.inside(covariances.matrices(basis.params_from(matrices)), problem.resolutions)
