"""What an ordinal model says of some rows, with exact slopes in its T inputs: the K predictors and then the m gaps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.families.cumulative import cumulative
from lmerpy.families.family import Family
from lmerpy.families.thresholds import CategoryThresholds


class Span(NamedTuple):
    """Neighbouring categories, by the bounds around them. Bound j lies below category j, so bound J is the last."""

    first: int
    last: int


def spans_of(thresholds: CategoryThresholds, kind: str) -> list[Span]:
    """For "prob" each category; for "cum.prob" and "exc.prob", those below and above each threshold."""
    count = len(thresholds.labels)
    if kind == "prob":
        return [Span(j, j + 1) for j in range(count)]
    return [Span(0, j) if kind == "cum.prob" else Span(j, count) for j in range(1, count)]


class Latent:
    """The distribution of the latent variable, given inputs that broadcast to one shape: for slopes, (n,)."""

    def __init__(self, family: Family, inputs: Sequence[Floats]) -> None:
        assert isinstance(family, cumulative)
        assert family.thresholds is not None
        self.family = family
        self.thresholds = family.thresholds
        self.count = len(self.thresholds.labels)
        self.values = family.values(inputs)
        cuts = [cut for name, cut in self.values.items() if name not in family.links]
        self.cuts: list[Floats | float] = [-np.inf, *cuts, np.inf]

    def bound(self, j: int) -> Floats:
        """Bound j of a `Span`, less the latent mean and over the latent scale."""
        return (self.cuts[j] - self.values["eta"]) / self.values["disp"]

    def _below_slopes(self, j: int) -> Floats | float:
        """(T, n): of the probability below a bound."""
        if j in (0, self.count):
            return 0.0
        bound = self.bound(j)
        density = self.family.link.slopes(bound)[0]
        by_cut = density / self.values["disp"]
        by_predictors = [-by_cut, -bound * density][: len(self.family.predicted)]
        return np.vstack([*by_predictors, np.outer(self.thresholds.to_cuts[j - 1], by_cut)])

    def probability(self, span: Span) -> Floats:
        return self.family.between(self.bound(span.first), self.bound(span.last))

    def probability_outside(self, span: Span) -> Floats:
        """1 - `probability`, without rounding."""
        return self.family.link.mean(self.bound(span.first)) + self.family.exceeds(self.bound(span.last))

    def probability_slopes(self, span: Span) -> Floats:
        return np.asarray(self._below_slopes(span.last) - self._below_slopes(span.first))

    def mean(self) -> Floats:
        return self.family.mean(**self.values)

    def mean_from_ends(self) -> tuple[Floats, Floats]:
        """How far the mean lies above the lowest score and below the highest, without rounding."""
        above = np.zeros_like(self.values["eta"])
        below = np.zeros_like(above)
        for j, step in enumerate(np.diff(self.thresholds.scores), 1):
            above += step * self.family.exceeds(self.bound(j))
            below += step * self.family.link.mean(self.bound(j))
        return above, below

    def mean_slopes(self) -> Floats:
        steps = np.diff(self.thresholds.scores)
        return -np.asarray(sum(step * self._below_slopes(j) for j, step in enumerate(steps, 1)))
