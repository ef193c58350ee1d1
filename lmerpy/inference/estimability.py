"""Which combinations of the coefficients the data determine (Searle 1971, Linear Models, section 5.4)."""

import numpy as np
from scipy import linalg

from lmerpy.arrays import Floats
from lmerpy.models.fit import LikelihoodFit

_ROUNDING = 1e-13
_INDEPENDENT = 1e-7  # the least singular value, over the largest, that counts towards a rank


def estimable_part(fit: LikelihoodFit, rows: Floats, magnitudes: Floats | None = None, accuracy: float = 0) -> Floats:
    """`rows` (m, all columns + others) without the aliased columns; NaN where the data do not determine them.

    magnitudes: for rows that are sums, the sums of their terms' absolute values, which bound the rounding errors.
    accuracy: any further relative error of the rows.
    """
    X = fit.design.columns
    kept = fit.basis.kept
    sizes = np.sqrt(np.einsum("pn,pn->p", X, X) / fit.design.n)
    magnitudes = np.abs(rows) if magnitudes is None else magnitudes
    rounding = _ROUNDING * _in_column_units(magnitudes[:, : len(X)], sizes)
    L, others = np.hsplit(rows, [len(X)])
    L = np.where(np.abs(L) < rounding, 0, L)
    if len(kept) == len(X):
        return np.hstack([L, others])

    dropped = np.setdiff1d(np.arange(len(X)), kept)
    aliases = fit.basis.aliases[:, dropped]
    # The aliases hold only nearly even in the data, and their error grows with a row's distance from the data.
    in_data = np.abs(X[dropped] - aliases.T @ X[kept]).max(axis=1) + _ROUNDING * sizes[dropped]
    conditioning = fit.basis.to_coefficients * np.sqrt(fit.prior_weights.mean()) / fit.basis.units[fit.basis.predictors]
    distances = np.linalg.norm(L[:, kept] @ conditioning, axis=1)
    in_rows = accuracy * _in_column_units(np.abs(L), sizes) + 10 * rounding
    allowed = 2 * np.outer(distances, in_data) + in_rows[:, dropped]
    is_estimable = np.all(np.abs(L[:, dropped] - L[:, kept] @ aliases) <= allowed, axis=1)
    return np.where(is_estimable[:, None], np.hstack([L[:, kept], others]), np.nan)


def estimable_combinations(
    fit: LikelihoodFit, rows: Floats, magnitudes: Floats, accuracy: float = 0
) -> tuple[Floats, bool]:
    """Rows as `estimable_part` gives them that span all that the data determine of `rows`, and whether any is lost."""
    is_known = ~np.isnan(rows).any(axis=1)
    estimable = estimable_part(fit, rows[is_known], magnitudes[is_known], accuracy)
    is_lost = np.isnan(estimable[:, -1])
    if not is_lost.any():
        return estimable, not is_known.all()
    X = fit.design.columns
    kept = fit.basis.kept
    dropped = np.setdiff1d(np.arange(len(X)), kept)
    lost = rows[is_known][is_lost]
    departures = lost[:, dropped] - lost[:, kept] @ fit.basis.aliases[:, dropped]
    sizes = (np.abs(lost[:, dropped]) + np.abs(lost[:, kept]) @ np.abs(fit.basis.aliases[:, dropped])).max(axis=0)
    sizes += _ROUNDING / _INDEPENDENT * _in_column_units(np.abs(lost[:, : len(X)]), X.std(axis=1))[:, dropped].max(0)
    free = linalg.null_space((departures / np.where(sizes > 0, sizes, 1)).T, rcond=_INDEPENDENT).T
    combined = np.delete(free @ lost, dropped, axis=1)
    is_void = np.abs(combined) <= _INDEPENDENT * np.abs(np.delete(lost, dropped, axis=1)).max(axis=0)
    return np.vstack([estimable[~is_lost], combined[~is_void.all(axis=1)]]), True


def _in_column_units(magnitudes: Floats, sizes: Floats) -> Floats:
    """(m, columns): each row's largest entry, in the unit of each column. A column of zeros has only its own entry."""
    is_empty = sizes == 0
    largest = np.max(magnitudes[:, ~is_empty] / sizes[~is_empty], axis=1, keepdims=True, initial=0)
    return np.where(is_empty, magnitudes, largest * sizes)
