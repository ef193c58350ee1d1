"""Second derivatives of the deviance when the residuals have a covariance R, for degrees of freedom.

G_a, the derivative of V along direction a, now acts on the rows. F is V^-1 times the whitened X.
"""

from functools import cached_property

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.errors import LimitError
from lmerpy.numerics.blocks import BlockCovariance
from lmerpy.numerics.correlated import CorrelatedSolution
from lmerpy.numerics.curvature import Curvature

_STEP_FOR_HESSIAN = 10  # times the step for the gradient of log|V| alone, which is less noisy
_ARRAYS_HELD = 5  # each with a vector over the rows for every direction and coefficient


class RowCurvature(Curvature):
    solution: CorrelatedSolution

    def _moved_column(self, column: int) -> Floats:
        """(B, P, n): G_a times one column of F."""
        return self.directions @ self.solution.variates(self.solution.solved[:, column])

    @cached_property
    def variance_slopes(self) -> Floats:  # type: ignore[override]
        F = self.solution.solved[:, :-1]
        slopes = np.empty((*self.directions.shape[:2], self.basis.p, self.basis.p))
        for column in range(self.basis.p):
            slopes[:, :, column] = self.directions @ (self.solution.variates(F[:, column]) @ F.mT)
        return slopes

    @cached_property
    def _fixed_terms(self) -> tuple[Floats, Floats]:
        numbers = _ARRAYS_HELD * self.directions[..., 0].size * self.basis.p * self.basis.n
        if numbers > limits.MATRIX_CELLS:
            raise LimitError(
                f"Kenward-Roger's method needs {numbers:,} numbers here; the limit is {limits.MATRIX_CELLS:,}. "
                "Use ddf='Satterthwaite'."
            )
        moved = np.stack([self._moved_column(column) for column in range(self.basis.p)], axis=2)
        return self.variance_slopes, moved

    @cached_property
    def _absorbed(self) -> Floats:
        moved = self._fixed_terms[1]
        return self.solution.solve(moved.reshape(len(moved), -1, self.basis.n)).reshape(moved.shape)

    def _plain_traces(self) -> Floats:
        """The rate at which tr(V^-1 G_a) falls, with G_a held still. That needs G_a as a matrix for each group."""
        solution = self.solution
        problem = solution.problem.in_blocks
        here = CorrelatedSolution(problem, solution.responses, solution.params, solution.reml)
        R = here.R
        assert isinstance(R, BlockCovariance)

        def traces_at(there: CorrelatedSolution) -> Floats:
            assert isinstance(there.R, BlockCovariance)
            through_effects = there.R.form_matrices(there.columns[:, :0], there.cholesky.pair_forms())
            by_Sigma = self.basis.covariances.chain(solution.params, there.cholesky.determinant_gradients)
            return self.along(np.hstack([by_Sigma, R.chain(there.R.determinant_matrices) + R.chain(through_effects)]))

        step = self.step_for(self.basis.pattern.pieces)
        before = traces_at(here)
        traces = np.empty(self.directions.shape)
        for a in range(problem.space.size):
            there = here.at(self._moved(a, step), solution.reml)
            traces[:, a] = (before - traces_at(there)) / step
        return traces

    def _hessian(self) -> Floats:
        """From differences of the exact gradient."""
        solution = self.solution
        step = _STEP_FOR_HESSIAN * self.step_for(self.basis.pattern.pieces)
        hessian = np.empty(self.directions.shape)
        for a in range(solution.problem.space.size):
            there = solution.at(self._moved(a, step), solution.reml)
            hessian[:, a] = self.along(there.gradient - solution.gradient) / step
        return (hessian + hessian.mT) / 2

    def _information_root(self) -> Floats:
        """With random effects, from the expected information, as in pbkrtest. Else from the observed, as in mmrm."""
        if self.basis.pattern.q:
            return super()._information_root()
        batch, count = self.directions.shape[:2]
        # log(sigma^2) follows the other parameters through the residual sum of squares, with an error of its own.
        root = np.zeros((batch, count + 1, count + 1))
        root[:, :count, :count] = self.observed_root.mT
        root[:, :count, count] = np.vecmat(self.along(self.solution.log_rss_gradient), self.observed_root)
        root[:, count, count] = np.sqrt(2 / self.solution.dof)
        return root


class PatternCurvature(RowCurvature):
    """With no random effects V is R, so traces are sums over the patterns, and no vector is formed for a direction."""

    def __init__(self, solution: CorrelatedSolution, R: BlockCovariance) -> None:
        super().__init__(solution)
        self.R = R

    def traces(self, reml: bool) -> Floats:
        R = self.R
        batch, count = self.directions.shape[:2]
        weights = R.determinant_matrices
        if reml:
            pairs = zip(weights, R.moments(self.solution.solved[:, :-1]), strict=True)
            weights = [weight - 2 * moments for weight, moments in pairs]
        traces = np.zeros(self.directions.shape)
        for G, Q, weight in zip(R.directions, R.Q, weights, strict=True):
            traces += (G @ Q[:, None]).reshape(batch, count, -1) @ (weight[:, None] @ G).reshape(batch, count, -1).mT
        traces = self.directions @ traces @ self.directions.mT
        if reml:
            slopes = self.variance_slopes.reshape(batch, count, -1)
            traces += slopes @ slopes.mT
        return (traces + traces.mT) / 2

    def _hessian(self) -> Floats:
        return Curvature._hessian(self)

    def _bends(self) -> Floats:
        R = self.R
        pairs = zip(R.determinant_matrices, R.form_matrices(self.solution.forms), strict=True)
        bends = R.second_derivatives([by_determinant + by_forms for by_determinant, by_forms in pairs])
        return self.directions @ bends @ self.directions.mT

    def _spread(self, root: Floats) -> Floats:
        R = self.R
        weights = root @ self.directions
        matrices = []
        for G, Q in zip(R.directions, R.Q, strict=True):
            decorrelated = (weights @ G.reshape(*G.shape[:2], -1)).reshape(len(G), -1, *G.shape[2:])
            matrices.append(np.sum(decorrelated @ Q[:, None] @ decorrelated, axis=1))
        F = self.solution.solved[:, :-1]
        return F @ R.times(matrices, F).mT


def curvature_of(solution: CorrelatedSolution) -> RowCurvature:
    if isinstance(solution.R, BlockCovariance) and not solution.basis.pattern.q:
        return PatternCurvature(solution, solution.R)
    return RowCurvature(solution)
