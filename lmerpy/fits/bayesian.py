"""Draws from a posterior, with their methods."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lmerpy.bayes import (
    accessors,
    arviz_data,
    comparison,
    cross_validation,
    evidence,
    predictions,
    predictive_summaries,
    stan,
)
from lmerpy.bayes import hypothesis as hypothesis_module
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.metropolis import MetropolisDraws
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.boundary import public
from lmerpy.errors import FormulaError, LimitError
from lmerpy.fits.common import CommonMethods
from lmerpy.inference import (
    average_effects,
    collinearity,
    marginal_means,
    posterior_explained,
    psychometric,
    simulated_residuals,
    standardised,
)
from lmerpy.inference import johnson_neyman as johnson_neyman_module
from lmerpy.models import effects
from lmerpy.plots import coefficients as coefficient_plots
from lmerpy.plots import draws as draw_plots
from lmerpy.plots import effects as effect_plots
from lmerpy.plots import predictions as prediction_plots
from lmerpy.plots import predictive
from lmerpy.plots import results as result_plots
from lmerpy.report import augment as augment_module
from lmerpy.report import glance as glance_module
from lmerpy.report import posterior as posterior_report
from lmerpy.report import priors as prior_report
from lmerpy.report import tidy_draws
from lmerpy.storage import files
from lmerpy.views import ShownAsHtml


class DrawMethods(NamedDraws, ShownAsHtml):
    """The methods that need only named draws."""

    precis = posterior_report.precis
    posterior_interval = accessors.posterior_interval
    hpd_interval = accessors.hpd_interval
    hypothesis = hypothesis_module.hypothesis
    plot = draw_plots.plot_draws
    mcmc_trace = draw_plots.mcmc_trace
    mcmc_pairs = draw_plots.mcmc_pairs
    mcmc_intervals = draw_plots.mcmc_intervals
    mcmc_areas = draw_plots.mcmc_areas

    @cached_property
    @public
    def idata(self) -> Any:
        """The draws and the sampler's statistics as ArviZ holds them."""
        return arviz_data.inference_data(self)


@dataclass(frozen=True, eq=False, repr=False)
class StanFit(BayesFit, CommonMethods, DrawMethods):
    """From `stan_lmer`, `stan_glmer`, `stan_glmer_nb` or `stan_glm`, like rstanarm's `stanreg`.

    >>> hasattr(StanFit, "posterior_predict"), hasattr(StanFit, "anova")
    (True, False)
    """

    # Estimates
    summary = posterior_report.summary_of_draws
    fixef = accessors.fixef_of_posterior
    ranef = accessors.ranef_of_posterior
    VarCorr = accessors.variances_of_posterior
    sigma = accessors.sigma_of_posterior
    vcov = accessors.vcov_of_posterior
    coef = effects.coef
    standardize_parameters = standardised.standardize_parameters
    check_collinearity = collinearity.check_collinearity

    # Parts of the fit
    prior_summary = prior_report.prior_summary
    weights = accessors.weights_of_posterior
    model_matrix = accessors.model_matrix_of_posterior
    update = stan.update_posterior

    # Predict
    posterior_predict = predictions.posterior_predict
    posterior_epred = predictions.posterior_epred
    posterior_linpred = predictions.posterior_linpred
    log_lik = predictions.log_lik
    predictive_interval = predictive_summaries.predictive_interval
    bayes_R2 = predictions.bayes_R2
    loo_R2 = predictive_summaries.loo_R2
    fitted = predictions.fitted_of_posterior
    residuals = predictions.residuals_of_posterior

    # Marginal means and thresholds
    emmeans = marginal_means.emmeans
    emtrends = marginal_means.emtrends
    johnson_neyman = johnson_neyman_module.johnson_neyman
    avg_predictions = average_effects.avg_predictions
    avg_comparisons = average_effects.avg_comparisons
    avg_slopes = average_effects.avg_slopes
    pse = psychometric.pse
    jnd = psychometric.jnd

    # Checks
    simulateResiduals = simulated_residuals.simulate_from_posterior
    check_zeroinflation = simulated_residuals.check_zeroinflation

    # Explained variance
    r2 = posterior_explained.r2_of_posterior
    icc = posterior_explained.icc_of_posterior

    # Compare
    loo = cross_validation.loo
    waic = cross_validation.waic
    kfold = cross_validation.kfold
    pareto_k_table = cross_validation.pareto_k_of_fit
    loo_model_weights = comparison.loo_model_weights
    bayes_factor = evidence.bayes_factor
    bridge_sampler = evidence.bridge_sampler
    loo_compare = comparison.loo_compare
    compare = comparison.compare

    # Figures and tables
    pp_check = predictive.pp_check
    posterior_vs_prior = draw_plots.posterior_vs_prior
    emmip = result_plots.emmip
    plot_predictions = prediction_plots.plot_predictions
    plot_coefficients = coefficient_plots.plot_coefficients
    dotplot = effect_plots.dotplot
    to_idata = arviz_data.to_idata
    tidy = tidy_draws.tidy_posterior
    glance = glance_module.glance_posterior
    augment = augment_module.augment_posterior

    @cached_property
    @public
    def bambi(self) -> Any:
        """The same model as a `bambi.Model`, whose methods take `idata`. It is built on first use."""
        from lmerpy.bayes.backend.bambi_model import bambi_model  # slow to import

        return bambi_model(self)

    @cached_property
    @public
    def pymc(self) -> Any:
        """The same model as a `pymc.Model`, with the group effects and the observed response.

        It is the Bambi model's, or where Bambi cannot state the model, one that is made of the same parts.
        """
        from lmerpy.bayes.backend.statement import pymc_model  # slow to import

        try:
            return self.bambi.backend.model
        except (FormulaError, LimitError):
            return pymc_model(self)

    @public
    def __repr__(self) -> str:
        return posterior_report.describe(self)


@dataclass(frozen=True, eq=False, repr=False)
class MetropolisFit(MetropolisDraws, DrawMethods):
    """From `metropolis`: the chains of a random walk.

    >>> draws: MetropolisFit = metropolis(lambda x: -(x[0] ** 2) / 2, {"mu": 0}, scale=2.4, seed=1)
    >>> draws.precis().index.tolist()
    ['mu']
    """

    summary = posterior_report.summary_of_draws
    posterior_vs_prior = draw_plots.walk_vs_prior
    tidy = tidy_draws.tidy_walk
    glance = glance_module.glance_walk
    save = files.save_walk

    def __repr__(self) -> str:
        return repr(self.summary())
