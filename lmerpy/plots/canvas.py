"""What all figures share: their panels, their colours, and labels that are never read as markup."""

import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lmerpy.errors import ArgumentError, LimitError

# Okabe and Ito's (2008) palette, which colour-blind readers can tell apart. Markers repeat the distinction.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
BLUE = COLOURS[0]
RED = COLOURS[1]
LIGHT = "#9CC7E4"
DARK = "#02304D"
GREY = "#666666"
PLAIN = {"parse_math": False, "usetex": False}  # for text from the data, in which $ and _ mean themselves
MOST_PANELS = 100
MOST_LABELS = 60
_MOST_LINES = 3
_TICK_WIDTH = 40
_LETTER = 0.068  # the width of small text, in inches
_LINE = 0.17  # its height


def wrapped(text: object, width: int) -> str:
    """Lines of at most `width` characters, broken after punctuation where there is some."""
    lines = re.findall(rf".{{1,{width}}}$|.{{{width // 3},{width}}}(?<=[ :,|\[._])|.{{1,{width}}}", str(text))
    if len(lines) > _MOST_LINES:
        lines = [lines[0], lines[1] + "\N{HORIZONTAL ELLIPSIS}", lines[-1]]
    return "\n".join(line.rstrip() for line in lines)


def check_series(count: int, what: str, remedy: str) -> None:
    if count > len(COLOURS):
        raise LimitError(f"{what} would need {count:,} colours; only {len(COLOURS)} can be told apart. {remedy}")


def name_ticks(axis: Any, labels: Sequence[Any], most: int = MOST_LABELS) -> float:
    """Label the places 0, 1, ... of an axis, or `most` at even steps. Returns the longest line's inches."""
    step = max(math.ceil(len(labels) / most), 1)
    shown = [wrapped(name, _TICK_WIDTH) for name in labels[::step]]
    axis.set_ticks(range(0, len(labels), step), shown, fontsize="small", **PLAIN)
    return _LETTER * max((len(line) for name in shown for line in name.split("\n")), default=0)


def rows_height(labels: Sequence[Any], least: float = 0.0, most: int = MOST_LABELS) -> float:
    """Inches for a panel with a row for each label."""
    lines = max(wrapped(name, _TICK_WIDTH).count("\n") + 1 for name in labels[:1000])
    return 1.0 + min(len(labels), most) * max(0.16 * lines + 0.1 * (len(labels) <= 12), least)


def key(**style: Any) -> Any:
    """A sample of a line or marker, for a legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], **style)


def series_keys(names: Iterable[Any], **style: Any) -> list[tuple[str, Any]]:
    """A legend's entries, for series that take the colours and markers in their order."""
    series = zip(names, COLOURS, MARKERS, strict=False)
    return [(name, key(color=colour, marker=marker, **style)) for name, colour, marker in series]


def _close_if_inline(figure: Any, **_: Any) -> None:
    """A notebook shows a cell's value and then every open figure, so a figure that is the value must close."""
    from matplotlib import get_backend, pyplot

    if "inline" in get_backend():
        pyplot.close(figure)


class Panels:
    """The caller's axes, or a new pyplot figure with `count` panels of `size` inches."""

    def __init__(
        self,
        ax: Any,
        count: int = 1,
        size: tuple[float, float] | None = None,
        columns: int | None = None,
        *,
        remedy: str = "",
        **layout: Any,
    ) -> None:
        if count > MOST_PANELS:
            raise LimitError(f"That makes {count:,} panels; the limit is {MOST_PANELS}. {remedy}")
        self.is_own = ax is None
        self._title_lines = 1
        self.columns = min(count, columns or (count if count <= 3 else math.ceil(math.sqrt(count))))
        self.size = size or ((5, 3.5) if count == 1 else (2.7, 2.2))
        self.axes = self._new(count, layout) if ax is None else _given(ax, count)
        self.figure = self.axes[0].figure.figure  # the root, if they are in a subfigure
        self.figure._repr_mimebundle_ = partial(_close_if_inline, self.figure)
        for panel in self.axes:
            panel.spines[["top", "right"]].set_visible(False)

    def _new(self, count: int, layout: Mapping[str, Any]) -> list[Any]:
        from matplotlib import pyplot  # slow to import

        rows = math.ceil(count / self.columns)
        inches = self.size[0] * self.columns + 0.4, self.size[1] * rows + 0.4
        axes = pyplot.subplots(rows, self.columns, figsize=inches, layout="constrained", squeeze=False, **layout)[1]
        axes[0, 0].figure.get_layout_engine().set(w_pad=0.06, h_pad=0.06)
        for place in range(count, axes.size):
            axes.flat[place - self.columns].tick_params(labelbottom=True)
            axes.flat[place].remove()
        for panel in axes.flat[:count]:
            panel.tick_params(labelsize="small")
            panel.locator_params(nbins=5 if self.size[0] < 3 else 7, steps=[1, 2, 5, 10])
        return list(axes.flat[:count])

    def grow(self, width: float = 0.0, height: float = 0.0) -> None:
        """Add inches to a new figure, so that long text does not squeeze its panels."""
        if self.is_own:
            self.figure.set_size_inches(self.figure.get_size_inches() + np.maximum([width, height], 0))

    def name_rows(self, labels: Sequence[Any]) -> None:
        """Label the heights 0, 1, ... of the only panel."""
        self.grow(width=name_ticks(self.axes[0].yaxis, labels) - 1.2)

    def name_columns(self, labels: Sequence[Any], most: int) -> None:
        """Label the places 0, 1, ... of every panel: side by side if they fit when broken at spaces, else upright."""
        inches = self.size[0] if self.is_own else self.axes[0].bbox.width / self.figure.dpi
        room = max(int(0.85 * inches / _LETTER / min(len(labels), most)) - 1, 1)
        broken = [textwrap.wrap(str(name), room, break_long_words=False) for name in labels[: most + 1]]
        fits = len(labels) <= most and all(len(lines) <= _MOST_LINES for lines in broken)
        fits = fits and all(len(line) <= room for lines in broken for line in lines)
        for place, ax in enumerate(self.axes):
            length = name_ticks(ax.xaxis, labels, most)
            if fits:
                ax.set_xticklabels(["\n".join(lines) for lines in broken], fontsize="small", **PLAIN)
            elif length > _LETTER * room:
                ax.tick_params(axis="x", labelrotation=90)
                if self.is_own:  # between two rows they would leave a wide gap
                    ax.tick_params(labelbottom=place // self.columns == (len(self.axes) - 1) // self.columns)
            ax.set_xlim(-0.5, len(labels) - 0.5)
        self.grow(height=_LINE * (max(map(len, broken)) - 1) if fits else length - _LINE)

    def title(self, ax: Any, text: object) -> None:
        text = wrapped(text, int(self.size[0] * 11))
        ax.set_title(text, fontsize="medium", **PLAIN)
        more = text.count("\n") + 1 - self._title_lines
        if more > 0:
            self.grow(height=more * _LINE * math.ceil(len(self.axes) / self.columns))
            self._title_lines += more

    def label(self, x: str | None = None, y: str | None = None) -> None:
        """Axis labels that hold for all panels."""
        if self.is_own and len(self.axes) > 1:
            for put, text in ((self.figure.supxlabel, x), (self.figure.supylabel, y)):
                if text:
                    put(wrapped(text, 50), fontsize="medium", **PLAIN)
        else:
            for ax in self.axes:
                label_axes(ax, x, y)

    def legend(self, entries: Sequence[tuple[str, Any]], title: str | None = None) -> None:
        """Above a new figure, where it hides nothing; otherwise inside the first panel."""
        # matplotlib would drop a label that starts with an underscore, so the labels go in afterwards.
        handles = [handle for _, handle in entries]
        blanks = ["-"] * len(entries)
        style = {"frameon": False, "fontsize": "small", "title_fontsize": "small", "columnspacing": 1.2}
        if self.is_own:
            widths = np.sort([0.55 + _LETTER * min(len(text), 30) for text, _ in entries])[::-1]  # in inches
            columns = max(int(np.sum(widths.cumsum() < self.figure.get_figwidth())), 1)
            legend = self.figure.legend(handles, blanks, loc="outside upper center", ncols=columns, **style)
            lines = sum(wrapped(text, 30).count("\n") + 1 for text, _ in entries)
            self.grow(height=_LINE * (math.ceil(lines / columns) - 1 + bool(title)))
        else:
            legend = self.axes[0].legend(handles, blanks, loc="best", **style)
        for shown, (text, _) in zip(legend.get_texts(), entries, strict=True):
            shown.set(text=wrapped(text, 30), **PLAIN)
        if title:
            legend.set_title(wrapped(title, 60))
            legend.get_title().set(**PLAIN)


def label_axes(ax: Any, x: str | None = None, y: str | None = None, width: int = 45) -> None:
    for put, text in ((ax.set_xlabel, x), (ax.set_ylabel, y)):
        if text:
            put(wrapped(text, width), **PLAIN)


def _given(ax: Any, count: int) -> list[Any]:
    from matplotlib.axes import Axes

    axes = list(np.ravel(np.array(ax, dtype=object)))
    if not all(isinstance(panel, Axes) for panel in axes):
        raise ArgumentError(f"ax must be matplotlib axes, as plt.subplots() gives them, not {type(ax).__name__}.")
    if len(axes) < count:
        raise ArgumentError(f"This figure has {count} panels, but ax has {len(axes)}. Pass {count} axes, or none.")
    return axes[:count]
