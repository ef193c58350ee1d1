# lme4's tightly converged deviances for the designs of glmm_designs.py, which runs this script.
suppressMessages(library(lme4))
paths <- commandArgs(trailingOnly = TRUE)

lme4_deviance <- function(job, tolerance) {
  tight <- glmerControl("bobyqa", optCtrl = list(rhoend = 1e-8, maxfun = 2e4), tolPwrss = tolerance, calc.derivs = FALSE)
  data <- transform(as.data.frame(job$data), g = factor(g), h = factor(h), f = factor(f))
  family <- if (is.null(job$shape)) get(job$family)(job$link) else MASS::negative.binomial(job$shape, job$link)
  fit <- glmer(as.formula(job$formula), data, family, nAGQ = job$nAGQ, control = tight)
  # With quadrature, lme4 measures its log-likelihood from the saturated model's.
  y <- getME(fit, "y")
  saturated <- if (job$nAGQ > 1) family$aic(y, weights(fit), y, weights(fit), 0) else 0
  -2 * c(logLik(fit)) + saturated
}

jobs <- jsonlite::read_json(paths[1], simplifyVector = TRUE, simplifyDataFrame = FALSE)
attempt <- function(...) tryCatch(suppressWarnings(suppressMessages(lme4_deviance(...))), error = function(e) NA)
# At the tighter tolerance, rounding can make lme4's step halving give up.
found <- sapply(jobs, function(job) if (is.na(first <- attempt(job, 1e-13))) attempt(job, 1e-11) else first)
jsonlite::write_json(as.numeric(found), paths[2], digits = NA, na = "null")
