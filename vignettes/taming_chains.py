# %% [markdown]
# # Taming chains
#
# A sampler can only explore a posterior that is there. When neither the data nor the priors rule out absurd values,
# the chains go and visit them. Both examples come from Matteo Lisi's tutorial on multilevel models (GDR Vision, Paris,
# 2018). The warnings on this page are its subject, and the wild numbers will differ on your machine.

# %%
import numpy as np
import pandas as pd

import lmerpy as lp

# %% [markdown]
# ## Two observations and flat priors
#
# We estimate a mean and an SD from the values -1 and 1. A prior of `None` is flat: it holds a million to be as
# plausible as one.

# %%
two = {"y": [-1, 1]}
wild = lp.stan_glm("y ~ 1", two, prior_intercept=None, prior_aux=None, seed=1)
lp.mcmc_trace(wild)

# %%
print(lp.precis(wild).to_frame().round(2))

# %% [markdown]
# Look at the axes. With two observations the likelihood falls so slowly as the SD grows that the posterior has infinite
# area. It is no distribution at all, so running the chains for longer cannot help.
#
# Weak priors are enough. These put the mean between -19 and 21 with probability 0.95,
# and give the SD a very long tail.

# %%
tame = lp.stan_glm("y ~ 1", two, prior_intercept=lp.normal(1, 10), prior_aux=lp.cauchy(0, 1), iter=4000, seed=1)
print(lp.precis(tame))
lp.mcmc_trace(tame)

# %% [markdown]
# The chains agree, and the mean is near 0, although its prior is centred on 1. Even two observations outweigh a prior
# that wide. The spikes in the traces are real: two values cannot rule out a large SD.

# %%
lp.posterior_vs_prior(tame)

# %% [markdown]
# ## Parameters that the data cannot tell apart
#
# Now there are 100 observations, but the mean is the sum of two parameters. The data fix the sum, and say nothing of
# how it is split. Two almost identical predictors cause a milder form of the same trouble.

# %%
hundred = pd.DataFrame({"y": np.random.default_rng(1).normal(size=100), "a1": 1.0, "a2": 1.0})
settings = {"prior_aux": None, "chains": 2, "iter": 4000, "seed": 1}
adrift = lp.stan_glm("y ~ 0 + a1 + a2", hundred, prior=None, **settings)
lp.mcmc_trace(adrift)

# %% [markdown]
# The traces of `a1` and `a2` mirror each other as they drift, while `sigma` is sampled well. A wide normal prior on the
# two stops the drift.

# %%
anchored = lp.stan_glm("y ~ 0 + a1 + a2", hundred, prior=lp.normal(0, 10), **settings)
print(lp.precis(anchored))
lp.mcmc_trace(anchored)

# %% [markdown]
# Convergence is not knowledge. The posterior is a thin ridge, whose length is set by the prior alone.

# %%
lp.mcmc_pairs(anchored, ["a1", "a2"])

# %% [markdown]
# What the data do determine, the sum, comes out the same in both fits, and agrees with the sample's mean and its
# standard error.

# %%
sums = {name: fit.to_frame(["a1", "a2"]).sum(axis=1) for name, fit in [("flat", adrift), ("normal", anchored)]}
print(pd.DataFrame(sums).agg(["mean", "std"]).assign(sample=[hundred["y"].mean(), hundred["y"].sem()]).round(3))

# %% [markdown]
# ## In practice
#
# - A flat prior is a strong claim, namely that huge values are as likely as sensible ones.
# - Choose priors that are wider than your real beliefs but exclude the impossible. The defaults aim at that.
# - Report the priors, and fit again with others to see whether the conclusion depends on them.
# - Where a posterior looks like its prior, the data have said nothing.
