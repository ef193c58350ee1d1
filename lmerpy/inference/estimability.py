"""Which combinations of the coefficients the data determine (Searle 1971, Linear Models, section 5.4)."""

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.models.fit import LikelihoodFit

_ALIASING = 1e-7  # the relative gap below which the fit, too, takes a column for a combination of others
_ROUNDING = 1e-13


def estimable_part(fit: LikelihoodFit, rows: Floats, magnitudes: Floats | None = None) -> Floats:
    """`rows` (m, all columns + offset) without the aliased columns; NaN where the data do not determine them.

    magnitudes: for rows that are sums, the sums of their terms' absolute values, which bound the rounding errors.
    """
    basis = fit.basis
    columns = fit.design.columns
    sizes = np.sqrt(np.einsum("pn,pn->p", columns, columns) / fit.design.n)
    magnitudes = np.abs(rows) if magnitudes is None else magnitudes
    rounding = _ROUNDING * _in_column_units(magnitudes[:, :-1], sizes)
    L = np.where(np.abs(rows[:, :-1]) < rounding, 0, rows[:, :-1])
    gaps = np.abs(L - L[:, basis.kept] @ basis.aliases)
    is_estimable = np.all(gaps <= _ALIASING * _in_column_units(np.abs(L), sizes) + 10 * rounding, axis=1)
    return np.where(is_estimable[:, None], np.column_stack([L[:, basis.kept], rows[:, -1]]), np.nan)


def _in_column_units(magnitudes: Floats, sizes: Floats) -> Floats:
    """(m, columns): each row's largest entry, in the unit of each column. A column of zeros has only its own entry."""
    is_empty = sizes == 0
    largest = np.max(magnitudes[:, ~is_empty] / sizes[~is_empty], axis=1, keepdims=True, initial=0)
    return np.where(is_empty, magnitudes, largest * sizes)
