"""Rates from beta distributions, end to end, as logits x.

As for normal effects (see `centring`), x is centred and scaled by an approximation to its conditional posterior. That
combines the groups' data with the prior's mode log(a / b) and curvature ab / (a + b).
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from scipy.special import polygamma

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.density.native import Handle, Native, add, evaluate
from lmerpy.bayes.fit import Draws
from lmerpy.bayes.process.cells import Cells
from lmerpy.bayes.process.mode import RoughFit
from lmerpy.bayes.process.rates import draw_logits
from lmerpy.design.predictors import is_rate
from lmerpy.tracing.special import digamma


class _Table(NamedTuple):
    ends: Ints  # (R + 1,): of each rate's groups
    information: Floats  # for each group
    scores: Floats
    first_shape: int  # among the population parameters
    likelihood: Handle


class Rates:
    def __init__(self, cells: Cells, mode: RoughFit) -> None:
        groupings = [term.grouping for term in cells.specification.design.terms if is_rate(term)]
        self.ends = np.cumsum([0, *(grouping.size for grouping in groupings)])
        self.size = int(self.ends[-1])
        self.owners = np.repeat(np.arange(len(groupings)), np.diff(self.ends))
        first = len(mode.weights) - len(groupings)  # the rates' predictors come last
        starts = self.ends[:-1]
        codes = np.concatenate(
            [at + grouping.codes[cells.first] for at, grouping in zip(starts, groupings, strict=True)]
        )
        self.information = np.bincount(codes, mode.weights[first:].ravel(), self.size).astype(np.float64)
        self.scores = np.bincount(codes, (mode.weights * mode.response)[first:].ravel(), self.size).astype(np.float64)

    def before(self, likelihood: Any, first_shape: int) -> Native:
        """The function that turns the last variables into logits, for `likelihood`."""
        return Native(standardised, _Table(self.ends, self.information, self.scores, first_shape, likelihood))

    def _by_group(self, shapes: Floats) -> tuple[Floats, Floats]:
        return shapes[:, 2 * self.owners], shapes[:, 2 * self.owners + 1]

    def _centres_and_sds(self, shapes: Floats) -> tuple[Floats, Floats]:
        a, b = self._by_group(shapes)
        curvature = a * b / (a + b)
        precision = curvature + self.information
        return (curvature * np.log(a / b) + self.scores) / precision, precision**-0.5

    def added_to(self, draws: Draws, shapes: Floats, z: Floats | None, rng: np.random.Generator) -> Draws:
        """Each rate gives an intercept, the logit of its mean, and a term of the logits' distances from that.

        Without z (S, size) there are no data, and the rates are exact draws given the shapes (S, 2 R).
        """
        if z is None:
            logits = draw_logits(*self._by_group(shapes), rng)
        else:
            centres, sds = self._centres_and_sds(shapes)
            logits = centres + sds * z
        a = shapes[:, ::2]
        b = shapes[:, 1::2]
        intercepts = np.log(a / b)
        effects = np.split((logits - intercepts[:, self.owners])[:, None], self.ends[1:-1], axis=2)
        roots = [sd[:, None, None].copy() for sd in np.sqrt(polygamma(1, a) + polygamma(1, b)).T]
        beta = np.hstack([draws.beta, intercepts])
        return replace(
            draws, beta=beta, roots=(*draws.roots, *roots), effects=(*draws.effects, *effects), shapes=shapes
        )

    def variables(self, draws: Draws) -> Floats:
        """The way back to z."""
        assert draws.shapes is not None
        count = len(self.ends) - 1
        logits = np.hstack([own[:, 0] for own in draws.effects[-count:]]) + draws.beta[:, -count:][:, self.owners]
        centres, sds = self._centres_and_sds(draws.shapes)
        return (logits - centres) / sds


def standardised(size: int, x_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    table = table_at[0]
    x = carray(x_at, size)
    gradient = carray(gradient_at, size)
    first = size - table.ends[-1]
    start = np.intp(0)
    inner = np.zeros(size)
    add(1.0, x, start, inner, start, size)
    for rate in range(len(table.ends) - 1):
        a = x[table.first_shape + 2 * rate]
        b = x[table.first_shape + 2 * rate + 1]
        curvature = a * b / (a + b)
        for g in range(table.ends[rate], table.ends[rate + 1]):
            precision = curvature + table.information[g]
            centre = (curvature * math.log(a / b) + table.scores[g]) / precision
            inner[first + g] = centre + x[first + g] / math.sqrt(precision)

    value = evaluate(table.likelihood, inner, gradient)

    for rate in range(len(table.ends) - 1):
        at = table.first_shape + 2 * rate
        a = x[at]
        b = x[at + 1]
        curvature = a * b / (a + b)
        log_odds = math.log(a / b)
        groups = table.ends[rate + 1] - table.ends[rate]
        value += groups * (math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b))
        gradient[at] += groups * (digamma(a + b) - digamma(a))
        gradient[at + 1] += groups * (digamma(a + b) - digamma(b))
        for g in range(table.ends[rate], table.ends[rate + 1]):
            precision = curvature + table.information[g]
            logit = inner[first + g]
            log_rate = min(logit, 0.0) - math.log1p(math.exp(-abs(logit)))
            log_rest = log_rate - logit
            value += a * log_rate + b * log_rest - math.log(precision) / 2

            by_logit = gradient[first + g] + a - (a + b) * math.exp(log_rate)
            deviation = x[first + g] / math.sqrt(precision)
            by_curvature = (by_logit * (log_odds - logit + deviation / 2) - 0.5) / precision
            by_log_odds = by_logit * curvature / precision
            gradient[at] += log_rate + by_curvature * (b / (a + b)) ** 2 + by_log_odds / a
            gradient[at + 1] += log_rest + by_curvature * (a / (a + b)) ** 2 - by_log_odds / b
            gradient[first + g] = by_logit / math.sqrt(precision)
    value_at[0] = value
    return 0
