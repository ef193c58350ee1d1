"""Notice columns that were meant to be something else, and rows that are not observations."""

import re
from collections import defaultdict

import numpy as np

from lmerpy.design.spelling import all_as_seen, as_seen, gists
from lmerpy.design.values import Factor, Value
from lmerpy.errors import DataError, DataWarning, listing, warn

_NUMBER = re.compile(r"[-+\u2212]?[$€£]?(\d[\d.,\uff0e'\u2019\s]*|[.,]\d+)([eE][-+]?\d+)?\s?[%€]?")
_THOUSANDS_COMMAS = re.compile(r"\D*[1-9]\d{0,2}(,\d{3})+(\.\d+)?\D*")
_DECIMAL_COMMA = re.compile(r"[^,]*,[^,.]+")
_DATE = re.compile(
    r"(\d{1,4}([-/.])\d\d?\2\d{2,4}|\d\d?[-. ]+[^\W\d]{3,9}[-., ]+\d{2,4}|[^\W\d]{3,9}\.? \d\d?, \d{4})([ T]\d.*)?"
)
_DURATION = re.compile(r"(\d+ days?,? )?\d+:[0-5]\d(:[0-5]\d)?([.,]\d+)?( ?[AP]M)?")
_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*( ?[^\d\s]{1,8})")
_SAY_MISSING = {"nan", "n/a", "n.a.", "#n/a", "<na>", "null", "#null!", "#div/0!", "#value!", "#ref!", ".", "?"}
_MAY_SAY_MISSING = _SAY_MISSING | {"na", "none", "missing", "-", "--", "\u2013", "\u2014"}
_YES, _NO = {"true", "t", "yes", "y", "1"}, {"false", "f", "no", "n", "0"}
_SUMMARY_ROWS = {"total", "totals", "grand total", "sum", "mean", "average", "summe", "gesamt", "totaal", "totale"}
_MOST_CODES = 20  # numerals and dates serve as labels for a few levels, not for many


def conversion_advice(name: str, factor: Factor) -> str:
    """What a column that should hold numbers was found to hold, and how to convert it."""
    column, texts = f"data[{name!r}]", all_as_seen(factor.labels)
    if factor.origin == "time":
        return (
            f"{name!r} holds dates or times, or durations, whose unit as a number is ambiguous. Convert it, as in "
            f"({column} - start).dt.days or {column}.dt.total_seconds(), or write factor() around it."
        )
    if as_seen(name) in texts:
        return _repeated_header(name)
    if _mostly(_DATE, texts):
        return (
            f"{name!r} holds dates stored as text ({listing(texts, 2)}). Convert it with "
            f"pd.to_datetime({column}, format=...), then count the days from a start."
        )
    if _mostly(_DURATION, texts):
        return (
            f"{name!r} holds times or durations stored as text ({listing(texts, 2)}). Write them as h:mm:ss, "
            f"then convert it with pd.to_timedelta({column}).dt.total_seconds()."
        )
    if unit := _shared_unit(texts):
        return (
            f"{name!r} holds numbers with a unit ({listing(texts, 2)}). "
            f"Remove the unit with {column}.str.removesuffix({unit!r}), then use pd.to_numeric."
        )
    if not any(map(_NUMBER.fullmatch, texts)):
        return f"{name!r} holds labels ({listing(texts, 3)}), not numbers. Use a numeric column."
    return _numerals_advice(name, factor.labels)


def _numerals_advice(name: str, labels: list[str]) -> str:
    words = [text for text in labels if not _NUMBER.fullmatch(as_seen(text))]
    numerals = [text for text in labels if _NUMBER.fullmatch(as_seen(text))]
    commas, characters = [text for text in numerals if "," in text], set("".join(numerals))
    steps = ".str.normalize('NFKC')" if any(each >= "\uff00" for each in characters) else ""
    steps += ".str.replace('\u2212', '-')" if "\u2212" in characters else ""
    if any(each in "$€£%'\u2019" or each.isspace() or not each.isprintable() for each in characters):
        steps += ".str.replace('[^-+.,0-9eE]', '', regex=True)"
    # '1,234' can be either. In '1.234,5' and '1.234.567' the points mark thousands.
    readings = {}
    has_grouping_points = any("." in text for text in commas) or any(text.count(".") > 1 for text in numerals)
    no_points = ".str.replace('.', '')" if has_grouping_points else ""
    if commas and all(map(_THOUSANDS_COMMAS.fullmatch, commas)):
        readings[" if the commas mark thousands"] = ".str.replace(',', '')"
    if commas and (not readings or all(map(_DECIMAL_COMMA.fullmatch, commas))):
        readings[" if those are decimal commas"] = no_points + ".str.replace(',', '.')"
    remedies = [
        f"pd.to_numeric(data[{name!r}]{'.astype(' + repr('string') + ')' if steps + last else ''}{steps}{last}"
        f", errors='coerce'){condition}"  # also for blank cells, which are missing here but not to pandas
        for condition, last in (readings or {"": no_points}).items()
    ]
    found = [f"commas, as in {text!r}" for text in commas[:1]] + [listing(words, 3)] * bool(words)
    return (
        f"{name!r} holds numbers stored as text ({'found ' + ' and '.join(found) if found else listing(numerals, 2)}). "
        f"Convert it with {', or with '.join(remedies)}.{' The other values become missing.' if words else ''}"
    )


def _mostly(pattern: re.Pattern[str], texts: list[str]) -> bool:
    matches = sum(1 for text in texts if pattern.fullmatch(text))
    return matches >= 2 and matches >= 0.8 * sum(text.casefold() not in _MAY_SAY_MISSING for text in texts)


def _shared_unit(texts: list[str]) -> str | None:
    units = {found[1] for text in texts if (found := _WITH_UNIT.fullmatch(text)) and not _NUMBER.fullmatch(text)}
    return units.pop() if len(units) == 1 and _mostly(_WITH_UNIT, texts) else None


def _repeated_header(name: str) -> str:
    return (
        f"{name!r} holds its own name, so the header is repeated among the rows. Remove those rows from the file, "
        f"or with data[data[{name!r}] != {name!r}] and then pd.to_numeric on the columns of numbers."
    )


def check_predictor(name: str, factor: Factor) -> None:
    """Refuse to make a factor silently of what looks like numbers, dates or durations."""
    if factor.origin == "time":
        raise DataError(conversion_advice(name, factor))
    if factor.origin != "text" or not re.search(r"\d", "".join(factor.labels)):
        return
    texts = all_as_seen(factor.labels)
    is_numeral = np.array([bool(_NUMBER.fullmatch(text)) for text in texts])
    is_sure = len(texts) > _MOST_CODES
    if _mostly(_DATE, texts) or _mostly(_DURATION, texts):
        is_likely = len(texts) > 2  # two values give the same fit either way
    elif _mostly(_NUMBER, texts) or (is_numeral.sum() > 1 and is_numeral[factor.codes].mean() > 0.95):
        has_marks = as_seen(name) in texts or any(text.casefold() in _MAY_SAY_MISSING - {"none"} for text in texts)
        is_sure = is_numeral.sum() > _MOST_CODES or has_marks or "," in "".join(np.array(texts)[is_numeral])
        is_likely = len(texts) > 2 or "." in "".join(texts)
    else:
        is_sure, is_likely = False, is_sure and bool(_shared_unit(texts))
    if is_sure or is_likely:
        advice = f"{conversion_advice(name, factor)} If its {len(texts):,} values are labels, write factor() around it."
        if is_sure:
            raise DataError(advice)
        warn(advice, DataWarning)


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
    distinct = set(keys)
    if 2 < len(keys) <= 20 and distinct <= _YES | _NO and distinct & _YES and distinct & _NO:
        keys = ["yes" if key in _YES else "no" for key in keys]
        distinct = set(keys)
    if len(distinct) < len(keys):
        spellings = defaultdict(list)
        for key, text in zip(keys, labels, strict=True):
            spellings[key].append(text)
        alike = [each for each in spellings.values() if len(each) > 1]
        warn(
            f"{name!r} has labels that differ only in case or spelling, and count as different levels: "
            f"{listing(alike)}. If they are the same, merge them, as with .replace({alike[0][1]!r}, {alike[0][0]!r}).",
            DataWarning,
        )
    if factor.origin == "text":
        _check_words(name, factor, labels, keys, distinct)


def _check_words(name: str, factor: Factor, labels: list[str], keys: list[str], distinct: set[str]) -> None:
    for code in factor.codes[-3:].tolist():
        if keys[code].rstrip(":") in _SUMMARY_ROWS and np.count_nonzero(factor.codes == code) == 1:
            raise DataError(
                f"{name!r} is {labels[code]!r} in one row at the end, which looks like a summary of the others. "
                "Remove that row or, if it is an observation, write factor() around the column."
            )
    if distinct.isdisjoint(_MAY_SAY_MISSING | {"", "n.a"}):  # the gists of '.' and 'n.a.'
        return
    # 'Na' can be sodium, and '-' the opposite of '+'.
    marks = [
        text
        for text, seen in zip(labels, all_as_seen(labels), strict=True)
        if seen.casefold() in _SAY_MISSING or seen == "NA" or (seen == "-" and "+" not in distinct)
    ]
    if marks:
        warn(
            f"{name!r} has the label {listing(marks)}, which counts as a level. If it means missing, "
            "replace it with None; if not, write factor() around the column.",
            DataWarning,
        )


def check_last_row(name: str, response: Value) -> None:
    """Warn if the last response is the sum of the others."""
    if not isinstance(response, np.ndarray) or len(response) <= 10 or response[-1] <= max(response[0], 0):
        return
    others = response[:-1]
    if abs(np.nansum(others) / response[-1] - 1) < 1e-4 and np.count_nonzero(others > 0) >= 10:
        warn(
            f"The last value of {name} is the sum of all the others, as in a row of totals. If it is one, remove it.",
            DataWarning,
        )
