"""Residuals in units of their own standard deviations, which depend on each row's leverage."""

from typing import Any

import numpy as np
import pandas as pd

from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, choose
from lmerpy.inference.influence import hatvalues
from lmerpy.models.accessors import df_residual, sigma
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.predictions import residuals

_ROUNDING = 1e-10


def _unexplained(fit: LikelihoodFit) -> pd.Series:
    """One less the leverage; NaN for a row that the model fits exactly, whatever its response."""
    if fit.design.series is not None:
        raise ArgumentError("These residuals are correlated. Use residuals(fit, type='normalized').")
    try:
        leverage = hatvalues(fit)
    except ArgumentError as refusal:
        raise ArgumentError(f"{refusal} For residuals on one scale, use quantile_residuals().") from None
    return (1 - leverage).where(leverage < 1 - _ROUNDING)


def _usual_kind(fit: LikelihoodFit) -> str:
    """Only R's own families are sure to have deviance residuals."""
    return "deviance" if fit.family.is_classical else "pearson"


@generic
def rstandard(fit: LikelihoodFit, type: str | None = None) -> pd.Series:
    """Standardised residuals: of `type` "deviance" or "pearson", over sigma and the root of 1 - `hatvalues`.

    The default is "deviance" for linear models and the families of R's `glm`, and otherwise "pearson".

    >>> rstandard(lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))).head(3).round(2).tolist()
    [-0.18, -0.63, -1.76]
    """
    kind = _usual_kind(fit) if type is None else choose("type", type, ["deviance", "pearson"])
    unexplained = _unexplained(fit)
    return residuals(fit, kind, scaled=True) / unexplained**0.5


@generic
def rstudent(fit: LikelihoodFit) -> pd.Series:
    """Studentised residuals: how far each row lies from the fit without it (Williams 1987, Appl. Stat. 36, 181-191).

    As in R, `lm` and `glm` estimate sigma without the row too, and a mixed model keeps its own. So for `lmer` these are
    the same as `rstandard`.

    >>> rstudent(lm("Reaction ~ Days", load_dataset("sleepstudy"))).head(3).round(2).tolist()
    [-0.04, -0.07, -0.45]
    """
    unexplained = _unexplained(fit)
    deviance = residuals(fit, _usual_kind(fit))
    squares = deviance**2 + (1 - unexplained) * residuals(fit, "pearson") ** 2 / unexplained
    variance = sigma(fit) ** 2 if fit.has_residual_sd else 1.0  # other residuals are standard already
    if fit.takes_t_tests:
        variance = ((deviance**2).sum() - deviance**2 / unexplained) / (df_residual(fit) - 1)
    return np.sign(deviance) * (squares / variance) ** 0.5


@public
def resid(fit: Any, *arguments: Any, **options: Any) -> pd.Series:
    """R's short name for `residuals`.

    >>> resid(lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))).head(3).round(1).tolist()
    [-4.1, -14.6, -42.2]
    """
    return residuals(fit, *arguments, **options)
