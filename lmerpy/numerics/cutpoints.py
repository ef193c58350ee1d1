"""The gaps between an ordinal model's thresholds as further columns U beside X, which are never formed.

A row depends on the gaps only through the two bounds of its category, which are its last two inputs. So all products
with those columns are sums by category.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.families.thresholds import CategoryThresholds
from lmerpy.numerics.charts import Chart
from lmerpy.numerics.conditioning import Basis
from lmerpy.numerics.z_matrix import packed

_VAST_VARIANCE = 1e4  # in the conditioned basis, where only a direction with no information left has it
_BEND = 0.1  # the gap below which its coordinate acts as a square root
_NEGLIGIBLE = 1e-6  # of the resolution


@dataclass(frozen=True, eq=False)
class Gaps:
    """A region for gaps, which the data resolve to about `resolution`. A gap is sqrt(u^2 + bend^2) - bend.

    Near zero that is a square, so the gap of an empty category closes at an ordinary point. Far out it is a line, so a
    gap can follow the coefficients to infinity, as it must beside an empty outer category.
    """

    size: int
    resolution: float

    def chart(self, params: Floats, gradient: Floats) -> Chart:
        u = np.sqrt(params * (params + 2 * _BEND))
        scale = u + np.sqrt(2 * _BEND * self.resolution)
        radius = params + _BEND

        def move(step: Floats, snap: bool) -> Floats:
            square = (u + scale * step) ** 2
            moved = square / (np.sqrt(square + _BEND**2) + _BEND)
            if snap:
                moved[moved <= _NEGLIGIBLE * self.resolution] = 0
            return moved

        slope = scale * u / radius
        curvature = gradient * (scale * _BEND) ** 2 / radius**3
        identity = np.eye(self.size)
        return Chart(slope[..., None] * identity, curvature[..., None] * identity, move)

    def inward(self, params: Floats) -> Floats:
        return (params + self.resolution)[..., None] * np.eye(self.size)


def with_gaps(
    of_X: tuple[Floats, Floats], basis: Basis, thresholds: CategoryThresholds, codes: Ints, W: Sequence[Floats]
) -> tuple[Floats, Floats]:
    """Z'W[X U] (B, p + m, q) and [X U]'W[X U], from the same of X alone. W is packed over all inputs."""
    ZtWX, XtWX = of_X
    lower = len(basis.units)
    upper = lower + 1
    across = [np.array([W[packed(k, lower)], W[packed(k, upper)]]) for k in range(lower)]

    ZtWU = np.empty((len(XtWX), thresholds.size, basis.pattern.q))
    for factor, slots in zip(basis.Z.factors, basis.pattern.slots, strict=True):
        for predictor, run in factor.runs:
            for column, places in zip(factor.columns[run], slots[run], strict=True):
                ZtWU[..., places] = thresholds.sums(codes, column * across[predictor], factor.codes, factor.levels)
    UtWX = np.empty((len(XtWX), thresholds.size, basis.p))
    for place, predictor in enumerate(basis.predictors):
        UtWX[..., place] = thresholds.sums(codes, basis.X[place] * across[predictor])[..., 0]
    UtWU = thresholds.gram(codes, [W[packed(lower, lower)], W[packed(lower, upper)], W[packed(upper, upper)]])
    return np.hstack([ZtWX, ZtWU]), np.block([[XtWX, UtWX.mT], [UtWX, UtWU]])


def vast_errors(information: Floats) -> Bools:
    """(B, p + m): which coefficients and gaps have no finite estimate, given their joint `information`."""
    values, axes = np.linalg.eigh(np.nan_to_num(information))
    return np.matvec(axes**2, 1 / np.maximum(np.abs(values), 1e-16)) > _VAST_VARIANCE
