# rstanarm's posteriors, priors and criteria, for tests/bayes. Run in this folder: Rscript bayes.R
suppressPackageStartupMessages(library(rstanarm))
suppressPackageStartupMessages(library(posterior))
source("write.R")
for (name in c("sleepstudy", "cbpp", "Dyestuff2", "Penicillin", "grouseticks")) data(list = name, package = "lme4")
sleepstudy$seconds <- sleepstudy$Reaction / 1000
herds <- "cbind(incidence, size - incidence) ~ period + (1 | herd)"

cases <- list(
  sleep = list("sleepstudy", "Reaction ~ Days + (Days | Subject)", gaussian()),
  uncorrelated = list("sleepstudy", "Reaction ~ Days + (Days || Subject)", gaussian()),
  singular = list("Dyestuff2", "Yield ~ 1 + (1 | Batch)", gaussian()),
  crossed = list("Penicillin", "diameter ~ 1 + (1 | plate) + (1 | sample)", gaussian()),
  pooled = list("sleepstudy", "Reaction ~ Days", gaussian()),
  logit = list("cbpp", herds, binomial()),
  probit = list("cbpp", herds, binomial("probit")),
  poisson = list("cbpp", "incidence ~ period + offset(log(size)) + (1 | herd)", poisson()),
  negative_binomial = list("grouseticks", "TICKS ~ YEAR + (1 | LOCATION)", neg_binomial_2()),
  gamma = list("sleepstudy", "seconds ~ Days + (1 | Subject)", Gamma("log"))
)

answers <- function(case) {
  fitter <- if (grepl("|", case[[2]], fixed = TRUE)) stan_glmer else stan_glm
  fit <- fitter(
    as.formula(case[[2]]), data = get(case[[1]]), family = case[[3]],
    iter = 2500, warmup = 500, adapt_delta = 0.97, cores = 1, refresh = 0, seed = 1
  )
  draws <- as.array(fit)
  names <- dimnames(draws)$parameters
  probs <- c(0.05, 0.5, 0.95)
  quantiles <- function(x) list(values = unname(quantile(x, probs)), ess = unname(ess_quantile(x, probs)))
  shown <- c(grep("^b\\[", names, invert = TRUE, value = TRUE), head(grep("^b\\[", names, value = TRUE), 2))
  priors <- prior_summary(fit)
  list(
    data = case[[1]], formula = case[[2]], link = case[[3]]$link, names = names,
    family = sub("neg_binomial_2", "negative_binomial", case[[3]]$family),
    quantiles = sapply(shown, function(name) quantiles(draws[, , name]), simplify = FALSE),
    intercept_prior = with(priors$prior_intercept, c(location, tail(c(scale, adjusted_scale), 1))),
    coefficient_scales = I(as.numeric(priors$prior$adjusted_scale)),
    elpd_waic = suppressWarnings(waic(fit))$estimates[1, 1],
    elpd_loo = suppressWarnings(loo(fit))$estimates[1, 1],
    r2 = if (case[[3]]$family == "gaussian") median(bayes_R2(fit))
  )
}

named <- Map(function(id, case) c(list(id = id), answers(case)), names(cases), cases)
write_cases("bayes.json", list(rstanarm = list(version = format(packageVersion("rstanarm"))), cases = unname(named)))
