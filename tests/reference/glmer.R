# R's generalised fits of the shipped data, tightly converged. Run in this folder: Rscript glmer.R
suppressMessages(library(lme4))
source("write.R")
tight <- glmerControl("bobyqa", optCtrl = list(rhoend = 1e-10, maxfun = 1e5), tolPwrss = 1e-13)
some <- function(x) unname(x[round(seq(1, length(x), length.out = 12))])
case <- function(data, formula, family, link, ...) {
  list(data = data, formula = formula, family = family, link = link, arguments = list(...))
}

# Weights, offsets and subsets are expressions, which both R and lmerpy read.
fit_case <- function(case, fitter, family = get(sub("_", ".", case$family))(case$link), ...) {
  expressions <- lapply(case$arguments, function(each) if (is.character(each)) str2lang(each) else each)
  do.call(fitter, c(list(as.formula(case$formula), data = as.name(case$data), family = family), expressions, list(...)))
}
by_row <- function(m) list(
  link = some(predict(m)), response = some(predict(m, type = "response")),
  residuals = sapply(c("deviance", "pearson", "working", "response"), function(type) some(residuals(m, type)), simplify = FALSE)
)

mixed <- function(case) {
  shape <- NULL
  if (case$family == "negative_binomial") {
    at <- function(shape) fit_case(case, glmer, MASS::negative.binomial(shape, case$link), control = tight)
    shape <- exp(optimize(function(t) -logLik(at(exp(t))), c(-1, 2), tol = 1e-7)$minimum)
  }
  m <- if (is.null(shape)) fit_case(case, glmer, control = tight) else at(shape)
  # With quadrature, lme4 measures its log-likelihood from the saturated model's.
  y <- getME(m, "y")
  saturated <- if (getME(m, "devcomp")$dims[["nAGQ"]] > 1) family(m)$aic(y, weights(m), y, weights(m), 0) else 0
  covariance <- as.matrix(vcov(m))
  if (case$link == "identity") {
    # lme4's fixed step of 1e-4 is lost in rounding for coefficients this large, so difference its deviance afresh.
    objective <- fit_case(case, glmer, family(m), control = tight, devFunOnly = TRUE)
    hessian <- optimHess(c(getME(m, "theta"), fixef(m)), objective, control = list(ndeps = rep(0.02, 3)))
    covariance <- solve(hessian / 2)[-1, -1]
  }
  c(case, list(
    fixef = I(unname(fixef(m))), se = I(unname(sqrt(diag(covariance)))), shape = shape,
    logLik = c(logLik(m)) - saturated / 2, df = attr(logLik(m), "df"), deviance = sum(residuals(m)^2),
    covariances = unname(lapply(VarCorr(m), function(v) unname(v[, , drop = FALSE]))),
    modes = some(as.data.frame(ranef(m))$condval), condsd = some(as.data.frame(ranef(m))$condsd),
    population = some(predict(m, re.form = NA, type = "response")), rows = by_row(m)
  ))
}
plain <- function(case) {
  m <- fit_case(case, glm, control = glm.control(1e-14, 200))
  c(case, list(
    table = unname(coef(summary(m))), columns = colnames(coef(summary(m))), logLik = c(logLik(m)),
    deviance = deviance(m), rows = by_row(m)
  ))
}
template <- function(case) {
  m <- fit_case(case, glmmTMB::glmmTMB, start = list(beta = c(get(case$family)(case$link)$linkfun(1), 0), theta = -2))
  c(case, list(
    fixef = unname(glmmTMB::fixef(m)$cond), se = unname(sqrt(diag(vcov(m)$cond))), sigma = sigma(m),
    sd = sqrt(c(glmmTMB::VarCorr(m)$cond[[1]])), logLik = c(logLik(m)), df = attr(logLik(m), "df")
  ))
}

herds <- "cbind(incidence, size - incidence) ~ period + (1 | herd)"
fruits <- "I(total.fruits + 3) ~ amd + (1 | popu)"
binomial_links <- c("logit", "probit", "cloglog", "cauchit", "log")
count_links <- c("log", "sqrt", "identity")
each_link <- function(data, formula, family, links) lapply(links, function(link) case(data, formula, family, link))
write_cases("glmer.json", list(
  mixed = lapply(c(
    each_link("cbpp", herds, "binomial", binomial_links),
    each_link("Arabidopsis", fruits, "poisson", count_links),
    each_link("Arabidopsis", fruits, "negative_binomial", count_links),
    list(
      case("cbpp", herds, "binomial", "logit", nAGQ = 0),
      case("cbpp", herds, "binomial", "probit", nAGQ = 0),
      case("cbpp", herds, "binomial", "logit", nAGQ = 9),
      case("cbpp", herds, "binomial", "logit", weights = "1 + size %% 3"),
      case("cbpp", "I(incidence / size) ~ period + (1 | herd)", "binomial", "logit", weights = "size"),
      case("cbpp", "incidence ~ period + offset(log(size)) + (1 | herd)", "poisson", "log", nAGQ = 5),
      case("VerbAgg", "r2 ~ btype + (1 | id) + (1 | item)", "binomial", "probit", subset = "Anger < 15"),
      case("grouseticks", "TICKS ~ YEAR + (1 | LOCATION / BROOD)", "poisson", "log"),
      case("sleepstudy", "round(Reaction / 3) ~ I(Days / 10) + (I(Days / 10) | Subject)", "poisson", "log")
    )
  ), mixed),
  plain = lapply(c(
    each_link("cbpp", "cbind(incidence, size - incidence) ~ period", "binomial", binomial_links),
    each_link("grouseticks", "TICKS ~ YEAR", "poisson", count_links),
    each_link("sleepstudy", "Reaction ~ Days", "Gamma", c("inverse", "log", "identity")),
    each_link("sleepstudy", "Reaction ~ Days", "inverse_gaussian", c("1/mu^2", "inverse", "log", "identity")),
    each_link("sleepstudy", "Reaction ~ Days", "gaussian", c("log", "inverse", "sqrt"))
  ), plain),
  glmmTMB = lapply(c(
    each_link("sleepstudy", "I(Reaction / 300) ~ Days + (1 | Subject)", "Gamma", c("inverse", "log", "identity")),
    each_link("sleepstudy", "I(Reaction / 300) ~ Days + (1 | Subject)", "gaussian", c("log", "inverse", "sqrt"))
  ), template),
  printed = list(summary = capture.output(summary(glmer(as.formula(herds), cbpp, binomial, control = tight))))
))
