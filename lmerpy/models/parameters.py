"""The table of a fit's parameters, which summaries, intervals and the bootstrap go through."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.design.design import Design, RandomTerm
from lmerpy.families.links import LINKS, Link
from lmerpy.models.estimates import Estimates
from lmerpy.numerics.structures import Structure, structure_for


@dataclass(frozen=True)
class Parameter:
    name: str  # as `confint` gives it
    kind: str  # "sd" or "cor", of a random term; "scalar", such as sigma or a shape; "residual"; or "coefficient"
    predictor: str  # the linear predictor that it belongs to; empty for the model's own
    link: Link  # on whose scale it is unbounded or, for a coefficient, already is
    place: int  # of its term, or among the scalars or the coefficients
    entry: tuple[int, int] = (0, 0)  # in its term's covariance matrix


def structure_of(term: RandomTerm) -> Structure:
    return structure_for(term.bar.structure, len(term.columns), term.bar.homogeneous, term.steps)


def sds_and_correlations(covariance: Floats) -> tuple[Floats, Floats]:
    """(..., k) and (..., k, k). A correlation with an effect that has no variance is NaN."""
    sds = np.sqrt(np.einsum("...ii->...i", covariance))
    products = sds[..., None] * sds[..., None, :]
    return sds, np.clip(covariance / np.where(products > 0, products, np.nan), -1, 1)


def rho_of(correlations: Floats, term: RandomTerm) -> Floats:
    """The one correlation of a term such as cs() or ar1(), from whichever entries (..., k, k) are defined.

    For ar1() it is that of two times `term.time_step` apart.
    """
    return np.fmax.reduce(correlations[..., structure_of(term).lags == 1], axis=-1)


def term_parameters(term: RandomTerm) -> dict[str, tuple[int, int]]:
    """A term's free SDs (i, i) and correlations (i, j), under the names that `confint` gives them."""
    group = term.grouping.name
    names = term.names
    structure = structure_of(term)
    if structure.homogeneous:
        found = {f"sd_*|{group}": (0, 0)}
    else:
        found = {f"sd_{name}|{group}": (i, i) for i, name in enumerate(names)}
    for i, j in structure.correlation_pairs:
        label = "rho" if structure.has_rho else f"{names[j]}.{names[i]}"
        found[f"cor_{label}|{group}"] = (i, j)
    return found


def table_of_parameters(design: Design, scalars: Mapping[str, Link], fed: Ints, names: list[str]) -> list[Parameter]:
    """The terms' SDs and correlations, the `scalars`, and the coefficients, which have `names` and feed `fed`."""
    predictors = [predictor.name for predictor in design.predictors]
    identity = LINKS["identity"]
    table = []
    taken = set()
    for place, term in enumerate(design.terms):
        for name, (i, j) in term_parameters(term).items():
            unique = name.removesuffix(term.grouping.name) + term.name if name in taken else name
            taken.add(unique)
            kind = "sd" if i == j else "cor"
            table.append(Parameter(unique, kind, predictors[term.predictors[i]], identity, place, (i, j)))
    table += [Parameter(name, "scalar", "", link, place) for place, (name, link) in enumerate(scalars.items())]
    for place, name in enumerate(names):
        table.append(Parameter(name, "coefficient", predictors[fed[place]], identity, place))
    return table


def parameter_values(design: Design, table: Sequence[Parameter], estimates: Estimates) -> Floats:
    """(B, parameters)."""
    spreads = [sds_and_correlations(covariance) for covariance in estimates.covariances]
    values = np.empty((len(estimates.beta), len(table)))
    for column, parameter in zip(values.T, table, strict=True):
        i, j = parameter.entry
        if parameter.kind == "coefficient":
            column[:] = estimates.beta[:, parameter.place]
        elif parameter.kind == "scalar":
            column[:] = estimates.sigma if parameter.name == "sigma" else estimates.scalars[:, parameter.place]
        elif parameter.kind == "sd":
            column[:] = spreads[parameter.place][0][:, i]
        else:
            column[:] = correlation_of(design.terms[parameter.place], spreads[parameter.place][1], i, j)
    return values


def correlation_of(term: RandomTerm, correlations: Floats, i: int, j: int) -> Floats:
    """(B,): the correlation that a term's entry (i, j) stands for."""
    return rho_of(correlations, term) if structure_of(term).has_rho else correlations[:, i, j]
