# What emmeans and marginaleffects make of means and fits. Run in this folder: Rscript after_means.R
suppressMessages({library(lmerTest); library(glmmTMB); library(emmeans); library(marginaleffects)})
source("write.R")
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE)
options(marginaleffects_safe = FALSE, marginaleffects_numDeriv = list(method = "Richardson"))
set.seed(1)
tight <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-11, maxfun = 1e6))
linear <- function(formula, data) suppressMessages(lmer(formula, data, control = do.call(lmerControl, tight)))
uneven <- subset(cake, angle %% 7 != 0 & !(recipe == "A" & temp > 200 & angle > 33))
holed <- subset(cake, !(recipe == "B" & temp == 185))
baked <- linear(angle ~ recipe * temperature + (1 | recipe:replicate), uneven)
sloped <- linear(angle ~ recipe * temp + (1 | recipe:replicate), uneven)
empty <- linear(angle ~ recipe * temperature + (1 | recipe:replicate), holed)
logged <- lm(log(angle) ~ recipe + temp, uneven)
herds <- glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), cbpp, binomial,
               control = do.call(glmerControl, c(tight, tolPwrss = 1e-13)))
fruits <- glmmTMB(total.fruits ~ amd + nutrient + (1 | popu), Arabidopsis, truncated_nbinom2, ziformula = ~ rack, dispformula = ~ amd)
hurdle <- glmmTMB(total.fruits ~ amd + nutrient, Arabidopsis, truncated_nbinom2, ziformula = ~ status)
counts <- glm(TICKS ~ YEAR * cHEIGHT + I(cHEIGHT^2), poisson, grouseticks, control = list(epsilon = 1e-14))
answers <- glm(r2 ~ Gender * log(Anger) + btype, binomial, VerbAgg, control = list(epsilon = 1e-14))

both <- function(x, ...) summary(x, infer = TRUE, ...)
cells <- emmeans(baked, ~ recipe | temperature, at = list(temperature = c("175", "205", "225")))
slopes <- emtrends(sloped, "recipe", var = "temp")
periods <- emmeans(herds, "period")
tables <- suppressMessages(list(
  slopes = both(slopes),
  greater = both(slopes, null = 0.1, side = ">", adjust = "holm"),
  less = both(slopes, null = 0.2, side = "<", adjust = "sidak"),
  equivalence = test(pairs(slopes), delta = 0.1, adjust = "none"),
  noninferiority = test(pairs(slopes), delta = 0.1, side = ">", adjust = "none"),
  probabilities = both(periods, type = "response", null = qlogis(0.1)),
  joint = as.data.frame(test(pairs(cells), joint = TRUE))[1:5],
  regrouped = both(update(pairs(cells), by = NULL, adjust = "holm")),
  twice = both(pairs(pairs(cells), by = "contrast")),
  simple = both(pairs(cells, simple = "temperature")),
  custom = both(contrast(cells, interaction = list(list(`A vs rest` = c(1, -0.5, -0.5)), list(heat = c(-1, 0, 1), bend = c(1, -2, 1))), by = NULL)),
  scheffe = both(pairs(cells, adjust = "scheffe")),
  scheffe_means = both(periods, adjust = "scheffe"),
  mvt = both(contrast(periods, "consec")),
  mvt_one_sided = both(contrast(periods, "trt.vs.ctrl", adjust = "mvt"), side = "<"),
  mvt_t = both(contrast(emmeans(logged, "recipe"), "eff", adjust = "mvt")),
  effect_sizes = eff_size(emmeans(logged, "recipe"), sigma(logged), 40),
  regridded = both(pairs(regrid(periods))),
  risk_ratios = both(pairs(regrid(periods, "log"), type = "response")),
  regridded_first = emmeans(logged, "recipe", at = list(temp = c(175, 225)), regrid = "response"),
  slopes_of_mean = emtrends(counts, "YEAR", var = "cHEIGHT", regrid = "response", delta.var = 1e-4),
  unbiased = summary(periods, type = "response", bias.adjust = TRUE, sigma = 0.6),
  unbiased_log = summary(emmeans(logged, "recipe"), type = "response", bias.adjust = TRUE),
  terms = joint_tests(baked),
  terms_by = joint_tests(baked, by = "recipe"),
  terms_covariate = joint_tests(sloped),
  terms_empty = subset(as.data.frame(joint_tests(empty)), `model term` != "(confounded)", -note),
  terms_herds = joint_tests(herds),
  cond = emmeans(fruits, "amd", component = "cond", type = "response"),
  zi = emmeans(fruits, "rack", component = "zi", type = "response"),
  disp = emmeans(fruits, "amd", component = "disp"),
  whole = emmeans(fruits, ~ nutrient | rack, component = "response"),
  whole_pairs = both(pairs(emmeans(fruits, "rack", component = "response"))),
  hurdle = emmeans(hurdle, "amd", component = "response"),
  cmean = emmeans(hurdle, "amd", component = "cmean")
))
kept <- c("estimate", "std.error", "conf.low", "conf.high")
averages <- lapply(list(
  overall = avg_predictions(answers),
  by = avg_predictions(answers, by = c("Gender", "btype")),
  set = avg_predictions(answers, variables = list(Anger = c(15, 30))),
  weighted = avg_predictions(counts, by = "YEAR", wts = grouseticks$HEIGHT),
  differences = avg_comparisons(answers, variables = c("Anger", "btype")),
  ratios = avg_comparisons(answers, variables = "btype", comparison = "ratio"),
  odds = avg_comparisons(answers, variables = "Gender", comparison = "lnor"),
  sd = avg_comparisons(answers, variables = list(Anger = "sd"), by = "Gender"),
  iqr = avg_comparisons(answers, variables = list(Anger = "iqr")),
  sequential = avg_comparisons(answers, variables = list(btype = "sequential")),
  slopes = avg_slopes(answers, variables = "Anger", by = "Gender"),
  interaction = avg_slopes(answers, variables = "Anger", by = "Gender", hypothesis = ~pairwise),
  curved = avg_slopes(counts, variables = "cHEIGHT"),
  link = avg_slopes(counts, variables = "cHEIGHT", type = "link"),
  at_zero = avg_comparisons(herds, variables = "period", re.form = NA),
  as_fitted = avg_predictions(herds, by = "period"),
  hurdle = avg_comparisons(hurdle, variables = "status", type = "response")
), function(x) as.data.frame(x)[kept])

columns <- function(x) lapply(as.list(as.data.frame(x)), function(each) I(if (is.factor(each)) as.character(each) else each))
named <- function(x) unname(Map(function(name, table) list(name = name, table = columns(table)), names(x), x))
versions <- sapply(c("emmeans", "marginaleffects", "glmmTMB"), function(name) format(packageVersion(name)), simplify = FALSE)
write_cases("after_means.json", list(versions = versions, tables = named(tables), averages = named(averages)))
