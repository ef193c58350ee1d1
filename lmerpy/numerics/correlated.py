"""The profiled deviance of a linear model whose residuals have a covariance R, so that V = R + Z Sigma Z'.

It is that of `linear.py` with cross-products under Q, the inverse of R, which are made anew for each value of R.
`params` are those of Sigma and then those of R. With e = r - Zb for a column r, V^-1 r = Qe, and the derivatives
in R's parameters are

    d(r'V^-1 r) = e' dQ e        d log|V| = d log|R| + tr(ZCZ' dQ)
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints, inner
from lmerpy.numerics.blocks import BlockCovariance, Blocks
from lmerpy.numerics.chains import Chains
from lmerpy.numerics.charts import Line, Space
from lmerpy.numerics.covariances import outer_sums
from lmerpy.numerics.linear import LinearProblem, LinearSolution, Responses, to_residual_columns
from lmerpy.numerics.linear_search import LinearLandscape
from lmerpy.numerics.newton import PATIENCE, Control, Evaluation, Optimum, descend, minimise
from lmerpy.numerics.optima import Search, Start
from lmerpy.numerics.paired_z import PairedCholesky, PairedZ
from lmerpy.numerics.residual_covariance import ResidualLayout, ResidualRows
from lmerpy.numerics.stretches import Stretches

_FEW_ROWS = 5000  # with so few, a strong correlation and a group effect can each make an optimum
_MOST_FOR_DIFFERENCES = 12  # parameters
_LONG_SERIES = 4  # rows for each entry of a stretch's matrix; a shorter series is cheaper as one block


@dataclass(frozen=True, eq=False)
class RowResponses(Responses):
    rows: Floats  # (B, n): the responses themselves, reduced as their cross-products are, in the design's order

    def __getitem__(self, members: Ints | slice) -> "RowResponses":
        return RowResponses(**{name: part[members] for name, part in vars(self).items()})


def layout_for(rows: ResidualRows) -> ResidualLayout:
    if rows.correlation.is_markov and len(rows.coordinates) == 1:
        return Chains(rows)
    memory = rows.correlation.memory
    if memory and np.bincount(rows.groups).max() > _LONG_SERIES * (memory + 1) ** 2:
        return Stretches(rows)
    return Blocks(rows)


class CorrelatedProblem(LinearProblem):
    """X and Z have their rows in the order of `layout`."""

    def __init__(self, independent: LinearProblem, layout: ResidualLayout, inflates_errors: bool = False) -> None:
        """inflates_errors: whether the standard errors of a fit by maximum likelihood allow for its p coefficients."""
        basis = independent.basis
        super().__init__(basis)
        self.independent = independent
        self.layout = layout
        self.inflates_errors = inflates_errors
        rows = layout.rows
        self.space = Space([*self.space.regions, *rows.correlation.regions, Line(len(rows.U))])
        self.of_R = slice(basis.covariances.size, self.space.size)  # among the parameters
        self.X = basis.X.take(layout.order, axis=1)
        no_rows = np.zeros(0, dtype=np.intp)
        self.paired = PairedZ(basis.Z, layout.order, layout.pairs if basis.pattern.q else (no_rows, no_rows))
        self.Z = self.paired.Z
        by_rows = 3 * basis.n * (basis.p + 1 + self.space.size)
        by_pairs = 3 * (len(self.paired.pairs[0]) + self.paired.pattern.numbers)
        self.batch_size = basis.batch_size(by_rows + by_pairs + layout.numbers)

    @cached_property
    def in_blocks(self) -> "CorrelatedProblem":
        """The same problem, with a dense matrix for each group."""
        return (
            self if isinstance(self.layout, Blocks) else CorrelatedProblem(self.independent, Blocks(self.layout.rows))
        )

    def responses(self, y: Floats) -> RowResponses:
        reduced = super().responses(y)
        residuals = self.basis.weighted(y) - reduced.least_squares @ self.basis.X
        return RowResponses(**vars(reduced), rows=residuals / np.where(reduced.scale > 0, reduced.scale, 1)[:, None])


class CorrelatedSolution(LinearSolution):
    """Generalised least squares at parameters (B, P). Vectors over the rows are in the order of the problem's."""

    problem: CorrelatedProblem
    responses: RowResponses
    cholesky: PairedCholesky  # type: ignore[assignment]

    def _cross_products(self) -> tuple[PairedCholesky, Floats, Floats]:  # type: ignore[override]
        problem = self.problem
        basis = self.basis
        batch = len(self.params)
        self.R = problem.layout.at(self.params[:, problem.of_R])
        self.columns = np.empty((batch, basis.p + 1, basis.n))  # [X y]
        self.columns[:, :-1] = problem.X
        self.columns[:, -1] = self.responses.rows.take(problem.layout.order, axis=1)
        weighted = self.R.solve(self.columns)
        ZtZ = problem.paired.crossproduct(self.R.entries) if basis.pattern.q else np.zeros((batch, 0))
        matrices = basis.covariances.matrices(self.params)
        cholesky = PairedCholesky(problem.paired, ZtZ, matrices, self.R.log_determinant)
        return cholesky, inner(self.columns, weighted), problem.Z.transposed(weighted)

    def _less_effects(self, vectors: Floats, effects: Floats) -> Floats:
        """vectors (B, c, n) less Z times effects (B, c, q)."""
        if not effects.size:
            return vectors
        return vectors - self.problem.Z.times(effects.reshape(-1, effects.shape[2])).reshape(vectors.shape)

    def solve(self, vectors: Floats) -> Floats:
        """V^-1 times vectors (B, c, n)."""
        weighted = self.R.solve(vectors)
        if not self.basis.pattern.q:
            return weighted
        effects, _ = self.cholesky.solve(self.problem.Z.transposed(weighted))
        return self.R.solve(self._less_effects(vectors, effects))

    def residuals_of(self, combinations: Floats) -> Floats:
        """(B, c, n): e, for combinations (B, c, p + 1) of [X y]."""
        return self._less_effects(combinations @ self.columns, combinations @ self.column_effects)

    @cached_property
    def e(self) -> Floats:
        """(B, p + 1, n): for the whitened X and residual."""
        return self.residuals_of(self.whitener)

    @cached_property
    def solved(self) -> Floats:
        """(B, p + 1, n): V^-1 times the whitened X and residual."""
        return self.R.solve(self.e)

    def variates(self, vector: Floats) -> Floats:
        """(B, P, n): each derivative of V times one vector (B, n)."""
        by_R = self.R.directions_times(vector)
        basis = self.basis
        if not basis.pattern.q:
            return by_R
        Z = self.problem.Z
        effects = basis.covariances.along_directions(self.params, basis.pattern, Z.transposed(vector[:, None])[:, 0])
        by_Sigma = Z.times(effects.reshape(-1, basis.pattern.q)).reshape(len(vector), -1, basis.n)
        return np.concatenate([by_Sigma, by_R], axis=1)

    @property
    def forms(self) -> Floats:
        """(B, c, n): the vectors whose forms e'Qe change as `value` does, apart from log|V|."""
        residual = np.sqrt(self.dof) * self.e[:, -1:]
        return np.concatenate([self.e[:, :-1], residual], axis=1) if self.reml else residual

    def gradient_in_R(self, vectors: Floats) -> Floats:
        """Of log|V| plus the forms r'V^-1 r whose e are `vectors` (B, c, n)."""
        return self.R.determinant_gradient + self.R.form_gradient(vectors, self.cholesky.pair_forms())

    @cached_property
    def gradient(self) -> Floats:
        by_Sigma = self.basis.covariances.chain(self.params, self.matrix_gradients)
        return np.hstack([by_Sigma, self.gradient_in_R(self.forms)])

    @cached_property
    def _residual_variates(self) -> Floats:
        return self.variates(self.solved[:, -1])

    @cached_property
    def log_rss_gradient(self) -> Floats:
        return -np.matvec(self._residual_variates, self.solved[:, -1])

    @cached_property
    def information(self) -> Floats:
        if isinstance(self.R, BlockCovariance) and not self.basis.pattern.q:  # V is R
            products, explained = self.R.variate_products(self.solved[:, -1], self.solved)
        else:
            variates = self._residual_variates
            products = inner(variates, self.solve(variates))
            explained = inner(variates, self.solved)
        return self.dof * (products - explained @ explained.mT)

    @property
    def sigma(self) -> Floats:
        """(B,): the geometric mean of the residual SDs."""
        return self.responses.scale * np.sqrt(self.rss / self.dof)

    @property
    def coefficient_root(self) -> Floats:
        dof = self.basis.n - self.basis.p if self.problem.inflates_errors else self.dof
        return self.conditional_root * (self.sigma * np.sqrt(self.dof / dof))[:, None, None]

    def leverage(self) -> Floats:
        """(B, n): the diagonal of the matrix that turns the response into the fitted values."""
        leverage = np.sum(self.e[:, :-1] * self.solved[:, :-1], axis=1)
        forms = self.cholesky.pair_forms()
        if forms is not None:
            for rows in self.problem.paired.pairs:
                np.add.at(leverage.T, rows, (forms * self.R.entries).T / 2)
        return leverage

    def cooks_distances(self) -> Floats:
        """(B, n), with no random effects: how far leaving out a row would move the coefficients, if R stayed."""
        explained = np.sum(self.solved[:, :-1] ** 2, axis=1)
        return self.dof * (self.solved[:, -1] / (self.R.diagonal - explained)) ** 2 * explained / self.basis.p


def unprofiled(problem: CorrelatedProblem, response: RowResponses, params: Floats) -> Evaluation:
    """One response's deviance at `params` (B, P + p + 1): covariance parameters, coefficients and log(sigma^2)."""
    basis = problem.basis
    count = problem.space.size
    log_variance = params[:, -1]
    solution = CorrelatedSolution(problem, response, params[:, :count], reml=False)

    to_residual = to_residual_columns(params[:, count:-1], log_variance)
    gram = to_residual @ solution.remainder @ to_residual.mT
    value = solution.log_determinant + basis.n * log_variance + gram[:, -1, -1]

    e = solution.residuals_of(to_residual[:, -1:])
    alpha = to_residual[:, -1:] @ solution.column_alpha
    pairs = zip(solution.cholesky.determinant_gradients, outer_sums(basis.pattern, alpha, alpha), strict=True)
    by_Sigma = basis.covariances.chain(params, [trace - square for trace, square in pairs])
    gradient = np.hstack([by_Sigma, solution.gradient_in_R(e), -2 * gram[:, -1, :-1], basis.n - gram[:, -1, -1:]])

    variates = np.concatenate([solution.variates(solution.R.solve(e)[:, 0]), to_residual @ solution.columns], axis=1)
    information = inner(variates, solution.solve(variates))
    # A coefficient carries twice the information of a variance with the same column.
    with_beta = information[:, count:-1]
    information = information + with_beta.mT @ np.linalg.pinv(gram[:, :-1, :-1], hermitian=True) @ with_beta
    return Evaluation(value, gradient, information)


class CorrelatedLandscape(LinearLandscape):
    problem: CorrelatedProblem
    responses: RowResponses

    def __init__(self, problem: CorrelatedProblem, responses: Responses, reml: bool, control: Control) -> None:
        super().__init__(problem, responses, reml, control)
        self._untried: list[Start] = []

    def solution(self, members: Ints, params: Floats) -> CorrelatedSolution:
        return CorrelatedSolution(self.problem, self.responses[members], params, self.reml)

    def descend(self, start: Start) -> Optimum:
        """With many parameters a Hessian by differences is too dear, so a slow search begins again from where it is."""
        space = self.problem.space
        if space.size <= _MOST_FOR_DIFFERENCES:
            return super().descend(start)

        def deviance(params: Floats, rows: Ints) -> Evaluation:
            return self.solution(start.members[rows], params).evaluation()

        def restarts(params: Floats, converged: Bools) -> Iterator[tuple[Bools, Floats]]:
            return self.problem.basis.covariances.restarts(params, np.ones_like(converged))

        brief = replace(self.control, maxiter=min(self.control.maxiter, PATIENCE))
        optimum = minimise(deviance, space, start.params, brief, restarts)
        for _ in range(self.control.maxiter // PATIENCE - 1):
            going = np.flatnonzero(~optimum.converged)
            if not len(going):
                break
            again = descend(deviance, space, optimum.params[going], going, brief)
            optimum.params[going] = again.params
            optimum.converged[going] = again.converged
            for kept, new in zip(optimum.last, again.last, strict=True):
                kept[going] = new
        return optimum

    def start_at(self, of_Sigma: Floats, of_correlation: Floats) -> Floats:
        """(B, P): with equal SDs, and with Sigma near its parameters (B, ...) and clear of the boundary."""
        problem = self.problem
        covariances = problem.basis.covariances
        start = np.zeros((len(of_Sigma), problem.space.size))
        start[:, : covariances.size] = covariances.inside(covariances.matrices(of_Sigma), problem.resolutions)
        start[:, covariances.size : covariances.size + len(of_correlation)] = of_correlation
        return start

    def search_afresh(self, given: Floats | None = None) -> Search[LinearSolution]:
        """From the optima with independent residuals, and from any `given` parameters (B, ...) of Sigma."""
        basis = self.problem.basis
        correlation = self.problem.layout.rows.correlation
        usual, *others = correlation.starts
        everyone = np.arange(len(self.responses))
        of_Sigma = np.zeros((len(everyone), 0))
        if basis.pattern.q:
            independent = LinearLandscape(self.problem.independent, self.responses, self.reml, self.control)
            found = independent.search(independent.moment_start())
            of_Sigma = found.optimum.params
            if len(found.rivals.members):
                self._untried.append(Start(found.rivals.members, self.start_at(found.rivals.params, usual)))
        if given is not None:
            self._untried.append(Start(everyone, self.start_at(given, usual)))
        if correlation.has_many_optima or basis.n <= _FEW_ROWS:
            self._untried += [Start(everyone, self.start_at(0 * of_Sigma, other)) for other in others]
        if basis.pattern.q:
            return self.search(self.start_at(of_Sigma, usual))
        return self.search(self.problem.layout.moment_start(self.responses.rows))

    def other_starts(self, members: Ints, solution: LinearSolution) -> Iterator[Start]:
        while self._untried:
            yield self._untried.pop()
