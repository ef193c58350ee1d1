"""Nonlinear mixed models: generalised fits whose family is made from the formula's mean."""

from dataclasses import dataclass, replace
from typing import Any

from lmerpy.arrays import Floats
from lmerpy.design.design import Design
from lmerpy.errors import whole_number
from lmerpy.models.curve_starts import CurveStart, inherited_start, read_start, started_family
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit, fit_generalised
from lmerpy.numerics.laplace import LaplaceSolution
from lmerpy.numerics.newton import PATIENCE
from lmerpy.numerics.optima import Search

_STEPS_OF_REPLICATES = PATIENCE + 10  # with the exact curvature, a search that takes more is running towards a pole


@dataclass(frozen=True, eq=False, repr=False)
class NonlinearFit(GeneralisedFit):
    """A model with a nonlinear mean, from `nlmer`."""

    @property
    def fitter(self) -> str:
        return "nlmer"

    @property
    def title(self) -> str:
        return super().title.splitlines()[0].replace("Generalized linear", "Nonlinear", 1)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"start": None, "nAGQ": self.nAGQ, "control": self.control}

    def fit_design(self, design: Design, **changes: Any) -> LikelihoodFit:
        arguments: dict[str, Any] = self.arguments | {"expected": self.has_fallen_back or None} | changes
        values, theta = read_start(arguments.pop("start"))
        return fit_nonlinear(design, CurveStart(inherited_start(self.family, design) | values, theta), **arguments)

    def searched(self, responses: Floats, start: Floats | None) -> Search[LaplaceSolution]:
        control = self.control
        if not self.has_fallen_back:
            control = replace(control, maxiter=min(control.maxiter, _STEPS_OF_REPLICATES))
        return GeneralisedFit.searched(replace(self, control=control), responses, start)

    def residuals_of(self, eta: Floats, kind: str | None) -> Floats:
        """With normal errors there are only two kinds, which differ by the weights."""
        return super().residuals_of(eta, "pearson" if kind in ("pearson", "deviance") else "response")


def fit_nonlinear(
    design: Design, start: CurveStart, nAGQ: int, control: Any, expected: bool | None = None
) -> LikelihoodFit:
    """`expected` is as in `laplace_problem`."""
    whole_number("nAGQ", nAGQ, 1)
    return fit_generalised(design, started_family(design, start.values), nAGQ, control, start.theta, expected)
