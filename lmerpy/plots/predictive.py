"""`pp_check`: the data beside replications of them (Gelman, Meng and Stern 1996, Stat. Sinica 6, 733-807)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lmerpy.arrays import Floats, Ints, Seed, places_by_code
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.predictive_summaries import loo_pit
from lmerpy.bayes.predictor import PosteriorPredictor
from lmerpy.errors import ArgumentError, LimitError, choose, flag, listing, whole_number
from lmerpy.models.generics import generic
from lmerpy.plots import replications
from lmerpy.plots.canvas import MOST_PANELS, Panels, key
from lmerpy.plots.replications import BAND, MIDDLE, OBSERVED, OPACITY, REPLICATED
from lmerpy.plots.tails import TailScale
from lmerpy.plots.variables import combinations, response_name

_KINDS = ["dens_overlay", "ecdf_overlay", "bars", "rootogram", "stat", "intervals", "scatter_avg", "loo_pit"]
_SPELLINGS = {"scatter": "scatter_avg", "loo_pit_ecdf": "loo_pit"}
_STATISTICS: dict[str, Callable[[Floats], Any]] = {
    "mean": np.mean,
    "median": np.median,
    "sd": lambda values: np.std(values, ddof=1),
    "min": np.min,
    "max": np.max,
}
_OF_ANGLES: dict[str, Callable[[Floats], Any]] = {
    "mean": lambda angles: np.angle(np.exp(1j * angles).mean()),
    "sd": lambda angles: np.sqrt(-2 * np.log(np.abs(np.exp(1j * angles).mean()))),
}
_USUAL_BARS = 30  # larger counts are by default shown as a density
_TALLEST_PEAK = 3  # of a density, over the usual one; a few narrow replications would flatten the rest
_LARGEST_COUNT = 1000
_USUAL_VALUES = 20_000_000


@generic
def pp_check(
    fit: BayesFit,
    plotfun: str | None = None,
    nreps: int | None = None,
    *,
    by: str | Sequence[str] | None = None,
    redraw: bool = False,
    stat: str | Callable[[Floats], float] | None = None,
    seed: Seed = None,
    ax: Any = None,
) -> Any:
    """Plot the response against data sets that the model generates, and return the matplotlib figure.

    plotfun: "dens_overlay", "ecdf_overlay", "bars" (the default for small counts), "rootogram", "stat", "intervals",
        "scatter_avg" or "loo_pit".
    nreps: the number of data sets: 50 for an overlay, else 1,000; fewer if that makes over 20 million values.
    by: columns whose values get a panel each.
    redraw: give every group new effects, which also checks their population distribution.
    stat: for "stat": "mean" (the default), "median", "sd", "min", "max" or a function of a response vector. The mean
        and SD of angles are circular.

    >>> from lmerpy import load_dataset, pp_check, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> pp_check(fit, "stat", stat="max", seed=1).axes[0].get_xlabel()
    'max of Reaction'
    """
    kind = _kind(fit, plotfun)
    if stat is not None and kind != "stat":
        raise ArgumentError(f"stat= belongs to plotfun='stat', not to {kind!r}. Use that, or leave stat out.")
    codes, titles = combinations(fit.design, by, MOST_PANELS, "panels")
    groups = list(places_by_code(codes))
    if kind == "loo_pit":
        if nreps is not None or flag("redraw", redraw):
            raise ArgumentError("'loo_pit' uses all draws and the fitted groups. Leave out nreps and redraw.")
        return _calibration(loo_pit(fit, seed), groups, _panels(ax, titles, sharex=True))

    statistic = _statistic(fit, "mean" if stat is None else stat)
    usual = min(50 if kind.endswith("overlay") else 1000, len(fit.draws), max(_USUAL_VALUES // fit.design.n, 10))
    predictor = PosteriorPredictor(
        fit, draws=usual if nreps is None else whole_number("nreps", nreps), redraw=redraw, seed=seed
    )
    replicated = predictor.all_responses()
    panels = _panels(ax, titles, sharex=kind != "intervals", sharey=kind != "stat")
    check = _Check(panels, fit.observed, replicated, groups, response_name(fit))
    if kind == "stat":
        check.statistics(*statistic)
    elif kind.endswith("overlay"):
        check.overlays(kind, fit.family.circular)
    elif kind == "bars":
        check.bars()
    elif kind == "rootogram":
        check.rootograms()
    elif kind == "intervals":
        check.intervals()
    else:
        check.scatter()
    return panels.figure


def _kind(fit: BayesFit, plotfun: str | None) -> str:
    largest = fit.observed.max()
    if plotfun is None:
        return "bars" if fit.family.discrete and largest <= _USUAL_BARS else "dens_overlay"
    name = str(plotfun).removeprefix("ppc_")
    kind = choose("plotfun", _SPELLINGS.get(name, name), _KINDS)
    if kind in ("bars", "rootogram") and not fit.family.discrete:
        raise ArgumentError(f"{kind!r} shows counts, not a {fit.family.name} response. Use plotfun='dens_overlay'.")
    if kind in ("bars", "rootogram") and largest > _LARGEST_COUNT:
        raise LimitError(
            f"{kind!r} shows counts up to {_LARGEST_COUNT:,}, not {largest:,.0f}. Use plotfun='ecdf_overlay'."
        )
    if kind in ("intervals", "scatter_avg") and fit.family.circular:
        raise ArgumentError(f"{kind!r} needs responses that lie on a line, not angles. Use plotfun='dens_overlay'.")
    return kind


def _statistic(fit: BayesFit, stat: Any) -> tuple[str, Callable[[Floats], Any]]:
    if callable(stat):
        return getattr(stat, "__name__", "statistic"), partial(_one_number, stat)
    statistics = _STATISTICS | _OF_ANGLES if fit.family.circular else _STATISTICS
    name = choose("stat", stat, list(statistics))
    return name, statistics[name]


def _one_number(stat: Callable[[Floats], Any], responses: Floats) -> float:
    value = np.asarray(stat(responses))
    if value.size != 1 or value.dtype.kind not in "fiub":
        raise ArgumentError(
            f"stat must return one number, but it gave {listing(value.ravel().tolist(), 3)}. "
            "Use a function such as lambda y: (y == 0).mean()."
        )
    return float(value.item())


def _panels(ax: Any, titles: Sequence[str], **layout: Any) -> Panels:
    panels = Panels(ax, len(titles), (2.2, 1.8) if len(titles) > 6 else None, **layout)
    for axes, title in zip(panels.axes, titles, strict=True):
        if title:
            panels.title(axes, title)
    return panels


def _calibration(pit: Floats, groups: Sequence[Ints], panels: Panels) -> Any:
    for axes, rows in zip(panels.axes, groups, strict=True):
        replications.uniformity(axes, pit[rows])
    panels.label("LOO-PIT", "ECDF less the uniform one")
    band = f"{100 * replications.UNIFORM_LEVEL:g}% band if calibrated"
    panels.legend([("Observed", key(color=OBSERVED)), (band, key(color=BAND, linewidth=7))])
    return panels.figure


@dataclass(frozen=True, eq=False)
class _Check:
    """Each method draws one kind of check in all panels, with its labels and legend."""

    panels: Panels
    y: Floats  # (n,)
    replicated: Floats  # (data sets, n)
    groups: Sequence[Ints]  # the rows of each panel
    name: str

    def _draw(self, draw: Callable[[Any, Floats, Floats], None]) -> None:
        for axes, rows in zip(self.panels.axes, self.groups, strict=True):
            draw(axes, self.y[rows], self.replicated[:, rows])

    def _finish(self, x: str, y: str, scale: TailScale, entries: Sequence[tuple[str, Any]]) -> None:
        """For a check whose heights start at zero."""
        for axes in self.panels.axes:
            scale.apply(axes)
            axes.set_ylim(bottom=0)
        self.panels.label(x + scale.remark, y)
        self.panels.legend(entries)

    def overlays(self, kind: str, is_angle: bool) -> None:
        scale = TailScale() if is_angle else TailScale.showing(self.y, self.replicated)
        if kind == "ecdf_overlay":
            curve = replications.cumulative
            height = "Cumulative proportion"
        else:
            curve = partial(replications.density, scale=scale, is_angle=is_angle)
            height = "Density" if scale.kind == "linear" else "Density along this axis"
        self._draw(partial(replications.overlay, curve=curve))
        peaks = [[np.max(line.get_ydata()) for line in axes.lines] for axes in self.panels.axes if axes.lines]
        usual = max((max(own[-1], np.median(own)) for own in peaks), default=np.inf)  # the last is the observed
        for axes in self.panels.axes:
            axes.set_ylim(top=min(axes.get_ylim()[1], _TALLEST_PEAK * usual))
        entries = [("Observed", key(color=OBSERVED, linewidth=2)), ("Replicated", key(color=REPLICATED, linewidth=1))]
        self._finish(self.name, height, scale, entries)

    def statistics(self, name: str, function: Callable[[Floats], Any]) -> None:
        observed = np.array([function(self.y[rows]) for rows in self.groups], dtype=np.float64)
        expected = np.array([[function(y[rows]) for y in self.replicated] for rows in self.groups], dtype=np.float64)
        scale = TailScale.showing(expected.ravel(), expected)
        if scale.kind == "log" and observed.min() <= 0:
            scale = TailScale.showing(expected.ravel(), observed)
        for axes, value, values in zip(self.panels.axes, observed, expected, strict=True):
            replications.histogram(axes, value, values, scale)
        entries = [("Observed", key(color=OBSERVED, linewidth=2)), ("Replicated", key(color=REPLICATED, linewidth=7))]
        self._finish(f"{name} of {self.name}", "Data sets", scale, entries)

    def bars(self) -> None:
        self._draw(replications.bars)
        entries = [
            ("Observed", key(color=REPLICATED, linewidth=7)),
            ("Replicated (median, 90%)", key(color=OBSERVED, marker="o")),
        ]
        self._finish(self.name, "Rows", TailScale(), entries)

    def rootograms(self) -> None:
        self._draw(partial(replications.rootogram, largest=replications.largest_count(self.y, self.replicated)))
        highest = max(axes.dataLim.ymax for axes in self.panels.axes)
        for axes in self.panels.axes:
            axes.set_ylim(0, 1.1 * highest)
        expected = key(color=REPLICATED, linewidth=3, marker="D", markersize=4, markerfacecolor=MIDDLE)
        entries = [("Observed", _dot()), ("Replicated (mean, 90%)", expected)]
        self._finish(self.name, "Rows (root scale)", TailScale(), entries)

    def intervals(self) -> None:
        self._draw(replications.intervals)
        scale = TailScale.showing(self.y, np.nanquantile(self.replicated, [0.05, 0.95], axis=0))
        for axes in self.panels.axes:
            scale.apply(axes, "y")
        self.panels.label("Rows, in the order of their prediction", self.name + scale.remark)
        inner = key(color=MIDDLE, alpha=1 - (1 - OPACITY) ** 2, linewidth=3)
        entries = [("Observed", _dot()), ("50%", inner), ("90%", key(color=MIDDLE, alpha=OPACITY, linewidth=3))]
        is_thinned = max(map(len, self.groups)) > replications.MOST_INTERVALS
        self.panels.legend(entries, f"{replications.MOST_INTERVALS} evenly spaced rows" if is_thinned else None)

    def scatter(self) -> None:
        self._draw(replications.scatter)
        self.panels.label("Mean of the replications", self.name)


def _dot() -> Any:
    return key(color=OBSERVED, marker="o", markersize=3, linestyle="none")
