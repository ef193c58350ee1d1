"""Weighted averages of an outcome over rows: with their gradients for a likelihood fit, or in every draw.

Either way an average is a vector, so that a contrast of averages is the same contrast of their vectors.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmerpy import limits
from lmerpy.arrays import Bools, Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.predictor import PosteriorPredictor
from lmerpy.design.design import Design
from lmerpy.design.replay import Matrices
from lmerpy.errors import LimitError
from lmerpy.inference.integration import Quadrature, check_linear_in_rates, predictor_covariances
from lmerpy.inference.outcomes import Outcome
from lmerpy.inference.quantities import input_units, inputs_of, without_covariates
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.predictions import linear_predictors

_STEP = 1e-4  # of central differences, in the units of an input or the SDs of a column
_PROBES = 100  # rows on which a rule of quadrature is chosen
_TOLERANCE = 1e-6  # of quadrature, relative
_TOLERANCE_OF_DRAWS = 1e-4  # far below their Monte Carlo error


def as_matrices(rows: Floats, covariates: Floats | None = None) -> Matrices:
    """From a reference grid's rows (cells, all columns + offset)."""
    return Matrices(pd.RangeIndex(len(rows)), slice(None), rows[:, :-1].T, {}, {}, rows[:, -1], covariates)


@dataclass(frozen=True, eq=False)
class Averager:
    """Its results are (L, G, width), for the outcome's L levels and G averages.

    For a Bayesian fit the last axis holds the draws. For a likelihood fit it holds the gradient in all columns'
    coefficients and in the scalars; then that in the q conditioned effects if any are `selected`, or in the
    covariance parameters if `integrates`; and last the value.
    """

    fit: LikelihoodFit | BayesFit
    outcome: Outcome
    selected: Mapping[int, Bools] = field(default_factory=dict)  # the effects that are as fitted; others are zero
    integrates: bool = False  # over all effects; only for an outcome that is not linear

    @property
    def terms(self) -> list[int]:
        """The random terms whose columns the rows must have."""
        return list(range(len(self.fit.design.terms)) if self.integrates else self.selected)

    def mean(self, rows: Matrices, shares: Any) -> Floats:
        """shares: sparse (G, n), the weight of each row in each average."""
        if not self.outcome.has_intercept:
            rows = rows.without_intercept()
        if isinstance(self.fit, BayesFit):
            self._check_size(shares.shape[0], len(self.fit.draws))
            return self._draws(self.fit, rows, sparse.csc_array(shares))
        effects = self.fit.basis.pattern.q if self.selected else 0
        self._check_size(shares.shape[0], len(rows.columns) + effects)
        return self._linearised(self.fit, rows, sparse.csr_array(shares))

    def slope(self, rows: Matrices, derivatives: Matrices, spread: float, shares: Any) -> Floats:
        """As `mean`, for the outcome's slope in a covariate whose SD is `spread`, given the rows' `derivatives`."""
        if self.outcome.place is not None and self.outcome.place < len(self.fit.design.predictors):
            return self.mean(derivatives, shares)
        sizes = self.fit.design.columns.std(axis=1)
        rates = np.abs(derivatives.columns[sizes > 0]) / sizes[sizes > 0, None]
        steps = _STEP / rates.max(axis=0, initial=1 / spread)
        scaled = shares @ sparse.diags_array(0.5 / steps)
        return self.mean(_either_side(rows, derivatives, steps), sparse.hstack([scaled, -scaled], "csr"))

    def _check_size(self, averages: int, width: int) -> None:
        most = limits.GRID_ENTRIES // (width * self.outcome.size)
        if averages > most:
            raise LimitError(f"That makes {averages:,} averages; for this fit the limit is {most:,}. Ask for fewer.")

    def _linearised(self, fit: LikelihoodFit, rows: Matrices, shares: Any) -> Floats:
        design = fit.design
        inputs = [own[None] for own in inputs_of(fit, linear_predictors(fit, rows, self.selected))]
        steps = _STEP * input_units(fit)
        function = self.outcome.function
        rule = None
        if self.integrates:
            covariances = predictor_covariances(design, rows.effects, fit.estimates.roots)
            rule = Quadrature.accurate(self.outcome, *_sample(inputs, covariances), _TOLERANCE)
        if rule is not None:
            function = lambda moved: rule.mean(moved, covariances)  # noqa: E731
        differences = _Differences(function, inputs, steps)
        values = differences.at()
        slopes: Iterable[Floats]  # (T, n) for each level
        if self.outcome.place is not None:
            slopes = np.zeros((len(values), len(inputs), values.shape[1]))
            slopes[:, self.outcome.place] = 1
        elif self.outcome.slopes is not None and rule is None:
            slopes = self.outcome.slopes([own[0] for own in inputs])
        else:
            slopes = np.stack([differences.slope(t) for t in range(len(inputs))], axis=1)
        curvatures = {}
        if rule is not None:
            curvatures = {(s, t): differences.curvature(s, t) for s in rule.active for t in rule.active}

        levels = []
        for level, (value, by_inputs) in enumerate(zip(values, slopes, strict=True)):
            own = without_covariates(fit, by_inputs)
            parts = [shares @ (rows.columns * own[design.fixed.predictors]).T, shares @ own[len(design.predictors) :].T]
            if self.selected:
                parts.append(_by_effects(fit, rows, self.selected, own, shares))
            if self.integrates:
                parts.append(_by_covariances(fit, rows, {pair: H[level] for pair, H in curvatures.items()}, shares))
            levels.append(np.column_stack([*parts, shares @ value]))
        return np.array(levels)

    def _draws(self, fit: BayesFit, rows: Matrices, shares: Any) -> Floats:
        if self.outcome.place is not None and self.outcome.place < len(fit.design.predictors):
            return _linear_draws(fit, rows, self.selected, self.outcome.place, shares)[None]
        predictor = PosteriorPredictor(fit, re_form="~0").for_rows(rows, self.selected)
        rule = self._rule_for_draws(fit, rows) if self.integrates else None
        totals = np.zeros((self.outcome.size, shares.shape[0], len(fit.draws)))
        for part, eta in predictor.chunks():
            inputs = np.broadcast_arrays(*eta, *predictor.scalars.T[..., None])
            if rule is None:
                values = self.outcome.function(inputs)
            else:
                effects = {place: columns[:, part] for place, columns in rows.effects.items()}
                values = rule.mean(inputs, predictor_covariances(fit.design, effects, fit.draws.roots))
            weights = shares[:, part].tocsr()
            touched = np.flatnonzero(np.diff(weights.indptr))
            for total, value in zip(totals, values, strict=True):
                total[touched] += weights[touched] @ value.T
        return totals

    def _rule_for_draws(self, fit: BayesFit, rows: Matrices) -> Quadrature | None:
        """One that is accurate for the first rows under a few draws, among them one with widely spread groups."""
        spreads = sum(np.sum(root**2, axis=(1, 2)) for root in fit.draws.roots)
        ranks = (np.array([0.1, 0.5, 0.99]) * len(fit.draws)).astype(np.intp)
        few = replace(fit, draws=fit.draws[np.argsort(spreads)[ranks]])
        predictor = PosteriorPredictor(few, re_form="~0").for_rows(rows, {})
        part, eta = next(predictor.chunks())
        effects = {place: columns[:, part] for place, columns in rows.effects.items()}
        covariances = predictor_covariances(fit.design, effects, few.draws.roots)
        inputs, covariances = _sample(np.broadcast_arrays(*eta, *predictor.scalars.T[..., None]), covariances)
        check_linear_in_rates(fit.design, self.outcome, inputs)
        return Quadrature.accurate(self.outcome, inputs, covariances, _TOLERANCE_OF_DRAWS)


class _Differences:
    """Central differences (L, n) of a function of T inputs (1, n). Each point is evaluated once."""

    def __init__(self, function: Callable[[Sequence[Floats]], Floats], inputs: list[Floats], steps: Floats) -> None:
        self.function = function
        self.inputs = inputs
        self.steps = steps
        self.found: dict[frozenset[tuple[int, int]], Floats] = {}

    def at(self, *moves: tuple[int, int]) -> Floats:
        """The value after each (input, sign) of `moves` takes one step."""
        key = frozenset(moves)
        if key not in self.found:
            moved = list(self.inputs)
            for t, sign in moves:
                moved[t] = moved[t] + sign * self.steps[t]
            self.found[key] = self.function(moved)[:, 0]
        return self.found[key]

    def slope(self, t: int) -> Floats:
        return (self.at((t, 1)) - self.at((t, -1))) / (2 * self.steps[t])

    def curvature(self, s: int, t: int) -> Floats:
        if s == t:
            return (self.at((t, 1)) - 2 * self.at() + self.at((t, -1))) / self.steps[t] ** 2
        corners = sum(a * b * self.at((s, a), (t, b)) for a, b in itertools.product((1, -1), repeat=2))
        return corners / (4 * self.steps[s] * self.steps[t])


def _sample(inputs: Sequence[Floats], covariances: Floats) -> tuple[list[Floats], Floats]:
    """Some evenly spaced rows, and those in which each predictor varies most."""
    even = np.linspace(0, covariances.shape[-1] - 1, _PROBES).astype(np.intp)
    rows = np.union1d(even, np.einsum("kksn->kn", covariances).argmax(axis=1))
    return [own[:, rows] for own in inputs], covariances[..., rows]


def _either_side(rows: Matrices, derivatives: Matrices, steps: Floats) -> Matrices:
    """The rows one step up, and then one step down. Taken together, they get the same rule of quadrature."""

    def both(values: Any, slopes: Any) -> Floats:
        return np.concatenate([values + steps * slopes, values - steps * slopes], axis=-1)

    return Matrices(
        pd.RangeIndex(2 * len(steps)),
        slice(None),
        both(rows.columns, derivatives.columns),
        {place: both(columns, derivatives.effects[place]) for place, columns in rows.effects.items()},
        {name: np.tile(codes, 2) for name, codes in rows.codes.items()},
        both(rows.offset, derivatives.offset),
        None if rows.covariates is None else both(rows.covariates, derivatives.covariates),
    )


def _sums_by_group(design: Design, rows: Matrices, place: int, columns: Floats, shares: Any) -> Floats:
    """(G, k, groups): the weighted sums of `columns` (k, n) within each group of the term at `place`."""
    grouping = design.terms[place].grouping
    codes = rows.codes[grouping.name]
    shape = (len(codes), grouping.size)
    sums = [shares @ sparse.csr_array((column, codes, np.arange(len(codes) + 1)), shape) for column in columns]
    return np.stack([own.toarray() for own in sums], axis=1)


def _by_effects(
    fit: LikelihoodFit, rows: Matrices, selected: Mapping[int, Bools], slopes: Floats, shares: Any
) -> Floats:
    """(G, q): the gradient in the conditioned effects, from the outcome's `slopes` (T, n)."""
    basis = fit.basis
    gradient = np.zeros((shares.shape[0], basis.pattern.q))
    for place, wanted in selected.items():
        columns = rows.effects[place] * slopes[fit.design.terms[place].predictors] * wanted[:, None]
        block = basis.covariances.blocks[place]
        sums = _sums_by_group(fit.design, rows, place, basis.whitenings[place].T @ columns, shares)
        gradient[:, basis.pattern.slots[block.factor][block.rows]] = sums
    return gradient


def _by_covariances(
    fit: LikelihoodFit, rows: Matrices, curvatures: Mapping[tuple[int, int], Floats], shares: Any
) -> Floats:
    """(G, parameters): the gradient in the covariance parameters, from the `curvatures` (n,) in pairs of predictors.

    A normal mean's derivative in the covariance is half its curvature in the centre (Price 1958, IRE Trans. 4, 69-72).
    """
    covariances = fit.basis.covariances
    by_factor = [np.zeros((shares.shape[0], width, width)) for width in covariances.widths]
    for place, (term, block) in enumerate(zip(fit.design.terms, covariances.blocks, strict=True)):
        Z = rows.effects[place]
        fed = term.predictors.tolist()
        by_term = np.zeros((shares.shape[0], len(Z), len(Z)))
        for i, j in itertools.product(range(len(Z)), repeat=2):
            if (fed[i], fed[j]) in curvatures:
                by_term[:, i, j] = shares @ (Z[i] * Z[j] * curvatures[fed[i], fed[j]]) / 2
        whitening = fit.basis.whitenings[place]
        by_factor[block.factor][:, block.rows, block.rows] = whitening.T @ by_term @ whitening
    return covariances.chain(np.repeat(fit.estimates.params, shares.shape[0], axis=0), by_factor)


def _linear_draws(fit: BayesFit, rows: Matrices, selected: Mapping[int, Bools], predictor: int, shares: Any) -> Floats:
    """(G, S): of one linear predictor, whose rows can be averaged before the draws multiply them."""
    design = fit.design
    own = design.predictors[predictor].columns
    draws = (shares @ rows.columns[own].T) @ fit.draws.beta[:, own].T
    if predictor == 0:
        draws += (shares @ np.broadcast_to(rows.offset, shares.shape[1]))[:, None]
    for place, wanted in selected.items():
        columns = rows.effects[place] * (wanted & (design.terms[place].predictors == predictor))[:, None]
        sums = _sums_by_group(design, rows, place, columns, shares)
        draws += np.tensordot(sums, fit.draws.effects[place], axes=([1, 2], [1, 2]))
    return draws
