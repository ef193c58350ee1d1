# %% [markdown]
# # Psychometric functions with lapses
#
# Observers see two targets and say which lies farther from where they are looking. `dx` is the difference in distance,
# `rr` the answer, and `cond` one of two degrees of blur. Does blur make the judgement less precise?
#
# The study and the model are from Matteo Lisi's tutorial on multilevel models (GDR Vision, Paris, 2018). The data here
# are **simulated** from his estimates. If you have his `bisection2.txt`, put its path in `original` or in the
# environment variable `BISECTION_FILE`. The text describes the simulated data.

# %%
import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import lmerpy as lp

original = os.environ.get("BISECTION_FILE")
trials = pd.read_csv(original, sep=None, engine="python") if original else lp.load_dataset("bisection_simulated")
trials["cond"] -= 1  # 0 and 1, so that its coefficients are differences between the conditions

# %% [markdown]
# ## A probit model
#
# A cumulative normal with mean m and SD s is a probit regression with slope 1 / s and intercept -m / s. The mean is the
# point of subjective equality. The SD is one definition of the just-noticeable difference, or JND: the step from 50% to
# 84%. One fit to all observers weighs each by what their trials can tell, which a t-test on separate fits does not.

# %%
formula = "rr ~ cond * dx + (cond * dx | id)"
probit = lp.glmer(formula, trials, lp.binomial("probit"))
print(lp.pse(probit, "dx", by="cond"))
print(lp.jnd(probit, "dx", by="cond", p=stats.norm.cdf(1)))
lp.plot_psychometric(probit, "dx", by="cond", group="id")

# %% [markdown]
# The fit is [singular](subjects_and_items.md#a-singular-fit), as is common with ten variances and covariances from 13
# people. Observers 4 and 9 have falling curves in condition 1, because the simulation drew slopes from a normal
# distribution, which allows that.
#
# Look at the ends of the steep curves. The model says that easy trials are never missed, but they are: people blink, or
# press the wrong key. A probit can explain such errors only by a shallower slope, which inflates the JND.
#
# ## Lapses
#
# So let each observer answer at random on a share λ of the trials: p = (1 - λ) Φ(η) + λ / 2. The observers' rates come
# from a Beta(a, b) distribution, whose two shapes are estimated too. Each pair of shapes is a different population:

# %%
rate = np.linspace(0.002, 0.6, 300)
figure, ax = plt.subplots(figsize=(5, 3), layout="constrained")
for (a, b), line in [((1, 20), "-"), ((2, 10), "--"), ((4, 10), ":")]:
    ax.plot(rate, stats.beta.pdf(rate, a, b), line, label=f"a = {a}, b = {b}")
ax.set(xlabel="Lapse rate", ylabel="Density")
legend = ax.legend(frameon=False)

# %% [markdown]
# The priors are those of the tutorial's Stan program. In `prior`, the scales are for `cond`, `dx` and `cond:dx`.

# %%
lapses = lp.stan_glmer(
    formula,
    trials,
    lp.psychometric(lapse="~ beta(1 | id)"),
    prior_intercept=lp.normal(0, 2),
    center_intercept=False,
    prior=lp.normal(0, [4, 1, 2]),
    prior_covariance=lp.lkj(2, sd=lp.cauchy(0, 1)),
    prior_aux={"lapse_a": lp.gamma(4, 1), "lapse_b": lp.gamma(1, 0.2)},
    seed=1,
)
coefficients = ["(Intercept)", "cond", "dx", "cond:dx"]
sds = [f"sd_{name}|id" for name in coefficients]
print(lp.precis(lapses, pars=[*coefficients, *sds, "aux"], prob=0.95))
lp.mcmc_trace(lapses, [*coefficients, *sds, "aux"])

# %%
lp.mcmc_pairs(lapses, [*coefficients, "aux"])

# %% [markdown]
# The chains agree. The two shapes rise together, since the data fix the mean lapse rate, a / (a + b), better than the
# rates' spread. Here are the coefficients and their SDs, as intervals and as densities.

# %%
figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
lp.mcmc_intervals(lapses, [*coefficients, *sds], prob=0.8, prob_outer=0.95, point_est="mean", ax=axes[0])
lp.mcmc_areas(lapses, [*coefficients, *sds], prob=0.8, point_est="mean", ax=axes[1])

# %% [markdown]
# The curves now level off short of 0 and 1, by half of each observer's lapse rate, and are steeper in the middle.

# %%
lp.plot_psychometric(lapses, "dx", by="cond", group="id")

# %%
lp.mcmc_intervals(lapses, "lapse")

# %% [markdown]
# ## The JNDs and their difference
#
# Any function of the draws is a draw from that function's posterior, so no approximation is needed. A reciprocal has a
# long tail, and for such a skewed distribution we report the median and the highest posterior density interval, which
# is the shortest that holds 95%.

# %%
draws = lapses.to_frame(coefficients)
slopes = pd.DataFrame({"cond 0": draws["dx"], "cond 1": draws["dx"] + draws["cond:dx"]})
jnds = (1 / slopes).assign(difference=lambda each: each["cond 1"] - each["cond 0"])
print(lp.hpd_interval(jnds).assign(median=jnds.median()).round(2))
print(f"P(the slope is shallower in cond 1) = {(draws['cond:dx'] < 0).mean():.3f}")
print(f"P(the slope in cond 1 is negative) = {(slopes['cond 1'] < 0).mean():.3f}")
lp.mcmc_intervals(jnds, prob_outer=0.95, interval="hpd")

# %% [markdown]
# Condition 1 is less precise: its JND is about three times as large, and the interval of the difference excludes zero.
# How much larger is poorly known, because its slope may be near zero, where the reciprocal explodes. The few draws with
# a negative slope have no meaningful JND. The comparison of the slopes themselves has no such trouble.
#
# Both JNDs are less than half of those from `glmer`. The data were made with 0.60 and 1.40, so it was the model without
# lapses that was wrong.
