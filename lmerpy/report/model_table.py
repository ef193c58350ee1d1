"""`model_table` and `apa_table`: fits, tests or contrasts as a table for a paper."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from lmerpy.boundary import public
from lmerpy.design.column_labels import Labeller
from lmerpy.errors import ArgumentError, as_list, choose, flag, probability, suggestion, whole_number
from lmerpy.inference.named_fits import is_model, named_fits, unpacked
from lmerpy.models.fit import Fit
from lmerpy.report.fits_table import STANDARDISED, FitsTable
from lmerpy.report.paper_table import ModelTable
from lmerpy.report.result_table import results_laid_out
from lmerpy.report.table_measures import requested_measures
from lmerpy.report.table_numbers import Numbers
from lmerpy.report.table_rows import STATISTICS
from lmerpy.report.tidy import tidy
from lmerpy.text import Printed

_MEASURES = ("nobs", "ngrps", "AIC", "BIC", "logLik")
_APA_MEASURES = ("nobs", "ngrps", "r2")
_TIDY_OPTIONS = [name for name in inspect.signature(tidy).parameters if name not in ("fit", "conf_int")]


@public
def model_table(
    *fits: Any,
    names: Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    statistic: str | Sequence[str] | None = "std.error",
    stars: bool = False,
    digits: int | None = None,
    labels: Mapping[str, str] | None = None,
    terms: Sequence[str] | None = None,
    gof: Sequence[Any] | Mapping[str, Any] = _MEASURES,
    title: str | None = None,
    notes: str | Sequence[str] | None = None,
    apa: bool = False,
    conf_level: float = 0.95,
    exponentiate: bool | Sequence[bool] = False,
    component: str = "all",
    **options: Any,
) -> ModelTable:
    """A table for a paper: fits side by side, or a result such as that of `anova`, `emmeans`, `pairs` or `pool`.

    The table has `to_text`, `to_markdown`, `to_html`, `to_latex`, `to_frame` and `save`.

    fits: likelihood or Bayesian fits, or one list of them, or one dict by name. Or results that have the same rows.
    names: the fits' headings; by default, your variables' names.
    columns: statistics to set side by side: any of "estimate", "std.error", "conf.int", "statistic", "df",
        "p.value" and "std.estimate", the β of `standardize_parameters`. A result takes its own columns' names too.
    statistic: without `columns`, which of those stand below each estimate: one, several or None.
    stars: mark p-values below 0.05, 0.01 and 0.001.
    digits: decimals. By default 3, or 2 with `apa`, and more for a coefficient that would otherwise show as zero.
    labels: other names for rows, or for variables wherever they occur, such as {"Days": "Days awake"}.
    terms: the coefficients or rows to show, in order; by default all.
    gof: measures of fit: any of "nobs", "ngrps", "npar", "df.residual", "AIC", "AICc", "BIC", "logLik", "deviance",
        "REMLcrit", "looic", "waic", "sigma", "rmse", "r2", "adj.r.squared" and "icc". A dict adds rows of your own,
        each from a function of a fit or from a list of values.
    notes: your own, in place of the table's; [] for none.
    apa: APA style for numbers, labels and the note. `apa_table` also sets all statistics side by side.
    exponentiate: give coefficients as ratios, such as odds ratios: for all fits, or a list with a choice for each.
    component: as in `fixef`.
    options: those of `tidy`, such as `conf_method`, `scales` or `ddf`.

    >>> sleep = load_dataset("sleepstudy")
    >>> line, mixed = lm("Reaction ~ Days", sleep), lmer("Reaction ~ Days + (1 | Subject)", sleep)
    >>> model_table(line, mixed, digits=1).to_frame()["mixed"].tolist()[:4]
    ['251.4', '(9.7)', '10.5', '(0.8)']
    """
    for name in options:
        if name not in _TIDY_OPTIONS:
            known = [*inspect.signature(model_table).parameters, *_TIDY_OPTIONS]
            raise ArgumentError(f"A table has no argument {name!r}. {suggestion(name, known)}")
    decimals = None if digits is None else whole_number("digits", digits, 0)
    numbers = Numbers(flag("apa", apa), decimals, flag("stars", stars))
    labeller = Labeller(labels, numbers.apa)
    given = unpacked(fits)
    if any(map(is_model, given)) and any(isinstance(item, Printed) for item in given):
        raise ArgumentError(
            "A table takes fits or results, not both. For standardised coefficients beside a fit's own, "
            "pass columns=['estimate', 'std.error', 'std.estimate', 'p.value']."
        )
    if not given or any(isinstance(item, Fit) for item in given):
        models = named_fits("model_table", fits, names)
        beside, below = _statistics(columns, statistic)
        options |= {"conf_int": "conf.int" in beside + below, "conf_level": probability("conf_level", conf_level)}
        table = FitsTable(
            models,
            numbers,
            labeller,
            beside,
            below,
            terms,
            component,
            requested_measures(gof),
            are_measures_required=gof is not _MEASURES and gof is not _APA_MEASURES,
            exponentiated=_exponentiated(list(models), exponentiate),
            options=options,
        )
        cells, grid = table.laid_out()
        own_notes = list(table.notes())
    else:
        _refuse_for_results(
            names=names, statistic=statistic, gof=gof, conf_level=conf_level, exponentiate=exponentiate,
            component=component, **options,
        )  # fmt: skip
        cells, grid, own_notes = results_laid_out(given, columns, terms, numbers, labeller)
    labeller.check_all_used()
    shown_notes = own_notes if notes is None else [str(note) for note in as_list(notes)]
    return ModelTable(cells, grid, None if title is None else str(title), tuple(shown_notes), numbers.apa)


@public
def apa_table(*fits: Any, **options: Any) -> ModelTable:
    """`model_table` in APA style, with b, SE, CI, t, df and p side by side. It takes the same arguments.

    >>> fit = lmer("Reaction ~ Days + (Days | Subject)", load_dataset("sleepstudy"))
    >>> apa_table(fit).to_frame().loc["fixed", "Days"].tolist()
    ['10.47', '1.55', '[7.21, 13.73]', '6.77', '17', '< .001']
    """
    defaults: dict[str, Any] = {"apa": True}
    if all(map(is_model, unpacked(fits))):
        defaults["gof"] = _APA_MEASURES
        if "statistic" not in options:
            defaults["columns"] = STATISTICS
    return model_table(*fits, **defaults | options)


def _statistics(columns: Any, statistic: Any) -> tuple[list[str], list[str]]:
    """Those that stand side by side, and those below the estimate."""

    def chosen(argument: str, given: Any, known: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(choose(argument, str(name).replace("_", "."), known) for name in as_list(given)))

    if columns is None:
        return [], chosen("statistic", statistic, STATISTICS[1:])
    if as_list(statistic) not in ([], ["std.error"]):
        raise ArgumentError("Give columns (statistics side by side) or statistic (below the estimate), not both.")
    if not as_list(columns):
        raise ArgumentError(f"columns is empty. Choose from {', '.join(STATISTICS)}.")
    return chosen("columns", columns, (*STATISTICS, STANDARDISED)), []


def _exponentiated(names: list[str], given: Any) -> list[str]:
    choices = list(given) if isinstance(given, list | tuple) else [given] * len(names)
    if len(choices) != len(names):
        raise ArgumentError(f"exponentiate must be True or False, or a list of {len(names)}, one for each fit.")
    return [name for name, choice in zip(names, choices, strict=True) if flag("exponentiate", choice)]


def _refuse_for_results(**arguments: Any) -> None:
    parameters = inspect.signature(model_table).parameters
    for name, value in arguments.items():
        if name not in parameters or as_list(value) != as_list(parameters[name].default):
            raise ArgumentError(
                f"{name} applies to a table of fits. This result is computed already, so pass such options to the "
                "function that made it."
            )
