# The fits of R's ordinal for the designs of ordinal_designs.py, which runs this script.
suppressMessages(library(ordinal))
paths <- commandArgs(trailingOnly = TRUE)

ordinal_fit <- function(job) {
  setTimeLimit(cpu = as.numeric(paths[3]))
  on.exit(setTimeLimit())
  data <- transform(as.data.frame(job$data), y = ordered(y), g = factor(g), h = factor(h), f = factor(f))
  formula <- as.formula(job$formula)
  fit <- if (grepl("|", job$formula, fixed = TRUE)) {
    # In ordinal 2025.12-29, clmm has these two links the other way round from clm.
    link <- switch(job$link, cloglog = "loglog", loglog = "cloglog", job$link)
    clmm(formula, data, link = link, threshold = job$threshold, Hess = FALSE)
  } else {
    clm(formula, scale = as.formula(job$dispformula), data = data, link = job$link, threshold = job$threshold)
  }
  covariances <- if (inherits(fit, "clmm")) lapply(VarCorr(fit), c)
  list(deviance = -2 * c(logLik(fit)), thresholds = c(fit$Theta), beta = unname(fit$beta), covariances = covariances)
}

jobs <- jsonlite::read_json(paths[1], simplifyVector = TRUE, simplifyDataFrame = FALSE)
found <- lapply(jobs, function(job) tryCatch(suppressWarnings(ordinal_fit(job)), error = function(e) NULL))
jsonlite::write_json(found, paths[2], digits = NA, na = "null", null = "null")
