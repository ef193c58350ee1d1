# %% [markdown]
# # A clinical trial
#
# In a simulated trial, 200 patients with a lung disease got a treatment (`TRT`) or a placebo (`PBO`). `FEV1`, the air
# that they can blow out in one second, was to be measured at four visits. We estimate the effect of the treatment at
# each visit with a mixed model for repeated measures (MMRM). The data are the example of R's package mmrm.

# %%
import pandas as pd

import lmerpy as lp

fev = lp.load_dataset("fev_data")
print(pd.crosstab(fev["ARMCD"], fev["AVISIT"], fev["FEV1"], aggfunc="count"))

# %% [markdown]
# About a third of the visits were missed. Keeping only the patients with all four would waste most of the data, and
# would bias the result if those who do badly stay away. An MMRM uses every visit that took place.
#
# ## The model
#
# Each arm has its own mean at each visit, adjusted for the value at baseline. `us(AVISIT | USUBJID)` gives a patient's
# visits an unstructured covariance: an SD for each visit, and a correlation for each pair.

# %%
fit = lp.mmrm("FEV1 ~ FEV1_BL + ARMCD * AVISIT + us(AVISIT | USUBJID)", fev)
print(lp.summary(fit, ddf="Kenward-Roger", correlation=False))

# %% [markdown]
# The variance is far larger at the last visit than at the others. A trial's protocol usually fixes the structure in
# advance, and names simpler ones in case it cannot be fitted. Here is how some of those compare. The fixed effects are
# the same, so the AICs of these REML fits can be compared.

# %%
structures = ["us", "toeph", "ar1h", "csh", "cs"]
fits = {name: lp.mmrm(f"FEV1 ~ FEV1_BL + ARMCD * AVISIT + {name}(AVISIT | USUBJID)", fev) for name in structures}
print(pd.Series({name: lp.AIC(other) for name, other in fits.items()}).round(1).to_string())

# %% [markdown]
# The structures with an SD for each visit are within 8 of each other. `cs`, as a random intercept implies, is much
# worse, since it has one SD for all visits.
#
# ## Checking it
#
# Normalized residuals have the fitted covariance taken out, so they should look like independent standard normal
# values.

# %%
lp.plot_diagnostics(fit)

# %% [markdown]
# ## Least-squares means by visit
#
# These are each arm's means for a patient with an average baseline, had nobody missed a visit.

# %%
means = lp.emmeans(fit, "ARMCD | AVISIT", ddf="Kenward-Roger")
print(means)

# %%
lp.emmip(fit, "ARMCD ~ AVISIT")

# %% [markdown]
# ## The effect of the treatment
#
# The difference at the last visit is the usual primary result.

# %%
print(lp.contrast(means, "trt.vs.ctrl"))

# %% [markdown]
# The test of `ARMCD:AVISIT` asks whether the difference changes over the visits.

# %%
print(lp.anova(fit, ddf="Kenward-Roger"))
