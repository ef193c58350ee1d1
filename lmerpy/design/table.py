"""A private snapshot of the user's data, from pandas, Polars, Arrow or a dict, read column by column."""

import os
import re
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from lmerpy.design.spelling import as_seen
from lmerpy.design.values import Factor, declared_factor, label, logical, text_factor
from lmerpy.errors import ArgumentError, DataError, listing, suggestion
from lmerpy.formula.nodes import Name

# From pandas 3 on, a shallow copy is safe from edits to the original.
_SHALLOW_COPIES_ARE_SAFE = int(pd.__version__.partition(".")[0]) >= 3
_TITLE_ROWS = 30  # searched for a missing name


class Table:
    def __init__(self, data: Any, name: str | None = None) -> None:
        self.name = name
        self.frame = _snapshot(data)
        self._keys = list(self.frame.columns)
        self.columns = list(map(str, self._keys))
        self.index = self.frame.index if isinstance(self.frame, pd.DataFrame) else pd.RangeIndex(len(self.frame))
        # For the table of a loaded fit, in which the rows that its model left out are blank:
        self.learnt: Mapping[str, Any] = {}  # by transformations from the whole columns
        self.weightless = np.zeros(0, dtype=np.intp)  # the blank rows that had zero weight
        self.is_vetted = False  # the checks of plausibility were passed when the model was fitted

    def check_update(self, design: Any, source: str, options: Any) -> None:
        """Refuse a change to `design` that needs more than the table holds. A whole table allows any."""

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return bool(self.spellings(name))

    def spellings(self, name: str) -> list[str]:
        """The columns of this very name or, failing that, of one that looks the same."""
        exact = [column for column in self.columns if column == name]
        return exact or [column for column in self.columns if as_seen(column) == as_seen(name)]

    def spelt_as(self, names: set[str]) -> "Table":
        """The table, with those columns renamed that only look like one of `names`."""
        found = {name: self.spellings(name) for name in names.difference(self.columns)}
        new_names = {columns[0]: name for name, columns in found.items() if len(columns) == 1}
        if not new_names:
            return self
        is_pandas = isinstance(self.frame, pd.DataFrame)
        return Table(self.frame.rename(columns=new_names) if is_pandas else self.frame.rename(new_names), self.name)

    def series(self, name: str) -> pd.Series:
        column = self._column(name)
        return column if isinstance(column, pd.Series) else _to_pandas(column)

    def _column(self, name: str) -> Any:
        found = self.spellings(name)
        if not found:
            raise DataError(f"The data have no column {name!r}. {self._hint(name)}")
        if len(found) > 1:
            raise DataError(f"The data have {len(found)} columns named {name!r}. Rename all but one.")
        return self.frame[self._keys[self.columns.index(found[0])]]

    def _hint(self, name: str) -> str:
        def holds_name(text: object) -> bool:
            return name in (as_seen(part).strip("\"'()") for part in re.split("[;,|\t]", str(text)))

        top = self.frame.head(_TITLE_ROWS)
        if isinstance(top, pd.DataFrame):
            if len(top) == 1 and any(top.columns.names) and name in (*top.columns.names, *top.index):
                return "If the data are a Series, make them a table with data.reset_index()."
            if top.columns.nlevels > 1:
                level = next((at for at, names in enumerate(top.columns.levels) if name in names), 0)
                keep = f"data.columns = data.columns.get_level_values({level})"
                return f"The header has several rows: keep one, with {keep}."
        if any(map(holds_name, self.columns)) or (len(self.columns) == 1 and name in self.columns[0].split()):
            return "The whole header is in one column: read the file again with the right separator."
        if name in self.index.names:
            return "It is in the index: call data.reset_index()."
        rows = top.itertuples(name=None) if isinstance(top, pd.DataFrame) else top.iter_rows()
        if any(holds_name(cell) for row in rows for cell in row):
            return "That name is in a row below the header: read the file again, and skip the lines above the names."
        return self.backticks_for(name) or suggestion(name, self.columns)

    def backticks_for(self, name: str) -> str | None:
        """Advice, if `name` is how a formula begins to read a column such as 'RT (ms)' or 'word-freq'."""
        cut = (column for column in self.columns if re.match(re.escape(name) + r"\s*[-+*/:^(]", column))
        return next((f"Put a name with spaces or symbols in backticks: {Name(column).text}." for column in cut), None)

    def read(self, name: str) -> np.ndarray | Factor:
        column = self._column(name)
        if isinstance(column, nw.Series) and _is_text(column):
            labels = column.drop_nulls().unique().to_list()  # so that no Python string is made for each row
            return _from_distinct(_codes(column, labels), np.array(labels, dtype=object), name)
        return read_series(self.series(name), name)

    def blank(self, positions: np.ndarray) -> "Table":
        """Some of the rows with none of the columns, against which to line up an argument."""
        return Table(self.frame.iloc[positions, :0] if isinstance(self.frame, pd.DataFrame) else self.frame[positions])

    def per_row(self, given: Any, argument: str) -> np.ndarray | Factor:
        """One value for each row from an array, or from a Series by its index."""
        if shape_of(given, argument)[1:] == (1,):
            given = given.iloc[:, 0] if isinstance(given, pd.DataFrame) else np.asanyarray(given)[:, 0]
        given = self._lined_up(given, argument, 1)
        return read_series(pd.Series(given if isinstance(given, pd.Series) else np.asanyarray(given)), argument)

    def per_row_matrix(self, given: Any, argument: str) -> np.ndarray:
        """(columns, rows) of floats from a matrix, or from a data frame by its index."""
        given = self._lined_up(given, argument, 2)
        try:
            return np.array(given.astype(np.float64) if isinstance(given, pd.DataFrame) else given, np.float64).T
        except (TypeError, ValueError):
            raise DataError(f"{argument} must hold only numbers. Convert its columns with pd.to_numeric.") from None

    def _lined_up(self, given: Any, argument: str, dimensions: int) -> Any:
        is_labelled = isinstance(given, pd.Series | pd.DataFrame) and isinstance(self.frame, pd.DataFrame)
        if is_labelled and not given.index.equals(self.index):
            if not (given.index.is_unique and self.index.isin(given.index).all()):
                raise ArgumentError(
                    f"The index of {argument} does not match the data's. Pass .to_numpy() to pair them by position."
                )
            given = given.reindex(self.index)
        if (shape := shape_of(given, argument))[:1] != (len(self),) or len(shape) != dimensions:
            raise ArgumentError(
                f"{argument} has shape {shape}, but there are {len(self):,} rows. "
                f"Give one {'value' if dimensions == 1 else 'row'} for each."
            )
        return given

    def row_labels(self, positions: np.ndarray) -> list[object]:
        return self.index[positions].tolist()


def shape_of(given: Any, argument: str) -> tuple[int, ...]:
    try:
        return np.shape(given)
    except ValueError:
        raise ArgumentError(f"{argument} holds lists of different lengths. Give one value for each row.") from None


def _snapshot(data: Any) -> Any:
    if isinstance(data, str | os.PathLike):
        raise DataError("The data must be a table, not a file's name. Read the file first, as with pd.read_csv.")
    if isinstance(data, pd.DataFrame):
        return data.copy(deep=not _SHALLOW_COPIES_ARE_SAFE)
    if isinstance(data, Mapping) and data and all(isinstance(each, pd.DataFrame) for each in data.values()):
        raise DataError(
            f"The data are several tables, as from the sheets of a workbook. Choose one of {listing(data)}."
        )
    try:
        if isinstance(data, pd.Series):  # one row of a frame
            return data.to_frame().T.infer_objects()
        if isinstance(data, Mapping):
            return pd.DataFrame(dict(data), index=[0] if all(map(np.isscalar, data.values())) else None, copy=True)
        frame = nw.from_native(data)
        return (frame.collect() if isinstance(frame, nw.LazyFrame) else frame).clone()
    except (TypeError, ValueError, AttributeError) as error:
        raise DataError(
            "The data must be a pandas, Polars or Arrow table, or a dict of equally long columns. "
            f"This {type(data).__name__} is not: {error}"
        ) from None


def _is_text(column: Any) -> bool:
    return column.dtype == nw.String or (column.dtype == nw.Categorical and column.implementation.is_polars())


def _codes(column: Any, labels: list[str]) -> np.ndarray:
    """Each row's place in `labels`, or -1 where it is missing."""
    if not labels:
        return np.full(len(column), -1)
    places = column.cast(nw.String).replace_strict(labels, list(range(len(labels))), return_dtype=nw.Int64)
    return places.fill_null(-1).to_numpy()


def _to_pandas(column: Any) -> pd.Series:
    """A narwhals series as a pandas one. Polars' Categorical has no order of its own, so it is text."""
    is_arrow = column.implementation.is_pyarrow()
    if is_arrow and column.dtype == nw.Categorical:
        return column.to_native().to_pandas()
    if column.dtype.is_nested():
        raise _holds_containers(column.name)
    if column.dtype == nw.Enum:
        return pd.Series(pd.Categorical.from_codes(_codes(column, labels := list(column.dtype.categories)), labels))
    if column.dtype.is_integer() and column.null_count():
        return pd.Series(column.fill_null(0).to_numpy()).convert_dtypes().mask(column.is_null().to_numpy())
    return pd.Series(column.to_numpy())


def read_series(series: pd.Series, name: str) -> np.ndarray | Factor:
    """Any dtype as float64 (NaN where missing), int64 or a factor."""
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
        return read_series(series.array.__arrow_array__().to_pandas(), name)
    if isinstance(dtype, pd.CategoricalDtype):
        return declared_factor(
            series.array.codes.astype(np.intp), dtype.categories.to_numpy(object), bool(dtype.ordered)
        )
    if isinstance(dtype, np.dtype) and dtype.kind in "fi":
        return series.to_numpy(np.float64 if dtype.kind == "f" else np.int64)
    try:
        codes, distinct = pd.factorize(series)
    except (TypeError, NotImplementedError):
        raise _holds_containers(name) from None
    return _from_distinct(codes, distinct.to_numpy(object), name)


def _holds_containers(name: str) -> DataError:
    return DataError(f"{name!r} holds lists or other containers. Give one plain value in each row.")


def _from_distinct(codes: np.ndarray, distinct: np.ndarray, name: str) -> np.ndarray | Factor:
    kind = pd.api.types.infer_dtype(distinct)
    if kind == "boolean" or (kind.startswith("mixed") and _mixes_truth_and_digits(distinct)):
        return logical(np.append(distinct, False).astype(bool)[codes], codes < 0)
    if kind == "integer" and np.abs(distinct).max() > 2**53:  # ids that floats would merge
        order = np.argsort(distinct)
        return Factor(codes, distinct).recoded(np.argsort(order), distinct[order])
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return np.append(distinct.astype(np.float64), np.nan)[codes]
    if kind in ("datetime", "datetime64", "date", "timedelta", "timedelta64", "time", "period"):
        try:
            order = np.argsort(distinct)
        except TypeError:
            raise DataError(f"{name!r} mixes kinds of date or time zone. Convert it with pd.to_datetime.") from None
        return Factor(codes, distinct, origin="time").recoded(np.argsort(order), distinct[order])
    if kind == "complex":
        raise DataError(f"{name!r} holds complex numbers. Use their real part or their magnitude.")
    if kind != "string":
        texts = [each.decode(errors="replace") if isinstance(each, bytes) else label(each) for each in distinct]
        merged, distinct = pd.factorize(np.array(texts, dtype=object))
        codes = np.append(merged, -1)[codes]
    return text_factor(codes, distinct.tolist())


def _mixes_truth_and_digits(distinct: np.ndarray) -> bool:
    """Spreadsheets let 1 stand beside FALSE in one column."""
    return len(distinct) == 2 and set(distinct) == {0, 1} and any(isinstance(each, bool) for each in distinct)
