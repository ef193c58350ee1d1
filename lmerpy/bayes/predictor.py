"""The linear predictors of some rows under each draw, and what the family makes of them.

They are computed a few rows at a time, so that sums over the rows, such as `loo`, never hold the whole.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Bools, Floats, Ints, Seed
from lmerpy.bayes.auxiliary import family_scalars
from lmerpy.bayes.correlation import scalars_for
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.new_rows import new_sizes
from lmerpy.bayes.process.rates import draw_logits
from lmerpy.bayes.residual_draws import ResidualDraws, SeriesPlaces, new_places
from lmerpy.design.predictors import is_rate
from lmerpy.design.replay import Matrices
from lmerpy.design.selection import selected_effects
from lmerpy.errors import ArgumentError, LimitError, flag, whole_number
from lmerpy.models.predictions import check_new_weights, generator, matrices_for
from lmerpy.models.residual_parameters import residual_rows
from lmerpy.models.responses import Response
from lmerpy.numerics.kernels import add_effects

_NUMBERS_PER_CHUNK = 250_000  # so that a chunk and its temporaries stay in the processor's cache


class _Contribution(NamedTuple):
    """What one group term adds to one predictor."""

    predictor: int
    codes: Ints  # (n,)
    columns: Floats  # (k, n)
    effects: Floats  # (S, k, groups)


class PosteriorPredictor:
    """For the fitted rows or for new ones. `posterior_predict` explains the arguments."""

    rows: Matrices
    residuals: ResidualDraws | None  # if they are correlated

    def __init__(
        self,
        fit: BayesFit,
        newdata: Any = None,
        re_form: object = None,
        *,
        draws: int | None = None,
        redraw: bool = False,
        allow_new_levels: bool = True,
        weights: Any = None,
        offset: Any = None,
        seed: Seed = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            known = "draws, redraw, allow_new_levels, weights, offset or seed"
            raise ArgumentError(f"There is no option {min(unknown)!r} here. Use {known}.")
        self.fit = fit
        self.rng = generator(seed)
        selected = selected_effects(fit.design, re_form)
        self.redraw = flag("redraw", redraw)
        rows = matrices_for(fit, newdata, selected, allow_new_levels, offset)
        self.draws = fit.draws
        if draws is not None:
            if whole_number("draws", draws) > len(fit.draws):
                raise ArgumentError(f"draws is {draws:,}, but the fit has only {len(fit.draws):,}. Ask for fewer.")
            self.draws = fit.draws[np.sort(self.rng.choice(len(fit.draws), int(draws), replace=False))]
        self._take(rows, selected)
        self.scalars = family_scalars(fit.family, self.draws.further).copy()  # (S, m), on the scales of their links
        for place, name in enumerate(fit.family.scalars):
            self.scalars[:, place] = fit.family.link_of(name).link(self.scalars[:, place])
        self.newdata = newdata
        self.weights = weights
        check_new_weights(newdata, weights)
        if fit.design.series is not None:
            self._correlate(is_conditional=newdata is not None and re_form is None and not self.redraw)

    def _correlate(self, is_conditional: bool) -> None:
        design = self.fit.design
        fitted = residual_rows(design)
        if self.newdata is None:
            places = SeriesPlaces(fitted.groups, fitted.coordinates, np.ones(design.n, dtype=bool))
        else:
            places = new_places(design, fitted, self.newdata, self.rows.complete)
        assert self.draws.correlation is not None
        params = scalars_for(design).params(self.draws.correlation)
        past = self._past if is_conditional else None
        self.residuals = ResidualDraws(fitted, params, places, past, self.rng)

    def _past(self) -> Floats:
        """The fitted rows' standardised residuals (S, n), from which those of new rows are forecast."""
        return PosteriorPredictor(replace(self.fit, draws=self.draws)).standardised_residuals()

    def _take(self, rows: Matrices, selected: Mapping[int, Bools]) -> None:
        self.residuals = None
        self.rows = rows
        self.n = rows.columns.shape[1]
        self.contributions: list[_Contribution] = []
        for place, wanted in selected.items():
            self.contributions += self._contributions(place, wanted)

    def for_rows(self, rows: Matrices, selected: Mapping[int, Bools]) -> Self:
        """With the same draws, for rows that are already built."""
        other = copy.copy(self)
        other._take(rows, selected)
        return other

    def _contributions(self, place: int, wanted: Bools) -> Iterator[_Contribution]:
        term = self.fit.design.terms[place]
        codes = self.rows.codes[term.grouping.name]
        effects = self.draws.effects[place]
        if self.redraw:
            effects = effects[..., :0]
        new_groups = codes.max(initial=-1) + 1 - effects.shape[2]
        if new_groups > 0:
            effects = np.concatenate([effects, self._new_effects(place, new_groups)], axis=2)
        for predictor in np.unique(term.predictors[wanted]):
            chosen = wanted & (term.predictors == predictor)
            own = slice(None) if chosen.all() else chosen  # a slice makes no copy
            yield _Contribution(predictor, codes, self.rows.effects[place][own], np.ascontiguousarray(effects[:, own]))

    def _new_effects(self, place: int, groups: int) -> Floats:
        """(S, k, groups): each new group gets draws of its own."""
        terms = self.fit.design.terms
        root = self.draws.roots[place]
        if not is_rate(terms[place]):
            return root @ self.rng.standard_normal((*root.shape[:2], groups))
        assert self.draws.shapes is not None
        shapes = self.draws.shapes.reshape(len(root), -1, 2)[:, place - len(terms)]  # the terms of rates are last
        a, b = shapes.T[:, :, None, None].repeat(groups, axis=3)
        return draw_logits(a, b, self.rng) - np.log(a / b)

    def chunks(self) -> Iterator[tuple[slice, Floats]]:
        """Some of the n complete rows, and their K linear predictors and any C covariates (K + C, S, rows)."""
        step = max(_NUMBERS_PER_CHUNK // len(self.draws), 1)
        offset = np.broadcast_to(self.rows.offset, self.n)
        predictors = self.fit.design.predictors
        for start in range(0, self.n, step):
            part = slice(start, start + step)
            X = self.rows.columns[:, part]
            eta = np.empty((len(predictors), len(self.draws), X.shape[1]))
            for place, predictor in enumerate(predictors):
                np.matmul(self.draws.beta[:, predictor.columns], X[predictor.columns], out=eta[place])
            eta[0] += offset[part]
            for place, codes, columns, effects in self.contributions:
                add_effects(codes[part].copy(), np.array(columns[:, part], order="C"), effects, eta[place])
            if self.rows.covariates is not None:
                covariates = self.rows.covariates[:, None, part]
                eta = np.concatenate([eta, covariates.repeat(len(self.draws), axis=1)])
            if self.residuals is not None and self.residuals.is_informed.any():
                eta[0] += self.residuals.forecast[0][:, part] * self._sds(eta, self.sizes[part])
            yield part, eta

    @cached_property
    def sizes(self) -> Floats:
        """(n,): each row's trials or precision."""
        if self.newdata is None:
            return self.fit.sizes
        return new_sizes(self.fit, self.newdata, self.weights)[self.rows.complete]

    def _sds(self, eta: Floats, sizes: Floats) -> Floats:
        family = self.fit.family
        return np.sqrt(family.variance(**family.with_size(self.values(eta), np.where(sizes > 0, sizes, 1))))

    def standardised_residuals(self) -> Floats:
        """(S, n), for the fitted rows of a linear model."""
        return np.hstack(
            [(self.fit.y[part] - eta[0]) / self._sds(eta, self.sizes[part]) for part, eta in self.chunks()]
        )

    @cached_property
    def _residual_moments(self) -> tuple[Floats, Floats]:
        """The means and variances (S, n) of correlated residuals around the chunks' means, given the fitted others."""
        assert self.residuals is not None
        if self.newdata is None and self.residuals.past is None:
            return self.residuals.given_the_others(self.standardised_residuals())
        _, variances = self.residuals.forecast
        return np.zeros_like(variances), variances

    def averaged(self) -> Floats:
        """(1, S, 1): the mean of a lone linear predictor over the rows, without forming it."""
        eta = self.draws.beta @ self.rows.columns.mean(axis=1) + np.mean(self.rows.offset)
        for _, codes, columns, effects in self.contributions:
            sums = np.array([np.bincount(codes, column, effects.shape[2]) for column in columns])
            eta += np.tensordot(effects, sums) / self.n
        return eta[None, :, None]

    def values(self, eta: Floats) -> dict[str, Floats]:
        """The family's parameters (S, rows), from a chunk."""
        return self.fit.family.values([*eta, *self.scalars.T[..., None]])

    def linear(self, eta: Floats) -> Floats:
        """(S, rows): the first predictor as users see it. Reported thresholds hold an ordinal model's intercept."""
        if self.fit.family.curve:  # which has the place of the first predictor
            return self.mean(eta)
        return eta[0] - self.draws.beta[:, :1] if self.fit.family.is_ordinal else eta[0]

    def mean(self, eta: Floats) -> Floats:
        """(S, rows)."""
        return self.fit.family.expectation(**self.values(eta))

    def frame(self, function: Callable[[slice, Floats], Floats]) -> pd.DataFrame:
        """`function` of each chunk, side by side, with NaN for the incomplete rows."""
        index = self.rows.index
        if len(self.draws) * len(index) > limits.MATRIX_CELLS:
            raise LimitError(
                f"{len(self.draws):,} draws of {len(index):,} rows exceed {limits.MATRIX_CELLS:,} values. "
                "Pass draws=, or fewer rows as newdata."
            )
        out = np.full((len(index), len(self.draws)), np.nan)
        places = np.arange(len(index))[self.rows.complete]
        for part, eta in self.chunks():
            out[places[part]] = function(part, eta).T
        return pd.DataFrame(out.T, columns=index, copy=False)

    def responses(self, part: slice, eta: Floats) -> Floats:
        """New responses (S, rows), from a chunk."""
        if self.residuals is None:
            return self.independent_responses(eta, self.sizes[part])
        sizes = self.sizes[part]
        return np.where(sizes >= 0, eta[0] + self._sds(eta, sizes) * self.residuals.noise[:, part], np.nan)

    def all_responses(self) -> Floats:
        """New responses (S, n), for all the complete rows."""
        return np.hstack([self.responses(part, eta) for part, eta in self.chunks()])

    def independent_responses(self, eta: Floats, sizes: Floats) -> Floats:
        """Given each row's trials or precision. NaN where that or the mean is undefined."""
        family = self.fit.family
        values = self.values(eta)
        first = values[family.first]
        is_valid = np.isfinite(first) & (sizes >= 0)
        if family.is_classical and not family.in_range(np.array(-1.0)):
            is_valid &= first >= 0
        values[family.first] = np.where(is_valid, first, 0.5)
        drawn = family.draw_with(values, np.where(sizes > 0, sizes, 1), self.rng)
        if family.has_trials:
            drawn = np.round(drawn * sizes)
        return np.where(is_valid, drawn, np.nan)

    def log_likelihoods(self, part: slice, eta: Floats, response: Response) -> Floats:
        """(S, rows)."""
        rows = response[part]
        if self.residuals is not None:
            means, variances = self._residual_moments
            sds = self._sds(eta, rows.weights)
            spreads = sds * np.sqrt(variances[:, part])
            z = (rows.y - eta[0] - sds * means[:, part]) / spreads
            return -(z**2 + np.log(2 * np.pi)) / 2 - np.log(spreads)
        density = rows.density(self.fit.family)
        is_known = ~np.isnan(rows.y)
        y = np.where(is_known, rows.y, self.fit.y[0])[None]  # a missing response has no category
        return np.where(is_known, density.varying(y, eta, self.scalars) + density.constants(y), np.nan)
