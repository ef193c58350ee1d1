"""The categories of an ordinal response. Their order comes from numbers or an ordered categorical, never from text."""

import numpy as np
import pandas as pd

from lmerpy import limits
from lmerpy.arrays import Floats
from lmerpy.design.conversion_advice import NUMBER, conversion_advice, mostly
from lmerpy.design.design import Design
from lmerpy.design.evaluate import Scope
from lmerpy.design.text_checks import check_labels
from lmerpy.design.values import Factor, as_factor
from lmerpy.errors import DataError, DataWarning, FormulaError, LimitError, listing, warn
from lmerpy.families.thresholds import CategoryThresholds
from lmerpy.formula.nodes import Call, Name
from lmerpy.models import checks
from lmerpy.numerics.conditioning import triangular_factor

_SORTED_BY_CHANCE = 5  # fewer words can well be, as in no, perhaps, yes
_RATING_SCALE = 12  # categories; among so few, a value far from all others is likelier a code than an answer


def read_categories(design: Design, kind: str) -> tuple[Floats, CategoryThresholds]:
    """The response as scores (n,), which are its numbers or its categories' places from 1, and the thresholds."""
    assert design.formula.response is not None
    name = design.formula.response.text
    value = design.response
    if isinstance(value, Factor):
        _check_order(design, name, value)
        factor = value
    else:
        factor = as_factor(checks.numeric_response(design))
    is_used = np.bincount(factor.codes, minlength=len(factor.levels)) > 0
    _check_count(name, [label for label, used in zip(factor.labels, is_used, strict=True) if used], kind, design.n)
    if not isinstance(value, Factor):
        _check_far_codes(name, factor.levels)
        factor = factor if kind == "flexible" else _on_grid(name, factor, kind)
        scores = factor.levels.astype(np.float64)
    else:
        kept = _needed(is_used, kind)
        factor = factor.recoded(np.cumsum(kept) - 1, factor.levels[kept])
        scores = np.arange(1.0, len(factor.levels) + 1)
    return scores[factor.codes], CategoryThresholds(kind, tuple(factor.labels), scores)


def scores_among(design: Design, thresholds: CategoryThresholds) -> Floats:
    """(n,): the response in the categories of a fitted model; NaN where it is none of them."""
    value = design.response
    factor = value if isinstance(value, Factor) else as_factor(checks.numeric_response(design))
    places = pd.Index(thresholds.labels).get_indexer(pd.Index(factor.labels))
    return np.append(thresholds.scores, np.nan)[places][factor.codes]


def _needed(is_used: np.ndarray, kind: str) -> np.ndarray:
    """The categories to keep. One that nobody chose has no flexible threshold, but has its place in a structure."""
    if kind == "flexible":
        return is_used
    spanned = is_used | is_used[::-1] if kind == "symmetric" else is_used
    return np.logical_or.accumulate(spanned) & np.logical_or.accumulate(spanned[::-1])[::-1]


def _on_grid(name: str, factor: Factor, kind: str) -> Factor:
    """With the values that nobody chose between those of an evenly spaced scale, as on a slider."""
    values = factor.levels
    step = np.diff(values).min() if values.dtype.kind == "f" else np.gcd.reduce(np.diff(values))
    places = (values - values[0]) / step
    if places[-1] >= limits.CATEGORIES or not np.allclose(places, places.round(), rtol=0, atol=1e-6):
        raise DataError(
            f"The values of {name} ({listing(factor.labels)}) are not steps of one scale, which {kind} thresholds "
            f"need. Use threshold='flexible', or ordered({name}) to count each value as one step."
        )
    codes = places.round().astype(np.intp)
    grid = values[0] + step * np.arange(codes[-1] + 1)
    grid[codes] = values
    return factor.recoded(codes, grid)


def _check_count(name: str, labels: list[str], kind: str, n: int) -> None:
    if len(labels) < 2:
        raise DataError(
            f"The response {name} has only one category: it is {labels[0]!r} in all {n:,} rows used. An ordinal "
            "model needs two or more. Check the column and the subset."
        )
    if len(labels) == 2 and kind != "flexible":
        raise DataError(
            f"{name} has two categories ({listing(labels)}), and so one threshold, which cannot be {kind}. "
            "Use threshold='flexible', or the binomial family."
        )
    if len(labels) > limits.CATEGORIES:
        raise LimitError(
            f"{name} has {len(labels):,} different values; the limit for an ordinal response is {limits.CATEGORIES:,}. "
            "Round it, or use lmer()."
        )


def _check_far_codes(name: str, values: np.ndarray) -> None:
    if not 4 <= len(values) <= _RATING_SCALE:
        return
    for far, rest in ((values[0], values[1:]), (values[-1], values[:-1])):
        if np.abs(rest - far).min() > np.ptp(rest) and np.all(np.diff(rest) == 1):
            warn(
                f"{name} has the value {far:g} beside a scale from {rest[0]:g} to {rest[-1]:g}, and it counts as a "
                f"category. If it is a code for no answer, use data[{name!r}].mask(data[{name!r}] == {far:g}).",
                DataWarning,
            )


def _check_order(design: Design, name: str, factor: Factor) -> None:
    if factor.origin == "logical":
        return
    used = factor.without_unused_levels()
    labels = used.labels
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(np.float64)
    if np.all(np.diff(numbers) > 0) and not np.isnan(numbers).any():
        return
    has_numerals = mostly(NUMBER, labels)
    is_declared = _is_enum(design) or (factor.ordered and not _is_sorted_text(design))
    if is_declared and not (has_numerals and labels == sorted(labels)):
        check_labels(name, used)
        _check_alphabetical(name, labels)
        return
    if has_numerals:
        raise DataError(
            f"The order of {name} ({listing(labels, 12)}) is not that of numbers. {conversion_advice(name, used)}"
        )
    raise DataError(
        f"The categories of {name} ({listing(labels, 7)}) have no stated order, and sorting text would not find it. "
        "List them from lowest to highest, as in pd.Categorical(column, ['low', 'mid', 'high'], ordered=True). "
        "From an SPSS or Stata file, read the numbers with convert_categoricals=False."
    )


def _check_alphabetical(name: str, labels: list[str]) -> None:
    """As `pd.Categorical(text, ordered=True)` leaves them. Letters such as grades, and a shared stem, are meant so."""
    are_words = all(label[:2].isalpha() and len(label) > 2 for label in labels)
    has_stem = len({label[:2] for label in labels}) == 1
    if len(labels) >= _SORTED_BY_CHANCE and are_words and not has_stem and labels == sorted(labels):
        warn(
            f"The categories of {name} are in alphabetical order ({listing(labels, 7)}), and are fitted from lowest to "
            "highest in that order. If that is not meant, list them in pd.Categorical(column, [...], ordered=True).",
            DataWarning,
        )


def _is_sorted_text(design: Design) -> bool:
    """Whether the response is a call such as ordered(text), whose levels are alphabetical."""
    node = design.formula.response
    if not (isinstance(node, Call) and node.function in ("ordered", "as.ordered", "factor")):
        return False
    inner = Scope(design.table, design.options.functions).variable(node.children[0])
    if not (isinstance(inner, Factor) and inner.origin == "text"):
        return False
    keywords = [keyword for keyword, _ in node.arguments[1:]]
    return None not in keywords and "levels" not in keywords


def _is_enum(design: Design) -> bool:
    """Polars has no other ordered type."""
    node = design.formula.response
    return isinstance(node, Name) and design.table.is_enum(node.name)


def check_formulas(design: Design) -> None:
    """The thresholds set the origin and the unit of the latent variable, so no coefficient may."""
    if not design.predictors[0].fixed.terms.intercept:
        raise FormulaError(
            "The thresholds of an ordinal model take the place of its intercept. Leave out the '0 +' or '- 1'."
        )
    for predictor in design.predictors[1:]:
        columns = design.columns[predictor.columns]
        if len(columns) not in triangular_factor(np.vstack([columns, np.ones(design.n)]))[0]:
            raise FormulaError(
                f"The columns of {predictor.name}formula ({listing(predictor.fixed.names)}) can add up to a constant, "
                "which cannot be told from the thresholds' spacing. Remove a constant term, or write a * b for a:b."
            )
