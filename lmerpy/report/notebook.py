"""HTML for notebooks: each result's tables, with the headings and notes of its printed form."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import text, views
from lmerpy.bayes.criteria import Criterion, count_pareto_k
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.metropolis import MetropolisDraws
from lmerpy.design.values import label
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.lm_list import LmList
from lmerpy.inference.means import MarginalMeans, MeansAndContrasts
from lmerpy.inference.psychometric import Thresholds
from lmerpy.models.effects import ByName, coef
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.variances import VarCorr, VarianceComponents
from lmerpy.report import posterior, summary
from lmerpy.report.lm_list import LmListSummary, pooled_line
from lmerpy.report.markup import Block, Grid, Heading, page
from lmerpy.report.residual_covariance import residual_line, residual_tables

_MOST_ROWS = 200
_ROWS_AT_EACH_END = 10
_LEGEND = text.LEGEND.removeprefix("---\n")

Cells = Mapping[str, Sequence[str]]


def shown_as_html(*kinds: type) -> Callable[[Callable[[Any], list[Block]]], Callable[[Any], list[Block]]]:
    """Use the decorated function's blocks as the HTML of these classes, which derive from `ShownAsHtml`."""

    def register(blocks: Callable[[Any], list[Block]]) -> Callable[[Any], list[Block]]:
        for kind in kinds:
            views.html.register(kind, lambda result: page(blocks(result)))
        return blocks

    return register


def _table(frame: pd.DataFrame, cells_of: Callable[[Any], Cells], labelled: bool = True, left: int = 0) -> list[Block]:
    """A frame whose first `left` columns are labels. Of a long one, only the ends are formatted and shown."""
    is_long = len(frame) > _MOST_ROWS
    part = frame.iloc[np.r_[:_ROWS_AT_EACH_END, -_ROWS_AT_EACH_END:0]] if is_long else frame
    columns = list(cells_of(part).items())
    if labelled:
        columns.insert(0, ("", [label(name) for name in part.index]))
    rows = [list(row) for row in zip(*(cells for _, cells in columns), strict=True)]
    if is_long:
        rows.insert(_ROWS_AT_EACH_END, ["..."] * len(columns))
    label_columns = left + 1 if labelled else left
    sides = ["left" if place < label_columns or not name else "right" for place, (name, _) in enumerate(columns)]
    return [
        Grid([name for name, _ in columns], rows, sides),
        f"{len(frame):,} rows; see .to_frame()." if is_long else "",
    ]


def _numbers(frame: pd.DataFrame, digits: int = 5) -> list[Block]:
    frame = frame.rename(columns=str)
    # The cells are held by name, so a repeated name gets spaces after it.
    names = [f"{name}{' ' * list(frame.columns[:place]).count(name)}" for place, name in enumerate(frame.columns)]
    return _table(frame.set_axis(names, axis=1), lambda part: {k: text.numbers(v, digits, "") for k, v in part.items()})


def _starred(frame: pd.DataFrame, digits: int, together: Sequence[str] = ()) -> list[Block]:
    has_stars = any(text.starred_cells(frame.filter(regex=r"^(Pr\(|p\.value)"), digits)[""])
    return [*_table(frame, lambda part: text.starred_cells(part, digits, together)), _LEGEND if has_stars else ""]


def _rounded(frame: pd.DataFrame, digits: int) -> list[Block]:
    return _table(frame, lambda part: posterior.rounded_cells(part, digits))


def _titled(lines: str) -> list[Block]:
    first, _, rest = lines.partition("\n")
    return [Heading(first), rest]


def _fields(fields: Mapping[str, object]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in fields.items() if value)


def _row(values: Mapping[str, str]) -> Grid:
    return Grid(list(values), [list(values.values())], ["right"] * len(values))


@shown_as_html(text.Printed)
def _printed(table: text.Printed) -> list[Block]:
    return [table.heading, *_starred(table.to_frame(), 5), *table.notes]


@shown_as_html(GroupedTable)
def _grouped(table: GroupedTable) -> list[Block]:
    cells = pd.DataFrame({name: table.printed_cells(name, place) for place, name in enumerate(table.columns)})
    cells = cells[[*table.by, *(name for name in cells if name not in table.by)]]
    return [*_table(cells, lambda part: part.to_dict("list"), False, table.keys_shown), "\n".join(table.notes)]


@shown_as_html(MarginalMeans, Thresholds)
def _estimates(result: MarginalMeans | Thresholds) -> list[Block]:
    return _grouped(result.grouped_table)


@shown_as_html(MeansAndContrasts)
def _means_and_contrasts(both: MeansAndContrasts) -> list[Block]:
    return [Heading("emmeans"), *_estimates(both.emmeans), Heading("contrasts"), *_grouped(both.contrasts)]


@shown_as_html(ByName)
def _by_name(frames: ByName) -> list[Block]:
    return [block for name, frame in frames.items() for block in (Heading(name), *_numbers(frame))]


@shown_as_html(VarianceComponents)
def _variances(components: VarianceComponents) -> list[Block]:
    rows: list[tuple[str, str, float, list[str]]] = []
    for group in components:
        sds = components.sd(group)
        lower = np.tril(components.corr(group), -1)
        for i, (name, sd) in enumerate(sds.items()):
            shown = [f"{r:z.2f}".replace("nan", "NaN") for r in lower[i, :i]] if np.nan_to_num(lower).any() else []
            rows.append(("" if i else group, name, sd, shown))
    if components.sigma is not None:
        rows.append(("Residual", "", components.sigma, []))
    width = max((len(correlations) for *_, correlations in rows), default=0)
    deviations = np.array([sd for _, _, sd, _ in rows])
    figures = zip(text.numbers(deviations**2, 4), text.numbers(deviations, 4), strict=True)
    cells = []
    for (group, name, _, correlations), pair in zip(rows, figures, strict=True):
        padding = [""] * (width - len(correlations))
        cells.append([group, name, *pair, *correlations, *padding])
    headings = ["Groups", "Name", "Variance", "Std.Dev."]
    if width:
        headings += ["Corr"] + [""] * (width - 1)
    return [Grid(headings, cells, ["left", "left"] + ["right"] * (2 + width))]


def _random_effects(fit: Any) -> list[Block]:
    if not fit.design.terms:
        return []
    return [Heading("Random effects"), *_variances(VarCorr(fit, component="all")), summary.counts(fit)]


def _residuals(fit: LikelihoodFit, with_dispersion: bool = False) -> list[Block]:
    blocks: list[Block] = []
    for heading, table in residual_tables(fit, with_dispersion).items():
        blocks += [Heading(heading), *_numbers(table, 4)]
    return [*blocks, *residual_line(fit).splitlines()]


def _criteria(fit: LikelihoodFit) -> list[Block]:
    if fit.fitter == "lm":
        return []
    return [summary.reml_line(fit, 1) if fit.reml else _row(summary.criteria(fit, 1))]


@shown_as_html(LikelihoodFit)
def _fit(fit: LikelihoodFit) -> list[Block]:
    fixed = [
        *_residuals(fit, with_dispersion=True),
        summary.scalars_line(fit),
        Heading("Fixed effects"),
        *_numbers(pd.DataFrame({"Estimate": fit.reported_beta}, fit.reported_names), 4),
    ]
    return [*_titled(summary.heading(fit)), *_criteria(fit), *_random_effects(fit), *fixed, *summary.notes(fit)]


@shown_as_html(summary.Summary)
def _summary(result: summary.Summary) -> list[Block]:
    fit = result.fit
    title, quartiles = result.quartiles
    blocks = [*_titled(summary.heading(fit, result.ddf)), *_criteria(fit), Heading(title), _row(quartiles)]
    blocks += [*_random_effects(fit), *_residuals(fit), summary.scalars_line(fit)]
    for heading, table in result.tables.items():
        blocks += [Heading(heading), *_starred(table, 4, result.aligned)]
    if fit.fitter == "lm":
        blocks.append(summary.explained_lines(fit))
    elif result.correlation and len(result.coefficients) > 1:
        names = fit.reported_names
        lower = pd.DataFrame(result.correlations, names, names).where(np.tri(len(names), k=-1) > 0)
        cells = lower.iloc[1:, :-1].map(lambda r: "" if np.isnan(r) else f"{r:.3f}")
        blocks += [Heading("Correlation of fixed effects"), *_table(cells, lambda part: part.to_dict("list"))]
    return [*blocks, *result.notes]


@shown_as_html(LmList)
def _list(fit: LmList) -> list[Block]:
    return [Heading(f"lmList({fit.formula})"), *_numbers(coef(fit)), pooled_line(fit)]


@shown_as_html(LmListSummary)
def _list_summary(result: LmListSummary) -> list[Block]:
    blocks: list[Block] = [Heading(f"lmList({result.fit.formula})")]
    for term, table in result.coefficients.groupby(level=1, sort=False):
        blocks += [Heading(term), *_starred(table.droplevel(1), 5)]
    return [*blocks, pooled_line(result.fit) if result.pool else ""]


@shown_as_html(BayesFit)
def _posterior(fit: BayesFit) -> list[Block]:
    medians = posterior.medians(fit.parameters["alpha"] | fit.parameters["beta"] | fit.parameters["aux"])
    heading = [Heading(fit.fitter), _fields(posterior.model_fields(fit) | {"observations": fit.design.n})]
    shown = _rounded(medians, posterior.enough_digits(medians["MAD_SD"]))
    return [*heading, *shown, *_random_effects(fit), *posterior.notes(fit)]


@shown_as_html(posterior.PosteriorSummary)
def _posterior_summary(result: posterior.PosteriorSummary) -> list[Block]:
    table = _rounded(result.to_frame(), result.digits)
    legend = posterior.LEGEND.replace("\n", " ")
    return [
        Heading("Model Info"),
        _fields(posterior.info_fields(result.fit)),
        *table,
        legend,
        *posterior.notes(result.fit),
    ]


@shown_as_html(MetropolisDraws)
def _walk(walk: MetropolisDraws) -> list[Block]:
    return _posterior_summary(posterior.summary_of_draws(walk))


@shown_as_html(posterior.Precis)
def _precis(table: posterior.Precis) -> list[Block]:
    return [*_rounded(table.to_frame(), table.digits), *table.notes]


@shown_as_html(Criterion)
def _criterion(result: Criterion) -> list[Block]:
    blocks: list[Block] = [result.heading, *_rounded(result.to_frame(), 1)]
    if result.kind == "loo" and result.doubts:
        blocks += [Heading("Pareto k diagnostic values"), *_numbers(count_pareto_k(result))]
    return [*blocks, *result.notes]
