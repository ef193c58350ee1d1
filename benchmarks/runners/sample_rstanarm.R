# One Bayesian fit with rstanarm's default settings. Loading the package is not timed.
suppressPackageStartupMessages(library(rstanarm))

given <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::read_json(given[1], simplifyVector = TRUE)
classes <- if (length(job$factors)) sapply(job$factors, function(f) "character") else NA
data <- read.csv(job$csv, colClasses = classes, na.strings = "")
for (name in names(job$factors)) data[[name]] <- factor(data[[name]], job$factors[[name]]$levels)

family <- if (job$task == "lmer") gaussian() else binomial()
seconds <- system.time(
  fit <- stan_glmer(as.formula(job$formula), data, family, cores = as.integer(given[4]), seed = as.integer(given[5]))
)[["elapsed"]]

jsonlite::write_json(list(seconds = seconds), given[2], auto_unbox = TRUE, digits = NA)
draws <- as.data.frame(fit)
write.csv(draws[!startsWith(names(draws), "b[")], given[3], row.names = FALSE)
