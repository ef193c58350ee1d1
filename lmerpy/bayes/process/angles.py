"""Angular errors as a mixture of reports and guesses (Zhang and Luck 2008, Nature 453, 233-235)."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import i0e, i1e

from lmerpy.arrays import Bools, Floats
from lmerpy.bayes.process.family import ProcessFamily
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, flag

_ROUNDED_PI = 3.1421  # pi as 3.142 or in single precision


def wrapped(angles: Floats) -> Floats:
    """Into the range from -pi to pi."""
    return angles - 2 * np.pi * np.round(angles / (2 * np.pi))


class von_mises_mixture(ProcessFamily):
    """Angular errors in radians: with probability `guess` uniform, and otherwise von Mises around a bias `mu`.

    The model's formula is for `mu`.

    kappa: the concentration. A formula predicts its logarithm, and a number fixes it.
    guess: the share of guesses. A formula predicts its logit, "~ beta(1 | id)" draws one for each observer from a
        beta distribution, and a number fixes it; 0 leaves a plain von Mises distribution.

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

    def log_density(self, y: Floats, mu: Floats, kappa: Floats, guess: Floats, xp: Any = np) -> Floats:
        report = kappa * (np.cos(y - mu) - 1) + np.log((1 - guess) / i0e(kappa))
        return np.logaddexp(report, np.log(guess)) - np.log(2 * np.pi)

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


def _numbers(name: str, given: Any) -> Floats:
    try:
        is_pandas = isinstance(given, pd.Series | pd.DataFrame)
        return given.to_numpy(float, na_value=np.nan) if is_pandas else np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} must be numbers. Convert text with pandas.to_numeric().") from None


def _shaped_like(values: Floats, *givens: Any) -> Any:
    for given in givens:
        if isinstance(given, pd.Series | pd.DataFrame) and given.shape == values.shape:
            return type(given)(values, *given.axes)
    return values if values.ndim else float(values)


@public
def angle_difference(a: Any, b: Any = 0, degrees: bool = False) -> Any:
    """The signed angle from `b` to `a` by the shorter way: `a - b`, wrapped to between -pi and pi.

    degrees: the angles and the result are in degrees. Otherwise, values beyond two turns are refused as degrees.

    >>> from lmerpy import angle_difference
    >>> round(angle_difference(10, 350, degrees=True))
    20
    """
    if isinstance(a, pd.Series) and isinstance(b, pd.Series) and not a.index.equals(b.index):
        raise ArgumentError("a and b have different indexes. Take both from one data frame.")
    unit, angles = np.pi / 180 if flag("degrees", degrees) else 1, {"a": _numbers("a", a), "b": _numbers("b", b)}
    for name, values in angles.items():
        if not degrees and np.any(np.abs(values) > 4 * np.pi):
            raise ArgumentError(
                f"{name} reaches {np.nanmax(np.abs(values)):g}, which looks like degrees. Convert it with "
                "np.radians(), or pass degrees=True if both angles are in degrees."
            )
    try:
        return _shaped_like(wrapped((angles["a"] - angles["b"]) * unit) / unit, a, b)
    except ValueError:
        raise ArgumentError(f"a has shape {np.shape(a)} and b {np.shape(b)}. Give one b, or one for each a.") from None


def _circular_sd(kappa: Floats) -> Floats:
    """sqrt(-2 log(I1 / I0)). For a large kappa the ratio rounds to 1, and its expansion takes over."""
    large = 1 / kappa + 1 / (2 * kappa**2) + 11 / (24 * kappa**3)
    return np.sqrt(np.where(kappa > 1e4, large, -2 * np.log(i1e(kappa) / i0e(kappa))))


def _concentration(sd: Floats) -> Floats:
    from scipy.optimize.elementwise import find_root  # slow to import

    found = find_root(lambda x, target: np.log(_circular_sd(np.exp(x))) - target, (-700, 700), args=(np.log(sd),))
    return np.select([sd < 1e-150, sd > 37], [np.inf, 0], np.exp(found.x))


def _converted(function: Callable[[Floats], Floats], name: str, given: Any) -> Any:
    if np.any((values := _numbers(name, given)) < 0):
        raise ArgumentError(f"{name} cannot be negative, as {np.nanmin(values):g} is. For a logarithm, pass its exp().")
    return _shaped_like(np.asarray(function(values)), given)


@public
def kappa_to_sd(kappa: Any, degrees: bool = False) -> Any:
    """The circular SD of a von Mises distribution, in radians or `degrees` (Mardia and Jupp 2000, section 3.5).

    >>> from lmerpy import kappa_to_sd
    >>> round(kappa_to_sd(8, degrees=True), 1)
    21.0
    """
    unit = np.pi / 180 if flag("degrees", degrees) else 1
    return _converted(lambda values: _circular_sd(values) / unit, "kappa", kappa)


@public
def sd_to_kappa(sd: Any, degrees: bool = False) -> Any:
    """The concentration of the von Mises distribution with this circular SD, in radians or `degrees`.

    >>> from lmerpy import kappa_to_sd, sd_to_kappa
    >>> round(sd_to_kappa(kappa_to_sd(8)), 6)
    8.0
    """
    unit = np.pi / 180 if flag("degrees", degrees) else 1
    if not degrees and np.any(_numbers("sd", sd) > 2 * np.pi):
        raise ArgumentError("An sd above 2 pi looks like degrees. Pass degrees=True.")
    return _converted(lambda values: _concentration(values * unit), "sd", sd)
