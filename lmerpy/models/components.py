"""`getME`: the parts of a fit under lme4's names, in lme4's order and on the user's scale."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, suggestion
from lmerpy.models import accessors, theta
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.predictions import fitted_mean


def _lower(fit: LikelihoodFit) -> Floats:
    places = [theta.entries(block.structure) for block in fit.basis.covariances.blocks]
    return np.concatenate([[], *(np.where(rows == columns, 0, -np.inf) for rows, columns in places)])


def _lambda(fit: LikelihoodFit) -> sparse.csc_array:
    pairs = zip(fit.design.terms, theta.relative_factors(fit), strict=True)
    blocks = [sparse.kron(sparse.eye_array(term.grouping.size), factor, format="csc") for term, factor in pairs]
    return sparse.block_diag([sparse.csc_array((0, 0)), *blocks], format="csc")


def _stacked(effects: Sequence[Floats]) -> Floats:
    return np.concatenate([[], *(each.T.ravel() for each in effects)])


def _u(fit: LikelihoodFit) -> Floats:
    return _stacked(
        [np.linalg.pinv(factor) @ b for factor, b in zip(theta.relative_factors(fit), fit.effects, strict=True)]
    )


def _widths(fit: LikelihoodFit) -> np.ndarray:
    return np.array([len(term.columns) for term in fit.design.terms], dtype=int)


def _sizes(fit: LikelihoodFit) -> np.ndarray:
    return np.array([term.grouping.size for term in fit.design.terms], dtype=int)


COMPONENTS: dict[str, Callable[[Any], Any]] = {
    "X": accessors.model_matrix,
    "Z": lambda fit: fit.design.sparse_z(),
    "Zt": lambda fit: fit.design.sparse_z().T.tocsc(),
    "mmList": lambda fit: {
        t.text: pd.DataFrame(t.columns.T.copy(), fit.design.index, t.names) for t in fit.design.terms
    },
    "y": lambda fit: fit.y.copy(),
    "mu": fitted_mean,
    "offset": lambda fit: np.zeros(fit.design.n) if fit.design.offset is None else fit.design.offset.copy(),
    "beta": lambda fit: fit.beta.copy(),
    "fixef": accessors.fixef,
    "sigma": accessors.sigma,
    "theta": theta.theta_of,
    "lower": _lower,
    "Tlist": lambda fit: {
        term.name: each for term, each in zip(fit.design.terms, theta.relative_factors(fit), strict=True)
    },
    "Lambda": _lambda,
    "Lambdat": lambda fit: _lambda(fit).T.tocsc(),
    "A": lambda fit: (fit.design.sparse_z() @ _lambda(fit)).T.tocsc(),
    "RX": lambda fit: theta.lower_factor(np.linalg.inv(fit.beta_root / fit.effects_unit).T).T,
    "b": lambda fit: _stacked(fit.effects),
    "u": _u,
    "flist": lambda fit: {
        name: pd.Series(each.levels[each.codes], fit.design.index, dtype=pd.CategoricalDtype(each.levels.unique()))
        for name, each in fit.design.groupings.items()
    },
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
    "REML": lambda fit: fit.basis.p * fit.reml,
    "is_REML": accessors.isREML,
    "glmer.nb.theta": lambda fit: fit.shape,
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
        return {each: getME(fit, each) for each in name}
    if not isinstance(name, str) or name not in COMPONENTS:
        raise ArgumentError(f"getME() has no component {name!r}. {suggestion(name, COMPONENTS)}")
    return COMPONENTS[name](fit)
