"""A process model as the sampler sees it: an ordinary design with a row for each parameter of each cell.

Rows with the same predictors and groups form a cell, and share their parameters. Experiments have far fewer
cells than rows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.fit import Specification
from lmerpy.design.design import Design
from lmerpy.design.predictors import is_rate


class Cells:
    def __init__(self, specification: Specification) -> None:
        self.specification, design = specification, specification.design
        keys = [*design.columns, *(column for term in design.terms for column in term.columns)]
        keys += [grouping.codes for grouping in design.groupings.values()]
        table = pd.DataFrame(dict(enumerate([*keys, np.zeros(design.n) if design.offset is None else design.offset])))
        # Sorted by the predictors, neighbours belong to different groups, and sums by group need not wait in turn.
        self.of_row = table.groupby(list(table), sort=True).ngroup().to_numpy(np.intp)  # (n,)
        self.first = np.unique(self.of_row, return_index=True)[1]  # (C,): a row of each cell
        self.count = len(self.first)

    def sums(self, values: Floats) -> Floats:
        """(n,) to (C,)."""
        return np.bincount(self.of_row, values, self.count).astype(np.float64)

    def distinct_rows(self) -> tuple[Ints, Floats, Floats, Floats]:
        """The cells, responses, sizes and repeats of the rows that differ, sorted by cell."""
        sizes, repeats = self.specification.density.weights[:, 0]
        summed = pd.Series(repeats).groupby([self.of_row, self.specification.response.y, sizes]).sum()
        cell, y, sizes = (summed.index.get_level_values(level).to_numpy() for level in range(3))
        return cell, y, sizes, summed.to_numpy()

    def design(self, with_rates: bool) -> Design:
        """Parameter after parameter, with centred columns that are zero in the rows of other parameters."""
        specification, family = self.specification, self.specification.family
        design, m = specification.design, len(family.predicted) - (0 if with_rates else len(family.rates))

        def spread_out(columns: Floats, owner: np.ndarray) -> Floats:
            is_own = owner[:, None, None] == np.arange(m)[:, None]
            return (is_own * columns[:, None, self.first]).reshape(len(columns), m * self.count)

        groupings = {name: replace(g, codes=np.tile(g.codes[self.first], m)) for name, g in design.groupings.items()}
        terms = tuple(
            replace(t, grouping=groupings[t.grouping.name], columns=spread_out(t.columns, t.predictors))
            for t in design.terms
            if with_rates or not is_rate(t)
        )
        p = int(np.sum(design.fixed.predictors < m))
        return replace(
            design,
            fixed=replace(design.fixed, names=design.fixed.names[:p]),
            columns=spread_out(specification.centred_columns, design.fixed.predictors)[:p],
            terms=terms,
            weights=None,
            offset=None if design.offset is None else spread_out(design.offset[None], np.zeros(1))[0],
        )
