"""Marginal means and contrasts of a Bayesian fit. Each is computed in every draw, and then summarised."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Bools, Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import median_and_hpd
from lmerpy.boundary import public
from lmerpy.design.design import Design
from lmerpy.errors import ArgumentError, LimitError
from lmerpy.inference.comparisons import Comparisons
from lmerpy.inference.grouped_table import GroupedTable, cell_names
from lmerpy.inference.means import NO_RESPONSE, MarginalMeans, ratio_notes

_NUMBERS_PER_CHUNK = 2_000_000
_ALIASED = 1e-10  # a singular value of X over the largest, with columns of unit length
_OUTSIDE = 1e-6  # the share of a row that may lie outside the span of X's rows


def posterior_notes(level: float) -> list[str]:
    return ["Point estimate displayed: median", f"HPD interval probability: {level:g}"]


def check_unadjusted(adjust: str | None) -> None:
    if adjust is not None and str(adjust).casefold() != "none":
        raise ArgumentError(
            f"adjust={adjust!r} corrects tests, and a Bayesian fit has posterior intervals instead. Leave it out."
        )


def linear_draws(fit: BayesFit, rows: Floats) -> Floats:
    """(m, S), for `rows` (m, all columns + offset)."""
    return rows[:, :-1] @ fit.draws.beta.T + rows[:, -1:]


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorMeans(MarginalMeans):
    """The `MarginalMeans` of a Bayesian fit: posterior medians with highest-density intervals."""

    fit: BayesFit

    def _shown(self, draws: Floats) -> Floats:
        return self.scale.back_draws(draws) if self.scale is not None and self.on_response else draws

    @property
    @public
    def draws(self) -> pd.DataFrame:
        """The draws on the table's scale, chain after chain, with a column for each row of the table."""
        if len(self.rows) * len(self.fit.draws) > limits.MATRIX_CELLS:
            raise LimitError(f"The draws would exceed {limits.MATRIX_CELLS:,} values. Choose fewer cells with at=.")
        return pd.DataFrame(self._shown(linear_draws(self.fit, self.rows)).T, columns=cell_names(self.cells))

    def _columns(self, name: str, rows: Floats, level: float, shown: Callable[[Floats], Floats]) -> dict[str, Floats]:
        step = max(_NUMBERS_PER_CHUNK // len(self.fit.draws), 1)
        chunks = (linear_draws(self.fit, rows[start : start + step]) for start in range(0, len(rows), step))
        parts = [median_and_hpd(name, shown(draws), level) for draws in chunks]
        return {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}

    def _notes(self, rows: Floats, scale_name: str | None, is_back_transformed: bool, level: float) -> list[str]:
        notes = [*prior_notes(self.fit.design, rows), *self.notes]
        if scale_name is not None and is_back_transformed:
            notes.append(f"Results are back-transformed from the {scale_name} scale")
        elif scale_name is not None:
            notes.append(f"Results are given on the {scale_name} (not the response) scale.")
        return [*notes, *posterior_notes(level)]

    @cached_property
    @public
    def grouped_table(self) -> GroupedTable:
        name = self.scale.column if self.scale is not None and self.on_response else self.column
        scale_name = self.scale.name if self.scale else None
        columns = self._columns(name, self.rows, self.level, self._shown)
        notes = self._notes(self.rows, scale_name, self.on_response, self.level)
        if np.any(np.isnan(columns[name]) & ~np.isnan(self.rows).any(axis=1)):
            notes.append(NO_RESPONSE.format(scale_name))
        return GroupedTable.join(self.cells, columns, self.by, notes)

    def _adjustment(self, adjust: str | None) -> str | None:
        check_unadjusted(adjust)
        return "none"

    def _contrasted(self, family: Comparisons, rows: Floats, level: float) -> GroupedTable:
        scale_name, back = self._scale_of_contrasts(family)
        rows = family.without_rounding(rows).reshape(-1, rows.shape[1])
        notes = self._notes(rows, scale_name, back is not None, level)
        if back is None:
            return family.table(self._columns("estimate", rows, level, np.asarray), notes)
        if back.is_ratio:
            notes += ratio_notes(family)
        return family.table(self._columns(back.column, rows, level, back.back_draws), notes, back.is_ratio)


def prior_notes(design: Design, *needed: Floats) -> list[str]:
    """Flag the estimates that a likelihood fit would omit. Each needs its row of every (m, all columns + offset)."""
    rows = np.concatenate(needed)
    notes = []
    if np.isnan(rows).any():
        notes.append("NOTE: nonEst marks an average of cells that have no data")
    rests_on_prior = _rest_on_prior(design, rows[:, :-1]).reshape(len(needed), -1).any(axis=0)
    if rests_on_prior.any():
        notes.append(
            f"NOTE: Only the priors determine {rests_on_prior.sum():,} of these {len(needed[0]):,} estimates, "
            "because of empty cells or aliased terms"
        )
    return notes


def _rest_on_prior(design: Design, L: Floats) -> Bools:
    """(m,): which rows (m, p) lie outside the span of X's rows."""
    own = design.fixed.predictors == 0
    if not own.any():
        return np.zeros(len(L), dtype=bool)
    X = design.columns[own]
    sizes = np.linalg.norm(X, axis=1)
    sizes[sizes == 0] = 1
    _, singular_values, axes = np.linalg.svd(np.linalg.qr(X.T / sizes, mode="r"))
    rank = np.count_nonzero(singular_values > _ALIASED * singular_values[0])
    L = L[:, own] / sizes
    return np.linalg.norm(L @ axes[rank:].T, axis=1) > _OUTSIDE * np.linalg.norm(L, axis=1)
