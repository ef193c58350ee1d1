"""What a table of means or contrasts is asked to show."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, choose, flag

_SIDES = {
    "two-sided": 0, "two.sided": 0, "both": 0, "=": 0, "!=": 0, "0": 0, "equivalence": 0,
    ">": 1, "right": 1, "greater": 1, "1": 1, "noninferiority": 1,
    "<": -1, "left": -1, "less": -1, "-1": -1, "nonsuperiority": -1,
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Request:
    has_intervals: bool = True
    has_tests: bool = False
    null: Floats | float = 0.0  # on the model's scale
    side: int = 0  # 1 if the alternative is "greater", -1 if "less"
    delta: float = 0.0  # the margin of equivalence

    @classmethod
    def read(cls, count: int, infer: Any, null: Any, side: Any, delta: Any) -> "Request":
        """For a table of `count` rows. `infer` is whether to show tests, or a pair: intervals, and tests."""
        is_pair = isinstance(infer, list | tuple) and len(infer) == 2
        has_intervals, has_tests = (flag("infer", wanted) for wanted in (infer if is_pair else (infer, infer)))
        nulls = pd.to_numeric(np.ravel(np.array(null, dtype=object)), errors="coerce").astype(np.float64)
        if len(nulls) not in (1, count) or not np.isfinite(nulls).all():
            raise ArgumentError(f"null must be a finite number, or one for each of the {count} rows, not {null!r}.")
        if not (isinstance(delta, Real) and 0 <= float(delta) < math.inf):
            raise ArgumentError(f"delta is the margin of equivalence, a number of 0 or more, not {delta!r}.")
        side = choose("side", side, list(_SIDES))
        if not delta and side in ("equivalence", "noninferiority", "nonsuperiority"):
            raise ArgumentError(f"side={side!r} needs the largest difference that does not matter. Give it as delta=.")
        if (nulls.any() or delta) and not has_tests:
            raise ArgumentError("null= and delta= belong to tests. Pass infer=True, or use .test().")
        return cls(has_intervals, has_tests, nulls, _SIDES[side], float(delta))

    @property
    def is_equivalence(self) -> bool:
        return self.delta > 0 and self.side == 0

    def beyond(self, gaps: Floats) -> Floats:
        """How far estimates, less the null, lie within a one-sided alternative or the margin of equivalence."""
        return self.delta - np.abs(gaps) if self.is_equivalence else self.side * gaps + self.delta

    def statistics(self, gaps: Floats, error: Floats) -> tuple[Floats, Floats]:
        """The statistics as they are shown, and with the sign that makes large ones speak against the null."""
        if not (self.side or self.delta):
            return gaps / error, gaps / error
        size = self.beyond(gaps) / error
        return size * (self.side or -1), size
