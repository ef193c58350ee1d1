# emmeans with a fixed factor nested in another, summary(lmList), and glmer from a start. Run in this directory.
suppressMessages({library(lmerTest); library(emmeans)})
source("write.R")
emm_options(lmer.df = "satterthwaite", msg.nesting = FALSE)

d <- as.data.frame(nlme::Oats)[-c(2, 7, 8, 19, 30, 31, 55), ]
d$N <- factor(d$nitro)
d$dose <- factor(ifelse(d$nitro == 0, "none", "some"))
d$half <- factor(ifelse(d$nitro < 0.3, "low", "high"))
d$step <- factor(c("a", "a", "b", "c")[d$N])
tight <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
case <- function(fixed, specs, weights = "equal", method = NULL) {
  formula <- paste("yield ~", fixed, "+ (1 | Block)")
  means <- emmeans(suppressMessages(lmer(as.formula(formula), d, control = tight)), as.formula(specs), weights = weights)
  table <- as.data.frame(if (is.null(method)) means else contrast(means, method))
  value <- if (is.null(method)) table$emmean else table$estimate
  list(formula = formula, specs = specs, weights = weights, method = method, table = cbind(value, table$SE, table$df),
       p = if (!is.null(method)) I(table$p.value))
}
cases <- list(
  case("dose + N + Variety", "~ dose"),
  case("dose + N + Variety", "~ N"),
  case("dose + N + Variety", "~ Variety"),
  case("dose + N + Variety", "~ 1"),
  case("dose + N + Variety", "~ N | Variety"),
  case("dose + N + Variety", "~ dose", "proportional"),
  case("dose + N + Variety", "~ Variety", "proportional"),
  case("dose + N + Variety", "~ N", "proportional"),
  case("dose + N + Variety", "~ 1", "proportional"),
  case("dose + N + Variety", "~ N", method = "pairwise"),
  case("dose + N + Variety", "~ N | Variety", method = "eff"),
  case("(dose / N) * Variety", "~ dose | Variety", method = "pairwise"),
  case("half / N", "~ N | half", method = "pairwise"),
  case("dose / step + Variety", "~ dose"),
  case("dose / step + Variety", "~ step")
)

three <- droplevels(sleepstudy[c(1:27), ])
separate <- lmList(Reaction ~ Days | Subject, three)
by_level <- function(pool) unname(matrix(aperm(coef(summary(separate, pool = pool)), c(3, 1, 2)), ncol = 4))
started <- glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial, nAGQ = 9,
                 start = list(theta = 2, fixef = c(1, 0, 0, -3)))
write_cases("nesting.json", list(
  cases = cases,
  lmList = list(pooled = by_level(TRUE), apart = by_level(FALSE), printed = capture.output(summary(separate))),
  started = list(fixef = unname(fixef(started)), theta = unname(getME(started, "theta")))
))
