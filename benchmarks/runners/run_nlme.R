# nlme's task with its default settings: a random intercept and slope, and AR(1) residuals.
suppressPackageStartupMessages(library(nlme))
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "timing.R"))

files <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::read_json(files[1], simplifyVector = TRUE)

result <- if (job$task == "lme") {
  data <- read_data(job)
  fixed <- as.formula(sub(" \\+ \\(.*", "", job$formula))
  random <- as.formula(sub(".*\\((.*)\\)$", "~ \\1", job$formula))
  fit <- function() lme(fixed, data, random, correlation = corAR1(form = as.formula(job$series)))
  timed(function() -2 * as.numeric(logLik(fit())), job$repeats)
} else {
  list(status = "n/a", detail = paste("no", job$task, "task"))
}
result$version <- sprintf("%s (R %s)", packageVersion("nlme"), getRversion())
jsonlite::write_json(result, files[2], auto_unbox = TRUE, digits = NA, na = "null")
