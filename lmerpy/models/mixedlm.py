"""statsmodels' MixedLM on lmerpy's likelihood. `MixedLM.fit` runs the optimisation of a linear fit.

MixedLM's own likelihood loops over groups, takes no weights and cannot hold correlated crossed
terms, so the subclass supplies `loglike`, `score` and `hessian` from the blocked Cholesky factor.
Unstructured terms are the diagonal blocks of `cov_re`, and all other variances are `vcomp`.
In statsmodels' "packed" parameters, the lower triangle of `cov_re` comes first and then `vcomp`.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.charts import lower_triangle, packed_places
from lmerpy.numerics.linear import LinearSolution
from lmerpy.numerics.linear_search import LinearLandscape
from lmerpy.numerics.newton import Evaluation, minimise
from lmerpy.numerics.optima import Search, best_optima
from lmerpy.numerics.structures import Unstructured
from lmerpy.warning_filters import temporary_filters

with temporary_filters():  # on import, statsmodels adds warning filters
    from statsmodels.base.model import LikelihoodModel
    from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

_METHOD = "damped_newton"


class _WithDampedNewton(LikelihoodModel):
    """Offers statsmodels one more optimiser. `MixedLM.fit` passes no such option on, so it is added here."""

    def fit(self, **options: Any) -> Any:
        return super().fit(extra_fit_funcs={_METHOD: self._optimise}, warn_convergence=False, **options)


class BlockedMixedLM(MixedLM, _WithDampedNewton):
    """`landscape` holds one response. Only `optimised` is meant to be called; the rest serves `MixedLM.fit`."""

    def __init__(self, landscape: LinearLandscape) -> None:
        # MixedLM.__init__ would split the rows by group; the likelihood needs only cross-products.
        self.landscape = landscape
        problem = landscape.problem
        self.problem = problem
        self.nobs = self.n_totobs = problem.basis.n
        self.endog = np.empty((self.nobs, 0))
        self.exog = problem.XtX if problem.basis.p else np.zeros((1, 1))  # read only for its rank
        self.data = None
        self.k_constant = 0
        self.use_sqrt = False
        self.k_fe = problem.basis.p
        structures = [block.structure for block in problem.basis.covariances.blocks]
        self.k_re = sum(structure.width for structure in structures if isinstance(structure, Unstructured))
        self.k_re2 = self.k_re * (self.k_re + 1) // 2
        self.k_vc = 0
        row = 0  # of cov_re, where the next unstructured term begins
        places = []
        for structure in structures:
            if isinstance(structure, Unstructured):
                places.append(packed_places(self.k_re)[row:, row:][lower_triangle(structure.width)])
                row += structure.width
            else:
                places.append(self.k_re2 + self.k_vc + np.arange(structure.size))
                self.k_vc += structure.size
        self.places: Ints = np.concatenate(places)  # of lmerpy's parameters among statsmodels'
        self._latest: LinearSolution | None = None

    def packed(self, params: Floats) -> Floats:
        """lmerpy's parameters (P,) in statsmodels' places, with zeros between the blocks of `cov_re`."""
        packed = np.zeros(self.k_re2 + self.k_vc)
        packed[self.places] = params
        return packed

    def solution(self, packed: Floats) -> LinearSolution:
        """Kept until the parameters change, so that `loglike`, `score` and `hessian` share one factorisation."""
        params = packed[None, self.places]
        if self._latest is None or (params != self._latest.params).any():
            self._latest = None  # free one factor before making the next
            self._latest = LinearSolution(self.problem, self.landscape.responses, params, self.reml)
        return self._latest

    def loglike(self, params: Floats, profile_fe: bool = True) -> float:
        return -self.solution(params).value[0] / 2

    def score(self, params: Floats, profile_fe: bool = True) -> Floats:
        return self.packed(-self.solution(params).gradient[0] / 2)

    def hessian(self, params: Floats | MixedLMParams) -> Any:
        """Minus the average information. For the estimates, it also covers the fixed effects, as in MixedLM."""
        if not isinstance(params, MixedLMParams):
            self.information_matrix = np.zeros((len(params), len(params)))
            self.information_matrix[self.places[:, None], self.places] = self.solution(params).information[0] / 2
            return -self.information_matrix
        information = np.eye(self.k_fe + len(self.information_matrix))  # MixedLM inverts it, structural zeros and all
        information[self.k_fe :, self.k_fe :] += self.information_matrix
        return -information, False

    def _at(self, cov_re: Floats, vcomp: Floats) -> LinearSolution:
        return self.solution(np.concatenate([cov_re[lower_triangle(self.k_re)], vcomp]))

    def get_fe_params(self, cov_re: Floats, vcomp: Floats, tol: float = 1e-10) -> tuple[Floats, bool]:
        return self._at(cov_re, vcomp).coefficients[0], False

    def get_scale(self, fe_params: Floats, cov_re: Floats, vcomp: Floats) -> float:
        """NaN, on purpose: sigma is read from `LinearSolution`.

        Given a number, `MixedLM.fit` would warn of any variance below 0.01, in whatever unit.
        """
        return np.nan

    def _optimise(self, loss: Any, score: Any, start: Floats, *_: Any, hess: Any, **__: Any) -> tuple[Floats, Any]:
        """statsmodels' protocol for an optimiser. Its functions give minus the log-likelihood per row."""

        def deviance(params: Floats, members: Ints) -> Evaluation:
            packed = self.packed(params[0])
            places = self.places
            to_deviance = 2 * self.nobs
            value = to_deviance * loss(packed)
            gradient = to_deviance * score(packed)[places]
            information = to_deviance * hess(packed)[places[:, None], places]
            return Evaluation(np.array([value]), gradient[None], information[None])

        restarts = self.problem.basis.covariances.restarts
        nearest = minimise(deviance, self.problem.space, start[None, self.places], self.landscape.control, restarts)
        self.search = best_optima(self.landscape, nearest, self.solution(self.packed(nearest.params[0])))
        self._latest = self.search.solution
        optimum = self.search.optimum
        # The verdict is in `search`. Told of a failure, MixedLM would add warnings of its own, which could be
        # silenced only for all threads at once.
        return self.packed(optimum.params[0]), {"converged": True, "iterations": optimum.steps}

    def optimised(self, start: Floats) -> Search[LinearSolution]:
        """The best optimum, from a start (1, P)."""
        results = self.fit(start_params=self.packed(start[0]), reml=self.landscape.reml, method=_METHOD)
        return replace(self.search, solution=self._at(results.params_object.cov_re, results.params_object.vcomp))
