"""The log-determinant and the inverse of a preconditioned core M = I - E, from random probes z of +1 and -1.

The mean of z'f(M)z is the trace of f(M) (Hutchinson 1989; for mixed models, Kuendig and Sigrist 2025, arXiv
2505.09552). Two devices take out most of the noise. The term of first order in E is known, and is not estimated. And
the few directions in which M is far from I, such as "all films up, all users down", are eliminated exactly.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from lmerpy.arrays import Floats
from lmerpy.numerics.control_variates import Powers, controlled
from lmerpy.numerics.krylov import Krylov, conjugate_gradients
from lmerpy.numerics.pattern import Pattern
from lmerpy.numerics.preconditioning import Preconditioned
from lmerpy.numerics.sampled import Symmetric, with_values
from lmerpy.numerics.threads import PANEL, by_panels, in_parallel

_PANELS = 2  # of probes, while the optimum is sought
_MOST_PANELS = 128  # for the criterion that is reported
_PANELS_IF_HOPELESS = 16  # where even the most would not reach the target
_PANELS_FOR_INVERSE = 32  # at most, for the conditional variances that are reported
_NUMBERS_FOR_INVERSE = 8_000_000  # in those panels, which are all held at once
_TARGET_ERROR = 0.06  # of the criterion
_QUADRATURE_ERROR = 1e-4  # which no number of probes removes

# Squared residuals of a probe's solve. The quadrature's error is about that square, and the inverse's its root.
_ENOUGH_FOR_INVERSE = 1e-8
_ENOUGH_FOR_DETERMINANT = 1e-5

_POWER_STEPS = 3  # towards the directions that are eliminated
_SMALL_FACTOR = 64  # effects, all of whose directions are
_FAR_FROM_ONE = 0.3  # an eigenvalue of M that is worth eliminating
_MOST_DIRECTIONS = 1024
_DENSE_WORK = 2e9  # m times the square of the number of directions

_INVERSE_STEPS = 2  # towards the directions in which M is nearly singular
_TOLERABLE_NOISE = 0.03  # in an entry of the inverse, beside the identity's 1

_PROBES, _DIRECTIONS, _WEAK_DIRECTIONS = range(3)  # streams of random signs


def signs(pattern: Pattern, stream: int, panel: int) -> Floats:
    """(m, PANEL). A factor's signs depend only on its number of levels, so that models of the same data share them."""
    parts = []
    for piece in pattern.core:
        twins = sum(other.groups == piece.groups and other.factor < piece.factor for other in pattern.pieces)
        for column in range(piece.width):
            rng = np.random.default_rng([piece.groups, twins, column, stream, panel])
            parts.append(rng.integers(2, size=(piece.groups, PANEL), dtype=np.int8))
    return 2.0 * np.vstack(parts) - 1


def standard_error(samples: Floats) -> float:
    """Of the mean of the probes' estimates (N,)."""
    return float(np.hypot(np.std(samples, ddof=1) / np.sqrt(len(samples)), _QUADRATURE_ERROR))


def error_of_difference(first: Floats, second: Floats) -> float:
    """The standard error of the difference of two means over the same probes, of which one may have used more."""
    fewer, more = sorted([first, second], key=len)
    if not len(fewer):
        return standard_error(more) if len(more) else 0.0
    shared = len(fewer)
    weight = shared / len(more)
    from_shared = np.var(fewer - weight * more[:shared], ddof=1) / shared
    from_others = np.var(more, ddof=1) * (1 - weight) / len(more)
    return float(np.sqrt(from_shared + from_others + _QUADRATURE_ERROR**2))


def _orthonormal(vectors: Floats) -> Floats:
    return np.ascontiguousarray(linalg.qr(vectors, mode="economic", check_finite=False)[0])


class Deflated:
    """M with r orthonormal directions U eliminated: S = M - MU H^-1 U'M + UU', where H = U'MU.

    Whatever U is, |M| = |H| |S|, and M^-1 = U H^-1 U' + Pi S^-1 Pi', with the projection Pi = I - U H^-1 U'M.
    """

    def __init__(self, system: Preconditioned, directions: int, is_thorough: bool) -> None:
        """`is_thorough` adds a panel of directions in which M is nearly singular, which takes solves."""
        pattern = system.layout.pattern
        self.pattern = pattern
        self.system = system
        start = np.hstack([signs(pattern, _DIRECTIONS, panel) for panel in range(-(-directions // PANEL))])
        powered = by_panels(self._powered, start[:, :directions])
        self.U = _orthonormal(np.hstack([powered, self._weakest()]) if is_thorough else powered)
        self.MU = by_panels(system.times, self.U)
        self.eigenvalues, axes = np.linalg.eigh(np.nan_to_num(self.U.T @ self.MU))
        self.U = self.U @ axes  # which makes H diagonal
        self.MU = self.MU @ axes
        self.Y = self.MU / self.eigenvalues
        self._left = np.hstack([self.U, -self.Y])
        self._right = np.hstack([self.U, self.MU])
        trace_beyond_identity = self.U.shape[1] - np.vdot(self.Y, self.MU)  # of S, since M has a unit diagonal
        self._known = system.log_scale + np.log(self.eigenvalues).sum() + trace_beyond_identity

    def _powered(self, vectors: Floats) -> Floats:
        for _ in range(_POWER_STEPS):
            vectors = self.system.E_times(vectors)
        return vectors

    def _weakest(self) -> Floats:
        """By inverse iteration."""
        vectors = signs(self.pattern, _WEAK_DIRECTIONS, 0)
        for _ in range(_INVERSE_STEPS):
            vectors = _orthonormal(vectors)
            enough = np.full(vectors.shape[1], _ENOUGH_FOR_INVERSE)
            vectors = conjugate_gradients(self.system.times, vectors, enough, is_rough=True).solutions
        return vectors

    def times(self, vectors: Floats) -> Floats:
        product = self.system.times(vectors)
        product += self._left @ (self._right.T @ vectors)
        return product

    def projected(self, vectors: Floats) -> Floats:
        return vectors - self.U @ (self.Y.T @ vectors)

    def solved(self, panel: int, enough: float) -> Krylov:
        return conjugate_gradients(self.times, signs(self.pattern, _PROBES, panel), np.full(PANEL, enough))

    def estimates(self, solved: Krylov) -> Floats:
        """(PANEL,): each probe's estimate of the core's log-determinant."""
        return self._known + solved.log_remainders()

    def samples(self, panels: range) -> Floats:
        """The estimates of all probes in those panels."""
        return np.hstack(in_parallel(lambda panel: self.estimates(self.solved(panel, _ENOUGH_FOR_DETERMINANT)), panels))

    @cached_property
    def _powers(self) -> Powers:
        """Of I - S."""
        return Powers(self.system, self._left, self._right)

    def deviations(self, panels: range) -> Floats:
        """The control variates of all probes in those panels."""
        powers = self._powers
        return np.vstack(in_parallel(lambda panel: powers.deviations(signs(self.pattern, _PROBES, panel)), panels))


class _Panel(NamedTuple):
    """What one panel of probes z gives, with x = S^-1 z."""

    estimates: Floats
    z: Floats  # Pi z
    x: Floats  # Pi x
    Ez: Floats  # and E times them
    Ex: Floats


class Probed(NamedTuple):
    samples: Floats  # (N,): each probe's estimate of the core's log-determinant
    inverse: Symmetric  # an estimate of the inverse of the preconditioned matrix
    directions: int  # that were eliminated
    noise: float  # a rough standard error of that inverse's entries


class Settled(NamedTuple):
    """The log-determinant after as much work as it takes to be precise."""

    samples: Floats
    directions: int


def probed(system: Preconditioned) -> Probed:
    """With fixed probes and a fixed number of directions, so that the estimates are smooth in the covariances."""
    return _probed(system, _first_directions(system.layout.pattern), _PANELS, is_thorough=False)


def _probed(system: Preconditioned, directions: int, count: int, is_thorough: bool) -> Probed:
    pattern = system.layout.pattern
    deflated = Deflated(system, directions, is_thorough)

    def run(panel: int) -> _Panel:
        solved = deflated.solved(panel, _ENOUGH_FOR_INVERSE)
        probes = signs(pattern, _PROBES, panel)
        z = deflated.projected(probes)
        x = deflated.projected(solved.solutions)
        # M Pi = S - UU', and the solve has already given S times its solutions.
        Mx = probes - solved.residuals - deflated.U @ (deflated.U.T @ solved.solutions)
        return _Panel(deflated.estimates(solved), z, x, system.E_times(z), x - Mx)

    panels = in_parallel(run, range(count))
    samples = np.hstack([panel.estimates for panel in panels])
    variance = np.mean([np.var(panel.x - panel.z) for panel in panels])
    typical_diagonal = 1 + np.sum(1 / deflated.eigenvalues) / system.m
    noise = float(typical_diagonal * np.sqrt(variance / len(samples)))
    return Probed(samples, _inverse(deflated, panels), directions, noise)


def _first_directions(pattern: Pattern) -> int:
    """Each effect of a small factor is tied to a sum of many others, which makes two more directions."""
    sizes = [piece.end - piece.start for piece in pattern.core]
    return min(PANEL + 2 * sum(size for size in sizes if size <= _SMALL_FACTOR), _most_directions(pattern.m))


def _most_directions(m: int) -> int:
    return min(m, _MOST_DIRECTIONS, max(int(np.sqrt(_DENSE_WORK / m)), PANEL))


def _inverse(deflated: Deflated, panels: list[_Panel]) -> Symmetric:
    """M^-1 = U H^-1 U' + Pi Pi' + Pi (S^-1 - I) Pi', where only the last term needs the probes.

    The entries within a group, and between nested groups, come from M^-1 = I + E + E M^-1 E, which is less noisy still.
    """
    U = deflated.U
    Y = deflated.Y
    m = len(U)
    count = PANEL * len(panels)
    nothing = sparse.csr_array((m, m))
    identity = sparse.eye_array(m, format="csr")

    beyond_identity = U / deflated.eigenvalues + U @ (Y.T @ Y) - 2 * Y
    left = np.hstack([beyond_identity / 2, *((panel.x - panel.z) / (2 * count) for panel in panels)])
    right = np.hstack([U, *(panel.z for panel in panels)])

    EU = U - deflated.MU
    E_left = np.hstack([EU / (2 * deflated.eigenvalues), *(panel.Ex / (2 * count) for panel in panels)])
    E_right = np.hstack([EU, *(panel.Ez for panel in panels)])

    # `near` lists a pair of nested groups once, and has a half for the entries that it lists twice.
    near = deflated.system.layout.near
    corrections = Symmetric(nothing, nothing, E_left, E_right).at(near) - deflated.system.at(near)
    corrections -= Symmetric(nothing, nothing, left, right).at(near)
    return Symmetric(identity + with_values(near, near.data * corrections), identity, left, right)


def settled(system: Preconditioned, first: Probed) -> Settled:
    """Eliminate more directions while they are far from the identity's, and then add control variates and probes."""
    samples = first.samples
    directions = first.directions
    if not standard_error(samples) > _TARGET_ERROR:
        return Settled(samples, directions)
    most_directions = _most_directions(system.m)
    while True:
        deflated = Deflated(system, directions, is_thorough=True)
        samples = deflated.samples(range(_PANELS))
        more_would_help = directions < most_directions and np.median(np.abs(deflated.eigenvalues - 1)) > _FAR_FROM_ONE
        if standard_error(samples) <= _TARGET_ERROR or not more_would_help:
            break
        directions = min(4 * directions, most_directions)

    if standard_error(samples) > _TARGET_ERROR:
        samples = _controlled_samples(deflated, samples)
    return Settled(samples, directions)


def _controlled_samples(deflated: Deflated, estimates: Floats) -> Floats:
    """From the estimates of the first panels, with control variates and as many more probes as the target needs."""
    panels = len(estimates) // PANEL
    deviations = deflated.deviations(range(panels))
    while True:
        samples = controlled(estimates, deviations)
        needed = panels * (standard_error(samples) / _TARGET_ERROR) ** 2
        if needed <= panels or panels >= (_MOST_PANELS if needed < 4 * _MOST_PANELS else _PANELS_IF_HOPELESS):
            return samples
        more = range(panels, 2 * panels)
        estimates = np.append(estimates, deflated.samples(more))
        deviations = np.vstack([deviations, deflated.deviations(more)])
        panels = more.stop


def settled_inverse(system: Preconditioned, first: Probed, final: Settled) -> Symmetric:
    """Where the determinant needed more work, the inverse gets more too. So it does where its own entries are noisy.

    With large variances in two factors, the effects are far less certain than their sum for a row. That sum's variance
    is then a small difference of large entries, unless the directions that make them large are eliminated.
    """
    if final.samples is not first.samples:
        panels = min(max(_NUMBERS_FOR_INVERSE // (PANEL * system.m), _PANELS), _PANELS_FOR_INVERSE)
    elif first.noise > _TOLERABLE_NOISE:
        panels = _PANELS
    else:
        return first.inverse
    return _probed(system, final.directions, panels, is_thorough=True).inverse
