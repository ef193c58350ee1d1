"""What a fit says of the residuals of the rows that it predicts.

A new time of a known group has the expected residual w'e, where e are that group's fitted residuals and w their
regression weights (Goldberger 1962, JASA 57, 369-375). The prediction is then w'y plus that of a row whose columns
are x - X'w and z - Z'w, which gives its variance. A time that the group already has is predicted by its mean.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmerpy.arrays import Floats, Ints, places_by_code
from lmerpy.design.replay import Matrices, new_weights
from lmerpy.design.residual_replay import has_times, new_series
from lmerpy.inference.uncertainty import PredictionRows
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.new_residuals import new_U
from lmerpy.models.predictions import fitted_mean
from lmerpy.numerics.blocks import Blocks
from lmerpy.numerics.chains import Chains
from lmerpy.numerics.residual_covariance import ResidualRows
from lmerpy.numerics.stretches import Stretches, first_needed

_NUMBERS_PER_SOLVE = 4_000_000

Batch = tuple[Ints, Ints]  # new rows (T, m), and the fitted rows (T, k) on which each set of them depends


class Forecast:
    """For independent residuals of one variance. Variances are in the solution's units."""

    def __init__(self, fit: LikelihoodFit, rows: Matrices, newdata: Any, weights: Any) -> None:
        self.fit = fit
        self.rows = rows
        self.newdata = newdata
        self.given_weights = weights

    @cached_property
    def weights(self) -> Floats:
        if self.newdata is None:
            return self.fit.prior_weights
        return new_weights(self.fit.design, self.newdata, self.given_weights)[self.rows.complete]

    @property
    def mean(self) -> Floats | float:
        """(n,): the expected residuals."""
        return 0.0

    def residual_variance(self, params: Floats) -> Floats:
        """(n,): what the fitted residuals leave unexplained."""
        return 1 / self.weights

    def estimation_variance(self, parts: PredictionRows, solution: Any, coefficient_root: Floats) -> Floats:
        return parts.estimation_variance(solution, coefficient_root)


class UnequalForecast(Forecast):
    fit: CorrelatedFit

    @cached_property
    def U(self) -> Floats:
        if self.newdata is None:
            return self.fit.problem.layout.rows.U
        return new_U(self.fit, self.newdata)[:, self.rows.complete]

    def residual_variance(self, params: Floats) -> Floats:
        return np.exp(2 * params[0, self.fit.residual.of_dispersion] @ self.U) / self.weights


class CorrelatedForecast(UnequalForecast):
    """`joint` has the n fitted rows, and then the new ones."""

    def __init__(self, fit: CorrelatedFit, rows: Matrices, newdata: Any, weights: Any) -> None:
        super().__init__(fit, rows, newdata, weights)
        old = fit.problem.layout.rows
        new = new_series(fit.design, newdata)
        groups = new.groups[rows.complete]
        coordinates = new.coordinates[:, rows.complete]
        fitted_places = pd.MultiIndex.from_arrays([old.groups, *old.coordinates])
        is_fitted = pd.MultiIndex.from_arrays([groups, *coordinates]).isin(fitted_places)
        self.informed = np.flatnonzero(new.is_placed[rows.complete] & (groups <= old.groups.max()) & ~is_fitted)
        self.joint = ResidualRows(
            old.correlation,
            np.concatenate([old.groups, groups[self.informed]]),
            np.hstack([old.coordinates, coordinates[:, self.informed]]),
            np.zeros((0, fit.design.n + len(self.informed))),
        )

    @cached_property
    def batches(self) -> list[Batch]:
        find = {Chains: _neighbours, Stretches: _between_runs, Blocks: _whole_groups}[type(self.fit.problem.layout)]
        return find(self.joint, self.fit.design.n)

    def _regression(self, params: Floats) -> tuple[sparse.csr_array, Floats]:
        """w (informed, n), for the weighted residuals, and the share (informed,) of the variance that it explains."""
        fit = self.fit
        n = fit.design.n
        own = params[:, fit.residual.of_correlation]
        new_sds = np.sqrt(super().residual_variance(params))[self.informed]
        old_sds = fit.problem.layout.rows.sds(params[:, fit.problem.of_R])[0]
        explained = np.zeros(len(self.informed))
        entries = []
        for new, old in self.batches:
            across = self.joint.between(own, old[:, :, None], new[:, None])
            w = np.linalg.solve(self.joint.between(own, old[:, :, None], old[:, None]), across)
            explained[new - n] = np.sum(w * across, axis=1)
            rows, columns = np.broadcast_arrays(new[:, None] - n, old[:, :, None])
            entries.append([(w * new_sds[rows] / old_sds[columns]).ravel(), rows.ravel(), columns.ravel()])
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return sparse.csr_array((values, (rows, columns)), (len(self.informed), n)), explained

    @property
    def mean(self) -> Floats:
        fit = self.fit
        mean = np.zeros(self.rows.columns.shape[1])
        mean[self.informed] = self._regression(fit.estimates.params)[0] @ fit.basis.weighted(fit.y - fitted_mean(fit))
        return mean

    def residual_variance(self, params: Floats) -> Floats:
        variance = super().residual_variance(params)
        variance[self.informed] *= 1 - self._regression(params)[1]
        return variance

    def estimation_variance(self, parts: PredictionRows, solution: Any, coefficient_root: Floats) -> Floats:
        basis = self.fit.basis
        w, _ = self._regression(solution.params)
        x = parts.fixed[:, self.informed].T - w @ basis.X.T
        own = np.zeros(len(self.informed))
        if basis.pattern.q:
            factors = basis.Z.factors
            Z = _sparse_z(basis.pattern, [factor.codes for factor in factors], [factor.columns for factor in factors])
            z = _sparse_z(basis.pattern, parts.codes, parts.estimated)[self.informed] - w @ Z
            x -= z @ solution.fixed_shrinkage[0].T
            step = max(_NUMBERS_PER_SOLVE // basis.pattern.q, 1)
            for start in range(0, len(own), step):
                chunk = z[start : start + step].toarray()
                own[start : start + step] = np.vecdot(chunk, solution.cholesky.solve(chunk[None])[0][0])
        variance = parts.estimation_variance(solution, coefficient_root)
        variance[self.informed] = own + np.sum((x @ coefficient_root) ** 2, axis=1)
        return variance


def _sparse_z(pattern: Any, codes: list[Ints], columns: list[Floats]) -> sparse.csr_array:
    """(rows, q), from each factor's codes and columns."""
    slots = np.vstack([own[:, levels] for own, levels in zip(pattern.slots, codes, strict=True)])
    rows = np.tile(np.arange(slots.shape[1]), len(slots))
    return sparse.csr_array((np.vstack(columns).ravel(), (rows, slots.ravel())), (slots.shape[1], pattern.q))


def _by_shape(sets: Iterable[tuple[Ints, Ints]]) -> list[Batch]:
    """From sets of new rows (m,), each with its fitted rows (k,)."""
    by_shape = defaultdict(list)
    for new, old in sets:
        if len(new):
            by_shape[len(new), len(old)].append((new, old))
    return [(np.array([new for new, _ in pairs]), np.array([old for _, old in pairs])) for pairs in by_shape.values()]


def _whole_groups(joint: ResidualRows, n: int) -> list[Batch]:
    return _by_shape((members[members >= n], members[members < n]) for members in places_by_code(joint.groups))


def _in_time_order(joint: ResidualRows, n: int) -> tuple[Ints, Ints, Ints]:
    """The fitted rows, the new ones, and how many fitted rows come before each new one."""
    order = joint.in_time_order()
    is_fitted = order < n
    return order[is_fitted], order[~is_fitted], np.cumsum(is_fitted, dtype=np.intp)[~is_fitted]


def _between_runs(joint: ResidualRows, n: int) -> list[Batch]:
    """In an autoregression of order p, nothing matters beyond the nearest run of p times on either side."""
    fitted, new, passed = _in_time_order(joint, n)
    groups = joint.groups[fitted]
    times = joint.coordinates[0, fitted]
    firsts = first_needed(groups, times, joint.correlation.memory)
    ends = n - first_needed(groups[::-1], -times[::-1], joint.correlation.memory)[::-1]
    sets = []
    for members in np.split(np.arange(len(new)), 1 + np.flatnonzero(np.diff(passed) + np.diff(joint.groups[new]))):
        place = passed[members[0]]
        group = joint.groups[new[members[0]]]
        first = firsts[place - 1] if place > 0 and groups[place - 1] == group else place
        end = ends[place] if place < n and groups[place] == group else place
        sets.append((new[members], fitted[first:end]))
    return _by_shape(sets)


def _neighbours(joint: ResidualRows, n: int) -> list[Batch]:
    """In a chain, only the nearest fitted row on either side matters."""
    fitted, new, passed = _in_time_order(joint, n)
    sides = np.column_stack([passed - 1, passed])
    nearest = fitted[np.clip(sides, 0, n - 1)]
    is_own = (sides >= 0) & (sides < n) & (joint.groups[nearest] == joint.groups[new, None])
    has_both = is_own.all(axis=1)
    one_sided = nearest[~has_both][is_own[~has_both]]
    return [(new[has_both, None], nearest[has_both]), (new[~has_both, None], one_sided[:, None])]


def forecast_for(fit: LikelihoodFit, rows: Matrices, newdata: Any, weights: Any, is_conditional: bool) -> Forecast:
    """is_conditional: whether the prediction uses all that the fit knows of each row's groups."""
    if not isinstance(fit, CorrelatedFit):
        return Forecast(fit, rows, newdata, weights)
    if is_conditional and newdata is not None and has_times(fit.design, newdata):
        forecast = CorrelatedForecast(fit, rows, newdata, weights)
        if len(forecast.informed):
            return forecast
    return UnequalForecast(fit, rows, newdata, weights)
