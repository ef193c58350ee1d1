"""`loo`, `waic` and `kfold` (Vehtari, Gelman and Gabry 2017, Stat. Comput. 27, 1413-1432)."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Ints, Seed, places_by_code
from lmerpy.bayes.criteria import Criterion, count_pareto_k
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.held_out import held_out_densities
from lmerpy.bayes.observations import Observations
from lmerpy.bayes.predictions import pointwise
from lmerpy.bayes.psis import leave_one_out, log_mean_exp
from lmerpy.design.design import Design
from lmerpy.design.values import Factor, as_factor
from lmerpy.errors import ArgumentError, LmerpyWarning, counted, suggestion, warn, whole_number
from lmerpy.models.generics import generic, specialises
from lmerpy.models.predictions import generator

_USUAL_FOLDS = 10


def check_posterior(fit: BayesFit, function: str) -> None:
    if fit.specification.prior_only:
        raise ArgumentError(f"{function}() needs draws from the posterior. Fit the model without prior_PD.")


def from_draws(fit: BayesFit, kind: str) -> Criterion:
    """PSIS-LOO or WAIC, neither of which needs a refit."""
    check_posterior(fit, kind)
    parts = []
    for log_lik in pointwise(fit):
        within = log_mean_exp(log_lik)
        if kind == "loo":
            elpd, k = leave_one_out(log_lik)
            parts.append([elpd, within - elpd, k])
        else:
            p = log_lik.var(axis=0, ddof=1)
            parts.append([within - p, p])
    names = ["elpd", "p", "pareto_k"] if kind == "loo" else ["elpd", "p"]
    table = pd.DataFrame(np.hstack(parts).T, fit.design.index, names)
    return Criterion(kind, table, len(fit.draws), Observations.of(fit))


def announced(criterion: Criterion, name: str | None = None) -> Criterion:
    doubts = criterion.doubts
    if doubts:
        warn(f"{name}: {doubts}" if name else doubts, LmerpyWarning)
    return criterion


@generic
def loo(fit: BayesFit, k_threshold: float | None = None, *, seed: Seed = 0) -> Criterion:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling: `.elpd`, `.se`, `.p`, `.pareto_k`.

    k_threshold: for each row whose Pareto k is above this, usually 0.7, fit the model without that row and so get
        its term exactly.
    seed: of those refits.

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> round(loo(fit).elpd)
    -953
    """
    is_number = isinstance(k_threshold, Real) and not isinstance(k_threshold, bool)
    if k_threshold is not None and not (is_number and 0 < k_threshold <= 1):
        raise ArgumentError(f"k_threshold must be a number above 0 and at most 1, such as 0.7, not {k_threshold!r}.")
    rng = generator(seed)
    criterion = from_draws(fit, "loo")
    if k_threshold is None:
        return announced(criterion)
    elpd, p, k = np.array(criterion.pointwise).T
    within = elpd + p
    is_high = ~(k <= k_threshold)
    rows = np.flatnonzero(is_high)
    elpd[rows] = np.ravel(held_out_densities(fit, list(rows[:, None]), rng))
    table = criterion.pointwise.assign(elpd=elpd, p=within - elpd, refitted=is_high)
    return announced(Criterion("loo", table, criterion.draws, criterion.observed))


@generic
def waic(fit: BayesFit) -> Criterion:
    """The widely applicable information criterion: `.elpd`, `.se` and `.p`.

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> round(waic(fit).elpd)
    -953
    """
    return announced(from_draws(fit, "waic"))


@generic
def pareto_k_table(fit: Criterion) -> pd.DataFrame:
    """How many rows of a `loo` result, or of a fit, have a good, a bad and a very bad Pareto k.

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> pareto_k_table(loo(fit))["Count"].tolist()
    [180, 0, 0]
    """
    return count_pareto_k(fit)


@specialises(pareto_k_table)
def pareto_k_of_fit(fit: BayesFit) -> pd.DataFrame:
    return count_pareto_k(from_draws(fit, "loo"))


@generic
def kfold(
    fit: BayesFit, K: int | None = None, group: str | None = None, *, folds: Any = None, seed: Seed = 0
) -> Criterion:
    """Cross-validation by refitting: each of K parts of the data is predicted from the others. `.elpd`, `.se`, `.p`.

    K: the number of folds, and of refits. By default 10, or the number of groups if that is smaller.
    group: a grouping or column whose groups are held out whole. This measures how well a new group is predicted, and
        the standard error then counts groups, not rows.
    folds: in place of a random split, a column's name or each row's fold.
    seed: of the split and the refits. The default is fixed, so that models of the same rows get the same folds.

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> kfold(fit, K=3, group="Subject").pointwise["fold"].value_counts().tolist()
    [60, 60, 60]
    """
    check_posterior(fit, "kfold")
    rng = generator(seed)
    groups = None if group is None else _group_codes(fit.design, group)
    if folds is None:
        fold = _random_folds(np.arange(fit.design.n) if groups is None else groups, K, group, rng)
    else:
        fold = _given_folds(fit.design, folds, K, groups)
    held_out = list(places_by_code(fold))
    elpd = np.empty(fit.design.n)
    elpd[np.concatenate(held_out)] = np.concatenate(held_out_densities(fit, held_out, rng))
    within = np.concatenate([log_mean_exp(log_lik) for log_lik in pointwise(fit)])
    table = pd.DataFrame({"elpd": elpd, "p": within - elpd, "fold": fold + 1}, fit.design.index)
    return Criterion("kfold", table, len(fit.draws), Observations.of(fit), group, groups)


def _codes(argument: str, factor: Factor) -> Ints:
    """(n,): numbered from 0 without gaps."""
    if (factor.codes < 0).any():
        raise ArgumentError(f"{argument} is missing in some rows of the fit. Fill it in.")
    codes = np.unique(factor.codes, return_inverse=True)[1]
    if codes.max() == 0:
        raise ArgumentError(
            f"{argument} has the same value in all rows, so none would be left to fit. Give two or more."
        )
    return codes


def _group_codes(design: Design, group: object) -> Ints:
    known = [*design.groupings, *design.table.columns]
    if not isinstance(group, str) or group not in known:
        raise ArgumentError(f"group={group!r} is no grouping or column of the fit. {suggestion(group, known)}")
    if group in design.groupings:
        return design.groupings[group].codes
    return _codes("group", as_factor(design.table.read(group)[design.rows.used]))


def _random_folds(units: Ints, K: int | None, group: str | None, rng: np.random.Generator) -> Ints:
    """(n,): each row's fold, given its unit. The folds' numbers of units differ by at most one."""
    units = pd.factorize(units)[0]  # so that the split does not depend on how the groups are labelled
    count = int(units.max()) + 1
    K = min(_USUAL_FOLDS, count) if K is None else whole_number("K", K, 2)
    if count < K:
        there_are = counted(count, "row") if group is None else f"{counted(count, 'level')} of {group}"
        raise ArgumentError(f"K is {K:,}, but there are only {there_are}. Use K={count} or fewer.")
    return rng.permutation(np.arange(count) % K)[units]


def _given_folds(design: Design, folds: Any, K: int | None, groups: Ints | None) -> Ints:
    if isinstance(folds, str):
        values = design.table.read(folds)[design.rows.used]
    elif np.ndim(folds) == 1:
        table, rows = design.lined_up_with(len(folds))
        values = table.per_row(folds, "folds")[rows]
    else:
        raise ArgumentError("folds must be a column's name, or hold each row's fold. For a number of folds, use K=.")
    fold = _codes("folds", as_factor(values))
    count = int(fold.max()) + 1
    if K is not None and whole_number("K", K, 2) != count:
        raise ArgumentError(f"K is {K}, but folds has {count} different values. Leave K out.")
    if groups is not None and len(np.unique(groups * np.int64(count) + fold)) > groups.max() + 1:
        raise ArgumentError("folds splits some of the groups that group= keeps whole. Leave one of the two out.")
    return fold
