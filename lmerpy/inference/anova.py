"""`anova` and `contest`: tests of terms, of any linear hypothesis, and between models."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lmerpy.design.predictor_choice import chosen_predictors
from lmerpy.errors import ArgumentError, choose, flag, probability
from lmerpy.inference.coefficients import joint_table, named_columns, squares_columns
from lmerpy.inference.degrees import WaldTests, ddf_name
from lmerpy.inference.deletions import term_likelihood_ratios
from lmerpy.inference.hypotheses import term_hypotheses
from lmerpy.inference.likelihood_ratio import compare_models
from lmerpy.inference.robust import chosen_tests
from lmerpy.inference.stated_hypotheses import hypothesis_rows, null_values
from lmerpy.models import fit_notes
from lmerpy.models.accessors import model_names
from lmerpy.models.dispersion import DispersionFit, described, has_dispersion_model
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.text import Printed

_NUMERALS = ("I", "II", "III")


@generic
def anova(
    fit: LikelihoodFit,
    *others: LikelihoodFit,
    type: int | str | None = None,
    ddf: str | None = None,
    names: Sequence[str] | None = None,
    refit: bool | None = None,
    test: str | None = None,
    component: str = "cond",
    vcov: str | None = None,
    cluster: Any = None,
) -> Printed:
    """For one fit, a test of each fixed term. For several, likelihood-ratio tests, smallest model first.

    type: 1 (each term after the earlier ones), 2 (after all that do not contain it) or 3 (after all,
        whatever the contrasts). The default is 3, and as in R 1 for `lm`.
    ddf: "Satterthwaite" (the default), "Kenward-Roger", or "lme4" for sequential sums of squares without
        p-values. A generalised model gets Wald chi-square tests.
    names, refit: for several fits, the rows' labels, and whether REML fits are refitted by ML (by default they are).
    test: "LRT" tests each term of one fit by its likelihood ratio. Otherwise the fits decide between "F" and
        "Chisq", and the other is refused.
    component: whose terms to test, as in `fixef`.
    vcov, cluster: cluster-robust Wald tests, as in `summary`.

    >>> sleep = load_dataset("sleepstudy")
    >>> small = lmer("Reaction ~ Days + (1 | Subject)", sleep)
    >>> large = lmer("Reaction ~ Days + (Days | Subject)", sleep)
    >>> float(anova(small, large).loc["large", "Chisq"].round(3))
    42.139
    >>> anova(large).loc["Days", ["DenDF", "F value"]].round(2).tolist()
    [17.0, 45.85]
    """
    if test is not None:
        test = choose("test", test, ["Chisq", "LRT", "F"])
    is_robust = vcov is not None or cluster is not None
    if is_robust and (others or test == "LRT"):
        raise ArgumentError("Likelihood-ratio tests have no robust form. Use anova(fit) or contest() with vcov.")
    if others:
        if type is not None or ddf is not None or component != "cond":
            raise ArgumentError("type, ddf and component apply to one fit. For an F test between two, use KRmodcomp().")
        return _between_fits((fit, *others), names, refit, test)
    if names is not None or refit is not None:
        raise ArgumentError("names and refit apply to a comparison of several fits. Leave them out, or add a fit.")
    kind = None if type is None else _type_number(type)
    fit, component = described(fit, component)
    chosen_predictors(fit.design, component)
    if isinstance(fit, DispersionFit):
        if test == "LRT":
            raise ArgumentError("For its likelihood-ratio test, use anova(fit, update(fit, dispformula=...)).")
        return _term_tests(fit, kind or 3, chosen_tests(fit, ddf, vcov, cluster), test, component)
    if component == "all" and has_dispersion_model(fit):
        raise ArgumentError("The mean has F tests and the dispersion chi-square tests. Ask for 'cond' or for 'disp'.")
    if test == "LRT":
        if ddf is not None:
            raise ArgumentError("A likelihood-ratio test has no denominator df. Leave out ddf, or test.")
        return _likelihood_ratio_tests(fit, kind or 3, component)
    if ddf is not None and ddf_name(ddf) == "lme4" and not is_robust:
        if kind not in (None, 1) or test is not None:
            raise ArgumentError("ddf='lme4' gives sequential sums of squares only. Leave out type and test, or ddf.")
        return _sums_of_squares(fit)
    return _term_tests(
        fit, kind or (1 if fit.fitter == "lm" else 3), chosen_tests(fit, ddf, vcov, cluster), test, component
    )


def _type_number(type: int | str) -> int:
    spelt = choose("type", type, ["1", "2", "3", *_NUMERALS])
    return _NUMERALS.index(spelt) + 1 if spelt in _NUMERALS else int(spelt)


def _between_fits(
    fits: Sequence[LikelihoodFit], names: Sequence[str] | None, refit: bool | None, test: str | None
) -> Printed:
    is_least_squares = all(isinstance(fit, LikelihoodFit) and fit.fitter == "lm" for fit in fits)
    if test == "F" and not is_least_squares:
        raise ArgumentError("F tests compare lm fits. For lmer fits use KRmodcomp(), and else test='Chisq'.")
    if test in ("Chisq", "LRT") and is_least_squares:
        raise ArgumentError(
            "lm fits are compared by exact F tests. Leave out test, or for likelihood ratios use drop1()."
        )
    if names is None:
        names = model_names(tuple(fits))
    elif isinstance(names, str) or len(names) != len(fits) or len(set(names)) != len(fits):
        raise ArgumentError(f"names must be a list of {len(fits)} different names, one for each model.")
    return compare_models(fits, list(names), refit is None or flag("refit", refit))


def _term_tests(fit: LikelihoodFit, kind: int, tests: WaldTests, test: str | None, component: str) -> Printed:
    made = "Chisq" if tests.is_chi_square else "F"
    if test not in (None, made):
        raise ArgumentError(
            f"anova() of this fit gives Wald {made} tests, not test={test!r}. Leave out test, or for "
            "likelihood-ratio tests use test='LRT'."
        )
    table = joint_table(fit, tests, term_hypotheses(fit, kind, component))
    heading = f"Type {_NUMERALS[kind - 1]} Analysis of Variance Table"
    if tests.is_chi_square:
        heading += " with Wald chi-square tests"
    elif tests.name != "asymptotic":
        heading += f" with {tests.name}'s method"
    return Printed.of(table, heading, [*tests.notes, *_notes(fit, kind)])


def _likelihood_ratio_tests(fit: LikelihoodFit, kind: int, component: str) -> Printed:
    table, notes = term_likelihood_ratios(fit, kind, component)
    heading = f"Type {_NUMERALS[kind - 1]} Analysis of Deviance Table with likelihood-ratio tests"
    if fit.reml:
        heading = f"refitting model(s) with ML (instead of REML)\n{heading}"
    return Printed.of(table, heading, [*_notes(fit, kind), *notes])


def _notes(fit: LikelihoodFit, kind: int) -> list[str]:
    notes = [note for note, _ in fit.diagnoses]
    aliasing = fit_notes.aliasing_note(fit)
    if aliasing:
        notes.append(aliasing)
        if kind == 3:
            notes.append("With empty cells, type III hypotheses depend on which cells are empty.")
    return notes


def _sums_of_squares(fit: LikelihoodFit) -> Printed:
    """lme4's own table: generalised least squares, one term after another."""
    if len(fit.design.predictors) > 1:
        raise ArgumentError("ddf='lme4' is for models with one linear predictor. Leave it out for Wald tests.")
    whitener = np.linalg.inv(fit.basis.to_coefficients @ fit.solution.conditional_root[0])
    squares = (np.asarray(np.linalg.qr(whitener, mode="r")) @ fit.beta / fit.effects_unit) ** 2
    labels = fit.design.fixed.terms.labels
    owner = fit.design.fixed.term_of_column[fit.basis.kept] + 1  # the intercept is 0
    counts = np.bincount(owner, minlength=len(labels) + 1)[1:]
    sums = np.bincount(owner, squares, minlength=len(labels) + 1)[1:]
    statistic = sums / np.where(counts > 0, counts, np.nan)
    table = {"npar": counts, **squares_columns(fit, statistic, counts), "F value": statistic}
    return Printed.of(pd.DataFrame(table, labels), "Analysis of Variance Table")


@generic
def contest(
    fit: LikelihoodFit,
    L: Any,
    rhs: Any = 0.0,
    joint: bool = True,
    ddf: str | None = None,
    level: float | None = None,
    *,
    vcov: str | None = None,
    cluster: Any = None,
) -> pd.DataFrame:
    """Test L beta = rhs: all rows in one F test, or with `joint=False` each in a t test with its interval.

    L: rows of numbers, or the names of coefficients, or weights by name: a dict, a Series, a frame's columns,
        or a list or dict of such rows.
    rhs: the value of L beta under the null hypothesis: one number, or one for each row.
    ddf: "Satterthwaite" (the default; Kuznetsova et al. 2017, J. Stat. Softw. 82(13)) or "Kenward-Roger".
    level: of the intervals; 0.95 by default.
    vcov, cluster: cluster-robust tests, as in `summary`.

    >>> fit = lmer("angle ~ recipe + temp + (1 | recipe:replicate)", load_dataset("cake"))
    >>> contest(fit, {"recipeB": 1, "recipeC": -1}, joint=False)[["Estimate", "df"]].round(3)
       Estimate    df
    0     0.044  42.0
    """
    rows, labels = hypothesis_rows(fit, L)
    null = null_values(rhs, labels)
    tests = chosen_tests(fit, ddf, vcov, cluster).of_reported()
    if flag("joint", joint):
        if level is not None:
            raise ArgumentError("A joint test has no interval. Leave out level, or use joint=False.")
        return joint_table(fit, tests, {0: rows}, null)
    if not rows.any(axis=1).all():
        raise ArgumentError("A row of L is all zero, so it tests nothing. Remove it.")
    level = 0.95 if level is None else probability("level", level)
    results = tests.each(rows, null)
    margin = special.stdtrit(results.df, (1 + level) / 2) * results.error
    columns = named_columns(fit, tests, results)
    columns |= {"lower": results.estimate - margin, "upper": results.estimate + margin}
    p_value_last = sorted(columns, key=lambda name: name.startswith("Pr"))
    return pd.DataFrame({name: columns[name][0] for name in p_value_last}, labels)
