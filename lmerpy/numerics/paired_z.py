"""Z'QZ and its factorisation, where Q, the inverse covariance of the residuals, joins pairs of rows.

If two such rows lie in different levels of a factor, as when items are crossed with subjects whose trials correlate,
Q joins those levels too. That factor cannot be the layer, so the effects may be in another order here than in `Z`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics import kernels
from lmerpy.numerics.cholesky import Cholesky
from lmerpy.numerics.dense import mirror
from lmerpy.numerics.pattern import Pattern
from lmerpy.numerics.z_matrix import FactorColumns, ZMatrix, combinations_of_levels


class _PairedCells(NamedTuple):
    """The combinations of one factor's level in a pair's first row with another's, or its own, in the second."""

    first: int
    second: int
    codes: Ints  # (pairs,)
    places: Ints  # (second's k, first's k, cells) in the pattern's flat array


def _on_rows(factor: FactorColumns, rows: Ints) -> FactorColumns:
    return replace(factor, codes=factor.codes[rows], columns=factor.columns.take(rows, axis=1))


class PairedZ:
    """`Z` has the rows in `order`. The `pairs` of Q are places among those."""

    def __init__(self, Z: ZMatrix, order: Ints, pairs: tuple[Ints, Ints]) -> None:
        self.Z = ZMatrix([_on_rows(factor, order) for factor in Z.factors], Z.n)
        self.pairs = pairs
        self.left = [_on_rows(factor, pairs[0]) for factor in self.Z.factors]
        self.right = [_on_rows(factor, pairs[1]) for factor in self.Z.factors]
        count = len(Z.factors)
        found = {}
        for f, h in itertools.combinations_with_replacement(range(count), 2):
            found[f, h] = combinations_of_levels(self.left[f], self.right[h])
        joined = {(f, h): levels for (f, h), (_, levels) in found.items() if f != h or np.any(levels[0] != levels[1])}
        sizes = [factor.levels for factor in Z.factors]
        widths = [len(factor.columns) for factor in Z.factors]
        # If no factor can be the layer, one effect that has no rows stands in for it.
        self.has_stand_in = count > 0 and all((f, f) in joined for f in range(count))
        if self.has_stand_in:
            joined |= {(f, count): np.zeros((2, 1), dtype=np.intp) for f in range(count)}
            sizes.append(1)
            widths.append(1)
        self.pattern = Pattern(sizes, widths, joined, None)
        self.cells = [
            _PairedCells(*pair, codes, self.pattern.places(*pair, levels)) for pair, (codes, levels) in found.items()
        ]
        self.places = np.empty(Z.pattern.q, dtype=np.intp)  # of Z's effects, among those of the pattern here
        for theirs, own in zip(Z.pattern.slots, self.pattern.slots, strict=False):
            self.places[theirs] = own

    def crossproduct(self, entries: Floats) -> Floats:
        """Z'QZ in the pattern's layout (B, stored), from Q's `entries` (B, pairs)."""
        values = np.zeros((len(entries), self.pattern.size))
        for first, second, codes, places in self.cells:
            sums = np.zeros((len(entries), *places.shape))
            kernels.sum_products(codes, self.left[first].columns, self.right[second].columns[None], entries, sums)
            values[:, places] = sums
        if self.pattern.m > 1 and not self.pattern.upper:
            mirror(self.pattern.core_of(values))
        return values

    def pair_forms(self, values: Floats) -> Floats:
        """(B, pairs), for C in the pattern's layout. The mean over a pair and its mirror image is an entry of ZCZ'."""
        out = np.zeros((len(values), len(self.pairs[0])))
        for first, second, codes, places in self.cells:
            both_triangles = 1.0 if first == second else 2.0
            for column, own in zip(self.right[second].columns, places, strict=True):
                forms = np.zeros_like(out)
                kernels.add_effects(codes, self.left[first].columns, both_triangles * values.take(own, axis=1), forms)
                forms *= column
                out += forms
        return out


class PairedCholesky:
    """The `Solver` of V = R + Z Sigma Z', in which Z'QZ takes the place of Z'Z. Effects are in the order of `Z`."""

    def __init__(
        self, paired: PairedZ, ZtZ: Floats, covariances: Sequence[Floats], log_determinant_of_R: Floats
    ) -> None:
        self.paired = paired
        self.ZtZ = ZtZ
        stand_in = [np.ones((len(ZtZ), 1, 1))] if paired.has_stand_in else []
        self._cholesky = Cholesky(paired, ZtZ, [*covariances, *stand_in])  # type: ignore[arg-type]
        self.log_determinant = log_determinant_of_R + self._cholesky.log_determinant
        self.determinant_correction = self._cholesky.determinant_correction

    def _spread(self, vectors: Floats) -> Floats:
        out = np.zeros((*vectors.shape[:2], self.paired.pattern.q))
        out[..., self.paired.places] = vectors
        return out

    def solve(self, right: Floats) -> tuple[Floats, Floats]:
        effects, alpha = self._cholesky.solve(self._spread(right))
        return effects.take(self.paired.places, axis=2), alpha.take(self.paired.places, axis=2)

    def times_ZtZ(self, vectors: Floats) -> Floats:
        return self._cholesky.times_ZtZ(self._spread(vectors)).take(self.paired.places, axis=2)

    @property
    def determinant_gradients(self) -> list[Floats]:
        return self._cholesky.determinant_gradients[: len(self.paired.Z.factors)]

    def group_variances(self, factor: int) -> Floats:
        levels = np.tile(np.arange(self.paired.Z.factors[factor].levels), (2, 1))
        return self._cholesky.selected_inverse[:, self.paired.pattern.places(factor, factor, levels)]

    def covariances(self, first: Ints, second: Ints) -> Floats:
        return self._cholesky.covariances(self.paired.places[first], self.paired.places[second])

    def pair_forms(self) -> Floats | None:
        """(B, pairs): ZCZ' where Q has entries, as `PairedZ.pair_forms` gives it. None if there are no effects."""
        return self.paired.pair_forms(self._cholesky.selected_inverse) if self.paired.cells else None
