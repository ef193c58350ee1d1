"""Skewed distributions for reaction times, with the parameters of brms (Bürkner 2018, R Journal 10(1))."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.families.family import Dispersion, Family

_NEGLIGIBLE = 1e-2  # as a share of the other part's SD
_SERIES_CONVERGES = 15
_NO_SHIFT = 1e-5  # as a share of the shortest time


class exgaussian(Family):
    """A normal time with SD `sigma` plus an exponential one with mean `beta` (Ratcliff 1979, Psychol. Bull. 86).

    The formula predicts the mean of their sum, and `dispformula` log(sigma). `beta` can take a formula too.

    >>> fit = glmer("Reaction ~ Days + (1 | Subject)", load_dataset("sleepstudy"), exgaussian)
    >>> round(fixef(fit)["Days"])
    10
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "identity", "sigma": "log", "beta": "log"}
    single = ("sigma", "beta")
    dispersion = Dispersion("sigma")
    meanings: ClassVar[Mapping[str, str]] = {"sigma": "SD of the normal part", "beta": "mean of the exponential part"}

    def log_density(self, y: Any, mu: Any, sigma: Any, beta: Any, xp: Any) -> Any:
        z = (y - mu + beta) / sigma
        ratio = sigma / beta
        x = ratio - z
        exact = ratio * (ratio / 2 - z) + xp.log_normal_cdf(-x)
        # As beta goes to 0 those terms cancel. Mills's ratio has a series (Abramowitz and Stegun 1964, 26.2.12).
        series = 1
        for odd in range(15, 0, -2):
            series = 1 - odd * (1 / x**2) * series
        nearly_normal = xp.log(series / x) - z**2 / 2 - xp.log(2 * xp.pi) / 2
        return xp.where(x > _SERIES_CONVERGES, nearly_normal, exact) - xp.log(beta)

    def draw(self, mu: Floats, sigma: Floats, beta: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(mu - beta, sigma) + rng.exponential(beta)

    def mean(self, mu: Floats, sigma: Floats, beta: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats, sigma: Floats, beta: Floats) -> Floats:
        return sigma**2 + beta**2

    def typical(self, y: Floats) -> Mapping[str, float]:
        return {"mu": y.mean(), "sigma": 0.6 * y.std(), "beta": 0.6 * y.std()}

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        ratio = values["beta"] / values["sigma"]
        if "beta" not in self.constants and ratio.max() < _NEGLIGIBLE:
            return "The errors are not skewed to the right, so beta is 0. Use lmer()."
        if "sigma" not in self.constants and ratio.min() > 1 / _NEGLIGIBLE:
            return "The errors are as skewed as exponential ones, so sigma is 0. Use shifted_lognormal or Gamma."
        return None


class shifted_lognormal(Family):
    """A time `ndt` before any decision, plus one whose log is normal (Rouder 2005, Psychometrika 70, 377-381).

    The formula predicts the mean of that log, and `dispformula` the log of its SD `sigma`. `ndt` can take a formula
    too, and `ndt=0` gives the lognormal distribution.

    >>> fit = glm("y ~ 1", {"y": [1, 10, 100]}, shifted_lognormal(ndt=0))
    >>> fixef(fit).round(3).tolist()  # log(10)
    [2.303]
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "identity", "sigma": "log", "ndt": "log"}
    single = ("sigma", "ndt")
    dispersion = Dispersion("sigma")
    meanings: ClassVar[Mapping[str, str]] = {"sigma": "SD of the log", "ndt": "non-decision time"}
    support = "greater than 0"

    def __init__(self, link: Any = None, sigma: float | str | None = None, ndt: float | str | None = None) -> None:
        is_unshifted = ndt == 0  # which no value on the link's scale gives
        super().__init__(link, sigma=sigma, ndt=None if is_unshifted else ndt)
        if is_unshifted:
            self._given["ndt"] = 0.0
        elif "ndt" in self.constants:
            self.support = f"greater than ndt={ndt:g}"  # type: ignore[misc]

    def in_range(self, y: Floats) -> Bools:
        return y > self.constants.get("ndt", 0)

    def log_density(self, y: Any, mu: Any, sigma: Any, ndt: Any, xp: Any) -> Any:
        log_time = xp.log(y - ndt)
        return -(((log_time - mu) / sigma) ** 2) / 2 - log_time - xp.log(sigma) - xp.log(2 * xp.pi) / 2

    def draw(self, mu: Floats, sigma: Floats, ndt: Floats, rng: np.random.Generator) -> Floats:
        return ndt + rng.lognormal(mu, sigma)

    def mean(self, mu: Floats, sigma: Floats, ndt: Floats) -> Floats:
        return ndt + np.exp(mu + sigma**2 / 2)

    def variance(self, mu: Floats, sigma: Floats, ndt: Floats) -> Floats:
        return np.expm1(sigma**2) * np.exp(2 * mu + sigma**2)

    def typical(self, y: Floats) -> Mapping[str, float]:
        ndt = self.constants.get("ndt", y.min() / 2)
        return {"mu": np.log(y - ndt).mean(), "sigma": np.log(y - ndt).std(), "ndt": ndt}

    def ceilings(self, y: Floats) -> Mapping[str, float]:
        return {"ndt": y[y > 0].min()}

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        if "ndt" in self.constants or values["ndt"].max() > _NO_SHIFT * y[y > 0].min():
            return None
        return "The times show no shift, so ndt is 0. Use shifted_lognormal(ndt=0)."
