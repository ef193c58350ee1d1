"""`ave(x, g)` and `center(x, by = g)`: the parts of a predictor between and within groups (Mundlak 1978)."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats, Ints
from lmerpy.design import transformations
from lmerpy.design.operands import Memory, known_values, numbers
from lmerpy.design.values import Factor, as_groups, crossed, is_missing
from lmerpy.formula.nodes import Call, Node

# From the formula's names to those of pandas.
_STATISTICS = {
    "mean": "mean", "median": "median", "min": "min", "max": "max", "sum": "sum",
    "sd": "std", "var": "var", "length": "count",
}  # fmt: skip
_ARGUMENT_ORDER = {"x": 0, None: 1, "by": 2, "g": 2, "time": 3, "k": 4}  # by keyword, in ave(), center() and lag()


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """The mean, or another statistic, of each of G groups, which are combinations of m variables."""

    levels: tuple[np.ndarray, ...]  # of each variable
    parts: Ints  # (m, G): each group's code in each variable
    means: Floats  # (G,)
    otherwise: float | None = None  # for any other group, in place of the mean of its new rows

    def places(self, factors: list[Factor]) -> Ints:
        """(n,): each row's group, or -1 if it is new or missing."""
        codes = [factor.on_levels(levels).codes for factor, levels in zip(factors, self.levels, strict=True)]
        return pd.MultiIndex.from_arrays(list(self.parts)).get_indexer(pd.MultiIndex.from_arrays(codes))

    def only(self, factors: list[Factor]) -> Self:
        """With no trace of the groups that these rows lack."""
        places = self.places(factors)
        kept = np.unique(places[places >= 0])
        members = [
            Factor(codes[kept], levels).without_unused_levels()
            for codes, levels in zip(self.parts, self.levels, strict=True)
        ]
        parts = np.array([member.codes for member in members])
        return replace(self, levels=tuple(member.levels for member in members), parts=parts, means=self.means[kept])


@dataclass(frozen=True)
class HeldMean:
    """In place of `GroupMeans`: one value for every row, whatever its group."""

    value: float


def ave(memory: Memory, x: Any, *groupings: Any, FUN: Any = "mean") -> Floats:
    """(n,): the statistic of the known values of x in each row's group. A new group gets that of its new rows."""
    name = str(FUN).removeprefix("np.") if FUN != "np.var" else FUN  # NumPy's variance has another divisor
    if not isinstance(FUN, str) or name not in _STATISTICS:
        raise ValueError(f"FUN must be one of {', '.join(_STATISTICS)}; for another, compute a column")
    if not groupings:
        raise ValueError("it needs a grouping, as in ave(x, g); the overall mean is mean(x)")
    values = numbers(x)
    factors = grouping_factors(groupings)
    if np.shape(values) != (len(factors[0]),):
        raise ValueError("it needs a column, not a single value")
    own, own_places = statistic_by_group(values, factors, _STATISTICS[name])
    own_means = np.append(own.means, np.nan)[own_places]
    if not memory.replaying:
        known_values(x)  # refuses infinite values
        memory(lambda: own)
        return own_means
    fitted = memory.learnt[memory.key]
    if isinstance(fitted, HeldMean):
        return np.full(len(values), fitted.value)
    fitted_means = np.append(fitted.means, np.nan)[fitted.places(factors)]
    return np.where(np.isnan(fitted_means), own_means if fitted.otherwise is None else fitted.otherwise, fitted_means)


def center(memory: Memory, x: Any, center: Any = True, *, scale: Any = False, by: Any = None) -> Floats:
    """x less its mean, or less the mean of its group."""
    if by is None:
        if isinstance(center, Factor) or np.ndim(center):
            raise ValueError("name the grouping, as in center(x, by = g)")
        return transformations.scale(memory, x, center, scale)
    if center is not True or scale is not False:
        raise ValueError("with by, it takes no other argument; write several groupings as by = a:b")
    return numbers(x) - ave(memory, x, by)


def grouping_factors(groupings: tuple[Any, ...]) -> list[Factor]:
    """A crossing such as a:b arrives as a tuple."""
    factors = []
    for grouping in groupings:
        factors += grouping_factors(grouping) if isinstance(grouping, tuple) else [as_groups("The grouping", grouping)]
    return factors


def statistic_by_group(values: Floats, factors: list[Factor], statistic: str) -> tuple[GroupMeans, Ints]:
    """The means, and each row's place among them (n,), which is -1 where its group is missing."""
    complete = np.flatnonzero(~np.any([is_missing(factor) for factor in factors], axis=0))
    places = np.full(len(values), -1)
    places[complete], parts = crossed([factor[complete] for factor in factors])
    groups = pd.Series(values[complete]).groupby(places[complete])
    means = groups.agg(statistic).where(groups.count() > 0).to_numpy(np.float64)
    return GroupMeans(tuple(factor.levels for factor in factors), parts, means), places


def arguments_of(call: Call) -> tuple[Node, list[Node]]:
    """The x of a call that has learnt group means, and its grouping variables. The last of lag()'s is its time."""
    given = [(keyword, node) for keyword, node in call.arguments if keyword not in ("FUN", "center", "scale")]
    given.sort(key=lambda argument: _ARGUMENT_ORDER[argument[0]])
    if call.function.endswith("lag"):
        given = given[:3]  # x, g and time, without k
    elif call.function.endswith("center"):
        given = [given[0], given[-1]]  # x and by, without a TRUE between them
    x, *groupings = (node for _, node in given)
    return x, [member for grouping in groupings for member in _members(grouping)]


def _members(grouping: Node) -> list[Node]:
    if isinstance(grouping, Call) and grouping.function == ":":
        return list(grouping.children)
    return [grouping]
