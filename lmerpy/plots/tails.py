"""An axis on which both the bulk of some values and their far tails can be read."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lmerpy.arrays import Floats

_LEAST_SHARE = 0.04  # of a linear axis that the middle half of the values must take; a normal sample's takes 0.13
_TICKS = 7


@dataclass(frozen=True)
class TailScale:
    """Linear, logarithmic, or linear within `unit` of `centre` and logarithmic to both sides of that."""

    kind: Literal["linear", "log", "asinh"] = "linear"
    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def showing(cls, bulk: Floats, others: Floats) -> "TailScale":
        """The scale on which the middle of `bulk` stays visible beside all of `bulk` and `others`."""
        bulk = bulk[np.isfinite(bulk)]
        if not len(bulk):
            return cls()
        is_finite = np.isfinite(others)
        lowest = np.min(others, initial=bulk.min(), where=is_finite)
        highest = np.max(others, initial=bulk.max(), where=is_finite)
        lower, middle, upper = np.quantile(bulk, [0.25, 0.5, 0.75])
        spread = upper - lower if upper > lower else bulk.std()
        if spread == 0 or spread >= _LEAST_SHARE * (highest - lowest):
            return cls()
        if lowest > 0 and np.log(upper / lower) >= _LEAST_SHARE * np.log(highest / lowest):
            return cls("log")
        return cls("asinh", float(middle), float(spread))

    @property
    def remark(self) -> str:
        """For the axis's label."""
        return {"linear": "", "log": " (log scale)", "asinh": " (tails compressed)"}[self.kind]

    def forward(self, values: Floats) -> Floats:
        if self.kind == "asinh":
            return np.arcsinh((values - self.centre) / self.unit)
        return np.log(values) if self.kind == "log" else values

    def inverse(self, places: Floats) -> Floats:
        if self.kind == "asinh":
            return self.centre + self.unit * np.sinh(places)
        return np.exp(places) if self.kind == "log" else places

    def apply(self, ax: Any, which: Literal["x", "y"] = "x") -> None:
        """Call this once the axes hold their data."""
        from matplotlib.ticker import FixedLocator

        set_scale = ax.set_xscale if which == "x" else ax.set_yscale
        axis = ax.xaxis if which == "x" else ax.yaxis
        if self.kind == "log":
            set_scale("log")
        elif self.kind == "asinh":
            set_scale("function", functions=(self.forward, self.inverse))
            ax.autoscale_view()
            axis.set_major_locator(FixedLocator(self._ticks(axis.get_view_interval())))
            axis.set_major_formatter(lambda value, _: f"{value:.10g}" if abs(value) < 1e5 else f"{value:g}")

    def _ticks(self, ends: Floats) -> list[float]:
        """Evenly spaced along the axis, each rounded as far as keeps it near its place."""
        low, high = self.forward(np.asarray(ends))
        step = (high - low) / (_TICKS - 1)
        ticks = []
        for place in step * np.arange(np.ceil(low / step), np.floor(high / step) + 1):
            before, value, after = self.inverse(place + step * np.array([-0.2, 0, 0.2]))
            digits = -int(np.ceil(np.log10(after - before)))
            while not before <= round(value, digits) <= after:
                digits += 1
            ticks.append(float(round(value, digits)) + 0.0)  # the sum makes -0.0 plain
        return ticks
