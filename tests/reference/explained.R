# performance's and lme4's summaries of variance for the shipped data. Run in this folder: Rscript explained.R
suppressMessages({library(lme4); library(performance)})
source("write.R")
control <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12)

case <- function(data, formula, family = NULL, link = NULL) {
  arguments <- list(as.formula(formula), data = as.name(data))
  m <- if (is.null(family)) do.call("lmer", arguments)
    else if (family == "negative_binomial") do.call("glmer.nb", c(arguments, control = quote(control)))
    else if (family == "Gamma") do.call(glmmTMB::glmmTMB, c(arguments, family = call(family, link))) # lme4's is not ML
    else do.call("glmer", c(arguments, family = call(family, link), control = quote(control)))
  parts <- insight::get_variance(m)
  list(
    data = data, formula = formula, family = family, link = link,
    variances = unname(c(parts$var.fixed, parts$var.random, parts$var.residual)),
    r2 = unname(unlist(r2_nakagawa(m)[c("R2_marginal", "R2_conditional")])),
    icc = unname(unlist(icc(m)[c("ICC_adjusted", "ICC_unadjusted")])),
    by_group = if (data == "Penicillin") as.list(icc(m, by_group = TRUE)),
    pca = if (inherits(m, "merMod")) lapply(rePCA(m), function(each) I(each$sdev)),
    pearson = sum(residuals(m, "pearson")^2), df = df.residual(m)
  )
}
herds <- "cbind(incidence, size - incidence) ~ period + (1 | herd)"
cases <- list(
  case("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
  case("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
  case("cake", "angle ~ recipe * temp + (1 | recipe:replicate)"),
  case("cbpp", herds, "binomial", "logit"),
  case("cbpp", herds, "binomial", "probit"),
  case("cbpp", herds, "binomial", "cloglog"),
  case("VerbAgg", "r2 ~ Anger + btype + (1 | item)", "binomial", "logit"),
  case("grouseticks", "TICKS ~ YEAR + (1 | BROOD)", "poisson", "log"),
  case("grouseticks", "TICKS ~ YEAR + (1 | BROOD) + (1 | INDEX)", "poisson", "log"),
  case("VerbAgg", "r2 ~ Anger + Gender + (Gender | item)", "binomial", "logit"),
  case("cake", "angle ~ recipe + (1 | replicate)", "poisson", "sqrt"),
  case("grouseticks", "TICKS ~ YEAR + (1 | LOCATION)", "negative_binomial", "log"),
  case("cake", "angle ~ temperature + (1 | replicate)", "Gamma", "log")
)
write_cases("explained.json", list(performance = format(packageVersion("performance")), cases = cases))
