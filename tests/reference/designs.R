# R's model matrices for a grid of formulas. Run in this folder: Rscript designs.R
# A column is stored as its products with two fixed vectors, which tell any two columns apart.
suppressMessages({library(lme4); library(splines)})
source("write.R")

set.seed(1)
n <- 72
shuffled <- function(values) sample(rep_len(values, n))
d <- data.frame(
  y = round(rnorm(n), 3), x = round(runif(n, 1, 9), 2), z = round(rnorm(n), 2), k = shuffled(c(2L, 10L, 1L, 7L)),
  a = shuffled(c("lo", "hi", "mid")), b = shuffled(c("u", "v")), c = shuffled(c("p", "q", "r")),
  o = ordered(shuffled(1:5), labels = c("none", "few", "some", "many", "all")), t = shuffled(c(TRUE, FALSE)),
  g = shuffled(paste0("g", 1:6)), h = shuffled(paste0("h", 1:6)), j = shuffled(paste0("j", 1:4)), id = shuffled(8:12),
  `my x` = round(rnorm(n), 2), x.y = round(rnorm(n), 2), lambda = round(rnorm(n), 2), check.names = FALSE
)
new <- transform(d[1:6, ], x = c(1.5, 2.25, 4, 5.5, 7, 8.5), z = z / 2)
names(new) <- names(d)
fingerprint <- function(m) {
  rows <- seq_len(nrow(m))
  unname(as.matrix(t(m) %*% cbind(sin(rows), cos(rows^2))))
}

fixed <- c(
  "1", "x", "x + z", "a", "a + b", "a * b", "a * b * c", "a:b", "b + a:b", "a + a:b", "a:b + a", "b:a + a + b",
  "a:b:c", "a + a:b:c", "a:b + a:c", "a:b + b:c + a:b:c", "a * x", "x * a", "x:a", "a + x:a", "x + x:a", "x:z", "x:a:b",
  "x:a + z:a", "x:a + x:b", "a/b", "a/b/c", "a/(b + c)", "(a + b)/c", "a/x", "b %in% a", "a + b %in% a",
  "(b + c) %in% a", "x %in% (a + b)", "(a + b + c)^2", "(a + b + x)^3", "(a + b + c)^2 - a:b", "(a * b + x)^2",
  "(a + b) * (x + z)", "(a + b):(x + z)", "a * b - a", "a * b - b:a", "x + z - x", "x - z", "x + x", "a:a", "-x + z",
  "0 + x", "x - 1", "-1 + a", "0 + a + b", "0 + x + a", "0 + a * b", "0 + a:b", "0 + x:a", "0 + x:a + b", "0 + a/x",
  "0 + x + x:a", "0 + a:b + c", "0 + o", "0 + t", "0 + x + 1", "x - 0", "1 + x + 0", "x + (z - 1)", "x - (z - 1)",
  "o", "o * x", "o:b", "t", "t * a", "t:x", "k", "I(k^2)", "I(x * z)", "I(x/2 + 1)", "I(-x^2)", "I(2^-z)", "I(k %% 3)",
  "I(k %/% 3)", "I(x > 5)", "I(x > 3 & z < 0)", "I(x > 7 | !t)", "I(a == \"lo\")", "I(a != \"lo\")", "I(o >= \"some\")",
  "I(a %in% c(\"lo\", \"hi\"))", "I(k %in% 1:3)", "I(k %in% c(2, 2, 7))",
  "I(t * x)", "I(x - mean(x))", "I(x * 1e-04)", "I(x + 100000)",
  "log(x) + sqrt(x) + exp(z)", "log(x, 2)", "log(x, base = 10)", "log1p(x) + abs(z) + sin(2 * pi * x)",
  "round(x) + floor(z) + ceiling(x)", "pmin(x, 5) + pmax(x, z, 3)", "plogis(z) + pnorm(z) + lgamma(x)",
  "ifelse(t, x, 0)", "ifelse(x > 5, \"big\", \"small\")", "as.numeric(t)", "as.numeric(o)", "as.integer(x)",
  "as.integer(o)", "as.character(k)", "scale(x)", "scale(x, scale = FALSE)", "scale(x, center = FALSE)",
  "scale(x, center = 2, scale = 3)", "scale(log(x)) * a", "poly(x, 1)", "poly(x, 3)", "poly(x, degree = 2) * b", "poly(x, 2, raw = TRUE)",
  "poly(x, 2):poly(z, 2)", "ns(x, 1)", "ns(x, 3)", "ns(x, df = 4):b", "ns(x, knots = c(3, 6))",
  "0 + ns(x, 4, intercept = TRUE)", "ns(x, knots = 5, Boundary.knots = c(2, 8))", "bs(x)", "bs(x, df = 6)",
  "bs(x, degree = 1, knots = c(3, 6))", "bs(x, 4, degree = 2)", "cut(x, c(0, 3, 6, 10))", "cut(x, 3)",
  "cut(k, c(1, 2, 10), include.lowest = TRUE)", "cut(k, c(1, 7, Inf), right = FALSE)", "cut(z, c(-Inf, 0, Inf))",
  "cut(x, c(0, 5, 10), labels = c(\"l\", \"h\"))", "cut(x, c(0, 3, 6, 10), labels = FALSE)",
  "cut(x, c(0, 3, 6, 10), ordered_result = TRUE)", "factor(k)", "factor(k) * x", "as.factor(t)", "factor(k/4)",
  "factor(a, levels = c(\"mid\", \"lo\", \"hi\"))", "factor(b, labels = c(\"one\", \"two\"))", "ordered(k)",
  "factor(o, ordered = FALSE)", "relevel(factor(a), \"mid\")", "relevel(factor(k), ref = \"7\")", "relevel(factor(k), 2)",
  "interaction(a, b)", "interaction(a, b, sep = \"_\")", "C(factor(a), contr.sum)", "C(factor(a), helmert)",
  "C(factor(a), c(1, 0, -1))", "C(factor(a), cbind(u = c(1, 0, -1), v = c(1, -2, 1)))",
  "cbind(x, z)", "cbind(x, z^2)", "cbind(u = x, v = z)", "x + offset(z)", "`my x` + x.y + lambda", "`my x`:a", "log(abs(`my x`) + 1)"
)
describe_x <- function(right, contrasts = NULL) {
  formula <- as.formula(paste("y ~", right))
  frame <- model.frame(formula, d)
  x <- model.matrix(terms(frame), frame, contrasts)
  # R learns scale(), poly() and splines from the fitted data, but not mean() or cut()'s breaks.
  replays <- !grepl("mean\\(|cut\\(x, 3|relevel|C\\(|labels = c\\(\"one", right)
  again <- if (replays) {
    rows <- model.frame(terms(frame), new, xlev = .getXlevels(terms(frame), frame))
    fingerprint(model.matrix(terms(frame), rows, attr(x, "contrasts")))
  }
  list(formula = paste("y ~", right), contrasts = contrasts, names = I(colnames(x)), x = fingerprint(x), new = again)
}
coded <- list(
  list(a = "contr.sum"), list(a = "contr.helmert", b = "contr.sum"), list(a = "contr.poly"), list(a = "contr.SAS"),
  list(o = "contr.treatment"), list(t = "contr.sum"), list(a = cbind(c(1, -1, 0), c(1, 1, -2))),
  list(o = cbind(c(-2, -1, 0, 1, 2)))
)

random <- c(
  "(1 | g)", "(x | g)", "(0 + x | g)", "(x - 1 | g)", "(x * z | j)", "(a | j)", "(0 + a | j)", "(0 + a:b | j)", "(o | j)",
  "(t | g)", "(poly(x, 2) | g)", "(scale(x) | g)", "(x || g)", "(x + z || g)", "(0 + x + z || g)", "(x * z || j)",
  "(1 | g) + (0 + x | g)", "(1 | g) + (1 | h)", "(1 | h) + (1 | g)", "(1 | j) + (1 | g)", "(1 | j) + (1 | g) + (1 | h)",
  "(1 | g) + (1 | j) + (x | h)", "(x || j) + (1 | g)", "(x || g) + (z || h)", "(1 | j) + (x + z || g)", "(1 | g/b)",
  "(1 | j/a/b)", "(x | j/b)", "(x || j/b)", "(1 | g:b)", "(1 | b:g)", "(1 | g) + (1 | g:b)", "(1 | a:b:j)", "(1 | id)",
  "id + (1 | factor(id))", "(1 | o)", "a + b + (1 | interaction(a, b))", "(1 | j/b) + (1 | h)", "diag(x + z | g)", "cs(0 + a | g)",
  "ar1(0 + a | g)", "us(x | g) + (1 | j)", "diag(x | j) + (1 | g)"
)
describe_z <- function(right) {
  formula <- paste("y ~ x +", right)
  lenient <- lmerControl(check.nobs.vs.nRE = "ignore", check.nobs.vs.rankZ = "ignore")
  parts <- lFormula(as.formula(formula), d, control = lenient)$reTrms
  list(
    formula = formula, groups = I(names(parts$cnms)), names = unname(lapply(parts$cnms, I)),
    levels = lapply(parts$flist, levels), z = fingerprint(t(parts$Zt))
  )
}

write_cases("designs.json", list(
  data = as.list(d), new = as.list(new),
  fixed = c(lapply(fixed, describe_x), lapply(coded, describe_x, right = "a * b + o + t")),
  random = lapply(random, describe_z)
))
