"""Named draws by chain: what summaries, intervals and plots need of a fit or of any other sample."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.boundary import public
from lmerpy.errors import ArgumentError, as_list, listing, suggestion


class NamedDraws:
    """S draws of each parameter, chain after chain. A subclass supplies the first three members."""

    sample_stats: Mapping[str, np.ndarray]  # each (chains, draws), under ArviZ's names

    @property
    def chains(self) -> int:
        raise NotImplementedError

    @cached_property
    def parameters(self) -> dict[str, dict[str, Floats]]:
        """The draws (S,) by kind of parameter, and then by name."""
        raise NotImplementedError

    @cached_property
    def derived(self) -> dict[str, dict[str, Floats]]:
        """Further quantities, which are shown only when they are asked for."""
        return {}

    def selected(self, pars: Any = None, regex_pars: Any = None) -> dict[str, Floats]:
        """The parameters that have one of these names or kinds, or match one of these patterns; else all."""
        is_all = pars is None and regex_pars is None
        kinds = self.parameters if is_all else self.parameters | self.derived
        everything = {name: values for kind in kinds.values() for name, values in kind.items()}
        if is_all:
            return everything
        names: list[str] = []
        for name in _strings("pars", pars):
            if name not in everything and name not in kinds:
                raise ArgumentError(f"There is no parameter {name!r}. {suggestion(name, everything)}")
            names += [name] if name in everything else kinds[name]
        for pattern in _strings("regex_pars", regex_pars):
            try:
                names += filter(re.compile(pattern).search, everything)
            except re.error as error:
                raise ArgumentError(f"regex_pars={pattern!r} is no regular expression: {error}.") from None
        if not names:
            raise ArgumentError(f"No parameter was selected. Choose from {listing(everything)}.")
        return {name: everything[name] for name in names}

    @property
    def population(self) -> dict[str, Floats]:
        """All parameters but the groups' own effects."""
        return {name: x for kind, named in self.parameters.items() if kind != "varying" for name, x in named.items()}

    def by_chain(self, values: Floats) -> Floats:
        """(S, ...) to (chains, draws, ...)."""
        return values.reshape(self.chains, len(values) // self.chains, *values.shape[1:])

    @public
    def to_frame(self, pars: Any = None, regex_pars: Any = None) -> pd.DataFrame:
        """The draws, chain after chain, with a column for each parameter. `summary` explains the arguments."""
        chosen = self.selected(pars, regex_pars)
        return pd.DataFrame(np.array(list(chosen.values())).T, columns=list(chosen), copy=False)


def _strings(argument: str, given: Any) -> list[str]:
    items = as_list(given)
    if not all(isinstance(item, str) for item in items):
        raise ArgumentError(f"{argument} must be a string or a list of strings, not {given!r}.")
    return items
