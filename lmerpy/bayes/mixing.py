"""Rank-normalised Rhat, effective sample sizes and the Monte Carlo error, of many quantities at once.

The definitions are those of Vehtari et al. (2021, Bayesian Analysis 16, 667-718), as in Stan and ArviZ. ArviZ's own
functions take one quantity at a time, and switch off every thread's warnings while they run.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

import numpy as np
from scipy import fft
from scipy.special import ndtri

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.kernels import kernel

_NUMBERS_PER_BLOCK = 100_000  # so that a block and its temporaries stay in the processor's cache


class Mixing:
    """The diagnostics (m,) of m quantities' draws (m, chains, length). NaN if one is constant or undefined."""

    def __init__(self, draws: Floats) -> None:
        self.draws = draws
        self.halves = _halves(draws)

    @cached_property
    def _scores(self) -> Floats:
        return _normal_scores(self.halves)

    def Rhat(self) -> Floats:
        """The larger of those for the location and for the spread."""
        distances = np.abs(self.halves - np.median(self.draws, axis=(1, 2), keepdims=True))
        return np.fmax(_rhat(self._scores), _rhat(_normal_scores(distances)))

    def n_eff(self) -> Floats:
        return _effective_size(self._scores)

    def n_tail(self) -> Floats:
        """The smaller of the effective sizes for the 5% and the 95% quantile."""
        bounds = np.quantile(self.draws, [0.05, 0.95], axis=(1, 2), keepdims=True)
        return np.fmin(*(_effective_size(np.heaviside(bound - self.halves, 1)) for bound in bounds))

    def mcse(self) -> Floats:
        """Of the mean."""
        return self.draws.std(axis=(1, 2), ddof=1) / np.sqrt(_effective_size(self.halves))


def in_blocks(quantities: Iterable[Floats]) -> Iterator[Floats]:
    """Quantities (S,), stacked a few at a time (m, S)."""
    remaining = iter(quantities)
    for first in remaining:
        yield np.array([first, *islice(remaining, _NUMBERS_PER_BLOCK // len(first))], dtype=float)


def variance(draws: Floats) -> Floats:
    """Along the last axis. Exactly zero for a constant, whose mean can round to another number."""
    return (draws - draws[..., :1]).var(axis=-1, ddof=1)


def _halves(draws: Floats) -> Floats:
    """Each chain as two, so that a drift shows as disagreement."""
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: Floats) -> Floats:
    """Each draw's rank among all the chains', as a normal quantile (Blom 1958)."""
    pooled = draws.reshape(len(draws), -1)
    size = pooled.shape[1]
    by_half_rank = ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    scores = _score_by_rank(pooled, pooled.argsort(axis=1), by_half_rank)
    scores[np.isnan(pooled).any(axis=1)] = np.nan
    return scores.reshape(draws.shape)


@kernel
def _score_by_rank(values: Floats, orders: Ints, by_half_rank: Floats) -> Floats:
    """Tied values share the mean of their ranks."""
    scores = np.empty_like(values)
    size = values.shape[1]
    for row, order in enumerate(orders):
        first = 0
        for last in range(size):
            if last + 1 == size or values[row, order[last + 1]] != values[row, order[last]]:
                for place in range(first, last + 1):
                    scores[row, order[place]] = by_half_rank[first + last]
                first = last + 1
    return scores


def _variances(draws: Floats) -> tuple[Floats, Floats]:
    """The variance within chains, and an estimate of the posterior's that counts their disagreement too."""
    within = variance(draws).mean(axis=1)
    length = draws.shape[2]
    return within, within * (length - 1) / length + variance(draws.mean(axis=2))


def _rhat(draws: Floats) -> Floats:
    within, total = _variances(draws)
    return np.sqrt(total / within)


def _effective_size(draws: Floats) -> Floats:
    """Autocorrelations are summed in pairs, kept positive and decreasing (Geyer 1992, Stat. Sci. 7, 473-483)."""
    count, chains, length = draws.shape
    size = chains * length
    padded = fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(draws - draws.mean(axis=2, keepdims=True), padded)
    power = (spectra.real**2 + spectra.imag**2).sum(axis=1)
    covariances = fft.irfft(power, padded)[:, : max((length - 1) // 2, 1) * 2] / size
    within, total = _variances(draws)
    correlations = 1 - (within[:, None] - covariances) / total[:, None]
    correlations[:, 0] = 1

    even = correlations[:, ::2]
    pairs = even + correlations[:, 1::2]
    is_kept = np.logical_and.accumulate(pairs > 0, axis=1)
    is_kept[:, -1] = False
    end = np.arange(count), is_kept.sum(axis=1)  # each quantity's first pair that is not kept
    last = np.where(pairs[end] >= 0, even[end], np.maximum(even[end], 0))  # steadies the sum for antithetic chains
    time = 2 * np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=is_kept) - 1 + last
    return np.where(total > 0, size / np.maximum(time, 1 / np.log10(size)), np.nan)
