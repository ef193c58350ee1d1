"""`print(fit)`, `summary` and `precis` for a Bayesian fit, in the layouts of rstanarm and rethinking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from lmerpy import text, views
from lmerpy.arrays import Floats
from lmerpy.bayes.accessors import hpd_interval
from lmerpy.bayes.diagnostics import convergence, findings
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.intervals import percentages
from lmerpy.bayes.metropolis import MetropolisDraws
from lmerpy.bayes.mixing import in_blocks, variance
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.bayes.predictions import mean_ppd
from lmerpy.design.origins import CENTRING_NOTE, Centred
from lmerpy.errors import ArgumentError, counted, probability, whole_number
from lmerpy.models.accessors import ngrps
from lmerpy.models.generics import generic, specialises
from lmerpy.models.variances import VarCorr
from lmerpy.report.summary import summary

_DIAGNOSTICS = ("mcse", "Rhat", "n_eff")
LEGEND = (
    "mcse is the Monte Carlo standard error of the mean, n_eff the bulk effective sample size, and Rhat\n"
    "the rank-normalised potential scale reduction on split chains, which is 1 at convergence."
)


def rounded_cells(table: pd.DataFrame, digits: int) -> dict[str, list[str]]:
    decimals = dict.fromkeys(table, digits) | {"n_eff": 0, "Rhat": max(digits, 2)}
    return {name: [f"{x:z.{decimals[name]}f}" for x in column] for name, column in table.items()}


def _rounded(table: pd.DataFrame, digits: int) -> str:
    return text.grid(list(table.index), rounded_cells(table, digits).items())


def enough_digits(spreads: Any) -> int:
    """One decimal as in R, or more if the smallest of `spreads` would otherwise print as zero."""
    smallest = min((spread for spread in spreads if spread > 0), default=1)
    return int(max(1, -np.floor(np.log10(smallest))))


def _fields(fields: Mapping[str, object]) -> str:
    return "\n".join(f" {name + ':':<13} {value}" for name, value in fields.items() if value)


def model_fields(fit: BayesFit) -> dict[str, str]:
    family = fit.family
    success = fit.specification.response.success
    title = f"{family.name} [{family.link.name}]" + (f", success is {success!r}" if success else "")
    fields = {"family": title, "formula": fit.formula}
    if family.curve:
        fields["family"] = family.title({})
    elif fit.specification.is_process:
        for name, given in {**family.arguments, **family.formulas}.items():
            if name in family.formulas and name not in family.rates:
                fields[name] = f"{family.link_of(name).name}({name}) {given}"
            elif given is not None and name != "link":
                fields[name] = str(given)
    for predictor in fit.design.predictors:
        if isinstance(predictor.fixed, Centred):
            fields[predictor.name] += f", {CENTRING_NOTE}"
    if fit.design.series is not None:
        fields["correlation"] = repr(fit.design.series.structure)
    return fields


def info_fields(fit: BayesFit | MetropolisDraws) -> dict[str, object]:
    if isinstance(fit, MetropolisDraws):
        return {
            "function": "metropolis",
            "sample": f"{fit.sample_stats['lp'].size} ({counted(fit.chains, 'chain')}, warmup={fit.warmup})",
            "acceptance": f"{fit.acceptance_rate:.2f}",
        }
    kind = "prior" if fit.specification.prior_only else "posterior"
    return {
        "function": fit.fitter,
        **model_fields(fit),
        "algorithm": "sampling",
        "sample": f"{len(fit.draws)} ({kind} sample size)",
        "priors": "see prior_summary(fit)",
        "observations": fit.design.n,
        "groups": ", ".join(f"{name} ({count})" for name, count in ngrps(fit).items()),
    }


def notes(fit: NamedDraws) -> list[str]:
    if not isinstance(fit, BayesFit):
        return findings(fit)
    prior_only = ["These are draws from the prior (prior_PD=True)."] if fit.specification.prior_only else []
    return [*fit.design.rows.notes, *prior_only, *findings(fit)]


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorSummary(views.ShownAsHtml):
    fit: BayesFit | MetropolisDraws
    estimates: pd.DataFrame  # mean, sd, the quantiles, mcse, Rhat and n_eff
    overall: pd.DataFrame  # the same for mean_PPD and the log-posterior, unless parameters were chosen
    digits: int

    @property
    def coefficients(self) -> pd.DataFrame:
        names = self.fit.coefficients.names if isinstance(self.fit, BayesFit) else self.estimates.index
        return self.estimates[self.estimates.index.isin(names)]

    def to_frame(self) -> pd.DataFrame:
        return pd.concat([self.estimates, self.overall])

    def __repr__(self) -> str:
        fit = self.fit
        diagnostics = list(_DIAGNOSTICS)
        tables = {"Estimates:": self.estimates.drop(columns=diagnostics)}
        if "mean_PPD" in self.overall.index:
            tables["Fit Diagnostics:"] = self.overall.loc[["mean_PPD"]].drop(columns=diagnostics)
        tables["MCMC diagnostics"] = self.to_frame()[diagnostics]
        shown = [f"{title}\n{_rounded(table, self.digits)}" for title, table in tables.items()]
        return "\n\n".join(
            filter(None, [f"Model Info:\n{_fields(info_fields(fit))}", *shown, LEGEND, "\n".join(notes(fit))])
        )


def _table(fit: NamedDraws, draws: Mapping[str, Floats], probs: Sequence[float]) -> pd.DataFrame:
    rows: list[Floats] = []
    for block in in_blocks(draws.values()):
        quantiles = np.quantile(np.sort(block), probs, axis=1)  # NumPy sorts faster than it selects
        rows.extend(np.transpose([block.mean(axis=1), np.sqrt(variance(block)), *quantiles]))
    table = pd.DataFrame(rows, list(draws), ["mean", "sd", *percentages(probs)], dtype=float)
    return table.join(convergence(fit.chains, draws, _DIAGNOSTICS))


@specialises(summary)
def summary_of_draws(
    fit: BayesFit | MetropolisDraws,
    pars: Any = None,
    regex_pars: Any = None,
    probs: Any = (0.1, 0.5, 0.9),
    digits: int | None = None,
) -> PosteriorSummary:
    """pars: names of parameters, or their kinds "alpha", "beta", "varying", "aux", "Sigma", "sd" and "cor".

    regex_pars: patterns that further names match. digits: decimals to print.
    """
    probs = list(dict.fromkeys(probability("probs", prob) for prob in np.ravel(probs).tolist()))
    digits = None if digits is None else whole_number("digits", digits, 0)
    estimates = _table(fit, fit.selected(pars, regex_pars), probs)
    overall = {}
    if pars is None and regex_pars is None:
        if isinstance(fit, BayesFit) and not (fit.specification.prior_only or fit.family.circular):
            overall["mean_PPD"] = mean_ppd(fit)
        overall["log-posterior"] = fit.sample_stats["lp"].ravel()
    digits = enough_digits(_table_spreads(estimates)) if digits is None else digits
    return PosteriorSummary(fit, estimates, _table(fit, overall, probs), digits)


def _table_spreads(estimates: pd.DataFrame) -> Floats:
    """The SDs of all but the variances, which are on another scale."""
    return estimates.loc[~estimates.index.str.startswith("Sigma["), "sd"].to_numpy()


def median_and_mad(draws: Floats) -> Floats:
    """(2, m) for draws (m, S). The MAD is scaled to estimate a normal distribution's SD."""
    middle = np.median(draws, axis=1)
    return np.array([middle, np.median(np.abs(draws - middle[:, None]), axis=1) / ndtri(0.75)])


def medians(draws: Mapping[str, Floats]) -> pd.DataFrame:
    rows = median_and_mad(np.array(list(draws.values()))).T if draws else None
    return pd.DataFrame(rows, list(draws), ["Median", "MAD_SD"], dtype=float)


def describe(fit: BayesFit) -> str:
    """What `print(fit)` shows."""
    coefficients = medians(fit.parameters["alpha"] | fit.parameters["beta"])
    auxiliary = medians(fit.parameters["aux"])
    digits = enough_digits([*coefficients["MAD_SD"], *auxiliary["MAD_SD"]])
    parts = []
    if len(coefficients):
        parts.append(_rounded(coefficients, digits))
    if len(auxiliary):
        parts.append(f"Auxiliary parameter(s):\n{_rounded(auxiliary, digits)}")
    if fit.design.terms:
        levels = ", ".join(f"{name} {count}" for name, count in ngrps(fit).items())
        variances = VarCorr(fit, component="all")  # type: ignore[arg-type]
        parts.append(f"Error terms:\n{variances.format(digits + 1)}\nNum. levels: {levels}")
    heading = _fields(model_fields(fit) | {"observations": fit.design.n})
    return "\n".join([fit.fitter, heading, "------", "\n\n".join(parts), *notes(fit)])


class Precis(views.ShownAsHtml, pd.DataFrame):
    """A data frame that prints with fixed decimals. Whatever is derived from it is a plain one."""

    _metadata = ["digits", "notes"]  # noqa: RUF012
    digits: int = 2
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return "\n".join([_rounded(self, self.digits), *self.notes])

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self, copy=True)


@generic
def precis(fit: NamedDraws, depth: int = 1, pars: Any = None, prob: float = 0.89, digits: int | None = None) -> Precis:
    """The short table of McElreath's `rethinking`, with HPD intervals, and SDs and correlations for the covariances.

    depth: 2 adds each group's effects. `summary` explains `pars`.

    >>> from lmerpy import load_dataset, precis, stan_lmer
    >>> fit = stan_lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"), seed=1)
    >>> precis(fit).columns.tolist()
    ['Mean', 'StdDev', 'lower 0.89', 'upper 0.89', 'n_eff', 'Rhat']
    """
    if depth not in (1, 2):
        raise ArgumentError(f"depth must be 1, or 2 to show each group's effects, not {depth!r}.")
    kinds = ["alpha", "beta", "sd", "cor", "aux"]
    if depth == 2:
        kinds.append("varying")
    draws = fit.to_frame(kinds if pars is None and isinstance(fit, BayesFit) else pars)
    ends = hpd_interval(draws, prob).add_suffix(f" {prob:g}")
    diagnostics = convergence(fit.chains, {name: draws[name].to_numpy() for name in draws}, ("n_eff", "Rhat"))
    table = Precis(pd.concat([pd.DataFrame({"Mean": draws.mean(), "StdDev": draws.std()}), ends, diagnostics], axis=1))
    table.digits = enough_digits(table["StdDev"]) + 1 if digits is None else whole_number("digits", digits, 0)
    hidden = len(fit.parameters.get("varying", ())) if pars is None and depth == 1 else 0
    omitted = [f"{counted(hidden, 'group effect')} omitted. Use depth=2 to show them."] if hidden else []
    table.notes = (*omitted, *findings(fit))
    return table
