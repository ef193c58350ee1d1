"""Families from the beta distribution with mean mu and precision phi.

Ferrari and Cribari-Neto (2004, J. Appl. Stat. 31, 799-815).
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logit

from lmerpy.arrays import Bools, Floats
from lmerpy.errors import ArgumentError, DataError
from lmerpy.families.binomial import Trials
from lmerpy.families.family import Dispersion, Family
from lmerpy.families.links import Link

_VAST_PRECISION = 1e6
_EXACT = 1e-4
_SMALLEST = np.finfo(np.float64).tiny
_LARGEST = np.nextafter(1.0, 0.0)


class BetaBased(Family):
    links: ClassVar[Mapping[str, str]] = {"mu": "logit", "phi": "log"}
    single: ClassVar[tuple[str, ...]] = ("phi",)
    dispersion = Dispersion("phi")
    meanings: ClassVar[Mapping[str, str]] = {"phi": "precision"}

    def mean(self, mu: Floats, **others: Floats) -> Floats:
        return mu

    def typical(self, y: Floats) -> Mapping[str, float]:
        mu = (y.sum() + 0.5) / (len(y) + 1)
        return {"mu": mu, "phi": 1 + mu * (1 - mu) / (y.var() or 1)}

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        is_inside = (y > 0) & (y < 1)
        gaps = np.abs(y - values["mu"])[..., is_inside]
        if "phi" in self.constants or np.any(gaps > _EXACT * y[is_inside]):
            return None
        return "The model fits every response between 0 and 1 exactly, so the likelihood has no maximum. Remove terms."


def _log_beta_density(y: Any, mu: Any, phi: Any, xp: Any) -> Any:
    """With Stirling's formula taken out of each gamma function, so that a large phi loses no digits."""
    a = mu * phi
    b = (1 - mu) * phi
    kernel = a * (xp.log(y) - xp.log(mu)) + b * (xp.log1p(-y) - xp.log(1 - mu)) - xp.log(y) - xp.log1p(-y)
    normaliser = (xp.log(mu) + xp.log(1 - mu) + xp.log(phi) - xp.log(2 * xp.pi)) / 2
    return kernel + normaliser + xp.stirling_error(phi) - xp.stirling_error(a) - xp.stirling_error(b)


def _beta_draws(mu: Floats, phi: Floats, rng: np.random.Generator) -> Floats:
    """A draw that rounds to 0 or 1 is given the nearest number inside."""
    shapes = np.maximum([mu * phi, (1 - mu) * phi], _SMALLEST)
    return np.clip(rng.beta(*shapes), _SMALLEST, _LARGEST)


class beta_family(BetaBased):
    """Proportions between 0 and 1, with variance mu (1 - mu) / (1 + phi). `dispformula` predicts log(phi).

    >>> fitted(glm("y ~ 1", {"y": [0.2, 0.5, 0.8]}, beta_family)).round(3).tolist()
    [0.5, 0.5, 0.5]
    """

    support = "above 0 and below 1"

    def in_range(self, y: Floats) -> Bools:
        return (y > 0) & (y < 1)

    def log_density(self, y: Any, mu: Any, phi: Any, xp: Any) -> Any:
        return _log_beta_density(y, mu, phi, xp)

    def variance(self, mu: Floats, phi: Floats) -> Floats:
        return mu * (1 - mu) / (1 + phi)

    def draw(self, mu: Floats, phi: Floats, rng: np.random.Generator) -> Floats:
        return _beta_draws(mu, phi, rng)


class ordbeta(BetaBased):
    """Proportions that can be exactly 0 or 1, as from a slider (Kubinec 2023, Political Analysis 31, 519-536).

    A response is 0 with probability expit(lower - eta), 1 with expit(eta - upper), and otherwise as in `beta_family`.
    As in glmmTMB, the fitted value is expit(eta): the mean of the responses between the ends.

    >>> fitted(glm("y ~ 1", {"y": [0, 0.3, 0.7, 1]}, ordbeta)).round(3).tolist()
    [0.5, 0.5, 0.5, 0.5]
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "logit", "phi": "log", "lower": "identity", "upper": "identity"}
    single = ("phi", "lower", "upper")
    meanings: ClassVar[Mapping[str, str]] = {"phi": "precision", "lower": "cutpoint of 0", "upper": "cutpoint of 1"}
    support = "from 0 to 1"

    def __init__(self, link: str | Link | None = None, **formulas: str | float | None) -> None:
        super().__init__(link, **formulas)
        if self.link.name != "logit":
            raise ArgumentError(f"ordbeta's cutpoints are logits, so it cannot take the {self.link.name} link.")

    @property
    def has_zeros(self) -> bool:
        return True

    def in_range(self, y: Floats) -> Bools:
        return (y >= 0) & (y <= 1)

    def log_density(self, y: Any, mu: Any, phi: Any, lower: Any, upper: Any, xp: Any) -> Any:
        eta = xp.logit(mu)
        between = xp.log(xp.expit(eta - lower)) + xp.log(xp.expit(upper - eta)) + xp.log(-xp.expm1(lower - upper))
        at_end = xp.where(y == 0, xp.log(xp.expit(lower - eta)), xp.log(xp.expit(eta - upper)))
        return xp.where((y == 0) | (y == 1), at_end, between + _log_beta_density(y, mu, phi, xp))

    def expectation(self, mu: Floats, phi: Floats, lower: Floats, upper: Floats) -> Floats:
        return mu * expit(logit(mu) - lower) + (1 - mu) * expit(logit(mu) - upper)

    def variance(self, mu: Floats, phi: Floats, lower: Floats, upper: Floats) -> Floats:
        at_one = expit(logit(mu) - upper)
        between = expit(logit(mu) - lower) - at_one
        mean_square = at_one + between * (mu**2 + mu * (1 - mu) / (1 + phi))
        return mean_square - self.expectation(mu, phi, lower, upper) ** 2

    def draw(self, mu: Floats, phi: Floats, lower: Floats, upper: Floats, rng: np.random.Generator) -> Floats:
        latent = rng.logistic(logit(mu))
        return np.select([latent < lower, latent > upper], [0.0, 1.0], _beta_draws(mu, phi, rng))

    def typical(self, y: Floats) -> Mapping[str, float]:
        typical = super().typical(y[(y > 0) & (y < 1)])
        eta = logit(typical["mu"])
        zeros, ones = (np.array([np.sum(y == 0), np.sum(y == 1)]) + 0.5) / (len(y) + 1.5)
        return {**typical, "lower": eta + logit(zeros), "upper": eta - logit(ones)}

    def check_response(self, y: Floats, trials: Floats) -> None:
        if not np.any((y > 0) & (y < 1)):
            raise DataError("Every response is 0 or 1, which leaves ordbeta no proportions. Use binomial.")

    def units(self, y: Floats) -> Floats:
        return np.ones(len(self.predicted))

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        exact_fit = super().boundary_note(values, y)
        if exact_fit:
            return exact_fit
        ends = {"lower": 0, "upper": 1}
        unseen = {name: end for name, end in ends.items() if name not in self.constants and not np.any(y == end)}
        if len(unseen) == len(ends):
            return "No response is 0 or 1, so the cutpoints have no finite estimates. Use beta_family."
        if not unseen:
            return None
        ((name, end),) = unseen.items()
        return f"No response is {end}, so the {name} cutpoint has no finite estimate. The others are not affected."


class betabinomial(BetaBased, Trials):
    """Successes out of trials, whose probability varies from row to row with the precision phi.

    The variance is the binomial one times (phi + trials) / (phi + 1). `dispformula` predicts log(phi).

    >>> fit = glm("cbind(yes, no) ~ 1", {"yes": [1, 5, 9], "no": [9, 5, 1]}, betabinomial)
    >>> fitted(fit).round(3).tolist()
    [0.5, 0.5, 0.5]
    """

    draw_average = Family.draw_average  # a sum of such counts is not one

    def log_density(self, y: Any, mu: Any, phi: Any, size: Any, xp: Any) -> Any:
        rising = xp.log_rising(mu * phi, size * y) + xp.log_rising((1 - mu) * phi, size * (1 - y))
        return self.log_probability(y, mu, 1 - mu, size, xp) + rising - xp.log_rising(phi, size)

    def variance(self, mu: Floats, phi: Floats, size: Floats) -> Floats:  # type: ignore[override]
        return mu * (1 - mu) / size * (phi + size) / (phi + 1)

    def draw(self, mu: Floats, phi: Floats, size: Floats, rng: np.random.Generator) -> Floats:  # type: ignore[override]
        return super().draw(size, rng, mu=_beta_draws(mu, phi, rng))

    def check_response(self, y: Floats, trials: Floats) -> None:
        if trials.max() <= 1 and "phi" not in self.constants:
            raise DataError(
                "Rows of one trial cannot show overdispersion, so betabinomial's phi has no estimate. Use the "
                "binomial family, or sum the rows that share their predictors and fit cbind(successes, failures)."
            )

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        if self.constants or values["phi"].min() < _VAST_PRECISION:
            return None
        return "The counts are not overdispersed, so the precision has no finite estimate. Use the binomial family."
