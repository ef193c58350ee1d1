"""`step`: backward elimination, as in lmerTest (Kuznetsova, Brockhoff and Christensen 2017, J. Stat. Softw. 82(13))."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lmerpy.design.design import Design, RandomTerm
from lmerpy.errors import ArgumentError, DataError, as_list, flag, probability, suggestion
from lmerpy.formula.model import updated
from lmerpy.inference.degrees import requested_tests
from lmerpy.inference.deletions import drop1, ranova
from lmerpy.inference.submodels import outermost_terms, without_random_terms
from lmerpy.models import fit_notes
from lmerpy.models.criterion_error import estimate_notes
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.refits import on_same_rows, updated_design
from lmerpy.text import Printed


@dataclass(frozen=True, eq=False, repr=False)
class Elimination:
    """From `step`: the final `model`, and the tests of the `random` and `fixed` terms.

    In each table, `Eliminated` is the step at which a term went, or 0 if it stayed.
    """

    model: LikelihoodFit
    random: Printed
    fixed: Printed

    def __repr__(self) -> str:
        tables = [repr(table) for table in (self.random, self.fixed) if len(table)]
        return "\n\n".join([*tables, f"Model found:\n{self.model.formula}"])


def _changed(fit: LikelihoodFit, change: str) -> LikelihoodFit:
    """The fit after a `change` of formula. It keeps its rows, also when a variable with missing values has gone."""
    with suppress(DataError):  # a saved fit lacks the rows that it left out
        design, _ = updated_design(fit, f". ~ . {change}", None, {}, None)
        if design.n == fit.design.n:
            return fit.fit_design(design)
    return fit.fit_design(on_same_rows(fit, updated(fit.formula, f". ~ . {change}")))


def _written(term: RandomTerm) -> str:
    """As the model's own formula has it, also in a design with further formulas."""
    bar = replace(term.bar, effects=term.layout.terms)
    return RandomTerm(term.name, bar, term.grouping, term.layout, term.part, term.columns).text


def _random_changes(design: Design) -> list[str | None]:
    """For each test of `ranova`, the change of formula; None if the term is not of the model's own formula alone."""
    changes: list[str | None] = []
    for _, simpler in without_random_terms(design, reduce=True):
        (old,) = (term for term in design.terms if term not in simpler.terms)
        added = "".join(f" + {_written(term)}" for term in simpler.terms if term not in design.terms)
        changes.append(None if old.predictors.any() or old.bar.label else f"- {_written(old)}{added}")
    return changes


def _weakest(tests: pd.DataFrame, may_go: Sequence[bool], alpha: float) -> int | None:
    """The place of the largest p-value, if it exceeds `alpha`. A term with none adds nothing to the others."""
    p_values = np.where(may_go, np.nan_to_num(tests.iloc[:, -1].to_numpy(np.float64), nan=np.inf), -1)
    return int(p_values.argmax()) if p_values.max(initial=-1) > alpha else None


def _record(
    first: pd.DataFrame, gone: Sequence[pd.DataFrame], left: pd.DataFrame, heading: str, notes: Sequence[str] = ()
) -> Printed:
    table = pd.concat([first, *gone, left])
    steps = np.concatenate([np.full(len(first), np.nan), np.arange(len(gone)) + 1, np.zeros(len(left))])
    table.insert(0, "Eliminated", steps)
    return Printed.of(table, heading, notes)


def _reduce_random(fit: LikelihoodFit, alpha: float) -> tuple[LikelihoodFit, Printed]:
    full = pd.DataFrame()
    gone: list[pd.DataFrame] = []
    left = pd.DataFrame()
    notes = estimate_notes(fit)
    while fit.design.terms:
        table = ranova(fit).to_frame()
        if not gone:
            full = table.iloc[:1]
        tests = table.iloc[1:]
        changes = _random_changes(fit.design)
        place = _weakest(tests, [change is not None for change in changes], alpha)
        if place is None:
            left = tests
            break
        gone.append(tests.iloc[[place]])
        fit = _changed(fit, str(changes[place]))
    return fit, _record(full, gone, left, "Backward reduced random-effect table:", notes)


def _reduce_fixed(fit: LikelihoodFit, alpha: float, keep: list[str], ddf: str | None) -> tuple[LikelihoodFit, Printed]:
    method = requested_tests(fit, ddf)
    gone: list[pd.DataFrame] = []
    while True:
        terms = fit.design.predictors[0].fixed.terms
        scope = [terms.labels[place] for place in outermost_terms(terms)]
        if method.is_chi_square:
            tests = drop1(fit, scope).to_frame().iloc[1:].rename(columns={"npar": "Df"})
        else:
            tests = drop1(fit, scope, "F", ddf).to_frame()
        place = _weakest(tests, [label not in keep for label in scope], alpha)
        if place is None:
            break
        gone.append(tests.iloc[[place]])
        fit = _changed(fit, f"- {scope[place]}")
    heading = "Backward reduced fixed-effect table:"
    if method.name != "asymptotic":
        heading += f"\nDegrees of freedom method: {method.name}"
    return fit, _record(tests.iloc[:0], gone, tests, heading)


@generic
def step(
    fit: LikelihoodFit,
    ddf: str | None = None,
    alpha_random: float = 0.1,
    alpha_fixed: float = 0.05,
    reduce_fixed: bool = True,
    reduce_random: bool = True,
    keep: str | Sequence[str] | None = None,
) -> Elimination:
    """Drop the random terms, and then the fixed ones, one at a time while the largest p-value exceeds alpha.

    The result has the final fit, `.model`, and the tables `.random` and `.fixed`. All fits use the same rows.
    Random terms are tested as in `ranova`. Fixed ones get F tests in a linear model and otherwise likelihood-ratio
    tests, and stay while an interaction contains them. Terms of further formulas, such as `ziformula`, stay.

    ddf: "Satterthwaite" (the default) or "Kenward-Roger".
    keep: fixed terms that stay whatever their tests say.

    >>> fit = lmer("angle ~ recipe * temp + (1 | recipe:replicate)", load_dataset("cake"))
    >>> step(fit).model.formula
    'angle ~ temp + (1 | recipe:replicate)'
    """
    if fit.fitter == "nlmer":
        raise ArgumentError("step() does not change a nonlinear model. Compare the fits that matter with anova().")
    alpha_random = probability("alpha_random", alpha_random)
    alpha_fixed = probability("alpha_fixed", alpha_fixed)
    terms = fit.design.predictors[0].fixed.terms
    for label in as_list(keep):
        if label not in terms.labels:
            raise ArgumentError(f"keep names {label!r}, which is no fixed term. {suggestion(label, terms.labels)}")
    requested_tests(fit, ddf)  # refuses a method that does not apply, before any work
    model, random = _reduce_random(fit, alpha_random if flag("reduce_random", reduce_random) else np.inf)
    kept = as_list(keep) if flag("reduce_fixed", reduce_fixed) else list(terms.labels)
    model, fixed = _reduce_fixed(model, alpha_fixed, kept, ddf)
    return Elimination(model if model is fit else fit_notes.announced(model), random, fixed)
