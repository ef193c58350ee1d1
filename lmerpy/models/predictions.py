"""The linear predictors of any rows, and from them fitted values, residuals and simulations."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Bools, Floats, Ints, Seed
from lmerpy.design.design import Design
from lmerpy.design.replay import Matrices, fitted_matrices, new_matrices, new_weights, replay_scope
from lmerpy.design.rows import refuse_rows
from lmerpy.design.selection import selected_effects
from lmerpy.design.values import Matrix
from lmerpy.errors import (
    ArgumentError,
    DataError,
    DataWarning,
    FormulaError,
    LimitError,
    choose,
    flag,
    warn,
    whole_number,
)
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.estimability import estimable_rows
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.linear import LinearFit
from lmerpy.models.new_residuals import NewRowDraws
from lmerpy.numerics import kernels
from lmerpy.numerics.z_matrix import runs_of

VALUES_AT_ONCE = 20_000_000  # of a simulation. Above it, a seed's draws depend on this number


def generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ArgumentError(f"seed must be a whole number of 0 or more, or a NumPy Generator, not {seed!r}.") from None


def matrices_for(fit: Fit, newdata: Any, terms: Any, allow_new_levels: bool, offset: Any) -> Matrices:
    if newdata is not None:
        return new_matrices(fit.design, newdata, list(terms), flag("allow_new_levels", allow_new_levels), offset)
    if offset is not None:
        raise ArgumentError("offset= belongs to newdata. Without newdata, the fitted offset is used.")
    return fitted_matrices(fit.design, list(terms))


def check_new_weights(newdata: Any, weights: Any) -> None:
    if newdata is None and weights is not None:
        raise ArgumentError("weights= belongs to newdata. Without newdata, the fitted weights are used.")


def _add(eta: Floats, predictors: Ints, codes: Ints, columns: Floats, effects: Floats) -> None:
    """eta (K, B, n) += a term's `columns` (k, n), which feed `predictors` (k,), times `effects` (B, k, groups)."""
    for predictor, run in runs_of(predictors):
        own = np.ascontiguousarray(effects[:, run])
        kernels.add_effects(codes, np.array(columns[run], order="C"), own, eta[predictor])


def linear_predictors(fit: LikelihoodFit, rows: Matrices, selected: Mapping[int, Bools], fixed: bool = True) -> Floats:
    """(K + C, n): the fixed part with its offset, plus the conditional modes of the `selected` effects.

    The C covariates of a nonlinear mean follow the K predictors.
    """
    design = fit.design
    eta = np.zeros((len(design.predictors), rows.columns.shape[1]))
    if fixed:
        beta = np.zeros(len(rows.columns))
        beta[fit.basis.kept] = fit.beta
        for own, predictor in zip(eta, design.predictors, strict=True):
            np.matmul(beta[predictor.columns], rows.columns[predictor.columns], out=own)
        eta[0] += rows.offset
    for place, columns in selected.items():
        term = design.terms[place]
        modes = fit.effects[place] * columns[:, None]
        codes = rows.codes[term.grouping.name]
        new_groups = max(codes.max(initial=0) + 1 - modes.shape[1], 0)
        with_new_groups = np.pad(modes, ((0, 0), (0, new_groups)))
        _add(eta[:, None], term.predictors, codes, rows.effects[place], with_new_groups[None])
    return eta if rows.covariates is None else np.vstack([eta, rows.covariates])


def fitted_predictors(fit: LikelihoodFit) -> Floats:
    everything = selected_effects(fit.design, None)
    return linear_predictors(fit, fitted_matrices(fit.design, list(everything)), everything)


def fitted_mean(fit: LikelihoodFit) -> Floats:
    return fit.mean(fitted_predictors(fit))


def by_row(fit: Fit, values: Floats) -> pd.Series:
    """Values (n,) with the data's index."""
    rows = fitted_matrices(fit.design, [])
    return pd.Series(rows.padded(values), rows.index)


@generic
def fitted(fit: LikelihoodFit) -> pd.Series:
    """The fitted means, conditional on the random effects, with the data's index.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> fitted(fit).head(3).round(1).tolist()
    [253.7, 273.3, 293.0]
    """
    return by_row(fit, fitted_mean(fit))


@generic
def residuals(fit: LikelihoodFit, type: str | None = None, scaled: bool = False) -> pd.Series:
    """Residuals of `type` "response", "pearson", "deviance" or "working"; `scaled` divides by sigma.

    As in lme4, the default is "response" for a linear model and "deviance" for its other families. As in glmmTMB,
    it is "response" for the rest, whose "pearson" residuals use the mean and variance of the whole distribution.
    A linear model also has "normalized" ones, which are freed of any correlation and always have unit variance.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> residuals(fit).head(3).round(1).tolist()
    [-4.1, -14.6, -42.2]
    """
    kinds = ["response", "pearson", "deviance", "working", "normalized"]
    kind = None if type is None else choose("type", str(type).replace("ised", "ized"), kinds)
    if kind == "normalized" and not isinstance(fit, LinearFit):
        raise ArgumentError("Only linear models have normalized residuals. Use quantile_residuals(fit, normal=True).")
    is_already_scaled = kind in ("pearson", "deviance") and not fit.has_residual_sd
    divides_by_sigma = (flag("scaled", scaled) and not is_already_scaled) or kind == "normalized"
    unit = fit.estimates.sigma[0] if divides_by_sigma else 1
    return by_row(fit, fit.residuals_of(fitted_predictors(fit), kind) / unit)


def drawing_weights(fit: LikelihoodFit) -> Floats:
    """The weights that `fit.draw` takes. Beside cbind(), weights count rows and add no trials."""
    return fit.prior_weights if fit.trials is None else fit.trials


def _new_drawing_weights(fit: LikelihoodFit, newdata: Any, weights: Any) -> Floats:
    if fit.trials is None or weights is not None:
        return new_weights(fit.design, newdata, weights)
    trials = new_trials(fit.design, newdata)
    return np.where(trials > 0, trials, np.nan)


def new_trials(design: Design, newdata: Any) -> Floats:
    """For all rows of `newdata`, the total of the response's cbind()."""
    assert design.formula.response is not None
    scope = replay_scope(design, newdata)
    name = design.formula.response.text
    try:
        counts = scope.variable(design.formula.response)
    except (FormulaError, DataError):
        counts = None
    if not isinstance(counts, Matrix):
        raise DataError(f"newdata needs its numbers of trials. Give it the columns of {name}, or pass weights=.")
    trials = counts.columns.sum(axis=0)
    refuse_rows(scope.table, trials < 0, f"The total of {name} is negative", "Trials must be 0 or more.")
    return trials


class Simulator:
    """Draws responses for some rows, as `fit.estimate` takes them: binomial ones are proportions.

    Effects are new for new groups and for terms not in `kept`.
    """

    def __init__(self, fit: LikelihoodFit, rows: Matrices, kept: Mapping[int, Bools], weights: Floats) -> None:
        if not all(columns.all() for columns in kept.values()):
            raise ArgumentError("A simulation keeps or redraws whole terms. Give re_form terms as the model has them.")
        self.fit = fit
        self.rows = rows
        self.kept = kept
        self.weights = weights
        self.draw: Callable[[Floats, Floats, np.random.Generator], Floats] = fit.draw
        self.known = linear_predictors(fit, rows, kept)

    @classmethod
    def of_fitted_rows(cls, fit: LikelihoodFit, re_form: object = "~0") -> "Simulator":
        rows = fitted_matrices(fit.design, range(len(fit.design.terms)))
        return cls(fit, rows, selected_effects(fit.design, re_form), drawing_weights(fit))

    def __call__(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, n): one observation for each row."""
        draws = np.empty((count, len(self.weights)))
        step = max(VALUES_AT_ONCE // max(len(self.weights), 1), 1)  # a draw takes several arrays of its size
        for first in range(0, count, step):
            part = draws[first : first + step]
            part[:] = self.draw(self._predictors(len(part), rng), self.weights, rng)
        return draws

    def replicates(self, count: int, rng: np.random.Generator) -> Floats:
        """(count, n) to refit. A row that its weight counts several times gets the average of so many draws."""
        return self.fit.draw_to_refit(self._predictors(count, rng), rng)

    def _predictors(self, count: int, rng: np.random.Generator) -> Floats:
        eta = np.repeat(self.known[:, None], count, axis=1)
        for place, (term, root) in enumerate(zip(self.fit.design.terms, self.fit.estimates.roots, strict=True)):
            codes = self.rows.codes[term.grouping.name]
            first_new = term.grouping.size if place in self.kept else 0
            groups = codes.max(initial=-1) + 1
            if groups > first_new:
                effects = root[0] @ rng.standard_normal((count, len(term.columns), groups))
                effects[..., :first_new] = 0
                _add(eta, term.predictors, codes, self.rows.effects[place], effects)
        return eta


@generic
def simulate(
    fit: LikelihoodFit,
    nsim: int = 1,
    seed: Seed = None,
    re_form: object = "~0",
    *,
    use_u: bool = False,
    newdata: Any = None,
    allow_new_levels: bool = False,
    weights: Any = None,
    offset: Any = None,
) -> pd.DataFrame:
    """New responses from the fitted model: a frame with one column for each draw. `refit` takes such a column.

    nsim, seed: the number of draws, and a number or NumPy generator that makes them repeatable.
    re_form, use_u: by default all random effects are drawn anew. Terms in `re_form` (None or `use_u`: all) keep
        their conditional modes.
    newdata, allow_new_levels: other rows to draw for, as in `predict`.
    weights, offset: for `newdata`, if the model's were given as arrays.

    A cbind() response gives counts of successes; new rows take their trials from its columns or from `weights`.

    >>> fit = lmer("Yield ~ (1 | Batch)", load_dataset("Dyestuff"))
    >>> round(float(simulate(fit, nsim=2000, seed=1).to_numpy().std()))  # the root of 42.0^2 + 49.5^2
    65
    """
    nsim = whole_number("nsim", nsim)
    design = fit.design
    kept = selected_effects(design, None if flag("use_u", use_u) else re_form)
    rows = matrices_for(fit, newdata, range(len(design.terms)), allow_new_levels or not kept, offset)
    if nsim * len(rows.index) > limits.MATRIX_CELLS:
        raise LimitError(
            f"{nsim:,} draws of {len(rows.index):,} rows exceed {limits.MATRIX_CELLS:,} values. Draw fewer."
        )
    check_new_weights(newdata, weights)
    if newdata is None:
        sizes = drawing_weights(fit)
    else:
        rows = estimable_rows(fit, rows)
        sizes = _new_drawing_weights(fit, newdata, weights)[rows.complete]
    simulator = Simulator(fit, rows, kept, sizes)
    if newdata is not None and isinstance(fit, CorrelatedFit) and len(sizes):
        simulator.draw = NewRowDraws(fit, newdata, rows.complete)
    draws = simulator(nsim, generator(seed))
    lost = np.sum(np.isnan(draws) & ~np.isnan(sizes))
    if lost and not isinstance(fit, LinearFit):
        warn(f"{lost:,} of the draws are NaN, since the link took their mean outside the family's range.", DataWarning)
    if fit.trials is not None:
        np.round(np.multiply(draws, sizes, out=draws), out=draws)
    if draws.shape[1] < len(rows.index):
        draws = rows.padded(draws)
    return pd.DataFrame(draws.T, rows.index, [f"sim_{count + 1}" for count in range(nsim)], copy=False)
