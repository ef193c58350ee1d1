"""Documents of earlier versions of the format, brought up to today's, so that the decoders read only one form."""

from collections.abc import Callable
from typing import Any

Document = dict[str, Any]


def _from_version_1(document: Document) -> None:
    """Version 1 was written by release 0.1.0."""
    if "design" in document:
        document["design"]["single_bar_coding"] = True  # || and ar1() had no coding of their own


_STEPS: dict[int, Callable[[Document], None]] = {1: _from_version_1}


def migrate(document: Document) -> None:
    """Change `document` in place. Its "version" stays that of the file."""
    for version, step in _STEPS.items():
        if document["version"] <= version:
            step(document)
