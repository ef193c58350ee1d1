# %% [markdown]
# # Searching memory: convergence and model comparison
#
# In Sternberg's task a person memorises a few digits, and then says whether a probe was among them. Each further digit
# adds to the time. Does it add the same whether the probe is present or absent?
#
# This page follows Greg Francis's lecture on model convergence (PSY 626, Purdue University, 2016). The data are
# **simulated** from his estimates, for 113 people with 60 trials each, so they are no evidence about memory.
# `Condition` is 1 if the probe is present. The page takes a few minutes to run.

# %%
import tempfile
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

import lmerpy as lp

search = lp.load_dataset("sternberg_simulated")
cells = search.astype({"MemorySetSize": "category", "Condition": "category"})
people = "(1 | Participant) + (1 | Participant:MemorySetSize) + (1 | Participant:Condition)"
classical = lp.lmer(f"RT ~ MemorySetSize * Condition + {people}", cells)
print(lp.anova(classical))
lp.emmip(classical, "Condition ~ MemorySetSize")

# %% [markdown]
# This mixed model stands in for a repeated-measures ANOVA. It finds an interaction but no main effect of the condition,
# because the lines cross near the average set size.
#
# ## Centred, with uniform priors
#
# Everyone gets four coefficients of their own. The direct way to write that is *centred*: the sampler moves each
# person's effect, whose prior has an SD that is itself being sampled. We give those SDs broad uniform priors, and use
# Stan's default `adapt_delta` of 0.8.

# %%
terms = ["MemorySetSize", "Condition", "MemorySetSize:Condition"]
sampler = {"chains": 2, "adapt_delta": 0.8, "seed": 1}
centred = lp.stan_lmer(
    "RT ~ MemorySetSize * Condition + (MemorySetSize * Condition || Participant)",
    search,
    prior_intercept=lp.normal(1000, 1000),
    center_intercept=False,
    prior=lp.normal(0, 100),
    prior_aux=lp.uniform(0, 1000),
    prior_covariance=lp.lkj(sd={"(Intercept)": lp.uniform(0, 2000)} | dict.fromkeys(terms, lp.uniform(0, 200))),
    parameterization="centered",
    **sampler,
)

# %%
print(lp.precis(centred).to_frame().round(2).to_string())
lp.mcmc_trace(centred, "sd")

# %% [markdown]
# `n_eff` is the number of independent draws that the 2,000 are worth. A few hundred pin down a mean, and the tails
# need more. The smallest SD, that of the interaction, falls far short, and its trace wanders.
#
# The cause is a funnel. When that SD is small, all 113 effects must be small, and while they are, the SD cannot grow.

# %%
lp.mcmc_pairs(centred, ["sd_MemorySetSize:Condition|Participant", "b[MemorySetSize:Condition Participant:1]"])

# %% [markdown]
# ## Three remedies
#
# The first is to run longer.

# %%
longer = lp.update(centred, iter=4000, warmup=1000)

# %% [markdown]
# The second is priors with a slope to them: half-Cauchy for the SDs, and a narrower one for the intercept. The third is
# to sample each effect in units of its SD. This *non-centred* form describes the same model, without the funnel. As in
# the lecture we do both at once, and let the effects correlate under an LKJ prior.

# %%
priors = {
    "prior_intercept": lp.normal(1000, 500),
    "center_intercept": False,
    "prior_aux": lp.cauchy(0, 300),
    "prior_covariance": lp.lkj(2, sd=lp.cauchy(0, 500)),
}
full = "RT ~ MemorySetSize * Condition + (MemorySetSize * Condition | Participant)"
noncentred = lp.stan_lmer(full, search, prior=lp.normal(0, 100), parameterization="noncentered", **priors, **sampler)
print(lp.precis(noncentred, pars=["alpha", "beta", "sd", "aux"]).to_frame().round(2).to_string())
lp.mcmc_trace(noncentred, "sd")

# %% [markdown]
# For a linear model there is a fourth way, which is the default here. The effects are integrated out exactly, so the
# sampler has 15 parameters to explore and not 467. Below are the effective sample sizes and divergences of all four.

# %%
marginal = lp.stan_lmer(full, search, prior=lp.normal(0, 100), **priors, **sampler)
fits = {"centred": centred, "longer": longer, "non-centred": noncentred, "marginal": marginal}
table = pd.DataFrame({name: lp.precis(fit, pars=["alpha", "beta", "sd", "aux"])["n_eff"] for name, fit in fits.items()})
table.loc["divergences"] = [fit.sample_stats["diverging"].sum() for fit in fits.values()]
table.loc["draws"] = [len(fit.draws) for fit in fits.values()]
print(table.round().astype(int).to_string())

# %% [markdown]
# The population means agree throughout; the SDs are where the forms differ. Running three times as long leaves the
# worst one short of a hundred effective draws. The non-centred form has a few hundred for every parameter, though it is
# worse for the SD of the intercepts, which the data determine well. The marginal form is good for all of them.
#
# Note that the centred chains had no divergences, and were still unusable. Check `n_eff` and `Rhat` as well.
#
# `depth=2` adds the 452 effects of the people to `precis`. Here are the first person's:

# %%
print(lp.precis(marginal, depth=2).filter(like="Participant:1]", axis=0).round(2).to_string())

# %% [markdown]
# ## Eight models
#
# We fit every subset of set size, condition and their product, each with effects for the people. WAIC estimates how
# well a model would predict a new trial from these people; lower is better.

# %%
models = {}
subsets = [subset for size in range(4) for subset in combinations(terms, size)]
for subset in subsets:
    right = " + ".join(subset) or "1"
    slopes = {"prior": lp.normal(0, 100)} if subset else {}
    models[right] = lp.stan_lmer(f"RT ~ {right} + ({right} | Participant)", search, **slopes, **priors, seed=1)

labels = [name.replace("MemorySetSize", "Size") for name in models]
print(lp.compare(*models.values(), names=labels).round(1).to_string())

# %% [markdown]
# The full model wins, by about twice the standard error of the difference (`dSE`). The weights ignore that error, and
# so overstate the certainty. The warnings concern a handful of the 6,780 rows; `func="LOO"` is the more robust choice.
#
# Dropping `Condition` costs a good deal, although the ANOVA found no main effect. There is no conflict. Here that term
# is the difference at a set size of zero, and dropping it also drops the differences between people in it.
#
# ## Bayes factors
#
# WAIC asks which fitted model predicts best. A Bayes factor asks under which model, priors included, the data were more
# probable before any fitting. Here is each model's against the full one, as a natural logarithm: -3 means 20 times less
# probable. The Monte Carlo errors (`mcse`) are far too small to matter.


# %%
def against_the_last(fits: list[Any]) -> pd.DataFrame:
    factors = [lp.bayes_factor(fit, fits[-1]) for fit in fits[:-1]]
    return pd.DataFrame([(factor.log_bf, factor.mcse) for factor in factors], labels[:-1], ["log_bf", "mcse"])


print(against_the_last(list(models.values())).sort_values("log_bf", ascending=False).round(2).to_string())

# %% [markdown]
# The full model wins again. The lecture, though, got another answer from R's BayesFactor package, which found little to
# choose between the models with the interaction. Much depends on how the question is put. Let us centre both
# predictors, so that `Condition` is the difference at the average set size, as in the ANOVA. And let people differ only
# in their level, so that dropping a term drops nothing else.

# %%
about_means = search.assign(MemorySetSize=search["MemorySetSize"] - 3, Condition=search["Condition"] - 0.5)
shared = []
for subset in subsets:
    slopes = {"prior": lp.normal(0, 100)} if subset else {}
    formula = f"RT ~ {' + '.join(subset) or '1'} + (1 | Participant)"
    shared.append(lp.stan_lmer(formula, about_means, **slopes, **priors, seed=1))

print(against_the_last(shared).sort_values("log_bf", ascending=False).round(2).to_string())

# %% [markdown]
# Now the best model has set size and the interaction, and no main effect of the condition, just as the ANOVA said.
#
# How strong is that evidence of no effect? It depends on the effect that the full model expects. With a prior SD of
# 100 ms it expects a large one, and loses when none appears. With a narrow prior the two models make nearly the same
# predictions, and the data cannot tell them apart.

# %%
without = shared[subsets.index(("MemorySetSize", "MemorySetSize:Condition"))]
for sd in (100, 30, 10, 3):
    narrower = lp.update(shared[-1], prior=lp.normal(0, [100, sd, 100]))
    print(f"Prior SD {sd:3} ms: {lp.bayes_factor(without, narrower).bf:4.1f} to 1 against a main effect")

# %% [markdown]
# So a Bayes factor means little without its priors. Report them, and choose them from what is known about the task.
#
# ## Saving a fit
#
# A long analysis need not be run twice. This function loads a fit if its file exists, and otherwise makes and saves
# it. Delete the file when you change the model or the data. We use a temporary folder; you would use a lasting one.


# %%
def kept(path: Path) -> Any:
    if not path.exists():
        lp.save(lp.stan_lmer(full, search, prior=lp.normal(0, 100), **priors, seed=1), path)
    return lp.load(path)


with tempfile.TemporaryDirectory() as folder:
    first, second = kept(Path(folder, "full.lmerpy")), kept(Path(folder, "full.lmerpy"))

print("The same draws:", first.to_frame().equals(second.to_frame()))
print(lp.precis(second, pars=["alpha", "beta"]))

# %% [markdown]
# The data were made with 755, 34.6, -63.2 and 21.0, and each estimate is within about one posterior SD of its value.
