"""What the solvers would cost for one design, from its counts alone.

Times are rough nanoseconds for one evaluation of the likelihood with its gradient. They never come from a clock, so the
same data get the same solver on any machine.
"""

from typing import NamedTuple

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.numerics.ordering import COST_DENSE

_COST_UPDATE = 1.0  # for each scattered update of the core
_COST_ITERATED_ENTRY = 400.0  # for each entry of the coupling
_COST_ITERATED_EFFECT = 3000.0  # for each effect of the core
_AFFORDABLE = 2.5e9  # an exact fit then takes up to about ten seconds
_WORTH_EXACTNESS = 3  # times the iterative solver's time
_MEMORY_SHARE = 1 / 4  # of the limit, for a factor that the user has not asked for

_DENSE_SHARE = 0.05  # of a full update of the core, from which BLAS beats scattered arithmetic
_CHEAP_CUBE = 3e6  # a dense core whose m^3 is below this takes no time worth saving
_CUBE_PER_UPDATE = 1000  # so much of m^3 costs about as much as one scattered update of the core


class Cost(NamedTuple):
    time: float
    numbers: float  # in the factor, without a sparse coupling


class Costs:
    def __init__(self, width: int, m: int, effects_met: Floats, solver: str | None) -> None:
        """`width` is the layer's, and `effects_met` (G,) counts the core's effects that each of its groups meets."""
        # Eliminating a group updates the core at every pair of the effects that the group meets.
        updates = float(np.sum(effects_met**2))
        full_updates = len(effects_met) * float(m) ** 2
        self.entries = width * float(effects_met.sum())
        self.coupling_is_dense = updates >= _DENSE_SHARE * full_updates
        self.dense_core_is_cheap = m**3 <= _CHEAP_CUBE + _CUBE_PER_UPDATE * updates
        self.graph_is_too_large = updates >= limits.FACTOR_ENTRIES / 2
        self.elimination = _COST_UPDATE * width * min(updates, _DENSE_SHARE * full_updates)
        self.dense = self.with_dense_top(m)
        if self.coupling_is_dense:
            self.dense = Cost(self.dense.time, self.dense.numbers + width * len(effects_met) * m)

        self.iteration = _COST_ITERATED_ENTRY * self.entries + _COST_ITERATED_EFFECT * m
        self.may_iterate = solver in ("auto", "patient")
        self.most_time = max(_AFFORDABLE, _WORTH_EXACTNESS * self.iteration) if solver == "auto" else np.inf
        self.most_numbers = limits.FACTOR_ENTRIES * (_MEMORY_SHARE if self.may_iterate else 1)

    def with_dense_top(self, size: int) -> Cost:
        """Of a factor in which so many effects fill in completely."""
        return Cost(self.elimination + COST_DENSE * size**3, size**2)

    def affords(self, exact: Cost) -> bool:
        return exact.time <= self.most_time and exact.numbers <= self.most_numbers
