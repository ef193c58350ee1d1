"""Estimates, errors and intervals of a fit's coefficients, in one form for a likelihood and for draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import tails
from lmerpy.design.column_labels import Column
from lmerpy.design.predictor_choice import Chosen, of_component
from lmerpy.errors import ArgumentError
from lmerpy.inference.degrees import WaldTests
from lmerpy.inference.robust import chosen_tests
from lmerpy.models.fit import LikelihoodFit
from lmerpy.text import Printed

AnyFit = LikelihoodFit | BayesFit


class CoefficientTable(Printed):
    """A result with a row for each coefficient. It knows what they multiply, so that a paper's table can label them."""

    _metadata = ["heading", "notes", "multiplied"]  # noqa: RUF012
    multiplied: Mapping[str, Column] | None = None


def coefficient_draws(fit: BayesFit) -> dict[str, Floats]:
    return fit.parameters["alpha"] | fit.parameters["beta"]


def coefficient_names(fit: AnyFit) -> list[str]:
    """Those that users see, with any thresholds in place of the intercept."""
    return list(coefficient_draws(fit)) if isinstance(fit, BayesFit) else fit.reported_names


def in_component(fit: AnyFit, names: Sequence[str], component: str) -> Chosen:
    fed = dict(zip(fit.design.fixed.names, fit.design.fixed.predictors, strict=True))
    return of_component(fit.design, component, np.array([fed.get(name, 0) for name in names]), names)


def check_no_ddf(ddf: str | None) -> None:
    if ddf is not None:
        raise ArgumentError("Draws have no degrees of freedom. Leave out ddf.")


def check_no_vcov(vcov: str | None, cluster: Any) -> None:
    if vcov is not None or cluster is not None:
        raise ArgumentError("Draws have no robust standard errors. Leave out vcov and cluster.")


def summary_of_draws(draws: Floats, level: float) -> pd.DataFrame:
    """Of draws (m, S): the median, the MAD scaled to a normal SD, and the central interval."""
    median = np.median(draws, axis=1)
    error = np.median(np.abs(draws - median[:, None]), axis=1) / special.ndtri(0.75)
    lower, upper = np.quantile(draws, tails(level), axis=1)
    return pd.DataFrame({"estimate": median, "std.error": error, "conf.low": lower, "conf.high": upper})


def _wald_summary(tests: WaldTests, L: Floats, shift: Floats | float, level: float) -> pd.DataFrame:
    """Its `attrs["notes"]` name any robust errors."""
    results = tests.each(L)
    estimate = results.estimate[0] + shift
    error = results.error[0]
    margin = np.where(error == 0, 0, error * special.stdtrit(results.df[0], (1 + level) / 2))
    ends = {"conf.low": estimate - margin, "conf.high": estimate + margin}
    table = pd.DataFrame({"estimate": estimate, "std.error": error, "df": results.df[0], **ends})
    table.attrs["notes"] = tests.notes
    return table


def combination_summary(
    fit: AnyFit, L: Floats, shift: Floats, level: float, ddf: str | None, vcov: str | None = None, cluster: Any = None
) -> pd.DataFrame:
    """Of L beta + shift, for rows L (m, p) over the coefficients of the columns of X that were fitted."""
    if isinstance(fit, BayesFit):
        check_no_ddf(ddf)
        check_no_vcov(vcov, cluster)
        return summary_of_draws(L @ fit.draws.beta.T + shift[:, None], level)
    return _wald_summary(chosen_tests(fit, ddf, vcov, cluster), L, shift, level)


def coefficient_summary(
    fit: AnyFit, level: float, ddf: str | None, vcov: str | None = None, cluster: Any = None
) -> pd.DataFrame:
    """Of each coefficient, by name: `estimate`, `std.error`, `conf.low`, `conf.high` and, for a likelihood, `df`."""
    names = coefficient_names(fit)
    if isinstance(fit, BayesFit):
        check_no_ddf(ddf)
        check_no_vcov(vcov, cluster)
        return summary_of_draws(np.array(list(coefficient_draws(fit).values())), level).set_axis(names)
    tests = chosen_tests(fit, ddf, vcov, cluster).of_reported()
    return _wald_summary(tests, np.eye(len(names)), 0.0, level).set_axis(names)
