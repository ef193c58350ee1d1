"""Where else to start when a predictor's slope between groups differs from its slope within them.

With a small group variance the coefficient follows the first slope. With a large one it follows the second, and the
group effects take up the misfit. Each can be an optimum (compare Hausman 1978, Econometrica 46, 1251-1271).

As a function of the coefficients, the deviance is about a sum over strata of df log(sum of squares), with a stratum for
each effect's group residuals and one for the rows within groups. Such a term is convex until its sum has doubled or
halved. So the search goes on only where other coefficients would change a stratum by that much, at a cost to the other
strata that could be repaid.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints, inner
from lmerpy.numerics.conditioning import Basis
from lmerpy.numerics.covariances import outer_sums
from lmerpy.numerics.optima import Start
from lmerpy.numerics.solver import Solver, factorise

_SHIFT = 0.25  # of a sum of squares; a rival of equal height needs about twice this
_OUTWEIGHS = 2.0  # for the deviance to bend downwards, the strata that give way need about four times this
_FAVOURS = (10_000.0, 100.0, 10.0)  # weights of one stratum, against the others' 1
_AFFORDABLE = 2.0  # a cost, over the gain. Where the deviance is convex, it is more
_LEAK = 0.02  # of a sum of squares
_FALL = 0.5  # to this share of a sum of squares
_AS_IF_FIXED = 1e5  # times the variance that one group's data resolve
_COARSER = 1e3  # a factor with fewer levels gets so much more, so that a nested factor's slope prevails over it
_LARGEST = 1e10
_ITERATED_AS_IF_FIXED = 1e3  # for every factor: with more, conjugate gradients would take thousands of steps
_MOST_SEPARATE_EFFECTS = 8  # the effects of a wider term are moved together


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """A linear model, or the one that approximates a generalised model at its optimum, by its cross-products."""

    basis: Basis
    resolutions: list[float]  # for each factor, the SD that one group's data resolve
    cholesky: Solver  # at the optimum
    gram: Floats  # (B, p + 1, p + 1): [X y]'[X y]
    by_effects: Floats  # (B, p + 1, q): Z'[X y]
    has_sigma: bool = True  # and covariances are relative to it


class Direction(NamedTuple):
    """Some of one factor's effects, whose variances are moved together."""

    factor: int
    rows: slice

    def effects(self, basis: Basis) -> slice:
        """Their place among all q effects."""
        slots = basis.pattern.slots[self.factor][self.rows]
        return slice(slots[0, 0], slots[-1, -1] + 1)


def _directions(basis: Basis) -> list[Direction]:
    directions = []
    for block in basis.covariances.blocks:
        if block.structure.homogeneous or block.structure.width > _MOST_SEPARATE_EFFECTS:
            directions.append(Direction(block.factor, block.rows))
        else:
            directions += [Direction(block.factor, slice(i, i + 1)) for i in range(block.rows.start, block.rows.stop)]
    return directions


def _residual(products: Floats) -> Floats:
    """(..., p + 1): the combination of [X y] that is the residual, given their weighted cross-products."""
    p = products.shape[-1] - 1
    products = np.where(np.isfinite(products), products, 0)
    XX = products[..., :p, :p]
    ridge = (1e-14 * np.abs(XX).max(axis=(-2, -1), keepdims=True) + 1e-300) * np.eye(p)
    residual = np.ones(products.shape[:-1])
    residual[..., :p] = -np.linalg.solve(XX + ridge, products[..., :p, p:])[..., 0]
    return residual


def _groups_as_fixed(model: WorkingModel) -> tuple[Floats, Floats]:
    """The effects (B, p + 1, q) of [X y] and their cross-products under V^-1, at vast variances."""
    pattern = model.basis.pattern
    ZtZ = model.cholesky.ZtZ
    levels = [slots.shape[1] for slots in pattern.slots]
    matrices = []
    for slots, resolution in zip(pattern.slots, model.resolutions, strict=True):
        finer = sum(count > slots.shape[1] for count in levels)
        ratio = _ITERATED_AS_IF_FIXED if pattern.is_iterative else min(_AS_IF_FIXED * _COARSER**finer, _LARGEST)
        variance = ratio * resolution**2
        matrices.append(np.tile(variance * np.eye(len(slots)), (len(ZtZ), 1, 1)))
    # The responses of a linear model share one factorisation.
    columns = model.by_effects.reshape(len(ZtZ), -1, pattern.q)
    solver = factorise(model.basis.Z, ZtZ, matrices, is_rough=True)
    effects, alpha = solver.solve(columns)
    shape = model.by_effects.shape
    within = model.gram - inner(model.by_effects, effects.reshape(shape))
    if pattern.is_iterative:  # with this term, the error of a rough solve enters only as a square
        unsolved = columns - solver.times_ZtZ(effects) - alpha
        within -= inner(effects.reshape(shape), unsolved.reshape(shape))
    return effects.reshape(shape), within


def conflict_starts(model: WorkingModel, found: Start, alpha: Floats, remainder: Floats) -> Iterator[Start]:
    """Other starts for the optima `found`, at which `alpha` is Z'V^-1 [X y] and `remainder` is [X y]'V^-1 [X y]."""
    basis = model.basis
    if not (basis.p and basis.pattern.q):
        return
    effects, within = _groups_as_fixed(model)
    as_fixed = _residual(within)
    strata = _Strata(model, alpha, within, _residual(remainder))
    in_conflict = strata.could_grow(as_fixed) | strata.could_shrink(effects)
    if in_conflict.any():
        rss = np.vecdot(as_fixed, np.matvec(within, as_fixed))
        large = _spread_of_effects(model, np.vecmat(as_fixed, effects), rss)
        yield from _mixtures(model, found, in_conflict, large)


class _Strata:
    """The cross-products of [X y] in each direction's stratum, and last within groups, scaled to a residual of 1."""

    def __init__(self, model: WorkingModel, alpha: Floats, within: Floats, residual: Floats) -> None:
        self.basis = model.basis
        self.alpha = alpha
        self.residual = residual
        self.has_sigma = model.has_sigma
        self.stretches = [direction.effects(model.basis) for direction in _directions(model.basis)]
        parts = [alpha[..., stretch] for stretch in self.stretches]
        self.df = np.array([*(part.shape[2] for part in parts), _residual_df(model.basis)])
        self.products = np.stack([*(inner(part, part) for part in parts), within], axis=1)  # (B, strata, p + 1, p + 1)
        self.sums = self._sums_of_squares(residual[:, None])
        units = self.sums[:, 0].copy()
        if not model.has_sigma:
            units[:, -1] = self.df[-1]
        self.products /= units[..., None, None]
        self.sums /= units[:, None]

    def _sums_of_squares(self, combinations: Floats) -> Floats:
        """(B, c, strata), for combinations (B, c, p + 1) of [X y]."""
        return np.vecdot(combinations[:, None] @ self.products, combinations[:, None]).mT

    def could_grow(self, as_fixed: Floats) -> Bools:
        """(B, directions): whose variance could take up the misfit of the residual `as_fixed`."""
        shifts = self._sums_of_squares((as_fixed - self.residual)[:, None])[:, 0]
        gives_way = shifts > _SHIFT
        gives_way[:, -1] &= self.has_sigma
        giving = np.sum(shifts * self.df, axis=1, where=gives_way)
        resisting = np.sum(shifts * self.df, axis=1, where=~gives_way)
        return gives_way[:, :-1] & (giving > _OUTWEIGHS * resisting)[:, None]

    def could_shrink(self, as_fixed: Floats) -> Bools:
        """(B, directions): whose variance would fall enough, and cheaply enough, if the coefficients favoured it.

        `as_fixed` (B, p + 1, q) are the effects of [X y] with the groups as fixed effects.
        """
        batch, strata = self.products.shape[:2]
        weighted = self.products * self.df[:, None, None]
        total = weighted.sum(axis=1, keepdims=True)
        shrinks = np.zeros((batch, strata - 1), dtype=bool)
        for favour in _FAVOURS:
            candidates = _residual(total + (favour - 1) * weighted[:, :-1])  # (B, directions, p + 1)
            sums = self._sums_of_squares(candidates)
            falls = np.einsum("bjj->bj", sums[..., :-1]) < _FALL
            if not falls.any():
                break
            members, places = np.nonzero(falls)
            changes = self._changes(members, candidates[members, places], sums[members, places, -1])
            cost = np.maximum(changes, 0).sum(axis=1)
            gain = np.maximum(-changes, 0).sum(axis=1)
            is_own = self._shrinks_own_effects(members, places, candidates[members, places], as_fixed)
            shrinks[members, places] |= is_own & (cost < _AFFORDABLE * gain)
        return shrinks

    def _shrinks_own_effects(self, members: Ints, places: Ints, candidates: Floats, as_fixed: Floats) -> Bools:
        """(C,). Otherwise a stratum falls only by what leaks from another's misfit, which a larger variance stops."""
        residual = self.residual[members]
        squares = (np.stack([residual, candidates], axis=1) @ as_fixed[members]) ** 2
        sums = np.stack([squares[..., stretch].sum(axis=2) for stretch in self.stretches], axis=2)
        before, after = sums[np.arange(len(members)), :, places].T
        return after < (1 - _LEAK) * before

    def _changes(self, members: Ints, candidates: Floats, within: Floats) -> Floats:
        """(C, strata): what each stratum adds to the deviance at C other residuals, whose sums `within` are given.

        A factor's effects may correlate, so its strata here are the axes along which its residuals grow or shrink.
        """
        pattern = self.basis.pattern
        before = np.vecmat(self.residual[members], self.alpha[members])[:, None]
        after = np.vecmat(candidates, self.alpha[members])[:, None]
        change = np.log(within) if self.has_sigma else within - self.sums[members, 0, -1]
        changes = [self.df[-1] * change[:, None]]
        pairs = zip(pattern.slots, outer_sums(pattern, before, before), outer_sums(pattern, after, after), strict=True)
        for slots, old, new in pairs:
            ridge = (1e-6 * old + 1e-300) * np.eye(len(slots))
            whitener = np.linalg.inv(np.linalg.cholesky(old + ridge))
            changes.append(slots.shape[1] * np.log(np.linalg.eigvalsh(whitener @ (new + ridge) @ whitener.mT)))
        return np.hstack(changes)


def _residual_df(basis: Basis) -> float:
    """With the groups as fixed effects, roughly."""
    return max(basis.n - basis.p - basis.pattern.q, basis.n / 10)


def _spread_of_effects(model: WorkingModel, effects: Floats, rss: Floats) -> list[Floats]:
    """For each factor (B, k, k), the covariance of its `effects` (B, q) as fixed effects, in the model's units."""
    basis = model.basis
    unit = np.maximum(rss / _residual_df(basis), 1e-10)[:, None, None] if model.has_sigma else 1.0
    sums = outer_sums(basis.pattern, effects[:, None], effects[:, None])
    return [
        np.nan_to_num(total / slots.shape[1] / unit) for total, slots in zip(sums, basis.pattern.slots, strict=True)
    ]


def _mixtures(model: WorkingModel, found: Start, in_conflict: Bools, large: list[Floats]) -> Iterator[Start]:
    """Starts with all variances small or `large`, and with each one that is in conflict set against the others."""
    covariances = model.basis.covariances
    directions = _directions(model.basis)

    def start(chosen: Bools, sizes: list[str]) -> Start:
        matrices = covariances.matrices(found.params[chosen])
        for (factor, rows), size in zip(directions, sizes, strict=True):
            if size != "same":
                matrices[factor][:, rows] = 0
                matrices[factor][:, :, rows] = 0
            if size == "large":
                matrices[factor][:, rows, rows] = large[factor][chosen, rows, rows]
        return Start(found.members[chosen], covariances.inside(matrices, model.resolutions))

    for size in ("small", "large"):
        yield start(np.asarray(in_conflict.any(axis=1)), [size] * len(directions))
    for place in np.flatnonzero(in_conflict.any(axis=0)) if len(directions) > 1 else ():
        for own, others in itertools.permutations(("small", "large", "same"), 2):
            if own != "same":
                sizes = [own if other == place else others for other in range(len(directions))]
                yield start(in_conflict[:, place], sizes)
