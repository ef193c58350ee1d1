"""Link functions. A new one needs `name`, `link`, `mean` and `slopes`; the rest only sharpens the tails."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from lmerpy.arrays import Floats

LogTerms = tuple[Floats, Floats, Floats]  # a logarithm with its first two derivatives in eta


@dataclass(frozen=True)
class Link:
    """The base of link functions. A subclass with `link`, `mean` and `slopes` serves as any family's `link`.

    >>> import numpy as np
    >>> class Log2(Link):
    ...     def link(self, mu):
    ...         return np.log2(mu)
    ...     def mean(self, eta):
    ...         return 2**eta
    ...     def slopes(self, eta):
    ...         return np.log(2) * 2**eta, np.log(2) ** 2 * 2**eta
    >>> fixef(glm("y ~ 1", {"y": [6, 8, 10]}, poisson(Log2()))).round(3).tolist()
    [3.0]
    """

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def link(self, mu: Floats) -> Floats:
        """The linear predictor at which the mean is `mu`."""
        raise NotImplementedError

    def mean(self, eta: Floats) -> Floats:
        """The inverse of `link`; NaN where there is none."""
        raise NotImplementedError

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        """The first and second derivatives of `mean`."""
        raise NotImplementedError

    def log_mean(self, eta: Floats) -> LogTerms:
        return _logarithm(self.mean(eta), *self.slopes(eta))

    def log_complement(self, eta: Floats) -> LogTerms:
        """Of 1 - mean."""
        first, second = self.slopes(eta)
        return _logarithm(1 - self.mean(eta), -first, -second)


def _logarithm(value: Floats, first: Floats, second: Floats) -> LogTerms:
    return np.log(value), first / value, second / value - (first / value) ** 2


class _Symmetric(Link):
    def log_complement(self, eta: Floats) -> LogTerms:
        value, first, second = self.log_mean(-eta)
        return value, -first, second


class Logit(_Symmetric):
    def link(self, mu: Floats) -> Floats:
        return special.logit(mu)

    def mean(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        mu, rest = self.mean(eta), self.mean(-eta)
        return mu * rest, mu * rest * (rest - mu)

    def log_mean(self, eta: Floats) -> LogTerms:
        rest = self.mean(-eta)
        return special.log_expit(eta), rest, -rest * self.mean(eta)


class Probit(_Symmetric):
    def link(self, mu: Floats) -> Floats:
        return special.ndtri(mu)

    def mean(self, eta: Floats) -> Floats:
        return special.ndtr(eta)

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        density = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
        return density, -eta * density

    def log_mean(self, eta: Floats) -> LogTerms:
        value = special.log_ndtr(eta)
        hazard = np.exp(-(eta**2) / 2 - value) / np.sqrt(2 * np.pi)
        return value, hazard, -hazard * (eta + hazard)


class Cauchit(_Symmetric):
    def link(self, mu: Floats) -> Floats:
        return np.where((mu == 0) | (mu == 1), (mu - 0.5) * np.inf, np.tan(np.pi * (mu - 0.5)))

    def mean(self, eta: Floats) -> Floats:
        return np.arctan2(1, -eta) / np.pi

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        density = 1 / (np.pi * (1 + eta**2))
        return density, -2 * np.pi * eta * density**2


class Cloglog(Link):
    def link(self, mu: Floats) -> Floats:
        return np.log(-np.log1p(-mu))

    def mean(self, eta: Floats) -> Floats:
        return -np.expm1(-np.exp(eta))

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        rate = self._rate(eta)
        return rate * np.exp(-rate), rate * np.exp(-rate) * (1 - rate)

    def log_mean(self, eta: Floats) -> LogTerms:
        rate = self._rate(eta)
        first = 1 / special.exprel(rate)
        return (
            np.where(eta < 0, eta + np.log(special.exprel(-rate)), np.log1p(-np.exp(-rate))),
            first,
            first * (1 - rate - first),
        )

    def log_complement(self, eta: Floats) -> LogTerms:
        value = -self._rate(eta)
        return value, value, value

    @staticmethod
    def _rate(eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, 300))  # finite, so that a count of zero times it is zero


class Log(Link):
    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        mu = np.exp(eta)
        return mu, mu

    def log_mean(self, eta: Floats) -> LogTerms:
        return eta, np.ones_like(eta), np.zeros_like(eta)


class Identity(Link):
    def link(self, mu: Floats) -> Floats:
        return mu

    def mean(self, eta: Floats) -> Floats:
        return eta

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        return np.ones_like(eta), np.zeros_like(eta)


@dataclass(frozen=True)
class Power(Link):
    """eta = mu^exponent."""

    exponent: float

    @property
    def name(self) -> str:
        return {0.5: "sqrt", -1: "inverse", -2: "1/mu^2"}.get(self.exponent, f"mu^{self.exponent:g}")

    def link(self, mu: Floats) -> Floats:
        return mu**self.exponent

    def mean(self, eta: Floats) -> Floats:
        return eta ** (1 / self.exponent)  # as in R, sqrt and inverse take a negative eta too

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        first = self.mean(eta) / (self.exponent * eta)
        return first, first * (1 / self.exponent - 1) / eta


LINKS = {
    link.name: link
    for link in (Logit(), Probit(), Cauchit(), Cloglog(), Log(), Identity(), Power(0.5), Power(-1), Power(-2))
}
