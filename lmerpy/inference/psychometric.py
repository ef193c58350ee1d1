"""Thresholds of psychometric functions (Moscatelli, Mezzetti and Lacquaniti 2012, J. Vis. 12(11):26)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lmerpy import views
from lmerpy.arrays import Bools, Floats, Seed
from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import median_and_hpd, tails
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, LmerpyWarning, choose, counted, flag, listing, probability, warn, whole_number
from lmerpy.inference.bootstrap import bootMer
from lmerpy.inference.comparisons import Comparisons
from lmerpy.inference.grouped_table import GroupedTable, cell_names
from lmerpy.inference.max_t import MaxT, principal_axes
from lmerpy.inference.means import AVERAGED_OVER
from lmerpy.inference.multiplicity import (
    NEED_CORRELATIONS,
    adjusted_p,
    adjustment_name,
    adjustment_notes,
    critical_values,
)
from lmerpy.inference.posterior_means import check_unadjusted, linear_draws, posterior_notes, prior_notes
from lmerpy.inference.psychometric_lines import StimulusLines
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic

_SAME = 1e-9  # the standard error of a difference, relative to the thresholds' own
_REPLICATES = 500


@dataclass(frozen=True, eq=False, repr=False)
class Thresholds(views.ShownAsHtml):
    """A threshold for each row of `cells`."""

    column: str
    cells: pd.DataFrame
    values: Floats  # (cells, 1 + k): the estimate, then a root of the covariance, or else k replicates or draws
    is_flat: Bools  # (cells,): the slope may be zero, so the interval has no ends (Fieller 1954, JRSS B 16, 175-185)
    method: str  # delta, boot or posterior
    level: float
    notes: tuple[str, ...]

    def _columns(self, values: Floats, is_unbounded: Bools, name: str, critical: Floats) -> dict[str, Floats]:
        """Each (groups, m), from values (groups, m, 1 + k) and the normal quantiles (groups, m) of the intervals."""
        estimate = values[..., 0]
        uncertainty = values[..., 1:]
        if self.method == "posterior":
            return median_and_hpd(name, uncertainty, self.level)
        if self.method == "boot":
            error = uncertainty.std(axis=2, ddof=1)
            limits = np.full((*estimate.shape, 2), np.nan)
            for place in zip(*np.nonzero(~np.isnan(estimate)), strict=True):
                shares = special.ndtr([-critical[place], critical[place]])
                limits[place] = np.quantile(uncertainty[place], shares, method="weibull")
        else:
            error = np.linalg.norm(uncertainty, axis=2)
            limits = np.stack([estimate - critical * error, estimate + critical * error], axis=2)
        limits[is_unbounded & ~np.isnan(estimate)] = [0 if name == "jnd" else -np.inf, np.inf]
        lower, upper = ("lower.CL", "upper.CL") if self.method == "boot" else ("asymp.LCL", "asymp.UCL")
        return {name: estimate, "SE": error, lower: limits[..., 0], upper: limits[..., 1]}

    @cached_property
    @public
    def grouped_table(self) -> GroupedTable:
        critical = np.full((1, len(self.values)), special.ndtri((1 + self.level) / 2))
        columns = self._columns(self.values[None], self.is_flat[None], self.column, critical)
        return GroupedTable.join(self.cells, columns, [], self.notes)

    def to_frame(self) -> pd.DataFrame:
        """The thresholds with their standard errors and intervals."""
        return self.grouped_table.to_frame()

    def __getitem__(self, column: str) -> pd.Series:
        return self.to_frame()[column]

    def __repr__(self) -> str:
        return repr(self.grouped_table)

    @property
    @public
    def draws(self) -> pd.DataFrame:
        """A Bayesian fit's draws, or the bootstrap's replicates, with a column for each row of the table."""
        if self.method == "delta":
            raise ArgumentError("The delta method has no draws. Use method='boot', or a Bayesian fit.")
        return pd.DataFrame(self.values[:, 1:].T.copy(), columns=cell_names(self.cells))

    @public
    def pairs(
        self, adjust: str | None = None, by: str | Sequence[str] | None = None, reverse: bool = False
    ) -> GroupedTable:
        """Differences between conditions, adjusted within each `by` group. The delta method also gives z tests.

        adjust, by, reverse: as for the `pairs` of `emmeans`.

        >>> trials = {"x": [1, 3, 2, 4], "cue": ["a", "a", "b", "b"], "yes": [20, 80, 20, 80]}
        >>> fit = glm("cbind(yes, 100 - yes) ~ x + cue", trials, "binomial")
        >>> pse(fit, "x", by="cue").pairs()["estimate"].round(3).tolist()
        [-1.0]
        """
        if self.method == "posterior":
            check_unadjusted(adjust)
            adjust = "none"
        family = Comparisons.among(self.cells, "revpairwise" if flag("reverse", reverse) else "pairwise", by)
        adjust = family.adjust if adjust is None else adjustment_name(adjust)
        differences = family.of(self.values)
        is_unbounded = family.magnitudes(self.is_flat[:, None].astype(np.float64))[..., 0] > 0
        df = np.where(np.isnan(differences[..., 0]), np.nan, np.inf)
        correlated = [self._correlated(group) for group in differences] if adjust in NEED_CORRELATIONS else []
        critical = critical_values(df, self.level, adjust, families=correlated)
        columns = self._columns(differences, is_unbounded, "estimate", critical)
        if self.method == "delta":
            has_test = (columns["SE"] > self._rounding) & ~is_unbounded
            columns["z.ratio"] = np.where(has_test, columns["estimate"] / columns["SE"], np.nan)
            columns["p.value"] = adjusted_p(columns["z.ratio"], df, adjust, families=correlated)
        labels = family.labels()
        notes = [*self.notes, *adjustment_notes(adjust, df, has_p=self.method == "delta")]
        return GroupedTable.join(labels, columns, list(labels.columns[1:]), notes)

    @property
    def _rounding(self) -> float:
        """Conditions that the model gives one threshold differ by an error of no more than this."""
        return float(_SAME * np.nanmax(np.abs(self.values[:, 1:]), initial=0))

    def _correlated(self, differences: Floats) -> MaxT:
        """The family of one group's `differences` (m, 1 + k)."""
        root = differences[:, 1:]
        if self.method == "boot":
            root = root - root.mean(axis=1, keepdims=True)
        root = root[np.linalg.norm(root, axis=1) > self._rounding]
        return MaxT(principal_axes(root)[0] if len(root) else np.ones((1, 1)), is_two_sided=True)

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """The thresholds with their intervals."""
        return views.plot(self, ax=ax)


def _thresholds(
    fit: LikelihoodFit | BayesFit,
    lines: StimulusLines,
    column: str,
    p: float,
    level: float,
    method: str | None,
    **bootstrap: Any,
) -> Thresholds:
    level = probability("level", level)
    at_p, at_half = fit.family.link.link(np.array([probability("p", p), 0.5]))
    target = at_p - at_half if column == "jnd" else at_p
    given = [name for name, value in {"method": method, **bootstrap}.items() if value is not None]
    if isinstance(fit, BayesFit):
        if given:
            raise ArgumentError(f"A Bayesian fit's thresholds come from its draws. Leave out {listing(given)}.")
        thresholds = _from_draws(fit, lines, column, target, level)
    else:
        method = choose("method", "delta" if method is None else method, ["delta", "boot"])
        unused = [name for name in given if name in bootstrap and method != "boot"]
        if unused:
            raise ArgumentError(f"The delta method has no use for {listing(unused)}. Add method='boot'.")
        thresholds = _from_estimates(fit, lines, column, target, level, method, bootstrap)
    notes = [AVERAGED_OVER + ", ".join(lines.averaged)] if lines.averaged else []
    if not fit.family.first_is_mean:
        notes.append("Thresholds are those of the underlying function, without lapses and guesses")
    return replace(thresholds, notes=(*notes, *thresholds.notes))


def _warn_of_flat(is_flat: Bools, consequence: str) -> None:
    if is_flat.any():
        warn(
            f"In {counted(int(is_flat.sum()), 'condition')} the slope cannot be told from zero, so {consequence}. "
            "Use a wider range of stimuli, or pool conditions.",
            LmerpyWarning,
        )


def _from_draws(fit: BayesFit, lines: StimulusLines, column: str, target: float, level: float) -> Thresholds:
    lower, upper = np.quantile(linear_draws(fit, lines.slopes), tails(level), axis=1)
    is_flat = (lower < 0) & (upper > 0)
    _warn_of_flat(is_flat, f"the data hardly bound the {column}")
    draws = lines.thresholds(fit.draws.beta, target, column == "jnd")
    values = np.column_stack([np.median(draws, axis=1), draws])
    needed = [lines.slopes] if column == "jnd" else [lines.slopes, lines.heights]
    notes = (*findings(fit), *prior_notes(fit.design, *needed), *posterior_notes(level))
    return Thresholds(column, lines.cells, values, is_flat, "posterior", level, notes)


def _from_estimates(
    fit: LikelihoodFit,
    lines: StimulusLines,
    column: str,
    target: float,
    level: float,
    method: str,
    bootstrap: dict[str, Any],
) -> Thresholds:
    is_distance = column == "jnd"
    estimate = lines.thresholds(fit.beta[None], target, is_distance)
    slope = lines.slopes @ np.append(fit.beta, 1)
    slope_root = lines.slopes[:, :-1] @ fit.beta_root
    is_flat = np.abs(slope) < special.ndtri((1 + level) / 2) * np.linalg.norm(slope_root, axis=1)
    _warn_of_flat(is_flat, f"the {column} has no bounded interval")
    if method == "boot":
        nsim = _REPLICATES if bootstrap["nsim"] is None else whole_number("nsim", bootstrap["nsim"], 2)
        replicates = bootMer(fit, None, nsim=nsim, seed=bootstrap["seed"], n_jobs=bootstrap["n_jobs"])
        beta = replicates.t.to_numpy()[:, -fit.basis.p :]
        uncertainty = lines.thresholds(beta[~np.isnan(beta).any(axis=1)], target, is_distance)
        how = f"Percentile intervals from {uncertainty.shape[1]:,} parametric bootstrap replicates"
    else:
        height_root = lines.heights[:, :-1] @ fit.beta_root
        moved = estimate * slope_root if is_distance else height_root + (estimate - lines.centre) * slope_root
        uncertainty = -moved / slope[:, None]
        how = "Standard errors by the delta method"
    values = np.hstack([estimate, uncertainty])
    return Thresholds(column, lines.cells, values, is_flat, method, level, (how, f"Confidence level used: {level:g}"))


@generic
def pse(
    fit: LikelihoodFit | BayesFit,
    var: str,
    by: str | Sequence[str] | None = None,
    *,
    p: float = 0.5,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    method: str | None = None,
    nsim: int | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
) -> Thresholds:
    """The point of subjective equality: the value of the stimulus `var` at which a success has probability `p`.

    It is that of a typical group, in each condition of `by`. Other predictors are treated as in `emmeans`.
    method: "delta" (the default), or "boot" for `nsim` (500) parametric bootstrap replicates.
    at, level: as in `emmeans`.
    seed, n_jobs: as in `bootMer`.

    A Bayesian fit gives posterior medians with HPD intervals, and the thresholds' `.draws`.
    The delta method is that of Moscatelli, Mezzetti and Lacquaniti (2012, J. Vis. 12(11), 26).

    >>> trials = {"x": [1, 2, 3, 4, 5], "yes": [1, 5, 10, 15, 19]}
    >>> pse(glm("cbind(yes, 20 - yes) ~ x", trials, binomial("probit")), "x")["pse"].round(3).tolist()
    [3.0]
    """
    return _thresholds(
        fit, StimulusLines.of(fit, var, by, at), "pse", p, level, method, nsim=nsim, seed=seed, n_jobs=n_jobs
    )


@generic
def jnd(
    fit: LikelihoodFit | BayesFit,
    var: str,
    by: str | Sequence[str] | None = None,
    *,
    p: float = 0.75,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    method: str | None = None,
    nsim: int | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
) -> Thresholds:
    """The just-noticeable difference: the distance in `var` between probabilities 0.5 and `p`. See `pse`.

    >>> trials = {"x": [0, 2], "yes": [10, 15]}
    >>> jnd(glm("cbind(10 * yes, 200 - 10 * yes) ~ x", trials, "binomial"), "x")["jnd"].round(3).tolist()
    [2.0]
    """
    if p == 0.5:
        raise ArgumentError("The jnd is the distance from probability 0.5 to p, so p must be another, such as 0.75.")
    return _thresholds(
        fit, StimulusLines.of(fit, var, by, at), "jnd", p, level, method, nsim=nsim, seed=seed, n_jobs=n_jobs
    )
