"""A linear fit as statsmodels' `MixedLMResults`, on the user's scale.

`cov_re` is block diagonal, with one block for each term. The stock class would invert it and loop
over groups, so the quantities that need either are read from lmerpy's solution.
"""

import copy
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from statsmodels.base.model import LikelihoodModel, LikelihoodModelResults
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, MixedLMResults, VCSpec

from lmerpy import limits
from lmerpy.arrays import Floats, places_by_code
from lmerpy.errors import ArgumentError, LimitError
from lmerpy.inference.predict import predict
from lmerpy.models import accessors, effects, predictions
from lmerpy.models.linear import LinearFit
from lmerpy.numerics.charts import lower_triangle
from lmerpy.numerics.linear import LinearSolution


def _unavailable(instead: str) -> Any:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentError(f"This method needs MixedLM's own per-group likelihood. Use {instead}.")

    return refuse


class FittedModel(MixedLM):
    """The model behind the results. It evaluates its likelihood and predicts; `fit` gives the results again."""

    score = hessian = fit_regularized = get_distribution = _unavailable("loglike(), or lmerpy.simulate()")

    def __init__(self, fit: LinearFit) -> None:
        design = fit.design
        assert design.formula.response is not None
        exog = pd.DataFrame(design.columns[fit.basis.kept].T, design.index, fit.names)
        endog = pd.Series(fit.y.copy(), design.index, name=design.formula.response.text)
        LikelihoodModel.__init__(self, endog, exog if fit.names else None)
        self.source, self.reml, self.use_sqrt, self.exog = fit, fit.reml, False, exog.to_numpy()
        self.exog_vc, self.k_vc, self.k_fe = VCSpec([], [], []), 0, len(fit.names)
        first = design.terms[0].grouping
        self.groups, self.group_labels = first.levels.to_numpy()[first.codes], first.levels.tolist()
        self.n_groups, self.nobs, self.n_totobs = first.size, design.n, design.n
        self.exog_re = np.vstack([term.columns for term in design.terms]).T
        several = len(design.groupings) > 1
        names = [f"{t.grouping.name} {name}" if several else name for t in design.terms for name in t.names]
        self.k_re, self.k_re2 = len(names), len(names) * (len(names) + 1) // 2
        self.data.exog_re_names = names
        self.data.exog_re_names_full = [
            f"{names[i]} Var" if i == j else f"{names[j]} x {names[i]} Cov"
            for i, j in zip(*lower_triangle(self.k_re), strict=True)
        ]
        self.data.param_names = self.data.cov_names = [*fit.names, *self.data.exog_re_names_full]

    @cached_property
    def endog_li(self) -> list[Floats]:
        codes = self.source.design.terms[0].grouping.codes
        return [self.endog[rows] for rows in places_by_code(codes)]

    def loglike(self, params: Any, profile_fe: bool = True) -> float:
        """The log-likelihood, profiled over the scale and fixed effects, at a relative `cov_re`."""
        if not isinstance(params, MixedLMParams):
            params = MixedLMParams.from_packed(np.asarray(params)[-self.k_re2 :], self.k_fe, self.k_re, False, False)
        fit, ends = self.source, np.cumsum([len(term.columns) for term in self.source.design.terms])
        blocks = [params.cov_re[None, start:end, start:end] for start, end in zip([0, *ends], ends, strict=False)]
        solution = LinearSolution(fit.problem, fit.solution.responses, fit.basis.params_from(blocks), fit.reml)
        return -solution.criterion[0] / 2

    def fit(self, *args: Any, **kwargs: Any) -> "Results":
        if args or kwargs:
            raise ArgumentError("This model is already fitted. Change it with lmerpy.update().")
        return Results(self.source)


class Results(MixedLMResults):
    profile_re = bootstrap = _unavailable("lmerpy.confint() on the fit")

    def __init__(self, fit: LinearFit) -> None:
        width = sum(len(term.columns) for term in fit.design.terms)
        if width > limits.STATSMODELS_EFFECTS:
            raise LimitError(
                f"fit.statsmodels holds at most {limits.STATSMODELS_EFFECTS} kinds of random effect, not {width}. "
                "Use VarCorr() and ranef()."
            )
        model, scale = FittedModel(fit), float(fit.estimates.sigma[0]) ** 2
        names, effect_names = model.data.param_names, model.data.exog_re_names
        cov_re = block_diag(*(each[0] for each in fit.estimates.covariances))
        self.params_object = MixedLMParams.from_components(fit.beta.copy(), cov_re / scale)
        self.jacobian = jacobian = _entries_by_parameters(fit)
        covariance = block_diag(fit.beta_root @ fit.beta_root.T, jacobian @ fit.parameter_covariance @ jacobian.T)
        params = pd.Series(self.params_object.get_packed(use_sqrt=False, has_fe=True), names)
        super().__init__(model, params, pd.DataFrame(covariance, names, names))
        self.source, self.scale, self.cov_params_default = fit, scale, self.normalized_cov_params
        self.structural_zeros = [
            name for name, row in zip(model.data.exog_re_names_full, jacobian, strict=True) if not row.any()
        ]
        self.fe_params, self.vcomp = accessors.fixef(fit), np.zeros(0)
        self.cov_re = pd.DataFrame(cov_re, effect_names, effect_names)
        self.cov_re_unscaled = self.cov_re / scale
        self.k_fe, self.k_re, self.k_re2, self.k_vc = model.k_fe, model.k_re, model.k_re2, 0
        self.reml, self.method = fit.reml, "REML" if fit.reml else "ML"
        self.converged, self.use_sqrt = bool(fit.estimates.converged[0]), False
        self.hist = self.cov_pen = self.freepat = None

    @cached_property
    def llf(self) -> float:
        return float(accessors.logLik(self.source))

    @cached_property
    def aic(self) -> float:
        return float(accessors.AIC(self.source))

    @cached_property
    def bic(self) -> float:
        return float(accessors.BIC(self.source))

    def _by_parameter(self, values: Any) -> pd.Series:
        return pd.Series(np.asarray(values), self.params.index)

    @cached_property
    def bse(self) -> pd.Series:
        """NaN for entries that are structurally zero or at a boundary."""
        errors = np.sqrt(np.diag(self.cov_params()))
        return self._by_parameter(np.where(errors > 0, errors, np.nan))

    @cached_property
    def bse_fe(self) -> pd.Series:
        return self.bse.iloc[: self.k_fe]

    @cached_property
    def bse_re(self) -> pd.Series:
        """The standard errors of the entries of `cov_re`, by the delta method, with sigma's uncertainty."""
        solution, relative = self.source.solution, self.params.iloc[self.k_fe :]
        slopes = self.jacobian + np.outer(relative, solution.log_rss_gradient[0])
        variances = np.vecdot(slopes @ self.source.parameter_covariance, slopes) + 2 * relative**2 / solution.dof
        return self.scale * np.sqrt(variances.where(variances > 0))

    @cached_property
    def pvalues(self) -> pd.Series:
        return self._by_parameter(super().pvalues)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        return pd.DataFrame(np.asarray(super().conf_int(alpha)), self.params.index)

    @cached_property
    def fittedvalues(self) -> pd.Series:
        return predictions.fitted(self.source)

    @cached_property
    def resid(self) -> pd.Series:
        return predictions.residuals(self.source)

    def _by_group(self, values: dict[str, Any]) -> dict[Any, Any]:
        """Keyed by level for one grouping, as in statsmodels, and by (grouping, level) for several."""
        groupings = self.source.design.groupings
        return {
            level if len(groupings) == 1 else (name, level): value
            for name, each in values.items()
            for level, value in zip(groupings[name].levels, each, strict=True)
        }

    @cached_property
    def random_effects(self) -> dict[Any, pd.Series]:
        modes = effects.ranef(self.source)
        return self._by_group({name: [row for _, row in frame.iterrows()] for name, frame in modes.items()})

    @cached_property
    def random_effects_cov(self) -> dict[Any, pd.DataFrame]:
        modes = effects.ranef(self.source)
        return self._by_group(
            {
                name: [pd.DataFrame(block, frame.columns, frame.columns) for block in modes.condVar(name)]
                for name, frame in modes.items()
            }
        )

    def _unlabelled(self) -> "Results":
        """The stock methods index by position, and scale the covariances' errors by sigma alone."""
        plain = copy.copy(self)
        plain.bse = np.concatenate([self.bse_fe, self.bse_re / np.sqrt(self.scale)])
        for name in ("params", "cov_re", "cov_params_default"):
            setattr(plain, name, getattr(self, name).to_numpy())
        return plain

    def t_test(self, r_matrix: Any, use_t: bool | None = None) -> Any:
        if isinstance(r_matrix, str):
            return LikelihoodModelResults.t_test(self._unlabelled(), r_matrix, use_t=use_t)
        return MixedLMResults.t_test(self._unlabelled(), np.atleast_2d(r_matrix), use_t)

    def wald_test(self, *args: Any, **kwargs: Any) -> Any:
        return MixedLMResults.wald_test(self._unlabelled(), *args, **kwargs)

    def predict(self, exog: Any = None) -> Any:
        """The population-level prediction, for a data frame or for rows of the model matrix."""
        if isinstance(exog, np.ndarray):
            return exog @ self.source.beta
        return predict(self.source, exog, re_form="~0")

    def summary(self, *args: Any, **kwargs: Any) -> Any:
        summary = MixedLMResults.summary(self._unlabelled(), *args, **kwargs)
        summary.tables[1] = summary.tables[1].drop(self.structural_zeros, errors="ignore")
        return summary


def _entries_by_parameters(fit: LinearFit) -> Floats:
    """(entries of cov_re, P): the derivatives of the packed relative covariance."""
    basis, params = fit.basis, fit.estimates.params
    directions = basis.covariances.directions(params)
    terms = [
        whitening @ directions[block.factor][0][:, block.rows, block.rows] @ whitening.T
        for block, whitening in zip(basis.covariances.blocks, basis.whitenings, strict=True)
    ]
    whole = np.array([block_diag(*blocks) for blocks in zip(*terms, strict=True)])
    return whole[:, *lower_triangle(whole.shape[1])].T
