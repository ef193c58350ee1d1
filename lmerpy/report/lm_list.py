"""`summary` of an `lmList`, in R's layout: a table of the groups for each coefficient."""

from dataclasses import dataclass, replace

import pandas as pd

from lmerpy import text, views
from lmerpy.errors import flag
from lmerpy.inference.lm_list import LmList, pooled_sigma
from lmerpy.models.effects import coef
from lmerpy.models.generics import specialises
from lmerpy.report.summary import summary


def pooled_line(fit: LmList) -> str:
    sigma = text.number(pooled_sigma(fit), 7)
    return f"Residual standard error: {sigma} on {fit.residual_df.sum():.0f} degrees of freedom"


@dataclass(frozen=True, eq=False, repr=False)
class LmListSummary(views.ShownAsHtml):
    """`coefficients` has each group's t tests, indexed by level and term; `sigma` is the pooled residual SD."""

    fit: LmList
    coefficients: pd.DataFrame
    pool: bool

    @property
    def sigma(self) -> float:
        return pooled_sigma(self.fit)

    def to_frame(self) -> pd.DataFrame:
        return self.coefficients.copy()

    def __repr__(self) -> str:
        lines = [f"Call: lmList({self.fit.formula})", "", "Coefficients:"]
        for term, table in self.coefficients.drop(columns="df").groupby(level=1, sort=False):
            columns = [(name, text.numbers(table[name], 7)) for name in table]
            lines += [f"   {term}", text.grid(self.fit.levels.tolist(), columns)]
        if self.pool:
            lines += ["", pooled_line(self.fit)]
        return "\n".join(lines)


@specialises(summary)
def summary_by_group(fit: LmList, pool: bool | None = None) -> LmListSummary:
    pool = fit.pool if pool is None else flag("pool", pool)
    return LmListSummary(fit, replace(fit, pool=pool).to_frame(), pool)


@specialises(coef)
def _coefficients(fit: LmListSummary) -> pd.DataFrame:
    return fit.to_frame()
