"""The first step of the log posterior: from whitened coordinates to the parameters, and their priors.

The d population parameters come first, and any group effects after them. The likelihood is handed the population
parameters on their own scale, then the entries of the covariances' roots, and then the effects as they came.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from scipy import special

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.density.native import NOTHING, Handle, Native, evaluate
from lmerpy.bayes.priors import Prior
from lmerpy.bayes.roots import COMPLEMENT, CORRELATION, PowerTable

# Every prior has one of these kernels, with up to three settings.
_FLAT = 0
_NORMAL = 1  # location, scale
_STUDENT = 2  # location, scale, df
_GAMMA = 3  # shape, rate
_BETA = 4  # a, b, over the interval between its bounds
_LOGNORMAL = 5  # the location and scale of the log
_TINY = 1e-100  # stands in for a correlation of exactly zero, by which the gradient is divided


@dataclass(frozen=True)
class Scalar:
    """A population parameter with its prior. That of a positive one is cut off at zero."""

    name: str
    prior: Prior
    positive: bool = False

    @property
    def bounds(self) -> tuple[float, float]:
        lower, upper = self.prior.support
        return max(lower, 0.0) if self.positive else lower, upper


class _Priors(NamedTuple):
    centre: Floats  # (d,): the sampler's first d coordinates z stand for centre + axes @ z, on the unconstrained scale
    axes: Floats  # (d, d)
    kinds: Ints  # (d,)
    settings: Floats  # (d, 3)
    bounds: Floats  # (d, 2)
    powers: Floats  # (d,): to which each prior is raised; 1, but for a search under weaker priors
    constant: float
    roots: PowerTable
    likelihood: Handle


class ScalarPriors:
    """The scalars' priors as arrays, and the map between their own scale and the unconstrained one."""

    def __init__(self, scalars: Sequence[Scalar]) -> None:
        self.scalars = scalars
        self.size = len(scalars)
        described = [_described(scalar) for scalar in scalars]
        self.kinds = np.array([kind for kind, _, _ in described], dtype=np.intp)
        self.settings = np.array([settings for _, settings, _ in described], dtype=float).reshape(-1, 3)
        self.constants = np.array([constant for _, _, constant in described], dtype=float)
        self.bounds = np.array([scalar.bounds for scalar in scalars], dtype=float).reshape(-1, 2)
        self.is_interval = np.isfinite(self.bounds[:, 1])
        self.is_positive = np.isfinite(self.bounds[:, 0]) & ~self.is_interval

    def constrained(self, unconstrained: Floats) -> Floats:
        """(..., d)."""
        values = np.array(unconstrained)
        lower, upper = self.bounds[self.is_interval].T
        values[..., self.is_positive] = np.exp(values[..., self.is_positive])
        values[..., self.is_interval] = lower + (upper - lower) * special.expit(values[..., self.is_interval])
        return values

    def unconstrained(self, values: Floats) -> Floats:
        """(..., d)."""
        points = np.array(values)
        lower, upper = self.bounds[self.is_interval].T
        points[..., self.is_positive] = np.log(points[..., self.is_positive])
        points[..., self.is_interval] = special.logit((points[..., self.is_interval] - lower) / (upper - lower))
        return points

    def log_densities(self, values: Floats) -> Floats:
        """Each prior's, (..., d), at values on their own scale."""
        densities = np.zeros(values.shape)
        for place, (kind, (first, second, df)) in enumerate(zip(self.kinds, self.settings, strict=True)):
            x = values[..., place]
            if kind == _NORMAL:
                densities[..., place] = -(((x - first) / second) ** 2) / 2
            elif kind == _STUDENT:
                densities[..., place] = -(df + 1) / 2 * np.log1p(((x - first) / second) ** 2 / df)
            elif kind == _GAMMA:
                densities[..., place] = special.xlogy(first - 1, x) - second * x
            elif kind == _LOGNORMAL:
                densities[..., place] = -(((np.log(x) - first) / second) ** 2) / 2 - np.log(x)
            elif kind == _BETA:
                lower, upper = self.bounds[place]
                share = (x - lower) / (upper - lower)
                densities[..., place] = special.xlogy(first - 1, share) + special.xlog1py(second - 1, -share)
        return densities + self.constants

    def posterior(
        self,
        roots: PowerTable,
        likelihood: Native | None,
        centre: Floats | None = None,
        axes: Floats | None = None,
        powers: Floats | None = None,
    ) -> Native:
        """The log posterior with all its constants, by default on the unconstrained scale. See `_Priors`."""
        table = _Priors(
            centre=np.zeros(self.size) if centre is None else centre,
            axes=np.eye(self.size) if axes is None else axes,
            kinds=self.kinds,
            settings=self.settings,
            bounds=self.bounds,
            powers=np.ones(self.size) if powers is None else powers,
            constant=float(self.constants.sum()),
            roots=roots,
            likelihood=likelihood or NOTHING,  # type: ignore[arg-type]
        )
        return Native(log_posterior, table)


def _described(scalar: Scalar) -> tuple[int, tuple[float, float, float], float]:
    """The kind of kernel, its settings, and the log of the constant that normalises it."""
    name = scalar.prior.distribution
    given = scalar.prior.parameters
    if name == "flat":
        return _FLAT, (0, 0, 0), 0.0
    if name in ("exponential", "gamma"):
        shape = given.get("shape", 1.0)
        return _GAMMA, (shape, given["rate"], 0), shape * math.log(given["rate"]) - math.lgamma(shape)
    if name == "lognormal":
        return _LOGNORMAL, (given["meanlog"], given["sdlog"], 0), -math.log(given["sdlog"] * math.sqrt(2 * math.pi))
    if name in ("uniform", "beta"):
        a = given.get("a", 1.0)
        b = given.get("b", 1.0)
        lower, upper = scalar.bounds
        return _BETA, (a, b, 0), -special.betaln(a, b) - math.log(upper - lower)

    location = given["location"]
    scale = given["scale"]
    if name == "normal":
        log_share = special.log_ndtr(location / scale) if scalar.positive else 0.0
        return _NORMAL, (location, scale, 0), -math.log(scale * math.sqrt(2 * math.pi)) - log_share
    df = 1.0 if name == "cauchy" else given["df"]
    log_share = math.log(special.stdtr(df, location / scale)) if scalar.positive else 0.0
    return _STUDENT, (location, scale, df), -math.log(scale * math.sqrt(df)) - special.betaln(df / 2, 0.5) - log_share


def log_posterior(size: int, z_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    table = table_at[0]
    roots = table.roots
    z = carray(z_at, size)
    gradient = carray(gradient_at, size)
    d = len(table.centre)
    entries = len(roots.constants)
    x = np.empty(size + entries)
    by_x = np.zeros(size + entries)
    stretches = np.empty(d)  # dx / du, for the unconstrained u
    by_u = np.empty(d)

    total = table.constant
    for i in range(d):
        u = table.centre[i]
        for j in range(d):
            u += table.axes[i, j] * z[j]
        lower = table.bounds[i, 0]
        upper = table.bounds[i, 1]
        first = table.settings[i, 0]
        second = table.settings[i, 1]
        log_prior = 0.0
        slope = 0.0  # of the log prior, in u
        if upper < np.inf:
            log_share = min(u, 0.0) - math.log1p(math.exp(-abs(u)))
            log_rest = log_share - u
            share = math.exp(log_share)
            x[i] = lower + (upper - lower) * share
            stretches[i] = (upper - lower) * share * (1 - share)
            total += math.log(upper - lower) + log_share + log_rest
            by_u[i] = 1 - 2 * share
            log_prior = (first - 1) * log_share + (second - 1) * log_rest
            slope = (first - 1) * (1 - share) - (second - 1) * share
        elif lower > -np.inf:
            x[i] = stretches[i] = math.exp(u)
            total += u
            by_u[i] = 1.0
        else:
            x[i] = u
            stretches[i] = 1.0
            by_u[i] = 0.0

        if table.kinds[i] == _NORMAL:
            standard = (x[i] - first) / second
            log_prior = -standard * standard / 2
            slope = -standard / second * stretches[i]
        elif table.kinds[i] == _STUDENT:
            df = table.settings[i, 2]
            standard = (x[i] - first) / second
            log_prior = -(df + 1) / 2 * math.log1p(standard * standard / df)
            slope = -(df + 1) * standard / (df + standard * standard) / second * stretches[i]
        elif table.kinds[i] == _GAMMA:
            log_prior = (first - 1) * u - second * x[i]
            slope = first - 1 - second * x[i]
        elif table.kinds[i] == _LOGNORMAL:
            standard = (u - first) / second
            log_prior = -standard * standard / 2 - u
            slope = -standard / second - 1
        total += table.powers[i] * log_prior
        by_u[i] += table.powers[i] * slope

    if table.likelihood.function:
        bases = np.empty(len(roots.powers))
        for entry in range(entries):
            x[d + entry] = roots.constants[entry]
        for t in range(len(bases)):
            base = x[roots.scalars[t]]
            if roots.bases[t] == COMPLEMENT:
                base = 1 - base
            elif roots.bases[t] == CORRELATION:
                base = _TINY if base == 0.5 else 2 * base - 1
            bases[t] = base
            if roots.powers[t] == 0.5:
                base = math.sqrt(base)
            elif roots.powers[t] != 1:
                base = base ** roots.powers[t]
            x[d + roots.entries[t]] *= base
        for i in range(d, size):
            x[entries + i] = z[i]

        total += evaluate(table.likelihood, x, by_x)

        for t in range(len(bases)):
            at = d + roots.entries[t]
            by_base = by_x[at] * x[at] * roots.powers[t] / bases[t]
            if roots.bases[t] == COMPLEMENT:
                by_base *= -1
            elif roots.bases[t] == CORRELATION:
                by_base *= 2
            by_x[roots.scalars[t]] += by_base

    for i in range(size):
        gradient[i] = 0.0 if i < d else by_x[entries + i]
    for i in range(d):
        slope = by_u[i] + by_x[i] * stretches[i]
        for j in range(d):
            gradient[j] += table.axes[i, j] * slope
    value_at[0] = total
    return 0
