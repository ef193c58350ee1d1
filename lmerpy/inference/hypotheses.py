"""The hypotheses of type 1, 2 and 3 tests, as rows over the fitted coefficients.

They are SAS's estimable functions (Goodnight 1978, SAS Technical Report R-101), built from X alone,
in the bases of Kuznetsova, Brockhoff and Christensen (2017, J. Stat. Softw. 82(13)). The basis
matters a little, since Satterthwaite's df for several rows depend on it.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from lmerpy.arrays import Floats, Ints
from lmerpy.design.columns import Coded, Layout, lay_out
from lmerpy.design.design import Design
from lmerpy.design.values import Factor, Matrix
from lmerpy.models.fit import LikelihoodFit
from lmerpy.numerics.conditioning import triangular_factor


def containing_terms(design: Design) -> list[list[int]]:
    """For each term, those with the same covariates and further factors. As in lmerTest, a basis counts as one."""
    members = [{variable.text for variable in term} for term in design.fixed.terms.terms]
    return [
        [
            place
            for place, other in enumerate(members)
            if own < other and all(isinstance(design.values[name], Factor | Matrix) for name in other - own)
        ]
        for own in members
    ]


def term_hypotheses(fit: LikelihoodFit, kind: int, weighted: bool = False) -> dict[str, Floats]:
    """(rows, p) for each fixed term. A term that the others alias has no rows."""
    design, labels = fit.design, fit.design.fixed.terms.labels
    if not labels or not fit.basis.p:
        return {label: np.zeros((0, 0)) for label in labels}
    if kind == 3 and len(labels) > 1:
        return dict(zip(labels, _type_3(fit), strict=True))
    columns, owner = design.columns[fit.basis.kept], design.fixed.term_of_column[fit.basis.kept]
    factor = np.linalg.inv(fit.basis.to_coefficients) if weighted else np.asarray(np.linalg.qr(columns.T, mode="r"))
    hypotheses = {}
    for place, (label, containing) in enumerate(zip(labels, containing_terms(design), strict=True)):
        # Type 1 adjusts for earlier terms; type 2 for all that do not contain this one.
        rank = owner if kind == 1 else (owner == place) + 2 * np.isin(owner, containing)
        is_last = kind == 2 and not containing and len(labels) > 1  # so its own coefficients are the hypothesis
        rows = np.eye(len(owner)) if is_last else _sequential(factor, np.argsort(rank, kind="stable"))
        hypotheses[label] = rows[owner == place]
    return hypotheses


def _sequential(factor: Floats, order: Ints) -> Floats:
    """Row i is what column i adds to those before it in `order`, given the triangular `factor` of X."""
    reordered, back = np.asarray(np.linalg.qr(factor[:, order], mode="r")), np.argsort(order)
    return (reordered / reordered.diagonal()[:, None])[back][:, back]


def _type_3(fit: LikelihoodFit) -> list[Floats]:
    """Each term's functions of the overparameterised model, made orthogonal to those of containing terms."""
    design, terms = fit.design, fit.design.fixed.terms
    factors = {name: each for name, each in design.values.items() if isinstance(each, Factor)}
    if not factors.keys() & terms.variables.keys():
        owner = design.fixed.term_of_column[fit.basis.kept]
        return [np.eye(len(owner))[owner == place] for place in range(len(terms.terms))]
    plain = {**design.values, **{name: replace(each, ordered=False, contrast=None) for name, each in factors.items()}}
    treatment = lay_out(terms, plain, {})
    indicators = tuple(
        tuple(
            Coded(each.variable, tuple(factors[each.variable].labels)) if each.variable in factors else each
            for each in term
        )
        for term in treatment.coded
    )
    full = Layout(terms, indicators, ()).build(plain, design.n)
    own = len(treatment.names)
    kept, factor = triangular_factor(
        np.vstack([treatment.build(plain, design.n), design.columns[fit.basis.kept], full])
    )
    kept = kept[kept < own]
    in_treatment = solve_triangular(factor[: len(kept), kept], factor[: len(kept), own:])
    to_fitted, general = in_treatment[:, : fit.basis.p], in_treatment[:, fit.basis.p :]
    owner, hypotheses = treatment.term_of_column[kept], []
    for place, containing in enumerate(containing_terms(design)):
        mine, above = owner == place, np.isin(owner, containing)
        overlap = np.linalg.lstsq(general[above].T, general[mine].T)[0].T
        hypotheses.append(to_fitted[mine] - overlap @ to_fitted[above])
    return hypotheses
