"""`refit_many`: one design fitted to many responses."""

from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Floats, places_by_code
from lmerpy.design.table import Table
from lmerpy.errors import ArgumentError, ConvergenceWarning, DataError, SeparationWarning, listing, warn
from lmerpy.inference.batches import batch_sizes, spread
from lmerpy.inference.coefficients import coefficient_columns
from lmerpy.inference.degrees import wald_tests
from lmerpy.models import checks
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.linear import LinearFit
from lmerpy.models.stated import parameters_of


def _responses(fit: LikelihoodFit, Y: Any) -> tuple[Floats, pd.Index]:
    """(responses, n) on the fit's rows, and their names."""
    design = fit.design
    names = getattr(Y, "columns", None)
    if not isinstance(Y, np.ndarray | list | pd.DataFrame | pd.Series):
        table = Table(Y, is_kept=False)
        names = table.columns
        Y = table.per_row_matrix(table.frame, "Y").T
    if isinstance(Y, list) and len({np.shape(row) for row in Y}) > 1:
        raise ArgumentError("The rows of Y differ in length. Give each a value, or NaN, for every response.")
    if np.ndim(Y) != 2 or not np.shape(Y)[1]:
        raise ArgumentError(f"Y has shape {np.shape(Y)}. Give it a column for each response; for one, use refit().")
    table, rows = design.lined_up_with(len(Y))
    values = table.per_row_matrix(Y, "Y")[:, rows]
    names = pd.RangeIndex(len(values)) if names is None else pd.Index(names)
    values = values if fit.trials is None else values / fit.trials
    valid = np.isfinite(values) if isinstance(fit, LinearFit) else fit.family.accepts(values, fit.prior_weights)
    bad = np.any(~(valid & np.isfinite(values)) & ~np.isnan(values), axis=1)
    if bad.any():
        raise DataError(f"Y is infinite or outside the family's range in {listing(names[bad])}. Remove those columns.")
    return values, names


def _on_rows(fit: LikelihoodFit, present: Bools) -> LikelihoodFit | None:
    """The model for a response that lacks some rows; None if those left cannot support it."""
    if present.all():
        return fit
    design = fit.design.take(np.flatnonzero(present))
    try:
        checks.check_levels(design, fit.control, fit.has_sigma)
    except DataError:
        return None
    smaller = fit.stated(design, *parameters_of(fit))
    return smaller if smaller.names == fit.names and design.n > fit.basis.p + 1 else None


def _batch(fit: LikelihoodFit, present: Bools, responses: Floats, ddf: str) -> dict[str, Floats]:
    """Arrays (B, p) and (B, 1), which are empty if the rows cannot support the model."""
    model = _on_rows(fit, present) if present.any() else None
    if model is None:
        return {}
    estimates, solution = model.estimate(np.ascontiguousarray(responses[:, present]), similar=False)
    tests = wald_tests(model, ddf, solution)
    columns = coefficient_columns(model, tests) | {"sigma": estimates.sigma[:, None]}
    converged = (estimates.converged & (np.ptp(responses[:, present], axis=1) > 0))[:, None]
    singular = model.basis.covariances.any_singular(estimates.params)
    columns = {name: np.where(converged, values, np.nan) for name, values in columns.items()}
    return columns | {
        "singular": singular[:, None] & converged,
        "separated": model.separated(solution)[:, None],
        "converged": converged,
    }


@generic
def refit_many(fit: LikelihoodFit, Y: Any, ddf: str = "Satterthwaite", *, n_jobs: int | None = None) -> pd.DataFrame:
    """Fit the model's design to each column of `Y`, such as genes or voxels, and test every coefficient.

    Y: a table or matrix with the data's rows, or those that the fit used. A response with missing values
        is fitted to its other rows. For a cbind() model, columns are counts of successes.

    The result has a row for each response and coefficient: `response`, `term`, the columns of
    `summary(fit).coefficients`, `sigma`, `nobs`, `singular`, `separated` and `converged`.
    P-values are not adjusted.
    `ddf` is as in `summary`, and `n_jobs` as in `bootMer`.

    >>> sleep = load_dataset("sleepstudy")
    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", sleep)
    >>> tests = refit_many(fit, {"ms": sleep["Reaction"], "s": sleep["Reaction"] / 1000})
    >>> tests.query("term == 'Days'")["Estimate"].round(4).tolist()
    [10.4673, 0.0105]
    """
    if not fit.basis.p:
        raise ArgumentError("The model has no fixed effects to report. Add an intercept.")
    responses, names = _responses(fit, Y)
    tests = wald_tests(fit, ddf)
    present = ~np.isnan(responses)
    shape = (len(responses), len(fit.reported_names))
    patterns = pd.factorize(np.array([row.tobytes() for row in np.packbits(present, axis=1)], dtype=object))[0]
    batches = []
    for alike in places_by_code(patterns):  # responses that lack the same rows
        batches += np.split(alike, np.cumsum(batch_sizes(fit, len(alike)))[:-1])
    headings = [*coefficient_columns(fit, tests), "sigma"]
    table = {name: np.full(shape, np.nan) for name in headings} | {"nobs": present.sum(axis=1, keepdims=True)}
    table |= {name: np.zeros(shape, dtype=bool) for name in ("singular", "separated", "converged")}
    arguments = ((fit, present[batch[0]], responses[batch], ddf) for batch in batches)
    results = spread(_batch, arguments, [len(batch) for batch in batches], "responses", n_jobs)
    for batch, columns in zip(batches, results, strict=True):
        for name, values in columns.items():
            table[name][batch] = values
    converged = table["converged"][:, 0]
    if not converged.all():
        warn(
            f"{np.sum(~converged):,} of {len(names):,} responses could not be fitted ({listing(names[~converged])}), "
            "being constant, too often missing or unconverged. Their rows hold NaN.",
            ConvergenceWarning,
        )
    separated = table["separated"][:, 0]
    if separated.any():
        warn(f"The z tests of {listing(names[separated])} mean nothing, because of separation.", SeparationWarning)
    terms = np.array(fit.reported_names, dtype=object)
    labels = {"response": names.repeat(shape[1]), "term": np.tile(terms, shape[0])}
    return pd.DataFrame(labels | {name: np.broadcast_to(values, shape).ravel() for name, values in table.items()})
