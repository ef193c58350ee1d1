"""Where each entry of Z'Z, and of its factor, is stored.

The q effects are numbered in the order of elimination, piece by piece. One flat array holds, for
each layer, its diagonal blocks (k, k, G) and its coupling to later effects (k, entries), and then
the dense core (m, m). Z'Z, its Schur complements and the selected inverse all use this layout.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from lmerpy import limits
from lmerpy.arrays import Floats, Ints
from lmerpy.errors import LimitError
from lmerpy.numerics.ordering import order_nodes


@dataclass(frozen=True, eq=False)
class Piece:
    """Some levels of one factor. Their effects are consecutive: effect i of group g is at start + i G + g."""

    factor: int
    start: int
    width: int
    groups: int

    @property
    def end(self) -> int:
        return self.start + self.width * self.groups

    def of(self, vectors: Floats) -> Floats:
        """The view (..., k, G) of vectors (..., q)."""
        return vectors[..., self.start : self.end].reshape(*vectors.shape[:-1], self.width, self.groups)


@dataclass(frozen=True, eq=False)
class Layer(Piece):
    """A piece whose diagonal is block diagonal when its turn comes."""

    offset: int  # in the flat array
    starts: Ints  # (G + 1,): each group's stretch of `rows`
    rows: Ints  # the later effects that each group is coupled to, ascending
    dense: bool  # every group is coupled to the whole core

    @property
    def coupling_offset(self) -> int:
        return self.offset + self.width**2 * self.groups

    def diagonal(self, values: Floats) -> Floats:
        return values[:, self.offset : self.coupling_offset].reshape(-1, self.width, self.width, self.groups)

    def coupling(self, values: Floats) -> Floats:
        end = self.coupling_offset + self.width * len(self.rows)
        return values[:, self.coupling_offset : end].reshape(len(values), self.width, len(self.rows))


class Pattern:
    def __init__(self, sizes: Sequence[int], widths: Sequence[int], edges: Ints) -> None:
        """`sizes` and `widths` give each factor's levels and effects; see `order_nodes` for `edges`."""
        eliminations, core_nodes = order_nodes(sizes, widths, edges) if sizes else ([], np.zeros(0, np.intp))
        self.slots = [np.empty((width, size), dtype=np.intp) for width, size in zip(widths, sizes, strict=True)]
        self.q = 0
        fronts = [self._number(each.factor, each.levels) for each in eliminations]
        self.core_start = self.q
        in_core = np.split(core_nodes, np.searchsorted(core_nodes, np.cumsum(sizes)[:-1])) if len(core_nodes) else []
        self.core = [self._number(f, nodes - sum(sizes[:f])) for f, nodes in enumerate(in_core) if len(nodes)]
        self.m = self.q - self.core_start

        self.layers: list[Layer] = []
        self.size = self.m**2
        for piece, each in zip(fronts, eliminations, strict=True):
            self._check_size()
            if each.neighbours is None:
                starts = np.arange(piece.groups + 1) * self.m
                rows = np.tile(np.arange(self.core_start, self.q), piece.groups)
            else:
                links = (each.neighbours @ self._effects_of_nodes).sorted_indices()
                starts, rows = links.indptr.astype(np.intp), links.indices.astype(np.intp)
            offset, dense = self.size - self.m**2, each.neighbours is None
            self.layers.append(Layer(piece.factor, piece.start, piece.width, piece.groups, offset, starts, rows, dense))
            self.size += piece.width * (piece.width * piece.groups + len(rows))
        self._check_size()
        self.pieces: list[Piece] = [*self.layers, *self.core]

    def _number(self, factor: int, levels: Ints) -> Piece:
        piece = Piece(factor, self.q, len(self.slots[factor]), len(levels))
        self.slots[factor][:, levels] = np.arange(piece.start, piece.end).reshape(piece.width, -1)
        self.q = piece.end
        return piece

    def _check_size(self) -> None:
        if self.size > limits.FACTOR_ENTRIES:
            raise LimitError(
                f"The factorisation of {self.q:,} random effects needs {self.size:,} numbers; the limit is "
                f"{limits.FACTOR_ENTRIES:,}. Give the crossed factors fewer slopes, or fit a subset of their levels."
            )

    @cached_property
    def _effects_of_nodes(self) -> sparse.csr_array:
        effects = np.concatenate([slots.T.ravel() for slots in self.slots])
        ends = np.cumsum(np.concatenate([[0], *(np.full(slots.shape[1], len(slots)) for slots in self.slots)]))
        return sparse.csr_array((np.ones(self.q, dtype=bool), effects, ends), (len(ends) - 1, self.q))

    def core_of(self, values: Floats) -> Floats:
        return values[:, self.size - self.m**2 :].reshape(len(values), self.m, self.m)

    @cached_property
    def all_rows(self) -> Ints:
        return np.concatenate([layer.rows for layer in self.layers])

    @cached_property
    def block_base(self) -> Ints:
        """(q,): entry (row, column) of a diagonal block or the core is at block_base[column] + row."""
        bases = [
            np.repeat(layer.offset - layer.start + np.arange(layer.width) * (layer.end - layer.start), layer.groups)
            for layer in self.layers
        ]
        return np.concatenate([*bases, self.size - self.m**2 - self.core_start + np.arange(self.m) * self.m])

    @cached_property
    def directory(self) -> Ints:
        """(q, 4), for each column: where its block ends; `block_base`; where its group's stretch of
        `all_rows` starts; and what to add to a place in `all_rows` to find that coupling entry."""
        directory = np.full((4, self.q), self.q)
        directory[1] = self.block_base
        before = 0
        for layer in self.layers:
            ends, _, firsts, bases = layer.of(directory)
            ends[:], firsts[:] = layer.end, before + layer.starts[:-1]
            bases[:] = layer.coupling_offset - before + np.arange(layer.width)[:, None] * len(layer.rows)
            before += len(layer.rows)
        return np.ascontiguousarray(directory.T)

    def locate(self, rows: Ints, columns: Ints) -> Ints:
        """The places in the flat array of entries of the upper triangle, given in either order."""
        early, late = np.minimum(rows, columns), np.maximum(rows, columns)
        ends, block_base, firsts, bases = self.directory.T
        listed = np.searchsorted(self._keys, firsts[early] * self.q + late)
        return np.where(late < ends[early], block_base[early] + late, bases[early] + listed)

    @cached_property
    def _keys(self) -> Ints:
        counts = np.concatenate([np.diff(layer.starts) for layer in self.layers])
        return np.repeat(np.cumsum(counts) - counts, counts) * self.q + self.all_rows
