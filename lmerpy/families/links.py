"""Link functions. A user's own works on arrays; lmerpy's means are also traced, which gives their derivatives."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.tracing import xp
from lmerpy.tracing.calculus import derivatives
from lmerpy.tracing.expressions import traced, variable
from lmerpy.tracing.program import Program

_LARGEST_LOG_RATE = 300  # keeps cloglog's rate, and its square, finite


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


class TracedLink(Link):
    """Its `mean` uses only what works on arrays and on expressions alike."""

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        first, second = _slopes(self).elementwise(eta)
        return first, second

    def excludes(self, eta: Any, y: Any) -> Any:
        """Where `eta` is not allowed although it has a mean."""
        return False


@cache
def _slopes(link: TracedLink) -> Program:
    eta: Any = variable(0, 0)
    (first,) = derivatives([traced(link.mean(eta))], {eta: traced(1)})
    return Program([first, *derivatives([first], {eta: traced(1)})])


class Logit(TracedLink):
    def link(self, mu: Floats) -> Floats:
        return special.logit(mu)

    def mean(self, eta: Floats) -> Floats:
        return special.expit(eta)


class Probit(TracedLink):
    def link(self, mu: Floats) -> Floats:
        return special.ndtri(mu)

    def mean(self, eta: Floats) -> Floats:
        return special.ndtr(eta)


class Cauchit(TracedLink):
    def link(self, mu: Floats) -> Floats:
        inside = np.where((mu > 0) & (mu < 1), np.tan(np.pi * (mu - 0.5)), np.nan)
        return np.select([mu == 0, mu == 1], [-np.inf, np.inf], inside)

    def mean(self, eta: Floats) -> Floats:
        return np.arctan2(1, -eta) / np.pi


class Cloglog(TracedLink):
    def link(self, mu: Floats) -> Floats:
        return np.log(-np.log1p(-mu))

    def mean(self, eta: Floats) -> Floats:
        return -np.expm1(-np.exp(np.minimum(eta, _LARGEST_LOG_RATE)))


class Loglog(TracedLink):
    def link(self, mu: Floats) -> Floats:
        return -np.log(-np.log(mu))

    def mean(self, eta: Floats) -> Floats:
        return np.exp(-np.exp(np.minimum(-eta, _LARGEST_LOG_RATE)))


class Log(TracedLink):
    def link(self, mu: Floats) -> Floats:
        return np.log(mu)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)


class Identity(TracedLink):
    def link(self, mu: Floats) -> Floats:
        return mu

    def mean(self, eta: Floats) -> Floats:
        return eta

    def slopes(self, eta: Floats) -> tuple[Floats, Floats]:
        return np.ones(np.shape(eta)), np.zeros(np.shape(eta))  # so that linear models need no compiled interpreter


@dataclass(frozen=True)
class Power(TracedLink):
    """eta = mu^exponent."""

    exponent: float

    @property
    def name(self) -> str:
        return {0.5: "sqrt", -1: "inverse", -2: "1/mu^2"}.get(self.exponent, f"mu^{self.exponent:g}")

    def link(self, mu: Floats) -> Floats:
        return mu**self.exponent

    def mean(self, eta: Floats) -> Floats:
        return eta ** (1 / self.exponent)  # as in R, sqrt and inverse take a negative eta too

    def excludes(self, eta: Any, y: Any) -> Any:
        """Under sqrt, a positive response would have a second, false mode at -eta."""
        return xp.logical_and(eta < 0, y > 0) if self.exponent == 0.5 else False


_OF_PROBABILITIES = (Logit(), Probit(), Cauchit(), Cloglog(), Loglog())
LINKS: dict[str, Link] = {
    link.name: link for link in (*_OF_PROBABILITIES, Log(), Identity(), Power(0.5), Power(-1), Power(-2))
}
OF_PROBABILITIES = tuple(link.name for link in _OF_PROBABILITIES)
