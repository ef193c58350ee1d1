"""Estimated marginal means and trends (Searle, Speed and Milliken 1980; Lenth 2016, J. Stat. Softw. 69(1))."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, choose, flag, probability
from lmerpy.inference.comparisons import Comparisons, GroupedTable, alike_parts
from lmerpy.inference.degrees import SingleTests, WaldTests, wald_tests
from lmerpy.inference.multiplicity import adjusted_p, critical_values
from lmerpy.inference.reference_grid import Grid, columns_in, name_list
from lmerpy.inference.scales import Scale, scale_of
from lmerpy.models.fit import LikelihoodFit, method

_SPEC_NAME = re.compile(r"`([^`]+)`|(?:factor|ordered|as\.factor|C)\(|([^\s*+:,()`]+)")
_UNQUOTED = r"(?=[^`]*(?:`[^`]*`[^`]*)*$)"  # an even number of backticks follows


def estimable_part(fit: LikelihoodFit, rows: Floats, source: Floats) -> Floats:
    """`rows` (m, all columns + offset) without the aliased columns; NaN where the data do not determine them.

    Rounding errors are judged against `source`, the rows from which these were combined.
    """
    basis, columns = fit.basis, fit.design.columns
    sizes = np.sqrt(np.einsum("pn,pn->p", columns, columns) / fit.design.n)
    sizes[sizes == 0] = 1
    unit = sizes * np.abs(np.nan_to_num(source[:, :-1]) / sizes).max(initial=0)
    own = np.where(np.abs(rows[:, :-1]) < 1e-13 * unit, 0, rows[:, :-1])
    is_estimable = np.all(np.abs(own - own[:, basis.kept] @ basis.aliases) <= 1e-7 * unit, axis=1)
    return np.where(is_estimable[:, None], np.column_stack([own[:, basis.kept], rows[:, -1]]), np.nan)


@dataclass(frozen=True, eq=False, repr=False)
class MarginalMeans:
    """Means or trends, from `emmeans` or `emtrends`. `means["SE"]` is a column of `to_frame()`."""

    fit: LikelihoodFit
    tests: WaldTests
    cells: pd.DataFrame
    by: tuple[str, ...]
    rows: Floats  # (cells, all columns + offset)
    column: str
    level: float
    scale: Scale | None
    on_response: bool
    notes: tuple[str, ...]

    def _tested(self, rows: Floats) -> SingleTests:
        """Each (groups, m), for rows (groups, m, all columns + offset)."""
        flat = estimable_part(self.fit, rows.reshape(-1, rows.shape[2]), self.rows)
        estimate, error, df, _, p = (
            np.where(np.isnan(flat[:, -1]), np.nan, each[0]).reshape(rows.shape[:2])
            for each in self.tests.each(np.nan_to_num(flat[:, :-1]))
        )
        estimate = estimate + flat[:, -1].reshape(rows.shape[:2])
        df, statistic = np.where(error > 0, [df, estimate / error], np.nan)
        return SingleTests(estimate, error, df, statistic, p)

    def _columns(
        self, results: SingleTests, name: str, level: float, adjust: str, back: Scale | None
    ) -> dict[str, Any]:
        estimate, error = results.estimate, results.error
        reach = np.where(error == 0, 0, error * critical_values(results.df, level, adjust))
        ends = np.array([estimate - reach, estimate + reach])
        if back is not None:
            (estimate, slopes), name = back.back(estimate), back.column
            error, ends = error * np.abs(slopes), np.sort(back.back(ends)[0], axis=0)
        lower, upper = ("asymp.LCL", "asymp.UCL") if self._is_asymptotic else ("lower.CL", "upper.CL")
        return {name: estimate, "SE": error, "df": results.df, lower: ends[0], upper: ends[1]}

    @property
    def _is_asymptotic(self) -> bool:
        return self.tests.name == "asymptotic" and bool(np.isinf(self.tests.fixed_df))

    def _scale_notes(self, scale: Scale | None, is_back: bool, level: float) -> list[str]:
        confidence = f"Confidence level used: {level:g}"
        if scale is None:
            return [confidence]
        if is_back:
            return [confidence, f"Intervals are back-transformed from the {scale.name} scale"]
        return [f"Results are given on the {scale.name} (not the response) scale.", confidence]

    @cached_property
    @public
    def grouped_table(self) -> GroupedTable:
        back = self.scale if self.on_response else None
        columns = self._columns(self._tested(self.rows[None]), self.column, self.level, "none", back)
        notes = [*self.notes, *self._scale_notes(self.scale, self.on_response, self.level)]
        return GroupedTable.join(self.cells, columns, self.by, notes)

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
        method: str | Mapping[str, Sequence[float]] = "eff",
        adjust: str | None = None,
        by: str | Sequence[str] | None = None,
        *,
        interaction: bool | str | Sequence[str] = False,
        ref: Any = None,
        level: float | None = None,
    ) -> GroupedTable:
        """Contrasts within each `by` group, with tests and intervals adjusted within it.

        method: "pairwise", "revpairwise", "consec", "trt.vs.ctrl" (against the level `ref`, or else the
            first), "eff", "poly", or a dict from names to coefficients.
        adjust: "tukey", "holm", "bonferroni", "sidak", "fdr", "dunnettx" or "none"; by default the method's own.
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
        if interaction is False:
            family = partial(Comparisons.among, method=method, by=by, adjust=adjust, ref=ref)
        elif ref is not None or not (interaction is True or method == "eff"):
            raise ArgumentError("Name the methods in interaction= alone, without method= or ref=.")
        else:
            methods = method if interaction is True else interaction
            family = partial(Comparisons.crossed, methods=methods, by=by, adjust=adjust)
        parts = alike_parts(self.cells, by)
        tables = [self._contrasted(family(self.cells.iloc[part]), part, method, level) for part in parts]
        return GroupedTable.stack(tables)

    def _contrasted(self, family: Comparisons, part: Ints, method: Any, level: float) -> GroupedTable:
        results, weights = self._tested(family.of(self.rows[part])), family.coefficients
        sums_to_zero = np.all(np.abs(weights.sum(axis=1)) < 1e-6 * np.abs(weights).max())
        ratios = self.scale.of_differences() if self.scale and sums_to_zero else None
        back = ratios if self.on_response else None
        columns = self._columns(results, "estimate", level, family.adjust, back)
        notes = [*self.notes, *self._scale_notes(ratios or self.scale, back is not None, level)]
        notes += family.adjustment_notes(results.df)
        if back is not None:
            columns["null"] = np.ones_like(results.df)
            notes.append(f"Tests are performed on the {back.name} scale")
        columns["z.ratio" if self._is_asymptotic else "t.ratio"] = results.statistic
        columns["p.value"] = adjusted_p(results.statistic, results.df, family.adjust)
        return family.table(columns, notes, ratios=back is not None and isinstance(method, str))

    @public
    def pairs(
        self,
        adjust: str | None = "tukey",
        by: str | Sequence[str] | None = None,
        reverse: bool = False,
        *,
        level: float | None = None,
    ) -> GroupedTable:
        """All pairwise comparisons, each the earlier level less the later unless `reverse`. See `contrast`.

        >>> means = emmeans(lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines")), "Machine")
        >>> means.pairs()["estimate"].round(2).tolist()
        [-7.97, -13.92, -5.95]
        """
        return self.contrast("revpairwise" if flag("reverse", reverse) else "pairwise", adjust, by, level=level)


class MeansAndContrasts(NamedTuple):
    """The answer to specs with a left side, such as "pairwise ~ a"."""

    emmeans: MarginalMeans
    contrasts: GroupedTable

    def __repr__(self) -> str:
        return f"$emmeans\n{self.emmeans!r}\n\n$contrasts\n{self.contrasts!r}"


class _Specs(NamedTuple):
    names: list[str]  # the `by` variables come last
    by: list[str]
    family: str


def _read_specs(fit: LikelihoodFit, specs: Any, by: Any) -> _Specs:
    def names_in(side: str) -> list[str]:
        return [quoted or plain for quoted, plain in _SPEC_NAME.findall(side) if quoted or plain not in ("", "1")]

    family, groups = "", name_list("by", by)
    if isinstance(specs, str) and specs not in fit.design.table.columns:
        *left, right = re.split("~" + _UNQUOTED, specs)
        main, *given = re.split(r"\|" + _UNQUOTED, right, maxsplit=1)
        family, specs, groups = "~".join(left), names_in(main), name_list("by", [*names_in("".join(given)), *groups])
    return _Specs(
        [*(name for name in name_list("specs", specs) if name not in groups), *groups], groups, family.strip()
    )


def _hides_interaction(grid: Grid, names: Sequence[str], var: str | None) -> bool:
    """Whether a term joins one of `names` to a variable that is averaged over or held at its mean."""
    design, slope = grid.design, set()
    if var is not None:
        slope = {var} if var in grid.axes else set(columns_in(design, [design.fixed.terms.variables[var]]))
    terms = [set(columns_in(design, term)) for term in design.fixed.terms.terms if len(term) > 1]
    shown = {*names, *slope, *grid.nests}
    return any(slope <= term and term & set(names) and term - shown for term in terms)


def _means(
    fit: LikelihoodFit, grid: Grid, specs: _Specs, rows: Floats, level: float, ddf: Any, weights: str, var: str | None
) -> MarginalMeans:
    tests, notes = wald_tests(fit, ddf), [note for note, _ in fit.diagnoses]
    names = [name for name in specs.names if name not in specs.by]
    for name in names:  # grows, for a nest that is itself nested
        names += [outer for outer in grid.nests.get(name, []) if outer not in (*names, *specs.by)]
    by = list(dict.fromkeys([*specs.by, *(outer for name in specs.by for outer in grid.nests.get(name, []))]))
    specs = specs._replace(names=[*(name for name in names if name not in by), *by], by=by)
    if grid.nests:
        nests = ", ".join(f"{inner} %in% {'*'.join(outers)}" for inner, outers in grid.nests.items())
        notes.append(f"NOTE: A nesting structure was detected in the fitted model: {nests}")
    if _hides_interaction(grid, specs.names, var):
        notes.append("NOTE: Results may be misleading due to involvement in interactions")
    if averaged := grid.averaged_over(specs.names):
        notes.append(f"Results are averaged over the levels of: {', '.join(averaged)}")
    if fit.fitter == "lmer":
        notes.append(f"Degrees-of-freedom method: {tests.name.lower()}")
    cells, rows = grid.labels(specs.names), grid.average(rows, specs.names, weights)
    if grid.nests:
        if not (exists := grid.exists(specs.names)).any():
            raise ArgumentError(f"The levels in at= never occur together, as {nests}. Choose levels that do.")
        cells, rows = cells[exists].reset_index(drop=True), rows[exists]
    if not specs.names:
        cells["1"] = "overall"
    column, level = "emmean" if var is None else f"{var}.trend", probability("level", level)
    return MarginalMeans(fit, tests, cells, tuple(specs.by), rows, column, level, scale_of(fit), False, tuple(notes))


def _answer(means: MarginalMeans, specs: _Specs, adjust: str | None) -> Any:
    if specs.family:
        return MeansAndContrasts(means, means.contrast(specs.family, adjust))
    if adjust is not None:
        raise ArgumentError("adjust= belongs to contrasts. Use .pairs(adjust=...), or specs such as 'pairwise ~ a'.")
    return means


@method
def emmeans(
    fit: LikelihoodFit,
    specs: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    type: str = "link",
    level: float = 0.95,
    ddf: str = "Satterthwaite",
    lmer_df: str | None = None,
    weights: str = "equal",
    offset: float | None = None,
    adjust: str | None = None,
) -> Any:
    """Estimated marginal means: predictions on a reference grid, averaged over the variables not in `specs`.

    specs: a name, a list of names, or "~ a * b | c". With a left side, as in "pairwise ~ a", the
        result has `.emmeans` and `.contrasts`, the latter adjusted by `adjust`.
    at: values for variables. Otherwise factors take all their levels and covariates their means.
    type: "response" undoes the link and a transformation such as log(y), after averaging.
    ddf, lmer_df: "Satterthwaite", "Kenward-Roger" or "asymptotic"; the two are one argument.
    weights: of the cells averaged: "equal", "proportional" to their overall frequencies, or those in the "cells".
    offset: replaces the model's; 0 gives rates for each unit of exposure.
    by: variables within whose levels the means are shown and compared, like those after "|".
    level: of the intervals.

    A factor nested in another is shown with it, and averaged over the levels that each nest has. The method is that
    of Searle, Speed and Milliken (1980, Am. Stat. 34, 216-221).

    >>> fit = lmer("score ~ Machine + (1 | Worker/Machine)", load_dataset("Machines"))
    >>> means = emmeans(fit, "Machine")
    >>> means.to_frame()["emmean"].round(2).tolist()
    [52.36, 60.32, 66.27]
    >>> means.pairs()["p.value"].round(4).tolist()
    [0.0111, 0.0002, 0.0507]
    """
    wanted, kind = _read_specs(fit, specs, by), choose("type", type, ["link", "response"])
    grid = Grid.of(fit, at, wanted.names)
    rows = grid.rows()
    if offset is not None:
        if not (isinstance(offset, Real) and np.isfinite(offset)):
            raise ArgumentError(f"offset must be one finite number on the link's scale, such as 0, not {offset!r}.")
        rows[:, -1] = offset
    means = _means(fit, grid, wanted, rows, level, lmer_df or ddf, weights, None)
    if kind == "response" and means.scale is not None:
        if means.scale.steps is None:
            raise ArgumentError(
                f"The response {means.scale.name} cannot be back-transformed; logs, square roots and 1/y can. "
                "Use type='link' for results on its own scale."
            )
        means = replace(means, on_response=True)
    return _answer(means, wanted, adjust)


@method
def emtrends(
    fit: LikelihoodFit,
    specs: str | Sequence[str],
    var: str,
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    ddf: str = "Satterthwaite",
    lmer_df: str | None = None,
    weights: str = "equal",
    adjust: str | None = None,
) -> Any:
    """The slopes of the linear predictor in `var`, a numeric column or term, averaged as `emmeans` averages.

    The other arguments, and the result, are those of `emmeans`.

    >>> fit = lmer("distance ~ age * Sex + (1 | Subject)", load_dataset("Orthodont"))
    >>> emtrends(fit, "Sex", var="age").to_frame()["age.trend"].round(3).tolist()
    [0.784, 0.48]
    """
    wanted = _read_specs(fit, specs, by)
    grid = Grid.of(fit, at, wanted.names)
    values = grid.covariate(var)
    # A power of two is added without rounding, even to a covariate with a far origin.
    step = 2.0 ** np.floor(np.log2(max(1e-5 * np.nanstd(values), 1e-14 * np.nanmax(np.abs(values)), 1e-300)))
    rows = (grid.rows(var, lambda x: x + step) - grid.rows(var, lambda x: x - step)) / (2 * step)
    rows[:, -1] = 0
    return _answer(_means(fit, grid, wanted, rows, level, lmer_df or ddf, weights, var), wanted, adjust)
