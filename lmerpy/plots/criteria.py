"""The diagnostic figure of PSIS-LOO (Gabry et al. 2019, J. R. Stat. Soc. A 182, 389-402)."""

from typing import Any

import numpy as np

from lmerpy import views
from lmerpy.bayes.criteria import Criterion
from lmerpy.design.values import label
from lmerpy.errors import ArgumentError
from lmerpy.models.generics import specialises
from lmerpy.plots import marks
from lmerpy.plots.canvas import BLUE, GREY, PLAIN, RED, Panels, key, wrapped
from lmerpy.plots.residuals import plot

_MOST_NAMED = 8


@views.plot.register(Criterion)
@specialises(plot)
def plot_pareto_k(criterion: Criterion, *, ax: Any = None) -> Any:
    if criterion.kind != "loo":
        raise ArgumentError(f"The figure shows Pareto k, which {criterion.kind}() does not give. Plot loo(fit).")
    k = criterion.pareto_k.to_numpy()
    bound = criterion.largest_good_k
    is_high = ~(k <= bound)
    is_refitted = criterion.refitted.to_numpy()
    top = 1.15 * np.max(k[np.isfinite(k)], initial=1)
    heights = np.where(np.isfinite(k), k, top)
    rows = np.arange(1, len(k) + 1)

    panels = Panels(ax, size=(5.5, 3.2))
    axes = panels.axes[0]
    is_plain = ~is_high & ~is_refitted
    marks.points(axes, rows[is_plain], k[is_plain])
    entries = [("Good", key(color=BLUE, marker="o", markersize=4, linestyle="none"))]
    kinds: dict[str, tuple[Any, dict[str, Any]]] = {
        "Too high": (is_high & ~is_refitted & np.isfinite(k), {"marker": "s"}),
        "Infinite": (~np.isfinite(k) & ~is_refitted, {"marker": "^"}),
        "Refitted": (is_refitted, {"marker": "o", "markerfacecolor": "white"}),
    }
    for name, (chosen, marker) in kinds.items():
        if chosen.any():
            style = {"color": RED, "markersize": 5, "linestyle": "none", **marker}
            axes.plot(rows[chosen], heights[chosen], rasterized=chosen.sum() > marks.MOST_VECTOR_MARKS, **style)
            entries.append((name, key(**style)))
    axes.axhline(bound, color=GREY, linestyle="--", linewidth=1)
    axes.axhline(1, color=GREY, linewidth=1)
    highest = np.argsort(-heights, kind="stable")[:_MOST_NAMED]
    for row in highest[is_high[highest]]:
        name = wrapped(label(criterion.pointwise.index[row]), 20)
        axes.annotate(
            name, (rows[row], heights[row]), (5, 0), textcoords="offset points", va="center", fontsize="small", **PLAIN
        )
    panels.label("Row, in the order of the data", "Pareto k")
    panels.legend([*entries, (f"k = {bound:.2g}", key(color=GREY, linestyle="--", linewidth=1))])
    return panels.figure
