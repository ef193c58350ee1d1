"""`confint`: confidence intervals for the SDs, correlations, sigma and coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from lmerpy.arrays import Seed
from lmerpy.errors import ArgumentError, choose, flag, probability, suggestion, whole_number
from lmerpy.inference.bootstrap import Statistic, bootMer, interval_frame, interval_type
from lmerpy.models.fit import LikelihoodFit, method
from lmerpy.models.variances import all_parameters


def chosen_parameters(fit: LikelihoodFit, parm: Any) -> list[int]:
    """Places among `all_parameters`, from names, positions, "theta_" (the variances) or "beta_"."""
    names = all_parameters(fit, fit.estimates)[0]
    variances = len(names) - len(fit.names)
    known = {name: [place] for place, name in enumerate(_old_names(fit, names))}
    known |= {name: [place] for place, name in enumerate(names)}
    known |= {"theta_": list(range(variances)), "beta_": list(range(variances, len(names)))}
    places = []
    for each in range(len(names)) if parm is None else [parm] if np.ndim(parm) == 0 else parm:
        if isinstance(each, int | np.integer) and -len(names) <= each < len(names):
            places.append(int(each) % len(names))
        elif each in known:
            places += known[each]
        else:
            raise ArgumentError(f"The model has no parameter {each!r}. {suggestion(each, names)}")
    return places


def _old_names(fit: LikelihoodFit, names: Sequence[str]) -> list[str]:
    count = len(names) - len(fit.names) - fit.has_sigma
    return [*(f".sig{place + 1:02d}" for place in range(count)), *[".sigma"] * fit.has_sigma, *fit.names]


@method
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

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> confint(fit, "Days", method="Wald").round(2)
          2.5 %  97.5 %
    Days   7.44    13.5
    """
    kind, level = choose("method", method, ["profile", "boot", "Wald"]), probability("level", level)
    if FUN is not None and kind != "boot":
        raise ArgumentError("FUN needs method='boot'.")
    places, names = chosen_parameters(fit, parm if FUN is None else None), all_parameters(fit, fit.estimates)[0]
    labels = np.array(_old_names(fit, names) if flag("oldNames", oldNames) else names, dtype=object)[places].tolist()
    if kind == "boot":
        boot_type = interval_type("boot_type", boot_type)
        replicates = bootMer(fit, FUN, whole_number("nsim", nsim, 2), seed, use_u=use_u, n_jobs=n_jobs)
        if FUN is not None:
            return replicates.confint(parm, level, boot_type)
        return replicates.confint(None, level, boot_type).iloc[places].set_axis(labels)
    if kind == "profile":
        raise ArgumentError("Choose method='boot' or method='Wald'.")
    # For least squares, the t quantile makes the interval exact.
    tail = (1 + level) / 2
    quantile = stdtrit(fit.design.n - fit.basis.p, tail) if fit.fitter == "lm" else ndtri(tail)
    margins = quantile * np.linalg.norm(fit.beta_root, axis=1)
    ends = np.full((2, len(names)), np.nan)
    ends[:, len(names) - len(fit.names) :] = fit.beta - margins, fit.beta + margins
    return interval_frame(ends[:, places], labels, level)
