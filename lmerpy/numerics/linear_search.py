"""The search for the covariance parameters of a linear model, for a batch of responses."""

from collections.abc import Iterator

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.conflicts import WorkingModel, conflict_starts
from lmerpy.numerics.covariances import scoring_step
from lmerpy.numerics.linear import LinearProblem, LinearSolution, Responses
from lmerpy.numerics.newton import Control, Evaluation, Optimum, minimise
from lmerpy.numerics.optima import Search, Start, best_optima
from lmerpy.numerics.scan import can_scan, other_dips, scan
from lmerpy.numerics.solver import control_for

_MOST_SCORING_STEPS = 30


class LinearLandscape:
    """The profiled deviance. `members` say which of the responses each row of parameters belongs to."""

    def __init__(self, problem: LinearProblem, responses: Responses, reml: bool, control: Control) -> None:
        self.problem = problem
        self.responses = responses
        self.reml = reml
        self.control = control_for(problem.basis.Z, control)
        self.batch_size = problem.batch_size

    def solution(self, members: Ints, params: Floats) -> LinearSolution:
        return LinearSolution(self.problem, self.responses[members], params, self.reml)

    def moment_start(self) -> Floats:
        """Starting parameters (B, P), by scoring steps that treat all groups of a factor as alike.

        For one balanced factor a step gives the analysis-of-variance estimate, from any point.
        """
        covariances = self.problem.basis.covariances
        pattern = self.problem.basis.pattern
        params = np.tile(covariances.neutral(), (len(self.responses), 1))
        if not pattern.q:
            return params
        best = params.copy()
        best_value = np.full(len(params), np.inf)
        active = np.arange(len(params))
        for _ in range(_MOST_SCORING_STEPS):
            solution = self.solution(active, params)
            better = solution.value < best_value[active]
            best[active[better]] = params[better]
            best_value[active[better]] = solution.value[better]

            changes = scoring_step(pattern, solution.cholesky.determinant_gradients, solution.matrix_gradients)
            proposed = []
            far = np.zeros(len(params), dtype=bool)
            for matrix, change in zip(covariances.matrices(params), changes, strict=True):
                proposed.append(matrix + np.where(better[:, None, None], change, 0))
                far |= np.einsum("bii->b", change - matrix) > 0  # the total variance would more than double
            params = covariances.inside(proposed, self.problem.resolutions)
            arrived = better & ~far
            best[active[arrived]] = params[arrived]
            going = better & far
            active = active[going]
            params = params[going]
            if not len(active):
                break
        return best

    def descend(self, start: Start) -> Optimum:
        def deviance(params: Floats, rows: Ints) -> Evaluation:
            return self.solution(start.members[rows], params).evaluation()

        restarts = self.problem.basis.covariances.restarts
        return minimise(deviance, self.problem.space, start.params, self.control, restarts)

    def search(self, params: Floats) -> Search[LinearSolution]:
        """The best optimum of every response, from starts (B, P)."""
        members = np.arange(len(params))
        nearest = self.descend(Start(members, params))
        return best_optima(self, nearest, self.solution(members, nearest.params))

    def other_starts(self, members: Ints, solution: LinearSolution) -> Iterator[Start]:
        problem = self.problem
        if can_scan(problem):
            rows, variances = other_dips(*scan(problem, solution.responses, self.reml), solution.params[:, 0])
            yield Start(members[rows], variances[:, None])
            return
        responses = solution.responses
        model = WorkingModel(
            problem.basis, problem.resolutions, solution.cholesky, responses.gram, responses.by_effects
        )
        yield from conflict_starts(model, Start(members, solution.params), solution.column_alpha, solution.remainder)
