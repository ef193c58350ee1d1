"""The residuals of rows that a fit has not seen: their SDs, and draws of them."""

from typing import Any

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.design.residual_design import tied_rows
from lmerpy.design.residual_replay import new_dispersion_columns, new_series
from lmerpy.errors import DataError, counted
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.numerics.correlated import layout_for
from lmerpy.numerics.residual_covariance import ResidualRows


def new_U(fit: CorrelatedFit, newdata: Any) -> Floats:
    """(r, rows): the conditioned columns of the log SD. NaN where a value is missing."""
    return fit.residual.dispersion.conditioned(new_dispersion_columns(fit.design, newdata))


class NewRowDraws:
    """In the place of `fit.draw`, for the `complete` rows of `newdata`. Their residuals are drawn afresh."""

    def __init__(self, fit: CorrelatedFit, newdata: Any, complete: Ints | slice) -> None:
        params = fit.estimates.params
        log_sds = params[0, fit.residual.of_dispersion] @ new_U(fit, newdata)[:, complete]
        self.sds = fit.effects_unit * np.exp(log_sds)
        n = len(self.sds)
        series = fit.design.series
        groups = np.arange(n)
        coordinates = np.zeros((1, n))
        if series is not None:
            new = new_series(fit.design, newdata)
            groups = new.groups[complete]
            coordinates = new.coordinates[:, complete]
            unplaced = int(np.sum(~new.is_placed[complete])) or len(tied_rows(groups, coordinates))
            if unplaced:
                raise DataError(
                    f"{series.structure!r} cannot place {counted(unplaced, 'row')} of newdata. Give each a group, and "
                    "a time or visit of the fitted kind that no other row of its group has."
                )
        self.layout = layout_for(ResidualRows(fit.residual.correlation, groups, coordinates, np.zeros((0, n))))
        self.R = self.layout.at(params[:, fit.residual.of_correlation])
        if not np.isfinite(self.R.log_determinant[0]):
            raise DataError("The fitted correlation is impossible for groups so large or close. Use fewer new rows.")

    def __call__(self, eta: Floats, sizes: Floats, rng: np.random.Generator) -> Floats:
        noise = self.layout.unsorted(self.R.colour(rng.standard_normal((1, *eta.shape[1:])))[0])
        return eta[0] + noise * self.sds / np.sqrt(sizes)
