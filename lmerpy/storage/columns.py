"""Columns and row indexes of any dtype, as JSON and plain arrays."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.design.reading import from_arrow, read_labels
from lmerpy.storage.labels import decode_label, decode_zone, encode_label, encode_zone

Entry = dict[str, Any]

_NULLABLE = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray} | dict.fromkeys("iu", pd.arrays.IntegerArray)
_TEXT = {"str": "str", "string": "string"}  # any other comes back as objects


def without_backend(column: pd.Series) -> pd.Series:
    """An Arrow-backed or sparse column as its ordinary counterpart, which needs no further library."""
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    if column.dtype.kind in "biuf" and column.dtype.numpy_dtype != np.float16:  # which has no nullable form
        return column.astype(pd.array(np.zeros(0, column.dtype.numpy_dtype)).dtype)
    return from_arrow(column.array.__arrow_array__()).set_axis(column.index)


def _narrow(codes: np.ndarray) -> np.ndarray:
    """In the smallest signed type that holds them."""
    return codes.astype(np.min_scalar_type(-1 - int(codes.max(initial=0))), copy=False)


def encode_column(values: pd.Series | pd.Index) -> Entry:
    column = without_backend(pd.Series(values, dtype=values.dtype, copy=False))
    dtype = column.dtype
    array = column.array
    if isinstance(dtype, np.dtype) and dtype.kind in "biufMm":
        return {"type": "array", "values": column.to_numpy()}
    if type(array) in _NULLABLE.values():
        return {"type": "nullable", "values": array.to_numpy(dtype.numpy_dtype, na_value=0), "missing": array.isna()}
    if isinstance(dtype, pd.CategoricalDtype):
        levels = encode_column(dtype.categories)
        return {"type": "categorical", "codes": array.codes, "levels": levels, "ordered": bool(dtype.ordered)}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"type": "zoned", "utc": array.tz_convert(None).to_numpy(), "zone": encode_zone(dtype.tz)}
    if isinstance(dtype, pd.PeriodDtype):
        return {"type": "period", "ordinals": array.asi8, "frequency": array.freqstr}
    if isinstance(dtype, pd.IntervalDtype):
        ends = [encode_column(array.left), encode_column(array.right)]
        return {"type": "interval", "ends": ends, "closed": array.closed}
    codes, distinct = pd.factorize(column)
    labels = [label if type(label) is str else encode_label(label) for label in read_labels(distinct)]
    return {"type": "labels", "codes": _narrow(codes), "labels": labels, "dtype": _TEXT.get(dtype.name, "object")}


def decode_column(entry: Entry) -> pd.Series:
    match entry:
        case {"type": "array", "values": np.ndarray() as values}:
            return pd.Series(values, copy=False)
        case {"type": "nullable", "values": values, "missing": missing}:
            return pd.Series(_NULLABLE[values.dtype.kind](values, missing))
        case {"type": "categorical", "codes": codes, "levels": levels, "ordered": ordered}:
            return pd.Series(pd.Categorical.from_codes(codes, _as_index(decode_column(levels)), ordered))
        case {"type": "zoned", "utc": np.ndarray() as utc, "zone": zone}:
            return pd.Series(utc).dt.tz_localize("UTC").dt.tz_convert(decode_zone(zone))
        case {"type": "period", "ordinals": np.ndarray() as ordinals, "frequency": frequency}:
            return pd.Series(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency))
        case {"type": "interval", "ends": [left, right], "closed": closed}:
            return pd.Series(pd.arrays.IntervalArray.from_arrays(decode_column(left), decode_column(right), closed))
        case {"type": "labels", "codes": np.ndarray() as codes, "labels": list(labels), "dtype": dtype}:
            distinct = pd.Series([*map(decode_label, labels)], dtype=_TEXT.get(dtype, object))
            return pd.Series(distinct.array.take(codes.astype(np.intp), allow_fill=True), dtype=distinct.dtype)
    raise ValueError("a column is of no known type")


def _as_index(column: pd.Series, name: Any = None) -> pd.Index:
    return pd.Index(column.array, dtype=column.dtype, name=name, tupleize_cols=False)


def encode_index(index: pd.Index) -> Entry:
    """Only labels that occur are written."""
    names = [encode_label(name) for name in index.names]
    if isinstance(index, pd.RangeIndex):
        return {"names": names, "range": [index.start, index.stop, index.step]}
    levels = [index.get_level_values(place) for place in range(index.nlevels)]
    levels = [level.remove_unused_categories() if level.dtype == "category" else level for level in levels]
    return {
        "names": names,
        "levels": [encode_column(level) for level in levels],
        "multiple": isinstance(index, pd.MultiIndex),
        "frequency": getattr(index, "freqstr", None),
    }


def decode_index(entry: Entry) -> pd.Index:
    names = [decode_label(name) for name in entry["names"]]
    if "range" in entry:
        return pd.RangeIndex(*entry["range"], name=names[0])
    levels = [_as_index(decode_column(level), name) for level, name in zip(entry["levels"], names, strict=True)]
    if entry["multiple"]:
        return pd.MultiIndex.from_arrays(levels, names=names)
    if isinstance(levels[0], pd.DatetimeIndex | pd.TimedeltaIndex):
        with suppress(ValueError):  # a calendar with holidays of its own is not in its name
            levels[0].freq = entry["frequency"]
    return levels[0]
