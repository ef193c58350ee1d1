"""Second derivatives of a linear model's deviance, for degrees of freedom.

Along direction a, Sigma has the derivative D_a and V has G_a = Z D_a Z'. Only tr(V^-1 G_a V^-1 G_b) needs the whole
inverse. Where that is dear, it is a difference of the exact gradient of log|V| instead, usually good to 7 digits.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.numerics.linear import LinearSolution
from lmerpy.numerics.pattern import Piece
from lmerpy.numerics.solver import factorise, least_step

_STEP = 1e-7
_LONGEST_STEP = 1e-3
_ROOT_EPSILON = 1e-8  # the best step for a difference of numbers that are exact to double precision
_EFFECTS_PER_DIRECTION = 40  # solving for so many effects costs about one factorisation
_MOST_EFFECTS = 2000  # the whole inverse needs q^2 numbers
_WIDEST = 20  # and its products need k^4
_FLAT_CURVATURE = 1e-5  # of the deviance, below which the data say nothing along a direction
_NO_INFORMATION = 1e-6  # the same for the expected information


class Curvature:
    """Derivatives along P well-scaled directions that stay inside the parameter space."""

    def __init__(self, solution: LinearSolution) -> None:
        self.solution = solution
        self.basis = solution.basis
        self.directions = solution.problem.space.inward(solution.params)  # (B, P, P), one to a row

    def _moved(self, direction: int, step: Floats | float = _STEP) -> Floats:
        """(B, P): the parameters a small step along one direction."""
        return self.solution.params + step * self.directions[:, direction]

    def along(self, gradient: Floats) -> Floats:
        """A gradient (B, P) in the parameters, as slopes along the directions."""
        return np.matvec(self.directions, gradient)

    @cached_property
    def _fixed_terms(self) -> tuple[Floats, Floats]:
        """With X whitened: X'V^-1 G_a V^-1 X (B, P, p, p), and D_a Z'V^-1 X (B, P, p, q) behind it."""
        solution = self.solution
        basis = self.basis
        alpha = solution.alpha[:, :-1]
        moved = np.empty((len(alpha), self.directions.shape[1], *alpha.shape[1:]))
        by_factor = basis.covariances.directions(solution.params)
        for piece in basis.pattern.pieces:
            flat = by_factor[piece.factor].reshape(-1, basis.covariances.size, piece.width**2)
            D = (self.directions @ flat).reshape(*moved.shape[:2], 1, piece.width, piece.width)
            piece.of(moved)[:] = D @ piece.of(alpha)[:, None]
        return moved @ alpha[:, None].mT, moved

    @property
    def variance_slopes(self) -> Floats:
        """(B, P, p, p): the derivatives of the whitened coefficients' covariance, at fixed sigma."""
        return self._fixed_terms[0]

    @cached_property
    def _absorbed(self) -> Floats:
        """Z'V^-1 Z D_a Z'V^-1 X, (B, P, p, q)."""
        moved = self._fixed_terms[1]
        cholesky = self.solution.cholesky
        flat = moved.reshape(len(moved), moved.shape[1] * moved.shape[2], moved.shape[3])
        return cholesky.solve(cholesky.times_ZtZ(flat))[1].reshape(moved.shape)

    def _traces_from_inverse(self) -> Floats:
        """(1, P, P): tr(V^-1 G_a V^-1 G_b) for a single fit, as tr(W D_a W D_b) with W = Z'V^-1 Z formed whole."""
        pattern = self.basis.pattern
        cholesky = self.solution.cholesky
        _, alpha = cholesky.solve(cholesky.times_ZtZ(np.eye(pattern.q)[None]))
        W = alpha[0]
        derivatives = [batch[0] for batch in self.basis.covariances.directions(self.solution.params)]
        traces = np.zeros(self.directions.shape[1:])
        for rows, left in zip(pattern.slots, derivatives, strict=True):
            for columns, right in zip(pattern.slots, derivatives, strict=True):
                # products[i, j, k, l] is the sum of W[i, j] W[k, l] over all pairs of groups of the two factors.
                blocks = W[rows[:, None, :, None], columns[:, None]].reshape(len(rows) * len(columns), -1)
                products = (blocks @ blocks.T).reshape(len(rows), len(columns), len(rows), len(columns))
                with_left = np.tensordot(left, products, ((1, 2), (0, 2)))
                traces += np.tensordot(with_left, right, ((1, 2), (1, 2)))
        return self.directions @ traces @ self.directions.mT

    def step_for(self, pieces: Sequence[Piece]) -> Floats:
        """(B, 1), for a difference: rounding grows with the pivots of `pieces`, and the best step with its root."""
        pivots = np.zeros(len(self.directions))
        matrices = self.basis.covariances.matrices(self.solution.params)
        for piece in pieces:
            variances = np.einsum("bii->b", matrices[piece.factor])
            pivots = np.maximum(pivots, variances * self.basis.n / piece.groups)
        return np.clip(_ROOT_EPSILON * np.sqrt(pivots), max(_STEP, least_step(self.basis.Z)), _LONGEST_STEP)[:, None]

    def _traces_by_differences(self) -> Floats:
        """(B, P, P): the same, as the rate at which the gradient of log|V| falls."""
        solution = self.solution
        covariances = self.basis.covariances
        step = self.step_for(self.basis.pattern.core)
        here = solution.cholesky.determinant_gradients
        changes = []
        for direction in range(self.directions.shape[1]):
            matrices = covariances.matrices(self._moved(direction, step))
            there = factorise(self.basis.Z, solution.problem.ZtZ, matrices).determinant_gradients
            falls = [before - after for before, after in zip(here, there, strict=True)]
            changes.append(self.along(covariances.chain(solution.params, falls)))
        return np.stack(changes, axis=1) / step[..., None]

    def _plain_traces(self) -> Floats:
        batch, count = self.directions.shape[:2]
        is_small = self.basis.pattern.q <= min(_EFFECTS_PER_DIRECTION * count, _MOST_EFFECTS)
        is_cheap = is_small and batch == 1 and max(self.basis.covariances.widths) <= _WIDEST
        return self._traces_from_inverse() if is_cheap else self._traces_by_differences()

    def traces(self, reml: bool) -> Floats:
        """(B, P, P): tr(V^-1 G_a V^-1 G_b). With `reml`, V^-1 has its projection on X taken out."""
        batch, count = self.directions.shape[:2]
        traces = self._plain_traces()
        if reml:
            slopes, moved = self._fixed_terms
            slopes = slopes.reshape(batch, count, -1)
            moved = moved.reshape(batch, count, -1)
            absorbed = self._absorbed.reshape(batch, count, -1)
            traces += slopes @ slopes.mT - 2 * moved @ absorbed.mT
        return (traces + traces.mT) / 2

    def _bends(self) -> Floats | float:
        """(B, P, P): what the second derivatives of V add to the Hessian."""
        solution = self.solution
        covariances = self.basis.covariances
        if covariances.is_linear:
            return 0.0
        bends = [covariances.chain(self._moved(a), solution.matrix_gradients) for a in range(covariances.size)]
        return (np.stack(bends, axis=1) - solution.gradient[:, None]) @ self.directions.mT / _STEP

    def _hessian(self) -> Floats:
        """(B, P, P): of the deviance, with sigma profiled out."""
        solution = self.solution
        by_rss = self.along(solution.log_rss_gradient)
        # The average information is the mean of the observed and the expected, which gives the observed.
        hessian = 2 * self.directions @ solution.information @ self.directions.mT - self.traces(solution.reml)
        return hessian + solution.dof * by_rss[:, :, None] * by_rss[:, None] + self._bends()

    @cached_property
    def observed_root(self) -> Floats:
        """(B, P, P): R, where RR' is the covariance along the directions, with sigma profiled out.

        It comes from the observed information. Directions that are flat, or blocked by a boundary, get none.
        """
        solution = self.solution
        hessian = self._hessian()
        chart = solution.problem.space.chart(solution.params, solution.gradient)
        jacobian = np.linalg.solve(self.directions.mT, chart.jacobian)
        curvatures, axes = np.linalg.eigh(np.nan_to_num(jacobian.mT @ hessian @ jacobian + chart.curvature))
        variances = 2 / np.where(curvatures > _FLAT_CURVATURE, curvatures, np.inf)
        return jacobian @ axes * np.sqrt(variances)[:, None]

    def satterthwaite_df(self, slopes: Floats) -> Floats:
        """(B, m), for variances whose logs have `slopes` (B, m, P) along the directions, at fixed sigma."""
        slopes = slopes + self.along(self.solution.log_rss_gradient)[:, None]  # sigma moves with them
        variance_of_log = np.sum((slopes @ self.observed_root) ** 2, axis=2)
        return 1 / (1 / self.solution.dof + variance_of_log / 2)

    def _information_root(self) -> Floats:
        """(B, P + 1, P + 1): R, where R'R is the covariance along the directions and then V itself.

        That further direction spans the residual variance with the others. It comes from the expected information.
        """
        solution = self.solution
        batch, count = self.directions.shape[:2]
        information = np.full((batch, count + 1, count + 1), float(self.basis.n - self.basis.p))
        information[:, :count, :count] = self.traces(reml=True)
        by_determinant = self.along(solution.gradient - solution.dof * solution.log_rss_gradient)
        information[:, count, :count] = information[:, :count, count] = by_determinant
        values, axes = np.linalg.eigh(np.nan_to_num(information) / 2)
        return (axes / np.sqrt(np.where(values > _NO_INFORMATION, values, np.inf))[:, None]).mT

    def _spread(self, root: Floats) -> Floats:
        """(B, p, p): the sum of X'V^-1 G V^-1 G V^-1 X over the combinations G of directions in `root` (B, c, P)."""
        return (_combined(root, self._fixed_terms[1]) @ _combined(root, self._absorbed).mT).sum(axis=1)

    @cached_property
    def kenward_roger(self) -> tuple[Floats, Floats]:
        """The adjusted covariance (B, p, p) of the whitened coefficients, and `variance_slopes` (B, P + 1, p, p)
        along directions whose estimates are uncorrelated with unit variance (Kenward and Roger 1997).

        The second derivatives of V are left out, so the result does not depend on how V is parameterised.
        """
        identity = np.eye(self.basis.p)
        root = self._information_root()
        slopes = _combined(root[..., :-1], self.variance_slopes)
        adjusted = identity + 2 * (self._spread(root[..., :-1]) - (slopes @ slopes).sum(axis=1))
        return adjusted, slopes + root[..., -1, None, None] * identity


def _combined(weights: Floats, by_direction: Floats) -> Floats:
    """(B, c, a, b), from weights (B, c, P) and matrices (B, P, a, b)."""
    batch, count, rows, columns = by_direction.shape
    return (weights @ by_direction.reshape(batch, count, rows * columns)).reshape(*weights.shape[:2], rows, columns)
