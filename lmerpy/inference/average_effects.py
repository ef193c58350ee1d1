"""Average predictions, comparisons and slopes (Arel-Bundock, Greifer and Heiss 2024, J. Stat. Softw. 111(9)).

Each is an average over rows of the data, on the response's scale. The groups are as fitted, at zero, or integrated
out (Skrondal and Rabe-Hesketh 2009, JRSS A 172, 659-687).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.selection import selected_effects
from lmerpy.errors import ArgumentError, choose, counted, whole_number
from lmerpy.inference.average_tables import AverageEffects, Averages, through
from lmerpy.inference.changes import Changes, changes_of, settings_of
from lmerpy.inference.counterfactuals import WeightedRows
from lmerpy.inference.outcome_averages import Averager
from lmerpy.inference.outcomes import outcome_of
from lmerpy.inference.posterior_means import rest_on_prior
from lmerpy.inference.recipes import Recipe
from lmerpy.inference.scales import scale_of
from lmerpy.inference.specs import name_list
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.generics import generic

Names = str | Sequence[str] | None

_JOINS = {"difference": "{} - {}", "ratio": "{} / {}", "lnratio": "ln({} / {})", "lnor": "ln(odds({}) / odds({}))"}


def averager_for(fit: LikelihoodFit | BayesFit, type: str | None, re_form: object, draws: int | None) -> Averager:
    if draws is not None:
        if not isinstance(fit, BayesFit):
            raise ArgumentError("draws= is for Bayesian fits. Leave it out.")
        count = min(whole_number("draws", draws, 2), len(fit.draws))
        fit = replace(fit, draws=fit.draws[np.linspace(0, len(fit.draws) - 1, count).astype(np.intp)])
    if type is None:
        type = "prob" if fit.family.is_ordinal else "response"
    outcome = outcome_of(fit, type)
    if not (isinstance(re_form, str) and re_form.strip().casefold() == "integrate"):
        return Averager(fit, outcome, selected_effects(fit.design, re_form))
    integrates = bool(fit.design.terms) and outcome.place is None
    if integrates and isinstance(fit, GeneralisedFit) and not fit.nAGQ:
        raise ArgumentError("re_form='integrate' needs the errors of the variances. Use update(fit, nAGQ=1).")
    return Averager(fit, outcome, integrates=integrates)


def treatment_of_groups(averager: Averager) -> str:
    """How the groups enter, in words that complete "Averaged ...". Empty for a model with no groups."""
    design = averager.fit.design
    if not design.terms:
        return ""
    if averager.integrates or (not averager.selected and averager.outcome.place is not None):
        return "over the population of groups"
    if not averager.selected:
        return "for a group whose effects are zero"
    is_all = len(averager.selected) == len(design.terms) and all(own.all() for own in averager.selected.values())
    return "over the groups as fitted" + ("" if is_all else ", with the effects outside re_form at zero")


def _notes(sample: WeightedRows, type: str | None) -> tuple[str, ...]:
    averager = sample.averager
    fit = averager.fit
    groups = treatment_of_groups(averager)
    notes = [f"Averaged over {counted(sample.count, 'row')}" + (f", and {groups}" if groups else "")]
    if averager.selected:
        notes.append("The errors concern these very groups. For their population, pass re_form='integrate'")
    elif groups and not averager.integrates and averager.outcome.place is None:
        notes.append("That is not the mean over groups. For that, pass re_form='integrate'")
    if isinstance(fit, BayesFit) and rest_on_prior(fit.design, np.eye(len(fit.design.columns))).any():
        notes.append("NOTE: The data have empty cells or aliased terms. What is predicted there rests on the priors")
    scale = scale_of(fit)
    if type is not None and type.casefold() != "response":
        notes.append(f"Predictions are of type {type!r}")
    elif scale is not None and scale.response is not None:
        notes.append(f"Results are on the scale of {scale.response.text}")
    return tuple(notes)


def _labelled(sample: WeightedRows, outer: pd.DataFrame, vectors: Floats, type: str | None) -> Averages:
    """From `vectors` (rows of `outer`, L, G, width)."""
    outcome = sample.averager.outcome
    levels = pd.DataFrame({"group": outcome.levels}) if outcome.factor else pd.DataFrame(index=[0])
    own = outer.merge(levels, "cross", suffixes=(".1", ""))
    labels = own.merge(sample.labels, "cross", suffixes=("", ".1"))
    return Averages(sample.averager, labels, vectors.reshape(len(labels), -1), _notes(sample, type))


def _last(labels: pd.DataFrame, count: int) -> list[str]:
    """The names of the last `count` columns. Those of `by` stand there, and may have been renamed."""
    return list(labels.columns[labels.shape[1] - count :])


@generic
def avg_predictions(
    fit: LikelihoodFit | BayesFit,
    variables: Names | Mapping[str, Any] = None,
    by: Names = None,
    *,
    newdata: Any = None,
    re_form: object = None,
    type: str | None = None,
    wts: Any = None,
    hypothesis: Any = None,
    conf_level: float = 0.95,
    df: float | None = None,
    vcov: str | None = None,
    cluster: Any = None,
    draws: int | None = None,
) -> AverageEffects:
    """The mean prediction over the rows of the data, on the response's scale.

    variables: are set to each of their values in all rows, so that the other predictors stay balanced. A name takes a
        factor's levels or a covariate's minimum, quartiles and maximum; a dict gives values, as in {"x": [0, 1]}.
    by: columns of the data. Each of their levels gets the average of its own rows.
    newdata: other rows to average over.
    re_form: by default the groups are as fitted, and the errors count the uncertainty of their effects.
        "integrate" averages over the population of groups. "~0" sets their effects to zero, and terms keep some.
    type: as in `predict`; by default the mean, or for an ordinal fit each category's probability.
    wts: a column of weights for the rows, or True for the fit's own, such as a binomial's trials.
    hypothesis: a null value; or "pairwise", "revpairwise", "reference", "sequential" or coefficients by name, for
        contrasts across `variables` and `by`.
    conf_level, df: of the intervals and tests, which by default are z tests.
    vcov, cluster: cluster-robust errors, as in `summary`. A mixed model needs re_form="~0", or if linear "integrate".
    draws: of a Bayesian fit, use only this many, evenly spaced.

    The result is a data frame with `estimate`, `std.error`, `conf.low` and `conf.high`; if Bayesian, with `.draws`.

    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load_dataset("cbpp"), "binomial")
    >>> avg_predictions(fit, by="period", re_form="integrate")["estimate"].round(3).tolist()
    [0.216, 0.097, 0.086, 0.057]
    """
    averager = averager_for(fit, type, re_form, draws)
    labels, settings = settings_of(fit.design, variables)
    by = [name for name in name_list("by", by) if name not in settings]
    sample = WeightedRows.of(averager, newdata, by, wts, settings)
    averages = _labelled(sample, labels, sample.means(settings, len(labels)), type)
    across = [*averages.labels.columns[: len(settings)], *_last(averages.labels, len(by))]
    return averages.compared(hypothesis, across).table(fit, conf_level, df, vcov, cluster)


def _wanted(fit: LikelihoodFit | BayesFit, variables: Any) -> dict[str, Any]:
    """For each variable, the change that was asked for, or None."""
    if isinstance(variables, Mapping):
        wanted = dict(variables)
    elif variables is None:
        wanted = dict.fromkeys(Recipe.of(fit.design).variables)
    else:
        wanted = dict.fromkeys(name_list("variables", variables))
    if not wanted:
        raise ArgumentError("There is no predictor to change. For the overall mean, use avg_predictions().")
    return wanted


def _compared(sample: WeightedRows, changes: Changes, comparison: str) -> Floats:
    """(contrasts, L, G, width): the `comparison` of the mean predictions for each of the `changes`."""
    averager = sample.averager
    means = sample.means({changes.name: changes.values}, len(changes.values))
    if comparison != "difference":
        values = means if isinstance(averager.fit, BayesFit) else means[..., -1]
        if np.any(values <= 0) or (comparison == "lnor" and np.any(values >= 1)):
            bounds = "between 0 and 1" if comparison == "lnor" else "above 0"
            raise ArgumentError(f"comparison={comparison!r} needs predictions {bounds}. Use the difference.")
        if comparison == "lnor":
            means = through(averager, means, special.logit, lambda p: 1 / (p * (1 - p)))
        else:
            means = through(averager, means, np.log, np.reciprocal)
    differences = means[changes.higher] - means[changes.lower]
    return through(averager, differences, np.exp, np.exp) if comparison == "ratio" else differences


def _effects(
    sample: WeightedRows, wanted: Mapping[str, Any], comparison: str, are_slopes: bool, type: str | None
) -> Averages:
    design = sample.recipe.design
    labels = []
    vectors = []
    for name, given in wanted.items():
        changes = changes_of(design, name, given, sample)
        if are_slopes and not changes.is_discrete:
            if given is not None:
                raise ArgumentError(f"A slope takes no values for {name!r}. Use avg_comparisons(), or newdata=.")
            labels.append((name, "dY/dX"))
            vectors.append(sample.slopes(name)[None])
        else:
            labels += [(name, contrast) for contrast in changes.contrasts(_JOINS[comparison])]
            vectors.append(_compared(sample, changes, comparison))
    averages = _labelled(sample, pd.DataFrame(labels, columns=["term", "contrast"]), np.concatenate(vectors), type)
    return replace(averages, null=1.0) if comparison == "ratio" else averages


@generic
def avg_comparisons(
    fit: LikelihoodFit | BayesFit,
    variables: Names | Mapping[str, Any] = None,
    by: Names = None,
    *,
    comparison: str = "difference",
    newdata: Any = None,
    re_form: object = None,
    type: str | None = None,
    wts: Any = None,
    hypothesis: Any = None,
    conf_level: float = 0.95,
    df: float | None = None,
    vcov: str | None = None,
    cluster: Any = None,
    draws: int | None = None,
) -> AverageEffects:
    """How the mean prediction changes when a variable is changed in every row: its average marginal effect.

    variables: by default each predictor in turn. A factor's levels are compared with its first, and a covariate rises
        by 1. A dict gives other changes: two values, from and to; for a factor "pairwise" or "sequential"; for a
        covariate a step, "sd" or "2sd" around its mean, "iqr" or "minmax".
    comparison: of the two mean predictions: "difference", "ratio", "lnratio", or "lnor" for the log odds ratio.
    hypothesis: its contrasts are across `by`, and so test an interaction on the response's scale.

    The other arguments, and the result, are those of `avg_predictions`.

    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load_dataset("cbpp"), "binomial")
    >>> avg_comparisons(fit, "period")["estimate"].round(3).tolist()
    [-0.118, -0.128, -0.156]
    """
    comparison = choose("comparison", str(comparison).removesuffix("avg"), list(_JOINS))
    by = name_list("by", by)
    sample = WeightedRows.of(averager_for(fit, type, re_form, draws), newdata, by, wts)
    averages = _effects(sample, _wanted(fit, variables), comparison, False, type)
    return averages.compared(hypothesis, _last(averages.labels, len(by))).table(fit, conf_level, df, vcov, cluster)


@generic
def avg_slopes(
    fit: LikelihoodFit | BayesFit,
    variables: Names | Mapping[str, Any] = None,
    by: Names = None,
    *,
    newdata: Any = None,
    re_form: object = None,
    type: str | None = None,
    wts: Any = None,
    hypothesis: Any = None,
    conf_level: float = 0.95,
    df: float | None = None,
    vcov: str | None = None,
    cluster: Any = None,
    draws: int | None = None,
) -> AverageEffects:
    """Average marginal effects: the derivative of the prediction in each variable, averaged over the rows.

    Every term that changes with the variable counts, random slopes too; steps do not. A factor, or a variable of 0
    and 1, gets the differences of `avg_comparisons`. The arguments, and the result, are those of `avg_predictions`.

    >>> fit = lmer("distance ~ age * Sex + (1 | Subject)", load_dataset("Orthodont"))
    >>> avg_slopes(fit, "age", by="Sex")["estimate"].round(3).tolist()
    [0.784, 0.48]
    """
    by = name_list("by", by)
    sample = WeightedRows.of(averager_for(fit, type, re_form, draws), newdata, by, wts)
    averages = _effects(sample, _wanted(fit, variables), "difference", True, type)
    return averages.compared(hypothesis, _last(averages.labels, len(by))).table(fit, conf_level, df, vcov, cluster)
