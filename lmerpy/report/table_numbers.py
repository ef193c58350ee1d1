"""Numbers in a table for a paper: plain, or by the APA's Publication Manual (7th edition, sections 6.36 and 6.38)."""

from dataclasses import dataclass

import numpy as np

from lmerpy import text
from lmerpy.report.markup import Styled

_MINUS = "\N{MINUS SIGN}"
_MOST_DECIMALS = 8
_HUGE = 1e9
_WHOLE_DF = 0.005  # how near a whole number Satterthwaite's df must be to show as one


@dataclass(frozen=True)
class Numbers:
    apa: bool
    digits: int | None  # as the user asked
    stars: bool

    def decimal(self, value: float, decimals: int, bounded: bool = False) -> str:
        """In APA style, a number that is `bounded` by 1 in size has no zero before its point. NaN is blank."""
        if np.isnan(value):
            return ""
        if np.isinf(value):
            shown = text.number(value, 1).replace("Inf", "\N{INFINITY}" if self.apa else "Inf")
        elif abs(value) >= _HUGE or decimals > _MOST_DECIMALS:
            shown = f"{value:.2e}"
        else:
            shown = f"{value:z{',' if self.apa else ''}.{decimals}f}"
        if not self.apa:
            return shown
        if bounded and shown.lstrip("-").startswith("0."):
            shown = shown.replace("0.", ".", 1)
        return shown.replace("-", _MINUS)

    def decimals(self, size: float = 1.0) -> int:
        """For an estimate whose error is of this `size`, so that the error does not show as zero."""
        if self.digits is not None:
            return self.digits
        usual = 2 if self.apa else 3
        return 1 - int(np.floor(np.log10(size))) if 0 < size < 10.0**-usual else usual

    def interval(self, lower: float, upper: float, decimals: int, bounded: bool = False) -> str:
        if np.isnan(lower) and np.isnan(upper):
            return ""
        ends = [self.decimal(end, decimals, bounded) or "NA" for end in (lower, upper)]
        return f"[{', '.join(ends)}]"

    def share(self, value: float) -> str:
        """Such as R2."""
        return self.decimal(value, 2 if self.apa else 3, bounded=True)

    def df(self, value: float) -> str:
        if not np.isfinite(value):
            return ""
        return f"{value:.0f}" if abs(value - round(value)) < _WHOLE_DF else f"{value:.2f}"

    def p(self, value: float) -> str:
        if value < 0.001:
            return "< .001" if self.apa else "<0.001"
        if self.apa and value > 0.999:
            return "> .999"
        return self.decimal(value, 3, bounded=True)

    def marks(self, p: float) -> str:
        return text.stars(p).strip(".") if self.stars else ""

    @property
    def legend_of_marks(self) -> list[str]:
        if not self.stars:
            return []
        if self.apa:
            return [Styled.of("*{p} < .05. **{p} < .01. ***{p} < .001.")]
        return ["* p < 0.05, ** p < 0.01, *** p < 0.001."]
