"""Short names for the rows and columns of a correlation table, by the rule that R documents."""

from collections import Counter
from collections.abc import Sequence


def _shortened(name: str, length: int) -> str:
    """Drop, from the right, lower-case vowels, then lower-case letters, then anything; word starts stay."""
    letters = list(name.strip())
    for droppable in (lambda c: c in "aeiou", str.islower, lambda c: not c.isspace()):
        for place in range(len(letters) - 1, 0, -1):
            is_too_long = len(letters) - letters.count(" ") > length
            starts_word = letters[place - 1] == " "
            if is_too_long and not starts_word and droppable(letters[place]):
                del letters[place]
    short = "".join(letters)
    return short if len(short) <= length else short.replace(" ", "")


def abbreviations(names: Sequence[str], length: int) -> list[str]:
    """Names of about `length` characters, longer where they would otherwise collide."""
    short = [_shortened(name, length) for name in names]
    for longer in range(length + 1, max(map(len, names)) + 1):
        counts = Counter(short)
        short = [
            _shortened(name, longer) if counts[brief] > 1 else brief for name, brief in zip(names, short, strict=True)
        ]
    return short
