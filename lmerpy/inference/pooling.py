"""`pool`: one analysis from those of several imputed data sets (Rubin 1987, Multiple Imputation for Nonresponse)."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.boundary import public
from lmerpy.design.column_labels import columns_by_name
from lmerpy.design.values import label
from lmerpy.errors import ArgumentError, ConvergenceWarning, DataWarning, flag, listing, probability, warn
from lmerpy.inference.coefficient_summary import (
    CoefficientTable,
    check_no_ddf,
    check_no_vcov,
    coefficient_draws,
    coefficient_names,
    coefficient_summary,
    summary_of_draws,
)
from lmerpy.inference.grouped_table import GroupedTable, cell_names, stated_level
from lmerpy.inference.named_fits import is_model
from lmerpy.inference.table_requests import Request
from lmerpy.models.variances import VarCorr
from lmerpy.text import Printed

_ESTIMATES = ("estimate", "emmean")
_RATIOS = ("ratio", "odds.ratio")
_UNPOOLED_NOTES = re.compile(
    r"Confidence level used|Degrees-of-freedom|(Conf-level|P value) adjustment|Delta-method|.*Sidak's was used"
)


class Pooled(CoefficientTable):
    """From `pool`. `variances` has the averages of the fits' variances and covariances, in `VarCorr`'s rows."""

    _metadata = ["heading", "notes", "multiplied", "variances"]  # noqa: RUF012
    variances: pd.DataFrame | None = None

    def __repr__(self) -> str:
        shown = self.to_frame().drop(columns=["riv", "lambda"], errors="ignore")
        p_value_last = sorted(shown, key=lambda name: name == "p.value")
        return repr(Printed.of(shown[p_value_last], self.heading, self.notes))


def _rubin(estimates: Floats, errors: Floats, complete_df: Floats, level: float, request: Request) -> pd.DataFrame:
    """Rubin's rules for c quantities, from m imputations' `estimates` and `errors` (m, c) and `complete_df` (c,).

    The df are those of Barnard and Rubin (1999, Biometrika 86, 948-955).
    """
    m = len(estimates)
    estimate = estimates.mean(axis=0)
    within = np.mean(errors**2, axis=0)
    between = (1 + 1 / m) * estimates.var(axis=0, ddof=1)
    error = np.sqrt(within + between)
    share = between / (within + between)
    observed_df = complete_df * (1 - share) * (1 - 2 / (complete_df + 3))
    df = 1 / (share**2 / (m - 1) + 1 / observed_df)
    increase = between / within
    margin = error * special.stdtrit(df, level if request.side else (1 + level) / 2)
    statistic, size = request.statistics(estimate - request.null, error)
    is_one_tailed = request.side or request.delta
    columns = {
        "estimate": estimate,
        "std.error": error,
        "statistic": statistic,
        "df": df,
        "conf.low": estimate - (np.inf if request.side < 0 else margin),
        "conf.high": estimate + (np.inf if request.side > 0 else margin),
        "p.value": special.stdtr(df, -size) if is_one_tailed else 2 * special.stdtr(df, -np.abs(size)),
        "riv": increase,
        "lambda": share,
        "fmi": (increase + 2 / (df + 3)) / (increase + 1),
    }
    return pd.DataFrame(columns)


def _of_summaries(summaries: Sequence[pd.DataFrame], dfcom: Any, level: float, request: Request) -> pd.DataFrame:
    estimates, errors, df = (np.array([own[name] for own in summaries]) for name in ("estimate", "std.error", "df"))
    if dfcom is not None and not (isinstance(dfcom, Real) and float(dfcom) > 0):
        raise ArgumentError(f"dfcom must be a positive number of degrees of freedom, not {dfcom!r}.")
    if np.all(estimates == estimates[0]):
        warn("All of these results are the same. Fit the model to each imputed data set in turn.", DataWarning)
    complete_df = df.mean(axis=0) if dfcom is None else np.full(estimates.shape[1], float(dfcom))
    return _rubin(estimates, errors, complete_df, level, request).set_axis(summaries[0].index)


def _of_draws(fits: Sequence[BayesFit], level: float) -> pd.DataFrame:
    """The posterior is the mixture of those given each imputation (Zhou and Reiter 2010, Am. Stat. 64, 159-163)."""
    if len({len(fit.draws) for fit in fits}) > 1:
        raise ArgumentError("The fits have different numbers of draws, so they would not count equally. Use one iter.")
    draws = np.array([list(coefficient_draws(fit).values()) for fit in fits])  # (m, c, S)
    table = summary_of_draws(np.hstack(list(draws)), level)
    table["fmi"] = _rubin(draws.mean(axis=2), draws.std(axis=2, ddof=1), np.array(np.inf), level, Request())["fmi"]
    return table.set_axis(coefficient_names(fits[0]))


def _check_alike(what: str, descriptions: Sequence[Any], remedy: str) -> None:
    for place, own in enumerate(descriptions):
        if own != descriptions[0]:
            odd = sorted(set(own) ^ set(descriptions[0])) if isinstance(own, list) else [descriptions[0], own]
            raise ArgumentError(
                f"Results 1 and {place + 1} differ in their {what} ({listing(odd) or 'order'}). {remedy}"
            )


def _model_of(fit: Any) -> str:
    return f"{fit.fitter}: {fit.formula}" + ("" if fit.family.is_linear else f", {fit.family!r}")


def _of_fits(
    fits: Sequence[Any], dfcom: Any, level: float, ddf: str | None, vcov: str | None, cluster: Any
) -> tuple[pd.DataFrame, list[str]]:
    _check_alike("models", [_model_of(fit) for fit in fits], "Fit the same model to each data set.")
    remedy = "Give each factor the same levels in every data set."
    _check_alike("coefficients", [coefficient_names(fit) for fit in fits], remedy)
    if isinstance(fits[0], BayesFit):
        check_no_ddf(ddf)
        if dfcom is not None:
            raise ArgumentError("Draws have no degrees of freedom. Leave out dfcom.")
        check_no_vcov(vcov, cluster)
        return _of_draws(fits, level), []
    failed = [place for place, fit in enumerate(fits, 1) if not fit.estimates.converged[0]]
    if failed:
        warn(f"The fits {listing(failed)} did not converge, so the pooled results are in doubt.", ConvergenceWarning)
    summaries = [coefficient_summary(fit, level, ddf, vcov, cluster) for fit in fits]
    return _of_summaries(summaries, dfcom, level, Request()), list(summaries[0].attrs["notes"])


def _estimate_name(table: GroupedTable) -> str:
    return table.columns[table.keys_shown]


def _summary_of_means(table: GroupedTable) -> pd.DataFrame:
    """Each row's `estimate`, `std.error` and `df`. Ratios are given as their logs."""
    name = _estimate_name(table)
    error = "SE" if "SE" in table else "std.error"
    if not (name in _ESTIMATES + _RATIOS or name.endswith(".trend")) or error not in table:
        raise ArgumentError(
            "Means are pooled on the link scale of likelihood fits. Leave out type='response', and transform the "
            "pooled results; or pool those of avg_predictions()."
        )
    df = table["df"].fillna(np.inf) if "df" in table else np.inf
    columns = {"estimate": table[name], "std.error": table[error], "df": df}
    if name in _RATIOS:
        columns |= {"estimate": np.log(table[name]), "std.error": table[error] / table[name]}
    cells = table.to_frame().iloc[:, : table.keys_shown]
    for key in cells.select_dtypes("number"):  # a bare number would not say whose value it is
        cells[key] = [f"{key} = {label(value)}" for value in cells[key]]
    return pd.DataFrame(columns).set_axis(cell_names(cells))


def _question(table: GroupedTable) -> str:
    request = table.request
    return f"{_estimate_name(table)}, null={np.unique(request.null)}, side={request.side}, delta={request.delta:.3g}"


def _of_means(tables: Sequence[GroupedTable], dfcom: Any, level: float) -> tuple[pd.DataFrame, list[str]]:
    """The pooled table, with the null, side and margin of the tables' own tests, and its notes."""
    summaries = [_summary_of_means(own) for own in tables]
    remedy = "Use the same request for each fit, with any covariate's values stated in at=."
    _check_alike("rows", [list(own.index) for own in summaries], remedy)
    _check_alike("tests", [_question(own) for own in tables], "Use the same request for each fit.")
    request = tables[0].request
    null = np.broadcast_to(request.null, len(summaries[0]))
    if _estimate_name(tables[0]) in _RATIOS:
        request = replace(request, null=np.log(null))
    table = _of_summaries(summaries, dfcom, level, request)
    if np.any(request.null):
        table.insert(2, "null", null)
    shared = [note for note in tables[0].notes if all(note in own.notes for own in tables)]
    notes = [note for note in shared if not _UNPOOLED_NOTES.match(note)]
    return table, [*notes, "P-values and intervals are not adjusted for multiple comparisons."]


def _exponentiated(table: pd.DataFrame) -> pd.DataFrame:
    """The errors are by the delta method."""
    ratios = np.exp(table[["estimate", "conf.low", "conf.high"]].to_numpy()).T
    columns = {"estimate": ratios[0], "conf.low": ratios[1], "conf.high": ratios[2]}
    return table.assign(**columns, **{"std.error": table["std.error"] * ratios[0]})


def _mean_variances(fits: Sequence[Any]) -> pd.DataFrame:
    tables = [VarCorr(fit, component="all").to_frame() for fit in fits]
    return tables[0].drop(columns="sdcor").assign(vcov=np.mean([table["vcov"] for table in tables], axis=0))


@public
def pool(
    fits: Any,
    dfcom: float | None = None,
    *,
    ddf: str | None = None,
    level: float | None = None,
    exponentiate: bool = False,
    vcov: str | None = None,
    cluster: Any = None,
) -> Pooled:
    """Combine one model's fits to several imputed data sets, by Rubin's rules. The imputations may come from anywhere.

    fits: a list of fits, or of their results from `emmeans`, `emtrends`, `pairs`, `contrast` or `avg_slopes`.
        Results keep the null, side and margin of their tests, and odds or rate ratios are pooled as logs.
    dfcom: the df that complete data would give. By default they are each coefficient's own, by the method `ddf`.
    level: of the intervals; by default that of the results, or 0.95.
    exponentiate: give the pooled coefficients of fits as ratios, such as odds ratios.
    vcov, cluster: cluster-robust errors within each fit, as in `summary`.

    The result is a frame by term, with `estimate`, `std.error`, `statistic`, `df`, `conf.low`, `conf.high`, `p.value`,
    and the measures of missing information `riv`, `lambda` and `fmi`. The draws of Bayesian fits are put together.

    >>> sleep = load_dataset("sleepstudy")
    >>> imputed = [sleep.assign(Reaction=sleep["Reaction"].mask(sleep.index == 9, guess)) for guess in (400, 450, 500)]
    >>> fits = [lmer("Reaction ~ Days + (Days | Subject)", data) for data in imputed]
    >>> pool(fits).loc["Days", ["estimate", "df"]].round(1).tolist()
    [10.4, 15.1]
    """
    exponentiate = flag("exponentiate", exponentiate)
    given = fits.values() if isinstance(fits, Mapping) else fits
    results = list(given) if isinstance(given, Iterable) and not isinstance(given, pd.DataFrame | str) else []
    if len(results) < 2:
        raise ArgumentError("pool() takes a list of at least 2 fits, one for each imputed data set.")
    tables = [getattr(result, "grouped_table", result) for result in results]
    are_fits = all(map(is_model, results))
    if are_fits:
        level = probability("level", 0.95 if level is None else level)
        table, notes = _of_fits(results, dfcom, level, ddf, vcov, cluster)
        if exponentiate:
            notes.append("Coefficients are exponentiated.")
    elif not all(isinstance(table, GroupedTable) for table in tables):
        raise ArgumentError("pool() takes fits, or their marginal means or contrasts. Fit the model to each data set.")
    elif not (ddf is None and vcov is None and cluster is None):
        raise ArgumentError("These results have their errors and df already. Pass ddf, vcov or cluster to emmeans().")
    elif exponentiate:
        raise ArgumentError("exponentiate is for fits. For ratios of means, pass type='response' to emmeans().")
    else:
        level = probability("level", (stated_level(tables[0].notes) or 0.95) if level is None else level)
        table, notes = _of_means(tables, dfcom, level)
        exponentiate = _estimate_name(tables[0]) in _RATIOS
    if exponentiate:
        table = _exponentiated(table)
    pooled = Pooled(table.rename_axis("term"))
    pooled.heading = f"Pooled over {len(results)} imputations"
    pooled.notes = (f"Confidence level used: {level:g}", *notes)
    if are_fits:
        pooled.variances = _mean_variances(results)
        pooled.multiplied = columns_by_name(results[0].design)
    return pooled
