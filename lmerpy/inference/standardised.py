"""`standardize_parameters`: coefficients in units of standard deviations, by the methods of R's parameters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.column_labels import columns_by_name
from lmerpy.design.design import Design
from lmerpy.design.values import Factor, Matrix, Value
from lmerpy.errors import ArgumentError, choose, flag, probability
from lmerpy.families.family import Family
from lmerpy.formula.algebra import term_text
from lmerpy.formula.model import updated
from lmerpy.formula.nodes import Chain, Literal, Name, Node
from lmerpy.inference.coefficient_summary import (
    AnyFit,
    CoefficientTable,
    coefficient_names,
    combination_summary,
    in_component,
)
from lmerpy.inference.expressions import scope_of, unwrapped
from lmerpy.inference.submodels import spans
from lmerpy.models import fit_notes
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.refits import on_same_rows
from lmerpy.numerics.conditioning import triangular_factor
from lmerpy.text import Printed


def _mean_and_sd(values: Floats, weights: Floats | None) -> tuple[float, float]:
    if not np.ptp(values):
        return float(values[0]), 0.0
    return float(np.average(values, weights=weights)), float(np.sqrt(np.cov(values, aweights=weights)))


def _has_units(fit: AnyFit) -> bool:
    """Whether the model's own formula predicts the response on its own scale, with no bound, so both can be scaled."""
    family = fit.family
    return family.link.name == "identity" and family.first_is_mean and family.support == Family.support


def _kept(fit: AnyFit) -> Ints:
    """The columns of X that have a coefficient."""
    return np.arange(len(fit.design.columns)) if isinstance(fit, BayesFit) else fit.basis.kept


def _is_product(node: Node, values: Mapping[str, Value]) -> bool:
    """Whether `node` multiplies predictors of the model or raises them to whole powers, as I(x^2) does."""
    node = unwrapped(node)
    if isinstance(node, Name):
        return node.text in values and isinstance(values[node.text], np.ndarray)
    if not isinstance(node, Chain):
        return False
    if node.operators == ("^",):
        base, power = node.operands
        is_whole = isinstance(power, Literal) and isinstance(power.value, float) and power.value.is_integer()
        return is_whole and _is_product(base, values)
    return set(node.operators) == {"*"} and all(_is_product(operand, values) for operand in node.operands)


def _standardised_design(design: Design, sds: float) -> Design:
    """With each numeric predictor centred and divided by so many SDs. Products are formed after that."""

    def standardised(column: Floats) -> Floats:
        mean, sd = _mean_and_sd(np.asarray(column, dtype=np.float64), design.weights)
        return (column - mean) / (sds * sd) if sd else column

    values: dict[str, Value] = {}
    for text, value in design.values.items():
        if isinstance(value, Matrix):
            values[text] = Matrix(np.array([standardised(column) for column in value.columns]), value.suffixes)
        else:
            values[text] = value if isinstance(value, Factor) else standardised(value)
    layouts = dict.fromkeys([design.fixed, *(term.layout for term in design.terms)])
    nodes = {text: node for layout in layouts for text, node in layout.terms.variables.items()}
    columns = {node.name: values[text] for text, node in nodes.items() if isinstance(node, Name)}
    for text, node in nodes.items():
        if not isinstance(node, Name) and _is_product(node, design.values):
            values[text] = scope_of(design, columns, design.n, {}).numeric(node)
    built = {term.layout: term.layout.build(values, design.n) for term in design.terms}
    fixed = design.fixed.recentred(values, design.n)
    terms = tuple(replace(term, columns=built[term.layout][term.part]) for term in design.terms)
    return replace(design, values=values, fixed=fixed, columns=fixed.build(values, design.n), terms=terms)


def _recoding(old: Design, new: Design) -> Floats:
    """(p, p): from the coefficients of the `old` columns to those that give the same predictors with the `new`."""
    blocks = []
    for predictor in old.predictors:
        X = old.columns[predictor.columns]
        recoded = new.columns[predictor.columns]
        if len(triangular_factor(recoded)[0]) < len(X) or not spans(recoded, X):
            raise ArgumentError(
                "These draws do not determine the standardised model, since its columns are aliased, or it lacks an "
                "intercept or a term below an interaction. Use method='basic', or sample again with scale(x)."
            )
        blocks.append(np.linalg.lstsq(recoded.T, X.T)[0])
    return linalg.block_diag(*blocks)


def _by_refitting(fit: AnyFit, sds: float) -> tuple[AnyFit, Floats, Floats]:
    """A fit, and L (p, p) and a shift (p,) that make the standardised coefficients of its own."""
    design = _standardised_design(fit.design, sds)
    if isinstance(fit, BayesFit):
        L = _recoding(fit.design, design)
    else:
        fit = fit_notes.announced(fit.fit_design(replace(design, response=fit.response_value)))
        L = np.eye(fit.basis.p)
    shift = np.zeros(len(L))
    if _has_units(fit):  # then moving and scaling the response does just that to the coefficients
        is_own = design.fixed.predictors[_kept(fit)] == 0
        X = design.columns[_kept(fit)[is_own]]
        if not spans(X, np.ones((1, design.n))):
            raise ArgumentError("A model with no intercept has no standardised form. Use method='basic'.")
        mean = np.average(fit.y - (0 if design.offset is None else design.offset), weights=design.weights)
        _, sd = _mean_and_sd(fit.y, design.weights)
        constant = np.eye(len(X))[0] if design.fixed.terms.intercept else np.linalg.lstsq(X.T, np.ones(design.n))[0]
        L[is_own] /= sd
        shift[is_own] = -constant * mean / sd
    return fit, L, shift


def _basic_scales(fit: AnyFit) -> Floats:
    design = fit.design
    kept = _kept(fit)
    scales = np.array([_mean_and_sd(design.columns[place], design.weights)[1] for place in kept])
    if _has_units(fit):
        scales[design.fixed.predictors[kept] == 0] /= _mean_and_sd(fit.y, design.weights)[1]
    return scales


def _scales_by_level(fit: AnyFit) -> Floats:
    """Hoffman (2015, Longitudinal Analysis, p. 342): each column against the response's SD at its own level."""
    design = fit.design
    if not isinstance(fit, LikelihoodFit) or fit.fitter != "lmer" or len(design.groupings) != 1:
        raise ArgumentError("method='pseudo' is for a fit by lmer() with one grouping. Use method='refit'.")
    (grouping,) = design.groupings.values()
    intercepts = updated(fit.formula, f". ~ 1 + (1 | {term_text(grouping.variables)})")
    empty = fit.fit_design(on_same_rows(fit, intercepts), REML=True)
    sd_between = np.linalg.norm(empty.estimates.roots[0])
    first_rows = np.unique(grouping.codes, return_index=True)[1]
    scales = []
    for column in design.columns[fit.basis.kept]:
        by_group = column[first_rows]
        if not np.ptp(column):
            scales.append(0.0)
        elif not np.allclose(by_group[grouping.codes], column, rtol=1e-12, atol=0):
            scales.append(_mean_and_sd(column, design.weights)[1] / empty.estimates.sigma[0])
        elif empty.singular_terms[0]:
            raise ArgumentError(f"The response does not vary between levels of {grouping.name}. Use method='refit'.")
        else:
            scales.append(by_group.std(ddof=1) / sd_between)
    return np.array(scales)


@generic
def standardize_parameters(
    fit: AnyFit,
    method: str = "refit",
    ci: float = 0.95,
    *,
    two_sd: bool = False,
    ddf: str | None = None,
    vcov: str | None = None,
    cluster: Any = None,
    component: str = "cond",
) -> Printed:
    """Standardised coefficients, `Std_Coefficient`, with their intervals from `CI_low` to `CI_high`.

    method: "refit" gives the model with each numeric predictor centred and scaled; factors stay as they are.
        "basic" multiplies each coefficient by the SD of its column of X, be that a factor's or a product.
        "pseudo" does so too, against the response's SD within or between groups, as the column varies.
    two_sd: for "refit", divide by two SDs, so that a slope compares with the effect of a binary factor.
    ci: the intervals' level.
    ddf, vcov, cluster, component: as in `summary` and `fixef`.

    The response is standardised only in a linear model. Draws are converted one by one, without sampling again.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> standardize_parameters(fit).loc["Days"].round(2).to_dict()
    {'Std_Coefficient': 0.54, 'CI': 0.95, 'CI_low': 0.37, 'CI_high': 0.7}
    """
    method = choose("method", method, ["refit", "basic", "pseudo"])
    level = probability("ci", ci)
    if fit.fitter == "nlmer":
        raise ArgumentError("The parameters of a curve have no standardised form. Scale its covariates with scale().")
    if flag("two_sd", two_sd) and method != "refit":
        raise ArgumentError("two_sd is for method='refit', which leaves factors as they are.")
    if method == "refit":
        fit, L, shift = _by_refitting(fit, 2 if two_sd else 1)
    else:
        L = np.diag(_basic_scales(fit) if method == "basic" else _scales_by_level(fit))
        shift = np.zeros(len(L))
    names = [fit.design.fixed.names[place] for place in _kept(fit)]
    places, shown = in_component(fit, names, component)
    found = combination_summary(fit, L[places], shift[places], level, ddf, vcov, cluster)
    found.index = pd.Index(shown, name="Parameter")
    table = {
        "Std_Coefficient": found["estimate"],
        "CI": level,
        "CI_low": found["conf.low"],
        "CI_high": found["conf.high"],
    }
    is_reported = np.isin([names[place] for place in places], coefficient_names(fit))  # not an ordinal intercept
    notes = [] if _has_units(fit) else ["The response is not standardised."]
    if two_sd:
        notes.append("Predictors are in units of two SDs.")
    result = CoefficientTable(pd.DataFrame(table)[is_reported])
    result.heading = f"Standardization method: {method}"
    result.notes = (*notes, *found.attrs.get("notes", ()))
    columns = columns_by_name(fit.design)
    result.multiplied = {own: columns[names[place]] for place, own in zip(places, shown, strict=True)}
    return result
