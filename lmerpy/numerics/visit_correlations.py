"""Correlations over a fixed set of visits, as in a trial. `correlations.py` has the interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.numerics.correlations import Correlation, with_partial

_CLEAR_VARIANCE = 0.02  # the least eigenvalue of a correlation matrix to start from


@dataclass(frozen=True)
class Toeplitz(Correlation):
    """A correlation for each lag. The parameters are atanh of the partial autocorrelations."""

    lags: int

    @property
    def names(self) -> list[str]:
        return [f"lag{lag + 1}" for lag in range(self.lags)]

    def _by_lag(self, params: Any) -> Any:
        """(B, lags + 1), from lag 0 on."""
        partials = np.tanh(params)
        correlations = np.ones((len(params), self.lags + 1), dtype=params.dtype)
        coefficients = partials[:, :0]
        unexplained = np.ones(len(params))
        for lag in range(self.lags):
            expected = np.sum(coefficients * correlations[:, lag:0:-1], axis=1)
            correlations[:, lag + 1] = expected + partials[:, lag] * unexplained
            coefficients = with_partial(coefficients, partials[:, lag, None])
            unexplained = unexplained * (1 - partials[:, lag] ** 2)
        return correlations

    def at(self, params: Any, separations: Floats) -> Any:
        return self._by_lag(params)[:, separations.astype(np.intp)]

    def linked(self, params: Any) -> Any:
        return np.arctanh(self._by_lag(params)[:, 1:])

    def identified(self, separations: Floats) -> Bools:
        return np.isin(np.arange(self.lags) + 1, separations)


@dataclass(frozen=True)
class _ByVisit(Correlation):
    """A matrix over the visits, which are numbered from 0. A separation is a place in its lower triangle."""

    visits: tuple[str, ...]

    def matrix(self, params: Any) -> Any:
        """(B, K, K), of which only the lower triangle is read."""
        raise NotImplementedError

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The later and the earlier visit of each reported correlation."""
        raise NotImplementedError

    @property
    def names(self) -> list[str]:
        return [f"{self.visits[later]}.{self.visits[earlier]}" for later, earlier in zip(*self.pairs, strict=True)]

    @property
    def size(self) -> int:
        return len(self.pairs[0])

    def separations(self, first: Floats, second: Floats) -> Floats:
        return np.maximum(first[0], second[0]) * len(self.visits) + np.minimum(first[0], second[0])

    def at(self, params: Any, separations: Floats) -> Any:
        return self.matrix(params)[:, *np.divmod(separations.astype(np.intp), len(self.visits))]


class Antedependence(_ByVisit):
    """Each visit correlates with the next in its own way, and with later ones by the product."""

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        later = np.arange(1, len(self.visits))
        return later, later - 1

    def matrix(self, params: Any) -> Any:
        with_previous = np.pad(np.tanh(params), ((0, 0), (1, 0)))
        is_later = np.tri(len(self.visits), k=-1, dtype=bool)
        return np.cumprod(np.where(is_later, with_previous[:, :, None], 1), axis=1)


class General(_ByVisit):
    """Any correlation matrix.

    The parameters are atanh of each pair's partial correlation given the visits before both (Lewandowski, Kurowicka
    and Joe 2009, J. Multivar. Anal. 100), so that any values give a positive definite matrix.
    """

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        return np.nonzero(np.tri(len(self.visits), k=-1))  # type: ignore[return-value]

    def matrix(self, params: Any) -> Any:
        later, earlier = self.pairs
        factor = np.tile(np.eye(len(self.visits), dtype=params.dtype), (len(params), 1, 1))
        factor[:, later, earlier] = np.tanh(params)
        left_over = np.ones_like(factor)
        left_over[:, later, earlier + 1] = 1 / np.cosh(params)
        factor *= np.cumprod(left_over, axis=2)
        return factor @ factor.mT

    def start_near(self, separations: Floats, observed: Floats) -> Floats:
        count = len(self.visits)
        matrix = np.tile(np.eye(count), (len(observed), 1, 1))
        matrix[:, *np.divmod(separations.astype(np.intp), count)] = observed
        variances, axes = np.linalg.eigh(matrix)  # correlations from different groups need not fit together
        factor = np.linalg.cholesky((axes * np.maximum(variances, _CLEAR_VARIANCE)[:, None]) @ axes.mT)
        left_over = np.cumsum(factor[..., ::-1] ** 2, axis=2)[..., ::-1]
        return np.arctanh(factor[:, *self.pairs] / np.sqrt(left_over[:, *self.pairs]))

    def linked(self, params: Any) -> Any:
        return np.arctanh(self.matrix(params)[:, *self.pairs])

    def identified(self, separations: Floats) -> Bools:
        later, earlier = self.pairs
        return np.isin(later * len(self.visits) + earlier, separations)


@dataclass(frozen=True)
class Stratified(Correlation):
    """Each stratum, such as an arm of a trial, has its own parameters. The last coordinate is the stratum's number."""

    inner: Correlation
    strata: tuple[str, ...]
    span: float  # more than any separation of `inner`

    @property
    def names(self) -> list[str]:
        return [f"{name}|{stratum}" for stratum in self.strata for name in self.inner.names]

    @property
    def size(self) -> int:
        return self.inner.size * len(self.strata)

    @property
    def starts(self) -> Floats:
        return np.tile(self.inner.starts, len(self.strata))

    @property
    def bounds(self) -> Floats:
        return np.tile(self.inner.bounds, len(self.strata))

    def separations(self, first: Floats, second: Floats) -> Floats:
        return first[-1] * self.span + self.inner.separations(first[:-1], second[:-1])

    def at(self, params: Any, separations: Floats) -> Any:
        strata, within = np.divmod(separations, self.span)
        correlations = np.empty((len(params), len(separations)), dtype=params.dtype)
        for stratum, own in enumerate(np.hsplit(params, len(self.strata))):
            correlations[:, strata == stratum] = self.inner.at(own, within[strata == stratum])
        return correlations

    def start_near(self, separations: Floats, observed: Floats) -> Floats:
        strata, within = np.divmod(separations, self.span)
        masks = [strata == place for place in range(len(self.strata))]
        return np.hstack([self.inner.start_near(within[is_own], observed[:, is_own]) for is_own in masks])

    def linked(self, params: Any) -> Any:
        return self.inner.linked(params.reshape(-1, self.inner.size)).reshape(params.shape)

    def reported(self, linked: Floats) -> Floats:
        return self.inner.reported(linked.reshape(-1, self.inner.size)).reshape(linked.shape)

    def identified(self, separations: Floats) -> Bools:
        strata, within = np.divmod(separations, self.span)
        return np.concatenate([self.inner.identified(within[strata == place]) for place in range(len(self.strata))])
