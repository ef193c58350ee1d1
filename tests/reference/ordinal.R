# Writes ordinal.json. From this folder: Rscript ordinal.R
library(ordinal)
library(emmeans)

described <- function(fit, call, data, formula, args) {
  list(
    call = call, data = data, formula = formula, args = args, logLik = as.numeric(logLik(fit)),
    npar = attr(logLik(fit), "df"), names = I(names(coef(fit))), coef = I(unname(coef(fit))),
    se = I(unname(sqrt(diag(vcov(fit)))[seq_along(coef(fit))])),
    sd = I(if (call == "clmm") sort(unname(unlist(lapply(VarCorr(fit), attr, "stddev")))) else numeric())
  )
}
case <- function(call, data, formula, ..., scale = NULL) {
  args <- list(...)
  given <- c(list(as.formula(formula), data = get(data)), args, if (!is.null(scale)) list(scale = as.formula(scale)))
  described(do.call(call, given), call, data, formula, c(args, dispformula = scale))
}

fits <- list()
for (link in c("logit", "probit", "cloglog", "loglog", "cauchit")) {
  for (threshold in c("flexible", "equidistant", "symmetric")) {
    fits <- c(fits, list(case("clm", "soup", "SURENESS ~ PROD + DAY", link = link, threshold = threshold)))
  }
  fits <- c(fits, list(case("clm", "soup", "SURENESS ~ PROD + DAY", link = link, scale = "~ PROD + SOUPFREQ")))
}
# In ordinal 2025.12-29, clmm's "cloglog" is clm's "loglog" and the reverse. lmerpy follows clm and the definitions.
for (link in c("logit", "probit", "cloglog", "loglog")) {
  fit <- case("clmm", "wine", "rating ~ temp + contact + (1 | judge)", link = link, nAGQ = 15)
  fit$args$link <- switch(link, cloglog = "loglog", loglog = "cloglog", link)
  fits <- c(fits, list(fit))
}
fits <- c(fits, list(
  case("clm", "wine", "rating ~ temp * contact", threshold = "symmetric"),
  case("clmm", "wine", "rating ~ temp + contact + (1 | judge)", threshold = "symmetric", nAGQ = 10),
  case("clmm", "wine", "rating ~ temp + contact + (1 | judge)", threshold = "equidistant"),
  case("clmm", "soup", "SURENESS ~ PROD + (PROD | RESP)", link = "probit"),
  case("clmm", "soup", "SURENESS ~ DAY + (1 | RESP) + (1 | PRODID)", link = "logit")
))

scaled <- clm(SURENESS ~ PROD + DAY, scale = ~PROD, data = soup, link = "probit")
new <- expand.grid(PROD = levels(soup$PROD), DAY = levels(soup$DAY))
plain <- clm(SURENESS ~ PROD * DAY + SOUPFREQ + as.numeric(EASY), data = soup)
mixed <- clmm(rating ~ temp + contact + (1 | judge), data = wine)
means <- function(fit, specs, mode) {
  grid <- emmeans(fit, as.formula(specs), mode = mode)
  list(specs = specs, mode = mode, table = as.data.frame(summary(grid)), pairs = as.data.frame(pairs(grid)))
}
tested <- function(table) list(terms = rownames(table)[-1], Df = table$Df[-1], LRT = table$LRT[-1])

answers <- list(
  fits = fits,
  prob = predict(scaled, new, se.fit = TRUE, interval = TRUE),
  nominal = tested(nominal_test(plain)),
  scale = tested(scale_test(clm(SURENESS ~ PROD + DAY + SOUPFREQ, data = soup))),
  profile = confint(clm(rating ~ temp + contact, data = wine)),
  mixed_means = list(
    means(mixed, "~ temp", "latent"), means(mixed, "~ rating | temp", "prob"), means(mixed, "~ temp | rating", "prob"),
    means(mixed, "~ temp | contact", "mean.class"), means(mixed, "~ temp | cut", "cum.prob"),
    means(mixed, "~ cut | temp", "exc.prob"), means(mixed, "~ cut | temp", "linear.predictor")
  ),
  scaled_means = list(
    means(scaled, "~ PROD", "latent"), means(scaled, "~ PROD | SURENESS", "prob"), means(scaled, "~ PROD", "mean.class"),
    means(scaled, "~ PROD | cut", "linear.predictor"), means(scaled, "~ PROD", "scale")
  )
)
jsonlite::write_json(answers, "ordinal.json", auto_unbox = TRUE, digits = 8)
