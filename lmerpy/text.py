"""Numbers and tables as R prints them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import views

_LINE_WIDTH = 100
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
LEGEND = "---\nSignif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def numbers(values: Any, digits: int, missing: str = "NA") -> list[str]:
    """Numbers in one format that gives each up to `digits` significant digits, as R's `format` does."""
    values = np.asarray(values, dtype=np.float64).ravel() + 0.0
    parts = [f"{abs(value):.{digits - 1}e}".split("e") for value in values if np.isfinite(value)] or [["0", "0"]]
    needed = [(len(mantissa.replace(".", "").rstrip("0")) or 1, int(exponent)) for mantissa, exponent in parts]
    decimals = max(max(count - 1 - exponent, 0) for count, exponent in needed)
    fixed_width = max(max(exponent for _, exponent in needed), 0) + 1 + decimals + bool(decimals)
    mantissa = max(count for count, _ in needed) - 1
    style = f".{decimals}f" if fixed_width <= mantissa + bool(mantissa) + 5 else f".{mantissa}e"
    return [missing if np.isnan(value) else format(value, style).replace("inf", "Inf") for value in values]


def number(value: float, digits: int) -> str:
    return numbers([value], digits)[0]


def p_values(values: Any, digits: int) -> list[str]:
    values = np.asarray(values, dtype=np.float64)
    shown = np.full(len(values), "", dtype=object)
    floor = np.finfo(np.float64).eps
    for group in (values >= 1e-4, (values >= floor) & (values < 1e-4)):
        shown[group] = numbers(values[group], digits)
    widest = max(map(len, shown), default=0)
    shown[values < floor] = f"< {floor:.1e}" if digits > 3 else f"{'< ' if widest > 6 else '<'}{floor:.0e}"
    return shown.tolist()


def one_line(text: str) -> str:
    return text if text.isprintable() else re.sub(r"[\x00-\x1f\x7f\x85\u2028\u2029]", " ", text)


def grid(rows: Sequence[object], columns: Iterable[tuple[str, Sequence[str]]], left: Sequence[str] = ()) -> str:
    """A table of (heading, cells) columns, right-aligned but for those in `left`, wrapped when wide."""
    labels = ["", *(one_line(str(row)) for row in rows)]
    margin = max(map(len, labels))
    blocks = [[label.ljust(margin) for label in labels]]
    for heading, cells in columns:
        cells = [one_line(cell) for cell in (heading, *cells)]
        width = max(map(len, cells))
        if margin < len(blocks[-1][0]) > _LINE_WIDTH - width - 1 and heading:
            blocks.append([label.ljust(margin) for label in labels])
        align = str.ljust if heading in left else str.rjust
        blocks[-1] = [f"{line} {align(cell, width)}" for line, cell in zip(blocks[-1], cells, strict=True)]
    return "\n".join(line.rstrip() for block in blocks for line in block)


def named_numbers(values: Mapping[str, str], gap: int = 1) -> str:
    """A named vector: names above, values below, all of one width."""
    width = max(len(text) for pair in values.items() for text in pair)
    pairs, per_line = list(values.items()), max(80 // (width + gap), 1)
    lines = [pairs[start : start + per_line] for start in range(0, len(pairs), per_line)]
    return "\n".join(
        (" " * gap).join(one_line(pair[row]).rjust(width) for pair in line) for line in lines for row in (0, 1)
    )


def stars(p: float) -> str:
    return next((mark for level, mark in _STARS if p < level), "")


def starred_cells(table: pd.DataFrame, digits: int, together: Sequence[str] = ()) -> dict[str, list[str]]:
    """Each column as text, and last the significance stars, under no name. Those in `together` share their decimals."""
    cells: dict[str, list[str]] = {}
    if together:
        joint = table[list(together)].to_numpy(np.float64)
        smallest = np.abs(joint[np.isfinite(joint) & (joint != 0)]).min(initial=10.0 ** (digits - 2))
        shown = numbers(np.round(joint.T, max(1, digits - 1 - int(np.floor(np.log10(smallest))))), digits)
        cells = {name: shown[i * len(table) : (i + 1) * len(table)] for i, name in enumerate(together)}
    marks = [""] * len(table)
    for name in table.columns.difference(list(together), sort=False):
        values = table[name].to_numpy()
        if values.dtype.kind not in "fiu":
            cells[name] = [str(value) for value in values]
        elif name.startswith("Pr(") or name == "p.value":
            cells[name] = p_values(values, digits - 1)
            marks = [stars(p) for p in values]
        else:
            is_statistic = name.endswith(" value") or name in ("Chisq", "LRT")
            cells[name] = numbers(np.round(values, digits - 1) if is_statistic else values, digits, missing="")
    return cells | {"": marks}


def starred_table(table: pd.DataFrame, digits: int, together: Sequence[str] = ()) -> str:
    cells = starred_cells(table, digits, together)
    shown = grid(table.index.tolist(), cells.items(), left=[""])
    return f"{shown}\n{LEGEND}" if any(cells[""]) else shown


class Printed(views.ShownAsHtml, pd.DataFrame):
    """A data frame that prints as R's tables of tests do. Whatever is derived from it is a plain one."""

    _metadata = ["heading", "notes"]  # noqa: RUF012
    heading: str = ""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: pd.DataFrame, heading: str, notes: Sequence[str] = ()) -> "Printed":
        printed = cls(table)
        printed.heading, printed.notes = heading, tuple(notes)
        return printed

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.heading, starred_table(self, 5), *self.notes]))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self, copy=True)
