"""`tidy`: a fit's parameters, one to a row, with the columns of R's broom.mixed."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from lmerpy.arrays import Floats, Seed
from lmerpy.design.design import RandomTerm
from lmerpy.errors import ArgumentError, as_list, choose, flag, probability
from lmerpy.inference.coefficients import coefficient_table
from lmerpy.inference.degrees import WaldTests
from lmerpy.inference.intervals import confint
from lmerpy.inference.lm_list import LmList
from lmerpy.inference.parameters import chosen_parameters
from lmerpy.inference.robust import chosen_tests
from lmerpy.models.effects import coef, ranef
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic, specialises
from lmerpy.models.parameters import rho_of, sds_and_correlations, structure_of, term_parameters

ENDS = ["conf.low", "conf.high"]
_EFFECTS = ["fixed", "ran_pars", "auxiliary", "ran_vals", "ran_coefs"]
_COLUMNS = [
    "effect",
    "component",
    "group",
    "level",
    "term",
    "estimate",
    "std.error",
    "statistic",
    "df",
    "p.value",
    *ENDS,
]
_FROM_SUMMARY = {
    "Estimate": "estimate",
    "Std. Error": "std.error",
    "t value": "statistic",
    "z value": "statistic",
    "Pr(>|t|)": "p.value",
    "Pr(>|z|)": "p.value",
}
_FROM_EFFECTS = {"grpvar": "group", "grp": "level", "condval": "estimate", "condsd": "std.error"}


class Variation(NamedTuple):
    """An SD, correlation, variance or covariance."""

    group: str
    term: str
    values: Floats  # one for an estimate, or one for each draw


def variations(
    terms: Sequence[RandomTerm], covariances: Sequence[Floats], sigma: Floats | None, scales: str
) -> Iterator[Variation]:
    """Each term's free parameters and then the residual's, in the order of `confint`."""
    as_sds = choose("scales", scales, ["sdcor", "vcov"]) == "sdcor"
    single, joint = ("sd", "cor") if as_sds else ("var", "cov")
    for term, covariance in zip(terms, covariances, strict=True):
        sds, correlations = sds_and_correlations(covariance)
        names = term.names
        for i, j in term_parameters(term).values():
            if i == j:
                name = "*" if term.bar.homogeneous and len(names) > 1 else names[i]
                yield Variation(term.name, f"{single}__{name}", sds[:, i] if as_sds else covariance[:, i, i])
            elif not structure_of(term).has_rho:
                values = (correlations if as_sds else covariance)[:, i, j]
                yield Variation(term.name, f"{joint}__{names[i]}.{names[j]}", values)
            else:
                yield Variation(term.name, "cor__rho", rho_of(correlations, term))
    if sigma is not None:
        yield Variation("Residual", f"{single}__Observation", sigma if as_sds else sigma**2)


def chosen_effects(effects: Any) -> list[str]:
    chosen = {choose("effects", effect, _EFFECTS) for effect in as_list(effects)}
    if not chosen:
        raise ArgumentError(f"effects is empty. Choose from {', '.join(_EFFECTS)}.")
    return [effect for effect in _EFFECTS if effect in chosen]


def assembled(parts: dict[str, pd.DataFrame], exponentiate: bool) -> pd.DataFrame:
    """The parts under one another. Exponentiating concerns coefficients only, with errors by the delta method."""
    filled = {name: part for name, part in parts.items() if len(part)} or parts
    table = pd.concat([part.assign(effect=name) for name, part in filled.items()], ignore_index=True)
    if flag("exponentiate", exponentiate):
        rows = table["effect"].isin(["fixed", "ran_coefs"])
        columns = table.columns.intersection(["estimate", *ENDS])
        table.loc[rows, columns] = np.exp(table.loc[rows, columns])
        if "std.error" in table:
            table.loc[rows, "std.error"] *= table.loc[rows, "estimate"]
    return table[[name for name in _COLUMNS if name in table]]


def by_level(effects: Any) -> pd.DataFrame:
    """The result of `ranef` or `coef`."""
    return effects.to_frame().rename(columns=_FROM_EFFECTS).astype({"level": object})


def _with_margins(table: pd.DataFrame, quantile: Any) -> pd.DataFrame:
    margin = quantile * table["std.error"]
    return table.assign(**{ENDS[0]: table["estimate"] - margin, ENDS[1]: table["estimate"] + margin})


@generic
def tidy(
    fit: LikelihoodFit,
    effects: str | Sequence[str] = ("fixed", "ran_pars"),
    *,
    conf_int: bool = False,
    conf_level: float = 0.95,
    conf_method: str | None = None,
    exponentiate: bool = False,
    scales: str = "sdcor",
    ddf: str = "Satterthwaite",
    vcov: str | None = None,
    cluster: Any = None,
    nsim: int = 500,
    seed: Seed = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """A row for each parameter: `effect`, `group`, `term`, `estimate`, `std.error`, `statistic`, `df` and `p.value`.

    effects: "fixed", "ran_pars" (SDs and correlations), "auxiliary" (the family's own parameters, such as a shape),
        "ran_vals" (as `ranef`) or "ran_coefs" (as `coef`).
    conf_int: add `conf.low` and `conf.high`, at `conf_level`.
    conf_method: "Wald" (on the tests' df; none for "ran_pars"), "profile" or "boot". As in R, the default is
        "profile" for `glm` and "Wald" otherwise. `nsim`, `seed` and `n_jobs` go to `confint`.
    exponentiate: give the coefficients as ratios, such as odds ratios.
    scales: "vcov" gives variances and covariances in place of SDs and correlations.
    ddf, vcov, cluster: as in `summary`.

    Marginal means, contrasts and tables of tests get broom's column names, and take no options.

    For a Bayesian fit, estimates are medians and errors are scaled MADs; `conf_level` is 0.9 by default, and
    `conf_method` is "quantile" or "HPDinterval".

    >>> fit = lmer("Reaction ~ Days + (1 | Subject)", load_dataset("sleepstudy"))
    >>> tidy(fit)[["effect", "term", "estimate"]].round(1)
         effect             term  estimate
    0     fixed      (Intercept)     251.4
    1     fixed             Days      10.5
    2  ran_pars  sd__(Intercept)      37.1
    3  ran_pars  sd__Observation      31.0
    """
    wanted = chosen_effects(effects)
    is_mixed = bool(fit.design.terms)
    has_variances = is_mixed or fit.design.residuals is not None
    if not is_mixed and not {"fixed", "auxiliary"} & set(wanted) and not (has_variances and "ran_pars" in wanted):
        raise ArgumentError(f"A fit by {fit.fitter}() has no random effects. Use effects='fixed'.")
    level = probability("conf_level", conf_level)
    conf_int = flag("conf_int", conf_int)
    default = "profile" if fit.fitter == "glm" and vcov is None else "Wald"
    kind = choose("conf_method", default if conf_method is None else conf_method, ["Wald", "profile", "boot"])
    if vcov is not None and kind != "Wald":
        raise ArgumentError(f"Robust standard errors give Wald intervals. Leave out conf_method={kind!r}, or vcov.")
    sigma = fit.estimates.sigma if fit.has_residual_sd else None
    varying = list(variations(fit.design.terms, fit.estimates.covariances, sigma, scales))
    parts = {}
    places = {}
    if "fixed" in wanted:
        tests = chosen_tests(fit, ddf, vcov, cluster, is_default=True)
        parts["fixed"] = _fixed_part(fit, tests, level if conf_int else None)
        places["fixed"] = chosen_parameters(fit, "beta_")
    if "ran_pars" in wanted and has_variances:
        parts["ran_pars"], places["ran_pars"] = _variance_part(fit, varying)
    if "auxiliary" in wanted:
        names = [parameter.name for parameter in fit.parameters if parameter.kind == "scalar"]
        names = [name for name in names if not (name == "sigma" and fit.has_residual_sd and "ran_pars" in parts)]
        parts["auxiliary"] = pd.DataFrame({"term": names, "estimate": [fit.scalars[name] for name in names]})
        places["auxiliary"] = chosen_parameters(fit, names)
    if conf_int:
        for name in parts.keys() - {"fixed"}:  # these have no Wald intervals
            parts[name][ENDS] = np.nan
    chosen = [place for of_effect in places.values() for place in of_effect]
    if conf_int and kind != "Wald" and chosen:
        ends = confint(fit, chosen, kind, level, nsim, seed=seed, n_jobs=n_jobs).set_axis(chosen)
        for name, own in places.items():
            parts[name][ENDS] = _on_scale(parts[name], ends.loc[own].to_numpy(), name)
    if "ran_vals" in wanted and is_mixed:
        table = by_level(ranef(fit, component="all"))
        parts["ran_vals"] = _with_margins(table, ndtri((1 + level) / 2)) if conf_int else table
    if "ran_coefs" in wanted and is_mixed:
        parts["ran_coefs"] = by_level(coef(fit, component="all"))
    table = assembled(parts, exponentiate)
    return table if has_variances else table.drop(columns="effect")


def _fixed_part(fit: LikelihoodFit, tests: WaldTests, level: float | None) -> pd.DataFrame:
    """With Wald intervals if there is a `level`."""
    table = coefficient_table(fit, tests).rename(columns=_FROM_SUMMARY).reset_index(names="term")
    predictors = fit.design.predictors
    if len(predictors) > 1:
        table["component"] = [predictors[fed].name or "cond" for fed in fit.reported_columns(fit.basis.kept)[0]]
    if level is None:
        return table
    return _with_margins(table, stdtrit(table.get("df", tests.fixed_df), (1 + level) / 2))


def _variance_part(fit: LikelihoodFit, varying: Sequence[Variation]) -> tuple[pd.DataFrame, list[int]]:
    """The rows of "ran_pars", and the place of each in `fit.parameters`."""
    spreads = [place for place, parameter in enumerate(fit.parameters) if parameter.kind in ("sd", "cor")]
    sigma = chosen_parameters(fit, ["sigma"] if fit.has_residual_sd else [])
    of_residuals = [place for place, parameter in enumerate(fit.parameters) if parameter.kind == "residual"]
    values = fit.parameter_values(fit.estimates)[0]
    rows = [(entry.group, entry.term, entry.values[0]) for entry in varying]
    rows += [("Residual", fit.parameters[place].name, values[place]) for place in of_residuals]
    return pd.DataFrame(rows, columns=["group", "term", "estimate"]), spreads + sigma + of_residuals


def _on_scale(table: pd.DataFrame, ends: Floats, effect: str) -> Floats:
    """An SD's interval gives its variance's, but a correlation's does not give a covariance's."""
    if effect != "ran_pars":
        return ends
    kinds = table["term"].str[:3].to_numpy(str)[:, None]
    return np.select([kinds == "var", kinds == "cov"], [ends**2, np.nan], ends)


@specialises(tidy)
def tidy_by_group(
    fit: LmList, *, conf_int: bool = False, conf_level: float = 0.95, exponentiate: bool = False
) -> pd.DataFrame:
    table = fit.to_frame().rename(columns=_FROM_SUMMARY).reset_index(names=["group", "term"])
    if flag("conf_int", conf_int):
        table = _with_margins(table, stdtrit(table["df"], (1 + probability("conf_level", conf_level)) / 2))
    return assembled({"fixed": table}, exponentiate).drop(columns="effect")
