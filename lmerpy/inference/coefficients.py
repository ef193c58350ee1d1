"""Wald tests laid out as R's tables: of single coefficients, and of several together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.inference.degrees import SingleTests, WaldTests
from lmerpy.inference.robust import RobustTests
from lmerpy.models.dispersion import has_dispersion_model
from lmerpy.models.fit import LikelihoodFit


def named_columns(fit: LikelihoodFit, tests: WaldTests, results: SingleTests) -> dict[str, Floats]:
    """Tests under R's column names, as each kind of model shows them."""
    columns = {"Estimate": results.estimate, "Std. Error": results.error}
    if tests.name != "asymptotic":
        columns["df"] = results.df
    elif fit.has_approximate_df:
        return columns | {"t value": results.statistic}
    letter = "z" if tests.is_chi_square else "t"
    return columns | {f"{letter} value": results.statistic, f"Pr(>|{letter}|)": results.p}


def coefficient_columns(fit: LikelihoodFit, tests: WaldTests) -> dict[str, Floats]:
    """A test (B, c) of each coefficient that users see."""
    return named_columns(fit, tests, tests.of_reported().each(np.eye(len(fit.reported_names))))


def coefficient_table(fit: LikelihoodFit, tests: WaldTests) -> pd.DataFrame:
    columns = coefficient_columns(fit, tests)
    return pd.DataFrame(np.vstack([*columns.values()]).T, fit.reported_names, list(columns))


def squares_columns(fit: LikelihoodFit, F: Floats, rank: Ints) -> dict[str, Floats]:
    """The sums of squares and mean squares behind F statistics, if the residuals have one variance."""
    if fit.fitter == "mmrm" or has_dispersion_model(fit):
        return {}
    mean_square = F * fit.estimates.sigma[0] ** 2
    return {"Sum Sq": mean_square * rank, "Mean Sq": mean_square}


def joint_table(
    fit: LikelihoodFit, tests: WaldTests, hypotheses: Mapping[Any, Floats], null: Floats | float = 0.0
) -> pd.DataFrame:
    """An F or chi-square test of each hypothesis (m, p), under its label."""
    results = [tests.jointly(rows, null) for rows in hypotheses.values()]
    statistic = np.array([result.statistic[0] for result in results])
    rank = np.array([result.rank for result in results], dtype=int)
    p = np.array([result.p[0] for result in results])
    if tests.is_chi_square:
        return pd.DataFrame({"Chisq": statistic * rank, "Df": rank, "Pr(>Chisq)": p}, list(hypotheses))
    columns = {
        "NumDF": rank,
        "DenDF": np.array([result.df[0] for result in results]),
        "F value": statistic,
        "Pr(>F)": p,
    }
    if not isinstance(tests, RobustTests):  # which have no residual mean square behind them
        unscaled = np.array([(result.statistic / result.scaling)[0] for result in results])
        columns = squares_columns(fit, unscaled, rank) | columns
    return pd.DataFrame(columns, list(hypotheses))
