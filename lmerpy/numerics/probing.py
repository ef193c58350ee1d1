"""The log-determinant and the inverse of a preconditioned core M = I - E, from random probes z of +1 and -1.

The mean of z'f(M)z is the trace of f(M) (Hutchinson 1989; for mixed models, Kuendig and Sigrist 2025, arXiv
2505.09552). Two devices take out most of the noise. The term of first order in E is known, and is not estimated. And
the few directions in which M is far from I are eliminated exactly.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from lmerpy.arrays import Floats
from lmerpy.numerics.control_variates import controlled
from lmerpy.numerics.deflation import ENOUGH_FOR_INVERSE, Deflated, add_product
from lmerpy.numerics.pattern import Pattern
from lmerpy.numerics.preconditioning import Preconditioned
from lmerpy.numerics.prefetching import aligned
from lmerpy.numerics.sampled import Symmetric, symmetrised_at, with_values
from lmerpy.numerics.threads import PANEL, in_parallel

_PANELS = 2  # of probes, while the optimum is sought
_MOST_PANELS = 128  # for the criterion that is reported
_PANELS_IF_HOPELESS = 16  # where even the most would not reach the target
_PANELS_FOR_INVERSE = 32  # at most, for the conditional variances that are reported
_NUMBERS_FOR_INVERSE = 8_000_000  # in those panels, which are all held at once
_TARGET_ERROR = 0.06  # of the criterion
_SEARCH_ALLOWANCE = 0.02  # for the optimum that the noise of the search has moved
_QUADRATURE_ERROR = 1e-4  # which no number of probes removes

_FAR_FROM_ONE = 0.3  # an eigenvalue of M that is worth eliminating
_NUMBERS_IN_SEARCH = 1_000_000  # m times the number of directions, while the optimum is sought
_MOST_DIRECTIONS = 1024
_DENSE_WORK = 2e9  # m times the square of the number of directions

_TOLERABLE_NOISE = 0.03  # in an entry of the inverse, beside the identity's 1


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
    """M^-1 = U H^-1 U' + Pi Pi' + Pi (S^-1 - I) Pi', where only the last term needs the probes.

    The entries within a group, and between nested groups, come from M^-1 = I + E + E M^-1 E, which is less noisy still.
    """
    deflated = Deflated(system, directions, is_thorough)
    U = deflated.U
    r = U.shape[1]
    probes = PANEL * count
    near = system.layout.near
    # M^-1 - I is left right' + right left', with a column for each direction and then for each probe.
    left = aligned((system.m, r + probes))
    right = aligned(left.shape)

    def run(panel: int) -> tuple[Floats, float, Floats]:
        """Each probe's log-determinant, the variance of the panel's columns, and its part of E M^-1 E."""
        solved = deflated.solved(panel, ENOUGH_FOR_INVERSE)
        estimates = deflated.estimates(solved)
        z = deflated.probes(panel)
        # M Pi = S - UU', and the solve has already given S times its solutions.
        Mx = np.subtract(z, solved.residuals, out=solved.residuals)
        add_product(U, -(U.T @ solved.solutions), Mx)
        x = deflated.project(solved.solutions)
        z = deflated.project(z)
        Ex = np.subtract(x, Mx, out=Mx)
        beyond_identity = np.subtract(x, z, out=x)
        variance = np.vdot(beyond_identity, beyond_identity) / beyond_identity.size
        own = slice(r + PANEL * panel, r + PANEL * (panel + 1))
        np.divide(beyond_identity, 2 * probes, out=left[:, own])
        right[:, own] = z
        return estimates, variance, symmetrised_at(Ex, system.E_times(z, x), near) / (2 * probes)

    estimates, variances, near_parts = zip(*in_parallel(run, range(count)), strict=True)
    H_inverse = np.diag(1 / deflated.eigenvalues)
    spread = H_inverse @ (deflated.MU.T @ deflated.MU) @ H_inverse
    np.matmul(deflated.W, np.vstack([(H_inverse + spread) / 2, -H_inverse]), out=left[:, :r])
    right[:, :r] = U

    EU = U - deflated.MU
    precise = symmetrised_at(EU / (2 * deflated.eigenvalues), EU, near) + sum(near_parts) - system.at(near)
    corrections = precise - symmetrised_at(left, right, near)
    # `near` lists a pair of nested groups once, and has a half for the entries that it lists twice.
    identity = sparse.eye_array(system.m, format="csr")
    inverse = Symmetric(identity + with_values(near, near.data * corrections), identity, left, right)

    typical_diagonal = 1 + np.sum(1 / deflated.eigenvalues) / system.m
    noise = float(typical_diagonal * np.sqrt(np.mean(variances) / probes))
    return Probed(np.hstack(estimates), inverse, directions, noise)


def _first_directions(pattern: Pattern) -> int:
    """Each effect of a small factor is tied to a sum of many others, which makes two more directions."""
    wanted = PANEL + 2 * len(pattern.hubs)
    return min(wanted, max(_NUMBERS_IN_SEARCH // pattern.m, PANEL), _most_directions(pattern.m))


def _most_directions(m: int) -> int:
    return min(m, _MOST_DIRECTIONS, max(int(np.sqrt(_DENSE_WORK / m)), PANEL))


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
    return Settled(_with_allowance(samples, first.samples), directions)


def _with_allowance(samples: Floats, of_search: Floats) -> Floats:
    """The same mean, with so much of the search's own noise that the standard error allows for it.

    Similar models then share that noise, as they share the shift of their optima.
    """
    noise = (of_search - of_search.mean()) / standard_error(of_search)
    widened = samples.copy()
    widened[: len(noise)] += _SEARCH_ALLOWANCE * noise * len(samples) / len(noise)
    return widened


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
