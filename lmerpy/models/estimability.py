"""Which new rows a fit can predict once it has dropped aliased columns (Searle 1971, Linear Models, section 5.4)."""

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.design.replay import Matrices
from lmerpy.errors import RankWarning, counted, listing, warn
from lmerpy.models.fit import LikelihoodFit

_OF_SPREAD = 1e-7  # as in choosing the aliased columns
_OF_SIZE = 1e-11  # for rounding, in columns with a far origin


def is_estimable(fit: LikelihoodFit, columns: Floats) -> Bools:
    """(m,): whether in each row of `columns` (p, m) the dropped ones follow from the others as they did in the fit."""
    fitted = fit.design.columns
    kept = fit.basis.kept
    dropped = np.setdiff1d(np.arange(len(fitted)), kept)
    aliases = fit.basis.aliases[:, dropped].T

    def departure(X: Floats) -> Floats:
        return np.abs(X[dropped] - aliases @ X[kept])

    usual = 2 * departure(fitted).max(axis=1) + _OF_SPREAD * fitted[dropped].std(axis=1)
    size = np.abs(aliases) @ np.abs(columns[kept]) + np.abs(fitted[dropped]).max(axis=1, keepdims=True)
    return np.all(departure(columns) <= usual[:, None] + _OF_SIZE * size, axis=0)


def estimable_rows(fit: LikelihoodFit, rows: Matrices) -> Matrices:
    """`rows`, with those that the data do not determine counted as incomplete."""
    if len(fit.basis.kept) == len(fit.design.columns):
        return rows
    return without_inestimable(rows, is_estimable(fit, rows.columns))


def without_inestimable(rows: Matrices, estimable: Bools) -> Matrices:
    if estimable.all():
        return rows
    labels = rows.index[rows.complete][~estimable].tolist()
    warn(
        f"The fit cannot predict {counted(len(labels), 'row')} ({listing(labels)}), given as NaN: the fitted data "
        "have no such combination of predictors, as in an empty cell. Remove the terms whose columns were dropped "
        "to predict from the others.",
        RankWarning,
    )
    return rows.only(estimable)
