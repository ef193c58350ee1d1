"""Marginal means and contrasts of a Bayesian fit. Each is computed in every draw, and then summarised."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Bools, Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import median_and_hpd, tails
from lmerpy.boundary import public
from lmerpy.design.design import Design
from lmerpy.errors import ArgumentError, LimitError
from lmerpy.families.links import Link
from lmerpy.inference.grouped_table import GroupedTable, cell_names
from lmerpy.inference.means import NO_RESPONSE, MarginalMeans
from lmerpy.inference.scales import DifferenceScale, Scale
from lmerpy.inference.table_requests import Request

_NUMBERS_PER_CHUNK = 2_000_000
_ROUNDING = 1e-13
_ALIASED = 1e-10  # a singular value of X over the largest, with columns of unit length
_OUTSIDE = 1e-6  # the share of a row that may lie outside the span of X's rows

PARTLY_PRIOR = "NOTE: Only the priors determine some of what is averaged, because of empty cells or aliased terms"


def posterior_notes(level: float, has_intervals: bool = True) -> list[str]:
    notes = ["Point estimate displayed: median"]
    if has_intervals:
        notes.append(f"HPD interval probability: {level:g}")
    return notes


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
    are_draws: bool = False  # `rows` is (cells, S), and not (cells, all columns + offset)

    @property
    def _exact_rows(self) -> Floats:
        """With zeros where a contrast's terms cancel."""
        if self.contrasted is None:
            return self.rows
        return np.where(np.abs(self.rows) < _ROUNDING * self.contrasted.magnitudes, 0, self.rows)

    def _chunks(self) -> Iterator[tuple[slice, Floats]]:
        """Some cells, and their draws (cells, S) on the model's scale."""
        rows = self._exact_rows
        step = max(_NUMBERS_PER_CHUNK // len(self.fit.draws), 1)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            yield part, rows[part] if self.are_draws else linear_draws(self.fit, rows[part])

    def _all_draws(self) -> Floats:
        if len(self.rows) * len(self.fit.draws) > limits.MATRIX_CELLS:
            raise LimitError(f"The draws would exceed {limits.MATRIX_CELLS:,} values. Choose fewer cells with at=.")
        return np.vstack([draws for _, draws in self._chunks()])

    def _shown(self, draws: Floats) -> Floats:
        back = self.way_back
        return draws if back is None else back.back_draws(draws)

    @property
    @public
    def draws(self) -> pd.DataFrame:
        """The draws on the table's scale, chain after chain, with a column for each row of the table."""
        return pd.DataFrame(self._shown(self._all_draws()).T, columns=cell_names(self.cells))

    @property
    def _notes(self) -> tuple[str, ...]:
        """`notes`, after those on what only the priors determine. Only linear `rows` can show that."""
        return self.notes if self.are_draws else (*prior_notes(self.fit.design, self._exact_rows), *self.notes)

    def table(self, request: Request) -> GroupedTable:
        back = self.way_back
        name = self.column if back is None else back.column
        direction = np.sign(back.unit) if isinstance(back, DifferenceScale) else 1  # a `side` is that shown
        null = np.broadcast_to(request.null, len(self.rows))
        if request.side and not request.has_tests:
            raise ArgumentError("HPD intervals have no side. Use .test(side=...) for the posterior probability.")
        parts = []
        for part, draws in self._chunks():
            columns = median_and_hpd(name, self._shown(draws), self.level)
            if not request.has_intervals:
                columns = {name: columns[name]}
            if request.has_tests:
                columns |= _probabilities(request, direction * (draws - null[part, None]))
            parts.append(columns)
        columns = {column: np.concatenate([part[column] for part in parts]) for column in parts[0]}

        notes = list(self._notes)
        if self.scale is not None and back is not None:
            notes.append(f"Results are back-transformed from the {self.scale_name} scale")
        elif self.scale is not None:
            notes.append(f"Results are given on the {self.scale_name} (not the response) scale.")
        notes += posterior_notes(self.level, request.has_intervals)
        if np.any(np.isnan(columns[name]) & ~np.isnan(self.rows).any(axis=1)):
            notes.append(NO_RESPONSE.format(self.scale_name))
        if request.has_tests:
            columns["null"] = null if back is None else back.inverse(null)
            notes.append(_probability_note(request))
        return GroupedTable.join(self.cells, columns, self.by, [*notes, *self.transformation_notes])

    def joint_table(self, request: Request) -> GroupedTable:
        raise ArgumentError(
            "A Bayesian fit has no joint tests. Compare it with a model that lacks the terms, by loo_compare()."
        )

    def central_intervals(self) -> Floats:
        return np.hstack([np.quantile(draws, [0.5, *tails(self.level)], axis=1) for _, draws in self._chunks()])

    def _of_draws(self, draws: Floats) -> Self:
        return replace(self, rows=draws, are_draws=True, notes=self._notes)

    def linked(self, link: Link) -> Self:
        draws = self._all_draws()
        linked = link.link(draws)
        if np.any(np.isnan(linked) & ~np.isnan(draws)):
            raise ArgumentError(f"Some draws of the means have no {link.name}. Leave them on the response's scale.")
        return self._of_draws(linked)

    def unlinked(self, scale: Scale) -> Self:
        return self._of_draws(scale.back_draws(self._all_draws()))

    def standardised(self, sigma: Any, edf: Any) -> GroupedTable:
        if edf is not None:
            raise ArgumentError("A Bayesian fit has no degrees of freedom. Leave out edf, and give sigma's draws.")
        sds = pd.to_numeric(np.ravel(np.array(sigma, dtype=object)), errors="coerce").astype(np.float64)
        if len(sds) not in (1, len(self.fit.draws)) or not np.all((sds > 0) & (sds < np.inf)):
            raise ArgumentError(f"sigma must be a positive number, or one for each of {len(self.fit.draws):,} draws.")
        columns = median_and_hpd("effect.size", self._all_draws() / sds, self.level)
        notes = [*self._notes, f"sigma used for effect sizes: {np.median(sds):.4g}", *posterior_notes(self.level)]
        return GroupedTable.join(self.cells, columns, self.by, notes)

    def adjustment(self, adjust: str | None, default: str) -> str:
        check_unadjusted(adjust)
        return "none"


def _probabilities(request: Request, gaps: Floats) -> dict[str, Floats]:
    """From the draws less the null (cells, S)."""
    is_known = ~np.isnan(gaps).any(axis=1)
    if request.side or request.delta:
        return {"post.prob": np.where(is_known, np.mean(request.beyond(gaps) > 0, axis=1), np.nan)}
    return {"pd": np.where(is_known, np.maximum(np.mean(gaps > 0, axis=1), np.mean(gaps < 0, axis=1)), np.nan)}


def _probability_note(request: Request) -> str:
    if request.is_equivalence:
        return f"post.prob is the posterior probability of lying within {request.delta:g} of the null"
    if not request.side:
        return "pd is the posterior probability of lying on the same side of the null as the median"
    margin = f" {'less' if request.side > 0 else 'plus'} {request.delta:g}" if request.delta else ""
    side = "above" if request.side > 0 else "below"
    return f"post.prob is the posterior probability of lying {side} the null{margin}"


def prior_notes(design: Design, *needed: Floats) -> list[str]:
    """Flag the estimates that a likelihood fit would omit. Each needs its row of every (m, all columns + offset)."""
    rows = np.concatenate(needed)
    notes = []
    if np.isnan(rows).any():
        notes.append("NOTE: nonEst marks an average of cells that have no data")
    rests_on_prior = rest_on_prior(design, rows[:, :-1]).reshape(len(needed), -1).any(axis=0)
    if rests_on_prior.any():
        notes.append(
            f"NOTE: Only the priors determine {rests_on_prior.sum():,} of these {len(needed[0]):,} estimates, "
            "because of empty cells or aliased terms"
        )
    return notes


def rest_on_prior(design: Design, L: Floats) -> Bools:
    """(m,): which rows (m, p) lie outside the span of X's rows, in some linear predictor."""
    is_outside = np.zeros(len(L), dtype=bool)
    for predictor in design.predictors:
        own = L[:, predictor.columns]
        if not own.any():
            continue
        X = design.columns[predictor.columns]
        sizes = np.linalg.norm(X, axis=1)
        sizes[sizes == 0] = 1
        _, singular_values, axes = np.linalg.svd(np.linalg.qr(X.T / sizes, mode="r"))
        rank = np.count_nonzero(singular_values > _ALIASED * singular_values[0])
        own = own / sizes
        is_outside |= np.linalg.norm(own @ axes[rank:].T, axis=1) > _OUTSIDE * np.linalg.norm(own, axis=1)
    return is_outside
