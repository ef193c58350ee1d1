"""The predictive density of rows that a refit has not seen."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.correlation import scalars_for
from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.predictor import PosteriorPredictor
from lmerpy.bayes.psis import log_mean_exp
from lmerpy.bayes.residual_draws import ResidualDraws, SeriesPlaces
from lmerpy.bayes.stan import on_design
from lmerpy.design.design import Design, Grouping
from lmerpy.errors import ConvergenceWarning, DataError, listing, silenced, warn
from lmerpy.models.residual_parameters import residual_rows
from lmerpy.numerics.residual_covariance import ResidualRows


def held_out_densities(fit: BayesFit, folds: Sequence[Ints], rng: np.random.Generator) -> list[Floats]:
    """For each fold, the log predictive densities of its rows under the model fitted to all the others."""
    densities = []
    troubles = []
    is_quiet = not fit.sampling.progress or sys.stderr is None
    for rows in tqdm(folds, desc="Refitting", unit="fit", delay=2, leave=False, disable=is_quiet):
        kept = np.setdiff1d(np.arange(fit.design.n), rows)
        try:
            with silenced():
                refit = on_design(fit, fit.design.take(kept), seed=rng, refresh=0)
        except DataError as error:
            raise DataError(
                f"The model cannot be fitted without the rows {listing(fit.design.index[rows])}. {error}"
            ) from None
        troubles += findings(refit)[:1]
        densities.append(_densities(fit, refit, kept, rows, rng))
    if troubles:
        warn(f"The draws of {len(troubles):,} of {len(folds):,} refits are doubtful. {troubles[0]}", ConvergenceWarning)
    return densities


def _densities(fit: BayesFit, refit: BayesFit, kept: Ints, rows: Ints, rng: np.random.Generator) -> Floats:
    """(rows,), under the draws of `refit`, which was fitted to the rows `kept`."""
    design = _as_new_rows(fit.design, refit.design, kept, rows)
    response = fit.specification.response[rows]
    specification = replace(refit.specification, design=design, response=response)
    predictor = PosteriorPredictor(replace(refit, design=design, specification=specification), seed=rng)
    if fit.design.series is not None:
        predictor.residuals = _given_the_kept_rows(fit, refit, kept, rows, rng)
    log_liks = (predictor.log_likelihoods(part, eta, response) for part, eta in predictor.chunks())
    # A draw may rule a row out, as when its non-decision time exceeds the row's.
    return np.concatenate([log_mean_exp(np.where(np.isnan(log_lik), -np.inf, log_lik)) for log_lik in log_liks])


def _given_the_kept_rows(
    fit: BayesFit, refit: BayesFit, kept: Ints, rows: Ints, rng: np.random.Generator
) -> ResidualDraws:
    """The correlated residuals of `rows`."""
    whole = residual_rows(fit.design)
    scalars = scalars_for(refit.design)
    assert refit.draws.correlation is not None
    return ResidualDraws(
        fitted=ResidualRows(scalars.correlation, whole.groups[kept], whole.coordinates[:, kept], whole.U[:, kept]),
        params=scalars.params(refit.draws.correlation),
        places=SeriesPlaces(whole.groups[rows], whole.coordinates[:, rows], np.ones(len(rows), dtype=bool)),
        past=PosteriorPredictor(refit).standardised_residuals,
        rng=rng,
    )


def _as_new_rows(whole: Design, trained: Design, kept: Ints, rows: Ints) -> Design:
    """The design of `rows` with the groups of `trained`. Those that it lacks are numbered on, as in new data."""
    groupings: dict[str, Grouping] = {}
    for name, grouping in whole.groupings.items():
        known = trained.groupings[name]
        new_codes = np.full(grouping.size, -1, dtype=grouping.codes.dtype)
        new_codes[grouping.codes[kept]] = known.codes
        unseen = np.flatnonzero(new_codes < 0)
        new_codes[unseen] = known.size + np.arange(len(unseen))
        groupings[name] = replace(known, codes=new_codes[grouping.codes[rows]])
    design = replace(whole.take(rows), residuals=None)
    return replace(design, terms=tuple(replace(term, grouping=groupings[term.grouping.name]) for term in design.terms))
