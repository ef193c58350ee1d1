"""lmerpy's families by name."""

from typing import Any

from lmerpy.errors import ArgumentError, choose
from lmerpy.families.amounts import tweedie, ziGamma
from lmerpy.families.binomial import binomial
from lmerpy.families.continuous import Gamma, gaussian, inverse_gaussian
from lmerpy.families.counts import negative_binomial, poisson
from lmerpy.families.cumulative import cumulative
from lmerpy.families.family import Family
from lmerpy.families.overdispersed import (
    genpois,
    nbinom1,
    nbinom2,
    truncated_nbinom1,
    truncated_nbinom2,
    truncated_poisson,
)
from lmerpy.families.proportions import beta_family, betabinomial, ordbeta
from lmerpy.families.psychometric import psychometric
from lmerpy.families.reaction_times import exgaussian, shifted_lognormal
from lmerpy.families.student import t_family
from lmerpy.families.von_mises import von_mises_mixture

FAMILIES: dict[str, type[Family]] = {
    family.__name__: family
    for family in (
        binomial,
        poisson,
        negative_binomial,
        Gamma,
        inverse_gaussian,
        gaussian,
        nbinom1,
        nbinom2,
        genpois,
        truncated_poisson,
        truncated_nbinom1,
        truncated_nbinom2,
        betabinomial,
        beta_family,
        ordbeta,
        tweedie,
        ziGamma,
        exgaussian,
        shifted_lognormal,
        t_family,
        cumulative,
        psychometric,
        von_mises_mixture,
    )
}
LINEAR = gaussian()  # the family of every linear model
_OTHER_NAMES = {"neg_binomial_2": "negative_binomial"}  # rstanarm's


def as_family(family: Any) -> Family:
    """A family from its name, its class or itself."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        return family()
    if family is neg_binomial_2:
        return neg_binomial_2()
    if not isinstance(family, str):
        raise ArgumentError(
            f"family must be a name such as 'binomial', or lmerpy's binomial(link=...), not {family!r}."
        )
    name = family.replace(".", "_").replace(" ", "_")
    return FAMILIES[choose("family", _OTHER_NAMES.get(name, name), list(FAMILIES))]()


def neg_binomial_2(link: Any = "log") -> Family:
    """rstanarm's name for `negative_binomial` with its shape estimated.

    >>> neg_binomial_2()
    negative_binomial(link='log')
    """
    return negative_binomial(link=link)
