"""Response distributions (McCullagh and Nelder 1989).

A new one needs `log_density`, `variance` and `draw`, and `log_density_slope` if it has a dispersion.
Arrays are (B, n), with `weights` (n,) and `dispersion` (B, 1). A binomial y is a proportion, and
its weights are the trials. With a dispersion, weights are precisions; otherwise they count rows.
"""

from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from lmerpy.arrays import Bools, Floats
from lmerpy.errors import ArgumentError, choose
from lmerpy.numerics import kernels
from lmerpy.numerics.links import LINKS, Link


class Working(NamedTuple):
    """Each row's log-likelihood, less `Family.constant`, and its derivatives in eta."""

    log_likelihood: Floats
    score: Floats
    observed: Floats  # minus the second derivative
    expected: Floats  # its expectation; the same array under a canonical link
    expected_slope: Floats


class Family:
    """The base of response distributions. Subclass it for one of your own.

    link: the name of one of the family's `links`, by default the first, or a `Link`.

    A subclass supplies `name`, `links`, `log_density`, `variance` and `draw`, and `log_density_slope` if it
    `has_dispersion`.

    >>> isinstance(poisson(), Family), poisson().link.name
    (True, 'log')
    """

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # those it takes by name; the first is the default
    support: ClassVar[str] = "a number"
    discrete: ClassVar[bool] = False
    has_dispersion = False  # a parameter beside the mean, estimated by maximum likelihood

    def __init__(self, link: str | Link | None = None) -> None:
        self.link = link if isinstance(link, Link) else LINKS[choose("link", link or self.links[0], list(LINKS))]

    def __repr__(self) -> str:
        return f"{self.name}(link={self.link.name!r})"

    @property
    def has_sigma(self) -> bool:
        """Whether the dispersion is a scale, reported as sigma^2."""
        return self.has_dispersion and not self.discrete

    def in_range(self, y: Floats, weights: Floats) -> Bools:
        return np.isfinite(y)

    def start(self, y: Floats, weights: Floats) -> Floats:
        """A mean near y that is inside the range."""
        return y

    def log_density(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        """NaN where `mu` is out of range."""
        raise NotImplementedError

    def constant(self, y: Floats, weights: Floats) -> Floats:
        """A part of the log density that `log_density` leaves out, since it has no parameter in it."""
        return np.zeros_like(y)

    def variance(self, mu: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
        """The variance at weight 1, and its derivative in mu."""
        raise NotImplementedError

    def draw(self, mu: Floats, weights: Floats, dispersion: float, rng: np.random.Generator) -> Floats:
        raise NotImplementedError

    def log_density_slope(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        """The derivative of `log_density` in the log of the dispersion."""
        raise NotImplementedError

    def log_variance_slope(self, mu: Floats, dispersion: Floats) -> Floats | float:
        """The derivative of the log of the variance in the log of the dispersion."""
        return 1.0

    def moment_dispersion(self, y: Floats, mu: Floats, weights: Floats) -> Floats:
        """(B, 1), to start from."""
        return np.mean(weights * (y - mu) ** 2 / self.variance(mu, np.ones((1, 1)))[0], axis=-1, keepdims=True)

    def deviance(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        """Each row's contribution, not divided by the dispersion."""
        gap = self.log_density(y, y, weights, dispersion) - self.log_density(y, mu, weights, dispersion)
        return 2 * np.maximum(gap, 0) * (dispersion if self.has_sigma else 1)

    def working(self, y: Floats, eta: Floats, weights: Floats, dispersion: Floats) -> Working:
        mu, (first, second) = self.link.mean(eta), self.link.slopes(eta)
        variance, variance_slope = self.variance(mu, dispersion)
        ratio = first / variance
        ratio_slope = second / variance - ratio**2 * variance_slope
        residual, expected = weights * (y - mu), weights * first * ratio
        value = self.log_density(y, mu, weights, dispersion)
        if self.link.name == "sqrt":  # a positive response would have a second, false mode at -eta
            value = np.where((eta < 0) & (y > 0), np.nan, value)
        return Working(
            value,
            residual * ratio,
            expected - residual * ratio_slope,
            expected,
            weights * (second * ratio + first * ratio_slope),
        )


def is_whole(values: Floats) -> Bools:
    return np.abs(values - np.round(values)) < 1e-3


class binomial(Family):
    """Successes out of trials. `link`: "logit" (the default), "probit", "cloglog", "cauchit" or "log".

    The response is 0 or 1, a factor whose second level is the success, `cbind(successes, failures)`, or a proportion
    with its trials as `weights`.

    >>> fixef(glm("cbind(yes, no) ~ 1", {"yes": [30, 45], "no": [20, 5]}, binomial("probit"))).round(3).tolist()
    [0.674]
    """

    name, links, discrete = "binomial", ("logit", "probit", "cloglog", "cauchit", "log"), True
    support = "0 or 1, or a proportion with its numbers of trials as weights, or cbind(successes, failures)"

    def in_range(self, y: Floats, weights: Floats) -> Bools:
        return (y == 0) | (y == 1) | ((y > 0) & (y < 1) & is_whole(y * weights) & is_whole(weights))

    def start(self, y: Floats, weights: Floats) -> Floats:
        return (weights * y + 0.5) / (weights + 1)

    def log_density(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        return weights * (special.xlogy(y, mu) + special.xlog1py(1 - y, -mu))

    def constant(self, y: Floats, weights: Floats) -> Floats:
        return -np.log1p(weights) - special.betaln(weights * y + 1, weights * (1 - y) + 1)

    def variance(self, mu: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
        return mu * (1 - mu), 1 - 2 * mu

    def draw(self, mu: Floats, weights: Floats, dispersion: float, rng: np.random.Generator) -> Floats:
        trials = np.nan_to_num(weights)  # a row without trials has no proportion
        if not is_whole(trials).all():
            raise ArgumentError("Simulating a binomial response needs whole numbers of trials as weights.")
        return rng.binomial(np.round(trials).astype(np.int64), np.clip(mu, 0, 1)) / np.round(weights)

    def working(self, y: Floats, eta: Floats, weights: Floats, dispersion: Floats) -> Working:
        if self.link.name == "logit":
            return _logit_working(y, eta, weights)
        hit, miss = self.link.log_mean(eta), self.link.log_complement(eta)
        value, score, curvature = (weights * (y * a + (1 - y) * b) for a, b in zip(hit, miss, strict=True))
        expected_slope = -weights * (hit[2] * miss[1] + hit[1] * miss[2])
        return Working(value, score, -curvature, -weights * hit[1] * miss[1], expected_slope)


def _logit_working(y: Floats, eta: Floats, weights: Floats) -> Working:
    """NumPy's exponentials are the faster, and the kernel does the rest in one pass."""
    shape, n = eta.shape, eta.shape[-1]
    if np.shape(y) != shape or np.shape(weights) != (n,):
        y, weights = np.broadcast_to(y, shape), np.broadcast_to(weights, n)
    y, eta = y.reshape(-1, n), eta.reshape(-1, n)
    odds, out = np.exp(-np.abs(eta)), np.empty((4, *eta.shape))
    kernels.logit_rows(y, eta, weights, odds, np.log1p(odds), out)
    value, score, information, slope = out.reshape(4, *shape)
    return Working(value, score, information, information, slope)


class _Counts(Family):
    links, discrete = ("log", "sqrt", "identity"), True
    support = "a count: a whole number of 0 or more"

    def in_range(self, y: Floats, weights: Floats) -> Bools:
        return (y >= 0) & is_whole(y)

    def start(self, y: Floats, weights: Floats) -> Floats:
        return y + np.minimum(0.5, np.mean(y, axis=-1, keepdims=True) + 1e-3)

    def constant(self, y: Floats, weights: Floats) -> Floats:
        return -weights * special.gammaln(y + 1)


def _poisson_draws(mu: Floats, rng: np.random.Generator) -> Floats:
    """A mean that a link has taken below the range counts as 0."""
    return rng.poisson(np.clip(np.nan_to_num(mu), 0, 1e18)).astype(np.float64)


class poisson(_Counts):
    """Counts whose variance is their mean. `link`: "log" (the default), "sqrt" or "identity".

    >>> fixef(glm("y ~ 1", {"y": [7, 9, 11]}, poisson("sqrt"))).round(3).tolist()
    [3.0]
    """

    name = "poisson"

    def in_range(self, y: Floats, weights: Floats) -> Bools:
        is_average = is_whole(y * weights) & is_whole(weights)  # of the rows that the weight counts
        return super().in_range(y, weights) | ((y >= 0) & is_average)

    def log_density(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        return weights * np.where(mu >= 0, special.xlogy(y, mu) - mu, np.nan)

    def variance(self, mu: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
        return mu, np.ones_like(mu)

    def draw(self, mu: Floats, weights: Floats, dispersion: float, rng: np.random.Generator) -> Floats:
        return _poisson_draws(mu, rng)

    def working(self, y: Floats, eta: Floats, weights: Floats, dispersion: Floats) -> Working:
        if self.link.name != "log":
            return super().working(y, eta, weights, dispersion)
        expected, counts = weights * np.exp(eta), weights * y
        return Working(counts * eta - expected, counts - expected, expected, expected, expected)


class negative_binomial(_Counts):
    """Counts with variance mu + mu^2 / theta. The shape `theta` is estimated unless given; `link` is as for `poisson`.

    >>> round(sum(fitted(glm("y ~ 1", {"y": [0, 2, 13]}, negative_binomial(theta=2)))), 2)
    15.0
    """

    name = "negative_binomial"

    def __init__(self, theta: float | None = None, link: str | Link | None = None) -> None:
        super().__init__(link)
        if theta is not None and not (isinstance(theta, int | float | np.number) and 0 < theta < np.inf):
            raise ArgumentError(f"theta must be a positive number, or None to estimate it, not {theta!r}.")
        self.theta, self.has_dispersion = theta, theta is None

    def shape(self, dispersion: Any) -> Any:
        return 1 / dispersion if self.theta is None else self.theta

    def log_density(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        shape = self.shape(dispersion)
        # log(gamma(y + shape) / gamma(shape) / shape^y), arranged to stay accurate as it tends to 0.
        rising = (y + shape - 0.5) * np.log1p(y / shape) - y + _stirling_error(y + shape) - _stirling_error(shape)
        return weights * np.where(mu >= 0, rising + special.xlogy(y, mu) - (y + shape) * np.log1p(mu / shape), np.nan)

    def variance(self, mu: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
        excess = mu / self.shape(dispersion)
        return mu * (1 + excess), 1 + 2 * excess

    def draw(self, mu: Floats, weights: Floats, dispersion: float, rng: np.random.Generator) -> Floats:
        shape = self.shape(dispersion)
        return _poisson_draws(mu * rng.gamma(shape, 1 / shape, mu.shape), rng)

    def log_density_slope(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        shape, gap = 1 / dispersion, (y - mu) / (1 / dispersion + mu)
        return -weights * shape * (np.log1p(gap) - gap + _digamma_less_log(y + shape) - _digamma_less_log(shape))

    def log_variance_slope(self, mu: Floats, dispersion: Floats) -> Floats:
        return mu * dispersion / (1 + mu * dispersion)

    def moment_dispersion(self, y: Floats, mu: Floats, weights: Floats) -> Floats:
        excess = np.sum(weights * ((y - mu) ** 2 / mu - 1), axis=-1, keepdims=True) / np.sum(
            weights * mu, axis=-1, keepdims=True
        )
        return np.maximum(excess, 0.3 / (1 + np.mean(mu, axis=-1, keepdims=True)))


def _stirling_error(x: Any) -> Floats:
    """log(gamma(x)) less Stirling's formula."""
    series = (1 / 12 - (1 / 360 - 1 / (1260 * x**2)) / x**2) / x
    return np.where(x > 50, series, special.gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2)


def _digamma_less_log(x: Floats) -> Floats:
    series = -1 / (2 * x) - (1 / 12 - (1 / 120 - 1 / (252 * x**2)) / x**2) / x**2
    return np.where(x > 50, series, special.digamma(x) - np.log(x))


class _PowerVariance(Family):
    """Continuous, with variance sigma^2 mu^power."""

    has_dispersion = True
    power: ClassVar[int]

    def start(self, y: Floats, weights: Floats) -> Floats:
        return np.where(np.isfinite(self.link.link(y)), y, np.mean(np.abs(y), axis=-1, keepdims=True) / 2)

    def unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        raise NotImplementedError

    def log_density(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        spread = dispersion / weights
        return -(self.unit_deviance(y, mu) / spread + np.log(2 * np.pi * spread)) / 2

    def variance(self, mu: Floats, dispersion: Floats) -> tuple[Floats, Floats]:
        return dispersion * mu**self.power, dispersion * self.power * mu ** max(self.power - 1, 0)

    def log_density_slope(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        return (weights * self.unit_deviance(y, mu) / dispersion - 1) / 2


class gaussian(_PowerVariance):
    """Normal errors around the mean. `link`: "identity" (the default), "log", "inverse" or "sqrt".

    >>> fixef(glm("y ~ 1", {"y": [8, 10, 12]}, gaussian("log"))).round(3).tolist()  # log(10)
    [2.303]
    """

    name, links, power = "gaussian", ("identity", "log", "inverse", "sqrt"), 0

    def unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        return (y - mu) ** 2

    def draw(self, mu: Floats, weights: Floats, dispersion: float, rng: np.random.Generator) -> Floats:
        return rng.normal(mu, np.sqrt(dispersion / weights))


class inverse_gaussian(_PowerVariance):
    """Positive values with variance sigma^2 mu^3. `link`: "1/mu^2" (the default), "inverse", "log" or "identity".

    >>> fixef(glm("y ~ 1", {"y": [1, 2, 3]}, inverse_gaussian())).round(3).tolist()
    [0.25]
    """

    name, links, power = "inverse_gaussian", ("1/mu^2", "inverse", "log", "identity"), 3
    support = "greater than 0"

    def in_range(self, y: Floats, weights: Floats) -> Bools:
        return y > 0

    def unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        return np.where(mu > 0, (y / mu - 1) ** 2 / y, np.nan)

    def constant(self, y: Floats, weights: Floats) -> Floats:
        return -1.5 * np.log(y)

    def draw(self, mu: Floats, weights: Floats, dispersion: float, rng: np.random.Generator) -> Floats:
        return rng.wald(np.where(mu > 0, mu, np.nan), weights / dispersion)


class Gamma(_PowerVariance):
    """Positive values with coefficient of variation sigma. `link`: "inverse" (the default), "log" or "identity".

    >>> fixef(glm("y ~ 1", {"y": [1, 2, 3]}, Gamma())).round(3).tolist()
    [0.5]
    """

    name, links, power = "Gamma", ("inverse", "log", "identity"), 2
    support = "greater than 0"

    def in_range(self, y: Floats, weights: Floats) -> Bools:
        return y > 0

    def unit_deviance(self, y: Floats, mu: Floats) -> Floats:
        return 2 * (y / mu - 1 - np.log(y / mu))

    def log_density(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        return super().log_density(y, mu, weights, dispersion) - _stirling_error(weights / dispersion)

    def constant(self, y: Floats, weights: Floats) -> Floats:
        return -np.log(y)

    def draw(self, mu: Floats, weights: Floats, dispersion: float, rng: np.random.Generator) -> Floats:
        return rng.gamma(weights / dispersion, np.where(mu > 0, mu, np.nan) * dispersion / weights)

    def log_density_slope(self, y: Floats, mu: Floats, weights: Floats, dispersion: Floats) -> Floats:
        shape = weights / dispersion
        return shape * (self.unit_deviance(y, mu) / 2 + _digamma_less_log(shape))


FAMILIES = {each.name: each for each in (binomial, poisson, negative_binomial, Gamma, inverse_gaussian, gaussian)}


def as_family(family: Any) -> Family:
    """A family from its name, its class or itself."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        return family()
    if not isinstance(family, str):
        raise ArgumentError(
            f"family must be a name such as 'binomial', or lmerpy's binomial(link=...), not {family!r}. "
            "Process families such as psychometric() need stan_glmer()."
        )
    return FAMILIES[choose("family", family.replace(".", "_").replace(" ", "_"), list(FAMILIES))]()
