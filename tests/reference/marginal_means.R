# emmeans' answers for the shipped data. Run in this folder: Rscript marginal_means.R
suppressMessages({library(lme4); library(emmeans)})
source("write.R")
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE)
Oats <- as.data.frame(nlme::Oats)
tight <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11, maxfun = 1e6))

model <- function(fitter, data, formula, ...) list(fitter = fitter, data = data, formula = formula, arguments = list(...))
uneven <- "angle %% 7 != 0 & !(recipe == 'A' & temp > 200 & angle > 33)"
herds <- "cbind(incidence, size - incidence) ~ period + (1 | herd)"
models <- list(
  cake = model("lmer", "cake", "angle ~ recipe * temperature + (1 | recipe:replicate)", subset = uneven),
  empty = model("lmer", "cake", "angle ~ recipe * factor(temp) + (1 | replicate)", subset = "!(recipe == 'B' & temp == 185)"),
  logged = model("lmer", "cake", "log(angle) ~ recipe * log(temp) + (1 | replicate)", subset = uneven),
  rooted = model("lmer", "Oats", "sqrt(yield) ~ Variety * poly(nitro, 2) + (1 | Block/Variety)", subset = "yield > 65"),
  fruits = model("lm", "Arabidopsis", "log(total.fruits + 1) ~ nutrient * amd + status + reg", weights = "rack"),
  logit = model("glmer", "cbpp", herds, family = "binomial"),
  probit = model("glm", "cbpp", "cbind(incidence, size - incidence) ~ period + factor(size > 12)", family = "binomial", link = "probit"),
  trials = model("glm", "cbpp", "cbind(incidence, size - incidence) ~ period + herd", family = "binomial"),
  rate = model("glmer", "cbpp", "incidence ~ period + offset(log(size)) + (1 | herd)", family = "poisson"),
  static = model("glm", "cbpp", "incidence ~ period", family = "poisson", offset = "log(size)")
)
fit <- function(spec) {
  given <- spec$arguments
  arguments <- lapply(given[setdiff(names(given), c("family", "link"))], str2lang)
  if (!is.null(given$family)) arguments$family <- do.call(given$family, as.list(given$link))
  if (spec$fitter == "lmer") arguments$control <- do.call(lmerControl, tight)
  if (spec$fitter == "glmer") arguments$control <- do.call(glmerControl, c(tight, tolPwrss = 1e-13))
  if (spec$fitter == "glm") arguments$control <- list(epsilon = 1e-14)
  suppressMessages(do.call(spec$fitter, c(list(as.formula(spec$formula), data = as.name(spec$data)), arguments)))
}
fits <- lapply(models, fit)

columns <- function(x) lapply(as.list(as.data.frame(x)), function(each) I(if (is.factor(each)) as.character(each) else each))
case <- function(model, specs, ..., contrast = list(method = "pairwise")) {
  arguments <- list(...)
  call <- c(list(fits[[model]], as.formula(specs)), setNames(arguments, sub("_", ".", names(arguments))))
  means <- suppressMessages(if (is.null(arguments$var)) do.call(emmeans, call) else do.call(emtrends, c(call, delta.var = 1e-6)))
  compared <- suppressMessages(summary(do.call(emmeans::contrast, c(list(means), contrast)), infer = TRUE))
  list(model = model, specs = specs, arguments = arguments, contrast = contrast, means = columns(summary(means)), contrasts = columns(compared))
}
adjusted <- lapply(c("holm", "bonferroni", "sidak", "fdr", "none"), function(adjust)
  case("empty", "~ recipe | temp", contrast = list(method = "revpairwise", adjust = adjust)))
cases <- c(adjusted, list(
  case("cake", "~ recipe"),
  case("cake", "~ recipe", lmer_df = "kenward-roger", level = 0.9),
  case("cake", "~ recipe", lmer_df = "asymptotic", weights = "proportional"),
  case("cake", "~ recipe", weights = "cells"),
  case("cake", "~ temperature | recipe", contrast = list(method = "poly")),
  case("cake", "~ temperature", contrast = list(method = "consec", adjust = "sidak")),
  case("cake", "~ temperature", contrast = list(method = "trt.vs.ctrl")),
  case("cake", "~ temperature", contrast = list(method = "eff")),
  case("cake", "~ recipe * temperature", at = list(temperature = c("175", "225"))),
  case("cake", "~ recipe * temperature", contrast = list(method = "pairwise", by = "temperature")),
  case("cake", "~ recipe", contrast = list(method = list(`A vs rest` = c(1, -0.5, -0.5), `B vs C` = c(0, 1, -1)))),
  case("empty", "~ recipe"),
  case("empty", "~ temp | recipe"),
  case("logged", "~ recipe", type = "response"),
  case("logged", "~ recipe | temp", at = list(temp = c(180, 200.5))),
  case("logged", "~ recipe", var = "temp"),
  case("logged", "~ recipe", var = "log(temp)"),
  case("rooted", "~ Variety", type = "response"),
  case("rooted", "~ Variety | nitro", var = "nitro", at = list(nitro = c(0.1, 0.5))),
  case("fruits", "~ amd"),
  case("fruits", "~ status", weights = "proportional"),
  case("fruits", "~ nutrient | amd * reg"),
  case("logit", "~ period"),
  case("logit", "~ period", type = "response"),
  case("probit", "~ period", type = "response"),
  case("trials", "~ period", weights = "proportional"),
  case("rate", "~ period", type = "response"),
  case("rate", "~ period", type = "response", offset = 0),
  case("static", "~ period", type = "response")
))
named <- unname(Map(function(name, spec) c(list(name = name), spec), names(models), models))
write_cases("marginal_means.json", list(emmeans = format(packageVersion("emmeans")), models = named, cases = cases))
