"""Correlations between the residuals of one group's rows (Pinheiro and Bates 2000, section 5.3).

A structure turns two rows' coordinates into one number, their separation, and that into a correlation. It is written
in analytic functions only, so a tiny imaginary step gives its exact derivatives (Squire and Trapp 1998, SIAM Rev. 40).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from lmerpy.arrays import Bools, Floats
from lmerpy.numerics.charts import Interval, Line, Region

_IMAGINARY_STEP = 1e-30
_FAR = 7.0  # on the scale of atanh: a correlation beyond this is 1 to five decimals
_MILD = 0.3  # correlations to start from
_STRONG = 0.85
_MOST_DOUBLINGS = 50
_NEGLIGIBLE = 1e-20


class Correlation:
    """A subclass supplies `names`, `at` and whatever else differs.

    Results report `values`, one for each parameter. They are `reported(linked(params))`, where `linked` is on a scale
    that suits a profile and `reported` is increasing in each entry.
    """

    is_markov = False  # whether, in one dimension, a row depends on earlier rows only through the last
    has_many_optima = False
    memory = 0  # if not 0, a row depends on no row before a run of so many successive times

    @property
    def names(self) -> list[str]:
        raise NotImplementedError

    def at(self, params: Any, separations: Floats) -> Any:
        """(B, L), for real or complex parameters (B, size) and separations (L,)."""
        raise NotImplementedError

    def separations(self, first: Floats, second: Floats) -> Floats:
        """(...), for coordinates (d, ...)."""
        return np.linalg.norm(first - second, axis=0)

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def regions(self) -> list[Region]:
        return [Line(self.size)]

    @property
    def starts(self) -> Floats:
        """(S, size): the usual start, and then others."""
        return np.zeros((1, self.size))

    def start_near(self, separations: Floats, observed: Floats) -> Floats:
        """(B, size), given rough correlations (B, L) at some separations."""
        return np.repeat(self.starts[:1], len(observed), axis=0)

    def linked(self, params: Any) -> Any:
        return params

    def reported(self, linked: Floats) -> Floats:
        return np.tanh(linked)

    @property
    def bounds(self) -> Floats:
        """(2, size): linked values beyond these stand for the ends of the parameter's range."""
        return np.tile([[-_FAR], [_FAR]], self.size)

    def at_bounds(self, params: Floats) -> Bools:
        """(B, size): which values are at an end of their range."""
        low, high = self.bounds
        linked = self.linked(params)
        return ~((low < linked) & (linked < high))

    def identified(self, separations: Floats) -> Bools:
        """(size,): which of the values concern rows that the data have."""
        return np.ones(self.size, dtype=bool)

    def values(self, params: Floats) -> Floats:
        return self.reported(self.linked(params))

    def slopes(self, params: Floats, separations: Floats) -> Floats:
        """(B, size, L): the derivatives of `at`."""
        return self.at(_stepped(params), separations).imag.reshape(*params.shape, len(separations)) / _IMAGINARY_STEP

    def linked_slopes(self, params: Floats) -> Floats:
        """(B, size, size): the derivatives of `linked`, a row for each parameter."""
        return self.linked(_stepped(params)).imag.reshape(*params.shape, self.size) / _IMAGINARY_STEP


def _stepped(params: Floats) -> np.ndarray:
    """(B size, size): each row with an imaginary step in each parameter in turn."""
    batch, size = params.shape
    return (params[:, None] + 1j * _IMAGINARY_STEP * np.eye(size)).reshape(batch * size, size)


class Uncorrelated(Correlation):
    is_markov = True

    @property
    def names(self) -> list[str]:
        return []

    def at(self, params: Any, separations: Floats) -> Any:
        return np.tile(separations == 0, (len(params), 1)).astype(params.dtype)


@dataclass(frozen=True)
class FirstOrder(Correlation):
    """rho to the power of a whole lag. The parameter is atanh(rho)."""

    name: str
    gap: float  # a typical one, between a group's successive rows

    is_markov = True

    @property
    def names(self) -> list[str]:
        return [self.name]

    @property
    def starts(self) -> Floats:
        over_gap = np.array([[_MILD], [_STRONG], [-_MILD]])
        return np.arctanh(np.sign(over_gap) * np.abs(over_gap) ** (1 / self.gap))

    def at(self, params: Any, separations: Floats) -> Any:
        rho = np.tanh(params)
        sign = np.where(rho.real < 0, -1.0, 1.0)  # the complex power of a negative number would lose the step
        return sign**separations * (sign * rho) ** separations


@dataclass(frozen=True)
class Decay(Correlation):
    """(1 - nugget) exp(-(distance / range)^power). The parameters are log(range) and any nugget."""

    power: int
    has_nugget: bool
    distances: tuple[float, float, float]  # the shortest, a typical one between neighbours, and the longest

    @property
    def is_markov(self) -> bool:  # type: ignore[override]
        return self.power == 1 and not self.has_nugget

    @property
    def has_many_optima(self) -> bool:  # type: ignore[override]
        return not self.is_markov

    @property
    def names(self) -> list[str]:
        return ["range", "nugget"] if self.has_nugget else ["range"]

    @property
    def regions(self) -> list[Region]:
        return [Line(1), Interval(0.0, 1.0)] if self.has_nugget else [Line(1)]

    @property
    def starts(self) -> Floats:
        shortest, typical, longest = self.distances
        if self.has_nugget:  # only the closest rows may correlate, and strongly, or all rows weakly
            ranges = [*np.geomspace(typical, max(longest / 2, 4 * typical), 3), shortest, 2 * longest]
            return np.column_stack([np.log(ranges), [_MILD, _MILD, _MILD, 1 - _STRONG, _STRONG]])
        if self.power == 2:  # rows much closer than the range make the matrix singular
            return np.log([[shortest], [typical]])
        return np.log([[typical], [6 * typical]])

    def at(self, params: Any, separations: Floats) -> Any:
        correlations = np.exp(-(separations**self.power) * np.exp(-self.power * params[:, :1]))
        return correlations * (1 - params[:, 1:] * (separations > 0)) if self.has_nugget else correlations

    def reported(self, linked: Floats) -> Floats:
        return np.hstack([np.exp(linked[:, :1]), np.clip(linked[:, 1:], 0, 1)])

    @property
    def bounds(self) -> Floats:
        shortest, _, longest = self.distances
        ends = [[np.log(shortest) - np.log(_FAR) / self.power, 0.0], [np.log(longest) + 2 * _FAR / self.power, 1.0]]
        return np.array(ends)[:, : self.size]


class ContinuousFirstOrder(Decay):
    """Exponential decay, reported as the correlation at a distance of 1."""

    @property
    def names(self) -> list[str]:
        return ["Phi"]

    def reported(self, linked: Floats) -> Floats:
        return np.exp(-np.exp(-linked))


@dataclass(frozen=True)
class Exchangeable(Correlation):
    """One correlation, above -1 / (rows - 1). The parameter is half the log ratio of the matrix's two eigenvalues."""

    rows: int  # of the largest group

    @property
    def names(self) -> list[str]:
        return ["Rho"]

    def separations(self, first: Floats, second: Floats) -> Floats:
        return np.any(first != second, axis=0).astype(np.float64)

    def at(self, params: Any, separations: Floats) -> Any:
        ratio = np.exp(2 * params)
        return np.where(separations > 0, (ratio - 1) / (ratio + self.rows - 1), 1)

    def reported(self, linked: Floats) -> Floats:
        return (self.rows * expit(2 * linked - np.log(self.rows - 1)) - 1) / (self.rows - 1)

    @property
    def bounds(self) -> Floats:
        return np.array([[-_FAR], [_FAR + np.log(self.rows) / 2]])


def with_partial(coefficients: Any, partial: Any) -> Any:
    """Durbin and Levinson's step: the coefficients (B, k + 1) of an autoregression with one more partial (B, 1)."""
    return np.hstack([coefficients - partial * coefficients[:, ::-1], partial])


def _autoregression(partials: Any) -> Any:
    coefficients = partials[:, :0]
    for lag in range(partials.shape[1]):
        coefficients = with_partial(coefficients, partials[:, lag, None])
    return coefficients


def _stationary_variance(transition: Any, variance: Any) -> Any:
    """The sum of T^k S T'^k over all k, for the shocks' variance S. Each pass doubles the number of terms."""
    for _ in range(_MOST_DOUBLINGS):
        variance = variance + transition @ variance @ transition.mT
        transition = transition @ transition
        if np.all(np.abs(transition) < _NEGLIGIBLE):
            break
    return variance


@dataclass(frozen=True)
class Arma(Correlation):
    """A stationary, invertible ARMA(p, q) series.

    The parameters are atanh of the partial autocorrelations of its two polynomials (Jones 1980, Technometrics 22).
    """

    p: int
    q: int

    @property
    def has_many_optima(self) -> bool:  # type: ignore[override]
        return self.q > 0

    @property
    def memory(self) -> int:  # type: ignore[override]
        return 0 if self.q else self.p

    @property
    def names(self) -> list[str]:
        return [f"Phi{lag + 1}" for lag in range(self.p)] + [f"Theta{lag + 1}" for lag in range(self.q)]

    @property
    def starts(self) -> Floats:
        starts = np.zeros((3, self.size))
        starts[:, 0] = np.arctanh([_MILD, _STRONG, -_STRONG])
        if self.p and self.q:  # the optima lie on either side of the line where the two polynomials cancel
            starts[1:, self.p] = starts[1:, 0] / 2
        return starts

    def _coefficients(self, params: Any) -> Any:
        partials = np.tanh(params)
        return np.hstack([_autoregression(partials[:, : self.p]), -_autoregression(-partials[:, self.p :])])

    def at(self, params: Any, separations: Floats) -> Any:
        """From the state-space form (Harvey 1993, section 4.4), whose transition is raised to each lag by squaring."""
        coefficients = self._coefficients(params)
        order = max(self.p, self.q + 1)
        transition = np.tile(np.eye(order, k=1, dtype=params.dtype), (len(params), 1, 1))
        transition[:, : self.p, 0] = coefficients[:, : self.p]
        shock = np.tile(np.eye(order, 1, dtype=params.dtype), (len(params), 1, 1))
        shock[:, 1 : self.q + 1, 0] = coefficients[:, self.p :]
        variance = _stationary_variance(transition, shock @ shock.mT)
        states = np.repeat(variance[:, :, :1] / variance[:, :1, :1], len(separations), axis=2)
        lags = separations.astype(np.int64)
        while lags.any():
            is_odd = lags % 2 == 1
            states[..., is_odd] = transition @ states[..., is_odd]
            transition = transition @ transition
            lags = lags // 2
        return states[:, 0]

    def at_bounds(self, params: Floats) -> Bools:
        """The likelihood is flat where a moving average stops being invertible, so a search stops short of that."""
        return np.abs(params) > np.repeat([_FAR, _FAR / 2], [self.p, self.q])

    @property
    def _is_alone(self) -> Bools:
        """(size,): the only coefficient of a polynomial lies between -1 and 1."""
        return np.repeat([self.p == 1, self.q == 1], [self.p, self.q])

    def linked(self, params: Any) -> Any:
        return np.where(self._is_alone, params, self._coefficients(params))

    def reported(self, linked: Floats) -> Floats:
        return np.where(self._is_alone, np.tanh(linked), linked)

    @property
    def bounds(self) -> Floats:
        return np.where(self._is_alone, super().bounds, [[-np.inf], [np.inf]])
