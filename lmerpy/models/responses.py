"""A generalised model's response, in the forms that R takes, as numbers that its family accepts."""

from dataclasses import dataclass, replace

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.design.design import Design, Further, Options
from lmerpy.design.rows import Rows, refuse_rows
from lmerpy.design.text_checks import check_labels
from lmerpy.design.values import Factor, Matrix
from lmerpy.errors import ArgumentError, DataError, listing
from lmerpy.families.advice import other_family
from lmerpy.families.classical import is_whole
from lmerpy.families.cumulative import cumulative
from lmerpy.families.density import Density
from lmerpy.families.family import Family
from lmerpy.families.thresholds import CategoryThresholds
from lmerpy.models import checks
from lmerpy.models.categories import check_formulas, read_categories, scores_among


@dataclass(frozen=True, eq=False)
class Response:
    y: Floats  # (n,); for the binomial family, a proportion
    weights: Floats  # (n,): the design's, times the trials of cbind()
    trials: Floats | None = None  # from cbind()
    success: str | None = None  # the label that counts as 1
    thresholds: CategoryThresholds | None = None  # of an ordinal response
    covariates: Floats | None = None  # (C, n), of a nonlinear mean

    def __getitem__(self, rows: slice | Ints) -> "Response":
        trials = None if self.trials is None else self.trials[rows]
        covariates = None if self.covariates is None else self.covariates[:, rows]
        return replace(self, y=self.y[rows], weights=self.weights[rows], trials=trials, covariates=covariates)

    def settled(self, family: Family) -> Family:
        """The family, with this response's categories if it has any."""
        if self.thresholds is None:
            return family
        assert isinstance(family, cumulative)
        return family.with_thresholds(self.thresholds)

    def sizes(self, family: Family) -> Floats:
        """(n,): each row's trials or precision."""
        if family.weights_are == "rows":
            return np.ones(len(self.y))
        return self.weights if self.trials is None else self.trials

    def density(self, family: Family, active: int = 1, expected: bool = False) -> Density:
        sizes = self.sizes(family)
        return Density(family, sizes, self.weights / sizes, active, expected, self.covariates)


def for_family(options: Options, family: Family, is_bayesian: bool = False) -> Options:
    """With the formulas of the family's further predictors."""
    if family.rates and not is_bayesian:
        name, bar = next(iter(family.rates.items()))
        raise ArgumentError(
            f"Rates from beta() need stan_glmer(). For maximum likelihood, give their logits normal effects: "
            f"{name}='~ ({bar})'."
        )
    formulas = family.formulas | {name: f"~ ({bar})" for name, bar in family.rates.items()}
    further = tuple(
        Further(name, formulas[name], name in family.rates, name in family.relative) for name in family.predicted[1:]
    )
    options = replace(options, parameters=family.curve.parameters if family.curve else None)
    return replace(options, further=further if further or (is_bayesian and not family.is_classical) else None)


def read_response(design: Design, family: Family, is_vetted: bool = False) -> tuple[Design, Response]:
    """The response, checked against the family's range, and the design without rows of zero trials.

    is_vetted: the model is fitted already, so it keeps its categories, and its labels are not checked again.
    """
    assert design.formula.response is not None
    name = design.formula.response.text
    value = design.response
    weights = design.prior_weights
    if family.has_trials and isinstance(value, Matrix):
        return _read_counts(design, name, value, weights)
    if family.has_trials and isinstance(value, Factor):
        return design, _read_labels(name, value, weights, is_vetted)
    if isinstance(family, cumulative):
        return design, _read_ordinal(design, name, family, weights, is_vetted)
    y = checks.numeric_response(design)
    is_bad = ~family.accepts(y, weights)
    if is_bad.any():
        fault = f"{name} is outside the {family.name} family's range"
        _refuse(design, is_bad, fault, family.support, other_family(family, y, is_bad))
    return design, Response(y, weights, covariates=design.covariates if family.curve else None)


def _refuse(design: Design, bad: np.ndarray, fault: str, support: str, advice: str = "") -> None:
    in_table = np.zeros(len(design.table), dtype=bool)
    in_table[design.positions[bad]] = True
    refuse_rows(design.table, in_table, fault, f"It must be {support}. {advice}".strip())


def _read_ordinal(design: Design, name: str, family: cumulative, weights: Floats, is_vetted: bool) -> Response:
    if not is_vetted or family.thresholds is None:
        check_formulas(design)
        y, thresholds = read_categories(design, family.threshold)
        return Response(y, weights, thresholds=thresholds)
    y = scores_among(design, family.thresholds)
    _refuse(design, np.isnan(y), f"{name} has a new category", f"one of {listing(family.thresholds.labels, 12)}")
    return Response(y, weights, thresholds=family.thresholds)


def _read_counts(design: Design, name: str, value: Matrix, weights: Floats) -> tuple[Design, Response]:
    counts = value.columns
    if len(counts) != 2:
        raise DataError(f"{name} has {len(counts)} columns. Write cbind(successes, failures).")
    is_average = is_whole(counts * weights) & is_whole(weights) & is_whole(counts.sum(axis=0))  # of the rows counted
    bad = np.any((counts < 0) | ~(is_whole(counts) | is_average), axis=0)
    _refuse(design, bad, f"{name} is negative or fractional", "two counts, of successes and of failures")
    counts, trials = np.where(is_whole(counts), np.round(counts), counts), np.round(counts.sum(axis=0))
    if not trials.any():
        raise DataError(f"{name} has no trials in any of the {design.n:,} rows. Check its columns.")
    if not trials.all():
        used = np.flatnonzero(trials)
        old = design.rows
        rows = Rows(design.positions[used], old.incomplete, np.union1d(old.weightless, design.positions[trials == 0]))
        design = replace(design.take(used), rows=rows, options=design.options)
        counts = counts[:, used]
        trials = trials[used]
        weights = weights[used]
    return design, Response(counts[0] / trials, weights * trials, trials)


def _read_labels(name: str, value: Factor, weights: Floats, is_vetted: bool) -> Response:
    factor = value if len(value.levels) == 2 else value.without_unused_levels()
    if len(factor.levels) != 2:
        raise DataError(
            f"A binomial response has 2 levels, but {name} has {len(factor.levels):,}: {listing(factor.labels)}. "
            f"Merge or recode them, or name the success, as in I({name} == {factor.labels[-1]!r})."
        )
    if not is_vetted:
        check_labels(name, factor)
    return Response(factor.codes.astype(np.float64), weights, success=factor.labels[1])
