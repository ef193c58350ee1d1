"""The origin of a predictor with no intercept, such as an ordinal model's scale, which is the unit of all else."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design.columns import Layout
from lmerpy.design.values import Value

_FAR = 10  # in SDs of the rows. Out there, a modest effect is a factor that no search can follow
_ROUNDING = 1e-24  # columns that leave less of a constant add up to one, and are refused
CENTRING_NOTE = "with its terms measured from their means, since zero is far from the data"


@dataclass(frozen=True, eq=False)
class Centred(Layout):
    """Columns less their means in the fitted rows."""

    means: Mapping[str, float]  # by name, so that they outlast the removal of a term

    def build(self, values: Mapping[str, Value], rows: int) -> Floats:
        return super().build(values, rows) - np.array([self.means[name] for name in self.names])[:, None]

    def recentred(self, values: Mapping[str, Value], rows: int) -> Layout:
        return _centred(self, super().build(values, rows))


def _centred(layout: Layout, columns: Floats) -> Centred:
    means = dict(zip(layout.names, columns.mean(axis=1).tolist(), strict=True))
    return Centred(layout.terms, layout.coded, layout.names, means)


def without_intercept(layout: Layout, values: Mapping[str, Value], rows: int) -> Layout:
    """Its columns keep their zero, as in R, unless that is far from the data, as the year 0 is."""
    layout = Layout(replace(layout.terms, intercept=False), layout.coded[1:], layout.names[1:])
    columns = layout.build(values, rows)
    return _centred(layout, columns) if _is_zero_far(columns) else layout


def _is_zero_far(columns: Floats) -> bool:
    """By Mahalanobis's distance D. The columns leave 1 / (1 + D^2) of a constant unexplained."""
    if not columns.any(axis=0).all():  # some row is at zero, however rare its kind
        return False
    columns = columns[columns.any(axis=1)]  # without those of empty cells
    X = columns.T / np.linalg.norm(columns, axis=1)
    residuals = 1 - X @ np.linalg.lstsq(X, np.ones(len(X)))[0]
    return bool(_ROUNDING < np.mean(residuals**2) < 1 / (1 + _FAR**2))
