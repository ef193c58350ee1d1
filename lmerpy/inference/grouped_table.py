"""Tables that print as those of R's emmeans do."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from lmerpy import text
from lmerpy.design.values import label
from lmerpy.inference.table_requests import Request

_ROUNDING = 1e-10  # an estimate that is this small a part of its standard error prints as 0
_LEVEL = re.compile(r"(?:Confidence level used|HPD interval probability): ([\d.]+)")
_PERCENTAGE = re.compile(r"([\d.]+)% intervals")


def stated_level(notes: Sequence[str]) -> float | None:
    """The level of a table's intervals, read from its printed notes. Their wording must match the patterns above."""
    stated = _LEVEL.search("\n".join(notes))
    if stated:
        return float(stated[1])
    percentage = _PERCENTAGE.search("\n".join(notes))
    return float(percentage[1]) / 100 if percentage else None


def cell_names(cells: pd.DataFrame) -> list[str]:
    """A name for each row of labels."""
    return [" ".join(map(label, cell)) for cell in cells.to_numpy(object)]


def _p_value_text(p: float) -> str:
    if np.isnan(p):
        return "NA"
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"


class GroupedTable(text.Printed):
    """A data frame that prints one block for each `by` group, then notes."""

    _metadata = ["heading", "notes", "by", "keys_shown", "request"]  # noqa: RUF012
    by: tuple[str, ...] = ()
    keys_shown: int = 0  # how many leading columns name the rows
    request: Request = Request()  # what its tests ask, on the scale shown; a margin of ratios is a log

    @classmethod
    def join(cls, labels: pd.DataFrame, numbers: Mapping[str, Any], by: Sequence[str], notes: Sequence[str]) -> Self:
        # A predictor may have the name of a column of results.
        renamed = {name: f"{name}.1" for name in labels.columns if name in numbers}
        columns = {name: np.ravel(values) for name, values in numbers.items()}
        table = cls(labels.rename(columns=renamed).assign(**columns))
        table.by = tuple(renamed.get(name, name) for name in by)
        table.notes = tuple(notes)
        table.keys_shown = labels.shape[1]
        return table

    def printed_cells(self, name: str, place: int) -> list[str]:
        values = self[name].to_numpy()
        if place < self.keys_shown:
            return [f"{value:.6g}" if isinstance(value, float) else label(value) for value in values]
        if name == "p.value":
            return [_p_value_text(p) for p in values]
        if name in ("t.ratio", "z.ratio", "F.ratio", "Chisq", "statistic"):
            return ["NA" if np.isnan(value) else f"{value:.3f}" for value in values]
        if name in ("df", "df2"):
            return text.numbers(values.round(1), 7)
        if name in ("estimate", "emmean") and "SE" in self.columns[self.keys_shown :]:
            values = np.where(np.abs(values) < _ROUNDING * self["SE"].to_numpy(), 0, values)
        digits = 3 if name in ("SE", "std.error") else 4
        missing = "nonEst" if place == self.keys_shown else "NA"
        return text.numbers(values, digits, missing)

    def __repr__(self) -> str:
        cells = {name: self.printed_cells(name, place) for place, name in enumerate(self.columns)}
        groups: dict[str, list[int]] = {}
        for row in range(len(self)):
            heading = ", ".join(f"{name} = {cells[name][row]}" for name in self.by)
            groups.setdefault(heading, []).append(row)
        lines = [""] * (len(self) + 1)
        for place, (name, column) in enumerate(cells.items()):
            if name not in self.by:
                width = max(map(len, (name, *column)))
                align = str.ljust if place < self.keys_shown else str.rjust
                lines = [f"{line} {align(cell, width)}" for line, cell in zip(lines, (name, *column), strict=True)]
        blocks = []
        for heading, rows in groups.items():
            block = "\n".join([lines[0], *(lines[row + 1] for row in rows)])
            blocks.append(f"{heading}:\n{block}" if heading else block)
        return "\n\n".join(filter(None, [*blocks, "\n".join(self.notes)]))
