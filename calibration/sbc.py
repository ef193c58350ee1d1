"""Simulation-based calibration of `stan_lmer` and `stan_glmer` (Talts et al. 2018, arXiv:1804.06788).

Draw parameters from the prior and data from the model, fit, and rank each true value among its posterior
draws. If the sampler is right, the ranks are uniform. Their ECDFs are held to the band of Säilynoja, Bürkner and
Vehtari (2022, Stat. Comput. 32, 32), widened by Bonferroni's inequality so that a right sampler keeps all parameters of
all models inside it with a probability of at least 99%. The simulation shares no code with lmerpy.

    python calibration/sbc.py [--simulations 200] [--seed 1] [--plot FILE] [gaussian] [logistic] [zeros] [ordinal]
"""

import argparse
import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

import lmerpy
from lmerpy.arrays import Floats

GROUPS = 15
ROWS_PER_GROUP = 10
KEPT = 99  # draws of the 1,000, far enough apart to be independent
LEVEL = 0.99
CATEGORIES = 4
STANDARD = lmerpy.normal(0, 1)
MODEST_SDS = lmerpy.lkj(sd=lmerpy.exponential(2))
MODELS: dict[str, dict[str, Any]] = {
    "gaussian": {"family": "gaussian", "prior_aux": lmerpy.exponential(1)},
    "logistic": {"family": "binomial"},
    "zeros": {
        "family": "nbinom2",
        "ziformula": "~ x",
        "prior": {"mu": STANDARD, "zi": STANDARD},
        "prior_intercept": {"mu": STANDARD, "zi": lmerpy.normal(-1, 1)},
        "prior_aux": lmerpy.lognormal(1, 0.5),
        "prior_covariance": MODEST_SDS,
    },
    "ordinal": {"family": "cumulative", "prior_aux": lmerpy.lognormal(0, 0.5), "prior_covariance": MODEST_SDS},
}


def simulate(model: str, rng: np.random.Generator) -> tuple[pd.DataFrame, dict[str, float]]:
    """Data, and the parameters behind them."""
    sigma = rng.exponential() if model == "gaussian" else 1.0
    intercept, slope = rng.normal(size=2)
    if "prior_covariance" in MODELS[model]:
        sds = rng.exponential(1 / 2, 2)
    else:  # as decov() is documented
        trace = 2 * (sigma * rng.exponential()) ** 2
        share = rng.uniform()
        sds = np.sqrt(trace * np.array([share, 1 - share]))
    correlation = rng.uniform(-1, 1)
    covariance = np.outer(sds, sds) * np.array([[1, correlation], [correlation, 1]])
    effects = rng.multivariate_normal([0, 0], covariance, GROUPS)
    g = np.repeat(np.arange(GROUPS), ROWS_PER_GROUP)
    x = rng.normal(0.5, 1, GROUPS * ROWS_PER_GROUP)
    eta = intercept + slope * (x - x.mean()) + effects[g, 0] + effects[g, 1] * x
    truth = {"(Intercept)": intercept - slope * x.mean(), "x": slope}

    if model == "gaussian":
        y = rng.normal(eta, sigma)
        truth["sigma"] = sigma
    elif model == "logistic":
        y = rng.binomial(1, special.expit(eta))
    elif model == "zeros":
        theta = rng.lognormal(1, 0.5)
        zi_intercept, zi_slope = rng.normal([-1, 0])
        is_extra_zero = rng.random(len(x)) < special.expit(zi_intercept + zi_slope * (x - x.mean()))
        y = np.where(is_extra_zero, 0, rng.poisson(np.exp(eta) * rng.gamma(theta, 1 / theta, len(x))))
        truth |= {"theta": theta, "zi_(Intercept)": zi_intercept - zi_slope * x.mean(), "zi_x": zi_slope}
    else:
        cuts = np.cumsum([0, *rng.lognormal(0, 0.5, CATEGORIES - 2)])
        cuts -= cuts.mean()
        y = 1 + np.digitize(rng.logistic(eta), cuts)
        if len(set(y)) < CATEGORIES:  # a choice by the data alone leaves the ranks uniform
            return simulate(model, rng)
        thresholds = cuts - truth.pop("(Intercept)")
        truth |= {f"{below}|{below + 1}": threshold for below, threshold in enumerate(thresholds, 1)}

    truth |= {"sd_(Intercept)|g": sds[0], "sd_x|g": sds[1], "cor_x.(Intercept)|g": correlation}
    truth |= {"b[(Intercept) g:0]": effects[0, 0], "b[x g:0]": effects[0, 1]}
    return pd.DataFrame({"y": y, "x": x, "g": g}), truth


def ranks(model: str, simulations: int, rng: np.random.Generator) -> tuple[pd.DataFrame, int]:
    """A row of ranks, from 0 to KEPT, for each simulation; and the number of divergent transitions."""
    arguments: dict[str, Any] = {"prior": STANDARD, "prior_intercept": STANDARD, **MODELS[model]}
    rows = []
    divergences = 0
    for _ in range(simulations):
        data, truth = simulate(model, rng)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lmerpy.LmerpyWarning)  # every fit counts, however it went
            fit = lmerpy.stan_glmer(
                "y ~ x + (x | g)", data, chains=2, iter=900, warmup=400, refresh=0, seed=rng, **arguments
            )
        rows.append((fit.to_frame(list(truth)).iloc[: 10 * KEPT : 10] < pd.Series(truth)).sum())
        divergences += int(fit.sample_stats["diverging"].sum())
    return pd.DataFrame(rows), divergences


def counts_below(samples: np.ndarray) -> np.ndarray:
    """Ranks (..., simulations) to how many are at most 0, 1, ..., KEPT - 1."""
    return np.sum(samples[..., None] <= np.arange(KEPT), axis=-2)


def chance_inside(low: Floats, high: Floats, simulations: int) -> float:
    """That uniform ranks keep `counts_below` within bounds. Multinomial counts are Poisson ones, given their sum."""
    counts = np.arange(simulations + 1)
    step = stats.poisson.pmf(counts, simulations / (KEPT + 1))
    masses = step
    for least, most in zip(low, high, strict=True):
        inside = masses * ((least <= counts) & (counts <= most))
        masses = np.convolve(inside, step)[: simulations + 1]
    return float(masses[-1] / stats.poisson.pmf(simulations, simulations))


def band(simulations: int, parameters: int) -> tuple[Floats, Floats]:
    """Bounds on `counts_below` that the ranks of all `parameters` keep everywhere with probability LEVEL or more."""
    pointwise = stats.binom(simulations, np.arange(1, KEPT + 1) / (KEPT + 1))
    allowed = (1 - LEVEL) / parameters
    safe = allowed / (2 * KEPT)  # of each tail at each point
    too_narrow = allowed
    for _ in range(20):
        tail = np.sqrt(safe * too_narrow)
        if 1 - chance_inside(pointwise.ppf(tail), pointwise.isf(tail), simulations) <= allowed:
            safe = tail
        else:
            too_narrow = tail
    return pointwise.ppf(safe), pointwise.isf(safe)


def plot(results: dict[str, pd.DataFrame], low: Floats, high: Floats, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6 * len(results), 4), layout="constrained")
    expected = np.arange(1, KEPT + 1) / (KEPT + 1)
    for ax, (model, table) in zip(figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True):
        ax.fill_between(expected, low / len(table) - expected, high / len(table) - expected, color="0.9")
        for name in table:
            ax.plot(expected, counts_below(table[name].to_numpy()) / len(table) - expected, label=name, linewidth=1)
        ax.set(title=model, xlabel="Rank, as a fraction", ylabel="ECDF less uniform")
        ax.legend(fontsize="x-small", ncols=2, frameon=False)
    figure.savefig(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--plot", metavar="FILE")
    options = parser.parse_args()
    if set(options.models) - set(MODELS):
        parser.error(f"the models are {', '.join(MODELS)}")
    results = {}
    for model in options.models:
        rng = np.random.default_rng([options.seed, list(MODELS).index(model)])
        results[model], divergences = ranks(model, options.simulations, rng)
        print(f"{model}: {options.simulations} simulations, {divergences} divergent transitions in all", flush=True)
    low, high = band(options.simulations, sum(table.shape[1] for table in results.values()))
    outside = 0
    for model, table in results.items():
        for name, values in table.items():
            counts = counts_below(values.to_numpy())
            is_inside = bool(np.all((low <= counts) & (counts <= high)))
            outside += not is_inside
            print(f"{model:<10}{name:<22}{'inside' if is_inside else 'OUTSIDE'} the joint {LEVEL:.0%} band")
    if options.plot:
        plot(results, low, high, options.plot)
    return int(outside > 0)


if __name__ == "__main__":
    sys.exit(main())
