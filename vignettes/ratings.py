# %% [markdown]
# # A rating study
#
# Can people taste a change in a recipe? Unilever Research had 185 consumers learn the taste of a reference soup. Each
# then tasted about ten samples, some of the reference and some of five test recipes. They rated each from 1 ("the
# reference, and I am sure") to 6 ("not the reference, and I am sure"). The data are real, and
# [have their own licence](../data/README.md); see Christensen, Cleaver and Brockhoff (2011, *Food Quality and
# Preference* 22, 542-549).

# %%
import pandas as pd

import lmerpy as lp

soup = lp.load_dataset("soup")
print(pd.crosstab(soup["PROD"], soup["SURENESS"], normalize="index").round(2))

# %% [markdown]
# The ratings pile up at both ends, and nothing says that the step from 1 to 2 is as long as that from 3 to 4. So we do
# not treat them as measurements.
#
# ## A model for ordered categories
#
# Suppose that each sample gives an impression of strangeness, which we do not observe. Five thresholds cut that
# *latent* scale into the six ratings. With the probit link the impressions are normal with an SD of 1, so the
# coefficient of `PROD` is the d' of signal detection theory. People differ in how readily they say "not the reference",
# and perhaps in how well they discriminate.

# %%
bias = lp.clmm("SURENESS ~ PROD + (1 | RESP)", soup, link="probit")
both = lp.update(bias, ". ~ PROD + (PROD | RESP)")
print(lp.anova(bias, both))

# %%
print(lp.summary(both))

# %% [markdown]
# For a typical person, a test soup tastes 0.76 SDs stranger than the reference. People differ in that by an SD of
# 0.54, so some cannot tell the soups apart at all. The three middle thresholds are close together, since few people
# admit to guessing.
#
# ## Does one shift describe the difference?
#
# The model says that a test soup moves the impression equally far past every threshold. Under the logit link, that is
# called proportional odds. `nominal_test` compares the model with one in which each soup has its own thresholds, and
# `scale_test` with one in which the impressions of test soups have their own SD.

# %%
print(lp.nominal_test(both))
print(lp.scale_test(both))

# %% [markdown]
# Both find a departure. Unequal SDs are usual in detection studies, and cost one parameter.

# %%
unequal = lp.update(both, dispformula="~ PROD")
print(lp.confint(unequal, ["PRODTest", "disp_PRODTest"]).round(2))

# %% [markdown]
# The impressions of test soups spread exp(0.17) = 1.18 times as widely. The figure sets the observed shares beside
# those that this model simulates. What misfit is left comes to a few percentage points at most.

# %%
lp.plot_categories(unequal, "PROD")

# %% [markdown]
# ## What to report
#
# Latent SDs are abstract, so we also give the probability of each rating. These are for a typical person, one whose
# random effects are zero.

# %%
lp.emmip(unequal, "PROD ~ SURENESS", mode="prob")

# %% [markdown]
# Ratings of 4 and above mean "not the reference". Their probabilities are the rates of false alarms and of hits.

# %%
above = lp.emmeans(unequal, "~ PROD | cut", mode="exc.prob").to_frame()
print(above.query("cut == '3|4'").round(3))

# %% [markdown]
# ## Which recipes can be told from the reference?
#
# `PRODID` is 1 for the reference, and 2 to 6 for the test recipes. Each contrast below is a recipe's d', and its
# interval and p-value allow for there being five.

# %%
recipes = lp.update(both, ". ~ PRODID + (PROD | RESP)")
against_reference = lp.emmeans(recipes, "PRODID").contrast("trt.vs.ctrl")
print(against_reference)

# %% [markdown]
# All five can be told from the reference. The same comparison in points of the rating scale is easier to picture.

# %%
lp.plot(lp.emmeans(recipes, "PRODID", mode="mean.class"))
