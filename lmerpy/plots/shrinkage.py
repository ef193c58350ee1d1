"""The figure of how a mixed model pulls each group's own estimates towards the population's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design.design import Grouping
from lmerpy.design.replay import fitted_matrices
from lmerpy.errors import ArgumentError, DataError, listing
from lmerpy.inference.lm_list import LmList
from lmerpy.inference.specs import name_list
from lmerpy.models.accessors import fixef, weights
from lmerpy.models.effects import coef, ranef
from lmerpy.models.fit import Fit
from lmerpy.models.generics import generic
from lmerpy.models.predictions import residuals
from lmerpy.plots import marks
from lmerpy.plots.canvas import BLUE, GREY, RED, Panels, key
from lmerpy.plots.variables import grouping_named

_MOST_ARROWS = 300
_DEPENDENT = 1e-10  # an eigenvalue of a group's cross-products, relative to the largest


def _unpooled_steps(fit: Any, grouping: Grouping) -> Floats:
    """(levels, k): how far least squares within each group would move its effects. NaN where it cannot tell."""
    design = fit.design
    rows = fitted_matrices(design, []).complete
    z = np.vstack([term.columns for term in design.terms if term.grouping is grouping])
    whitener = np.linalg.pinv(np.linalg.qr(z.T, mode="r")).T  # so that units and origins do not decide the rank
    z = whitener @ z
    root = np.sqrt(weights(fit).dropna().to_numpy())
    columns = np.vstack([z, residuals(fit, "response").to_numpy()[rows]]) * root
    sums = np.transpose([[np.bincount(grouping.codes, one * other) for one in columns] for other in columns[:-1]])
    gram = sums[:, :-1]
    moments = sums[:, -1]
    is_full = np.linalg.matrix_rank(gram, hermitian=True, rtol=_DEPENDENT) == len(z)
    steps = np.full(moments.shape, np.nan)
    steps[is_full] = np.linalg.solve(gram[is_full], moments[is_full, :, None])[..., 0]
    return steps @ whitener


@generic
def plot_shrinkage(
    fit: Fit,
    separate: LmList | None = None,
    *,
    group: str | None = None,
    effects: str | Sequence[str] | None = None,
    ax: Any = None,
) -> Any:
    """Arrows from each group's own least-squares coefficients to those of a linear mixed model.

    separate: an `lmList` fit. By default each group's varying coefficients are refitted to its rows alone, with
        the rest of the model held still. That is `lmList`'s answer when all coefficients vary.
    group, effects: the grouping, and one or two of its effects; by default the formula's first.

    >>> from lmerpy import lmer, load_dataset, plot_shrinkage
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> plot_shrinkage(fit).axes[0].get_ylabel()
    'Days'
    """
    if isinstance(fit, LmList) or not fit.family.is_linear:
        raise ArgumentError("plot_shrinkage() needs a fit by lmer() or stan_lmer(). For others, see dotplot().")
    grouping = grouping_named(fit.design, group)
    varying = list(ranef(fit)[grouping.name].columns)  # type: ignore[arg-type]
    names = name_list("effects", effects) or varying[:2]
    if len(names) > 2 or not set(names) <= set(varying):
        raise ArgumentError(f"effects must be one or two of {listing(varying, 12)}, not {effects!r}.")
    mixed = coef(fit)[grouping.name][names]
    if separate is None:
        alone = mixed + _unpooled_steps(fit, grouping)[:, [varying.index(name) for name in names]]
    elif isinstance(separate, LmList):
        alone = coef(separate).reindex(index=mixed.index, columns=names)
    else:
        raise ArgumentError(f"separate must be a fit by lmList(), not {separate!r:.40}. Name a grouping with group=.")
    known = np.flatnonzero(alone.notna().all(axis=1))
    if not len(known):
        raise DataError(f"No level of {grouping.name} has estimates of its own for {listing(names)}. Use dotplot().")
    shown = known[marks.evenly(len(known), _MOST_ARROWS)]
    start = alone.to_numpy()[shown]
    end = mixed.to_numpy()[shown]
    centre = fixef(fit).reindex(names, fill_value=0.0).to_numpy()  # type: ignore[arg-type]

    panels = Panels(ax, size=(5, 4 if len(names) == 2 else 2.6))
    panels.label(*names)
    if len(names) == 1:
        start = np.insert(start, 1, 1, axis=1)
        end = np.insert(end, 1, 0, axis=1)
        centre = np.append(centre, 0)
        panels.axes[0].set_yticks([0, 1], ["Mixed", "Separate"])
    note = f"{len(shown):,} of {grouping.size:,} levels of {grouping.name}" if len(shown) < grouping.size else None
    panels.legend(_arrows(panels.axes[0], start, end, centre), note)
    return panels.figure


def _arrows(ax: Any, start: Floats, end: Floats, centre: Floats) -> list[tuple[str, Any]]:
    size = 5 if len(start) <= 50 else 3
    styles: dict[str, dict[str, Any]] = {
        "Separate fit": {"marker": "o", "color": RED, "markerfacecolor": "white", "markersize": size},
        "Mixed model": {"marker": "o", "color": BLUE, "markersize": size},
        "Population": {"marker": "P", "color": "black", "markeredgecolor": "white", "markersize": 11},
    }
    for where, style in zip((start, end, centre[None]), styles.values(), strict=True):
        ax.plot(*where.T, linestyle="none", **style)
    arrow = {"angles": "xy", "scale_units": "xy", "scale": 1, "headwidth": 5, "headlength": 8, "headaxislength": 7}
    ax.quiver(*start.T, *(end - start).T, color=GREY, width=0.0006 * size, zorder=1.5, **arrow)
    return [(text, key(linestyle="none", **style)) for text, style in styles.items()]
