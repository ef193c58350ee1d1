"""Coefficients, likelihoods and counts of a fit."""

from numbers import Real
from typing import Self

import numpy as np
import pandas as pd

from lmerpy.errors import ArgumentError, LmerpyWarning, callers_name_for, flag, warn
from lmerpy.models import predictions
from lmerpy.models.fit import Fit, LikelihoodFit, method
from lmerpy.models.linear import LinearFit
from lmerpy.numerics.linear import LinearSolution


class LogLik(float):
    """A log-likelihood that knows its number of parameters, `df`, and of rows, `nobs`."""

    df: int
    nobs: int

    def __new__(cls, value: float, df: int = 0, nobs: int = 0) -> Self:
        self = super().__new__(cls, value)
        self.df, self.nobs = df, nobs
        return self

    def __repr__(self) -> str:
        return f"'log Lik.' {self:.7g} (df={self.df})"


@method
def fixef(fit: LikelihoodFit, add_dropped: bool = False) -> pd.Series:
    """The fixed effects. With `add_dropped`, aliased ones appear as NaN."""
    estimates = pd.Series(fit.beta.copy(), fit.names)
    return estimates.reindex(list(fit.design.fixed.names)) if flag("add_dropped", add_dropped) else estimates


@method
def vcov(fit: LikelihoodFit) -> pd.DataFrame:
    """The covariance matrix of the fixed effects."""
    names = pd.Index(fit.names)
    return pd.DataFrame(fit.beta_root @ fit.beta_root.T, names, names)


@method
def sigma(fit: LikelihoodFit) -> float:
    """The residual standard deviation; 1 for a family that has none."""
    return float(fit.estimates.sigma[0])


def _criterion(fit: LikelihoodFit, reml: bool | None) -> float:
    if reml is None or flag("REML", reml) == fit.reml:
        return float(fit.estimates.criterion[0])
    if not isinstance(fit, LinearFit):
        raise ArgumentError("Only linear models have a REML criterion. Use logLik(fit).")
    return float(LinearSolution(fit.problem, fit.solution.responses, fit.estimates.params, reml).criterion[0])


@method
def logLik(fit: LikelihoodFit, REML: bool | None = None) -> LogLik:
    """The log-likelihood, restricted for a REML fit. `REML=` evaluates the other kind at the same theta."""
    return LogLik(-_criterion(fit, REML) / 2, fit.npar, fit.design.n)


@method
def REMLcrit(fit: LikelihoodFit) -> float:
    """-2 times the restricted log-likelihood."""
    return _criterion(fit, True)


@method
def deviance(fit: LikelihoodFit, REML: bool | None = None) -> float:
    """As in R: -2 times the log-likelihood for `lmer`, else the sum of squared deviance residuals."""
    if fit.fitter != "lmer":
        return float(np.nansum(predictions.residuals(fit, "deviance") ** 2))
    if fit.reml and REML is None:
        warn("This is the REML criterion. For the deviance, use deviance(refitML(fit)).", LmerpyWarning)
    return _criterion(fit, REML)


def _penalised(name: str, fits: tuple[LikelihoodFit, ...], k: float | None) -> float | pd.DataFrame:
    values = [-2 * each + each.df * (np.log(each.nobs) if k is None else k) for each in map(logLik, fits)]
    if len(fits) == 1:
        return float(values[0])
    if len({fit.design.n for fit in fits}) > 1:
        warn(f"The models use different numbers of rows, so their {name}s cannot be compared.", LmerpyWarning)
    return pd.DataFrame({"df": [fit.npar for fit in fits], name: values}, model_names(fits))


def model_names(fits: tuple[Fit, ...]) -> list[str]:
    """The user's variables for the fits where each has its own, else model1, model2 and so on."""
    names = [callers_name_for(fit) or f"model{place + 1}" for place, fit in enumerate(fits)]
    return names if len(set(names)) == len(names) else [f"model{place + 1}" for place in range(len(fits))]


@method
def AIC(fit: LikelihoodFit, *others: LikelihoodFit, k: float = 2.0) -> float | pd.DataFrame:
    """Akaike's information criterion; for several fits, a table."""
    if not isinstance(k, Real):
        raise ArgumentError(f"k is the penalty for each parameter, a number such as 2, not {k!r}.")
    return _penalised("AIC", (fit, *others), k)


@method
def BIC(fit: LikelihoodFit, *others: LikelihoodFit) -> float | pd.DataFrame:
    """Schwarz's Bayesian information criterion; for several fits, a table."""
    return _penalised("BIC", (fit, *others), None)


@method
def nobs(fit: Fit) -> int:
    """The number of rows used."""
    return fit.design.n


@method
def df_residual(fit: LikelihoodFit) -> int:
    """Rows less parameters. As in R, `lm` and `glm` count only the coefficients."""
    return fit.design.n - (fit.npar if fit.design.terms else fit.basis.p)


@method
def ngrps(fit: Fit) -> dict[str, int]:
    """The number of levels of each grouping factor."""
    return {name: grouping.size for name, grouping in fit.design.groupings.items()}


@method
def isSingular(fit: LikelihoodFit) -> bool:
    """Whether some combination of a term's effects has no variance, whatever the units of its columns."""
    return any(fit.singular_terms)


@method
def isREML(fit: LikelihoodFit) -> bool:
    """Whether the fit maximises the restricted likelihood."""
    return fit.reml


@method
def weights(fit: LikelihoodFit) -> pd.Series:
    """The prior weights of the rows used; for a binomial model, the numbers of trials."""
    return pd.Series(fit.prior_weights.copy(), fit.design.index)


@method
def model_matrix(fit: LikelihoodFit) -> pd.DataFrame:
    """X, with the rows' index and the coefficients' names."""
    return pd.DataFrame(fit.design.columns[fit.basis.kept].T, fit.design.index, fit.names)
