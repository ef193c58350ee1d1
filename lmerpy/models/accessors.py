"""Coefficients, likelihoods and counts of a fit."""

from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from lmerpy.design.predictor_choice import of_component
from lmerpy.errors import ArgumentError, LmerpyWarning, callers_name_for, choose, flag, warn
from lmerpy.families.family import Family
from lmerpy.models import predictions
from lmerpy.models.dispersion import DispersionFit, described, has_dispersion_model
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.generics import generic
from lmerpy.models.linear import LinearFit
from lmerpy.models.sandwiches import sandwich_of


class LogLik(float):
    """A log-likelihood that knows its number of parameters, `df`, and of rows, `nobs`."""

    df: int
    nobs: int

    def __new__(cls, value: float, df: int = 0, nobs: int = 0) -> Self:
        self = super().__new__(cls, value)
        self.df = df
        self.nobs = nobs
        return self

    def __repr__(self) -> str:
        return f"'log Lik.' {self:.7g} (df={self.df})"


def _with_dispersion(fit: LikelihoodFit, component: object) -> bool:
    """Whether a linear model's dispersion is wanted beside its mean."""
    return has_dispersion_model(fit) and choose("component", component, ["cond", "disp", "all"]) == "all"


@generic
def fixef(fit: LikelihoodFit, add_dropped: bool = False, *, component: str = "cond") -> pd.Series:
    """The fixed effects, as a Series by name.

    add_dropped: include, as NaN, the columns that were dropped as combinations of others.
    component: "cond" for all but those of `ziformula` and `dispformula`, which are "zi" and "disp"; the name of a
        family's parameter for those of its formula; or "all".

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> fixef(fit).round(2).to_dict()
    {'(Intercept)': 251.41, 'Days': 10.47}
    """
    if _with_dispersion(fit, component):
        dispersion = fixef(fit, add_dropped, component="disp").add_prefix("disp_")
        return pd.concat([fixef(fit, add_dropped), dispersion])
    fit, component = described(fit, component)
    places, names = of_component(fit.design, component, *fit.reported_columns(fit.basis.kept))
    estimates = pd.Series(fit.reported_beta[places], names)
    if flag("add_dropped", add_dropped):
        every_column = fit.reported_columns(np.arange(len(fit.design.columns)))
        return estimates.reindex(of_component(fit.design, component, *every_column).names)
    return estimates


@generic
def vcov(fit: LikelihoodFit, type: str | None = None, cluster: Any = None, *, component: str = "cond") -> pd.DataFrame:
    """The covariance matrix of the fixed effects, as a frame. Its diagonal holds their squared standard errors.

    type, cluster: a cluster-robust matrix, as for `vcov` and `cluster` in `summary`.
    component: as in `fixef`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> vcov(fit).round(1).to_numpy().tolist()
    [[46.6, -1.5], [-1.5, 2.4]]
    """
    if _with_dispersion(fit, component):  # a normal mean's estimates are uncorrelated with those of its variance
        blocks = [vcov(fit, type, cluster), vcov(fit, type, cluster, component="disp")]
        every_name = fixef(fit, component="all").index
        return pd.DataFrame(block_diag(*blocks), every_name, every_name)
    fit, component = described(fit, component)
    if isinstance(fit, DispersionFit):
        fit.refuse_robust_errors(type, cluster)
        return pd.DataFrame(fit.root @ fit.root.T, fit.names, fit.names)
    places, names = of_component(fit.design, component, *fit.reported_columns(fit.basis.kept))
    sandwich = sandwich_of(fit, type, cluster, "type")
    root = (fit.reported_root if sandwich is None else sandwich.reported_root(fit))[places]
    return pd.DataFrame(root @ root.T, names, names)


@generic
def sigma(fit: LikelihoodFit) -> float:
    """The residual standard deviation; 1 for a family that has none.

    For glmmTMB's families it is the dispersion parameter that `summary` names, and for your own family the
    parameter called sigma. If that differs between rows, it is NaN.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> round(sigma(fit), 2)
    25.59
    """
    if not isinstance(fit, GeneralisedFit) or fit.family.sigma_parameter is None:
        return float(fit.estimates.sigma[0])
    name = fit.family.sigma_parameter
    if name not in fit.family.formulas:
        return {**fit.scalars, **fit.held}.get(name, np.nan)
    by_row = fit.values(predictions.fitted_predictors(fit))[name]
    return float(by_row[0]) if np.ptp(by_row) == 0 else np.nan


def _criterion(fit: LikelihoodFit, reml: bool | None) -> float:
    if reml is None or flag("REML", reml) == fit.reml:
        return float(fit.estimates.criterion[0])
    if not isinstance(fit, LinearFit):
        raise ArgumentError("Only linear models have a REML criterion. Use logLik(fit).")
    return float(fit.solution.at(fit.estimates.params, reml).criterion[0])


@generic
def logLik(fit: LikelihoodFit, REML: bool | None = None) -> LogLik:
    """The log-likelihood, restricted for a REML fit: a float that also has `.df`, its parameters, and `.nobs`.

    REML: evaluate that kind at the fit's own theta, without fitting again; `refitML` does fit again.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> round(logLik(fit), 2), logLik(fit).df
    (-871.81, 6)
    """
    return LogLik(-_criterion(fit, REML) / 2, fit.npar, fit.design.n)


@generic
def REMLcrit(fit: LikelihoodFit) -> float:
    """-2 times the restricted log-likelihood of a linear model.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> round(REMLcrit(fit), 1)
    1743.6
    """
    return _criterion(fit, True)


@generic
def deviance(fit: LikelihoodFit, REML: bool | None = None) -> float:
    """As in R: the sum of squared deviance residuals for `lm` and R's own families, and for any other family whose one
    parameter is its mean. For all other models, such as those of `lmer`, -2 times the log-likelihood.

    REML: as in `logLik`. Without it, a REML fit gives its REML criterion and a warning.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> round(deviance(refitML(fit)), 1)
    1751.9
    """
    if fit.fitter == "lm" or (not isinstance(fit, LinearFit) and _has_residual_deviance(fit.family)):
        return float(np.nansum(predictions.residuals(fit, "deviance") ** 2))
    if fit.reml and REML is None:
        warn("This is the REML criterion. For the deviance, use deviance(refitML(fit)).", LmerpyWarning)
    return _criterion(fit, REML)


def _has_residual_deviance(family: Family) -> bool:
    return family.is_classical or (len(family.links) == 1 and family.first_is_mean)


def _penalised(name: str, fits: tuple[LikelihoodFit, ...], k: float | None) -> float | pd.DataFrame:
    """AIC with a penalty of `k` for each parameter, or BIC if `k` is None."""
    values = []
    for fit in fits:
        log_likelihood = logLik(fit)
        penalty = np.log(log_likelihood.nobs) if k is None else k
        values.append(-2 * log_likelihood + penalty * log_likelihood.df)
    if len(fits) == 1:
        return float(values[0])
    if len({fit.design.n for fit in fits}) > 1:
        warn(f"The models use different numbers of rows, so their {name}s cannot be compared.", LmerpyWarning)
    return pd.DataFrame({"df": [fit.npar for fit in fits], name: values}, model_names(fits))


def model_names(fits: tuple[Fit, ...]) -> list[str]:
    """The user's variables for the fits where each has its own, else model1, model2 and so on."""
    names = [callers_name_for(fit) or f"model{place + 1}" for place, fit in enumerate(fits)]
    return names if len(set(names)) == len(names) else [f"model{place + 1}" for place in range(len(fits))]


@generic
def AIC(fit: LikelihoodFit, *others: LikelihoodFit, k: float = 2.0) -> float | pd.DataFrame:
    """Akaike's (1974) information criterion, -2 logLik + k df. REML fits compare only if their fixed effects agree.

    others: more fits, for a frame of `df` and `AIC`.
    k: the penalty for each parameter.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> round(AIC(refitML(fit)), 1)
    1763.9
    """
    if not isinstance(k, Real):
        raise ArgumentError(f"k is the penalty for each parameter, a number such as 2, not {k!r}.")
    return _penalised("AIC", (fit, *others), k)


@generic
def BIC(fit: LikelihoodFit, *others: LikelihoodFit) -> float | pd.DataFrame:
    """Schwarz's (1978) Bayesian information criterion, -2 logLik + log(rows) df.

    others: more fits, for a frame of `df` and `BIC`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> round(BIC(refitML(fit)), 1)
    1783.1
    """
    return _penalised("BIC", (fit, *others), None)


@generic
def nobs(fit: Fit) -> int:
    """The number of rows used: those in `subset` that are complete and have some weight.

    >>> nobs(lmer("Reaction ~ Days + (1 | Subject)", load_dataset("sleepstudy"), subset="Days >= 2"))
    144
    """
    return fit.design.n


@generic
def df_residual(fit: LikelihoodFit) -> int:
    """Rows less parameters. As in R, `lm` and `glm` count only the coefficients.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> df_residual(fit)
    174
    """
    return fit.design.n - (fit.npar if fit.design.terms else len(fit.reported_names))


@generic
def ngrps(fit: Fit) -> dict[str, int]:
    """The number of levels of each grouping factor.

    >>> ngrps(lmer("diameter ~ (1 | plate) + (1 | sample)", load_dataset("Penicillin")))
    {'plate': 24, 'sample': 6}
    """
    return {name: grouping.size for name, grouping in fit.design.groupings.items()}


@generic
def isSingular(fit: LikelihoodFit) -> bool:
    """Whether some combination of a term's effects has no variance, whatever the units of its columns.

    >>> quiet = lmerControl(check_conv_singular="ignore")
    >>> isSingular(lmer("Yield ~ (1 | Batch)", load_dataset("Dyestuff2"), control=quiet))
    True
    """
    return any(fit.singular_terms)


@generic
def isREML(fit: LikelihoodFit) -> bool:
    """Whether the fit maximises the restricted likelihood.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> isREML(fit), isREML(refitML(fit))
    (True, False)
    """
    return fit.reml


@generic
def weights(fit: LikelihoodFit) -> pd.Series:
    """The prior weights of the rows used; for a binomial model, the numbers of trials.

    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load_dataset("cbpp"), "binomial")
    >>> weights(fit).head(3).tolist()
    [14.0, 12.0, 9.0]
    """
    return pd.Series(fit.prior_weights.copy(), fit.design.index)


@generic
def model_matrix(fit: LikelihoodFit, *, component: str = "cond") -> pd.DataFrame:
    """The fixed effects' matrix X, as a frame with the rows' index and the coefficients' names.

    component: as in `fixef`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> model_matrix(fit).head(2)
       (Intercept)  Days
    0          1.0   0.0
    1          1.0   1.0
    """
    if _with_dispersion(fit, component):
        return pd.concat([model_matrix(fit), model_matrix(fit, component="disp").add_prefix("disp_")], axis=1)
    fit, component = described(fit, component)
    places, names = of_component(fit.design, component, fit.basis.predictors, fit.names)
    return pd.DataFrame(fit.design.columns[fit.basis.kept[places]].T, fit.design.index, names)
