# glmmTMB's task with its default settings, which include the standard errors.
suppressPackageStartupMessages(library(glmmTMB))
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "timing.R"))

files <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::read_json(files[1], simplifyVector = TRUE)

fit <- function(data) {
  glmmTMB(
    as.formula(job$formula), data, get(job$family)(),
    ziformula = as.formula(job$ziformula), dispformula = as.formula(job$dispformula)
  )
}

result <- if (job$task == "glmmTMB") {
  data <- read_data(job)
  timed(function() -2 * as.numeric(logLik(fit(data))), job$repeats)
} else {
  list(status = "n/a", detail = paste("no", job$task, "task"))
}
result$version <- sprintf("%s (R %s)", packageVersion("glmmTMB"), getRversion())
jsonlite::write_json(result, files[2], auto_unbox = TRUE, digits = NA, na = "null")
