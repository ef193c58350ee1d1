"""The priors that a user can name, with rstanarm's arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, flag

_SIGNED = ("location", "meanlog", "lower", "upper")  # every other parameter is positive


@dataclass(frozen=True)
class Prior:
    """A distribution. A parameter is a number, or a tuple with one for each coefficient."""

    distribution: str
    parameters: Mapping[str, Any]
    autoscale: bool = False

    @property
    def support(self) -> tuple[float, float]:
        if self.distribution == "uniform":
            return self.parameters["lower"], self.parameters["upper"]
        if self.distribution == "beta":
            return 0.0, 1.0
        if self.distribution in ("exponential", "gamma", "lognormal"):
            return 0.0, np.inf
        return -np.inf, np.inf

    @property
    def typical(self) -> float:
        """A value that is plausible under this prior, and positive unless the location says otherwise."""
        given = self.parameters
        if "meanlog" in given:
            return float(np.exp(given["meanlog"]))
        if "rate" in given:
            return given.get("shape", 1) / given["rate"]
        if "lower" in given:
            return (given["lower"] + given["upper"]) / 2
        return given.get("location", 0) + given.get("scale", 1)

    @property
    def centre(self) -> float:
        """The location, the mean or a lognormal's median; 0 for a flat prior."""
        given = self.parameters
        return self.typical if given.keys() & {"rate", "lower", "meanlog"} else given.get("location", 0.0)

    @property
    def spread(self) -> float:
        """The scale or the SD. Infinite if the prior pulls nowhere, as a uniform one does."""
        given = self.parameters
        if "meanlog" in given:
            return self.typical * given["sdlog"]  # near the median
        if "rate" in given:
            return given.get("shape", 1) ** 0.5 / given["rate"]
        return given.get("scale", np.inf)

    def each(self, count: int, argument: str) -> list["Prior"]:
        """One prior with scalar parameters for each of `count` quantities."""
        for name, value in self.parameters.items():
            if np.ndim(value) and len(value) != count:
                needed = "one" if count == 1 else f"one, or {count}"
                raise ArgumentError(f"{argument} has {len(value)} values of {name}; it needs {needed}.")
        spread = {name: np.broadcast_to(value, count) for name, value in self.parameters.items()}
        return [replace(self, parameters={k: float(v[place]) for k, v in spread.items()}) for place in range(count)]

    def in_units_of(self, unit: float) -> "Prior":
        """The prior to use: if it autoscales, its scale is multiplied by `unit`."""
        factors = {"scale": unit, "rate": 1 / unit} if self.autoscale else {}
        return Prior(self.distribution, {k: float(v * factors.get(k, 1)) for k, v in self.parameters.items()})

    def __repr__(self) -> str:
        return described(self.distribution, self.parameters) if self.parameters else self.distribution


@dataclass(frozen=True)
class Decov:
    regularization: float
    concentration: float
    shape: float
    scale: float

    def __repr__(self) -> str:
        shown = {"reg.": self.regularization, "conc.": self.concentration, "shape": self.shape, "scale": self.scale}
        return described("decov", shown)


@dataclass(frozen=True)
class Lkj:
    regularization: float
    sd: Any  # a prior, or priors by name
    otherwise: Prior  # for the SDs that `sd` leaves out


def described(name: str, parameters: Mapping[str, Any], digits: int = 4) -> str:
    def shown(value: Any) -> str:
        if np.ndim(value):
            return f"[{', '.join(map(shown, value))}]"
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"

    return f"{name}({', '.join(f'{key} = {shown(value)}' for key, value in parameters.items())})"


def _checked(function: str, name: str, value: Any, several: bool = True) -> Any:
    """A prior's parameter as a float, or as a tuple if it may be `several`."""
    values = np.asarray(value if not isinstance(value, Mapping | set) else None)
    most_axes = 1 if several else 0
    is_valid = values.dtype.kind in "fiu" and values.size and values.ndim <= most_axes and np.isfinite(values).all()
    if not is_valid or (name not in _SIGNED and values.min() <= 0):
        kind = "finite" if name in _SIGNED else "positive, finite"
        raise ArgumentError(f"{function}(): {name} must be a {kind} number, not {value!r}.")
    return float(values.ravel()[0]) if values.size == 1 else tuple(map(float, values))


def _prior(distribution: str, autoscale: bool = False, **parameters: Any) -> Prior:
    checked = {name: _checked(distribution, name, value) for name, value in parameters.items()}
    return Prior(distribution, checked, flag("autoscale", autoscale))


@public
def normal(location: Any = 0, scale: Any = 2.5, autoscale: bool = False) -> Prior:
    """A normal prior with SD `scale`. On a positive quantity it is cut off at zero, as `student_t` and `cauchy` are.

    autoscale: multiply `scale` by sd(y) in a Gaussian model, and for a coefficient divide it by sd(x).

    >>> from lmerpy import normal
    >>> normal(0, [1, 10])
    normal(location = 0, scale = [1, 10])
    """
    return _prior("normal", autoscale, location=location, scale=scale)


@public
def student_t(df: Any = 1, location: Any = 0, scale: Any = 2.5, autoscale: bool = False) -> Prior:
    """Student's t prior.

    >>> from lmerpy import student_t
    >>> student_t(3, 0, 10)
    student_t(df = 3, location = 0, scale = 10)
    """
    return _prior("student_t", autoscale, df=df, location=location, scale=scale)


@public
def cauchy(location: Any = 0, scale: Any = 2.5, autoscale: bool = False) -> Prior:
    """A Cauchy prior; on an SD, half-Cauchy.

    >>> from lmerpy import cauchy
    >>> cauchy(0, 0.5)
    cauchy(location = 0, scale = 0.5)
    """
    return _prior("cauchy", autoscale, location=location, scale=scale)


@public
def exponential(rate: Any = 1, autoscale: bool = False) -> Prior:
    """An exponential prior with mean 1 / rate.

    >>> from lmerpy import exponential
    >>> exponential(2)
    exponential(rate = 2)
    """
    return _prior("exponential", autoscale, rate=rate)


@public
def gamma(shape: Any, rate: Any = 1, autoscale: bool = False) -> Prior:
    """A gamma prior with mean shape / rate. The family of responses is `Gamma`.

    >>> from lmerpy import gamma
    >>> gamma(1, 0.2)
    gamma(shape = 1, rate = 0.2)
    """
    return _prior("gamma", autoscale, shape=shape, rate=rate)


@public
def lognormal(meanlog: Any = 0, sdlog: Any = 1) -> Prior:
    """A prior on a positive quantity, whose log is normal. Its median is exp(meanlog).

    >>> lognormal(1, 0.5)
    lognormal(meanlog = 1, sdlog = 0.5)
    """
    return _prior("lognormal", meanlog=meanlog, sdlog=sdlog)


@public
def uniform(lower: Any, upper: Any) -> Prior:
    """A uniform prior.

    >>> from lmerpy import uniform
    >>> uniform(0, 2000)
    uniform(lower = 0, upper = 2000)
    """
    prior = _prior("uniform", lower=lower, upper=upper)
    count = max(map(np.size, prior.support))
    if any(low >= high for low, high in (single.support for single in prior.each(count, "uniform()"))):
        raise ArgumentError(f"uniform(): lower must be less than upper; {lower!r} and {upper!r} were given.")
    return prior


def flat() -> Prior:
    """The improper flat prior. As R's NULL does, None means the same.

    >>> from lmerpy import flat
    >>> flat()
    flat
    """
    return Prior("flat", {})


@public
def decov(regularization: float = 1, concentration: float = 1, shape: float = 1, scale: float = 1) -> Decov:
    """The default prior on a term's k by k covariance matrix, in three independent parts.

    The correlations are LKJ(`regularization`). The trace is k (tau sigma)^2, where tau is
    Gamma(`shape`, `scale`). The variances' shares of the trace are Dirichlet(`concentration`).

    >>> from lmerpy import decov
    >>> decov(regularization=2)
    decov(reg. = 2, conc. = 1, shape = 1, scale = 1)
    """
    given = {"regularization": regularization, "concentration": concentration, "shape": shape, "scale": scale}
    return Decov(**{name: _checked("decov", name, value, several=False) for name, value in given.items()})


@public
def lkj(regularization: float = 1, sd: Any = None, *, scale: float = 10, df: float = 1, autoscale: bool = True) -> Lkj:
    """LKJ(`regularization`) on a term's correlations, and an independent prior on each of its SDs.

    sd: a prior for every SD, such as `cauchy(0, 0.5)`, or priors by effect: {"Days": ...}, or for one
        grouping only {"Days|Subject": ...}. SDs without one get `student_t(df, 0, scale, autoscale)`.

    >>> from lmerpy import cauchy, lkj
    >>> lkj(2, sd=cauchy(0, 0.5)).sd
    cauchy(location = 0, scale = 0.5)
    """
    priors = sd.values() if isinstance(sd, Mapping) else [sd]
    if sd is not None and not all(isinstance(prior, Prior) for prior in priors):
        raise ArgumentError(f"lkj(): sd must be a prior such as cauchy(0, 1), or a dict of priors, not {sd!r}.")
    df = _checked("lkj", "df", df, several=False)
    scale = _checked("lkj", "scale", scale, several=False)
    otherwise = student_t(df, 0, scale, autoscale)
    sd = dict(sd) if isinstance(sd, Mapping) else sd
    return Lkj(_checked("lkj", "regularization", regularization, several=False), sd, otherwise)
