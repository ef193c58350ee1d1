"""The user's data, from pandas, Polars, Arrow or a dict, read column by column and by name."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from lmerpy.design.reading import read_array, read_distinct, read_matrix, read_series
from lmerpy.design.snapshot import Snapshot, foreign_series
from lmerpy.design.spelling import as_seen
from lmerpy.design.values import Factor, Value
from lmerpy.errors import ArgumentError, DataError, suggestion
from lmerpy.formula.nodes import Name

_TITLE_ROWS = 30  # searched for a missing name


class Table:
    def __init__(self, data: Any, name: str | None = None, *, is_kept: bool = True) -> None:
        self.name = name
        self._snapshot = Snapshot(data, is_kept)
        self.frame = self._snapshot.frame
        self.columns = list(map(str, self.frame.columns))
        self.index = self.frame.index if isinstance(self.frame, pd.DataFrame) else pd.RangeIndex(len(self.frame))
        # For the table of a loaded fit, in which the rows that its model left out are blank:
        self.learnt: Mapping[str, Any] = {}  # by transformations from the whole columns
        self.outcomes: Mapping[str, Value] = {}  # of expressions that are not to be computed again, by their text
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
        respelt = copy.copy(self)
        respelt.columns = [new_names.get(column, column) for column in self.columns]
        return respelt

    def series(self, name: str) -> pd.Series:
        """The column as it was given."""
        return self._snapshot.series(self._place(name))

    def is_enum(self, name: str) -> bool:
        """Whether the column is one of Polars' with declared levels."""
        return not isinstance(self.frame, pd.DataFrame) and self.frame[:, self._place(name)].dtype == nw.Enum

    def read(self, name: str) -> np.ndarray | Factor:
        """The column as numbers or labels."""
        text = self._snapshot.text(self._place(name))
        if text is None:
            return read_series(self.series(name), name)
        codes, labels = text
        return read_distinct(codes, np.array(labels, dtype=object), name)

    def _place(self, name: str) -> int:
        found = self.spellings(name)
        if not found:
            raise DataError(f"The data have no column {name!r}. {self._hint(name)}")
        if len(found) > 1:
            raise DataError(f"The data have {len(found)} columns named {name!r}. Rename all but one.")
        return self.columns.index(found[0])

    def _hint(self, name: str) -> str:
        def holds_name(text: object) -> bool:
            return name in (as_seen(part).strip("\"'()") for part in re.split("[;,|\t]", str(text)))

        top = self.frame.head(_TITLE_ROWS)
        if isinstance(top, pd.DataFrame):
            if len(top) == 1 and any(top.columns.names) and name in (*top.columns.names, *top.index):
                return "If the data are a Series, make them a table with data.reset_index()."
            if top.columns.nlevels > 1:
                level = next((place for place, names in enumerate(top.columns.levels) if name in names), 0)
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
        for column in self.columns:
            if re.match(re.escape(name) + r"\s*[-+*/:^(]", column):
                return f"Put a name with spaces or symbols in backticks: {Name(column).text}."
        return None

    def blank(self, positions: np.ndarray) -> "Table":
        """Some of the rows with none of the columns, against which to line up an argument."""
        if isinstance(self.frame, pd.DataFrame):
            return Table(pd.DataFrame(index=self.index[positions]))
        return Table(self.frame[:, :1][positions])  # only pandas has rows without columns

    def per_row(self, given: Any, argument: str) -> np.ndarray | Factor:
        """One value for each row, in memory of its own, from an array, or from a Series by its index."""
        if shape_of(given, argument)[1:] == (1,):
            given = given.iloc[:, 0] if isinstance(given, pd.DataFrame) else np.asanyarray(given)[:, 0]
        given = self._lined_up(given, argument, 1)
        series = foreign_series(given)
        value = read_array(given if series is None else series, argument)
        return value.copy() if type(value) is np.ndarray else value

    def per_row_matrix(self, given: Any, argument: str) -> np.ndarray:
        """(columns, rows) of floats from a matrix, or from a data frame by its index."""
        given = self._lined_up(given, argument, 2)
        if hasattr(given, "columns") and not isinstance(given, pd.DataFrame):  # each column has its own type
            table = Table(given, is_kept=False)
            given = pd.DataFrame({name: table.series(name) for name in table.columns})
        return read_matrix(given, argument)

    def _lined_up(self, given: Any, argument: str, dimensions: int) -> Any:
        is_labelled = isinstance(given, pd.Series | pd.DataFrame) and isinstance(self.frame, pd.DataFrame)
        if is_labelled and not given.index.equals(self.index):
            if not (given.index.is_unique and self.index.isin(given.index).all()):
                raise ArgumentError(
                    f"The index of {argument} does not match the data's. Pass .to_numpy() to pair them by position."
                )
            given = given.reindex(self.index)
        shape = shape_of(given, argument)
        if shape[:1] != (len(self),) or len(shape) != dimensions:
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
