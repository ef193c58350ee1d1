"""What the user is told about any fit by likelihood, in warnings and in its summary."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.values import Factor, Matrix, Value
from lmerpy.errors import (
    ConvergenceWarning,
    LmerpyWarning,
    RankWarning,
    SeparationWarning,
    SingularFitWarning,
    counted,
    listing,
    warn,
)
from lmerpy.formula.algebra import term_text
from lmerpy.models.confounding import (
    as_correlation,
    series_like_residual,
    terms_in_place_of_residual,
    terms_like_residual,
)
from lmerpy.models.criterion_error import imprecision_note
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.rivals import rival_note

AnyFit = TypeVar("AnyFit", bound=LikelihoodFit)

STOPPED_EARLY = "The optimiser stopped before it reached an optimum, so the estimates are not reliable."


def aliasing_note(fit: LikelihoodFit) -> str | None:
    kept = set(fit.names)
    dropped = [name for name in fit.design.fixed.names if name not in kept]
    if not dropped:
        return None
    return (
        f"The fixed-effect model matrix is rank deficient, so {counted(len(dropped), 'column')} that the others "
        f"determine {'was' if len(dropped) == 1 else 'were'} dropped: {listing(dropped, 10)}."
    )


def singularity_note(fit: LikelihoodFit) -> str | None:
    parts = [
        f"{term.text} {_singular_advice(fit.design, term, root[0])}"
        for term, root, singular in zip(fit.design.terms, fit.estimates.roots, fit.singular_terms, strict=True)
        if singular
    ]
    return f"boundary (singular) fit: {'; '.join(parts)}." if parts else None


def _singular_advice(design: Design, term: RandomTerm, root: Floats) -> str:
    if len(root) == 1 or not root.any():
        return "has no variance, so the fit is the same without it"
    rank = f"varies in only {min(np.any(root, axis=0).sum(), len(root) - 1)} of its {len(root)} dimensions"
    grouping = term_text(term.grouping.variables)
    if design.formula.curve:
        return f"{rank}, so try fewer effects, or ({' + '.join(term.names)} || {grouping})"
    if term.bar.structure != "us":
        return f"{rank}, so try fewer effects or (1 | {grouping})"
    effects = term.bar.effects
    factors = {text for text in effects.variables if isinstance(design.values[text], Factor)}
    if factors and not effects.intercept:
        # Independent effects for the levels would share nothing within a group, so they need an intercept.
        if not any({node.text for node in effect} <= factors for effect in effects.terms):
            return f"{rank}, so try fewer slopes"
        effects = replace(effects, intercept=True)
    uncorrelated = replace(term.bar, effects=effects, split=True).text(grouping)
    indicators = [text for text in effects.variables if _is_indicator(design.values[text])]
    if indicators and effects.intercept:  # as numbers, 0 and 1 keep the treatment coding that || must not have
        uncorrelated += f" with {' and '.join(indicators)} centred,"
    return f"{rank}, so try {uncorrelated} or fewer slopes"


def _is_indicator(value: Value) -> bool:
    """Whether a numeric column has two values that do not lie on either side of zero."""
    if isinstance(value, Factor | Matrix):
        return False
    return bool(value.min() * value.max() >= 0) and len(np.unique(value)) == 2


def spacing_note(fit: LikelihoodFit) -> str | None:
    """For an ar1() term whose correlation is held at zero because its gaps allow no negative one."""
    for term, block, singular in zip(fit.design.terms, fit.basis.covariances.blocks, fit.singular_terms, strict=True):
        if term.steps is None or block.structure.has_whole_lags or singular:
            continue
        if fit.estimates.params[0, block.params][-1] <= 0:
            return (
                f"The correlation of {term.text} is at its bound of 0. It cannot be negative, because the gaps between "
                f"the times are not whole multiples of the smallest, {term.time_step:g}. If neighbouring times may "
                "correlate negatively, use cs() or an unstructured term."
            )
    return None


def convergence_note(fit: LikelihoodFit) -> str | None:
    if fit.estimates.converged[0] or fit.diagnoses:  # a diagnosis names the cause instead
        return None
    advice = f"Simplify the random effects, or raise maxiter above {fit.control.maxiter} with lmerControl()."
    return f"{STOPPED_EARLY} {advice}"


def identifiability_note(fit: LikelihoodFit) -> str | None:
    like_residual = terms_like_residual(fit)
    series = series_like_residual(fit)
    if series is not None:
        is_flat = fit.flat_terms[fit.design.terms.index(series)] and not terms_in_place_of_residual(fit)
        if series in like_residual or is_flat or not fit.estimates.converged[0]:
            return (
                f"These data cannot tell {series.text} from the residual: it has an effect for every row, so other "
                "splits between the two fit equally well. Remove the term, and let the residuals "
                f"correlate instead, with {as_correlation(series)}."
            )
    if like_residual:
        return (
            f"These data cannot identify the variances of {' and '.join(term.text for term in like_residual)}: a group "
            "has no more rows than effects, so other splits between them and the residual fit equally well. Remove a "
            f"slope, keep only (1 | {term_text(like_residual[0].grouping.variables)}), or use rows that are not yet "
            "averaged."
        )
    flat = [term for term, is_flat in zip(fit.design.terms, fit.flat_terms, strict=True) if is_flat]
    if fit.diagnoses:  # a predictor that has run to its limit hides its effects, and so does a search that failed
        flat = [term for term in flat if fit.estimates.converged[0] and not term.predictors.all()]
    is_separated = any(category is SeparationWarning for _, category in fit.diagnoses)
    if not flat or is_separated or terms_in_place_of_residual(fit):  # which is then the cause
        return None
    return (
        f"These data cannot identify the variances of {' and '.join(term.text for term in flat)}: other values fit "
        "equally well. Remove a slope that is constant within groups, a grouping that is also a fixed effect, or a "
        "repeated term."
    )


def no_residual_note(fit: LikelihoodFit) -> str | None:
    terms = terms_in_place_of_residual(fit)
    if not terms or not fit.estimates.converged[0] or terms_like_residual(fit):
        return None
    series = series_like_residual(fit)
    if series is not None:
        return (
            f"boundary fit: the residual variance is estimated as zero, since {series.text} can take up all of the "
            f"variation between rows. The fit is valid, and simpler with {as_correlation(series)} in its place."
        )
    return (
        f"boundary fit: the residual variance is estimated as zero, since {' and '.join(term.text for term in terms)} "
        "can take up all of the variation between rows. The fit is valid."
    )


def findings(fit: LikelihoodFit) -> list[tuple[str, type[LmerpyWarning]]]:
    """Whatever the user must know about a fit, each with its class of warning."""
    notes: tuple[tuple[str | None, type[LmerpyWarning]], ...] = (
        (aliasing_note(fit), RankWarning),
        (convergence_note(fit), ConvergenceWarning),
        (identifiability_note(fit), RankWarning),
        (singularity_note(fit), SingularFitWarning),
        (no_residual_note(fit), SingularFitWarning),
        (rival_note(fit), ConvergenceWarning),
        (spacing_note(fit), LmerpyWarning),
        (imprecision_note(fit), LmerpyWarning),
    )
    return [(note, category) for note, category in (*fit.diagnoses, *notes) if note]


def announced(fit: AnyFit) -> AnyFit:
    """The fit itself, once its `findings` have been given as warnings."""
    for note, category in findings(fit):
        if category is not SingularFitWarning or fit.control.check_conv_singular == "warning":
            warn(note, category)
    return fit
