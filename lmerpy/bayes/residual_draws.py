"""What each draw says of correlated residuals, all of which are here divided by their SDs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Bools, Floats, Ints, places_by_code
from lmerpy.design.design import Design
from lmerpy.design.replay import replay_scope
from lmerpy.design.residual_design import tied_rows
from lmerpy.design.residual_forms import Residuals
from lmerpy.design.residual_replay import has_times, new_series
from lmerpy.design.variables import columns_of
from lmerpy.errors import DataError, LimitError, counted
from lmerpy.numerics.correlated import layout_for
from lmerpy.numerics.residual_covariance import ResidualCovariance, ResidualLayout, ResidualRows

_NUMBERS_PER_BATCH = 2_000_000


class SeriesPlaces(NamedTuple):
    """Where m rows lie among the series. A row that is not placed is independent of all others."""

    groups: Ints  # (m,)
    coordinates: Floats  # (d, m)
    is_placed: Bools  # (m,)


def new_places(design: Design, fitted: ResidualRows, newdata: Any, complete: Ints | slice) -> SeriesPlaces:
    assert design.series is not None
    table = replay_scope(design, newdata).table
    nodes = Residuals(design.series.structure).variables.values()
    if all(name in table for node in nodes for name in columns_of(node, design.table)):
        new = new_series(design, newdata)
        # Without times, the rows of new data are a series of their own, even in a known group.
        first_group = 0 if has_times(design, newdata) else fitted.groups.max() + 1
        return SeriesPlaces(first_group + new.groups[complete], new.coordinates[:, complete], new.is_placed[complete])
    m = len(np.arange(len(table))[complete])
    return SeriesPlaces(np.zeros(m, dtype=np.intp), np.zeros((len(fitted.coordinates), m)), np.zeros(m, dtype=bool))


@dataclass(frozen=True, eq=False)
class ResidualDraws:
    """For the m rows at `places`, under S draws of the correlation's `params` (S, P).

    past: gives the residuals (S, n) of the `fitted` rows, if these rows' are to be forecast from them. A time that a
        group already has is not, as in `lmer`: it is drawn anew.
    """

    fitted: ResidualRows
    params: Floats
    places: SeriesPlaces
    past: Callable[[], Floats] | None
    rng: np.random.Generator

    def _zeros(self) -> Floats:
        shape = (len(self.params), len(self.places.groups))
        if shape[0] * shape[1] > limits.MATRIX_CELLS:
            raise LimitError(
                f"{shape[0]:,} draws of {shape[1]:,} correlated rows exceed {limits.MATRIX_CELLS:,} values. Use fewer."
            )
        return np.zeros(shape)

    def _layout(self, groups: Ints, coordinates: Floats) -> ResidualLayout:
        return layout_for(ResidualRows(self.fitted.correlation, groups, coordinates, np.zeros((0, len(groups)))))

    def _batches(self, layout: ResidualLayout, vectors: int = 1) -> Iterator[tuple[slice, ResidualCovariance]]:
        step = max(_NUMBERS_PER_BATCH // (layout.numbers + vectors * len(layout.order)), 1)
        for start in range(0, len(self.params), step):
            C = layout.at(self.params[start : start + step])
            if not np.isfinite(C.log_determinant).all():
                raise DataError("The correlation is impossible for groups so large or close. Use fewer new rows.")
            yield slice(start, start + step), C

    def _drawn(self, groups: Ints, coordinates: Floats) -> Floats:
        """(S, rows), with nothing given."""
        ties = len(tied_rows(groups, coordinates))
        if ties:
            raise DataError(
                f"The residuals are correlated in time, but {counted(ties, 'row')} of newdata repeat the group and the "
                "time of another. Give each its own, or predict them in separate calls."
            )
        layout = self._layout(groups, coordinates)
        drawn = self.rng.standard_normal((len(self.params), 1, len(groups)))
        for batch, C in self._batches(layout):
            drawn[batch] = C.colour(drawn[batch])
        return layout.unsorted(drawn[:, 0])

    @cached_property
    def is_informed(self) -> Bools:
        """(m,): which rows are new times of a known group."""
        groups, coordinates, is_placed = self.places
        if self.past is None:
            return np.zeros(len(groups), dtype=bool)
        known = pd.MultiIndex.from_arrays([self.fitted.groups, *self.fitted.coordinates])
        is_fitted = pd.MultiIndex.from_arrays([groups, *coordinates]).isin(known)
        return is_placed & np.isin(groups, self.fitted.groups) & ~is_fitted

    def _informed_groups(self) -> Iterator[tuple[Ints, Ints]]:
        """Each group's fitted rows, and its informed ones."""
        informed = np.flatnonzero(self.is_informed)
        n = len(self.fitted.groups)
        for members in places_by_code(np.concatenate([self.fitted.groups, self.places.groups[informed]])):
            if np.any(members >= n):
                yield members[members < n], informed[members[members >= n] - n]

    def _regression(self, old: Ints, new: Ints, residuals: Floats) -> tuple[Floats, Floats]:
        """The means and variances (S, new) of one group's `new` rows, given `residuals` (S, old) of its fitted ones."""
        correlation = self.fitted.correlation
        coordinates = self.fitted.coordinates[:, old]
        layout = self._layout(np.zeros(len(old), dtype=np.intp), coordinates)
        separations = correlation.separations(self.places.coordinates[:, new, None], coordinates[:, None, layout.order])
        means = np.empty((len(self.params), len(new)))
        variances = np.empty_like(means)
        for batch, C in self._batches(layout, len(new)):
            across = correlation.at(self.params[batch], separations.ravel()).reshape(-1, *separations.shape)
            weights = C.solve(across)
            means[batch] = np.matvec(weights, residuals[batch][:, layout.order])
            variances[batch] = 1 - np.vecdot(weights, across)
        return means, variances

    @cached_property
    def forecast(self) -> tuple[Floats, Floats]:
        """The rows' means and variances (S, m), each given the fitted rows (Goldberger 1962, JASA 57, 369-375)."""
        means = self._zeros()
        variances = np.ones_like(means)
        if self.past is not None and self.is_informed.any():
            past = self.past()
            for old, new in self._informed_groups():
                means[:, new], variances[:, new] = self._regression(old, new, past[:, old])
        return means, variances

    @cached_property
    def noise(self) -> Floats:
        """(S, m): new residuals, less the forecast's means."""
        groups, coordinates, is_placed = self.places
        noise = self._zeros()
        noise[:, ~is_placed] = self.rng.standard_normal((len(noise), np.count_nonzero(~is_placed)))
        is_fresh = is_placed & ~self.is_informed
        if is_fresh.any():
            noise[:, is_fresh] = self._drawn(groups[is_fresh], coordinates[:, is_fresh])
        for old, new in self._informed_groups():
            together = np.hstack([self.fitted.coordinates[:, old], coordinates[:, new]])
            drawn = self._drawn(np.zeros(len(old) + len(new), dtype=np.intp), together)
            noise[:, new] = drawn[:, len(old) :] - self._regression(old, new, drawn[:, : len(old)])[0]
        return noise

    def given_the_others(self, residuals: Floats) -> tuple[Floats, Floats]:
        """The mean and the variance (S, n) of each fitted row's residual, given all the other `residuals` (S, n).

        Leave-one-out cross-validation takes these (Bürkner, Gabry and Vehtari 2021, Comput. Stat. 36, 1243-1261).
        """
        layout = layout_for(self.fitted)
        means = self._zeros()
        variances = np.empty_like(means)
        for batch, C in self._batches(layout):
            e = residuals[batch][:, layout.order]
            means[batch] = layout.unsorted(e - C.solve(e[:, None])[:, 0] / C.diagonal)
            variances[batch] = layout.unsorted(1 / C.diagonal)
        return means, variances
