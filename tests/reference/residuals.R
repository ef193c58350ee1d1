# Answers of nlme and mmrm for test_residuals_against_r.py. Run it in this folder.
suppressMessages({library(nlme); library(mmrm); library(emmeans); library(car); library(jsonlite)})
sleep <- read.csv("../../data/sleepstudy.csv")
growth <- as.data.frame(Orthodont)
tight <- lmeControl(msTol = 1e-12, tolerance = 1e-10, msMaxIter = 200)

described <- function(fit) list(
  criterion = -2 * c(logLik(fit)), fixef = unname(summary(fit)$tTable[, 1]), se = unname(sqrt(diag(vcov(fit)))),
  sigma = fit$sigma, normalized = unname(c(residuals(fit, type = "normalized"))),
  correlation = if (!is.null(fit$modelStruct$corStruct)) I(unname(coef(fit$modelStruct$corStruct, FALSE))),
  acf = ACF(fit, form = ~ 1 | Subject, maxLag = 3)$ACF)
slopes <- function(...) lme(Reaction ~ Days, sleep, random = ~ 1 | Subject, control = tight, ...)
marginal <- function(...) gls(Reaction ~ Days, sleep, ...)
series <- list(
  ar1 = slopes(correlation = corAR1(form = ~ Days | Subject), weights = varExp(form = ~Days)),
  ma2 = slopes(correlation = corARMA(form = ~ Days | Subject, q = 2)),
  gaussian = slopes(correlation = corGaus(form = ~ Days | Subject)),
  arma = marginal(correlation = corARMA(form = ~ Days | Subject, p = 2, q = 1)),
  nugget = marginal(correlation = corExp(c(5, 0.1), form = ~ Days | Subject, nugget = TRUE)),
  symmetry = marginal(correlation = corCompSymm(form = ~ 1 | Subject), weights = varPower(form = ~ Days + 1)),
  ml = marginal(correlation = corCAR1(form = ~ Days | Subject), method = "ML"))

trial <- function(term) {
  fit <- mmrm(as.formula(paste("FEV1 ~ FEV1_BL + ARMCD * AVISIT +", term)), fev_data, method = "Kenward-Roger",
              vcov = "Kenward-Roger-Linear", optimizer = "BFGS", optimizer_control = list(reltol = 1e-14, maxit = 500))
  means <- as.data.frame(emmeans(fit, ~ ARMCD | AVISIT))
  joint <- df_md(fit, diag(9)[7:9, ])
  covariance <- if (is.list(fit$cov)) fit$cov else list(fit$cov)
  list(criterion = deviance(fit), se = unname(summary(fit)$coefficients[, 2]), df = unname(summary(fit)$coefficients[, 3]),
       covariance = unname(lapply(covariance, unname)), means = means[c("emmean", "SE", "df")],
       joint = c(joint$f_stat, joint$denom_df))
}
terms <- c(paste0(c("us", "ar1", "ar1h", "toep", "toeph", "cs", "csh", "ad", "adh"), "(AVISIT | USUBJID)"),
           paste0(c("us", "ar1", "csh"), "(AVISIT | ARMCD / USUBJID)"))
variogram <- Variogram(series$ar1, form = ~ Days | Subject)
write_json(list(series = lapply(series, described), trials = sapply(terms, trial, simplify = FALSE),
                variogram = variogram$variog, covariance = unclass(getVarCov(series$ar1, "308", "marginal")[[1]])),
           "residuals.json", digits = I(10), auto_unbox = TRUE, null = "null")
