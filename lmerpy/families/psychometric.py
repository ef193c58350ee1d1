"""The psychometric function with lapses (Wichmann and Hill 2001, Percept. Psychophys. 63, 1293-1313)."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, choose
from lmerpy.families.binomial import Trials
from lmerpy.families.links import LINKS, Link

SIGMOIDS = ("probit", "logit", "cloglog")
_NO_LAPSES = 1e-6


class psychometric(Trials):
    """Binary responses from observers who sometimes lapse: p = (1 - lapse) F(eta) + lapse / 2.

    The response is as for `binomial`: 0 or 1, two labels, or `cbind(successes, failures)`.

    lapse: the share of trials answered at random. A formula predicts its logit, and a number fixes it. In a
        Bayesian fit, "~ beta(1 | id)" gives each observer a rate from Beta(`lapse_a`, `lapse_b`).
    guess: for a forced choice scored as correct or not, the chance of guessing right, such as 1 / 2 or 1 / 4.
        Then p = guess + (1 - guess) (1 - lapse) F(eta).
    link: F is the inverse of "probit", "logit" or "cloglog", which on a log stimulus is the Weibull function.

    >>> from lmerpy import psychometric
    >>> psychometric(lapse="~ beta(1 | id)", guess=1 / 4)
    psychometric(lapse='~ beta(1 | id)', guess=0.25, link='probit')
    """

    links: ClassVar[Mapping[str, str]] = {"eta": "identity", "lapse": "logit"}

    def __init__(self, lapse: str | float = "~ 1", guess: float | None = None, link: str = "probit") -> None:
        super().__init__(lapse=lapse)
        if guess is not None and not (isinstance(guess, Real) and 0 <= guess < 1):
            raise ArgumentError(f"guess must be a number from 0 to below 1, such as 1 / alternatives, not {guess!r}.")
        self.guess = None if guess is None else float(guess)
        self._sigmoid = choose("link", link, SIGMOIDS)

    @property
    def arguments(self) -> Mapping[str, Any]:
        return {**super().arguments, "guess": self.guess, "link": self._sigmoid}

    @property
    def link(self) -> Link:
        return LINKS[self._sigmoid]

    @property
    def has_expected_information(self) -> bool:
        return True

    @property
    def chances(self) -> tuple[float, float]:
        """Of a success: on an attentive trial where F is 0, and on a lapse."""
        return (0.0, 0.5) if self.guess is None else (self.guess, self.guess)

    def mean(self, eta: Floats, lapse: Floats) -> Floats:
        floor, chance = self.chances
        return (1 - lapse) * (floor + (1 - floor) * self.link.mean(eta)) + lapse * chance

    def log_density(self, y: Any, eta: Any, lapse: Any, size: Any, xp: Any) -> Any:
        floor, chance = self.chances
        F = self.link.mean(eta)
        if self.constants.get("lapse") == 0 and not floor:  # the logarithms then stay exact in F's tails
            return self.log_probability(y, F, 1 - F, size, xp)
        failure = (1 - lapse) * (1 - floor) * (1 - F) + lapse * (1 - chance)
        return self.log_probability(y, self.mean(eta, lapse), failure, size, xp)

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        if "lapse" in self.constants or values["lapse"].max() > _NO_LAPSES:
            return None
        return "The data show no lapses, so the logit of their rate has no finite estimate. Use psychometric(lapse=0)."

    def typical(self, y: Floats) -> Mapping[str, float]:
        return {"eta": 0.0, "lapse": 0.05}

    def units(self, y: Floats) -> Floats:
        """Those of `stan_glmer` for the binomial family."""
        return np.array([4 / np.sqrt(2 * np.pi) if self._sigmoid == "probit" else 1.0, 1.0])[: len(self.predicted)]
