"""The table of fixed effects with their tests."""

import numpy as np
import pandas as pd
from scipy.special import stdtr

from lmerpy.errors import choose
from lmerpy.models.accessors import df_residual
from lmerpy.models.fit import LikelihoodFit


def coefficient_table(fit: LikelihoodFit, ddf: str) -> tuple[pd.DataFrame, str]:
    """The table, and the name of the method that gave its degrees of freedom."""
    ddf = choose("ddf", ddf, ["lme4"])
    errors = np.linalg.norm(fit.beta_root, axis=1)
    columns = {"Estimate": fit.beta, "Std. Error": errors, "t value": fit.beta / errors}
    if fit.fitter == "lm":
        columns["Pr(>|t|)"] = 2 * stdtr(df_residual(fit), -np.abs(columns["t value"]))
    return pd.DataFrame(columns, fit.names), ddf
