"""The columns and groupings of a fit that a figure is asked to show."""

from typing import Any

import numpy as np

from lmerpy.arrays import Ints
from lmerpy.design.design import Design, Grouping
from lmerpy.design.values import Factor, as_factor, crossed
from lmerpy.errors import ArgumentError, LimitError, suggestion
from lmerpy.formula.model import grouping_name
from lmerpy.inference.specs import name_list
from lmerpy.models.fit import Fit


def response_name(fit: Fit) -> str:
    """Of `cbind(successes, failures)`, that of the successes."""
    response = fit.design.formula.response
    assert response is not None
    return (response.children[0] if response.text.startswith("cbind(") else response).text.strip("`")


def success_name(fit: Fit) -> str:
    """Of a binomial response, with the level that counts as a success."""
    answers = fit.design.response
    if isinstance(answers, Factor) and answers.origin != "logical" and len(answers.levels) == 2:
        return f"{response_name(fit)} = {answers.labels[1]}"
    return response_name(fit)


def column(design: Design, name: str) -> Any:
    """A column of the data in the rows used: numbers or a `Factor`."""
    return design.table.read(name)[design.rows.used]


def grouping_named(design: Design, group: str | None) -> Grouping:
    """By default, the formula's first, and of `a/b` that is `a`."""
    if not design.terms:
        raise ArgumentError("This model has no groups. Fit one with a term such as (1 | g).")
    if group is None:
        first = min(design.formula.bars[0].groupings, key=len) if design.formula.bars else ()
        return design.groupings.get(grouping_name(first), design.terms[0].grouping)
    groupings = {name.strip("`"): grouping for name, grouping in design.groupings.items()} | design.groupings
    if not isinstance(group, str) or group not in groupings:
        raise ArgumentError(f"The model has no grouping {group!r}. {suggestion(group, design.groupings)}")
    return groupings[group]


def combinations(design: Design, by: Any, most: int, things: str) -> tuple[Ints, list[str]]:
    """Each row's combination of the `by` columns, and their labels. Each needs one of at most `most` `things`."""
    names = name_list("by", by)
    if not names:
        return np.zeros(design.n, dtype=np.intp), [""]
    factors = [as_factor(column(design, name)) for name in names]
    if any((factor.codes < 0).any() for factor in factors):
        raise ArgumentError(f"by={by!r} is missing in some rows of the fit. Fill it in, or choose another column.")
    codes, parts = crossed(factors)
    count = parts.shape[1]
    if count > most:
        raise LimitError(f"by={by!r} would need {count:,} {things}; the limit is {most}. Choose fewer values.")
    named = list(zip(names, factors, parts, strict=True))
    return codes, [", ".join(f"{n} = {f.labels[p[cell]]}" for n, f, p in named) for cell in range(parts.shape[1])]
