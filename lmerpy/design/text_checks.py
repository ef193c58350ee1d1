"""Notice labels that were meant to be numbers or one level, and rows that are not observations."""

import re
from collections import defaultdict

import numpy as np

from lmerpy.design.conversion_advice import (
    DATE,
    DURATION,
    MAY_SAY_MISSING,
    NUMBER,
    SAY_MISSING,
    conversion_advice,
    mostly,
    shared_unit,
)
from lmerpy.design.reading import MOST_CODES, are_numbers
from lmerpy.design.spelling import all_as_seen, as_seen, gists
from lmerpy.design.values import Factor, Value, as_groups
from lmerpy.errors import DataError, DataWarning, listing, warn

_YES = {"true", "t", "yes", "y", "1"}
_NO = {"false", "f", "no", "n", "0"}
_SUMMARY_LABELS = {"total", "totals", "grand total", "sum", "mean", "average", "summe", "gesamt", "totaal", "totale"}
_SUMMARY_ROWS = 3  # at the end of a sheet
_NEARLY_ALL_ROWS = 0.95
_FEWEST_SUMMANDS = 10  # among fewer, a value can be the sum of the others by chance
_ROUNDED_SUM = 1e-4


def check_predictor(name: str, factor: Factor) -> None:
    """Refuse to make a factor silently of what looks like numbers, dates or durations."""
    if factor.origin == "time":
        raise DataError(conversion_advice(name, factor))
    if factor.levels.dtype.kind == "f":
        as_groups(name, factor)  # which refuses ids that were rounded
    if factor.origin == "declared":
        is_sure, is_likely = _doubts_of_categorical(factor)
    elif factor.origin == "text":
        is_sure, is_likely = _doubts_of_text(name, factor)
    else:
        return
    if not (is_sure or is_likely):
        return
    count = len(factor.levels)
    advice = f"{conversion_advice(name, factor)} If its {count:,} values are labels, write factor() around it."
    if is_sure:
        raise DataError(advice)
    warn(advice, DataWarning)


def _doubts_of_categorical(factor: Factor) -> tuple[bool, bool]:
    """Whether it is surely, and whether likely, a measurement, which pandas reads so if any value has a label."""
    count = int(are_numbers(factor.levels).sum())
    if not count:  # as read_csv(dtype="category") gives
        fractions = sum(1 for text in factor.labels if "." in text and NUMBER.fullmatch(text))
        return fractions > MOST_CODES, False
    is_partly_labelled = count < len(factor.levels)
    if count <= MOST_CODES:
        return False, is_partly_labelled and count > 1
    # SPSS gives floats and Stata gives an order. Plain integers may be ids, as they are if they count from 0 or 1.
    if is_partly_labelled or factor.ordered or any(isinstance(level, float) for level in factor.levels):
        return True, True
    return False, not (0 <= min(factor.levels) <= 1 and max(factor.levels) - min(factor.levels) == count - 1)


def _doubts_of_text(name: str, factor: Factor) -> tuple[bool, bool]:
    """Whether it is surely, and whether likely, a measurement. Two values give the same fit either way."""
    if not re.search(r"\d", "".join(factor.labels)):
        return False, False
    texts = all_as_seen(factor.labels)
    if mostly(DATE, texts) or mostly(DURATION, texts):
        return len(texts) > MOST_CODES, len(texts) > 2
    is_numeral = np.array([bool(NUMBER.fullmatch(text)) for text in texts])
    numerals_fill_it = is_numeral.sum() > 1 and is_numeral[factor.codes].mean() > _NEARLY_ALL_ROWS
    if not (mostly(NUMBER, texts) or numerals_fill_it):
        return False, len(texts) > MOST_CODES and bool(shared_unit(texts))
    has_header = as_seen(name) in texts
    has_gaps = any(text.casefold() in MAY_SAY_MISSING - {"none"} for text in texts)  # "none" can be a dose
    has_commas = "," in "".join(np.array(texts)[is_numeral])
    is_sure = is_numeral.sum() > MOST_CODES or has_header or has_gaps or has_commas
    return bool(is_sure), len(texts) > 2 or "." in "".join(texts)


def check_labels(name: str, factor: Factor) -> None:
    """Warn of labels that are probably one level or none, and refuse a row of totals."""
    if not (len(factor.levels) and isinstance(factor.levels[0], str)):
        return
    if factor.merged:
        warn(
            f"{name!r} has labels that differ only in spaces or invisible marks, and count as one level: "
            f"{listing(sorted(factor.merged, key=as_seen))}. Clean them with .str.strip(), or rename them.",
            DataWarning,
        )
    labels = list(map(str, factor.levels.tolist()))
    keys = gists(labels)
    _warn_of_spellings(name, labels, keys)
    if factor.origin == "text":
        _refuse_summary_rows(name, factor, keys)
        _warn_of_missing_marks(name, labels)


def _warn_of_spellings(name: str, labels: list[str], keys: list[str]) -> None:
    distinct = set(keys)
    is_yes_or_no = distinct <= _YES | _NO and distinct & _YES and distinct & _NO
    if is_yes_or_no:
        keys = ["yes" if key in _YES else "no" for key in keys]
    if len(set(keys)) == len(keys):
        return
    spellings = defaultdict(list)
    for key, text in zip(keys, labels, strict=True):
        spellings[key].append(text)
    alike = [texts for texts in spellings.values() if len(texts) > 1]
    warn(
        f"{name!r} has labels that differ only in case or spelling, and count as different levels: "
        f"{listing(alike)}. If they are the same, merge them, as with .replace({alike[0][1]!r}, {alike[0][0]!r}).",
        DataWarning,
    )


def _refuse_summary_rows(name: str, factor: Factor, keys: list[str]) -> None:
    for code in factor.codes[-_SUMMARY_ROWS:].tolist():
        if code >= 0 and keys[code].rstrip(":") in _SUMMARY_LABELS and np.count_nonzero(factor.codes == code) == 1:
            raise DataError(
                f"{name!r} is {factor.labels[code]!r} in one row at the end, which looks like a summary of the others. "
                "Remove that row or, if it is an observation, write factor() around the column."
            )


def _warn_of_missing_marks(name: str, labels: list[str]) -> None:
    seen = all_as_seen(labels)
    # 'Na' can be sodium, and '-' the opposite of '+'.
    exact_marks = {"NA"} if "+" in seen else {"NA", "-"}
    marks = [
        text for text, look in zip(labels, seen, strict=True) if look in exact_marks or look.casefold() in SAY_MISSING
    ]
    if marks:
        warn(
            f"{name!r} has the label {listing(marks)}, which counts as a level. If it means missing, "
            "replace it with None; if not, write factor() around the column.",
            DataWarning,
        )


def check_last_row(name: str, response: Value) -> None:
    """Warn if the last response is the sum of the others."""
    if not isinstance(response, np.ndarray) or response[-1] <= max(response[0], 0):
        return
    others = response[:-1]
    is_sum = abs(np.nansum(others, dtype=np.float64) / response[-1] - 1) < _ROUNDED_SUM
    if is_sum and np.count_nonzero(others > 0) >= _FEWEST_SUMMANDS:
        warn(
            f"The last value of {name} is the sum of all the others, as in a row of totals. If it is one, remove it.",
            DataWarning,
        )
