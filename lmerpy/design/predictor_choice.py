"""What `component=` picks from a design with several linear predictors."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lmerpy.arrays import Ints
from lmerpy.design.design import Design
from lmerpy.design.predictors import qualified
from lmerpy.errors import ArgumentError, choose

# glmmTMB's components, which "cond" leaves out, with their headings in a summary.
SEPARATE = {"zi": "Zero-inflation model", "disp": "Dispersion model"}


class Chosen(NamedTuple):
    """Some of a list of columns."""

    places: list[int]
    names: list[str]


def chosen_predictors(design: Design, component: str) -> list[int]:
    """For "cond", all but the zero part and the dispersion. For "all", all. Otherwise the one of that name."""
    names = [predictor.name for predictor in design.predictors]
    if component == "disp" and design.residuals is not None and len(design.residuals.columns):
        raise ArgumentError(
            "A linear model's dispformula has only fixed effects, and here component='disp' does not apply. It does in "
            "fixef(), vcov(), model_matrix(), anova(), emmeans(), emtrends() and joint_tests()."
        )
    if isinstance(component, str) and component in SEPARATE and component not in names:
        advice = " Its one dispersion is sigma(fit)." if component == "disp" else ""
        raise ArgumentError(f"The model has no {component}formula, so it has no component {component!r}.{advice}")
    options = ["cond", *filter(None, names), "all"]
    if not (isinstance(component, str) and component in options):  # K and k may both be parameters
        component = choose("component", component, options)
    if component == "all":
        return list(range(len(names)))
    if component == "cond":
        return [place for place, name in enumerate(names) if name not in SEPARATE]
    return [names.index(component)]


def every_predictor(design: Design) -> str:
    """The component that has all the design's columns. Unlike "all", it never adds a linear model's dispformula."""
    return "all" if len(design.predictors) > 1 else "cond"


def of_component(design: Design, component: str, predictors: Ints, names: Sequence[str]) -> Chosen:
    """Among columns that feed `predictors`. Those of a component that is asked for by name lose its prefix."""
    wanted = chosen_predictors(design, component)
    prefix = f"{design.predictors[wanted[0]].name}_" if wanted[0] > 0 else ""
    places = [place for place, predictor in enumerate(predictors.tolist()) if predictor in wanted]
    return Chosen(places, [names[place].removeprefix(prefix) for place in places])


def terms_of_component(design: Design, component: str) -> dict[str, tuple[int, Chosen]]:
    """The place and effects of each random term that feeds the component, by its name among those terms."""
    chosen_predictors(design, component)  # refuses an unknown component, even if there are no terms
    seen: Counter[str] = Counter()
    found = {}
    for place, term in enumerate(design.terms):
        effects = of_component(design, component, term.predictors, term.names)
        if effects.places:
            group = term.grouping.name
            found[f"{group}.{seen[group]}" if seen[group] else group] = (place, effects)
            seen[group] += 1
    return found


def term_labels(design: Design, predictor: int, component: str) -> list[str]:
    """One predictor's fixed terms, as a table of the component shows them."""
    labels = design.predictors[predictor].fixed.terms.labels
    if chosen_predictors(design, component)[0] > 0 and not design.formula.curve:
        return labels
    return [qualified(label, predictor, design.options.further or (), design.options.parameters) for label in labels]
