"""Tables of tests, means, contrasts and effect sizes, laid out for a paper. Columns are known by R's names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.design.column_labels import Column, Labeller
from lmerpy.design.values import label
from lmerpy.errors import ArgumentError, as_list, suggestion
from lmerpy.inference.coefficient_summary import CoefficientTable
from lmerpy.inference.effect_sizes import EffectSizes
from lmerpy.inference.grouped_table import GroupedTable, stated_level
from lmerpy.inference.johnson_neyman import JohnsonNeyman
from lmerpy.report.markup import Grid, Styled
from lmerpy.report.paper_notes import paper_notes
from lmerpy.report.table_numbers import Numbers
from lmerpy.report.table_rows import STATISTICS
from lmerpy.text import Printed

_DASH = "\N{EM DASH}"
_ENDS = {
    "lower.CL": "upper.CL", "asymp.LCL": "asymp.UCL", "lower.HPD": "upper.HPD", "lower": "upper",
    "conf.low": "conf.high", "CI_low": "CI_high", "VIF_CI_low": "VIF_CI_high", "CI.Lower": "CI.Upper",
}  # fmt: skip
# For each kind of number, the columns that hold it, with their headings. Braces mark italics.
_KINDS = {
    "estimate": {
        "estimate": "Estimate", "Estimate": "Estimate", "emmean": "{M}", "response": "{M}", "prob": "Probability",
        "rate": "Rate", "ratio": "Ratio", "odds.ratio": "{OR}", "effect.size": "{d}", "Std_Coefficient": "β",
        "Cohens_f_partial": "Cohen's {f}", "Cohens_f": "Cohen's {f}", "Cohens_f2_partial": "Cohen's {f}²",
        "Cohens_f2": "Cohen's {f}²", "VIF": "VIF",
    },
    "share": {
        "Eta2_partial": "Partial η²", "Omega2_partial": "Partial ω²", "Epsilon2_partial": "Partial ε²", "Eta2": "η²",
        "Omega2": "ω²", "Epsilon2": "ε²", "fmi": "FMI", "power": "Power", "Tolerance": "Tolerance",
        "Post.Prob": "Probability",
    },
    "std.error": {"SE": "{SE}", "Std. Error": "{SE}", "std.error": "{SE}", "Est.Error": "{SD}"},
    "statistic": {
        "t.ratio": "{t}", "t value": "{t}", "z.ratio": "{z}", "z value": "{z}", "F value": "{F}", "F": "{F}",
        "F.ratio": "{F}", "Chisq": "χ²", "LRT": "χ²", "stat": "Statistic", "statistic": "Statistic",
    },
    "df": {
        "df": "{df}", "Df": "{df}", "NumDF": "{df}₁", "ndf": "{df}₁", "df1": "{df}₁", "DenDF": "{df}₂", "ddf": "{df}₂",
        "df2": "{df}₂", "Res.Df": "Residual {df}",
    },
    "criterion": {"AIC": "AIC", "BIC": "BIC", "logLik": "Log-likelihood", "deviance": "Deviance"},
    "count": {"npar": "Parameters", "Eliminated": "Step", "nobs": "Observations"},
    "amount": {
        "Sum Sq": "{SS}", "Sum of Sq": "{SS}", "Mean Sq": "{MS}", "Evid.Ratio": "Evidence ratio",
        "null": "Null value",
    },
}  # fmt: skip
_KNOWN = {name: (kind, heading) for kind, headings in _KINDS.items() for name, heading in headings.items()}
_SELDOM_SHOWN = {"CI", "F.scaling", "riv", "lambda", "SE_factor"}
_KEY_HEADINGS = {"contrast": "Contrast", "term": "Term", "model term": "Term"}
_CONTRAST_KEY = re.compile(r"contrast[.\d]*|hypothesis|.*_((rev)?pairwise|consec|trt\.vs\.ctrl|eff)")
_BETWEEN_LEVELS = re.compile(r"( [-/] | effect$)")


class Shown(NamedTuple):
    """A column of the finished table."""

    name: str  # in the result
    kind: str
    heading: str
    cells: list[str]


@dataclass(frozen=True)
class Result:
    frame: pd.DataFrame
    keys: list[str]  # the columns that name the rows; none if the index does
    heading: str
    notes: Sequence[str]
    multiplied: Mapping[str, Column]  # by those rows that are coefficients

    @classmethod
    def of(cls, result: Any) -> "Result":
        if isinstance(result, NamedDraws):
            raise ArgumentError("These are draws with no model. Give model_table() their tidy(draws, conf_int=True).")
        if isinstance(result, JohnsonNeyman):
            raise ArgumentError(
                "Johnson-Neyman intervals are reported by their .bounds and .plot(). For a table of simple slopes, "
                "give the result of emtrends()."
            )
        table = getattr(result, "grouped_table", result)
        if isinstance(table, tuple) or not (isinstance(table, pd.DataFrame) or hasattr(table, "to_frame")):
            raise ArgumentError(
                f"A table takes fits, or a result such as that of anova() or pairs(), not {type(table).__name__}."
                " Of a result with several parts, give it one, such as .contrasts or .model."
            )
        frame = pd.DataFrame(table if isinstance(table, pd.DataFrame) else table.to_frame())
        frame = frame.set_axis([_column_name(name) for name in frame.columns], axis=1)
        frame = frame.drop(columns="Star", errors="ignore")  # that of hypothesis() repeats its probability
        if frame.empty:
            raise ArgumentError("This result has no rows to show, as when a model has no terms to test.")
        if not frame.columns.is_unique:
            raise ArgumentError("Two columns of this table have the same name. Rename one.")
        keys = list(frame.columns[: table.keys_shown]) if isinstance(table, GroupedTable) else []
        keys += [name for name in frame if frame[name].dtype.kind not in "fiu"]
        by = table.by if isinstance(table, GroupedTable) else ()
        printed = table if isinstance(table, Printed) else Printed()
        multiplied = table.multiplied if isinstance(table, CoefficientTable) else None
        return cls(frame, list(dict.fromkeys([*by, *keys])), printed.heading, printed.notes, multiplied or {})

    @property
    def is_indexed(self) -> bool:
        return not isinstance(self.frame.index, pd.RangeIndex) and not (
            self.keys and self.frame.index.dtype.kind == "i"
        )

    @property
    def level(self) -> float | None:
        """Of the intervals."""
        stated = stated_level(self.notes)
        if stated:
            return stated
        return float(self.frame["CI"].iloc[0]) if "CI" in self.frame else None

    def kind_and_heading(self, name: str) -> tuple[str, str]:
        if name.startswith("Pr(") or name == "p.value":
            return "p.value", Styled.of("{p}")
        if name.endswith(".trend"):
            return "estimate", f"Slope of {name.removesuffix('.trend')}"
        if name == "statistic" and "std.error" in self.frame:
            has_df = "df" in self.frame and np.isfinite(self.frame["df"]).any()
            return "statistic", Styled.of("{t}" if has_df else "{z}")
        if name == "npar" and "LRT" in self.frame and "Df" not in self.frame:  # that of drop1 counts those dropped
            return "df", Styled.of("{df}")
        if name in _KNOWN:
            return _KNOWN[name][0], Styled.of(_KNOWN[name][1])
        return "count" if self.frame[name].dtype.kind in "iu" else "amount", name

    def _row_label(self, text: str, labeller: Labeller) -> str:
        return labeller.column(text, self.multiplied[text]) if text in self.multiplied else labeller.term(text)

    def label_columns(self, labeller: Labeller) -> Iterator[Shown]:
        if self.is_indexed:
            index = self.frame.index
            for place in range(index.nlevels):
                texts = ["Full model" if name == "<none>" else label(name) for name in index.get_level_values(place)]
                yield Shown("term", "label", "", [self._row_label(text, labeller) for text in texts])
        for key in self.keys:
            heading = _KEY_HEADINGS.get(key, key.removesuffix(".1"))
            relabelled = labeller.term if heading == "Term" else labeller.name
            cells = [_level_text(value) for value in self.frame[key]]
            if _CONTRAST_KEY.fullmatch(key):
                cells = [_contrast_label(cell, labeller) for cell in cells]
            else:
                cells = list(map(relabelled, cells))
            yield Shown(key, "label", labeller.name(key, heading), cells)

    def number_columns(self, numbers: Numbers) -> list[Shown]:
        """An interval's ends are one column. The usual statistics stand together, in their usual order."""
        frame = self.frame.drop(columns=self.keys).astype(np.float64)
        usual_null = 1 if {"ratio", "odds.ratio"} & set(frame) else 0
        if "null" in frame and (frame["null"] == usual_null).all():
            frame = frame.drop(columns="null")  # it goes without saying
        kinds = {name: self.kind_and_heading(name) for name in frame}
        errors = next((frame[name] for name in frame if kinds[name][0] == "std.error"), np.ones(len(frame)))
        p_values = next((frame[name] for name in frame if kinds[name][0] == "p.value"), np.ones(len(frame)))
        starred = next((name for name in frame if kinds[name][0] in ("estimate", "statistic")), None)
        decimals = [numbers.decimals(error) for error in errors]
        ends = {lower: upper for lower, upper in _ENDS.items() if lower in frame and upper in frame}
        shown = []
        is_share = False
        for name in frame.columns.difference(list(ends.values()), sort=False):
            kind, heading = kinds[name]
            if name in ends:
                limits = zip(frame[name], frame[ends[name]], decimals, strict=True)
                cells = [numbers.interval(lower, upper, places, is_share) for lower, upper, places in limits]
                level = "" if self.level is None else f"{100 * self.level:g}% "
                shown.append(Shown("conf.int", "conf.int", f"{level}{'HPD' if 'HPD' in name else 'CI'}", cells))
                continue
            if kind in ("share", "estimate"):  # an interval belongs to the last of these before it
                is_share = kind == "share"
            cells = [_cell(value, kind, places, numbers) for value, places in zip(frame[name], decimals, strict=True)]
            if name == starred:
                cells = [cell + numbers.marks(p) for cell, p in zip(cells, p_values, strict=True)]
            shown.append(Shown(name, kind, heading, cells))
        usual = [place for place, column in enumerate(shown) if column.kind in STATISTICS]
        end = max(usual, default=-1) + 1
        before = [column for column in shown[:end] if column.kind not in STATISTICS]
        in_order = sorted((shown[place] for place in usual), key=lambda column: STATISTICS.index(column.kind))
        return [*before, *in_order, *shown[end:]]


def _column_name(name: object) -> str:
    """A frame of the user's may be headed by numbers, or by several rows."""
    parts = name if isinstance(name, tuple) else (name,)
    return " ".join(label(part) for part in parts if part != "")


def _contrast_label(text: str, labeller: Labeller) -> str:
    """With other words for the whole, or for the levels that it compares."""
    parts = _BETWEEN_LEVELS.split(text)
    parts[::2] = [labeller.name(level) if level else "" for level in parts[::2]]
    return labeller.name(text, "".join(parts))


def _level_text(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.6g}" if isinstance(value, float) else label(value)


def _cell(value: float, kind: str, decimals: int, numbers: Numbers) -> str:
    match kind:
        case "p.value":
            return numbers.p(value)
        case "df":
            return numbers.df(value)
        case "count":
            return numbers.decimal(value, 0)
        case "criterion":
            return numbers.decimal(value, 1)
        case "statistic":
            return numbers.decimal(value, 2)
        case "estimate":
            return numbers.decimal(value, decimals) or _DASH
        case "std.error":
            return numbers.decimal(value, decimals)
    return numbers.decimal(value, numbers.decimals(), bounded=kind == "share")


def _chosen_columns(shown: list[Shown], columns: Any, is_apa: bool) -> list[Shown]:
    if columns is None:
        left_out = _SELDOM_SHOWN | ({"Sum Sq", "Mean Sq"} if is_apa else set())
        return [column for column in shown if column.name not in left_out and any(column.cells)]
    chosen = []
    for name in as_list(columns):
        found = [column for column in shown if str(name) in (column.name, column.kind, column.kind.replace(".", "_"))]
        if not found:
            known = [column.kind if column.kind in STATISTICS else column.name for column in shown]
            raise ArgumentError(f"columns names {name!r}, which this table does not have. {suggestion(name, known)}")
        chosen += found
    return chosen


def _chosen_rows(result: Result, terms: Any) -> list[int]:
    if terms is None:
        return list(range(len(result.frame)))
    names = list(
        map(label, result.frame.index if result.is_indexed or not result.keys else result.frame[result.keys[-1]])
    )
    for name in as_list(terms):
        if str(name) not in names:
            raise ArgumentError(f"terms names {name!r}, which is no row of the table. {suggestion(name, names)}")
    return [place for wanted in as_list(terms) for place, name in enumerate(names) if name == str(wanted)]


def _check_same_tests(given: Sequence[Any], results: Sequence[Result]) -> None:
    columns = ["F value", "DenDF"]
    tests = [result.frame[columns].to_numpy(np.float64) for result in results if set(columns) <= set(result.frame)]
    for sizes in (result for result in given if isinstance(result, EffectSizes)):
        if tests and not any(np.allclose(sizes.tests, own, equal_nan=True) for own in tests):
            raise ArgumentError(
                "These effect sizes come from other F tests than those beside them. Compute them from that table: "
                "tests = anova(fit, ...), and then eta_squared(tests)."
            )


def results_laid_out(
    given: Sequence[Any], columns: Any, terms: Any, numbers: Numbers, labeller: Labeller
) -> tuple[pd.DataFrame, Grid, list[str]]:
    """The cells, their layout and the notes. Several results, such as tests and effect sizes, share their rows."""
    results = [Result.of(result) for result in given]
    names = list(results[0].label_columns(labeller))
    for other in results[1:]:
        if len(other.frame) != len(results[0].frame) or list(other.label_columns(labeller)) != names:
            raise ArgumentError(
                "Results share a table only if they have the same rows, as anova(fit) and eta_squared(fit) do."
            )
    _check_same_tests(given, results)
    shown = _chosen_columns([own for result in results for own in result.number_columns(numbers)], columns, numbers.apa)
    shown = [column._replace(heading=labeller.name(column.name, column.heading)) for column in shown]
    body = [[column.cells[row] for column in names + shown] for row in _chosen_rows(results[0], terms)]
    frame = pd.DataFrame(body, columns=[column.name for column in names + shown])
    alignments = ["left"] * len(names) + ["right"] * len(shown)
    grid = Grid([column.heading for column in names + shown], body, alignments)
    notes = dict.fromkeys(note for result in results for note in paper_notes(result.heading, result.notes))
    return frame, grid, [*notes, *numbers.legend_of_marks]
