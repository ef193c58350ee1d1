"""What is checked before a model is fitted, and the design as the numerics take it."""

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.design.conversion_advice import conversion_advice
from lmerpy.design.design import Design
from lmerpy.design.operands import NotNumericError, numbers
from lmerpy.design.values import Factor
from lmerpy.errors import (
    ArgumentError,
    DataError,
    FormulaError,
    LimitError,
    listing,
)
from lmerpy.models.control import FitControl
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.parameters import structure_of
from lmerpy.numerics.conditioning import Basis, TermColumns


def check_bars(design: Design, mixed: str, plain: str, wanted: bool) -> None:
    if wanted and not design.terms:
        raise FormulaError(f"The formula has no random effects. Add a term such as (1 | g), or use {plain}().")
    if design.terms and not wanted:
        raise FormulaError(f"{plain}() takes no random effects such as {design.terms[0].text}. Use {mixed}().")


def check_levels(design: Design, control: FitControl, has_sigma: bool) -> None:
    """A term needs two groups and, beside a residual variance, fewer effects than there are rows."""
    for term in design.terms:
        name = term.grouping.name
        levels = term.grouping.size
        n = design.n
        if levels < 2:
            raise DataError(
                f"{term.text} needs at least 2 groups, but {name} has 1 level ({listing(term.grouping.levels)}) "
                f"in the {n:,} rows used. Remove the term."
            )
        if has_sigma and levels >= n and control.check_nobs_vs_nlev == "stop":
            raise DataError(
                f"{name} has {levels:,} levels for {n:,} rows, so {term.text} cannot be told from the residual. "
                + (_after_gaps(design) or "Remove the term, or use rows that are not yet averaged.")
            )
        effects = levels * len(term.columns)
        most_effects = n - 1 if has_sigma else n
        too_many = term.bar.structure == "us" and effects > most_effects and levels < n
        if too_many and control.check_nobs_vs_nRE == "stop":
            raise DataError(
                f"{term.text} has {effects:,} random effects for {n:,} rows, so its variances cannot be identified. "
                "Remove a slope, or pass control=lmerControl(check_nobs_vs_nRE='ignore')."
            )


def _after_gaps(design: Design) -> str | None:
    """Advice for when missing values have taken half of the rows or more."""
    lost = len(design.rows.incomplete)
    if lost < design.n:
        return None
    return (
        f"The other {lost:,} rows have missing values. If a label stands only in its group's first row, as in merged "
        "cells, fill that column down with ffill()."
    )


def numeric_response(design: Design) -> Floats:
    assert design.formula.response is not None
    name = design.formula.response.text
    try:
        return np.array(numbers(design.response))
    except NotNumericError:
        if isinstance(design.response, Factor):
            advice = conversion_advice(name, design.response)
            if design.response.ordered:
                advice += " If it is a rating or a grade, clmm() or clm() fits its ordered categories as they are."
            raise DataError(f"The response must be numeric. {advice}") from None
        raise DataError(
            f"The response {name} has several columns. Use glmer() with the binomial family for counts of "
            "successes and failures, or refit_many() for many responses."
        ) from None


def check_variation(design: Design, y: Floats) -> None:
    if y.min() == y.max():
        raise DataError(
            f"The response {design.formula.response and design.formula.response.text} is constant: "
            f"it is {y[0]:g} in all {len(y):,} rows used. Check the column and the subset."
        )


def conditioned(
    design: Design, root_weights: Floats | None = None, units: Floats | None = None, solver: str | None = None
) -> Basis:
    """The design as the numerics take it. Without the `units` of its predictors, all columns feed one."""
    factors = list(design.groupings)
    structures = [structure_of(term) for term in design.terms]
    size = sum(structure.size for structure in structures)
    if size > limits.COVARIANCE_PARAMETERS:
        raise LimitError(
            f"The random effects have {size:,} covariance parameters; the limit is {limits.COVARIANCE_PARAMETERS:,}. "
            "Use cs(), ar1() or diag() around the widest term."
        )
    terms = []
    for term, structure in zip(design.terms, structures, strict=True):
        grouping = term.grouping
        fed = np.zeros(len(term.columns), dtype=np.intp) if units is None else term.predictors
        terms.append(
            TermColumns(factors.index(grouping.name), grouping.codes, grouping.size, term.columns, structure, fed)
        )
    if units is None:
        return Basis(
            design.columns, np.zeros(len(design.columns), dtype=np.intp), terms, root_weights, np.ones(1), solver
        )
    return Basis(design.columns, design.fixed.predictors, terms, root_weights, units, solver)


def check_mean_has_one_predictor(fit: LikelihoodFit, tool: str, instead: str = "") -> None:
    family = fit.family
    if fit.design.formula.curve:
        raise ArgumentError(
            f"{tool} has no meaning for a nonlinear mean. See VarCorr() and ranova() for what the groups explain, "
            "and influence(fit, groups) for what each does to the estimates."
        )
    if not (len(family.predicted) == 1 and family.first_is_mean):
        problem = f"{tool} needs a family whose one formula predicts the mean, which {family!r} is not."
        raise ArgumentError(f"{problem} {instead}".rstrip())
