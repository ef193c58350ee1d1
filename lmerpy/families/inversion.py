"""Probabilities of counts on arrays, and draws from them, for distributions that NumPy does not have."""

from collections.abc import Mapping

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.families.density import Density
from lmerpy.families.family import Family

_MOST_VALUES = 1_000_000  # that are summed at once
_NOTHING_LEFT = 1e-17  # relative to the probability so far


def log_probability(family: Family, y: Floats | float, parameters: Mapping[str, Floats]) -> Floats:
    """Of `y`, in the shape to which it and the parameters broadcast."""
    counts, *values = np.broadcast_arrays(y, *parameters.values())
    if not counts.size:
        return np.zeros(counts.shape)
    flat = {name: value.ravel() for name, value in zip(parameters, values, strict=True)}
    ones = np.ones(counts.size)
    return Density(family, ones, ones).at_values(counts.ravel().astype(np.float64), flat).reshape(counts.shape)


def draw_by_inversion(
    family: Family, parameters: Mapping[str, Floats], lowest: Floats | float, targets: Floats
) -> Floats:
    """(n,): the counts at which the probabilities, summed from `lowest`, reach the `targets` (n,)."""
    counts = np.full(len(targets), lowest, dtype=np.float64)
    summed = np.zeros(len(targets))
    rows = np.arange(len(targets))
    width = 4
    while len(rows):
        candidates = counts[rows, None] + np.arange(width)
        own = {name: value[rows, None] for name, value in parameters.items()}
        probabilities = np.nan_to_num(np.exp(log_probability(family, candidates, own)))
        sums = summed[rows, None] + probabilities.cumsum(axis=1)
        is_passed = (sums < targets[rows, None]) & (probabilities > _NOTHING_LEFT * sums)
        is_found = ~is_passed.all(axis=1)
        counts[rows] += np.where(is_found, is_passed.argmin(axis=1), width)
        summed[rows] = sums[:, -1]
        rows = rows[~is_found]
        width = max(min(2 * width, _MOST_VALUES // (len(rows) + 1)), 4)
    return counts
