"""Continuous responses whose variance is sigma^2 mu^power, over each row's precision `size`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.families.classical import Classical
from lmerpy.families.family import Auxiliary, Dispersion


class PowerVariance(Classical):
    single = ("sigma",)
    dispersion = Dispersion("sigma")
    weights_are = "precisions"
    power: ClassVar[int]

    def variance(self, mu: Floats, sigma: Floats, size: Floats) -> Floats:
        return sigma**2 * mu**self.power / size

    def near(self, y: Floats, size: Floats) -> Floats:
        return np.where(np.isfinite(self.link.link(y)), y, np.mean(np.abs(y), axis=-1, keepdims=True) / 2)

    def moments(self, y: Floats, mu: Floats, weights: Floats) -> Mapping[str, Floats]:
        return {"sigma": np.sqrt(np.mean(weights * (y - mu) ** 2 / mu**self.power, axis=-1))}


class gaussian(PowerVariance):
    """Normal errors around the mean. `link`: "identity" (the default), "log", "inverse", "sqrt" or any other.

    >>> fixef(glm("y ~ 1", {"y": [8, 10, 12]}, gaussian("log"))).round(3).tolist()  # log(10)
    [2.303]
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "identity", "sigma": "log"}
    canonical_link = "identity"
    auxiliary = Auxiliary("sigma")
    meanings: ClassVar[Mapping[str, str]] = {"sigma": "SD"}
    power = 0

    @property
    def is_linear(self) -> bool:
        return type(self) is gaussian and self.link.name == "identity" and self.has_sigma

    def log_density(self, y: Any, mu: Any, sigma: Any, size: Any, xp: Any) -> Any:
        return -size * ((y - mu) / sigma) ** 2 / 2 - xp.log(sigma) + xp.log(size / (2 * xp.pi)) / 2

    def draw(self, mu: Floats, sigma: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(mu, sigma / np.sqrt(size))

    def prior_unit(self, y: Floats) -> float:
        return float(y.std(ddof=1)) if np.ptp(y) else 1.0

    def prior_location(self, y: Floats) -> float:
        return float(y.mean()) if self.link.name == "identity" else 0.0


class Positive(PowerVariance):
    support = "greater than 0"

    def in_range(self, y: Floats) -> Bools:
        return y > 0


class inverse_gaussian(Positive):
    """Positive values with variance sigma^2 mu^3. `link`: "1/mu^2" (the default), "inverse", "log" or any other.

    >>> fixef(glm("y ~ 1", {"y": [1, 2, 3]}, inverse_gaussian())).round(3).tolist()
    [0.25]
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "1/mu^2", "sigma": "log"}
    canonical_link = "1/mu^2"
    auxiliary = Auxiliary("lambda", -2)
    meanings: ClassVar[Mapping[str, str]] = {"sigma": "SD / mean^1.5"}
    power = 3

    def log_density(self, y: Any, mu: Any, sigma: Any, size: Any, xp: Any) -> Any:
        given_mean = -size * ((y / mu - 1) / sigma) ** 2 / (2 * y) + xp.undefined_where(mu < 0)
        return given_mean - xp.log(sigma) + xp.log(size / (2 * xp.pi)) / 2 - 1.5 * xp.log(y)

    def draw(self, mu: Floats, sigma: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return rng.wald(np.where(mu > 0, mu, np.nan), size / sigma**2)


class Gamma(Positive):
    """Positive values with coefficient of variation sigma. `link`: "inverse" (the default), "log" or any other.

    >>> fixef(glm("y ~ 1", {"y": [1, 2, 3]}, Gamma())).round(3).tolist()
    [0.5]
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "inverse", "sigma": "log"}
    canonical_link = "inverse"
    auxiliary = Auxiliary("shape", -2)
    dispersion = Dispersion("sigma", -2, "shape")
    meanings: ClassVar[Mapping[str, str]] = {"sigma": "SD / mean"}
    power = 2

    def log_density(self, y: Any, mu: Any, sigma: Any, size: Any, xp: Any) -> Any:
        shape = size / sigma**2
        ratio = y / mu
        normaliser = xp.log(size / (2 * xp.pi)) / 2 - xp.log(sigma) - xp.stirling_error(shape)
        return shape * (xp.log(ratio) - (ratio - 1)) + normaliser - xp.log(y)

    def draw(self, mu: Floats, sigma: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return rng.gamma(size / sigma**2, np.where(mu > 0, mu, np.nan) * sigma**2 / size)
