"""The conditional modes of a generalised model, by penalised iteratively reweighted least squares.

Of a model's K linear predictors, the first A are active: they include all that have effects. Arrays over them are
(A, B, n), and the rows' weights W, which are minus the second derivatives of the log-likelihood, are packed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.families.density import Density
from lmerpy.numerics.charts import lower_triangle, packed_places
from lmerpy.numerics.conditioning import Basis
from lmerpy.numerics.kernels import kernel
from lmerpy.numerics.solver import factorise
from lmerpy.numerics.z_matrix import packed

_MOST_STEPS = 60
_MOST_HALVINGS = 25
_ASTRAY = 25  # a row's squared score over its weight: a warm start that leaves one has to beat having no effects
_NEGLIGIBLE_GAIN = 1e-7  # in deviance
_LEAST_ROUNDING = 1e-9  # likewise
_RELATIVE_ROUNDING = 1e-15


def times_weights(W: Floats, vectors: Floats) -> Floats:
    """Each row's packed W times its vector (A, B, n)."""
    if len(vectors) == 1:
        return W * vectors
    products = np.zeros(vectors.shape)
    _add_products(np.ascontiguousarray(W), packed_places(len(vectors)), np.ascontiguousarray(vectors), products)
    return products


@kernel
def _add_products(W: Floats, places: Ints, vectors: Floats, out: Floats) -> None:
    for a in range(len(vectors)):
        for c in range(len(vectors)):
            place = places[a, c]
            for b in range(vectors.shape[1]):
                for row in range(vectors.shape[2]):
                    out[a, b, row] += W[place, b, row] * vectors[c, b, row]


def _row_sums(left: Floats, right: Floats) -> Floats:
    """(B,): the sum of products of two arrays (A, B, n)."""
    return np.vecdot(left, right).sum(axis=0)


@kernel
def _weighted_squares(W: Floats, eta: Floats, refined: Floats, units: Floats) -> tuple[Floats, Floats]:
    """(B,) each, in the units of a deviance: of the step from `eta` to `refined`, and of `eta` itself."""
    step = np.zeros(eta.shape[1])
    extent = np.zeros(eta.shape[1])
    for a in range(len(eta)):
        for c in range(len(eta)):
            place = max(a, c) * (max(a, c) + 1) // 2 + min(a, c)
            for b in range(eta.shape[1]):
                of_step = 0.0
                of_eta = 0.0
                for row in range(eta.shape[2]):
                    weight = abs(W[place, b, row])
                    change = refined[a, b, row] - eta[a, b, row]
                    of_step += weight * abs(change * (refined[c, b, row] - eta[c, b, row]))
                    of_eta += weight * (abs(eta[a, b, row]) + units[a]) * (abs(eta[c, b, row]) + units[c])
                step[b] += of_step
                extent[b] += of_eta
    return step, extent


@kernel
def _has_misfit(g: Floats, W: Floats, weights: Floats) -> bool:
    """Whether any row's score (B, n) is out of all proportion to its weight."""
    misfits = 0
    for b in range(g.shape[0]):
        for row in range(g.shape[1]):
            misfits += not g[b, row] ** 2 < _ASTRAY * weights[0, 0, row] * weights[1, 0, row] * (abs(W[b, row]) + 1)
    return misfits > 0


class Point(NamedTuple):
    beta: Floats  # (B, profiled): the coefficients that are found with the modes
    effects: Floats  # (B, q)
    alpha: Floats  # (B, q): the effects over their covariance
    eta: Floats  # (A, B, n), without the offset


class Local(NamedTuple):
    """Each row's log-likelihood, as far as the active predictors enter it, and its derivatives in them."""

    log_likelihood: Floats  # (B, n)
    g: Floats  # (A, B, n)
    W: Floats


@dataclass(frozen=True, eq=False)
class Linearisation:
    """The weighted least-squares problem that approximates the likelihood near a point: a warm start."""

    W: Floats
    target: Floats  # (A, B, n): W times the working response

    def __getitem__(self, members: Ints) -> "Linearisation":
        return Linearisation(self.W.take(members, 1), self.target.take(members, 1))

    def __setitem__(self, members: Ints, other: "Linearisation") -> None:
        self.W[:, members] = other.W
        self.target[:, members] = other.target


@dataclass(frozen=True, eq=False)
class Likelihood:
    """What a generalised model knows of its rows, apart from the response."""

    basis: Basis
    density: Density
    offset: Floats | None  # of the first predictor


class Conditional:
    """The likelihood of responses `y` (B, n) as a function of the active predictors.

    `fixed` (K, B, n) is what the coefficients that are held give to each predictor, and `scalars` is (B, m).
    """

    def __init__(self, likelihood: Likelihood, y: Floats, fixed: Floats, scalars: Floats) -> None:
        self.likelihood = likelihood
        self.density = likelihood.density
        self.y = y
        self.fixed = fixed
        self.scalars = scalars
        self.active = self.density.active

    def predictors(self, eta: Floats) -> Floats:
        """All K, with the offset, from the active ones."""
        offset = self.likelihood.offset
        if offset is None and self.active == len(self.fixed):
            return eta
        whole = np.concatenate([eta, self.fixed[self.active :]])
        if offset is not None:
            whole[0] += offset
        return whole

    def local(self, eta: Floats) -> Local:
        out = self.density.run(self.density.programs.local, self.y, self.predictors(eta), self.scalars)
        return Local(out[0], out[1 : 1 + self.active], out[1 + self.active :])

    def expected(self, eta: Floats) -> Floats:
        return self.density.run(self.density.programs.expected, self.y, self.predictors(eta), self.scalars)

    def positive_weights(self, eta: Floats, W: Floats) -> Floats:
        """Weights that lead downhill, for rows whose log-likelihood is not concave."""
        if self.density.family.is_classical:
            return np.fmax(W, self.expected(eta))
        if self.density.family.curve:  # Gauss and Newton's
            return self.expected(eta)
        if self.active == 1:
            return np.abs(W)
        matrices = np.moveaxis(W[packed_places(self.active)], (0, 1), (2, 3))
        values, axes = np.linalg.eigh(np.where(np.isfinite(matrices), matrices, 0))
        mirrored = (axes * np.abs(values)[..., None, :]) @ axes.mT
        return np.ascontiguousarray(np.moveaxis(mirrored[..., *lower_triangle(self.active)], 2, 0))

    def linearised_at(self, eta: Floats) -> Linearisation:
        local = self.local(eta)
        if self.density.family.has_canonical_link:
            W = local.W
        else:
            W = self.expected(eta) if self.density.family.is_classical else self.positive_weights(eta, local.W)
        return Linearisation(W, local.g + times_weights(W, eta))


class WeightedSystem:
    """The mixed-model equations with packed weights W. Below, V is the covariance of the working response."""

    def __init__(self, basis: Basis, covariances: Sequence[Floats], W: Floats) -> None:
        self.basis = basis
        self.W = W
        self.cholesky = factorise(basis.Z, basis.Z.crossproduct(W), covariances)

    def products(self, columns: Sequence[Floats], W: Sequence[Floats] | Floats) -> tuple[Floats, Floats]:
        """Z'WU (B, c, q) and U'WU (B, c, c), where U has `columns` (c_t, n) in each of the inputs that W covers."""
        ends = np.cumsum([0, *map(len, columns)]).tolist()
        batch = self.W.shape[1]
        gram = np.empty((batch, ends[-1], ends[-1]))
        active = []
        for a in range(max(len(columns), self.basis.Z.predictors)):
            weighted = np.empty((batch, ends[-1], self.basis.n))
            for b, own in enumerate(columns):
                np.multiply(W[packed(a, b)][:, None], own, out=weighted[:, ends[b] : ends[b + 1]])
            if a < len(columns):
                gram[:, :, ends[a] : ends[a + 1]] = weighted @ columns[a].T
            if a < self.basis.Z.predictors:
                active.append(weighted)
        return self.basis.Z.transposed(*active), gram

    def absorb(self, crossed: Floats, gram: Floats) -> tuple[Floats, Floats, Floats]:
        """From `products`: the effects and alpha (B, c, q) of the columns U, and U'V^-1 U."""
        effects, alpha = self.cholesky.solve(crossed)
        return effects, alpha, gram - crossed @ effects.mT

    @cached_property
    def first(self) -> tuple[Floats, Floats, Floats]:
        """`absorb` of the first predictor's X."""
        return self.absorb(*self.products([self.basis.X[self.basis.columns_of[0]]], self.W))

    def solve(self, target: Floats, with_beta: bool, fixed: Floats | None = None) -> Point:
        """The penalised least-squares fit to W^-1 target beyond any `fixed` part (A, B, n).

        `with_beta`: the first predictor's coefficients are fitted too.
        """
        basis = self.basis
        if fixed is not None:
            target = target - times_weights(self.W, fixed)
        crossed = basis.Z.transposed(*target[:, :, None])
        effects, alpha = self.cholesky.solve(crossed)
        effects = effects[:, 0]
        alpha = alpha[:, 0]
        beta = effects[:, :0]
        if with_beta:
            X = basis.X[basis.columns_of[0]]
            X_effects, X_alpha, gram = self.first
            right = target[0] @ X.T - np.matvec(X_effects, crossed[:, 0])
            ridge = (1e-14 * np.abs(gram).max(axis=(1, 2), initial=0, keepdims=True) + 1e-300) * np.eye(len(X))
            beta = np.linalg.solve(gram + ridge, right[..., None])[..., 0]
            effects = effects - np.vecmat(beta, X_effects)
            alpha = alpha - np.vecmat(beta, X_alpha)
        eta = basis.Z.times_each(effects)
        if with_beta:
            eta[0] += beta @ X
        if fixed is not None:
            eta += fixed
        return Point(beta, effects, alpha, eta)


class PIRLS:
    """Newton's method with step halving.

    `level` (B, profiled) is None if all coefficients are held. Otherwise the first predictor's are part of the mode,
    and these are the ones to fall back on. `tolerance` is the root mean square change in eta, in its standard errors.
    `is_near`: the start is the mode of nearly the same model, and so needs no check.

    `local` and `system` belong to `point`; `refined` is one more step, too small to matter to them.
    """

    def __init__(
        self,
        conditional: Conditional,
        covariances: Sequence[Floats],
        level: Floats | None,
        start: Linearisation,
        tolerance: float,
        is_near: bool = False,
    ) -> None:
        self.is_near = is_near
        self.conditional = conditional
        self.basis = conditional.likelihood.basis
        self.covariances = covariances
        self.level = level
        self.fixed = conditional.fixed[: conditional.active]
        self.failed = np.zeros(len(conditional.y), dtype=bool)
        self.is_concave = ~self.failed
        self.refined = WeightedSystem(self.basis, covariances, start.W).solve(
            start.target, level is not None, self.fixed
        )
        # Far from zero the predictors have few digits left, and each row's error enters the deviance with its score.
        _, extent = _weighted_squares(start.W, self.refined.eta, self.refined.eta, self.basis.units)
        self.rounding = _LEAST_ROUNDING + _RELATIVE_ROUNDING * np.sqrt(self.basis.n * np.nan_to_num(extent, posinf=0))
        self.penalised = np.full(len(conditional.y), np.inf)
        previous = None
        for _ in range(_MOST_STEPS):
            self._move(previous)
            self._step()
            left, extent = _weighted_squares(self.system.W, self.point.eta, self.refined.eta, self.basis.units)
            enough = tolerance**2 * self.basis.n + 1e-26 * extent  # the second term is what rounding leaves
            if ((left < enough) | self.failed).all():
                break
            previous = self.point
        # Under separation the steps never end, but what they could still gain is negligible.
        self.converged: Bools = (left < np.maximum(enough, _NEGLIGIBLE_GAIN)) & np.isfinite(self.penalised)

    def _penalised(self, point: Point) -> tuple[Local, Floats]:
        local = self.conditional.local(point.eta)
        return local, np.vecdot(point.effects, point.alpha) - 2 * local.log_likelihood.sum(axis=1)

    def _no_effects(self) -> Point:
        """A point to fall back on, where the mean is in range if it is anywhere."""
        nothing = np.zeros_like(self.refined.effects)
        if self.level is None:
            return Point(self.refined.beta, nothing, nothing, self.fixed)
        eta = self.fixed.copy()
        eta[0] += self.level @ self.basis.X[self.basis.columns_of[0]]
        return Point(self.level, nothing, nothing, eta)

    def _is_astray(self, local: Local) -> bool:
        if not self.conditional.density.family.is_classical:  # a misfit need not show in a score that is bounded
            return True
        return _has_misfit(local.g[0], local.W[0], self.conditional.density.weights)

    def _move(self, previous: Point | None) -> None:
        """Go to `refined`, or as far towards it as lowers the penalised deviance."""
        point = self.refined
        local, value = self._penalised(point)
        if previous is None and not self.is_near and self._is_astray(local):
            previous = self._no_effects()
            self.penalised = np.nan_to_num(self._penalised(previous)[1], nan=np.inf, posinf=np.inf)
        bound = self.penalised + 1e-11 * np.abs(self.penalised) + self.rounding
        for _ in range(_MOST_HALVINGS):
            worse = ~(value < bound) & ~self.failed
            if not worse.any():
                break
            previous = previous or self._no_effects()
            point = Point(*(np.where(worse[:, None], (a + b) / 2, a) for a, b in zip(point, previous, strict=True)))
            local, value = self._penalised(point)
        else:
            self.failed |= worse
        self.point = point
        self.local = local
        self.penalised = value

    def _step(self) -> None:
        point = self.point
        local = self.local
        self._solve(local.W)
        if len(local.W) == 1 and not local.W.min() < 0:
            self.is_concave[:] = True
            return
        slope = _row_sums(local.g, self.refined.eta - point.eta)
        slope -= np.vecdot(point.alpha, self.refined.effects - point.effects)
        self.is_concave = (slope > -self.rounding) & self.system.cholesky.is_definite
        if not self.is_concave.all():
            positive = self.conditional.positive_weights(point.eta, local.W)
            self._solve(np.where(self.is_concave[:, None], local.W, positive))

    def _solve(self, W: Floats) -> None:
        self.system = WeightedSystem(self.basis, self.covariances, W)
        self.linearisation = Linearisation(W, self.local.g + times_weights(W, self.point.eta))
        self.refined = self.system.solve(self.linearisation.target, self.level is not None, self.fixed)
