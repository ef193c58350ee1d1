"""From a design's residuals to what the numerics take, and from their parameters to those that users see."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from lmerpy.arrays import Floats, Ints
from lmerpy.design.design import Design, Series
from lmerpy.design.residual_design import coordinates_of
from lmerpy.errors import DataError
from lmerpy.numerics.correlations import (
    Arma,
    ContinuousFirstOrder,
    Correlation,
    Decay,
    Exchangeable,
    FirstOrder,
    Uncorrelated,
)
from lmerpy.numerics.residual_covariance import DispersionBasis, ResidualLayout, ResidualRows
from lmerpy.numerics.visit_correlations import Antedependence, General, Stratified, Toeplitz


def _distances(series: Series) -> tuple[float, float, float]:
    """Within groups: the shortest distance, a typical one between neighbours, and about the longest."""
    longest = float(np.linalg.norm(np.ptp(series.times, axis=1)))
    if len(series.times) == 1:
        order = np.lexsort((series.times[0], series.groups))
        gaps = np.diff(series.times[0, order])[np.diff(series.groups[order]) == 0]
    else:  # a further axis keeps the groups apart
        points = np.vstack([series.times, 3 * longest * series.groups]).T
        gaps = KDTree(points).query(points, 2)[0][:, 1]
        gaps = gaps[gaps < 2 * longest]
    if not len(gaps):
        raise DataError(f"{series.structure!r} has nothing to correlate, since no group has two rows.")
    return float(gaps.min()), float(np.median(gaps)), longest


def _one_stratum(series: Series) -> Correlation:
    structure = series.structure
    match structure.name:
        case "corAR1":
            return FirstOrder("Phi", _distances(series)[1])
        case "ar1" | "ar1h":
            return FirstOrder("rho", _distances(series)[1])
        case "corARMA" if (structure.p, structure.q) == (1, 0):
            return FirstOrder("Phi1", _distances(series)[1])
        case "corARMA":
            return Arma(structure.p, structure.q)
        case "corCAR1":
            return ContinuousFirstOrder(1, False, _distances(series))
        case "corExp" | "corGaus":
            return Decay(1 if structure.name == "corExp" else 2, structure.nugget, _distances(series))
        case "corCompSymm":
            return Exchangeable(series.longest)
        case "cs" | "csh":
            return Exchangeable(len(series.visits))
        case "toep" | "toeph":
            return Toeplitz(round(np.ptp(series.visit_times)))
        case "ad" | "adh":
            return Antedependence(series.visits)
        case "corSymm" | "us":
            return General(series.visits)
    raise NotImplementedError(structure.name)


def correlation_of(series: Series | None) -> Correlation:
    if series is None:
        return Uncorrelated()
    inner = _one_stratum(series)
    if series.strata is None:
        return inner
    return Stratified(inner, tuple(series.strata.labels), len(series.visits) ** 2 + round(np.ptp(series.visit_times)))


def residual_rows(design: Design) -> ResidualRows:
    assert design.residuals is not None
    columns = design.residuals.columns
    U = DispersionBasis(columns).conditioned(columns)
    series = design.series
    if series is None:
        return ResidualRows(Uncorrelated(), np.arange(design.n), np.zeros((1, design.n)), U)
    coordinates = coordinates_of(series, series.times, None if series.strata is None else series.strata.codes)
    return ResidualRows(correlation_of(series), series.groups, coordinates, U)


@dataclass(frozen=True, eq=False)
class ResidualParameters:
    """The correlation's values that the data identify, and then the coefficients of the log SD but the intercept.

    Methods take the model's parameters (B, P), among which R's begin at `first`.
    """

    design: Design
    layout: ResidualLayout
    first: int

    @property
    def correlation(self) -> Correlation:
        return self.layout.rows.correlation

    @property
    def of_correlation(self) -> slice:
        return slice(self.first, self.first + self.correlation.size)

    @property
    def of_dispersion(self) -> slice:
        return slice(self.of_correlation.stop, self.first + self.layout.rows.size)

    @cached_property
    def dispersion(self) -> DispersionBasis:
        assert self.design.residuals is not None
        return DispersionBasis(self.design.residuals.columns)

    @cached_property
    def shown(self) -> Ints:
        """The places of the correlation's values that are identified."""
        return np.flatnonzero(self.correlation.identified(self.layout.separations))

    @cached_property
    def correlation_names(self) -> list[str]:
        names = self.correlation.names
        return [names[place] for place in self.shown]

    @cached_property
    def dispersion_names(self) -> list[str]:
        assert self.design.residuals is not None
        return [self.design.residuals.layout.names[1 + place] for place in self.dispersion.kept]

    def correlations(self, params: Floats) -> Floats:
        return self.correlation.values(params[:, self.of_correlation])[:, self.shown]

    def coefficients(self, params: Floats) -> Floats:
        return params[:, self.of_dispersion] @ self.dispersion.to_coefficients.T

    def all_coefficients(self, params: Floats) -> Floats:
        """For one fit, with zeros for the columns that were dropped."""
        coefficients = np.zeros(len(self.dispersion.all_columns))
        coefficients[self.dispersion.kept] = self.coefficients(params)[0]
        return coefficients

    def log_sigma_ratio(self, params: Floats) -> Floats:
        """(B,): the log of sigma, the SD where the dispersion's columns are zero, over the SDs' geometric mean."""
        return params[:, self.of_dispersion] @ self.dispersion.to_log_sigma

    def at_bounds(self, params: Floats) -> Ints:
        """For one fit, the places of the correlation's values that are at an end of their range."""
        return np.flatnonzero(self.correlation.at_bounds(params[:, self.of_correlation])[0])
