"""What is averaged on the response's scale: a function of a family's T inputs, its K predictors and m scalars."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lmerpy.arrays import Floats
from lmerpy.bayes.fit import BayesFit
from lmerpy.families.links import LINKS, Link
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

    @property
    def size(self) -> int:
        return len(self.levels) or 1

    @classmethod
    def of_input(cls, place: int) -> "Outcome":
        return cls(lambda inputs: inputs[place][None], place=place)


def outcome_of(fit: LikelihoodFit | BayesFit, type: str) -> Outcome:
    """`type` is as in `predict`."""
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
