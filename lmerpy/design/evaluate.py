"""Evaluate a formula's expressions on a table, with R's arithmetic and its treatment of missing values."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from lmerpy import limits, pointers
from lmerpy.design import functions
from lmerpy.design.columns import check_cells
from lmerpy.design.contrasts import CONTRAST_NAMES
from lmerpy.design.conversion_advice import conversion_advice
from lmerpy.design.operands import Memory, NotNumericError, from_plain, numbers, plain
from lmerpy.design.operators import COMPARISONS, operate
from lmerpy.design.own_functions import remembering
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, Matrix, Value
from lmerpy.errors import DataError, LimitError, LmerpyError, likely
from lmerpy.formula.nodes import Call, Chain, Literal, Name, Node, Unary

_CONTRASTS = [name.removeprefix("contr.") for name in CONTRAST_NAMES]  # C() takes them without their prefix too
# A column of the same name wins over these.
_CONSTANTS: dict[str, Any] = {
    "pi": np.pi, "np.pi": np.pi, "np.e": np.e, "T": True, "F": False,
    **{name: name for name in CONTRAST_NAMES},
    **{name: f"contr.{name.lower()}" for name in ("Treatment", "Sum", "Helmert", "Poly")},
}  # fmt: skip
_PACKAGE = re.compile(r"^(np\.|numpy\.|math\.|base::|stats::|splines::)")


def bare_name(function: str) -> str:
    return _PACKAGE.sub("", function)


@dataclass(frozen=True)
class Scope:
    """The table and functions that names refer to.

    A transformation such as scale() records what it learns from the data in `learnt`. When `replaying` on new data, it
    reads that instead. The table of a loaded fit has a `learnt` of its own, which is read too.
    """

    table: Table
    user_functions: Mapping[str, Callable[..., Any]]
    learnt: dict[str, Any] = field(default_factory=dict)
    replaying: bool = False
    columns: dict[str, Value] = field(default_factory=dict)  # those read so far
    made: Counter[str] = field(default_factory=Counter)  # the size of what functions have returned so far

    def variable(self, node: Node) -> Value:
        """The value of `node` in every row."""
        with np.errstate(all="ignore"):  # the design reports NaN and infinite results by row
            value = self._value(node)
        entries = value.codes if isinstance(value, Factor) else value
        if isinstance(value, Matrix):
            entries = value.columns[0]
        if not (isinstance(entries, np.ndarray) and entries.dtype.kind in "if" and entries.shape == (len(self.table),)):
            if isinstance(node, Name):
                self.table.read(node.name)  # a constant's name, meant as a column
            raise node.error(f"{node.text} does not give one value for each row. Use a column in it.")
        return value.columns[0] if isinstance(value, Matrix) and len(value.columns) == 1 else value

    def numeric(self, node: Node) -> np.ndarray:
        try:
            return numbers(self.variable(node))
        except NotNumericError as error:
            raise self._not_numeric(node, error.value) from None

    def _value(self, node: Node) -> Any:
        try:
            value = self._compute(node)
        except LmerpyError:
            raise
        except NotNumericError as error:
            raise self._not_numeric(node, error.value) from None
        except (TypeError, ValueError, IndexError, OverflowError, AttributeError) as error:
            reason = re.sub(r"^\S+\(\) ", "it ", str(error)).rstrip(".")
            raise node.error(f"{node.text} cannot be computed: {reason}.") from error
        if isinstance(node, Call | Chain):
            self._count(value)
        return value

    def _count(self, value: Any) -> None:
        """Stop a short formula from filling the memory with bases and ranges that are each within the limits."""
        if isinstance(value, Matrix):
            self.made["columns"] += len(value.columns)
            check_cells(len(self.table), self.made["columns"])
        elif isinstance(value, np.ndarray) and value.size != len(self.table):
            self.made["entries"] += value.size
        if self.made.total() > limits.FORMULA_VALUES:
            raise LimitError(
                f"The formula's bases and ranges have more than {limits.FORMULA_VALUES:,} columns and entries. "
                "Use smaller ones, or compute a column instead."
            )

    def _not_numeric(self, node: Node, value: object) -> LmerpyError:
        if not isinstance(value, Factor):
            return node.error(f"{node.text} needs a single column of numbers.")
        name = next((name for name, column in self.columns.items() if column is value), node.text)
        return DataError(f"{node.text} needs numbers. {conversion_advice(name, value)}")

    def _compute(self, node: Node) -> Any:
        match node:
            case Literal():
                return node.value
            case Name() if node.name in _CONSTANTS and node.name not in self.table:
                return _CONSTANTS[node.name]
            case Call(function="lag") if self.replaying and node.text in self.table.columns:  # new data state it
                return self.table.read(node.text)
            case Name():
                if node.name not in self.columns:
                    self.columns[node.name] = self.table.read(node.name)
                return self.columns[node.name]
            case Unary(operator="("):
                return self._value(node.operand)
            case Unary(operator="!" | "~"):
                return self.operate("==", numbers(self._value(node.operand)), 0.0)
            case Unary():
                return self.operate(node.operator, 0.0, self._value(node.operand))
            case Chain() if node.text in self.table.outcomes:
                return self.table.outcomes[node.text]
            case Chain() if node.operators[0] in COMPARISONS:
                return self._compare(node)
            case Chain():
                value = self._value(node.operands[0])
                for symbol, operand in node.steps:
                    right = self._members(node, operand) if symbol == "%in%" else self._value(operand)
                    value = self.operate(symbol, value, right)
                return value
        assert isinstance(node, Call)
        return self._call(node)

    def operate(self, symbol: str, left: Any, right: Any) -> Any:
        """A method, so that files of release 0.1.0 can be read with the arithmetic that it had."""
        return operate(symbol, left, right)

    def _members(self, chain: Chain, operand: Node) -> Any:
        """The right side of %in%. A column there is the fitted one, so that a row predicts the same in any batch."""
        key = f"members of {chain.text}"
        if self.replaying and key in self.learnt:
            return self.learnt[key]
        members = self._value(operand)
        if not self.replaying and any(isinstance(part, Name) and part.name in self.table for part in operand.walk()):
            self.learnt[key] = members
        return members

    def _compare(self, chain: Chain) -> Any:
        """`a < x < b` means both comparisons, as in Python. R refuses it."""
        sides = [self._value(operand) for operand in chain.operands]
        for operand, side in zip(chain.operands, sides, strict=True):
            if np.size(side.codes if isinstance(side, Factor) else side) not in (1, len(self.table)):
                raise operand.error(f"{operand.text} is not one value. To match any of several, use %in%.")
        return reduce(partial(operate, "&"), map(self.operate, chain.operators, sides, sides[1:]))

    def _call(self, call: Call) -> Any:
        function = self._function(call)
        if function is functions.cbind:  # it names its columns after its arguments
            names = [key or (node.name if isinstance(node, Name) else "") for key, node in call.arguments]
            return function(list(zip(names, map(self._value, call.children), strict=True)))
        values = []
        for place, (keyword, node) in enumerate(call.arguments):
            names_contrast = call.function == "C" and place > 0 and node.text in _CONTRASTS  # the sum of C(f, sum)
            values.append((keyword, node.text if names_contrast else self._value(node)))
        named = {keyword.replace(".", "_"): value for keyword, value in values if keyword}
        return function(*(value for keyword, value in values if not keyword), **named)

    def _function(self, call: Call) -> Callable[..., Any]:
        if call.function in self.user_functions:
            memory = Memory(self.learnt, call.text, self.replaying)
            return _on_plain_values(remembering(self.user_functions[call.function], memory, len(self.table)), call.text)
        for name in (call.function, bare_name(call.function)):
            if name in functions.STATELESS:
                return functions.STATELESS[name]
            if name in functions.STATEFUL:
                is_given = call.text in self.table.learnt
                if is_given:
                    self.learnt.setdefault(call.text, self.table.learnt[call.text])
                memory = Memory(self.learnt, call.text, self.replaying or is_given)
                return lambda *args, **named: functions.STATEFUL[name](memory, *args, **named)
        advice = self.table.backticks_for(call.function) or pointers.IN_FORMULAS.get(call.function.rpartition("::")[2])
        if advice:
            raise call.error(f"A formula cannot call {call.function}(). {advice}")
        meant = likely(call.function, [*self.user_functions, *functions.STATEFUL, *functions.STATELESS])
        guess = "" if meant is None else f"Did you mean {meant!r}? "
        raise call.error(
            f"A formula cannot call {call.function}(). {guess}"
            f"To use a function of your own, pass functions={{{call.function!r}: ...}}."
        )


def _on_plain_values(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def own_copy(value: Any) -> Any:
        if isinstance(value, float) and value.is_integer():
            return int(value)
        value = plain(value)
        if isinstance(value, np.ndarray):
            return value.astype(np.float64 if value.dtype.kind == "i" else value.dtype)
        return value

    return lambda *args, **named: from_plain(
        function(*map(own_copy, args), **{key: own_copy(value) for key, value in named.items()}), name
    )
