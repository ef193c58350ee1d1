"""Tables as text, Markdown, HTML and LaTeX. tabulate lays them out; whatever is in a cell stays text."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lmerpy.text import one_line

# tabulate escapes nothing for Markdown, and for LaTeX misses '|', quotes, ligatures and a '[' or '*' that starts a row.
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}
    | {
        mark: f"\\text{name}{{}}"
        for mark, name in zip(
            "\\^~<>|`'",
            ("backslash", "asciicircum", "asciitilde", "less", "greater", "bar", "asciigrave", "quotesingle"),
            strict=True,
        )
    }
    | {'"': '\\texttt{"}', "-": "-{}"}
    # pdfLaTeX stops at these, and the default fonts of the other engines leave some of them out.
    | {mark: f"$\\{name}$" for mark, name in zip("≤≥≠≈∞", ("leq", "geq", "neq", "approx", "infty"), strict=True)}
    | {"\N{MINUS SIGN}": "$-$"}
    | {chr(0x2080 + digit): f"\\textsubscript{{{digit}}}" for digit in range(10)}
    | {mark: f"\\textsuperscript{{{digit}}}" for digit, mark in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {"⁻": "\\textsuperscript{$-$}", "⁺": "\\textsuperscript{+}"}
)
# A Greek letter that is in no Greek word is a symbol.
_SYMBOL = re.compile(r"(?<![\u0370-\u03ff])[αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ](?![\u0370-\u03ff])")
# MathJax reads a notebook's Markdown after it is rendered, when a backslash is gone, but never reads across elements.
_MARKDOWN = str.maketrans(
    {mark: f"\\{mark}" for mark in "`*_[]|~^#@"}
    | {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "<span>&#36;</span>", "\\": "<span>&#92;</span>"}
)
_STYLE = (
    "<style>.lmerpy{overflow-x:auto}.lmerpy table{white-space:nowrap;border-collapse:collapse;"
    "margin:.3em 0 .8em;table-layout:auto;width:auto;"
    "border-top:1px solid;border-bottom:1px solid;font-variant-numeric:tabular-nums}"
    ".lmerpy thead{border-bottom:1px solid}.lmerpy table td,.lmerpy table th{padding:.15em .6em;text-align:left}"
    ".lmerpy tr.rule{border-top:1px solid}.lmerpy p{margin:.4em 0;white-space:pre-line}</style>"
)


def latex_text(text: str) -> str:
    """A hyphen that stands before a number, and after no word, is a minus sign."""
    return _SYMBOL.sub(_greek, re.sub(r"(?<![^\s({}])-\{\}(?=\d)", "$-$", one_line(text).translate(_LATEX)))


def _greek(match: re.Match[str]) -> str:
    name = unicodedata.name(match[0]).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.capitalize() if match[0].isupper() else name.lower()}$"


def markdown_text(text: str) -> str:
    return one_line(text).translate(_MARKDOWN)


@dataclass(frozen=True)
class Grid:
    """Cells of text. Each column is aligned "left", "right" or "center", and a rule stands above each of `breaks`."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignments: Sequence[str]
    breaks: Sequence[int] = ()

    def _lines(self, style: str, escape: Callable[[str], str]) -> list[str]:
        from tabulate import tabulate

        cells = [[*map(escape, row)] for row in self.rows]
        options: dict[str, Any] = {"colalign": self.alignments} if cells else {}
        return tabulate(cells, [*map(escape, self.headings)], style, disable_numparse=True, **options).split("\n")

    def _ruled(self, body: Sequence[str], rule: str) -> list[str]:
        return [line for place, row in enumerate(body) for line in [rule] * (place in self.breaks) + [row]]

    def text(self) -> str:
        heading, line, *body = self._lines("simple", one_line)
        rule = "-" * len(line)
        return "\n".join([heading, rule, *self._ruled(body, rule), rule])

    def markdown(self) -> str:
        return "\n".join(self._lines("pipe", markdown_text))

    def latex(self) -> str:
        begin, _, heading, _, *body, _, end = self._lines("latex_raw", latex_text)
        rows = self._ruled(body, "\\midrule")
        return "\n".join([begin, "\\toprule", heading, "\\midrule", *rows, "\\bottomrule", end])

    def html(self) -> str:
        lines = self._lines("html", one_line)
        for place in self.breaks:
            line = lines.index("<tbody>") + 1 + place
            lines[line] = lines[line].replace("<tr>", '<tr class="rule">', 1)
        return "\n".join(lines)


class Heading(str):
    """A paragraph that introduces what follows."""


Block = Grid | str


def page(blocks: Sequence[Block]) -> str:
    """Tables and paragraphs as a fragment of HTML, which MathJax leaves alone."""

    def shown(block: Block) -> str:
        if isinstance(block, Grid):
            return block.html()
        return f"<p><b>{html.escape(block)}</b></p>" if isinstance(block, Heading) else f"<p>{html.escape(block)}</p>"

    parts = [shown(block) for block in blocks if block]
    return "\n".join(['<div class="lmerpy tex2jax_ignore mathjax_ignore">', _STYLE, *parts, "</div>"])
