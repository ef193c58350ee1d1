"""A finished table, with its title and notes, in each format that a manuscript takes."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, listing
from lmerpy.report import markup

_NOTE = markup.Styled.of("{Note}.")
_PAGE = '<!DOCTYPE html>\n<html><head><meta charset="utf-8"><title>Table</title></head><body>\n{}\n</body></html>'


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable:
    """From `model_table` or `apa_table`. It prints as text, and as HTML in a notebook."""

    _cells: pd.DataFrame
    _grid: markup.Grid
    title: str | None
    notes: tuple[str, ...]
    is_apa: bool

    def to_frame(self) -> pd.DataFrame:
        """The cells as text. Those of fits are indexed by `part` and `term`, and `statistic` if that has a row."""
        return self._cells.copy()

    @property
    def _paragraphs(self) -> Sequence[str]:
        """APA style has one general note."""
        return [markup.Styled.joined([_NOTE, *self.notes])] if self.is_apa and self.notes else self.notes

    def to_text(self) -> str:
        """For a console or a plain file."""
        return "\n".join(filter(None, [self.title, self._grid.text(), *self._paragraphs]))

    def to_markdown(self) -> str:
        """A pipe table, as GitHub, Pandoc and Quarto read it."""
        mark = "*" if self.is_apa else "**"
        title = self.title and f"{mark}{markup.markdown_text(self.title.strip())}{mark}"
        return "\n\n".join(filter(None, [title, self._grid.markdown(), *map(markup.markdown_text, self._paragraphs)]))

    def to_html(self) -> str:
        """A fragment whose cells carry their own rules and alignment, so that those survive pasting into Word."""
        tag = "i" if self.is_apa else "b"
        title = [f"<p><{tag}>{markup.html_text(self.title)}</{tag}></p>"] if self.title else []
        notes = [f'<p style="margin:4pt 0">{markup.html_text(note)}</p>' for note in self._paragraphs]
        return "\n".join([f'<div class="{markup.NO_MATH}">', *title, self._grid.self_styled_html(), *notes, "</div>"])

    @public
    def to_latex(self, label: str | None = None) -> str:
        """A `table` environment, which needs the booktabs package. `label` is the key by which to refer to it."""
        if label is not None and not (isinstance(label, str) and re.fullmatch(r"[\w:./-]+", label)):
            raise ArgumentError(f"label must be a key of letters, digits and :_./-, such as 'tab:fits', not {label!r}.")
        lines = ["\\begin{table}", "\\centering"]
        if self.title or label:  # only a caption gives a table its number
            lines.append(f"\\caption{{{markup.latex_text(self.title or '')}}}")
        if label:
            lines.append(f"\\label{{{label}}}")
        notes = [f"\\par{{\\footnotesize {markup.latex_text(note)}}}" for note in self._paragraphs]
        return "\n".join([*lines, self._grid.latex(), *notes, "\\end{table}"])

    @public
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table in the format of the file's ending: ".html", which Word opens, ".md", ".tex" or ".txt"."""
        formats = {
            ".html": lambda: _PAGE.format(self.to_html()),
            ".md": self.to_markdown,
            ".tex": self.to_latex,
            ".txt": self.to_text,
        }
        ending = Path(path).suffix.lower()
        if ending not in formats:
            raise ArgumentError(
                f"A table's file must end in one of {listing(formats)}, not {ending!r}. Word opens the .html file."
            )
        Path(path).expanduser().write_text(formats[ending]() + "\n", encoding="utf-8")

    __repr__ = to_text
    _repr_html_ = to_html
