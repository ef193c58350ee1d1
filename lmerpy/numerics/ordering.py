"""Plan the factorisation of a sparse symmetric matrix: an order of elimination, and supernodes.

The order is by multiple minimum degree (Liu 1985, ACM TOMS 11, 141-153), from SuperLU, or from `hubs` if a
few rows join everything. A supernode is a run of columns whose factor has nearly the same pattern, and so is one dense
panel (Ashcraft and Grimes 1989, ACM TOMS 15, 291-309). The last supernode, the top, holds whatever is cheaper to leave
to LAPACK.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from lmerpy import limits
from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.hubs import order_with_hubs
from lmerpy.numerics.kernels import find_listed, kernel

# Rough nanoseconds, to factorise and invert.
_COST_SCATTERED = 3.0  # for each entry that a supernode updates
_COST_IN_PANEL = 0.12  # for each entry that a further column of it updates
COST_DENSE = 0.015  # for the cube of the top's size
_LEAST_SPARSE_SHARE = 1 / 7  # of the columns, below the top, for a sparse factor to be worth its bookkeeping

_WIDEST = 32  # columns of a supernode below the top
_PADDING_RATIO = 1.4  # a panel may store this many numbers for each entry of the factor,
_PADDING_EXTRA = 16  # and this many more

_HUB_DEGREE = 10  # times the root of the number of rows
_LEAST_ORDERED_SHARE = 1 / 5  # of the rows; the others go last, as they come
_SAMPLED_ROWS = 9  # whose neighbourhoods are followed
_GROWTH_FILLS_HALF = 5  # of a neighbourhood with each step, at which half of the factor fills in
_GROWTH_FILLS_ALL = 16
_FILLING_DEGREE = 32  # rows of a small world that have so many neighbours end up in the top,
_SURE_SHARE = 0.75  # or at least this share of them
_LOW_DEGREE = 64
_LEAST_ELIMINATED_SHARE = 0.03  # of the rows, for another round of elimination to be worth it
_LARGE_PART = 2000  # rows of a connected part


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
    time: float  # in nanoseconds, roughly

    @property
    def size(self) -> int:
        return int(self.supernodes.offsets[-1])

    def locate(self, rows: Ints, columns: Ints) -> Ints:
        """The places in the flat array of the matrix's entries, given in either order."""
        nodes = self.supernodes
        early = np.minimum(self.ranks[rows], self.ranks[columns])
        late = np.maximum(self.ranks[rows], self.ranks[columns])
        owner = nodes.owners[early]
        listed_at = np.empty_like(late)
        find_listed(nodes.starts, nodes.columns, owner, late, listed_at)
        panel_row = early - nodes.firsts[owner]
        panel_column = listed_at - nodes.starts[owner]
        return nodes.offsets[owner] + panel_row * np.diff(nodes.starts)[owner] + panel_column


def plan_for(graph: sparse.csr_array, splits: Sequence[int] = ()) -> Plan | None:
    """For a symmetric pattern with its diagonal. None if the factor would be all but dense.

    `splits` are the rows at which the second and later factors begin, each smaller than the one before.
    """
    starts = graph.indptr.astype(np.intp)
    neighbours = graph.indices.astype(np.intp)
    time = np.inf
    most_entries = limits.FACTOR_ENTRIES
    for candidate in _orders(graph, splits):
        tree = _elimination_tree(starts, neighbours, candidate, np.argsort(candidate), most_entries)
        if not len(tree[0]):
            continue
        most_entries = int(tree[1].sum())
        times = _times_by_top(tree[1])
        if times.min() < time:
            order = candidate
            parents, counts = tree
            time = float(times.min())
            top = int(np.argmin(times))
    if np.isinf(time) or top < _LEAST_SPARSE_SHARE * len(order):
        return None

    places = _postorder(parents, top)
    moved = np.argsort(places)
    order = order[moved]
    counts = counts[moved]
    parents = np.append(places, -1)[parents[moved]]  # a root's parent stays -1
    ranks = np.argsort(order)

    supernodes = _lay_out_supernodes(parents, counts, top)
    _list_columns(starts, neighbours, order, ranks, parents, supernodes)
    return Plan(order, ranks, supernodes, time)


def least_top(links: sparse.csr_array, effects_met: Floats, rows: int) -> int:
    """How many of the core's first `rows` effects will fill in, at a low guess, from the coupling's pattern alone.

    Forming the core's graph can take longer than a whole iterative fit.
    """
    in_one_group = int(effects_met.max())
    by_effect = links.T.tocsr()[:rows]
    is_hub = by_effect @ effects_met > _HUB_DEGREE * rows**0.5
    by_effect = by_effect[~is_hub]
    by_group = by_effect.T.tocsr()
    if not is_hub.all() and not _is_small_world(_GROWTH_FILLS_HALF, by_effect, by_group):
        return in_one_group
    degrees = by_effect @ (np.diff(by_group.indptr) - 1)
    return max(in_one_group, int(_SURE_SHARE * (is_hub.sum() + np.sum(degrees >= _FILLING_DEGREE))))


def _times_by_top(counts: Ints) -> Floats:
    """The time if the top began at each column, given each column's number of entries below the diagonal."""
    begins_supernode = np.append(True, np.diff(counts) != -1)
    column_costs = (_COST_SCATTERED * begins_supernode + _COST_IN_PANEL) * counts**2.0
    costs_below = np.cumsum(np.append(0, column_costs))[:-1]
    top_sizes = len(counts) - np.arange(len(counts))
    return costs_below + COST_DENSE * top_sizes**3.0


def _lay_out_supernodes(parents: Ints, counts: Ints, top: int) -> Supernodes:
    """With `columns` still to be filled in."""
    firsts = np.append(np.flatnonzero(_first_columns(parents, counts, top)), len(parents))
    widths = np.diff(firsts)
    lengths = widths + counts[firsts[1:] - 1]
    return Supernodes(
        firsts=firsts,
        owners=np.repeat(np.arange(len(widths)), widths),
        starts=np.cumsum(np.append(0, lengths)),
        columns=np.empty(lengths.sum(), np.intp),
        offsets=np.cumsum(np.append(0, widths * lengths)),
    )


def _orders(graph: sparse.csr_array, splits: Sequence[int]) -> Iterator[Ints]:
    """Those worth comparing."""
    order = _order_around_hubs(graph, splits)
    if order is not None:
        yield order
    degrees = np.diff(graph.indptr)
    # Where the layer has hubs too, even the median row has many neighbours. A few rare rows then beat a dense factor.
    rare_share = _LEAST_SPARSE_SHARE if order is None else 1 / 2
    if degrees.max() > _HUB_DEGREE * np.quantile(degrees, rare_share):
        yield order_with_hubs(graph)


def _order_around_hubs(graph: sparse.csr_array, splits: Sequence[int]) -> Ints | None:
    """Minimum degree, but for hubs, which would end up last anyway and slow the search.

    A small crossed factor, such as raters, can make a small world of an otherwise sparse graph. It then goes last too.
    """
    size = graph.shape[0]
    is_hub = np.diff(graph.indptr) > _HUB_DEGREE * size**0.5
    candidates = []
    for end in [size, *reversed(splits)]:
        rows = np.flatnonzero(~is_hub[:end])
        left_last = size - len(rows)
        if len(rows) < _LEAST_ORDERED_SHARE * size or left_last**2 > limits.FACTOR_ENTRIES:
            break
        subgraph = graph[rows][:, rows] if left_last else graph
        if not _is_small_world(_GROWTH_FILLS_HALF, subgraph) and not _hides_vast_small_world(subgraph):
            return _minimum_degree_first(subgraph, rows, size)
        candidates.append((subgraph, rows))
    for subgraph, rows in candidates:
        # Filling half of the factor is still a gain, unless that half is beyond the limit.
        half_fits = (len(rows) / 2) ** 2 <= limits.FACTOR_ENTRIES
        if half_fits and not _is_small_world(_GROWTH_FILLS_ALL, subgraph):
            return _minimum_degree_first(subgraph, rows, size)
    return None


def _minimum_degree_first(graph: sparse.csr_array, rows: Ints, size: int) -> Ints:
    """An order of `size` rows that begins with `rows`, whose graph is given."""
    return np.concatenate([rows[_minimum_degree(graph)], np.delete(np.arange(size), rows)])


def _is_small_world(growth: int, *factors: sparse.csr_array) -> bool:
    """Whether a typical row's neighbourhood multiplies by `growth` with each step, until it holds half of the rows.

    The graph is the product of `factors`. No order keeps its factor sparse, and the search for one takes minutes.
    """
    size = factors[0].shape[0]
    sampled = np.linspace(0, size - 1, _SAMPLED_ROWS).astype(np.intp)
    neighbourhoods = reduce(operator.matmul, factors[1:], factors[0][sampled])
    previous = 1.0
    while True:
        reached = float(np.median(np.diff(neighbourhoods.indptr)))
        if reached > size / 2:
            return True
        if reached < growth * previous:
            return False
        previous = reached
        neighbourhoods = reduce(operator.matmul, factors, neighbourhoods)


def _hides_vast_small_world(graph: sparse.csr_array) -> bool:
    """Whether small worlds far beyond the limit remain once the rows of low degree are eliminated, many at a time.

    Levels crossed at random, with two or three rows each, give such a graph.
    """
    vast = 2 * limits.FACTOR_ENTRIES
    rng = np.random.default_rng(0)
    while graph.shape[0] ** 2 > vast:
        degrees = np.diff(graph.indptr)
        keys = degrees + rng.random(len(degrees))  # no two neighbours tie, so none are eliminated together
        least_nearby = np.minimum.reduceat(keys[graph.indices], graph.indptr[:-1])
        eliminated = (keys == least_nearby) & (degrees <= _LOW_DEGREE)
        if eliminated.mean() < _LEAST_ELIMINATED_SHARE:
            return _small_world_entries(graph) > vast
        remaining = graph[~eliminated]
        links = remaining[:, eliminated]
        graph = remaining[:, ~eliminated] + links @ links.T
    return False


def _small_world_entries(graph: sparse.csr_array) -> float:
    """What the factor needs for the large unconnected parts that fill in: a square for the top, and else triangles."""
    from scipy.sparse.csgraph import connected_components

    _, labels = connected_components(graph, directed=False)
    squares = []
    for label in np.flatnonzero(np.bincount(labels) > _LARGE_PART):
        part = np.flatnonzero(labels == label)
        if _is_small_world(_GROWTH_FILLS_ALL, graph[part][:, part]):
            squares.append(len(part) ** 2)
    return (sum(squares) + max(squares, default=0)) / 2


def _minimum_degree(graph: sparse.csr_array) -> Ints:
    """SciPy gives SuperLU's order only with a factorisation, so ask for the cheapest one.

    Beside so heavy a diagonal, the incomplete factorisation drops every other entry.
    """
    from scipy.sparse.linalg import spilu

    size = graph.shape[0]
    indices = graph.indices.astype(np.intc)
    starts = graph.indptr.astype(np.intc)
    dominant = sparse.csc_array((np.ones(graph.nnz), indices, starts), (size, size))
    dominant.setdiag(2.0 * size)
    factor = spilu(
        dominant,
        drop_tol=1,
        fill_factor=1,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    return np.argsort(factor.perm_c)


@kernel
def _elimination_tree(starts: Ints, neighbours: Ints, order: Ints, ranks: Ints, most: int) -> tuple[Ints, Ints]:
    """Each column's parent, or -1, and its number of entries below the factor's diagonal. Empty if they pass `most`."""
    entries = 0
    parents = np.empty_like(order)
    counts = np.empty_like(order)
    last_row = np.empty_like(order)  # in which each column was met
    for row in range(len(order)):
        parents[row] = -1
        counts[row] = 0
        last_row[row] = row
        for entry in range(starts[order[row]], starts[order[row] + 1]):
            column = ranks[neighbours[entry]]
            while column < row and last_row[column] != row:
                if parents[column] < 0:
                    parents[column] = row
                last_row[column] = row
                counts[column] += 1
                entries += 1
                column = parents[column]
        if entries > most:
            return parents[:0], counts[:0]
    return parents, counts


@kernel
def _postorder(parents: Ints, top: int) -> Ints:
    """New places for the columns before `top`, such that each subtree is a run that ends with its root."""
    sizes = np.empty_like(parents)  # of the subtrees
    places = np.empty_like(parents)
    for column in range(len(parents)):
        sizes[column] = 1
        places[column] = column
    for column in range(top):
        if parents[column] >= 0:
            sizes[parents[column]] += sizes[column]

    ends = np.empty_like(parents)  # of the room that is left for each column's children
    ends[top] = top
    for column in range(top - 1, -1, -1):
        parent = parents[column] if 0 <= parents[column] < top else top
        places[column] = ends[parent] - 1
        ends[column] = places[column]
        ends[parent] -= sizes[column]
    return places


@kernel
def _first_columns(parents: Ints, counts: Ints, top: int) -> Ints:
    """1 where a supernode begins. A column joins its child's as long as the panel holds few zeros."""
    begins = np.zeros_like(parents)
    width = 0
    entries = 0
    for column in range(top):
        width += 1
        entries += counts[column] + 1
        stored = width * counts[column] + width * (width + 1) // 2
        follows_child = column > 0 and parents[column - 1] == column
        if not follows_child or width > _WIDEST or stored > _PADDING_RATIO * entries + _PADDING_EXTRA:
            begins[column] = 1
            width = 1
            entries = counts[column] + 1
    begins[top] = 1
    return begins


@kernel
def _list_columns(starts: Ints, neighbours: Ints, order: Ints, ranks: Ints, parents: Ints, nodes: Supernodes) -> None:
    """Fill in `nodes.columns`, by climbing the tree from each entry of each row."""
    ends = nodes.starts.copy()  # of what each supernode has listed so far
    for row in range(len(order)):
        owner = nodes.owners[row]
        nodes.columns[ends[owner]] = row
        ends[owner] += 1
        for entry in range(starts[order[row]], starts[order[row] + 1]):
            node = nodes.owners[ranks[neighbours[entry]]]
            while node < owner and nodes.columns[ends[node] - 1] != row:
                nodes.columns[ends[node]] = row
                ends[node] += 1
                last_column = nodes.firsts[node + 1] - 1
                node = nodes.owners[parents[last_column]]
