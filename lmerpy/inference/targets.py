"""What marginal means are means of: one linear predictor, or an outcome that several parameters make."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.predictor_choice import SEPARATE, chosen_predictors
from lmerpy.errors import ArgumentError, choose, suggestion
from lmerpy.families.links import LINKS, Link
from lmerpy.inference.outcomes import Outcome, outcome_of
from lmerpy.inference.scales import Scale, bias_adjusted, scale_of
from lmerpy.models.dispersion import DispersionFit
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.linear import LinearFit

_OUTCOMES = {"response": "response", "cmean": "conditional"}  # emmeans' components for glmmTMB, as `predict` names them


@dataclass(frozen=True, eq=False)
class Target:
    """An `outcome` is computed in each cell of the grid and then averaged. Any `link` is applied to the averages."""

    predictors: tuple[int, ...]  # that the grid needs; without an outcome, the one that is averaged
    scale: Scale | None  # of the results
    outcome: Outcome | None = None
    link: Link | None = None
    column: str = "emmean"
    notes: tuple[str, ...] = ()
    subject: str = ""  # the parameter, unless it is the response's mean
    pooled: int | None = None  # a predictor that has its mean over the grid in every cell

    @property
    def factor(self) -> str | None:
        """A variable of the results that is not one of the grid, such as the response's category."""
        return None if self.outcome is None else self.outcome.factor

    @classmethod
    def of(cls, fit: LikelihoodFit | BayesFit, component: str | None, on_response: bool) -> "Target":
        """By default the model's own predictor, or on the response's scale the mean of the whole distribution."""
        if isinstance(fit, DispersionFit):
            note = "Results are those of the formula for disp, the residual SD"
            return cls((0,), Scale(fit, LINKS["log"], None, "response"), notes=(note,), subject="disp")
        family = fit.family
        scale = scale_of(fit)
        if fit.design.formula.curve:
            return cls._of_curve(fit, component)
        first_is_mean = family.circular or family.first_is_mean
        if component is None and on_response and not first_is_mean:
            return cls._of_mean(fit, "response", has_link=True)
        name = _component_name(fit, "cond" if component is None else component)
        if name in _OUTCOMES:
            return cls._of_mean(fit, _OUTCOMES[name], has_link=False)
        if name != "cond":
            place = chosen_predictors(fit.design, name)[0]
            link = LINKS["log"] if isinstance(fit, LinearFit) else family.link_of(family.predicted[place])
            own = None if link == LINKS["identity"] else Scale(fit, link, None, "response")
            return cls((place,), own, notes=(f"Results are those of the formula for {name}",), subject=name)
        if first_is_mean:
            return cls((0,), scale)
        if component is None:
            scale = replace(scale or Scale(fit, None, None, "response"), hides_mean=True)
        note = f"Results are those of the formula for {family.first}, and not of the response's mean"
        return cls((0,), scale, notes=(note,), subject=family.first)

    @classmethod
    def _of_curve(cls, fit: LikelihoodFit | BayesFit, component: str | None) -> "Target":
        """A nonlinear mean, or one of its parameters."""
        names = [predictor.name for predictor in fit.design.predictors]
        if component in names:
            link = fit.family.link_of(str(component))
            scale = None if link == LINKS["identity"] else Scale(fit, link, None, "response")
            return cls(
                (names.index(component),), scale, notes=(f"Results are those of {component}",), subject=component
            )
        if component not in (None, "cond", "response"):
            raise ArgumentError(f"component={component!r} is not known. {suggestion(component, ['response', *names])}")
        note = "Results lie on the curve of a typical group, computed in each cell before any averaging"
        return replace(cls._of_mean(fit, "response", has_link=False), notes=(note,))

    @classmethod
    def _of_mean(cls, fit: LikelihoodFit | BayesFit, type: str, has_link: bool) -> "Target":
        outcome = outcome_of(fit, type)
        family = fit.family
        if type == "response" and outcome.place is None:  # a fitted value may leave some responses out
            outcome = replace(outcome, function=lambda inputs: family.expectation(**family.values(inputs))[None])
        link = outcome.link if has_link and outcome.link != LINKS["identity"] else None
        scale = scale_of(fit)
        response = None if scale is None else scale.response
        column = fit.family.mean_name if has_link else "emmean"
        own = None if link is None and response is None else Scale(fit, link, response, fit.family.mean_name)
        what = "of the whole distribution" if type == "response" else "without the extra zeros"
        note = f"Results are the means {what}, computed in each cell before any averaging"
        return cls(tuple(range(len(fit.design.predictors))), own, outcome, link, column, (note,))

    def regridded(self) -> "Target":
        """On the response's scale in each cell of the grid, before any averaging."""
        if self.scale is None:
            return self
        scale = self.scale.inverted()
        inner = self.outcome or Outcome.of_input(self.predictors[0])

        def function(inputs: Sequence[Floats]) -> Floats:
            values = inner.function(inputs)
            return scale.inverse(values if self.link is None else self.link.link(values))

        outcome = replace(inner, function=function, place=None)
        return Target(self.predictors, None, outcome, None, scale.column, (*self.notes, *scale.notes), self.subject)

    def bias_adjusted(self, sigma: Any) -> "Target":
        return replace(self, scale=bias_adjusted(self.scale, sigma))


def _component_name(fit: LikelihoodFit | BayesFit, component: object) -> str:
    family = fit.family
    is_generalised = not isinstance(fit, LinearFit)
    further = [predictor.name for predictor in fit.design.predictors[1:]]
    if component in further:
        return str(component)
    if is_generalised and component == family.first:
        return "cond"
    if is_generalised and component in (*family.scalars, *family.constants):
        raise ArgumentError(f"{component} is one number in this model, with no formula. See summary(fit).")
    if isinstance(component, str) and component in SEPARATE:
        return component  # refused later, with its reason
    return choose("component", component, ["cond", *further, *(_OUTCOMES if is_generalised else [])])
