"""A `Pattern` as the iterative solver reads it: sparse matrices that say where entries are."""

import numpy as np
from scipy import sparse

from lmerpy.arrays import Floats
from lmerpy.numerics.pattern import Listing, Pattern, Piece


class SparseLayout:
    """`upper` and `coupling` hold their entries in the order in which the pattern stores them.

    `near` lists each group's own block, with the value 1/2, and the blocks that join it to any group in which it is
    nested, with the value 1. `kinship` has its rows for each factor, the finest first.
    """

    def __init__(self, pattern: Pattern) -> None:
        assert pattern.links
        assert pattern.upper
        self.pattern = pattern
        self.upper = _matrix(pattern.upper, pattern.m, 1)
        self.coupling = _matrix(pattern.links, pattern.m, pattern.layer.width)
        share_rows = self.upper + self.upper.T.tocsr()
        finest_first = sorted(pattern.core, key=lambda piece: -piece.groups)
        self.kinship = [
            (piece, self._kin(piece, finest_first[place:], share_rows)) for place, piece in enumerate(finest_first)
        ]
        self.near = sum((where for _, where in self.kinship[1:]), self.kinship[0][1])

    def _kin(self, piece: Piece, no_finer: list[Piece], share_rows: sparse.csr_array) -> sparse.csr_array:
        """(m, m): the entries between the piece's groups and those of `no_finer` that hold all of their rows."""
        pattern = self.pattern
        own = pattern.core_rows(piece)
        parts = []
        for other in no_finer:
            theirs = pattern.core_rows(other)
            joined = share_rows[own, theirs]
            counts = np.diff(joined.indptr)
            is_nested = np.repeat(counts == other.width, counts)
            rows = np.repeat(np.arange(own.start, own.stop, dtype=np.int32), counts)[is_nested]
            columns = joined.indices[is_nested] + theirs.start
            shares = np.full(len(rows), 0.5 if other is piece else 1.0)
            parts.append(sparse.csr_array((shares, (rows, columns)), share_rows.shape))
        return sum(parts[1:], parts[0])

    def own_blocks(self, piece: Piece, matrix: sparse.csr_array) -> Floats:
        """(k, k, G): each group's diagonal block of a matrix (m, m)."""
        slots = self.pattern.slots[piece.factor] - self.pattern.core_start
        rows = np.repeat(slots, piece.width, axis=0)
        columns = np.tile(slots, (piece.width, 1))
        return matrix[rows.ravel(), columns.ravel()].reshape(piece.width, piece.width, piece.groups)


def _matrix(listing: Listing, m: int, copies: int) -> sparse.csr_array:
    """The listing's rows, `copies` times over."""
    starts = np.append(0, np.cumsum(np.tile(np.diff(listing.starts), copies))).astype(np.int32)
    effects = listing.effects.astype(np.int32, copy=False)
    if copies > 1:
        effects = np.tile(effects, copies)
    return sparse.csr_array((np.ones(len(effects), dtype=bool), effects, starts), (len(starts) - 1, m))
