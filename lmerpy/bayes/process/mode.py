"""A cheap fit of a process model that tells the sampler where to look. It changes no posterior.

Fisher scoring finds the joint mode of the coefficients and the group effects, at rough SDs. The information comes
from simulated responses, and so is positive even where the likelihood is not concave.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from lmerpy.arrays import Floats
from lmerpy.bayes.process.cells import Cells

_NO_SCALARS = np.zeros((1, 0))
_ROUNDS = 40
_LONGEST_STEP = 2.0  # in a predictor's units
_SIMULATED_ROWS = 5_000  # in each round, and ten times as many at the mode
# Lapses and guesses make a group's likelihood far flatter in its tails than at its peak. Effects that were centred
# by the peak's curvature would seldom reach those tails.
_TRUSTED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Mode:
    beta: Floats  # (p,), for the centred columns
    errors: Floats  # (p,): the order of magnitude of their posterior SDs
    sds: list[Floats]  # for each term (k,)
    weights: Floats  # (m, C): the information about each predictor, as far as it is trusted
    response: Floats  # (m, C): the working response, less the offset


class _Problem:
    def __init__(self, cells: Cells) -> None:
        specification = cells.specification
        self.cells, self.family, self.design = cells, specification.family, cells.design(with_rates=True)
        self.y = specification.response.y
        self.density = specification.density
        self.trust = float(not specification.prior_only)  # in the data
        self.units, self.rng = self.density.units(self.y), np.random.default_rng(0)
        self.matrix = sparse.hstack([sparse.csc_array(self.design.columns.T), self.design.sparse_z()], format="csr")
        self.offset = 0.0 if self.design.offset is None else self.design.offset

        def reach(columns: Floats, owner: np.ndarray) -> Floats:
            """The coefficients that move their predictor by about one unit."""
            sizes = np.sqrt(np.sum(columns**2, axis=1) / cells.count)
            return self.units[owner] / np.where(sizes > 0, sizes, 1)

        self.sds = [reach(term.columns, term.predictors) / 2 for term in self.design.terms]
        scales = 10 * reach(self.design.columns, self.design.fixed.predictors)
        self.centre = self._typical()
        self.start = self.centre.copy()
        for place, choice in enumerate(specification.priors.coefficients):
            self.centre[place] = choice.used.parameters.get("location", self.centre[place])
            scales[place] = choice.used.parameters.get("scale", scales[place])
        spreads = [np.tile(sds, term.grouping.size) for sds, term in zip(self.sds, self.design.terms, strict=True)]
        self.precision = np.concatenate([scales, *spreads]) ** -2

    def _typical(self) -> Floats:
        """The coefficients that come nearest to the family's typical values, and no group effects."""
        columns, target = self.design.columns, self.density.typical(self.y).repeat(self.cells.count)
        lengths = np.maximum(np.linalg.norm(columns, axis=1), np.finfo(float).tiny)
        beta = np.linalg.lstsq(columns.T / lengths, target - self.offset)[0] / lengths
        return np.pad(beta, (0, self.matrix.shape[1] - len(beta)))

    def predictors(self, theta: Floats) -> Floats:
        """(m, n)."""
        return (self.matrix @ theta + self.offset).reshape(-1, self.cells.count)[:, self.cells.of_row]

    def height(self, theta: Floats) -> float:
        likelihood = self.trust * self.density.varying(self.y[None], self.predictors(theta)[:, None], _NO_SCALARS).sum()
        return likelihood - self.precision @ (theta - self.centre) ** 2 / 2

    def working(self, theta: Floats, rows: int) -> tuple[Floats, Floats]:
        """The score and the information, each (m C,)."""
        etas = self.predictors(theta)[:, None]
        density = self.density
        sizes, repeats = density.weights[:, 0]
        repeated = etas.repeat(np.clip(rows // len(self.y), 1, 200), axis=1)
        whole_sizes = np.ceil(sizes) if self.family.has_trials else sizes
        simulated = self.family.draw_with(self.family.values(repeated), whole_sizes, self.rng)
        observed_scores = density.run(density.programs.score, self.y[None], etas, _NO_SCALARS)[1:, 0]
        squares = np.mean(density.run(density.programs.score, simulated, etas, _NO_SCALARS)[1:] ** 2, axis=1) / repeats
        score = [self.cells.sums(self.trust * _finite(each)) for each in observed_scores]
        information = [self.cells.sums(self.trust * _finite(each)) for each in squares]
        return np.ravel(score), np.ravel(np.array(information) + 1e-8 / self.units[:, None] ** 2)

    def diagonal(self, weights: Floats) -> Floats:
        return self.matrix.power(2).T @ weights + self.precision

    def step(self, theta: Floats) -> Floats:
        score, weights = self.working(theta, _SIMULATED_ROWS)
        hessian = self.matrix.T @ sparse.diags_array(weights) @ self.matrix + sparse.diags_array(self.precision)
        scaling = sparse.diags_array(hessian.diagonal() ** -0.5)
        gradient = self.matrix.T @ score - self.precision * (theta - self.centre)
        step = scaling @ cg(scaling @ hessian @ scaling, scaling @ gradient, maxiter=200)[0]
        moved = np.sqrt(np.mean((self.matrix @ step).reshape(len(self.units), -1) ** 2, axis=1)) / self.units
        return step / max(1, moved.max() / _LONGEST_STEP)


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0)


def find_mode(cells: Cells) -> Mode:
    problem = _Problem(cells)
    theta, height = problem.start, problem.height(problem.start)
    for _ in range(_ROUNDS):
        step = problem.step(theta)
        trials = ((theta + step / 2**halved, problem.height(theta + step / 2**halved)) for halved in range(10))
        theta, higher = next((trial for trial in trials if trial[1] > height), (theta, height))
        height, gain = higher, higher - height
        if not gain > 0.02:
            break
    score, weights = problem.working(theta, 10 * _SIMULATED_ROWS)
    p, variances = len(problem.design.columns), 1 / problem.diagonal(weights)
    ends = np.cumsum([len(term.columns) * term.grouping.size for term in problem.design.terms])
    squares = np.split((theta**2 + variances)[p:], ends[:-1])
    sds = [
        np.sqrt(each.reshape(-1, len(rough)).mean(axis=0)) for each, rough in zip(squares, problem.sds, strict=False)
    ]
    response = problem.matrix @ theta + score / weights
    weights = _TRUSTED_SHARE * weights
    return Mode(
        theta[:p], np.sqrt(variances[:p]), sds, *(each.reshape(-1, cells.count) for each in (weights, response))
    )
