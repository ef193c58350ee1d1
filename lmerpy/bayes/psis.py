"""Leave-one-out densities by Pareto-smoothed importance sampling (Vehtari et al. 2024, JMLR 25(72)).

ArviZ takes one row at a time, which for a large fit lasts longer than the sampling. Tests hold this to its results.
"""

import numpy as np
from scipy.special import exprel

from lmerpy.arrays import Floats
from lmerpy.numerics.kernels import kernel

_SHORTEST_TAIL = 5
_LARGEST_GOOD_K = 0.7
_PRIOR_DRAWS = 10  # the weight of the prior that pulls k towards 0.5


def log_mean_exp(values: Floats) -> Floats:
    """(S, rows) to (rows,)."""
    top = values.max(axis=0)
    return top + np.log(np.exp(values - top).mean(axis=0))


def largest_good_k(draws: int) -> float:
    return min(1 - 1 / np.log10(draws), _LARGEST_GOOD_K)


def leave_one_out(log_lik: Floats) -> tuple[Floats, Floats]:
    """Each row's log predictive density and Pareto k, from log-likelihoods (S, rows)."""
    count = len(log_lik)
    length = _tail_length(count)
    lowest = log_lik.min(axis=0)
    ratios = np.ascontiguousarray(np.exp(lowest - log_lik).T)  # 1 / likelihood, at most 1
    ratios.partition(count - length - 1, axis=1)
    tail = np.sort(ratios[:, -length:], axis=1)
    smoothed, k = _smoothed(tail, ratios[:, -length - 1, None])
    # Outside the tail, a weight times its likelihood is the same in every draw.
    weighted = count - length + np.sum(np.where(tail > 0, smoothed / tail, 1), axis=1)
    return lowest + np.log(weighted / (ratios[:, :-length].sum(axis=1) + smoothed.sum(axis=1))), k


def loo_weights(log_lik: Floats) -> tuple[Floats, Floats]:
    """The weights (S, rows) that make the draws a sample of the posterior without each row, and Pareto k (rows,)."""
    length = _tail_length(len(log_lik))
    ratios = np.ascontiguousarray(np.exp(log_lik.min(axis=0) - log_lik).T)
    places = np.argsort(ratios, axis=1)[:, -length - 1 :]
    largest = np.take_along_axis(ratios, places, axis=1)
    smoothed, k = _smoothed(largest[:, 1:], largest[:, :1])
    np.put_along_axis(ratios, places[:, 1:], smoothed, axis=1)
    return ratios.T / ratios.sum(axis=1), k


def _tail_length(draws: int) -> int:
    return int(min(draws / 5, 3 * np.sqrt(draws)))


def _smoothed(tail: Floats, cutoff: Floats) -> tuple[Floats, Floats]:
    """The sorted ratios (rows, length) above `cutoff` (rows, 1), as quantiles of a fitted Pareto tail; and its k."""
    rows, length = tail.shape
    k, scale = _pareto_fits(tail - cutoff) if length >= _SHORTEST_TAIL else np.full((2, rows), np.inf)
    exponential = -np.log1p(-np.arange(0.5, length) / length)  # quantiles
    smoothed = np.minimum(cutoff + scale[:, None] * exponential * exprel(k[:, None] * exponential), 1)
    is_level = cutoff[:, 0] == 1  # equal weights have no tail to fear
    return np.where(np.isfinite(k)[:, None], smoothed, tail), np.where(is_level, 0.0, k)


@kernel
def _mean_log(excesses: Floats, theta: float) -> float:
    """The mean of log(1 - theta excess). Logarithms are slow, so they are taken of long products."""
    total = 0.0
    product = 1.0
    for excess in excesses:
        product *= 1 - theta * excess
        if not 1e-100 < product < 1e100:
            total += np.log(product)
            product = 1.0
    return (total + np.log(product)) / len(excesses)


@kernel
def _pareto_fits(excesses: Floats) -> tuple[Floats, Floats]:
    """The shape and scale for each sorted row, after Zhang and Stephens (2009, Technometrics 51, 316-325)."""
    rows, n = excesses.shape
    points = 30 + int(np.sqrt(n))
    shapes = np.empty(rows)
    scales = np.empty(rows)
    thetas = np.empty(points)
    log_liks = np.empty(points)
    for row in range(rows):
        excess = excesses[row]
        quartile = excess[int(n / 4 + 0.5) - 1]
        highest = -np.inf
        for j in range(points):
            thetas[j] = 1 / excess[-1] + (1 - np.sqrt(points / (j + 0.5))) / (3 * quartile)
            shape = _mean_log(excess, thetas[j])
            log_liks[j] = n * (np.log(-thetas[j] / shape) - shape - 1)
            highest = max(highest, log_liks[j])
        total = 0.0
        moment = 0.0
        for j in range(points):
            weight = np.exp(log_liks[j] - highest)
            total += weight
            moment += weight * thetas[j]
        theta = moment / total  # its posterior mean
        shape = _mean_log(excess, theta)
        scales[row] = -shape / theta
        shapes[row] = (n * shape + _PRIOR_DRAWS / 2) / (n + _PRIOR_DRAWS) if np.isfinite(shape) else np.inf
    return shapes, scales
