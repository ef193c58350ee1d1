"""`tidy`, `summary` and `confint` of marginal means and tables of tests, as R's users call them."""

from typing import Any

import pandas as pd

from lmerpy.errors import ArgumentError
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.intervals import confint
from lmerpy.inference.means import Contrasts, MarginalMeans, MeansAndContrasts
from lmerpy.inference.pooling import Pooled
from lmerpy.models.generics import specialises
from lmerpy.report.summary import summary
from lmerpy.report.tidy import tidy
from lmerpy.text import Printed

_BROOM = {
    "estimate": ["emmean", "Estimate"],
    "std.error": ["SE", "Std. Error"],
    "conf.low": ["lower.CL", "asymp.LCL", "lower.HPD", "lower"],
    "conf.high": ["upper.CL", "asymp.UCL", "upper.HPD", "upper"],
    "statistic": ["t.ratio", "z.ratio", "t value", "z value", "F value", "F", "F.ratio", "Chisq", "LRT", "stat"],
    "df": ["Df"],
    "sumsq": ["Sum Sq", "Sum of Sq"],
    "meansq": ["Mean Sq"],
    "null.value": ["null"],
}
_NAMES = {old: new for new, olds in _BROOM.items() for old in olds}


def _renamed(table: Printed, keys: int = 0) -> pd.DataFrame:
    """The first `keys` columns are the user's variables, which keep their names."""
    names = ["p.value" if name.startswith("Pr(") else _NAMES.get(name, name) for name in table.columns[keys:]]
    if "F.ratio" in table and "Chisq" in table:
        names[table.columns.get_loc("Chisq") - keys] = "Chisq"
    own = [f"{name}.1" if name in names else name for name in table.columns[:keys]]
    return table.to_frame().set_axis([*own, *names], axis=1)


@specialises(tidy)
def _tidy_tests(fit: Printed) -> pd.DataFrame:
    return _renamed(fit).reset_index(names="term")


@specialises(tidy)
def _tidy_contrasts(fit: GroupedTable) -> pd.DataFrame:
    return _renamed(fit, fit.keys_shown)


@specialises(tidy)
def _tidy_means(fit: MarginalMeans) -> pd.DataFrame:
    return _tidy_contrasts(fit.grouped_table)


@specialises(tidy)
def _tidy_both(fit: MeansAndContrasts) -> pd.DataFrame:
    raise ArgumentError("This result holds two tables. Give tidy() its .emmeans or its .contrasts.")


@specialises(summary)
def _summary_of_means(fit: MarginalMeans, infer: Any = (True, False), **options: Any) -> GroupedTable:
    return fit.summary(infer, **options)


@specialises(summary)
def _summary_of_contrasts(fit: Contrasts, infer: Any = None, **options: Any) -> GroupedTable:
    if infer is None and options.keys() <= {"by", "adjust", "level", "type"}:
        return fit.update(**options) if options else fit
    return fit.source.summary(True if infer is None else infer, **options)


@specialises(summary)
def _summary_of_table(fit: GroupedTable) -> GroupedTable:
    return fit


@specialises(confint)
def _intervals_of_means(fit: MarginalMeans, **options: Any) -> GroupedTable:
    return fit.summary(**options)


@specialises(confint)
def _intervals_of_contrasts(fit: Contrasts, **options: Any) -> GroupedTable:
    return _summary_of_contrasts(fit, **options)


@specialises(confint)
def _intervals_of_table(fit: GroupedTable, *, level: float | None = None) -> GroupedTable:
    if level is not None:
        raise ArgumentError("These intervals are computed already. Pass level= to the function that made the table.")
    return fit


@specialises(summary)
def _summary_of_pooled(fit: Pooled) -> Pooled:
    return fit
