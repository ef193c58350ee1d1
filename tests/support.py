"""What several test files share."""

import json
import warnings
from pathlib import Path

import numpy as np

from lmerpy import RankWarning, lmer, lmerControl, load_dataset

SLOPES = "Reaction ~ Days + (Days | Subject)"
INTERCEPTS = "Reaction ~ Days + (1 | Subject)"
QUIET = lmerControl(check_conv_singular="ignore")


def reference(name):
    """R's answers, made by the script of the same name."""
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())


def assert_close(actual, expected, tolerance=1e-8):
    """Equal to within `tolerance` times the largest expected magnitude, with NaN in the same places."""
    actual, expected = np.asarray(actual, dtype=float), np.asarray(expected, dtype=float)
    assert actual.shape == expected.shape
    scale = np.nanmax(np.abs(expected), initial=0) or 1
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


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
