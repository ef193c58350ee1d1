"""Residuals that follow an autoregression of order p, in time linear in the rows.

After a run of p successive times, earlier rows say no more about later ones. So a series is cut into stretches that
overlap in such runs, and Q is the sum of the stretches' inverses less those of the runs (Lauritzen 1996, Graphical
Models, section 5.3). Without gaps a stretch has p + 1 rows. Both sets are `Blocks`, and so share their factorisations.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.blocks import BlockCovariance, Blocks
from lmerpy.numerics.kernels import kernel
from lmerpy.numerics.residual_covariance import ResidualCovariance, ResidualLayout, ResidualRows


@kernel
def _substitute(values: Floats, offsets: Ints, firsts: Ints, vectors: Floats, transposed: bool) -> None:
    """Solve with the lower triangular W, or with W', in vectors (B, c, n). W[i, j] is values[offsets[i] + j]."""
    n = len(firsts)
    for b in range(vectors.shape[0]):
        for c in range(vectors.shape[1]):
            if transposed:
                for i in range(n - 1, -1, -1):
                    vectors[b, c, i] /= values[b, offsets[i] + i]
                    for j in range(firsts[i], i):
                        vectors[b, c, j] -= values[b, offsets[i] + j] * vectors[b, c, i]
            else:
                for i in range(n):
                    for j in range(firsts[i], i):
                        vectors[b, c, i] -= values[b, offsets[i] + j] * vectors[b, c, j]
                    vectors[b, c, i] /= values[b, offsets[i] + i]


def first_needed(groups: Ints, times: Floats, p: int) -> Ints:
    """(n,), for rows in time order: the earliest that a later time depends on, if this is the last row before it."""
    n = len(groups)
    is_first = np.diff(groups, prepend=-1) != 0
    found = np.where(is_first, np.arange(n), 0)
    starts = np.arange(n - p + 1)
    ends = starts + p - 1
    is_run = (groups[starts] == groups[ends]) & (times[ends] - times[starts] == p - 1)
    found[ends[is_run]] = starts[is_run]
    return np.maximum.accumulate(found)


class _Copies:
    """The sorted rows from each of `firsts` to its end, which is left out, copied into a group of their own."""

    def __init__(self, rows: ResidualRows, order: Ints, firsts: Ints, ends: Ints) -> None:
        sizes = ends - firsts
        groups = np.repeat(np.arange(len(sizes)), sizes)
        sources = np.arange(len(groups)) + (ends - np.cumsum(sizes))[groups]
        own = order[sources]
        self.blocks = Blocks(ResidualRows(rows.correlation, groups, rows.coordinates[:, own], rows.U[:, own]))
        self.groups = groups[self.blocks.order]
        self.sources = sources[self.blocks.order]
        count = len(sources)
        self._totals = sparse.csr_array((np.ones(count), (self.sources, np.arange(count))), (len(order), count))

    def of(self, vectors: Floats) -> Floats:
        return vectors.take(self.sources, axis=-1)

    def summed(self, copies: Floats) -> Floats:
        """(..., n): the sum over each row's copies."""
        return (self._totals @ copies.reshape(-1, copies.shape[-1]).T).T.reshape(*copies.shape[:-1], -1)


class Stretches(ResidualLayout):
    """`firsts` (n,) has the earliest row that each depends on. Rows that share it end their own stretch."""

    def __init__(self, rows: ResidualRows) -> None:
        self.rows = rows
        self.order = rows.in_time_order()
        n = len(self.order)
        groups = rows.groups[self.order]
        needed = first_needed(groups, rows.coordinates[0, self.order], rows.correlation.memory)
        self.firsts = np.where(np.diff(groups, prepend=-1) != 0, np.arange(n), np.roll(needed, 1))
        firsts, first_own, own_stretch = np.unique(self.firsts, return_index=True, return_inverse=True)
        self.stretches = _Copies(rows, self.order, firsts, np.append(first_own[1:], n))
        overlaps = firsts < first_own
        self.signed = [(1.0, self.stretches)]
        if overlaps.any():
            self.signed.append((-1.0, _Copies(rows, self.order, firsts[overlaps], first_own[overlaps])))
        self.separations = self.stretches.blocks.separations
        self.numbers = sum(part.blocks.numbers + (rows.size + 1) * len(part.sources) for _, part in self.signed)

        is_own = self.stretches.groups == own_stretch[self.stretches.sources]
        self.own_copies = np.empty(n, dtype=np.intp)
        self.own_copies[self.stretches.sources[is_own]] = np.flatnonzero(is_own)

    @cached_property
    def offsets(self) -> Ints:
        """(n,): plus j, the place of L^-1[i, j] among the stretches' triangular matrices, laid end to end."""
        places = []
        start = 0
        for bundle in self.stretches.blocks.bundles:
            T, G, k = bundle.shape
            places.append(np.repeat(start + k * np.arange(T * k).reshape(T, k), G, axis=0).ravel())
            start += T * k * k
        return np.concatenate(places)[self.own_copies] - self.firsts

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """A pair comes once for each stretch or run that has it."""
        first, second = np.hstack([part.sources[np.array(part.blocks.pairs)] for _, part in self.signed])
        return first, second

    def at(self, params: Floats) -> "StretchCovariance":
        return StretchCovariance(self, params)


class StretchCovariance(ResidualCovariance):
    def __init__(self, layout: Stretches, params: Floats) -> None:
        self.layout = layout
        self.parts = [(sign, part, part.blocks.at(params)) for sign, part in layout.signed]
        self.stretches: BlockCovariance = self.parts[0][2]
        by_part = np.array([sign * R.log_determinant for sign, _, R in self.parts])
        self.log_determinant = np.where(np.isfinite(by_part), by_part, np.inf).sum(axis=0)

    def solve(self, vectors: Floats) -> Floats:
        return np.sum([sign * part.summed(R.solve(part.of(vectors))) for sign, part, R in self.parts], axis=0)

    def whiten(self, vectors: Floats) -> Floats:
        return self.stretches.whiten(self.layout.stretches.of(vectors)).take(self.layout.own_copies, axis=-1)

    def colour(self, vectors: Floats) -> Floats:
        return self._substituted(vectors, transposed=False)

    def _substituted(self, vectors: Floats, transposed: bool) -> Floats:
        """L times vectors, or else L' times them."""
        values = np.hstack([inverse.reshape(len(inverse), -1) for inverse in self.stretches.L_inverse])
        out = np.array(vectors, order="C")
        _substitute(values, self.layout.offsets, self.layout.firsts, out, transposed)
        return out

    def _times(self, vectors: Floats) -> Floats:
        """R times vectors."""
        return self.colour(self._substituted(vectors, transposed=True))

    @cached_property
    def entries(self) -> Floats:  # type: ignore[override]
        return np.hstack([sign * R.entries for sign, _, R in self.parts])

    @cached_property
    def diagonal(self) -> Floats:  # type: ignore[override]
        return np.sum([sign * part.summed(R.diagonal) for sign, part, R in self.parts], axis=0)

    @property
    def determinant_gradient(self) -> Floats:
        return np.sum([sign * R.determinant_gradient for sign, _, R in self.parts], axis=0)

    def form_gradient(self, vectors: Floats, weights: Floats | None = None) -> Floats:
        gradients = []
        start = 0
        for sign, part, R in self.parts:
            own = None if weights is None else weights[:, start : start + len(part.blocks.pairs[0])]
            gradients.append(sign * R.form_gradient(part.of(vectors), own))
            start += 0 if own is None else own.shape[1]
        return np.sum(gradients, axis=0)

    def directions_times(self, vector: Floats) -> Floats:
        """dR = -R dQ R, and each block's dQ is -Q dR Q."""
        spread = self._times(vector[:, None])
        moved = []
        for sign, part, R in self.parts:
            solved = R.solve(part.of(spread))[:, 0]
            moved.append(sign * part.summed(R.solve(R.directions_times(solved))))
        return self._times(np.sum(moved, axis=0))
