"""A family's further parameters in a Bayesian fit.

Where rstanarm has the family, its one scalar is the auxiliary parameter, under rstanarm's name and with `prior_aux`.
Any other family may have several scalars, which keep their own names, and further predictors, as in brms.
"""

from typing import Any

import numpy as np

from lmerpy.errors import ArgumentError
from lmerpy.families.classical import Classical
from lmerpy.families.family import Auxiliary, Family
from lmerpy.families.links import Power, TracedLink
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
    if not isinstance(family.link, TracedLink):
        raise ArgumentError(f"The link of {family!r} is defined outside lmerpy and cannot be sampled. Use glmer().")
    return family


def range_of(family: Family, scalar: str) -> tuple[float, float]:
    """The values that one of the family's scalars can take."""
    link = family.link_of(scalar)
    if family.is_ordinal or isinstance(link, Power):
        return 0.0, np.inf
    lower, upper = link.mean(np.array([-np.inf, np.inf]))
    return float(lower), float(upper)


def family_scalars(family: Family, further: Any) -> Any:
    """The family's own scalars from those that are sampled, such as a Gamma's sigma from its shape."""
    auxiliary = auxiliary_of(family)
    return further ** (1 / auxiliary.power) if auxiliary else further
