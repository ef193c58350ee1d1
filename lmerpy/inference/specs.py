"""Read which means are wanted: a name, a list of names, or a formula such as "pairwise ~ a * b | c"."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from lmerpy.errors import ArgumentError

_NAME = re.compile(r"`([^`]+)`|(?:factor|ordered|as\.factor|C)\(|([^\s*+:,()`]+)")
_UNQUOTED = r"(?=[^`]*(?:`[^`]*`[^`]*)*$)"  # an even number of backticks follows


def name_list(argument: str, given: Any) -> list[str]:
    """The distinct names in an argument that takes one name, several or None."""
    if given is None:
        return []
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"{argument} must be a variable's name or a list of names, not {given!r}.")
    return list(dict.fromkeys(names))


class Specs(NamedTuple):
    compared: list[str]
    by: list[str]
    method: str  # of the contrasts, from the formula's left side; may be empty

    @classmethod
    def read(cls, specs: Any, by: Any, columns: Collection[str]) -> "Specs":
        """Text that is one of `columns` is that name, whatever characters it has."""
        groups = name_list("by", by)
        method = ""
        if isinstance(specs, str) and specs not in columns:
            for call in (name for name in columns if name.endswith(")")):  # such as ave(x, g)
                specs = re.sub(rf"(?<![\w.]){re.escape(call)}{_UNQUOTED}", r"`\g<0>`", specs)
            *left, right = re.split("~" + _UNQUOTED, specs)
            main, *given = re.split(r"\|" + _UNQUOTED, right, maxsplit=1)
            method = "~".join(left).strip()
            specs = _names_in(main)
            groups = name_list("by", [*_names_in("".join(given)), *groups])
        return cls([name for name in name_list("specs", specs) if name not in groups], groups, method)

    @property
    def names(self) -> list[str]:
        return [*self.compared, *self.by]

    def with_nests(self, nests: Mapping[str, list[str]]) -> "Specs":
        """With the factors that those named are nested in."""
        compared = list(self.compared)
        for name in compared:  # grows, for a nest that is itself nested
            compared += [outer for outer in nests.get(name, []) if outer not in (*compared, *self.by)]
        by = list(dict.fromkeys([*self.by, *(outer for name in self.by for outer in nests.get(name, []))]))
        return Specs([name for name in compared if name not in by], by, self.method)


def _names_in(side: str) -> list[str]:
    return [quoted or plain for quoted, plain in _NAME.findall(side) if quoted or plain not in ("", "1")]
