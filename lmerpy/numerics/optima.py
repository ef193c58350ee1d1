"""Look beyond the nearest optimum of a likelihood for the best one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.newton import Optimum

SAME_HEIGHT = 1e-6  # deviances that differ by less are equal
DISTINCT_HEIGHT = 1e-4  # two searches for one optimum agree to less
_MOST_ROUNDS = 3


class Start(NamedTuple):
    members: Ints  # (S,): which problem of the batch each start belongs to
    params: Floats  # (S, P)


S = TypeVar("S")


@dataclass(frozen=True, eq=False)
class Search(Generic[S]):
    optimum: Optimum  # the best of each problem
    solution: S  # at that optimum
    rivals: Start  # the other optima that were met, each once


class Landscape(Protocol[S]):
    """The deviance of a batch of responses, as the search needs it."""

    batch_size: int

    def solution(self, members: Ints, params: Floats) -> S: ...

    def other_starts(self, members: Ints, solution: S) -> Iterator[Start]:
        """Where else to start those of the optima in `solution` that may not be the best."""

    def descend(self, start: Start) -> Optimum:
        """The nearest optima, given only the covariance parameters."""


def best_optima(landscape: Landscape[S], first: Optimum, solution: S) -> Search[S]:
    """The best optimum of each problem, given the `first` that was found, which is overwritten, and its `solution`.

    An optimum that replaces another is doubted in its turn.
    """
    best = first
    everyone = np.arange(len(first.params))
    met = [(everyone, first.params.copy(), np.where(first.converged, first.last.value, np.inf))]
    doubted = everyone
    at_doubted = solution
    for _ in range(_MOST_ROUNDS if first.params.size else 0):
        before = best.last.value.copy()
        for start in _in_batches(list(landscape.other_starts(doubted, at_doubted)), landscape.batch_size):
            again = landscape.descend(start)
            met.append((start.members, again.params, np.where(again.converged, again.last.value, np.inf)))
            keep_lower(best, again, start.members)
        doubted = np.flatnonzero(best.last.value < before - SAME_HEIGHT)
        if not len(doubted):
            break
        at_doubted = landscape.solution(doubted, best.params[doubted])
    if at_doubted is not solution:
        solution = at_doubted if len(everyone) == 1 else landscape.solution(everyone, best.params)
    if len(met) == 1:
        return Search(best, solution, Start(everyone[:0], best.params[:0]))
    return Search(best, solution, _rivals(best, *map(np.concatenate, zip(*met, strict=True))))


def _rivals(best: Optimum, members: Ints, params: Floats, values: Floats) -> Start:
    order = np.lexsort((values, members))
    members = members[order]
    values = values[order]
    is_new = (np.diff(members, prepend=-1) > 0) | (np.diff(values, prepend=0) > DISTINCT_HEIGHT)
    is_rival = is_new & np.isfinite(values) & (values > best.last.value[members] + DISTINCT_HEIGHT)
    return Start(members[is_rival], params[order][is_rival])


def _in_batches(starts: list[Start], size: int) -> Iterator[Start]:
    if not starts:
        return
    members, params = map(np.concatenate, zip(*starts, strict=True))
    for first in range(0, len(members), size):
        yield Start(members[first : first + size], params[first : first + size])


def keep_lower(best: Optimum, other: Optimum, members: Ints) -> None:
    """Overwrite the optima in `best` with any lower ones in `other`, whose rows belong to `members`."""
    for row in np.flatnonzero(other.last.value < best.last.value[members] - SAME_HEIGHT):
        member = members[row]
        if other.last.value[row] < best.last.value[member] - SAME_HEIGHT:  # a member can have several rows
            best.params[member] = other.params[row]
            best.converged[member] = other.converged[row]
            for kept, new in zip(best.last, other.last, strict=True):
                kept[member] = new[row]
