"""Marginal means and contrasts of a likelihood fit, with Wald intervals and tests.

A row holds an estimate's gradient in the coefficients of all columns and in any scalars, and then a constant, such
that the estimate is the gradient times the parameters plus the constant. That is exact for a linear predictor, and
the delta method for a function of it.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import special

from lmerpy.arrays import Floats, Ints
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError
from lmerpy.families.links import Link
from lmerpy.inference.comparisons import groups_of
from lmerpy.inference.degrees import WaldTests
from lmerpy.inference.estimability import estimable_part
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.joint_tables import joint_table, joint_test
from lmerpy.inference.max_t import MaxT, principal_axes
from lmerpy.inference.means import NO_RESPONSE, MarginalMeans
from lmerpy.inference.multiplicity import NEED_CORRELATIONS, adjusted_p, adjustment_notes, critical_values, suitable
from lmerpy.inference.robust import PlainSandwich
from lmerpy.inference.scales import DifferenceScale, Scale, ShownEstimates
from lmerpy.inference.table_requests import Request
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit

NOT_ESTIMABLE = "NOTE: nonEst marks what the data cannot estimate, because of empty cells or aliased terms"


class TestsWithScalars(WaldTests):
    """Z tests of rows over the coefficients and then the family's scalars, on the scales of their links."""

    def __init__(self, fit: GeneralisedFit) -> None:
        super().__init__(fit.solution)
        self.beta = np.hstack([self.beta, fit.problem.scalars(fit.estimates.params)])
        self.root = fit.joint_root[None]


def linearised_rows(fit: LikelihoodFit, averages: Floats, tests: WaldTests) -> tuple[Floats, WaldTests]:
    """Rows and their tests, from an `Averager`'s gradients and values (m, all columns + scalars + 1)."""
    columns = len(fit.design.columns)
    if isinstance(fit, GeneralisedFit) and np.nan_to_num(averages[:, columns:-1]).any():
        tests = tests.with_scalars() if isinstance(tests, PlainSandwich) else TestsWithScalars(fit)
    gradients = averages[:, : columns + tests.beta.shape[1] - fit.basis.p]
    estimated = np.append(fit.basis.kept, np.arange(columns, gradients.shape[1]))
    return np.column_stack([gradients, averages[:, -1] - gradients[:, estimated] @ tests.beta[0]]), tests


@dataclass(frozen=True, eq=False, repr=False)
class WaldMeans(MarginalMeans):
    """The `MarginalMeans` of a likelihood fit."""

    fit: LikelihoodFit
    tests: WaldTests = field(kw_only=True)

    @cached_property
    def _estimable(self) -> Floats:
        """`rows` without the aliased columns; NaN where there is no estimate."""
        if self.contrasted is None:
            return estimable_part(self.fit, self.rows, None, self.accuracy)
        magnitudes = self.contrasted.magnitudes
        is_noise = np.all(np.abs(self.rows[:, :-1]) <= self.accuracy * magnitudes[:, :-1], axis=1)
        rows = self.rows.copy()
        rows[is_noise, :-1] = 0
        return estimable_part(self.fit, rows, magnitudes, self.accuracy)

    @cached_property
    def _estimates(self) -> tuple[Floats, Floats, Floats]:
        """The values, their standard errors and their degrees of freedom, each (cells,)."""
        constant = self._estimable[:, -1]
        tested = self.tests.each(np.nan_to_num(self._estimable[:, :-1]))
        error = np.where(np.isnan(constant), np.nan, tested.error[0])
        return tested.estimate[0] + constant, error, np.where(error > 0, tested.df[0], np.nan)

    @cached_property
    @public
    def grouped_table(self) -> GroupedTable:
        return self.table(Request(has_tests=self.contrasted is not None))

    def table(self, request: Request) -> GroupedTable:
        value, error, df = self._estimates
        back = self.way_back
        direction = int(np.sign(back.unit)) if isinstance(back, DifferenceScale) else 1  # a `side` is that shown
        families = _Families(self, request)
        margin = np.where(error == 0, 0, error * families.critical_values())
        limits = np.array([value - margin, value + margin])
        if request.side:
            side = request.side * direction
            limits[int(side > 0)] = np.where(np.isnan(value), np.nan, side * np.inf)
        shown = ShownEstimates(value, error, limits)
        null = np.broadcast_to(request.null, value.shape)
        notes = [NOT_ESTIMABLE] if np.isnan(value).any() else []
        notes += self.notes
        if back is not None:
            shown = back.back(shown)
            if np.any(np.isnan(shown.value) & ~np.isnan(value)):
                notes.append(NO_RESPONSE.format(self.scale_name))
        notes += self._scale_notes(request.has_intervals)
        notes += families.notes()

        columns = {self.column if back is None else back.column: shown.value, "SE": shown.error, "df": df}
        if request.has_intervals:
            columns |= self._limits(shown.limits)
        shown_null = null if back is None else back.inverse(null)
        if request.has_tests:
            if shown_null.any():
                columns["null"] = shown_null
            statistic, size = request.statistics(direction * (value - null), np.where(error > 0, error, np.nan))
            columns["z.ratio" if self.tests.is_chi_square else "t.ratio"] = statistic
            columns["p.value"] = families.p_values(size)
            notes += _test_notes(request)
            if isinstance(back, Scale) or (back is not None and back.is_ratio):
                notes.append(f"Tests are performed on the {self.scale_name} scale")
        notes += [*self.transformation_notes, *families.substitution_notes]
        table = GroupedTable.join(self.cells, columns, self.by, notes)
        unit = abs(back.unit) if isinstance(back, DifferenceScale) else 1
        table.request = replace(request, null=shown_null, delta=request.delta / unit)
        return table

    def _limits(self, limits: Floats) -> dict[str, Floats]:
        names = ("asymp.LCL", "asymp.UCL") if self.tests.is_chi_square else ("lower.CL", "upper.CL")
        return dict(zip(names, limits, strict=True))

    def _scale_notes(self, has_intervals: bool) -> list[str]:
        notes = []
        if self.scale is not None and self.way_back is None:
            notes.append(f"Results are given on the {self.scale_name} (not the response) scale.")
        if has_intervals:
            notes.append(f"Confidence level used: {self.level:g}")
        if has_intervals and self.way_back is not None:
            notes.append(f"Intervals are back-transformed from the {self.scale_name} scale")
        return notes

    def correlated(self, places: Ints, is_two_sided: bool) -> MaxT | None:
        """The family of the cells at `places` that have a test."""
        places = places[~np.isnan(self._estimates[2][places])]
        if not len(places):
            return None
        loadings, axes = principal_axes(self._estimable[places, :-1] @ self.tests.root[0])
        # Methods such as Kenward and Roger's state only variances, and those of sums give the covariances.
        of_sums = np.array([self.tests.variances((axis + axes)[None])[0] for axis in axes])
        variances = of_sums.diagonal() / 4
        values, vectors = np.linalg.eigh((of_sums - variances - variances[:, None]) / 2)
        return MaxT(loadings @ vectors * np.sqrt(np.maximum(values, 0)), is_two_sided)

    def joint_table(self, request: Request) -> GroupedTable:
        rows = self.rows.copy()
        rows[:, -1] -= request.null
        magnitudes = np.abs(rows) if self.contrasted is None else self.contrasted.magnitudes
        groups = groups_of(self.cells, self.by)
        tested = [joint_test(self.fit, self.tests, rows[own], magnitudes[own], self.accuracy) for own in groups]
        labels = self.cells[list(self.by)].iloc[[own[0] for own in groups]].reset_index(drop=True)
        return joint_table(labels, (), tested, self.tests, self.notes)

    def central_intervals(self) -> Floats:
        value, error, df = self._estimates
        margin = np.where(error == 0, 0, error * special.stdtrit(df, (1 + self.level) / 2))
        return np.array([value, value - margin, value + margin])

    def _through(self, values: Floats, slopes: Floats) -> Self:
        """The means after a function that has these values and slopes at the estimates."""
        rows = self.rows * slopes[:, None]
        rows[:, -1] += values - slopes * self._estimates[0]
        rows[~np.isfinite(rows).all(axis=1)] = np.nan
        return replace(self, rows=rows)

    def linked(self, link: Link) -> Self:
        value = self._estimates[0]
        eta = link.link(value)
        if np.any(~np.isfinite(eta) & ~np.isnan(value)):
            raise ArgumentError(f"Some means have no {link.name}. Leave them on the response's scale.")
        return self._through(eta, 1 / link.slopes(eta)[0])

    def unlinked(self, scale: Scale) -> Self:
        eta = self._estimates[0]
        return self._through(scale.inverse(eta), scale.inverse_slopes(eta))

    def standardised(self, sigma: Any, edf: Any) -> GroupedTable:
        """The variance of sigma is taken as sigma^2 / (2 edf), and as independent of the estimates."""
        if not (isinstance(sigma, Real) and 0 < float(sigma) < math.inf):
            raise ArgumentError(f"sigma must be a positive number, the SD to divide by, not {sigma!r}.")
        if not (isinstance(edf, Real) and float(edf) > 0):
            raise ArgumentError(f"edf must be the degrees of freedom of sigma, or np.inf if it is known, not {edf!r}.")
        value, error, df = self._estimates
        size = value / float(sigma)
        error = np.sqrt((error / float(sigma)) ** 2 + size**2 / (2 * float(edf)))
        margin = error * special.stdtrit(df, (1 + self.level) / 2)
        columns = {"effect.size": size, "SE": error, "df": df, **self._limits(np.array([size - margin, size + margin]))}
        notes = [NOT_ESTIMABLE] if np.isnan(value).any() else []
        notes += [*self.notes, f"sigma used for effect sizes: {sigma:.4g}", f"Confidence level used: {self.level:g}"]
        return GroupedTable.join(self.cells, columns, self.by, notes)


class _Families:
    """A table's tests, adjusted within each `by` group. Arguments and results are (cells,)."""

    def __init__(self, means: WaldMeans, request: Request) -> None:
        self.request = request
        self.level = means.level
        self.tails = 1 if request.side else 2
        are_all_pairs = means.contrasted is not None and means.contrasted.pairs_within == frozenset(means.by)
        if request.is_equivalence and means.adjust == "mvt":
            raise ArgumentError("adjust='mvt' does not apply to tests of equivalence. Use 'holm' or 'sidak'.")
        self.adjust, self.substitution_notes = suitable(means.adjust, are_all_pairs, 1 if request.delta else self.tails)
        groups = groups_of(means.cells, () if self.adjust == "none" else means.by)
        self.order = np.concatenate(groups)
        sizes = np.array([len(group) for group in groups])
        if sizes.max() == 1:  # no method changes a lone test
            self.substitution_notes = []
        self.is_cell = np.arange(sizes.max()) < sizes[:, None]  # groups of unequal size are padded
        self.df = self._grouped(means._estimates[2])
        self.correlated = []
        if self.adjust in NEED_CORRELATIONS:
            self.correlated = [means.correlated(group, self.tails == 2) for group in groups]

    def _grouped(self, values: Floats) -> Floats:
        grouped = np.full(self.is_cell.shape, np.nan)
        grouped[self.is_cell] = values[self.order]
        return grouped

    def _ungrouped(self, grouped: Floats) -> Floats:
        return grouped[self.is_cell][np.argsort(self.order)]

    def critical_values(self) -> Floats:
        return self._ungrouped(critical_values(self.df, self.level, self.adjust, self.tails, self.correlated))

    def p_values(self, sizes: Floats) -> Floats:
        tails = 1 if self.request.delta else self.tails
        return self._ungrouped(adjusted_p(self._grouped(sizes), self.df, self.adjust, tails, self.correlated))

    def notes(self) -> list[str]:
        return adjustment_notes(self.adjust, self.df, self.request.has_intervals, self.request.has_tests)


def _test_notes(request: Request) -> list[str]:
    notes = []
    if request.delta:
        kind = {0: "equivalence", 1: "noninferiority", -1: "nonsuperiority"}[request.side]
        notes.append(f"Statistics are tests of {kind} with a threshold of {request.delta:g}")
    if request.side or request.delta:
        notes.append(f"P values are {'right' if request.side > 0 else 'left'}-tailed")
    return notes
