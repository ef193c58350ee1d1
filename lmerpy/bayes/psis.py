"""Leave-one-out densities by Pareto-smoothed importance sampling (Vehtari et al. 2024, JMLR 25(72)).

ArviZ takes one row at a time, which for a large fit lasts longer than the sampling. Tests hold this to its results.
"""

import numpy as np
from scipy.special import exprel

from lmerpy.arrays import Floats
from lmerpy.numerics.kernels import kernel

_SHORTEST_TAIL = 5
_PRIOR_DRAWS = 10  # the weight of the prior that pulls k towards 0.5


def log_mean_exp(values: Floats) -> Floats:
    """(S, rows) to (rows,)."""
    top = values.max(axis=0)
    return top + np.log(np.exp(values - top).mean(axis=0))


def leave_one_out(log_lik: Floats) -> tuple[Floats, Floats]:
    """Each row's log predictive density and Pareto k, from log-likelihoods (S, rows)."""
    count = len(log_lik)
    length = int(min(count / 5, 3 * np.sqrt(count)))
    lowest = log_lik.min(axis=0)
    ratios = np.ascontiguousarray(np.exp(lowest - log_lik).T)  # 1 / likelihood, at most 1
    ratios.partition(count - length - 1, axis=1)
    cutoff, tail = ratios[:, -length - 1, None], np.sort(ratios[:, -length:], axis=1)
    k, scale = _pareto_fits(tail - cutoff) if length >= _SHORTEST_TAIL else np.full((2, len(tail)), np.inf)
    exponential = -np.log1p(-np.arange(0.5, length) / length)  # quantiles
    smoothed = np.minimum(cutoff + scale[:, None] * exponential * exprel(k[:, None] * exponential), 1)
    smoothed = np.where(np.isfinite(k)[:, None], smoothed, tail)
    # Outside the tail, a weight times its likelihood is the same in every draw.
    weighted = count - length + np.sum(np.where(tail > 0, smoothed / tail, 1), axis=1)
    elpd = lowest + np.log(weighted / (ratios[:, :-length].sum(axis=1) + smoothed.sum(axis=1)))
    return elpd, np.where(cutoff[:, 0] == 1, 0.0, k)  # equal weights have no tail to fear


@kernel
def _mean_log(excess: Floats, theta: float) -> float:
    """The mean of log(1 - theta excess). Logarithms are dear, so take few."""
    total, product = 0.0, 1.0
    for each in excess:
        product *= 1 - theta * each
        if not 1e-100 < product < 1e100:
            total, product = total + np.log(product), 1.0
    return (total + np.log(product)) / len(excess)


@kernel
def _pareto_fits(excesses: Floats) -> tuple[Floats, Floats]:
    """The shape and scale for each sorted row, after Zhang and Stephens (2009, Technometrics 51, 316-325)."""
    rows, n = excesses.shape
    shapes, scales, points = np.empty(rows), np.empty(rows), 30 + int(np.sqrt(n))
    thetas, heights = np.empty(points), np.empty(points)
    for row in range(rows):
        excess, top, total, moment = excesses[row], -np.inf, 0.0, 0.0
        for j in range(points):
            thetas[j] = 1 / excess[-1] + (1 - np.sqrt(points / (j + 0.5))) / (3 * excess[int(n / 4 + 0.5) - 1])
            shape = _mean_log(excess, thetas[j])
            heights[j] = n * (np.log(-thetas[j] / shape) - shape - 1)
            top = max(top, heights[j])
        for j in range(points):
            weight = np.exp(heights[j] - top)
            total, moment = total + weight, moment + weight * thetas[j]
        shape = _mean_log(excess, moment / total)
        scales[row] = -shape * total / moment
        shapes[row] = (n * shape + _PRIOR_DRAWS / 2) / (n + _PRIOR_DRAWS) if np.isfinite(shape) else np.inf
    return shapes, scales
