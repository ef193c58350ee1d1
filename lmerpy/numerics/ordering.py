"""Plan the factorisation of a sparse symmetric matrix: an order of elimination, and supernodes.

The order is by multiple minimum degree (Liu 1985, ACM TOMS 11, 141-153), from SuperLU. A supernode is a run of
columns whose factor has nearly the same pattern, and so is one dense panel (Ashcraft and Grimes 1989, ACM TOMS 15,
291-309). The last supernode, the top, holds whatever is cheaper to leave to LAPACK.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lmerpy import limits
from lmerpy.arrays import Ints
from lmerpy.numerics.kernels import find_listed, kernel

_WIDEST = 32  # columns of a supernode below the top
# Rough nanoseconds, to factorise and invert: for each entry that a supernode updates, for each entry that
# a further column of it updates, and for the cube of the top's size.
_SCATTERED, _IN_PANEL, _DENSE = 3.0, 0.12, 0.015


class Supernodes(NamedTuple):
    """Columns are numbered in the order of elimination. The panels, each row by row, make one flat array."""

    firsts: Ints  # (S + 1,): each supernode's first column
    owners: Ints  # (m,): each column's supernode
    starts: Ints  # (S + 1,): each supernode's stretch of `columns`
    columns: Ints  # of the panels: a supernode's own, and then the later ones that it updates
    offsets: Ints  # (S + 1,): of the panels in the flat array


@dataclass(frozen=True, eq=False)
class Plan:
    order: Ints  # (m,): the matrix's rows, as they are eliminated
    ranks: Ints  # (m,): the inverse of `order`
    supernodes: Supernodes

    @property
    def size(self) -> int:
        return int(self.supernodes.offsets[-1])

    def locate(self, rows: Ints, columns: Ints) -> Ints:
        """The places in the flat array of the matrix's entries, given in either order."""
        firsts, owners, starts, listed, offsets = self.supernodes
        early = np.minimum(self.ranks[rows], self.ranks[columns])
        late = np.maximum(self.ranks[rows], self.ranks[columns])
        owner, lengths = owners[early], np.diff(starts)
        within = np.empty_like(late)
        find_listed(starts, listed, owner, late, within)
        within -= starts[owner]
        return offsets[owner] + (early - firsts[owner]) * lengths[owner] + within


def plan_for(graph: sparse.csr_array, splits: Sequence[int] = ()) -> Plan | None:
    """For a symmetric pattern with its diagonal. None if the factor would be all but dense.

    `splits` are the rows at which the second and later factors begin, each smaller than the one before.
    """
    size = graph.shape[0]
    if (order := _order(graph, splits)) is None:
        return None
    parents, counts = _elimination_tree(*_as_ints(graph), order, np.argsort(order))

    begins = np.append(True, np.diff(counts) != -1)
    below = np.cumsum(np.append(0, (_SCATTERED * begins + _IN_PANEL) * counts**2.0))[:-1]
    cut = int(np.argmin(below + _DENSE * (size - np.arange(size)) ** 3.0))
    if cut < size / 7:
        return None
    places = _postorder(parents, cut)
    moved = np.argsort(places)
    order, counts, parents = order[moved], counts[moved], np.append(places, -1)[parents[moved]]

    firsts = np.append(np.flatnonzero(_first_columns(parents, counts, cut)), size)
    widths, ranks = np.diff(firsts), np.argsort(order)
    lengths = widths + counts[firsts[1:] - 1]
    starts, offsets = np.cumsum(np.append(0, lengths)), np.cumsum(np.append(0, widths * lengths))
    supernodes = Supernodes(
        firsts, np.repeat(np.arange(len(widths)), widths), starts, np.empty(starts[-1], np.intp), offsets
    )
    _list_columns(*_as_ints(graph), order, ranks, parents, supernodes)
    return Plan(order, ranks, supernodes)


def _as_ints(graph: sparse.csr_array) -> tuple[Ints, Ints]:
    return graph.indptr.astype(np.intp), graph.indices.astype(np.intp)


def _order(graph: sparse.csr_array, splits: Sequence[int]) -> Ints | None:
    """Minimum degree, but for hubs, which would end up last anyway and slow the search.

    A small crossed factor, such as raters, can make a small world of an otherwise sparse graph. It then goes last too.
    """
    size = graph.shape[0]
    is_hub, candidates = np.diff(graph.indptr) > 10 * size**0.5, []
    for end in [size, *reversed(splits)]:
        others = np.flatnonzero(~is_hub[:end])
        if len(others) < size / 5 or (size - len(others)) ** 2 > limits.FACTOR_ENTRIES:
            break
        rest = graph[others][:, others] if len(others) < size else graph
        if not (_is_small_world(rest, growth=5) or _hides_vast_small_world(rest)):
            return _minimum_degree_first(rest, others, size)
        candidates.append((rest, others))
    for rest, others in candidates:
        # Slower growth fills half of the factor, which is a gain unless that half is beyond the limit.
        if len(others) ** 2 <= 4 * limits.FACTOR_ENTRIES and not _is_small_world(rest, growth=16):
            return _minimum_degree_first(rest, others, size)
    return None


def _minimum_degree_first(graph: sparse.csr_array, rows: Ints, size: int) -> Ints:
    """An order of `size` rows that begins with `rows`, whose graph is given."""
    return np.concatenate([rows[_minimum_degree(graph)], np.delete(np.arange(size), rows)])


def _is_small_world(graph: sparse.csr_array, growth: int) -> bool:
    """Whether a typical row's neighbourhood multiplies by `growth` with each step, until it holds half of the rows.

    No order keeps such a factor sparse, and the search for one takes minutes.
    """
    size, count = graph.shape[0], 1.0
    reached = graph[np.linspace(0, size - 1, 9).astype(np.intp)]
    while growth * count <= (count := float(np.median(np.diff(reached.indptr)))) <= size / 2:
        reached = reached @ graph
    return count > size / 2


def _hides_vast_small_world(graph: sparse.csr_array) -> bool:
    """Whether small worlds far beyond the limit remain once the rows of low degree are eliminated, many at a time.

    Levels crossed at random, with two or three rows each, give such a graph.
    """
    rng = np.random.default_rng(0)
    while graph.shape[0] ** 2 > 2 * limits.FACTOR_ENTRIES:
        degrees = np.diff(graph.indptr)
        keys = degrees + rng.random(len(degrees))  # no two neighbours tie, so none go together
        goes = (keys == np.minimum.reduceat(keys[graph.indices], graph.indptr[:-1])) & (degrees <= 64)
        if goes.mean() < 0.03:
            return _small_world_entries(graph) > 2 * limits.FACTOR_ENTRIES
        rest = graph[~goes]
        links = rest[:, goes]
        graph = rest[:, ~goes] + links @ links.T
    return False


def _small_world_entries(graph: sparse.csr_array) -> float:
    """What the factor needs for the large unconnected parts that fill in: a square for the top, and else triangles."""
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(graph, directed=False)[1]
    parts = (np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 2000))
    squares = [len(part) ** 2 for part in parts if _is_small_world(graph[part][:, part], growth=16)]
    return (sum(squares) + max(squares, default=0)) / 2


def _minimum_degree(graph: sparse.csr_array) -> Ints:
    """SciPy gives SuperLU's order only with a factorisation, so ask for one that drops every entry."""
    from scipy.sparse.linalg import spilu

    size = graph.shape[0]
    structure = graph.indices.astype(np.intc), graph.indptr.astype(np.intc)
    dominant = sparse.csc_array((np.ones(graph.nnz), *structure), (size, size))
    dominant.setdiag(2.0 * size)
    found = spilu(dominant, 1e9, 1, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return np.argsort(found.perm_c)


@kernel
def _elimination_tree(starts: Ints, neighbours: Ints, order: Ints, ranks: Ints) -> tuple[Ints, Ints]:
    """Each column's parent, or -1, and the number of its entries below the diagonal of the factor."""
    parents, seen, counts = np.empty_like(order), np.empty_like(order), np.empty_like(order)
    for row in range(len(order)):
        parents[row], seen[row], counts[row] = -1, row, 0
        for entry in range(starts[order[row]], starts[order[row] + 1]):
            column = ranks[neighbours[entry]]
            while column < row and seen[column] != row:
                if parents[column] < 0:
                    parents[column] = row
                seen[column] = row
                counts[column] += 1
                column = parents[column]
    return parents, counts


@kernel
def _postorder(parents: Ints, cut: int) -> Ints:
    """New places for the columns before `cut`, such that each subtree is a run that ends with its root."""
    sizes, places, ends = np.empty_like(parents), np.empty_like(parents), np.empty_like(parents)
    for column in range(len(parents)):
        sizes[column], places[column] = 1, column
    for column in range(cut):
        if parents[column] >= 0:
            sizes[parents[column]] += sizes[column]
    ends[cut] = cut
    for column in range(cut - 1, -1, -1):
        parent = parents[column] if 0 <= parents[column] < cut else cut
        places[column] = ends[column] = ends[parent] - 1
        ends[parent] -= sizes[column]
    return places


@kernel
def _first_columns(parents: Ints, counts: Ints, cut: int) -> Ints:
    """1 where a supernode begins. A column joins its child's as long as the panel holds few zeros."""
    begins, width, entries = np.zeros_like(parents), 0, 0
    for column in range(cut):
        width, entries = width + 1, entries + counts[column] + 1
        padded = width * counts[column] + width * (width + 1) // 2
        if column == 0 or parents[column - 1] != column or width > _WIDEST or padded > 1.4 * entries + 16:
            begins[column], width, entries = 1, 1, counts[column] + 1
    begins[cut] = 1
    return begins


@kernel
def _list_columns(starts: Ints, neighbours: Ints, order: Ints, ranks: Ints, parents: Ints, nodes: Supernodes) -> None:
    """Fill in `nodes.columns`, by climbing the tree from each entry of each row."""
    ends = nodes.starts.copy()
    for row in range(len(order)):
        nodes.columns[ends[nodes.owners[row]]] = row
        ends[nodes.owners[row]] += 1
        for entry in range(starts[order[row]], starts[order[row] + 1]):
            node = nodes.owners[ranks[neighbours[entry]]]
            while node < nodes.owners[row] and nodes.columns[ends[node] - 1] != row:
                nodes.columns[ends[node]] = row
                ends[node] += 1
                node = nodes.owners[parents[nodes.firsts[node + 1] - 1]]
