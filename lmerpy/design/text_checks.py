"""Notice text columns that were meant to be something else."""

import re
from collections import defaultdict

from lmerpy.design.values import Factor
from lmerpy.errors import DataError, DataWarning, listing, warn

_NUMBER = re.compile(r"[-+\u2212]?[$€£]?(\d[\d.,'\s]*|[.,]\d+)([eE][-+]?\d+)?\s?[%€]?")
_MISSING_MARKS = {"na", "n/a", "n.a.", "#n/a", "nan", "<na>", "null", "missing", ".", "-", "--", "?"}
_PLAUSIBLE_CODES, _MOST_CODES = 8, 20  # numerals serve as labels for a few levels, not for many


def conversion_advice(name: str, factor: Factor) -> str:
    """What a column that should hold numbers was found to hold, and how to convert it."""
    if factor.origin == "time":
        return (
            f"{name!r} holds dates or times, whose unit as a number is ambiguous. Convert it, "
            f"as in (data[{name!r}] - start).dt.days, or write factor() around it."
        )
    words = [text for text in factor.labels if not _NUMBER.fullmatch(text.strip())]
    if len(words) == len(factor.labels):
        return f"{name!r} holds labels ({listing(words, 3)}), not numbers. Use a numeric column."
    commas = [text for text in factor.labels if "," in text and text not in words]
    found = [f"commas, as in {text!r}" for text in commas[:1]] + [listing(words, 3)] * bool(words)
    source = f"data[{name!r}]" + (".str.replace(',', '.')" if commas else "")
    remedy = f"pd.to_numeric({source}{', errors=' + repr('coerce') if words else ''})"
    return (
        f"{name!r} holds numbers stored as text{' (found ' + ' and '.join(found) + ')' if found else ''}. "
        f"Convert it with {remedy}{', if those are decimal commas' if commas else ''}."
    )


def check_predictor(name: str, factor: Factor) -> None:
    """Refuse to make a factor silently of what looks like a numeric column."""
    if factor.origin == "time":
        raise DataError(conversion_advice(name, factor))
    if factor.origin != "text":
        return
    texts = [text.strip() for text in factor.labels]
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    marks = [text for text in texts if text.casefold() in _MISSING_MARKS]
    if len(numbers) < max(2, 0.8 * (len(texts) - len(marks))):
        return
    message = f"{conversion_advice(name, factor)} If its {len(texts):,} values are labels, write factor() around it."
    if marks or len(numbers) > _MOST_CODES or any("," in text for text in numbers):
        raise DataError(message)
    if len(numbers) > _PLAUSIBLE_CODES or any("." in text for text in numbers):
        warn(message, DataWarning)


def check_labels(name: str, factor: Factor) -> None:
    """Warn of labels that differ only in letter case or outer spaces, or that say 'missing'."""
    if not (len(factor.levels) and isinstance(factor.levels[0], str)):
        return
    keys = [str(level).strip().casefold() for level in factor.levels]
    if len(set(keys)) < len(keys):
        spellings = defaultdict(list)
        for key, level in zip(keys, factor.levels, strict=True):
            spellings[key].append(level)
        warn(
            f"{name!r} has labels that differ only in case or spaces, and count as different levels: "
            f"{listing(each for each in spellings.values() if len(each) > 1)}. "
            "To merge them, use .str.strip().str.lower().",
            DataWarning,
        )
    if factor.origin == "text" and (marks := {"nan", "n/a", "#n/a", "<na>", "null"}.intersection(keys)):
        warn(
            f"{name!r} has the label {listing(sorted(marks))}, which counts as a level. "
            "If it means missing, replace it with None.",
            DataWarning,
        )
