"""The psychometric function with lapses (Wichmann and Hill 2001, Percept. Psychophys. 63, 1293-1313)."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.special import xlogy

from lmerpy.arrays import Floats
from lmerpy.bayes.process.family import ProcessFamily
from lmerpy.errors import ArgumentError, choose
from lmerpy.numerics.families import Family, binomial
from lmerpy.numerics.links import LINKS, Link

SIGMOIDS = ("probit", "logit", "cloglog")


class psychometric(ProcessFamily):
    """Binary responses from observers who sometimes lapse: p = (1 - lapse) F(eta) + lapse / 2.

    The response is as for `binomial`: 0 or 1, two labels, or `cbind(successes, failures)`.

    lapse: the share of trials answered at random. "~ beta(1 | id)" gives each observer a rate from
        Beta(`lapse_a`, `lapse_b`); any other formula predicts its logit; a number fixes it.
    guess: for a forced choice scored as correct or not, the chance of guessing right, such as 1 / 2 or 1 / 4.
        Then p = guess + (1 - guess) (1 - lapse) F(eta).
    link: F is the inverse of "probit", "logit" or "cloglog", which on a log stimulus is the Weibull function.

    >>> from lmerpy import psychometric
    >>> psychometric(lapse="~ beta(1 | id)", guess=1 / 4)
    psychometric(lapse='~ beta(1 | id)', guess=0.25, link='probit')
    """

    links: ClassVar[Mapping[str, str]] = {"eta": "identity", "lapse": "logit"}
    discrete = True

    def __init__(self, lapse: str | float = "~ 1", guess: float | None = None, link: str = "probit") -> None:
        super().__init__(lapse=lapse)
        if guess is not None and not (isinstance(guess, Real) and 0 <= guess < 1):
            raise ArgumentError(f"guess must be a number from 0 to below 1, such as 1 / alternatives, not {guess!r}.")
        self.guess, self._sigmoid = None if guess is None else float(guess), choose("link", link, SIGMOIDS)

    @property
    def arguments(self) -> Mapping[str, Any]:
        return {**super().arguments, "guess": self.guess, "link": self._sigmoid}

    @property
    def link(self) -> Link:
        return LINKS[self._sigmoid]

    @property
    def response_family(self) -> Family:
        return binomial()

    @property
    def chances(self) -> tuple[float, float]:
        """Of a success: on an attentive trial where F is 0, and on a lapse."""
        return (0.0, 0.5) if self.guess is None else (self.guess, self.guess)

    def mean(self, eta: Floats, lapse: Floats) -> Floats:
        floor, chance = self.chances
        return (1 - lapse) * (floor + (1 - floor) * self.link.mean(eta)) + lapse * chance

    def log_density(self, y: Floats, eta: Floats, lapse: Floats, xp: Any = np) -> Floats:
        """For each trial, if y is the proportion of successes."""
        floor, chance = self.chances
        rest = np.exp(-np.exp(eta)) if self._sigmoid == "cloglog" else self.link.mean(-eta)  # 1 - F would round to 0
        failure = (1 - lapse) * (1 - floor) * rest + lapse * (1 - chance)
        return xlogy(y, self.mean(eta, lapse)) + xlogy(1 - y, failure)

    def draw(self, eta: Floats, lapse: Floats, rng: np.random.Generator) -> Floats:
        return (rng.random(eta.shape) < self.mean(eta, lapse)).astype(np.float64)

    def typical(self, y: Floats) -> Mapping[str, float]:
        return {"eta": 0.0, "lapse": 0.05}

    def units(self, y: Floats) -> Floats:
        """Those of `stan_glmer` for the binomial family."""
        return np.array([4 / np.sqrt(2 * np.pi) if self._sigmoid == "probit" else 1.0, 1.0])[: len(self.predicted)]
