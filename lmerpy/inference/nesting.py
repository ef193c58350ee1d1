"""Fixed factors that are nested in others, so that only some combinations of their levels exist."""

from collections.abc import Mapping, Sequence

import pandas as pd

from lmerpy.arrays import Ints


def find_nests(codes: Mapping[str, Ints], terms: Sequence[set[str]]) -> dict[str, list[str]]:
    """For each nested factor, those that it is nested in, given each factor's codes (n,) and each term's variables.

    A factor is nested in another if its level settles the other's, or if the formula says so, as a/b does, and the
    data lack some combinations. Any other absent combination is an empty cell, which no average may pass over.
    """
    counts = {name: len(pd.unique(own)) for name, own in codes.items()}

    def is_nested(inner: str, outer: str) -> bool:
        pairs = len(pd.unique(codes[inner] * (int(codes[outer].max()) + 2) + codes[outer]))
        if pairs == counts[inner] > counts[outer] > 1:
            return True
        is_stated = all(outer in term for term in terms if inner in term) and any(
            outer in term and inner not in term for term in terms
        )
        return is_stated and pairs < counts[inner] * counts[outer]

    nests = {inner: [outer for outer in codes if outer != inner and is_nested(inner, outer)] for inner in codes}
    return {inner: outers for inner, outers in nests.items() if outers}
