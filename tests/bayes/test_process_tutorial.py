"""The figures of Lisi's (2018) tutorial. Its data may not be redistributed, so these run only beside a copy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bayes_support import ERRORS, mean_error, quietly
from process_support import lapse_model, mixture_model

import lmerpy as lp

FOLDER = Path(__file__).parents[3] / "shared" / "reference" / "data"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="needs the tutorial's original data")


def test_bisection_has_the_tutorials_posterior_means():
    fit = quietly(lapse_model, pd.read_csv(FOLDER / "bisection.csv"))
    effects = ["(Intercept)", "cond", "dx", "cond:dx"]
    draws = fit.to_frame([*effects, *(f"sd_{name}|id" for name in effects), "lapse_a", "lapse_b"])
    means = [-0.577, 0.430, 1.661, -0.946, 1.152, 0.689, 0.705, 0.440, 1.233, 9.303]
    sds = np.array([0.329, 0.216, 0.247, 0.177, 0.251, 0.168, 0.170, 0.132, 0.567, 4.554])
    their_ess = [2512, 3396, 2596, 2926, 3708, 4004, 2604, 2404, 2458, 3110]
    errors = np.hypot(draws.apply(mean_error), sds / np.sqrt(their_ess))
    assert np.abs((draws.mean() - means) / errors).max() < ERRORS


def test_cueing_has_the_tutorials_intervals():
    draws = quietly(mixture_model, pd.read_csv(FOLDER / "cueing.csv"), iter=3000, warmup=1000).to_frame()
    sds = lp.kappa_to_sd(np.exp(draws[["kappa_cue1", "kappa_cue2"]]), degrees=True)
    differences = [np.degrees(draws.cue2 - draws.cue1), sds.kappa_cue2 - sds.kappa_cue1]
    for difference, theirs in zip(differences, [[-2.8, 12.1], [2.0, 10.7]], strict=True):
        # An end of a shortest interval has about four times the error of the mean, and the tutorial's as much again.
        error = np.sqrt(2) * 4 * mean_error(difference)
        assert lp.hpd_interval(difference).tolist() == pytest.approx(theirs, abs=0.05 + ERRORS * error)
