"""lme4's formula of three parts, `response ~ mean ~ terms`, whose mean is a nonlinear function of named parameters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import e, pi

from lmerpy import limits
from lmerpy.errors import LimitError
from lmerpy.formula.nodes import Call, Chain, Name, Node, without_parentheses

CONSTANTS = {"pi": pi, "np.pi": pi, "np.e": e}
EXAMPLE = "y ~ SSlogis(age, Asym, xmid, scal) ~ (Asym | g)"
# These name the residual SD, the components of a fit, or the arguments of a family's methods.
_RESERVED = (".", "sigma", "size", "y", "xp", "rng", "self", "link", "response", "cond", "zi", "disp", "all")


@dataclass(frozen=True)
class Curve:
    """The mean. Each of its `parameters` has a linear predictor."""

    mean: Node
    parameters: tuple[str, ...]

    @classmethod
    def of(cls, mean: Node, columns: Sequence[str], named: Sequence[str]) -> "Curve":
        """The parameters are those that are `named`, in that order, and then any other names that are not columns."""
        names = {node.name: node for node in mean.walk() if isinstance(node, Name)}
        parameters = [name for name in named if name in names]
        parameters += [name for name in names if name not in (*named, *columns, *CONSTANTS)]
        for name, node in names.items():
            if name in parameters and name in _RESERVED:
                raise node.error(f"{name} is not a column, and no parameter can have that name. Choose another.")
            if name in CONSTANTS and name in columns and name not in parameters:
                raise node.error(f"{name} is both a constant and a column. Rename the column.")
        if not parameters:
            raise mean.error("The mean has no parameters, since all its names are columns. Name them in start=.")
        if len(parameters) > limits.CURVE_PARAMETERS:
            raise LimitError(
                f"The mean has {len(parameters):,} parameters; the limit is {limits.CURVE_PARAMETERS}. Let a parameter "
                "depend on covariates in the formula's third part instead, as in Asym:treatment."
            )
        return cls(mean, tuple(parameters))

    def is_parameter(self, node: Node) -> bool:
        return isinstance(node, Name) and node.name in self.parameters

    def has_parameter(self, node: Node) -> bool:
        return any(map(self.is_parameter, node.walk()))

    def as_covariate(self, node: Node) -> Node | None:
        """A part of the mean as a variable of an ordinary formula, if it reads columns and no parameter."""
        reads_columns = any(isinstance(part, Name) and part.name not in CONSTANTS for part in node.walk())
        if self.has_parameter(node) or not reads_columns:
            return None
        node = without_parentheses(node)
        if isinstance(node, Name):
            return node
        return Call("I", ((None, node),), source=node.source, position=node.position)

    @cached_property
    def covariates(self) -> dict[str, Node]:
        """The largest parts of the mean that read columns and no parameter, by their text. C is their number."""

        def within(node: Node) -> Iterator[Node]:
            covariate = self.as_covariate(node)
            if covariate is not None:
                yield covariate
                return
            for child in node.children:
                yield from within(child)

        return {node.text: node for node in within(self.mean)}


def has_three_parts(tree: Node) -> bool:
    return isinstance(tree, Chain) and tree.operators == ("~", "~")


def three_parts(tree: Node) -> tuple[Node, ...]:
    """The response, the mean and the terms."""
    if not has_three_parts(tree):
        raise tree.error(f"A nonlinear formula has three parts, the response, the mean and the terms: {EXAMPLE}.")
    return tree.children
