"""Read `re_form`: which of a model's random effects a prediction is conditional on."""

import numpy as np

from lmerpy.arrays import Bools
from lmerpy.design.design import Design
from lmerpy.errors import ArgumentError
from lmerpy.formula.model import grouping_name, parse_formula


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
    formula = parse_formula(re_form if "~" in re_form else "~" + re_form, needs_response=False)
    if formula.fixed.terms:
        raise ArgumentError(
            f"re_form takes only random-effects terms, not {formula.fixed.labels[0]}. Write '~(1 | g)'."
        )
    selected: dict[int, Bools] = {}
    for bar in formula.bars:
        wanted = {frozenset(term) for term in ([()] if bar.effects.intercept else []) + list(bar.effects.terms)}
        for variables in bar.groupings:
            found = set()
            for place, term in enumerate(design.terms):
                terms = [*term.layout.terms.terms, ()]  # the intercept's place is -1
                sources = [frozenset(terms[each]) for each in term.layout.term_of_column[term.part]]
                if set(term.grouping.variables) == set(variables) and wanted.intersection(sources):
                    selected[place] = np.array([each in wanted for each in sources]) | selected.get(place, False)
                    found.update(sources)
            if not wanted <= found:
                raise ArgumentError(
                    f"re_form asks for {bar.text(grouping_name(variables))}, but the model's terms are "
                    f"{' + '.join(term.text for term in design.terms) or 'all fixed'}. Choose among their effects."
                )
    return selected
