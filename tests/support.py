"""What several test files share."""

import json
from pathlib import Path

import numpy as np

from lmerpy import lmerControl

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
