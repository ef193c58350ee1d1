"""`getME`: the parts of a fit under lme4's names, in lme4's order and on the user's scale."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmerpy.arrays import Floats
from lmerpy.design.predictor_choice import every_predictor
from lmerpy.errors import ArgumentError, suggestion
from lmerpy.models import accessors, theta
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.predictions import fitted_mean


def _lower(fit: LikelihoodFit) -> Floats:
    """The lower bound of each element of theta: 0 on a factor's diagonal, and none elsewhere."""
    bounds = [np.zeros(0)]
    for block in fit.basis.covariances.blocks:
        rows, columns = block.structure.theta_entries
        bounds.append(np.where(rows == columns, 0, -np.inf))
    return np.concatenate(bounds)


def _factors_by_term(fit: LikelihoodFit) -> dict[str, Floats]:
    factors = theta.relative_factors(fit)
    return {term.name: factor for term, factor in zip(fit.design.terms, factors, strict=True)}


def _lambda(fit: LikelihoodFit) -> sparse.csc_array:
    """(q, q): each term's factor, repeated along the diagonal for each of its groups."""
    blocks = [sparse.csc_array((0, 0))]  # so that a model without terms has a Lambda too
    for term, factor in zip(fit.design.terms, theta.relative_factors(fit), strict=True):
        blocks.append(sparse.kron(sparse.eye_array(term.grouping.size), factor, format="csc"))
    return sparse.block_diag(blocks, format="csc")


def _stacked(effects: Sequence[Floats]) -> Floats:
    """Each term's effects (k, G) as one vector (q,): term by term, and within that group by group."""
    return np.concatenate([[], *(of_term.T.ravel() for of_term in effects)])


def _u(fit: LikelihoodFit) -> Floats:
    """The spherical effects: the shortest u with Lambda u = b."""
    pairs = zip(theta.relative_factors(fit), fit.effects, strict=True)
    return _stacked([np.linalg.pinv(factor) @ b for factor, b in pairs])


def _rx(fit: LikelihoodFit) -> Floats:
    """The upper triangular R_X, with R_X'R_X = X'V^-1 X."""
    inverse: np.ndarray = np.linalg.inv(fit.beta_root / fit.reported_unit)
    return theta.lower_factor(inverse.T).T


def _term_columns(fit: LikelihoodFit) -> dict[str, pd.DataFrame]:
    return {term.text: pd.DataFrame(term.columns.T.copy(), fit.design.index, term.names) for term in fit.design.terms}


def _grouping_factors(fit: LikelihoodFit) -> dict[str, pd.Series]:
    factors = {}
    for name, grouping in fit.design.groupings.items():
        dtype = pd.CategoricalDtype(grouping.levels.unique())
        factors[name] = pd.Series(grouping.levels[grouping.codes], fit.design.index, dtype=dtype)
    return factors


def _widths(fit: LikelihoodFit) -> np.ndarray:
    return np.array([len(term.columns) for term in fit.design.terms], dtype=int)


def _sizes(fit: LikelihoodFit) -> np.ndarray:
    return np.array([term.grouping.size for term in fit.design.terms], dtype=int)


COMPONENTS: dict[str, Callable[[Any], Any]] = {
    "X": accessors.model_matrix,
    "Z": lambda fit: fit.design.sparse_z(),
    "Zt": lambda fit: fit.design.sparse_z().T.tocsc(),
    "mmList": _term_columns,
    "y": lambda fit: fit.y.copy(),
    "mu": fitted_mean,
    "offset": lambda fit: np.zeros(fit.design.n) if fit.design.offset is None else fit.design.offset.copy(),
    "beta": lambda fit: fit.beta.copy(),
    "fixef": lambda fit: accessors.fixef(fit, component=every_predictor(fit.design)),
    "sigma": accessors.sigma,
    "theta": theta.theta_of,
    "lower": _lower,
    "Tlist": _factors_by_term,
    "Lambda": _lambda,
    "Lambdat": lambda fit: _lambda(fit).T.tocsc(),
    "A": lambda fit: (fit.design.sparse_z() @ _lambda(fit)).T.tocsc(),
    "RX": _rx,
    "b": lambda fit: _stacked(fit.effects),
    "u": _u,
    "flist": _grouping_factors,
    "cnms": lambda fit: {term.name: list(term.names) for term in fit.design.terms},
    "Gp": lambda fit: np.cumsum([0, *(_widths(fit) * _sizes(fit))]),
    "p_i": _widths,
    "l_i": lambda fit: np.array(list(accessors.ngrps(fit).values())),
    "q_i": lambda fit: _widths(fit) * _sizes(fit),
    "n": accessors.nobs,
    "N": accessors.nobs,
    "p": lambda fit: fit.basis.p,
    "q": lambda fit: fit.basis.pattern.q,
    "k": lambda fit: len(fit.design.terms),
    "m": lambda fit: len(theta.theta_of(fit)),
    "n_rtrms": lambda fit: len(fit.design.terms),
    "n_rfacs": lambda fit: len(fit.design.groupings),
    "REML": lambda fit: fit.basis.p if fit.reml else 0,
    "is_REML": accessors.isREML,
    "glmer.nb.theta": lambda fit: (fit.scalars | fit.held).get("theta", np.nan),
}


@generic
def getME(fit: LikelihoodFit, name: str | Sequence[str]) -> Any:
    """A part of the model under lme4's name for it; for a list of names, a dict of parts.

    name: of the design, "X", "Z" and "Zt" (both sparse), "mmList", "flist", "cnms", "y" or "offset";
        of the estimates, "beta", "fixef", "sigma", "theta", "lower", "Tlist", "Lambda", "Lambdat", "A", "RX", "b",
        "u", "mu" or "glmer.nb.theta"; of the sizes, "n", "N", "p", "q", "k", "m", "Gp", "p_i", "l_i", "q_i",
        "n_rtrms" or "n_rfacs"; or "REML" or "is_REML".

    The notation is that of Bates, Mächler, Bolker and Walker (2015, J. Stat. Softw. 67(1)).

    >>> getME(lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy")), "theta").round(3).tolist()
    [0.967, 0.015, 0.231]
    """
    if isinstance(name, list | tuple):
        return {part: getME(fit, part) for part in name}
    if not isinstance(name, str) or name not in COMPONENTS:
        raise ArgumentError(f"getME() has no component {name!r}. {suggestion(name, COMPONENTS)}")
    return COMPONENTS[name](fit)
