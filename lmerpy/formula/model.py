"""A mixed-model formula: its response, fixed terms, offsets and bars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lmerpy.formula.algebra import TermList, expand
from lmerpy.formula.nodes import Call, Chain, Literal, Name, Node, Unary, without_parentheses
from lmerpy.formula.parser import parse

STRUCTURES = ("us", "diag", "cs", "ar1")
_ONE_BAR = (
    "A term has one '|'. Write (1 | a/b) for b nested in a. Only the formulas of a process model take (1 | p | g)."
)


@dataclass(frozen=True)
class Bar:
    """One `(effects | groups)`. `a/b` gives several groupings, each a tuple of crossed variables."""

    effects: TermList
    groupings: tuple[tuple[Node, ...], ...]
    structure: str = "us"
    homogeneous: bool = False
    split: bool = False  # written with ||
    label: str | None = None  # the p of (x | p | g), which joins terms across the formulas of a process model

    def text(self, grouping: str, effects: TermList | None = None) -> str:
        bars = f"| {self.label} |" if self.label else "||" if self.split else "|"
        inside = f"{(effects or self.effects).text} {bars} {grouping}"
        if self.structure == "us":
            return f"({inside})"
        is_default = self.homogeneous == (self.structure == "ar1")
        return f"{self.structure}({inside}{'' if is_default else f', hom = {Literal(self.homogeneous).text}'})"


@dataclass(frozen=True)
class Formula:
    text: str
    response: Node | None
    fixed: TermList
    offsets: tuple[Call, ...]
    bars: tuple[Bar, ...]

    def __str__(self) -> str:
        return self.text


def grouping_name(variables: Sequence[Node]) -> str:
    return ":".join(each.name if isinstance(each, Name) else each.text for each in variables)


def parse_formula(
    source: str, columns: Sequence[str] = (), needs_response: bool = True, labelled: bool = False
) -> Formula:
    """Parse `source`. A '.' stands for those of `columns` that the response does not use.

    labelled: whether a term may be written `(x | p | g)`.
    """
    tree = parse(source)
    response, right = _sides(tree)
    if response is None and needs_response:
        raise tree.error("The formula has no response. Write it before the '~'.")
    if isinstance(right, Chain) and right.operators[0] in ("|", "||") and right.operands[0].text != "1":
        raise right.error("Put each random-effects term in parentheses, as in y ~ x + (1 | g).")
    used = {node.name for node in response.walk() if isinstance(node, Name)} if response else set()
    has_dot = any(node == Name(".") for node in right.walk())
    if has_dot and (nameless := {"", "."}.intersection(columns)):
        raise right.error(f"'.' cannot stand for the column named {min(nameless)!r}. Rename or drop it.")
    everything = expand(right, [Name(column) for column in columns if column not in used] if has_dot else ())
    fixed, offsets, bars = [], [], []
    for term in everything.terms:
        special = next((node for node in term if _is_bar(node) or _is_offset(node)), None)
        if special is None:
            fixed.append(term)
        elif len(term) > 1:
            kind = "A random-effects term" if _is_bar(special) else "An offset"
            raise special.error(f"{kind} cannot be part of an interaction. Add it with '+'.")
        elif isinstance(special, Call) and _is_offset(special):
            offsets.append(special)
        else:
            bars.append(_read_bar(special))
            if bars[-1].label and not labelled:
                raise special.children[2].error(_ONE_BAR)
            if bars[-1].label in columns:
                raise special.children[1].error(
                    "The middle of (x | p | g) is a label, but this is a column. Write (1 | a/b) for b nested in a, "
                    "or choose another label."
                )
    if response and (response,) in fixed:
        raise fixed[fixed.index((response,))][0].error("The response is also a predictor. Remove it there.")
    text = _written_out(response, everything) if has_dot else tree.text
    return Formula(text, response, replace(everything, terms=tuple(fixed)), tuple(offsets), tuple(bars))


def updated(old: str, change: str) -> str:
    """The formula `change`, with each '.' standing for the same side of `old`."""
    old_response, old_right = _sides(parse(old))
    response, right = _sides(parse(change))
    assert old_response is not None
    known = {_meaning(node): node for node in old_right.walk() if _is_bar(node)}
    right = _substituted(right, Unary("(", old_right), known)
    return _written_out(_substituted(response or Name("."), old_response, {}), expand(right))


def split_response(source: str) -> tuple[Node | None, str]:
    """Any response, and the formula without it."""
    response, right = _sides(parse(source))
    return response, f"~{right.text}"


def split_by_group(source: str) -> tuple[str, str]:
    """The two parts of `y ~ x | g`."""
    tree = parse(source)
    response, right = _sides(tree)
    right = without_parentheses(right)
    if not (response and isinstance(right, Chain) and right.operators == ("|",)):
        raise tree.error("Write the model, then the groups after a '|': y ~ x | g.")
    if len(expand(right.operands[1]).terms) != 1:
        raise right.operands[1].error("Name one grouping after the '|'. For combinations, write a:b.")
    return f"{response.text} ~ {right.operands[0].text}", right.operands[1].text


def _sides(tree: Node) -> tuple[Node | None, Node]:
    match tree:
        case Chain(operators=("~",), operands=(response, right)):
            return response, right
        case Unary(operator="~"):
            return None, tree.operand
    raise tree.error("A formula has one '~', between the response and the terms: y ~ x + (1 | g).")


def _written_out(response: Node | None, terms: TermList) -> str:
    bars_last = sorted(terms.terms, key=lambda term: _is_bar(term[0]))
    shown = [":".join(f"({v.text})" if isinstance(v, Chain | Unary) else v.text for v in term) for term in bars_last]
    right = " + ".join((shown or ["1"]) if terms.intercept else ["0", *shown])
    return f"{response.text} ~ {right}" if response else f"~{right}"


def _meaning(bar: Node) -> tuple[str, ...]:
    """What `(1 + x | g)` and `(x | g)` have in common."""
    read = _read_bar(bar)
    return tuple(read.text(grouping_name(grouping)) for grouping in read.groupings)


def _substituted(node: Node, dot: Node, known_bars: dict[tuple[str, ...], Node]) -> Node:
    if known_bars and _is_bar(node):
        return known_bars.get(_meaning(node), node)
    match node:
        case Name(name="."):
            return dot
        case Unary():
            return replace(node, operand=_substituted(node.operand, dot, known_bars))
        case Chain():
            return replace(node, operands=tuple(_substituted(each, dot, known_bars) for each in node.operands))
        case Call():
            return replace(node, arguments=tuple((key, _substituted(v, dot, {})) for key, v in node.arguments))
    return node


def _is_offset(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "offset"


def _is_bar(node: Node) -> bool:
    if isinstance(node, Call):
        return node.function in STRUCTURES and any(_is_bar(without_parentheses(each)) for each in node.children)
    return isinstance(node, Chain) and node.operators[0] in ("|", "||")


def _read_bar(node: Node) -> Bar:
    if isinstance(node, Call):
        return _read_structured_bar(node)
    assert isinstance(node, Chain)
    if node.operators == ("|", "|") and isinstance(label := node.operands[1], Name | Literal):
        return replace(_read_bar(replace(node, operands=node.operands[::2], operators=("|",))), label=label.text)
    if len(node.operands) > 2:
        raise node.operands[2].error(_ONE_BAR)
    effects, groups = (expand(operand) for operand in node.operands)
    for inner in (*effects.variables.values(), *groups.variables.values()):
        if _is_bar(inner) or _is_offset(inner):
            raise inner.error("This cannot stand inside a random-effects term. Add it with '+' outside.")
    if not effects.intercept and not effects.terms:
        raise node.error("This term has no effects. Write (1 | g) for a random intercept.")
    if not groups.terms:
        raise node.operands[1].error("Name the grouping column after the '|', as in (1 | Subject).")
    groupings = groups.terms
    if any(isinstance(each, Chain) and "/" in each.operators for each in node.operands[1].walk()):
        groupings = tuple(term[::-1] for term in groupings[::-1])  # lme4 names the inner factor first
    return Bar(effects, groupings, split=node.operators[0] == "||")


def _read_structured_bar(call: Call) -> Bar:
    (_, inside), *options = call.arguments
    inside = without_parentheses(inside)
    if not (isinstance(inside, Chain) and inside.operators == ("|",)):
        raise inside.error(f"{call.function}() takes a term with a single bar, as in {call.function}(0 + f | g).")
    homogeneous = call.function == "ar1"
    for keyword, value in options:
        if keyword != "hom" or value.text not in ("TRUE", "FALSE", "T", "F") or call.function == "us":
            raise value.error("The only option is hom = TRUE or hom = FALSE, for diag(), cs() and ar1().")
        homogeneous = value.text.startswith("T")
    return replace(_read_bar(inside), structure=call.function, homogeneous=homogeneous)
