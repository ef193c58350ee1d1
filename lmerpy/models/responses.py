"""A generalised model's response, in the forms that R takes, as numbers that its family accepts."""

from dataclasses import dataclass, replace

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.design.rows import Rows, refuse_rows
from lmerpy.design.text_checks import check_labels
from lmerpy.design.values import Factor, Matrix
from lmerpy.errors import DataError, listing
from lmerpy.models import checks
from lmerpy.numerics.families import Family, binomial, is_whole


@dataclass(frozen=True, eq=False)
class Response:
    y: Floats  # (n,); for the binomial family, a proportion
    weights: Floats  # (n,): the design's, times the trials of cbind()
    trials: Floats | None = None  # from cbind()
    success: str | None = None  # the label that counts as 1

    def constant(self, family: Family, y: Floats) -> Floats:
        """(...,): the part of the log-likelihood of responses (..., n) that has no parameter in it."""
        if self.trials is None:
            return family.constant(y, self.weights).sum(axis=-1)
        return family.constant(y, self.trials) @ (self.weights / self.trials)


def read_response(design: Design, family: Family, is_vetted: bool = False) -> tuple[Design, Response]:
    """The response, checked against the family's range, and the design without rows of zero trials.

    is_vetted: the model is fitted already, so its labels are not checked for plausibility again.
    """
    assert design.formula.response is not None
    name, value = design.formula.response.text, design.response
    weights = np.ones(design.n) if design.weights is None else design.weights
    if isinstance(family, binomial) and isinstance(value, Matrix):
        return _read_counts(design, name, value, weights)
    if isinstance(family, binomial) and isinstance(value, Factor):
        return design, _read_labels(name, value, weights, is_vetted)
    y = checks.numeric_response(design)
    _refuse(design, ~family.in_range(y, weights), f"{name} is outside the {family.name} family's range", family.support)
    return design, Response(y, weights)


def _refuse(design: Design, bad: np.ndarray, fault: str, support: str) -> None:
    in_table = np.zeros(len(design.table), dtype=bool)
    in_table[design.positions[bad]] = True
    refuse_rows(design.table, in_table, fault, f"It must be {support}.")


def _read_counts(design: Design, name: str, value: Matrix, weights: Floats) -> tuple[Design, Response]:
    counts = value.columns
    if len(counts) != 2:
        raise DataError(f"{name} has {len(counts)} columns. Write cbind(successes, failures).")
    is_average = is_whole(counts * weights) & is_whole(weights) & is_whole(counts.sum(axis=0))  # of the rows counted
    bad = np.any((counts < 0) | ~(is_whole(counts) | is_average), axis=0)
    _refuse(design, bad, f"{name} is negative or fractional", "two counts, of successes and of failures")
    counts, trials = np.where(is_whole(counts), np.round(counts), counts), np.round(counts.sum(axis=0))
    if not trials.any():
        raise DataError(f"{name} has no trials in any of the {design.n:,} rows. Check its columns.")
    if not trials.all():
        used = np.flatnonzero(trials)
        old = design.rows
        rows = Rows(design.positions[used], old.incomplete, np.union1d(old.weightless, design.positions[trials == 0]))
        design = replace(design.take(used), rows=rows, options=design.options)
        counts = counts[:, used]
        trials = trials[used]
        weights = weights[used]
    return design, Response(counts[0] / trials, weights * trials, trials)


def _read_labels(name: str, value: Factor, weights: Floats, is_vetted: bool) -> Response:
    factor = value if len(value.levels) == 2 else value.without_unused_levels()
    if len(factor.levels) != 2:
        raise DataError(
            f"A binomial response has 2 levels, but {name} has {len(factor.levels):,}: {listing(factor.labels)}. "
            f"Merge or recode them, or name the success, as in I({name} == {factor.labels[-1]!r})."
        )
    if not is_vetted:
        check_labels(name, factor)
    return Response(factor.codes.astype(np.float64), weights, success=factor.labels[1])
