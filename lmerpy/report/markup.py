"""Tables as text, Markdown, HTML and LaTeX. tabulate lays them out; whatever is in a cell stays text."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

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
    | {"\N{MINUS SIGN}": "$-$", "\N{MULTIPLICATION SIGN}": "$\\times$", "\N{EM DASH}": "\\textemdash{}"}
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
NO_MATH = "tex2jax_ignore mathjax_ignore"  # the classes of an element that MathJax leaves alone
_RULE = "1px solid"


class Styled(str):
    """Text of which some is in italics: every second one of its `parts`."""

    parts: tuple[str, ...]

    def __new__(cls, parts: Sequence[str]) -> Self:
        self = super().__new__(cls, "".join(parts))
        self.parts = tuple(parts)
        return self

    def __getnewargs__(self) -> tuple[Any]:
        return (self.parts,)

    @classmethod
    def of(cls, template: str) -> Self:
        """Braces mark the italics. The template is never a user's text."""
        return cls(re.split("[{}]", template))

    @classmethod
    def joined(cls, texts: Sequence[str]) -> Self:
        """With spaces between them."""
        parts = [""]
        for place, text in enumerate(texts):
            own = text.parts if isinstance(text, Styled) else (text,)
            if len(parts) % 2 == 0:
                parts.append("")
            parts[-1] += f" {own[0]}" if place else own[0]
            parts += own[1:]
        return cls(parts)


def _with_italics(text: str, escape: Callable[[str], str], before: str, after: str) -> str:
    parts = map(escape, text.parts if isinstance(text, Styled) else [text])
    return "".join(f"{before}{part}{after}" if place % 2 else part for place, part in enumerate(parts))


def latex_text(text: str) -> str:
    return _with_italics(text, _latex_escaped, "\\textit{", "}")


def _latex_escaped(text: str) -> str:
    """A hyphen that stands before a number, and after no word, is a minus sign."""
    return _SYMBOL.sub(_greek, re.sub(r"(?<![^\s({}])-\{\}(?=\d)", "$-$", one_line(text).translate(_LATEX)))


def _greek(match: re.Match[str]) -> str:
    name = unicodedata.name(match[0]).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.capitalize() if match[0].isupper() else name.lower()}$"


def markdown_text(text: str) -> str:
    return _with_italics(text, lambda part: one_line(part).translate(_MARKDOWN), "*", "*")


def html_text(text: str) -> str:
    """In ASCII, so that it reads the same in a file of any encoding."""
    marked = _with_italics(text, lambda part: html.escape(one_line(part)), "<i>", "</i>")
    return marked.encode("ascii", "xmlcharrefreplace").decode()


class Spanner(NamedTuple):
    """A heading above the columns from `start` up to `stop`. Spanners follow one another without gaps."""

    text: str
    start: int
    stop: int


@dataclass(frozen=True)
class Grid:
    """Cells of text. Each column is aligned "left", "right" or "center", and a rule stands above each of `breaks`."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    alignments: Sequence[str]
    breaks: Sequence[int] = ()
    spanners: Sequence[Spanner] = ()

    def _lines(self, style: str, escape: Callable[[str], str]) -> list[str]:
        from tabulate import tabulate

        cells = [[*map(escape, row)] for row in self.rows]
        options: dict[str, Any] = {"colalign": self.alignments} if cells else {}
        return tabulate(cells, [*map(escape, self.headings)], style, disable_numparse=True, **options).split("\n")

    def _ruled(self, body: Sequence[str], rule: str) -> list[str]:
        lines = []
        for place, row in enumerate(body):
            lines += [rule, row] if place in self.breaks else [row]
        return lines

    def text(self) -> str:
        heading, dashes, *body = self._lines("simple", one_line)
        columns = [match.span() for match in re.finditer("-+", dashes)]
        above = ""
        for spanner in self.spanners:
            left = columns[spanner.start][0]
            name = f" {one_line(spanner.text)} ".center(columns[spanner.stop - 1][1] - left, "-")
            above = above.ljust(left) + name
        rule = "-" * len(dashes)
        return "\n".join([*filter(None, [above]), heading, rule, *self._ruled(body, rule), rule])

    def markdown(self) -> str:
        """A pipe table has one row of headings, so those under spanners become its first row."""
        if not self.spanners:
            return "\n".join(self._lines("pipe", markdown_text))
        names = {spanner.start: spanner.text for spanner in self.spanners}
        headings = [names.get(place, "") for place in range(len(self.headings))]
        return Grid(headings, [self.headings, *self.rows], self.alignments).markdown()

    def latex(self) -> str:
        begin, _, heading, _, *body, _, end = self._lines("latex_raw", latex_text)
        above = []
        if self.spanners:
            names = (
                f"\\multicolumn{{{stop - start}}}{{c}}{{{latex_text(text)}}}" for text, start, stop in self.spanners
            )
            rules = (f"\\cmidrule(lr){{{start + 1}-{stop}}}" for _, start, stop in self.spanners)
            above = [" &" * self.spanners[0].start + f" {' & '.join(names)} \\\\", " ".join(rules)]
        rows = self._ruled(body, "\\midrule")
        return "\n".join([begin, "\\toprule", *above, heading, "\\midrule", *rows, "\\bottomrule", end])

    def self_styled_html(self) -> str:
        """With the style on each cell, since a word processor keeps no style sheet and no rule of a row."""

        def cell(tag: str, text: str, side: str, borders: Sequence[str], span: int = 1) -> str:
            style = f"padding:2pt 6pt;white-space:nowrap;font-weight:normal;text-align:{side}"
            rules = "".join(f";border-{border}:{_RULE}" for border in borders)
            spanned = f' colspan="{span}"' if span > 1 else ""
            return f'<{tag}{spanned} style="{style}{rules}">{html_text(text)}</{tag}>'

        def row(tag: str, texts: Sequence[str], borders: Sequence[str]) -> str:
            cells = (cell(tag, text, side, borders) for text, side in zip(texts, self.alignments, strict=True))
            return f"<tr>{''.join(cells)}</tr>"

        head = [row("th", self.headings, ["bottom"] if self.spanners else ["top", "bottom"])]
        if self.spanners:
            names = (cell("th", text, "center", ["top", "bottom"], stop - start) for text, start, stop in self.spanners)
            head.insert(0, f"<tr>{cell('th', '', 'left', ['top'], self.spanners[0].start)}{''.join(names)}</tr>")
        body = []
        for place, texts in enumerate(self.rows):
            borders = {"top": place in self.breaks, "bottom": place == len(self.rows) - 1}
            body.append(row("td", texts, [border for border, is_ruled in borders.items() if is_ruled]))
        lines = ["<thead>", *head, "</thead>", "<tbody>", *body, "</tbody>"]
        return "\n".join(['<table style="border-collapse:collapse;width:auto">', *lines, "</table>"])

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
    return "\n".join([f'<div class="lmerpy {NO_MATH}">', _STYLE, *parts, "</div>"])
