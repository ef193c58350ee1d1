"""How much single rows and whole groups bear on a fit."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.errors import ArgumentError, ConvergenceWarning, DataError, listing, suggestion, warn
from lmerpy.inference.batches import spread
from lmerpy.models import checks
from lmerpy.models.components import getME
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.generics import generic, specialises
from lmerpy.models.linear import LinearFit
from lmerpy.models.predictions import by_row, fitted_predictors, residuals
from lmerpy.numerics.conditioning import Basis
from lmerpy.numerics.correlated import CorrelatedSolution
from lmerpy.numerics.laplace import inverse_root
from lmerpy.numerics.pirls import WeightedSystem
from lmerpy.numerics.solver import Solver

_HIGH_LEVERAGE = 0.9
_SOLVED_TOGETHER = 32  # rows
_MOST_SOLVED = 1024
_GOOD_ENOUGH = 0.25  # the relative error of one less the leverage
_NUMBERS_PER_SOLVE = 4_000_000


def _leverage(fit: LikelihoodFit) -> Floats:
    checks.check_mean_has_one_predictor(fit, "Leverage", "Use influence(), which refits without each row or group.")
    basis = fit.basis
    solution = fit.solution
    if isinstance(fit, CorrelatedFit):
        return fit.problem.layout.unsorted(solution.leverage()[0])
    if isinstance(fit, LinearFit):
        W = np.ones(basis.n)  # any weights are in the basis
        return _hat_diagonal(basis, solution.cholesky, solution.fixed_shrinkage[0], solution.conditional_root[0], W)
    assert isinstance(fit, GeneralisedFit)
    if fit.problem.density.expected or fit.family.has_canonical_link:
        W = solution.system.W[0, 0]
        return _hat_diagonal(basis, solution.cholesky, solution.fixed_shrinkage[0], solution.conditional_root[0], W)
    # The fit's own weights are the exact curvature, which depends on the response and can be negative.
    W = _working_weights(fit)
    system = WeightedSystem(basis, basis.covariances.matrices(fit.estimates.params), W[None, None])
    shrinkage, _, gram = system.first
    return _hat_diagonal(basis, system.cholesky, shrinkage[0], inverse_root(gram)[0], W)


def _hat_diagonal(basis: Basis, solver: Solver, shrinkage: Floats, root: Floats, W: Floats) -> Floats:
    """(n,): the weights W times the variance of the linear predictor. The coefficients' covariance has `root`."""
    adjusted = basis.X - basis.Z.times(shrinkage)
    by_coefficients = np.sum((root.T @ adjusted) ** 2, axis=0)
    leverage = W * (by_coefficients + solver.row_variances()[0])
    if not basis.pattern.is_iterative:
        return leverage

    # Near 1, the probes' noise swamps what a leverage leaves of 1. So the highest get solves of their own, until the
    # estimates prove good enough.
    high = np.flatnonzero(leverage > _HIGH_LEVERAGE)
    high = high[np.argsort(-leverage[high])]
    most = min(len(high), max(_MOST_SOLVED, int(np.sum(leverage >= 1))))
    for first in range(0, most, _SOLVED_TOGETHER):
        rows = high[first : first + _SOLVED_TOGETHER]
        estimates = leverage[rows]
        leverage[rows] = W[rows] * (by_coefficients[rows] + _solved_variances(basis, solver, rows))
        if np.allclose(1 - estimates, 1 - leverage[rows], rtol=_GOOD_ENOUGH, atol=0):
            break
    return leverage


def _solved_variances(basis: Basis, solver: Solver, rows: Ints) -> Floats:
    """Some of `solver.row_variances`, with no error from probes."""
    variances = []
    step = max(_NUMBERS_PER_SOLVE // basis.pattern.q, 2)
    for first in range(0, len(rows), step):
        z = basis.Z.rows(rows[first : first + step])
        variances.append(np.vecdot(z, solver.solve(z[None])[0][0]))
    return np.concatenate(variances)


def _working_weights(fit: GeneralisedFit) -> Floats:
    """(n,): the squared slope of the mean over the response's variance, as in R's `glm`."""
    family = fit.family
    eta = fitted_predictors(fit)
    sizes, repeats = fit.problem.density.weights[:, 0]
    variances = family.variance(**family.with_size(fit.values(eta), sizes))
    if not np.isfinite(variances).all():
        raise ArgumentError("Leverage needs a response with a finite variance, which this fit lacks. Use influence().")
    return repeats * family.link.slopes(eta[0])[0] ** 2 / variances


@generic
def hatvalues(fit: LikelihoodFit) -> pd.Series:
    """Each row's leverage: how its fitted value moves with its response, through fixed and random effects.

    >>> hatvalues(lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))).head(2).round(4).tolist()
    [0.2293, 0.1697]
    """
    return by_row(fit, _leverage(fit))


@generic
def cooks_distance(fit: LikelihoodFit) -> pd.Series:
    """Cook's distance of each row, as lme4 approximates it, or of each group in the result of `influence`.

    >>> round(float(cooks_distance(lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy")))[2]), 3)
    0.226
    """
    if isinstance(fit, CorrelatedFit) and fit.design.series is not None:
        if fit.design.terms:
            raise ArgumentError(
                "lme4's approximation does not hold for correlated residuals. Refit without each group, with "
                f"cooks_distance(influence(fit, {fit.design.terms[0].grouping.name!r}))."
            )
        assert isinstance(fit.solution, CorrelatedSolution)
        return by_row(fit, fit.problem.layout.unsorted(fit.solution.cooks_distances()[0]))
    leverage = hatvalues(fit)
    return (residuals(fit, "pearson", scaled=True) / (1 - leverage)) ** 2 * leverage / fit.basis.p


@dataclass(frozen=True, eq=False, repr=False)
class Influence:
    """Each frame has a row for each level that was left out; NaN where the model could not be fitted without it.

    `estimates` has all parameters, `dfbeta` the change in the coefficients, `dfbetas` that change in standard
    errors, and `cooks` Cook's (1977) distance.
    """

    estimates: pd.DataFrame  # of all parameters
    dfbeta: pd.DataFrame  # the coefficients without the level, less those with it
    dfbetas: pd.DataFrame  # the same over the standard errors without it
    cooks: pd.Series

    def to_frame(self) -> pd.DataFrame:
        """`estimates`, with a column `cooks_distance`."""
        return self.estimates.assign(cooks_distance=self.cooks)

    def __repr__(self) -> str:
        return f"Estimates without each {self.estimates.index.name or 'row'}\n{self.to_frame()!r}"


@specialises(cooks_distance)
def _of_groups(fit: Influence) -> pd.Series:
    return fit.cooks.copy()


def _without(fit: LikelihoodFit, codes: Ints, level: int) -> Floats:
    """All parameters, then the coefficients' standard errors; NaN unless the same model can be fitted."""
    design = replace(fit.design, response=fit.response_value).take(np.flatnonzero(codes != level))
    with suppress(DataError):  # too few groups or rows are left
        refitted = fit.fit_design(design, start={"theta": getME(fit, "theta")} if design.terms else None)
        if refitted.estimates.converged[0] and refitted.parameter_names == fit.parameter_names:
            values = refitted.parameter_values(refitted.estimates)[0]
            return np.concatenate([values, np.linalg.norm(refitted.reported_root, axis=1)])
    return np.full(len(fit.parameter_names) + len(fit.reported_names), np.nan)


@generic
def influence(fit: LikelihoodFit, groups: str | None = None, *, n_jobs: int | None = None) -> Influence:
    """Refit without each level of the grouping `groups` in turn, or else without each row.

    The result has `.estimates`, `.dfbeta`, `.dfbetas` and `.cooks`. `n_jobs` is as in `bootMer`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> cooks_distance(influence(fit, "Subject")).head(2).round(3).tolist()
    [0.082, 0.132]
    """
    groupings = fit.design.all_groupings
    if groups is not None and not (isinstance(groups, str) and groups in groupings):
        raise ArgumentError(f"The model has no grouping {groups!r}. {suggestion(groups, groupings)}")
    codes = groupings[groups].codes if groups else np.arange(fit.design.n)
    levels = groupings[groups].levels if groups else fit.design.index
    count = len(levels)
    p = len(fit.reported_names)
    names = fit.parameter_names
    arguments = ((fit, codes, level) for level in range(count))
    results = np.array(list(spread(_without, arguments, [1] * count, "influence", n_jobs)))
    estimates = pd.DataFrame(results[:, : len(names)], levels, names)
    errors = results[:, len(names) :]
    dfbeta = estimates.iloc[:, estimates.shape[1] - p :] - fit.reported_beta
    failed = estimates.isna().all(axis=1)
    if failed.any():
        warn(
            f"The same model cannot be fitted without {listing(levels[failed])}, so NaN stands there.",
            ConvergenceWarning,
        )
    distances = np.sum(np.linalg.solve(fit.reported_root, dfbeta.to_numpy().T) ** 2, axis=0) / p
    shrink = 1 - p / count if count > p else 1  # lme4's factor, where it is positive
    return Influence(estimates, dfbeta, dfbeta / errors, pd.Series(distances * shrink, levels))
