"""The conditional modes of a generalised model, by penalised iteratively reweighted least squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics.conditioning import Basis
from lmerpy.numerics.families import Family, Working
from lmerpy.numerics.solver import factorise

_MOST_STEPS, _MOST_HALVINGS = 60, 25


class Point(NamedTuple):
    beta: Floats  # (B, p)
    effects: Floats  # (B, q)
    alpha: Floats  # (B, q): the effects over their covariance
    eta: Floats  # (B, n), without the offset


@dataclass(frozen=True, eq=False)
class Linearisation:
    """The weighted least-squares problem that approximates the likelihood near a point: a warm start."""

    weights: Floats  # (B, n)
    target: Floats  # (B, n): the weights times the working response

    def __getitem__(self, members: Ints) -> "Linearisation":
        return Linearisation(self.weights.take(members, 0), self.target.take(members, 0))

    def __setitem__(self, members: Ints, other: "Linearisation") -> None:
        self.weights[members], self.target[members] = other.weights, other.target


class WeightedSystem:
    """The mixed-model equations with weights (B, n). Below, V is the covariance of the working response."""

    def __init__(self, basis: Basis, covariances: Sequence[Floats], weights: Floats) -> None:
        self.basis, self.weights = basis, weights
        self.cholesky = factorise(basis.Z, basis.Z.crossproduct(weights), covariances)

    def absorb(self, columns: Floats) -> tuple[Floats, Floats, Floats]:
        """For columns U (B or 1, c, n): their effects and alpha (B, c, q), and U'V^-1 U."""
        weighted = columns * self.weights[:, None]
        crossed = self.basis.Z.transposed(weighted)
        effects, alpha = self.cholesky.solve(crossed)
        return effects, alpha, weighted @ columns.mT - crossed @ effects.mT

    @cached_property
    def fixed(self) -> tuple[Floats, Floats, Floats]:
        return self.absorb(self.basis.X[None])

    def solve(self, target: Floats, beta: Floats | None) -> Point:
        """The penalised least-squares fit to target / weights, at `beta` or else over it too."""
        basis = self.basis
        if beta is not None:
            fixed_part = beta @ basis.X
            target = target - self.weights * fixed_part
        crossed = basis.Z.transposed(target[:, None])
        effects, alpha = (each[:, 0] for each in self.cholesky.solve(crossed))
        if beta is None:
            fixed_effects, fixed_alpha, gram = self.fixed
            right = target @ basis.X.T - np.matvec(fixed_effects, crossed[:, 0])
            ridge = (1e-14 * np.abs(gram).max(axis=(1, 2), initial=0, keepdims=True) + 1e-300) * np.eye(basis.p)
            beta = np.linalg.solve(gram + ridge, right[..., None])[..., 0]
            effects, alpha = effects - np.vecmat(beta, fixed_effects), alpha - np.vecmat(beta, fixed_alpha)
            fixed_part = beta @ basis.X
        return Point(beta, effects, alpha, basis.Z.times(effects) + fixed_part)


@dataclass(frozen=True, eq=False)
class Rows:
    """What a generalised model knows of its rows, apart from the response."""

    basis: Basis
    family: Family
    weights: Floats  # (n,)
    offset: Floats | None

    def working(self, y: Floats, eta: Floats, dispersion: Floats) -> Working:
        return self.family.working(y, eta if self.offset is None else eta + self.offset, self.weights, dispersion)

    def mean(self, eta: Floats) -> Floats:
        return self.family.link.mean(eta if self.offset is None else eta + self.offset)

    def level(self, y: Floats) -> Floats:
        """(B, p): the coefficients that come nearest to giving every row the average response."""
        fixed, family = self.basis.X, self.family
        level = family.link.link(family.start(y, self.weights).mean(axis=1, keepdims=True))
        level = level - (0 if self.offset is None else self.offset.mean())
        return level * fixed.sum(axis=1) / np.vecdot(fixed, fixed)

    def linearised_at(self, y: Floats, mu: Floats, dispersion: Floats) -> Linearisation:
        eta = self.family.link.link(mu) - (0 if self.offset is None else self.offset)
        working = self.working(y, eta, dispersion)
        return Linearisation(working.expected, working.score + working.expected * eta)


class Modes:
    """Newton's method with step halving. With `beta` None, the coefficients are part of the mode.

    `working` and `system` belong to `point`; `refined` is one more step, too small to matter to them.
    """

    def __init__(
        self,
        rows: Rows,
        y: Floats,
        covariances: Sequence[Floats],
        beta: Floats | None,
        dispersion: Floats,
        start: Linearisation,
        tolerance: float,
    ) -> None:
        self.rows, self.y, self.covariances, self.beta, self.dispersion = rows, y, covariances, beta, dispersion
        self.failed = np.zeros(len(y), dtype=bool)
        self.refined = WeightedSystem(rows.basis, covariances, start.weights).solve(start.target, beta)
        self.penalised, previous = np.full(len(y), np.inf), None
        for _ in range(_MOST_STEPS):
            self._move(previous)
            self._step()
            change, expected = self.refined.eta - self.point.eta, self.working.expected
            # In the units of a deviance. The second term is what rounding leaves.
            enough = tolerance**2 * rows.basis.n + 1e-26 * np.vecdot(expected, self.point.eta**2 + 1)
            left = np.vecdot(expected, change**2)
            if ((left < enough) | self.failed).all():
                break
            previous = self.point
        # Under separation the steps never end, but what they could still gain is negligible.
        self.converged: Bools = (left < np.maximum(enough, 1e-7)) & np.isfinite(self.penalised)

    def _penalised(self, point: Point) -> tuple[Working, Floats]:
        working = self.rows.working(self.y, point.eta, self.dispersion)
        return working, np.vecdot(point.effects, point.alpha) - 2 * working.log_likelihood.sum(axis=1)

    def _no_effects(self) -> Point:
        """A point to fall back on, where the mean is in range if it is anywhere."""
        beta = self.rows.level(self.y) if self.beta is None else self.beta
        nothing = np.zeros_like(self.refined.effects)
        return Point(beta, nothing, nothing, beta @ self.rows.basis.X)

    def _move(self, previous: Point | None) -> None:
        """Go to `refined`, or as far towards it as lowers the penalised deviance."""
        point = self.refined
        working, value = self._penalised(point)
        if previous is None and not (working.score**2 / (working.expected + 1) < 25 * self.rows.weights).all():
            previous = self._no_effects()  # the warm start may have led far astray
            self.penalised = np.nan_to_num(self._penalised(previous)[1], nan=np.inf, posinf=np.inf)
        bound = self.penalised + 1e-11 * np.abs(self.penalised) + 1e-9
        for _ in range(_MOST_HALVINGS):
            if not (worse := ~(value < bound) & ~self.failed).any():
                break
            previous = previous or self._no_effects()
            point = Point(*(np.where(worse[:, None], (a + b) / 2, a) for a, b in zip(point, previous, strict=True)))
            working, value = self._penalised(point)
        else:
            self.failed |= worse
        self.point, self.working, self.penalised = point, working, value

    def _step(self) -> None:
        point, working = self.point, self.working
        self._solve(working.observed)
        if working.observed is not working.expected and working.observed.min() < 0:
            slope = np.vecdot(working.score, self.refined.eta - point.eta)
            slope -= np.vecdot(point.alpha, self.refined.effects - point.effects)
            if (uphill := ~(slope > -1e-9) | np.isnan(self.system.cholesky.log_determinant)).any():
                self._solve(np.where(uphill[:, None], np.maximum(working.observed, working.expected), working.observed))

    def _solve(self, weights: Floats) -> None:
        self.system = WeightedSystem(self.rows.basis, self.covariances, weights)
        self.linearisation = Linearisation(weights, self.working.score + weights * self.point.eta)
        self.refined = self.system.solve(self.linearisation.target, self.beta)
