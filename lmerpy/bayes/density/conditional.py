"""A model whose group effects are sampled along with the population parameters."""

from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.centring import Centring
from lmerpy.bayes.density.effects import Factors, centred, standardised
from lmerpy.bayes.density.native import NOTHING, Native
from lmerpy.bayes.density.population import Population
from lmerpy.bayes.fit import Draws

_NUMBERS_PER_BATCH = 500_000


class SampledEffects:
    """q variables stand for the effects: the effects themselves if `is_centred`, and otherwise z of `centring`."""

    def __init__(self, population: Population, centring: Centring, is_centred: bool) -> None:
        self.population = population
        self.centring = centring
        self.is_centred = is_centred
        self.size = centring.scores.shape[1]
        self.first = population.size + len(population.entries.constants)  # in the likelihood's argument

    def before(self, likelihood: Any) -> Native:
        """The function that adds the effects' prior density to `likelihood`, which may be None."""
        centring = self.centring
        starts = (self.population.size, self.first)
        table = Factors(centring.shapes, centring.information, centring.scores, *starts, likelihood or NOTHING)
        return Native(centred if self.is_centred else standardised, table)

    def _batches(self, count: int) -> list[slice]:
        step = max(_NUMBERS_PER_BATCH // (self.first + len(self.centring.information)), 1)
        return [slice(start, start + step) for start in range(0, count, step)]

    def effects(self, values: Floats, entries: Floats, variables: Floats) -> list[Floats]:
        """Each term's (S, k, G), from the population parameters (S, d), the roots' entries and the variables (S, q)."""
        b = np.array(variables)
        if not self.is_centred:
            transform = self.before(None)
            for batch in self._batches(len(b)):
                _, transformed = transform.at_each(np.hstack([values[batch], entries[batch], b[batch]]))
                b[batch] = transformed[:, self.first :]
        found: dict[int, Floats] = {}
        start = 0
        for factor in self.population.roots.factors:
            own = b[:, start : start + factor.width * factor.levels].reshape(len(b), factor.width, factor.levels)
            found |= {place: own[:, rows] for place, rows in factor.rows.items()}
            start += factor.width * factor.levels
        return [found[place] for place in sorted(found)]

    def variables(self, values: Floats, draws: Draws) -> Floats:
        """The way back, to (S, q)."""
        roots = self.population.roots
        parts = [draws.effects[place].reshape(len(draws), -1) for factor in roots.factors for place in factor.rows]
        b = np.hstack([np.zeros((len(draws), 0)), *parts])
        if not self.is_centred:
            for batch in self._batches(len(b)):
                by_factor = roots.by_factor(self.population.entries(values[batch]))
                beta = values[batch, : len(self.centring.scores) - 1]
                b[batch] = self.centring.standardised(b[batch], by_factor, beta)
        return b
