"""The variance of a linear predictor about its true value, from the mixed-model equations (Henderson 1975)."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.replay import Matrices
from lmerpy.models.fit import LikelihoodFit
from lmerpy.numerics import kernels

_NUMBERS_PER_SOLVE = 4_000_000


class PredictionRows:
    """Rows in the conditioned basis, with their random effects split into estimated and unknown ones."""

    def __init__(
        self, fit: LikelihoodFit, rows: Matrices, selected: Mapping[int, Bools], fixed: bool, every_effect: bool
    ) -> None:
        """Effects that are not `selected` count as unknown with `every_effect`, and else as absent."""
        self.basis, n = fit.basis, rows.columns.shape[1]
        self.fixed = self.basis.to_coefficients.T @ rows.columns[self.basis.kept] * fixed
        self.estimated, self.unknown = ([np.zeros((k, n)) for k in self.basis.covariances.widths] for _ in range(2))
        self.codes: list[Ints] = [np.zeros(n, dtype=np.intp) for _ in self.estimated]
        for place, columns in rows.effects.items():
            block, grouping = self.basis.covariances.blocks[place], fit.design.terms[place].grouping
            codes = rows.codes.get(grouping.name, np.full(n, grouping.size))
            wanted = np.reshape(selected.get(place, False), (-1, 1))
            is_estimated, columns = wanted & (codes < grouping.size), columns * (wanted | every_effect)
            self.estimated[block.factor][block.rows] = self.basis.whitenings[place].T @ (columns * is_estimated)
            self.unknown[block.factor][block.rows] = self.basis.whitenings[place].T @ (columns * ~is_estimated)
            self.codes[block.factor] = np.minimum(codes, grouping.size - 1)

    def estimation_variance(self, solution: Any, coefficient_root: Floats) -> Floats:
        """(n,), in the solution's units: from the coefficients and from the estimated effects."""
        basis, cholesky = self.basis, solution.cholesky
        used = [factor for factor, columns in enumerate(self.estimated) if columns.any()]
        adjusted, variance = self.fixed.copy(), np.zeros(self.fixed.shape[1])
        for factor in used:
            columns, codes = self.estimated[factor], self.codes[factor]
            shrinkage = np.take(-solution.fixed_shrinkage[0], basis.pattern.slots[factor], axis=1)
            kernels.add_effects(codes, columns, shrinkage, adjusted)
            blocks = cholesky.selected_inverse[0, basis.effects.cells[factor].places]
            variance += np.einsum("ijn,in,jn->n", blocks[..., codes], columns, columns)
        for pair in itertools.combinations(used, 2):
            variance += 2 * self._covariance(
                cholesky, *sorted(pair, key=lambda factor: basis.pattern.slots[factor].size)
            )
        return variance + np.sum((coefficient_root.T @ adjusted) ** 2, axis=0)

    def _covariance(self, cholesky: Any, small: int, large: int) -> Floats:
        """Between two factors' effects. New combinations of levels need columns of the whole inverse."""
        pattern, total = self.basis.pattern, np.zeros(self.fixed.shape[1])
        levels, places = np.unique(self.codes[small], return_inverse=True)
        width, step = len(self.estimated[small]), max(_NUMBERS_PER_SOLVE // (pattern.q * len(self.estimated[small])), 1)
        for start in range(0, len(levels), step):
            slots = pattern.slots[small][:, levels[start : start + step]]
            units = np.zeros((1, slots.size, pattern.q))
            units[0, np.arange(slots.size), slots.ravel()] = 1
            inverse = cholesky.solve(units)[0].reshape(width, -1, pattern.q)
            rows = np.flatnonzero(places // step == start // step)
            entries = inverse[:, places[rows] - start, pattern.slots[large][:, self.codes[large][rows]]]
            total[rows] = np.einsum(
                "ijn,in,jn->n", entries, self.estimated[small][:, rows], self.estimated[large][:, rows]
            )
        return total

    def unknown_variance(self, params: Floats) -> Floats:
        """(n,), relative as the parameters are: from effects that are not estimated, such as a new group's."""
        pairs = zip(self.basis.covariances.matrices(params), self.unknown, strict=True)
        return sum((np.sum(matrix[0] @ z * z, axis=0) for matrix, z in pairs), np.zeros(self.fixed.shape[1]))
