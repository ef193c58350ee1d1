"""The distribution of the largest of several correlated t statistics (Hothorn, Bretz and Westfall 2008, Biom. J. 50).

The statistics are a radius times the cosines between fixed directions and a random one. The radius has an F
distribution, so only the direction is integrated numerically (Genz and Bretz 2009, section 4.1.1), on a fixed lattice.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import special

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.errors import LimitError

_POINTS = 32_768
_POINTS_PER_CHUNK = 4_096
_BINS = 512  # of cosines, from -1 to 1
_INDEPENDENT = 1e-6  # the least singular value, over the largest, that counts towards the rank


def principal_axes(root: Floats) -> tuple[Floats, Floats]:
    """Loadings (m, rank) on orthonormal axes (rank, k), whose product is `root` (m, k) with rows of unit length."""
    left, sizes, axes = np.linalg.svd(root / np.linalg.norm(root, axis=1, keepdims=True), full_matrices=False)
    is_kept = sizes > _INDEPENDENT * sizes[0]
    return left[:, is_kept] * sizes[is_kept], axes[is_kept]


@lru_cache(maxsize=1)
def _lattice_steps() -> Floats:
    """The square roots of the primes, which generate Richtmyer's lattice."""
    is_prime = np.ones(10 * limits.CORRELATED_TESTS, dtype=bool)
    is_prime[:2] = False
    for number in range(2, int(len(is_prime) ** 0.5) + 1):
        is_prime[number * number :: number] = False
    return np.sqrt(np.flatnonzero(is_prime))


class _Histogram:
    """Of cosines, with each bin at the mean of its members."""

    def __init__(self) -> None:
        self.counts = np.zeros(_BINS + 1)
        self.sums = np.zeros(_BINS + 1)

    def add(self, cosines: Floats) -> None:
        bins = ((cosines.ravel() + 1) * (_BINS / 2)).astype(np.intp)
        self.counts += np.bincount(bins, minlength=_BINS + 1)
        self.sums += np.bincount(bins, cosines.ravel(), _BINS + 1)

    def tail(self, t: Floats, df: Floats, rank: int) -> Floats:
        """(m,): the chance that the radius times such a cosine exceeds `t` (m,)."""
        is_used = self.counts > 0
        cosines = self.sums[is_used] / self.counts[is_used]
        t = t[:, None]
        beyond = radius_tail(t / cosines, rank, df[:, None])
        chances = np.where(t >= 0, np.where(cosines > 0, beyond, 0), np.where(cosines >= 0, 1, 1 - beyond))
        return chances @ self.counts[is_used] / self.counts.sum()


def radius_tail(radius: Floats, rank: int, df: Floats) -> Floats:
    """The chance that a spherical t vector in `rank` dimensions is longer than `radius`."""
    return np.where(np.isinf(df), special.chdtrc(rank, radius**2), special.fdtrc(rank, df, radius**2 / rank))


@dataclass(frozen=True, eq=False)
class MaxT:
    """A family of m tests."""

    loadings: Floats  # (m, rank): a root of their covariance
    is_two_sided: bool

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    @cached_property
    def _histograms(self) -> tuple[_Histogram, _Histogram]:
        """Of the largest cosine at each point of the lattice, and of all cosines."""
        if len(self.loadings) > limits.CORRELATED_TESTS:
            raise LimitError(
                f"adjust='mvt' takes families of up to {limits.CORRELATED_TESTS:,} tests, and this has "
                f"{len(self.loadings):,}. Use adjust='sidak' or 'holm'."
            )
        directions = self.loadings / np.linalg.norm(self.loadings, axis=1, keepdims=True)
        largest = _Histogram()
        every = _Histogram()
        for start in range(1, _POINTS, _POINTS_PER_CHUNK):
            lattice = np.outer(_lattice_steps()[: self.rank], np.arange(start, start + _POINTS_PER_CHUNK))
            normals = special.ndtri(lattice - np.floor(lattice))
            cosines = directions @ (normals / np.linalg.norm(normals, axis=0))
            for signed in [np.abs(cosines)] if self.is_two_sided else [cosines, -cosines]:
                largest.add(signed.max(axis=0))
                every.add(signed)
        return largest, every

    def tail(self, t: Floats, df: Floats) -> Floats:
        """(m,): the chance that some statistic, or its size if two-sided, exceeds `t`.

        The lattice gives only its ratio to the chance for one statistic, which is known. Most of the error cancels,
        and the result stays between that chance and Bonferroni's bound.
        """
        alone = special.stdtr(df, -t) * (2 if self.is_two_sided else 1)
        largest, every = (histogram.tail(t, df, self.rank) for histogram in self._histograms)
        ratio = np.divide(largest, every, out=np.full(len(t), float(len(self.loadings))), where=every > 0)
        return np.minimum(alone * ratio, 1)
