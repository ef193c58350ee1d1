"""Keep the rows that a model left out from its file, and refuse an update that would need them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Ints
from lmerpy.design.design import Design, Options
from lmerpy.design.evaluate import Scope, bare_name
from lmerpy.design.functions import STATEFUL
from lmerpy.design.rows import subset_mask
from lmerpy.design.table import Table
from lmerpy.design.variables import variables_in, variables_of
from lmerpy.errors import DataError, counted
from lmerpy.formula.model import parse_formula
from lmerpy.formula.nodes import Node, calls_in
from lmerpy.formula.parser import parse
from lmerpy.storage.learnt import LABELLING


@dataclass(frozen=True, eq=False)
class Withheld:
    """The rows whose values are not in the file."""

    rows: Bools
    gaps: Mapping[str, Ints]  # for each variable of the saved model, those of them in which it was missing
    unlabelled: Bools  # those whose labels are not there either
    weightless: Bools  # those that had zero weight or no trials


class SavedTable(Table):
    """The data of a loaded fit. Withheld rows keep their places."""

    def __init__(
        self, data: Any, name: str | None, withheld: Withheld, subset: str | None, learnt: Mapping[str, Any]
    ) -> None:
        super().__init__(data, name)
        self.withheld = withheld
        self.learnt = learnt
        self.weightless = np.flatnonzero(withheld.weightless)
        self.is_first_release = False  # its values are as release 0.1.0 read them
        self.subset = subset  # the text of a condition, and the name of the column that holds its outcome

    def _hint(self, name: str) -> str:
        return (
            "A saved fit holds only the columns that its model uses. Pass data= to update(), or save with "
            f"keep_columns=[{name!r}]. {super()._hint(name)}"
        )

    def check_update(self, design: Design, source: str, options: Options) -> None:
        """Refuse an update that the original fit would have made with the withheld rows."""
        withheld = self.withheld
        old = design.options
        if not withheld.rows.any():
            return
        formula = parse_formula(source, self.columns)
        variables = variables_of(formula, options, self)
        wanted = withheld.rows.copy()
        nodes = list(variables.values())
        if not isinstance(options.subset, str) or options.subset == self.subset:
            wanted &= subset_mask(Scope(self, {}), options.subset)
        elif options.subset not in self:
            nodes.append(parse(options.subset))
        same = [f"{name}=" for name in ("weights", "offset") if _is_same(getattr(options, name), getattr(old, name))]
        if "weights=" in same and formula.response == design.formula.response:
            wanted &= ~withheld.weightless
        # Under na_action="exclude", even an incomplete row needs its label.
        needed = wanted & withheld.unlabelled & str(options.na_action).endswith("exclude")
        for text in withheld.gaps.keys() & {*variables, *same}:
            wanted[withheld.gaps[text]] = False
        if _learning_calls(nodes, options) - _learning_calls(variables_in(design).values(), old) - self.learnt.keys():
            needed = withheld.rows  # a new call such as scale(x) learns from the whole column
        count = int(np.sum(needed | wanted))
        if count:
            raise DataError(
                f"This update needs {counted(count, 'row')} that the saved model left out, and that its file does not "
                "hold. Pass data= to update(), or save with keep_rows=True."
            )


def _is_same(new: Any, old: Any) -> bool:
    return new is old or (isinstance(new, str) and isinstance(old, str) and new == old)


def _learning_calls(nodes: Iterable[Node], options: Options) -> set[str]:
    learners = (STATEFUL.keys() - LABELLING) | set(options.functions or ())
    return {call.text for call in calls_in(nodes) if {call.function, bare_name(call.function)} & learners}


def blanked(column: pd.Series, hidden: Bools) -> pd.Series:
    """The column without the hidden values, and without the levels that no other row has."""
    if hidden.any():
        is_exact = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu"  # and so has no missing value
        column = (pd.Series(pd.array(column.to_numpy())) if is_exact else column).mask(hidden)
    return column.cat.remove_unused_categories() if isinstance(column.dtype, pd.CategoricalDtype) else column
