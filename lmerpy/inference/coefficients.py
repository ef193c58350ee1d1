"""The table of fixed effects with their tests."""

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.inference.degrees import SingleTests, WaldTests, wald_tests
from lmerpy.models.fit import LikelihoodFit


def named_columns(fit: LikelihoodFit, tests: WaldTests, results: SingleTests) -> dict[str, Floats]:
    """Tests under R's column names, as each kind of model shows them."""
    columns = {"Estimate": results.estimate, "Std. Error": results.error}
    if tests.name != "asymptotic":
        columns["df"] = results.df
    elif fit.fitter == "lmer":
        return columns | {"t value": results.statistic}
    letter = "z" if tests.name == "asymptotic" and np.isinf(tests.fixed_df) else "t"
    return columns | {f"{letter} value": results.statistic, f"Pr(>|{letter}|)": results.p}


def coefficient_table(fit: LikelihoodFit, ddf: str) -> tuple[pd.DataFrame, str]:
    """The table, and the name of the method that gave its degrees of freedom."""
    tests = wald_tests(fit, ddf)
    columns = named_columns(fit, tests, tests.each(np.eye(fit.basis.p)))
    return pd.DataFrame(np.vstack([*columns.values()]).T, fit.names, list(columns)), tests.name
