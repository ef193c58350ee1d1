# lme4's answers for the shipped data, tightly converged. Run in this folder: Rscript fits.R
suppressMessages({library(lme4); library(splines)})
source("write.R")
for (name in c("Orthodont", "Machines", "Oats")) assign(name, as.data.frame(getExportedValue("nlme", name)))
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-12, maxfun = 1e6), calc.derivs = FALSE)

# Weights, offsets and subsets are expressions, which both R and lmerpy read.
fit_case <- function(case, fitter = lmer, ...) {
  expressions <- lapply(case$arguments, function(each) if (is.character(each)) str2lang(each) else each)
  suppressMessages(do.call(fitter, c(list(as.formula(case$formula), as.name(case$data)), expressions, list(...))))
}
case <- function(data, formula, ...) list(data = data, formula = formula, arguments = list(...))
some <- function(x) unname(x[seq(1, length(x), by = 7)])

describe <- function(case) {
  m <- fit_case(case, control = tight)
  plain <- !grepl("diag|cs\\(|ar1", case$formula)
  modes <- as.data.frame(ranef(m))
  c(case, list(
    names = I(as.character(names(fixef(m)))), fixef = I(unname(fixef(m))), vcov = unname(as.matrix(vcov(m))), sigma = sigma(m),
    logLik = c(logLik(m)), df = attr(logLik(m), "df"), AIC = AIC(m), BIC = BIC(m), nobs = nobs(m),
    ngrps = as.list(ngrps(m)), singular = isSingular(m), covariances = unname(lapply(VarCorr(m), function(v) unname(v[, , drop = FALSE]))),
    varcorr = if (plain) as.list(as.data.frame(VarCorr(m))), ranef = as.list(modes),
    coef = lapply(coef(m), function(each) as.list(each[1, , drop = FALSE])),
    fitted = some(fitted(m)), pearson = some(residuals(m, "pearson", scaled = TRUE)),
    population = some(predict(m, re.form = NA)),
    parts = if (plain) list(
      theta = as.list(getME(m, "theta")), u = some(getME(m, "u")), b = some(getME(m, "b")[, 1]), RX = unname(getME(m, "RX")),
      Lambda = some(Matrix::rowSums(getME(m, "Lambda"))), A = some(Matrix::rowSums(getME(m, "A"))),
      counts = lapply(getME(m, c("Gp", "p_i", "l_i", "q_i", "n", "p", "q", "k", "m", "n_rtrms", "n_rfacs", "REML")), unname)
    )
  ))
}
mixed <- list(
  case("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
  case("sleepstudy", "Reaction ~ Days + (Days | Subject)", REML = FALSE),
  case("sleepstudy", "Reaction ~ Days + (Days || Subject)"),
  case("sleepstudy", "Reaction ~ 0 + (Days | Subject)", REML = FALSE),
  case("sleepstudy", "Reaction ~ Days + (Days | Subject)", weights = "1 + Days %% 3"),
  case("sleepstudy", "Reaction ~ Days + offset(Days^2) + (1 | Subject)", subset = "Days > 1"),
  case("sleepstudy", "log(Reaction) ~ ns(Days, 3) + (poly(Days, 2) | Subject)"),
  case("sleepstudy", "Reaction ~ Days + I(2 * Days) + (1 | Subject)"),
  case("sleepstudy", "Reaction ~ Days + diag(Days | Subject)"),
  case("sleepstudy", "Reaction ~ Days + ar1(0 + factor(Days) | Subject)"),
  case("Dyestuff", "Yield ~ (1 | Batch)"),
  case("Dyestuff2", "Yield ~ (1 | Batch)"),
  case("Penicillin", "diameter ~ (1 | plate) + (1 | sample)"),
  case("Pastes", "strength ~ (1 | batch/cask)"),
  case("cake", "angle ~ recipe * temperature + (1 | recipe:replicate)"),
  case("Orthodont", "distance ~ age * Sex + (age | Subject)"),
  case("Machines", "score ~ Machine + (0 + Machine | Worker)"),
  case("Machines", "score ~ Machine + cs(0 + Machine | Worker)"),
  case("Machines", "score ~ Machine + cs(0 + Machine | Worker, hom = TRUE)"),
  case("Machines", "score ~ Machine + diag(0 + Machine | Worker, hom = TRUE)"),
  case("Oats", "yield ~ nitro + Variety + (1 | Block/Variety)"),
  case("Arabidopsis", "log1p(total.fruits) ~ nutrient * amd + (1 | reg/popu) + (1 | gen)")
)

describe_lm <- function(case) {
  m <- fit_case(case, lm)
  s <- summary(m)
  c(case, list(
    names = I(rownames(coef(s))), table = unname(coef(s)), sigma = sigma(m), logLik = c(logLik(m)), AIC = AIC(m),
    deviance = deviance(m), confint = unname(confint(m)), fitted = some(fitted(m))
  ))
}
plain <- list(
  case("sleepstudy", "Reaction ~ Days"), case("cake", "angle ~ 0 + recipe + temp", weights = "temp/100"),
  case("Oats", "yield ~ Variety * nitro + offset(10 * nitro^2)")
)

slopes <- lmer(Reaction ~ Days + (Days | Subject), sleepstudy, control = tight)
intercepts <- lmer(Reaction ~ Days + (1 | Subject), sleepstudy, control = tight)
pooled <- lm(Reaction ~ Days, sleepstudy)
oats <- lmer(yield ~ nitro + (1 | Block/Variety), Oats, control = tight)
new <- data.frame(nitro = c(0.1, 0.3, 0.9), Block = c("I", "IV", "new"), Variety = c("Victory", "new", "Victory"))
separate <- lmList(Reaction ~ Days | Subject, sleepstudy)
as_matrix <- function(x) unname(as.matrix(as.data.frame(x)))

write_cases("fits.json", list(
  lmer = lapply(mixed, describe), lm = lapply(plain, describe_lm),
  anova = list(
    mixed = as_matrix(anova(slopes, intercepts, pooled)),
    lm = as_matrix(anova(update(pooled, . ~ 1), pooled, update(pooled, . ~ . + Subject)))
  ),
  predict = list(
    new = as.list(new), all = unname(predict(oats, new, allow.new.levels = TRUE)),
    block = unname(predict(oats, new, re.form = ~ (1 | Block), allow.new.levels = TRUE)),
    none = unname(predict(oats, new, re.form = ~0))
  ),
  wald = list(ends = unname(confint(slopes, "beta_", method = "Wald", level = 0.9))),
  lmList = list(
    coef = as_matrix(coef(separate)), sigma = sigma(separate), errors = unname(summary(separate)$coefficients[, 2, ]),
    unpooled = unname(t(sapply(separate, function(m) coef(summary(m))[, 2])))
  ),
  printed = list(summary = capture.output(summary(slopes)), fit = capture.output(slopes))
))
