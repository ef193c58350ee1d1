# %% [markdown]
# # From Metropolis to `stan_lmer`
#
# A Bayesian analysis describes what is known about the parameters by a distribution, the posterior, which is
# proportional to the prior times the likelihood. It can seldom be written down, but it can be sampled. We first do
# that for one person with the simplest sampler there is, and then for the whole [sleep study](sleepstudy.md).
# The models and priors are those of Matteo Lisi's tutorial on multilevel models (GDR Vision, Paris, 2018).

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import lmerpy as lp

sleep = lp.load_dataset("sleepstudy")

# %% [markdown]
# ## One person, by a random walk
#
# Subject 308's line has an intercept, a slope and a residual SD. We work with the SD's logarithm, which can take any
# value. Each of the three gets a wide normal prior.

# %%
days, reaction = sleep.loc[sleep["Subject"] == "308", ["Days", "Reaction"]].to_numpy().T
names = ["intercept", "slope", "log_sd"]
prior = stats.norm([250, 20, 4], [180, 20, 1])


def log_posterior(parameters: np.ndarray) -> float:
    intercept, slope, log_sd = parameters
    log_likelihood = stats.norm.logpdf(reaction, intercept + slope * days, np.exp(log_sd)).sum()
    return log_likelihood + prior.logpdf(parameters).sum()


# %% [markdown]
# The Metropolis algorithm proposes a random step from where it stands. It always takes a step that raises the
# density. One that lowers it is taken with a probability equal to the ratio of the two densities; otherwise the walk
# stays put. In the long run it visits each region in proportion to its posterior probability. Only a ratio is needed,
# so the unknown constant in the posterior does not matter.

# %%
walk = lp.metropolis(log_posterior, [250, 20, 5], scale=[15, 5, 0.2], names=names, iter=20_000, warmup=5000, seed=1)
print(f"Accepted: {walk.acceptance_rate:.0%}")
lp.mcmc_trace(walk, inc_warmup=True)

# %% [markdown]
# The first steps depend on the start, so they are left out. With the rest, any summary is a matter of counting.

# %%
print(lp.precis(walk))
print(lp.posterior_interval(walk, 0.95).round(1))
lp.posterior_vs_prior(walk, prior=pd.DataFrame(prior.rvs((20_000, 3), random_state=1), columns=names))

# %% [markdown]
# This person slows by about 22 ms a day, and with probability 0.95 by roughly 11 to 33. But see `n_eff`: each draw lies
# close to the last, so the 60,000 are worth under 3,000 independent ones. With dozens of parameters a blind walk is
# hopeless. Hamiltonian Monte Carlo follows the density's gradient instead, and `stan_lmer` uses it.
#
# ## Priors for a multilevel model
#
# The people's intercepts and slopes have a covariance matrix, which is easiest to think of as two SDs and a
# correlation. The LKJ prior on correlations has one parameter. At 1 it is flat over correlation matrices, and larger
# values doubt strong correlations. For two effects it is a Beta distribution stretched from -1 to 1.

# %%
correlation = np.linspace(-1, 1, 201)
figure, ax = plt.subplots(figsize=(5, 3), layout="constrained")
for eta, line in [(1, ":"), (2, "-"), (4, "--")]:
    ax.plot(correlation, stats.beta.pdf(correlation, eta, eta, loc=-1, scale=2), line, label=f"lkj({eta})")
ax.set(xlabel="Correlation", ylabel="Prior density")
legend = ax.legend(frameon=False)

# %% [markdown]
# We measure time in seconds. The SDs get half-Cauchy priors, which favour small values but have room for large ones.
# `center_intercept=False` puts the intercept's prior on day 0, and not on the mean day.

# %%
sleep["seconds"] = sleep["Reaction"] / 1000
formula = "seconds ~ Days + (Days | Subject)"
fit = lp.stan_lmer(
    formula,
    sleep,
    prior_intercept=lp.normal(0.3, 1),
    center_intercept=False,
    prior=lp.normal(0.01, 0.5),
    prior_aux=lp.cauchy(0, 0.5),
    prior_covariance=lp.lkj(2, sd=lp.cauchy(0, 0.5)),
    seed=1,
)
print(lp.summary(fit, pars=["(Intercept)", "Days", "sigma", "sd", "cor"], probs=[0.025, 0.5, 0.975], digits=3))

# %% [markdown]
# The estimates are those of `lmer`: 0.25 s at the start and 0.010 s more each day. The correlation is as uncertain as
# the bootstrap found it.
#
# ## Did it converge?
#
# Four chains started from different places. If they explore the same distribution, their traces overlap and have no
# drift, and `Rhat`, which compares the spread between chains with that within them, is below 1.01. A fit warns you if
# that is not so; [Taming chains](taming_chains.md) shows what it looks like.

# %%
lp.mcmc_trace(fit)

# %% [markdown]
# Pairs of parameters show which ones trade off against each other. Here none does so strongly.

# %%
lp.mcmc_pairs(fit, ["(Intercept)", "Days", "sigma", "sd"])

# %% [markdown]
# The data have narrowed every prior to a spike, except that of the correlation.

# %%
lp.posterior_vs_prior(fit)

# %% [markdown]
# ## Does the model make data like ours?
#
# A posterior predictive check simulates a study from each of many draws. `redraw=True` recruits new people for each
# study, so that the distribution of people is checked too.

# %%
figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
lp.pp_check(fit, redraw=True, seed=1, ax=axes[0])
lp.pp_check(fit, "stat", stat="min", redraw=True, seed=1, ax=axes[1])

# %% [markdown]
# The observed distribution lies among the replicated ones. Its left side is steeper, though: most simulated studies
# contain a reaction faster than the fastest real one. Reaction times have a floor, and normal errors do not.
#
# The same simulations give a band that should hold 95% of a new person's times on each day.

# %%
band = lp.posterior_predict(fit, {"Days": range(10), "Subject": "new"}, seed=1).quantile([0.025, 0.5, 0.975])
figure, ax = plt.subplots(figsize=(5, 3.4), layout="constrained")
ax.fill_between(range(10), band.iloc[0], band.iloc[2], alpha=0.2, label="95% of new observations")
ax.plot(range(10), band.iloc[1], label="Median")
ax.plot(sleep["Days"], sleep["seconds"], ".", color="black", alpha=0.5, label="Observed")
ax.set(xlabel="Days", ylabel="Reaction time (s)")
legend = ax.legend(frameon=False)

# %% [markdown]
# ## The people's effects, beside `lmer`'s
#
# `lmer` predicts the effects as if its estimated variances were exact. The posterior averages over their uncertainty.
# With these data the two hardly differ.

# %%
modes, medians = lp.ranef(lp.lmer(formula, sleep))["Subject"], lp.ranef(fit)["Subject"]
figure, axes = plt.subplots(1, 2, figsize=(7, 3.4), layout="constrained")
for ax, effect in zip(axes, modes, strict=True):
    ax.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    ax.plot(1000 * medians[effect], 1000 * modes[effect], "o")
    ax.set(title=effect, xlabel="stan_lmer (ms)", ylabel="lmer (ms)")

# %% [markdown]
# ## With the default priors
#
# Without priors of your own you get rstanarm's, which are weak and scaled to the data. The answer is much the same.

# %%
default = lp.stan_lmer(formula, sleep, seed=1)
print(lp.prior_summary(default))
print(lp.precis(default, pars=["(Intercept)", "Days", "sigma"], prob=0.95))
