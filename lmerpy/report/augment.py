"""`augment`: rows of data beside what a fit says of each, with the columns of R's broom and broom.mixed."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.predictor import PosteriorPredictor
from lmerpy.design.design import Design
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, Matrix, as_factor
from lmerpy.design.variables import variables_in
from lmerpy.errors import ArgumentError, choose, counted, flag, probability
from lmerpy.families.angles import wrapped
from lmerpy.formula.nodes import Call, Name
from lmerpy.inference.expressions import columns_in
from lmerpy.inference.influence import cooks_distance, hatvalues
from lmerpy.inference.lm_list import LmList
from lmerpy.inference.predict import predict
from lmerpy.models.accessors import deviance, df_residual
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.generics import generic, specialises
from lmerpy.models.linear import LinearFit
from lmerpy.models.predictions import by_row, fitted, residuals
from lmerpy.models.refits import has_new_response

_FROM_PREDICT = {"fit": ".fitted", "se.fit": ".se.fit", "lwr": ".lower", "upr": ".upper"}
_COUNT_DECIMALS = 9  # counts come back from proportions with rounding errors
_SINGLE_PRECISION = 1e-6  # the table may have been stored as float32 since the fit


@generic
def augment(
    fit: LikelihoodFit,
    data: Any = None,
    newdata: Any = None,
    *,
    type_predict: str = "link",
    type_residuals: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """The model's columns with `.fitted`, `.resid`, `.hat` and `.cooksd`, and for a mixed model `.fixed` and `.mu`.

    data: the table that was fitted, to keep its other columns. Its rows are checked against the fit's.
    newdata: other rows, which get only predictions.
    type_predict: the scale of `.fitted` and of `.fixed` (which has no random effects): "link" or "response".
    type_residuals: as `type` in `residuals`.
    options: those of `predict`. `se_fit=True` adds `.se.fit`, and `interval=` adds `.lower` and `.upper`.

    For a Bayesian fit, `.fitted` and `.se.fit` are the posterior mean and SD, and the options are `posterior_epred`'s.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> augment(fit).head(1).round(2)
       Reaction  Days Subject  .fitted  .resid  .hat  .cooksd  .fixed     .mu
    0    249.56     0     308   253.66    -4.1  0.23      0.0  251.41  253.66
    """
    if "type" in options:
        raise ArgumentError("augment() has two types. Name the one you mean: type_predict= or type_residuals=.")
    if type_predict in ("prob", "cum.prob"):
        raise ArgumentError(f"augment() has one column of predictions. Use predict(fit, type={type_predict!r}).")
    table = _rows(fit, data, newdata)
    predicted = predict(fit, newdata, type=type_predict, **options)
    columns = dict(predicted.rename(columns=_FROM_PREDICT).items()) if predicted.ndim > 1 else {".fitted": predicted}
    if newdata is None:
        columns[".resid"] = residuals(fit, type_residuals)
        with suppress(ArgumentError):  # not every family has a leverage
            columns[".hat"] = hatvalues(fit)
        has_leverage = ".hat" in columns
        if has_leverage and not (fit.design.terms and fit.design.series):
            columns[".cooksd"] = cooks_distance(fit)
        if fit.design.terms:
            columns |= {".fixed": predict(fit, re_form="~0", type=type_predict), ".mu": fitted(fit)}
        elif has_leverage and not fit.design.residuals and (isinstance(fit, LinearFit) or fit.family.is_classical):
            scaled = residuals(fit, "deviance") / np.sqrt(1 - columns[".hat"])
            columns[".sigma"] = np.sqrt((deviance(fit) - scaled**2) / (df_residual(fit) - 1))  # without the row
            columns[".std.resid"] = scaled / fit.estimates.sigma[0]
    return _beside(table, columns)


def _beside(table: pd.DataFrame, columns: dict[str, Any]) -> pd.DataFrame:
    return table.assign(**{name: np.asarray(values) for name, values in columns.items()})


def _frame(table: Table, names: list[str] | None = None) -> pd.DataFrame:
    if names is None and isinstance(table.frame, pd.DataFrame):
        return table.frame
    return pd.DataFrame({name: table.series(name).array for name in names or table.columns}, table.index)


def _rows(fit: Fit, data: Any, newdata: Any) -> pd.DataFrame:
    """The rows that results have, with the user's columns or the model's."""
    design = fit.design
    if data is not None and newdata is not None:
        raise ArgumentError("Give data (the table that was fitted) or newdata (other rows), not both.")
    if newdata is not None:
        return _frame(Table(newdata))
    shown = design.result_positions
    replaced = _refitted_response(fit)
    nodes = list(variables_in(design).values())
    if replaced and not isinstance(design.formula.response, Name):  # its columns did not give these results
        nodes = [node for node in nodes if node != design.formula.response]
    names = columns_in(design, nodes)
    if data is None:
        return _frame(design.table, names).iloc[shown].assign(**replaced)
    table = _own_rows(design, _frame(Table(data)), shown)
    used = Table(table.iloc[np.searchsorted(shown, design.positions)])
    _check_same_rows(design, used, [name for name in names if name not in replaced])
    return table.assign(**replaced)


def _refitted_response(fit: Fit) -> dict[str, Floats]:
    """By its column's name or its expression, if it is no longer the one in the data."""
    response = fit.design.formula.response
    if response is None or not isinstance(fit, LikelihoodFit) or not has_new_response(fit):
        return {}
    value = fit.response_value
    if not isinstance(value, Matrix):
        return {response.unquoted: by_row(fit, fit.y).to_numpy()}
    is_cbind = isinstance(response, Call) and response.function == "cbind" and len(response.children) == 2
    headings = [node.unquoted for node in response.children] if is_cbind else ["successes", "failures"]
    return {
        name: by_row(fit, counts.round(_COUNT_DECIMALS)).to_numpy()
        for name, counts in zip(headings, value.columns, strict=True)
    }


def _own_rows(design: Design, data: pd.DataFrame, shown: np.ndarray) -> pd.DataFrame:
    """By label where the labels tell, and else by position."""
    labels = design.table.index[shown]
    if len(data) == len(design.table) and data.index[shown].equals(labels):
        return data.iloc[shown]
    if data.index.equals(labels):
        return data
    if data.index.is_unique and data.index.nlevels == labels.nlevels and labels.isin(data.index).all():
        return data.loc[labels]
    raise ArgumentError("The row labels of data are not those that were fitted. For other rows, pass newdata=.")


def _check_same_rows(design: Design, given: Table, names: list[str]) -> None:
    """Sorting and renumbering keeps the labels but not the rows, so the model's columns are compared too."""
    for name in filter(given.__contains__, names):
        count = int(np.sum(~_agree(design.table.read(name)[design.rows.used], given.read(name))))
        if count:
            raise ArgumentError(
                f"data is not the table that was fitted: {name!r} differs in {counted(count, 'row')}. If the rows were "
                "sorted or merged, pass the original table, or pass this one as newdata=. If only that column was "
                "changed, leave it out."
            )


def _agree(fitted: Floats | Factor, given: Floats | Factor) -> Bools:
    """Labels may have been renamed or stored in another type, as long as they divide the rows as they did."""
    if isinstance(fitted, np.ndarray) and isinstance(given, np.ndarray):
        return np.isclose(
            fitted, given, rtol=_SINGLE_PRECISION if given.dtype.kind == "f" else 0, atol=0, equal_nan=True
        )
    old = as_factor(fitted).without_unused_levels()
    new = as_factor(given).without_unused_levels()
    matched = new.on_levels(old.levels)
    if len(matched.levels) == len(old.levels):
        return matched.codes == old.codes
    return pd.factorize(old.codes)[0] == pd.factorize(new.codes)[0]


@specialises(augment)
def augment_by_group(fit: LmList, data: Any = None, newdata: Any = None, **options: Any) -> pd.DataFrame:
    columns = {".fitted": predict(fit, newdata, **options)}  # type: ignore[arg-type]
    if newdata is None:
        columns[".resid"] = residuals(fit)  # type: ignore[arg-type]
    return _beside(_rows(fit, data, newdata), columns)


def _side_by_side(angles: Floats) -> Floats:
    """Draws (S, rows) within half a turn of their mean direction, so that those near pi and -pi average to there."""
    centre = np.arctan2(np.sin(angles).sum(axis=0), np.cos(angles).sum(axis=0))
    return centre + wrapped(angles - centre)


@specialises(augment)
def augment_posterior(
    fit: BayesFit,
    data: Any = None,
    newdata: Any = None,
    *,
    type_predict: str = "link",
    se_fit: bool = True,
    interval: str | None = None,
    level: float = 0.9,
    **options: Any,
) -> pd.DataFrame:
    table = _rows(fit, data, newdata)
    predictor = PosteriorPredictor(fit, newdata, **options)
    on_link_scale = choose("type_predict", type_predict, ["link", "response"]) == "link"
    has_ends = choose("interval", interval or "none", ["none", "confidence"]) != "none"
    tails = [(1 - probability("level", level)) / 2, (1 + level) / 2]
    is_circular = fit.family.circular
    estimate, error, lower, upper, mean = np.full((5, predictor.n), np.nan)
    for part, eta in predictor.chunks():
        draws = _side_by_side(predictor.mean(eta)) if is_circular else predictor.mean(eta)
        mean[part] = draws.mean(axis=0)
        if on_link_scale:
            draws = predictor.linear(eta)
        estimate[part] = draws.mean(axis=0)
        error[part] = draws.std(axis=0, ddof=1)
        if has_ends:
            lower[part], upper[part] = np.quantile(draws, tails, axis=0)
    columns = {".fitted": estimate}
    if flag("se_fit", se_fit):
        columns[".se.fit"] = error
    if has_ends:
        columns |= {".lower": lower, ".upper": upper}
    if newdata is None:
        gaps = fit.specification.response.y - mean
        columns[".resid"] = wrapped(gaps) if is_circular else gaps
    return _beside(table, {name: predictor.rows.padded(values) for name, values in columns.items()})
