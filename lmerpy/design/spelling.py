"""Which differences between two pieces of text cannot be seen, and which are probably slips."""

import re
import unicodedata
from collections.abc import Sequence

SEPARATOR = "\0"  # Joined by it, 100,000 labels pass through one string operation.
_INVISIBLE = dict.fromkeys(map(ord, "\xad\u200b\u200e\u200f\u2060\ufeff" + SEPARATOR))
_LEADING_ZEROS = re.compile(SEPARATOR + r"0+(?=\d)")


def as_seen(text: str) -> str:
    """The text without invisible marks or spare spaces, and with each accented letter in one form."""
    return " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE)).split())


def all_as_seen(texts: list[str]) -> list[str]:
    """`as_seen` of each. It is the very same list if all are plain and none is blank."""
    joined = f" {' '.join(texts)} "
    is_plain = joined.isprintable() and "  " not in joined and unicodedata.is_normalized("NFC", joined)
    return texts if is_plain else [as_seen(text) for text in texts]


def gists(texts: Sequence[str]) -> list[str]:
    """Each text without its case, its letters' width, leading zeros or a final '.' or '.0'."""
    joined = SEPARATOR.join(["", *all_as_seen(list(texts)), ""])
    joined = _LEADING_ZEROS.sub(SEPARATOR, unicodedata.normalize("NFKC", joined).casefold())
    return joined.replace(".0" + SEPARATOR, SEPARATOR).replace("." + SEPARATOR, SEPARATOR).split(SEPARATOR)[1:-1]
