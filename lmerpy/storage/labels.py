"""Single labels of any type, and time zones, as JSON."""

import datetime as dt
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd


def encode_zone(zone: dt.tzinfo, at: dt.datetime | None = None) -> str | float:
    """Its name in the IANA database, or else its offset in seconds."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if name:
        return str(name)
    file = getattr(zone, "_filename", "")  # dateutil's zones have no public name
    if "/zoneinfo/" in file:
        return file.rpartition("/zoneinfo/")[2]
    return (zone.utcoffset(at) or dt.timedelta()).total_seconds()


def decode_zone(zone: str | float) -> dt.tzinfo:
    """Of the class that this pandas gives such a name. ZoneInfo first refuses a name that is a path."""
    if isinstance(zone, str):
        return pd.DatetimeTZDtype(tz=ZoneInfo(zone).key).tz
    return dt.timezone(dt.timedelta(seconds=zone))


def encode_label(label: Any) -> Any:
    """Text, numbers and truth values stand as they are. A type with no encoding becomes its text."""
    if isinstance(label, np.datetime64 | np.timedelta64):
        label = pd.Timestamp(label) if isinstance(label, np.datetime64) else pd.Timedelta(label)
    label = label.item() if isinstance(label, np.generic) else label
    if type(label) in (str, int, float, bool):
        return label
    if label is None or label is pd.NA or label is pd.NaT:
        return None
    match label:
        case dt.datetime():
            zone = label.tzinfo and encode_zone(label.tzinfo, label)
            return {"timestamp" if isinstance(label, pd.Timestamp) else "datetime": label.isoformat(), "zone": zone}
        case dt.date():
            return {"date": label.isoformat()}
        case dt.time():
            return {"time": label.isoformat()}
        case pd.Timedelta():
            return {"duration": int(label.asm8.view(np.int64)), "unit": label.unit}
        case dt.timedelta():
            return {"timedelta": [label.days, label.seconds, label.microseconds]}
        case pd.Period():
            return {"period": label.ordinal, "frequency": label.freqstr}
        case pd.Interval():
            return {"interval": [encode_label(label.left), encode_label(label.right)], "closed": label.closed}
        case Decimal():
            return {"decimal": str(label)}
        case bytes():
            return {"bytes": label.hex()}
        case tuple():
            return {"tuple": [encode_label(part) for part in label]}
    return str(label)


def decode_label(entry: Any) -> Any:
    match entry:
        case None | str() | int() | float():
            return entry
        case {"timestamp": str(text), "zone": zone}:
            return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(decode_zone(zone))
        case {"datetime": str(text), "zone": zone}:
            moment = dt.datetime.fromisoformat(text)
            return moment if zone is None else moment.astimezone(decode_zone(zone))
        case {"date": text}:
            return dt.date.fromisoformat(text)
        case {"time": text}:
            return dt.time.fromisoformat(text)
        case {"duration": count, "unit": unit}:
            return pd.Timedelta(np.timedelta64(count, unit))
        case {"timedelta": parts}:
            return dt.timedelta(*parts)
        case {"period": ordinal, "frequency": frequency}:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case {"interval": [left, right], "closed": closed}:
            return pd.Interval(decode_label(left), decode_label(right), closed)
        case {"decimal": text}:
            return Decimal(text)
        case {"bytes": text}:
            return bytes.fromhex(text)
        case {"tuple": parts}:
            return tuple(map(decode_label, parts))
    raise ValueError("a label is of no known type")
