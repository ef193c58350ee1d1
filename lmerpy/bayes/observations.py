"""The data that a fit's likelihood is of. Criteria and marginal likelihoods compare only for the same ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.errors import ArgumentError


@dataclass(frozen=True, eq=False)
class Observations:
    """Precisions belong to the model, but trials and counts of rows belong to the data."""

    y: Floats  # (n,)
    repeats: Floats  # (n,): how many times each row counts
    trials: Floats | None  # (n,), if y counts successes
    has_probability: Bools  # (n,): whether the likelihood of a row is a probability, and not a density

    @classmethod
    def of(cls, fit: BayesFit) -> Self:
        y = fit.observed
        trials = fit.sizes if fit.specification.counts_successes else None
        has_probability = fit.family.discrete | (fit.family.has_zeros & (y == 0))
        return cls(y, fit.repeats, trials, has_probability)

    def check_same(self, other: "Observations", both: str) -> None:
        """`both` names the two models."""
        if not np.array_equal(self.y, other.y):
            counts = f"{len(self.y):,} and {len(other.y):,} rows"
            detail = "the values or their order differ" if len(self.y) == len(other.y) else counts
            raise ArgumentError(
                f"{both} were fitted to different rows or responses ({detail}), so they cannot be compared. Fit both "
                "to the same."
            )
        same_trials = self.trials is None or other.trials is None or np.allclose(self.trials, other.trials)
        if not (same_trials and np.allclose(self.repeats, other.repeats)):
            raise ArgumentError(
                f"{both} have different weights or trials, and so different data. Fit both to the same."
            )
        if not np.array_equal(self.has_probability, other.has_probability):
            raise ArgumentError(
                f"One of {both} gives some responses a probability and the other a density, which do not compare. Use "
                "two families of the same kind."
            )
