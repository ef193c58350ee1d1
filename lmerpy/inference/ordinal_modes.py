"""The modes in which emmeans describes an ordinal model."""

import numpy as np

from lmerpy.bayes.fit import BayesFit
from lmerpy.errors import ArgumentError, choose
from lmerpy.inference.latent import Latent
from lmerpy.inference.outcomes import Outcome, outcome_of
from lmerpy.inference.scales import Scale
from lmerpy.inference.targets import Target
from lmerpy.models.fit import LikelihoodFit

_OF_CATEGORIES = ("prob", "cum.prob", "exc.prob", "mean.class")
_MODES = ["latent", *_OF_CATEGORIES, "linear.predictor", "scale"]


def target_in_mode(fit: LikelihoodFit | BayesFit, mode: str | None, component: str | None, on_response: bool) -> Target:
    """`Target.of`, for any fit. Only an ordinal one has modes."""
    if not fit.family.is_ordinal:
        if mode is not None:
            raise ArgumentError("mode is for ordinal models, such as those of clmm(). Leave it out, or use type=.")
        return Target.of(fit, component, on_response)
    mode = _mode(mode, component, on_response)
    every_predictor = tuple(range(len(fit.design.predictors)))
    family = fit.family
    assert family.thresholds is not None
    if mode == "scale":
        return Target.of(fit, "disp", on_response)
    if mode in _OF_CATEGORIES:
        outcome = outcome_of(fit, "response" if mode == "mean.class" else mode)
        return Target(every_predictor, None, outcome, column=mode)
    if mode == "linear.predictor":
        cuts = range(1, len(family.thresholds.labels))
        bounds = Outcome(
            lambda inputs: np.array(list(map(Latent(family, inputs).bound, cuts))),
            "cut",
            tuple(family.thresholds.cut_names),
        )
        return Target(every_predictor, Scale(fit, family.link, None, "cumprob"), bounds)
    if on_response:
        raise ArgumentError("Latent means have no response scale. Use mode='prob' or mode='mean.class'.")
    note = "Results are latent means, measured from the mean of the thresholds"
    if len(every_predictor) == 1:
        return Target((0,), None, notes=(note,), subject="the latent variable")
    standardised = Outcome(lambda inputs: (inputs[0] / np.exp(inputs[1]))[None])
    note += " in units of the grid's average scale"
    return Target(every_predictor, None, standardised, notes=(note,), subject="the latent variable", pooled=1)


def _mode(mode: str | None, component: str | None, on_response: bool) -> str:
    if mode is not None and component is not None:
        raise ArgumentError("mode and component both say what to average. Give only one.")
    if component is not None:
        modes = {"cond": "latent", "disp": "scale", "response": "mean.class"}
        return modes[choose("component", component, list(modes))]
    if mode is None:
        return "mean.class" if on_response else "latent"
    return choose("mode", mode, _MODES)
