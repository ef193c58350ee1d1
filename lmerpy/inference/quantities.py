"""What `predict(type=)` gives, as a function of the T inputs of a family: its K predictors and then its m scalars.

The covariates of a nonlinear mean stand between the two, and have no slopes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.errors import ArgumentError, choose
from lmerpy.families.family import Family
from lmerpy.families.links import LINKS, Link
from lmerpy.inference.differences import central_slopes
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit


@dataclass(frozen=True)
class Quantity:
    """It is `link.mean(eta)`, and its intervals are symmetric in eta.

    Either eta is the input at `place`, or the quantity is a `function` of the family's parameters.
    """

    link: Link = LINKS["identity"]
    place: int = 0
    function: Callable[[Mapping[str, Floats]], Floats] | None = None

    def value(self, fit: LikelihoodFit, predictors: Floats) -> Floats:
        """(n,), from the predictors (K, n)."""
        inputs = inputs_of(fit, predictors)
        if self.function is None:
            return self.link.mean(inputs[self.place])
        return self.function(fit.family.values(inputs))

    def linearised(self, fit: LikelihoodFit, predictors: Floats) -> tuple[Floats, Floats]:
        """eta (n,), and its slopes (T, n) in the inputs."""
        inputs = inputs_of(fit, predictors)
        function = self.function
        if function is None:
            slopes = np.zeros((len(inputs), predictors.shape[1]))
            slopes[self.place] = 1
            return inputs[self.place], without_covariates(fit, slopes)

        def eta_at(moved: Sequence[Floats]) -> Floats:
            return self.link.link(function(fit.family.values(moved)))

        return eta_at(inputs), without_covariates(fit, central_slopes(eta_at, inputs, input_units(fit)))


def input_units(fit: LikelihoodFit) -> Floats:
    """The scale of each of `inputs_of`."""
    scalars = len(fit.scalars) if isinstance(fit, GeneralisedFit) else 0
    return np.append(fit.basis.units, np.ones(len(fit.design.covariates) + scalars))


def without_covariates(fit: LikelihoodFit, slopes: Floats) -> Floats:
    """(..., T, n), from slopes in all of `inputs_of`."""
    first = len(fit.design.predictors)
    count = len(fit.design.covariates)
    return np.delete(slopes, slice(first, first + count), axis=-2) if count else slopes


def inputs_of(fit: LikelihoodFit, predictors: Floats) -> Sequence[Floats]:
    """T of (n,), from the predictors (K, n)."""
    if not isinstance(fit, GeneralisedFit):
        return list(predictors)
    scalars = fit.problem.scalars(fit.estimates.params)[0]
    return [*predictors, *(np.full(predictors.shape[1], scalar) for scalar in scalars)]


def quantity_of(fit: LikelihoodFit | BayesFit, type: str) -> Quantity:
    """`type` is one of glmmTMB's, or the name of one of the family's parameters."""
    if not isinstance(fit, GeneralisedFit | BayesFit):
        choose("type", type, ["link", "response", "conditional"])
        return Quantity()
    family = fit.family
    estimated = [*family.predicted, *family.scalars]
    kinds = ["link", "response", "conditional", "zprob", "zlink", "disp"]
    kind = type if type in estimated else choose("type", type, list(dict.fromkeys([*kinds, *estimated])))
    if kind == "link" and fit.design.formula.curve:  # which has the place of the model's own predictor
        kind = "response"
    if kind == "link":
        return Quantity()
    if kind == "conditional" and "zi" in family.links:
        return _mean(family, lambda values: family.mean(**{**values, "zi": np.zeros_like(values["zi"])}))
    if kind in ("response", "conditional"):
        return Quantity(family.link) if family.first_is_mean else _mean(family, lambda values: family.mean(**values))
    name = {"zprob": "zi", "zlink": "zi"}.get(kind, kind)
    if name == "disp" and name not in estimated and family.scalars:
        name = family.scalars[0]
    dispersion = family.dispersion
    if name == "disp" and name in estimated and dispersion is not None and dispersion.power != 1:
        # The formula is for a power of it, but as in glmmTMB a prediction is in the terms of sigma().
        return Quantity(LINKS["log"], function=lambda values: values["disp"] ** (1 / dispersion.power))
    if name not in estimated:
        raise ArgumentError(f"type={kind!r} needs a model with a {name}formula, and {family!r} has none.")
    place = estimated.index(name) + (len(fit.design.covariates) if name in family.scalars else 0)
    return Quantity(LINKS["identity"] if kind == "zlink" else family.link_of(name), place)


def _mean(family: Family, function: Callable[[Mapping[str, Floats]], Floats]) -> Quantity:
    """On a scale that keeps its intervals within the response's range."""
    if family.has_trials:
        return Quantity(LINKS["logit"], function=function)
    can_be_negative = family.in_range(np.array([-1.0]))[0]
    return Quantity(LINKS["identity" if can_be_negative else "log"], function=function)
