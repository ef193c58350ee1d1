"""The model comparison of Greg Francis's 2016 lecture on convergence, on data simulated from its posterior means."""

import warnings
from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest

import lmerpy as lp

DATA = Path(__file__).absolute().parents[2] / "shared" / "reference" / "data" / "sternberg.csv.gz"
TERMS = ["MemorySetSize", "Condition", "MemorySetSize:Condition"]
FULL = " + ".join(TERMS)

pytestmark = pytest.mark.skipif(not DATA.exists(), reason="needs the reference data beside the checkout")


@pytest.fixture(scope="module")
def models():
    data, fits = pd.read_csv(DATA), {}
    for subset in (each for size in range(4) for each in combinations(TERMS, size)):
        right = " + ".join(subset) or "1"
        # Chains this short may draw a warning about a correlation's tails. The means are checked below.
        with warnings.catch_warnings(action="ignore", category=lp.ConvergenceWarning):
            fits[right] = lp.stan_lmer(
                f"RT ~ {right} + ({right} | Participant)",
                data,
                prior_intercept=lp.normal(1000, 500),
                center_intercept=False,
                prior_aux=lp.cauchy(0, 300),
                prior_covariance=lp.lkj(2, sd=lp.cauchy(0, 500)),
                chains=2,
                iter=1000,
                seed=1,
                **({"prior": lp.normal(0, 100)} if subset else {}),
            )
    return fits


def test_the_full_model_wins_on_waic(models):
    with warnings.catch_warnings(action="ignore", category=lp.LmerpyWarning):  # of a few rows with a high p_waic
        table = lp.compare(*models.values(), names=list(models))
    assert (len(table), table.index[0], table.index[-1]) == (8, FULL, "1")
    assert table["weight"].iloc[0] > 0.95


def test_its_population_means_are_the_lectures(models):
    table = lp.precis(models[FULL], pars=["(Intercept)", *TERMS])
    # Over four half-chains, Rhat^2 - 1 is about 4 / ESS times a chi-squared(3) / 3. This is its 1e-5 tail at 500.
    assert table["Rhat"].max() < 1.035
    assert ((table["Mean"] - [755, 34.6, -63.2, 21.0]).abs() < 3 * table["StdDev"]).all()
