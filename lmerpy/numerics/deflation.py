"""A preconditioned core M = I - E with its worst directions eliminated, and what a panel of probes finds in the rest.

In a few directions, such as "all films up, all users down", M is far from I. They would give most of the probes' noise.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from lmerpy import progress
from lmerpy.arrays import Floats
from lmerpy.numerics.control_variates import Powers
from lmerpy.numerics.krylov import Krylov, conjugate_gradients
from lmerpy.numerics.pattern import Pattern
from lmerpy.numerics.preconditioning import Preconditioned
from lmerpy.numerics.prefetching import aligned, aligned_copy
from lmerpy.numerics.threads import PANEL, by_panels, in_parallel

# Squared residuals of a probe's solve. The quadrature's error is about that square, and the inverse's its root.
ENOUGH_FOR_INVERSE = 1e-8
_ENOUGH_FOR_DETERMINANT = 1e-5

_POWER_STEPS = 3  # towards the directions that are eliminated
_INVERSE_STEPS = 2  # towards those in which M is nearly singular
_ROWS_AT_ONCE = 4096

_PROBES, _DIRECTIONS, _WEAK_DIRECTIONS = range(3)  # streams of random signs


def _signs(pattern: Pattern, stream: int, panel: int) -> NDArray[np.int8]:
    """(m, PANEL). A factor's signs depend only on its number of levels, so that models of the same data share them."""
    parts = []
    for piece in pattern.core:
        twins = sum(other.groups == piece.groups and other.factor < piece.factor for other in pattern.pieces)
        for column in range(piece.width):
            rng = np.random.default_rng([piece.groups, twins, column, stream, panel])
            parts.append(rng.integers(2, size=(piece.groups, PANEL), dtype=np.int8))
    return 2 * np.vstack(parts) - 1


def _orthonormal(vectors: Floats) -> Floats:
    return np.ascontiguousarray(linalg.qr(vectors, mode="economic", check_finite=False)[0])


def add_product(tall: Floats, small: Floats, out: Floats) -> None:
    """out += tall @ small, a stretch at a time, which needs no temporary array as large as `out`."""
    for first in range(0, len(out), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        out[rows] += tall[rows] @ small


class Deflated:
    """M with r orthonormal directions U eliminated: S = M - MU H^-1 U'M + UU', where H = U'MU.

    Whatever U is, |M| = |H| |S|, and M^-1 = U H^-1 U' + Pi S^-1 Pi', with the projection Pi = I - U H^-1 U'M.
    """

    def __init__(self, system: Preconditioned, directions: int, is_thorough: bool) -> None:
        """`is_thorough` adds a panel of directions in which M is nearly singular, which takes solves."""
        pattern = system.layout.pattern
        self.pattern = pattern
        self.system = system
        start = np.hstack([_signs(pattern, _DIRECTIONS, panel) for panel in range(-(-directions // PANEL))])
        powered = by_panels(self._powered, start[:, :directions])
        U = _orthonormal(np.hstack([powered, self._weakest()]) if is_thorough else powered)
        MU = by_panels(system.times, U)
        self.eigenvalues, axes = np.linalg.eigh(np.nan_to_num(U.T @ MU))
        r = len(axes)
        # S = M + W diag(weights) W', where W = [U MU]. The axes make H diagonal.
        self.W = np.empty((system.m, 2 * r))
        self.U = np.matmul(U, axes, out=self.W[:, :r])
        self.MU = np.matmul(MU, axes, out=self.W[:, r:])
        self.weights = np.append(np.ones(r), -1 / self.eigenvalues)
        trace_beyond_identity = np.einsum("mr,mr->r", self.W, self.W) @ self.weights  # M has a unit diagonal
        self._known = system.log_scale + np.log(self.eigenvalues).sum() + trace_beyond_identity

    def _powered(self, vectors: Floats) -> Floats:
        """`vectors` are overwritten."""
        spare = aligned(vectors.shape)
        for _ in range(_POWER_STEPS):
            vectors, spare = self.system.E_times(vectors, spare), vectors
        return vectors

    def _weakest(self) -> Floats:
        """By inverse iteration."""
        vectors = aligned_copy(_signs(self.pattern, _WEAK_DIRECTIONS, 0))
        for _ in range(_INVERSE_STEPS):
            vectors = _orthonormal(vectors)
            enough = np.full(vectors.shape[1], ENOUGH_FOR_INVERSE)
            vectors = conjugate_gradients(self.system.times, vectors, enough, is_rough=True).solutions
        return vectors

    def times(self, vectors: Floats, out: Floats) -> None:
        self.system.times(vectors, out)
        add_product(self.W, self.weights[:, None] * (self.W.T @ vectors), out)

    def project(self, vectors: Floats) -> Floats:
        """Multiply by Pi, in place."""
        add_product(self.U, -(self.MU.T @ vectors) / self.eigenvalues[:, None], vectors)
        return vectors

    def probes(self, panel: int) -> Floats:
        return aligned_copy(_signs(self.pattern, _PROBES, panel))

    def solved(self, panel: int, enough: float) -> Krylov:
        return conjugate_gradients(self.times, _signs(self.pattern, _PROBES, panel), np.full(PANEL, enough))

    def estimates(self, solved: Krylov) -> Floats:
        """(PANEL,): each probe's estimate of the core's log-determinant."""
        return self._known + solved.log_remainders()

    def samples(self, panels: range) -> Floats:
        """The estimates of all probes in those panels."""

        def run(panel: int) -> Floats:
            if self.pattern.is_slow:
                progress.advance()
            return self.estimates(self.solved(panel, _ENOUGH_FOR_DETERMINANT))

        return np.hstack(in_parallel(run, panels))

    @cached_property
    def _powers(self) -> Powers:
        """Of I - S."""
        return Powers(self.system, self.W * self.weights, self.W)

    def deviations(self, panels: range) -> Floats:
        """The control variates of all probes in those panels."""
        powers = self._powers
        return np.vstack(in_parallel(lambda panel: powers.deviations(self.probes(panel)), panels))
