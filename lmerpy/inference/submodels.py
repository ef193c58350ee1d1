"""Models that lack one term of a fit and are nested in it, and the hypotheses that they stand for."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.columns import Layout, lay_out
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.values import Factor, Value
from lmerpy.formula.algebra import TermList
from lmerpy.models.fit import LikelihoodFit
from lmerpy.numerics.conditioning import triangular_factor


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


def without_fixed_term(fit: LikelihoodFit, place: int) -> Design:
    """The fit's design and response without one fixed term. Its rows and random effects stay as they are."""
    design = fit.design
    layout, columns, _ = _without_term(design, design.fixed, design.columns, place)
    formula = replace(design.formula, fixed=layout.terms)
    return replace(design, formula=formula, fixed=layout, columns=columns, response=fit.response_value)


def removal_hypothesis(fit: LikelihoodFit, place: int) -> Floats:
    """Rows L (m, p), such that L beta = 0 is the model without one fixed term. There are none if it is the same."""
    design = fit.design
    _, columns, is_recoded = _without_term(design, design.fixed, design.columns, place)
    if fit.basis.p == len(design.columns) and not is_recoded:
        return np.eye(fit.basis.p)[design.fixed.term_of_column == place]
    return restriction_to(fit, independent_columns(fit, columns))


def independent_columns(fit: LikelihoodFit, columns: Floats) -> Floats:
    """Those of the columns (k, n) that a fit of them would keep."""
    return columns[triangular_factor(fit.basis.weighted(columns))[0]] if len(columns) else columns


def restriction_to(fit: LikelihoodFit, columns: Floats) -> Floats:
    """Orthonormal rows L (p - k, p), such that L beta = 0 confines the fit to independent `columns` (k, n) within X."""
    basis = fit.basis
    coordinates = basis.X @ basis.weighted(columns).T
    complement = np.linalg.qr(coordinates, mode="complete")[0][:, len(columns) :]
    return np.linalg.qr(np.linalg.solve(basis.to_coefficients.T, complement))[0].T


def without_random_terms(design: Design, reduce: bool) -> Iterator[tuple[str, Design]]:
    """Each design whose random effects are one step simpler, with a label, in the formula's order."""

    def place_in_formula(place: int) -> tuple[int, int, int]:
        term = design.terms[place]
        return design.formula.bars.index(term.bar), term.bar.groupings.index(term.grouping.variables), term.part.start

    for place in sorted(range(len(design.terms)), key=place_in_formula):
        for label, instead in _reductions(design, design.terms[place], reduce):
            yield label, replace(design, terms=(*design.terms[:place], *instead, *design.terms[place + 1 :]))


def _reductions(design: Design, term: RandomTerm, reduce: bool) -> Iterator[tuple[str, list[RandomTerm]]]:
    """Each way to simplify `term` by one step, with what takes its place."""
    effects = term.bar.effects
    # A part of diag(), cs() or ar1() need not be a special case of the whole, so those go whole.
    if not reduce or term.bar.structure != "us" or term.names == ("(Intercept)",):
        yield term.text, []
    elif term.bar.split:
        yield f"{term.names[0]} in {term.text}", []
    else:
        for place in outermost_terms(effects):
            yield f"{effects.labels[place]} in {term.text}", _without_slope(design, term, place)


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
