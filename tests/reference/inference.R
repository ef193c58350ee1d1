# lmerTest's and lme4's tests and profiles on unbalanced parts of the shipped data. Run here: Rscript inference.R
suppressMessages(library(lmerTest))
source("write.R")
for (name in c("Orthodont", "Machines", "Oats")) assign(name, as.data.frame(getExportedValue("nlme", name)))
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10, maxfun = 2e4), calc.derivs = FALSE)
frame <- function(x) list(index = I(rownames(x)), columns = I(colnames(x)), data = unname(as.matrix(x)))

# Every case loses an irregular 29% of its rows, and any in `without`.
fit_case <- function(data, formula, without = "FALSE", ...) {
  d <- get(data)
  rows <- which(seq_len(nrow(d))^2 %% 7 > 1 | seq_len(nrow(d)) %% 3 == 0)
  rows <- setdiff(rows, which(eval(str2lang(without), d)))
  m <- suppressMessages(do.call(lmer, list(as.formula(formula), d[rows, ], control = tight, ...)))
  list(fit = m, case = list(data = data, formula = formula, rows = rows - 1, arguments = list(...)))
}
tests <- function(..., kr = TRUE) {
  made <- fit_case(...)
  m <- made$fit
  suppressMessages(c(made$case, list(
    coefficients = frame(coef(summary(m))), anova = lapply(1:3, function(type) frame(anova(m, type = type))),
    sequential = frame(anova(m, ddf = "lme4")), drop1 = frame(drop1(as(m, "lmerMod"), test = "Chisq")),
    kr_coefficients = if (kr) frame(coef(summary(m, ddf = "Kenward-Roger"))),
    kr_anova = if (kr) frame(anova(m, ddf = "Kenward-Roger"))
  )))
}
reading <- function(..., groups) {
  made <- fit_case(...)
  m <- as(made$fit, "lmerMod")
  left_out <- influence(m, groups, maxfun = 2000)
  # influence() stops its refits early, which leaves errors of 0.5% in dfbeta.
  d <- get(made$case$data)[made$case$rows + 1, ]
  slot <- grep("^fixed.effects\\[", names(left_out))
  for (level in rownames(left_out[[slot]])) {
    without <- suppressMessages(lme4::lmer(formula(m), d[d[[groups]] != level, ], control = tight))
    left_out[[slot]][level, ] <- fixef(without)
  }
  suppressMessages(c(made$case, list(
    groups = groups, ranova = frame(ranova(made$fit)), hatvalues = unname(hatvalues(m)), cooks = unname(cooks.distance(m)),
    se = unname(predict(m, se.fit = TRUE)$se.fit), dfbeta = frame(dfbeta(left_out)),
    group_cooks = cooks.distance(left_out), profile = frame(confint(lme4::lmer(formula(m), get(made$case$data)[made$case$rows + 1, ]), signames = FALSE))
  )))
}
write_cases("inference.json", list(
  tests = list(
    tests("cake", "angle ~ recipe * temperature + (1 | recipe:replicate)"),
    tests("cake", "angle ~ recipe * temperature + (1 | recipe:replicate)", "recipe == 'B' & temp == 195"),
    tests("cake", "angle ~ 0 + recipe * factor(temp) + (1 | replicate/recipe)"),
    tests("cake", "angle ~ recipe * poly(temp, 2) + (1 | replicate)", contrasts = list(recipe = "contr.helmert")),
    tests("Oats", "yield ~ Variety * nitro + I(nitro^2) + (1 | Block/Variety)"),
    tests("Orthodont", "distance ~ age * Sex + (age | Subject)"),
    tests("Machines", "score ~ Machine + (0 + Machine | Worker)"),
    tests("sleepstudy", "Reaction ~ Days + (Days || Subject)", REML = FALSE, kr = FALSE),
    tests("Arabidopsis", "sqrt(total.fruits) ~ factor(nutrient) * amd * status + (1 | popu/gen)")
  ),
  reading = list(
    reading("sleepstudy", "Reaction ~ Days + (Days | Subject)", groups = "Subject"),
    reading("Penicillin", "diameter ~ (1 | plate) + (1 | sample)", groups = "plate"),
    reading("cake", "angle ~ temp + (1 | replicate/recipe)", groups = "replicate")
  )
))
