"""Intervals of draws, which lie along the last axis."""

from typing import Any

import numpy as np

from lmerpy.arrays import Floats


def percentages(probs: Any) -> list[str]:
    return [f"{100 * prob:.6g}%" for prob in probs]


def tails(prob: float) -> list[float]:
    """The quantiles between which a central interval lies."""
    return [(1 - prob) / 2, (1 + prob) / 2]


def shortest_intervals(draws: Floats, prob: float) -> Floats:
    """(2, ...), from (..., S): the ends of the highest-density intervals (Chen and Shao 1999, JCGS 8, 69-92)."""
    ordered = np.sort(draws, axis=-1)
    count = ordered.shape[-1]
    span = int(prob * count)
    widths = ordered[..., span:] - ordered[..., : count - span]
    start = np.argmin(np.where(np.isnan(widths), np.inf, widths), axis=-1, keepdims=True)
    ends = np.take_along_axis(ordered, np.concatenate([start, start + span], axis=-1), axis=-1)
    return np.moveaxis(ends, -1, 0)


def median_and_hpd(name: str, draws: Floats, prob: float) -> dict[str, Floats]:
    """The columns, each (...), that emmeans shows of draws (..., S)."""
    lower, upper = shortest_intervals(draws, prob)
    return {name: np.median(draws, axis=-1), "lower.HPD": lower, "upper.HPD": upper}
