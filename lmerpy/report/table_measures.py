"""The measures of fit at the foot of a table of models."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from lmerpy.bayes.cross_validation import loo, waic
from lmerpy.design.column_labels import Labeller
from lmerpy.errors import ArgumentError, as_list, choose
from lmerpy.inference.explained import icc, r2
from lmerpy.models.accessors import AIC, BIC, REMLcrit, deviance, df_residual, isREML, logLik, ngrps, sigma
from lmerpy.models.predictions import residuals
from lmerpy.report.glance import explained
from lmerpy.report.markup import Styled
from lmerpy.report.table_numbers import Numbers

LIKELIHOODS = ("AIC", "AICc", "BIC", "logLik")
CRITERIA = (*LIKELIHOODS, "deviance", "REMLcrit")
_SQUARED = {
    "R2": Styled.of("{R}²"),
    "Adjusted R2": Styled.of("Adjusted {R}²"),
    "Marginal R2": Styled.of("Marginal {R}²"),
    "Conditional R2": Styled.of("Conditional {R}²"),
}


def _corrected_aic(fit: Any) -> float:
    """Hurvich and Tsai (1989, Biometrika 76, 297-307), with the number of rows as the sample size."""
    k = logLik(fit).df
    spare = fit.design.n - k - 1
    return float(AIC(fit)) + 2 * k * (k + 1) / spare if spare > 0 else np.inf  # type: ignore[arg-type]


def _deviance(fit: Any) -> float:
    if isREML(fit):
        raise ArgumentError("A REML fit has no deviance. Ask for 'REMLcrit', or use refitML(fit).")
    return deviance(fit)


def _reml_criterion(fit: Any) -> float:
    if not isREML(fit):
        raise ArgumentError("Only a REML fit has a REML criterion. Ask for 'deviance' or 'logLik'.")
    return REMLcrit(fit)


def _r_squared(fit: Any) -> dict[str, float]:
    shares = r2(fit)
    if fit.design.terms:
        return {"Marginal R2": shares.marginal, "Conditional R2": shares.conditional}
    return {"R2": shares.marginal}


def _adjusted_r_squared(fit: Any) -> float:
    if fit.fitter != "lm":
        raise ArgumentError("Only a fit by lm() has an adjusted R2. Ask for 'r2'.")
    return explained(fit)["adj.r.squared"]


def _rmse(fit: Any) -> float:
    gaps = residuals(fit, "response") if hasattr(fit, "estimates") else residuals(fit)
    return float(np.sqrt(np.nanmean(np.square(gaps))))


# Each measure's kind of number, and its rows for one fit.
_MEASURES: dict[str, tuple[str, Callable[[Any], Mapping[str, Any]]]] = {
    "nobs": ("count", lambda fit: {"Observations": fit.design.n}),
    "ngrps": ("count", lambda fit: {f"Groups: {name}": count for name, count in ngrps(fit).items()}),
    "npar": ("count", lambda fit: {"Parameters": logLik(fit).df}),
    "df.residual": ("count", lambda fit: {"Residual df": df_residual(fit)}),
    "AIC": ("criterion", lambda fit: {"AIC": AIC(fit)}),
    "AICc": ("criterion", lambda fit: {"AICc": _corrected_aic(fit)}),
    "BIC": ("criterion", lambda fit: {"BIC": BIC(fit)}),
    "logLik": ("criterion", lambda fit: {"Log-likelihood": logLik(fit)}),
    "deviance": ("criterion", lambda fit: {"Deviance": _deviance(fit)}),
    "REMLcrit": ("criterion", lambda fit: {"REML criterion": _reml_criterion(fit)}),
    "looic": ("criterion", lambda fit: {"LOOIC": -2 * loo(fit).elpd}),
    "waic": ("criterion", lambda fit: {"WAIC": -2 * waic(fit).elpd}),
    "sigma": ("amount", lambda fit: {"Sigma": sigma(fit)}),
    "rmse": ("amount", lambda fit: {"RMSE": _rmse(fit)}),
    "r2": ("share", _r_squared),
    "adj.r.squared": ("share", lambda fit: {"Adjusted R2": _adjusted_r_squared(fit)}),
    "icc": ("share", lambda fit: {"ICC": icc(fit).adjusted}),
}


def _shown(value: Any, kind: str, numbers: Numbers) -> str:
    if not isinstance(value, Real):
        return "" if value is None else str(value)
    if kind == "count" or isinstance(value, Integral):
        return numbers.decimal(float(value), 0)
    if kind == "share":
        return numbers.share(float(value))
    return numbers.decimal(float(value), 1 if kind == "criterion" else numbers.decimals(abs(float(value))))


def _built_in(measure: str, fits: Sequence[Any], numbers: Numbers, is_required: bool) -> dict[str, list[str]]:
    """A fit that has no such measure gets a blank. If none has one that `is_required`, the first says why."""
    kind, rows_of = _MEASURES[measure]
    rows: dict[str, list[str]] = {}
    refusals = []
    for place, fit in enumerate(fits):
        try:
            for name, value in rows_of(fit).items():
                rows.setdefault(name, [""] * len(fits))[place] = _shown(value, kind, numbers)
        except ArgumentError as refusal:
            refusals.append(refusal)
    if is_required and len(refusals) == len(fits):
        raise ArgumentError(f"gof asks for {measure!r}, which no fit here has. {refusals[0]}")
    return rows


def _own(name: str, given: Any, fits: Sequence[Any], numbers: Numbers) -> list[str]:
    values = [given(fit) for fit in fits] if callable(given) else as_list(given)
    if len(values) != len(fits):
        raise ArgumentError(f"gof[{name!r}] must be a function of a fit, or {len(fits)} values, one for each fit.")
    return [_shown(value, "amount", numbers) for value in values]


def requested_measures(gof: Any) -> list[Any]:
    """Names of measures, and dicts of the user's own."""
    items = [gof] if isinstance(gof, Mapping) else as_list(gof)
    return [
        item if isinstance(item, Mapping) else choose("gof", str(item).replace("_", "."), list(_MEASURES))
        for item in items
    ]


def measure_rows(
    measures: Sequence[Any], fits: Sequence[Any], numbers: Numbers, labeller: Labeller, is_required: bool
) -> Iterator[tuple[str, list[str]]]:
    """Each row's label, and its cell for each fit."""
    for measure in measures:
        if isinstance(measure, Mapping):
            yield from ((str(name), _own(name, given, fits, numbers)) for name, given in measure.items())
            continue
        for name, cells in _built_in(measure, fits, numbers, is_required).items():
            if measure == "ngrps":
                label = f"Groups: {labeller.name(name.removeprefix('Groups: '))}"
            else:
                label = _SQUARED.get(name, name) if numbers.apa else name
            yield labeller.name(name, label), cells
