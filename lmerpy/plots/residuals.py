"""Residuals against predictions, and normal Q-Q plots. `plot` and `qqmath` are defined here, and extended elsewhere."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri

from lmerpy.arrays import Floats, Seed, places_by_code
from lmerpy.design.replay import fitted_matrices
from lmerpy.design.values import Factor
from lmerpy.errors import ArgumentError, choose
from lmerpy.inference.residual_checks import quantile_residuals
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.linear import LinearFit
from lmerpy.models.predictions import fitted_mean, linear_predictors, residuals
from lmerpy.plots import marks
from lmerpy.plots.canvas import BLUE, GREY, LIGHT, RED, Panels, label_axes
from lmerpy.plots.variables import column

_SIMULATED_VALUES = 20_000_000
_MOST_BOXES = 40


class _Residuals:
    """The residuals of one `kind`, and the predictions that they are drawn against, each with its axis's label."""

    def __init__(self, fit: LikelihoodFit, kind: str | None, seed: Seed) -> None:
        has_curve = fit.design.formula.curve is not None
        default = "pearson" if isinstance(fit, LinearFit) or has_curve else "quantile"
        if fit.design.series is not None:
            default = "normalized"
        kind = choose("type", kind or default, ["pearson", "normalized", "quantile", "response", "deviance", "working"])
        rows = fitted_matrices(fit.design, [])
        if kind == "quantile":
            # They are uniform for any number of simulations, so large data can do with fewer.
            nsim = int(np.clip(_SIMULATED_VALUES // fit.design.n, 20, 250))
            values = quantile_residuals(fit, nsim, seed, normal=True)
            # These hold the group effects, so against the fitted values they would rise even if the model is right.
            eta = linear_predictors(fit, rows, {})
            self.predicted = fit.mean(eta) if has_curve else eta[0]
            self.predicted_name = "Mean of a typical group" if has_curve else "Fixed part of the linear predictor"
        else:
            values = residuals(fit, kind, scaled=kind == "pearson")
            self.predicted = fitted_mean(fit)
            self.predicted_name = "Fitted value"
        self.kind = kind
        self.values = values.to_numpy()[rows.complete]
        self.name = f"{'Scaled Pearson' if kind == 'pearson' and fit.has_sigma else kind.capitalize()} residual"


def _scatter(ax: Any, x: Floats, y: Floats) -> None:
    known = np.isfinite(x) & np.isfinite(y)
    x = x[known].astype(float)
    y = y[known]
    marks.cloud(ax, x, y)
    bins = int(np.clip(len(x) // 25, 3, 20))
    ax.plot(*marks.binned(x, y, np.ones(len(x)), bins)[:2], color=RED, linewidth=1.5)


def _boxes(panels: Panels, factor: Factor, y: Floats) -> None:
    ax = panels.axes[0]
    y = y[factor.codes >= 0]
    factor = factor[np.flatnonzero(factor.codes >= 0)].without_unused_levels()
    if len(factor.levels) > _MOST_BOXES:
        marks.cloud(ax, factor.codes.astype(float), y)
    else:
        ax.boxplot(
            [y[rows] for rows in places_by_code(factor.codes)],
            positions=range(len(factor.levels)),
            medianprops={"color": RED},
            flierprops={"markersize": 3, "markeredgecolor": BLUE, "rasterized": len(y) > 100_000},
        )
    panels.name_columns(factor.labels, 25)


def _quantiles(ax: Any, shown: _Residuals) -> None:
    ordered = np.sort(shown.values[np.isfinite(shown.values)])
    count = len(ordered)
    ranks = marks.with_tails(count)
    scores = marks.normal_scores(count)[ranks]
    # Quantile residuals should be standard normal. Others get R's line, through the quartiles.
    if shown.kind == "quantile":
        centre = 0.0
        spread = 1.0
    else:
        first, third = np.quantile(ordered, [0.25, 0.75])
        centre = (first + third) / 2
        spread = (third - first) / (2 * ndtri(0.75))
    band = centre + spread * ndtri(betaincinv(ranks + 1, count - ranks, [[0.025], [0.975]]))
    ax.fill_between(scores, *band, color=LIGHT, alpha=0.45, linewidth=0)
    ax.plot(scores[[0, -1]], centre + spread * scores[[0, -1]], color=GREY, linewidth=0.8)
    marks.points(ax, scores, ordered[ranks], alpha=0.75)
    label_axes(ax, "Standard normal quantile", shown.name)


@generic
def plot(fit: LikelihoodFit, x: str | None = None, *, type: str | None = None, seed: Seed = 0, ax: Any = None) -> Any:
    """Draw the usual figure for a fit or a result, and return it as a matplotlib figure.

    For a likelihood fit that is its residuals against the fitted values, or against the column `x`, with their
    means in bins. `type` is one of `residuals`, or "quantile"; the default is "pearson" for a linear model and
    "quantile" for others. It also takes a Bayesian fit, and the results of `ranef`, `lmList`, `profile`,
    `bootMer`, `emmeans`, `emtrends`, their contrasts, and `power`.

    >>> from lmerpy import lmer, load_dataset, plot
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> plot(fit, "Days").axes[0].get_xlabel()
    'Days'
    """
    if not isinstance(x, str | None):
        raise ArgumentError(f"x must name a column of the data, not be a {x.__class__.__name__}.")
    against = None if x is None else column(fit.design, x)
    if against is not None and pd.isna(against.levels[:1] if isinstance(against, Factor) else against).all():
        raise ArgumentError(f"{x!r} is missing in every row of the fit. Choose another column.")
    shown = _Residuals(fit, type, seed)
    panels = Panels(ax)
    if isinstance(against, Factor):
        _boxes(panels, against, shown.values)
    else:
        _scatter(panels.axes[0], shown.predicted if against is None else against, shown.values)
    marks.reference_line(panels.axes[0], y=0)
    panels.label(x or shown.predicted_name, shown.name)
    return panels.figure


@generic
def qqmath(fit: LikelihoodFit, *, type: str | None = None, seed: Seed = 0, ax: Any = None) -> Any:
    """A normal Q-Q plot of a fit's residuals (see `plot`), or of the group effects in `ranef(fit)`.

    The band holds each of that many independent normal values with probability 0.95.

    >>> from lmerpy import glmer, load_dataset, qqmath
    >>> fit = glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", load_dataset("cbpp"), "binomial")
    >>> qqmath(fit).axes[0].get_ylabel()
    'Quantile residual'
    """
    shown = _Residuals(fit, type, seed)
    panels = Panels(ax, size=(3.8, 3.5))
    _quantiles(panels.axes[0], shown)
    return panels.figure


@generic
def plot_diagnostics(fit: LikelihoodFit, *, type: str | None = None, seed: Seed = 0, ax: Any = None) -> Any:
    """Three views of the residuals (see `plot`): for a trend, for a changing spread, and for their distribution.

    >>> from lmerpy import lmer, load_dataset, plot_diagnostics
    >>> len(plot_diagnostics(lmer("Yield ~ (1 | Batch)", load_dataset("Dyestuff"))).axes)
    3
    """
    shown = _Residuals(fit, type, seed)
    panels = Panels(ax, 3, (3.0, 2.7))
    trend, spread, distribution = panels.axes
    _scatter(trend, shown.predicted, shown.values)
    marks.reference_line(trend, y=0)
    label_axes(trend, shown.predicted_name, shown.name)
    _scatter(spread, shown.predicted, np.sqrt(np.abs(shown.values)))
    label_axes(spread, shown.predicted_name, "Root of the absolute residual")
    _quantiles(distribution, shown)
    return panels.figure
