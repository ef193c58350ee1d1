"""A family's log density as a function of its predictors, with the derivatives that fitting needs.

There are T = K + m inputs on the scales of their links: K linear predictors, and then m scalars. Symmetric matrices
over them are packed by rows of the lower triangle, so that the block of the first inputs comes first. With thresholds,
the two bounds of a row's category stand in place of the scalars.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError, listing
from lmerpy.families.curves import traced_mean
from lmerpy.families.family import Family
from lmerpy.families.links import Link, TracedLink
from lmerpy.families.thresholds import BOUNDS
from lmerpy.tracing import xp
from lmerpy.tracing.calculus import ZERO, derivatives, split, substituted
from lmerpy.tracing.expressions import Expression, traced, variable
from lmerpy.tracing.program import Program

# The interpreter's five inputs. The last holds a user's own link with three derivatives, and then any leverages.
_Y, _WEIGHTS, _PREDICTORS, _SCALARS, _EXTRA = range(5)
Y = variable(_Y, 0)
SIZE = variable(_WEIGHTS, 0)
REPEATS = variable(_WEIGHTS, 1)
_FIRST_COVARIATE = 2
_OWN_LINK = [variable(_EXTRA, order) for order in range(4)]
_ONE = traced(1)
_LINK_STEP = 1e-5


class Trace(NamedTuple):
    """A row's log-likelihood, the first parameter, and the mean if the family has an expected information."""

    log_likelihood: Expression
    first: Expression
    mean: Expression
    predictors: int
    scalars: int


def _covariates(family: Family) -> dict[str, Expression]:
    return {name: variable(_WEIGHTS, place) for place, name in enumerate(family.covariates, _FIRST_COVARIATE)}


def _log_density(family: Family, values: Mapping[str, Expression]) -> Expression:
    constants = {name: traced(value) for name, value in family.constants.items()}
    constants |= _covariates(family)
    try:
        return traced(family.log_density(Y, **family.with_size({**values, **constants}, SIZE), xp=xp))
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise ArgumentError(
            f"{family.name}.log_density() cannot be differentiated: {str(error).rstrip('.')}. It takes y, "
            f"{', '.join(family.links)} and xp, and uses arithmetic and the functions of xp."
        ) from error


def _inputs(predictors: int, scalars: int) -> list[Expression]:
    return [*(variable(_PREDICTORS, k) for k in range(predictors)), *(variable(_SCALARS, j) for j in range(scalars))]


def _trace(family: Family) -> Trace:
    predicted = family.predicted
    scalars = BOUNDS if family.is_ordinal else family.scalars
    inputs = _inputs(len(predicted), len(scalars))
    values = {}
    excluded = ZERO
    for name, eta in zip([*predicted, *scalars], inputs, strict=True):
        link: Any = family.link_of(name)
        if isinstance(link, TracedLink):
            values[name] = traced(link.mean(eta))  # type: ignore[arg-type]
            excluded += xp.undefined_where(link.excludes(eta, Y))
        else:
            values[name] = _OWN_LINK[0]
    log_likelihood = REPEATS * _log_density(family, values) + excluded
    mean = ZERO
    if family.curve:
        mean = traced_mean(family.curve, values | _covariates(family))
    elif family.has_expected_information:
        mean = traced(family.mean(**values, **family.constants))
    return Trace(log_likelihood, values[family.first], mean, len(predicted), len(scalars))


class Programs:
    """What is computed for each row. g is the score in the inputs, and W minus the second derivatives.

    The first `active` predictors are those that move in the search for the modes. With `expected`, the determinant of
    the Laplace approximation takes the expectation of W.
    """

    def __init__(self, trace: Trace, active: int, expected: bool) -> None:
        self.trace = trace
        self.active = active
        self.is_expected = expected
        self.inputs = _inputs(trace.predictors, trace.scalars)
        self.has_own_link = trace.first is _OWN_LINK[0]
        self.varying, self.constant_part = split(trace.log_likelihood, [*self.inputs, _OWN_LINK[0]])
        self.active_part, self.held_part = split(self.varying, [*self.inputs[:active], _OWN_LINK[0]])

    def _by_input(self, functions: Sequence[Expression], place: int) -> list[Expression]:
        slopes = {self.inputs[place]: _ONE}
        if place == 0 and self.has_own_link:
            slopes |= pairwise(_OWN_LINK)
        return derivatives(functions, slopes)

    @cached_property
    def g(self) -> list[Expression]:
        return [self._by_input([self.varying], place)[0] for place in range(len(self.inputs))]

    @cached_property
    def W(self) -> list[Expression]:
        rows = [self._by_input(self.g[: place + 1], place) for place in range(len(self.inputs))]
        return [-entry for row in rows for entry in row]

    @property
    def _active_W(self) -> list[Expression]:
        return self.W[: self.active * (self.active + 1) // 2]

    @cached_property
    def _expected_W(self) -> list[Expression]:
        return [substituted(entry, Y, self.trace.mean) for entry in self._active_W]

    @cached_property
    def constant(self) -> Program:
        """The terms with no parameter in them."""
        return Program([self.constant_part])

    @cached_property
    def value(self) -> Program:
        """The terms with a parameter in them."""
        return Program([self.varying])

    @cached_property
    def score(self) -> Program:
        """`value`, and g (T)."""
        return Program([self.varying, *self.g])

    @cached_property
    def local(self) -> Program:
        """The terms that the active predictors enter, and g and W in those."""
        return Program([self.active_part, *self.g[: self.active], *self._active_W])

    @cached_property
    def expected(self) -> Program:
        """The expectation of W in the active predictors."""
        return Program(self._expected_W)

    @cached_property
    def rest(self) -> Program:
        """What the gradient needs beyond `local`.

        First, the slopes (T) of the sum of the determinant's W times the leverages, which are an input. Then the terms
        that no active predictor enters, and the entries of g and W that `local` leaves out.
        """
        weights = self._expected_W if self.is_expected else self._active_W
        first = len(_OWN_LINK) if self.has_own_link else 0
        weighted = sum((variable(_EXTRA, first + place) * weight for place, weight in enumerate(weights)), ZERO)
        slopes = [self._by_input([weighted], place)[0] for place in range(len(self.inputs))]
        return Program([*slopes, self.held_part, *self.g[self.active :], *self.W[len(self._active_W) :]])


@lru_cache(maxsize=64)
def _programs(trace: Trace, active: int, expected: bool) -> Programs:
    return Programs(trace, active, expected)


@lru_cache(maxsize=64)
def _natural_program(log_density: Expression) -> Program:
    return Program([log_density])


class Density:
    """The log-likelihood of n rows. `sizes` (n,) are trials or precisions, and a row counts `repeats` (n,) times.

    Responses are (B or 1, n), `eta` is (K, B, n) with any offset, and `scalars` is (B, m).
    """

    def __init__(
        self,
        family: Family,
        sizes: Floats,
        repeats: Floats,
        active: int = 1,
        expected: bool = False,
        covariates: Floats | None = None,
    ) -> None:
        self.family = family
        self.weights = np.array([sizes, repeats], dtype=np.float64)[:, None]
        self.covariates = np.zeros((0, len(sizes))) if covariates is None else covariates  # (C, n)
        self.row_data = self.weights if covariates is None else np.vstack([self.weights, covariates[:, None]])
        self.active = active
        self.expected = expected

    def __reduce__(self) -> tuple[Any, ...]:
        return Density, (self.family, *self.weights[:, 0], self.active, self.expected, self.covariates)

    @cached_property
    def programs(self) -> Programs:
        return _programs(_trace(self.family), self.active, self.expected)

    def run(self, program: Program, y: Floats, eta: Floats, scalars: Floats, leverage: Floats | None = None) -> Floats:
        """(outputs, B, n)."""
        extra = [] if leverage is None else [leverage]
        if self.programs.has_own_link:
            extra = [np.concatenate([_own_link(self.family.link_of(self.family.first), eta[0]), *extra])]
        thresholds = self.family.thresholds
        by_row = scalars.T[..., None] if thresholds is None else thresholds.around(y, scalars)
        return program(y[None], self.row_data, eta, by_row, *extra)

    def constants(self, y: Floats) -> Floats:
        """(B, n): the part that has no parameter in it."""
        return self.programs.constant(y[None], self.row_data)[0]

    def varying(self, y: Floats, eta: Floats, scalars: Floats) -> Floats:
        """(B, n): the part that has parameters in it."""
        return self.run(self.programs.value, y, eta, scalars)[0]

    def at_values(self, y: Floats, values: Mapping[str, Floats]) -> Floats:
        """(n,): the log-likelihood at parameters (n,) on their own scales, even at the ends of their ranges."""
        names = [name for name in self.family.links if name not in self.family.constants]
        function = REPEATS * _log_density(self.family, dict(zip(names, _inputs(len(names), 0), strict=True)))
        stacked = np.array([np.broadcast_to(values[name], y.shape) for name in names], dtype=np.float64)
        return _natural_program(function)(y[None, None], self.row_data, stacked[:, None])[0, 0]

    def typical(self, y: Floats) -> Floats:
        """(T,): the family's typical values for one response (n,), on the scales of their links."""
        family = self.family
        names = [*family.predicted, *family.scalars]
        typical = family.typical(y)
        inputs = np.array([family.link_of(name).link(np.array(typical.get(name, np.nan), float)) for name in names])
        if not (np.isfinite(inputs).all() and np.isfinite(self._at_constant(self.programs.value, y, inputs)).all()):
            raise ArgumentError(
                f"{family.name}.typical() gave {dict(typical)}. It must give each of {listing(names)} a value "
                "inside its link's range, at which log_density() is finite in every row."
            )
        return inputs

    def _at_constant(self, program: Program, y: Floats, inputs: Floats) -> Floats:
        predictors = len(self.family.predicted)
        eta = np.tile(inputs[:predictors, None, None], len(y))
        return self.run(program, y[None], eta, inputs[None, predictors:])[:, 0]

    def units(self, y: Floats) -> Floats:
        """(K,): the scale of each predictor.

        It is 1 under a link. Without one, it is the SD with which a single row determines the parameter, which for
        the mean of a normal distribution is sd(y).
        """
        family = self.family
        stated = family.units(y)
        if stated is not None:
            return stated
        has_link = np.array(
            [family.link_of(name).name not in ("identity", "inverse", "sqrt") for name in family.predicted]
        )
        if has_link.all():
            return np.ones(len(has_link))
        unweighted = Density(family, np.ones(len(y)), np.ones(len(y)))
        scores = unweighted._at_constant(unweighted.programs.score, y, self.typical(y))[1 : 1 + len(has_link)]
        measured = np.mean(scores**2, axis=1) ** -0.5
        measured = np.where(np.isfinite(measured) & (measured > 0), measured, y.std() or 1.0)
        return np.where(has_link, 1.0, measured)


def _own_link(link: Link, eta: Floats) -> Floats:
    """(4, B, n): the mean and three derivatives. A link states two, and the third is a central difference."""
    step = _LINK_STEP * np.maximum(np.abs(eta), np.abs(eta).mean(axis=1, keepdims=True)) + 1e-300
    third = (link.slopes(eta + step)[1] - link.slopes(eta - step)[1]) / (2 * step)
    return np.array(np.broadcast_arrays(link.mean(eta), *link.slopes(eta), third), dtype=np.float64)
