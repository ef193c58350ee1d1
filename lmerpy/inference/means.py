"""The result of `emmeans` and `emtrends`: a table of estimates, and contrasts among them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmerpy import views
from lmerpy.arrays import Floats
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, flag, probability
from lmerpy.inference.comparisons import Comparisons, alike_parts
from lmerpy.inference.degrees import WaldTests
from lmerpy.inference.estimability import estimable_part
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.multiplicity import adjusted_p, critical_values
from lmerpy.inference.scales import DifferenceScale, Estimates, Scale
from lmerpy.inference.specs import name_list
from lmerpy.models.fit import Fit, LikelihoodFit

_SUM_TOLERANCE = 1e-9  # for the sum of a contrast's coefficients, relative to that of their absolute values

NO_RESPONSE = (
    "NOTE: Some means on the {} scale are those of no possible response, and are not shown. "
    "Use type='link' to see them."
)


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans(views.ShownAsHtml):
    """Means or trends, from `emmeans` or `emtrends`. `means["SE"]` is a column of `to_frame()`."""

    fit: Fit
    cells: pd.DataFrame
    by: tuple[str, ...]
    rows: Floats  # (cells, all columns + offset)
    column: str
    level: float
    scale: Scale | None
    on_response: bool
    notes: tuple[str, ...]
    accuracy: float = 0.0  # of `rows`, relative; numerical derivatives have less than floats do

    @cached_property
    def grouped_table(self) -> GroupedTable:
        raise NotImplementedError

    def to_frame(self) -> pd.DataFrame:
        """The estimates with their intervals. Those that cannot be estimated are NaN."""
        return self.grouped_table.to_frame()

    def __getitem__(self, column: str) -> pd.Series:
        return self.to_frame()[column]

    def __repr__(self) -> str:
        return repr(self.grouped_table)

    @public
    def contrast(
        self,
        method: str | Mapping[str, Any] | pd.DataFrame = "eff",
        adjust: str | None = None,
        by: str | Sequence[str] | None = None,
        *,
        interaction: bool | str | Sequence[str] = False,
        ref: Any = None,
        level: float | None = None,
    ) -> GroupedTable:
        """Contrasts within each `by` group, with tests and intervals adjusted within it.

        method: "pairwise", "revpairwise", "consec", "trt.vs.ctrl" (against the level `ref`, or else the
            first), "eff", "poly", "opoly", or a dict from names to coefficients. These are a list in the order of
            the means, or a dict or Series that is matched to them by its labels. A data frame holds several.
        adjust: "tukey", "holm", "bonferroni", "sidak", "fdr", "dunnettx" or "none"; by default the method's own.
            A Bayesian fit has no tests, and so takes none.
        by: by default the groups of the means; [] for none.
        interaction: contrasts of contrasts, by one method for all variables or a list of one for each. True takes
            `method`. They are not adjusted by default.
        level: of the intervals; by default that of the means.

        >>> means = emmeans(lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines")), "Machine")
        >>> means.contrast({"A - others": [1, -0.5, -0.5]})["estimate"].round(2).tolist()
        [-10.94]
        """
        level = self.level if level is None else probability("level", level)
        by = name_list("by", self.by if by is None else by)
        adjust = self._adjustment(adjust)
        has_default_method = isinstance(method, str) and method == "eff"
        if interaction is False:
            family_of = partial(Comparisons.among, method=method, by=by, adjust=adjust, ref=ref)
        elif ref is not None or not (interaction is True or has_default_method):
            raise ArgumentError("Name the methods in interaction= alone, without method= or ref=.")
        else:
            methods = method if interaction is True else interaction
            family_of = partial(Comparisons.crossed, methods=methods, by=by, adjust=adjust)
        parts = alike_parts(self.cells, by)
        tables = [self._contrasted(family_of(self.cells.iloc[part]), self.rows[part], level) for part in parts]
        return GroupedTable.stack(tables)

    def _adjustment(self, adjust: str | None) -> str | None:
        """The adjustment to apply when `adjust` was asked for. None is the method's own."""
        return adjust

    def _contrasted(self, family: Comparisons, rows: Floats, level: float) -> GroupedTable:
        raise NotImplementedError

    def _scale_of_contrasts(self, family: Comparisons) -> tuple[str | None, DifferenceScale | None]:
        """The name of the contrasts' scale, and the way back from it if they are to be back-transformed."""
        if self.scale is None:
            return None, None
        sizes = np.abs(family.coefficients).sum(axis=1)
        are_differences = np.all(np.abs(family.coefficients.sum(axis=1)) <= _SUM_TOLERANCE * sizes)
        name = "log odds ratio" if self.scale.name == "logit" and are_differences else self.scale.name
        return name, self.scale.of_differences if self.on_response and are_differences else None

    @public
    def pairs(
        self,
        adjust: str | None = None,
        by: str | Sequence[str] | None = None,
        reverse: bool = False,
        *,
        level: float | None = None,
    ) -> GroupedTable:
        """All pairwise comparisons, each the earlier level less the later unless `reverse`. See `contrast`.

        A likelihood fit's are adjusted by Tukey's method, unless `adjust` names another.

        >>> means = emmeans(lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines")), "Machine")
        >>> means.pairs()["estimate"].round(2).tolist()
        [-7.97, -13.92, -5.95]
        """
        return self.contrast("revpairwise" if flag("reverse", reverse) else "pairwise", adjust, by, level=level)

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """The estimates with their intervals."""
        return views.plot(self, ax=ax)


@dataclass(frozen=True, eq=False, repr=False)
class WaldMeans(MarginalMeans):
    """The `MarginalMeans` of a likelihood fit, with Wald intervals and tests."""

    fit: LikelihoodFit
    tests: WaldTests = field(kw_only=True)

    def _estimates(self, rows: Floats, magnitudes: Floats, level: float, adjust: str) -> tuple[Estimates, Floats]:
        """The estimates (groups, m) of `rows` (groups, m, all columns + offset), and their degrees of freedom."""
        shape = rows.shape[:2]
        width = rows.shape[2]
        estimable = estimable_part(self.fit, rows.reshape(-1, width), magnitudes.reshape(-1, width), self.accuracy)
        offset = estimable[:, -1].reshape(shape)  # NaN where there is no estimate
        tested = self.tests.each(np.nan_to_num(estimable[:, :-1]))
        value = tested.estimate.reshape(shape) + offset
        error = np.where(np.isnan(offset), np.nan, tested.error.reshape(shape))
        df = np.where(error > 0, tested.df.reshape(shape), np.nan)
        margin = np.where(error == 0, 0, error * critical_values(df, level, adjust))
        return Estimates(value, error, np.array([value - margin, value + margin])), df

    def _columns(self, name: str, estimates: Estimates, df: Floats) -> dict[str, Floats]:
        lower, upper = ("asymp.LCL", "asymp.UCL") if self._is_asymptotic else ("lower.CL", "upper.CL")
        limits = {lower: estimates.limits[0], upper: estimates.limits[1]}
        return {name: estimates.value, "SE": estimates.error, "df": df, **limits}

    @property
    def _is_asymptotic(self) -> bool:
        return self.tests.name == "asymptotic" and bool(np.isinf(self.tests.fixed_df))

    @cached_property
    @public
    def grouped_table(self) -> GroupedTable:
        rows = self.rows[None]
        estimates, df = self._estimates(rows, np.abs(rows), self.level, "none")
        is_missing = np.isnan(estimates.value)
        notes = [*_estimability_notes(estimates), *self.notes]
        name = self.column
        if self.scale is not None and self.on_response:
            estimates = self.scale.back(estimates)
            name = self.scale.column
            if np.any(np.isnan(estimates.value) & ~is_missing):
                notes.append(NO_RESPONSE.format(self.scale.name))
        notes += _scale_notes(self.scale.name if self.scale else None, self.on_response, self.level)
        return GroupedTable.join(self.cells, self._columns(name, estimates, df), self.by, notes)

    def _contrasted(self, family: Comparisons, rows: Floats, level: float) -> GroupedTable:
        estimates, df = self._estimates(family.of(rows), family.magnitudes(rows), level, family.adjust)
        statistic = np.where(estimates.error > 0, estimates.value / estimates.error, np.nan)
        notes = [*_estimability_notes(estimates), *self.notes]
        scale_name, back = self._scale_of_contrasts(family)
        notes += _scale_notes(scale_name, back is not None, level)
        notes += family.adjustment_notes(df)
        if back is None:
            columns = self._columns("estimate", estimates, df)
        else:
            columns = self._columns(back.column, back.back(estimates), df)
            statistic = statistic * np.sign(back.unit)
        is_ratio = back is not None and back.is_ratio
        if is_ratio:
            columns["null"] = np.ones_like(df)
            notes.append(f"Tests are performed on the {scale_name} scale")
            notes += ratio_notes(family)
        columns["z.ratio" if self._is_asymptotic else "t.ratio"] = statistic
        columns["p.value"] = adjusted_p(statistic, df, family.adjust)
        return family.table(columns, notes, is_ratio)


class MeansAndContrasts(NamedTuple):
    """The answer to specs with a left side, such as "pairwise ~ a"."""

    emmeans: MarginalMeans
    contrasts: GroupedTable

    def __repr__(self) -> str:
        return f"$emmeans\n{self.emmeans!r}\n\n$contrasts\n{self.contrasts!r}"

    @public
    def plot(self, *, ax: Any = None) -> Any:
        """The means with their intervals."""
        return views.plot(self, ax=ax)

    @public
    def _repr_html_(self) -> str:
        return views.html(self)


def _estimability_notes(estimates: Estimates) -> list[str]:
    if not np.isnan(estimates.value).any():
        return []
    return ["NOTE: nonEst marks what the data cannot estimate, because of empty cells or aliased terms"]


def _scale_notes(scale_name: str | None, is_back_transformed: bool, level: float) -> list[str]:
    confidence = f"Confidence level used: {level:g}"
    if scale_name is None:
        return [confidence]
    if is_back_transformed:
        return [confidence, f"Intervals are back-transformed from the {scale_name} scale"]
    return [f"Results are given on the {scale_name} (not the response) scale.", confidence]


def ratio_notes(family: Comparisons) -> list[str]:
    """Say what the ratios are, unless each is that of two means."""
    coefficients = family.coefficients
    is_simple = (np.count_nonzero(coefficients, axis=1) == 2) & (np.abs(coefficients).max(axis=1) == 1)
    if is_simple.all():
        return []
    if family.names.shape[1] > 1 and np.isin(coefficients, [-1, 0, 1]).all():
        return ["Each estimate is a ratio of ratios"]
    return ["Each ratio is a product of the estimates, raised to the contrast's coefficients"]
