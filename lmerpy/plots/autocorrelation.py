"""Figures for the results of `ACF` and `Variogram`."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from lmerpy import views
from lmerpy.errors import probability
from lmerpy.inference.autocorrelation import Autocorrelations, Semivariances
from lmerpy.models.generics import specialises
from lmerpy.plots import marks
from lmerpy.plots.canvas import BLUE, LIGHT, Panels
from lmerpy.plots.residuals import plot


@specialises(plot)
@views.plot.register(Autocorrelations)
def _autocorrelations(result: Autocorrelations, *, alpha: float = 0.05, ax: Any = None) -> Any:
    table = result.table[1:]
    bounds = ndtri(1 - probability("alpha", alpha) / 2) / np.sqrt(table["n.pairs"])
    panels = Panels(ax)
    axes = panels.axes[0]
    axes.bar(table["lag"], 2 * bounds, width=1, bottom=-bounds, color=LIGHT, alpha=0.45, linewidth=0)
    axes.vlines(table["lag"], 0, table["ACF"], color=BLUE)
    marks.points(axes, table["lag"].to_numpy(), table["ACF"].to_numpy())
    marks.reference_line(axes, y=0)
    axes.use_sticky_edges = False
    axes.locator_params(axis="x", integer=True)
    panels.label("Lag", f"Autocorrelation of {result.resType} residuals")
    return panels.figure


@specialises(plot)
@views.plot.register(Semivariances)
def _semivariances(result: Semivariances, *, ax: Any = None) -> Any:
    table = result.table
    panels = Panels(ax)
    axes = panels.axes[0]
    marks.points(axes, table["dist"].to_numpy(), table["variog"].to_numpy())
    if result.resType != "response":
        marks.reference_line(axes, y=1)
    axes.set_ylim(bottom=0)
    panels.label("Distance", f"Semivariance of {result.resType} residuals")
    return panels.figure
