"""Read `re_form`: which of a model's random effects a prediction is conditional on."""

from collections.abc import Sequence

import numpy as np

from lmerpy.arrays import Bools
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.predictors import without_labels
from lmerpy.errors import ArgumentError
from lmerpy.formula.algebra import term_text
from lmerpy.formula.bars import Bar
from lmerpy.formula.model import parse_formula
from lmerpy.formula.nodes import Name, Node


def selected_effects(design: Design, re_form: object) -> dict[int, Bools]:
    """For each term that takes part, by its place, which of its columns do.

    None is all of them; "~0", "NA" and NaN are none; a formula such as "~(1 | g)" names some.
    """
    if re_form is None:
        return {place: np.ones(len(term.columns), dtype=bool) for place, term in enumerate(design.terms)}
    if re_form is False or (isinstance(re_form, float) and np.isnan(re_form)):
        return {}
    if not isinstance(re_form, str):
        raise ArgumentError("re_form must be None (all random effects), '~0' (none) or a formula like '~(1 | g)'.")
    if re_form.replace(" ", "") in ("NA", "~NA", "~0"):
        return {}
    if design.options.further is not None:
        re_form = without_labels(re_form)
    formula = parse_formula(re_form if "~" in re_form else "~" + re_form, needs_response=False)
    if formula.fixed.terms:
        raise ArgumentError(
            f"re_form takes only random-effects terms, not {formula.fixed.labels[0]}. Write '~(1 | g)'."
        )
    return _named_by(design, formula.bars)


def _named_by(design: Design, bars: Sequence[Bar]) -> dict[int, Bools]:
    selected: dict[int, Bools] = {}
    for bar in bars:
        effects = bar.effects.with_intercept
        if design.formula.curve and bar.effects.terms:  # each parameter stands for its own intercept
            effects = bar.effects.terms
        wanted = {frozenset(effect) for effect in effects}
        for variables in bar.groupings:
            found: set[frozenset[Node]] = set()
            for place, term in enumerate(design.terms):
                if set(term.grouping.variables) != set(variables):
                    continue
                spellings = _spellings(design, term)
                is_wanted = np.array([bool(wanted & own) for own in spellings])
                if is_wanted.any():
                    selected[place] = is_wanted | selected.get(place, False)
                    found.update(*spellings)
            if not wanted <= found:
                raise ArgumentError(
                    f"re_form asks for {bar.text(term_text(variables))}, but the model's terms are "
                    f"{' + '.join(term.text for term in design.terms) or 'all fixed'}. Choose among their effects."
                )
    return selected


def _spellings(design: Design, term: RandomTerm) -> list[set[frozenset[Node]]]:
    """For each column, the effects that name it: its term and, under ||, the column itself."""
    layout = term.layout
    spellings = []
    for column in range(len(layout.names))[term.part]:
        own = {frozenset(layout.source_of_column(column))}
        if term.bar.split:
            own.add(frozenset(layout.column_as_term(column)))
        if design.formula.curve:
            own = {effect | {Name(design.predictors[layout.predictors[column]].name)} for effect in own}
        spellings.append(own)
    return spellings
