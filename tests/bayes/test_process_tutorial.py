"""The figures of Lisi's (2018) tutorial. Its data may not be redistributed, so these run only beside a copy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bayes_support import quietly
from process_support import lapse_model, mixture_model

import lmerpy as lp

FOLDER = Path(__file__).parents[3] / "shared" / "reference" / "data"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="needs the tutorial's original data")


def test_bisection_has_the_tutorials_posterior_means():
    fit = quietly(lapse_model, pd.read_csv(FOLDER / "bisection.csv"))
    effects = ["(Intercept)", "cond", "dx", "cond:dx"]
    draws = fit.to_frame([*effects, *(f"sd_{name}|id" for name in effects), "lapse_a", "lapse_b"])
    means = [-0.577, 0.430, 1.661, -0.946, 1.152, 0.689, 0.705, 0.440, 1.233, 9.303]
    sds = [0.329, 0.216, 0.247, 0.177, 0.251, 0.168, 0.170, 0.132, 0.567, 4.554]
    assert np.abs((draws.mean() - means) / sds).max() < 0.15


def test_cueing_has_the_tutorials_intervals():
    draws = quietly(mixture_model, pd.read_csv(FOLDER / "cueing.csv"), iter=3000, warmup=1000).to_frame()
    sds = lp.kappa_to_sd(np.exp(draws[["kappa_cue1", "kappa_cue2"]]), degrees=True)
    assert lp.hpd_interval(np.degrees(draws.cue2 - draws.cue1)).tolist() == pytest.approx([-2.8, 12.1], abs=2)
    assert lp.hpd_interval(sds.kappa_cue2 - sds.kappa_cue1).tolist() == pytest.approx([2.0, 10.7], abs=2)
