"""Fits by likelihood, with their methods. A function assigned in a class is a method with its own signature."""

from dataclasses import dataclass
from typing import Any

from lmerpy.arrays import Floats
from lmerpy.boundary import public
from lmerpy.design.design import Design
from lmerpy.errors import ArgumentError
from lmerpy.fits.common import CommonMethods, converted
from lmerpy.inference import (
    all_fit,
    autocorrelation,
    average_effects,
    bootstrap,
    category_predictions,
    collinearity,
    deletions,
    effect_sizes,
    explained,
    intervals,
    many,
    marginal_means,
    model_pairs,
    proportional_odds,
    psychometric,
    residual_checks,
    scaled_residuals,
    simulated_residuals,
    standardised,
    stepwise,
)
from lmerpy.inference import anova as anova_module
from lmerpy.inference import influence as influence_module
from lmerpy.inference import johnson_neyman as johnson_neyman_module
from lmerpy.inference import joint_tests as joint_tests_module
from lmerpy.inference import power as power_module
from lmerpy.inference import predict as predict_module
from lmerpy.inference import profile as profile_module
from lmerpy.models import accessors, components, effects, group_covariance, ordinal, predictions, refits, variances
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.linear import LinearFit
from lmerpy.models.nonlinear import NonlinearFit
from lmerpy.models.ordinal import OrdinalFit
from lmerpy.plots import categories
from lmerpy.plots import coefficients as coefficient_plots
from lmerpy.plots import effects as effect_plots
from lmerpy.plots import predictions as prediction_plots
from lmerpy.plots import residuals as residual_plots
from lmerpy.plots import results as result_plots
from lmerpy.report import augment as augment_module
from lmerpy.report import glance as glance_module
from lmerpy.report import summary as summary_module
from lmerpy.report import tidy as tidy_module


class MerFit(LikelihoodFit, CommonMethods):
    """A fit by maximum likelihood or REML, like lme4's `merMod`: an `LmerFit`, a `GlmerFit` or an `NlmerFit`.

    >>> def slope(fit: MerFit) -> float:
    ...     return float(fit.fixef()["Days"])
    >>> round(slope(lmer("Reaction ~ Days + (1 | Subject)", load_dataset("sleepstudy"))), 2)
    10.47
    """

    # Estimates
    summary = summary_module.summary
    fixef = accessors.fixef
    sigma = accessors.sigma
    vcov = accessors.vcov
    ranef = effects.ranef
    coef = effects.coef
    VarCorr = variances.VarCorr

    # The likelihood, and parts of the fit
    logLik = accessors.logLik
    AIC = accessors.AIC
    BIC = accessors.BIC
    deviance = accessors.deviance
    REMLcrit = accessors.REMLcrit
    df_residual = accessors.df_residual
    isSingular = accessors.isSingular
    isREML = accessors.isREML
    weights = accessors.weights
    model_matrix = accessors.model_matrix
    getME = components.getME

    # Fit again
    update = refits.update
    refit = refits.refit
    refitML = refits.refitML
    refit_many = many.refit_many
    allFit = all_fit.allFit
    step = stepwise.step

    # Predict and simulate
    predict = predict_module.predict
    fitted = predictions.fitted
    residuals = predictions.residuals
    rstandard = scaled_residuals.rstandard
    rstudent = scaled_residuals.rstudent
    simulate = predictions.simulate
    power = power_module.power

    # Tests and intervals
    anova = anova_module.anova
    contest = anova_module.contest
    KRmodcomp = model_pairs.KRmodcomp
    drop1 = deletions.drop1
    ranova = deletions.ranova
    PBmodcomp = model_pairs.PBmodcomp
    confint = intervals.confint
    profile = profile_module.profile
    bootMer = bootstrap.bootMer

    # Marginal means and thresholds
    emmeans = marginal_means.emmeans
    emtrends = marginal_means.emtrends
    joint_tests = joint_tests_module.joint_tests
    johnson_neyman = johnson_neyman_module.johnson_neyman
    avg_predictions = average_effects.avg_predictions
    avg_comparisons = average_effects.avg_comparisons
    avg_slopes = average_effects.avg_slopes
    pse = psychometric.pse
    jnd = psychometric.jnd

    # Effect sizes
    eta_squared = effect_sizes.eta_squared
    omega_squared = effect_sizes.omega_squared
    epsilon_squared = effect_sizes.epsilon_squared
    cohens_f = effect_sizes.cohens_f
    cohens_f_squared = effect_sizes.cohens_f_squared
    standardize_parameters = standardised.standardize_parameters

    # Explained variance and checks
    check_collinearity = collinearity.check_collinearity
    r2 = explained.r2
    icc = explained.icc
    rePCA = explained.rePCA
    check_overdispersion = residual_checks.check_overdispersion
    check_zeroinflation = simulated_residuals.check_zeroinflation
    simulateResiduals = simulated_residuals.simulateResiduals
    quantile_residuals = residual_checks.quantile_residuals
    hatvalues = influence_module.hatvalues
    cooks_distance = influence_module.cooks_distance
    influence = influence_module.influence

    # Figures and tables
    plot = residual_plots.plot
    plot_diagnostics = residual_plots.plot_diagnostics
    qqmath = residual_plots.qqmath
    plot_coefficients = coefficient_plots.plot_coefficients
    dotplot = effect_plots.dotplot
    emmip = result_plots.emmip
    plot_predictions = prediction_plots.plot_predictions
    tidy = tidy_module.tidy
    glance = glance_module.glance
    augment = augment_module.augment

    @public
    def __repr__(self) -> str:
        return summary_module.describe(self)

    # Fits that are derived from this one have methods too.

    def like_self(self, other: LikelihoodFit) -> "MerFit":
        return with_methods(other)

    def fit_design(self, design: Design, **changes: Any) -> "MerFit":
        return with_methods(super().fit_design(design, **changes))

    def stated(self, design: Design, beta: Floats, roots: tuple[Floats, ...], scalars: Floats) -> "MerFit":
        return with_methods(super().stated(design, beta, roots, scalars))


@dataclass(frozen=True, eq=False, repr=False)
class LmerFit(MerFit, LinearFit):
    """A linear model: from `lmer` or `lm`, or from `glmer` or `glm` with the Gaussian family and identity link.

    >>> isinstance(lm("Reaction ~ Days", load_dataset("sleepstudy")), LmerFit)
    True
    """

    getVarCov = group_covariance.getVarCov
    ACF = autocorrelation.ACF
    Variogram = autocorrelation.Variogram

    @property
    @public
    def statsmodels(self) -> Any:
        """This fit as a statsmodels `MixedLMResults`."""
        from lmerpy.report.mixedlm_results import Results  # statsmodels is slow to import

        if not self.design.terms:
            raise ArgumentError("A fit with no random effects has no MixedLMResults. Use lmer().")
        return Results(self)


@dataclass(frozen=True, eq=False, repr=False)
class GlsFit(LmerFit, CorrelatedFit):
    """A linear model with correlated or unequal residuals: from `gls`, `mmrm`, or `lmer` with their arguments.

    >>> isinstance(gls("Reaction ~ Days", load_dataset("sleepstudy"), corAR1("~ Days | Subject")), GlsFit)
    True
    """

    @property
    @public
    def statsmodels(self) -> Any:
        raise ArgumentError(
            "MixedLMResults cannot hold correlated or unequal residuals. Use summary(), tidy(), vcov() and getVarCov()."
        )


@dataclass(frozen=True, eq=False, repr=False)
class GlmerFit(MerFit, GeneralisedFit):
    """A generalised linear model: from `glmer`, `glmer_nb` or `glm`.

    >>> isinstance(glm("incidence ~ period", load_dataset("cbpp"), "poisson"), GlmerFit)
    True
    """


@dataclass(frozen=True, eq=False, repr=False)
class ClmmFit(GlmerFit, OrdinalFit):
    """A model for ordered categories: from `clmm` or `clm`, or from `glmer` or `glm` with the `cumulative` family.

    >>> isinstance(clm("rating ~ temp", load_dataset("wine")), ClmmFit)
    True
    """

    update = ordinal.update_ordinal
    predict = category_predictions.predict_categories  # type: ignore[assignment]
    nominal_test = proportional_odds.nominal_test
    scale_test = proportional_odds.scale_test
    plot_categories = categories.plot_categories


@dataclass(frozen=True, eq=False, repr=False)
class NlmerFit(MerFit, NonlinearFit):
    """A model with a nonlinear mean: from `nlmer`.

    >>> isinstance(nlmer("height ~ SSasymp(age, Asym, R0, lrc) ~ Asym | Seed", load_dataset("Loblolly")), NlmerFit)
    True
    """


def with_methods(fit: LikelihoodFit) -> MerFit:
    if isinstance(fit, MerFit):
        return fit
    if fit.design.formula.curve:
        return converted(fit, NlmerFit)
    if isinstance(fit, GeneralisedFit) and fit.family.is_ordinal:
        return converted(fit, ClmmFit)
    if isinstance(fit, CorrelatedFit):
        return converted(fit, GlsFit)
    return converted(fit, LmerFit if isinstance(fit, LinearFit) else GlmerFit)
