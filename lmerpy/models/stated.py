"""Models with stated parameters in place of estimated ones, to simulate from."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.build import build_design
from lmerpy.design.design import Design, Options, RandomTerm
from lmerpy.design.reading import read_matrix
from lmerpy.design.table import Table
from lmerpy.errors import ArgumentError, listing, suggestion
from lmerpy.families.cumulative import cumulative
from lmerpy.families.lookup import as_family
from lmerpy.families.thresholds import CategoryThresholds
from lmerpy.formula.model import split_response
from lmerpy.formula.nodes import Call
from lmerpy.models.categories import check_formulas
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import stated_generalised
from lmerpy.models.linear import stated_linear
from lmerpy.models.ordinal import OrdinalFit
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


def _coefficients(names: list[str], given: Any, known: Floats) -> Floats:
    beta = known.copy()
    if isinstance(given, Mapping | pd.Series):
        for name, value in given.items():
            if name not in names:
                raise ArgumentError(f"fixef names {name!r}, which is no coefficient. {suggestion(name, names)}")
            number = _finite(value, "fixef")
            if number.size != 1:
                raise ArgumentError(f"fixef must give {name} one number, not {value!r}. Call once for each value.")
            beta[names.index(name)] = number.item()
    elif given is not None or np.isnan(beta).any():
        values = None if given is None else _finite(given, "fixef").squeeze()
        if values is None or values.ndim > 1 or values.size != len(names):
            raise ArgumentError(
                f"fixef must give the {len(names)} coefficients {listing(names, 12)}, in order or by name."
            )
        beta[:] = values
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
    scalars = _scalars(sigma, fit.scalars)
    names = fit.reported_columns(np.arange(len(beta)))[1]
    beta = _coefficients(names, fixef, fit.reported(beta, scalars))
    if isinstance(fit, OrdinalFit):
        beta, scalars = fit.thresholds.from_reported(beta)
    return beta, roots, scalars


def _stated_thresholds(family: cumulative, fixef: Any) -> CategoryThresholds:
    """Those that the names in `fixef` chain together, as "1|2" and "2|3" do."""
    names = list(fixef.keys()) if isinstance(fixef, Mapping | pd.Series) else []
    pairs = [name.split("|", 1) for name in names if isinstance(name, str) and "|" in name]
    if family.threshold != "flexible" or not pairs or any(a[1] != b[0] for a, b in pairwise(pairs)):
        raise ArgumentError(
            "A planned ordinal design takes flexible thresholds, by name and in their order, as in "
            "fixef={'1|2': -1, '2|3': 1, 'x': 0.5}. For other kinds, fit pilot data and use power(fit)."
        )
    labels = (pairs[0][0], *(above for _, above in pairs))
    return CategoryThresholds("flexible", labels, np.arange(1.0, len(labels) + 1))


def _ordinal_model(design: Design, family: cumulative, fixef: Any, VarCorr: Any) -> LikelihoodFit:
    check_formulas(design)
    thresholds = _stated_thresholds(family, fixef)
    names = thresholds.among(design.fixed.names)
    beta, gaps = thresholds.from_reported(_coefficients(names, fixef, np.full(len(names), np.nan)))
    return stated_generalised(design, family.with_thresholds(thresholds), 1, beta, _roots(design, VarCorr, None), gaps)


def model_from(
    formula: str, data: Any, family: Any, options: Options, fixef: Any, VarCorr: Any, sigma: Any
) -> LikelihoodFit:
    """A model whose response, if the formula names one, need not be in the data."""
    family = as_family(family)
    response, right = split_response(formula)
    if isinstance(response, Call) and response.function == "cbind":
        raise response.error("A planned design has no counts yet. Write y ~ ..., and pass the trials as weights=.")
    design = build_design(right, Table(data), for_family(options, family), needs_response=False)
    if isinstance(family, cumulative):
        _scalars(sigma, {})  # which refuses a sigma
        return _ordinal_model(design, family, fixef, VarCorr)
    names = list(design.fixed.names)
    for name in family.scalars:
        if name != "sigma":
            meaning = family.meanings.get(name, name)
            raise ArgumentError(f"State the {meaning} too, as in family={family.name}({name}=1.5).")
    beta = _coefficients(names, fixef, np.full(len(names), np.nan))
    roots = _roots(design, VarCorr, None)
    scalars = _scalars(sigma, dict.fromkeys(family.scalars, np.nan))
    if family.is_linear:
        return stated_linear(design, bool(design.terms), beta, roots, scalars)
    return stated_generalised(design, family, 1, beta, roots, scalars)
