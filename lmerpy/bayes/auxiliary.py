"""The parameter that a family has beside its mean, in rstanarm's terms."""

from typing import Any

from lmerpy.errors import ArgumentError
from lmerpy.numerics.families import FAMILIES, Family
from lmerpy.numerics.links import LINKS

_NAMES = {
    "gaussian": "sigma",
    "Gamma": "shape",
    "inverse_gaussian": "lambda",
    "negative_binomial": "reciprocal_dispersion",
}


def check_family(family: Family) -> None:
    """The sampler needs a likelihood that PyTensor can differentiate, which only lmerpy's own have."""
    if type(family) not in FAMILIES.values() or type(family.link) not in map(type, LINKS.values()):
        raise ArgumentError(f"{family!r} is defined outside lmerpy and cannot be sampled. Fit it with glmer().")


def auxiliary_name(family: Family) -> str | None:
    return _NAMES[family.name] if family.has_dispersion else None


def dispersion_from(family: Family, auxiliary: Any) -> Any:
    if auxiliary is None:
        return 1.0
    return auxiliary**2 if family.name == "gaussian" else 1 / auxiliary


def auxiliary_from(family: Family, dispersion: float) -> float:
    return dispersion**0.5 if family.name == "gaussian" else 1 / dispersion
