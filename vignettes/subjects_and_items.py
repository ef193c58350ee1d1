# %% [markdown]
# # Subjects and items
#
# In a word recognition experiment, both the people and the words are samples, and a conclusion should hold for new
# ones of each. This page takes such a study from the maximal model to a power curve.
#
# The data are **simulated**, so the truth is known. Thirty people each see 40 words once. Half of the words are rare,
# and each word follows a related prime for half of the people. Priming saves 15 ms on common words and 45 ms on rare
# ones. People and words differ in speed, and people in how much priming helps them. Nothing else varies.

# %%
import numpy as np
import pandas as pd

import lmerpy as lp

rng = np.random.default_rng(1)
subject, item = np.indices((30, 40)).reshape(2, -1)
related, rare = (subject + item) % 2 - 0.5, (item >= 20) - 0.5

mean = 620 - 30 * related + 50 * rare - 30 * related * rare
people = rng.normal(0, 60, 30)[subject] + rng.normal(0, 30, 30)[subject] * related
words = rng.normal(0, 30, 40)[item]
trials = pd.DataFrame(
    {
        "subject": subject,
        "item": item,
        "prime": np.where(related > 0, "related", "unrelated"),
        "frequency": np.where(rare > 0, "rare", "common"),
        "p": related,
        "f": rare,
        "rt": mean + people + words + rng.normal(0, 80, len(subject)),
    }
)

# %% [markdown]
# ## The maximal model
#
# Whatever varies within a person can have a different effect for each person, and likewise for words. Both factors
# vary within people; only the prime varies within words. In the bars we use `p` and `f`, the factors coded as -0.5 and
# 0.5. A random intercept is then an average over the conditions, and a slope is a difference between them.

# %%
maximal = lp.lmer("rt ~ prime * frequency + (p * f | subject) + (p | item)", trials)
print(lp.VarCorr(maximal))

# %% [markdown]
# ## A singular fit
#
# The fit is singular: its best estimate of a covariance matrix has a direction with no variance at all. That is no
# failure of the optimiser. We asked for 13 variances and covariances, and the data support fewer. Principal components
# show how many dimensions are in use.

# %%
print(lp.rePCA(maximal))

# %% [markdown]
# One remedy is to drop the correlations with `||`, and then the slopes that add nothing. Decide on the rule before you
# see the tests of the fixed effects.

# %%
uncorrelated = lp.lmer("rt ~ prime * frequency + (p * f || subject) + (p || item)", trials)
reduced = lp.lmer("rt ~ prime * frequency + (p || subject) + (1 | item)", trials)
print(lp.anova(reduced, uncorrelated, maximal))

# %% [markdown]
# The larger models gain no more than chance would give them, and the reduced one is the model that made the data.
#
# ## Type III tests
#
# Each term is tested with all the others in the model, and the result does not depend on how the factors are coded.
# The denominator degrees of freedom show what limits each test: the people for `prime`, and the words for `frequency`.
# Nothing in the reduced model varies with the interaction, so its test rests on the trials.

# %%
print(lp.anova(reduced, type=3))
print(lp.anova(reduced, type=3, ddf="Kenward-Roger"))

# %% [markdown]
# Leaving the words out treats 1,200 trials as independent evidence about frequency, when there are only 40 words.
# Its F value is then far too large:

# %%
print(lp.anova(lp.lmer("rt ~ prime * frequency + (p || subject)", trials)))

# %% [markdown]
# ## Marginal means
#
# To read an interaction, look at the four cell means, and at the priming effect for each kind of word.

# %%
means = lp.emmeans(reduced, "prime", by="frequency")
print(means)
lp.emmip(reduced, "prime ~ frequency")

# %% [markdown]
# Those bars include the differences between people, which cancel in a comparison within people. So judge a difference
# by its own interval, and not by whether two bars overlap.

# %%
print(means.pairs())
lp.plot(means.pairs())

# %% [markdown]
# ## Power
#
# How many people would a replication need? `power` simulates studies of each size and counts the significant ones.
# Effects estimated from one study are noisy, so we state those that we want to detect, here the true ones, and take
# only the variances from the fit.

# %%
coded = lp.lmer("rt ~ p * f + (p || subject) + (1 | item)", trials)
effects = {"p": -30, "f": 50, "p:f": -30}
curve = lp.power(coded, fixef=effects, along="subject", sizes=[8, 16, 24, 32, 48], nsim=400, seed=1)
print(curve)
lp.plot(curve)

# %% [markdown]
# The interaction needs the most people: about 24 for a power of 0.8. Use `along="item"` to vary the words instead.
