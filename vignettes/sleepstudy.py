# %% [markdown]
# # Sleep restriction and reaction time
#
# Eighteen people had their reaction time measured on ten successive days of a sleep restriction study
# (Belenky et al. 2003). How fast do reactions slow down, and does that rate differ between people?
# The analysis follows the first part of Matteo Lisi's tutorial on multilevel models (GDR Vision, Paris, 2018).

# %%
import pandas as pd

import lmerpy as lp

sleep = lp.load_dataset("sleepstudy")

# %% [markdown]
# ## The model
#
# Ten rows from one person are not ten independent rows. `(Days | Subject)` gives each person an intercept and a
# slope of their own, drawn from a distribution whose SDs and correlation are estimated.

# %%
slopes = lp.lmer("Reaction ~ Days + (Days | Subject)", sleep)
print(lp.summary(slopes))

# %% [markdown]
# The average person starts at 251 ms and slows by 10.5 ms a day. The slopes have an SD of 5.9 ms a day, so some
# people hardly slow down and others do so twice as fast as the average. The bands are 95% intervals for each
# person's own line.

# %%
lp.plot_groups(slopes, "Days")

# %% [markdown]
# ## ML and REML
#
# Maximum likelihood estimates the variances as if the coefficients were known, which makes them too small, much as
# dividing a sum of squares by n does. REML, the default, allows for the coefficients, as dividing by n - 1 does.

# %%
fits = {"REML": slopes, "ML": lp.refitML(slopes)}
sds = pd.DataFrame({name: lp.VarCorr(fit).to_frame()["sdcor"] for name, fit in fits.items()})
print("\nEstimates by the two methods")
print(sds.set_axis(["SD of intercepts", "SD of slopes", "correlation", "residual SD"]).round(2))

# %% [markdown]
# ## Uncertainty
#
# The parametric bootstrap simulates new studies from the fit and fits each one. It gives intervals for the SDs and
# the correlation as well as for the coefficients. `confint(slopes, method="boot")` does both steps at once.

# %%
replicates = lp.bootMer(slopes, nsim=1000, seed=1)
print("\n95% bootstrap intervals")
print(replicates.confint().round(2))
lp.plot(replicates)

# %% [markdown]
# The SD of the slopes is well clear of zero. Eighteen people say little about the correlation, so we cannot tell
# whether those who start out slow also suffer more.
#
# A likelihood profile needs no simulation. It is straight where an estimate plus or minus two standard errors
# would do. That is nearly so for the coefficients, and less so for the SDs.

# %%
lp.plot(lp.profile(slopes))

# %% [markdown]
# ## Do the slopes differ?
#
# A likelihood-ratio test compares the model with one in which everybody has the same slope.

# %%
intercepts = lp.lmer("Reaction ~ Days + (1 | Subject)", sleep)
print("\nDo the slopes differ between people?")
print(lp.anova(intercepts, slopes))

# %% [markdown]
# They do: chi-square is 42.1 on 2 degrees of freedom. A variance of zero lies on the edge of its range, which makes
# this p-value somewhat too large. Here are the people's departures from the average:

# %%
lp.dotplot(lp.ranef(slopes))

# %% [markdown]
# ## Shrinkage
#
# A separate regression for each person takes that person's noise at face value. The mixed model weighs it against
# what the other people show, so its estimates spread less.

# %%
separate = lp.lmList("Reaction ~ Days | Subject", sleep)
by_person = pd.DataFrame({"separate": lp.coef(separate)["Days"], "mixed": lp.coef(slopes)["Subject"]["Days"]})
print("\nSlopes of the 18 people, in ms a day")
print(by_person.agg(["min", "mean", "max", "std"]).round(2))
lp.plot_shrinkage(slopes, separate)

# %% [markdown]
# The arrows do not all point at the centre. Noise that raises a person's intercept also lowers the slope, so the
# estimates move mostly along that diagonal.
#
# ## Diagnostics
#
# The residuals should show no trend, have one spread throughout, and be normal.

# %%
lp.plot_diagnostics(slopes)

# %% [markdown]
# Most are well behaved, but three lie about four SDs or more from zero, which normal errors would hardly ever give.
# They come from two people:

# %%
lp.plot(slopes, "Subject")

# %% [markdown]
# ## Prediction
#
# A prediction uses the person's own effects, or with `re_form="~0"` only the population's.

# %%
new = pd.DataFrame({"Subject": ["308", "309"], "Days": 9})
print("\nPredicted reaction times, in ms")
print(new.assign(person=lp.predict(slopes, new), population=lp.predict(slopes, new, re_form="~0")).round(1))
