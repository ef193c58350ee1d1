"""How a linear fit's residuals correlate in time or space (Pinheiro and Bates 2000, sections 5.3.1 and 5.3.2)."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits, views
from lmerpy.arrays import Floats
from lmerpy.boundary import public
from lmerpy.design.design import Design, Series
from lmerpy.design.residual_design import coordinates_of, series_in
from lmerpy.design.residual_forms import cor_struct
from lmerpy.errors import ArgumentError, DataError, LimitError, choose, whole_number
from lmerpy.formula.algebra import term_text
from lmerpy.models.generics import generic
from lmerpy.models.linear import LinearFit
from lmerpy.models.predictions import fitted_predictors

_DISTANCE_DIGITS = 10  # distances that agree to so many are one


@dataclass(frozen=True, eq=False, repr=False)
class _ByLag:
    table: pd.DataFrame
    resType: str

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def __repr__(self) -> str:
        return self.table.to_string(index=False)


class Autocorrelations(_ByLag):
    """From `ACF`. Its frame has `lag`, `ACF` and `n.pairs`."""

    @public
    def plot(self, *, alpha: float = 0.05, ax: Any = None) -> Any:
        """A bar for each lag, with the bounds within which independent residuals stay at the level `alpha`."""
        return views.plot(self, alpha=alpha, ax=ax)


class Semivariances(_ByLag):
    """From `Variogram`. Its frame has `variog`, `dist` and `n.pairs`."""

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """The semivariance against the distance."""
        return views.plot(self, ax=ax)


def _series(design: Design, tool: str, form: str | None) -> Series:
    """By default that of the model's correlation, or else the rows of each level of its first grouping, in order."""
    own = design.series
    if form is None and own is not None:
        if tool != "ACF" or own.structure.name not in ("corCAR1", "corExp", "corGaus"):
            return own
        form = own.structure.form
    elif form is None:
        form = f"~ 1 | {term_text(design.terms[0].grouping.variables)}" if design.terms else "~ 1"
    return series_in(design, cor_struct(tool, form))


def _residuals(fit: LinearFit, resType: str) -> tuple[str, Floats]:
    kind = choose("resType", str(resType).replace("ised", "ized"), ["pearson", "response", "normalized"])
    values = fit.residuals_of(fitted_predictors(fit), kind)
    return kind, values if kind == "response" else values / fit.estimates.sigma[0]


@generic
def ACF(
    fit: LinearFit, form: str | None = None, maxLag: int | None = None, resType: str = "pearson"
) -> Autocorrelations:
    """The autocorrelation of the residuals within groups at each lag. `.plot()` draws it.

    form: the time and the groups, as in `corAR1`. The default is that of the fit's `correlation`, or else the order of
        the rows within its first grouping.
    maxLag: the last lag; by default 10 log10 of the longest series.
    resType: "pearson" shows the correlation that a model must describe, and "normalized" what the fit leaves of it.

    >>> fit = lmer("Reaction ~ Days + (1 | Subject)", load_dataset("sleepstudy"))
    >>> ACF(fit, "~ Days | Subject", maxLag=2).to_frame()["ACF"].round(2).tolist()
    [1.0, 0.38, 0.09]
    """
    kind, values = _residuals(fit, resType)
    series = _series(fit.design, "ACF", form)
    times = coordinates_of(series, series.times, None)[0]
    last = min(series.longest - 1, int(10 * np.log10(series.longest + 1))) if maxLag is None else maxLag
    last = min(whole_number("maxLag", last), round(np.ptp(times)))
    places = pd.Index(series.groups * (np.ptp(times) + last + 1) + times)  # no lag reaches the next group
    rows = []
    for lag in range(last + 1):
        later = places.get_indexer(places + lag)
        products = values[later >= 0] * values[later[later >= 0]]
        if len(products):
            rows.append((lag, products.mean() / np.mean(values**2), len(products)))
    return Autocorrelations(pd.DataFrame(rows, columns=["lag", "ACF", "n.pairs"]), kind)


def _pairs(series: Series, values: Floats, farthest: float) -> Iterator[Floats]:
    """(2, pairs): distances up to `farthest` within groups, and half the squared differences, a few at a time."""
    order = np.lexsort((series.times[0], series.groups))
    groups = series.groups[order]
    times = series.times[:, order]
    values = values[order]
    first = np.arange(len(order))
    count = 0
    for offset in range(1, series.longest):
        first = first[first + offset < len(order)]
        is_near = times[0, first + offset] - times[0, first] <= farthest
        first = first[(groups[first + offset] == groups[first]) & is_near]
        count += len(first)
        if count > limits.VARIOGRAM_PAIRS:
            raise LimitError(
                f"There are over {limits.VARIOGRAM_PAIRS:,} pairs of rows. Give maxDist, or a smaller one."
            )
        distances = np.linalg.norm(times[:, first + offset] - times[:, first], axis=0)
        yield np.array([distances, (values[first + offset] - values[first]) ** 2 / 2])[:, distances <= farthest]
        if not len(first):
            return


@generic
def Variogram(
    fit: LinearFit, form: str | None = None, resType: str = "pearson", maxDist: float | None = None, nint: int = 20
) -> Semivariances:
    """Half the mean squared difference between residuals of one group, by their distance. `.plot()` draws it.

    It is flat if they are independent, and rises with distance if near rows are alike.

    form, resType: as in `ACF`, but `form` may have any times, or several coordinates, as in `corExp`.
    maxDist: leave out pairs that are farther apart.
    nint: if there are more distinct distances, they are pooled in so many intervals of about equal counts.

    >>> fit = lmer("Reaction ~ Days + (1 | Subject)", load_dataset("sleepstudy"))
    >>> Variogram(fit, "~ Days | Subject", maxDist=3).to_frame()["variog"].round(2).tolist()
    [0.51, 0.76, 0.96]
    """
    kind, values = _residuals(fit, resType)
    nint = whole_number("nint", nint)
    if maxDist is not None and not (isinstance(maxDist, Real) and maxDist > 0):
        raise ArgumentError(f"maxDist must be a positive distance, not {maxDist!r}.")
    series = _series(fit.design, "Variogram", form)
    distances, halves = np.hstack(list(_pairs(series, values, np.inf if maxDist is None else maxDist)))
    if not len(distances):
        raise DataError(f"No two rows of a group are within {maxDist:g} of each other. Raise maxDist.")
    rounded = np.round(distances / distances.max(), _DISTANCE_DIGITS)
    ends = np.unique(rounded)
    if len(ends) > nint:
        ends = np.quantile(rounded, np.linspace(0, 1, nint + 1)[1:])
    pooled = pd.DataFrame({"variog": halves, "dist": distances}).groupby(np.searchsorted(ends, rounded))
    table = pd.DataFrame({"variog": pooled["variog"].mean(), "dist": pooled["dist"].median(), "n.pairs": pooled.size()})
    return Semivariances(table.reset_index(drop=True), kind)
