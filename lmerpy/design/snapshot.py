"""Hold the user's table out of the reach of later edits, and give its columns as pandas series."""

import os
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from lmerpy.design.reading import from_arrow, from_list, holds_containers, plain_arrow
from lmerpy.errors import DataError, listing

# From pandas 3 on, a shallow copy is safe from edits that are made through pandas.
_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
# A table beyond both of these would take longer to copy than many a model takes to fit.
_COPIED_COLUMNS = 20
_COPIED_CELLS = 5_000_000
_SAMPLED_ROWS = 256


class Snapshot:
    """A copy of a pandas, Polars or Arrow table, any of which may lie in NumPy arrays that the user can write to.

    Of a large and wide table, each column is copied when it is first read. A sample of its rows then tells whether
    the array behind it has been overwritten since.
    """

    def __init__(self, data: Any, is_kept: bool = True) -> None:
        """is_kept: False for a table that does not outlive the call, and so needs no copy."""
        self.frame = _as_frame(data)
        self._sample = None
        self._copies: dict[int, pd.Series] = {}
        rows, columns = self.frame.shape
        self._step = rows // _SAMPLED_ROWS
        is_pandas = isinstance(self.frame, pd.DataFrame)
        is_large = columns > _COPIED_COLUMNS and rows * columns > _COPIED_CELLS and self._step > 1
        if is_kept and is_large and (_COPIES_ON_WRITE or not is_pandas):
            self._sample = _copied(self.frame, self._step)
        elif is_kept:
            self.frame = _copied(self.frame)
        if is_pandas:
            self.frame.index = self.frame.index.copy(deep=True)

    def series(self, place: int) -> pd.Series:
        if self._sample is None:
            return _series(self.frame, place)
        if place not in self._copies:
            column = _copied(_columns(self.frame, slice(place, place + 1)))
            self._check_unchanged(column, place)
            self._copies[place] = _series(column, 0)
        return self._copies[place]

    def _check_unchanged(self, column: Any, place: int) -> None:
        now = _series(_copied(column, self._step), 0)
        then = _series(self._sample, place)
        if not now.reset_index(drop=True).equals(then.reset_index(drop=True)):
            raise DataError(
                f"The array behind the column {column.columns[0]!r} has been overwritten since the fit. "
                "Pass the table again, with data=."
            )

    def text(self, place: int) -> tuple[np.ndarray, list[str]] | None:
        """The codes and distinct labels of Polars or Arrow text, without making a Python string for each row."""
        if isinstance(self.frame, pd.DataFrame):
            return None
        column = self.frame[:, place]
        # Polars' Categorical has no order of its own, so it is text.
        if column.dtype == nw.String or (column.dtype == nw.Categorical and column.implementation.is_polars()):
            labels = column.drop_nulls().unique().to_list()
            return _codes(column, labels), labels
        return None


def _as_frame(data: Any) -> Any:
    """A pandas or narwhals frame, which may share its values with `data`."""
    if isinstance(data, str | os.PathLike):
        raise DataError("The data must be a table, not a file's name. Read the file first, as with pd.read_csv.")
    if isinstance(data, pd.DataFrame):
        return _with_plain_arrow(data.copy(deep=False))
    if isinstance(data, Mapping) and data and all(isinstance(sheet, pd.DataFrame) for sheet in data.values()):
        raise DataError(
            f"The data are several tables, as from the sheets of a workbook. Choose one of {listing(data)}."
        )
    try:
        if isinstance(data, pd.Series):  # one row of a frame
            return data.to_frame().T.infer_objects()
        if isinstance(data, Mapping):
            index = [0] if all(map(np.isscalar, data.values())) else None
            columns = {name: _as_column(column) for name, column in data.items()}
            return _with_plain_arrow(pd.DataFrame(columns, index=index, copy=False))
        frame = nw.from_native(data)
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        if frame.implementation.is_pyarrow():
            table = frame.to_native()
            return nw.from_native(table.from_arrays(list(map(plain_arrow, table.columns)), table.column_names))
        return frame.clone()
    except (TypeError, ValueError, AttributeError) as error:
        raise DataError(
            "The data must be a pandas, Polars or Arrow table, or a dict of equally long columns. "
            f"This {type(data).__name__} is not: {error}"
        ) from None


def _as_column(given: Any) -> Any:
    """An entry of a dict, in a form whose values pandas will not change."""
    if isinstance(given, list | tuple):
        return from_list(given).array
    series = foreign_series(given)
    return given if series is None else series.array


def foreign_series(given: Any) -> pd.Series | None:
    """A Polars series or an Arrow array as a pandas series; None for anything else."""
    if isinstance(given, pd.Series | np.ndarray):
        return None
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow and isinstance(given, pyarrow.Array | pyarrow.ChunkedArray):
        return from_arrow(given)
    if nw.dependencies.is_polars_series(given):
        return _from_narwhals(nw.from_native(given, series_only=True))
    return None


def _arrow_backed(frame: pd.DataFrame) -> list[int]:
    return [place for place, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.ArrowDtype)]


def _with_plain_arrow(frame: pd.DataFrame) -> pd.DataFrame:
    for place in _arrow_backed(frame):
        stored = frame.iloc[:, place].array.__arrow_array__()
        plain = plain_arrow(stored)
        if plain is not stored:
            frame.isetitem(place, pd.arrays.ArrowExtensionArray(plain))
    return frame


def _copied(frame: Any, step: int = 1) -> Any:
    """Every `step`th row, in memory of its own."""
    rows = np.arange(0, len(frame), step)
    if isinstance(frame, pd.DataFrame):
        copy = (frame if step == 1 else frame.iloc[::step]).copy()
        for place in _arrow_backed(frame):  # pandas takes them to be immutable, and copies none
            stored = frame.iloc[:, place].array.__arrow_array__()
            copy.isetitem(place, pd.arrays.ArrowExtensionArray(_taken(stored, rows)))
        return copy
    if frame.implementation.is_pyarrow():
        table = frame.to_native()
        columns = [_taken(column, rows) for column in table.columns]
        return nw.from_native(table.from_arrays(columns, table.column_names))
    return frame[rows]


def _taken(column: Any, rows: np.ndarray) -> Any:
    """Rows of an Arrow column. Text and nested values never lie in a NumPy array, and need no copy."""
    import pyarrow as pa  # type: ignore[import-untyped]

    may_be_shared = pa.types.is_primitive(column.type) or pa.types.is_dictionary(column.type)
    return column.take(rows) if may_be_shared or len(rows) < len(column) else column


def _columns(frame: Any, places: slice) -> Any:
    return frame.iloc[:, places] if isinstance(frame, pd.DataFrame) else frame[:, places]


def _series(frame: Any, place: int) -> pd.Series:
    return frame.iloc[:, place] if isinstance(frame, pd.DataFrame) else _from_narwhals(frame[:, place])


def _codes(column: Any, labels: list[str]) -> np.ndarray:
    """Each row's place in `labels`, or -1 where it is missing."""
    if not labels:
        return np.full(len(column), -1)
    places = column.cast(nw.String).replace_strict(labels, list(range(len(labels))), return_dtype=nw.Int64)
    return places.fill_null(-1).to_numpy()


def _from_narwhals(column: Any) -> pd.Series:
    dtype = column.dtype
    if dtype.is_nested():
        raise holds_containers(column.name)
    if column.implementation.is_pyarrow():
        return from_arrow(column.to_native())
    if dtype == nw.Enum:
        labels = list(dtype.categories)
        return pd.Series(pd.Categorical.from_codes(_codes(column, labels), labels))
    if dtype in (nw.Int128, nw.UInt128):  # NumPy has no such type
        return pd.Series(column.to_list(), dtype=object)
    if dtype.is_integer() and column.null_count():
        return pd.Series(pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy()), copy=True)
    series = pd.Series(column.to_numpy())
    if dtype == nw.Datetime and dtype.time_zone:  # NumPy's times are in UTC
        return series.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return series
