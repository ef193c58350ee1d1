"""Documents of earlier versions of the format, brought up to today's, so that the decoders read only one form."""

from collections.abc import Callable
from typing import Any

from lmerpy.formula.bars import is_bar, is_offset
from lmerpy.formula.nodes import Chain, Node, Unary, without_parentheses
from lmerpy.formula.parser import parse
from lmerpy.storage import version1_families, version1_values

Document = dict[str, Any]


def _without_idle_removals(formula: str) -> str:
    """In version 1, '-' did nothing to a bar or an offset unless one was spelt the same before it."""
    tree = parse(formula)
    right = tree.children[-1]
    if not (isinstance(tree, Chain) and isinstance(right, Chain) and right.operators[0] in ("+", "-")):
        return formula
    kept: list[tuple[str, Node]] = []
    added: set[str] = set()
    for sign, operand in [("+", right.operands[0]), *right.steps]:
        removed = operand.operand if isinstance(operand, Unary) and operand.operator == "-" else operand
        node = without_parentheses(removed)
        is_removal = sign == "-" or removed is not operand
        if not is_removal:
            added.update(part.text for part in node.walk())
        elif (is_bar(node) or is_offset(node)) and (node.text not in added or sign == "+"):
            continue
        kept.append((sign, operand))
    terms = " ".join(f"{sign} {operand.text}" for sign, operand in kept).removeprefix("+ ")
    return f"{tree.operands[0].text} ~ {terms or '1'}"


def _from_version_1(document: Document) -> None:
    """Version 1 was written by release 0.1.0."""
    if "design" in document:
        document["design"]["plain"] = None  # || and ar1() coded every variable as a single bar does
        document["design"]["times"] = {}
        document["design"]["residuals"] = None
        document["design"]["formula"] = _without_idle_removals(document["design"]["formula"])
    if "data" in document:
        document["data"]["places"] = {}
        version1_values.migrate_data(document["data"])
    if document["kind"] in ("linear", "generalised"):
        document["model"]["iterative"] = False
    if "family" in document["model"]:
        version1_families.migrate_model(document["model"], document["kind"])


_STEPS: dict[int, Callable[[Document], None]] = {1: _from_version_1}


def migrate(document: Document) -> None:
    """Change `document` in place. Its "version" stays that of the file."""
    for version, step in _STEPS.items():
        if document["version"] <= version:
            step(document)
