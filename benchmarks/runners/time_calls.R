# Times calls on one fit, each in a process of its own that is stopped if it runs too long.
source(file.path(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))), "timing.R"))

files <- commandArgs(trailingOnly = TRUE)
job <- jsonlite::read_json(files[1], simplifyVector = TRUE)
data <- read_data(job)
path <- tempfile()
pdf(NULL)

suppressPackageStartupMessages(library(lme4))
emmeans::emm_options(lmer.df = "satterthwaite", lmerTest.limit = Inf)
formula <- as.formula(job$formula)
fit <- switch(job$task,
  lmer = lmer(formula, data),
  glmer = glmer(formula, data, binomial),
  stan_lmer = rstanarm::stan_glmer(formula, data, cores = 2, seed = 1, refresh = 0)
)
saveRDS(fit, path)

# The derivatives behind Satterthwaite's df, which lmerpy also computes on first use.
with_df <- function(fit) if (isLMM(fit)) lmerTest::as_lmerModLmerTest(fit) else fit

seconds <- list()
for (name in names(job$calls)) {
  code <- str2lang(job$calls[[name]])
  child <- parallel::mcparallel(timed(function() capture.output(invisible(eval(code))), job$repeats)$seconds)
  answer <- parallel::mccollect(child, wait = FALSE, timeout = 2 * job$limit)[[1]] # a warm-up and one call
  if (is.null(answer)) tools::pskill(child$pid, tools::SIGKILL)
  seconds[[name]] <- if (is.null(answer)) "stopped" else if (is.numeric(answer)) answer else "failed"
}
jsonlite::write_json(seconds, files[2], auto_unbox = TRUE, digits = NA)
