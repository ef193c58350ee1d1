"""The times that a factor's labels state."""

import datetime as dt

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.design.values import Factor

_DAY = pd.Timedelta(days=1)


def stated_times(factor: Factor) -> Floats | None:
    """The labels as numbers, and dates and durations in days. None for other labels."""
    levels = pd.Index(list(factor.levels))
    if all(isinstance(level, dt.date) for level in levels):
        moments = _on_one_clock(levels)
        return ((moments - moments.min()) / _DAY).to_numpy()
    if isinstance(levels, pd.TimedeltaIndex):
        return (levels / _DAY).to_numpy()
    if isinstance(levels, pd.PeriodIndex):
        return levels.astype(np.int64).to_numpy(np.float64)
    if all(isinstance(level, dt.time) for level in levels):
        return (pd.to_timedelta(factor.labels) / _DAY).to_numpy()
    numbers = pd.to_numeric(pd.Series(factor.labels), errors="coerce").to_numpy(np.float64)
    return numbers if np.isfinite(numbers).all() else None


def _on_one_clock(levels: pd.Index) -> pd.DatetimeIndex:
    """Visits at one time of day are whole days apart, also when summer time makes a day 23 or 25 hours long."""
    local = pd.DatetimeIndex([pd.Timestamp(level).tz_localize(None) for level in levels])
    if local.is_unique and len(set(local.time)) == 1:
        return local
    return pd.to_datetime(levels, utc=True)
