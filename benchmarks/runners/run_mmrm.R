# mmrm's tasks. Kenward-Roger has the linear form, which is lmerpy's and the faster of mmrm's two.
suppressPackageStartupMessages(library(mmrm))
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "timing.R"))

files <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::read_json(files[1], simplifyVector = TRUE)

tasks <- list(
  mmrm = function(data) deviance(mmrm(as.formula(job$formula), data)),
  mmrm_kenward_roger = function(data) {
    fit <- mmrm(as.formula(job$formula), data, method = "Kenward-Roger", vcov = "Kenward-Roger-Linear")
    summary(fit)
    deviance(fit)
  }
)
result <- if (job$task %in% names(tasks)) {
  data <- read_data(job)
  timed(function() tasks[[job$task]](data), job$repeats)
} else {
  list(status = "n/a", detail = paste("no", job$task, "task"))
}
result$version <- sprintf("%s (R %s)", packageVersion("mmrm"), getRversion())
jsonlite::write_json(result, files[2], auto_unbox = TRUE, digits = NA, na = "null")
