"""A linear fit as statsmodels' `MixedLMResults`, on the user's scale.

`cov_re` is block diagonal, with one block for each term. The stock class would invert it and loop
over groups, so the quantities that need either are read from lmerpy's solution.
"""

import copy
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.regression.mixed_linear_model import MixedLMParams, MixedLMResults
from statsmodels.stats.contrast import MultiCompResult, WaldTestResults, t_test_multi

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.design.values import Factor
from lmerpy.errors import ArgumentError, LimitError, suggestion
from lmerpy.inference.predict import predict
from lmerpy.models import accessors, effects, predictions
from lmerpy.models.linear import LinearFit
from lmerpy.numerics.charts import lower_triangle
from lmerpy.report.mixedlm_model import FittedModel, unavailable


class Results(MixedLMResults):
    profile_re = bootstrap = get_nlfun = unavailable("lmerpy.confint() or lmerpy.bootMer() on the fit")
    bsejac = bsejhj = covjac = covjhj = hessv = score_obsv = property(unavailable("cov_params()"))
    hist = cov_pen = freepat = None

    def __init__(self, fit: LinearFit) -> None:
        width = sum(len(term.columns) for term in fit.design.terms)
        if width > limits.STATSMODELS_EFFECTS:
            raise LimitError(
                f"fit.statsmodels holds at most {limits.STATSMODELS_EFFECTS} kinds of random effect, not {width}. "
                "Use VarCorr() and ranef()."
            )
        model = FittedModel(fit, type(self))
        scale = float(fit.estimates.sigma[0]) ** 2
        names = model.data.param_names
        cov_re = block_diag(*(covariance[0] for covariance in fit.estimates.covariances))
        jacobian = _entries_by_parameters(fit)
        covariance = block_diag(fit.beta_root @ fit.beta_root.T, jacobian @ fit.parameter_covariance @ jacobian.T)
        self.params_object = MixedLMParams.from_components(fit.beta.copy(), cov_re / scale)
        params = pd.Series(self.params_object.get_packed(use_sqrt=False, has_fe=True), names)
        super().__init__(model, params, pd.DataFrame(covariance / scale, names, names))
        self.source = fit
        self.jacobian = jacobian
        self.scale = scale
        self.fe_params = accessors.fixef(fit)
        self.cov_re = pd.DataFrame(cov_re, model.data.exog_re_names, model.data.exog_re_names)
        self.cov_re_unscaled = self.cov_re / scale
        self.vcomp = np.zeros(0)
        self.k_fe = model.k_fe
        self.k_re = model.k_re
        self.k_re2 = model.k_re2
        self.k_vc = model.k_vc
        self.use_sqrt = model.use_sqrt
        self.reml = fit.reml
        self.method = "REML" if fit.reml else "ML"
        self.converged = bool(fit.estimates.converged[0])

    @cached_property
    def df_modelwc(self) -> int:
        """The number of parameters beside the scale. Entries of `cov_re` that its structure settles do not count."""
        return self.k_fe + self.jacobian.shape[1]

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
        solution = self.source.solution
        relative = self.params.iloc[self.k_fe :]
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
            for name, by_level in values.items()
            for level, value in zip(groupings[name].levels, by_level, strict=True)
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
        for name in ("params", "cov_re", "normalized_cov_params"):
            setattr(plain, name, getattr(self, name).to_numpy())
        return plain

    def cov_params(
        self, r_matrix: Any = None, column: Any = None, scale: Any = None, cov_p: Any = None, other: Any = None
    ) -> Any:
        """The whole matrix has labels, and a part or a product of it has none."""
        if cov_p is None:
            cov_p = self.normalized_cov_params * (self.scale if scale is None else scale)
        if r_matrix is not None or column is not None:
            cov_p = np.asarray(cov_p)
        return super().cov_params(r_matrix, column, None, cov_p, other)

    def t_test(self, r_matrix: Any, use_t: bool | None = None) -> Any:
        if isinstance(r_matrix, str):
            return LikelihoodModelResults.t_test(self._unlabelled(), r_matrix, use_t=use_t)
        return MixedLMResults.t_test(self._unlabelled(), np.atleast_2d(r_matrix), use_t)

    def wald_test(self, *args: Any, **kwargs: Any) -> Any:
        return MixedLMResults.wald_test(self._unlabelled(), *args, **kwargs)

    def _term_rows(self) -> dict[str, Floats]:
        """For each fixed term, the rows of the identity matrix that pick its coefficients from `params`."""
        layout = self.source.design.fixed
        if self.k_fe < len(layout.names):
            raise ArgumentError(
                "The model has dropped aliased columns, so its coefficients do not stand for whole terms. "
                "Use lmerpy.anova() or lmerpy.emmeans()."
            )
        identity = np.eye(self.k_fe, len(self.params))
        labels = dict(enumerate(["(Intercept)", *layout.terms.labels], start=-1))
        return {labels[term]: identity[layout.term_of_column == term] for term in np.unique(layout.term_of_column)}

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> WaldTestResults:
        """A Wald test of each term's coefficients together. The stock method finds terms only through patsy."""
        terms = self._term_rows()
        tests = [(name, rows) for name, rows in terms.items() if not (skip_single and len(rows) == 1)]
        for part in combine_terms or ():
            matching = [rows for name, rows in terms.items() if part in name]
            if not matching:
                raise ArgumentError(f"combine_terms names {part!r}, which is in no term. {suggestion(part, terms)}")
            tests.append((part, np.vstack(matching)))
        tests += extra_constraints or ()
        table = []
        for _, rows in tests:
            test = self.wald_test(rows, scalar=scalar)
            degrees = [int(test.df_num), test.df_denom] if self.use_t else [int(test.df_denom)]
            table.append([test.statistic, test.pvalue, *degrees])
        columns = ["statistic", "pvalue", "df_constraint", *(["df_denom"] if self.use_t else [])]
        frame = pd.DataFrame(table, [name for name, _ in tests], columns)
        return WaldTestResults(None, "F" if self.use_t else "chi2", None, table=frame)

    def t_test_pairwise(
        self, term_name: str, method: Any = "hs", alpha: float = 0.05, factor_labels: Sequence[str] | None = None
    ) -> MultiCompResult:
        """The differences between a factor's levels, where the columns of any interaction are zero."""
        design = self.source.design
        main_effects = {term[0].variable: term[0] for term in design.fixed.coded if len(term) == 1}
        factors = {
            name: value for name, value in design.values.items() if name in main_effects and isinstance(value, Factor)
        }
        if term_name not in factors:
            raise ArgumentError(f"{term_name!r} is not the main effect of a factor. {suggestion(term_name, factors)}")
        count = len(factors[term_name].levels)
        labels = factors[term_name].labels if factor_labels is None else factor_labels
        if len(labels) != count:
            raise ArgumentError(f"factor_labels must have a label for each of the {count} levels.")
        contrast = main_effects[term_name].contrast
        coding = np.eye(count) if contrast is None else contrast.matrix
        pairs = list(combinations(range(count), 2))
        differences = np.array([coding[j] - coding[i] for i, j in pairs])
        contrasts = differences @ self._term_rows()[term_name][:, : self.k_fe]
        names = [f"{labels[j]}-{labels[i]}" for i, j in pairs]
        frame = t_test_multi(self, contrasts, method, alpha, contrast_names=names)
        return MultiCompResult(
            result_frame=frame, contrasts=contrasts, term=term_name, contrast_labels=names, term_encoding_matrix=coding
        )

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """The population-level prediction, for a table or for rows of the model matrix."""
        if exog is None or (transform and not isinstance(exog, np.ndarray | list)):
            return predict(self.source, exog, re_form="~0")
        prediction = np.atleast_2d(exog) @ self.source.beta
        return pd.Series(prediction, exog.index) if isinstance(exog, pd.DataFrame) else prediction

    def remove_data(self) -> NoReturn:
        raise ArgumentError("These results read their numbers from the fit, data and all. Use lmerpy.save().")

    def summary(self, *args: Any, **kwargs: Any) -> Any:
        """Without the entries of `cov_re` that are zero by its structure."""
        summary = MixedLMResults.summary(self._unlabelled(), *args, **kwargs)
        is_shown = np.concatenate([np.ones(self.k_fe, dtype=bool), self.jacobian.any(axis=1)])
        summary.tables[1] = summary.tables[1].loc[is_shown]
        return summary


def _entries_by_parameters(fit: LinearFit) -> Floats:
    """(entries of cov_re, P): the derivatives of the packed relative covariance."""
    basis = fit.basis
    directions = basis.covariances.directions(fit.estimates.params)
    terms = [
        whitening @ directions[block.factor][0][:, block.rows, block.rows] @ whitening.T
        for block, whitening in zip(basis.covariances.blocks, basis.whitenings, strict=True)
    ]
    whole = np.array([block_diag(*blocks) for blocks in zip(*terms, strict=True)])
    return whole[:, *lower_triangle(whole.shape[1])].T
