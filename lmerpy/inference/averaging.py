"""Weighted averages over a reference grid, in which some factors may be nested in others."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.values import Factor, as_factor, match_levels
from lmerpy.errors import ArgumentError, choose
from lmerpy.inference.axes import levels_of, positions
from lmerpy.inference.expressions import grid_variables
from lmerpy.inference.nesting import find_nests
from lmerpy.inference.reference_grid import ReferenceGrid


def _regrouped(sizes: Mapping[str, int], first: Sequence[str]) -> Ints:
    """(other combinations, combinations of `first`): the places of cells that cross variables of these `sizes`."""
    names = list(sizes)
    order = [names.index(name) for name in (*first, *(name for name in names if name not in first))]
    places = np.arange(math.prod(sizes.values())).reshape(tuple(sizes.values()), order="F")
    return places.transpose(order).reshape((math.prod(sizes[name] for name in first), -1), order="F").T


@dataclass(frozen=True, eq=False)
class Averaging:
    grid: ReferenceGrid
    prior_weights: Floats  # (n,)

    def average(self, rows: Floats, names: Sequence[str], weights: str = "equal") -> Floats:
        """`rows` (cells, k) averaged over the other variables, for each combination of `names`."""
        return np.asarray(self.matrix(names, weights) @ rows)

    def matrix(self, names: Sequence[str], weights: str = "equal") -> Any:
        """Sparse (combinations of `names`, cells): the weights of `average`. NaN for an average that has none."""
        if not isinstance(weights, str):
            raise ArgumentError(
                "weights must be 'equal', 'proportional' or 'cells'. For weights of your own, take the means of "
                "all the cells and combine them, as in .contrast({'mean': {'A': 0.3, 'B': 0.7}})."
            )
        places = _regrouped(self.grid.sizes, names)
        shares = self._shares(names, choose("weights", weights, ["equal", "proportional", "cells"]))[places]
        starts = np.arange(places.shape[1] + 1) * len(places)
        matrix = sparse.csr_array(((shares / shares.sum(axis=0)).T.ravel(), places.T.ravel(), starts))
        matrix.eliminate_zeros()
        return matrix

    @cached_property
    def nests(self) -> dict[str, list[str]]:
        """For each nested factor, those that it is nested in."""
        grid = self.grid
        codes = {}
        for text, node in grid.predictors.items():
            names = grid_variables(grid.design, [node])
            value = grid.design.values[text]
            if isinstance(value, Factor) and len(names) == 1 and names[0] in grid.discrete:
                own = as_factor(grid.observed[names[0]]).codes.astype(np.intp)
                if len(pd.unique(own)) == len(pd.unique(value.codes)):  # the raw values behind cut() settle any factor
                    codes[names[0]] = own
        return find_nests(codes, grid.terms)

    def exists(self, names: Sequence[str]) -> Bools:
        """For each combination of `names`, whether the nesting of factors allows it."""
        return self._shares(names, "equal")[_regrouped(self.grid.sizes, names)].sum(axis=0) > 0

    def _shares(self, names: Sequence[str], weights: str) -> Floats:
        """(cells,): relative weights in an average. A nested factor is averaged within each nest first."""
        sizes = self.grid.sizes
        if weights == "cells":
            return self._frequencies(sizes)
        shares = np.ones(self.grid.size)
        if weights == "proportional":
            # As in R, the nests whose factors are averaged each keep their own proportions.
            apart = {outer for inner, outers in self.nests.items() if inner not in names for outer in outers}
            summed = _regrouped(sizes, [name for name in sizes if name in {*names, *self.nests} - apart])
            shares[summed] = self._frequencies(sizes)[summed].sum(axis=1, keepdims=True)
        for inner, outers in self.nests.items():
            within = self._frequencies([inner, *outers])
            if weights == "equal" or inner in names:
                within = np.sign(within)
            if inner not in names:
                levels = _regrouped(sizes, [inner])
                totals = within[levels].sum(axis=1, keepdims=True)
                within[levels] /= np.where(totals > 0, totals, 1)
            shares *= within
        return shares

    def _frequencies(self, names: Collection[str]) -> Floats:
        """(cells,): the total weight of the rows with each cell's levels of `names`, continuous covariates aside."""
        grid = self.grid
        of_row = np.zeros(grid.design.n, np.intp)
        of_cell = np.zeros(grid.size, np.intp)
        is_inside = np.ones(grid.design.n, dtype=bool)
        combinations = 1
        for (name, axis), places in zip(grid.axes.items(), positions(list(grid.sizes.values())), strict=True):
            if name not in names:
                continue
            values = grid.observed[name]
            if name in grid.discrete or (len(axis) > 1 and np.isin(np.asarray(values), levels_of(axis)).all()):
                factor = as_factor(values)
                codes = np.append(match_levels(factor.levels, levels_of(axis)), -1)[factor.codes]
                is_inside &= codes >= 0
                of_row += combinations * codes
                of_cell += combinations * places
                combinations *= len(axis)
        totals = np.bincount(of_row[is_inside], self.prior_weights[is_inside], combinations)
        return totals[of_cell].astype(np.float64)
