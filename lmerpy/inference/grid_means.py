"""Average a target over a reference grid, into the `MarginalMeans` of either kind of fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.fit import BayesFit
from lmerpy.errors import ArgumentError, probability
from lmerpy.inference.averaging import Averaging
from lmerpy.inference.degrees import WaldTests
from lmerpy.inference.differences import SLOPE_ACCURACY
from lmerpy.inference.means import AVERAGED_OVER, IN_INTERACTIONS, MarginalMeans
from lmerpy.inference.outcome_averages import Averager, as_matrices
from lmerpy.inference.outcomes import Outcome
from lmerpy.inference.posterior_means import PARTLY_PRIOR, PosteriorMeans, rest_on_prior
from lmerpy.inference.reference_grid import ReferenceGrid
from lmerpy.inference.robust import chosen_tests
from lmerpy.inference.specs import Specs
from lmerpy.inference.targets import Target
from lmerpy.inference.trends import Covariate, covariate_trends, trend_rows
from lmerpy.inference.wald_means import WaldMeans, linearised_rows
from lmerpy.models.fit import LikelihoodFit


@dataclass(frozen=True, eq=False)
class GridMeans:
    fit: LikelihoodFit | BayesFit
    target: Target
    grid: ReferenceGrid
    level: float = 0.95
    ddf: str | None = None
    weights: str = "equal"
    vcov: str | None = None
    cluster: Any = None

    @cached_property
    def averaging(self) -> Averaging:
        return Averaging(self.grid, self.fit.prior_weights)

    @cached_property
    def _tests(self) -> WaldTests:
        assert isinstance(self.fit, LikelihoodFit)
        return chosen_tests(self.fit, self.ddf, self.vcov, self.cluster, is_default=True)

    def means(self, specs: Specs) -> MarginalMeans:
        specs, cells, shares = self._layout(specs)
        rows = self._pooled(self.grid.rows())
        notes = self._notes(specs, set())
        outcome = self.target.outcome
        if outcome is None:
            return self._result(specs, cells, shares @ rows, notes)
        averages = Averager(self.fit, outcome).mean(as_matrices(rows, self.grid.covariates), shares)
        means = self._result(
            specs, *_by_level(outcome, specs, cells, averages), [*self._on_prior(rows, shares), *notes]
        )
        return means if self.target.link is None else means.linked(self.target.link)

    def trends(self, specs: Specs, covariate: Covariate) -> MarginalMeans:
        specs, cells, shares = self._layout(specs)
        slopes, notes = trend_rows(covariate)
        slopes = self._pooled(slopes)
        notes += self._notes(specs, {covariate.column})
        outcome = self.target.outcome
        if outcome is None:
            trends = self._result(specs, cells, shares @ slopes, notes)
        else:
            rows = self._pooled(self.grid.rows())
            averager = Averager(self.fit, outcome)
            derivatives = as_matrices(slopes, covariate_trends(covariate))
            averages = averager.slope(as_matrices(rows, self.grid.covariates), derivatives, covariate.spread, shares)
            notes = [*self._on_prior(rows, shares), *notes]
            trends = self._result(specs, *_by_level(outcome, specs, cells, averages), notes)
        return replace(trends, accuracy=SLOPE_ACCURACY, is_trend=True)

    def _pooled(self, rows: Floats) -> Floats:
        if self.target.pooled is None:
            return rows
        own = self.fit.design.predictors[self.target.pooled].columns
        pooled = rows.copy()
        pooled[:, own] = rows[:, own].mean(axis=0)
        return pooled

    def _layout(self, specs: Specs) -> tuple[Specs, pd.DataFrame, Any]:
        """`specs` with any nests, the labels of the means, and their weights on the grid: sparse (means, cells)."""
        nests = self.averaging.nests
        specs = specs.with_nests(nests)
        names = [name for name in specs.names if name != self.target.factor]
        cells = self.grid.labels(names)
        shares = self.averaging.matrix(names, self.weights)
        if nests:
            exists = self.averaging.exists(names)
            if not exists.any():
                raise ArgumentError(
                    f"The levels in at= never occur together, as {self._nesting}. Choose levels that do."
                )
            cells = cells[exists].reset_index(drop=True)
            shares = shares[np.flatnonzero(exists)]
        if not specs.names:
            cells["1"] = "overall"
        return specs, cells, shares

    @property
    def _nesting(self) -> str:
        return ", ".join(f"{inner} %in% {'*'.join(outers)}" for inner, outers in self.averaging.nests.items())

    def _notes(self, specs: Specs, slope: set[str]) -> list[str]:
        """slope: the column in which derivatives are taken, if any."""
        notes = []
        if self.averaging.nests:
            notes.append(f"NOTE: A nesting structure was detected in the fitted model: {self._nesting}")
        named = set(specs.names)
        shown = {*named, *slope, *self.averaging.nests}
        if any(slope <= term and term & named and term - shown for term in self.grid.interactions):
            notes.append(IN_INTERACTIONS)
        averaged = self.grid.averaged_over(specs.names)
        if self.target.factor is not None and self.target.factor not in named:
            averaged.append(self.target.factor)
        if averaged:
            notes.append(AVERAGED_OVER + ", ".join(averaged))
        return [*notes, *self.target.notes]

    def _on_prior(self, rows: Floats, shares: Any) -> list[str]:
        if not isinstance(self.fit, BayesFit):
            return []
        return [PARTLY_PRIOR] if rest_on_prior(self.fit.design, rows[np.unique(shares.indices), :-1]).any() else []

    def _result(self, specs: Specs, cells: pd.DataFrame, rows: Floats, notes: list[str]) -> MarginalMeans:
        """`rows` are linear, or if the target has an outcome as an `Averager` gives them."""
        fit = self.fit
        target = self.target
        is_linear = target.outcome is None
        shared: dict[str, Any] = {
            "cells": cells,
            "by": tuple(specs.by),
            "column": target.column,
            "level": probability("level", self.level),
            "scale": target.scale,
            "on_response": False,
            "subject": target.subject,
        }
        if isinstance(fit, BayesFit):
            if self.ddf is not None:
                raise ArgumentError("A Bayesian fit has no degrees of freedom. Leave out ddf and lmer_df.")
            if self.vcov is not None or self.cluster is not None:
                raise ArgumentError("A Bayesian fit has no robust standard errors. Leave out vcov and cluster.")
            return PosteriorMeans(fit, rows=rows, notes=(*findings(fit), *notes), are_draws=not is_linear, **shared)
        tests = self._tests
        notes = [*(note for note, _ in fit.diagnoses), *notes, *tests.notes]
        if fit.has_approximate_df:
            notes.append(f"Degrees-of-freedom method: {tests.name.lower()}")
        if not is_linear:
            rows, tests = linearised_rows(fit, rows, tests)
            shared["accuracy"] = SLOPE_ACCURACY
        return WaldMeans(fit, rows=rows, notes=tuple(notes), tests=tests, **shared)


def _by_level(outcome: Outcome, specs: Specs, cells: pd.DataFrame, averages: Floats) -> tuple[pd.DataFrame, Floats]:
    """Labels and rows from `averages` (L, cells, width). The outcome's factor is averaged over unless it is named."""
    if outcome.factor not in specs.names:
        return cells, averages.mean(axis=0)
    labels = pd.DataFrame({outcome.factor: outcome.levels}).merge(cells, "cross")[specs.names]
    order = np.lexsort([pd.factorize(labels[name])[0] for name in specs.names])  # the first varies fastest
    return labels.iloc[order].reset_index(drop=True), averages.reshape(len(labels), -1)[order]
