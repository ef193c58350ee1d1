"""How often each category of an ordinal response occurs, beside what the model expects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmerpy.arrays import Floats, Ints, Seed
from lmerpy.bayes.intervals import tails
from lmerpy.errors import probability, whole_number
from lmerpy.models.generics import generic
from lmerpy.models.ordinal import OrdinalFit
from lmerpy.models.predictions import Simulator, generator
from lmerpy.plots.canvas import BLUE, LIGHT, MOST_PANELS, Panels, key
from lmerpy.plots.variables import combinations, response_name

_MOST_LABELS = 12


def _shares(fit: OrdinalFit, y: Floats, cells: Ints) -> Floats:
    """(cells, J): of each category, within each cell."""
    count = len(fit.categories)
    places = cells * count + fit.thresholds.codes(y)
    totals = np.bincount(places, fit.prior_weights, (cells.max() + 1) * count).reshape(-1, count)
    return totals / totals.sum(axis=1, keepdims=True)


@generic
def plot_categories(
    fit: OrdinalFit,
    by: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    nsim: int = 200,
    seed: Seed = 0,
    ax: Any = None,
) -> Any:
    """Bars for the share of each category in the data, and points for its share in responses simulated from the fit.

    by: columns, with a panel for each combination of their values.
    level: the share of the `nsim` simulations that the vertical lines cover. Each simulation has new groups. There are
        no lines if weights count rows.

    Bars that miss their lines in a pattern show how the odds are not proportional; see `nominal_test`.

    >>> fit = clmm("rating ~ temp + (1 | judge)", load_dataset("wine"))
    >>> [panel.get_title() for panel in plot_categories(fit, "temp").axes]
    ['temp = cold', 'temp = warm']
    """
    probs = tails(probability("level", level))
    cells, titles = combinations(fit.design, by, MOST_PANELS, "panels")
    simulator = Simulator.of_fitted_rows(fit)
    rng = generator(seed)
    simulated = np.array([_shares(fit, simulator(1, rng)[0], cells) for _ in range(whole_number("nsim", nsim))])
    observed = _shares(fit, fit.y, cells)
    expected = simulated.mean(axis=0)
    lower, upper = np.quantile(simulated, probs, axis=0)

    places = np.arange(len(fit.categories))
    point = {"marker": "o", "markersize": 5 if len(places) <= _MOST_LABELS else 2, "color": BLUE, "linestyle": "none"}
    panels = Panels(ax, len(titles), sharey=True)
    for cell, axes in enumerate(panels.axes):
        axes.bar(places, observed[cell], color=LIGHT)
        if np.all(fit.prior_weights == 1):
            axes.vlines(places, lower[cell], upper[cell], color=BLUE, linewidth=1.2)
        axes.plot(places, expected[cell], **point)
        panels.title(axes, titles[cell])
    panels.name_columns(fit.thresholds.labels, _MOST_LABELS)
    panels.label(response_name(fit), "Share of responses")
    panels.legend([("Observed", key(color=LIGHT, linewidth=8)), ("Model", key(**point))])
    return panels.figure
