"""The values of a covariate that a figure shows, when the user names none."""

from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Floats

_FEW_ALONG = 7  # distinct values, which are then shown as they are
_FEW_APART = 3
_STEPS = 25


class Spotlights(NamedTuple):
    values: Floats
    meanings: tuple[str, ...]  # such as "+1 SD"; empty for values of the data


def along_axis(observed: Floats, is_curve: bool = False) -> Floats:
    distinct = np.unique(observed[~np.isnan(observed)])
    return np.linspace(distinct[0], distinct[-1], _STEPS) if is_curve or len(distinct) > _FEW_ALONG else distinct


def spotlights(observed: Floats) -> Spotlights:
    """A moderator's mean and one SD either side (Aiken and West 1991), or quantiles if those lie outside the data."""
    observed = observed[~np.isnan(observed)]
    distinct = np.unique(observed)
    if len(distinct) <= _FEW_APART:
        return Spotlights(distinct, ())
    values = observed.mean() + observed.std(ddof=1) * np.array([-1.0, 0.0, 1.0])
    if distinct[0] <= values[0] and values[-1] <= distinct[-1]:
        return Spotlights(values, ("-1 SD", "mean", "+1 SD"))
    quantiles = np.quantile(observed, [0.16, 0.5, 0.84])
    if len(np.unique(quantiles)) == len(quantiles):
        return Spotlights(quantiles, ("16th centile", "median", "84th centile"))
    return Spotlights(np.array([distinct[0], *values[1:]]).clip(max=distinct[-1]), ())
