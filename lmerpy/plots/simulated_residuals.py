"""DHARMa's figure of simulated residuals."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from lmerpy.inference.simulated_residuals import SimulatedResiduals, testDispersion, testUniformity
from lmerpy.models.generics import specialises
from lmerpy.plots import marks
from lmerpy.plots.canvas import GREY, LIGHT, RED, Panels, label_axes
from lmerpy.plots.residuals import plot

_QUARTILES = (0.25, 0.5, 0.75)
_ROWS_IN_A_BIN = 50
_MOST_BINS = 10


def _against_uniform(ax: Any, residuals: SimulatedResiduals) -> None:
    rows = residuals.uniform.shape[1]
    ranks = marks.with_tails(rows)
    ordered = np.sort(residuals.uniform, axis=1)[:, ranks]
    expected = (ranks + 0.5) / rows
    ax.fill_between(expected, *np.quantile(ordered[1:], [0.025, 0.975], axis=0), color=LIGHT, alpha=0.45, linewidth=0)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
    marks.points(ax, expected, ordered[0], alpha=0.75)
    tests = [f"Uniformity: p = {testUniformity(residuals).p_value:.3f}"]
    family = residuals.fit.family
    if not (family.is_ordinal or family.circular):
        tests.append(f"Dispersion: p = {testDispersion(residuals).p_value:.3f}")
    ax.text(0.03, 0.97, "\n".join(tests), transform=ax.transAxes, va="top", fontsize="small")
    label_axes(ax, "Uniform quantile", "Scaled residual")


def _against_predictions(ax: Any, residuals: SimulatedResiduals) -> None:
    observed = residuals.uniform[0]
    ranks = (rankdata(residuals.predicted) - 0.5) / len(observed)
    marks.cloud(ax, ranks, observed)
    bins = np.floor(ranks * np.clip(len(ranks) // _ROWS_IN_A_BIN, 2, _MOST_BINS))
    members = [bins == place for place in np.unique(bins)]
    centres = [ranks[rows].mean() for rows in members]
    for quartile in _QUARTILES:
        marks.reference_line(ax, y=quartile)
        ax.plot(centres, [np.quantile(observed[rows], quartile) for rows in members], "o-", color=RED, markersize=3)
    label_axes(ax, "Rank of the prediction", "Scaled residual")


@specialises(plot)
def _simulated_residuals(residuals: SimulatedResiduals, *, ax: Any = None) -> Any:
    """The residuals against uniform quantiles, with a band that holds 95% of simulations; and against the predictions.

    If the model is right, the points follow the diagonal, and the red quartiles follow the grey lines.
    """
    panels = Panels(ax, 2, (3.5, 3.2))
    _against_uniform(panels.axes[0], residuals)
    _against_predictions(panels.axes[1], residuals)
    return panels.figure
