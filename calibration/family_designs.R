# glmmTMB's deviances for the designs of family_designs.py, which runs this script.
suppressMessages(library(glmmTMB))
paths <- commandArgs(trailingOnly = TRUE)

glmmTMB_deviance <- function(job) {
  data <- transform(as.data.frame(job$data), g = factor(g), h = factor(h), f = factor(f))
  family <- if (job$family == "ziGamma") ziGamma("log") else get(job$family)()
  fit <- glmmTMB(
    as.formula(job$formula), data, family,
    ziformula = as.formula(job$ziformula), dispformula = as.formula(job$dispformula)
  )
  -2 * c(logLik(fit))
}

jobs <- jsonlite::read_json(paths[1], simplifyVector = TRUE, simplifyDataFrame = FALSE)
found <- sapply(jobs, function(job) tryCatch(suppressWarnings(glmmTMB_deviance(job)), error = function(e) NA))
jsonlite::write_json(as.numeric(found), paths[2], digits = NA, na = "null")
