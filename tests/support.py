"""What several test files share."""

import json
import warnings
from pathlib import Path
from typing import ClassVar

import numpy as np

from lmerpy import Family, RankWarning, lmer, lmerControl, load_dataset

SLOPES = "Reaction ~ Days + (Days | Subject)"
INTERCEPTS = "Reaction ~ Days + (1 | Subject)"
QUIET = lmerControl(check_conv_singular="ignore")
ROUNDING = 1e-12  # what is left of a true zero among numbers of ordinary size


def reference(name):
    """R's answers, made by the script of the same name."""
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())


def assert_close(actual, expected, tolerance=1e-8, *, floor=0.0):
    """Each entry equal to within `tolerance` times its own expected size, with NaN in the same places.

    floor: an absolute error to allow too, where an entry can be zero, as a difference of larger numbers can.
    """
    actual = np.asarray(actual, dtype=float)
    expected = np.asarray(expected, dtype=float)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=floor)


def assert_table(actual, expected, tolerance):
    """R's rows and columns, each cell to a relative `tolerance`. P-values are compared as logarithms."""
    assert (list(actual.index), list(actual.columns)) == (expected["index"], expected["columns"])
    for name, column in zip(expected["columns"], np.array(expected["data"], dtype=float).T, strict=True):
        scale = np.log if name.startswith("Pr") else np.asarray
        ours = scale(actual[name].to_numpy(dtype=float))
        np.testing.assert_allclose(ours, scale(column), rtol=tolerance, atol=tolerance / 100, err_msg=name)


def fit_case(case):
    """A model on the rows that R used, without the warning about any empty cell."""
    with warnings.catch_warnings(action="ignore", category=RankWarning):
        return lmer(case["formula"], load_dataset(case["data"]).iloc[case["rows"]], **dict(case["arguments"]))


class lognormal(Family):
    """A user's family whose mean is not its first parameter. Saved fits know it by this name."""

    links: ClassVar = {"mu": "identity", "sigma": "log"}
    support = "greater than 0"

    def in_range(self, y):
        return y > 0

    def log_density(self, y, mu, sigma, xp):
        return -(((xp.log(y) - mu) / sigma) ** 2) / 2 - xp.log(y * sigma * xp.sqrt(2 * xp.pi))

    def draw(self, mu, sigma, rng):
        return rng.lognormal(mu, sigma)

    def mean(self, mu, sigma):
        return np.exp(mu + sigma**2 / 2)

    def typical(self, y):
        return {"mu": np.log(y).mean(), "sigma": np.log(y).std()}


class lognormal_with_single_sigma(lognormal):
    single = ("sigma",)


class Geometric(Family):
    links: ClassVar = {"mu": "log"}
    discrete = True

    def log_density(self, y, mu, xp):
        return y * xp.log(mu) - (y + 1) * xp.log1p(mu)

    def draw(self, mu, rng):
        return rng.geometric(1 / (1 + mu)) - 1.0

    def mean(self, mu):
        return mu

    def typical(self, y):
        return {"mu": y.mean()}
