# car's and lmerTest's tests of terms with weights, generalised models and empty cells. Run here: Rscript terms.R
suppressMessages({library(lmerTest); library(car)})
source("write.R")
rows <- which(seq_len(270)^2 %% 7 > 1 | seq_len(270) %% 3 == 0)
whole <- transform(cake[rows, ], w = 1 + (rows %% 5) * (recipe == "A") + (rows %% 3), heat = (temp - 190) / 20)
whole$band <- factor(c("a", "a", "b", "b", "c", "c")[whole$temperature])
gappy <- subset(whole, !(recipe == "B" & band == "c"))
sums <- list(recipe = "contr.sum", band = "contr.sum")
tight <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))

# The df and the Wald statistic over them, for each term.
reduced <- function(table) {
  table <- as.data.frame(table)[!rownames(table) %in% c("(Intercept)", "Residuals"), ]
  df <- if (is.null(table$NumDF)) table$Df else table$NumDF
  list(terms = I(rownames(table)), df = I(df), F = I(if (is.null(table$Chisq)) table$`F value` else table$Chisq / df),
       DenDF = if (!is.null(table$DenDF)) I(table$DenDF))
}
case <- function(fitter, right, empty = FALSE, types = c("2", "3")) {
  d <- if (empty) gappy else whole
  formula <- paste("angle ~", right, if (grepl("er$", fitter)) "+ (1 | replicate)")
  contrasts <- sums[intersect(names(sums), all.vars(as.formula(formula)))]
  extra <- switch(fitter,
    lm = list(weights = d$w), lmer = list(weights = d$w, control = do.call(lmerControl, tight)),
    glm = list(family = poisson, control = list(epsilon = 1e-9)),
    glmer = list(family = poisson))
  # glmmTMB fits the same model as glmer, whose finite-difference Hessian is off by 0.1% here.
  fit <- if (fitter == "glmer") glmmTMB::glmmTMB else fitter
  m <- suppressMessages(do.call(fit, c(list(as.formula(formula), data = d, contrasts = contrasts), extra)))
  test <- function(type) {
    if (type == "drop1") return(drop1(m))
    if (fitter == "lmer") return(anova(m, type = type))
    if (type == "1") return(anova(m))
    if (fitter == "glm") Anova(m, type = type, test.statistic = "Wald") else Anova(m, type = type)
  }
  list(fitter = fitter, formula = formula, empty = empty, contrasts = contrasts,
       tests = sapply(types, function(type) reduced(suppressMessages(test(type))), simplify = FALSE))
}
every <- c("1", "2", "3", "drop1")
write_cases("terms.json", list(cases = list(
  case("lm", "recipe * band", types = every[1:3]), case("lm", "recipe * heat + band", types = every[1:3]),
  case("lm", "recipe * band", TRUE, every[1:2]), case("lm", "recipe + heat + temperature", types = every[2]),
  case("glm", "recipe * band"), case("glm", "recipe * heat + band"),
  case("glmer", "recipe * band"), case("glmer", "recipe * heat + band"),
  case("lmer", "recipe * band", types = every), case("lmer", "recipe * heat + band", types = every),
  case("lmer", "recipe * band", TRUE, every), case("lmer", "recipe * band + heat", TRUE, every)
)))
