"""`lag(x, g, time, k = 1)`: the value that x had in the same group, k units of time earlier."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.design.clock import stated_times
from lmerpy.design.group_means import GroupMeans, HeldMean, grouping_factors, statistic_by_group
from lmerpy.design.operands import Memory, numbers
from lmerpy.design.values import Factor, as_factor, crossed, is_labels, is_missing
from lmerpy.errors import DataError, listing

_TIME_DECIMALS = 9  # so that 0.3 is 0.1 after 0.2


@dataclass(frozen=True, eq=False)
class LaggedLevels(GroupMeans):
    """The lags of a factor, whose `means` are places among its `labels`."""

    labels: np.ndarray = field(kw_only=True)

    def only(self, factors: list[Factor]) -> Self:
        kept = super().only(factors)
        levels = Factor(_as_codes(kept.means), self.labels).without_unused_levels()
        return replace(kept, means=levels.float_codes(), labels=levels.levels)


def _as_codes(values: Floats) -> Ints:
    return np.nan_to_num(values, nan=-1).astype(np.intp)


def _times(time: Any) -> Floats:
    if not isinstance(time, Factor):
        return numbers(time)
    stated = stated_times(time)
    if stated is None:
        raise ValueError(
            f"its time must be numbers or dates, not labels such as {listing(time.labels, 2)}; for the places of a "
            "categorical's levels, write as.numeric(time)"
        )
    return np.append(stated, np.nan)[time.codes]


def _earlier_values(values: Floats, groups: list[Factor], times: Floats, k: float, call: str) -> Floats:
    """(n,); NaN where the group has no value at that time. Rows that share a time must share their value."""
    rows = np.flatnonzero(np.isfinite(times) & ~np.any([is_missing(group) for group in groups], axis=0))
    moments, distinct = pd.factorize(np.round([times[rows], times[rows] - k], _TIME_DECIMALS).ravel())
    group_codes, _ = crossed([group[rows] for group in groups])
    own, wanted = group_codes * len(distinct) + moments.reshape(2, -1)  # one key for each group and time
    found = pd.Series(values[rows]).groupby(own).agg(["min", "max"]).reindex(wanted).to_numpy()
    ambiguous = rows[found[:, 0] < found[:, 1]]
    if len(ambiguous):
        group = ":".join(factor.labels[factor.codes[ambiguous[0]]] for factor in groups)
        raise DataError(
            f"{call} is ambiguous, since the group {group} has rows with different values at one time. If times "
            "start again in each block or day, name that too, as in lag(x, id:block, trial)."
        )
    lagged = np.full(len(values), np.nan)
    lagged[rows] = found[:, 0]
    return lagged


def _check_arguments(x: Any, g: Any, time: Any, k: Any) -> None:
    if g is None or time is None:
        raise ValueError("it needs the groups and the time, as in lag(x, id, trial); the order of rows plays no part")
    if isinstance(k, Factor) or np.ndim(k) or not np.isfinite(numbers(k)) or k == 0:
        raise ValueError("k is how far to look back, a number other than 0, and negative to look ahead")
    if not all(isinstance(column, Factor) or np.ndim(numbers(column)) for column in (x, time)):
        raise ValueError("x and time must be columns, as in lag(x, id, trial, k = 1)")


def lag(memory: Memory, x: Any, g: Any = None, time: Any = None, k: Any = 1.0) -> Floats | Factor:
    """New data supply their own lags. A row whose earlier one they lack keeps any lag that it was fitted with.

    What is remembered has the form of group means, with each group's time as a group. So it is saved, and held at
    its average in a reference grid, as they are.
    """
    _check_arguments(x, g, time, k)
    fitted = memory.learnt[memory.key] if memory.replaying else None
    if isinstance(fitted, HeldMean):
        return np.full(len(x), fitted.value)
    if isinstance(fitted, LaggedLevels):
        x = as_factor(x).on_levels(fitted.labels)
    is_factor = isinstance(fitted, LaggedLevels) or (fitted is None and is_labels(x))
    groups = grouping_factors((g,))
    cells = [*groups, as_factor(time)]
    if fitted is not None and fitted.otherwise is not None:  # in a reference grid, x has no values of its own
        lagged = np.full(len(x), np.nan)
    else:
        lagged = _earlier_values(x.float_codes() if is_factor else numbers(x), groups, _times(time), k, memory.key)
    if fitted is not None:
        lagged = np.where(np.isnan(lagged), np.append(fitted.means, np.nan)[fitted.places(cells)], lagged)
        lagged = lagged if fitted.otherwise is None else np.nan_to_num(lagged, nan=fitted.otherwise)
    elif np.isnan(lagged).all():
        raise ValueError(f"no row has a value {k:g} earlier in its group; k is in the units of time, or in days")
    else:
        table, _ = statistic_by_group(lagged, cells, "max")
        memory(lambda: LaggedLevels(table.levels, table.parts, table.means, labels=x.levels) if is_factor else table)
    return replace(x, codes=_as_codes(lagged)) if is_factor else lagged
