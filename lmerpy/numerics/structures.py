"""Covariance structures: how a term's parameters (B, size) make its matrix (B, k, k)."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.numerics.charts import Cone, HalfLine, Interval, Region, lower_triangle, packed_places

_LAG_DECIMALS = 7  # a lag this close to a whole number is one
_STRONG = 0.8  # a correlation to start from, as a share of its bound
_CLEAR_SCALE = 0.2  # a variance or SD to start from, well off the boundary
_MUTED_SD = 0.01
_MOST_MUTED = 6  # the widest term whose SDs are each tried near zero


@dataclass(frozen=True)
class Structure:
    kind: str  # us, diag, cs or ar1
    width: int
    homogeneous: bool = False
    steps: tuple[float, ...] | None = None  # the times of ar1(), in units of their smallest gap; None for 0, 1, 2

    @cached_property
    def lags(self) -> Floats:
        """(k, k): for cs() and ar1(), the power of the correlation in each entry."""
        times = np.arange(self.width) if self.steps is None else np.array(self.steps)
        lags = np.round(np.abs(times - times[:, None]), _LAG_DECIMALS)
        return (lags if self.kind == "ar1" else np.minimum(lags, 1)).astype(np.float64)

    @cached_property
    def has_whole_lags(self) -> bool:
        return bool(np.all(self.lags == np.round(self.lags)))

    @property
    def lowest_correlation(self) -> float:
        """A negative correlation has no fractional power, so ar1() in continuous time has none."""
        if self.kind == "cs":
            return -1 / (self.width - 1)
        return -1.0 if self.has_whole_lags else 0.0

    @property
    def is_linear(self) -> bool:
        """Whether the matrix is a linear function of the parameters."""
        return True

    @property
    def size(self) -> int:
        return sum(region.size for region in self.regions(1.0))

    def regions(self, resolution: float) -> list[Region]:
        """Where the parameters may lie, given the smallest SD that the data resolve."""
        raise NotImplementedError

    def matrix(self, params: Floats) -> Floats:
        raise NotImplementedError

    def directions(self, params: Floats) -> Floats:
        """(B or 1, size, k, k): the derivatives of the matrix."""
        raise NotImplementedError

    def other_starts(self, params: Floats) -> Iterator[tuple[Bools, Floats]]:
        """Which of the optima (B, size) may be only local, and where else to start them."""
        return iter(())

    def nearest(self, matrix: Floats) -> Floats:
        """The parameters of `matrix` if it has this structure, else those of a similar one."""
        raise NotImplementedError


class Unstructured(Structure):
    """Any covariance matrix. The parameters are its lower triangle, row by row."""

    def regions(self, resolution: float) -> list[Region]:
        return [Cone(self.width, resolution)]

    def matrix(self, params: Floats) -> Floats:
        return params[:, packed_places(self.width)]

    def directions(self, params: Floats) -> Floats:
        return self.matrix(np.eye(params.shape[1]))[None]

    def nearest(self, matrix: Floats) -> Floats:
        return matrix[:, *lower_triangle(self.width)]


class Components(Structure):
    """A variance for each of some orthogonal projections: diag(), and cs() with equal variances."""

    @cached_property
    def projections(self) -> Floats:
        identity = np.eye(self.width)
        if self.kind == "cs":
            mean = np.full_like(identity, 1 / self.width)
            return np.array([mean, identity - mean])
        return identity[None] if self.homogeneous else identity[:, None] * identity[:, :, None]

    def regions(self, resolution: float) -> list[Region]:
        return [HalfLine(len(self.projections), resolution)]

    def matrix(self, params: Floats) -> Floats:
        return (params @ self.projections.reshape(params.shape[1], -1)).reshape(-1, self.width, self.width)

    def directions(self, params: Floats) -> Floats:
        return self.projections[None]

    def nearest(self, matrix: Floats) -> Floats:
        return np.maximum(np.einsum("bij,aij->ba", matrix, self.projections) / np.einsum("aii->a", self.projections), 0)


class Correlated(Structure):
    """ar1(), and cs() with unequal variances: one variance or k SDs, then a correlation."""

    @property
    def is_linear(self) -> bool:
        return False

    def regions(self, resolution: float) -> list[Region]:
        scales = HalfLine(1, resolution) if self.homogeneous else HalfLine(self.width, resolution**0.5)
        return [scales, Interval(self.lowest_correlation, 1.0)]

    def other_starts(self, params: Floats) -> Iterator[tuple[Bools, Floats]]:
        # A zero SD hides the correlation from the gradient. With unequal SDs, each sign of the correlation
        # and each SD that gives way to the others can make a basin of its own.
        doubtful = (params[:, 0] == 0) | (not self.homogeneous) | (self.steps is not None)
        muted: list[int | None] = [None]
        if not self.homogeneous and self.width <= _MOST_MUTED:
            muted += range(self.width)
        correlations = [_STRONG * self.lowest_correlation, _STRONG]
        if self.steps is not None:  # over a typical gap, which may be many steps
            correlations.append(_STRONG ** (1 / np.median(self.lags[self.lags > 0])))
        for correlation, place in itertools.product(correlations, muted):
            start = np.maximum(params, _CLEAR_SCALE)
            start[:, -1] = correlation
            if place is not None:
                start[:, place] = _MUTED_SD
            yield doubtful, start

    def _correlations(self, rho: Floats) -> tuple[Floats, Floats]:
        """(B, k, k): rho to the power of the lags, and its derivative, for rho (B, 1, 1)."""
        lower = np.maximum(self.lags - 1, 0)
        if self.has_whole_lags:
            return rho**self.lags, self.lags * rho**lower
        # Continued as an odd function, since finite differences at the bound step below zero.
        size = np.abs(rho) ** lower
        return np.where(self.lags > 0, rho * size, 1.0), self.lags * size

    def _products(self, params: Floats) -> Floats:
        return params[:, :1, None] if self.homogeneous else params[:, :-1, None] * params[:, None, :-1]

    def matrix(self, params: Floats) -> Floats:
        correlations, _ = self._correlations(params[:, -1, None, None])
        return self._products(params) * correlations

    def directions(self, params: Floats) -> Floats:
        correlations, slopes = self._correlations(params[:, -1, None, None])
        by_scale = correlations[:, None]
        if not self.homogeneous:
            one_row = np.eye(self.width)[:, :, None] * by_scale * params[:, None, None, :-1]
            by_scale = one_row + one_row.mT
        by_rho = self._products(params) * slopes
        return np.concatenate([by_scale, by_rho[:, None]], axis=1)

    def nearest(self, matrix: Floats) -> Floats:
        variances = np.maximum(np.einsum("bii->bi", matrix), 0)
        sds = np.sqrt(variances)
        next_to = self.lags == 1
        total = (sds[:, None] * sds[:, :, None])[:, next_to].sum(axis=1)
        rho = np.clip(matrix[:, next_to].sum(axis=1) / np.where(total > 0, total, 1), self.lowest_correlation, 1)
        return np.column_stack([variances.mean(axis=1) if self.homogeneous else sds, rho])


@lru_cache(maxsize=256)
def structure_for(
    kind: str, width: int, homogeneous: bool = False, steps: tuple[float, ...] | None = None
) -> Structure:
    if width == 1:
        return Components("us", 1)
    if kind == "us":
        return Unstructured(kind, width)
    if kind == "diag" or (kind == "cs" and homogeneous):
        return Components(kind, width, homogeneous)
    return Correlated(kind, width, homogeneous, steps)
