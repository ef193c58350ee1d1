"""The search for the parameters of a generalised model, for a batch of responses."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints, inner
from lmerpy.numerics.conflicts import WorkingModel, conflict_starts
from lmerpy.numerics.laplace import SUSPECT_LEVERAGE, LaplaceObjective, LaplaceSolution
from lmerpy.numerics.laplace_problem import LaplaceProblem
from lmerpy.numerics.newton import PATIENCE, Control, Optimum, descend, minimise
from lmerpy.numerics.optima import SAME_HEIGHT, Search, Start, best_optima, keep_lower
from lmerpy.numerics.pirls import Linearisation, WeightedSystem
from lmerpy.numerics.solver import control_for
from lmerpy.numerics.z_matrix import packed

_FALSE_GAIN = 8  # the most by which a vanishing mode lowers the deviance before a search ends there
_PROMISING = 20  # in deviance, above the lowest so far
_ROUGH_TOLERANCE = 2e-3  # for each row
_STILL_TO_GAIN = 5  # times that tolerance, at most
_NEAR_SPECIAL = 1 / 8  # of its value on the link's scale


class LaplaceLandscape:
    """The approximate deviance of responses `y` (B, n). It remembers the modes at each one's lowest point."""

    def __init__(self, problem: LaplaceProblem, y: Floats, control: Control) -> None:
        self.problem = problem
        self.y = y
        self.control = control_for(problem.basis.Z, control)
        self.batch_size = problem.batch_size
        self.lowest = np.full(len(y), np.nan)
        active = problem.density.active
        self.at_lowest = Linearisation(np.empty((packed(active, 0), *y.shape)), np.empty((active, *y.shape)))

    def solution(self, members: Ints, params: Floats) -> LaplaceSolution:
        return LaplaceSolution(self.problem, self.y[members], params, self.at_lowest[members])

    def descend_from(self, members: Ints, params: Floats, linearisation: Linearisation, retry: bool = True) -> Optimum:
        """With `retry`, a search that fails begins again from a cautious start.

        One that ends where a mode of the effects vanishes first looks for the other mode there.
        """
        optimum, objective = self._descend_once(members, params, linearisation)
        rows = np.flatnonzero(~optimum.converged & (objective.lowest_leverage < SUSPECT_LEVERAGE))
        if len(rows):
            afresh = self.problem.first_guess(self.y[members[rows]])
            keep_lower(optimum, self._descend_once(members[rows], optimum.params[rows], afresh)[0], rows)
        rows = np.flatnonzero(~optimum.converged)
        if retry and len(rows):
            cautious = self.problem.cautious_start(self.y[members[rows]])
            keep_lower(optimum, self._descend_once(members[rows], *cautious)[0], rows)
        return optimum

    def _descend_once(
        self, members: Ints, params: Floats, start: Linearisation, most_steps: int | None = None
    ) -> tuple[Optimum, LaplaceObjective]:
        """The value of a search that has not converged carries a penalty, so that a true optimum is preferred.

        With `most_steps`, it only looks for a rival of the optimum, and such a search counts for nothing.
        """
        control = replace(self.control, maxiter=min(most_steps, self.control.maxiter)) if most_steps else self.control
        problem = self.problem
        objective = LaplaceObjective(problem, self.y[members], start, keeps_branch=not problem.family.is_classical)

        def restarts(found: Floats, converged: Bools) -> Iterator[tuple[Bools, Floats]]:
            return problem.basis.covariances.restarts(found, np.ones_like(converged))

        optimum = minimise(objective, problem.space, np.nan_to_num(params), control, restarts)
        failed = ~optimum.converged & np.isfinite(objective.lowest)
        penalties = failed * np.where(objective.lowest_leverage < SUSPECT_LEVERAGE, _FALSE_GAIN, 3 * SAME_HEIGHT)
        if most_steps:
            penalties[failed] = np.inf
        optimum.params[failed] = objective.lowest_params[failed]
        optimum.last.value[:] += penalties
        values = objective.lowest + penalties
        rows = np.argsort(-values)  # of a member's several rows, the lowest is written last
        rows = rows[~(values[rows] >= self.lowest[members[rows]])]
        self.lowest[members[rows]] = values[rows]
        self.at_lowest[members[rows]] = objective.at_lowest[rows]
        return optimum, objective

    def descend(self, start: Start) -> Optimum:
        params, modes = self.problem.params_at(self.y[start.members], start.params)
        if self.problem.family.is_classical:
            return self.descend_from(start.members, params, modes.linearisation, retry=False)
        # A far start can wander for hundreds of costly steps, so only those that soon come near the best go on.
        bounds = self.lowest[start.members] + _PROMISING
        optimum, objective = self._descend_once(start.members, params, modes.linearisation, PATIENCE)
        rows = np.flatnonzero(~optimum.converged & (objective.lowest < bounds))
        if len(rows):
            reached = (optimum.params[rows], objective.at_lowest[rows])
            keep_lower(optimum, self._descend_once(start.members[rows], *reached, 3 * PATIENCE)[0], rows)
        return optimum

    def search(self, params: Floats, linearisation: Linearisation) -> Search[LaplaceSolution]:
        """The best optimum of every response, from starts (B, P) for all parameters."""
        members = np.arange(len(params))
        nearest = self.descend_from(members, params, linearisation)
        if self.problem.family.special_case():
            self._try_special_case(nearest, params, linearisation)
        return best_optima(self, nearest, self.solution(members, nearest.params))

    def _try_special_case(self, best: Optimum, params: Floats, linearisation: Linearisation) -> None:
        """Overwrite `best` wherever the simpler family inside this one is better, or an optimum near it is.

        A rough search shows for most data that it cannot be. The deviance is level so far out, and a search stops there
        even if its slope leads back. Such a point is no optimum, and must not hide that the first search failed.
        """
        problem = self.problem
        everyone = np.arange(len(params))
        control = replace(self.control, tolerance=0.5 + _ROUGH_TOLERANCE * problem.basis.n)
        objective = LaplaceObjective(problem, self.y, linearisation, is_rough=True)
        rough = descend(objective, problem.space, self._towards_special_case(params, 1), everyone, control)
        may_be_better = rough.last.value < best.last.value + _STILL_TO_GAIN * control.tolerance
        back = self._towards_special_case(params, 0) - self._towards_special_case(params, 1)
        hides_failure = (np.vecdot(rough.last.gradient, back) < 0) & ~best.converged
        for share, chosen in ((1, may_be_better & ~hides_failure), (_NEAR_SPECIAL, may_be_better)):
            members = np.flatnonzero(chosen)
            if len(members):
                start = self._towards_special_case(rough.params[members], share)
                keep_lower(best, self.descend_from(members, start, objective.at_lowest[members], retry=False), members)

    def _towards_special_case(self, params: Floats, share: float) -> Floats:
        """With the predictors that define it constant, at that `share` of their values there."""
        problem = self.problem
        family = problem.family
        moved = params.copy()
        beta = moved[:, problem.beta]
        for name, value in family.special_case().items():
            own = problem.basis.columns_of[family.predicted.index(name)]
            beta[:, own] = share * family.link_of(name).link(np.array(value)) * problem.basis.X[own].mean(axis=1)
        return moved

    def other_starts(self, members: Ints, solution: LaplaceSolution) -> Iterator[Start]:
        basis = self.problem.basis
        if not (basis.pattern.q and basis.p):
            return
        if self.problem.family.curve and not self.problem.density.expected:  # far starts would only find its poles
            return
        # The working response, less X beta, enters only through W times it: g + W Z b.
        p = basis.p
        Zb = basis.Z.times_each(solution.effects)
        weighted = solution.g[: len(basis.units)].copy()
        W = [*solution.system.W, *solution.rows.W[len(solution.system.W) :]]
        system = solution.system
        if self.problem.family.is_classical:
            ZtWU, UtWU = solution.products
        else:
            W = _convex(W, len(basis.units))
            system = WeightedSystem(basis, solution.modes.covariances, np.array(W[: len(system.W)]))
            ZtWU, UtWU = system.products([basis.X[own] for own in basis.columns_of], W)
        for k, active in itertools.product(range(len(weighted)), range(len(Zb))):
            weighted[k] += W[packed(k, active)] * Zb[active]
        by_effects = np.concatenate([ZtWU[:, :p], basis.Z.transposed(*weighted[:, :, None])], axis=1)
        gram = np.zeros((len(members), p + 1, p + 1))  # the response's own sum of squares does not matter
        gram[:, :p, :p] = UtWU[:, :p, :p]
        gram[:, p, :p] = gram[:, :p, p] = basis.X_transposed(weighted)
        effects, alpha = system.cholesky.solve(by_effects)
        model = WorkingModel(basis, self.problem.resolutions, system.cholesky, gram, by_effects, has_sigma=False)
        yield from conflict_starts(model, Start(members, solution.params), alpha, gram - inner(by_effects, effects))


def _convex(W: list[Floats], predictors: int) -> list[Floats]:
    """Packed weights that a linear model could have, for rows whose log-likelihood need not be concave."""
    diagonal = [np.abs(W[packed(k, k)]) for k in range(predictors)]
    convex = []
    for k in range(predictors):
        bounds = [np.sqrt(diagonal[k] * diagonal[j]) for j in range(k)]
        convex += [*(np.clip(W[packed(k, j)], -bound, bound) for j, bound in enumerate(bounds)), diagonal[k]]
    return convex
