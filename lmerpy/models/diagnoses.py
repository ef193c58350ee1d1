"""Why a generalised model has no ordinary optimum, in the user's terms."""

import numpy as np

from lmerpy.design.design import Design
from lmerpy.errors import ConvergenceWarning, DataError, LmerpyWarning, SeparationWarning, counted, listing
from lmerpy.numerics.families import Family, binomial, negative_binomial
from lmerpy.numerics.laplace import LaplaceSolution
from lmerpy.numerics.separation import separating_columns


def diagnose(
    solution: LaplaceSolution, design: Design, names: list[str], converged: bool
) -> list[tuple[str, type[LmerpyWarning]]]:
    notes = [
        (_separation(solution, design, names), SeparationWarning),
        (None if converged else _edge(solution), ConvergenceWarning),
        (_no_excess(solution), LmerpyWarning),
    ]
    return [(note, category) for note, category in notes if note]


def no_start(design: Design, family: Family) -> DataError:
    return DataError(
        f"No coefficients were found that keep the mean of all {design.n:,} rows inside the {family.name} family's "
        f"range under the {family.link.name} link. Use the {_safe_link(family)} link, and check the offset."
    )


def _separation(solution: LaplaceSolution, design: Design, names: list[str]) -> str | None:
    limits_of_eta = solution.problem.rows.family.link.link(solution.y[0])
    sides = np.where(np.isinf(limits_of_eta), np.sign(limits_of_eta), 0)
    # The optimiser follows a separating direction until its rows have no information left.
    if not names or np.all(np.abs(solution.modes.working.score[0, sides != 0]) > 1e-6):
        return None
    involved, rows = separating_columns(design.columns[solution.basis.kept], sides)
    if not rows:
        return None
    names = [name for name, each in zip(names, involved, strict=True) if each]
    return (
        f"Separation: {listing(names, 10)} can predict the response perfectly in {counted(rows, 'row')}, so no "
        "finite estimate exists and the standard errors and z tests there mean nothing. Merge levels, use a "
        "likelihood-ratio test, or use stan_glmer(), whose priors keep estimates finite."
    )


def _edge(solution: LaplaceSolution) -> str | None:
    family = solution.problem.rows.family
    if family.link.name in ("logit", "probit", "cloglog", "cauchit", _safe_link(family)):
        return None
    return (
        f"The {family.link.name} link lets the mean leave the {family.name} family's range, and the "
        f"optimum probably lies on that edge. Use the {_safe_link(family)} link."
    )


def _no_excess(solution: LaplaceSolution) -> str | None:
    family = solution.problem.rows.family
    if not (isinstance(family, negative_binomial) and family.has_dispersion):
        return None
    if solution.modes.dispersion[0, 0] * solution.y.mean() > 1e-5:
        return None
    return "The counts are not overdispersed, so the shape has no finite estimate. Use the poisson family."


def _safe_link(family: Family) -> str:
    return "logit" if isinstance(family, binomial) else "log"
