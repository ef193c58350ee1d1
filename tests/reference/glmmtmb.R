# glmmTMB's, performance's and DHARMa's answers for the shipped data. Run in this folder: Rscript glmmtmb.R
suppressMessages({library(glmmTMB); library(DHARMa)})
source("write.R")
sets <- list(Salamanders = Salamanders, sleepstudy = lme4::sleepstudy, cbpp = lme4::cbpp, Arabidopsis = lme4::Arabidopsis)

case <- function(data, formula, family, zi = NULL, disp = NULL, link = NULL) {
  m <- glmmTMB(
    as.formula(formula), sets[[data]], do.call(family, as.list(link)),
    ziformula = as.formula(c(zi, "~ 0")[1]), dispformula = as.formula(c(disp, "~ 1")[1])
  )
  parts <- c("cond", if (!is.null(zi)) "zi", if (!is.null(disp)) "disp")
  list(
    data = data, formula = formula, family = family, link = link, zi = zi, disp = disp,
    criterion = -2 * c(logLik(m)), npar = attr(logLik(m), "df"), sigma = sigma(m),
    fixef = lapply(fixef(m)[parts], as.list), se = lapply(vcov(m)[parts], function(v) I(unname(sqrt(diag(v))))),
    response = predict(m, type = "response")[1:8],
    pearson = if (is.null(disp) && family %in% c("poisson", "nbinom1", "nbinom2", "genpois", "tweedie", "beta_family"))
      unname(residuals(m, "pearson")[1:8])
  )
}

counts <- "count ~ mined + cover + (1 | site)"
times <- "Reaction ~ Days + (1 | Subject)"
fruit <- "I(total.fruits / 10) ~ nutrient + amd + (1 | popu)"
herds <- "cbind(incidence, size - incidence) ~ period + (1 | herd)"
cases <- list(
  case("Salamanders", counts, "poisson", zi = "~ mined + (1 | spp)"),
  case("Salamanders", counts, "nbinom1"),
  case("Salamanders", counts, "nbinom2", zi = "~ mined"),
  case("Salamanders", counts, "nbinom2", disp = "~ DOY + (1 | spp)"),
  case("Salamanders", counts, "genpois", disp = "~ mined"),
  case("Salamanders", counts, "truncated_poisson", zi = "~ ."),
  case("Arabidopsis", "total.fruits ~ nutrient + (1 | popu)", "truncated_nbinom1", zi = "~ amd"),
  case("Salamanders", counts, "truncated_nbinom2", zi = "~ mined", disp = "~ DOY"),
  case("Arabidopsis", fruit, "tweedie"),
  case("Arabidopsis", fruit, "tweedie", disp = "~ nutrient + (1 | gen)"),
  case("Arabidopsis", fruit, "ziGamma", zi = "~ nutrient", link = "log"),
  case("Arabidopsis", fruit, "ziGamma", zi = "~ 1", disp = "~ nutrient", link = "log"),
  case("Arabidopsis", "I(total.fruits / 300) ~ nutrient + (1 | popu)", "beta_family", zi = "~ nutrient"),
  case("Arabidopsis", "pmin(total.fruits / 90, 1) ~ nutrient + (1 | popu)", "ordbeta", disp = "~ nutrient"),
  case("sleepstudy", "I(Reaction / 500) ~ Days + (Days | Subject)", "beta_family", link = "probit"),
  case("sleepstudy", times, "gaussian", disp = "~ Days"),
  case("sleepstudy", times, "Gamma", disp = "~ Days", link = "log"),
  case("sleepstudy", "I(Reaction / 100) ~ Days + (1 | Subject)", "t_family", disp = "~ Days"),
  case("cbpp", herds, "betabinomial"),
  case("cbpp", herds, "binomial", zi = "~ 1")
)

plain <- glm(count ~ mined + cover, poisson, Salamanders)
simulated <- simulateResiduals(plain, 5000)
dharma <- list(
  D = unname(testUniformity(simulated, plot = FALSE)$statistic),
  dispersion = unname(testDispersion(simulated, plot = FALSE)$statistic),
  ratioObsSim = unname(testZeroInflation(simulated, plot = FALSE)$statistic),
  zeros = unclass(performance::check_zeroinflation(plain))[c("observed.zeros", "predicted.zeros", "ratio")],
  r2 = unname(unlist(performance::r2_nakagawa(glmmTMB(as.formula(counts), Salamanders, nbinom2))[2:1]))
)
write_cases("glmmtmb.json", list(glmmTMB = list(version = format(packageVersion("glmmTMB"))), cases = cases, checks = dharma))
