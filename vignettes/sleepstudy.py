# %% [markdown]
# # Sleep restriction and reaction time
#
# Eighteen people had their reaction time measured on ten successive days of a sleep restriction study
# (Belenky et al. 2003). How fast do reactions slow down, and does that rate differ between people?

# %%
import pandas as pd

from lmerpy import anova, coef, confint, lmer, lmList, load_dataset, predict, summary

sleep = load_dataset("sleepstudy")

# %% [markdown]
# ## The model
#
# Ten rows from one person are not ten independent rows. `(Days | Subject)` gives each person an intercept and a
# slope of their own, drawn from a distribution whose SDs and correlation are estimated.

# %%
slopes = lmer("Reaction ~ Days + (Days | Subject)", sleep)
print(summary(slopes))

# %% [markdown]
# The average person starts at 251 ms and slows by 10.5 ms a day. The slopes have an SD of 5.9 ms a day, so some
# people hardly slow down and others do so twice as fast as the average.
#
# ## Uncertainty
#
# The parametric bootstrap simulates new studies from the fit and fits each one. It gives intervals for the SDs and
# the correlation as well as for the coefficients.

# %%
print("\n95% bootstrap intervals")
print(confint(slopes, method="boot", nsim=1000, seed=1).round(2))

# %% [markdown]
# Eighteen people say little about the correlation, but the SD of the slopes is well clear of zero.
#
# ## Do the slopes differ?
#
# A likelihood-ratio test compares the model with one in which everybody has the same slope.

# %%
intercepts = lmer("Reaction ~ Days + (1 | Subject)", sleep)
print("\nDo the slopes differ between people?")
print(anova(intercepts, slopes))

# %% [markdown]
# They do: chi-square is 42.1 on 2 degrees of freedom.
#
# ## Shrinkage
#
# A separate regression for each person takes that person's noise at face value. The mixed model pulls the estimates
# towards the population, so they spread less.

# %%
separate = lmList("Reaction ~ Days | Subject", sleep)
by_person = pd.DataFrame({"separate": coef(separate)["Days"], "mixed": coef(slopes)["Subject"]["Days"]})
print("\nSlopes of the 18 people, in ms a day")
print(by_person.agg(["min", "mean", "max", "std"]).round(2))

# %% [markdown]
# ## Prediction
#
# A prediction uses the person's own effects, or with `re_form="~0"` only the population's.

# %%
new = pd.DataFrame({"Subject": ["308", "309"], "Days": 9})
print("\nPredicted reaction times, in ms")
print(new.assign(person=predict(slopes, new), population=predict(slopes, new, re_form="~0")).round(1))
