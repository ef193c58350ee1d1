"""What an ordinal model says of some rows, with exact slopes in its T inputs: the K predictors and then the m gaps."""

from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.models.ordinal import OrdinalFit


class Span(NamedTuple):
    """Neighbouring categories, by the bounds around them. Bound j lies below category j, so bound J is the last."""

    first: int
    last: int


def spans_of(fit: OrdinalFit, kind: str) -> list[Span]:
    """For "prob" each category; for "cum.prob" and "exc.prob", those below and above each threshold."""
    count = len(fit.thresholds.labels)
    if kind == "prob":
        return [Span(j, j + 1) for j in range(count)]
    return [Span(0, j) if kind == "cum.prob" else Span(j, count) for j in range(1, count)]


class Latent:
    """The distribution of the latent variable in n rows, given their predictors (K, n)."""

    def __init__(self, fit: OrdinalFit, predictors: Floats) -> None:
        self.family = fit.family
        self.thresholds = fit.thresholds
        self.count = len(fit.thresholds.labels)
        self.predictors = len(predictors)
        self.values = fit.values(predictors)
        self.cuts = np.array([-np.inf, *fit.thresholds.cuts(fit.gaps), np.inf])

    def bound(self, j: int) -> Floats:
        """(n,), standardised."""
        return (self.cuts[j] - self.values["eta"]) / self.values["disp"]

    def bound_slopes(self, j: int) -> Floats:
        """(T, n), of a finite bound."""
        by_cut = 1 / self.values["disp"]
        by_predictors = [-by_cut, -self.bound(j)][: self.predictors]
        return np.vstack([*by_predictors, np.outer(self.thresholds.to_cuts[j - 1], by_cut)])

    def _below_slopes(self, j: int) -> Floats | float:
        return self.family.link.slopes(self.bound(j))[0] * self.bound_slopes(j) if 0 < j < self.count else 0.0

    def probability(self, span: Span) -> Floats:
        """(n,)."""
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
