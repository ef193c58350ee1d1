"""The hypotheses of type 1, 2 and 3 tests, as rows over the fitted coefficients.

They are SAS's estimable functions (Goodnight 1978, SAS Technical Report R-101), in the bases of Kuznetsova,
Brockhoff and Christensen (2017, J. Stat. Softw. 82(13)). The basis matters a little, since Satterthwaite's
df for several rows depend on it.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.columns import Coded, Layout
from lmerpy.design.design import Design
from lmerpy.design.predictor_choice import chosen_predictors, term_labels
from lmerpy.design.values import Factor, Matrix
from lmerpy.inference.submodels import treatment_layout
from lmerpy.models.fit import LikelihoodFit
from lmerpy.numerics.conditioning import triangular_factor

_NEGLIGIBLE = 1e-7  # the share of a column below which another takes no part in it


class _Part:
    """The fixed effects of one linear predictor."""

    def __init__(self, fit: LikelihoodFit, predictor: int) -> None:
        self.fit = fit
        own = fit.design.predictors[predictor]
        self.layout = own.fixed
        further = fit.design.options.further
        self.is_relative = bool(further and predictor and further[predictor - 1].is_relative)
        self.columns = fit.design.columns[own.columns]
        self.coefficients = fit.basis.columns_of[predictor]  # among the fit's p
        self.kept = fit.basis.kept[self.coefficients] - own.columns.start
        self.aliases = fit.basis.aliases[self.coefficients, own.columns]
        self.p = len(self.kept)


def term_hypotheses(fit: LikelihoodFit, kind: int, component: str = "cond") -> dict[str, Floats]:
    """(rows, p) for each fixed term, for tests of type `kind`. A term that the others alias has no rows."""
    hypotheses: dict[str, Floats] = {}
    for predictor in chosen_predictors(fit.design, component):
        labels = term_labels(fit.design, predictor, component)
        hypotheses |= dict(zip(labels, predictor_hypotheses(fit, kind, predictor), strict=True))
    return hypotheses


def predictor_hypotheses(fit: LikelihoodFit, kind: int, predictor: int) -> list[Floats]:
    """The same for the terms of one linear predictor, in their order."""
    part = _Part(fit, predictor)
    count = len(part.layout.terms.terms)
    if not count or not part.p:
        return [np.zeros((0, fit.basis.p))] * count
    if kind == 1 or count == 1:
        hypotheses = _type_1(part)
    elif kind == 2:
        hypotheses = _type_2(part)
    else:
        hypotheses = _type_3(part)
    others = (part.coefficients.start, fit.basis.p - part.coefficients.stop)
    return [np.pad(rows, ((0, 0), others)) for rows in hypotheses] if any(others) else hypotheses


def containing_terms(design: Design, layout: Layout, by_factors_only: bool) -> list[list[int]]:
    """For each term, the places of the interactions that contain it.

    by_factors_only: SAS's rule, by which `a:x` contains the covariate `x` but not the factor `a`.
        As in lmerTest, a basis such as poly() counts as a factor.
    """
    members = [{variable.text for variable in term} for term in layout.terms.terms]

    def contains(outer: set[str], inner: set[str]) -> bool:
        adds_factors = all(isinstance(design.values[name], Factor | Matrix) for name in outer - inner)
        return inner < outer and (adds_factors or not by_factors_only)

    return [[place for place, other in enumerate(members) if contains(other, own)] for own in members]


def _metric(part: _Part) -> Floats:
    """Upper triangular R (p, p), such that R'R is the inner product in which one term is adjusted for others.

    lmerTest's is X'X. For all other models it is the inverse covariance of the coefficients, as in car.
    """
    fit = part.fit
    if fit.fitter == "lmer" and fit.basis.root_weights is not None:
        return triangular_factor(fit.design.columns[fit.basis.kept])[1]
    to_conditioned = linalg.solve_triangular(fit.basis.to_coefficients, np.eye(fit.basis.p))
    if fit.fitter in ("lm", "lmer"):
        return to_conditioned
    own = part.coefficients
    marginal_root = _triangle(fit.solution.coefficient_root[0, own].T).T
    return _triangle(np.linalg.solve(marginal_root, to_conditioned[own, own]))


def _triangle(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _type_1(part: _Part) -> list[Floats]:
    """What each term adds to the earlier ones."""
    layout = part.layout
    owner = layout.term_of_column[part.kept]
    R = _metric(part)
    rows = R / R.diagonal()[:, None]
    return [rows[owner == place] for place in range(len(layout.terms.terms))]


def _type_2(part: _Part) -> list[Floats]:
    """What each term adds to all that do not contain it."""
    fit = part.fit
    owner = part.layout.term_of_column
    is_aliased = ~np.isin(np.arange(len(owner)), part.kept)
    R = _metric(part)
    hypotheses = []
    for place, containing in enumerate(containing_terms(fit.design, part.layout, fit.fitter == "lmer")):
        is_own = owner == place
        is_other = ~is_own & ~np.isin(owner, containing)
        if not containing and not is_aliased.any():
            hypotheses.append(np.eye(part.p)[is_own])
            continue
        order = np.concatenate([np.flatnonzero(is_other), np.flatnonzero(is_own)])
        if is_aliased[order].any():  # a column that the fit dropped may now come before those that it repeats
            order = order[triangular_factor(fit.basis.weighted(part.columns[order]))[0]]
        Q, triangle = np.linalg.qr(R @ part.aliases[:, order])
        added = is_own[order]
        rows = (Q[:, added] / triangle.diagonal()[added]).T @ R
        hypotheses.append(rows)
    return hypotheses


class _Codings:
    """The model in treatment coding, and in an indicator for every level, which is SAS's overparameterised form."""

    def __init__(self, part: _Part) -> None:
        self.part = part
        design = part.fit.design
        terms = replace(part.layout.terms, intercept=True) if part.is_relative else part.layout.terms
        self.layout = treatment_layout(terms, design.values)
        self.columns = self.layout.build(design.values, design.n)
        self.is_as_fitted = np.array_equal(self.columns, part.columns)
        self.kept: Ints = part.kept
        if self.is_as_fitted:
            self.columns = part.columns
        else:
            self.kept = triangular_factor(self.columns)[0]
        self.owner = self.layout.term_of_column[self.kept]

    @cached_property
    def _qr(self) -> tuple[Floats, Floats]:
        return linalg.qr(self.columns[self.kept].T, mode="economic", overwrite_a=True)

    def _coordinates(self, columns: Floats) -> Floats:
        """(kept, k): the columns (k, n) as combinations of the independent treatment-coded ones."""
        Q, R = self._qr
        return linalg.solve_triangular(R, Q.T @ columns.T)

    @cached_property
    def from_fitted(self) -> Floats:
        """(kept, p): each treatment-coded coefficient as a function of the fitted ones."""
        if self.is_as_fitted:
            return np.eye(len(self.kept))
        return self._coordinates(self.part.columns[self.part.kept])

    @cached_property
    def from_indicators(self) -> Floats:
        """(kept, all): the same as a function of the overparameterised model's."""
        design = self.part.fit.design

        def indicators(variable: Coded) -> Coded:
            value = design.values[variable.variable]
            return Coded(variable.variable, tuple(value.labels)) if isinstance(value, Factor) else variable

        coded = tuple(tuple(map(indicators, term)) for term in self.layout.coded)
        return self._coordinates(Layout(self.layout.terms, coded, ()).build(design.values, design.n))

    def free_of(self, rows: Bools, terms: Bools) -> Floats | None:
        """Orthonormal combinations of the coefficients `rows` in which no aliased column of `terms` takes part.

        rows: (kept,). terms: (all treatment-coded columns,). None if that holds for all of them.
        """
        aliased = self.columns[np.setdiff1d(np.flatnonzero(terms), self.kept)]
        aliased = aliased[aliased.any(axis=1)]
        if not len(aliased) or not rows.any():
            return None
        # In units of each column's spread, so that one threshold serves covariates of any size.
        own_spreads = _spreads(self.columns[self.kept[rows]])
        shares = own_spreads[:, None] * self._coordinates(aliased)[rows] / _spreads(aliased)
        axes, sizes, _ = np.linalg.svd(shares)
        rank = np.count_nonzero(sizes > _NEGLIGIBLE)
        return np.linalg.qr(own_spreads[:, None] * axes[:, rank:])[0].T if rank else None


def _spreads(columns: Floats) -> Floats:
    """(k,): each column's SD, or its value if it is constant."""
    return np.where(np.ptp(columns, axis=1) > 0, columns.std(axis=1), np.abs(columns[:, 0]))


def _type_3(part: _Part) -> list[Floats]:
    """The estimable functions of each term and those that contain it, orthogonal to those of the latter alone."""
    cells = _Codings(part)
    hypotheses = []
    for place, containing in enumerate(containing_terms(part.fit.design, part.layout, by_factors_only=True)):
        is_unrelated = ~np.isin(cells.layout.term_of_column, [place, *containing])
        is_own = cells.owner == place
        is_above = np.isin(cells.owner, containing)
        is_related = is_own | is_above
        free = cells.free_of(is_related, is_unrelated)
        if free is None and not is_above.any():
            hypotheses.append(cells.from_fitted[is_own])
            continue
        if free is None:
            identity = np.eye(int(np.count_nonzero(is_related)))
            own = identity[is_own[is_related]]
            above = identity[is_above[is_related]]
        else:
            axes, sizes, _ = np.linalg.svd(free[:, is_own[is_related]])
            rank = np.count_nonzero(sizes > _NEGLIGIBLE)
            own, above = np.split(axes.T @ free, [rank])
        if len(own) and len(above):
            general = cells.from_indicators[is_related]
            overlap = np.linalg.lstsq((above @ general).T, (own @ general).T)[0].T
            own = own - overlap @ above
        hypotheses.append(own @ cells.from_fitted[is_related])
    return hypotheses
