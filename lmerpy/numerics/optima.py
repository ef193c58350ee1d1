"""Look beyond the nearest optimum of a likelihood for the best one."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.newton import Optimum

SAME_HEIGHT = 1e-6  # deviances that differ by less are equal
_MOST_ROUNDS = 3


class Start(NamedTuple):
    members: Ints  # (S,): which problem of the batch each start belongs to
    params: Floats  # (S, P): covariance parameters


class Rivals(NamedTuple):
    """The optima that a search met, the best ones and repeats included."""

    members: Ints  # (R,)
    params: Floats  # (R, P)
    values: Floats  # (R,)


S = TypeVar("S")


class Landscape(Protocol[S]):
    """The deviance of a batch of responses, as the search needs it."""

    batch_size: int

    def solution(self, members: Ints, params: Floats) -> S: ...

    def other_starts(self, members: Ints, solution: S) -> Iterator[Start]:
        """Where else to start those of the optima in `solution` that may not be the best."""

    def descend(self, start: Start) -> Optimum: ...


def best_optima(landscape: Landscape[S], first: Optimum, solution: S) -> tuple[Optimum, S, Rivals]:
    """The best optimum of each problem and its solution, given the `first` that was found, which is overwritten.

    An optimum that replaces another is doubted in its turn.
    """
    best = first
    everyone = np.arange(len(first.params))
    found = [Rivals(everyone, first.params.copy(), first.last.value.copy())]
    doubted = everyone
    at_doubted = solution
    for _ in range(_MOST_ROUNDS if first.params.size else 0):
        before = best.last.value.copy()
        for start in _in_batches(list(landscape.other_starts(doubted, at_doubted)), landscape.batch_size):
            again = landscape.descend(start)
            ended = again.converged
            found.append(Rivals(start.members[ended], again.params[ended], again.last.value[ended]))
            keep_lower(best, again, start.members)
        doubted = np.flatnonzero(best.last.value < before - SAME_HEIGHT)
        if not len(doubted):
            break
        at_doubted = landscape.solution(doubted, best.params[doubted])
    if at_doubted is not solution:
        solution = at_doubted if len(everyone) == 1 else landscape.solution(everyone, best.params)
    return best, solution, Rivals(*map(np.concatenate, zip(*found, strict=True)))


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
