"""`tidy`, `summary` and `confint` of marginal means and tables of tests, as R's users call them."""

from dataclasses import replace

import pandas as pd

from lmerpy.errors import ArgumentError, probability
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.intervals import confint
from lmerpy.inference.means import MarginalMeans, MeansAndContrasts
from lmerpy.models.generics import specialises
from lmerpy.report.summary import summary
from lmerpy.report.tidy import tidy
from lmerpy.text import Printed

_BROOM = {
    "estimate": ["emmean", "Estimate"],
    "std.error": ["SE", "Std. Error"],
    "conf.low": ["lower.CL", "asymp.LCL", "lower.HPD", "lower"],
    "conf.high": ["upper.CL", "asymp.UCL", "upper.HPD", "upper"],
    "statistic": ["t.ratio", "z.ratio", "t value", "z value", "F value", "F", "Chisq", "LRT", "stat"],
    "df": ["Df"],
    "sumsq": ["Sum Sq", "Sum of Sq"],
    "meansq": ["Mean Sq"],
    "null.value": ["null"],
}
_NAMES = {old: new for new, olds in _BROOM.items() for old in olds}


def _renamed(table: Printed, keys: int = 0) -> pd.DataFrame:
    """The first `keys` columns are the user's variables, which keep their names."""
    names = ["p.value" if name.startswith("Pr(") else _NAMES.get(name, name) for name in table.columns[keys:]]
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
def _summary_of_means(fit: MarginalMeans) -> GroupedTable:
    return fit.grouped_table


@specialises(summary)
def _summary_of_contrasts(fit: GroupedTable) -> GroupedTable:
    return fit


@specialises(confint)
def _intervals_of_means(fit: MarginalMeans, *, level: float | None = None) -> GroupedTable:
    return (fit if level is None else replace(fit, level=probability("level", level))).grouped_table


@specialises(confint)
def _intervals_of_contrasts(fit: GroupedTable, *, level: float | None = None) -> GroupedTable:
    if level is not None:
        raise ArgumentError("These intervals are computed already. Pass level= to .pairs() or .contrast().")
    return fit
