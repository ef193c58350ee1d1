"""Effect sizes of a model's terms, from their F tests, under the names of R's effectsize.

A mixed model has no single sum of squares to share out, so the sizes follow from F and its two df (Friedman 1982,
Educ. Psychol. Meas. 42, 521-526). Intervals invert the noncentral F distribution (Steiger 2004, Psychol. Methods 9,
164-182).
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, choose, flag, probability
from lmerpy.inference.anova import anova
from lmerpy.models.fit import LikelihoodFit
from lmerpy.text import Printed

_NEAREST = "Use standardize_parameters() or r2(), or for odds and rate ratios tidy(fit, exponentiate=True)."


class EffectSizes(Printed):
    """It knows its F tests, so that a paper's table does not set it beside others."""

    _metadata = ["heading", "notes", "tests"]  # noqa: RUF012
    tests: Floats  # (terms, 2): F and its second df


def _f_tests(fit: Any, options: dict[str, Any]) -> Printed:
    if isinstance(fit, BayesFit) or getattr(fit, "fitter", None) == "glm":
        raise ArgumentError(f"This effect size needs the F tests of a linear model, not {fit.fitter}(). {_NEAREST}")
    if isinstance(fit, LikelihoodFit):
        table = anova(fit, **options)
    elif isinstance(fit, Printed) and fit.heading.startswith("Type"):
        table = fit
        if options:
            raise ArgumentError(f"These tests are computed already. Pass {', '.join(options)} to anova().")
    else:
        raise ArgumentError("This effect size takes a fit by lmer() or lm(), or the table of anova() for one.")
    if not {"F value", "NumDF", "DenDF"} <= set(table):
        raise ArgumentError(f"This effect size needs F tests with their df, which this analysis lacks. {_NEAREST}")
    return table


def _shares(table: Printed, kind: str, partial: bool) -> Floats:
    """Each term's eta, omega or epsilon squared.

    Sums of squares are in units of the error's mean square, so that a term's is F df1 and the error's df2.
    """
    F, df1, df2 = (table[name].to_numpy(np.float64) for name in ("F value", "NumDF", "DenDF"))
    squares = F * df1
    is_least_squares = "method" not in table.heading  # all terms then have one error
    if not (partial or is_least_squares):
        raise ArgumentError(
            "The terms of this model have different errors, so only partial effect sizes exist. Leave out partial, "
            "or for the share of all variance use r2()."
        )
    total = df2 + (squares if partial else np.nansum(squares))
    if kind == "Eta2":
        return squares / total
    if kind == "Omega2":
        total = total + 1 + (df1.sum() - df1 if partial and is_least_squares else 0)
    return np.maximum(squares - df1, 0) / total  # by convention, a negative estimate is reported as 0


def _noncentrality(F: float, df1: float, df2: float, below: float) -> float:
    """The noncentrality at which a share `below` of the F distribution lies below `F`."""
    if np.isnan(F):
        return np.nan
    if special.fdtr(df1, df2, F) <= below:
        return 0.0
    upper = 2 * F * df1 + 1
    while special.ncfdtr(df1, df2, upper, F) > below:
        upper *= 2
    return optimize.brentq(lambda value: special.ncfdtr(df1, df2, value, F) - below, 0, upper)


def _limits(table: Printed, shares: Floats, below: float) -> Floats:
    df1, df2 = (table[name].to_numpy(np.float64) for name in ("NumDF", "DenDF"))
    F = shares / (1 - shares) * df2 / df1
    noncentralities = np.array([_noncentrality(*test, below) for test in zip(F, df1, df2, strict=True)])
    return noncentralities / (noncentralities + df2)


def _effect_sizes(
    name: str, fit: Any, partial: bool, ci: float | None, alternative: str, options: dict[str, Any]
) -> Printed:
    table = _f_tests(fit, options)
    partial = flag("partial", partial)
    side = choose("alternative", str(alternative).replace("-", ".").replace("_", "."), ["greater", "two.sided", "less"])
    shares = _shares(table, "Eta2" if name.startswith("Cohens") else name, partial)
    sizes = pd.DataFrame({f"{name}_partial" if partial else name: shares}, table.index.rename("Parameter"))
    notes = [note for note in table.notes if note.startswith("Standard errors: ")]
    if ci is not None:
        tail = (1 - probability("ci", ci)) / (2 if side == "two.sided" else 1)
        zeros = 0 * shares  # NaN for a term that has no test
        sizes["CI_low"] = zeros if side == "less" else _limits(table, shares, 1 - tail)
        sizes["CI_high"] = zeros + 1 if side == "greater" else _limits(table, shares, tail)
    if name.startswith("Cohens"):
        sizes = (sizes / (1 - sizes)) ** (1 if name == "Cohens_f2" else 0.5)
    if ci is not None:
        sizes.insert(1, "CI", ci)
        if side != "two.sided":
            notes.append("Intervals are one-sided. For two limits, use alternative='two.sided'.")
    result = EffectSizes(sizes)
    result.heading = f"Effect Size for ANOVA (Type {table.heading.split()[1]})"
    result.notes = tuple(notes)
    result.tests = table[["F value", "DenDF"]].to_numpy(np.float64)
    return result


@public
def eta_squared(
    fit: Any, partial: bool = True, ci: float | None = 0.95, alternative: str = "greater", **options: Any
) -> Printed:
    """Partial eta squared of each fixed term, F df1 / (F df1 + df2), with its interval.

    fit: a linear model, or the result of `anova` for one.
    partial: False gives each term's share of the whole sum of squares, for `lm` only.
    ci: the intervals' level, or None for none.
    alternative: "greater" gives a lower limit only, which agrees with the F test; or "two.sided" or "less".
    options: those of `anova`, such as `type` and `ddf`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> eta_squared(fit).loc["Days"].round(2).to_dict()
    {'Eta2_partial': 0.73, 'CI': 0.95, 'CI_low': 0.51, 'CI_high': 1.0}
    """
    return _effect_sizes("Eta2", fit, partial, ci, alternative, options)


@public
def omega_squared(
    fit: Any, partial: bool = True, ci: float | None = 0.95, alternative: str = "greater", **options: Any
) -> Printed:
    """Partial omega squared, which is less biased in small samples. The arguments are those of `eta_squared`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> omega_squared(fit)["Omega2_partial"].round(2).tolist()
    [0.7]
    """
    return _effect_sizes("Omega2", fit, partial, ci, alternative, options)


@public
def epsilon_squared(
    fit: Any, partial: bool = True, ci: float | None = 0.95, alternative: str = "greater", **options: Any
) -> Printed:
    """Partial epsilon squared, which is to eta squared as adjusted R2 is to R2. See `eta_squared`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> epsilon_squared(fit)["Epsilon2_partial"].round(2).tolist()
    [0.71]
    """
    return _effect_sizes("Epsilon2", fit, partial, ci, alternative, options)


@public
def cohens_f(
    fit: Any, partial: bool = True, ci: float | None = 0.95, alternative: str = "greater", **options: Any
) -> Printed:
    """Cohen's f, the root of eta squared over its complement. The arguments are those of `eta_squared`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> cohens_f(fit)["Cohens_f_partial"].round(2).tolist()
    [1.64]
    """
    return _effect_sizes("Cohens_f", fit, partial, ci, alternative, options)


@public
def cohens_f_squared(
    fit: Any, partial: bool = True, ci: float | None = 0.95, alternative: str = "greater", **options: Any
) -> Printed:
    """The square of `cohens_f`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> cohens_f_squared(fit)["Cohens_f2_partial"].round(2).tolist()
    [2.7]
    """
    return _effect_sizes("Cohens_f2", fit, partial, ci, alternative, options)
