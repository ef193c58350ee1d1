"""Power by simulation (Green and MacLeod 2016, Methods Ecol. Evol. 7, 493-498), over sample sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from lmerpy import limits
from lmerpy.arrays import Bools, Floats, Seed
from lmerpy.design import resizing
from lmerpy.design.design import Design
from lmerpy.errors import (
    ArgumentError,
    ConvergenceWarning,
    LimitError,
    SeparationWarning,
    as_list,
    probability,
    suggestion,
    warn,
    whole_number,
)
from lmerpy.inference.batches import batch_sizes, replicate
from lmerpy.inference.degrees import wald_tests
from lmerpy.inference.hypotheses import term_hypotheses
from lmerpy.models import checks, stated
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.predictions import Simulator, generator
from lmerpy.text import Printed

_OTHER_COLUMNS = 10  # about how many numbers a design holds for each row, beside X


@dataclass(frozen=True, eq=False)
class _Study:
    """One design with its true parameters, and the tests to run on what it yields."""

    simulator: Simulator
    hypotheses: Mapping[str, Floats]
    ddf: str

    def __call__(self, size: int, rng: np.random.Generator) -> tuple[Floats, Bools, Bools]:
        """P-values (size, tests), NaN where the fit failed, and which fits are singular, and separated."""
        model = self.simulator.fit
        estimates, solution = model.estimate(self.simulator.replicates(size, rng))
        tests = wald_tests(model, self.ddf, solution)
        p_values = np.column_stack([tests.jointly(rows).p for rows in self.hypotheses.values()])
        singular = model.basis.covariances.any_singular(estimates.params)
        return np.where(estimates.converged[:, None], p_values, np.nan), singular, model.slopes_separated(solution)


def _hypotheses(model: LikelihoodFit, test: str | Sequence[str] | None) -> dict[str, Floats]:
    """By name, the rows (df, p) of the coefficients' combinations that each test sets to zero."""
    terms = {label: rows for label, rows in term_hypotheses(model, 3).items() if len(rows)}
    shown = set(model.reported_names)
    known = {name: row[None] for name, row in zip(model.names, np.eye(model.basis.p), strict=True) if name in shown}
    known |= terms
    if test is not None:
        wanted = as_list(test)
    elif terms:
        wanted = list(terms)
    else:
        wanted = list(known)
    if not wanted:
        raise ArgumentError("There is nothing to test. Give the model a fixed effect.")
    for name in wanted:
        if name not in known:
            raise ArgumentError(f"The design cannot estimate a term or coefficient {name!r}. {suggestion(name, known)}")
    return {name: known[name] for name in wanted}


def _designs(design: Design, along: str | None, within: str | None, sizes: Any) -> dict[int, Design]:
    """The design of each size."""
    name = along or within
    if name is None and sizes is None:
        return {design.n: design}
    if name is None or sizes is None or (along and within):
        raise ArgumentError(
            "Give sizes with either along= (to vary a grouping's levels) or within= (its rows in each)."
        )
    if name not in design.all_groupings:
        raise ArgumentError(f"The model has no grouping {name!r}. {suggestion(name, design.all_groupings)}")
    grouping = design.all_groupings[name]
    if along:
        resized = resizing.with_levels
        least = 2
        rows_per_unit = design.n / grouping.size
    else:
        resized = resizing.with_rows
        least = 1
        rows_per_unit = grouping.size
    counts = [whole_number("sizes", size, least) for size in np.ravel(sizes).tolist()]
    rows = max(counts, default=0) * rows_per_unit
    if not 0 < rows * (len(design.columns) + _OTHER_COLUMNS) <= limits.MATRIX_CELLS:
        raise LimitError(f"sizes must give between 1 row and {limits.MATRIX_CELLS:,} cells, not {rows:,.0f} rows.")
    return {size: resized(design, grouping, size) for size in counts}


def _exact_interval(hits: int, trials: int) -> tuple[float, float]:
    """Clopper and Pearson's (1934) 95% interval for a proportion."""
    lower = betaincinv(hits, trials - hits + 1, 0.025) if hits > 0 else 0.0
    upper = betaincinv(hits + 1, trials - hits, 0.975) if hits < trials else 1.0
    return lower, upper


@generic
def power(
    fit: LikelihoodFit,
    test: str | Sequence[str] | None = None,
    *,
    nsim: int = 1000,
    alpha: float = 0.05,
    along: str | None = None,
    within: str | None = None,
    sizes: Sequence[int] | None = None,
    fixef: Any = None,
    VarCorr: Mapping[str, Any] | None = None,
    sigma: float | None = None,
    ddf: str = "Satterthwaite",
    seed: Seed = None,
    n_jobs: int | None = None,
) -> Printed:
    """The share of simulated studies in which a test is significant, with its exact 95% Monte Carlo interval.

    Call `power(fit, ...)`, or `power(formula, data, fixef=, VarCorr=, sigma=, ...)` for a planned design
    with no response, which also takes `family`, `weights`, `offset`, `contrasts` and `functions`.

    test: fixed terms (type 3 tests) or coefficients; by default every term. A generalised model gets Wald tests.
    along, within, sizes: vary the number of levels of a grouping, or the rows within each of its levels.
    fixef, VarCorr, sigma: true values, in place of the fit's: coefficients by name, and for each term
        its SDs or its covariance matrix.

    The result has `test`, `size`, `nobs`, `power`, `lower`, `upper`, and counts of `singular` and `failed` fits.
    A failed fit counts as not significant.
    Each of `nsim` studies is tested at the level `alpha` (Green and MacLeod 2016, Methods Ecol. Evol. 7, 493-498).
    `ddf` is as in `anova`; `seed` and `n_jobs` are as in `bootMer`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> power(fit, "Days", fixef={"Days": 3}, along="Subject", sizes=[18, 60], seed=1)["power"].round(1).tolist()
    [0.5, 0.9]
    """
    nsim = whole_number("nsim", nsim)
    alpha = probability("alpha", alpha)
    rng = generator(seed)
    truth = stated.parameters_of(fit, fixef, VarCorr, sigma)
    studies = {}
    for size, design in _designs(fit.design, along, within, sizes).items():
        checks.check_levels(design, fit.control, fit.has_sigma)
        model = fit.stated(design, *truth)
        studies[size] = _Study(Simulator.of_fitted_rows(model), _hypotheses(model, test), ddf)
    rows = []
    for size, study in studies.items():
        model = study.simulator.fit
        batches = replicate(study, batch_sizes(model, nsim), rng, "power", n_jobs)
        p_values, singular, separated = (np.concatenate(parts) for parts in zip(*batches, strict=True))
        if separated.any():
            warn(
                f"{separated.sum():,} of {nsim:,} studies of {model.design.n:,} rows show separation, where a Wald "
                "test cannot be significant. A likelihood-ratio test would have more power.",
                SeparationWarning,
            )
        for name, column in zip(study.hypotheses, p_values.T, strict=True):
            hits = int(np.sum(column < alpha))
            lower, upper = _exact_interval(hits, nsim)
            failed = np.isnan(column).sum()
            rows.append((name, size, model.design.n, hits / nsim, lower, upper, singular.sum(), failed))
    table = pd.DataFrame(rows, columns=["test", "size", "nobs", "power", "lower", "upper", "singular", "failed"])
    if table["failed"].any():
        warn(
            f"Up to {table['failed'].max():,} of {nsim:,} fits failed, and count as not significant.",
            ConvergenceWarning,
        )
    heading = f"Power at alpha = {alpha:g} from {nsim:,} simulations of {fit.formula}"
    if along:
        heading += f"; size is the number of levels of {along}"
    elif within:
        heading += f"; size is the number of rows in each {within}"
    return Printed.of(table, heading)
