"""Models that lack one term of a fit and are nested in it, and the hypotheses that they stand for."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from lmerpy.arrays import Floats
from lmerpy.design.columns import Coded, Layout, lay_out
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.predictors import Stack, qualified
from lmerpy.design.values import Factor, Value
from lmerpy.errors import ArgumentError
from lmerpy.formula.algebra import TermList
from lmerpy.formula.nodes import Name
from lmerpy.models.fit import LikelihoodFit
from lmerpy.numerics.conditioning import triangular_factor

_ROUNDING = 1e-12  # the weight of a coefficient in a hypothesis, relative to the largest


def outermost_terms(terms: TermList) -> list[int]:
    """The places of the terms that no interaction contains."""
    members = [set(term) for term in terms.terms]
    return [place for place, own in enumerate(members) if not any(own < other for other in members)]


def treatment_layout(terms: TermList, values: Mapping[str, Value]) -> Layout:
    """The terms with every factor coded against its first level."""
    factors = {name: value for name, value in values.items() if isinstance(value, Factor)}
    plain = {name: replace(factor, ordered=False, contrast=None) for name, factor in factors.items()}
    return lay_out(terms, {**values, **plain}, {})


def spans(outer: Floats, inner: Floats) -> bool:
    """Whether the columns `inner` (k, n) are all combinations of the columns `outer` (p, n)."""
    independent = triangular_factor(np.vstack([outer, inner]))[0]
    return bool(np.all(independent < len(outer)))


def _has_contrasts(layout: Layout) -> list[list[bool]]:
    return [[variable.contrast is not None for variable in term] for term in layout.coded]


def _contrasts_of(layout: Layout) -> dict[str, pd.DataFrame]:
    return {
        coded.variable: pd.DataFrame(coded.contrast.matrix, columns=list(coded.suffixes))
        for term in layout.coded
        for coded in term
        if coded.contrast is not None
    }


def _without_term(design: Design, layout: Layout, columns: Floats, place: int) -> tuple[Layout, Floats, bool]:
    """The layout and columns (k, n) without one term, and whether the other terms were coded anew.

    R's rules can give the others more columns: `0 + a + b` less `a` has one for every level of `b`.
    Where those would lie outside the model, the others keep their columns.
    """
    terms = layout.terms
    rest = replace(terms, terms=terms.terms[:place] + terms.terms[place + 1 :])
    stays = layout.term_of_column != place
    at = layout.place_in_coded(place)
    names = tuple(name for name, kept in zip(layout.names, stays, strict=True) if kept)
    trimmed = replace(layout, terms=rest, coded=layout.coded[:at] + layout.coded[at + 1 :], names=names)
    if _has_contrasts(treatment_layout(rest, design.values)) != _has_contrasts(trimmed):
        recoded = lay_out(rest, design.values, _contrasts_of(layout))
        recoded_columns = recoded.build(design.values, design.n)
        if spans(columns, recoded_columns):
            return recoded, recoded_columns, True
    return trimmed, columns[stays], False


def _with_part(design: Design, whole: Layout, predictor: int, part: Layout) -> Layout:
    """`whole`, with `part` in the place of what feeds one predictor."""
    if not isinstance(whole, Stack):
        return part
    parts = [(owner, part if owner == predictor else old) for owner, old in zip(whole.fed, whole.parts, strict=True)]
    return Stack.of(parts, design.options.further or (), design.options.parameters)


def _with_fixed_part(fit: LikelihoodFit, predictor: int, layout: Layout, columns: Floats) -> Design:
    """The fit's design and response with other columns (k, n) for one predictor. Rows and random effects stay."""
    design = fit.design
    own = design.predictors[predictor].columns
    return replace(
        design,
        formula=replace(design.formula, fixed=layout.terms) if predictor == 0 else design.formula,
        fixed=_with_part(design, design.fixed, predictor, layout),
        columns=np.vstack([design.columns[: own.start], columns, design.columns[own.stop :]]),
        response=fit.response_value,
    )


def _without_fixed(design: Design, predictor: int, place: int) -> tuple[Layout, Floats, bool]:
    own = design.predictors[predictor]
    return _without_term(design, own.fixed, design.columns[own.columns], place)


def without_fixed_term(fit: LikelihoodFit, place: int, predictor: int = 0) -> Design:
    """The fit's design and response without one fixed term."""
    layout, columns, _ = _without_fixed(fit.design, predictor, place)
    return _with_fixed_part(fit, predictor, layout, columns)


def without_columns_of(fit: LikelihoodFit, places: Collection[int], predictor: int) -> Design:
    """The fit's design and response without several terms. The others keep their columns."""
    own = fit.design.predictors[predictor]
    columns = fit.design.columns[own.columns][~np.isin(own.fixed.term_of_column, list(places))]
    return _with_fixed_part(fit, predictor, _nameless_layout(own.fixed.terms.intercept, len(columns)), columns)


def under_hypothesis(fit: LikelihoodFit, L: Floats) -> Design:
    """The fit's design and response with L beta = 0, for rows L (m, p) that concern one linear predictor.

    The columns that L involves give way to those combinations of them that it leaves free.
    """
    X = fit.design.columns[fit.basis.kept]
    weights = np.abs(L) / np.linalg.norm(X, axis=1)
    is_involved = np.any(weights > _ROUNDING * weights.max(axis=1, keepdims=True), axis=0)
    predictors = set(fit.basis.predictors[is_involved].tolist())
    if len(predictors) != 1:
        raise ArgumentError("The hypothesis must concern the coefficients of one formula. Use contest() for others.")
    predictor = predictors.pop()
    sizes = np.linalg.norm(X[is_involved], axis=1)  # so that the columns' units do not matter
    rows = L[:, is_involved] / sizes
    free = linalg.null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True)).T / sizes
    stays = (fit.basis.predictors == predictor) & ~is_involved
    columns = np.vstack([X[stays], free @ X[is_involved]])
    old = fit.design.predictors[predictor]
    has_intercept = old.fixed.terms.intercept and bool(stays[fit.basis.columns_of[predictor].start])
    return _with_fixed_part(fit, predictor, _nameless_layout(has_intercept, len(columns)), columns)


def _nameless_layout(has_intercept: bool, width: int) -> Layout:
    """For columns that no formula gives: any intercept, and one term with all the others."""
    suffixes = tuple(str(place) for place in range(1 if has_intercept else 0, width))
    terms = TermList(has_intercept, ((Name("column"),),))
    coded = (Coded("column", suffixes),)
    names = tuple(f"column{suffix}" for suffix in suffixes)
    return Layout(terms, ((), coded), ("(Intercept)", *names)) if has_intercept else Layout(terms, (coded,), names)


def removal_hypothesis(fit: LikelihoodFit, place: int, predictor: int = 0) -> Floats:
    """Rows L (m, p), such that L beta = 0 is the model without one fixed term. There are none if it is the same."""
    design = fit.design
    own = design.predictors[predictor]
    _, columns, is_recoded = _without_fixed(design, predictor, place)
    if fit.basis.p == len(design.columns) and not is_recoded:
        return np.eye(fit.basis.p)[own.columns][own.fixed.term_of_column == place]
    return restriction_to(fit, independent_columns(fit, columns), predictor)


def independent_columns(fit: LikelihoodFit, columns: Floats) -> Floats:
    """Those of the columns (k, n) that a fit of them would keep."""
    return columns[triangular_factor(fit.basis.weighted(columns))[0]] if len(columns) else columns


def restriction_to(fit: LikelihoodFit, columns: Floats, predictor: int = 0) -> Floats:
    """Orthonormal rows L (m, p), such that L beta = 0 confines a predictor to independent `columns` (k, n) in its X."""
    basis = fit.basis
    own = basis.columns_of[predictor]
    coordinates = basis.X[own] @ basis.weighted(columns).T
    complement = np.linalg.qr(coordinates, mode="complete")[0][:, len(columns) :]
    rows = np.linalg.qr(np.linalg.solve(basis.to_coefficients[own, own].T, complement))[0].T
    return np.pad(rows, ((0, 0), (own.start, basis.p - own.stop)))


def without_random_terms(design: Design, reduce: bool) -> Iterator[tuple[str, Design]]:
    """Each design whose random effects are one step simpler, with a label, in the formula's order."""

    def place_in_formula(place: int) -> tuple[int, int, int]:
        term = design.terms[place]
        return design.formula.bars.index(term.bar), term.bar.groupings.index(term.grouping.variables), term.part.start

    places = list(range(len(design.terms)))
    if not isinstance(design.fixed, Stack):  # whose terms are in the order of writing
        places.sort(key=place_in_formula)
    for place in places:
        for label, instead in _reductions(design, design.terms[place], reduce):
            yield label, replace(design, terms=(*design.terms[:place], *instead, *design.terms[place + 1 :]))


def _reductions(design: Design, term: RandomTerm, reduce: bool) -> Iterator[tuple[str, list[RandomTerm]]]:
    """Each way to simplify `term` by one step, with what takes its place."""
    effects = term.bar.effects
    # A part of diag(), cs() or ar1() need not be a special case of the whole, so those go whole.
    if not reduce or term.bar.structure != "us" or term.names == ("(Intercept)",):
        yield term.text, []
    elif isinstance(term.layout, Stack) and not term.bar.split:
        yield from _stacked_reductions(design, term, term.layout)
    elif term.bar.split:
        yield f"{term.names[0]} in {term.text}", []
    else:
        for place in outermost_terms(effects):
            yield f"{effects.labels[place]} in {term.text}", _without_slope(design, term, place)


def _stacked_reductions(design: Design, term: RandomTerm, stack: Stack) -> Iterator[tuple[str, list[RandomTerm]]]:
    """For each predictor that the term feeds: without each slope, or without a lone intercept."""
    further = design.options.further or ()
    parameters = design.options.parameters
    for index, (owner, part) in enumerate(zip(stack.fed, stack.parts, strict=True)):
        simpler: dict[str, Layout | None] = {}
        for place in outermost_terms(part.terms):
            smaller = _without_term(design, part, part.build(design.values, design.n), place)[0]
            simpler[part.terms.labels[place]] = smaller if smaller.names else None
        for label, instead in (simpler or {"(Intercept)": None}).items():
            parts = [*stack.parts[:index], instead, *stack.parts[index + 1 :]]
            left = [(fed, layout) for fed, layout in zip(stack.fed, parts, strict=True) if layout is not None]
            if not left:
                yield term.text, []
                continue
            layout = Stack.of(left, further, parameters)
            reduced = replace(term, layout=layout, part=slice(None), columns=layout.build(design.values, design.n))
            yield f"{qualified(label, owner, further, parameters)} in {term.text}", [reduced]


def _without_slope(design: Design, term: RandomTerm, place: int) -> list[RandomTerm]:
    layout, columns, _ = _without_term(design, term.layout, term.columns, place)
    if not len(columns):
        # (0 + f | g) holds an intercept, which stays unless another term has it. (0 + x | g) holds none.
        layout = lay_out(replace(layout.terms, intercept=True), design.values, {})
        columns = layout.build(design.values, design.n)
        siblings = [other for other in design.terms if other.grouping is term.grouping]
        if any("(Intercept)" in other.names for other in siblings) or not spans(term.columns, columns):
            return []
    bar = replace(term.bar, effects=layout.terms)
    return [replace(term, bar=bar, layout=layout, part=slice(None), columns=columns)]
