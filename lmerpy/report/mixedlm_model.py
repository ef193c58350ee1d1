"""The model behind `fit.statsmodels`: a `MixedLM` with one block of `cov_re` for each term."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from statsmodels.base.model import LikelihoodModel
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, VCSpec

from lmerpy.arrays import Floats, Ints, places_by_code
from lmerpy.errors import ArgumentError
from lmerpy.models.linear import LinearFit
from lmerpy.numerics.charts import lower_triangle
from lmerpy.numerics.linear import LinearSolution

_ROUNDING = 1e-7  # of a covariance, relative to the product of the two SDs


class UnavailableError(ArgumentError, AttributeError):
    """Also an AttributeError, so that hasattr() and editors can pass over the attribute."""


def unavailable(instead: str) -> Any:
    """A method, or the getter of a property, that names what to use instead."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise UnavailableError(f"This needs MixedLM's own per-group likelihood. Use {instead}.")

    return refuse


class FittedModel(MixedLM):
    """It evaluates its likelihood and predicts. Its groups are those of the first term."""

    score = score_full = score_sqrt = hessian = information = unavailable("loglike()")
    get_fe_params = get_scale = unavailable("fe_params and scale of the results")
    fit_regularized = unavailable("lmerpy.stan_lmer() with priors")
    get_distribution = unavailable("lmerpy.simulate()")
    from_formula = staticmethod(MixedLM.from_formula)
    cov_pen = fe_pen = re_pen = None

    def __init__(self, fit: LinearFit, results_class: type) -> None:
        design = fit.design
        assert design.formula.response is not None
        exog = pd.DataFrame(design.columns[fit.basis.kept].T, design.index, fit.names)
        endog = pd.Series(fit.y.copy(), design.index, name=design.formula.response.text)
        LikelihoodModel.__init__(self, endog, exog if fit.names else None)
        self.source = fit
        self._results_class = results_class
        self.formula = f"{design.formula.response.text} ~ {design.fixed.terms.text}"
        self.reml = fit.reml
        self.use_sqrt = True
        self.exog = exog.to_numpy()
        self.exog_re = np.vstack([term.columns for term in design.terms]).T
        self.exog_vc = VCSpec([], [], [])
        self.nobs = self.n_totobs = design.n

        grouping = design.terms[0].grouping
        self.groups = grouping.levels.to_numpy()[grouping.codes]
        self.group_labels = grouping.levels.tolist()
        self.n_groups = grouping.size

        names = [
            f"{term.grouping.name} {name}" if len(design.groupings) > 1 else name
            for term in design.terms
            for name in term.names
        ]
        self.k_fe = len(fit.names)
        self.k_re = len(names)
        self.k_re2 = self.k_re * (self.k_re + 1) // 2
        self.k_vc = 0
        self.k_params = self.k_fe + self.k_re2
        self.data.exog_re_names = names
        self.data.exog_re_names_full = [
            f"{names[i]} Var" if i == j else f"{names[j]} x {names[i]} Cov"
            for i, j in zip(*lower_triangle(self.k_re), strict=True)
        ]
        self.data.param_names = self.data.cov_names = [*fit.names, *self.data.exog_re_names_full]

    @cached_property
    def row_indices(self) -> dict[Any, Ints]:
        rows = places_by_code(self.source.design.terms[0].grouping.codes)
        return dict(zip(self.group_labels, rows, strict=True))

    @cached_property
    def endog_li(self) -> list[Floats]:
        return self.group_list(self.endog)

    @cached_property
    def exog_li(self) -> list[Floats]:
        return self.group_list(self.exog)

    @cached_property
    def exog_re_li(self) -> list[Floats]:
        return self.group_list(self.exog_re)

    @cached_property
    def exog_re2_li(self) -> list[Floats]:
        return [Z.T @ Z for Z in self.exog_re_li]

    def predict(self, params: Any, exog: Any = None) -> Floats:
        """The fixed part. For the fitted rows it includes their offset."""
        offset = self.source.design.offset
        prediction = super().predict(params, exog)
        return prediction if exog is not None or offset is None else prediction + offset

    def loglike(self, params: Any, profile_fe: bool = True) -> float:
        """The log-likelihood, profiled over the scale and the fixed effects.

        params: `MixedLMParams` with a relative `cov_re`, or the lower triangle of its Cholesky factor.
        """
        if not profile_fe:
            raise ArgumentError("This likelihood is always profiled over the fixed effects. Leave profile_fe out.")
        if not isinstance(params, MixedLMParams):
            if np.shape(params) != (self.k_re2,):
                raise ArgumentError(
                    f"params must be a MixedLMParams, such as results.params_object, or the {self.k_re2} entries of "
                    "a Cholesky factor."
                )
            params = MixedLMParams.from_packed(np.asarray(params), self.k_fe, self.k_re, use_sqrt=True, has_fe=False)
        fit = self.source
        solution = LinearSolution(fit.problem, fit.solution.responses, self._parameters(params), fit.reml)
        return -solution.criterion[0] / 2

    def _parameters(self, params: MixedLMParams) -> Floats:
        """(1, P): lmerpy's parameters for a relative `cov_re`, which must have the model's structure."""
        refusal = ArgumentError(
            f"cov_re must be a covariance matrix of {self.k_re} effects, with a block for each term of the model and "
            "that term's structure, and vcomp must be empty. Start from results.params_object."
        )
        cov_re = np.asarray(params.cov_re)
        if cov_re.shape != (self.k_re, self.k_re) or np.size(params.vcomp):
            raise refusal
        basis = self.source.basis
        ends = np.cumsum([len(term.columns) for term in self.source.design.terms])
        blocks = [cov_re[None, start:end, start:end] for start, end in zip([0, *ends[:-1]], ends, strict=True)]
        parameters = basis.params_from(blocks)
        rebuilt = block_diag(*(root[0] @ root[0].T for root in basis.term_roots(parameters)))
        sds = np.sqrt(np.abs(np.diag(cov_re)) + np.finfo(float).eps * np.abs(cov_re).max())
        if not np.all(np.abs(rebuilt - cov_re) <= _ROUNDING * np.outer(sds, sds)):
            raise refusal
        return parameters

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        """The results again."""
        if args or kwargs:
            raise ArgumentError("This model is already fitted. Change it with lmerpy.update().")
        return self._results_class(self.source)
