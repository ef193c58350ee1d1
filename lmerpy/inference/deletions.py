"""Tests by refitting without a term: `drop1`, `ranova` and the likelihood ratios of `anova`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.design.predictor_choice import chosen_predictors, term_labels
from lmerpy.errors import ArgumentError, as_list, choose, flag, suggestion
from lmerpy.inference.coefficients import joint_table
from lmerpy.inference.degrees import requested_tests
from lmerpy.inference.hypotheses import containing_terms, predictor_hypotheses
from lmerpy.inference.likelihood_ratio import (
    BOUNDARY_NOTE,
    chi_square_tail,
    likelihood_ratio,
    no_worse_than,
)
from lmerpy.inference.submodels import (
    outermost_terms,
    removal_hypothesis,
    under_hypothesis,
    without_columns_of,
    without_fixed_term,
    without_random_terms,
)
from lmerpy.models.accessors import logLik
from lmerpy.models.criterion_error import ratio_error, ratio_notes
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.refits import by_maximum_likelihood, on_one_approximation
from lmerpy.models.rivals import not_best_note
from lmerpy.text import Printed


def _with_best_first(fits: list[LikelihoodFit]) -> tuple[list[LikelihoodFit], list[str]]:
    """The full fit and its special cases, with the first moved to any better optimum that those prove, and a note."""
    fits, notes = on_one_approximation(fits)
    best = reduce(no_worse_than, fits)
    if best is not fits[0]:
        notes.append(f"{not_best_note(fits[0], best)} The table has the better one.")
    return [best, *fits[1:]], notes


def _errors(fits: Sequence[LikelihoodFit]) -> Floats:
    """The standard error of each later model's statistic, which is 0 unless a fit is by the iterative solver."""
    return np.array([ratio_error(small, fits[0]) for small in fits[1:]])


def _against_first(fits: Sequence[LikelihoodFit], deviance: Floats) -> tuple[Floats, Floats]:
    """The df and the likelihood-ratio statistic of each later model; NaN for the first, which is the full one."""
    df = np.array([fits[0].npar - small.npar for small in fits[1:]])
    return np.append(np.nan, df), np.append(np.nan, likelihood_ratio(deviance[1:], deviance[0], _errors(fits)))


def _refit_notes(labels: Sequence[str], fits: Sequence[LikelihoodFit], statistic: Floats) -> list[str]:
    notes = []
    for label, fit, ratio in zip(labels, fits, statistic, strict=True):
        if not fit.estimates.converged[0]:
            notes.append(f"The fit for {label} did not converge.")
        if ratio < 0:
            notes.append(f"The model fits better without {label}, so that is no special case of it.")
    return notes + ratio_notes(labels[1:], _errors(fits))


def _aliasing_notes(labels: Sequence[str], df: Floats) -> list[str]:
    return [
        f"Dropping {label} changes nothing, since the other terms cover its columns."
        for label, count in zip(labels, df, strict=True)
        if count == 0
    ]


def _places_in_scope(design: Design, scope: str | Sequence[str] | None, component: str) -> dict[str, tuple[int, int]]:
    """For each term to drop, its place among the terms of its linear predictor, and that predictor."""
    every: dict[str, tuple[int, int]] = {}
    outermost: dict[str, tuple[int, int]] = {}
    for predictor in chosen_predictors(design, component):
        labels = term_labels(design, predictor, component)
        every |= {label: (place, predictor) for place, label in enumerate(labels)}
        outermost |= {labels[at]: (at, predictor) for at in outermost_terms(design.predictors[predictor].fixed.terms)}
    if scope is None:
        return outermost
    for label in as_list(scope):
        if label not in every:
            raise ArgumentError(f"The model has no fixed term {label!r}. {suggestion(label, list(every))}")
    return {label: every[label] for label in as_list(scope)}


@generic
def drop1(
    fit: LikelihoodFit,
    scope: str | Sequence[str] | None = None,
    test: str = "Chisq",
    ddf: str | None = None,
    *,
    component: str = "cond",
) -> Printed:
    """Drop each fixed term that no interaction contains, or those in `scope`, keeping the same rows.

    test: "Chisq" for likelihood-ratio tests by ML, "none" for the AICs alone, or "F" for Wald tests.
    ddf: for test="F", "Satterthwaite" (the default) or "Kenward-Roger".
    component: whose terms to drop, as in `fixef`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> float(drop1(fit, test="Chisq").loc["Days", "LRT"].round(3))
    23.537
    """
    test = choose("test", test, ["Chisq", "LRT", "none", "F"])
    places = _places_in_scope(fit.design, scope, component)
    heading = f"Single term deletions\n\nModel:\n{fit.formula}"
    if component != "cond":
        heading += f"\nComponent: {component}"
    if test == "F":
        tests = requested_tests(fit, ddf)
        hypotheses = {label: removal_hypothesis(fit, *place) for label, place in places.items()}
        df = np.array([len(rows) for rows in hypotheses.values()])
        return Printed.of(joint_table(fit, tests, hypotheses), heading, _aliasing_notes(list(places), df))
    if ddf is not None:
        raise ArgumentError("ddf applies to F tests. Add test='F', or leave out ddf.")
    full = by_maximum_likelihood(fit)
    fits = [full, *(full.fit_design(without_fixed_term(full, *place)) for place in places.values())]
    fits, notes = _with_best_first(fits)
    labels = ["<none>", *places]
    npar = np.array([model.npar for model in fits])
    deviance = np.array([model.estimates.criterion[0] for model in fits])
    df, statistic = _against_first(fits, deviance)
    table = {"npar": df, "AIC": deviance + 2 * npar}
    if test != "none":
        table |= {"LRT": statistic, "Pr(Chi)": chi_square_tail(statistic, df)}
    notes += _aliasing_notes(labels, df) + _refit_notes(labels, fits, statistic)
    return Printed.of(pd.DataFrame(table, labels), heading, notes)


def term_likelihood_ratios(fit: LikelihoodFit, kind: int, component: str) -> tuple[pd.DataFrame, list[str]]:
    """A likelihood-ratio test of each fixed term, and notes. The tests are those of afex's `mixed(method="LRT")`.

    Type 3 compares the fit with the one under the term's type 3 hypothesis, so the contrasts do not matter. Types 1
    and 2 first leave out the later terms, or those that contain the term.
    """
    full = by_maximum_likelihood(fit)
    rows = {}
    notes = []
    for predictor in chosen_predictors(fit.design, component):
        labels = term_labels(fit.design, predictor, component)
        for label, pair in zip(labels, _pairs_by_term(full, kind, predictor), strict=True):
            fits, better = _with_best_first(list(pair))
            df, statistic = _against_first(fits, np.array([model.estimates.criterion[0] for model in fits]))
            rows[label] = (df[1], statistic[1], chi_square_tail(statistic, df)[1])
            notes += better + _aliasing_notes([label], df[1:]) + _refit_notes([label, label], fits, statistic)
    table = pd.DataFrame(list(rows.values()), list(rows), ["Df", "Chisq", "Pr(>Chisq)"], dtype=float)
    return table.astype({"Df": int}), list(dict.fromkeys(notes))


def _pairs_by_term(full: LikelihoodFit, kind: int, predictor: int) -> Iterator[tuple[LikelihoodFit, LikelihoodFit]]:
    """For each of a predictor's terms, the model that has it and the one that does not."""
    if kind == 3:
        for L in predictor_hypotheses(full, kind, predictor):
            yield full, full.fit_design(under_hypothesis(full, L)) if len(L) else full
        return
    layout = full.design.predictors[predictor].fixed
    count = len(layout.terms.terms)

    @cache
    def without(places: frozenset[int]) -> LikelihoodFit:
        return full.fit_design(without_columns_of(full, places, predictor)) if places else full

    for place, containing in enumerate(containing_terms(full.design, layout, by_factors_only=False)):
        left_out = frozenset(containing if kind == 2 else range(place + 1, count))
        yield without(left_out), without(left_out | {place})


@generic
def ranova(fit: LikelihoodFit, reduce_terms: bool = True) -> Printed:
    """Likelihood-ratio tests of the random effects, by REML for a REML fit.

    Each slope is dropped from its term in turn, and a lone intercept is removed. A diag(), cs() or ar1()
    term is removed whole, as every term is with `reduce_terms=False`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> float(ranova(fit).loc["Days in (Days | Subject)", "LRT"].round(3))
    42.837
    """
    by_slope = flag("reduce_terms", reduce_terms)
    if not fit.design.terms:
        raise ArgumentError("The model has no random effects to test. Use anova() or drop1().")
    labels = ["<none>"]
    fits = [fit]
    for label, design in without_random_terms(replace(fit.design, response=fit.response_value), by_slope):
        labels.append(label)
        fits.append(fit.fit_design(design))
    fits, notes = _with_best_first(fits)
    npar = np.array([model.npar for model in fits])
    likelihood = np.array([logLik(model, fit.reml) for model in fits])
    df, statistic = _against_first(fits, -2 * likelihood)
    table = {"npar": npar, "logLik": likelihood, "AIC": 2 * (npar - likelihood), "LRT": statistic, "Df": df}
    table["Pr(>Chisq)"] = chi_square_tail(statistic, df)
    heading = f"ANOVA-like table for random-effects: Single term deletions\n\nModel:\n{fit.formula}"
    notes += _refit_notes(labels, fits, statistic)
    return Printed.of(pd.DataFrame(table, labels), heading, [BOUNDARY_NOTE, *notes])
