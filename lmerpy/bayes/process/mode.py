"""A cheap fit of a process model that tells the sampler where to look. It changes no posterior.

Fisher scoring finds the joint mode of the coefficients and the group effects, at rough SDs. The information comes
from simulated responses, and so is positive even where the likelihood is not concave.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from lmerpy.arrays import Floats
from lmerpy.bayes.guess import least_squares
from lmerpy.bayes.process.cells import Cells

_ROUNDS = 40
_HALVINGS = 10  # of a step that does not climb
_LEAST_GAIN = 0.02  # in the log density, for another round
_LONGEST_STEP = 2.0  # in a predictor's units
_SIMULATED_ROWS = 5_000  # in each round, and ten times as many at the mode
_MOST_REPLICATES = 200
_LEAST_INFORMATION = 1e-8  # of a cell, in a predictor's units
_SCALAR_PRECISION = 0.2  # of a weak prior around a scalar's typical value
_WIDE_PRIOR = 10.0  # in those units; stands in for a prior that has no scale
# Lapses and guesses make a group's likelihood far flatter in its tails than at its peak. Effects that were centred
# by the peak's curvature would seldom reach those tails.
_TRUSTED_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class RoughFit:
    beta: Floats  # (p,), for the centred columns
    errors: Floats  # (p,): the order of magnitude of their posterior SDs
    scalars: tuple[float, ...]  # on their own scales
    sds: list[Floats]  # for each term (k,)
    weights: Floats  # (K, C): the information about each predictor, as far as it is trusted
    response: Floats  # (K, C): the working response, less the offset, with the scalars' part
    scalar_columns: Floats  # (m, K, C): the change in each predictor that has the effect of a unit change in a scalar


class _Scoring:
    """The joint density of theta, which holds the coefficients and then the group effects, under normal priors.

    The family's scalars take steps of their own. Their vector u is on the scales of their links, or of logs for gaps.
    """

    def __init__(self, cells: Cells) -> None:
        specification = cells.specification
        self.cells = cells
        self.family = specification.family
        self.design = design = cells.design(with_rates=True)
        self.y = specification.response.y
        self.density = specification.density
        self.data_weight = 0.0 if specification.prior_only else 1.0
        self.units = self.density.units(self.y)
        self.rng = np.random.default_rng(0)
        self.XZ = sparse.hstack([sparse.csc_array(design.columns.T), design.sparse_z()], format="csr")
        self.offset = 0.0 if design.offset is None else design.offset

        self.sds = [self._reach(term.columns, term.predictors) / 2 for term in design.terms]
        typical, scalars = np.split(self.density.typical(self.y), [len(self.units)])
        self.typical_u = np.log(scalars) if self.family.is_ordinal else scalars
        self.start = np.zeros(self.XZ.shape[1])
        self.start[: len(design.columns)] = least_squares(design.columns, typical.repeat(cells.count) - self.offset)
        self.centre = self.start.copy()
        scales = _WIDE_PRIOR * self._reach(design.columns, design.fixed.predictors)
        for place, choice in enumerate(specification.priors.coefficients):
            self.centre[place] = choice.used.parameters.get("location", self.centre[place])
            scales[place] = choice.used.parameters.get("scale", scales[place])
        spreads = [np.tile(sds, term.grouping.size) for sds, term in zip(self.sds, design.terms, strict=True)]
        self.precision = np.concatenate([scales, *spreads]) ** -2

    def _reach(self, columns: Floats, owners: np.ndarray) -> Floats:
        """The coefficients that move their predictor by about one unit."""
        sizes = np.sqrt(np.sum(columns**2, axis=1) / self.cells.count)
        return self.units[owners] / np.where(sizes > 0, sizes, 1)

    def predictors(self, theta: Floats) -> Floats:
        """(K, 1, n)."""
        by_cell = (self.XZ @ theta + self.offset).reshape(-1, 1, self.cells.count)
        return by_cell[..., self.cells.of_row]

    def scalars(self, u: Floats) -> Floats:
        """(1, m), on the scales of their links."""
        return (np.exp(u) if self.family.is_ordinal else u)[None]

    def height(self, theta: Floats, u: Floats) -> float:
        log_likelihood = self.density.varying(self.y[None], self.predictors(theta), self.scalars(u)).sum()
        penalty = self.precision @ (theta - self.centre) ** 2 + _SCALAR_PRECISION * np.sum((u - self.typical_u) ** 2)
        return self.data_weight * log_likelihood - penalty / 2

    def working(self, theta: Floats, u: Floats, simulated_rows: int) -> tuple[Floats, Floats, Floats]:
        """The predictors' score and information, each (K C,), and the information (m, K C) shared with the scalars."""
        density = self.density
        eta = self.predictors(theta)
        sizes, repeats = density.weights[:, 0]
        if self.family.has_trials:
            sizes = np.ceil(sizes)
        replicates = np.clip(simulated_rows // len(self.y), 1, _MOST_REPLICATES)
        scalars = self.scalars(u)
        values = self.family.values([*eta.repeat(replicates, axis=1), *density.covariates, *scalars[0]])
        simulated = self.family.draw_with(values, sizes, self.rng)
        scores = density.run(density.programs.score, self.y[None], eta, scalars)[1 : 1 + len(eta), 0]
        simulated_scores = density.run(density.programs.score, simulated, eta, scalars)[1:]
        in_predictors, in_scalars = np.split(simulated_scores, [len(eta)])
        information = self._by_cell(np.mean(in_predictors**2, axis=1) / repeats)
        information += _LEAST_INFORMATION / self.units[:, None] ** 2
        shared = np.zeros((len(u), information.size))
        if not self.family.is_ordinal:  # whose cuts are centred, and so share little
            for place, in_scalar in enumerate(in_scalars):
                shared[place] = self._by_cell(np.mean(in_predictors * in_scalar, axis=1) / repeats).ravel()
        return self._by_cell(scores).ravel(), information.ravel(), shared

    def _by_cell(self, by_row: Floats) -> Floats:
        """The sums (K, C) of the finite values among (K, n)."""
        finite = np.where(np.isfinite(by_row), by_row, 0)
        return self.data_weight * np.array([self.cells.sums(values) for values in finite])

    def step(self, theta: Floats, u: Floats) -> Floats:
        score, weights, _ = self.working(theta, u, _SIMULATED_ROWS)
        hessian = self.XZ.T @ sparse.diags_array(weights) @ self.XZ + sparse.diags_array(self.precision)
        scaling = sparse.diags_array(hessian.diagonal() ** -0.5)
        gradient = self.XZ.T @ score - self.precision * (theta - self.centre)
        step = scaling @ cg(scaling @ hessian @ scaling, scaling @ gradient, maxiter=200)[0]
        changes = (self.XZ @ step).reshape(len(self.units), -1)
        lengths = np.sqrt(np.mean(changes**2, axis=1)) / self.units
        return step / max(1, lengths.max() / _LONGEST_STEP)

    def scalar_step(self, theta: Floats, u: Floats) -> Floats:
        """The information is the outer product of the rows' scores (Berndt, Hall, Hall and Hausman 1974)."""
        density = self.density
        eta = self.predictors(theta)
        scores = density.run(density.programs.score, self.y[None], eta, self.scalars(u))[1 + len(eta) :]
        thresholds = self.family.thresholds
        if thresholds is None:
            by_row = self.data_weight * scores[:, 0]
        else:
            rows = np.arange(len(self.y))
            by_gaps = thresholds.sums(thresholds.codes(self.y), scores, rows, len(rows))[0]
            by_row = self.data_weight * by_gaps * np.exp(u)[:, None]
        repeats = density.weights[1, 0]
        information = by_row / repeats @ by_row.T + _SCALAR_PRECISION * np.eye(len(u))
        step = np.linalg.solve(information, by_row.sum(axis=1) - _SCALAR_PRECISION * (u - self.typical_u))
        return step / max(1, np.abs(step).max() / _LONGEST_STEP)

    def mode(self) -> tuple[Floats, Floats]:
        theta = self.start
        u = self.typical_u
        height = self.height(theta, u)
        for _ in range(_ROUNDS):
            previous = height
            theta, height = _climbed(partial(self.height, u=u), theta, self.step(theta, u), height)
            if len(u):
                u, height = _climbed(partial(self.height, theta), u, self.scalar_step(theta, u), height)
            if not height - previous > _LEAST_GAIN:
                break
        return theta, u


def _climbed(function: Callable[[Floats], float], start: Floats, step: Floats, height: float) -> tuple[Floats, float]:
    """The first point above `height` as the step is halved, or else the start, with its height."""
    for _ in range(_HALVINGS):
        reached = function(start + step)
        if reached > height:
            return start + step, reached
        step = step / 2
    return start, height


def rough_fit(cells: Cells) -> RoughFit:
    scoring = _Scoring(cells)
    theta, u = scoring.mode()
    score, weights, shared = scoring.working(theta, u, 10 * _SIMULATED_ROWS)
    scalars = scoring.scalars(u)[0].copy()
    scalar_columns = shared / weights
    for place, name in enumerate(scoring.family.scalars):
        link = scoring.family.link_of(name)
        scalar_columns[place] /= link.slopes(scalars[place : place + 1])[0]
        scalars[place] = link.mean(scalars[place])
    variances = 1 / (scoring.XZ.power(2).T @ weights + scoring.precision)
    squares = theta**2 + variances
    p = len(scoring.design.columns)
    sds = []
    start = p
    for term in scoring.design.terms:
        k = len(term.columns)
        stop = start + k * term.grouping.size
        sds.append(np.sqrt(squares[start:stop].reshape(-1, k).mean(axis=0)))
        start = stop
    response = scoring.XZ @ theta + score / weights + scalars @ scalar_columns
    return RoughFit(
        beta=theta[:p],
        errors=np.sqrt(variances[:p]),
        scalars=tuple(scalars),
        sds=sds,
        weights=_TRUSTED_SHARE * weights.reshape(-1, cells.count),
        response=response.reshape(-1, cells.count),
        scalar_columns=scalar_columns.reshape(len(scalars), len(scoring.units), cells.count),
    )
