"""Models with stated parameters in place of estimated ones, to simulate from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.build import build_design
from lmerpy.design.design import Design, Options, RandomTerm
from lmerpy.design.reading import read_matrix
from lmerpy.design.table import Table
from lmerpy.errors import ArgumentError, listing, suggestion
from lmerpy.families.lookup import as_family
from lmerpy.formula.model import split_response
from lmerpy.formula.nodes import Call
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import stated_generalised
from lmerpy.models.linear import stated_linear
from lmerpy.models.parameters import structure_of
from lmerpy.models.responses import for_family

_ROUNDING = 1e-9  # relative to the largest variance

Parameters = tuple[Floats, tuple[Floats, ...], Floats]  # coefficients of all columns, each term's root, the scalars


def _finite(given: Any, what: str) -> Floats:
    try:
        shape = np.shape(given)
        values = read_matrix(given if len(shape) == 2 else np.ravel(given), what).T.reshape(shape)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not np.isfinite(values).all():
        raise ArgumentError(f"{what} must be finite numbers, not {given!r}.")
    return values


def _coefficients(design: Design, given: Any, known: Floats) -> Floats:
    names = list(design.fixed.names)
    beta = known.copy()
    if isinstance(given, Mapping | pd.Series):
        for name, value in given.items():
            if name not in names:
                raise ArgumentError(f"fixef names {name!r}, which is no coefficient. {suggestion(name, names)}")
            beta[names.index(name)] = _finite(value, "fixef")
    elif given is not None and np.size(given) == len(names):
        beta[:] = _finite(given, "fixef")
    elif given is not None or np.isnan(beta).any():
        raise ArgumentError(f"fixef must give the {len(names)} coefficients {listing(names, 12)}, in order or by name.")
    if np.isnan(beta).any():
        raise ArgumentError(
            f"fixef lacks {listing(np.array(names, dtype=object)[np.isnan(beta)], 12)}. State every coefficient."
        )
    return beta


def _root(term: RandomTerm, given: Any) -> Floats:
    """(1, k, k), from SDs or from a covariance matrix."""
    width = len(term.names)
    values = _finite(given, f"The variation of {term.name}")
    is_sds = values.ndim < 2 and values.size == width and (values >= 0).all()
    matrix = np.diag(values.ravel() ** 2) if is_sds else values
    if matrix.shape == (width, width):
        structure = structure_of(term)
        structured = structure.matrix(structure.nearest(matrix[None]))[0]
        variances, axes = np.linalg.eigh(matrix)
        is_semidefinite = variances[0] >= -_ROUNDING * variances[-1]
        if is_semidefinite and np.allclose(structured, matrix, atol=_ROUNDING * matrix.max()):
            return (axes * np.sqrt(np.maximum(variances, 0)))[None]
    raise ArgumentError(
        f"{term.text} needs the SDs of {listing(term.names, 12)}, or their {width} by {width} covariance matrix, "
        "which must be symmetric, positive semidefinite and of the term's structure."
    )


def _roots(design: Design, given: Any, known: tuple[Floats, ...] | None) -> tuple[Floats, ...]:
    names = [term.name for term in design.terms]
    if given is None:
        given = {}
    if not isinstance(given, Mapping) or set(given) - set(names) or (known is None and set(given) != set(names)):
        raise ArgumentError(f"VarCorr must map the terms {listing(names, 12)} to their SDs or covariance matrices.")
    roots = known or (np.zeros(0),) * len(names)
    return tuple(
        _root(term, given[term.name]) if term.name in given else root
        for term, root in zip(design.terms, roots, strict=True)
    )


def _scalars(sigma: Any, known: Mapping[str, float]) -> Floats:
    """`known` has NaN for those that must be stated."""
    scalars = dict(known)
    if "sigma" not in scalars and sigma is not None:
        raise ArgumentError("This family has no sigma. Leave it out.")
    if sigma is not None or np.isnan(scalars.get("sigma", 1)):
        if np.ndim(sigma) or not _finite(sigma, "sigma") > 0:
            raise ArgumentError(f"sigma must be one positive number, not {sigma!r}.")
        scalars["sigma"] = float(_finite(sigma, "sigma"))
    return np.array(list(scalars.values()))


def parameters_of(fit: LikelihoodFit, fixef: Any = None, VarCorr: Any = None, sigma: Any = None) -> Parameters:
    """A fit's parameters, with those that are stated in their place."""
    beta = np.zeros(len(fit.design.columns))
    beta[fit.basis.kept] = fit.beta
    roots = _roots(fit.design, VarCorr, fit.estimates.roots)
    return _coefficients(fit.design, fixef, beta), roots, _scalars(sigma, fit.scalars)


def model_from(
    formula: str, data: Any, family: Any, options: Options, fixef: Any, VarCorr: Any, sigma: Any
) -> LikelihoodFit:
    """A model whose response, if the formula names one, need not be in the data."""
    family = as_family(family)
    response, right = split_response(formula)
    if isinstance(response, Call) and response.function == "cbind":
        raise response.error("A planned design has no counts yet. Write y ~ ..., and pass the trials as weights=.")
    design = build_design(right, Table(data), for_family(options, family), needs_response=False)
    for name in family.scalars:
        if name != "sigma":
            raise ArgumentError(f"State the shape too, as in family={family.name}({name}=2).")
    beta = _coefficients(design, fixef, np.full(len(design.columns), np.nan))
    roots = _roots(design, VarCorr, None)
    scalars = _scalars(sigma, dict.fromkeys(family.scalars, np.nan))
    if family.is_linear:
        return stated_linear(design, bool(design.terms), beta, roots, scalars)
    return stated_generalised(design, family, 1, beta, roots, scalars)
