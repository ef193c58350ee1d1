"""The design of a nonlinear model: a linear predictor for each parameter of its mean.

In the formula's third part, a parameter stands for its own intercept, and `Asym:x` for its slope on x.
"""

from collections.abc import Sequence
from dataclasses import replace

from lmerpy.design.design import Design, Further, Options
from lmerpy.design.evaluate import Scope
from lmerpy.design.predictors import Formulas
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, Matrix
from lmerpy.errors import ArgumentError, listing, suggestion
from lmerpy.formula.algebra import Term, TermList, term_text
from lmerpy.formula.bars import Bar
from lmerpy.formula.curve import Curve, three_parts
from lmerpy.formula.nodes import Call, Name, Node
from lmerpy.formula.parser import parse


def _by_parameter(curve: Curve, terms: Sequence[Term], columns: Sequence[str]) -> dict[int, TermList]:
    """The terms of each parameter that has any, without its name, in the order of writing."""
    found: dict[int, list[Term]] = {}
    for term in terms:
        owners = [node for node in term if isinstance(node, Name) and curve.is_parameter(node)]
        rest = tuple(node for node in term if not curve.is_parameter(node))
        if len(owners) != 1 or any(map(curve.has_parameter, rest)):
            text = term_text(term)
            is_unknown = len(term) == 1 and isinstance(term[0], Name) and term[0].name not in columns
            example = f"A covariate acts on one, as in {curve.parameters[0]}:x."
            raise term[0].error(
                f"Each term must hold just one of the parameters {listing(curve.parameters, 20)}, and {text} does not. "
                + (suggestion(text, curve.parameters) if is_unknown else example)
            )
        found.setdefault(curve.parameters.index(owners[0].name), []).append(rest)
    return {owner: TermList(() in own, tuple(filter(None, own))) for owner, own in found.items()}


def _split_bar(curve: Curve, bar: Bar, right: Node, columns: Sequence[str]) -> list[tuple[int, Bar]]:
    """The part of a bar that belongs to each parameter."""
    example = f"({Name(curve.parameters[0]).text} | {term_text(bar.groupings[0])})"
    if not bar.effects.terms or bar.label:
        raise right.error(f"A random term names the parameters that vary between groups, as in {example}.")
    removed = _by_parameter(curve, [term for term in bar.removed if term], columns)
    parts = []
    for owner, effects in _by_parameter(curve, bar.effects.terms, columns).items():
        own = removed[owner].with_intercept if owner in removed else ()
        parts.append((owner, replace(bar, effects=effects, removed=own)))
    if bar.is_over_time and len(parts) > 1:
        raise right.error(f"{bar.structure}() follows one parameter over time. Give each parameter its own term.")
    return parts


class CurveFormulas(Formulas):
    """`formulas` are those of the mean's parameters."""

    def __init__(self, source: str, table: Table, options: Options) -> None:
        tree = parse(source)
        response, mean, right = three_parts(tree)
        self.curve = curve = Curve.of(mean, table.columns, options.parameters or ())
        if Name(".") in right.walk():
            raise right.error("'.' has no meaning here. Name the parameters and their terms.")
        super().__init__(f"{response.text} ~ {right.text}", table.columns, ())
        if self.main.offsets or options.offset is not None:
            raise ArgumentError("A nonlinear model takes no offset. Add that column to the mean instead.")
        for node in mean.walk():
            if isinstance(node, Call) and node.function in (options.functions or ()) and curve.has_parameter(node):
                raise node.error(f"Your own {node.function}() cannot be applied to a parameter. Write its arithmetic.")

        self.parameters = curve.parameters
        self.further = [Further(name, "") for name in curve.parameters[1:]]
        self.bars = [_split_bar(curve, bar, right, table.columns) for bar in self.main.bars]
        fixed = _by_parameter(curve, self.main.fixed.terms, table.columns)
        # Every parameter gets an intercept, unless the formula names one alone. Then it holds as written, as in lme4.
        is_written_out = any(terms.intercept for terms in fixed.values())
        own = []
        for place in range(len(curve.parameters)):
            terms = fixed.get(place, TermList(True, ()))
            bars = tuple(bar for parts in self.bars for owner, bar in parts if owner == place)
            own.append(replace(self.main, fixed=terms if is_written_out else replace(terms, intercept=True), bars=bars))
        self.formulas = own
        self.main = replace(self.main, text=tree.text, fixed=own[0].fixed, curve=curve)

    @property
    def union(self) -> str:
        return " + ".join([super().union, *self.curve.covariates])

    def design(self, union: Design) -> Design:
        for text, node in self.curve.covariates.items():
            if isinstance(union.values[text], Factor | Matrix):
                Scope(union.table, union.options.functions).numeric(node)  # refuses all but a condition, with advice
        options = replace(union.options, further=tuple(self.further), parameters=self.parameters)
        return replace(super().design(union), options=options)

    def _blocks(self) -> list[tuple[tuple[Node, ...], list[tuple[int, Bar]]]]:
        blocks = []
        for bar, parts in zip(self.main.bars, self.bars, strict=True):
            together = [[part] for part in parts] if bar.split else [parts]
            blocks += [(variables, members) for members in together for variables in bar.groupings]
        return blocks
