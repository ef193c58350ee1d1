"""A model as the sampler sees it, unless its effects are integrated out: a row for each parameter of each cell.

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
        self.specification = specification
        design = specification.design
        keys = [*design.columns, *design.covariates]
        keys += [column for term in design.terms for column in term.columns]
        keys += [grouping.codes for grouping in design.groupings.values()]
        keys.append(np.zeros(design.n) if design.offset is None else design.offset)
        table = pd.DataFrame(dict(enumerate(keys)))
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
        specification = self.specification
        design = specification.design
        K = len(specification.family.predicted)
        if not with_rates:
            K -= len(specification.family.rates)

        def spread_out(columns: Floats, owners: np.ndarray) -> Floats:
            """(c, n) to (c, K C)."""
            is_own = owners[:, None, None] == np.arange(K)[:, None]
            return (is_own * columns[:, None, self.first]).reshape(len(columns), K * self.count)

        groupings = {
            name: replace(grouping, codes=np.tile(grouping.codes[self.first], K))
            for name, grouping in design.groupings.items()
        }
        terms = tuple(
            replace(term, grouping=groupings[term.grouping.name], columns=spread_out(term.columns, term.predictors))
            for term in design.terms
            if with_rates or not is_rate(term)
        )
        p = int(np.sum(design.fixed.predictors < K))
        return replace(
            design,
            fixed=replace(design.fixed, names=design.fixed.names[:p]),
            columns=spread_out(specification.centred_columns, design.fixed.predictors)[:p],
            terms=terms,
            weights=None,
            residuals=None,
            offset=None if design.offset is None else spread_out(design.offset[None], np.zeros(1))[0],
        )
