"""`predict` for ordinal models."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lmerpy.arrays import Bools, Floats
from lmerpy.design.replay import Matrices
from lmerpy.design.selection import selected_effects
from lmerpy.errors import ArgumentError, choose, flag, probability
from lmerpy.inference.latent import Latent, spans_of
from lmerpy.inference.predict import predict
from lmerpy.inference.uncertainty import PredictionRows
from lmerpy.models.estimability import estimable_rows
from lmerpy.models.generics import specialises
from lmerpy.models.ordinal import OrdinalFit
from lmerpy.models.predictions import linear_predictors, matrices_for

_TYPES = ["link", "response", "conditional", "prob", "cum.prob", "class", "disp"]
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class _Errors:
    """The columns that were asked for beside `fit`, from a quantity's slopes (T, n) in the model's inputs."""

    fit: OrdinalFit
    rows: Matrices
    selected: Mapping[int, Bools]
    has_fixed: bool
    has_errors: bool
    level: float | None

    def _error_and_ends(self, eta: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        parts = PredictionRows(self.fit, self.rows, self.selected, self.has_fixed, False, slopes)
        estimation = parts.estimation_variance(self.fit.solution, parts.root(self.fit.solution))
        variance = estimation + parts.unknown_variance(self.fit.estimates.params)
        margin = special.ndtri((1 + (self.level or 0)) / 2) * np.sqrt(variance)
        return np.sqrt(estimation), np.array([eta - margin, eta + margin])

    def _columns(self, value: Floats, error: Floats, ends: Floats) -> dict[str, Floats]:
        columns = {"fit": value}
        if self.has_errors:
            columns["se.fit"] = error
        if self.level:
            columns |= {"lwr": ends[0], "upr": ends[1]}
        return columns

    def of_predictor(self, predictors: Floats, place: int) -> dict[str, Floats]:
        """The latent mean, or the scale with intervals that are symmetric in its log."""
        slopes = np.zeros_like(predictors)
        slopes[place] = 1
        link = self.fit.family.link_of(self.fit.family.predicted[place])
        eta = predictors[place]
        error, ends = self._error_and_ends(eta, slopes)
        return self._columns(link.mean(eta), error * link.slopes(eta)[0], link.mean(ends))

    def of_bounded(self, low: float, above: Floats, below: Floats, slopes: Floats) -> dict[str, Floats]:
        """A value that lies `above` its lowest and `below` its highest, with intervals symmetric in the logit."""
        value = low + above
        above = np.maximum(above, _TINY)
        below = np.maximum(below, _TINY)
        by_logit = above * below / (above + below)
        error, ends = self._error_and_ends(np.log(above) - np.log(below), slopes / by_logit)
        return self._columns(value, error * by_logit, low + (above + below) * special.expit(ends))


@specialises(predict)
def predict_categories(
    fit: OrdinalFit,
    newdata: Any = None,
    re_form: object = None,
    allow_new_levels: bool = False,
    type: str = "link",
    *,
    offset: Any = None,
    random_only: bool = False,
    se_fit: bool = False,
    interval: str | None = None,
    level: float = 0.95,
) -> Any:
    """For an ordinal model, `type` is one of these.

    "link": the latent mean, on the scale of the thresholds. "disp": the latent scale, with a `dispformula`.
    "prob": a column for each category's probability. "cum.prob": a column for each threshold, with the probability
    of falling below it. With `se_fit` or `interval`, result["fit"], result["se.fit"] and so on are such frames.
    "response": the mean class, in which categories count as their numbers, or else from 1. "class": the likeliest one.
    """
    kind = choose("type", type, _TYPES)
    has_fixed = not flag("random_only", random_only)
    has_errors = flag("se_fit", se_fit)
    coverage = _coverage(interval, level)
    is_plain = not (has_errors or coverage)
    _check_request(fit, kind, has_fixed, is_plain)
    selected = selected_effects(fit.design, re_form)
    rows = matrices_for(fit, newdata, list(selected), allow_new_levels, offset)
    if newdata is not None and has_fixed:
        rows = estimable_rows(fit, rows)
    if kind == "link":  # the reported thresholds hold the intercept
        rows = rows.without_intercept()
    predictors = linear_predictors(fit, rows, selected, has_fixed)
    latent = Latent(fit.family, [*predictors, *fit.gaps])
    errors = _Errors(fit, rows, selected, has_fixed, has_errors, coverage)

    if kind == "class":
        codes = rows.padded(fit.family.probabilities(**latent.values).argmax(axis=0))
        classes = pd.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(np.intp), fit.categories, ordered=True)
        return pd.Series(classes, rows.index)
    if kind in ("prob", "cum.prob"):
        return _probabilities(fit, kind, latent, rows, None if is_plain else errors)
    if is_plain:
        value = {"link": latent.values["eta"], "disp": latent.values["disp"]}.get(kind)
        return pd.Series(rows.padded(latent.mean() if value is None else value), rows.index)
    if kind in ("link", "disp"):
        columns = errors.of_predictor(predictors, int(kind == "disp"))
    else:
        columns = errors.of_bounded(fit.thresholds.scores[0], *latent.mean_from_ends(), latent.mean_slopes())
    return pd.DataFrame({name: rows.padded(values) for name, values in columns.items()}, rows.index)


def _coverage(interval: str | None, level: float) -> float | None:
    kind = choose("interval", interval or "none", ["none", "confidence", "prediction"])
    if kind == "prediction":
        raise ArgumentError("An ordinal model predicts a new response by its probabilities. Use type='prob'.")
    return None if kind == "none" else probability("level", level)


def _check_request(fit: OrdinalFit, kind: str, has_fixed: bool, is_plain: bool) -> None:
    if kind == "disp" and len(fit.design.predictors) == 1:
        raise ArgumentError("type='disp' needs a model with a dispformula. Without one, the latent scale is 1.")
    if kind == "class" and not is_plain:
        raise ArgumentError("The likeliest category has no standard error or interval. Use type='prob'.")
    if not has_fixed and kind not in ("link", "disp"):
        raise ArgumentError("random_only leaves out the thresholds, which categories need. Use type='link'.")


def _probabilities(fit: OrdinalFit, kind: str, latent: Latent, rows: Matrices, errors: _Errors | None) -> pd.DataFrame:
    spans = spans_of(fit.thresholds, kind)
    labels = fit.categories if kind == "prob" else pd.Index(fit.thresholds.cut_names)

    def frame(values: list[Floats]) -> pd.DataFrame:
        return pd.DataFrame(rows.padded(np.array(values)).T, rows.index, labels)

    if errors is None:
        return frame([latent.probability(span) for span in spans])
    by_span = []
    for span in spans:
        inside = latent.probability(span)
        by_span.append(errors.of_bounded(0, inside, latent.probability_outside(span), latent.probability_slopes(span)))
    return pd.concat({name: frame([columns[name] for columns in by_span]) for name in by_span[0]}, axis=1)
