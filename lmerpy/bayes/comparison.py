"""Expected predictive accuracy for a new row of a known group: PSIS-LOO and WAIC.

The methods are those of Vehtari, Gelman and Gabry (2017, Stat. Comput. 27, 1413-1432).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from lmerpy import text, views
from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.predictions import pointwise
from lmerpy.bayes.psis import leave_one_out, log_mean_exp
from lmerpy.errors import ArgumentError, LmerpyWarning, choose, counted, listing, warn
from lmerpy.models.accessors import model_names
from lmerpy.models.generics import generic

_LARGEST_P_WAIC = 0.4


def _total_and_error(values: Any) -> tuple[float, float]:
    return float(np.sum(values)), float(np.sqrt(len(values) * np.var(values, ddof=1)))


@dataclass(frozen=True, eq=False, repr=False)
class Criterion(views.ShownAsHtml):
    """`pointwise` has each row's `elpd` and effective number of parameters `p`, and for LOO its `pareto_k`."""

    kind: str  # loo or waic
    pointwise: pd.DataFrame
    draws: int
    observed: Floats

    @property
    def elpd(self) -> float:
        return _total_and_error(self.pointwise["elpd"])[0]

    @property
    def se(self) -> float:
        return _total_and_error(self.pointwise["elpd"])[1]

    @property
    def p(self) -> float:
        return _total_and_error(self.pointwise["p"])[0]

    @property
    def pareto_k(self) -> pd.Series:
        if self.kind != "loo":
            raise AttributeError("WAIC has no Pareto k. Use loo().")
        return self.pointwise["pareto_k"].copy()

    @property
    def largest_good_k(self) -> float:
        return min(1 - 1 / np.log10(self.draws), 0.7)

    @property
    def doubts(self) -> str | None:
        if self.kind == "loo":
            rows = self.pointwise.index[~(self.pareto_k <= self.largest_good_k)]
            fault, advice = f"Pareto k exceeds {self.largest_good_k:.2g}", "Refit without them and use log_lik()"
        else:
            rows = self.pointwise.index[self.pointwise["p"] > _LARGEST_P_WAIC]
            fault, advice = f"p_waic exceeds {_LARGEST_P_WAIC}", "Try loo()"
        if rows.empty:
            return None
        return (
            f"{fault} in {counted(len(rows), 'row')} ({listing(rows)}), so elpd_{self.kind} may be too high. {advice}."
        )

    def to_frame(self) -> pd.DataFrame:
        rows = [_total_and_error(each) for each in (self.pointwise["elpd"], self.pointwise["p"])]
        names = [f"elpd_{self.kind}", f"p_{self.kind}", "looic" if self.kind == "loo" else "waic"]
        return pd.DataFrame([*rows, (-2 * self.elpd, 2 * self.se)], names, ["Estimate", "SE"])

    def __repr__(self) -> str:
        table = self.to_frame()
        shown = text.grid(list(table.index), [(name, [f"{x:.1f}" for x in table[name]]) for name in table])
        heading = f"Computed from {self.draws} by {len(self.pointwise)} log-likelihood matrix."
        all_well = f"All Pareto k estimates are good (k < {self.largest_good_k:.2g})." if self.kind == "loo" else ""
        return "\n\n".join(filter(None, [heading, shown, self.doubts or all_well]))


def _criterion(fit: BayesFit, kind: str) -> Criterion:
    if fit.specification.prior_only:
        raise ArgumentError(f"{kind}() needs draws from the posterior. Fit the model without prior_PD.")
    parts = []
    for log_lik in pointwise(fit):
        within = log_mean_exp(log_lik)
        if kind == "loo":
            elpd, k = leave_one_out(log_lik)
            parts.append([elpd, within - elpd, k])
        else:
            p = log_lik.var(axis=0, ddof=1)
            parts.append([within - p, p])
    columns = dict(zip(("elpd", "p", "pareto_k"), np.hstack(parts), strict=False))
    return Criterion(kind, pd.DataFrame(columns, fit.design.index), len(fit.draws), fit.observed)


def _announced(criterion: Criterion, name: str | None = None) -> Criterion:
    if doubts := criterion.doubts:
        warn(f"{name}: {doubts}" if name else doubts, LmerpyWarning)
    return criterion


@generic
def loo(fit: BayesFit) -> Criterion:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling: `.elpd`, `.se`, `.p`, `.pareto_k`.

    >>> from lmerpy import load_dataset, loo, stan_glm
    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> round(loo(fit).elpd)
    -953
    """
    return _announced(_criterion(fit, "loo"))


@generic
def waic(fit: BayesFit) -> Criterion:
    """The widely applicable information criterion: `.elpd`, `.se` and `.p`.

    >>> from lmerpy import load_dataset, stan_glm, waic
    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> round(waic(fit).elpd)
    -953
    """
    return _announced(_criterion(fit, "waic"))


def _ranked(models: Sequence[Any], kind: str | None, names: Sequence[str] | None) -> tuple[str, pd.DataFrame]:
    """Fits or their criteria, best first, with each one's difference from the best."""
    if len(models) < 2 or not all(isinstance(model, BayesFit | Criterion) for model in models):
        raise ArgumentError("A comparison needs two or more Bayesian fits, or their results from loo() or waic().")
    if names is not None and (isinstance(names, str) or not len(names) == len(set(names)) == len(models)):
        raise ArgumentError(f"names must be a list of {len(models)} different names, one for each model.")
    kinds = {model.kind for model in models if isinstance(model, Criterion)} | ({kind} if kind else set())
    if len(kinds) > 1:
        raise ArgumentError("LOO and WAIC cannot be mixed in one comparison. Use the same for all, or pass the fits.")
    kind, names = kinds.pop() if kinds else "loo", model_names(tuple(models)) if names is None else list(names)
    for name, model in zip(names, models, strict=True):
        if not np.array_equal(model.observed, models[0].observed):
            raise ArgumentError(
                f"{name} and {names[0]} were fitted to different rows or responses ({len(model.observed):,} and "
                f"{len(models[0].observed):,} rows), so they cannot be compared. Fit both to the same."
            )
    criteria = {
        name: model if isinstance(model, Criterion) else _announced(_criterion(model, kind), name)
        for name, model in zip(names, models, strict=True)
    }
    best = max(criteria.values(), key=lambda each: each.elpd).pointwise["elpd"].to_numpy()
    rows = [
        (*_total_and_error(each.pointwise["elpd"].to_numpy() - best), each.elpd, each.se, each.p)
        for each in criteria.values()
    ]
    table = pd.DataFrame(rows, names, ["elpd_diff", "se_diff", "elpd", "se", "p"])
    return kind, table.sort_values("elpd", ascending=False, kind="stable")


@generic
def loo_compare(
    fit: BayesFit | Criterion, *others: Any, criterion: str | None = None, names: Sequence[str] | None = None
) -> pd.DataFrame:
    """Fits of the same rows, or their `loo` or `waic` results, best first, with `elpd_diff` and its `se_diff`.

    >>> from lmerpy import load_dataset, loo_compare, stan_glm, update
    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> loo_compare(update(fit, ". ~ 1"), fit, names=["flat", "rising"]).index.tolist()
    ['rising', 'flat']
    """
    chosen = None if criterion is None else choose("criterion", criterion, ["loo", "waic"])
    kind, table = _ranked((fit, *others), chosen, names)
    return table.rename(columns={"elpd": f"elpd_{kind}", "se": f"se_elpd_{kind}", "p": f"p_{kind}"})


@generic
def compare(
    fit: BayesFit | Criterion, *others: Any, func: str | None = None, names: Sequence[str] | None = None
) -> pd.DataFrame:
    """The table of McElreath's `rethinking`: WAIC, pWAIC, dWAIC, weight, SE and dSE, best model first.

    It is on the scale of a deviance, and the weights are Akaike's. `func="LOO"` uses PSIS-LOO instead.

    >>> from lmerpy import compare, load_dataset, stan_glm, update
    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> compare(update(fit, ". ~ 1"), fit, names=["flat", "rising"]).index.tolist()
    ['rising', 'flat']
    """
    func = choose("func", func or (fit.kind if isinstance(fit, Criterion) else "WAIC"), ["WAIC", "LOO"])
    table = _ranked((fit, *others), func.lower(), names)[1]
    columns = {func: -2 * table["elpd"], f"p{func}": table["p"], f"d{func}": 2 * table["elpd_diff"].abs()}
    columns |= {
        "weight": softmax(table["elpd"].to_numpy()),
        "SE": 2 * table["se"],
        "dSE": 2 * table["se_diff"].iloc[1:],
    }
    return pd.DataFrame(columns, table.index)
