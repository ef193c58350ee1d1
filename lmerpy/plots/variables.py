"""The columns and groupings of a fit that a figure is asked to show."""

from typing import Any

import pandas as pd

from lmerpy.design.design import Design, Grouping
from lmerpy.design.values import Factor
from lmerpy.errors import ArgumentError, suggestion
from lmerpy.models.fit import Fit


def response_name(fit: Fit) -> str:
    assert fit.design.formula.response is not None
    return fit.design.formula.response.text.strip("`")


def family_name(fit: Fit) -> str:
    return fit.family.name if hasattr(fit, "family") else "gaussian"


def column(design: Design, name: str) -> Any:
    """A column of the data in the rows used: numbers or a `Factor`."""
    return design.table.read(name)[design.rows.used]


def as_series(values: Any) -> pd.Series:
    """What `column` gave, as `newdata` takes it."""
    if not isinstance(values, Factor):
        return pd.Series(values)
    if values.origin == "logical":
        return pd.Series(values.codes == 1)
    return pd.Series(pd.Categorical.from_codes(values.codes, pd.Index(values.levels), values.ordered))


def grouping_named(design: Design, group: str | None) -> Grouping:
    """By default, that of the first term."""
    if not design.terms:
        raise ArgumentError("This model has no groups. Fit one with a term such as (1 | g).")
    if group is None:
        return design.terms[0].grouping
    groupings = {name.strip("`"): each for name, each in design.groupings.items()} | design.groupings
    if not isinstance(group, str) or group not in groupings:
        raise ArgumentError(f"The model has no grouping {group!r}. {suggestion(group, design.groupings)}")
    return groupings[group]
