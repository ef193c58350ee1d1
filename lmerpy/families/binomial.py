"""Successes out of trials. The response is their proportion, and its `size` the number of trials."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.errors import ArgumentError
from lmerpy.families.classical import Classical, is_whole
from lmerpy.families.family import Family

_LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


class Trials(Family):
    """Independent trials, each a success with the probability `mean`."""

    support = "0 or 1, or a proportion with its numbers of trials as weights, or cbind(successes, failures)"
    discrete = True
    weights_are = "trials"
    mean_name = "prob"

    @staticmethod
    def log_probability(y: Any, success: Any, failure: Any, size: Any, xp: Any) -> Any:
        """Given the probability of each outcome, since 1 - p would round to 0."""
        orders = xp.log_gamma(size + 1) - xp.log_gamma(size * y + 1) - xp.log_gamma(size * (1 - y) + 1)
        return size * (xp.xlogy(y, success) + xp.xlogy(1 - y, failure)) + orders

    def in_range(self, y: Floats) -> Bools:
        return (y >= 0) & (y <= 1)

    def accepts(self, y: Floats, weights: Floats) -> Bools:
        return (y == 0) | (y == 1) | ((y > 0) & (y < 1) & is_whole(y * weights) & is_whole(weights))

    def variance(self, size: Floats, **parameters: Floats) -> Floats:
        p = self.mean(**parameters)
        return p * (1 - p) / size

    def draw(self, size: Floats, rng: np.random.Generator, **parameters: Floats) -> Floats:
        trials = np.nan_to_num(size)  # a row without trials has no proportion
        if not is_whole(trials).all():
            raise ArgumentError("Simulating a binomial response needs whole numbers of trials as weights.")
        p = np.clip(self.mean(**parameters), 0, 1)
        return rng.binomial(np.round(trials).astype(np.int64), p) / np.round(size)

    def draw_average(self, values: Mapping[str, Floats], size: Floats, repeats: Floats, rng: Any) -> Floats:
        return self.draw_with(values, size * repeats, rng)


class binomial(Trials, Classical):
    """Successes out of trials. `link`: "logit" (the default), "probit", "cloglog", "cauchit", "log" or any other.

    The response is 0 or 1, a factor whose second level is the success, `cbind(successes, failures)`, or a proportion
    with its trials as `weights`.

    >>> fixef(glm("cbind(yes, no) ~ 1", {"yes": [30, 45], "no": [20, 5]}, binomial("probit"))).round(3).tolist()
    [0.674]
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "logit"}
    canonical_link = "logit"
    edgeless_link = "logit"

    def log_density(self, y: Any, mu: Any, size: Any, xp: Any) -> Any:
        return self.log_probability(y, mu, 1 - mu, size, xp) + xp.undefined_where((mu < 0) | (1 - mu < 0))

    def near(self, y: Floats, size: Floats) -> Floats:
        return (size * y + 0.5) / (size + 1)

    def units(self, y: Floats) -> Floats:
        return np.ones(1)

    def latent_variance(self) -> float | None:
        return _LATENT_VARIANCES.get(self.link.name)
