"""Random-effects terms: reading `(effects | groups)`, and removing one, or a part of one, with '-'."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lmerpy.formula.algebra import Term, TermList, expand, term_text
from lmerpy.formula.nodes import Call, Chain, Literal, Name, Node, without_parentheses

# The covariance structures, and what each takes a term's effects to be. Times have an order and gaps, and share one
# variance unless hom = FALSE.
STRUCTURES = {"us": "unordered", "diag": "unordered", "cs": "unordered", "ar1": "times"}
ONE_BAR = (
    "A term has one '|'. Write (1 | a/b) for b nested in a. Only the formulas of a process model take (1 | p | g)."
)


@dataclass(frozen=True)
class Bar:
    """One `(effects | groups)`. `a/b` gives several groupings, each a tuple of crossed variables."""

    effects: TermList
    groupings: tuple[Term, ...]
    structure: str = "us"
    homogeneous: bool = False
    split: bool = False  # written with ||
    label: str | None = None  # the p of (x | p | g), which joins terms across the formulas of a process model
    removed: tuple[Term, ...] = ()  # the effects or single columns of a || term that were taken out with '-'

    @property
    def is_over_time(self) -> bool:
        """Whether the effects belong to successive times, as those of ar1() do."""
        return STRUCTURES[self.structure] == "times"

    def text(self, grouping: str) -> str:
        bars = "||" if self.split else "|"
        if self.label:
            bars = f"| {self.label} |"
        inside = f"{self.effects.text} {bars} {grouping}"
        if self.structure == "us":
            return f"({inside})"
        if self.homogeneous == self.is_over_time:  # the default
            return f"{self.structure}({inside})"
        return f"{self.structure}({inside}, hom = {Literal(self.homogeneous).text})"

    @property
    def written(self) -> str:
        """The text that gives this bar again."""
        parts = []
        for grouping in map(term_text, self.groupings):
            removals = [part_text(term_text(effect), grouping) for effect in self.removed]
            parts.append(" - ".join([self.text(grouping), *removals]))
        return " + ".join(parts)

    @property
    def meaning(self) -> object:
        """What `(1 + x + z | g)` and `(z + x | g)` have in common, apart from the grouping."""
        effects = [frozenset(term) for term in self.effects.with_intercept]
        in_order = tuple(effects) if self.is_over_time else frozenset(effects)
        is_split = self.split and bool(self.effects.terms)
        return in_order, self.structure, self.homogeneous, is_split, self.label


def part_text(effect: str, grouping: str) -> str:
    """One column of a || term, as messages name it and as '-' removes it. The intercept's text is empty."""
    return f"(0 + {effect} | {grouping})" if effect else f"(1 | {grouping})"


def is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "offset"


def is_bar(node: Node) -> bool:
    if isinstance(node, Call):
        return node.function in STRUCTURES and any(is_bar(without_parentheses(child)) for child in node.children)
    return isinstance(node, Chain) and node.operators[0] in ("|", "||")


def read_bar(node: Node) -> Bar:
    if isinstance(node, Call):
        return _read_structured_bar(node)
    assert isinstance(node, Chain)
    if node.operators == ("|", "|") and isinstance(node.operands[1], Name | Literal):
        unlabelled = replace(node, operands=node.operands[::2], operators=("|",))
        return replace(read_bar(unlabelled), label=node.operands[1].text)
    if len(node.operands) > 2:
        raise node.operands[2].error(ONE_BAR)
    effects = expand(node.operands[0])
    groups = expand(node.operands[1])
    for inner in (*effects.variables.values(), *groups.variables.values()):
        if is_bar(inner) or is_offset(inner):
            raise inner.error(
                "This cannot stand inside a random-effects term. Put each of those in parentheses, and add this "
                "with '+' outside."
            )
    if not effects.with_intercept:
        raise node.error("This term has no effects. Write (1 | g) for a random intercept.")
    if not groups.terms:
        raise node.operands[1].error("Name the grouping column after the '|', as in (1 | Subject).")
    groupings = groups.terms
    if any(isinstance(part, Chain) and "/" in part.operators for part in node.operands[1].walk()):
        groupings = tuple(term[::-1] for term in groupings[::-1])  # lme4 names the inner factor first
    return Bar(effects, groupings, split=node.operators[0] == "||")


def _read_structured_bar(call: Call) -> Bar:
    inside = without_parentheses(call.children[0])
    if not (isinstance(inside, Chain) and inside.operators == ("|",)):
        raise inside.error(f"{call.function}() takes a term with a single bar, as in {call.function}(0 + f | g).")
    homogeneous = STRUCTURES[call.function] == "times"
    for keyword, value in call.arguments[1:]:
        if keyword != "hom" or value.text not in ("TRUE", "FALSE", "T", "F") or call.function == "us":
            raise value.error("The only option is hom = TRUE or hom = FALSE, for diag(), cs() and ar1().")
        homogeneous = value.text.startswith("T")
    return replace(read_bar(inside), structure=call.function, homogeneous=homogeneous)


def without(bars: Sequence[Bar], node: Node) -> list[Bar]:
    """`bars` less the term `node`, which may be one grouping of `a/b` or a part of a || term."""
    unwanted = read_bar(node)
    left = list(bars)
    for grouping in unwanted.groupings:
        remainder = _without_whole(left, unwanted, grouping)
        if remainder is None:
            remainder = _without_parts(left, unwanted, grouping)
        if remainder is None:
            present = " + ".join(bar.written for bar in bars)
            raise node.error(
                f"There is no term {unwanted.text(term_text(grouping))} to remove. "
                + (f"The random terms are {present}. " if bars else "No random term stands before it. ")
                + "To simplify a term, remove all of it and add the simpler one."
            )
        left = remainder
    return left


def _places_on(bars: Sequence[Bar], grouping: Term) -> list[int]:
    """The bars that have this grouping, the last first."""
    places = [place for place, bar in enumerate(bars) if set(grouping) in map(set, bar.groupings)]
    return places[::-1]


def _changed(bars: list[Bar], place: int, grouping: Term, new: Bar | None) -> list[Bar]:
    """`bars`, in which one grouping of the bar at `place` has the effects of `new`, or none."""
    old = bars[place]
    instead = []
    for own in old.groupings:
        bar = new if set(own) == set(grouping) else old
        if bar is not None:
            instead.append(replace(bar, groupings=(own,)))
    return [*bars[:place], *instead, *bars[place + 1 :]]


def _without_whole(bars: list[Bar], unwanted: Bar, grouping: Term) -> list[Bar] | None:
    for place in _places_on(bars, grouping):
        if bars[place].meaning == unwanted.meaning:
            return _changed(bars, place, grouping, None)
    return None


def _without_parts(bars: list[Bar], unwanted: Bar, grouping: Term) -> list[Bar] | None:
    effects = unwanted.effects.with_intercept
    is_correlated = len(effects) > 1 and not unwanted.split
    if is_correlated or unwanted.structure != "us" or unwanted.label:
        return None
    for effect in effects:
        places = [
            place
            for place in _places_on(bars, grouping)
            if bars[place].split and set(effect) not in map(set, bars[place].removed)
        ]
        holders = [place for place in places if set(effect) in map(set, bars[place].effects.with_intercept)]
        holders += [place for place in places if _may_be_column(effect, bars[place])]
        holders += [place for place in _places_on(bars, grouping) if _is_only_effect(effect, bars[place])]
        if not holders:
            return None
        bars = _changed(bars, holders[0], grouping, _without_effect(bars[holders[0]], effect))
    return bars


def _is_only_effect(effect: Term, bar: Bar) -> bool:
    return not bar.split and bar.structure == "us" and list(map(set, bar.effects.with_intercept)) == [set(effect)]


def _may_be_column(effect: Term, bar: Bar) -> bool:
    """Whether `effect` begins as a column of `bar` would, as `a1:x` does for `a:x`. Only the data can confirm it."""
    names = [node.unquoted for node in effect]
    for term in bar.effects.terms:
        stems = tuple(node.unquoted for node in term)
        if len(term) == len(effect) and all(name.startswith(stems) for name in names):
            return True
    return False


def _without_effect(bar: Bar, effect: Term) -> Bar | None:
    removed = (*bar.removed, effect)
    gone = list(map(set, removed))
    if all(set(term) in gone for term in bar.effects.with_intercept):
        return None
    others = tuple(term for term in bar.effects.terms if set(term) != set(effect))
    is_term = len(others) < len(bar.effects.terms)
    # Striking a term out recodes the factors of terms that share a variable with it, or of a bar with no intercept.
    is_apart = bar.effects.intercept and not any(set(term) & set(effect) for term in others)
    if is_term and is_apart and not any(bar.removed):
        return replace(bar, effects=replace(bar.effects, terms=others), split=bool(others))
    return replace(bar, removed=removed)
