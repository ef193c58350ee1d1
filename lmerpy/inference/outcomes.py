"""What is averaged on the response's scale: a function of a family's T inputs, its K predictors and m scalars."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.design.predictor_choice import chosen_predictors
from lmerpy.errors import choose
from lmerpy.families.links import LINKS, Link
from lmerpy.inference.latent import Latent, spans_of
from lmerpy.inference.quantities import quantity_of
from lmerpy.models.fit import LikelihoodFit


@dataclass(frozen=True)
class Outcome:
    """One number for each row, or one for each of the L `levels` of a `factor`, such as a category's probability."""

    function: Callable[[Sequence[Floats]], Floats]  # from T inputs of one shape, on their links' scales, to (L, ...)
    factor: str | None = None
    levels: tuple[str, ...] = ()
    link: Link = LINKS["identity"]  # a scale on which it has no bounds
    place: int | None = None  # of the input, if that is all it is
    # Exact slopes (T, n) for each level in turn, from inputs (n,). Differences would cost T L, where T grows with L.
    slopes: Callable[[Sequence[Floats]], Iterator[Floats]] | None = None
    has_intercept: bool = True  # an ordinal model's latent mean has none: the reported thresholds hold it

    @property
    def size(self) -> int:
        return len(self.levels) or 1

    @classmethod
    def of_input(cls, place: int) -> "Outcome":
        return cls(lambda inputs: inputs[place][None], place=place)


def outcome_of(fit: LikelihoodFit | BayesFit, type: str) -> Outcome:
    """`type` is as in `predict`."""
    if fit.family.is_ordinal:
        type = choose("type", type, ["prob", "cum.prob", "exc.prob", "response", "conditional", "link", "disp"])
        if type not in ("link", "disp"):
            return _of_categories(fit, type)
        if type == "link":
            return replace(Outcome.of_input(0), has_intercept=False)
        chosen_predictors(fit.design, "disp")  # refuses a model with no scale effects
    quantity = quantity_of(fit, type)
    function = quantity.function
    link = quantity.link
    if function is None and link == LINKS["identity"]:
        return Outcome.of_input(quantity.place)
    if function is None:
        return Outcome(lambda inputs: link.mean(inputs[quantity.place])[None], link=link)
    family = fit.family
    if family.circular:  # angles that are wrapped cannot be averaged
        return Outcome.of_input(0)
    return Outcome(lambda inputs: function(family.values(inputs))[None], link=link)


def _of_categories(fit: LikelihoodFit | BayesFit, type: str) -> Outcome:
    family = fit.family
    thresholds = family.thresholds
    response = fit.design.formula.response
    assert thresholds is not None
    assert response is not None
    if type in ("response", "conditional"):
        return Outcome(
            lambda inputs: Latent(family, inputs).mean()[None],
            slopes=lambda inputs: iter([Latent(family, inputs).mean_slopes()]),
        )
    spans = spans_of(thresholds, type)
    return Outcome(
        lambda inputs: np.array(list(map(Latent(family, inputs).probability, spans))),
        factor=response.text.strip("`") if type == "prob" else "cut",
        levels=thresholds.labels if type == "prob" else tuple(thresholds.cut_names),
        link=LINKS["logit"],
        slopes=lambda inputs: map(Latent(family, inputs).probability_slopes, spans),
    )
