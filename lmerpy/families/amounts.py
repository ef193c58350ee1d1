"""Amounts that are positive or exactly zero, such as biomass or rainfall."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy import special

from lmerpy.arrays import Bools, Floats
from lmerpy.families.continuous import Gamma
from lmerpy.families.counts import poisson_draws
from lmerpy.families.family import Dispersion, Family
from lmerpy.families.links import Link, TracedLink

_MARGIN = 1e-5  # nearer to a power of 1 or 2, the series would lose its digits


class PowerLogit(TracedLink):
    """The logit of a number between 1 and 2."""

    def link(self, mu: Floats) -> Floats:
        return special.logit((mu - 1 - _MARGIN) / (1 - 2 * _MARGIN))

    def mean(self, eta: Floats) -> Floats:
        return 1 + _MARGIN + (1 - 2 * _MARGIN) * special.expit(eta)


class tweedie(Family):
    """The sum of a Poisson number of gamma amounts, with variance phi mu^power (Jørgensen 1987, JRSS B 49, 127-162).

    `power` lies between 1 and 2, and is estimated unless given. `dispformula` predicts log(phi).

    >>> fitted(glm("y ~ 1", {"y": [0, 1.5, 4.5]}, tweedie(power=1.5))).round(3).tolist()
    [2.0, 2.0, 2.0]
    """

    links: ClassVar[Mapping[str, str | Link]] = {"mu": "log", "phi": "log", "power": PowerLogit()}
    single = ("phi", "power")
    dispersion = Dispersion("phi")
    meanings: ClassVar[Mapping[str, str]] = {"phi": "variance / mean^power"}
    support = "0 or more"

    @property
    def has_zeros(self) -> bool:
        return True

    def in_range(self, y: Floats) -> Bools:
        return y >= 0

    def log_density(self, y: Any, mu: Any, phi: Any, power: Any, xp: Any) -> Any:
        shape = (2 - power) / (power - 1)  # of one amount
        per_mean = xp.exp((1 - power) * xp.log(mu)) / phi
        log_z = shape * (xp.log(y) - xp.log(power - 1)) - xp.log(2 - power) - (1 + shape) * xp.log(phi)
        series = xp.where(y > 0, xp.log_wright(log_z, shape) - xp.log(y), 0)
        return series - per_mean * (y / (power - 1) + mu / (2 - power))

    def mean(self, mu: Floats, phi: Floats, power: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats, phi: Floats, power: Floats) -> Floats:
        return phi * mu**power

    def draw(self, mu: Floats, phi: Floats, power: Floats, rng: np.random.Generator) -> Floats:
        amounts = poisson_draws(mu ** (2 - power) / (phi * (2 - power)), rng)
        return rng.gamma(amounts * (2 - power) / (power - 1), phi * (power - 1) * mu ** (power - 1))

    def typical(self, y: Floats) -> Mapping[str, float]:
        power = self.constants.get("power", 1.5)
        mu = y.mean() or 1.0
        return {"mu": mu, "phi": np.mean(np.abs(y - mu)) ** 2 / mu**power, "power": power}

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        if "power" in self.constants:
            return None
        if values["power"].min() > 2 - 10 * _MARGIN:
            return "The power has reached 2, at which there are no zeros. Use Gamma(link='log')."
        if values["power"].max() < 1 + 1000 * _MARGIN:
            return "The power has reached 1, as it does if the response is counted or rounded. Use nbinom1 or nbinom2."
        return None


class ziGamma(Gamma):
    """`Gamma` amounts that may be 0, given a `ziformula`. `dispformula` predicts the log of the shape, 1 / sigma^2.

    >>> fit = glm("y ~ 1", {"y": [0, 1, 2, 5]}, ziGamma("log"), ziformula="~ 1")
    >>> fitted(fit).round(3).tolist()
    [2.0, 2.0, 2.0, 2.0]
    """

    @property
    def is_classical(self) -> bool:
        return False
