# What emmeans, rstanarm and loo make of a Bayesian fit, for tests/bayes. Run in this folder: Rscript after_bayes.R
suppressPackageStartupMessages({library(rstanarm); library(emmeans); library(loo)})
source("write.R")
for (name in c("sleepstudy", "cbpp", "cake")) data(list = name, package = "lme4")

# Marginal means of a few stored draws, so that the comparison has no Monte Carlo error.
means_of <- function(id, data, formula, family, calls) {
  fit <- suppressWarnings(stan_glmer(
    as.formula(formula), data = get(data), family = family, chains = 1, iter = 310, warmup = 200, refresh = 0, seed = 1
  ))
  tables <- lapply(calls, function(call) {
    table <- as.data.frame(summary(eval(call)))
    list(columns = names(table), numbers = unname(as.matrix(tail(table, c(NA, 3)))))
  })
  beta <- as.matrix(fit)[, names(fixef(fit))]
  list(id = id, data = data, formula = formula, family = family$family, beta = unname(beta), tables = tables)
}
means <- list(
  means_of("linear", "cake", "angle ~ recipe * temp + (1 | recipe:replicate)", gaussian(), expression(
    means = emmeans(fit, "recipe"),
    by = emmeans(fit, ~ recipe | temp, at = list(temp = c(180, 220)), level = 0.8),
    pairs = pairs(emmeans(fit, "recipe")),
    trends = emtrends(fit, "recipe", var = "temp"),
    trend_effects = contrast(emtrends(fit, "recipe", var = "temp"), "eff"),
    interaction = contrast(emmeans(fit, ~ recipe * temp, at = list(temp = c(180, 220))), interaction = "consec")
  )),
  means_of("logit", "cbpp", "cbind(incidence, size - incidence) ~ period + (1 | herd)", binomial(), expression(
    means = emmeans(fit, "period"),
    response = emmeans(fit, "period", type = "response"),
    ratios = pairs(emmeans(fit, "period", type = "response"))
  )),
  means_of("log", "cbpp", "incidence ~ period + offset(log(size)) + (1 | herd)", poisson(), expression(
    rates = emmeans(fit, "period", type = "response", offset = 0),
    ratios = contrast(emmeans(fit, "period", type = "response"), "trt.vs.ctrl")
  ))
)

fit <- stan_lmer(Reaction ~ Days + (Days | Subject), sleepstudy, iter = 3000, warmup = 500, refresh = 0, seed = 1)
set.seed(1)
by_row <- rep_len(1:3, 180)
by_subject <- rep_len(1:3, 18)[sleepstudy$Subject]
folded <- function(folds) list(folds = folds, elpd = kfold(fit, folds = folds, cores = 1)$pointwise[, "elpd_kfold"])
sleep <- list(
  by_row = folded(by_row),
  by_subject = folded(by_subject),
  refitted = loo(fit, k_threshold = 0.7, cores = 1)$pointwise[, "elpd_loo"],
  loo_R2 = unname(quantile(suppressWarnings(loo_R2(fit)), c(0.05, 0.5, 0.95))),
  predictive_interval = unname(predictive_interval(fit, 0.8)[1:10, ])
)

densities <- sapply(list(c(-1, 1), c(1.5, 1), c(0, 3), c(6, 1)), function(m) {
  dnorm(qnorm(ppoints(40)) + rep(c(-1, 1.5), 20), m[1], m[2], log = TRUE)
})
stacking <- list(
  densities = densities,
  stacking = as.numeric(stacking_weights(densities, optim_control = list(reltol = 1e-14))),
  pseudobma = as.numeric(pseudobma_weights(densities, BB = FALSE)),
  bootstrapped = as.numeric(pseudobma_weights(densities, BB_n = 1e5))
)

versions <- sapply(c("rstanarm", "emmeans", "loo"), function(name) format(packageVersion(name)), simplify = FALSE)
write_cases("after_bayes.json", list(packages = versions, means = means, sleep = sleep, weights = stacking))
