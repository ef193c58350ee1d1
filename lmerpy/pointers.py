"""Where to go for a name that R users know and lmerpy does not have."""

import sys
from collections.abc import Iterable

from lmerpy.errors import likely


def _by_name(advice: dict[str, str]) -> dict[str, str]:
    return {name: text for names, text in advice.items() for name in names.split()}


FUNCTIONS = _by_name(
    {
        # Fitting
        "glmmTMB glmmadmb glmmPQL mixed_model": "Use glmer(formula, data, family, ziformula=, dispformula=).",
        "zeroinfl hurdle": "Use glm() or glmer() with ziformula=; with a truncated family that is a hurdle model.",
        "betareg": "Use glm() or glmer() with family=beta_family().",
        "glm_nb": "Use glm() with family=negative_binomial().",
        "lme": "Use lmer(), with the random effects in its formula: y ~ x + (1 | g).",
        "nlme nls": "Use nlmer().",
        "varIdent varExp varPower varFixed": "Use dispformula=, as in lmer(..., dispformula='~ Sex'), or weights=.",
        "corSpher corLin corRatio": "Use corExp() or corGaus().",
        "coef_test vcovCR Wald_test vcovHC vcovCL": "Pass vcov='CR2' to summary() or anova(), or type='CR2' to vcov().",
        "mixed": "Use anova(lmer(...)), whose type 3 tests need no special contrasts; test='LRT' gives afex's others.",
        "lmer_alt": "Use lmer(). Its (f || g) already leaves out all correlations of a factor's effects.",
        "aov aov_ez aov_car aov_4 ezANOVA": "Use anova() of lm(), or for repeated measures of lmer().",
        "polr clm2 clmm2": "Use clm() or clmm().",
        "brm blmer bglmer MCMCglmm": "Use stan_lmer() or stan_glmer().",
        "gam bam gamm gamm4 stan_gamm4": "There are no penalised smooths. Use a spline in the formula: ns(x, 4).",
        "glmerControl nlmerControl lmeControl glmmTMBControl": "Use lmerControl(), which serves every fit.",
        "set_sum_contrasts contrasts": "Pass contrasts= to each fit, as in contrasts='contr.sum'.",
        "contr_sum contr_treatment contr_helmert contr_poly contr_sdif contr_SAS": (
            "Name a contrast as text, as in contrasts={'f': 'contr.sum'}."
        ),
        "lag ave center scale poly ns bs factor relevel cbind dummy": "Write that function inside the formula.",
        "mice": "Impute with any tool, fit each completed data set, and combine the fits with pool().",
        # Tests and intervals
        "Anova nice": "Use anova(fit, type=2) or anova(fit, type=3).",
        "lrtest": "Use anova(small, large).",
        "linearHypothesis contest1D contestMD SATmodcomp": "Use contest().",
        "glht": "Use emmeans(fit, 'f').pairs(), or contest().",
        "lsmeans ls_means estimate_means allEffects": "Use emmeans().",
        "difflsmeans estimate_contrasts TukeyHSD": "Use emmeans(fit, 'f').pairs().",
        "lstrends sim_slopes simple_slopes estimate_slopes": "Use emtrends() for simple slopes.",
        "margins ame comparisons slopes": "Use avg_comparisons() or avg_slopes().",
        "predictions datagrid": "Use avg_predictions(), with variables= or newdata=, or predict().",
        "probe_interaction": "Use johnson_neyman(), emtrends() and plot_predictions().",
        "rand": "Use ranova().",
        "intervals": "Use confint().",
        "stepAIC stepcAIC buildmer dredge": "Use step(), or compare the fits that matter with anova() or AIC().",
        "get_model": "Use step(fit).model.",
        "all_fit": "Use allFit().",
        "powerSim powerCurve makeLmer makeGlmer": "Use power(), which also takes a formula and stated parameters.",
        "simulate_new": "Use simulate(formula, data, fixef=, VarCorr=, sigma=).",
        "predictInterval": "Use predict(fit, interval='prediction').",
        # Measures and checks
        "r_squaredGLMM r2_nakagawa": "Use r2().",
        "AICc compare_performance model_performance": "Use model_table(fit, gof=['AICc', 'r2']), or glance().",
        "vif multicollinearity": "Use check_collinearity().",
        "standardize std_beta": "Use standardize_parameters(fit), or scale(x) in the formula.",
        "cohens_d": "Use eff_size() of emmeans().",
        "effectsize": "Use eta_squared(), standardize_parameters() or eff_size().",
        "check_model": "Use plot_diagnostics().",
        "check_singularity is_singular": "Use isSingular().",
        "check_convergence": "Every fit warns if it has not converged. To search from other starts, use allFit().",
        "dfbeta dfbetas": "Use influence(fit, 'g').dfbetas.",
        "testEstimates": "Use pool().",
        # Tables and figures
        "tab_model apa_print": "Use apa_table(), and its .save('table.html') for Word.",
        "modelsummary stargazer texreg screenreg htmlreg huxreg export_summs": "Use model_table() or apa_table().",
        "model_parameters parameters": "Use tidy() or apa_table().",
        "plot_model": "Use plot_coefficients() for the estimates, or plot_predictions() for their effects.",
        "coefplot plot_coefs plot_summs modelplot dwplot": "Use plot_coefficients().",
        "ggpredict ggeffect ggemmeans interact_plot visreg afex_plot": "Use plot_predictions() or emmip().",
        "as_data_frame": "Use the result's .to_frame().",
        "saveRDS readRDS": "Use save() and load().",
    }
)

IN_FORMULAS = _by_name(
    {
        "s te ti t2 gp rcs pspline": "There are no penalised smooths. Use a spline with stated df: ns(x, 4).",
        "Error": "Write the strata as random terms: Error(id/a) is (1 | id/a).",
        "lead": "Look ahead with lag(x, id, time, k = -1).",
        "Lag shift": "Write lag(x, id, time).",
        "diff": "Write I(x - lag(x, id, time)).",
        "zscore standardize standardise": "Write scale(x).",
        "demean cwc": "Write center(x, by = g), and ave(x, g) for the groups' means.",
        "logit": "Write qlogis(p).",
        "ln": "Write log(x).",
        "paste paste0": "To cross factors, write a:b or interaction(a, b).",
        "if_else": "Write ifelse().",
        "fct_relevel": "Write relevel(f, 'a').",
        "trials": "Write the response as cbind(successes, failures).",
        "varIdent varExp varPower varComb": "Describe the residual SD with dispformula=, as in dispformula='~ Sex'.",
        "varFixed": "For a variance in proportion to x, pass weights='1 / x'.",
        "weights": "Pass weights= beside the formula.",
        "mo": "There are no monotonic effects. Use ordered(x), or C(x, contr.sdif) for successive differences.",
        "gr": "Name the grouping itself, as in (1 | g). For a variance for each condition, write diag(0 + f | g).",
        "Surv": "There are no survival models. For discrete times, fit one row a period with binomial('cloglog').",
        "mi": "Impute with any tool, fit each completed data set, and combine the fits with pool().",
    }
)


def no_such_name(name: str, public_names: Iterable[str]) -> Exception:
    """The error for `lmerpy.name`.

    `from lmerpy import name` would replace an AttributeError with its own message, so it gets an ImportError.
    """
    message = f"module 'lmerpy' has no attribute {name!r}."
    if name in FUNCTIONS:
        is_imported = sys._getframe(2).f_globals.get("__name__") == "importlib._bootstrap"
        if is_imported:
            return ImportError(f"cannot import name {name!r} from 'lmerpy'. {FUNCTIONS[name]}")
        message += f" {FUNCTIONS[name]}"
    elif not name.startswith("_"):
        meant = likely(name, public_names)
        message += "" if meant is None else f" Did you mean {meant!r}?"
    return AttributeError(message, name=None)  # with a name, Python would add a guess of its own
