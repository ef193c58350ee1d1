# ordinal's task with its default settings, which include the Hessian.
suppressPackageStartupMessages(library(ordinal))
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "timing.R"))

files <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::read_json(files[1], simplifyVector = TRUE)

result <- if (job$task == "clmm") {
  data <- read_data(job)
  timed(function() -2 * as.numeric(logLik(clmm(as.formula(job$formula), data))), job$repeats)
} else {
  list(status = "n/a", detail = paste("no", job$task, "task"))
}
result$version <- sprintf("%s (R %s)", packageVersion("ordinal"), getRversion())
jsonlite::write_json(result, files[2], auto_unbox = TRUE, digits = NA, na = "null")
