"""`lmList`: one least-squares fit for each group."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from lmerpy import text
from lmerpy.arrays import Floats, places_by_code
from lmerpy.boundary import public
from lmerpy.design.build import build_design
from lmerpy.design.design import Options
from lmerpy.design.table import Table
from lmerpy.design.values import match_levels
from lmerpy.errors import DataError, FormulaError, flag, probability
from lmerpy.formula.model import parse_formula, split_by_group, updated
from lmerpy.formula.nodes import Name
from lmerpy.formula.parser import parse
from lmerpy.inference.bootstrap import interval_frame
from lmerpy.inference.intervals import confint
from lmerpy.inference.predict import predict
from lmerpy.models import accessors, checks, effects, predictions
from lmerpy.models.estimability import is_estimable, without_inestimable
from lmerpy.models.fit import Fit
from lmerpy.models.generics import specialises
from lmerpy.models.linear import LinearFit, least_squares

GroupFit = TypeVar("GroupFit", bound=LinearFit)


def _errors_over_sigma(fit: LinearFit) -> Floats:
    """(p,): the roots of the diagonal of (X'X)^-1."""
    return np.linalg.norm(fit.basis.to_coefficients @ fit.solution.conditional_root[0], axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class LmList(Fit, Mapping[Any, GroupFit]):
    """A mapping from each group's level to its `lm` fit."""

    source: str
    levels: pd.Index
    fits: tuple[GroupFit, ...]
    pool: bool

    fitter = "lmList"
    # A fit is equal only to itself; Mapping would compare the items, and forbid hashing.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def formula(self) -> str:
        return self.source

    def __getitem__(self, level: object) -> GroupFit:
        place = match_levels(np.array([level], dtype=object), self.levels.to_numpy())[0]
        if place < 0:
            raise KeyError(level)
        return self.fits[place]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.levels)

    def __len__(self) -> int:
        return len(self.fits)

    def by_group(self, values: Callable[[LinearFit], Floats]) -> pd.DataFrame:
        """A value for each coefficient of each fit; NaN where a group's rows cannot estimate it."""
        table = np.full((len(self), len(self.design.fixed.names)), np.nan)
        for row, fit in zip(table, self.fits, strict=True):
            row[fit.basis.kept] = values(fit)
        return pd.DataFrame(table, self.levels, list(self.design.fixed.names))

    @cached_property
    def residual_df(self) -> Floats:
        return np.array([accessors.df_residual(fit) for fit in self.fits], dtype=np.float64)

    @cached_property
    def rss(self) -> Floats:
        return np.array([fit.solution.rss[0] * fit.solution.responses.scale[0] ** 2 for fit in self.fits])

    @public
    def to_frame(self) -> pd.DataFrame:
        """Each group's coefficients with their standard errors and t tests, indexed by level and term.

        >>> fits = lmList("Reaction ~ Days | Subject", load_dataset("sleepstudy"))
        >>> fits.to_frame().loc[("308", "Days"), ["Estimate", "Std. Error"]].round(2).tolist()
        [21.76, 2.82]
        """
        df = self.residual_df
        rss = self.rss
        if self.pool:
            df = np.full(len(self), df.sum())
            rss = np.full(len(self), rss.sum())
        sigmas = np.sqrt(rss / np.where(df > 0, df, np.nan))
        unscaled = self.by_group(_errors_over_sigma)
        estimates = effects.coef(self).to_numpy().ravel()
        errors = (unscaled.to_numpy() * sigmas[:, None]).ravel()
        df = np.repeat(df, unscaled.shape[1])
        t = estimates / errors
        p = 2 * stdtr(df, -np.abs(t))
        index = pd.MultiIndex.from_product([self.levels, unscaled.columns], names=[self.levels.name, "term"])
        return pd.DataFrame({"Estimate": estimates, "Std. Error": errors, "df": df, "t value": t, "Pr(>|t|)": p}, index)

    def __repr__(self) -> str:
        return (
            f"Call: lmList({self.source})\nCoefficients:\n{effects.coef(self).rename_axis(None)!r}\n\n"
            f"Degrees of freedom: {self.design.n} total; {self.residual_df.sum():.0f} residual\n"
            f"Residual standard error: {text.number(accessors.sigma(self), 7)}"  # type: ignore[arg-type]
        )


def fit_by_group(formula: str, table: Table, options: Options, pool: bool) -> LmList:
    within, group = split_by_group(formula)
    groupers = {node.name for node in parse(group).walk() if isinstance(node, Name)}
    model = parse_formula(within, [column for column in table.columns if column not in groupers])
    if model.bars:
        raise FormulaError("lmList() takes no random effects. Write y ~ x | g, or use lmer().")
    design = build_design(updated(model.text, f". ~ . + (1 | {group})"), table, options)
    plain = replace(design, terms=(), formula=replace(design.formula, text=model.text, bars=()))
    checks.numeric_response(design)
    grouping = design.terms[0].grouping
    fits = tuple(least_squares(plain.take(rows)) for rows in places_by_code(grouping.codes))
    return LmList(design, f"{within} | {group}", grouping.levels, fits, flag("pool", pool))


@specialises(effects.coef)
def coef_by_group(fit: LmList) -> pd.DataFrame:
    return fit.by_group(lambda group: group.beta)


@specialises(accessors.fixef)
def mean_coefficients(fit: LmList) -> pd.Series:
    return coef_by_group(fit).mean()


@specialises(accessors.sigma)
def pooled_sigma(fit: LmList) -> float:
    return float(np.sqrt(fit.rss.sum() / fit.residual_df.sum()))


def _by_row(fit: LmList, values: Callable[[LinearFit], Floats]) -> pd.Series:
    """A value for each row of each group's fit, in the data's order."""
    order = np.argsort(fit.design.terms[0].grouping.codes, kind="stable")
    whole = np.empty(fit.design.n)
    whole[order] = np.concatenate([values(group) for group in fit.fits])
    return predictions.by_row(fit, whole)


@specialises(predictions.fitted)
def fitted_by_group(fit: LmList) -> pd.Series:
    return _by_row(fit, predictions.fitted_mean)


@specialises(predictions.residuals)
def residuals_by_group(fit: LmList) -> pd.Series:
    return _by_row(fit, lambda group: group.y - predictions.fitted_mean(group))


@specialises(predict)
def predict_by_group(fit: LmList, newdata: Any = None, *, offset: Any = None) -> pd.Series:
    rows = predictions.matrices_for(fit, newdata, [0], True, offset)
    codes = rows.codes[fit.design.terms[0].grouping.name]
    if (codes >= len(fit)).any():
        raise DataError(f"newdata has levels of {fit.levels.name} that were not fitted. Use lmer() for new groups.")
    if newdata is not None:
        estimable = np.ones(len(codes), dtype=bool)
        for code in np.flatnonzero(coef_by_group(fit).isna().any(axis=1)):
            estimable[codes == code] = is_estimable(fit.fits[code], rows.columns[:, codes == code])
        rows = without_inestimable(rows, estimable)
        codes = codes[estimable]
    coefficients = coef_by_group(fit).fillna(0).to_numpy()[codes]
    return pd.Series(rows.padded(np.vecdot(coefficients, rows.columns.T) + rows.offset), rows.index)


@specialises(confint)
def confint_by_group(fit: LmList, level: float = 0.95) -> pd.DataFrame:
    table = fit.to_frame()
    margins = stdtrit(table["df"], (1 + probability("level", level)) / 2) * table["Std. Error"]
    return interval_frame([table["Estimate"] - margins, table["Estimate"] + margins], table.index, level)
