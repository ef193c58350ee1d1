"""Counts."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.families.classical import Classical, is_whole
from lmerpy.families.family import Auxiliary, Dispersion
from lmerpy.families.links import Link

_LARGEST_MEAN = 1e18  # that NumPy draws from
NO_EXCESS = 1e-5  # of the variance over the mean


class Counts(Classical):
    support = "a count: a whole number of 0 or more"
    discrete = True

    def in_range(self, y: Floats) -> Bools:
        return (y >= 0) & is_whole(y)

    def near(self, y: Floats, size: Floats) -> Floats:
        return y + np.minimum(0.5, np.mean(y, axis=-1, keepdims=True) + 1e-3)


def poisson_draws(mu: Floats, rng: np.random.Generator) -> Floats:
    """A mean that a link has taken below the range counts as 0."""
    return rng.poisson(np.clip(np.nan_to_num(mu), 0, _LARGEST_MEAN)).astype(np.float64)


class poisson(Counts):
    """Counts whose variance is their mean. `link`: "log" (the default), "sqrt", "identity" or any other.

    >>> fixef(glm("y ~ 1", {"y": [7, 9, 11]}, poisson("sqrt"))).round(3).tolist()
    [3.0]
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "log"}
    canonical_link = "log"
    mean_name = "rate"

    def log_density(self, y: Any, mu: Any, xp: Any) -> Any:
        return xp.xlogy(y, mu) - mu - xp.log_gamma(y + 1) + xp.undefined_where(mu < 0)

    def accepts(self, y: Floats, weights: Floats) -> Bools:
        is_average = is_whole(y * weights) & is_whole(weights)  # of the rows that the weight counts
        return self.in_range(y) | ((y >= 0) & is_average)

    def variance(self, mu: Floats) -> Floats:
        return mu

    def draw(self, mu: Floats, rng: np.random.Generator) -> Floats:
        return poisson_draws(mu, rng)

    def draw_average(self, values: Mapping[str, Floats], size: Floats, repeats: Floats, rng: Any) -> Floats:
        return poisson_draws(values["mu"] * repeats, rng) / repeats  # a sum of Poisson counts is one


class negative_binomial(Counts):
    """Counts with variance mu + mu^2 / theta. The shape `theta` is estimated unless given; `link` is as for `poisson`.

    >>> round(sum(fitted(glm("y ~ 1", {"y": [0, 2, 13]}, negative_binomial(theta=2)))), 2)
    15.0
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "log", "theta": "log"}
    single = ("theta",)
    dispersion = Dispersion("theta")
    meanings: ClassVar[Mapping[str, str]] = {"theta": "shape"}
    auxiliary = Auxiliary("reciprocal_dispersion")

    def __init__(self, theta: float | str | None = None, link: str | Link | None = None) -> None:
        super().__init__(link, theta=theta)

    @property
    def theta(self) -> float | None:
        """As it was given."""
        return self.constants.get("theta")

    def title(self, scalars: Mapping[str, float]) -> str:
        theta = {**self.constants, **scalars}.get("theta")
        return "Negative Binomial" if theta is None else f"Negative Binomial({theta:.4f})"

    def log_density(self, y: Any, mu: Any, theta: Any, xp: Any) -> Any:
        given_mean = xp.xlogy(y, mu) - (y + theta) * xp.log1p(mu / theta)
        return given_mean + xp.log_rising(theta, y) - xp.log_gamma(y + 1) + xp.undefined_where(mu < 0)

    def variance(self, mu: Floats, theta: Floats) -> Floats:
        return mu * (1 + mu / theta)

    def draw(self, mu: Floats, theta: Floats, rng: np.random.Generator) -> Floats:
        return poisson_draws(mu * rng.gamma(theta, 1 / theta), rng)

    def moments(self, y: Floats, mu: Floats, weights: Floats) -> Mapping[str, Floats]:
        excess = np.sum(weights * ((y - mu) ** 2 / mu - 1), axis=-1) / np.sum(weights * mu, axis=-1)
        return {"theta": 1 / np.maximum(excess, 0.3 / (1 + np.mean(mu, axis=-1)))}  # clear of the Poisson limit

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        if self.constants or y.mean() / values["theta"].min() > NO_EXCESS:
            return None
        return "The counts are not overdispersed, so the shape has no finite estimate. Use the poisson family."
