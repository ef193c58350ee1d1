"""The thresholds that cut a latent variable into J ordered categories.

The model keeps its intercept, so the J - 1 cuts are centred at zero. They are sums of m gaps, each 0 or more.
A row's density takes only the cut below its category and the one above, so its cost does not depend on J. Users see
the cuts less the intercept, in the parameters of Christensen (2018, Cumulative link models for ordinal regression).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.caches import exact_kernel
from lmerpy.errors import ArgumentError

KINDS = ("flexible", "equidistant", "symmetric")
BOUNDS = ("lower", "upper")  # of a row's category, as `log_density` takes them
_ROUNDING = 1e-10


@exact_kernel
def _add_by_cell(cells: Ints, values: Floats, totals: Floats) -> None:
    """totals (c, cells) += values (c, N). It is `np.bincount` for all c at once, whose additions then overlap."""
    for row in range(len(cells)):
        for j in range(len(values)):
            totals[j, np.uintp(cells[row])] += values[j, row]


@dataclass(frozen=True, eq=False)
class CategoryThresholds:
    kind: str
    labels: tuple[str, ...]  # of the categories
    scores: Floats  # (J,), ascending: the number that stands for each category in a response

    @cached_property
    def owners(self) -> Ints:
        """(J - 2,): which of the m gaps is the width of each inner category."""
        inner = np.arange(len(self.labels) - 2)
        if self.kind == "symmetric":
            return np.abs(2 * inner - (len(inner) - 1)) // 2
        return inner if self.kind == "flexible" else 0 * inner

    @cached_property
    def to_cuts(self) -> Floats:
        """(J - 1, m)."""
        widths = self.owners[:, None] == np.unique(self.owners)
        from_first = np.vstack([np.zeros(widths.shape[1]), widths.cumsum(axis=0)])
        return from_first - from_first.mean(axis=0)

    @property
    def size(self) -> int:
        return self.to_cuts.shape[1]

    def cuts(self, gaps: Floats) -> Floats:
        """(..., J - 1), from the gaps (..., m)."""
        return gaps @ self.to_cuts.T

    def codes(self, y: Floats) -> Ints:
        """Each response's category, from 0."""
        if self._are_consecutive:  # as they usually are, which saves a search
            return (y - self.scores[0]).astype(np.intp)
        return np.searchsorted(self.scores, y)

    @cached_property
    def _are_consecutive(self) -> bool:
        return np.array_equal(self.scores, np.round(self.scores[0]) + np.arange(len(self.scores)))

    def gaps_near(self, cuts: Floats) -> Floats:
        """(m,): those that come nearest to any ascending `cuts` (J - 1,)."""
        return np.bincount(self.owners, np.diff(cuts)) / np.bincount(self.owners)

    # What users see.

    @cached_property
    def cut_names(self) -> list[str]:
        return [f"{below}|{above}" for below, above in pairwise(self.labels)]

    @cached_property
    def _reported(self) -> dict[str, Floats]:
        """Each reported parameter as a combination (J - 1,) of the thresholds."""
        threshold = np.eye(len(self.labels) - 1)
        if self.kind == "flexible":
            return dict(zip(self.cut_names, threshold, strict=True))
        if self.kind == "equidistant":
            return {"threshold.1": threshold[0], "spacing": threshold[1] - threshold[0]}
        middle = len(threshold) // 2
        if len(threshold) % 2:
            centre = {"central": threshold[middle]}
        else:
            centre = {"central.1": threshold[middle - 1], "central.2": threshold[middle]}
        outer = enumerate(threshold[middle + 1 :], 1)
        return centre | {f"spacing.{count}": row - threshold[middle] for count, row in outer}

    @property
    def names(self) -> list[str]:
        """Of the m + 1 reported parameters."""
        return list(self._reported)

    @cached_property
    def to_reported(self) -> Floats:
        """(m + 1, 1 + m): from the intercept and the gaps."""
        intercept = -np.ones((len(self.to_cuts), 1))
        return np.array(list(self._reported.values())) @ np.hstack([intercept, self.to_cuts])

    def among(self, names: Sequence[str]) -> list[str]:
        """The coefficients' names, with the thresholds in place of the first, which is the intercept."""
        return [*self.names, *names[1:]]

    def reported(self, beta: Floats, gaps: Floats) -> Floats:
        """(..., m + p): the same for the coefficients (..., p), given the gaps (..., m)."""
        thresholds = np.concatenate([beta[..., :1], gaps], axis=-1) @ self.to_reported.T
        return np.concatenate([thresholds, beta[..., 1:]], axis=-1)

    def from_reported(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The inverse of `reported`, for one set of values that a user gave."""
        own, slopes = np.split(coefficients, [self.size + 1])
        intercept, gaps = np.split(np.linalg.solve(self.to_reported, own), [1])
        if np.any(gaps < -_ROUNDING):
            stated = ", ".join(f"{name} = {value:g}" for name, value in zip(self.names, own, strict=True))
            raise ArgumentError(f"Each threshold must lie above the one before it, but they are {stated}.")
        return np.concatenate([intercept, slopes]), np.abs(gaps)

    # The rows' bounds as a linear function of the gaps. Arrays over the two bounds lead with them.

    @cached_property
    def _to_bounds(self) -> Floats:
        """(2, J, m), with zeros for the two infinite bounds."""
        padded = np.pad(self.to_cuts, ((1, 1), (0, 0)))
        return np.array([padded[:-1], padded[1:]])

    def around(self, y: Floats, gaps: Floats) -> Floats:
        """(2, B, n): the bounds of each response's category, for `y` (B or 1, n) and `gaps` (B, m)."""
        bounds = gaps @ self._to_bounds.mT
        bounds[0, :, 0] = -np.inf
        bounds[1, :, -1] = np.inf
        return bounds.reshape(2, -1).take(self._cells(self.codes(y), len(gaps)), axis=1)

    def _cells(self, codes: Ints, batch: int) -> Ints:
        """(B, n): the categories, numbered on from one member of the batch to the next."""
        return codes + len(self.labels) * np.arange(batch)[:, None]

    def _totals(self, cells: Ints, values: Floats, groups: int = 1) -> Floats:
        """(c, B, J, groups): `values` (c, B, n) summed by their `cells` (B, n)."""
        totals = np.zeros((*values.shape[:2], len(self.labels), groups))
        _add_by_cell(
            cells.ravel(), np.ascontiguousarray(values).reshape(len(values), -1), totals.reshape(len(values), -1)
        )
        return totals

    def sums(self, codes: Ints, by_bounds: Floats, groups: Ints | int = 0, count: int = 1) -> Floats:
        """(B, m, count): the chain rule from the rows' bounds (2, B, n) to the gaps, within `count` `groups` (n,)."""
        cells = self._cells(codes, by_bounds.shape[1]) * count + groups
        lower, upper = self._to_bounds.mT[:, None] @ self._totals(cells, by_bounds, count)
        return lower + upper

    def gram(self, codes: Ints, W: Sequence[Floats]) -> Floats:
        """(B, m, m): the same for the second derivatives W (3, B, n) in the bounds, which are packed."""
        cells = self._cells(codes, len(W[0]))
        lower, upper = self._to_bounds
        in_lower, in_both, in_upper = self._totals(cells, np.array(W))
        return lower.T @ (in_lower * lower + in_both * upper) + upper.T @ (in_both * lower + in_upper * upper)


@dataclass(frozen=True, eq=False)
class VaryingThresholds(CategoryThresholds):
    """Nominal effects, for the likelihood alone: each row's gaps are a mixture of k sets, so none can be negative."""

    shares: Floats  # (k, n), which are not negative and sum to 1 in each row

    @property
    def size(self) -> int:
        return len(self.shares) * super().size

    def gaps_near(self, cuts: Floats) -> Floats:
        return np.tile(super().gaps_near(cuts), len(self.shares))

    def around(self, y: Floats, gaps: Floats) -> Floats:
        bounds = np.zeros((2, len(gaps), y.shape[1]))
        for share, own in zip(self.shares, np.split(gaps, len(self.shares), axis=1), strict=True):
            bounds += np.where(share > 0, share * super().around(y, own), 0)
        return bounds

    def sums(self, codes: Ints, by_bounds: Floats, groups: Ints | int = 0, count: int = 1) -> Floats:
        of_one_set = super().sums
        return np.hstack([of_one_set(codes, share * by_bounds, groups, count) for share in self.shares])

    def gram(self, codes: Ints, W: Sequence[Floats]) -> Floats:
        of_one_set = super().gram
        return np.block([[of_one_set(codes, list(left * right * W)) for right in self.shares] for left in self.shares])
