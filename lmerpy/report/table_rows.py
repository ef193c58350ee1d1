"""One fit in a table of models: a row of formatted statistics for each of its parameters."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from lmerpy.bayes.fit import BayesFit
from lmerpy.design.column_labels import Column, Labeller, columns_by_name
from lmerpy.design.predictor_choice import SEPARATE, chosen_predictors
from lmerpy.errors import ArgumentError, as_list
from lmerpy.models.accessors import df_residual
from lmerpy.report.markup import Styled
from lmerpy.report.table_numbers import Numbers
from lmerpy.report.tidy import ENDS, tidy

STATISTICS = ("estimate", "std.error", "conf.int", "statistic", "df", "p.value")
_PLAIN_KINDS = {"sd": "SD", "var": "Var", "cor": "Cor", "cov": "Cov"}
_KINDS = {"sd": Styled.of("{SD}"), "var": "Variance", "cor": "Correlation", "cov": "Covariance"}


class Row(NamedTuple):
    part: str  # "fixed", "thresholds", a separate component such as "zi", "random", "residual" or "auxiliary"
    meaning: object  # the same for one parameter in any fit
    name: str  # by which `terms` chooses it
    label: str
    cells: dict[str, str]  # by statistic
    is_residual: bool = False


def _usual_effects(fit: Any) -> list[str]:
    """As in R, the tables of `lm` and `glm` leave out sigma. With random effects, it stands among those."""
    if getattr(fit, "takes_t_tests", False):
        return ["fixed"]
    has_further = isinstance(fit, BayesFit) or any(name != "sigma" or not fit.design.terms for name in fit.scalars)
    return ["fixed", "ran_pars", "auxiliary"] if has_further else ["fixed", "ran_pars"]


def _records(fit: Any, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those of `tidy`, each with its `effect`."""
    effects = [str(effect).casefold() for effect in as_list(options.get("effects"))] or _usual_effects(fit)
    if {"ran_vals", "ran_coefs"} & set(effects):
        raise ArgumentError("model_table() shows no single groups. Use tidy(fit, effects='ran_vals').")
    records: list[Any] = tidy(fit, **{**options, "effects": effects}).to_dict("records")
    coefficients = 0
    if records and "effect" not in records[0] and "fixed" in effects:  # as for a fit with no random effects
        coefficients = sum(parameter.kind == "coefficient" for parameter in fit.parameters)
    return [{"effect": "fixed" if place < coefficients else "auxiliary"} | row for place, row in enumerate(records)]


def _cells(record: Mapping[str, Any], numbers: Numbers, is_correlation: bool) -> dict[str, str]:
    estimate = record["estimate"]
    error = record.get("std.error", np.nan)
    p = record.get("p.value", np.nan)
    decimals = numbers.decimals() if is_correlation else numbers.decimals(error if error > 0 else abs(estimate))
    lower, upper = (record.get(end, np.nan) for end in ENDS)
    return {
        "estimate": (numbers.decimal(estimate, decimals, is_correlation) or "NA") + numbers.marks(p),
        "std.error": numbers.decimal(error, decimals),
        "conf.int": numbers.interval(lower, upper, decimals, is_correlation),
        "statistic": numbers.decimal(record.get("statistic", np.nan), 2),
        "df": numbers.df(record.get("df", np.nan)),
        "p.value": numbers.p(p),
    }


class FitRows:
    """Makes the rows of one fit."""

    def __init__(self, fit: Any, numbers: Numbers, labeller: Labeller, component: str) -> None:
        self.fit = fit
        self.numbers = numbers
        self.labeller = labeller
        self.columns = columns_by_name(fit.design)
        self.predictors = [fit.design.predictors[place].name for place in chosen_predictors(fit.design, component)]
        if fit.design.formula.curve and component in ("cond", "all"):
            self.predictors.append("")  # for sigma
        if fit.design.residuals is not None and component == "all":
            self.predictors.append("disp")
        self.terms = {term.name: term for term in fit.design.terms}

    def rows(self, options: Mapping[str, Any]) -> Iterator[Row]:
        """`options` are those of `tidy`."""
        seen = set()
        for record in _records(self.fit, options):
            if record["effect"] == "fixed" and getattr(self.fit, "takes_t_tests", False):
                record.setdefault("df", df_residual(self.fit))
            row, effects = self._row(record)
            if row.meaning in seen:  # two terms on one grouping have the same effect
                label = Styled.joined([row.label, f"in {self.terms[record['group']].text}"])
                row = row._replace(meaning=(row.meaning, record["group"]), label=label)
            seen.add(row.meaning)
            if all(self.columns.get(name, Column("", ())).predictor in self.predictors for name in effects or [""]):
                yield row

    def _row(self, record: Mapping[str, Any]) -> tuple[Row, list[str]]:
        """With the names of the coefficient or the random effects that it concerns."""
        name = record["term"]
        kind, _, effect = name.partition("__")
        cells = _cells(record, self.numbers, is_correlation=record["effect"] != "fixed" and kind == "cor")
        if record["effect"] == "fixed":
            return self._coefficient(name, cells), [name]
        if record.get("group") in self.terms and effect != "Observation" and kind in _KINDS:
            return self._variation(kind, effect, record["group"], cells)
        if effect == "Observation" or (name == "sigma" and not self.terms):
            kind = kind if effect else "sd"
            name = f"{_PLAIN_KINDS[kind]} Residual"
            spelt = Styled.of("Residual {SD}" if kind == "sd" else "Residual variance")
            label = self.labeller.name(name, spelt if self.numbers.apa else None)
            return Row("random", name, name, label, cells, is_residual=True), []
        if record.get("group") == "Residual":
            return self._of_residuals(record), [name]
        return Row("auxiliary", ("auxiliary", name), name, self.labeller.name(name), cells), []

    def _of_residuals(self, record: Mapping[str, Any]) -> Row:
        """A parameter of the residuals' correlation, or a coefficient of the log of their SD."""
        name = record["term"]
        if name in self.columns:
            effect = self.labeller.column(name, self.columns[name], with_predictor=False)
            label: str = Styled.joined([Styled.of("Log {SD} ratio:"), effect])
            return Row("residual", name, name, label, _cells(record, self.numbers, is_correlation=False))
        own = name.removeprefix("cor_")
        visits = itertools.combinations(self.fit.design.series.visits, 2)
        pair = next((f"{first} and {second}" for first, second in visits if own == f"{second}.{first}"), None)
        label = f"Correlation of {pair}" if pair else f"Correlation: {own}"
        cells = _cells(record, self.numbers, is_correlation=pair is not None or own in ("Phi", "Rho", "rho"))
        return Row("residual", name, name, self.labeller.name(name, label), cells)

    def _coefficient(self, name: str, cells: dict[str, str]) -> Row:
        column = self.columns.get(name)
        if column is None:
            return Row("thresholds", ("threshold", name), name, self.labeller.name(name), cells)
        is_separate = column.predictor in SEPARATE
        label = self.labeller.column(name, column, with_predictor=not is_separate)
        return Row(column.predictor if is_separate else "fixed", column.meaning, name, label, cells)

    def _variation(self, kind: str, effect: str, term_name: str, cells: dict[str, str]) -> tuple[Row, list[str]]:
        term = self.terms[term_name]
        grouping = term.grouping.name
        if kind in ("sd", "var"):
            effects = [effect] if effect in term.names else []
        else:
            pairs = itertools.combinations(term.names, 2)
            effects = next((list(pair) for pair in pairs if ".".join(pair) == effect), [])
        labels = [self.labeller.column(name, self.columns[name]) for name in effects]
        if not effects:  # the term's effects share this parameter
            labels = [self.labeller.term(text) for text in term.layout.terms.labels]
        group = self.labeller.name(grouping)
        if self.numbers.apa:
            label: str = Styled.joined([_KINDS[kind], f"of {' and '.join(labels)} ({group})"])
        else:
            label = f"{_PLAIN_KINDS[kind]} {'.'.join(labels) if effects else effect} | {group}"
        name = f"{_PLAIN_KINDS[kind]} {effect} | {grouping}"
        meaning = (kind, grouping, frozenset(effects or labels))
        return Row("random", meaning, name, self.labeller.name(name, label), cells), effects or [term.names[0]]
