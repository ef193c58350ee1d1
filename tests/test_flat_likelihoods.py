"""Where the likelihood is flat in a variance, or rises towards no residual at all, the fit says so."""

import numpy as np
import pytest

import lmerpy as lp


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("bars", ["(1 | g)", "(1 | g) + (1 | h)"])
@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
def test_the_search_does_not_follow_rounding_to_a_vast_variance(seed, bars):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(6), rng.integers(2, 9, 6))
    data = {"g": g, "h": rng.integers(0, 4, len(g)), "y": rng.normal(size=6)[g] + rng.normal(size=len(g))}
    with pytest.warns(lp.RankWarning, match="cannot identify"):
        fit = lp.lmer(f"y ~ factor(g) + {bars}", data)
    assert lp.VarCorr(fit).sd("g").iloc[0] < 10 * lp.sigma(fit)
