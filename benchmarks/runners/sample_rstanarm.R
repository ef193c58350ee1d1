# One Bayesian fit with rstanarm's default settings. Loading the package is not timed.
suppressPackageStartupMessages(library(rstanarm))
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "timing.R"))

given <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::read_json(given[1], simplifyVector = TRUE)
data <- read_data(job)

family <- if (job$task == "lmer") gaussian() else binomial()
seconds <- system.time(
  fit <- stan_glmer(as.formula(job$formula), data, family, cores = as.integer(given[4]), seed = as.integer(given[5]))
)[["elapsed"]]

jsonlite::write_json(list(seconds = seconds), given[2], auto_unbox = TRUE, digits = NA)
draws <- as.data.frame(fit)
write.csv(draws[!startsWith(names(draws), "b[")], given[3], row.names = FALSE)
