"""Which combinations of the coefficients the data determine (Searle 1971, Linear Models, section 5.4)."""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.models.fit import LikelihoodFit

_ROUNDING = 1e-13


def estimable_part(fit: LikelihoodFit, rows: Floats, magnitudes: Floats | None = None, accuracy: float = 0) -> Floats:
    """`rows` (m, all columns + offset) without the aliased columns; NaN where the data do not determine them.

    magnitudes: for rows that are sums, the sums of their terms' absolute values, which bound the rounding errors.
    accuracy: any further relative error of the rows.
    """
    X = fit.design.columns
    kept = fit.basis.kept
    sizes = np.sqrt(np.einsum("pn,pn->p", X, X) / fit.design.n)
    magnitudes = np.abs(rows) if magnitudes is None else magnitudes
    rounding = _ROUNDING * _in_column_units(magnitudes[:, :-1], sizes)
    L = np.where(np.abs(rows[:, :-1]) < rounding, 0, rows[:, :-1])
    if len(kept) == len(X):
        return np.column_stack([L, rows[:, -1]])

    dropped = np.setdiff1d(np.arange(len(X)), kept)
    aliases = fit.basis.aliases[:, dropped]
    # The aliases hold only nearly even in the data, and their error grows with a row's distance from the data.
    in_data = np.abs(X[dropped] - aliases.T @ X[kept]).max(axis=1) + _ROUNDING * sizes[dropped]
    conditioning = fit.basis.to_coefficients * np.sqrt(fit.prior_weights.mean()) / fit.basis.units[fit.basis.predictors]
    distances = np.linalg.norm(L[:, kept] @ conditioning, axis=1)
    in_rows = accuracy * _in_column_units(np.abs(L), sizes) + 10 * rounding
    allowed = 2 * np.outer(distances, in_data) + in_rows[:, dropped]
    is_estimable = np.all(np.abs(L[:, dropped] - L[:, kept] @ aliases) <= allowed, axis=1)
    return np.where(is_estimable[:, None], np.column_stack([L[:, kept], rows[:, -1]]), np.nan)


def _in_column_units(magnitudes: Floats, sizes: Floats) -> Floats:
    """(m, columns): each row's largest entry, in the unit of each column. A column of zeros has only its own entry."""
    is_empty = sizes == 0
    largest = np.max(magnitudes[:, ~is_empty] / sizes[~is_empty], axis=1, keepdims=True, initial=0)
    return np.where(is_empty, magnitudes, largest * sizes)
