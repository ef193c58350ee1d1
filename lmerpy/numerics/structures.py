"""Covariance structures: how a term's parameters (B, size) make its matrix (B, k, k).

A new structure is a subclass of `Structure` with an entry in `STRUCTURES`. docs/architecture.md has the recipe.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, Literal

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics.charts import Cone, HalfLine, Interval, Region, lower_triangle, packed_places

_LAG_DECIMALS = 7  # a lag this close to a whole number is one
_STRONG = 0.8  # a correlation to start from, as a share of its bound
_CLEAR_SCALE = 0.2  # a variance or SD to start from, well off the boundary
_MUTED_SD = 0.01  # an SD to start from, near the boundary
_MOST_MUTED = 6  # the widest term whose SDs are each tried near zero


@dataclass(frozen=True)
class Structure:
    """A set of covariance matrices. A subclass supplies `regions`, `matrix`, `directions` and `nearest`."""

    width: int  # k
    homogeneous: bool = False  # whether all k variances are equal
    steps: tuple[float, ...] | None = None  # the effects' times, in units of their smallest gap; None for 0, 1, 2

    is_linear: ClassVar[bool] = True  # whether the matrix is a linear function of the parameters
    has_rho: ClassVar[bool] = False  # whether all correlations follow from one, which results then call rho

    def regions(self, resolution: float) -> list[Region]:
        """Where the parameters may lie, given the smallest SD that the data resolve."""
        raise NotImplementedError

    def matrix(self, params: Floats) -> Floats:
        """(B, k, k), for parameters (B, size)."""
        raise NotImplementedError

    def directions(self, params: Floats) -> Floats:
        """(B or 1, size, k, k): the derivatives of the matrix."""
        raise NotImplementedError

    def nearest(self, matrix: Floats) -> Floats:
        """(B, size): the parameters of `matrix` (B, k, k) if it has this structure, else those of a similar one."""
        raise NotImplementedError

    def other_starts(self, params: Floats) -> Iterator[tuple[Bools, Floats]]:
        """Which of the optima (B, size) may be only local, and where else to start them."""
        return iter(())

    @property
    def size(self) -> int:
        """The number of parameters."""
        return sum(region.size for region in self.regions(1.0))

    @property
    def invariance(self) -> Literal["mixing", "separate scales", "common scale"]:
        """The widest change of the term's columns that leaves the model the same. Conditioning goes no further."""
        return "common scale"

    @property
    def correlation_pairs(self) -> list[tuple[int, int]]:
        """The pairs of effects whose correlations are reported: one for each that is estimated."""
        if self.has_rho:
            return [(0, 1)]
        return list(itertools.combinations(range(self.width), 2))

    @property
    def theta_entries(self) -> tuple[Ints, Ints]:
        """The rows and columns of the lower Cholesky factor that lme4's theta holds, column by column."""
        columns, rows = np.triu_indices(self.width)
        return rows, columns

    @cached_property
    def distances(self) -> Floats:
        """(k, k): how many steps apart each two effects are."""
        times = np.arange(self.width, dtype=np.float64) if self.steps is None else np.array(self.steps)
        return np.round(np.abs(times - times[:, None]), _LAG_DECIMALS)

    @cached_property
    def lags(self) -> Floats:
        """(k, k): for a structure with rho, the power of rho that each correlation is."""
        return self.distances

    @cached_property
    def has_whole_lags(self) -> bool:
        return bool(np.all(self.lags == np.round(self.lags)))

    @property
    def lowest_correlation(self) -> float:
        """A negative correlation has no fractional power, so ar1() in continuous time has none."""
        return -1.0 if self.has_whole_lags else 0.0


class Unstructured(Structure):
    """Any covariance matrix. The parameters are its lower triangle, row by row."""

    @property
    def invariance(self) -> Literal["mixing"]:
        return "mixing"

    def regions(self, resolution: float) -> list[Region]:
        return [Cone(self.width, resolution)]

    def matrix(self, params: Floats) -> Floats:
        return params[:, packed_places(self.width)]

    def directions(self, params: Floats) -> Floats:
        return self.matrix(np.eye(params.shape[1]))[None]

    def nearest(self, matrix: Floats) -> Floats:
        return matrix[:, *lower_triangle(self.width)]


class Components(Structure):
    """A sum of orthogonal projections, each times a variance. A subclass supplies `projections`."""

    @cached_property
    def projections(self) -> Floats:
        """(size, k, k)."""
        raise NotImplementedError

    def regions(self, resolution: float) -> list[Region]:
        return [HalfLine(len(self.projections), resolution)]

    def matrix(self, params: Floats) -> Floats:
        flat = self.projections.reshape(params.shape[1], -1)
        return (params @ flat).reshape(-1, self.width, self.width)

    def directions(self, params: Floats) -> Floats:
        return self.projections[None]

    def nearest(self, matrix: Floats) -> Floats:
        totals = np.einsum("bij,aij->ba", matrix, self.projections)
        ranks = np.einsum("aii->a", self.projections)
        return np.maximum(totals / ranks, 0)


class Diagonal(Components):
    """diag(): uncorrelated effects, with one variance or k."""

    @cached_property
    def projections(self) -> Floats:
        identity = np.eye(self.width)
        if self.homogeneous:
            return identity[None]
        return identity[:, None] * identity[:, :, None]

    @property
    def invariance(self) -> Literal["separate scales", "common scale"]:
        return "common scale" if self.homogeneous else "separate scales"

    @property
    def correlation_pairs(self) -> list[tuple[int, int]]:
        return []

    @property
    def theta_entries(self) -> tuple[Ints, Ints]:
        return np.arange(self.width), np.arange(self.width)


class PowersOfRho(Structure):
    """Correlations rho^lags. The parameters are one variance or k SDs, and then rho."""

    is_linear = False
    has_rho = True

    def regions(self, resolution: float) -> list[Region]:
        scales = HalfLine(1, resolution) if self.homogeneous else HalfLine(self.width, resolution**0.5)
        return [scales, Interval(self.lowest_correlation, 1.0)]

    def _correlations(self, params: Floats) -> tuple[Floats, Floats]:
        """(B, k, k): rho to the power of the lags, and its derivative in rho."""
        rho = params[:, -1, None, None]
        lags_less_one = np.maximum(self.lags - 1, 0)
        if self.has_whole_lags:
            return rho**self.lags, self.lags * rho**lags_less_one
        # Continued as an odd function, since finite differences at the bound step below zero.
        power = np.abs(rho) ** lags_less_one
        return np.where(self.lags > 0, rho * power, 1.0), self.lags * power

    def _sd_products(self, params: Floats) -> Floats:
        """(B, k, k), or (B, 1, 1) if they are all the one variance."""
        if self.homogeneous:
            return params[:, :1, None]
        sds = params[:, :-1]
        return sds[:, :, None] * sds[:, None]

    def matrix(self, params: Floats) -> Floats:
        correlations, _ = self._correlations(params)
        return self._sd_products(params) * correlations

    def directions(self, params: Floats) -> Floats:
        correlations, slopes = self._correlations(params)
        if self.homogeneous:
            by_scales = correlations[:, None]
        else:  # an SD enters its row and its column
            by_row = np.eye(self.width)[:, :, None] * correlations[:, None] * params[:, None, None, :-1]
            by_scales = by_row + by_row.mT
        by_rho = self._sd_products(params) * slopes
        return np.concatenate([by_scales, by_rho[:, None]], axis=1)

    def nearest(self, matrix: Floats) -> Floats:
        variances = np.maximum(np.einsum("bii->bi", matrix), 0)
        sds = np.sqrt(variances)
        neighbours = self.lags == 1
        covariance = matrix[:, neighbours].sum(axis=1)
        greatest = (sds[:, None] * sds[:, :, None])[:, neighbours].sum(axis=1)
        rho = np.clip(covariance / np.where(greatest > 0, greatest, 1), self.lowest_correlation, 1)
        scales = variances.mean(axis=1) if self.homogeneous else sds
        return np.column_stack([scales, rho])

    def other_starts(self, params: Floats) -> Iterator[tuple[Bools, Floats]]:
        # A zero variance hides the correlation from the gradient. With unequal SDs or gaps, each sign of the
        # correlation and each SD that gives way to the others can make a basin of its own.
        is_regular = self.homogeneous and self.steps is None
        doubtful = params[:, 0] == 0 if is_regular else np.ones(len(params), dtype=bool)
        muted: list[int | None] = [None]
        if not self.homogeneous and self.width <= _MOST_MUTED:
            muted += range(self.width)
        correlations = [_STRONG * self.lowest_correlation, _STRONG]
        if self.steps is not None:  # strong over a typical gap, which may be many steps
            correlations.append(_STRONG ** (1 / np.median(self.lags[self.lags > 0])))
        for correlation, place in itertools.product(correlations, muted):
            start = np.maximum(params, _CLEAR_SCALE)
            start[:, -1] = correlation
            if place is not None:
                start[:, place] = _MUTED_SD
            yield doubtful, start


class Autoregressive(PowersOfRho):
    """ar1(): the correlation falls by a factor of rho with each step in time."""


class _Exchangeable(Structure):
    """Every two effects have the correlation rho."""

    has_rho = True

    @cached_property
    def lags(self) -> Floats:
        return 1 - np.eye(self.width)

    @property
    def lowest_correlation(self) -> float:
        return -1 / (self.width - 1)


class UnequalCompoundSymmetry(_Exchangeable, PowersOfRho):
    """cs(), with k SDs."""


class EqualCompoundSymmetry(_Exchangeable, Components):
    """cs(hom = TRUE), which is linear in two variances: that of the effects' mean, and that of their contrasts."""

    @cached_property
    def projections(self) -> Floats:
        mean = np.full((self.width, self.width), 1 / self.width)
        return np.array([mean, np.eye(self.width) - mean])


def _compound_symmetry(width: int, homogeneous: bool, steps: tuple[float, ...] | None) -> Structure:
    if homogeneous:
        return EqualCompoundSymmetry(width, homogeneous, steps)
    return UnequalCompoundSymmetry(width, homogeneous, steps)


# By their names in formulas. Each is called with the three fields of `Structure`.
STRUCTURES: dict[str, Callable[[int, bool, tuple[float, ...] | None], Structure]] = {
    "us": Unstructured,
    "diag": Diagonal,
    "cs": _compound_symmetry,
    "ar1": Autoregressive,
}


@lru_cache(maxsize=256)
def structure_for(
    name: str, width: int, homogeneous: bool = False, steps: tuple[float, ...] | None = None
) -> Structure:
    if width == 1:  # every structure is then one variance
        return Diagonal(1)
    return STRUCTURES[name](width, homogeneous, steps)
