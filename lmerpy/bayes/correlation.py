"""The correlation of a linear model's residuals, as scalars with priors.

Each scalar is a correlation, a partial correlation, a range or a nugget, and maps to one of the parameters of
`numerics.correlations`. Any values in their ranges give a valid matrix.
"""

from typing import Any

import numpy as np
from scipy.special import expit, logit

from lmerpy.arrays import Floats
from lmerpy.bayes import prior_choice as choice
from lmerpy.bayes.prior_choice import DEFAULT, Choice
from lmerpy.bayes.priors import lognormal, uniform
from lmerpy.design.design import Design
from lmerpy.errors import ArgumentError
from lmerpy.families.family import Family
from lmerpy.families.further import without_formulas
from lmerpy.models.residual_parameters import correlation_of
from lmerpy.numerics.correlations import Correlation, Decay, Exchangeable, FirstOrder

_SD_OF_LOG_RANGE = 1.5


class CorrelationScalars:
    """Correlations between `lowest` and 1, each of which is an inverse logit of twice its parameter."""

    def __init__(self, correlation: Correlation) -> None:
        self.correlation = correlation
        self.lowest = -1.0
        self.shift = 0.0
        if isinstance(correlation, Exchangeable):
            self.lowest = -1 / (correlation.rows - 1)
            self.shift = np.log(correlation.rows - 1)
        prefix = "cor" if isinstance(correlation, FirstOrder | Exchangeable) else "partial"
        self.names = [f"{prefix}_{name}" for name in correlation.names]

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [(self.lowest, 1.0)] * len(self.names)

    def default(self, place: int) -> Any:
        return uniform(*self.ranges[place])

    def params(self, values: Floats) -> Floats:
        """(S, P), from the scalars (S, P)."""
        return (logit((values - self.lowest) / (1 - self.lowest)) + self.shift) / 2

    def slopes(self, values: Floats) -> Floats:
        """(S, P): of each parameter in its scalar."""
        return (1 / (values - self.lowest) + 1 / (1 - values)) / 2

    def values(self, params: Floats) -> Floats:
        """The inverse of `params`."""
        return self.lowest + (1 - self.lowest) * expit(2 * params - self.shift)

    def reported(self, values: Floats) -> dict[str, Floats]:
        """The draws (S,) under the names that `lmer` gives them."""
        names = [f"cor_{name}" for name in self.correlation.names]
        return dict(zip(names, self.correlation.values(self.params(values)).T, strict=True))


class DecayScalars(CorrelationScalars):
    """A range, whose parameter is its log, and any nugget."""

    correlation: Decay

    def __init__(self, correlation: Decay) -> None:
        super().__init__(correlation)
        self.names = ["cor_range", "cor_nugget"][: correlation.size]

    @property
    def ranges(self) -> list[tuple[float, float]]:
        return [(0.0, np.inf), (0.0, 1.0)][: len(self.names)]

    def default(self, place: int) -> Any:
        _, between_neighbours, longest = self.correlation.distances
        if place == 0:
            return lognormal(np.log(between_neighbours * longest) / 2, _SD_OF_LOG_RANGE)
        return super().default(place)

    def params(self, values: Floats) -> Floats:
        return np.hstack([np.log(values[:, :1]), values[:, 1:]])

    def slopes(self, values: Floats) -> Floats:
        return np.hstack([1 / values[:, :1], np.ones_like(values[:, 1:])])

    def values(self, params: Floats) -> Floats:
        return np.hstack([np.exp(params[:, :1]), params[:, 1:]])


def scalars_for(design: Design) -> CorrelationScalars:
    correlation = correlation_of(design.series)
    return DecayScalars(correlation) if isinstance(correlation, Decay) else CorrelationScalars(correlation)


def correlation_priors(design: Design, family: Family, given: Any) -> tuple[Choice, ...]:
    """`given` is `prior_correlation`: one prior for all the scalars, or a dict by name."""
    if design.series is None:
        choice.refuse_unused("prior_correlation", {"prior_correlation": given}, "The model has no correlation=")
        return ()
    if not without_formulas(family).is_linear or "zi" in family.links:
        raise ArgumentError(
            f"correlation= needs normal errors around a linear mean, which {family!r} lacks. Use stan_lmer(), or a "
            "term such as ar1(0 + factor(time) | id)."
        )
    scalars = scalars_for(design)
    by_name = given if isinstance(given, dict) else dict.fromkeys(scalars.names, given)
    choice.check_names("prior_correlation", by_name, scalars.names)
    choices = []
    for place, (name, (lower, upper)) in enumerate(zip(scalars.names, scalars.ranges, strict=True)):
        prior = choice.single(f"prior_correlation[{name!r}]", by_name.get(name, DEFAULT), scalars.default(place))
        if np.isfinite(upper) and not lower <= prior.support[0] < prior.support[1] <= upper:
            raise ArgumentError(f"{name} lies between {lower:.3g} and {upper:g}. Give it a uniform() prior in there.")
        own = choice.in_units(name, prior, 1.0)
        choices.append(own if np.isfinite(upper) else choice.positive(own))
    return tuple(choices)
