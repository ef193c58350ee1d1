"""Rank and weight Bayesian fits by how well they predict."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from lmerpy.arrays import Floats, Seed
from lmerpy.bayes.criteria import Criterion
from lmerpy.bayes.cross_validation import announced, from_draws
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.observations import Observations
from lmerpy.errors import ArgumentError, ConvergenceWarning, LmerpyWarning, as_list, choose, flag, warn
from lmerpy.models.accessors import model_names
from lmerpy.models.generics import generic
from lmerpy.models.predictions import generator

_REPLICATES = 4000  # of the Bayesian bootstrap
_ROUNDS = 10
_EM_STEPS = 50
_LEAST_WEIGHT = 1e-12  # stands for 0, at which a row's density could vanish
_SHORTFALL = 1e-5  # how far below the best mean log density the stacking weights may stop


def names_of(models: Sequence[Any], given: Sequence[str] | None) -> list[str]:
    """The names that the user gave the models of a comparison, or else those of the user's variables."""
    if given is None:
        return model_names(tuple(models))
    names = as_list(given)
    if not len(names) == len(set(names)) == len(models):
        raise ArgumentError(f"names must be a list of {len(models)} different names, one for each model.")
    return names


def _criteria(models: Sequence[Any], kind: str | None, names: Sequence[str] | None) -> dict[str, Criterion]:
    """One kind of criterion for all `models`, which are fits or their criteria, by name."""
    if len(models) < 2 or not all(isinstance(model, BayesFit | Criterion) for model in models):
        raise ArgumentError(
            "A comparison needs two or more Bayesian fits, or their results from loo(), waic() or kfold()."
        )
    named = dict(zip(names_of(models, names), models, strict=True))
    kinds = {model.kind for model in models if isinstance(model, Criterion)}
    if kind is not None:
        kinds.add(kind)
    if len(kinds) > 1:
        raise ArgumentError(f"{' and '.join(sorted(kinds))} cannot be mixed in one comparison. Use the same for all.")
    kind = kinds.pop() if kinds else "loo"
    first, *others = named
    observed = {
        name: model.observed if isinstance(model, Criterion) else Observations.of(model)
        for name, model in named.items()
    }
    for name in others:
        observed[first].check_same(observed[name], f"{first} and {name}")
    if kind == "kfold":
        _check_folds(models)
    return {
        name: model if isinstance(model, Criterion) else announced(from_draws(model, kind), name)
        for name, model in named.items()
    }


def _same_split(codes: Any, others: Any) -> bool:
    if codes is None or others is None:
        return codes is others
    return np.array_equal(pd.factorize(codes)[0], pd.factorize(others)[0])


def _check_folds(models: Sequence[Any]) -> None:
    if not all(isinstance(model, Criterion) for model in models):
        raise ArgumentError("A result of kfold() compares only with others of kfold(). Call it on every fit.")
    if not all(_same_split(model.group_codes, models[0].group_codes) for model in models):
        raise ArgumentError("These results of kfold() hold out different kinds of unit. Use the same group= for all.")
    if not all(_same_split(model.pointwise["fold"], models[0].pointwise["fold"]) for model in models):
        warn(
            "The models were cross-validated on different folds, which adds noise to their differences. Give kfold() "
            "the same K and seed for all.",
            LmerpyWarning,
        )


def _ranked(models: Sequence[Any], kind: str | None, names: Sequence[str] | None) -> tuple[str, pd.DataFrame]:
    """The kind of criterion, and the models from best to worst with each one's difference from the best."""
    criteria = _criteria(models, kind, names)
    best = max(criteria.values(), key=lambda criterion: criterion.elpd)
    rows = []
    for criterion in criteria.values():
        differences = criterion.pointwise["elpd"].to_numpy() - best.pointwise["elpd"].to_numpy()
        rows.append([*best.total_and_error(differences), criterion.elpd, criterion.se, criterion.p])
    table = pd.DataFrame(rows, list(criteria), ["elpd_diff", "se_diff", "elpd", "se", "p"])
    return best.kind, table.sort_values("elpd", ascending=False, kind="stable")


@generic
def loo_compare(
    fit: BayesFit | Criterion, *others: Any, criterion: str | None = None, names: Sequence[str] | None = None
) -> pd.DataFrame:
    """Fits of the same rows, or their `loo`, `waic` or `kfold` results, best first, with `elpd_diff` and `se_diff`.

    criterion: for fits, "loo" (the default) or "waic".
    names: of the models; by default those of your variables.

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
    if func is None:
        func = fit.kind.upper() if isinstance(fit, Criterion) else "WAIC"
    else:
        func = choose("func", func, ["WAIC", "LOO"])
    table = _ranked((fit, *others), func.lower(), names)[1]
    columns = {func: -2 * table["elpd"], f"p{func}": table["p"], f"d{func}": 2 * table["elpd_diff"].abs()}
    columns |= {
        "weight": softmax(table["elpd"].to_numpy()),
        "SE": 2 * table["se"],
        "dSE": 2 * table["se_diff"].iloc[1:],
    }
    return pd.DataFrame(columns, table.index)


@generic
def loo_model_weights(
    fit: BayesFit | Criterion,
    *others: Any,
    method: str = "stacking",
    BB: bool | None = None,
    names: Sequence[str] | None = None,
    seed: Seed = 0,
) -> pd.Series:
    """Weights for averaging the predictions of fits, from their `loo` (the default), `waic` or `kfold` results.

    method: "stacking" finds the mixture that predicts held-out rows best. "pseudobma" weights each by exp(elpd).
    BB: whether "pseudobma" allows for the error of elpd by the Bayesian bootstrap, as it does by default.

    The weights are not the models' probabilities. See Yao, Vehtari, Simpson and Gelman (2018, Bayesian Anal. 13(3)).

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> loo_model_weights(update(fit, ". ~ 1"), fit, names=["flat", "rising"]).idxmax()
    'rising'
    """
    method = choose("method", method, ["stacking", "pseudobma"])
    if method == "stacking" and BB is not None:
        raise ArgumentError("BB= belongs to method='pseudobma'. Leave it out for stacking.")
    is_bootstrapped = BB is None or flag("BB", BB)
    rng = generator(seed)
    criteria = _criteria((fit, *others), None, names)
    elpd = np.array([criterion.pointwise["elpd"].to_numpy() for criterion in criteria.values()])
    if method == "stacking":
        weights = _stacking_weights(elpd)
    elif is_bootstrapped:
        by_unit = next(iter(criteria.values())).by_unit
        weights = _bootstrapped_weights(np.array([by_unit(values) for values in elpd]), rng)
    else:
        weights = softmax(elpd.sum(axis=1))
    return pd.Series(weights, list(criteria), name="weight")


def _stacking_weights(elpd: Floats) -> Floats:
    """(models,), from log densities (models, n): the mixture with the highest mean log density."""
    from scipy import optimize  # slow to import

    densities = np.exp(elpd - elpd.max(axis=0))

    def slopes(weights: Floats) -> Floats:
        return (densities / (weights @ densities)).mean(axis=1)

    def loss(weights: Floats) -> tuple[float, Floats]:
        """Its minimum has weights that sum to 1, so they need no constraint."""
        return weights.sum() - np.log(weights @ densities).mean(), 1 - slopes(weights)

    weights = np.full(len(elpd), 1 / len(elpd))
    bounds = optimize.Bounds(_LEAST_WEIGHT)
    options = {"ftol": 0, "gtol": 1e-9}
    for _ in range(_ROUNDS):
        for _ in range(_EM_STEPS):  # these find the size of small weights, about which the loss is sharply curved
            weights = weights * slopes(weights)
        weights = optimize.minimize(loss, weights, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        weights = weights / weights.sum()
        # By concavity, the steepest slope towards any one model bounds what is still to be gained.
        if slopes(weights).max() - 1 < _SHORTFALL:
            break
    else:
        warn("The stacking weights did not converge. Try method='pseudobma'.", ConvergenceWarning)
    return np.where(weights < 2 * _LEAST_WEIGHT, 0.0, weights)


def _bootstrapped_weights(elpd: Floats, rng: np.random.Generator) -> Floats:
    """(models,), from log densities (models, units)."""
    count = elpd.shape[1]
    totals = [count * elpd @ rng.dirichlet(np.ones(count)) for _ in range(_REPLICATES)]
    return softmax(totals, axis=1).mean(axis=0)
