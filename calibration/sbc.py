"""Simulation-based calibration of `stan_lmer` and `stan_glmer` (Talts et al. 2018, arXiv:1804.06788).

Draw parameters from the prior and data from the model, fit, and rank each true value among its posterior
draws. If the sampler is right, the ranks are uniform. Their ECDF is held to the simultaneous 99% band of
Säilynoja, Bürkner and Vehtari (2022, Stat. Comput. 32, 32). The simulation shares no code with lmerpy.

    python calibration/sbc.py [--simulations 200] [--seed 1] [--plot FILE] [gaussian] [logistic]
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import lmerpy
from lmerpy.arrays import Floats

GROUPS, ROWS_PER_GROUP = 15, 10
KEPT = 99  # draws of the 1,000, far enough apart to be independent
LEVEL = 0.99
MODELS = ("gaussian", "logistic")


def simulate(model: str, rng: np.random.Generator) -> tuple[pd.DataFrame, dict[str, float]]:
    """Data, and the parameters behind them. The covariance is drawn as decov() is documented."""
    sigma = rng.exponential() if model == "gaussian" else 1.0
    intercept, slope = rng.normal(size=2)
    trace, share, correlation = 2 * (sigma * rng.exponential()) ** 2, rng.uniform(), rng.uniform(-1, 1)
    sds = np.sqrt(trace * np.array([share, 1 - share]))
    covariance = np.outer(sds, sds) * np.array([[1, correlation], [correlation, 1]])
    effects = rng.multivariate_normal([0, 0], covariance, GROUPS)
    g, x = np.repeat(np.arange(GROUPS), ROWS_PER_GROUP), rng.normal(0.5, 1, GROUPS * ROWS_PER_GROUP)
    eta = intercept + slope * (x - x.mean()) + effects[g, 0] + effects[g, 1] * x
    y = rng.normal(eta, sigma) if model == "gaussian" else rng.binomial(1, special.expit(eta))
    truth = {"(Intercept)": intercept - slope * x.mean(), "x": slope} | (
        {"sigma": sigma} if model == "gaussian" else {}
    )
    truth |= {"sd_(Intercept)|g": sds[0], "sd_x|g": sds[1], "cor_x.(Intercept)|g": correlation}
    truth |= {"b[(Intercept) g:0]": effects[0, 0], "b[x g:0]": effects[0, 1]}
    return pd.DataFrame({"y": y, "x": x, "g": g}), truth


def ranks(model: str, simulations: int, rng: np.random.Generator) -> tuple[pd.DataFrame, int]:
    """A row of ranks, from 0 to KEPT, for each simulation; and the number of divergent transitions."""
    prior = lmerpy.normal(0, 1)
    family, further = ("gaussian", {"prior_aux": lmerpy.exponential(1)}) if model == "gaussian" else ("binomial", {})
    settings = {"prior": prior, "prior_intercept": prior, "chains": 2, "iter": 900, "warmup": 400, "refresh": 0}
    rows, divergences = [], 0
    for _ in range(simulations):
        data, truth = simulate(model, rng)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", lmerpy.ConvergenceWarning)  # every fit counts, however it went
            fit = lmerpy.stan_glmer("y ~ x + (x | g)", data, family, seed=rng, **settings, **further)  # type: ignore[arg-type]
        rows.append((fit.to_frame(list(truth)).iloc[: 10 * KEPT : 10] < pd.Series(truth)).sum())
        divergences += int(fit.sample_stats["diverging"].sum())
    return pd.DataFrame(rows), divergences


def counts_below(samples: np.ndarray) -> np.ndarray:
    """Ranks (..., simulations) to how many are at most 0, 1, ..., KEPT - 1."""
    return np.sum(samples[..., None] <= np.arange(KEPT), axis=-2)


def band(simulations: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Bounds on `counts_below` that uniform ranks keep everywhere with probability LEVEL."""
    pointwise = stats.binom(simulations, np.arange(1, KEPT + 1) / (KEPT + 1))
    counts = rng.multinomial(simulations, np.full(KEPT + 1, 1 / (KEPT + 1)), 10_000).cumsum(axis=1)[:, :-1]
    tail = np.quantile(np.minimum(pointwise.cdf(counts), pointwise.sf(counts - 1)).min(axis=1), 1 - LEVEL)
    return pointwise.ppf(tail), pointwise.isf(tail)


def plot(results: dict[str, pd.DataFrame], low: Floats, high: Floats, path: str) -> None:
    from matplotlib.figure import Figure

    figure, expected = Figure(figsize=(6 * len(results), 4), layout="constrained"), np.arange(1, KEPT + 1) / (KEPT + 1)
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
        parser.error(f"the models are {' and '.join(MODELS)}")
    low, high = band(options.simulations, np.random.default_rng(options.seed))
    results, outside = {}, 0
    for model in options.models:
        rng = np.random.default_rng([options.seed, MODELS.index(model)])
        results[model], divergences = ranks(model, options.simulations, rng)
        print(f"{model}: {options.simulations} simulations, {divergences} divergent transitions in all")
        for name, values in results[model].items():
            counts = counts_below(values.to_numpy())
            is_inside = bool(np.all((low <= counts) & (counts <= high)))
            outside += not is_inside
            print(f"  {name:<22}{'inside' if is_inside else 'OUTSIDE'} the {LEVEL:.0%} band", flush=True)
    if options.plot:
        plot(results, low, high, options.plot)
    return int(outside > 0)


if __name__ == "__main__":
    sys.exit(main())
