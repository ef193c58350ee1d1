"""The names of coefficients and terms as a table or a figure shows them, with the user's own words in place."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lmerpy.design.columns import Layout
from lmerpy.design.design import Design
from lmerpy.design.predictors import Stack
from lmerpy.errors import ArgumentError, suggestion

_TIMES = " \N{MULTIPLICATION SIGN} "
_TRENDS = {".L": "linear", ".Q": "quadratic", ".C": "cubic"}
INTERCEPT = "(Intercept)"


class LabelPart(NamedTuple):
    """One variable of a product, with its level or the name of its contrast."""

    variable: str
    suffix: str = ""


class Column(NamedTuple):
    """What a coefficient or a random effect multiplies."""

    predictor: str  # empty for that of the model's own formula
    pieces: tuple[LabelPart, ...]
    names_predictor: bool = False  # its first piece does, as for a parameter of a nonlinear mean

    @property
    def name(self) -> str:
        """Without the prefix of its predictor."""
        return ":".join(piece.variable + piece.suffix for piece in self.pieces)

    @property
    def meaning(self) -> tuple[str, frozenset[str]]:
        """The same for `a:b` and `b:a`."""
        return self.predictor, frozenset(piece.variable + piece.suffix for piece in self.pieces)


def _columns_of(design: Design, layout: Layout, place: int) -> Iterator[Column]:
    predictor = design.predictors[place].name
    for term in layout.coded:
        choices = [[LabelPart(coded.variable, suffix) for suffix in coded.suffixes] for coded in term]
        for pieces in itertools.product(*reversed(choices)):  # the first variable varies fastest
            if predictor in (design.options.parameters or ()):
                yield Column(predictor, (LabelPart(predictor), *pieces[::-1]), names_predictor=True)
            else:
                yield Column(predictor, pieces[::-1] or (LabelPart(INTERCEPT),))


def columns_by_name(design: Design) -> dict[str, Column]:
    """Those of the fixed and the random effects, and of a linear model's `dispformula`."""
    found: dict[str, Column] = {}
    for layout in (design.fixed, *(term.layout for term in design.terms)):
        parts = zip(layout.fed, layout.parts, strict=True) if isinstance(layout, Stack) else [(0, layout)]
        columns = [column for fed, part in parts for column in _columns_of(design, part, fed)]
        found |= zip(layout.names, columns, strict=True)
    if design.residuals is not None:
        for column in _columns_of(design, design.residuals.layout, 0):
            found.setdefault(f"disp_{column.name}", column._replace(predictor="disp"))
    return found


class Labeller:
    """Puts `labels` in the place of whole names, or of variables and levels wherever they occur.

    With `in_words`, the others are tidied too: "recipeB:temp" is "recipe [B] x temp".
    """

    def __init__(self, labels: Any, in_words: bool) -> None:
        if not isinstance(labels, Mapping | None):
            raise ArgumentError("labels maps names to others, as in {'Days': 'Days awake'}.")
        self.labels = {} if labels is None else {str(name): str(label) for name, label in labels.items()}
        self.in_words = in_words
        self.seen: dict[str, None] = {}

    def name(self, name: str, otherwise: str | None = None) -> str:
        self.seen[name] = None
        return self.labels.get(name, name if otherwise is None else otherwise)

    def column(self, name: str, column: Column | None, with_predictor: bool = True) -> str:
        """For the coefficient or effect `name`. One that no formula gave, such as a threshold, has no `column`."""
        if column is None:
            return self.name(name)
        label = self.name(column.name, self._product(column.pieces))
        if column.predictor and with_predictor and not column.names_predictor:
            label = f"{column.predictor}: {label}" if self.in_words else f"{column.predictor}_{label}"
        return self.name(name, label)

    def term(self, text: str) -> str:
        """For a row of a table of tests. A colon within a call or a quoted name joins nothing."""
        parts = text.split(":")
        is_product = all(part.count("(") == part.count(")") and part.count("`") % 2 == 0 for part in parts)
        return self.name(text, self._product([LabelPart(part) for part in parts]) if is_product else None)

    def _product(self, pieces: Sequence[LabelPart]) -> str:
        labels = [self._piece(*piece) for piece in pieces]
        is_changed = labels != [piece.variable + piece.suffix for piece in pieces]
        return (_TIMES if self.in_words or is_changed else ":").join(labels)

    def _piece(self, variable: str, suffix: str) -> str:
        bare = "Intercept" if variable == INTERCEPT else variable.replace("`", "")
        stem = self.name(variable, self.name(bare) if self.in_words or bare in self.labels else None)
        if not suffix:
            return stem
        is_spelt_out = self.in_words or stem != variable
        return self.name(variable + suffix, f"{stem} [{_TRENDS.get(suffix, suffix)}]" if is_spelt_out else None)

    def check_all_used(self, others: Iterable[str] = ()) -> None:
        known = self.seen | dict.fromkeys(others)
        for name in self.labels:
            if name not in known:
                raise ArgumentError(f"labels names {name!r}, which is no row or variable. {suggestion(name, known)}")
