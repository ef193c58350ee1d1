"""`nominal_test` and `scale_test`: whether each term shifts all thresholds of an ordinal model alike.

Both are likelihood-ratio tests against a wider model (Peterson and Harrell 1990, Applied Statistics 39, 205-217;
McCullagh 1980, JRSS B 42, 109-142, section 6). The random effects stay in both models.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.design.values import Factor, crossed
from lmerpy.errors import ArgumentError, FormulaError, as_list, suggestion
from lmerpy.families.cumulative import cumulative
from lmerpy.families.thresholds import VaryingThresholds
from lmerpy.inference.likelihood_ratio import chi_square_tail, likelihood_ratio
from lmerpy.models.generics import generic
from lmerpy.models.laplace_setup import laplace_problem
from lmerpy.models.ordinal import OrdinalFit
from lmerpy.models.refits import on_same_rows
from lmerpy.models.responses import for_family
from lmerpy.numerics.laplace_search import LaplaceLandscape
from lmerpy.text import Printed

# By Cochran's rule, a test is rough if more than this share of the cells expect fewer than so many rows.
_MOST_SPARSE = 0.2
_FEW_ROWS = 5


class _Wider(NamedTuple):
    """A model with `df` more parameters. Its `criterion` is NaN if it has no optimum, and the `note` says why."""

    df: float
    criterion: float
    note: str | None = None


def _terms_in_scope(fit: OrdinalFit, scope: str | Sequence[str] | None) -> dict[str, int]:
    labels = fit.design.predictors[0].fixed.terms.labels
    if not labels:
        raise ArgumentError("The model has no fixed terms to test. Add a predictor.")
    wanted = labels if scope is None else as_list(scope)
    for label in wanted:
        if label not in labels:
            raise ArgumentError(f"The model has no fixed term {label!r}. {suggestion(label, labels)}")
    return {label: labels.index(label) for label in wanted}


def _table(fit: OrdinalFit, what: str, wider: Mapping[str, _Wider]) -> Printed:
    own = fit.estimates.criterion[0]
    df = np.array([np.nan, *(model.df for model in wider.values())])
    criterion = np.array([own, *(model.criterion for model in wider.values())])
    statistic = np.append(np.nan, likelihood_ratio(own, criterion[1:]))
    table = {
        "Df": df,
        "logLik": -criterion / 2,
        "AIC": criterion + 2 * (fit.npar + np.nan_to_num(df)),
        "LRT": statistic,
        "Pr(>Chi)": chi_square_tail(statistic, df),
    }
    notes = [f"{label}: {model.note}" for label, model in wider.items() if model.note]
    heading = f"Tests of {what} effects\n\nformula: {fit.formula}"
    return Printed.of(pd.DataFrame(table, ["<none>", *wider]), heading, notes)


def _strata(fit: OrdinalFit, label: str, place: int) -> Iterator[tuple[str, Floats | int]]:
    """Each row's shares (k, n) in the sets of thresholds, or k alone if there would be too many.

    The cells of factors each have a set. A numeric column has one at each end of its range, with a line between them.
    """
    design = fit.design
    layout = design.predictors[0].fixed
    values = [design.values[node.text] for node in layout.terms.terms[place]]
    factors = [value for value in values if isinstance(value, Factor)]
    if len(factors) == len(values):
        cells, parts = crossed(factors)
        count = parts.shape[1]
        is_too_many = count * fit.thresholds.size > limits.CATEGORIES
        yield label, count if is_too_many else (cells == np.arange(count)[:, None]).astype(np.float64)
        return
    own = np.intersect1d(np.flatnonzero(layout.term_of_column == place), fit.basis.kept)
    for column in own:
        x = design.columns[column]
        share = (x - x.min()) / np.ptp(x)
        yield label if len(own) == 1 else layout.names[column], np.array([1 - share, share])


def _with_nominal_effect(fit: OrdinalFit, shares: Floats | int) -> _Wider:
    plain = fit.thresholds
    if isinstance(shares, int):
        return _Wider((shares - 1) * plain.size, np.nan, f"its {shares:,} cells would need too many thresholds.")
    df = (len(shares) - 1) * plain.size
    response = replace(fit.response, thresholds=VaryingThresholds(plain.kind, plain.labels, plain.scores, shares))
    solver = "iterative" if fit.basis.pattern.is_iterative else "cholesky"
    problem = laplace_problem(fit.design, fit.family, fit.nAGQ, response, solver=solver)
    start = np.hstack([fit.estimates.params, np.tile(fit.gaps, (1, len(shares) - 1))])
    landscape = LaplaceLandscape(problem, fit.y[None], fit.control)
    optimum = landscape.descend_from(np.zeros(1, dtype=np.intp), start, fit.solution.modes.linearisation)
    if not optimum.converged[0]:
        return _Wider(df, np.nan, "the model with its own thresholds did not converge.")
    solution = landscape.solution(np.zeros(1, dtype=np.intp), optimum.params)
    criterion = solution.value[0] + solution.cholesky.determinant_correction[0]
    weights = fit.prior_weights
    expected = np.outer(shares @ weights, np.bincount(plain.codes(fit.y), weights)) / weights.sum()
    is_sparse = plain.kind == "flexible" and np.mean(expected < _FEW_ROWS) > _MOST_SPARSE
    return _Wider(df, criterion, "many categories have few rows, so the p-value is rough." if is_sparse else None)


def _has_scale_effect(fit: OrdinalFit, place: int) -> bool:
    own, *further = (predictor.fixed.terms.terms for predictor in fit.design.predictors)
    return any(set(term) <= set(own[place]) for terms in further for term in terms)


@generic
def nominal_test(fit: OrdinalFit, scope: str | Sequence[str] | None = None) -> Printed:
    """A check of proportional odds: for each fixed term, or those in `scope`, whether it needs thresholds of its own.

    A small p-value says that the term's effect differs from one threshold to the next. A numeric term with several
    columns gets a test for each. In large samples, trivial differences are significant: see `plot_categories`.

    >>> fit = clm("rating ~ temp + contact", load_dataset("wine"))
    >>> nominal_test(fit).loc["contact", ["Df", "LRT"]].round(3).tolist()
    [3.0, 0.567]
    """
    if not fit.thresholds.size:
        raise ArgumentError("With two categories there is one threshold, so the odds are always proportional.")
    wider = {}
    for label, place in _terms_in_scope(fit, scope).items():
        if _has_scale_effect(fit, place):
            note = "its own thresholds would stand in for its scale effect. Test it without that."
            wider[label] = _Wider(np.nan, np.nan, note)
            continue
        wider |= {name: _with_nominal_effect(fit, shares) for name, shares in _strata(fit, label, place)}
    return _table(fit, "nominal", wider)


def _centred(fit: OrdinalFit, variable: str) -> str:
    """A covariate's origin does not change the likelihood, but a far one makes its optimum hard to find."""
    value = fit.design.values[variable]
    is_in_scale = any(variable in predictor.fixed.terms.variables for predictor in fit.design.predictors[1:])
    if is_in_scale or not isinstance(value, np.ndarray):
        return f"({variable})"
    return f"I(({variable}) - ({float(value.mean())!r}))"


def _with_scale_effect(fit: OrdinalFit, place: int) -> _Wider:
    term = fit.design.predictors[0].fixed.terms.terms[place]
    added = " * ".join(_centred(fit, node.text) for node in term)
    family = cumulative(**{**fit.family.arguments, "disp": f"{fit.family.formulas.get('disp', '~ 1')} + {added}"})
    widened = replace(fit, design=replace(fit.design, options=for_family(fit.design.options, family)))
    try:
        wider = fit.fit_design(on_same_rows(widened, fit.formula), family=family)
    except FormulaError:
        return _Wider(np.nan, np.nan, "it is constant, and so cannot change the scale.")
    df = wider.npar - fit.npar
    if not wider.estimates.converged[0]:
        return _Wider(df, np.nan, "the model with its scale effect did not converge.")
    return _Wider(df, wider.estimates.criterion[0], None if df else "the dispformula has it already.")


@generic
def scale_test(fit: OrdinalFit, scope: str | Sequence[str] | None = None) -> Printed:
    """For each fixed term, or those in `scope`, whether it changes the spread of the latent variable.

    That is one way for the odds not to be proportional, and `dispformula` allows for it. An interaction is added with
    its main effects.

    >>> fit = clm("rating ~ temp + contact", load_dataset("wine"))
    >>> scale_test(fit).loc["temp", ["Df", "LRT"]].round(3).tolist()
    [1.0, 0.105]
    """
    terms = _terms_in_scope(fit, scope)
    return _table(fit, "scale", {label: _with_scale_effect(fit, place) for label, place in terms.items()})
