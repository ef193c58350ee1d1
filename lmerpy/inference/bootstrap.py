"""The parametric bootstrap (Davison and Hinkley 1997, chapters 2 and 5), with replicates solved together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from lmerpy import text, views
from lmerpy.arrays import Bools, Floats, Seed
from lmerpy.boundary import public
from lmerpy.errors import (
    ArgumentError,
    ConvergenceWarning,
    SeparationWarning,
    as_list,
    choose,
    flag,
    probability,
    suggestion,
    warn,
    whole_number,
)
from lmerpy.inference.batches import batch_sizes, replicate
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic
from lmerpy.models.predictions import Simulator

Statistic = Callable[[Any], Any]
FAILED = "did not converge or had means outside the family's range, and are left out. That biases the rest."


def interval_frame(ends: Any, rows: Any, level: float) -> pd.DataFrame:
    """Lower and upper `ends` under R's column names, such as '2.5 %' and '97.5 %'."""
    tail = 100 * (1 - level) / 2
    return pd.DataFrame({f"{tail:.6g} %": ends[0], f"{100 - tail:.6g} %": ends[1]}).set_axis(rows)


def interval_type(argument: str, kind: str) -> str:
    return choose(argument, {"percentile": "perc", "normal": "norm"}.get(str(kind), kind), ["perc", "basic", "norm"])


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """A statistic of the fit, `t0`, and of each replicate, `t`. Replicates that failed are rows of NaN.

    `failed` and `singular` count the replicates of each kind.
    """

    t0: pd.Series
    t: pd.DataFrame
    failed: int
    singular: int

    def to_frame(self) -> pd.DataFrame:
        """A copy of `t`: a row for each replicate and a column for each statistic."""
        return self.t.copy()

    def confint(self, parm: Any = None, level: float = 0.95, type: str = "perc") -> pd.DataFrame:
        """Intervals of `type` "perc" (percentile), "basic" or "norm" (normal, corrected for bias).

        parm: the names of some statistics; by default all.
        level: as in `confint`. The types are those of Davison and Hinkley (1997, chapter 5).

        >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
        >>> bootMer(fit, fixef, nsim=500, seed=1).confint("Days", level=0.9).round().to_numpy().tolist()
        [[8.0, 13.0]]
        """
        tails = (1 + np.array([-1, 1]) * probability("level", level)) / 2
        kind = interval_type("type", type)
        original = self.t0.to_numpy()
        if kind == "norm":
            ends = 2 * original - self.t.mean().to_numpy() + ndtri(tails)[:, None] * self.t.std().to_numpy()
        else:
            ends = np.full((2, len(original)), np.nan)
            for place, column in enumerate(self.t.to_numpy().T):
                defined = column[~np.isnan(column)]
                if len(defined):
                    ends[:, place] = np.quantile(defined, tails, method="weibull")
            if kind == "basic":
                ends = 2 * original - ends[::-1]
        intervals = interval_frame(ends, self.t0.index, level)
        for name in as_list(parm):
            if name not in intervals.index:
                raise ArgumentError(f"The bootstrap has no statistic {name!r}. {suggestion(name, intervals.index)}")
        return intervals if parm is None else intervals.loc[as_list(parm)]

    def __repr__(self) -> str:
        columns = {"original": self.t0, "bias": self.t.mean() - self.t0.to_numpy(), "std. error": self.t.std()}
        cells = [(name, text.numbers(column, 5)) for name, column in columns.items()]
        table = text.grid(self.t0.index.tolist(), cells)
        counts = f"{len(self.t):,} replicates: {self.singular:,} singular (kept), {self.failed:,} failed"
        return f"PARAMETRIC BOOTSTRAP\n{counts}\n\n{table}"

    @public
    def plot(self, parm: Any = None, *, level: float = 0.95, type: str = "perc", ax: Any = None) -> Any:
        """The distribution of each statistic, with its interval; see `plot`."""
        return views.plot(self, parm, level=level, type=type, ax=ax)


def _as_series(value: Any) -> pd.Series:
    refusal = f"FUN must return numbers, not this {type(value).__name__}."
    if value is None:  # NumPy would read it as NaN
        raise ArgumentError(refusal)
    try:
        if isinstance(value, pd.Series | Mapping):
            return pd.Series(value, dtype=float, copy=True)
        flat = np.array(value, dtype=float).ravel()
    except (TypeError, ValueError):
        raise ArgumentError(refusal) from None
    return pd.Series(flat, [f"t{place + 1}" for place in range(len(flat))])


def _batch(
    simulator: Simulator, statistic: Statistic | None, width: int, size: int, rng: np.random.Generator
) -> tuple[Floats, Bools, Bools, Bools]:
    """The statistics (size, width) of new replicates, and which of those failed, are singular, and show separation."""
    fit = simulator.fit
    responses = simulator.replicates(size, rng)
    estimates, solution = fit.estimate(responses)
    values = np.full((size, width), np.nan)
    if statistic is None:
        values[estimates.converged] = fit.parameter_values(estimates)[estimates.converged]
    else:
        for member in np.flatnonzero(estimates.converged):
            value = _as_series(statistic(fit.with_estimates(responses[member], estimates[member : member + 1])))
            if len(value) != width:
                raise ArgumentError(f"FUN returned {width} values for the fit but {len(value)} for a replicate.")
            values[member] = value
    singular = fit.basis.covariances.any_singular(estimates.params)
    return values, ~estimates.converged, singular & estimates.converged, fit.separated(solution)


@generic
def bootMer(
    fit: LikelihoodFit,
    FUN: Statistic | None = None,
    nsim: int = 500,
    seed: Seed = None,
    *,
    use_u: bool = False,
    re_form: object = "~0",
    n_jobs: int | None = None,
) -> Bootstrap:
    """Simulate `nsim` responses from the fit, refit each, and apply `FUN` to each refit.

    FUN: a function from a fit to numbers; by default the SDs, correlations, sigma and coefficients.
    use_u, re_form: keep all, or some, random effects at their conditional modes; see `simulate`.
    n_jobs: joblib's workers. The result does not depend on it.

    A replicate that does not converge is tried from another start; if that fails too, it is counted
    in `.failed` and left out of intervals. Singular replicates are kept.
    `seed` is a number or a NumPy generator. The result has `.t0`, `.t` and `.confint()`.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> bootMer(fit, fixef, nsim=500, seed=1).t["(Intercept)"].std().round().item()  # its standard error is 6.8
    7.0
    """
    nsim = whole_number("nsim", nsim)
    if not (FUN is None or callable(FUN)):
        raise ArgumentError("FUN must be a function of a fit, such as fixef. Pass the number of replicates as nsim=.")
    simulator = Simulator.of_fitted_rows(fit, None if flag("use_u", use_u) else re_form)
    names = fit.parameter_names
    values = fit.parameter_values(fit.estimates)
    original = pd.Series(values[0], names) if FUN is None else _as_series(FUN(fit))
    batches = replicate(
        partial(_batch, simulator, FUN, len(original)), batch_sizes(fit, nsim), seed, "bootstrap", n_jobs
    )
    statistics, failed, singular, separated = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    if failed.any():
        warn(f"{failed.sum():,} of {nsim:,} replicates {FAILED}", ConvergenceWarning)
    if separated.any():
        warn(
            f"{separated.sum():,} of {nsim:,} replicates show separation, so their estimates stand for infinity, "
            "and so does any interval end that reaches them. Use confint(method='profile').",
            SeparationWarning,
        )
    return Bootstrap(original, pd.DataFrame(statistics, columns=original.index), int(failed.sum()), int(singular.sum()))
