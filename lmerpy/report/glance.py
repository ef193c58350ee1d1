"""`glance`: a fit in one row, with the columns of R's broom and broom.mixed."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from lmerpy.bayes.cross_validation import loo
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.metropolis import MetropolisDraws
from lmerpy.design.columns import lay_out
from lmerpy.errors import flag
from lmerpy.inference.explained import r2
from lmerpy.inference.lm_list import LmList
from lmerpy.models.accessors import AIC, BIC, REMLcrit, deviance, df_residual, logLik, sigma
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.generics import generic, specialises


@generic
def glance(fit: LikelihoodFit) -> pd.DataFrame:
    """One row: `nobs`, `sigma`, `logLik`, `AIC`, `BIC`, `REMLcrit` or `deviance`, and `df.residual`.

    `lm` adds R2 and the F test, and `glm` the null deviance. A Bayesian fit gives `algorithm`, `pss` (the number of
    draws), `nobs` and `sigma`, and with `looic=True` also `elpd_loo`, `p_loo` and `looic`.

    >>> glance(lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))).round(1)
       nobs  sigma  logLik     AIC     BIC  REMLcrit  df.residual
    0   180   25.6  -871.8  1755.6  1774.8    1743.6          174
    """
    row = {"logLik": float(logLik(fit)), "AIC": AIC(fit), "BIC": BIC(fit)}
    is_further_family = isinstance(fit, GeneralisedFit) and not fit.family.is_classical
    if fit.reml:
        row["REMLcrit"] = REMLcrit(fit)
    else:
        row["deviance"] = deviance(fit)
    row["df.residual"] = df_residual(fit)
    if fit.design.terms or is_further_family or fit.design.residuals is not None:
        return pd.DataFrame([{"nobs": fit.design.n, "sigma": sigma(fit)} | row])
    first = _null(fit) if isinstance(fit, GeneralisedFit) else explained(fit)
    return pd.DataFrame([first | row | {"nobs": fit.design.n}])


def explained(fit: LikelihoodFit) -> dict[str, float]:
    """What R's summary of a least-squares fit ends with. With no slopes there is no test."""
    intercept = fit.design.fixed.terms.intercept
    df = df_residual(fit)
    slopes = len(fit.names) - intercept
    parts = r2(fit).variances
    share = parts["fixed"] / parts.sum() if slopes else 0.0
    statistic = parts["fixed"] / slopes / (parts["residual"] / df) if slopes else np.nan
    return {
        "r.squared": share,
        "adj.r.squared": 1 - (1 - share) * (fit.design.n - intercept) / df,
        "sigma": sigma(fit),
        "statistic": statistic,
        "p.value": fdtrc(slopes, df, statistic),
        "df": slopes or np.nan,
    }


def _null(fit: GeneralisedFit) -> dict[str, float]:
    """The model with only the intercept, if there is one, and the offset."""
    design = fit.design
    layout = lay_out(replace(design.fixed.terms, terms=()), {}, {})
    bare = replace(design, fixed=layout, columns=design.columns[: len(layout.names)], response=fit.response_value)
    return {
        "null.deviance": deviance(fit.fit_design(bare, family=fit.family_at_shape)),
        "df.null": design.n - len(layout.names),
    }


@specialises(glance)
def glance_by_group(fit: LmList) -> pd.DataFrame:
    pooled = sigma(fit)  # type: ignore[arg-type]
    return pd.DataFrame([{"nobs": fit.design.n, "sigma": pooled, "df.residual": int(fit.residual_df.sum())}])


@specialises(glance)
def glance_posterior(fit: BayesFit, looic: bool = False) -> pd.DataFrame:
    row = {"algorithm": "sampling", "pss": len(fit.draws), "nobs": fit.design.n}
    if not fit.specification.is_process:
        row["sigma"] = sigma(fit)  # type: ignore[arg-type]
    return pd.DataFrame([row | (loo(fit).to_frame()["Estimate"].to_dict() if flag("looic", looic) else {})])


@specialises(glance)
def glance_walk(fit: MetropolisDraws) -> pd.DataFrame:
    row = {"algorithm": "metropolis", "pss": fit.sample_stats["lp"].size, "acceptance": fit.acceptance_rate}
    return pd.DataFrame([row])
