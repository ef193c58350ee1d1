"""How often cluster-robust tests reject a true null, with 15 clusters and the wrong covariance.

The truth has a slope for each cluster, and residuals that are autocorrelated and vary more in one arm. The model has
only an intercept for each cluster.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd

import lmerpy as lp

SIZES = np.array([4, 5, 6, 6, 7, 8, 8, 9, 10, 10, 12, 12, 14, 16, 20])
RHO = 0.5


def design(rng: np.random.Generator) -> pd.DataFrame:
    cluster = np.arange(len(SIZES)).repeat(SIZES)
    time = np.concatenate([np.linspace(-1, 1, size) for size in SIZES])
    dose = rng.choice(["none", "low", "high"], len(cluster))
    return pd.DataFrame({"cluster": cluster, "time": time, "arm": cluster % 2, "dose": dose})


def response(data: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    intercepts, slopes = rng.normal(size=(2, len(SIZES)))[:, data["cluster"]]
    noise = rng.normal(size=len(data))
    for row in np.flatnonzero(data["time"] > -1):
        noise[row] = RHO * noise[row - 1] + np.sqrt(1 - RHO**2) * noise[row]
    return intercepts + slopes * data["time"] + noise * (1 + data["arm"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore", lp.SingularFitWarning)
    rng = np.random.default_rng(options.seed)
    data = design(rng)
    fit = lp.lmer("y ~ arm + time + dose + (1 | cluster)", data.assign(y=response(data, rng)))
    rejected: dict[str, list[pd.Series]] = {"model-based": [], "CR2": []}
    for _ in range(options.replicates):
        replicate = lp.refit(fit, response(data, rng))
        rejected["model-based"].append(lp.anova(replicate)["Pr(>F)"] < 0.05)
        rejected["CR2"].append(lp.anova(replicate, vcov="CR2")["Pr(>F)"] < 0.05)
    rates = pd.DataFrame({name: 100 * pd.concat(tests, axis=1).mean(axis=1) for name, tests in rejected.items()})
    print(rates.T.round(1).to_markdown())
    return int(not rates["CR2"].between(3, 6).all())


if __name__ == "__main__":
    sys.exit(main())
