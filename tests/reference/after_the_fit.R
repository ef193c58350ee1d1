# effectsize, parameters, performance, lmerTest's step and mice's pool. Run in this folder: Rscript after_the_fit.R
suppressMessages({library(lmerTest); library(effectsize); library(performance)})
source("write.R")
Orthodont <- as.data.frame(nlme::Orthodont)
cake <- cake[-seq(5, 270, 7), ]  # unbalanced
model <- function(data, formula, family = NULL, ...) {
  arguments <- list(as.formula(formula), data = as.name(data), ...)
  fitter <- if (grepl("|", formula, fixed = TRUE)) c("lmer", "glmer") else c("lm", "glm")
  suppressMessages(suppressWarnings(do.call(fitter[1 + !is.null(family)], c(arguments, family = family))))
}
numbers <- function(x) unname(as.matrix(Filter(is.numeric, as.data.frame(x))))
case <- function(data, formula, ..., family = NULL) list(data = data, formula = formula, family = family, ...)

sizes <- function(data, formula, name, ...) {
  found <- numbers(get(name)(model(data, formula), ..., verbose = FALSE))
  case(data, formula, name = name, options = list(...), values = pmin(found, 1e300))
}
baked <- "angle ~ recipe * temperature + (1 | recipe:replicate)"
kinds <- c("eta_squared", "omega_squared", "epsilon_squared", "cohens_f", "cohens_f_squared")
effect_sizes <- c(
  lapply(kinds, function(name) sizes("cake", baked, name, alternative = "two.sided")),
  lapply(kinds[1:4], function(name) sizes("cake", "angle ~ recipe + replicate + temp", name, ci = 0.9)),
  lapply(kinds[1:3], function(name) sizes("cake", "angle ~ recipe + replicate + temp", name, partial = FALSE)),
  list(sizes("Orthodont", "distance ~ age * Sex + (1 | Subject)", "eta_squared", alternative = "less"))
)

standardised <- function(data, formula, ..., family = NULL) {
  found <- suppressMessages(standardize_parameters(model(data, formula, family), ..., verbose = FALSE))
  case(data, formula, family = family, options = list(...), values = numbers(found))
}
growth <- "distance ~ age * Sex + (age | Subject)"
ticks <- "TICKS ~ YEAR + cHEIGHT + (1 | BROOD)"
standardized <- list(
  standardised("Orthodont", growth, method = "refit"),
  standardised("Orthodont", growth, method = "basic"),
  standardised("Orthodont", growth, method = "pseudo"),
  standardised("sleepstudy", "Reaction ~ Days + I(Days^2) + (Days || Subject)", method = "refit"),
  standardised("cake", "angle ~ recipe * temp", two_sd = TRUE),
  standardised("grouseticks", ticks, method = "refit", family = "poisson"),
  standardised("VerbAgg", "r2 ~ Anger + Gender", method = "basic", family = "binomial")
)

collinear <- function(data, formula, family = NULL) {
  found <- suppressMessages(check_collinearity(model(data, formula, family)))
  case(data, formula, family = family, values = numbers(found)[, 1:5])
}
collinearity <- list(collinear("cake", "angle ~ recipe * temp + (1 | replicate)"), collinear("Orthodont", "distance ~ age * Sex"))

stepped <- function(data, formula, ...) {
  found <- suppressMessages(suppressWarnings(step(model(data, formula), ...)))
  table <- function(x) list(index = I(rownames(x)), columns = colnames(x), data = numbers(x))
  case(data, formula, options = list(...), random = table(found$random), fixed = table(found$fixed),
       fixef = as.list(fixef(get_model(found))))
}
steps <- list(
  stepped("cake", "angle ~ recipe * temp + (1 | recipe:replicate) + (1 | replicate) + (1 | temperature)"),
  stepped("Orthodont", "distance ~ age * Sex + I(age^2) + (age | Subject)", ddf = "Kenward-Roger"),
  stepped("cake", "angle ~ recipe * temp + (1 | recipe:replicate)", keep = "recipe")
)

absent <- seq(3, 108, 5)
set.seed(1)
guesses <- round(Orthodont$distance[absent] + matrix(rnorm(5 * length(absent), sd = 2), ncol = 5), 1)
pooled <- function(formula, dfcom) {
  fits <- lapply(1:5, function(i) {
    Orthodont$distance[absent] <- guesses[, i]
    lm(as.formula(formula), Orthodont)
  })
  found <- mice::pool(fits, dfcom = dfcom)
  tests <- summary(found, conf.int = TRUE)[c("estimate", "std.error", "statistic", "df", "conf.low", "conf.high")]
  values <- numbers(cbind(tests, summary(found)["p.value"], found$pooled[c("riv", "lambda", "fmi")]))
  case("Orthodont", formula, dfcom = dfcom, values = values)
}

scaled <- function(data, formula, family = NULL) {
  m <- model(data, formula, family)
  case(data, formula, family = family, rstudent = unname(head(rstudent(m))),
       rstandard = if (!inherits(m, "merMod")) unname(head(rstandard(m))))
}
herds <- "cbind(incidence, size - incidence) ~ period"
write_cases("after_the_fit.json", list(
  effect_sizes = effect_sizes, standardized = standardized, collinearity = collinearity, steps = steps,
  imputed = list(rows = absent - 1, values = t(guesses)),
  pooled = list(pooled("distance ~ age * Sex", NULL), pooled("distance ~ age + Sex", 20)),
  residuals = list(
    scaled("cake", "angle ~ recipe + temp"), scaled("cake", "angle ~ recipe + temp", "Gamma"),
    scaled("cbpp", herds, "binomial"), scaled("cake", baked)
  ),
  sdif = list(fixef = as.list(coef(lm(angle ~ recipe * temp + replicate, cake, contrasts = list(
    recipe = MASS::contr.sdif(levels(cake$recipe)), replicate = MASS::contr.sdif(levels(cake$replicate))
  )))))
))
