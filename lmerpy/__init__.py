"""lme4 and rstanarm for Python: mixed models from R's formulas, with R's answers."""

import typing as _typing

from lmerpy import pointers as _pointers
from lmerpy.bayes.accessors import hpd_interval, posterior_interval
from lmerpy.bayes.arviz_data import to_idata
from lmerpy.bayes.comparison import compare, loo_compare, loo_model_weights
from lmerpy.bayes.cross_validation import kfold, loo, pareto_k_table, waic
from lmerpy.bayes.evidence import bayes_factor, bridge_sampler
from lmerpy.bayes.hypothesis import hypothesis
from lmerpy.bayes.predictions import bayes_R2, log_lik, posterior_epred, posterior_linpred, posterior_predict
from lmerpy.bayes.predictive_summaries import loo_R2, predictive_interval
from lmerpy.bayes.priors import cauchy, decov, exponential, flat, gamma, lkj, lognormal, normal, student_t, uniform
from lmerpy.datasets import list_datasets, load_dataset
from lmerpy.design.residual_forms import corAR1, corARMA, corCAR1, corCompSymm, corExp, corGaus, corSymm
from lmerpy.errors import (
    ArgumentError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    FormulaWarning,
    LimitError,
    LmerpyError,
    LmerpyWarning,
    PriorWarning,
    RankWarning,
    SavedFitError,
    SeparationWarning,
    SingularFitWarning,
)
from lmerpy.families.amounts import tweedie, ziGamma
from lmerpy.families.angles import angle_difference, kappa_to_sd, sd_to_kappa
from lmerpy.families.binomial import binomial
from lmerpy.families.continuous import Gamma, gaussian, inverse_gaussian
from lmerpy.families.counts import negative_binomial, poisson
from lmerpy.families.cumulative import cumulative
from lmerpy.families.family import Family
from lmerpy.families.family import Family as ProcessFamily
from lmerpy.families.links import Link
from lmerpy.families.lookup import neg_binomial_2
from lmerpy.families.overdispersed import (
    genpois,
    nbinom1,
    nbinom2,
    truncated_nbinom1,
    truncated_nbinom2,
    truncated_poisson,
)
from lmerpy.families.proportions import beta_family, betabinomial, ordbeta
from lmerpy.families.psychometric import psychometric
from lmerpy.families.reaction_times import exgaussian, shifted_lognormal
from lmerpy.families.student import t_family
from lmerpy.families.von_mises import von_mises_mixture
from lmerpy.families.wrappers import truncated
from lmerpy.fits import planned  # noqa: F401  (the versions of simulate and power for a formula)
from lmerpy.fits.bayesian import MetropolisFit, StanFit
from lmerpy.fits.by_group import LmListFit
from lmerpy.fits.fitters import glm, glmer, glmer_nb, lm, lmer, lmList
from lmerpy.fits.likelihood import ClmmFit, GlmerFit, GlsFit, LmerFit, MerFit, NlmerFit
from lmerpy.fits.loading import load
from lmerpy.fits.nonlinear import nlmer, stan_nlmer
from lmerpy.fits.ordinal import clm, clmm
from lmerpy.fits.residual_fitters import gls, mmrm
from lmerpy.fits.samplers import metropolis, stan_glm, stan_glmer, stan_glmer_nb, stan_lmer
from lmerpy.inference.all_fit import allFit
from lmerpy.inference.anova import anova, contest
from lmerpy.inference.autocorrelation import ACF, Variogram
from lmerpy.inference.average_effects import avg_comparisons, avg_predictions, avg_slopes
from lmerpy.inference.bootstrap import bootMer
from lmerpy.inference.collinearity import check_collinearity
from lmerpy.inference.deletions import drop1, ranova
from lmerpy.inference.effect_sizes import cohens_f, cohens_f_squared, epsilon_squared, eta_squared, omega_squared
from lmerpy.inference.explained import icc, r2, rePCA
from lmerpy.inference.influence import cooks_distance, hatvalues, influence
from lmerpy.inference.intervals import confint
from lmerpy.inference.johnson_neyman import johnson_neyman
from lmerpy.inference.joint_tests import joint_tests
from lmerpy.inference.many import refit_many
from lmerpy.inference.marginal_means import emmeans, emtrends
from lmerpy.inference.means_tools import contrast, eff_size, pairs, regrid
from lmerpy.inference.model_pairs import KRmodcomp, PBmodcomp
from lmerpy.inference.pooling import pool
from lmerpy.inference.power import power
from lmerpy.inference.predict import predict
from lmerpy.inference.profile import profile
from lmerpy.inference.proportional_odds import nominal_test, scale_test
from lmerpy.inference.psychometric import jnd, pse
from lmerpy.inference.residual_checks import check_overdispersion, quantile_residuals
from lmerpy.inference.scaled_residuals import resid, rstandard, rstudent
from lmerpy.inference.simulated_residuals import (
    check_zeroinflation,
    simulateResiduals,
    testDispersion,
    testUniformity,
    testZeroInflation,
)
from lmerpy.inference.standardised import standardize_parameters
from lmerpy.inference.stepwise import step
from lmerpy.models.accessors import (
    AIC,
    BIC,
    REMLcrit,
    deviance,
    df_residual,
    fixef,
    isREML,
    isSingular,
    logLik,
    model_matrix,
    ngrps,
    nobs,
    sigma,
    vcov,
    weights,
)
from lmerpy.models.components import getME
from lmerpy.models.control import lmerControl
from lmerpy.models.effects import coef, ranef
from lmerpy.models.group_covariance import getVarCov
from lmerpy.models.model_frame import model_frame
from lmerpy.models.predictions import fitted, residuals, simulate
from lmerpy.models.refits import refit, refitML, update
from lmerpy.models.variances import VarCorr
from lmerpy.plots import (  # noqa: F401  (versions of plot for results such as profiles)
    autocorrelation,
    criteria,
    resampling,
    simulated_residuals,
    slope_regions,
)
from lmerpy.plots.categories import plot_categories
from lmerpy.plots.coefficients import plot_coefficients
from lmerpy.plots.curves import plot_groups, plot_psychometric
from lmerpy.plots.draws import mcmc_areas, mcmc_intervals, mcmc_pairs, mcmc_trace, posterior_vs_prior
from lmerpy.plots.effects import dotplot
from lmerpy.plots.predictions import plot_predictions
from lmerpy.plots.predictive import pp_check
from lmerpy.plots.residuals import plot, plot_diagnostics, qqmath
from lmerpy.plots.results import emmip
from lmerpy.plots.shrinkage import plot_shrinkage
from lmerpy.report import notebook, tidy_tables  # noqa: F401  (HTML, and the versions of tidy for tables)
from lmerpy.report.augment import augment
from lmerpy.report.glance import glance
from lmerpy.report.model_table import apa_table, model_table
from lmerpy.report.posterior import precis
from lmerpy.report.priors import prior_summary
from lmerpy.report.summary import summary
from lmerpy.report.tidy import tidy
from lmerpy.storage.files import save

__version__ = "0.2.1"

__all__ = [
    "ACF",
    "AIC",
    "BIC",
    "ArgumentError",
    "ClmmFit",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Family",
    "FormulaError",
    "FormulaWarning",
    "Gamma",
    "GlmerFit",
    "GlsFit",
    "KRmodcomp",
    "LimitError",
    "Link",
    "LmListFit",
    "LmerFit",
    "LmerpyError",
    "LmerpyWarning",
    "MerFit",
    "MetropolisFit",
    "NlmerFit",
    "PBmodcomp",
    "PriorWarning",
    "ProcessFamily",
    "REMLcrit",
    "RankWarning",
    "SavedFitError",
    "SeparationWarning",
    "SingularFitWarning",
    "StanFit",
    "VarCorr",
    "Variogram",
    "allFit",
    "angle_difference",
    "anova",
    "apa_table",
    "augment",
    "avg_comparisons",
    "avg_predictions",
    "avg_slopes",
    "bayes_R2",
    "bayes_factor",
    "beta_family",
    "betabinomial",
    "binomial",
    "bootMer",
    "bridge_sampler",
    "cauchy",
    "check_collinearity",
    "check_overdispersion",
    "check_zeroinflation",
    "clm",
    "clmm",
    "coef",
    "cohens_f",
    "cohens_f_squared",
    "compare",
    "confint",
    "contest",
    "contrast",
    "cooks_distance",
    "corAR1",
    "corARMA",
    "corCAR1",
    "corCompSymm",
    "corExp",
    "corGaus",
    "corSymm",
    "cumulative",
    "decov",
    "deviance",
    "df_residual",
    "dotplot",
    "drop1",
    "eff_size",
    "emmeans",
    "emmip",
    "emtrends",
    "epsilon_squared",
    "eta_squared",
    "exgaussian",
    "exponential",
    "fitted",
    "fixef",
    "flat",
    "gamma",
    "gaussian",
    "genpois",
    "getME",
    "getVarCov",
    "glance",
    "glm",
    "glmer",
    "glmer_nb",
    "gls",
    "hatvalues",
    "hpd_interval",
    "hypothesis",
    "icc",
    "influence",
    "inverse_gaussian",
    "isREML",
    "isSingular",
    "jnd",
    "johnson_neyman",
    "joint_tests",
    "kappa_to_sd",
    "kfold",
    "list_datasets",
    "lkj",
    "lm",
    "lmList",
    "lmer",
    "lmerControl",
    "load",
    "load_dataset",
    "logLik",
    "log_lik",
    "lognormal",
    "loo",
    "loo_R2",
    "loo_compare",
    "loo_model_weights",
    "mcmc_areas",
    "mcmc_intervals",
    "mcmc_pairs",
    "mcmc_trace",
    "metropolis",
    "mmrm",
    "model_frame",
    "model_matrix",
    "model_table",
    "nbinom1",
    "nbinom2",
    "neg_binomial_2",
    "negative_binomial",
    "ngrps",
    "nlmer",
    "nobs",
    "nominal_test",
    "normal",
    "omega_squared",
    "ordbeta",
    "pairs",
    "pareto_k_table",
    "plot",
    "plot_categories",
    "plot_coefficients",
    "plot_diagnostics",
    "plot_groups",
    "plot_predictions",
    "plot_psychometric",
    "plot_shrinkage",
    "poisson",
    "pool",
    "posterior_epred",
    "posterior_interval",
    "posterior_linpred",
    "posterior_predict",
    "posterior_vs_prior",
    "power",
    "pp_check",
    "precis",
    "predict",
    "predictive_interval",
    "prior_summary",
    "profile",
    "pse",
    "psychometric",
    "qqmath",
    "quantile_residuals",
    "r2",
    "ranef",
    "ranova",
    "rePCA",
    "refit",
    "refitML",
    "refit_many",
    "regrid",
    "resid",
    "residuals",
    "rstandard",
    "rstudent",
    "save",
    "scale_test",
    "sd_to_kappa",
    "shifted_lognormal",
    "sigma",
    "simulate",
    "simulateResiduals",
    "stan_glm",
    "stan_glmer",
    "stan_glmer_nb",
    "stan_lmer",
    "stan_nlmer",
    "standardize_parameters",
    "step",
    "student_t",
    "summary",
    "t_family",
    "testDispersion",
    "testUniformity",
    "testZeroInflation",
    "tidy",
    "to_idata",
    "truncated",
    "truncated_nbinom1",
    "truncated_nbinom2",
    "truncated_poisson",
    "tweedie",
    "uniform",
    "update",
    "vcov",
    "von_mises_mixture",
    "waic",
    "weights",
    "ziGamma",
]

if not _typing.TYPE_CHECKING:  # to a type checker, this would make every misspelt name exist

    def __getattr__(name: str) -> None:
        raise _pointers.no_such_name(name, __all__)
