"""The way back from the scale of the linear predictor to that of the response."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.evaluate import bare_name
from lmerpy.errors import ArgumentError
from lmerpy.families.links import Link, Power
from lmerpy.formula.nodes import Call, Chain, Literal, Name, Node
from lmerpy.inference.expressions import columns_in, unwrapped
from lmerpy.inference.transformations import NotInvertibleError, Transformation
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.linear import LinearFit
from lmerpy.models.variances import VarCorr

_FAMILIAR = ("log", "log2", "log10", "sqrt")  # scales that go by the name of their function
_STRAIGHT = 1e-9  # the largest departure from a line, relative to its rise
_BIAS_STEP = 0.01  # of the second differences that adjust for bias, in SDs


class ShownEstimates(NamedTuple):
    value: Floats
    error: Floats
    limits: Floats  # (2, ...): lower, then upper


@dataclass(frozen=True)
class InverseLink:
    """A link, with the methods of a `Transformation`."""

    link: Link
    sign: Floats | float  # of the means; the inverse link has a branch for each

    def inverse(self, eta: Floats) -> Floats:
        return np.where(self._is_beyond(eta), np.nan, self.link.mean(eta))

    def inverse_of_limits(self, eta: Floats) -> Floats:
        return self.link.mean(np.where(self._is_beyond(eta), self.sign * 0.0, eta))

    def inverse_slopes(self, eta: Floats, mu: Floats) -> Floats:
        return np.where(np.isnan(mu), np.nan, self.link.slopes(eta)[0])

    def _is_beyond(self, eta: Floats) -> Bools:
        """Where a power link has no mean, since `eta` has the other sign. Other links have one everywhere."""
        return isinstance(self.link, Power) & (self.sign * eta < 0)


@dataclass(frozen=True)
class DifferenceScale:
    """A difference in the linear predictor is `unit` times a difference in the response, or the log of a ratio."""

    column: str  # "estimate", "ratio" or "odds.ratio"
    unit: float

    @property
    def is_ratio(self) -> bool:
        return self.column != "estimate"

    def back(self, differences: ShownEstimates) -> ShownEstimates:
        value = differences.value / self.unit
        error = differences.error / abs(self.unit)
        limits = np.sort(differences.limits / self.unit, axis=0)
        if self.is_ratio:
            return ShownEstimates(np.exp(value), np.exp(value) * error, np.exp(limits))
        return ShownEstimates(value, error, limits)

    def inverse(self, differences: Floats) -> Floats:
        return np.exp(differences / self.unit) if self.is_ratio else differences / self.unit

    back_draws = inverse


@dataclass(frozen=True, eq=False)
class Scale:
    """A link, a transformation of the response, or both."""

    fit: LikelihoodFit | BayesFit
    link: Link | None
    response: Node | None  # if it is transformed
    column: str
    transformation: Transformation | None = None  # of `response`, once `inverted`
    bias_sd: float = 0.0  # of the normal spread on this scale that back-transformed means average over
    hides_mean: bool = False  # undoing it gives a parameter that users would take for the response's mean

    @property
    def name(self) -> str:
        if self.response is None:
            return self.link.name if self.link else "link"
        name = self.response.text
        if isinstance(self.response, Call) and [type(part) for part in self.response.children] == [Name]:
            function = bare_name(self.response.function)
            name = function if function in _FAMILIAR else name
        return f"{self.link.name}[{name}]" if self.link else name

    def inverted(self) -> "Scale":
        """The scale, ready for `back` and `of_differences`."""
        if self.hides_mean:
            raise ArgumentError(
                "The response's mean depends on more than these estimates. For it, pass type='response' to emmeans(). "
                "To back-transform this parameter alone, pass component='cond'."
            )
        if self.response is None or self.transformation is not None:
            return self
        try:
            return replace(self, transformation=Transformation.of(self.fit.design, self.response))
        except NotInvertibleError as reason:
            raise ArgumentError(
                f"The response {self.response.text} cannot be back-transformed, because {reason}. Use type='link' for "
                "results on its own scale, or compute the quantity that you want means of as a column, and fit that."
            ) from None

    def _steps(self, eta: Floats) -> list[InverseLink | Transformation]:
        """What to undo, in order, for estimates `eta`."""
        steps: list[InverseLink | Transformation] = []
        if self.link is not None:
            has_negatives = self.link == Power(-1) and np.any(self.fit.y < 0)
            steps.append(InverseLink(self.link, np.sign(eta) if has_negatives else 1.0))
        if self.transformation is not None:
            steps.append(self.transformation)
        return steps

    @property
    def notes(self) -> list[str]:
        return [f"Bias adjustment applied based on sigma = {self.bias_sd:.5g}"] if self.bias_sd else []

    def inverse(self, eta: Floats) -> Floats:
        """On the response's scale. NaN where no response gives `eta`."""
        return self._checked(eta, self._spread_over(self._plain_inverse, eta))

    def inverse_slopes(self, eta: Floats) -> Floats:
        return self._spread_over(self._plain_slopes, eta)

    def inverse_of_limits(self, limits: Floats, centre: Floats) -> Floats:
        """For values around an estimate `centre`. One beyond the scale's range stands for the end of the response's."""

        def plain(values: Floats) -> Floats:
            for step in self._steps(centre):
                values = step.inverse_of_limits(values)
            return values

        return self._checked(limits, self._spread_over(plain, limits))

    def _plain_inverse(self, eta: Floats) -> Floats:
        for step in self._steps(eta):
            eta = step.inverse(eta)
        return eta

    def _plain_slopes(self, eta: Floats) -> Floats:
        slopes = np.ones_like(eta)
        for step in self._steps(eta):
            inverse = step.inverse(eta)
            slopes = slopes * step.inverse_slopes(eta, inverse)
            eta = inverse
        return slopes

    def _spread_over(self, function: Callable[[Floats], Floats], eta: Floats) -> Floats:
        """Its mean over the normal spread around `eta`, to second order: f + f'' sd^2 / 2."""
        centre = function(eta)
        if not self.bias_sd:
            return centre
        step = _BIAS_STEP * self.bias_sd
        bend = function(eta + step) - 2 * centre + function(eta - step)
        return np.where(np.isinf(centre), centre, centre + bend / (2 * _BIAS_STEP**2))

    def _checked(self, eta: Floats, means: Floats) -> Floats:
        """`means`, unless an adjustment for bias has turned them to run against `eta` or out of the link's range."""
        if not self.bias_sd or self.link is None or self.response is not None:
            return means
        is_reversed = self.inverse_slopes(eta) * self._plain_slopes(eta) < 0
        if np.any(is_reversed | (np.isnan(self.link.link(means)) & ~np.isnan(means))):
            raise ArgumentError(
                f"With sigma = {self.bias_sd:.3g}, the approximate adjustment for bias gives impossible means. "
                "Use avg_predictions(fit, re_form='integrate'), which is exact."
            )
        return means

    def back_draws(self, draws: Floats) -> Floats:
        """(m, S) on the response's scale. NaN where no response gives the median."""
        median = np.median(draws, axis=1, keepdims=True)
        return np.where(np.isnan(self.inverse(median)), np.nan, self.inverse_of_limits(draws, median))

    def back(self, estimates: ShownEstimates) -> ShownEstimates:
        """On the response's scale, with errors by the delta method. NaN where no response gives the estimate."""
        value = self.inverse(estimates.value)
        error = estimates.error * np.abs(self.inverse_slopes(estimates.value))
        limits = self.inverse_of_limits(estimates.limits, estimates.value)
        limits = np.where(limits[0] > limits[1], limits[::-1], limits)
        return ShownEstimates(value, error, np.where(np.isnan(value), np.nan, limits))

    @cached_property
    def of_differences(self) -> DifferenceScale | None:
        """None unless the linear predictor is a straight line in the response, its log or its log odds."""
        transformation = self.transformation
        if transformation is None:
            y = np.linspace(0.01, 0.99, 50)
            highest = 1.0
            eta = y
        else:
            # Far beyond the data too, so that log(y + 1) does not pass for log(y) where y is large.
            lowest, highest = transformation.domain
            observed = transformation.observed
            y = np.concatenate([observed, 1e-3 * observed, 10 * observed])
            y = y[(y > lowest) & (y < highest)]
            eta = transformation.forward(y)
        if self.link is not None:
            eta = self.link.link(eta)
        candidates = {"estimate": y, "ratio": np.log(np.abs(y)), "odds.ratio": np.log(y / (highest - y))}
        for column, x in candidates.items():
            unit = _slope_if_straight(x, eta)
            if unit is not None:
                return DifferenceScale(column, unit)
        return None


def _slope_if_straight(x: Floats, y: Floats) -> float | None:
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        return None
    x = x - x.mean()
    y = y - y.mean()
    slope = float(x @ y / (x @ x))
    return slope if np.abs(y - slope * x).max() <= _STRAIGHT * np.ptp(y) else None


def scale_of(fit: LikelihoodFit | BayesFit) -> Scale | None:
    """None if the linear predictor is on the response's scale."""
    family = fit.family
    link = None if family.link.name == "identity" else family.link
    node = fit.design.formula.response
    response = None if node is None else unwrapped(node)
    if isinstance(response, Name) or (
        response is not None and not isinstance(fit, LinearFit) and _is_outcome(fit, response)
    ):
        response = None
    if link is None and response is None:
        return None
    return Scale(fit, link, response, family.mean_name)


def bias_adjusted(scale: Scale | None, sigma: Any) -> Scale:
    """`scale`, with the mean over a normal spread of SD `sigma` in place of its median."""
    if scale is None:
        raise ArgumentError("These means are on the response's scale, so there is no bias. Leave out bias_adjust.")
    if sigma is None:
        sigma = _total_sd(scale)
    if not (isinstance(sigma, Real) and 0 <= float(sigma) < math.inf):
        raise ArgumentError(f"sigma must be the SD on the model's scale to average over, not {sigma!r}.")
    return replace(scale, bias_sd=float(sigma))


def _total_sd(scale: Scale) -> float:
    """Of the random intercepts and, if the response was transformed, of the residuals."""
    fit = scale.fit
    design = fit.design
    family = fit.family
    is_plain = len(design.predictors) == 1 and all(term.names == ("(Intercept)",) for term in design.terms)
    if scale.response is None:
        is_plain = is_plain and family.first_is_mean and scale.link == family.link
    else:
        is_plain = is_plain and design.weights is None and family.is_linear
    if not is_plain:
        raise ArgumentError(
            "The spread on the model's scale is not one SD in this model. Give the SD to average over as sigma=, or "
            "use avg_predictions(fit, re_form='integrate')."
        )
    components = VarCorr(fit)  # type: ignore[arg-type]
    variance = sum(frame.to_numpy().item() for frame in components.values())
    if scale.response is not None:
        variance += (components.sigma or 0) ** 2
    return math.sqrt(variance)


def _is_outcome(fit: LikelihoodFit | BayesFit, response: Node) -> bool:
    """Whether the response of a generalised model is an outcome in its own right, and no transformation of one.

    Such are a binomial's successes, arithmetic on several columns, and a count made by round(y) or the like.
    """
    family = fit.family
    if family.has_trials:
        return True
    if isinstance(response, Chain) and len(columns_in(fit.design, [response])) > 1:
        return all(isinstance(unwrapped(part), Name | Literal | Chain) for part in response.operands)
    if not family.discrete:
        return False
    try:
        Transformation.of(fit.design, response)
    except NotInvertibleError:
        return True
    return False
