"""Counts that vary more or less than Poisson's, with glmmTMB's parameters (Brooks et al. 2017, R Journal 9(2))."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.families.counts import NO_EXCESS, Counts, negative_binomial, poisson, poisson_draws
from lmerpy.families.family import Dispersion, Family
from lmerpy.families.inversion import draw_by_inversion
from lmerpy.families.links import Link
from lmerpy.families.wrappers import truncated

_LEAST_PHI = 0.25
_FAR_TAIL = 12  # SDs below the mean, where no count is ever drawn


class nbinom2(negative_binomial):
    """Counts with variance mu + mu^2 / theta. `dispformula` predicts the log of the shape `theta`.

    It is the distribution of `negative_binomial`, with glmmTMB's approximation in place of lme4's.

    >>> round(logLik(glmer("TICKS ~ YEAR + (1 | LOCATION)", load_dataset("grouseticks"), nbinom2)))
    -921
    """

    def __init__(self, link: str | Link | None = None, theta: float | str | None = None) -> None:
        super().__init__(theta, link)

    @property
    def is_classical(self) -> bool:
        return False

    def title(self, scalars: Mapping[str, float]) -> str:
        return self.name


class LinearVariance(Family):
    """Counts whose variance is a multiple of their mean."""

    links: ClassVar[Mapping[str, str]] = {"mu": "log", "phi": "log"}
    single = ("phi",)
    dispersion = Dispersion("phi")
    support = Counts.support
    discrete = True
    in_range = Counts.in_range

    def mean(self, mu: Floats, phi: Floats) -> Floats:
        return mu

    def typical(self, y: Floats) -> Mapping[str, float]:
        mu = y.mean() + 0.5 / len(y)
        return {"mu": mu, "phi": max(y.var() / mu, 1.0) ** 0.5}  # the predictors will explain some of the variance


class nbinom1(LinearVariance):
    """Negative binomial counts with variance mu (1 + phi). `dispformula` predicts log(phi).

    >>> fitted(glm("y ~ 1", {"y": [0, 2, 13]}, nbinom1)).round(2).tolist()
    [5.0, 5.0, 5.0]
    """

    meanings: ClassVar[Mapping[str, str]] = {"phi": "variance / mean - 1"}

    def log_density(self, y: Any, mu: Any, phi: Any, xp: Any) -> Any:
        shape = mu / phi
        return xp.xlogy(y, mu) - (y + shape) * xp.log1p(phi) + xp.log_rising(shape, y) - xp.log_gamma(y + 1)

    def variance(self, mu: Floats, phi: Floats) -> Floats:
        return mu * (1 + phi)

    def draw(self, mu: Floats, phi: Floats, rng: np.random.Generator) -> Floats:
        return poisson_draws(rng.gamma(np.maximum(mu, 0) / phi, phi), rng)

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        if self.constants or values["phi"].max() > NO_EXCESS:
            return None
        return "The counts are not overdispersed, so phi is 0. Use the poisson family, or genpois if they vary less."


class genpois(LinearVariance):
    """Generalised Poisson counts with variance mu phi, where phi may be below 1. `dispformula` predicts log(phi).

    The distribution is that of Consul and Jain (1973, Technometrics 15, 791-799).

    >>> fitted(glm("y ~ 1", {"y": [0, 2, 13]}, genpois)).round(2).tolist()
    [5.0, 5.0, 5.0]
    """

    meanings: ClassVar[Mapping[str, str]] = {"phi": "variance / mean"}

    def log_density(self, y: Any, mu: Any, phi: Any, xp: Any) -> Any:
        shrinkage = phi**-0.5
        theta = mu * shrinkage
        rate = theta + (1 - shrinkage) * y
        log_probability = xp.log(theta) + (y - 1) * xp.log(rate) - rate - xp.log_gamma(y + 1)
        return xp.where(y == 0, -theta, log_probability) + xp.undefined_where(mu < 0)

    def variance(self, mu: Floats, phi: Floats) -> Floats:
        return mu * phi

    def draw(self, mu: Floats, phi: Floats, rng: np.random.Generator) -> Floats:
        """With phi above 1, a count is all the descendants of Poisson ancestors who have Poisson offspring."""
        drawn = np.zeros(np.shape(mu))
        is_under = phi < 1
        own = {"mu": mu[is_under], "phi": phi[is_under]}
        lowest = np.floor(np.maximum(own["mu"] - _FAR_TAIL * np.sqrt(self.variance(**own)), 0))
        drawn[is_under] = draw_by_inversion(self, own, lowest, rng.random(len(lowest)))

        rows = np.flatnonzero(~is_under)
        shrinkage = np.ravel(phi) ** -0.5
        born = poisson_draws(np.ravel(mu)[rows] * shrinkage[rows], rng)
        while len(rows):
            drawn.flat[rows] += born
            rows = rows[born > 0]
            born = poisson_draws(born[born > 0] * (1 - shrinkage[rows]), rng)
        return drawn

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        if values["phi"].min() >= _LEAST_PHI:
            return None
        return (
            f"In some rows phi is below {_LEAST_PHI}, where genpois is no longer a distribution, so the estimates are "
            "not reliable. Simplify any dispformula or, if the counts have an upper limit, use binomial."
        )


class truncated_poisson(truncated):
    """`poisson` counts that cannot be 0. With a `ziformula` it makes a hurdle model.

    >>> fixef(glm("y ~ 1", {"y": [1, 1, 2, 4]}, truncated_poisson)).round(3).tolist()
    [0.466]
    """

    def __init__(self, link: str | Link | None = None) -> None:
        super().__init__(poisson(link))


class truncated_nbinom1(truncated):
    """`nbinom1` counts that cannot be 0. With a `ziformula` it makes a hurdle model.

    >>> fitted(glm("y ~ 1", {"y": [1, 3, 4, 12]}, truncated_nbinom1)).round(2).tolist()
    [5.0, 5.0, 5.0, 5.0]
    """

    def __init__(self, link: str | Link | None = None, phi: float | str | None = None) -> None:
        super().__init__(nbinom1(link, phi=phi))


class truncated_nbinom2(truncated):
    """`nbinom2` counts that cannot be 0. With a `ziformula` it makes a hurdle model.

    >>> fitted(glm("y ~ 1", {"y": [1, 3, 4, 12]}, truncated_nbinom2)).round(2).tolist()
    [5.0, 5.0, 5.0, 5.0]
    """

    def __init__(self, link: str | Link | None = None, theta: float | str | None = None) -> None:
        super().__init__(nbinom2(link, theta))
