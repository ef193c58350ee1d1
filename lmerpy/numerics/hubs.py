"""An order of elimination for a graph whose hubs join everything, as popular films join all who rate.

It is the plain minimum degree order (Tinney and Walker 1967, Proc. IEEE 55, 1801-1809), with a row of bits for each
vertex. The usual lists of neighbours take minutes on such a graph, because every step has to update the hubs' lists.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lmerpy.arrays import Ints
from lmerpy.numerics.kernels import kernel

_MOST_ROWS = 50_000  # whose bits take 300 MB
_LAST_SHARE = 1 / 8  # a row with this share of all rows as its neighbours goes last, and is no longer followed
_WORD = 64


def order_with_hubs(graph: sparse.csr_array) -> Ints:
    """For a symmetric pattern with its diagonal. A graph that is too large is ordered by its first degrees."""
    degrees = np.diff(graph.indptr).astype(np.intp)
    size = len(degrees)
    if size > _MOST_ROWS:
        return np.argsort(degrees, kind="stable")
    bits = np.zeros((size, -(-size // _WORD)), np.uint64)
    _set_bits(graph.indptr.astype(np.intp), graph.indices.astype(np.intp), bits)
    first = _eliminate(bits, degrees.copy(), int(_LAST_SHARE * size))
    last = np.delete(np.arange(size), first)
    return np.concatenate([first, last[np.argsort(degrees[last], kind="stable")]])


@kernel
def _set_bits(starts: Ints, neighbours: Ints, bits: NDArray[np.uint64]) -> None:
    for row in range(len(bits)):
        for other in neighbours[starts[row] : starts[row + 1]]:
            bits[row, other // _WORD] |= np.uint64(1) << np.uint64(other % _WORD)


@kernel
def _count_bits(word: np.uint64) -> int:
    """The compiler knows this loop, and replaces it by one instruction."""
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


@kernel
def _eliminate(bits: NDArray[np.uint64], degrees: Ints, most: int) -> Ints:
    """The rows as they are eliminated, until every other has had more than `most` neighbours."""
    size, words = bits.shape
    order = np.empty_like(degrees)
    for step in range(size):
        pivot = np.argmin(degrees)
        if degrees[pivot] > most:
            return order[:step]
        order[step] = pivot
        degrees[pivot] = size + 1
        own_bit = np.uint64(1) << np.uint64(pivot % _WORD)
        for place in range(words):
            remaining = bits[pivot, place]
            while remaining:
                lower = remaining - np.uint64(1)
                other = place * _WORD + _count_bits(lower & ~remaining)
                remaining &= lower
                if degrees[other] <= most:  # the pivot's neighbours become each other's
                    degree = 0
                    for word in range(words):
                        bits[other, word] |= bits[pivot, word]
                        degree += _count_bits(bits[other, word])
                    bits[other, pivot // _WORD] ^= own_bit
                    degrees[other] = degree - 1
    return order
