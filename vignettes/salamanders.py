# %% [markdown]
# # Counts with many zeros
#
# Does mountaintop mining reduce the number of stream salamanders? Price and colleagues (2016, *Journal of Applied
# Ecology* 53, 459-468) searched 23 streams four times each, and counted seven species or life stages. Eleven of the
# streams lie below mines. This page goes from a Poisson model to a zero-inflated one, and checks each by simulation.
#
# The data are real, and come with lmerpy under [their own licence](../data/README.md).

# %%
import lmerpy as lp

streams = lp.load_dataset("Salamanders")
counts = streams.assign(zero=streams["count"] == 0).groupby("mined", observed=True)
print(counts.agg(mean=("count", "mean"), variance=("count", "var"), zeros=("zero", "mean")).round(2))

# %% [markdown]
# Most counts are 0. That alone does not call for zero inflation, since a low mean gives many zeros too. The question is
# whether there are more than the model expects.
#
# ## Poisson
#
# Counts from one stream are alike, so each stream has a random intercept. To check the model, we simulate 250 data sets
# from it and see where each real count falls among its simulated ones. If the model is right, these places are uniform.

# %%
poisson = lp.glmer("count ~ spp + mined + (1 | site)", streams, "poisson")
lp.plot(lp.simulateResiduals(poisson, seed=1))

# %%
print(lp.check_zeroinflation(poisson, seed=1))
print()
print(lp.check_overdispersion(poisson, nsim=99, seed=1, n_jobs=1))

# %% [markdown]
# The model has too few zeros, and the counts vary more than twice as much as it allows. Its standard errors are
# therefore too small.
#
# ## Overdispersion, extra zeros, or both?
#
# Salamanders may be clumped, which the negative binomial distribution describes. Its variance grows with the square of
# the mean in `nbinom2`, and in proportion to the mean in `nbinom1`. Or a stream may be unfit for a species on that
# day, which gives an extra zero. `ziformula` models the probability of that. A hurdle model instead treats all zeros
# alike: first presence, and then the count where there is any.

# %%
inflated_poisson = lp.update(poisson, ziformula="~ mined")
nbinom2 = lp.update(poisson, family="nbinom2")
inflated = lp.update(nbinom2, ziformula="~ mined")
hurdle = lp.update(poisson, family="truncated_nbinom2", ziformula="~ spp + mined")
nbinom1 = lp.update(poisson, family="nbinom1")
print(lp.AIC(poisson, inflated_poisson, nbinom2, inflated, hurdle, nbinom1).round(1))

# %% [markdown]
# Overdispersion matters most. Extra zeros improve `nbinom2` a little, but `nbinom1` does better still without any. So
# these data do not prove that some zeros have their own cause. We go on with the zero-inflated model to show how to
# read one, and come back to `nbinom1` at the end.

# %%
lp.plot(lp.simulateResiduals(inflated, seed=1))

# %%
print(lp.check_zeroinflation(inflated, seed=1))

# %% [markdown]
# The residuals now follow the diagonal, and the zeros are accounted for.
#
# ## Reading a zero-inflated model

# %%
print(lp.summary(inflated))

# %% [markdown]
# The two tables have opposite signs for the same story. Under "Fixed effects", `minedno` is positive: where
# salamanders can occur, unmined streams have more. Under "Zero-inflation model" it is negative: such streams are less
# likely to give an extra zero. That second estimate is very uncertain, because the data can hardly tell an extra zero
# from a low count. Marginal means turn it into probabilities.

# %%
print(lp.emmeans(inflated, "mined", component="zi", type="response"))

# %% [markdown]
# ## The effect of mining
#
# The expected count combines the two parts. Its ratio between unmined and mined streams answers the question.

# %%
means = lp.emmeans(inflated, "mined", type="response")
print(means)
print()
print(lp.summary(lp.contrast(means, "revpairwise"), infer=True))

# %%
print(lp.summary(lp.contrast(lp.emmeans(nbinom1, "mined", type="response"), "revpairwise"), infer=True))

# %% [markdown]
# Unmined streams hold seven to nine times as many salamanders. The two models account for the zeros in different ways,
# and agree on that.
