"""`confint`: confidence intervals for the SDs, correlations, sigma and coefficients."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, stdtrit

from lmerpy.arrays import Seed
from lmerpy.errors import ArgumentError, choose, flag, probability, whole_number
from lmerpy.inference.bootstrap import Statistic, bootMer, interval_frame, interval_type
from lmerpy.inference.parameters import chosen_parameters, old_names
from lmerpy.inference.profile import Profile, profile_intervals
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic, specialises


@generic
def confint(
    fit: LikelihoodFit,
    parm: Any = None,
    method: str = "profile",
    level: float = 0.95,
    nsim: int = 500,
    oldNames: bool = False,
    *,
    boot_type: str = "perc",
    FUN: Statistic | None = None,
    seed: Seed = None,
    use_u: bool = False,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Confidence intervals, one row for each parameter.

    parm: names or positions (from 0), "theta_" for the variance parameters or "beta_" for the coefficients.
    method: "profile" (likelihood), "boot" (parametric bootstrap) or "Wald" (coefficients only).
    boot_type: "perc", "basic" or "norm". `nsim`, `FUN`, `seed`, `use_u` and `n_jobs` go to `bootMer`.
    level: the intervals' coverage.
    oldNames: call the variance parameters ".sig01" and so on, not "sd_(Intercept)|Subject".

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> confint(fit, ["sigma", "Days"]).round(1)
           2.5 %  97.5 %
    sigma   22.9    28.9
    Days     7.4    13.6
    """
    kind = choose("method", method, ["profile", "boot", "Wald"])
    level = probability("level", level)
    if FUN is not None and kind != "boot":
        raise ArgumentError("FUN needs method='boot'.")
    places = chosen_parameters(fit, parm if FUN is None else None)
    names = fit.parameter_names
    labels = np.array(old_names(fit) if flag("oldNames", oldNames) else names, dtype=object)[places].tolist()
    if kind == "boot":
        boot_type = interval_type("boot_type", boot_type)
        replicates = bootMer(fit, FUN, whole_number("nsim", nsim, 2), seed, use_u=use_u, n_jobs=n_jobs)
        if FUN is not None:
            return replicates.confint(parm, level, boot_type)
        return replicates.confint(None, level, boot_type).iloc[places].set_axis(labels)
    if kind == "profile" and fit.fitter != "lm":
        return interval_frame(profile_intervals(fit, places, level, n_jobs), labels, level)
    # For least squares, the t and chi-square intervals are exact.
    df = fit.design.n - fit.basis.p if fit.fitter == "lm" else np.inf
    tails = (1 + np.array([[-level], [level]])) / 2
    ends = np.full((2, len(names)), np.nan)
    margins = stdtrit(df, tails) * np.linalg.norm(fit.reported_root, axis=1)
    ends[:, len(names) - len(fit.reported_names) :] = fit.reported_beta + margins
    if isinstance(fit, CorrelatedFit) and fit.residual.dispersion_names:
        of_dispersion = [place for place, parameter in enumerate(fit.parameters) if parameter.predictor == "disp"]
        margins = stdtrit(df, tails) * np.linalg.norm(fit.dispersion_root[1:], axis=1)
        ends[:, of_dispersion] = fit.dispersion_coefficients[1:] + margins
    if fit.fitter == "lm" and kind == "profile":
        ends[:, :1] = fit.estimates.sigma * np.sqrt(df / chdtri(df, tails))
    return interval_frame(ends[:, places], labels, level)


@specialises(confint)
def _of_profile(fit: Profile, parm: Any = None, level: float = 0.95, oldNames: bool = False) -> pd.DataFrame:
    return confint(fit.fit, fit.places if parm is None else parm, "profile", level, oldNames=oldNames)
