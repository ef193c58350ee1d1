"""The order of elimination: layers of groups that share no data, then a dense core.

Each level of each grouping factor is a node, joined to the levels that it shares rows with. The
factor with the most effects is the first layer. Further layers are independent sets of low degree
(multiple minimum degree: Liu 1985, ACM TOMS 11, 141-153), for as long as they beat dense algebra.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lmerpy import limits
from lmerpy.arrays import Ints
from lmerpy.numerics import kernels

_SMALL_CORE = 150  # effects; LAPACK is done with these before a further layer is set up
_DENSE_SHARE = 0.05  # of a full update, from which BLAS beats scattered arithmetic
_DEGREE_SHARE = 1 / 7  # of the core, beyond which a node is cheaper to leave there


@dataclass(frozen=True, eq=False)
class Elimination:
    factor: int
    levels: Ints
    neighbours: sparse.csr_array | None  # (levels, all nodes); None when joined to the whole core


def order_nodes(sizes: Sequence[int], widths: Sequence[int], edges: Ints) -> tuple[list[Elimination], Ints]:
    """The layers, and the nodes left in the core. Nodes count through the factors; `edges` is (2, E)."""
    first = int(np.argmax(np.multiply(sizes, widths)))
    if len(sizes) == 1:
        return [Elimination(first, np.arange(sizes[0]), None)], np.zeros(0, dtype=np.intp)
    factor, width = np.repeat(np.arange(len(sizes)), sizes), np.repeat(widths, sizes)
    offsets, total = np.cumsum([0, *sizes]), len(factor)
    graph = sparse.csr_array((np.ones(2 * edges.shape[1], bool), np.hstack([edges, edges[::-1]])), (total, total))
    nodes, chosen = np.arange(total), factor == first
    layers: list[Elimination] = []
    while chosen.any():
        rest, which = np.flatnonzero(~chosen), int(factor[nodes[chosen.argmax()]])
        links = graph[np.flatnonzero(chosen)][:, rest]
        levels, nodes = nodes[chosen] - offsets[which], nodes[rest]
        core = float(width[nodes].sum())
        work = float(np.sum((links @ width[nodes].astype(float)) ** 2))
        if not layers and work >= _DENSE_SHARE * len(levels) * core**2:
            return [Elimination(which, levels, None)], nodes
        neighbours = sparse.csr_array((links.data, nodes[links.indices], links.indptr), (len(levels), total))
        layers.append(Elimination(which, levels, neighbours))
        fills_core, is_vast = work > max(1e8, 10 * core**2), graph.nnz + work > limits.FACTOR_ENTRIES / 8
        if core <= _SMALL_CORE or fills_core or is_vast:
            break
        graph = (graph[rest][:, rest] + links.T.tocsr() @ links).tocsr()
        chosen = _next_layer(graph, factor[nodes], width[nodes])
    return layers, nodes


def _next_layer(graph: sparse.csr_array, factor: Ints, width: Ints) -> np.ndarray:
    core = float(width.sum())
    degree = graph @ width - graph.diagonal() * width
    cheap = np.flatnonzero(degree <= min(_DEGREE_SHARE * core, 2 * np.quantile(degree, 0.25) + 4))
    chosen = np.zeros(len(width), dtype=bool)
    if len(cheap):
        cheap = cheap[factor[cheap] == np.bincount(factor[cheap], width[cheap] / (1 + degree[cheap])).argmax()]
        blocked = np.zeros_like(chosen)
        by_degree = cheap[np.argsort(degree[cheap], kind="stable")]
        kernels.independent_set(graph.indptr.astype(np.intp), graph.indices.astype(np.intp), by_degree, blocked)
        chosen[cheap] = ~blocked[cheap]
    # In units of one dense multiply-add: what the core is spared, against the cost of another layer.
    saving = core**3 - (core - width[chosen].sum()) ** 3
    return chosen if chosen.all() or saving > 1e7 + 100 * graph.nnz else np.zeros_like(chosen)
