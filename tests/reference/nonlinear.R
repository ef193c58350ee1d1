# Writes nonlinear.json. From this folder: Rscript nonlinear.R
library(nlme)

by_nlme <- function(data, formula, fit) {
  list(
    data = data, formula = formula, logLik = as.numeric(logLik(fit)), npar = attr(logLik(fit), "df"),
    coef = unname(fixef(fit)), se = unname(sqrt(diag(vcov(fit)))), sigma = fit$sigma,
    sd = I(unname(head(as.numeric(VarCorr(fit)[, "StdDev"]), -1)))
  )
}
by_nls <- function(data, model) {
  fit <- nls(as.formula(model), data, control = nls.control(tol = 1e-6))
  list(formula = paste(model, "~ 1"), data = data, coef = as.list(coef(fit)), logLik = as.numeric(logLik(fit)))
}
theoph <- "conc ~ SSfol(Dose, Time, lKe, lKa, lCl)"
rates <- c(lKe = -2.5, lKa = 0.5, lCl = -3)

answers <- list(
  nlme = list(
    by_nlme("Orange", "circumference ~ SSlogis(age, Asym, xmid, scal) ~ Asym | Tree", nlme(
      circumference ~ SSlogis(age, Asym, xmid, scal), Orange, Asym + xmid + scal ~ 1, Asym ~ 1,
      start = c(200, 725, 350)
    )),
    by_nlme("Loblolly", "height ~ SSasymp(age, Asym, R0, lrc) ~ Asym | Seed", nlme(
      height ~ SSasymp(age, Asym, R0, lrc), Loblolly, Asym + R0 + lrc ~ 1, Asym ~ 1,
      start = c(103, -8.5, -3.3)
    )),
    by_nlme("Theoph", paste(theoph, "~ (lKa + lCl || Subject)"), nlme(
      conc ~ SSfol(Dose, Time, lKe, lKa, lCl), Theoph, lKe + lKa + lCl ~ 1, pdDiag(lKa + lCl ~ 1),
      start = rates
    )),
    by_nlme("Theoph", paste(theoph, "~ lKe + lKa + lCl + lCl:Wt + (lKa | Subject) + (lCl | Subject)"), nlme(
      conc ~ SSfol(Dose, Time, lKe, lKa, lCl), Theoph, list(lKe + lKa ~ 1, lCl ~ Wt), pdDiag(lKa + lCl ~ 1),
      start = c(rates, 0)
    ))
  ),
  nls = list(
    by_nls(as.data.frame(Orange)[c("age", "circumference")], "circumference ~ SSlogis(age, Asym, xmid, scal)"),
    by_nls(as.data.frame(Loblolly)[c("age", "height")], "height ~ SSasymp(age, Asym, R0, lrc)"),
    by_nls(as.data.frame(Theoph)[1:11, c("Dose", "Time", "conc")], theoph),
    by_nls(Puromycin[c("conc", "rate")], "rate ~ SSmicmen(conc, Vm, K)")
  ),
  # lme4 takes the expected information.
  lme4 = as.numeric(logLik(lme4::nlmer(
    conc ~ SSfol(Dose, Time, lKe, lKa, lCl) ~ (lKa | Subject) + (lCl | Subject), Theoph,
    start = rates, control = lme4::nlmerControl(tolPwrss = 1e-12)
  )))
)
jsonlite::write_json(answers, "nonlinear.json", auto_unbox = TRUE, digits = NA, dataframe = "columns")
