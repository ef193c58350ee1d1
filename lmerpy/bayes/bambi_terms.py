"""A design's terms as Bambi's formulas spell them, and its draws under the names that Bambi gives those.

A term keeps its own spelling if Bambi makes the same columns of it. In any other, such as `poly(x, 2)` or a factor with
sum contrasts, each column becomes a function of the data, which lmerpy evaluates. Nothing here needs Bambi.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit, Specification
from lmerpy.design.columns import Coded, Layout
from lmerpy.design.design import Design, Grouping, RandomTerm
from lmerpy.design.predictors import is_rate
from lmerpy.design.values import Factor
from lmerpy.formula.nodes import Name, Node

_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_.]*")
_TAKEN = {"Intercept", "True", "False", "None", "common", "group_specific", "chain", "draw"}  # by Bambi and ArviZ


def key(name: str) -> str:
    """A name that ArviZ and PyMC take, for which "/" would make a path."""
    return name.replace("/", "\N{DIVISION SLASH}")


def effects_key(term: RandomTerm) -> str:
    """The name of a term's effects (k, G), in `fit.idata` and in `fit.pymc` alike."""
    return key(f"b[{term.name}]")


def effects_dims(term: RandomTerm) -> tuple[str, str]:
    """The names of those effects' two dimensions."""
    return key(f"{term.name}_effect"), key(f"{term.name}_level")


def _identifier(text: str, taken: Iterable[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    name = name if name[:1].isalpha() else f"x{name}"
    while name in taken:
        name += "_"
    return name


def response_name(design: Design, taken: set[str]) -> str:
    """The response's column if it is one, and else a name made from its text."""
    node = design.formula.response
    assert node is not None
    if isinstance(node, Name) and _PLAIN.fullmatch(node.name) and node.name not in taken | _TAKEN:
        return node.name
    return _identifier(node.text, taken | _TAKEN | set(design.table.columns))


@dataclass(frozen=True)
class ColumnFunction:
    """A function of some of the data's columns."""

    function: str
    arguments: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.function}({', '.join(self.arguments)})"

    @property
    def text(self) -> str:
        quoted = [name if _PLAIN.fullmatch(name) else f"`{name}`" for name in self.arguments]
        return f"{self.function}({', '.join(quoted)})"


@dataclass(frozen=True, eq=False)
class Term:
    """Some columns of X, or some effects of a group term, that are one term to Bambi."""

    predictor: int
    spelling: str | ColumnFunction  # "1" for an intercept
    places: list[int]  # in X, or among the group term's effects, in Bambi's order
    labels: list[str] | None = None  # of the columns of a factor
    source: tuple[Layout, int] | None = None  # of a function: the layout that makes its column, and the column's place

    @property
    def index(self) -> list[int] | int:
        """Only a factor's coefficients are a vector to Bambi."""
        return self.places if self.labels else self.places[0]

    @property
    def name(self) -> str:
        return self.spelling.name if isinstance(self.spelling, ColumnFunction) else self.spelling

    @property
    def fixed_name(self) -> str:
        """Outside a bar, Bambi calls the term 1 "Intercept"."""
        return "Intercept" if self.name == "1" else self.name

    @property
    def text(self) -> str:
        return self.spelling.text if isinstance(self.spelling, ColumnFunction) else self.spelling


@dataclass(frozen=True, eq=False)
class Variable:
    """One of the Bambi model's coefficients or group effects."""

    name: str
    term: int | None  # the place of the design's group term
    places: list[int] | int
    coords: dict[str, list[str]]  # of its dims, in their order


class Translation:
    """A design's fixed terms (`common`, in Bambi's word), its `groupings` and the effects of its `groups`."""

    def __init__(self, specification: Specification) -> None:
        self.specification = specification
        self.design = design = specification.design
        family = specification.family
        self.prefixes = ["", *(f"{name}_" for name in family.predicted[1:])]
        self.reserved = _TAKEN | set(family.links) | {choice.name for choice in specification.priors.further}
        self._functions: set[str] = set()
        self.own_spelling: set[str] = set()  # the variables that Bambi reads itself
        self.common = [
            term
            for place, predictor in enumerate(design.predictors)
            if family.predicted[place] not in family.rates
            for term in self._common_terms(place, predictor.fixed, predictor.columns.start)
        ]
        self.groupings = {name: self._grouping(grouping) for name, grouping in design.groupings.items()}
        self.groups: dict[int, list[Term]] = {}  # by the place of the design's term
        for place, term in enumerate(design.terms):
            if not is_rate(term):
                self.groups[place] = self._group_terms(term)

    def call(self, name: str, nodes: Iterable[Node]) -> ColumnFunction:
        """A new function, named after `name`, of the columns that `nodes` use."""
        function = _identifier(name, ())
        function = _identifier(function if "_" in function else f"{function}_of", self._functions)
        self._functions.add(function)
        used = [part.name for node in nodes for part in node.walk() if isinstance(part, Name)]
        return ColumnFunction(function, tuple(name for name in dict.fromkeys(used) if name in self.design.table))

    def _is_plain(self, node: Node) -> bool:
        if not (isinstance(node, Name) and _PLAIN.fullmatch(node.name)):
            return False
        return node.name not in self.reserved and node.name in self.design.table

    def _levels(self, node: Node, coded: Coded) -> list[str] | None:
        """The labels that Bambi gives a variable's columns: none for a number. None if it cannot make them."""
        value = self.design.values[coded.variable]
        if not self._is_plain(node) or not isinstance(value, Factor | np.ndarray):
            return None
        if not isinstance(value, Factor):
            return []
        labels = list(map(str, value.levels.tolist()))
        if coded.contrast is None:
            return labels
        return labels[1:] if np.array_equal(coded.contrast.matrix, np.eye(len(labels))[:, 1:]) else None

    def _common_terms(self, predictor: int, layout: Layout, start: int) -> list[Term]:
        priors = self.specification.priors.coefficients
        terms = [Term(predictor, "1", [start])] if layout.terms.intercept else []
        kept: set[frozenset[str]] = {frozenset()} if layout.terms.intercept else set()
        for index, nodes in enumerate(layout.terms.terms):
            own = np.flatnonzero(layout.term_of_column == index)
            coded = layout.coded[layout.place_in_coded(index)]
            levels = [self._levels(node, variable) for node, variable in zip(nodes, coded, strict=True)]
            names = frozenset(variable.variable for variable in coded)
            has_factor = any(levels)
            # Where a factor lacks one of its margins, Bambi's rule for coding it is not R's.
            is_alone = len(layout.terms.terms) == len(nodes) == 1 and coded[0].contrast is None
            has_margins = is_alone or all(names - {name} in kept for name in names)
            has_one_kind = len({priors[start + place].used.distribution for place in own}) == 1
            if None in levels or not has_one_kind or (has_factor and not has_margins):
                terms += [self._column(predictor, layout, place, start + place, nodes) for place in own.tolist()]
                continue
            kept.add(names)
            self.own_spelling |= names
            widths = [len(variable.suffixes) for variable in coded]
            places = (start + own).reshape(widths[::-1]).T.ravel().tolist()  # R varies the first variable fastest
            labels = [", ".join(cell) for cell in itertools.product(*filter(None, levels))] if has_factor else None
            terms.append(Term(predictor, ":".join(variable.variable for variable in coded), places, labels))
        return terms

    def _column(self, predictor: int, layout: Layout, own: int, place: int, nodes: Sequence[Node]) -> Term:
        return Term(predictor, self.call(layout.names[own], nodes), [int(place)], source=(layout, int(own)))

    def _grouping(self, grouping: Grouping) -> str | ColumnFunction:
        node, *others = grouping.variables
        is_a_number_too = isinstance(self.design.values.get(node.text), np.ndarray) and any(
            node.text in layout.terms.variables
            for layout in (self.design.fixed, *(t.layout for t in self.design.terms))
        )
        if others or not self._is_plain(node) or is_a_number_too:
            return self.call(grouping.name, grouping.variables)
        return node.text

    def _group_terms(self, term: RandomTerm) -> list[Term]:
        """Bambi codes a factor in full unless some term of the same grouping has an intercept, and repeats no term."""
        sharing = [place for place in self.groups if self.design.terms[place].grouping is term.grouping]
        spelt = {(other.predictor, other.name) for place in sharing for other in self.groups[place]}
        with_intercept = {
            owner
            for other in self.design.terms
            if other.grouping is term.grouping
            for (_, layout, own), owner in zip(_sources(other), other.predictors, strict=True)
            if not layout.source_of_column(own)
        }
        terms = []
        sources = [(row, layout, own, layout.term_of_column[own]) for row, layout, own in _sources(term)]
        for (layout, index), members in itertools.groupby(sources, key=lambda source: (source[1], source[3])):
            rows, _, places, _ = map(list, zip(*members, strict=True))
            predictor = int(term.predictors[rows[0]])
            nodes = layout.source_of_column(places[0])
            name = nodes[0].text if nodes else "1"
            levels: list[str] | None = []
            if nodes:
                (coded, *others) = layout.coded[layout.place_in_coded(index)]
                levels = None if others or len(rows) < len(coded.suffixes) else self._levels(nodes[0], coded)
                if levels and (len(levels) == 1 or (coded.contrast is None) == (predictor in with_intercept)):
                    levels = None
            if levels is None or (predictor, name) in spelt:
                used = nodes or term.grouping.variables
                terms += [
                    self._column(predictor, layout, own, row, used) for row, own in zip(rows, places, strict=True)
                ]
            else:
                self.own_spelling |= {node.text for node in nodes}
                terms.append(Term(predictor, name, rows, levels or None))
        return terms

    def common_name(self, term: Term) -> str:
        """Its variable's name in Bambi's model."""
        if isinstance(term.spelling, ColumnFunction):
            name = key(self.design.fixed.names[term.places[0]])
            return f"{name}.beta" if name in self.reserved else name
        return self.prefixes[term.predictor] + term.fixed_name

    @property
    def variables(self) -> list[Variable]:
        found = []
        for term in self.common:
            name = self.common_name(term)
            coords = {f"{name}_dim": term.labels} if term.labels else {}
            found.append(Variable(name, None, term.index, coords))
        for place, terms in self.groups.items():
            grouping = key(self.grouping_name(place))
            levels = list(map(str, self.design.terms[place].grouping.levels))
            for term in terms:
                effect = self.prefixes[term.predictor] + key(term.name)
                coords = {f"{effect}__expr_dim": term.labels} if term.labels else {}
                coords[f"{grouping}__factor_dim"] = levels
                found.append(Variable(f"{effect}|{grouping}", place, term.index, coords))
        return found

    def grouping_name(self, place: int) -> str:
        spelling = self.groupings[self.design.terms[place].grouping.name]
        return spelling.name if isinstance(spelling, ColumnFunction) else spelling


def _sources(term: RandomTerm) -> list[tuple[int, Layout, int]]:
    """For each effect: its row, the layout of its own bar, and its column there."""
    columns = [(part, own) for part in term.layout.by_predictor for own in range(len(part.names))]
    return [(row, layout, own) for row, (layout, own) in enumerate(columns[term.part])]


def bambi_draws(fit: BayesFit) -> dict[str, Floats]:
    """The draws (chains, draws, ...) that Bambi's methods look for."""
    found = {}
    for variable in Translation(fit.specification).variables:
        source = fit.draws.beta if variable.term is None else fit.draws.effects[variable.term]
        found[variable.name] = fit.by_chain(source[:, variable.places])
    for choice, values in zip(fit.priors.further, fit.draws.further.T, strict=True):
        found[choice.name] = fit.by_chain(values)
    return found
