"""Fits side by side, with each one's statistics beside or below its estimates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from lmerpy.bayes.fit import BayesFit
from lmerpy.design.column_labels import Labeller
from lmerpy.design.predictor_choice import SEPARATE
from lmerpy.errors import ArgumentError, as_list, suggestion
from lmerpy.inference.robust import chosen_tests
from lmerpy.inference.standardised import standardize_parameters
from lmerpy.models.criterion_error import table_notes
from lmerpy.report.markup import Grid, Spanner, Styled
from lmerpy.report.paper_notes import short_notes
from lmerpy.report.table_measures import CRITERIA, LIKELIHOODS, measure_rows
from lmerpy.report.table_numbers import Numbers
from lmerpy.report.table_rows import FitRows, Row

STANDARDISED = "std.estimate"
_BELOW = {"std.error": "Standard errors", "statistic": "Test statistics", "df": "Df", "p.value": "P-values"}
_COEFFICIENTS = ("fixed", "thresholds", *SEPARATE)
_PARTS = {
    "fixed": "Fixed effects",
    "thresholds": "Thresholds",
    **SEPARATE,
    "random": "Random effects",
    "residual": "Residual structure",
    "auxiliary": "Further parameters",
    "fit": "Model",
}


class TableLine(NamedTuple):
    """A row of the table. For each fit, its cells by statistic."""

    part: str
    label: str
    cells: Sequence[Mapping[str, str]]


@dataclass(frozen=True)
class FitsTable:
    fits: Mapping[str, Any]  # by name
    numbers: Numbers
    labeller: Labeller
    beside: Sequence[str]  # the statistics that have a column; empty if there is one column for each fit
    below: Sequence[str]  # otherwise, those that have a row
    terms: Any
    component: str
    measures: Sequence[Any]
    are_measures_required: bool
    exponentiated: Sequence[str]  # the fits' names
    options: Mapping[str, Any]  # for `tidy`

    def _options_for(self, name: str) -> dict[str, Any]:
        options = {**self.options, "exponentiate": name in self.exponentiated}
        is_beside_others = not all(isinstance(fit, BayesFit) for fit in self.fits.values())
        if isinstance(self.fits[name], BayesFit) and is_beside_others:  # these are meant for the others
            return {key: value for key, value in options.items() if key not in ("ddf", "nsim", "seed", "n_jobs")}
        return options

    def _standardised(self, fit: Any) -> dict[str, str]:
        if STANDARDISED not in self.beside:
            return {}
        betas = standardize_parameters(fit, component="all")["Std_Coefficient"]
        return {str(name): self.numbers.decimal(beta, self.numbers.decimals()) for name, beta in betas.items()}

    def lines(self) -> list[TableLine]:
        """A parameter is labelled as in the first fit that has it."""
        first: dict[object, Row] = {}
        cells: dict[object, list[Mapping[str, str]]] = {}
        for place, (name, fit) in enumerate(self.fits.items()):
            betas = self._standardised(fit)
            for row in FitRows(fit, self.numbers, self.labeller, self.component).rows(self._options_for(name)):
                if row.part in _COEFFICIENTS and row.name in betas:
                    row.cells[STANDARDISED] = betas[row.name]
                first.setdefault(row.meaning, row)
                cells.setdefault(row.meaning, [{}] * len(self.fits))[place] = row.cells
        lines = [TableLine(row.part, row.label, cells[row.meaning]) for row in self._ordered(list(first.values()))]
        fits = list(self.fits.values())
        for label, values in measure_rows(self.measures, fits, self.numbers, self.labeller, self.are_measures_required):
            lines.append(TableLine("fit", label, [{"estimate": value} for value in values]))
        return lines

    def _ordered(self, rows: list[Row]) -> list[Row]:
        """By part and first appearance, with the residual after all groups."""
        if self.terms is not None:
            coefficients = {row.name: row for row in rows if row.part in _COEFFICIENTS}
            for name in as_list(self.terms):
                if name not in coefficients:
                    advice = suggestion(name, coefficients)
                    raise ArgumentError(f"terms names {name!r}, which is no coefficient. {advice}")
            others = [row for row in rows if row.part not in _COEFFICIENTS]
            rows = [*(coefficients[name] for name in dict.fromkeys(as_list(self.terms))), *others]
        return sorted(rows, key=lambda row: (list(_PARTS).index(row.part), row.is_residual))

    def laid_out(self) -> tuple[pd.DataFrame, Grid]:
        lines = self.lines()
        if not lines:
            raise ArgumentError("The table would have no rows. Name some terms or measures of fit.")
        return self._side_by_side(lines) if self.beside else self._stacked(lines)

    def _stacked(self, lines: Sequence[TableLine]) -> tuple[pd.DataFrame, Grid]:
        keys = []
        body = []
        for line in lines:
            keys.append((line.part, line.label, "estimate"))
            body.append([line.label, *(own.get("estimate", "") for own in line.cells)])
            for statistic in self.below:
                cells = [own.get(statistic, "") for own in line.cells]
                if any(cells):
                    keys.append((line.part, line.label, statistic))
                    body.append(["", *(f"({cell})" if cell and statistic != "conf.int" else cell for cell in cells)])
        index = pd.MultiIndex.from_tuples(keys, names=["part", "term", "statistic"])
        frame = pd.DataFrame([row[1:] for row in body], index, list(self.fits))
        rows, breaks = self._in_parts(body, [part for part, _, _ in keys])
        return frame, Grid(["", *self.fits], rows, ["left", *["center"] * len(self.fits)], breaks)

    def _side_by_side(self, lines: Sequence[TableLine]) -> tuple[pd.DataFrame, Grid]:
        columns = {}
        headings: list[str] = [""]
        spanners = []
        for place, name in enumerate(self.fits):
            start = len(headings)
            own = [self._cells_beside(line, place) for line in lines]
            for statistic in self.beside:
                cells = [by_statistic.get(statistic, "") for by_statistic in own]
                if any(cells):
                    columns[name, statistic] = cells
                    headings.append(self._heading(name, statistic))
            if len(self.fits) > 1 and len(headings) > start:
                spanners.append(Spanner(name, start, len(headings)))
        index = pd.MultiIndex.from_tuples([line[:2] for line in lines], names=["part", "term"])
        frame = pd.DataFrame(columns, index).rename_axis(columns=["model", "statistic"])
        body = [[line.label, *cells] for line, cells in zip(lines, frame.to_numpy().tolist(), strict=True)]
        rows, breaks = self._in_parts(body, [line.part for line in lines])
        grid = Grid(headings, rows, ["left", *["right"] * len(columns)], breaks, spanners)
        return frame if len(self.fits) > 1 else frame.droplevel("model", axis=1), grid

    def _cells_beside(self, line: TableLine, place: int) -> Mapping[str, str]:
        """A measure of fit stands in its fit's first column."""
        return {self.beside[0]: line.cells[place]["estimate"]} if line.part == "fit" else line.cells[place]

    def _in_parts(self, body: Sequence[list[str]], parts: Sequence[str]) -> tuple[list[list[str]], list[int]]:
        """The rows with any headings of their parts, and the places at which a part begins."""
        is_mixed = any(fit.design.terms for fit in self.fits.values())
        unheaded = {"fixed", "random", "auxiliary", "fit"}
        if self.numbers.apa and is_mixed:
            unheaded = {"fit"}
        rows: list[list[str]] = []
        breaks = []
        for place, (row, part) in enumerate(zip(body, parts, strict=True)):
            if place == 0 or part != parts[place - 1]:
                breaks.append(len(rows))
                if part not in unheaded:
                    rows.append([Styled(["", _PARTS[part]]), *[""] * (len(row) - 1)])
            rows.append(row)
        return rows, breaks[1:]

    def _tests(self, fit: Any) -> Any:
        options = self.options
        return chosen_tests(fit, options.get("ddf"), options.get("vcov"), options.get("cluster"), is_default=True)

    def _heading(self, name: str, statistic: str) -> str:
        fit = self.fits[name]
        is_sampled = isinstance(fit, BayesFit)
        if statistic == STANDARDISED:
            return "β"
        if statistic == "conf.int":
            return f"{self._level} {'CrI' if is_sampled else 'CI'}"
        if statistic == "estimate" and name in self.exponentiated:
            family = fit.family
            return Styled.of("{OR}" if family.discrete and family.link.name == "logit" else "exp({b})")
        if statistic == "statistic":
            return Styled.of("{z}" if self._tests(fit).is_chi_square and not fit.has_approximate_df else "{t}")
        symbols = {"estimate": "{b}", "std.error": "{SE}", "df": "{df}", "p.value": "{p}"}
        return Styled.of(symbols[statistic])

    @property
    def _level(self) -> str:
        return f"{100 * self.options['conf_level']:g}%"

    def notes(self) -> Iterator[str]:
        legend = list(self._legend())
        if legend:
            yield Styled.joined(legend)
        restricted = [name for name, fit in self.fits.items() if getattr(fit, "reml", False)]
        if restricted and any(measure in LIKELIHOODS for measure in self.measures):
            has_rivals = len(self.fits) > 1
            caution = ", so likelihoods compare only with the same fixed effects by REML" if has_rivals else ""
            yield self._about(restricted, f"by REML{caution}.")
        sampled = [name for name, fit in self.fits.items() if isinstance(fit, BayesFit)]
        if sampled:
            yield self._about(sampled, "posterior medians, with scaled MADs as errors and posterior intervals.")
        fits_by_note: dict[str, list[str]] = {}
        shows_criterion = any(measure in CRITERIA for measure in self.measures)
        for name, fit in self.fits.items():
            for note in short_notes(fit) + (table_notes(fit) if shows_criterion else []):
                fits_by_note.setdefault(note, []).append(name)
        yield from (self._about(names, note) for note, names in fits_by_note.items())

    def _about(self, names: Sequence[str], note: str) -> str:
        if self.beside and len(self.fits) == 1:  # whose name is not shown
            return note[0].upper() + note[1:]
        return f"{', '.join(names)}: {note}"

    def _legend(self) -> Iterator[str]:
        method = self.options.get("conf_method")
        by_method = f"{method} " if method else ""
        in_parentheses = [_BELOW[statistic] for statistic in self.below if statistic in _BELOW]
        if in_parentheses:
            yield f"{', then '.join(in_parentheses).capitalize()} in parentheses."
        if "conf.int" in self.below:
            yield f"{self._level} {by_method}intervals in brackets."
        fitted = [fit for fit in self.fits.values() if not isinstance(fit, BayesFit)]
        if "conf.int" in self.beside and fitted:
            yield f"CI = {by_method}confidence interval."
        if "conf.int" in self.beside and len(fitted) < len(self.fits):
            yield "CrI = credible interval."
        if STANDARDISED in self.beside:
            yield "β = coefficient of the model in standardised variables."
        if self.options.get("vcov") is not None:
            yield from dict.fromkeys(f"{note}." for fit in fitted for note in self._tests(fit).notes)
        elif {"df", "p.value"} & set(self.beside):
            methods = {self._tests(fit).name for fit in fitted} - {"asymptotic"}
            yield from (f"Degrees of freedom by {method}'s method." for method in sorted(methods))
        if self.exponentiated:
            whose = f" of {', '.join(self.exponentiated)}" if len(self.exponentiated) < len(self.fits) else ""
            yield f"Coefficients{whose} are exponentiated."
        yield from self.numbers.legend_of_marks
