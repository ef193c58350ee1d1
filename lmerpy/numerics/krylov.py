"""Conjugate gradients for a panel of right-hand sides, and the quadrature that comes with them for free.

The steps of conjugate gradients define Lanczos's tridiagonal matrix, whose Gauss rule gives z' log(M) z (Ubaru, Chen
and Saad 2017, SIAM J. Matrix Anal. Appl. 38, 1075-1099). Arrays are (m, c), with a column for each right-hand side.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from lmerpy.arrays import Floats
from lmerpy.numerics.kernels import kernel
from lmerpy.numerics.prefetching import aligned, aligned_copy
from lmerpy.numerics.threads import checkpoint

_MOST_STEPS = 5000
_ROUGH_STEPS = 500


class Krylov(NamedTuple):
    solutions: Floats  # (m, c): NaN if the matrix is not positive definite, or if the steps ran out
    residuals: Floats  # (m, c)
    lengths: Floats  # (steps, c): of each step, and 0 once a column has converged
    squares: Floats  # (steps + 1, c): of the residuals, before each step and after the last

    def log_remainders(self) -> Floats:
        """(c,): z'(log M - (M - I))z for each right-hand side z."""
        remainders = np.full(self.solutions.shape[1], np.nan)
        for column in np.flatnonzero(np.isfinite(self.solutions[0])):
            steps = np.count_nonzero(self.lengths[:, column])
            lengths = self.lengths[:steps, column]
            squares = self.squares[:steps, column]
            ratios = squares[1:] / squares[:-1]
            diagonal = 1 / lengths + np.append(0, ratios / lengths[:-1])
            nodes, vectors = eigh_tridiagonal(diagonal, np.sqrt(ratios) / lengths[:-1], lapack_driver="stev")
            remainders[column] = squares[0] * (vectors[0] ** 2 @ (np.log(nodes) - (nodes - 1)))
        return remainders


def conjugate_gradients(
    times: Callable[[Floats, Floats], object], right: np.ndarray, enough: Floats, is_rough: bool = False
) -> Krylov:
    """Solve M x = `right` (m, c). Each column stops once its squared residual is no more than `enough` (c,).

    `times` writes M times its first argument into its second. A rough solve takes fewer steps, and gives what it has
    reached by then.
    """
    most_steps = _ROUGH_STEPS if is_rough else _MOST_STEPS
    solutions = np.zeros(right.shape)
    residuals = np.array(right, np.float64, order="C")
    directions = aligned_copy(right)
    products = aligned(right.shape)
    squares = [np.einsum("mc,mc->c", residuals, residuals)]
    lengths: list[Floats] = []
    while (squares[-1] > enough).any() and len(lengths) < most_steps:
        checkpoint()
        times(directions, products)
        length, square = _step(products, squares[-1], enough, solutions, residuals, directions)
        lengths.append(length)
        squares.append(square)
    if not is_rough:
        solutions[:, ~(squares[-1] <= enough)] = np.nan
    return Krylov(solutions, residuals, np.reshape(lengths, (len(lengths), len(enough))), np.array(squares))


@kernel
def _step(
    products: Floats, squares: Floats, enough: Floats, solutions: Floats, residuals: Floats, directions: Floats
) -> tuple[Floats, Floats]:
    """One step in place, given M times the directions. Returns its lengths, and the residuals' new squares."""
    m, count = products.shape
    curvatures = np.zeros(count)
    for i in range(m):
        for c in range(count):
            curvatures[c] += directions[i, c] * products[i, c]
    lengths = np.zeros(count)
    for c in range(count):
        if squares[c] > enough[c]:
            lengths[c] = squares[c] / curvatures[c] if curvatures[c] > 0 else np.nan

    new_squares = np.zeros(count)
    for i in range(m):
        for c in range(count):
            solutions[i, c] += lengths[c] * directions[i, c]
            residuals[i, c] -= lengths[c] * products[i, c]
            new_squares[c] += residuals[i, c] ** 2

    ratios = np.zeros(count)
    for c in range(count):
        if squares[c] > enough[c]:
            ratios[c] = new_squares[c] / squares[c]
    for i in range(m):
        for c in range(count):
            directions[i, c] = residuals[i, c] + ratios[c] * directions[i, c]
    return lengths, new_squares
