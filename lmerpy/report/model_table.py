"""`model_table`: several models side by side, for a paper."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmerpy import text
from lmerpy.bayes.fit import BayesFit
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, as_list, choose, flag, probability, suggestion, whole_number
from lmerpy.inference.explained import icc, r2
from lmerpy.models import checks
from lmerpy.models.accessors import AIC, BIC, logLik, model_names, ngrps
from lmerpy.models.fit import LikelihoodFit
from lmerpy.report import markup, posterior
from lmerpy.report.glance import glance
from lmerpy.report.tidy import ENDS, tidy

_STARS = "* p < 0.05, ** p < 0.01, *** p < 0.001."
_BELOW = {"std.error": "Standard errors", "statistic": "Test statistics", "p.value": "P-values"}
_MEASURES = ["nobs", "ngrps", "AIC", "BIC", "logLik", "r2", "icc", "looic"]
_TIDY_OPTIONS = ("effects", "conf_method", "scales", "ddf", "nsim", "seed", "n_jobs")

Key = tuple[str, str, str]  # the part of the table, the row's name, and its kind of statistic


@dataclass(frozen=True, eq=False, repr=False)
class ModelTable:
    """From `model_table`. It prints as text, and as HTML in a notebook."""

    _cells: pd.DataFrame
    title: str | None
    notes: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """The cells as text, with a column for each model, indexed by `part`, `term` and `statistic`."""
        return self._cells.copy()

    @property
    def _grid(self) -> markup.Grid:
        cells = self._cells
        labels = [term if statistic == "estimate" else "" for _, term, statistic in cells.index]
        rows = [[label, *row] for label, row in zip(labels, cells.to_numpy().tolist(), strict=True)]
        breaks = np.flatnonzero(~cells.index.get_level_values("part").duplicated())[1:].tolist()
        return markup.Grid(["", *cells.columns], rows, ["left", *["center"] * cells.shape[1]], breaks)

    def to_text(self) -> str:
        """For a console or a plain file."""
        return "\n".join(filter(None, [self.title, self._grid.text(), *self.notes]))

    def to_markdown(self) -> str:
        """A pipe table, as GitHub, Pandoc and Quarto read it."""
        title = self.title and f"**{markup.markdown_text(self.title.strip())}**"
        return "\n\n".join(filter(None, [title, self._grid.markdown(), *map(markup.markdown_text, self.notes)]))

    def to_html(self) -> str:
        """A fragment with its own style."""
        return markup.page([markup.Heading(self.title or ""), self._grid, "\n".join(self.notes)])

    def to_latex(self, label: str | None = None) -> str:
        """A `table` environment, which needs the booktabs package. `label` is the key by which to refer to it."""
        if label is not None and not (isinstance(label, str) and re.fullmatch(r"[\w:./-]+", label)):
            raise ArgumentError(f"label must be a key of letters, digits and :_./-, such as 'tab:fits', not {label!r}.")
        caption = [f"\\caption{{{markup.latex_text(self.title or '')}}}"] if self.title or label else []
        caption += [f"\\label{{{label}}}"] if label else []  # only a caption gives a table its number
        notes = [f"\\par{{\\footnotesize {markup.latex_text(note)}}}" for note in self.notes]
        return "\n".join(["\\begin{table}", "\\centering", *caption, self._grid.latex(), *notes, "\\end{table}"])

    __repr__ = to_text
    _repr_html_ = to_html


@dataclass(frozen=True)
class _Style:
    statistic: str | None
    stars: bool
    digits: int | None
    measures: list[str]
    exponentiated: list[str]  # the fits' names
    options: dict[str, Any]  # for `tidy`


@public
def model_table(
    *fits: Any,
    names: Sequence[str] | None = None,
    statistic: str | None = "std.error",
    stars: bool = False,
    digits: int | None = None,
    labels: Mapping[str, str] | None = None,
    terms: Sequence[str] | None = None,
    gof: Sequence[str] = ("nobs", "ngrps", "AIC", "BIC", "logLik"),
    title: str | None = None,
    conf_level: float = 0.95,
    exponentiate: bool | Sequence[bool] = False,
    **options: Any,
) -> ModelTable:
    """Models side by side: coefficients, SDs and correlations, measures of fit, and each fit's notes.

    The result has `to_text`, `to_markdown`, `to_html`, `to_latex` and `to_frame`.

    fits: likelihood or Bayesian fits, or one list of them, or one dict by name.
    names: the columns' headings; by default, your variables' names.
    statistic: what stands below each coefficient: "std.error", "conf.int", "statistic", "p.value" or None.
    stars: mark p-values below 0.05, 0.01 and 0.001.
    digits: decimals. By default 3, and more for a coefficient that would otherwise show as zero.
    labels: other names for rows, such as {"Days": "Days awake"}.
    terms: the coefficients to show, in order; by default all.
    gof: any of "nobs", "ngrps", "AIC", "BIC", "logLik", "r2", "icc" and "looic", for the fits that have them.
    exponentiate: give coefficients as ratios, such as odds ratios: for all fits, or a list with a choice for each.
    options: those of `tidy`, such as `conf_method`, `scales` or `ddf`.

    >>> sleep = load_dataset("sleepstudy")
    >>> line, mixed = lm("Reaction ~ Days", sleep), lmer("Reaction ~ Days + (1 | Subject)", sleep)
    >>> model_table(line, mixed, digits=1).to_frame()["mixed"].tolist()[:4]
    ['251.4', '(9.7)', '10.5', '(0.8)']
    """
    models = _named(fits, names)
    unknown = sorted(options.keys() - {*_TIDY_OPTIONS})
    if unknown:
        known = [*_TIDY_OPTIONS, *inspect.signature(model_table).parameters]
        raise ArgumentError(f"model_table() has no argument {unknown[0]!r}. {suggestion(unknown[0], known)}")
    statistic = (
        None if statistic is None else choose("statistic", str(statistic).replace("_", "."), [*_BELOW, "conf.int"])
    )
    style = _Style(
        statistic,
        flag("stars", stars),
        None if digits is None else whole_number("digits", digits, 0),
        [choose("gof", measure, _MEASURES) for measure in as_list(gof)],
        _exponentiated(list(models), exponentiate),
        options | {"conf_int": statistic == "conf.int", "conf_level": probability("conf_level", conf_level)},
    )
    spellings: dict[object, str] = {}
    columns = {
        name: _estimates(fit, style, name in style.exponentiated, spellings) | _measures(fit, style)
        for name, fit in models.items()
    }
    keys = _ordered([key for column in columns.values() for key in column], terms, style)
    known = [name for _, name, _ in keys]
    labels = {} if labels is None else labels
    if not isinstance(labels, Mapping):
        raise ArgumentError("labels maps the names of rows to others, as in {'Days': 'Days awake'}.")
    for name in labels.keys() - set(known):
        raise ArgumentError(f"labels names {name!r}, which is no row of the table. {suggestion(name, known)}")
    shown = [(part, str(labels.get(name, name)), "estimate" if part == "fit" else kind) for part, name, kind in keys]
    cells = {name: [column.get(key, "") for key in keys] for name, column in columns.items()}
    index = pd.MultiIndex.from_tuples(shown, names=["part", "term", "statistic"])
    return ModelTable(pd.DataFrame(cells, index), None if title is None else str(title), _notes(models, style))


def _named(fits: tuple[Any, ...], names: Any) -> dict[str, Any]:
    if len(fits) == 1 and isinstance(fits[0], dict):
        fits, names = tuple(fits[0].values()), list(fits[0]) if names is None else names
    elif len(fits) == 1 and isinstance(fits[0], list | tuple):
        fits = tuple(fits[0])
    if not fits or not all(isinstance(fit, LikelihoodFit | BayesFit) for fit in fits):
        raise ArgumentError("model_table() takes one or more fits by lmer, glmer, lm, glm or a stan_ function.")
    names = model_names(fits) if names is None else [str(name) for name in as_list(names)]
    if not len(names) == len(set(names)) == len(fits):
        raise ArgumentError(f"names must be {len(fits)} different names, one for each fit, not {names!r}.")
    return dict(zip(names, fits, strict=True))


def _exponentiated(names: list[str], given: Any) -> list[str]:
    choices = list(given) if isinstance(given, list | tuple) else [given] * len(names)
    if len(choices) != len(names):
        raise ArgumentError(f"exponentiate must be True or False, or a list of {len(names)}, one for each fit.")
    return [name for name, choice in zip(names, choices, strict=True) if flag("exponentiate", choice)]


def _ordered(keys: list[Key], terms: Any, style: _Style) -> list[Key]:
    """Rows by part and first appearance, with the residual after all groups and each statistic below its estimate."""
    keys = list(dict.fromkeys(keys))
    fixed = list(dict.fromkeys(name for part, name, _ in keys if part == "fixed"))
    for name in set(as_list(terms)).difference(fixed):
        raise ArgumentError(f"terms names {name!r}, which is no coefficient. {suggestion(name, fixed)}")
    places = {name: place for place, name in enumerate(fixed if terms is None else as_list(terms))}
    first = {name: place for place, (_, name, _) in reversed(list(enumerate(keys)))}

    def rank(key: Key) -> tuple[int, ...]:
        part, name, kind = key
        if part == "fit":
            return 2, style.measures.index(kind), first[name]
        if part == "fixed":
            return 0, places[name], kind != "estimate"
        return 1, name.endswith(" Residual"), first[name], kind != "estimate"

    return sorted((key for key in keys if key[0] != "fixed" or key[1] in places), key=rank)


def _decimal(value: float, decimals: int) -> str:
    if not np.isfinite(value):
        return text.number(value, 1)
    return f"{value:.2e}" if abs(value) >= 1e9 or decimals > 8 else f"{round(value, decimals) + 0.0:.{decimals}f}"


def _meaning(fit: Any, coefficient: str) -> object:
    """The same for `a:b` and `b:a`. A colon within a level joins nothing."""
    parts = coefficient.split(":")
    return frozenset(parts) if all(part.startswith(tuple(fit.design.values)) for part in parts) else coefficient


def _estimates(fit: Any, style: _Style, exponentiate: bool, spellings: dict[object, str]) -> dict[Key, str]:
    """A coefficient is named as in the first fit that has it, which `spellings` remembers."""
    options: dict[str, Any] = style.options | {"exponentiate": exponentiate}
    if isinstance(fit, BayesFit):  # the others are for the likelihood fits beside it
        options = {name: value for name, value in options.items() if name not in ("ddf", "nsim", "seed", "n_jobs")}
    cells = {}
    for row in tidy(fit, **options).to_dict("records"):
        effect = row.get("effect", "fixed")
        if effect in ("ran_vals", "ran_coefs"):
            raise ArgumentError("model_table() shows no single groups. Use tidy(fit, effects='ran_vals').")
        if effect == "fixed":
            part = "fixed"
            name = spellings.setdefault(_meaning(fit, row["term"]), row["term"])
        else:
            part = "random"
            name = _variation_name(row)
        error = row.get("std.error", np.nan)
        size = error if error > 0 else abs(row["estimate"])
        decimals = (
            style.digits if style.digits is not None else 1 - int(np.floor(np.log10(size))) if 0 < size < 1e-3 else 3
        )
        marks = text.stars(row.get("p.value", np.nan)).strip(".") if style.stars else ""
        cells[part, name, "estimate"] = _decimal(row["estimate"], decimals) + marks
        below = _below(row, style.statistic, decimals)
        if below:
            cells[part, name, str(style.statistic)] = below
    return cells


def _variation_name(row: dict[str, Any]) -> str:
    kind, is_pair, name = row["term"].partition("__")
    if not is_pair:
        return row["term"]
    kind = "SD" if kind == "sd" else kind.capitalize()
    return (
        f"{kind} Residual" if (row["group"], name) == ("Residual", "Observation") else f"{kind} {name} | {row['group']}"
    )


def _below(row: dict[str, Any], statistic: str | None, decimals: int) -> str:
    if statistic == "conf.int":
        ends = [row.get(name, np.nan) for name in ENDS]
        return "" if np.isnan(ends).all() else f"[{', '.join(_decimal(end, decimals) for end in ends)}]"
    value = np.nan if statistic is None else row.get(statistic, np.nan)
    if np.isnan(value):
        return ""
    if statistic == "p.value":
        return "(<0.001)" if value < 0.001 else f"({value:.3f})"
    return f"({_decimal(value, 2 if statistic == 'statistic' else decimals)})"


def _measures(fit: Any, style: _Style) -> dict[Key, str]:
    found: dict[str, dict[str, str]] = {"nobs": {"Observations": str(fit.design.n)}}
    found["ngrps"] = {f"Groups: {name}": str(count) for name, count in ngrps(fit).items()}
    if isinstance(fit, BayesFit) and "looic" in style.measures:
        found["looic"] = {"LOOIC": _decimal(glance(fit, looic=True)["looic"].item(), 1)}  # type: ignore[call-arg, arg-type]
    if isinstance(fit, LikelihoodFit):
        values = {"AIC": AIC(fit), "BIC": BIC(fit), "logLik": logLik(fit)}
        found |= {name: {name.replace("logLik", "Log-likelihood"): _decimal(x, 1)} for name, x in values.items()}
        if "r2" in style.measures:
            shares = r2(fit)
            both = {"Marginal R2": shares.marginal, "Conditional R2": shares.conditional}
            found["r2"] = {
                k: _decimal(x, 3) for k, x in (both if fit.design.terms else {"R2": shares.marginal}).items()
            }
        if "icc" in style.measures and fit.design.terms:
            found["icc"] = {"ICC": _decimal(icc(fit).adjusted, 3)}
    return {("fit", name, kind): cell for kind in style.measures for name, cell in found.get(kind, {}).items()}


def _notes(models: dict[str, Any], style: _Style) -> tuple[str, ...]:
    level = f"{100 * style.options['conf_level']:g}%"
    method = style.options.get("conf_method")
    legend = [f"{_BELOW[style.statistic]} in parentheses."] if style.statistic in _BELOW else []
    legend += [f"{level} {f'{method} ' if method else ''}intervals in brackets."] * (style.statistic == "conf.int")
    whose = f" of {', '.join(style.exponentiated)}" if len(style.exponentiated) < len(models) else ""
    legend += [f"Coefficients{whose} are exponentiated."] * bool(style.exponentiated) + [_STARS] * style.stars
    notes = [" ".join(legend)]
    restricted = [name for name, fit in models.items() if getattr(fit, "reml", False)]
    if restricted and {"AIC", "BIC", "logLik"}.intersection(style.measures):
        notes.append(
            f"{', '.join(restricted)}: by REML, so likelihoods compare only with the same fixed effects by REML."
        )
    sampled = [name for name, fit in models.items() if isinstance(fit, BayesFit)]
    if sampled:
        notes.append(f"{', '.join(sampled)}: posterior medians, with scaled MADs as errors and posterior intervals.")
    for name, fit in models.items():
        response = fit.specification.response if isinstance(fit, BayesFit) else getattr(fit, "response", None)
        if response and response.success not in (None, "TRUE"):
            notes.append(f"{name}: success is {response.success!r}.")
        own = posterior.notes(fit) if isinstance(fit, BayesFit) else [note for note, _ in checks.findings(fit)]
        notes += [f"{name}: {note}" for note in own]
    return tuple(filter(None, notes))
