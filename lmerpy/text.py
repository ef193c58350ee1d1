"""Numbers and tables as R prints them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import views

_LINE_WIDTH = 100  # of a table
_VECTOR_WIDTH = 80  # of a named vector
_EXPONENT_WIDTH = 4  # as in e+05
_SMALL_P = 1e-4  # smaller p-values are formatted apart from the others, so that those keep fixed notation
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
LEGEND = "---\nSignif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def numbers(values: Any, digits: int, missing: str = "NA") -> list[str]:
    """Numbers in one format that gives each up to `digits` significant digits, as R's `format` does."""
    values = np.asarray(values, dtype=np.float64).ravel() + 0.0  # the sum turns -0 into 0
    style = _shortest_style(values[np.isfinite(values)], digits)
    return [missing if np.isnan(value) else format(value, style).replace("inf", "Inf") for value in values]


def _shortest_style(finite: np.ndarray, digits: int) -> str:
    """The format of fixed notation, unless scientific notation is narrower. Trailing zeros need no room."""
    whole_digits = 1
    decimals = 0
    mantissa_decimals = 0
    for value in finite:
        mantissa, exponent = f"{abs(value):.{digits - 1}e}".split("e")
        needed = len(mantissa[2:].rstrip("0"))
        whole_digits = max(whole_digits, int(exponent) + 1)
        decimals = max(decimals, needed - int(exponent))
        mantissa_decimals = max(mantissa_decimals, needed)
    fixed_width = whole_digits + _fraction_width(decimals)
    scientific_width = 1 + _fraction_width(mantissa_decimals) + _EXPONENT_WIDTH
    return f".{decimals}f" if fixed_width <= scientific_width else f".{mantissa_decimals}e"


def _fraction_width(decimals: int) -> int:
    """With the decimal point."""
    return decimals + 1 if decimals else 0


def number(value: float, digits: int) -> str:
    return numbers([value], digits)[0]


def p_values(values: Any, digits: int) -> list[str]:
    """As R's `format.pval` writes them. NaN is blank."""
    values = np.asarray(values, dtype=np.float64)
    shown = np.full(len(values), "", dtype=object)
    floor = np.finfo(np.float64).eps
    for group in (values >= _SMALL_P, (values >= floor) & (values < _SMALL_P)):
        shown[group] = numbers(values[group], digits)
    if digits > 3:
        below_floor = f"< {floor:.1e}"
    else:
        below_floor = f"<{floor:.0e}"
        if max(map(len, shown), default=0) > len(below_floor):  # there is room for a space
            below_floor = f"< {floor:.0e}"
    shown[values < floor] = below_floor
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
        used = len(blocks[-1][0])
        has_columns = used > margin
        overflows = used + 1 + width > _LINE_WIDTH
        if has_columns and overflows and heading:  # the stars have no heading, and stay beside their column
            blocks.append([label.ljust(margin) for label in labels])
        align = str.ljust if heading in left else str.rjust
        blocks[-1] = [f"{line} {align(cell, width)}" for line, cell in zip(blocks[-1], cells, strict=True)]
    return "\n".join(line.rstrip() for block in blocks for line in block)


def named_numbers(values: Mapping[str, str], gap: int = 1) -> str:
    """A named vector: names above, values below, all of one width."""
    width = max(len(text) for pair in values.items() for text in pair)
    pairs = list(values.items())
    per_line = max(_VECTOR_WIDTH // (width + gap), 1)
    separator = " " * gap
    lines = []
    for start in range(0, len(pairs), per_line):
        shown = pairs[start : start + per_line]
        lines.append(separator.join(one_line(name).rjust(width) for name, _ in shown))
        lines.append(separator.join(one_line(value).rjust(width) for _, value in shown))
    return "\n".join(lines)


def stars(p: float) -> str:
    return next((mark for level, mark in _STARS if p < level), "")


def starred_cells(table: pd.DataFrame, digits: int, together: Sequence[str] = ()) -> dict[str, list[str]]:
    """Each column as text, and last the significance stars, under no name. Those in `together` share their decimals."""
    cells: dict[str, list[str]] = {}
    together = [name for name in together if name in table]
    if together:
        joint = table[together].to_numpy(np.float64)
        smallest = np.abs(joint[np.isfinite(joint) & (joint != 0)]).min(initial=10.0 ** (digits - 2))
        exponent = int(np.floor(np.log10(smallest)))
        decimals = max(1, digits - 1 - exponent)
        shown = numbers(np.round(joint.T, decimals), digits)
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
        printed.heading = heading
        printed.notes = tuple(notes)
        return printed

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.heading, starred_table(self, 5), *self.notes]))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self, copy=True)
