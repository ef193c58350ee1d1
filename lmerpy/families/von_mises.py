"""Angular errors as a mixture of reports and guesses (Zhang and Luck 2008, Nature 453, 233-235)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numba import carray

from lmerpy.arrays import Bools, Floats
from lmerpy.families.angles import wrapped
from lmerpy.families.family import Family
from lmerpy.tracing.special import bessel

_ROUNDED_PI = 3.1421  # pi as 3.142 or in single precision
_NO_GUESSES = 1e-6
_SAFE_PRODUCT = 1e100


class von_mises_mixture(Family):
    """Angular errors in radians: with probability `guess` uniform, and otherwise von Mises around a bias `mu`.

    The model's formula is for `mu`.

    kappa: the concentration. A formula predicts its logarithm, and a number fixes it.
    guess: the share of guesses. A formula predicts its logit, and a number fixes it; 0 leaves a plain von Mises
        distribution. In a Bayesian fit, "~ beta(1 | id)" draws one for each observer from a beta distribution.

    >>> from lmerpy import von_mises_mixture
    >>> von_mises_mixture(kappa="~ cue + (cue | p | id)", guess=0)
    von_mises_mixture(kappa='~ cue + (cue | p | id)', guess=0.0)
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "identity", "kappa": "log", "guess": "logit"}
    support = (
        "an angle in radians, from -pi to pi. Convert degrees with np.radians(), and then wrap with "
        "angle_difference(response, target)"
    )
    circular = True

    def __init__(self, kappa: str | float = "~ 1", guess: str | float = "~ 1") -> None:
        super().__init__(kappa=kappa, guess=guess)

    def in_range(self, y: Floats) -> Bools:
        return np.abs(y) <= _ROUNDED_PI

    def log_density(self, y: Any, mu: Any, kappa: Any, guess: Any, xp: Any) -> Any:
        report = kappa * (xp.cos(y - mu) - 1) - xp.log_i0e(kappa) + xp.log(1 - guess)
        return xp.logaddexp(report, xp.log(guess)) - xp.log(2 * xp.pi)

    def draw(self, mu: Floats, kappa: Floats, guess: Floats, rng: np.random.Generator) -> Floats:
        return rng.vonmises(mu, np.where(rng.random(mu.shape) < guess, 0, kappa))  # uniform at kappa = 0

    def mean(self, mu: Floats, kappa: Floats, guess: Floats) -> Floats:
        """The mean direction."""
        return wrapped(mu)

    def typical(self, y: Floats) -> Mapping[str, float]:
        direction = float(np.angle(np.exp(1j * y).mean()))
        spread = 1.4826 * np.median(np.abs(wrapped(y - direction)))  # an SD that guesses hardly move
        return {"mu": direction, "kappa": max(spread, 0.01) ** -2, "guess": 0.05}

    def units(self, y: Floats) -> Floats:
        """Half a radian puts the default prior of the bias within one turn, around which the likelihood repeats."""
        return np.array([0.5, 1.0, 1.0])[: len(self.predicted)]

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        if "guess" in self.constants or values["guess"].max() > _NO_GUESSES:
            return None
        return "The data show no guesses, so the logit of their share has no finite estimate. Pass guess=0."

    def cell_kernel(self, cells: np.ndarray, y: Floats, repeats: Floats) -> tuple[Any, tuple[Any, ...]] | None:
        if type(self).log_density is not von_mises_mixture.log_density:
            return None
        ends = np.searchsorted(cells, np.arange(cells[-1] + 2))
        return mixture, (np.array([np.cos(y), np.sin(y), repeats]), ends)


def mixture(size: int, x_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    """The log-likelihood and its gradient in the cells' parameters, with one exponential for each row.

    rows (3, n): the cosines, sines and repeats of the responses. Cell c has those from ends[c] to ends[c + 1].
    """
    rows, ends = table_at[0]
    parameters = carray(x_at, (3, size // 3))
    mu = parameters[0]
    kappa = parameters[1]
    guess = parameters[2]
    gradient = carray(gradient_at, (3, size // 3))
    by_mu = gradient[0]
    by_kappa = gradient[1]
    by_guess = gradient[2]
    total = 0.0
    for c in range(len(mu)):
        scaled_i0, mean_length = bessel(kappa[c])
        cos = math.cos(mu[c])
        sin = math.sin(mu[c])
        peak = (1 - guess[c]) / scaled_i0
        count = reports = along = across = inverses = 0.0
        product = 1.0  # logarithms are dear, so take few
        for i in range(ends[c], ends[c + 1]):
            near = rows[0, i] * cos + rows[1, i] * sin
            repeats = rows[2, i]
            if guess[c] > 0:
                report = peak * math.exp(kappa[c] * (near - 1))
                density = report + guess[c]
                inverses += repeats / density
                reported = repeats / density * report
                if repeats == 1 and 1 / _SAFE_PRODUCT < product < _SAFE_PRODUCT and density > 1 / _SAFE_PRODUCT:
                    product *= density
                else:
                    total += np.log(product) + repeats * np.log(density)
                    product = 1.0
            else:  # where the density itself could underflow
                total += repeats * (np.log(peak) + kappa[c] * (near - 1))
                reported = repeats
            count += repeats
            reports += reported
            along += reported * near
            across += reported * (rows[1, i] * cos - rows[0, i] * sin)
        total += np.log(product) - count * math.log(2 * math.pi)
        by_mu[c] = kappa[c] * across
        by_kappa[c] = along - mean_length * reports
        by_guess[c] = inverses - reports / (1 - guess[c])
    value_at[0] = total
    return 0
