"""Likelihood-ratio tests between fitted models."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.design.evaluate import Scope
from lmerpy.design.values import Factor, Matrix
from lmerpy.errors import ArgumentError, DataError
from lmerpy.families.continuous import gaussian
from lmerpy.inference.residual_nesting import residuals_may_nest
from lmerpy.models import fit_notes
from lmerpy.models.accessors import deviance, df_residual, logLik
from lmerpy.models.criterion_error import ratio_error, ratio_notes
from lmerpy.models.estimates import Estimates
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.refits import by_maximum_likelihood, on_one_approximation
from lmerpy.models.rivals import not_best_note
from lmerpy.numerics.optima import SAME_HEIGHT
from lmerpy.text import Printed

_CHANCE = 4  # standard errors
_SAME_VOLUME = 1e-6  # a difference in log |X'X| that is only rounding

BOUNDARY_NOTE = "Note: a test of a variance at its boundary (zero) is conservative, so its p-value is too large."
_SIMPLER_FAMILY_NOTE = (
    "Note: the families differ. If one is the other with no extra zeros, overdispersion, lapses or heavy tails, "
    "the test is at a boundary and its p-value is too large. Otherwise the models are not nested: use the AICs."
)


def check_comparable(fits: Sequence[Any], names: Sequence[str]) -> None:
    """Likelihoods compare only on the same rows of the same response."""
    for fit, name in zip(fits, names, strict=True):
        if not isinstance(fit, LikelihoodFit):
            raise ArgumentError(
                f"Likelihood-ratio tests compare maximum-likelihood fits; {name} is a {type(fit).__name__}."
            )
    first = fits[0]
    for fit, name in zip(fits[1:], names[1:], strict=True):
        if fit.design.n != first.design.n or _other_rows_of_same_data(first, fit):
            raise DataError(
                f"{names[0]} and {name} use different rows ({first.design.n:,} and {fit.design.n:,}), perhaps because "
                "of missing values. Fit both to the same rows, as in data.dropna(subset=[...])."
            )
        if fit.is_discrete != first.is_discrete:
            raise ArgumentError(
                f"Of {names[0]} and {name}, one gives probabilities of counts and the other densities, so their "
                "likelihoods do not compare. Use two families of the same kind."
            )
        if _has_zeros(fit) != _has_zeros(first) and not fit.y.all():
            raise ArgumentError(
                f"Of {names[0]} and {name}, one gives the zeros a probability and the other a density, so their "
                "likelihoods do not compare. Check each with simulateResiduals()."
            )
        # Precisions belong to the model, but trials and counts of rows belong to the data.
        pairs = [(fit.y, first.y), (_repeats(fit), _repeats(first))]
        if fit.is_discrete:
            pairs.append((fit.prior_weights, first.prior_weights))
        if not all(np.allclose(np.sort(a), np.sort(b), rtol=1e-12, atol=0) for a, b in pairs):
            raise DataError(
                f"{names[0]} and {name} have different responses, trials or rows, or weights that count rows "
                "differently, so their likelihoods do not compare. Fit both to the same response."
            )


def _repeats(fit: LikelihoodFit) -> Floats:
    """(n,): how many times each row counts."""
    return fit.prior_weights if fit.family.weights_are == "rows" else np.ones(fit.design.n)


def _distribution(fit: LikelihoodFit) -> object:
    """Equal for fits whose responses have one kind of distribution."""
    if fit.is_discrete:
        return frozenset(fit.family.links)
    return fit.family.title({})


def _has_zeros(fit: LikelihoodFit) -> bool:
    return fit.is_discrete or fit.family.has_zeros


def _other_rows_of_same_data(first: LikelihoodFit, second: LikelihoodFit) -> bool:
    """Equal responses do not prove equal rows when values repeat. Shuffled data are not the same data."""

    def whole_response(fit: LikelihoodFit) -> np.ndarray:
        assert fit.design.formula.response is not None
        value = Scope(fit.design.table, fit.design.options.functions).variable(fit.design.formula.response)
        if isinstance(value, Factor):
            return value.codes
        return value.columns if isinstance(value, Matrix) else value

    if np.array_equal(first.design.positions, second.design.positions):
        return False
    return np.array_equal(whole_response(first), whole_response(second), equal_nan=True)


def chi_square_tail(statistic: Floats, df: Floats) -> Floats:
    """No p-value where no parameter is tested, or where the statistic is negative."""
    return np.where((df > 0) & (statistic >= 0), chdtrc(df, statistic), np.nan)


def likelihood_ratio(small: Floats, large: Floats, error: Floats | float = 0.0) -> Floats:
    """From two deviances. They are equal if they agree to the optimiser's tolerance, or if `large` is higher by no
    more than the standard `error` of an estimated difference explains.
    """
    ratio = small - large
    return np.where((ratio < SAME_HEIGHT) & (ratio > -SAME_HEIGHT - _CHANCE * error), 0.0, ratio)


def start_from_smaller(large: LikelihoodFit, small: Design, estimates: Estimates) -> Floats:
    """(B, P): the covariance parameters at which `large` comes nearest to the `estimates` of a smaller design."""
    is_relative = large.fitter == "lmer"
    units = estimates.sigma[:, None, None] if is_relative else np.ones((len(estimates.sigma), 1, 1))
    covariances = [np.zeros((len(units), len(term.columns), len(term.columns))) for term in large.design.terms]
    for term, root in zip(small.terms, estimates.roots, strict=True):
        places = [place for place, own in enumerate(large.design.terms) if own.grouping.name == term.grouping.name]
        if places:
            columns = [large.design.terms[place].columns for place in places]
            mapped = np.linalg.lstsq(np.vstack(columns).T, term.columns.T)[0] @ root / units
            parts = np.split(mapped, np.cumsum([len(own) for own in columns])[:-1], axis=1)
            for place, part in zip(places, parts, strict=True):
                covariances[place] += part @ part.mT
    return large.basis.params_from(covariances)


def no_worse_than(large: LikelihoodFit, small: LikelihoodFit) -> LikelihoodFit:
    """`large`, or its better optimum if the likelihood of a special case, `small`, proves that it has one."""
    tie = SAME_HEIGHT + _CHANCE * ratio_error(small, large)
    if not large.design.terms or logLik(large) >= logLik(small, large.reml) - tie / 2:
        return large
    if not np.array_equal(large.design.positions, small.design.positions):
        return large
    again = large.estimate(large.y[None], start=start_from_smaller(large, small.design, small.estimates))[0]
    if not again.criterion[0] < large.estimates.criterion[0] - SAME_HEIGHT:
        return large
    return large.with_estimates(large.y, again)


def compare_models(fits: Sequence[LikelihoodFit], names: Sequence[str], refit: bool) -> Printed:
    check_comparable(fits, names)
    if all(fit.fitter == "lm" for fit in fits):
        return _compare_least_squares(fits, names)
    fits, heading = on_one_approximation(fits)
    if refit and any(fit.reml for fit in fits):
        heading.append("refitting model(s) with ML (instead of REML)")
        fits = [by_maximum_likelihood(fit) for fit in fits]
    if any(fit.reml for fit in fits) and not all(fit.reml and _same_fixed_effects(fit, fits[0]) for fit in fits):
        raise ArgumentError("REML criteria compare only between REML fits with the same fixed effects. Use refit=True.")
    order = sorted(range(len(fits)), key=lambda place: fits[place].npar)
    fits = [fits[place] for place in order]
    names = [names[place] for place in order]
    notes = _nesting_notes(fits, names)
    for place in range(1, len(fits)):
        best = no_worse_than(fits[place], fits[place - 1])
        if best is not fits[place]:
            notes.append(f"{names[place]}: {not_best_note(fits[place], best)} The table has the better one.")
            fits[place] = best
    npar = np.array([fit.npar for fit in fits])
    criterion = np.array([fit.estimates.criterion[0] for fit in fits])
    errors = np.array([ratio_error(small, large) for small, large in pairwise(fits)])
    notes += ratio_notes(names[1:], errors)
    statistic = np.append(np.nan, likelihood_ratio(criterion[:-1], criterion[1:], errors))
    df = np.diff(npar, prepend=np.nan)
    for place in np.flatnonzero((statistic < 0) & (df > 0)).tolist():
        notes.append(
            f"{names[place - 1]} fits better than {names[place]}, so it is no special case of it. Use the AICs."
        )
    table = {
        "npar": npar,
        "AIC": criterion + 2 * npar,
        "BIC": criterion + np.log(fits[0].design.n) * npar,
        "logLik": -criterion / 2,
        "deviance": criterion,
        "Chisq": statistic,
        "Df": df,
        "Pr(>Chisq)": chi_square_tail(statistic, df),
    }
    if fits[0].design.table.name:
        heading.append(f"Data: {fits[0].design.table.name}")
    heading += ["Models:", *(f"{name}: {_model_text(fit, fits)}" for name, fit in zip(names, fits, strict=True))]
    for name, fit in zip(names, fits, strict=True):
        note = fit_notes.convergence_note(fit)
        if note:
            notes.append(f"{name}: {note}")
    return Printed.of(pd.DataFrame(table, pd.Index(names)), "\n".join(heading), notes)


def _nesting_notes(fits: Sequence[LikelihoodFit], names: Sequence[str]) -> list[str]:
    """On tests that are at a boundary or do not hold, for fits in order of size."""
    notes = []
    if len({fit.basis.covariances.size for fit in fits}) > 1:
        notes.append(BOUNDARY_NOTE)
    if len({_distribution(fit) for fit in fits}) > 1:
        notes.append(_SIMPLER_FAMILY_NOTE)
    if any(small.family.link != large.family.link and small.npar < large.npar for small, large in pairwise(fits)):
        notes.append("Note: models with different links are not nested, so their test does not hold. Use the AICs.")
    for (small, large), (small_name, large_name) in zip(pairwise(fits), pairwise(names), strict=True):
        if small.npar < large.npar and not residuals_may_nest(small, large):
            notes.append(
                f"Note: the residual structure of {small_name} is not nested in that of {large_name}, so their test "
                "does not hold. Use the AICs."
            )
    return notes


def _settings(fit: LikelihoodFit) -> dict[str, Any]:
    """What makes the model beside its formulas."""
    family = gaussian() if fit.family.curve else fit.family  # a nonlinear formula says the rest
    settings = {"family": family.name, "link": family.link.name, **family.arguments}
    return {name: value for name, value in settings.items() if name not in family.formulas}


def _model_text(fit: LikelihoodFit, compared: Sequence[LikelihoodFit]) -> str:
    """Its formulas, and the settings that the `compared` fits do not all share."""
    residuals = fit.design.options.residuals
    further = {} if fit.family.curve else fit.family.formulas
    formulas = [fit.formula, *(f"{name} {formula}" for name, formula in further.items())]
    for name, value in _settings(fit).items():
        if any(_settings(other).get(name) != value for other in compared):
            formulas.append(f"{name} = {value}")
    return ", ".join(formulas) + ("" if residuals is None else residuals.text)


def _same_fixed_effects(first: LikelihoodFit, second: LikelihoodFit) -> bool:
    """The REML criterion depends on X itself, not only on its span."""
    if sorted(first.names) != sorted(second.names):
        return False
    volumes = [np.linalg.slogdet(x @ x.T)[1] for x in (fit.design.columns[fit.basis.kept] for fit in (first, second))]
    return bool(abs(volumes[0] - volumes[1]) < _SAME_VOLUME)


def _compare_least_squares(fits: Sequence[LikelihoodFit], names: Sequence[str]) -> Printed:
    """Exact F tests, against the largest model's residual, in the order given."""
    residual_df = np.array([df_residual(fit) for fit in fits])
    rss = np.array([deviance(fit) for fit in fits])
    df = -np.diff(residual_df, prepend=np.nan)
    explained = -np.diff(rss, prepend=np.nan)
    largest = residual_df.argmin()
    statistic = np.where(df * explained > 0, explained / df / (rss[largest] / residual_df[largest]), np.nan)
    table = {"Res.Df": residual_df, "RSS": rss, "Df": df, "Sum of Sq": explained, "F": statistic}
    table["Pr(>F)"] = fdtrc(np.abs(df), residual_df[largest], statistic)
    heading = ["Analysis of Variance Table", *(f"{name}: {fit.formula}" for name, fit in zip(names, fits, strict=True))]
    return Printed.of(pd.DataFrame(table, pd.Index(names)), "\n".join(heading))
