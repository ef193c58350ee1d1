"""The responses, trials and weights of new data, read as the fitted ones were."""

from dataclasses import replace
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.design import Options
from lmerpy.design.replay import Matrices, new_weights, replay_scope, replay_variable
from lmerpy.design.rows import Rows
from lmerpy.design.values import Factor, Value, is_missing
from lmerpy.errors import ArgumentError, DataError
from lmerpy.models.predictions import new_trials
from lmerpy.models.responses import Response, read_response


def _response_value(fit: BayesFit, newdata: Any) -> Value:
    design = fit.design
    fitted = design.response
    assert design.formula.response is not None
    assert fitted is not None
    if isinstance(fitted, Factor) and len(fitted.levels) > 2 and not fit.family.is_ordinal:
        fitted = fitted.without_unused_levels()
    return replay_variable(replay_scope(design, newdata), design.formula.response, fitted)


def new_sizes(fit: BayesFit, newdata: Any, weights: Any) -> Floats:
    """For all rows of `newdata`, what `BayesFit.sizes` is for the fitted ones."""
    design = fit.design
    if not fit.specification.has_sizes:
        return new_weights(replace(design, options=Options()), newdata, None)
    if fit.trials is None or weights is not None:
        return new_weights(design, newdata, weights)
    return new_trials(design, newdata)


def new_response(fit: BayesFit, newdata: Any, weights: Any, rows: Matrices) -> Response:
    """For the complete `rows`. It is NaN where the response is missing, or has no weight or no trials."""
    design = fit.design
    table = replay_scope(design, newdata).table
    if weights is not None and design.options.weights is None and fit.trials is not None:
        raise ArgumentError("The log-likelihood takes its trials from the columns of cbind(). Leave weights= out.")
    value = _response_value(fit, newdata)
    given = new_weights(design, newdata, weights)
    known = np.flatnonzero(~is_missing(value) & (given > 0))
    if not len(known):
        raise DataError("The response is missing, or has no weight, in every row of newdata. Fill it in.")
    nothing = np.zeros(0, dtype=np.intp)
    only_response = replace(
        design,
        formula=replace(design.formula, curve=None),
        table=table,
        rows=Rows(known, nothing, nothing),
        values={},
        response=value[known],
        columns=np.zeros((0, len(known))),
        terms=(),
        weights=given[known],
        offset=None,
    )
    used, response = read_response(only_response, fit.family, is_vetted=fit.family.is_ordinal)

    def padded(values: Floats) -> Floats:
        full = np.full(len(table), np.nan)
        full[used.positions] = values
        return full[rows.complete]

    trials = None if response.trials is None else padded(response.trials)
    return replace(
        response, y=padded(response.y), weights=padded(response.weights), trials=trials, covariates=rows.covariates
    )
