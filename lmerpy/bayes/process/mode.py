"""A cheap fit of a process model that tells the sampler where to look. It changes no posterior.

Fisher scoring finds the joint mode of the coefficients and the group effects, at rough SDs. The information comes
from simulated responses, so a family need not state any derivative.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from lmerpy.arrays import Floats
from lmerpy.bayes.process.cells import Cells
from lmerpy.bayes.process.design import owners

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
        self.y, self.counts = specification.response.y, specification.response.weights * (not specification.prior_only)
        self.units, self.rng = self.family.units(self.y), np.random.default_rng(0)
        self.matrix = sparse.hstack([sparse.csc_array(self.design.columns.T), self.design.sparse_z()], format="csr")
        self.offset = 0.0 if self.design.offset is None else self.design.offset

        def reach(columns: Floats, owner: np.ndarray) -> Floats:
            """The coefficients that move their predictor by about one unit."""
            sizes = np.sqrt(np.sum(columns**2, axis=1) / cells.count)
            return self.units[owner] / np.where(sizes > 0, sizes, 1)

        self.sds = [reach(term.columns, owners(term.layout)[term.part]) / 2 for term in self.design.terms]
        scales = 10 * reach(self.design.columns, owners(self.design.fixed))
        self.centre = self._typical()
        self.start = self.centre.copy()
        for place, choice in enumerate(specification.priors.coefficients):
            self.centre[place] = choice.used.parameters.get("location", self.centre[place])
            scales[place] = choice.used.parameters.get("scale", scales[place])
        spreads = [np.tile(sds, term.grouping.size) for sds, term in zip(self.sds, self.design.terms, strict=True)]
        self.precision = np.concatenate([scales, *spreads]) ** -2

    def _typical(self) -> Floats:
        """The coefficients that come nearest to the family's typical values, and no group effects."""
        columns, target = self.design.columns, self.family.typical_predictors(self.y).repeat(self.cells.count)
        lengths = np.maximum(np.linalg.norm(columns, axis=1), np.finfo(float).tiny)
        beta = np.linalg.lstsq(columns.T / lengths, target - self.offset)[0] / lengths
        return np.pad(beta, (0, self.matrix.shape[1] - len(beta)))

    def predictors(self, theta: Floats) -> Floats:
        """(m, n)."""
        return (self.matrix @ theta + self.offset).reshape(-1, self.cells.count)[:, self.cells.of_row]

    def height(self, theta: Floats) -> float:
        likelihood = self.counts @ self.family.log_density_at(self.y, self.predictors(theta))
        return likelihood - self.precision @ (theta - self.centre) ** 2 / 2

    def working(self, theta: Floats, rows: int) -> tuple[Floats, Floats]:
        """The score and the information, each (m C,)."""
        etas, family = self.predictors(theta), self.family
        repeated = etas[:, None].repeat(np.clip(rows // len(self.y), 1, 200), axis=1)
        simulated = family.draw(**family.values(repeated), rng=self.rng)
        parts = family.scores(self.y, etas, self.units), np.mean(family.scores(simulated, repeated, self.units) ** 2, 1)
        score, information = ([self.cells.sums(self.counts * _finite(each)) for each in part] for part in parts)
        return np.ravel(score), np.ravel(information + 1e-8 / self.units[:, None] ** 2)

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
