# %% [markdown]
# # Angular errors: bias, precision and guesses
#
# Observers turn an arrow to match the direction of a brief motion, and are cued to the target either before it (`cue`
# 1) or after it (2). Does the late cue change their bias, or their precision?
#
# The study is by Haladjian, Lisi and Cavanagh (2018), and the model is from Matteo Lisi's tutorial on multilevel models
# (GDR Vision, Paris, 2018). The data here are **simulated** to resemble it. If you have his `cueingdd.txt`, put its
# path in `original` or in the environment variable `CUEING_FILE`. The text describes the simulated data.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import lmerpy as lp

original = os.environ.get("CUEING_FILE")
trials = pd.read_csv(original, sep=None, engine="python") if original else lp.load_dataset("cueing_simulated")
trials["cue"] = trials["cue"].astype("category")

# %% [markdown]
# ## Errors on a circle
#
# A report of 350° for a target at 10° is 20° off, not 340°. `angle_difference` takes the shorter way round. `dir` flips
# the sign on some of the trials, so that a positive error always means the same kind of bias.

# %%
trials["error"] = trials["dir"] * lp.angle_difference(trials["resp"], np.radians(trials["alpha_deg"]))

figure, axes = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="constrained")
for ax, (cue, errors) in zip(axes, trials.groupby("cue", observed=True)["error"], strict=True):
    ax.hist(np.degrees(errors), bins=np.arange(-180, 181, 10))
    ax.set(title=f"cue {cue}", xlabel="Error (degrees)", xticks=range(-180, 181, 90))
label = axes[0].set_ylabel("Trials")

# %% [markdown]
# Most errors form a bell to the right of zero, and a few lie anywhere at all. Those are guesses. They are rare, but
# being so far out they would inflate an ordinary SD.
#
# ## The mixture
#
# With probability `guess` a report is uniform. Otherwise it is von Mises, the circle's counterpart of the normal
# distribution, with a bias `mu` and a concentration `kappa`. The model's formula is for the bias, and the family takes
# formulas for the log of `kappa` and the logit of `guess`.
#
# Each of the three has a value for each cue, so an observer has six effects. The shared label `p` in the bars lets all
# six correlate. The priors are the tutorial's, and are very wide.

# %%
by_cue = "~ 0 + cue + (0 + cue | p | id)"
mixture = lp.stan_glmer(
    f"error {by_cue}",
    trials,
    lp.von_mises_mixture(kappa=by_cue, guess=by_cue),
    prior={"mu": lp.normal(0.5, 10), "kappa": lp.normal(2, 20), "guess": lp.normal(-4, 30)},
    prior_covariance=lp.lkj(2, sd=lp.normal(0, 10)),
    seed=1,
)
print(lp.precis(mixture, pars=["beta", "sd"], prob=0.95))
lp.mcmc_trace(mixture, "beta")

# %% [markdown]
# The chains agree. Eight observers say little about 15 correlations, and the intervals show it.

# %%
lp.mcmc_intervals(mixture, "cor", prob_outer=0.95)

# %% [markdown]
# Data simulated from the fit match each observer's errors, here in radians.

# %%
lp.pp_check(mixture, by="id", seed=1)

# %% [markdown]
# ## Differences between the cues
#
# We turn each draw into degrees, and each concentration into a circular SD, and only then take differences and
# intervals. These values are those of a typical observer.

# %%
draws = mixture.to_frame("beta")
measures = {
    "Bias (degrees)": np.degrees(draws[["cue1", "cue2"]]),
    "SD (degrees)": lp.kappa_to_sd(np.exp(draws[["kappa_cue1", "kappa_cue2"]]), degrees=True),
    "Guesses (%)": 100 / (1 + np.exp(-draws[["guess_cue1", "guess_cue2"]])),
}
figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
for ax, (name, pair) in zip(axes, measures.items(), strict=True):
    table = pair.set_axis(["cue 1", "cue 2"], axis=1).assign(difference=lambda each: each["cue 2"] - each["cue 1"])
    print(lp.hpd_interval(table).assign(median=table.median()).round(1).rename_axis(name), end="\n\n")
    lp.mcmc_intervals(table, prob_outer=0.95, interval="hpd", ax=ax)
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set_xlabel(name)
    ax.get_legend().remove()

# %% [markdown]
# The points are medians, and the bars 50% and 95% highest posterior density intervals.
#
# The late cue makes reports less precise, by about 7° of SD, and that interval excludes zero. The bias may grow as
# much, but its interval includes zero. Nothing shows a change in guessing. The simulation had true differences
# in all three (4.6° of bias, about 6° of SD and one point of guesses), so an interval that includes zero does not show
# that there is no effect. On the real data, Lisi reports -2.8° to 12.1° for the bias and 2.0° to 10.7° for the SD.
