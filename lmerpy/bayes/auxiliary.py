"""A family's further parameters in a Bayesian fit.

Where rstanarm has the family, its one scalar is the auxiliary parameter, under rstanarm's name and with `prior_aux`.
In any other family each scalar gets a predictor, as in brms.
"""

from typing import Any

from lmerpy.errors import ArgumentError
from lmerpy.families.classical import Classical
from lmerpy.families.family import Auxiliary, Family
from lmerpy.families.links import TracedLink
from lmerpy.families.lookup import as_family


def auxiliary_of(family: Family) -> Auxiliary | None:
    if isinstance(family, Classical) and family.is_classical and family.scalars:
        return family.auxiliary
    return None


def has_residual_sd(family: Family) -> bool:
    auxiliary = auxiliary_of(family)
    return auxiliary is not None and auxiliary.name == "sigma"


def sampled_family(given: Any) -> Family:
    """From a family's name, its class or itself."""
    family = as_family(given)
    if family.is_ordinal:
        raise ArgumentError("Ordinal models cannot be sampled. Use clmm().")
    if not isinstance(family.link, TracedLink):
        raise ArgumentError(f"The link of {family!r} is defined outside lmerpy and cannot be sampled. Use glmer().")
    return family if auxiliary_of(family) else family.given(**dict.fromkeys(family.scalars, "~ 1"))


def scalar_from(family: Family, auxiliary: Any) -> Any:
    """The family's own scalar, such as a Gamma's sigma from its shape."""
    described = auxiliary_of(family)
    assert described is not None
    return auxiliary ** (1 / described.power)
