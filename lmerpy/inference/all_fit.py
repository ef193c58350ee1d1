"""`allFit`: the optima that searches from many starts reach."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from lmerpy import text
from lmerpy.arrays import Floats, Seed
from lmerpy.errors import ArgumentError, whole_number
from lmerpy.inference.batches import batch_sizes, replicate
from lmerpy.models.estimates import Estimates
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.numerics.optima import DISTINCT_HEIGHT

_LARGEST_VARIANCE = 10.0  # of a start, where 1 is that of the residual


@dataclass(frozen=True, eq=False, repr=False)
class Optima:
    """From `allFit`. `fits` has a fit at each distinct optimum, the best first, and `searches` a row for each start."""

    fit: LikelihoodFit
    fits: list[LikelihoodFit]
    searches: pd.DataFrame

    @property
    def best(self) -> LikelihoodFit:
        """The fit itself, unless a search found a better optimum."""
        return self.fits[0]

    def to_frame(self) -> pd.DataFrame:
        """A row for each optimum: how many `searches` ended there, `singular`, `logLik` and the parameters."""
        table = pd.DataFrame(list(map(_described, self.fits)), pd.RangeIndex(1, len(self.fits) + 1, name="optimum"))
        ends = self.searches.loc[self.searches["converged"], "logLik"].to_numpy()
        counts = [np.sum(2 * np.abs(ends - height) <= DISTINCT_HEIGHT) for height in table["logLik"]]
        table.insert(0, "searches", counts)
        return table.drop(columns="converged")

    def __repr__(self) -> str:
        converged = int(self.searches["converged"].sum())
        verdict = "None found a better optimum than the fit's."
        if self.best is not self.fit:
            verdict = "The fit is not at the best optimum. Use .best in its place."
        table = self.to_frame()
        columns = []
        for place, row in table.iterrows():
            numbers = [text.number(value, 6) for value in row.iloc[3:]]
            cells = [str(row["searches"]), str(row["singular"]), f"{row['logLik']:.4f}", *numbers]
            columns.append((f"optimum {place}", cells))
        heading = f"{converged} of {len(self.searches)} searches converged."
        return f"{heading} {verdict}\n{text.grid(list(table.columns), columns)}"


def _described(fit: LikelihoodFit) -> dict[str, float]:
    estimates = fit.estimates
    state = {"converged": estimates.converged[0], "singular": any(fit.singular_terms)}
    values = dict(zip(fit.parameter_names, fit.parameter_values(estimates)[0], strict=True))
    return state | {"logLik": -estimates.criterion[0] / 2} | values


def _random_starts(fit: LikelihoodFit, size: int, rng: np.random.Generator) -> Floats:
    """(size, P): any correlations, and variances from those that the data can barely see to large ones."""
    covariances = fit.basis.covariances
    resolutions = fit.problem.resolutions
    matrices = []
    for width, resolution in zip(covariances.widths, resolutions, strict=True):
        roots = rng.standard_normal((size, width, width + 2))
        ends = sorted(np.log([resolution**2 / 10, _LARGEST_VARIANCE]))
        variances = np.exp(rng.uniform(ends[0], ends[1], (size, 1, 1)))
        matrices.append(variances * roots @ roots.mT / (width * (width + 2)))
    return covariances.inside(matrices, resolutions)


def _search(fit: LikelihoodFit, size: int, rng: np.random.Generator) -> list[Estimates]:
    estimates, _ = fit.estimate(np.tile(fit.y, (size, 1)), start=_random_starts(fit, size, rng))
    return [estimates[member : member + 1] for member in range(size)]


@generic
def allFit(fit: LikelihoodFit, starts: int = 8, seed: Seed = None, *, n_jobs: int | None = None) -> Optima:
    """Search again from many random starts, and report the optima. It is the check that lme4's `allFit` serves.

    The result has `.best`, a fit at the best optimum; `.fits`, one at each; `.searches`, where each start led; and
    `.to_frame()`. The fit's own search met any optimum at which none of these ended.
    `seed` and `n_jobs` are as in `bootMer`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> allFit(fit, seed=1).to_frame()[["searches", "logLik"]].round(3).to_numpy().tolist()
    [[8.0, -871.814]]
    """
    if not fit.design.terms:
        raise ArgumentError(f"allFit() varies the starts of random effects, and a fit by {fit.fitter}() has none.")
    batches = replicate(partial(_search, fit), batch_sizes(fit, whole_number("starts", starts)), seed, "allFit", n_jobs)
    ends = [fit.with_estimates(fit.y, estimates) for batch in batches for estimates in batch]
    distinct = [fit]
    for other in (*ends, *fit.rivals):
        gaps = [abs(other.estimates.criterion[0] - known.estimates.criterion[0]) for known in distinct]
        if other.estimates.converged[0] and min(gaps) > DISTINCT_HEIGHT:
            distinct.append(other)
    distinct.sort(key=lambda optimum: optimum.estimates.criterion[0])
    searches = pd.DataFrame(list(map(_described, ends)), pd.RangeIndex(1, len(ends) + 1, name="start"))
    return Optima(fit, distinct, searches)
