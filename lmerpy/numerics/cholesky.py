"""The exact solver: after the layer, the core is factorised too, as a dense or a sparse matrix."""

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.numerics.cores import DenseCore, SparseCore
from lmerpy.numerics.elimination import LayerElimination

_NUMBERS_PER_SOLVE = 4_000_000


class Cholesky(LayerElimination):
    """A `Solver`; that class describes its methods."""

    def _prepare_core(self) -> None:
        pattern = self.pattern
        schur = np.repeat(self.ZtZ[:, : pattern.core_size], self.batch // len(self.ZtZ), axis=0)
        self.coupling.eliminate(self.layer_inverse, schur)
        core_class = SparseCore if pattern.plan else DenseCore
        self.core = core_class(pattern, schur, self.Lambdas)

    @property
    def _core_log_determinant(self) -> Floats:
        return self.core.factor.log_determinant

    @property
    def is_definite(self) -> Bools:
        return ~np.isnan(self.log_determinant)

    @property
    def determinant_correction(self) -> Floats:
        return np.zeros(self.batch)

    @property
    def determinant_samples(self) -> Floats:
        return np.zeros(0)

    def _solve_core(self, right: Floats) -> Floats:
        return self.core.solve(right)

    def _invert_core(self, selected: Floats, gradients: list[Floats]) -> Floats:
        self.core.invert(selected, gradients)
        return self.coupling.invert(self.layer_inverse, selected)

    def covariances(self, first: Ints, second: Ints) -> Floats:
        """From whole columns of the inverse, one for each effect in `first`."""
        q = self.pattern.q
        effects, places = np.unique(first, return_inverse=True)
        step = max(_NUMBERS_PER_SOLVE // q, 1)
        out = np.empty(len(first))
        for start in range(0, len(effects), step):
            chosen = effects[start : start + step]
            units = np.zeros((1, len(chosen), q))
            units[0, np.arange(len(chosen)), chosen] = 1
            pairs = np.flatnonzero(places // step == start // step)
            out[pairs] = self.solve(units)[0][0, places[pairs] - start, second[pairs]]
        return out
