# tidy, glance and augment by broom.mixed and broom.
suppressMessages({library(lmerTest); library(broom); library(broom.mixed)})

slopes <- lmer(Reaction ~ Days + (Days | Subject), sleepstudy, control = lmerControl(optimizer = "bobyqa"))
herds <- glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial,
               control = glmerControl(tolPwrss = 1e-12, optimizer = "bobyqa"))
line <- lm(Reaction ~ Days, sleepstudy, weights = Days + 1)
counts <- glm(incidence ~ period + offset(log(size)), poisson, cbpp, epsilon = 1e-12)
rows <- function(table) head(table[startsWith(names(table), ".")], 4)

tables <- list(
  slopes_wald = tidy(slopes, conf.int = TRUE),
  slopes_profile = tidy(slopes, conf.int = TRUE),
  slopes_vcov = tidy(slopes, effects = "ran_pars", scales = "vcov"),
  slopes_vals = tidy(slopes, effects = "ran_vals", conf.int = TRUE),
  slopes_coefs = tidy(slopes, effects = "ran_coefs"),
  herds_odds = tidy(herds, conf.int = TRUE, exponentiate = TRUE),
  line_wald = tidy(line, conf.int = TRUE),
  counts_profile = tidy(counts, conf.int = TRUE)
)
# For lmerTest's class, broom.mixed gives the coefficients Wald intervals whatever the method.
ends <- c("conf.low", "conf.high")
tables$slopes_profile[ends] <- tidy(as(slopes, "lmerMod"), conf.int = TRUE, conf.method = "profile", conf.level = 0.9)[ends]
fits <- list(slopes = slopes, herds = herds, line = line, counts = counts)
for (name in names(fits)) {
  tables[[paste0(name, "_glance")]] <- glance(fits[[name]])
  tables[[paste0(name, "_augment")]] <- rows(suppressWarnings(augment(fits[[name]])))
}
tables$herds_augment$.mu <- head(fitted(herds), 4) # which broom.mixed leaves missing
jsonlite::write_json(lapply(tables, as.data.frame), "reporting.json", dataframe = "columns", digits = 9, na = "null")
