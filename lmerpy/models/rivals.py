"""What the user is told when a likelihood has a second optimum that matters."""

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.design.design import Design, Grouping
from lmerpy.design.values import Factor, Matrix, Value
from lmerpy.formula.algebra import term_text
from lmerpy.formula.model import updated
from lmerpy.formula.nodes import Node
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.theta import theta_of

_CLOSE = 6.0  # in deviance: the other optimum is at least a twentieth as likely
_FAR = 2.0  # standard errors of a coefficient
_VARIES = 1e-8  # of a column's sum of squares
_MOST_MEANS = 6  # of one variable, in a formula that is still worth pasting


def not_best_note(fit: LikelihoodFit, better: LikelihoodFit) -> str:
    gain = fit.estimates.criterion[0] - better.estimates.criterion[0]
    theta = ", ".join(f"{value:.4g}" for value in theta_of(better))
    start = f"{{'theta': [{theta}]}}" if fit.design.formula.curve else f"[{theta}]"
    return (
        f"This fit is not at the best optimum: another has a deviance {gain:.3g} lower. "
        f"Move to it with update(fit, start={start})."
    )


def rival_note(fit: LikelihoodFit) -> str | None:
    if not (fit.design.terms and fit.estimates.converged[0]) or fit.diagnoses:
        return None
    for rival in fit.rivals:
        gap = rival.estimates.criterion[0] - fit.estimates.criterion[0]
        if gap < 0:
            return not_best_note(fit, rival)
        distances = np.abs(rival.beta - fit.beta) / np.linalg.norm(fit.beta_root, axis=1)
        if gap < _CLOSE and distances.max(initial=0) > _FAR:
            return _close_rival_note(fit, rival, gap, distances)
    return None


def _close_rival_note(fit: LikelihoodFit, rival: LikelihoodFit, gap: float, distances: Floats) -> str:
    design = fit.design
    terms = design.fixed.term_of_column[fit.basis.kept]
    moved = [place for place in np.argsort(-distances) if distances[place] > _FAR]
    shown = next((place for place in moved if terms[place] >= 0), moved[0])
    note = (
        f"The likelihood has two optima that fit almost equally well ({gap:.2f} apart in deviance): the coefficient of "
        f"{fit.names[shown]} is {fit.beta[shown]:.4g} here and {rival.beta[shown]:.4g} at the other."
    )
    if design.formula.curve:
        return f"{note} Report confint(fit), which covers both."
    splits = {}
    for place in moved:
        if terms[place] >= 0 and not design.fixed.predictors[fit.basis.kept[place]]:
            for variable in design.fixed.terms.terms[terms[place]]:
                groupings = _groupings_that_split(design, variable)
                if groupings:
                    splits[variable] = groupings
    if not splits:
        return (
            f"{note} A predictor's effect may differ between and within groups. Report confint(fit), which covers both."
        )
    return (
        f"{note} This happens when a slope differs between and within groups. Estimate each slope on its own with "
        f'"{_within_between(design, splits)}".'
    )


def _group_means(values: Floats, codes: Ints) -> Floats:
    return (np.bincount(codes, values) / np.bincount(codes))[codes]


def _as_columns(value: Value) -> Floats:
    """(columns, n). A factor has an indicator for each level but the first."""
    if isinstance(value, Factor):
        shown = np.arange(1, min(len(value.levels), _MOST_MEANS + 2))
        return (value.codes == shown[:, None]).astype(np.float64)
    return value.columns if isinstance(value, Matrix) else value[None]


def _column_texts(variable: Node, value: Factor | Matrix) -> list[str]:
    """The columns of `_as_columns`, as a formula spells them."""
    if isinstance(value, Matrix):
        return [f"{variable.text}[, {place + 1}]" for place in range(len(value.columns))]
    return [f"dummy({variable.text}, {label!r})" for label in value.labels[1:]]


def _groupings_that_split(design: Design, variable: Node) -> list[Grouping]:
    """Those, with the most levels first, both between and within whose groups a variable varies."""
    columns = _as_columns(design.values[variable.text])
    if len(columns) > _MOST_MEANS:
        return []
    total = np.var(columns, axis=1).sum()
    shares = {}
    for name, grouping in design.groupings.items():
        shares[name] = sum(np.var(_group_means(column, grouping.codes)) for column in columns) / total
    # In a crossed design, chance alone gives each grouping a share of about its levels over the rows.
    chosen = [name for name, share in shares.items() if _VARIES < share < 1 - _VARIES]
    telling = [name for name in chosen if shares[name] > 2 * design.groupings[name].size / design.n]
    return sorted((design.groupings[name] for name in telling or chosen[:1]), key=lambda grouping: -grouping.size)


def _within_between(design: Design, splits: dict[Node, list[Grouping]]) -> str:
    """The model's formula, with each of the variables split into its parts within and between its groupings."""

    def spelt(variable: Node) -> str:
        if variable not in splits:
            return term_text([variable])
        groupings = [term_text(grouping.variables) for grouping in splits[variable]]
        value = design.values[variable.text]
        if isinstance(value, Factor | Matrix):  # beside its group means, its own effect is that within groups
            within = variable.text
            columns = _column_texts(variable, value)
        else:
            within = f"center({variable.text}, by = {groupings[0]})"
            columns = [variable.text]
        parts = [within, *(f"ave({column}, {by})" for by in groupings for column in columns)]
        return f"({' + '.join(parts)})"

    affected = [term for term in design.fixed.by_predictor[0].terms.terms if splits.keys() & set(term)]
    removed = "".join(f" - {term_text(term)}" for term in affected)
    added = "".join(f" + {':'.join(map(spelt, term))}" for term in affected)
    return updated(design.formula.text, f". ~ .{removed}{added}")
