"""The one place where a column of the user's becomes numbers or labels.

Numbers are float64 with NaN for missing, or int64, which keeps long ids apart and becomes float64 in any arithmetic.
Labels are a `Factor`.
"""

from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.precision import as_printed, is_narrow
from lmerpy.design.values import (
    CoarseFloats,
    Factor,
    LongIntegers,
    declared_factor,
    label,
    logical,
    text_factor,
)
from lmerpy.errors import DataError, listing
from lmerpy.formula.nodes import EXACT_INTEGER

MOST_CODES = 20  # numbers and dates serve as labels for a few levels, not for many
_NARROW = (np.float32, np.float16)
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")  # as pandas infers them
_TIMES = ("datetime", "datetime64", "date", "timedelta", "timedelta64", "time", "period")


def read_series(series: pd.Series, name: str) -> np.ndarray | Factor:
    """Any dtype as numbers or a factor. The result may share memory with the series."""
    if isinstance(series.dtype, pd.ArrowDtype) and series.dtype.kind != "U":
        series = from_arrow(series.array.__arrow_array__())
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return declared_factor(series.array.codes.astype(np.intp), read_labels(dtype.categories), bool(dtype.ordered))
    if dtype.kind == "f":
        return _float_column(series.to_numpy() if isinstance(dtype, np.dtype) else _filled(series))
    if isinstance(dtype, np.dtype) and np.can_cast(dtype, np.int64) and dtype.kind != "b":
        return series.to_numpy(np.int64)
    try:
        codes, distinct = pd.factorize(series)
    except (TypeError, NotImplementedError):
        raise holds_containers(name) from None
    return read_distinct(codes, distinct.to_numpy(object), name)


def read_array(given: Any, name: str) -> np.ndarray | Factor:
    """A series, array or list with one dimension."""
    return read_series(from_list(given) if isinstance(given, list | tuple) else pd.Series(given), name)


def read_matrix(given: Any, name: str) -> Floats:
    """(columns, rows) of floats, in memory of their own, from a data frame or anything with two dimensions."""
    if not isinstance(given, pd.DataFrame):
        given = pd.DataFrame(given if isinstance(given, list | tuple) else np.asanyarray(given), copy=False)
    dtypes = set(given.dtypes)
    if len(dtypes) == 1 and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        return np.array(_floats(given.to_numpy())).T
    matrix = np.empty(given.shape[::-1])
    for row, (_, column) in zip(matrix, given.items(), strict=True):
        value = read_series(column, name)
        try:
            row[:] = value if isinstance(value, np.ndarray) else value.level_numbers()
        except (TypeError, ValueError):
            raise DataError(f"{name} must hold only numbers. Convert its columns with pd.to_numeric.") from None
    return matrix


def read_labels(given: Any) -> np.ndarray:
    """One value or several as an array of objects, each of its own type, to be looked for among levels."""
    if not pd.api.types.is_list_like(given):
        given = [given]
    if isinstance(given, pd.Series | pd.Index) and isinstance(given.dtype, pd.CategoricalDtype):
        given = np.asarray(given)
    if isinstance(given, pd.Series | pd.Index):
        given = _filled(given) if given.dtype.kind == "f" else given.to_numpy(object)
    if not isinstance(given, np.ndarray) or given.dtype.kind in "Mm":
        given = np.array(list(given), dtype=object)
    if is_narrow(given.dtype):
        given = as_printed(given)
    return _without_narrow(given.ravel()) if given.dtype == object else given.astype(object).ravel()


def read_distinct(codes: Ints, distinct: np.ndarray, name: str) -> np.ndarray | Factor:
    """A column from its distinct values, as objects, and each row's place among them."""
    kind = pd.api.types.infer_dtype(distinct)
    if kind == "string":
        return text_factor(codes, distinct.tolist())
    if kind == "boolean" or (kind.startswith("mixed") and _mixes_truth_and_digits(distinct)):
        return logical(np.append(distinct, False).astype(bool)[codes], codes < 0)
    if kind in _TIMES:
        return _times(codes, distinct, name)
    if kind == "complex":
        raise DataError(f"{name!r} holds complex numbers. Use their real part or their magnitude.")
    if kind != "integer":
        distinct = _without_narrow(distinct)
    if kind in _NUMBERS or are_numbers(distinct).all():
        return _numbers(codes, distinct)
    if any(isinstance(value, np.ndarray | list | dict) for value in distinct):
        raise holds_containers(name)
    merged, texts = pd.factorize(np.array([_text(value) for value in distinct], dtype=object))
    return text_factor(np.append(merged, -1)[codes], texts.tolist())


def are_numbers(levels: np.ndarray) -> Bools:
    return np.array([isinstance(level, Real | Decimal) and not isinstance(level, bool) for level in levels], dtype=bool)


def labelled_numbers(factor: Factor) -> Floats | None:
    """The numbers of a categorical of numbers, as SPSS and Stata files give; None if its levels are labels."""
    is_number = are_numbers(factor.levels)
    if is_number.all():
        return factor.level_numbers()
    if is_number.any():
        raise ValueError(
            f"it mixes numbers with the labels {listing(factor.levels[~is_number])}; read the file again with "
            "convert_categoricals=False, or for the levels' places write factor() around the column"
        )
    if len(factor.levels) > MOST_CODES and pd.to_numeric(pd.Series(factor.levels), errors="coerce").notna().all():
        return factor.level_numbers()
    return None


def holds_containers(name: str) -> DataError:
    return DataError(f"{name!r} holds lists or other containers. Give one plain value in each row.")


def from_list(values: Sequence[Any]) -> pd.Series:
    """As pandas would take a list, unless float64 would change its values."""
    series = pd.Series(values, dtype=None if len(values) else np.float64)
    if series.dtype != np.float64:
        return series
    types = set(map(type, values))
    has_long_integers = not types <= {float, np.float64} and series.abs().max() >= EXACT_INTEGER
    return pd.Series(values, dtype=object) if has_long_integers or types.intersection(_NARROW) else series


def plain_arrow(column: Any) -> Any:
    """An Arrow column in a layout that Arrow can filter and take rows of."""
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.compute as pc  # type: ignore[import-untyped]

    if pa.types.is_run_end_encoded(column.type):
        return plain_arrow(pc.run_end_decode(column))
    if pa.types.is_string_view(column.type):
        return column.cast(pa.large_string())
    if pa.types.is_binary_view(column.type):
        return column.cast(pa.large_binary())
    return column


def from_arrow(column: Any) -> pd.Series:
    """An Arrow column as an ordinary series. Integers with gaps become nullable ones, not floats."""
    import pyarrow as pa

    column = plain_arrow(column)
    if pa.types.is_integer(column.type) and column.null_count:
        missing = np.asarray(column.is_null())
        return pd.Series(pd.arrays.IntegerArray(np.asarray(column.fill_null(0)), missing), copy=True)
    return column.to_pandas(date_as_object=False)


def _filled(values: pd.Series | pd.Index) -> np.ndarray:
    """Floats of any pandas dtype at their own width, with NaN for missing."""
    return values.to_numpy(getattr(values.dtype, "numpy_dtype", None), na_value=np.nan)


def _floats(values: np.ndarray) -> Floats:
    return as_printed(values) if is_narrow(values.dtype) else values.astype(np.float64, copy=False)


def _float_column(values: np.ndarray) -> Floats:
    floats = _floats(values)
    if is_narrow(values.dtype) and np.any(np.abs(floats) > 2 ** (np.finfo(values.dtype).nmant + 1)):
        return floats.view(CoarseFloats)
    return floats


def _without_narrow(objects: np.ndarray) -> np.ndarray:
    """Objects, with any float32 and float16 among them as they print."""
    for narrow in set(map(type, objects)).intersection(_NARROW):
        is_narrow_value = np.array([type(value) is narrow for value in objects])
        objects = objects.copy()
        objects[is_narrow_value] = as_printed(objects[is_narrow_value].astype(narrow))
    return objects


def _numbers(codes: Ints, distinct: np.ndarray) -> np.ndarray:
    floats = distinct.astype(np.float64)
    is_long = np.abs(floats) >= EXACT_INTEGER
    # A long float may have been rounded already, so it is no id.
    has_long_ids = is_long.any() and not any(isinstance(value, float) for value in distinct[is_long])
    if has_long_ids and np.isfinite(floats).all() and all(value == int(value) for value in distinct):
        return LongIntegers.of(codes, [int(value) for value in distinct])
    return np.append(floats, np.nan)[codes]


def _times(codes: Ints, distinct: np.ndarray, name: str) -> Factor:
    try:
        order = np.argsort(distinct)
    except TypeError:
        raise DataError(f"{name!r} mixes kinds of date or time zone. Convert it with pd.to_datetime.") from None
    return Factor(codes, distinct, origin="time").recoded(np.argsort(order), distinct[order])


def _text(value: object) -> str:
    """Bytes that are not UTF-8, as in binary ids, stay apart."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else label(value)


def _mixes_truth_and_digits(distinct: np.ndarray) -> bool:
    """Spreadsheets let 1 stand beside FALSE in one column."""
    return len(distinct) == 2 and set(distinct) == {0, 1} and any(isinstance(value, bool) for value in distinct)
