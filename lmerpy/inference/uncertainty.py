"""The variance of a linear predictor about its true value, from the mixed-model equations (Henderson 1975)."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.replay import Matrices
from lmerpy.models.fit import LikelihoodFit
from lmerpy.numerics import kernels
from lmerpy.numerics.solver import Solver


class PredictionRows:
    """Rows in the conditioned basis, with their random effects split into estimated and unknown ones."""

    def __init__(
        self,
        fit: LikelihoodFit,
        rows: Matrices,
        selected: Mapping[int, Bools],
        fixed: bool,
        every_effect: bool,
        slopes: Floats,
    ) -> None:
        """Effects that are not `selected` count as unknown with `every_effect`, and else as absent.

        slopes: (K + m, n), of what is predicted, in the linear predictors and then in any scalars.
        """
        n = rows.columns.shape[1]
        self.basis = fit.basis
        self.fixed = self.basis.to_coefficients.T @ (rows.columns[self.basis.kept] * slopes[self.basis.predictors])
        if not fixed:
            self.fixed[:] = 0
        by_scalars = slopes[len(fit.design.predictors) :]
        self.has_scalars = bool(by_scalars.any())
        if self.has_scalars:
            self.fixed = np.vstack([self.fixed, by_scalars])
        widths = self.basis.covariances.widths
        self.estimated = [np.zeros((k, n)) for k in widths]
        self.unknown = [np.zeros((k, n)) for k in widths]
        self.codes: list[Ints] = [np.zeros(n, dtype=np.intp) for _ in widths]
        for place, plain in rows.effects.items():
            columns = plain * slopes[fit.design.terms[place].predictors]
            block = self.basis.covariances.blocks[place]
            whitening = self.basis.whitenings[place]
            grouping = fit.design.terms[place].grouping
            codes = rows.codes.get(grouping.name, np.full(n, grouping.size))
            is_selected = np.reshape(selected.get(place, False), (-1, 1))
            is_estimated = is_selected & (codes < grouping.size)
            is_unknown = (is_selected | every_effect) & ~is_estimated
            self.estimated[block.factor][block.rows] = whitening.T @ np.where(is_estimated, columns, 0)
            self.unknown[block.factor][block.rows] = whitening.T @ np.where(is_unknown, columns, 0)
            self.codes[block.factor] = np.minimum(codes, grouping.size - 1)

    def root(self, solution: Any) -> Floats:
        """A root of the covariance of the parameters that `fixed` multiplies."""
        return solution.joint_root[0] if self.has_scalars else solution.coefficient_root[0]

    def shrinkage(self, solution: Any) -> Floats:
        """(those parameters, q): how the modes fall as each of them rises."""
        return solution.absorbed[0][0] if self.has_scalars else solution.fixed_shrinkage[0]

    def estimation_variance(self, solution: Any, coefficient_root: Floats) -> Floats:
        """(n,), in the solution's units: from the coefficients and from the estimated effects."""
        slots = self.basis.pattern.slots
        cholesky = solution.cholesky
        used = [factor for factor, columns in enumerate(self.estimated) if columns.any()]
        adjusted = self.fixed.copy()
        variance = np.zeros(self.fixed.shape[1])
        for factor in used:
            columns = self.estimated[factor]
            codes = self.codes[factor]
            shrinkage = np.take(-self.shrinkage(solution), slots[factor], axis=1)
            kernels.add_effects(codes, columns, shrinkage, adjusted)
            blocks = cholesky.group_variances(factor)[0]
            variance += np.einsum("ijn,in,jn->n", blocks[..., codes], columns, columns)
        by_size = sorted(used, key=lambda factor: slots[factor].size)
        for small, large in itertools.combinations(by_size, 2):
            variance += 2 * self._covariance(cholesky, small, large)
        return variance + np.sum((coefficient_root.T @ adjusted) ** 2, axis=0)

    def _covariance(self, cholesky: Solver, small: int, large: int) -> Floats:
        """(n,): between two factors' effects."""
        slots = self.basis.pattern.slots
        of_small = slots[small][:, self.codes[small]]
        of_large = slots[large][:, self.codes[large]]
        first, second = np.broadcast_arrays(of_small[:, None], of_large)
        entries = cholesky.covariances(first.flatten(), second.flatten()).reshape(first.shape)
        return np.einsum("ijn,in,jn->n", entries, self.estimated[small], self.estimated[large])

    def unknown_variance(self, params: Floats) -> Floats:
        """(n,), relative as the parameters are: from effects that are not estimated, such as a new group's."""
        variance = np.zeros(self.fixed.shape[1])
        for covariance, Z in zip(self.basis.covariances.matrices(params), self.unknown, strict=True):
            variance += np.sum(covariance[0] @ Z * Z, axis=0)
        return variance
