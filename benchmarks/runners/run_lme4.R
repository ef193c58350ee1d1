# lme4's tasks with its default settings, timed as timing.py times the Python packages.
suppressPackageStartupMessages(library(lme4))

files <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::read_json(files[1], simplifyVector = TRUE)

classes <- if (length(job$factors)) sapply(job$factors, function(f) "character") else NA
data <- read.csv(job$csv, colClasses = classes, na.strings = "")
for (name in names(job$factors)) {
  f <- job$factors[[name]]
  data[[name]] <- factor(data[[name]], f$levels, ordered = f$ordered)
}

with_intervals <- function(...) {
  fit <- lmer(as.formula(job$formula), data)
  confint(fit, quiet = TRUE, ...)
  fit
}

tasks <- list(
  lmer = function() lmer(as.formula(job$formula), data),
  glmer = function() glmer(as.formula(job$formula), data, binomial),
  boot = function() with_intervals(method = "boot", nsim = job$nsim, seed = 1),
  profile = function() with_intervals(method = "profile")
)

peak_mb <- function() {
  if (!file.exists("/proc/self/status")) return(NA)
  line <- grep("^VmHWM", readLines("/proc/self/status"), value = TRUE)
  as.numeric(gsub("[^0-9]", "", line)) * 1024 / 1e6
}

time_task <- function(task, rule) {
  task()
  seconds <- numeric()
  repeat {
    start <- Sys.time() # finer than proc.time()'s millisecond
    criterion <- -2 * as.numeric(logLik(task()))
    seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
    enough <- length(seconds) >= rule$least && sum(seconds) >= rule$seconds
    if (enough || length(seconds) >= rule$most || sum(seconds) >= rule$patience) break
  }
  list(seconds = median(seconds), repeats = length(seconds), criterion = criterion, peak_mb = peak_mb())
}

result <- if (job$task %in% names(tasks)) {
  time_task(tasks[[job$task]], job$repeats)
} else {
  list(status = "n/a", detail = paste("no", job$task, "task"))
}
result$version <- sprintf("%s (R %s)", packageVersion("lme4"), getRversion())
jsonlite::write_json(result, files[2], auto_unbox = TRUE, digits = NA, na = "null")
