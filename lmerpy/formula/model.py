"""A mixed-model formula: its response, fixed terms, offsets and bars."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from lmerpy.errors import FormulaWarning, warn
from lmerpy.formula.algebra import TermList, expand, term_text
from lmerpy.formula.bars import ONE_BAR, Bar, is_bar, is_offset, read_bar, without
from lmerpy.formula.curve import Curve, has_three_parts
from lmerpy.formula.nodes import Call, Chain, Name, Node, Unary, with_children, without_parentheses
from lmerpy.formula.parser import parse

_DOT = Name(".")


@dataclass(frozen=True)
class Formula:
    text: str
    response: Node | None
    fixed: TermList
    offsets: tuple[Call, ...]
    bars: tuple[Bar, ...]
    curve: Curve | None = None  # the mean of a nonlinear model

    def __str__(self) -> str:
        return self.text


def grouping_name(variables: Sequence[Node]) -> str:
    return ":".join(node.unquoted for node in variables)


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
    _warn_of_lost_parentheses(right)
    has_dot = _DOT in right.walk()
    dot = _other_columns(response, right, columns) if has_dot else []
    summands = list(_bar_summands(right))
    for node, _ in summands:
        _check_label(node, columns, labelled)
    terms = expand(right, dot, skipped=[node for node, _ in summands])
    fixed, offsets = _fixed_and_offsets(terms)
    for term in fixed.terms:
        if term == (response,):
            raise term[0].error("The response is also a predictor. Remove it there.")
    bars = _bars(summands)
    text = _written_out(response, terms, bars) if has_dot else tree.text
    return Formula(text, response, fixed, offsets, tuple(bar for bar, _ in bars))


def updated(old: str, change: str) -> str:
    """The formula `change`, with each '.' standing for the same side of `old`."""
    old_tree = parse(old)
    if has_three_parts(old_tree):
        return _updated_three_parts(old_tree, parse(change))
    old_response, old_right = _sides(old_tree)
    assert old_response is not None
    response, right = _sides(parse(change))
    old_summands = list(_bar_summands(old_right))
    old_terms = expand(old_right, skipped=[node for node, _ in old_summands])
    old_bars = _bars(old_summands)
    # Written out, the old side has no removals of its own for the strict expansion to refuse.
    _, old_right = _sides(parse(_written_out(None, old_terms, old_bars)))
    right = _substituted(right, Unary("(", old_right))
    summands = list(_bar_summands(right))
    terms = expand(right, skipped=[node for node, _ in summands], strict=True)
    bars = _bars(summands, old_right)
    return _written_out(_substituted(response or _DOT, old_response), terms, bars)


def _updated_three_parts(old: Node, change: Node) -> str:
    """A `change` with two parts keeps the mean."""
    old_response, old_mean, old_right = old.children
    response: Node | None
    if has_three_parts(change):
        response, mean, right = change.children
    else:
        response, right = _sides(change)
        mean = _DOT
    mean = old_mean if mean == _DOT else _substituted(mean, Unary("(", old_mean))
    outer = parse(updated(f"{old_response.text} ~ {old_right.text}", f"{(response or _DOT).text} ~ {right.text}"))
    return f"{outer.children[0].text} ~ {mean.text} ~ {outer.children[1].text}"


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
    within, groups = right.operands
    if len(expand(groups).terms) != 1:
        raise groups.error("Name one grouping after the '|'. For combinations, write a:b.")
    return f"{response.text} ~ {within.text}", groups.text


def _sides(tree: Node) -> tuple[Node | None, Node]:
    match tree:
        case Chain(operators=("~",), operands=(response, right)):
            return response, right
        case Unary(operator="~"):
            return None, tree.operand
    other = " A formula with three parts is for nlmer()." if has_three_parts(tree) else ""
    raise tree.error(f"A formula has one '~', between the response and the terms: y ~ x + (1 | g).{other}")


def _warn_of_lost_parentheses(right: Node) -> None:
    """`y ~ x | g` is `y ~ (x | g)`, as in lme4. Who writes `y ~ x + 1 | g` rarely means that."""
    if not (isinstance(right, Chain) and is_bar(right)):
        return
    effects = right.operands[0]
    if isinstance(effects, Chain) and effects.operators[-1] == "+" and effects.operands[-1].text == "1":
        warn(
            f"All of ({right.text}) is one random term, so the model has no fixed slope. Put the random term in "
            "parentheses, as in y ~ x + (1 | g).",
            FormulaWarning,
        )


def _other_columns(response: Node | None, right: Node, columns: Sequence[str]) -> list[Node]:
    """What '.' stands for."""
    for column in ("", "."):
        if column in columns:
            raise right.error(f"'.' cannot stand for the column named {column!r}. Rename or drop it.")
    used = {node.name for node in response.walk() if isinstance(node, Name)} if response else set()
    return [Name(column) for column in columns if column not in used]


def _bar_summands(node: Node, added: bool = True) -> Iterator[tuple[Node, bool]]:
    """Each random term of a sum, in order, and whether it is added."""
    node = without_parentheses(node)
    match node:
        case Chain(operators=("+" | "-", *_)):
            yield from _bar_summands(node.operands[0], added)
            for operator, operand in node.steps:
                yield from _bar_summands(operand, added and operator == "+")
        case Unary(operator="+" | "-"):
            yield from _bar_summands(node.operand, added and node.operator == "+")
        case _ if is_bar(node):
            yield node, added


def _check_label(node: Node, columns: Sequence[str], labelled: bool) -> None:
    if not (isinstance(node, Chain) and len(node.operands) > 2):
        return
    if not labelled:
        raise node.operands[2].error(ONE_BAR)
    if node.operands[1].text in columns:
        raise node.operands[1].error(
            "The middle of (x | p | g) is a label, but this is a column. Write (1 | a/b) for b nested in a, "
            "or choose another label."
        )


def _bars(summands: Sequence[tuple[Node, bool]], old: Node | None = None) -> list[tuple[Bar, str]]:
    """The random terms that a sum leaves, each with its text. A term that is written twice counts once.

    old: in an update, the part of the tree that '.' stood for. A term from outside it is a repeat if it means the same
        as an earlier one, however it is spelt.
    """
    old_nodes = {id(node) for node in old.walk()} if old else set()
    bars: list[Bar] = []
    texts: dict[int, tuple[Bar, str]] = {}  # of the bars that stand as they were written, by identity
    for node, added in summands:
        if not added:
            bars = without(bars, node)
            continue
        bar = read_bar(node)
        text = term_text((node,))
        is_repeated = any(texts[id(other)][1] == text for other in bars if id(other) in texts)
        if old is not None and id(node) not in old_nodes:
            whole = [other for other in bars if not other.removed]
            is_repeated = any(other.meaning == bar.meaning and other.groupings == bar.groupings for other in whole)
        if not is_repeated:
            bars.append(bar)
            texts[id(bar)] = (bar, text)
    return [texts.get(id(bar), (bar, bar.written)) for bar in bars]


def _fixed_and_offsets(terms: TermList) -> tuple[TermList, tuple[Call, ...]]:
    fixed = []
    offsets = []
    for term in terms.terms:
        for node in term:
            if is_bar(node):
                raise node.error("A random-effects term cannot be part of an interaction. Add it with '+'.")
            if is_offset(node) and len(term) > 1:
                raise node.error("An offset cannot be part of an interaction. Add it with '+'.")
        if isinstance(term[0], Call) and is_offset(term[0]):
            offsets.append(term[0])
        else:
            fixed.append(term)
    return replace(terms, terms=tuple(fixed)), tuple(offsets)


def _written_out(response: Node | None, terms: TermList, bars: Sequence[tuple[Bar, str]]) -> str:
    shown = [term_text(term) for term in terms.terms] + [text for _, text in bars]
    if not terms.intercept:
        shown.insert(0, "0")
    right = " + ".join(shown) or "1"
    return f"{response.text} ~ {right}" if response else f"~{right}"


def _substituted(node: Node, dot: Node) -> Node:
    if isinstance(node, Name) and node.name == ".":
        return dot
    return with_children(node, lambda child: _substituted(child, dot))
