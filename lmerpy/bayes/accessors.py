"""Point estimates and intervals from the draws. As in rstanarm, an estimate is a median, and a variance a mean."""

from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.bayes.auxiliary import has_residual_sd
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import percentages, shortest_intervals, tails
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.design.predictor_choice import of_component
from lmerpy.errors import ArgumentError, probability
from lmerpy.models.accessors import fixef, model_matrix, sigma, vcov, weights
from lmerpy.models.effects import RandomEffects, effects_of_component, ranef
from lmerpy.models.generics import generic, specialises
from lmerpy.models.variances import VarCorr, VarianceComponents


def _residual_sds(fit: BayesFit) -> Floats | None:
    if fit.specification.is_process:
        return fit.scalars["sigma"] if fit.family.has_residual_sd else None
    return fit.draws.auxiliary if has_residual_sd(fit.family) else None


@specialises(fixef)
def fixef_of_posterior(fit: BayesFit, *, component: str = "cond") -> pd.Series:
    places, names = of_component(fit.design, component, fit.coefficients.predictors, fit.coefficients.names)
    return pd.Series(np.median(fit.coefficients.draws[:, places], axis=0), names)


@specialises(vcov)
def vcov_of_posterior(
    fit: BayesFit, type: None = None, cluster: None = None, *, component: str = "cond"
) -> pd.DataFrame:
    if type is not None or cluster is not None:
        raise ArgumentError("A Bayesian fit has no robust standard errors. Use posterior_interval(), or fit by lmer().")
    places, names = of_component(fit.design, component, fit.coefficients.predictors, fit.coefficients.names)
    return pd.DataFrame(fit.coefficients.draws[:, places], columns=names).cov()


@specialises(sigma)
def sigma_of_posterior(fit: BayesFit) -> float:
    sigmas = _residual_sds(fit)
    if sigmas is not None:
        return float(np.median(sigmas))
    name = fit.family.sigma_parameter
    if name in fit.family.constants:
        return fit.family.constants[name]
    if fit.specification.is_process and name in fit.scalars:
        return float(np.median(fit.scalars[name]))
    if fit.specification.is_process and not fit.specification.counts_successes:
        raise ArgumentError(f"{fit.family.name} has no single sigma. Use posterior_epred(fit, dpar=) for its spread.")
    return 1.0


@specialises(ranef)
def ranef_of_posterior(fit: BayesFit, condVar: bool = True, *, component: str = "cond") -> RandomEffects:
    medians = [np.median(effects, axis=0) for effects in fit.draws.effects]
    return effects_of_component(fit.design, medians, _PosteriorCovariances(fit), component)


class _PosteriorCovariances:
    """From a grouping's name to (G, k, k). A class, since a closure could not be pickled."""

    def __init__(self, fit: BayesFit) -> None:
        self.fit = fit

    def __call__(self, name: str) -> Floats:
        pairs = zip(self.fit.design.terms, self.fit.draws.effects, strict=True)
        effects = np.concatenate([draws for term, draws in pairs if term.grouping.name == name], axis=1)
        effects -= effects.mean(axis=0)
        return np.einsum("sig,sjg->gij", effects, effects) / (len(effects) - 1)


@specialises(VarCorr)
def variances_of_posterior(fit: BayesFit, *, component: str = "cond") -> VarianceComponents:
    sigmas = _residual_sds(fit)
    residual = None if sigmas is None else float(sigmas.mean())
    covariances = [draws.mean(axis=0) for draws in fit.draws.covariances]
    return VarianceComponents(fit.design, covariances, residual, component)


@specialises(weights)
def weights_of_posterior(fit: BayesFit) -> pd.Series:
    return pd.Series(fit.specification.response.weights.copy(), fit.design.index)


@specialises(model_matrix)
def model_matrix_of_posterior(fit: BayesFit) -> pd.DataFrame:
    return pd.DataFrame(fit.design.columns.T.copy(), fit.design.index, list(fit.design.fixed.names))


@generic
def posterior_interval(fit: NamedDraws, prob: float = 0.9, pars: Any = None, regex_pars: Any = None) -> pd.DataFrame:
    """Central intervals, one row for each parameter. `summary` explains `pars` and `regex_pars`.

    >>> from lmerpy import load_dataset, posterior_interval, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> posterior_interval(fit, 0.8, pars="(Intercept)").round(-1)
                   10%    90%
    (Intercept)  240.0  260.0
    """
    probs = tails(probability("prob", prob))
    chosen = fit.selected(pars, regex_pars)
    return pd.DataFrame([np.quantile(values, probs) for values in chosen.values()], list(chosen), percentages(probs))


@generic
def hpd_interval(fit: NamedDraws, prob: float = 0.95, pars: Any = None, regex_pars: Any = None) -> Any:
    """The shortest intervals that hold `prob` of the draws, with columns `lower` and `upper`.

    In place of a fit it takes draws of anything derived from one: a vector, or a table with a column for each.

    >>> from lmerpy import hpd_interval
    >>> hpd_interval([1, 2, 3, 4, 50], prob=0.6).tolist()
    [1.0, 4.0]
    """
    return _hpd_of_draws(fit.to_frame(pars, regex_pars), prob)


@specialises(hpd_interval)
def _hpd_of_draws(draws: pd.DataFrame | pd.Series | np.ndarray | list, prob: float = 0.95) -> pd.DataFrame | pd.Series:
    prob = probability("prob", prob)
    values = np.asarray(draws)
    is_table = values.dtype.kind in "fiu" and values.ndim in (1, 2) and len(values) >= 2
    # A column of NaN stands for a row of the data with a missing value.
    if not (is_table and np.all(np.isfinite(values) | np.isnan(values).all(axis=0))):
        raise ArgumentError("hpd_interval() needs a fit, or finite numbers with a row for each of at least 2 draws.")
    ends = shortest_intervals(values.T.astype(np.float64), prob).T
    if values.ndim == 1:
        return pd.Series(ends, ["lower", "upper"])
    return pd.DataFrame(ends, getattr(draws, "columns", None), ["lower", "upper"])


@specialises(posterior_interval)
def _central_of_draws(draws: pd.DataFrame, prob: float = 0.9) -> pd.DataFrame:
    probs = tails(probability("prob", prob))
    return draws.quantile(probs).T.set_axis(percentages(probs), axis=1)
