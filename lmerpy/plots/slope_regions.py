"""The figure of `johnson_neyman`: a simple slope against its moderator, and where its interval excludes zero."""

from typing import Any

import numpy as np

from lmerpy import views
from lmerpy.inference.johnson_neyman import JohnsonNeyman
from lmerpy.models.generics import specialises
from lmerpy.plots import marks
from lmerpy.plots.canvas import BLUE, GREY, PLAIN, Panels, key
from lmerpy.plots.residuals import plot

_MOST_IN_RUG = 500


@specialises(plot)
@views.plot.register(JohnsonNeyman)
def _johnson_neyman(result: JohnsonNeyman, *, ax: Any = None) -> Any:
    panels = Panels(ax)
    axes = panels.axes[0]
    points = result.curve[0]
    ends = np.concatenate([points[:1], result.bounds.clip(points[0], points[-1]), points[-1:]])
    shown = {}
    for start, end, sign in zip(ends, ends[1:], result.signs, strict=False):
        if end > start:
            x = np.concatenate([[start], points[(points > start) & (points < end)], [end]])
            centre, lower, upper = (np.interp(x, points, values) for values in result.curve[1:])
            style: dict[str, Any] = {"color": BLUE} if sign else {"color": GREY, "linestyle": "--"}
            marks.band(axes, x, lower, upper, style["color"])
            axes.plot(x, centre, linewidth=1.8, **style)
            level = f"{100 * (1 - result.alpha):g}% interval"
            shown[f"{level} {'excludes' if sign else 'includes'} 0"] = key(**style)
    marks.reference_line(axes, y=0)
    across = axes.get_xaxis_transform()
    for place, bound in enumerate(result.bounds[(result.bounds > points[0]) & (result.bounds < points[-1])]):
        axes.axvline(bound, color=GREY, linewidth=0.8, linestyle=":")
        style = {"fontsize": "small", "va": "top", "ha": "left" if place % 2 else "right"}
        axes.text(bound, 0.99, f" {bound:.3g} ", transform=across, **style, **PLAIN)
    distinct = np.unique(result.observed)
    rug = distinct[marks.evenly(len(distinct), _MOST_IN_RUG)]
    axes.vlines(rug, 0, 0.025, transform=across, color=GREY, linewidth=0.6)
    axes.margins(y=0.1)
    panels.label(result.modx, result.effect[0].upper() + result.effect[1:])
    panels.legend(sorted(shown.items(), key=lambda entry: entry[0]))
    return panels.figure
