"""Prepare a design and a family for the Laplace approximation or for quadrature."""

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.errors import ArgumentError, DataError, whole_number
from lmerpy.families.classical import Classical
from lmerpy.families.family import Family
from lmerpy.models import checks
from lmerpy.models.responses import Response
from lmerpy.numerics.laplace_problem import LaplaceProblem
from lmerpy.numerics.pirls import Likelihood


def takes_expected_information(design: Design, family: Family) -> bool:
    """As R's `glm` does, and lme4 for counts and proportions. All other models take the exact curvature."""
    return family.is_classical and (family.discrete or not design.terms)


def laplace_problem(
    design: Design, family: Family, nAGQ: int, response: Response, expected: bool | None = None, solver: str = "auto"
) -> LaplaceProblem:
    """`expected`: whether the determinant takes the expected information, if not as the model does by default."""
    family = response.settled(family)
    points = _points(design, family, nAGQ)
    if expected is None:
        expected = takes_expected_information(design, family)
    basis = checks.conditioned(design, units=_units(family, response), solver=solver)
    density = response.density(family, basis.Z.predictors, expected and not family.has_canonical_link)
    return LaplaceProblem(Likelihood(basis, density, design.offset), points, response.y)


def _points(design: Design, family: Family, nAGQ: int) -> int:
    points = whole_number("nAGQ", nAGQ, 0)
    if not design.terms:
        return 0 if family.is_classical else 1
    if points > 1:
        _check_quadrature(design, points)
    if points == 0 and not family.is_classical:
        raise ArgumentError(f"nAGQ=0 is lme4's shortcut for its own families, and not for {family!r}. Use nAGQ=1.")
    return points


def _check_quadrature(design: Design, points: int) -> None:
    width = sum(len(term.columns) for term in design.terms)
    if points > limits.QUADRATURE_POINTS:
        raise ArgumentError(
            f"nAGQ is {points}; the limit is {limits.QUADRATURE_POINTS}, and 25 is nearly always exact."
        )
    if len(design.groupings) > 1:
        raise ArgumentError(
            f"nAGQ={points} needs one grouping, and this model has {len(design.groupings)}. Use nAGQ=1 for it."
        )
    if width > limits.QUADRATURE_EFFECTS:
        raise ArgumentError(
            f"nAGQ={points} takes up to {limits.QUADRATURE_EFFECTS} effects for each group, and this model has "
            f"{width}. Use nAGQ=1 for it."
        )
    if points**width > limits.QUADRATURE_NODES:
        raise ArgumentError(
            f"With {width} effects, nAGQ={points} makes {points**width:,} nodes; the limit is "
            f"{limits.QUADRATURE_NODES:,}. Use nAGQ={int(limits.QUADRATURE_NODES ** (1 / width))} or less."
        )


def _units(family: Family, response: Response) -> Floats:
    """(K,): the scale of each predictor. Under a link such as the identity, it carries the response's units."""
    if not (isinstance(family, Classical) and family.is_classical):
        return response.density(family).units(response.y)
    near = family.near(response.y, response.weights)
    if not np.isfinite(family.link.link(near.mean())):
        raise DataError(
            f"The response averages {near.mean():.4g}, which is outside the range of the {family.link.name} link. "
            f"Use another, such as {family.edgeless_link}."
        )
    stated = family.units(response.y)
    spread = np.nanstd(family.link.link((near + near.mean()) / 2)) if stated is None else stated[0]
    return np.array([spread if 0 < spread < np.inf else 1.0])


def on_link_scales(family: Family, scalars: Floats) -> Floats:
    """(1, m), from the family's scalars (m,)."""
    pairs = zip(family.scalars, scalars, strict=True)
    return np.array([[family.link_of(name).link(value) for name, value in pairs]], dtype=np.float64)


def sigma_among(family: Family, scalars: Floats) -> Floats:
    """(B,), from the family's scalars (B, m). It is 1 in a family that has none."""
    return scalars[:, family.scalars.index("sigma")] if family.has_sigma else np.ones(len(scalars))
