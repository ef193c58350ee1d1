"""Why a generalised model has no ordinary optimum, in the user's terms."""

import itertools
from collections.abc import Iterator

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Bools, Floats
from lmerpy.design.design import Design, RandomTerm
from lmerpy.errors import ConvergenceWarning, DataError, LmerpyWarning, SeparationWarning, counted, listing
from lmerpy.families.classical import Classical
from lmerpy.families.thresholds import CategoryThresholds
from lmerpy.numerics.cutpoints import vast_errors
from lmerpy.numerics.laplace import SUSPECT_LEVERAGE, LaplaceSolution
from lmerpy.numerics.separation import separating_directions

VAST_ERROR = 100  # in the conditioned basis, only a direction with no information left has such a standard error
_LARGE_ERROR = 5  # in that basis: a search that runs out of steps along a curved valley has got so far
_LARGE_SD = 3  # on a log or logit scale
_INFLATED_SD = 4  # above it an SD is suspect, if the response is at an end of its range in most groups
_MOST_GROUPS = 0.7  # the share that counts as most
_VAST_SD = 20  # above it the groups' effects count as separating the responses
_NO_SCORE = 1e-6  # a row with a smaller score in its predictor is predicted perfectly
_UNCERTIFIED = " The optimiser could not certify an optimum."
_INVOLVED = 1e-5  # the least change that a coefficient makes to its predictor, in that predictor's units
_EXACT_FIT = 1e-6  # the largest residual, relative to the response's range


def diagnose(
    solution: LaplaceSolution, design: Design, names: list[str], converged: bool
) -> list[tuple[str, type[LmerpyWarning]]]:
    """Notes, each with its class of warning. If the fit did not converge, they replace the general note on that."""
    separation = _separation(solution, design, names) or _separating_groups(solution, design)
    failure = None if converged else _exact_fit(solution) or _edge(solution, design) or _breakdown(solution)
    causes: list[tuple[str | None, type[LmerpyWarning]]] = [
        (failure, ConvergenceWarning),
        (separation, SeparationWarning),
    ]
    if not failure:
        family = solution.problem.family
        at_limit = family.boundary_note(family.values(solution.inputs), solution.y[0])
        causes.append((at_limit, LmerpyWarning))
        if not separation:
            causes.append((_inflated_sd(solution, design), LmerpyWarning))
        if family.curve:
            causes.append((_undetermined_curve(solution, design, names, converged), LmerpyWarning))
        elif not (separation or family.is_classical or family.is_ordinal):
            causes.append((_coefficients_at_limit(solution, design, names, bool(at_limit)), LmerpyWarning))
    return [(note if converged else note + _UNCERTIFIED, category) for note, category in causes if note]


def no_estimate(solution: LaplaceSolution, design: Design) -> DataError:
    """For a search that found no point at which the likelihood can be evaluated."""
    names = [design.fixed.names[place] for place in solution.basis.kept]
    cause = _exact_fit(solution) or _edge(solution, design) or _separation(solution, design, names)
    return DataError(cause or "The likelihood is not finite at any start. Check the offset and the weights.")


def _separation(solution: LaplaceSolution, design: Design, names: list[str]) -> str | None:
    thresholds = solution.problem.family.thresholds
    directions, rows = _separated_categories(solution, thresholds) if thresholds else _separated_rows(solution)
    if not rows:
        return None
    first = solution.basis.columns_of[0]
    involved = _involved(solution, design, first, directions)
    if thresholds and involved[1:].any():  # users see no intercept
        involved[0] = False
    names = [name for name, is_involved in zip(names[first], involved, strict=True) if is_involved]
    return (
        f"Separation: {listing(names, 10)} can predict the response perfectly in {counted(rows, 'row')}, so no "
        "finite estimate exists and the standard errors and z tests there mean nothing. Merge levels, use a "
        "likelihood-ratio test, or use stan_glmer(), whose priors keep estimates finite."
    )


def _involved(solution: LaplaceSolution, design: Design, own: slice, directions: Floats) -> Bools:
    """Which of one predictor's coefficients change along `directions` in the conditioned basis."""
    basis = solution.basis
    columns = design.columns[basis.kept[own]]
    spreads = np.where(np.ptp(columns, axis=1) > 0, np.ptp(columns, axis=1), np.abs(columns[:, 0]))
    changes = np.abs(directions @ basis.to_coefficients[own, own].T) * spreads
    return np.any(changes > _INVOLVED * basis.units[basis.predictors[own]], axis=0)


def _flat_directions(solution: LaplaceSolution, own: slice, least_error: float = VAST_ERROR) -> Floats:
    """(d, columns): unit vectors among one predictor's coefficients, along which the data say nothing."""
    axes, errors, _ = np.linalg.svd(solution.conditional_root[0, own], full_matrices=False)
    return np.round(axes.T[errors > least_error], 6)


def _coefficients_at_limit(solution: LaplaceSolution, design: Design, names: list[str], is_noted: bool) -> str | None:
    """As when one level of a factor has no extra zeros. `is_noted`: the family has spoken of limits in all rows."""
    family = solution.problem.family
    notes = []
    for parameter, own, eta in zip(family.predicted, solution.basis.columns_of, solution.inputs, strict=False):
        directions = _flat_directions(solution, own) if names[own] else np.zeros((0, 0))
        is_all_at_one_end = len(directions) == len(names[own]) and np.ptp(np.sign(eta)) == 0
        if not len(directions) or (is_noted and is_all_at_one_end):
            continue
        involved = list(itertools.compress(names[own], _involved(solution, design, own, directions)))
        meaning = "mean" if parameter == family.first else family.meanings.get(parameter, parameter)
        notes.append(
            f"In some rows the {meaning} has run to the end of its range, so there is no finite estimate for "
            f"{listing(involved, 10)}, and standard errors and z tests there mean nothing."
        )
    advice = "The other estimates hold. Simplify that formula, or use likelihood-ratio tests or stan_glmer()."
    return " ".join([*notes, advice]) if notes else None


def _undetermined_curve(solution: LaplaceSolution, design: Design, names: list[str], converged: bool) -> str | None:
    involved: list[str] = []
    for own in solution.basis.columns_of:
        directions = _flat_directions(solution, own, VAST_ERROR if converged else _LARGE_ERROR)
        involved += itertools.compress(names[own], _involved(solution, design, own, directions))
    if not involved:
        return None
    return (
        f"These data do not determine {listing(involved, 10)}: other values give the same curve, as when the data show "
        "only its beginning. Those estimates and their errors mean nothing. Use a simpler curve, put a number in the "
        "place of a parameter, or use stan_nlmer() with priors."
    )


def _breakdown(solution: LaplaceSolution) -> str | None:
    if not solution.least_leverage[0] < SUSPECT_LEVERAGE:
        return None
    widths = solution.basis.covariances.widths
    can_integrate = solution.problem.points == 1 and len(widths) == 1 and widths[0] <= limits.QUADRATURE_EFFECTS
    exact = "nAGQ=9 or stan_glmer()" if can_integrate else "stan_glmer()"
    family = solution.problem.family
    remedy = "Simplify the random effects"
    if family.formulas and not family.curve:
        remedy += f", beginning with any in the formula of {' or '.join(family.formulas)}"
    if isinstance(family, Classical) and family.link.name != family.edgeless_link:
        remedy += f", try the {family.edgeless_link} link"
    return (
        "The Laplace approximation breaks down: some group's responses are explained equally well by two different "
        f"effects, so the estimates are not reliable. {remedy}, or use {exact}."
    )


def _separated_rows(solution: LaplaceSolution) -> tuple[Floats, int]:
    """As `separating_directions` gives them, for the first predictor."""
    basis = solution.basis
    link = solution.problem.family.link
    y = solution.y[0]
    limits_of_eta = link.link(np.maximum(y, 0) if link.name == "log" else y)  # a Gaussian y can be negative
    sides = np.where(np.isinf(limits_of_eta), np.sign(limits_of_eta), 0)
    if not (solution.problem.family.is_classical or np.abs(solution.conditional_root).max(initial=0) > VAST_ERROR):
        return np.zeros((0, 0)), 0  # a zero that the family sets apart has no score either
    # The optimiser follows a separating direction until its rows have no information left.
    if not basis.p or np.all(np.abs(solution.modes.local.g[0, 0, sides != 0]) > _NO_SCORE):
        return np.zeros((0, 0)), 0
    return separating_directions(basis.X[basis.columns_of[0]] / basis.units[0], sides)


def infinite_ordinal_estimates(solution: LaplaceSolution) -> Bools:
    """(B, p + m): which of an ordinal model's coefficients and gaps have no finite estimate."""
    _, _, information = solution.absorbed
    return vast_errors(information)


def _separated_categories(solution: LaplaceSolution, thresholds: CategoryThresholds) -> tuple[Floats, int]:
    """As `_separated_rows`. A row gains by moving up from the threshold below it, or down from the one above."""
    if not infinite_ordinal_estimates(solution)[0].any():
        return np.zeros((0, 0)), 0
    X = solution.basis.X[solution.basis.columns_of[0]]
    codes = thresholds.codes(solution.y[0])
    has_lower = codes > 0
    has_upper = codes < len(thresholds.to_cuts)
    cuts = np.concatenate([codes[has_lower] - 1, codes[has_upper]])
    columns = np.vstack([np.hstack([X[:, has_lower], X[:, has_upper]]), -thresholds.to_cuts[cuts].T])
    sides = np.repeat([1.0, -1.0], [has_lower.sum(), has_upper.sum()])
    directions, count = separating_directions(columns, sides)
    return directions[:, : len(X)], min(count, len(codes))


def _large_terms(solution: LaplaceSolution, design: Design) -> Iterator[tuple[RandomTerm, float, Floats]]:
    """The terms with a large SD on a log or logit scale, each with that SD and its groups' mean responses."""
    family = solution.problem.family
    basis = solution.basis
    if not family.discrete or family.link.name in ("identity", "sqrt"):
        return
    for term, block in zip(design.terms, basis.covariances.blocks, strict=True):
        sd = basis.units[0] * np.sqrt(np.trace(block.structure.matrix(solution.params[:, block.params])[0]))
        if not term.predictors.any() and sd > _LARGE_SD:
            codes = term.grouping.codes
            yield term, sd, np.bincount(codes, solution.y[0]) / np.bincount(codes)


def _inflated_sd(solution: LaplaceSolution, design: Design) -> str | None:
    """With rare events the approximation can prefer a vast SD. For one grouping, quadrature measures that instead."""
    family = solution.problem.family
    if len(design.groupings) < 2 or family.is_ordinal or not solution.problem.points:
        return None
    for term, sd, means in _large_terms(solution, design):
        share = np.isin(means, (0, 1) if family.has_trials else 0).mean()
        if sd > _INFLATED_SD and share > _MOST_GROUPS:
            return (
                f"The Laplace approximation is not reliable here: in {share:.0%} of the groups of {term.text} the "
                f"response never varies, which can inflate its SD ({sd:.1f}) and the coefficients greatly. "
                f"Compare with {'nAGQ=0 or ' if family.is_classical else ''}stan_glmer()."
            )
    return None


def _separating_groups(solution: LaplaceSolution, design: Design) -> str | None:
    family = solution.problem.family
    for term, sd, means in _large_terms(solution, design):
        # With one outcome in each group the SD is infinite, though the Laplace approximation stops short of that.
        if family.is_ordinal:
            is_split = np.allclose(means[term.grouping.codes], solution.y[0])
        else:
            is_split = family.has_trials and bool(np.isin(means, (0, 1)).all())
        if is_split or sd > _VAST_SD:
            return (
                f"Separation: the effects of {term.text} predict responses almost perfectly, with an SD of {sd:,.0f} "
                f"on the {family.link.name} scale, so the estimates are not reliable. Simplify the term, or use "
                "stan_glmer(), whose priors keep estimates finite."
            )
    return None


def _exact_fit(solution: LaplaceSolution) -> str | None:
    family = solution.problem.family
    gaps = solution.y - family.mean(**family.values(solution.inputs))
    if not (family.has_sigma and np.abs(gaps).max() < _EXACT_FIT * np.ptp(solution.y)):
        return None
    return "The model fits every row exactly, so sigma has no estimate. Remove some terms."


def _edge(solution: LaplaceSolution, design: Design) -> str | None:
    family = solution.problem.family
    if not isinstance(family, Classical) or family.link.name == family.edgeless_link:
        return None
    at_edge = solution.rows_at_edge[0]
    if not at_edge.any():
        return None
    labels = design.table.row_labels(design.positions[at_edge])
    nodes = ", or a quadrature node," if solution.problem.points > 1 else ""
    return (
        f"Under the {family.link.name} link, the mean{nodes} reaches the edge of the {family.name} family's range in "
        f"{counted(len(labels), 'row')} ({listing(labels)}). Use the {family.edgeless_link} link, which has no edge."
    )
