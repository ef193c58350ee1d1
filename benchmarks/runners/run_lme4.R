# lme4's tasks with its default settings.
suppressPackageStartupMessages(library(lme4))
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "timing.R"))

files <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::read_json(files[1], simplifyVector = TRUE)
data <- read_data(job)

with_intervals <- function(...) {
  fit <- lmer(as.formula(job$formula), data)
  confint(fit, quiet = TRUE, ...)
  fit
}

tasks <- list(
  lmer = function() lmer(as.formula(job$formula), data, weights = data[[job$weights]]),
  glmer = function() {
    if (job$family == "negative_binomial") return(glmer.nb(as.formula(job$formula), data))
    glmer(as.formula(job$formula), data, job$family)
  },
  nlmer = function() {
    formula <- as.formula(job$formula)
    do.call(nlmer, list(formula, data, start = getInitial(eval(formula[[2]]), data)))
  },
  boot = function() with_intervals(method = "boot", nsim = job$nsim, seed = 1),
  profile = function() with_intervals(method = "profile")
)

result <- if (job$task %in% names(tasks)) {
  timed(function() -2 * as.numeric(logLik(tasks[[job$task]]())), job$repeats)
} else {
  list(status = "n/a", detail = paste("no", job$task, "task"))
}
result$version <- sprintf("%s (R %s)", packageVersion("lme4"), getRversion())
jsonlite::write_json(result, files[2], auto_unbox = TRUE, digits = NA, na = "null")
