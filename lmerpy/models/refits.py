"""The same model again, with another formula, other arguments or another response."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design.build import all_variables, build_design
from lmerpy.design.design import OPTION_NAMES, Design, Recorded
from lmerpy.design.evaluate import Scope
from lmerpy.design.rows import check_finite, refuse_rows
from lmerpy.design.table import Table, shape_of
from lmerpy.design.values import Factor, Matrix, Value, is_missing
from lmerpy.design.variables import columns_of
from lmerpy.errors import ArgumentError, callers_name_for, counted, flag, suggestion
from lmerpy.families.family import Family
from lmerpy.families.further import FORMULA_ARGUMENTS, changed_family
from lmerpy.families.lookup import as_family
from lmerpy.formula.model import updated
from lmerpy.models import fit_notes
from lmerpy.models.correlated import fit_with_residuals, updated_residuals
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit, fit_generalised
from lmerpy.models.generics import generic
from lmerpy.models.linear import LinearFit
from lmerpy.models.responses import for_family

SameFit = TypeVar("SameFit", bound=LikelihoodFit)

_ROUNDING = 1e-12  # counts come back from proportions with this relative error


@generic
def update(fit: SameFit, formula: str | None = None, data: Any = None, **changes: Any) -> SameFit:
    """Fit again with a changed formula, in which '.' is the old side, other data or other arguments.

    changes: any arguments of the function that made the fit. The old fit stays as it is.

    A response that was given to `refit` is kept. Removing a term that the model does not have is an error.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> update(fit, ". ~ . - Days", REML=False).formula
    'Reaction ~ (Days | Subject)'
    """
    if fit.design.formula.curve and "family" in changes:
        raise ArgumentError("A nonlinear model has normal errors, and takes no family. Transform the response instead.")
    family = updated_family(fit, formula, changes)
    if family is not None and "family" not in fit.arguments:  # a linear model becomes a generalised one
        generalised = {name: changes.pop(name) for name in ("family", "nAGQ") if name in changes}
        design, changes = updated_design(fit, formula, data, changes, family)
        if flag("REML", changes.pop("REML", False)):
            raise ArgumentError("A model with a family is fitted by maximum likelihood. Leave out REML, or family.")
        changes.setdefault("control", fit.control)
        plain = fit_generalised(design, **generalised, **changes)
        return _announced(fit, plain)
    design, changes = updated_design(fit, formula, data, changes, family)
    if fit.fitter == "lm":
        changes.setdefault("REML", True)  # lmer's default, should the formula gain a bar
    if design.residuals is not None:
        return _announced(fit, fit_with_residuals(design, **(fit.arguments | changes)))
    return _announced(fit, fit.fit_design(design, **changes))


def updated_family(fit: Fit, formula: str | None, changes: dict[str, Any]) -> Family | None:
    """The new family, if `changes` has one or has a formula for it. It then stands in `changes` for all those."""
    old = fit.arguments.get("family")
    if "family" in changes or (old is not None and changes.keys() & FORMULA_ARGUMENTS):
        new = as_family(changes["family"]) if "family" in changes else None
        source = fit.formula if formula is None else updated(fit.formula, formula)
        changes["family"] = changed_family(as_family(old or "gaussian"), new, source, changes)
    return changes.get("family")


def _announced(old: SameFit, new: LikelihoodFit) -> SameFit:
    """Type checkers take the new fit for the old one's class, which it has unless the family changed."""
    return cast(SameFit, fit_notes.announced(old.like_self(new)))


def updated_design(
    fit: Fit, formula: str | None, data: Any, changes: dict[str, Any], family: Family | None
) -> tuple[Design, dict[str, Any]]:
    """The design that `update` fits, for any new `family`, and those `changes` that concern the fitter."""
    design = fit.design
    residuals = design.options.residuals
    if isinstance(fit, LinearFit):
        residuals = updated_residuals(fit, changes)
        if residuals is not None and family is not None:
            raise ArgumentError("A family cannot take over this fit's model of the residuals. Call glmer() or glm().")
    known = [*OPTION_NAMES, *fit.arguments]
    for name in changes:
        if name not in known:
            raise ArgumentError(f"{fit.fitter}() has no argument {name!r}. {suggestion(name, known)}")
    for name in ("weights", "offset", "subset"):
        if data is not None and name not in changes and not isinstance(getattr(design.options, name), str | None):
            raise ArgumentError(f"{name} was given as an array for the old data. Pass {name}= again, or {name}=None.")
    options = replace(design.options, residuals=residuals)
    if data is not None:
        options = replace(options, recorded=Recorded())
    elif "contrasts" in changes:
        options = replace(options, recorded=replace(options.recorded, plain=frozenset()))
    options = replace(options, **{name: changes.pop(name) for name in OPTION_NAMES if name in changes})
    if family is not None:
        options = for_family(options, family, is_bayesian=not isinstance(fit, LikelihoodFit))
    table = design.table if data is None else Table(data, callers_name_for(data))
    source = fit.formula if formula is None else updated(fit.formula, formula)
    table.check_update(design, all_variables(source, table, options), options)
    new_design = build_design(source, table, options, inherited=design)
    if isinstance(fit, LikelihoodFit) and has_new_response(fit):
        new_design = _with_new_response(fit, new_design, has_new_data=data is not None)
    return new_design, changes


def has_new_response(fit: LikelihoodFit) -> bool:
    """Whether the fit is to another response than the one in its data, as after `refit`."""
    design = fit.design
    if design.formula.response is None:
        return False
    scope = Scope(design.table, design.options.functions)
    in_data = _as_numbers(scope.variable(design.formula.response)[design.rows.used])
    fitted_to = _as_numbers(fit.response_value)
    return in_data.shape != fitted_to.shape or not np.allclose(in_data, fitted_to, rtol=_ROUNDING, atol=0)


def _as_numbers(response: Value) -> Floats:
    """(columns, n). A factor's levels count from 0."""
    if isinstance(response, Matrix):
        return response.columns
    if isinstance(response, Factor):
        factor = response if len(response.levels) == 2 else response.without_unused_levels()
        return factor.codes[None].astype(np.float64)
    return response[None]


def _with_new_response(fit: LikelihoodFit, design: Design, has_new_data: bool) -> Design:
    """An updated `design` with the response that `fit` was refitted to, unless its formula names another."""
    old = fit.design.formula.response
    new = design.formula.response
    assert old is not None
    assert new is not None
    if new != old and not set(columns_of(old, fit.design.table)) & set(columns_of(new, design.table)):
        return design
    problem = f"This fit's response was given to refit() and is not the {old.text} in its data, so update() cannot"
    remedy = "Put the new response in a column and fit that, or update the original fit."
    if has_new_data:
        raise ArgumentError(f"{problem} take other data. {remedy}")
    if new != old:
        raise ArgumentError(f"{problem} make {new.text} of it. {remedy}")
    numbers = np.full((len(_as_numbers(fit.response_value)), len(design.table)), np.nan)
    if fit.trials is not None and isinstance(design.response, Matrix):
        has_no_trials = ~design.response.columns.any(axis=0)
        numbers[:, design.positions[has_no_trials]] = 0
        if fit.design.options.weights is None:  # so it was the new response that had no trials there
            numbers[:, fit.design.rows.weightless] = 0
    numbers[:, fit.design.positions] = _as_numbers(fit.response_value)
    numbers = numbers[:, design.rows.used]
    lacking = int(np.isnan(numbers[0]).sum())
    if lacking:
        raise ArgumentError(f"{problem} add {counted(lacking, 'row')} that the fit left out. {remedy}")
    if len(numbers) > 1:
        return replace(design, response=Matrix.numbered(numbers))
    if isinstance(fit.response_value, Factor):
        return replace(design, response=fit.response_value[np.searchsorted(fit.design.positions, design.positions)])
    labelled = fit.design.response if isinstance(fit.design.response, Factor) else design.response
    if isinstance(labelled, Factor) and len(labelled.levels) == 2 and np.isin(numbers, (0, 1)).all():
        return replace(design, response=replace(labelled, codes=numbers[0].astype(np.intp)))  # 1 keeps its label
    return replace(design, response=numbers[0])


def on_same_rows(fit: LikelihoodFit, formula: str) -> Design:
    """The design of another right-hand side for the fit's own rows and response."""
    options = replace(fit.design.options, subset=fit.design.rows)
    table = fit.design.table
    table.check_update(fit.design, all_variables(formula, table, options), options)
    design = build_design(formula, table, options, inherited=fit.design)
    return replace(design, response=fit.response_value)


@generic
def refit(fit: SameFit, newresp: Any = None) -> SameFit:
    """Fit the same design to a new response: one value for each row used, or for each row of the data.

    newresp: a vector, or two columns of successes and failures. By default, the fit's own response.

    >>> fit = lmer("Yield ~ (1 | Batch)", load_dataset("Dyestuff"))
    >>> round(sigma(refit(fit, 2 * getME(fit, "y"))) / sigma(fit), 6)
    2.0
    """
    response = fit.response_value if newresp is None else response_on_rows(fit.design, newresp, "newresp")
    return _announced(fit, fit.fit_design(replace(fit.design, response=response)))


def response_on_rows(design: Design, given: Any, name: str) -> Value:
    """A response for the design's n rows, from values for those rows or for all of the data's."""
    if not shape_of(given, name):
        raise ArgumentError(f"{name} must hold a value for each row. For another column, use update(fit, 'z ~ .').")
    table, rows = design.lined_up_with(len(given))
    value: Value
    if np.ndim(given) == 2 and np.shape(given)[1] > 1:
        value = Matrix.numbered(table.per_row_matrix(given, name))
    else:
        value = table.per_row(given, name)
    used = np.zeros(len(table), dtype=bool)
    used[rows] = True
    refuse_rows(table, is_missing(value) & used, f"{name} is missing", "Fit the model to the complete rows instead.")
    check_finite(table, name, value, used)
    return value[rows]


def _fitted_again(fit: LikelihoodFit, **changes: Any) -> LikelihoodFit:
    """To the same response, with some of the fitter's arguments changed."""
    return fit.fit_design(replace(fit.design, response=fit.response_value), **changes)


def by_maximum_likelihood(fit: LikelihoodFit) -> LikelihoodFit:
    return _fitted_again(fit, REML=False) if fit.reml else fit


def on_one_approximation(fits: Sequence[LikelihoodFit]) -> tuple[list[LikelihoodFit], list[str]]:
    """The fits, refitted where some take the exact curvature and others its expectation, and a line that says so."""
    approximate = [
        fit
        for fit in fits
        if isinstance(fit, GeneralisedFit) and fit.design.terms and not fit.family.has_canonical_link
    ]
    if len({fit.problem.density.expected for fit in approximate}) < 2:
        return list(fits), []
    could_all = all(fit.family.has_expected_information for fit in approximate)
    expected = could_all and any(fit.has_fallen_back for fit in approximate)
    alike = list(fits)
    for fit in approximate:
        if fit.problem.density.expected != expected:
            alike[alike.index(fit)] = _fitted_again(fit, expected=expected)
    kind = "expected information" if expected else "exact curvature"
    return alike, [f"refitting model(s) with the {kind}, so that all have the same Laplace approximation"]


@generic
def refitML(fit: SameFit) -> SameFit:
    """The same model fitted by maximum likelihood; a fit that is not by REML is returned as it is.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> round(logLik(refitML(fit)), 2)
    -875.97
    """
    return _announced(fit, by_maximum_likelihood(fit)) if fit.reml else fit
