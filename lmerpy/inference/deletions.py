"""Tests by refitting without a term: `drop1`, `ranova` and the parametric bootstrap of `PBmodcomp`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Seed
from lmerpy.design.columns import lay_out
from lmerpy.design.design import Design, RandomTerm
from lmerpy.errors import ArgumentError, ConvergenceWarning, as_list, choose, flag, suggestion, warn, whole_number
from lmerpy.formula.algebra import TermList
from lmerpy.formula.model import updated
from lmerpy.inference.anova import joint_table
from lmerpy.inference.batches import batch_sizes, replicate
from lmerpy.inference.bootstrap import FAILED
from lmerpy.inference.degrees import wald_tests
from lmerpy.inference.hypotheses import term_hypotheses
from lmerpy.inference.likelihood_ratio import BOUNDARY_NOTE, chi_square_tail, smaller_model
from lmerpy.models.accessors import logLik
from lmerpy.models.fit import LikelihoodFit, method
from lmerpy.models.predictions import Simulator
from lmerpy.models.refits import by_maximum_likelihood, on_same_rows
from lmerpy.text import Printed


def _droppable(terms: TermList) -> list[int]:
    """The terms that no interaction contains."""
    members = [set(term) for term in terms.terms]
    return [place for place, own in enumerate(members) if not any(own < other for other in members)]


def _without(terms: TermList, place: int) -> TermList:
    return replace(terms, terms=terms.terms[:place] + terms.terms[place + 1 :])


def _against_first(npar: Floats, deviance: Floats) -> tuple[Floats, Floats]:
    """The df and the likelihood-ratio statistic of each later model; NaN for the first, which is the full one."""
    return np.append(np.nan, npar[0] - npar[1:]), np.append(np.nan, np.maximum(deviance[1:] - deviance[0], 0))


def _unconverged(labels: Sequence[str], fits: Sequence[LikelihoodFit]) -> list[str]:
    pairs = zip(labels, fits, strict=True)
    return [f"The fit for {label} did not converge." for label, fit in pairs if not fit.estimates.converged[0]]


@method
def drop1(
    fit: LikelihoodFit, scope: str | Sequence[str] | None = None, test: str = "Chisq", ddf: str = "Satterthwaite"
) -> Printed:
    """Drop each fixed term that no interaction contains, or those in `scope`, keeping the same rows.

    test: "Chisq" for likelihood-ratio tests by ML, "none" for the AICs alone, or "F" for Wald tests with `ddf`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> float(drop1(fit, test="Chisq").loc["Days", "LRT"].round(3))
    23.537
    """
    test, terms = choose("test", "Chisq" if test == "LRT" else test, ["Chisq", "none", "F"]), fit.design.fixed.terms
    labels = [terms.labels[place] for place in _droppable(terms)]
    if scope is not None:
        labels = as_list(scope)
        for label in set(labels) - set(terms.labels):
            raise ArgumentError(f"The model has no fixed term {label!r}. {suggestion(label, terms.labels)}")
    heading = f"Single term deletions\n\nModel:\n{fit.formula}"
    if test == "F":
        hypotheses = term_hypotheses(fit, 2, weighted=fit.fitter == "lm")
        return Printed.of(
            joint_table(fit, wald_tests(fit, ddf), {label: hypotheses[label] for label in labels}), heading
        )
    full = by_maximum_likelihood(fit)
    fits = [full]
    for label in labels:
        fits.append(full.fit_design(on_same_rows(fit, updated(fit.formula, f". ~ . - {label}"))))
    npar, criterion = np.array([each.npar for each in fits]), np.array([each.estimates.criterion[0] for each in fits])
    df, statistic = _against_first(npar, criterion)
    table = {"npar": df, "AIC": criterion + 2 * npar}
    if test == "Chisq":
        table |= {"LRT": statistic, "Pr(Chi)": chi_square_tail(statistic, df)}
    return Printed.of(pd.DataFrame(table, ["<none>", *labels]), heading, _unconverged(["<none>", *labels], fits))


def _reductions(design: Design, term: RandomTerm, reduce: bool) -> Iterator[tuple[str, list[RandomTerm]]]:
    """Each way to simplify `term` by one step, with what takes its place."""
    effects = term.bar.effects
    if not reduce or not effects.terms or term.bar.split:
        is_slope = reduce and term.names != ("(Intercept)",)
        yield f"{term.names[0]} in {term.text}" if is_slope else term.text, []
        return
    has_intercept = any(each.grouping is term.grouping and "(Intercept)" in each.names for each in design.terms)
    for place in _droppable(effects):
        rest, label = _without(effects, place), f"{effects.labels[place]} in {term.text}"
        if not rest.terms and not rest.intercept and has_intercept:
            yield label, []
            continue
        layout = lay_out(replace(rest, intercept=rest.intercept or not rest.terms), design.values, {})
        bar, columns = replace(term.bar, effects=layout.terms), layout.build(design.values, design.n)
        yield label, [replace(term, bar=bar, layout=layout, part=slice(None), columns=columns)]


def _place_in_formula(design: Design, term: RandomTerm) -> tuple[int, int, int]:
    """A design holds its terms by their numbers of levels."""
    return design.formula.bars.index(term.bar), term.bar.groupings.index(term.grouping.variables), term.part.start


@method
def ranova(fit: LikelihoodFit, reduce_terms: bool = True) -> Printed:
    """Likelihood-ratio tests of the random effects, by REML for a REML fit.

    Each slope is dropped from its term in turn, and a lone intercept is removed. With
    `reduce_terms=False`, whole terms are removed.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> float(ranova(fit).loc["Days in (Days | Subject)", "LRT"].round(3))
    42.837
    """
    design, reduce = replace(fit.design, response=fit.response_value), flag("reduce_terms", reduce_terms)
    if not design.terms:
        raise ArgumentError("The model has no random effects to test. Use anova() or drop1().")
    labels, fits = ["<none>"], [fit]
    for place, term in sorted(enumerate(design.terms), key=lambda each: _place_in_formula(design, each[1])):
        for label, instead in _reductions(design, term, reduce):
            labels.append(label)
            fits.append(
                fit.fit_design(replace(design, terms=(*design.terms[:place], *instead, *design.terms[place + 1 :])))
            )
    npar, likelihood = np.array([each.npar for each in fits]), np.array([logLik(each, fit.reml) for each in fits])
    df, statistic = _against_first(npar, -2 * likelihood)
    table = {"npar": npar, "logLik": likelihood, "AIC": 2 * (npar - likelihood), "LRT": statistic, "Df": df}
    table["Pr(>Chisq)"] = chi_square_tail(statistic, df)
    heading = f"ANOVA-like table for random-effects: Single term deletions\n\nModel:\n{fit.formula}"
    return Printed.of(pd.DataFrame(table, labels), heading, [BOUNDARY_NOTE, *_unconverged(labels, fits)])


def _null_ratios(large: LikelihoodFit, simulator: Simulator, size: int, rng: np.random.Generator) -> Floats:
    """The statistic (size,) for responses drawn from the small model; NaN where a fit fails."""
    responses = simulator.replicates(size, rng)
    (outer, _), (inner, _) = large.estimate(responses), simulator.fit.estimate(responses)
    return np.where(outer.converged & inner.converged, np.maximum(inner.criterion - outer.criterion, 0), np.nan)


def _nested_pair(large: LikelihoodFit, small: LikelihoodFit | str) -> tuple[LikelihoodFit, LikelihoodFit]:
    """Both models by maximum likelihood, checked to take the same simulated responses."""
    small = smaller_model(large, small)
    if small.npar >= large.npar:
        raise ArgumentError(
            f"The large model has {large.npar} parameters and the small one {small.npar}. Give the large one first."
        )
    return by_maximum_likelihood(large), by_maximum_likelihood(small)


@method
def PBmodcomp(
    large: LikelihoodFit, small: LikelihoodFit | str, nsim: int = 1000, seed: Seed = None, *, n_jobs: int | None = None
) -> Printed:
    """A likelihood-ratio test against its distribution in `nsim` simulations from the small model.

    It holds in small samples and at boundaries (Halekoh and Højsgaard 2014, J. Stat. Softw. 59(9)).
    small: a fit, or a change of formula such as ". ~ . - x".
    seed, n_jobs: as in `bootMer`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> float(PBmodcomp(fit, ". ~ . - Days", nsim=199, seed=1).loc["PBtest", "p.value"])
    0.005
    """
    nsim, (large, small) = whole_number("nsim", nsim), _nested_pair(large, small)
    task = partial(_null_ratios, large, Simulator.of_fitted_rows(small))
    reference = np.concatenate(replicate(task, batch_sizes(large, nsim), seed, "bootstrap", n_jobs))
    if failed := int(np.isnan(reference).sum()):
        warn(f"{failed:,} of {nsim:,} replicates {FAILED}", ConvergenceWarning)
    observed, df = max(small.estimates.criterion[0] - large.estimates.criterion[0], 0), large.npar - small.npar
    extremes = int(np.sum(reference >= observed - 1e-6))  # at a boundary, many are zero to within rounding
    p_values = [float(chi_square_tail(np.array(observed), np.array(df))), (1 + extremes) / (1 + nsim - failed)]
    table = pd.DataFrame({"stat": observed, "df": [df, np.nan], "p.value": p_values}, ["LRT", "PBtest"])
    heading = f"Bootstrap test; samples: {nsim - failed}; extremes: {extremes}"
    return Printed.of(table, f"{heading}\nlarge : {large.formula}\nsmall : {small.formula}")
