"""lmerpy's errors and warnings, the phrases that their messages share, and the checks of plain arguments."""

import difflib
import functools
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from types import FrameType
from typing import Any

_ALIKE = 0.75  # the share of their letters that two spellings of one name have in common
_IS_SILENT = ContextVar("is_silent", default=False)
_INNER_FILES = (os.path.dirname(__file__) + os.sep, functools.wraps.__code__.co_filename)


class LmerpyError(Exception):
    """The base of every error that lmerpy raises on purpose."""


class FormulaError(LmerpyError, ValueError):
    """The formula cannot be read, or asks for something that does not exist."""


class DataError(LmerpyError, ValueError):
    """The data cannot support the model."""


class ArgumentError(LmerpyError, ValueError):
    """An argument has a value that the function cannot use."""


class KeywordError(ArgumentError, TypeError):
    """The function has no argument of this name."""


class LimitError(LmerpyError, ValueError):
    """The job is beyond a documented limit of size."""


class SavedFitError(LmerpyError, ValueError):
    """The file is no saved fit, is damaged, or comes from a later release."""


class LmerpyWarning(UserWarning):
    """The base of every warning that lmerpy gives."""


class FormulaWarning(LmerpyWarning):
    """The formula is valid, but probably not what was meant."""


class DataWarning(LmerpyWarning):
    """The data are usable, but probably not what was meant."""


class RankWarning(LmerpyWarning):
    """Some parameters cannot be told apart with these data."""


class SingularFitWarning(LmerpyWarning):
    """A covariance matrix was estimated at its boundary."""


class SeparationWarning(LmerpyWarning):
    """The fixed effects predict some responses perfectly, so their estimates are infinite."""


class PriorWarning(LmerpyWarning):
    """A prior conflicts with the data."""


class ConvergenceWarning(LmerpyWarning):
    """The search for the estimates could not show that it had reached an optimum."""


def _caller() -> tuple[FrameType, int]:
    """The nearest frame outside lmerpy, and how many frames up from our own caller it is."""
    frame = sys._getframe(1)
    depth = 0
    while frame.f_back and frame.f_code.co_filename.startswith(_INNER_FILES):
        frame = frame.f_back
        depth += 1
    return frame, depth


def warn(message: str, category: type[LmerpyWarning]) -> None:
    """Give a warning that points at the user's line, however deep in lmerpy it arises."""
    if not _IS_SILENT.get():
        _, depth = _caller()
        warnings.warn(message, category, stacklevel=depth + 1)


@contextmanager
def silenced() -> Iterator[None]:
    """Without lmerpy's warnings in this thread. A warning filter would reach the others too."""
    token = _IS_SILENT.set(True)
    try:
        yield
    finally:
        _IS_SILENT.reset(token)


def callers_name_for(value: object) -> str | None:
    """The variable in which the user holds `value`, to label output as R does."""
    frame, _ = _caller()
    for name, held in list(frame.f_locals.items()):
        if held is value and not name.startswith(("_", "@", ".")):  # those are IPython's, pytest's and Python's own
            return name
    return None


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, quoted, and a count of the rest."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _gist(name: object) -> str:
    """Without letter case, spaces, underscores and dots."""
    return re.sub(r"[\s_.]", "", str(name)).casefold()


def _is_slip(typed: str, meant: str) -> bool:
    """Whether one is probably the other mistyped or cut short. Another number, or one letter of three, is not."""
    if re.sub(r"\d+", "0", typed) == re.sub(r"\d+", "0", meant):
        return typed == meant
    is_cut_short = len(typed) >= 3 and meant.startswith(typed)
    is_shuffled = typed[:1] == meant[:1] and sorted(typed) == sorted(meant)
    return is_cut_short or is_shuffled or difflib.SequenceMatcher(None, typed, meant).ratio() >= _ALIKE


def likely(name: object, known: Iterable[object]) -> object | None:
    """The known name that was probably meant, if any."""
    by_gist = {_gist(option): option for option in known}
    typed = _gist(name)
    nearest = difflib.get_close_matches(typed, by_gist, n=5, cutoff=0.5)
    return next((by_gist[gist] for gist in nearest if _is_slip(typed, gist)), None)


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the known name that was probably meant, or else lists some."""
    options = list(dict.fromkeys(known))
    meant = likely(name, options)
    if meant is not None:
        return f"Did you mean {meant!r}?"
    return f"Choose from {listing(options, 12)}." if options else "There are none."


def as_list(given: Any) -> list[Any]:
    """An argument that takes None, one item or several."""
    if given is None:
        return []
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [given]


def whole_number(argument: str, value: Any, least: int = 1) -> int:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and float(value) >= least and value % 1 == 0):
        raise ArgumentError(f"{argument} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def probability(argument: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ArgumentError(f"{argument} must lie between 0 and 1, as 0.95 does; {value!r} does not.")
    return float(value)


def flag(argument: str, value: Any) -> bool:
    """Refuses strings, since "FALSE" would count as true."""
    if isinstance(value, str) or value not in (True, False):
        raise ArgumentError(f"{argument} must be True or False, not {value!r}.")
    return bool(value)


def choose(argument: str, value: object, options: Sequence[str]) -> str:
    """The option that `value` names, in any letter case."""
    for option in options:
        if str(value).casefold() == option.casefold():
            return option
    raise ArgumentError(f"{argument}={value!r} is not known. Choose from {listing(options, 60)}.")
