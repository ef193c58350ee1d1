"""Keep the rows that a model left out from its file, and refuse an update that would need them."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Bools, Ints
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.process.design import Formulas
from lmerpy.bayes.process.family import ProcessFamily
from lmerpy.bayes.stan import _as_family
from lmerpy.design.design import Options
from lmerpy.design.evaluate import Scope
from lmerpy.design.functions import STATEFUL
from lmerpy.design.rows import subset_mask
from lmerpy.design.table import Table
from lmerpy.design.values import Factor, Matrix, Value, is_missing
from lmerpy.design.variables import columns_of, variables_in, variables_of
from lmerpy.errors import DataError, counted
from lmerpy.formula.model import parse_formula, updated
from lmerpy.formula.nodes import Call, Name, Node
from lmerpy.models.fit import Fit, LikelihoodFit
from lmerpy.models.refits import update

_LABELLING = {"factor", "as.factor", "ordered", "as.ordered", "relevel", "C"}  # unused levels go anyway


@dataclass(frozen=True, eq=False)
class Withheld:
    """The rows whose values are not in the file."""

    rows: Bools
    gaps: Mapping[str, Ints]  # for each variable of the saved model, those of them in which it was missing
    unlabelled: Bools  # those whose labels are not there either


class SavedTable(Table):
    """The data of a loaded fit. Withheld rows keep their places."""

    def __init__(self, data: Any, name: str | None, withheld: Withheld, subset: str | None) -> None:
        super().__init__(data, name)
        self.withheld = withheld
        self.subset = subset  # the text of a condition, and the name of the column that holds its outcome

    def _hint(self, name: str) -> str:
        return (
            "A saved fit holds only the columns that its model uses. Pass data= to update(), or save with "
            f"keep_columns=[{name!r}]. {super()._hint(name)}"
        )


def _blank(column: pd.Series, hidden: Bools) -> pd.Series:
    if hidden.any():
        is_exact = isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu"  # and so has no missing value
        column = (pd.Series(pd.array(column.to_numpy())) if is_exact else column).mask(hidden)
    return column.cat.remove_unused_categories() if isinstance(column.dtype, pd.CategoricalDtype) else column


def _stand_ins(column: pd.Series, hidden: Bools) -> pd.Series:
    """Evenly spaced numbers with the mean and variance of the hidden ones; for other types, a visible value."""
    places = np.flatnonzero(hidden & column.notna().to_numpy())
    if column.dtype.kind in "fiu" and len(places) and column.abs().max() < 2**53:
        values, steps = column.to_numpy(np.float64, na_value=np.nan).copy(), np.linspace(-1, 1, len(places))
        values[places] = values[places].mean() + values[places].std() * steps / (steps.std() or 1)
        return pd.Series(values)
    return _blank(_moved(column, places, np.argmin(hidden)), np.zeros_like(hidden))


def _sorted(column: pd.Series, hidden: Bools) -> pd.Series:
    """The hidden values in an order that ties them to no row and to no other column."""
    places = np.flatnonzero(hidden & column.notna().to_numpy())
    values = column.iloc[places]
    return _moved(column, places, places[(values.astype(str) if values.dtype == object else values).array.argsort()])


def _moved(column: pd.Series, places: Ints, sources: Any) -> pd.Series:
    order = np.arange(len(column))
    order[places] = sources
    return column.take(order).reset_index(drop=True)


_DISCLOSURES = (_blank, _stand_ins, _sorted, lambda column, hidden: column)  # from least to most


def _agree(first: Value, second: Value) -> bool:
    if isinstance(first, Factor) and isinstance(second, Factor):
        first, second = first.without_unused_levels(), second.without_unused_levels()
        return first.labels == second.labels and np.array_equal(first.codes, second.codes)
    if isinstance(first, Factor) or isinstance(second, Factor):
        return False
    a, b = (each.columns if isinstance(each, Matrix) else each for each in (first, second))
    return a.shape == b.shape and bool(np.abs(a - b).max() <= 1e-12 * np.abs(a).max())


def redacted(
    columns: Mapping[str, pd.Series], hidden: Bools, scope: Scope, variables: Mapping[str, Node]
) -> dict[str, pd.Series]:
    """The columns with as little of the hidden rows as gives the other rows the variables that they had.

    Hidden rows are blank, unless a transformation such as scale() learnt from them.
    """
    steps = dict.fromkeys(columns, 0)
    shown = {name: _blank(column, hidden) for name, column in columns.items()}

    def is_intact(node: Node) -> bool:
        names = columns_of(node, scope.table)
        if all(shown[name] is columns[name] for name in names):
            return True
        try:
            trial = Scope(Table({name: shown[name] for name in names}), scope.user_functions).variable(node)
        except Exception:  # the user's own function may refuse missing values in any manner
            return False
        whole = scope.variable(node)
        return _agree(whole[~hidden], trial[~hidden]) and bool(is_missing(trial)[is_missing(whole)].all())  # type: ignore[index]

    doubtful = [
        node
        for node in variables.values()
        if not isinstance(node, Name) or columns[node.name].dtype.kind in "iu"  # vast integers with gaps are labels
    ]
    while broken := {name for node in doubtful if not is_intact(node) for name in columns_of(node, scope.table)}:
        least = min(steps[name] for name in broken)
        for name in (name for name in broken if steps[name] == least):
            steps[name] += 1
            shown[name] = _DISCLOSURES[steps[name]](columns[name], hidden)
    return shown


def _learning_calls(nodes: Iterable[Node], options: Options) -> set[str]:
    learners = (STATEFUL.keys() - _LABELLING) | options.functions.keys()
    return {
        call.text
        for node in nodes
        for call in node.walk()
        if isinstance(call, Call) and {call.function, call.function.split(":")[-1].split(".", 1)[-1]} & learners
    }


def check_update(fit: Fit, formula: str | None, changes: Mapping[str, Any]) -> None:
    """Refuse an update of a loaded fit that the original would have made with the withheld rows."""
    table, old = fit.design.table, fit.design.options
    if not (isinstance(table, SavedTable) and table.withheld.rows.any()):
        return
    options = replace(old, **{name: changes[name] for name in changes.keys() & vars(old).keys() - {"functions"}})
    options = replace(options, functions={**old.functions, **(changes.get("functions") or {})})
    source = fit.formula if formula is None else updated(fit.formula, formula)
    if isinstance(fit, BayesFit) and isinstance(family := _as_family(changes.get("family", fit.family)), ProcessFamily):
        source = Formulas(source, table.columns, family).union
    variables, known = variables_of(parse_formula(source), options, table.columns), variables_in(fit.design)
    wanted = table.withheld.rows.copy()
    if not isinstance(options.subset, str) or options.subset == table.subset:
        wanted &= subset_mask(Scope(table, {}), options.subset)
    needed = wanted & table.withheld.unlabelled & str(options.na_action).endswith("exclude")
    arrays = [f"{name}=" for name in ("weights", "offset") if getattr(options, name) is getattr(old, name)]
    for text in table.withheld.gaps.keys() & {*variables, *arrays}:
        wanted[table.withheld.gaps[text]] = False
    if _learning_calls(variables.values(), options) - _learning_calls(known.values(), old):
        needed = table.withheld.rows
    if count := int(np.sum(needed | wanted)):
        raise DataError(
            f"This update needs {counted(count, 'row')} that the saved model left out, and that its file does not "
            "hold. Pass data= to update(), or save with keep_rows=True."
        )


def _guarded(plain_update: Callable[..., Fit]) -> Callable[..., Fit]:
    @functools.wraps(plain_update)
    def guarded(fit: Fit, formula: str | None = None, data: Any = None, **changes: Any) -> Fit:
        if data is None:
            check_update(fit, formula, changes)
        return plain_update(fit, formula, data, **changes)

    return guarded


for _kind in (LikelihoodFit, BayesFit):
    vars(update)["register"](_kind, _guarded(vars(update)["dispatch"](_kind)))
