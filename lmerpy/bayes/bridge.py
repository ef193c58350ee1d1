"""The integral of an unnormalised density, from its draws, by bridge sampling.

The estimator is Meng and Wong's (1996, Stat. Sinica 6, 831-860). The density is first made symmetric, which is the
third warp of Meng and Schilling (2002, JCGS 11, 552-586). The error is Fruehwirth-Schnatter's (2004, Econom. J. 7,
143-167).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from lmerpy.arrays import Floats
from lmerpy.bayes.diagnostics import convergence

_DRAWS_PER_DIMENSION = 10  # with fewer, a whole covariance matrix is mostly noise
_PROPOSALS_PER_DRAW = 2
_MOST_EVALUATED = 2_000_000  # numbers in a batch of points


@dataclass(frozen=True, eq=False)
class Normal:
    """A normal distribution whose first k coordinates are correlated, and whose others are independent."""

    mean: Floats  # (d,)
    sds: Floats  # (d,)
    root: Floats  # (k, k): the Cholesky factor of the correlations

    @classmethod
    def fitted(cls, points: Floats, k: int) -> "Normal":
        mean = points.mean(axis=0)
        sds = points.std(axis=0)
        scaled = (points[:, :k] - mean[:k]) / sds[:k]
        return cls(mean, sds, np.linalg.cholesky(scaled.T @ scaled / len(points)))

    def log_density(self, points: Floats) -> Floats:
        z = (points - self.mean) / self.sds
        k = len(self.root)
        z[:, :k] = linalg.solve_triangular(self.root, z[:, :k].T, lower=True).T
        log_determinant = np.log(self.sds).sum() + np.log(self.root.diagonal()).sum()
        return -np.sum(z**2 + np.log(2 * np.pi), axis=1) / 2 - log_determinant

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        z = rng.standard_normal((count, len(self.mean)))
        k = len(self.root)
        z[:, :k] = z[:, :k] @ self.root.T
        return self.mean + self.sds * z


def _proposal(points: Floats, population: int) -> Normal:
    """Fitted to `points` (S, d). Coordinates after the first `population` get correlations if that predicts better."""
    size = points.shape[1]
    if population == size or len(points) < _DRAWS_PER_DIMENSION * size:
        return Normal.fitted(points, population)
    training, trial = np.array_split(points, 2)
    with_some = Normal.fitted(training, population).log_density(trial).sum()
    with_all = Normal.fitted(training, size).log_density(trial).sum()
    return Normal.fitted(points, size if with_all > with_some else population)


def log_integral(
    log_density: Callable[[Floats], Floats], chains: Floats, population: int, rng: np.random.Generator
) -> tuple[float, float]:
    """The log of the density's integral and its Monte Carlo standard error, from draws (chains, draws, d).

    Half of each chain shapes the normal proposal, and the other half is compared with it; one half for both would bias
    the result.
    """
    size = chains.shape[2]
    first, second = (half.reshape(-1, size) for half in np.array_split(chains, 2, axis=1))
    proposal = _proposal(first, population)

    def log_ratios(points: Floats) -> Floats:
        mirrored = 2 * proposal.mean - points
        return np.logaddexp(log_density(points), log_density(mirrored)) - np.log(2) - proposal.log_density(points)

    batches = np.array_split(second, 1 + second.size // _MOST_EVALUATED)
    at_draws = np.concatenate([log_ratios(batch) for batch in batches])
    counts = [len(batch) for batch in batches] * _PROPOSALS_PER_DRAW
    at_proposals = np.concatenate([log_ratios(proposal.draw(count, rng)) for count in counts])
    return _bridged(at_draws, at_proposals, len(chains))


def _bridged(at_draws: Floats, at_proposals: Floats, chains: int) -> tuple[float, float]:
    """From the logs of the density over the proposal's, at the chains' draws and at independent proposals."""
    from scipy.optimize import brentq  # slow to import

    ess = convergence(chains, {"ratio": at_draws}, ("n_eff",))["n_eff"].item()
    log_odds = np.log(np.fmin(ess, len(at_draws)) / len(at_proposals))  # of the two samples' worth

    def terms(log_z: float) -> tuple[Floats, Floats]:
        """Those of the optimal bridge, whose two means are equal at the estimate."""
        of_draws = special.expit(log_z - at_draws - log_odds)
        of_proposals = special.expit(at_proposals - log_z + log_odds) * np.exp(-log_odds)
        return of_draws, of_proposals

    def imbalance(log_z: float) -> float:
        of_draws, of_proposals = terms(log_z)
        return of_draws.mean() - of_proposals.mean()

    finite = np.concatenate([at_draws, at_proposals[np.isfinite(at_proposals)]])
    margin = abs(log_odds) + np.log(len(finite)) + 1  # beyond which one mean must outweigh the other
    log_z = brentq(imbalance, finite.min() - 2 * margin, finite.max() + margin, maxiter=1000)
    of_draws, of_proposals = terms(log_z)
    error_of_draws = convergence(chains, {"terms": of_draws}, ("mcse",))["mcse"].item() / of_draws.mean()
    error_of_proposals = of_proposals.std() / np.sqrt(len(of_proposals)) / of_proposals.mean()
    return float(log_z), float(np.hypot(error_of_draws, error_of_proposals))
