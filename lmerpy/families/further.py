"""`ziformula` and `dispformula`, which wrap a family."""

from typing import Any

from lmerpy.errors import ArgumentError
from lmerpy.families.family import Family
from lmerpy.families.wrappers import Dispersed, ZeroInflated
from lmerpy.formula.model import parse_formula, updated
from lmerpy.formula.parser import parse

FORMULA_ARGUMENTS = {"ziformula": "zi", "dispformula": "disp"}  # each with its parameter


def with_formulas(family: Family, formula: str, ziformula: Any = None, dispformula: Any = None) -> Family:
    """`family` with the predictors `zi` and `disp`. In their formulas, '.' is the right side of the model's own."""
    zi = _right_side("ziformula", ziformula, formula)
    disp = _right_side("dispformula", dispformula, formula)
    if isinstance(family, ZeroInflated) and disp is not None:
        return with_formulas(family.base, formula, _only_formula(family, "zi", zi), disp)
    if disp is not None:
        family = _dispersed(family, disp)
    if zi is None or zi == "~ 0":
        return family
    if "zi" in family.links:
        return family.given(zi=_only_formula(family, "zi", zi))
    if family.circular or family.is_ordinal:
        raise ArgumentError(f"A 0 is no special value in the {family.name} family. Remove ziformula.")
    return ZeroInflated(family, zi)


def without_formulas(family: Family) -> Family:
    """The family that `with_formulas` was given."""
    while isinstance(family, ZeroInflated | Dispersed):
        family = family.base
    if family.is_ordinal and "disp" in family.formulas:
        return family.given(disp=1.0)
    return family


def changed_family(old: Family, new: Family | None, formula: str, changes: dict[str, Any]) -> Family:
    """For `update`: the `new` family or else the `old`, with the formulas that it takes out of `changes`.

    A formula that `changes` does not name stays as it was, unless the new family brings its own.
    """
    family = without_formulas(old) if new is None else new
    kept = {} if without_formulas(old) is old else old.formulas
    formulas = {
        argument: changes.pop(argument, None if parameter in family.formulas else kept.get(parameter))
        for argument, parameter in FORMULA_ARGUMENTS.items()
    }
    return with_formulas(family, formula, **formulas)


def _right_side(argument: str, given: Any, formula: str) -> str | None:
    if given is None:
        return None
    if not (isinstance(given, str) and given.lstrip().startswith("~")):
        raise ArgumentError(f"{argument} must be a one-sided formula, such as '~ 1' or '~ x + (1 | g)', not {given!r}.")
    if any(node.text == "." for node in parse(given).walk()):
        offsets = parse_formula(formula, needs_response=False, labelled=True).offsets
        plain = updated(formula, " - ".join([". ~ .", *(offset.text for offset in offsets)]))
        given = updated(plain, given)
    return f"~ {parse(given).children[-1].text}"


def _only_formula(family: Family, parameter: str, formula: str | None) -> str | None:
    """`formula`, or else the one that the family has."""
    own = family.formulas.get(parameter)
    if formula is not None and own not in (None, "~ 1", formula):
        raise ArgumentError(f"{family!r} already has a formula for {parameter}. Give only one.")
    return formula or own


def _dispersed(family: Family, formula: str) -> Family:
    if formula == "~ 0":
        raise ArgumentError("dispformula='~ 0' leaves the dispersion no terms. For a constant one, omit dispformula.")
    if "disp" in family.links:
        return family.given(disp=_only_formula(family, "disp", formula))
    if family.dispersion is None:
        if formula == "~ 1":  # glmmTMB's default, whatever the family
            return family
        other = "betabinomial" if family.has_trials else "nbinom2" if family.discrete else None
        advice = f"Use {other}, or remove dispformula." if other else "Give one of its parameters a formula instead."
        raise ArgumentError(f"The {family.name} family has no dispersion for dispformula to predict. {advice}")
    parameter = family.dispersion.parameter
    if parameter in family.constants or family.formulas.get(parameter, "~ 1") != "~ 1":
        raise ArgumentError(f"dispformula predicts {parameter}, which {family!r} already gives. Remove one of them.")
    return Dispersed(family, formula)
