"""Where each entry of Z'Z is stored.

The factor with the most effects is the layer: it is block diagonal, and is eliminated first. The other factors'
m effects are the core. One flat array holds the core, then the layer's diagonal blocks (k, k, G), and then its
coupling to the core (k, entries). Z'Z, its Schur complement and the selected inverse all use this layout.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lmerpy import limits
from lmerpy.arrays import Floats, Ints
from lmerpy.errors import LimitError
from lmerpy.numerics import kernels
from lmerpy.numerics.costs import Cost, Costs
from lmerpy.numerics.ordering import Plan, least_top, plan_for

_SMALL_FACTOR = 64  # effects
_PROBE_NUMBERS = 64  # that the iterative solver holds for each effect of the core
_SLOW = 1e8  # nanoseconds for a factorisation, from which a fit shows its progress
_CACHED_ENTRIES = 2_000_000  # a larger core does not stay in the processor's cache


class Piece(NamedTuple):
    """One factor's effects, which are consecutive: effect i of group g is at start + i G + g."""

    factor: int
    start: int
    end: int
    width: int  # k
    groups: int  # G

    @property
    def is_small(self) -> bool:
        """So small that the iterative solver can afford exact work for each effect."""
        return self.end - self.start <= _SMALL_FACTOR

    def of(self, vectors: np.ndarray) -> np.ndarray:
        """The view (..., k, G) of vectors (..., q)."""
        return vectors[..., self.start : self.end].reshape(*vectors.shape[:-1], self.width, self.groups)


class Listing(NamedTuple):
    """For each of some rows, the effects at which it has entries, ascending."""

    starts: Ints  # (rows + 1,): each row's stretch of `effects`
    effects: Ints

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "Listing":
        matrix.sort_indices()
        return cls(matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp))

    @property
    def rows(self) -> Ints:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def find(self, rows: Ints, effects: Ints) -> Ints:
        """The places of entries that are listed."""
        found = np.empty(np.broadcast_shapes(rows.shape, effects.shape), np.intp)
        rows = np.broadcast_to(rows, found.shape).flatten()
        effects = np.broadcast_to(effects, found.shape).flatten()
        kernels.find_listed(self.starts, self.effects, rows, effects, found.reshape(-1))
        return found


class CoreBlocks(NamedTuple):
    """The E blocks of a sparse core's upper triangle that join a group of one factor to one of another, or the same."""

    first: int
    second: int
    stored: Ints  # (first's k, second's k, E): their places in the flat array
    planned: Ints  # and in the factor
    shares: Floats  # (E,): a half for blocks on the diagonal, and else 1


class Pattern:
    """The order of the q effects, as `pieces`, and the layout of the `size` stored entries of Z'Z."""

    def __init__(
        self, sizes: Sequence[int], widths: Sequence[int], cells: Mapping[tuple[int, int], Ints], solver: str | None
    ) -> None:
        """Each factor's levels and effects, and for each pair of factors the levels (2, E) that share rows.

        A factor is paired with itself if correlated residuals join its levels. It is then never the layer.
        `solver` is "auto", "cholesky" or "iterative", or "patient", which is "auto" with no regard for time. It is None
        for a caller that offers only the exact factor.
        """
        counts = [size * width for size, width in zip(sizes, widths, strict=True)]
        self.q = 0
        self.pieces = []
        for factor in sorted(range(len(counts)), key=lambda factor: ((factor, factor) in cells, -counts[factor])):
            self.pieces.append(Piece(factor, self.q, self.q + counts[factor], widths[factor], sizes[factor]))
            self.q += counts[factor]
        by_factor = sorted(self.pieces, key=lambda piece: piece.factor)
        self.slots = [piece.of(np.arange(self.q)) for piece in by_factor]  # (k, G): the places of a factor's effects
        self.layer = self.pieces[0] if self.pieces else Piece(0, 0, 0, 0, 0)
        self.core = self.pieces[1:]
        self.core_start = self.layer.end
        self.m = self.q - self.layer.end

        self.links: Listing | None = None  # of the layer's groups; None if each is joined to the whole core
        self.upper: Listing | None = None  # of the core's upper triangle; None if it is dense
        self.plan: Plan | None = None  # of a sparse core's factorisation
        self.is_iterative = False
        self.is_slow = False
        self.index_type: type = np.intp  # of arrays as long as the data, which are most of an iterative fit's memory
        if self.core:
            self._choose_storage(cells, solver)
        self.core_size = len(self.upper.effects) if self.upper else self.m**2
        self.coupling_offset = self.core_size + self.layer.width * self.layer.end
        self.entries = len(self.links.effects) if self.links else self.layer.groups * self.m
        self.size = self.coupling_offset + self.layer.width * self.entries
        self.numbers = self.size + (self.plan.size if self.plan else 0)  # with a sparse core's factor
        if self.is_iterative:
            self.numbers += (_PROBE_NUMBERS + len(self.hubs)) * self.m
        self._check_size(self.numbers, solver)

    def _check_size(self, numbers: float, solver: str | None) -> None:
        if numbers <= limits.FACTOR_ENTRIES:
            return
        remedies = []
        if self.core and solver == "cholesky":
            remedies.append('use lmerControl(solver="auto"), which needs no factor')
        if any(piece.width > 1 for piece in self.pieces):
            remedies.append("give each group fewer random effects")
        remedies.append("fit a subset of the groups")
        what = "The iterative solver for" if self.is_iterative else "The factorisation of"
        raise LimitError(
            f"{what} {self.q:,} random effects needs {numbers:,.0f} numbers or more; the limit is "
            f"{limits.FACTOR_ENTRIES:,}. You can {', or '.join(remedies)}."
        )

    def _choose_storage(self, cells: Mapping[tuple[int, int], Ints], solver: str | None) -> None:
        """Choose the solver. Set `links` if the coupling is better kept sparse, and `upper` if the core is too."""
        layer = self.layer
        joined = dict(cells)
        for (first, second), levels in cells.items():
            joined[second, first] = levels[::-1]
        effects_met = np.zeros(layer.groups)
        for piece in self.core:
            groups = joined[layer.factor, piece.factor][0]
            effects_met += piece.width * np.bincount(groups, minlength=layer.groups)
        costs = Costs(layer.width, self.m, effects_met, solver)
        self.is_iterative = solver == "iterative"
        self._check_size(costs.entries, "auto")  # which either solver holds

        if not self.is_iterative:
            exact = self._plan_factor(joined, effects_met, costs)
            self.is_iterative = costs.may_iterate and not costs.affords(exact)
            self.is_slow = exact.time > _SLOW
            if not self.is_iterative:
                self._check_size(exact.numbers, solver)
                return
        self.is_slow = costs.iteration > _SLOW
        self.plan = None
        self.index_type = np.int32
        links = self.links or Listing.of(self._incidence(layer, joined))
        self.links = links._replace(effects=links.effects.astype(self.index_type))
        self.upper = Listing.of(sparse.triu(self._sharing_rows(joined), format="csr"))

    def _plan_factor(self, joined: Mapping[tuple[int, int], Ints], effects_met: Floats, costs: Costs) -> Cost:
        """Lay out the exact factor. If it is clearly not affordable, stop early and give a cost that it would pass."""
        if costs.coupling_is_dense:
            return costs.dense
        links = self._incidence(self.layer, joined)
        self.links = Listing.of(links)
        if costs.dense_core_is_cheap or costs.graph_is_too_large:
            return costs.dense
        if not costs.affords(costs.dense):
            least = costs.with_dense_top(least_top(links, effects_met, self.core_rows(self.core[0]).stop))
            if not costs.affords(least):
                return least
        # Two effects of the core are joined if they share rows, or if both meet one group of the layer.
        graph = (links.T.tocsr() @ links + self._sharing_rows(joined)).tocsr()
        self.plan = plan_for(graph, [piece.start - self.core_start for piece in self.core[1:]])
        if not self.plan:
            return costs.dense
        self.upper = Listing.of(sparse.triu(graph, format="csr"))
        return Cost(costs.elimination + self.plan.time, self.plan.size)

    def _sharing_rows(self, joined: Mapping[tuple[int, int], Ints]) -> sparse.csr_array:
        """(m, m): the pairs of the core's effects that share rows."""
        parts = []
        for piece in self.core:
            group_of_effect = np.tile(np.arange(piece.groups), piece.width)
            parts.append(self._incidence(piece, joined)[group_of_effect])
        return sparse.vstack(parts, format="csr")

    def _incidence(self, piece: Piece, joined: Mapping[tuple[int, int], Ints]) -> sparse.csr_array:
        """(G, m): the core's effects with which each of the piece's groups shares rows."""
        groups = []
        effects = []
        for other in self.core:
            if other is piece and (piece.factor, piece.factor) not in joined:
                own_levels = other_levels = np.arange(piece.groups)
            else:
                own_levels, other_levels = joined[piece.factor, other.factor]
            groups.append(np.tile(own_levels, other.width))
            effects.append((self.slots[other.factor][:, other_levels] - self.core_start).ravel())
        where = np.concatenate(groups, dtype=np.int32), np.concatenate(effects, dtype=np.int32)
        return sparse.csr_array((np.ones(len(where[0]), dtype=bool), where), (piece.groups, self.m))

    def core_rows(self, piece: Piece) -> slice:
        """The places of a piece's effects among the core's."""
        return slice(piece.start - self.core_start, piece.end - self.core_start)

    @property
    def hubs(self) -> Ints:
        """The places of the small factors' effects among the core's. Each of them meets a great many other effects."""
        is_small = [piece.is_small for piece in self.core]
        return np.flatnonzero(np.repeat(is_small, [piece.end - piece.start for piece in self.core]))

    def core_of(self, values: Floats) -> Floats:
        """The view (B, m, m) of a dense core."""
        return values[:, : self.core_size].reshape(len(values), self.m, self.m)

    def diagonal(self, values: Floats) -> Floats:
        """The view (B, k, k, G) of the layer's blocks."""
        layer = self.layer
        return values[:, self.core_size : self.coupling_offset].reshape(-1, layer.width, layer.width, layer.groups)

    def coupling(self, values: Floats) -> Floats:
        """The view (B, k, entries) of the coupling."""
        return values[:, self.coupling_offset :].reshape(len(values), self.layer.width, self.entries)

    def places(self, first: int, second: int, levels: Ints) -> Ints:
        """(second's k, first's k, E): where the blocks are that join levels (2, E) of two factors, or of one."""
        layer = self.layer
        if first == second == layer.factor:
            return self.core_size + np.arange(layer.width * layer.end).reshape(layer.width, layer.width, -1)
        if second == layer.factor:
            return self.places(second, first, levels[::-1]).swapaxes(0, 1)
        columns = self.slots[second][:, None, levels[1]] - self.core_start
        if first == layer.factor:
            within = self.links.find(levels[0], columns) if self.links else levels[0] * self.m + columns
            return self.coupling_offset + self.entries * np.arange(layer.width)[:, None] + within
        rows = self.slots[first][:, levels[0]] - self.core_start
        early = np.minimum(rows, columns)
        late = np.maximum(rows, columns)
        return self.upper.find(early, late) if self.upper else early * self.m + late

    @cached_property
    def visits(self) -> Ints:
        """(entries, 3): each entry of a sparse coupling, where its group's entries end, and that group.

        Each entry updates one row of the core. If that is large, they come row by row, so that it stays in cache.
        """
        assert self.links
        groups = self.links.rows
        entries = np.arange(self.entries)
        if self.core_size > max(2 * self.entries, _CACHED_ENTRIES):
            entries = np.argsort(self.links.effects, kind="stable")
        return np.column_stack([entries, self.links.starts[groups[entries] + 1], groups[entries]])

    @cached_property
    def core_blocks(self) -> list[CoreBlocks]:
        """A sparse core's entries, sorted by the pair of factors that they join."""
        assert self.upper
        assert self.plan
        rows = self.upper.rows + self.core_start
        columns = self.upper.effects + self.core_start
        found = []
        for first, second in itertools.combinations_with_replacement(self.core, 2):
            # An entry stands for its block if its row and its column are both the first effect of a group.
            row_levels = rows - first.start
            column_levels = columns - second.start
            leads = (row_levels >= 0) & (row_levels < first.groups)
            leads &= (column_levels >= 0) & (column_levels < second.groups)
            levels = np.array([column_levels[leads], row_levels[leads]])
            stored = self.places(second.factor, first.factor, levels)
            shares = np.ones(levels.shape[1])
            if first is second:
                shares[levels[0] == levels[1]] = 0.5
            found.append(CoreBlocks(first.factor, second.factor, stored, self._planned[stored], shares))
        return found

    @cached_property
    def _planned(self) -> Ints:
        """For each stored entry of a sparse core, its place in the factor."""
        assert self.upper
        assert self.plan
        return self.plan.locate(self.upper.rows, self.upper.effects)

    @cached_property
    def core_diagonal(self) -> Ints:
        """(m,): the places in a sparse core's factor of its diagonal."""
        assert self.upper
        return self._planned[self.upper.starts[:-1]]
