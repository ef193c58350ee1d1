"""Say what a column of labels holds in place of numbers, and how to convert it."""

import re

from lmerpy.design.reading import are_numbers
from lmerpy.design.spelling import all_as_seen, as_seen
from lmerpy.design.values import Factor
from lmerpy.errors import listing

NUMBER = re.compile(r"[-+\u2212]?[$€£]?(\d[\d.,\uff0e'\u2019\s]*|[.,]\d+)([eE][-+]?\d+)?\s?[%€]?")
DATE = re.compile(
    r"(\d{1,4}([-/.])\d\d?\2\d{2,4}|\d\d?[-. ]+[^\W\d]{3,9}[-., ]+\d{2,4}|[^\W\d]{3,9}\.? \d\d?, \d{4})([ T]\d.*)?"
)
DURATION = re.compile(r"(\d+ days?,? )?\d+:[0-5]\d(:[0-5]\d)?([.,]\d+)?( ?[AP]M)?")
SAY_MISSING = {"nan", "n/a", "n.a.", "#n/a", "<na>", "null", "#null!", "#div/0!", "#value!", "#ref!", ".", "?"}
MAY_SAY_MISSING = SAY_MISSING | {"na", "none", "missing", "-", "--", "\u2013", "\u2014"}

_WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*( ?[^\d\s]{1,8})")
_THOUSANDS_COMMAS = re.compile(r"\D*[1-9]\d{0,2}(,\d{3})+(\.\d+)?\D*")
_DECIMAL_COMMA = re.compile(r"[^,]*,[^,.]+")
_MOST_LABELS = 0.8  # the share that must have a form for the column to be of that kind
_FULL_WIDTH = "\uff00"  # where the wide forms of digits and punctuation begin


def mostly(pattern: re.Pattern[str], texts: list[str]) -> bool:
    """Whether most of the labels, marks for missing aside, have this form."""
    matches = sum(1 for text in texts if pattern.fullmatch(text))
    present = sum(text.casefold() not in MAY_SAY_MISSING for text in texts)
    return matches >= 2 and matches >= _MOST_LABELS * present


def shared_unit(texts: list[str]) -> str | None:
    matches = [_WITH_UNIT.fullmatch(text) for text in texts if not NUMBER.fullmatch(text)]
    units = {match[1] for match in matches if match}
    return units.pop() if len(units) == 1 and mostly(_WITH_UNIT, texts) else None


def conversion_advice(name: str, factor: Factor) -> str:
    """What a column that should hold numbers was found to hold, and how to convert it."""
    column = f"data[{name!r}]"
    texts = all_as_seen(factor.labels)
    if factor.origin == "time":
        return (
            f"{name!r} holds dates or times, or durations, whose unit as a number is ambiguous. Convert it, as in "
            f"({column} - start).dt.days or {column}.dt.total_seconds(), or write factor() around it."
        )
    if factor.origin == "declared" and are_numbers(factor.levels).any():
        return _categorical_advice(name, factor)
    if as_seen(name) in texts:
        return (
            f"{name!r} holds its own name, so the header is repeated among the rows. Remove those rows from the file, "
            f"or with data[{column} != {name!r}] and then pd.to_numeric on the columns of numbers."
        )
    if mostly(DATE, texts):
        return (
            f"{name!r} holds dates stored as text ({listing(texts, 2)}). Convert it with "
            f"pd.to_datetime({column}, format=...), then count the days from a start."
        )
    if mostly(DURATION, texts):
        return (
            f"{name!r} holds times or durations stored as text ({listing(texts, 2)}). Write them as h:mm:ss, "
            f"then convert it with pd.to_timedelta({column}).dt.total_seconds()."
        )
    unit = shared_unit(texts)
    if unit:
        return (
            f"{name!r} holds numbers with a unit ({listing(texts, 2)}). "
            f"Remove the unit with {column}.str.removesuffix({unit!r}), then use pd.to_numeric."
        )
    if any(map(NUMBER.fullmatch, texts)):
        return _numerals_advice(name, factor.labels)
    return f"{name!r} holds labels ({listing(texts, 3)}), not numbers. Use a numeric column."


def _categorical_advice(name: str, factor: Factor) -> str:
    is_number = are_numbers(factor.levels)
    found = f"{name!r} is a categorical of numbers ({listing(factor.levels[is_number].tolist(), 2)})"
    if is_number.all():
        return f"{found}. Convert it with data[{name!r}].astype(float)."
    return (
        f"{found} and labels ({listing(factor.levels[~is_number], 3)}), as from an SPSS or Stata file. Read the file "
        "again with convert_categoricals=False, and set any codes for missing to NaN."
    )


def _numerals_advice(name: str, labels: list[str]) -> str:
    numerals = [text for text in labels if NUMBER.fullmatch(as_seen(text))]
    words = [text for text in labels if not NUMBER.fullmatch(as_seen(text))]
    with_commas = [text for text in numerals if "," in text]
    found = [f"commas, as in {text!r}" for text in with_commas[:1]]
    if words:
        found.append(listing(words, 3))
    examples = "found " + " and ".join(found) if found else listing(numerals, 2)

    remedies = []
    for condition, separators in _readings(numerals, with_commas).items():
        steps = _cleaning(numerals) + separators
        source = f"data[{name!r}].astype('string'){steps}" if steps else f"data[{name!r}]"
        # Coercion is also for blank cells, which are missing here but not to pandas.
        remedies.append(f"pd.to_numeric({source}, errors='coerce'){condition}")
    advice = f"{name!r} holds numbers stored as text ({examples}). Convert it with {', or with '.join(remedies)}."
    return f"{advice} The other values become missing." if words else advice


def _cleaning(numerals: list[str]) -> str:
    """The pandas calls that leave only ASCII digits, signs and separators."""
    characters = set("".join(numerals))
    steps = ""
    if any(character >= _FULL_WIDTH for character in characters):
        steps += ".str.normalize('NFKC')"
    if "\u2212" in characters:
        steps += ".str.replace('\u2212', '-')"
    if any(mark in "$€£%'\u2019" or mark.isspace() or not mark.isprintable() for mark in characters):
        steps += ".str.replace('[^-+.,0-9eE]', '', regex=True)"
    return steps


def _readings(numerals: list[str], with_commas: list[str]) -> dict[str, str]:
    """For each way to read the separators, its condition and its pandas calls. '1,234' can be read in two."""
    # In '1.234,5' and '1.234.567' the points mark thousands.
    has_grouping_points = any("." in text for text in with_commas) or any(text.count(".") > 1 for text in numerals)
    without_points = ".str.replace('.', '')" if has_grouping_points else ""
    if not with_commas:
        return {"": without_points}
    readings = {}
    if all(map(_THOUSANDS_COMMAS.fullmatch, with_commas)):
        readings[" if the commas mark thousands"] = ".str.replace(',', '')"
    if not readings or all(map(_DECIMAL_COMMA.fullmatch, with_commas)):
        readings[" if those are decimal commas"] = without_points + ".str.replace(',', '.')"
    return readings
