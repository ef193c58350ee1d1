"""Normal errors around a mean that is a nonlinear function of several predictors and of covariates.

Lindstrom and Bates (1990, Biometrics 46, 673-687) state the model. `nlmer` makes this family from its formula.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.families.continuous import gaussian
from lmerpy.families.curves import input_names, mean_program, traced_mean
from lmerpy.families.family import Family
from lmerpy.formula.curve import Curve
from lmerpy.formula.parser import parse

_ERRORS = gaussian()


class nonlinear(Family):
    """`start` holds typical values of the `parameters` of the expression `mean` and of sigma, and `scales` their units.

    A parameter's terms stand in the model's own formula, so its formula here is empty.
    """

    links: ClassVar[Mapping[str, str]] = {"sigma": "log"}
    single = ("sigma",)
    weights_are = "precisions"
    curve: Curve

    def __init__(self, mean: str, parameters: Sequence[str], start: Sequence[float], scales: Sequence[float]) -> None:
        self.curve = Curve(parse(mean), tuple(parameters))
        self.links = dict.fromkeys(parameters, "identity") | {"sigma": "log"}  # type: ignore[misc]
        self.covariates = tuple(input_names(self.curve)[len(parameters) :])
        self.start = dict(zip(self.links, map(float, start), strict=True))
        self.scales = dict(zip(self.links, map(float, scales), strict=True))
        super().__init__()
        self._given = dict.fromkeys(parameters[1:], "") | {"sigma": None}

    def _check_definition(self) -> None:
        """`Curve.of` has checked the names, which need not be Python's."""

    @property
    def arguments(self) -> Mapping[str, Any]:
        return {
            "mean": self.curve.mean.text,
            "parameters": self.curve.parameters,
            "start": tuple(self.start.values()),
            "scales": tuple(self.scales.values()),
        }

    def __repr__(self) -> str:
        return f"the nonlinear model {self.curve.mean.text}"

    @property
    def has_residual_sd(self) -> bool:
        return True

    def title(self, scalars: Mapping[str, float]) -> str:
        return _ERRORS.name

    def log_density(self, y: Any, sigma: Any, size: Any, xp: Any, **values: Any) -> Any:
        return _ERRORS.log_density(y, traced_mean(self.curve, values), sigma, size, xp)

    def mean(self, **values: Floats) -> Floats:
        return mean_program(self.curve).elementwise(*(values[name] for name in input_names(self.curve)))[0]

    def variance(self, sigma: Floats, size: Floats, **values: Floats) -> Floats:
        return sigma**2 / size

    def draw(self, size: Floats, rng: np.random.Generator, **values: Floats) -> Floats:
        return _ERRORS.draw(self.mean(**values), values["sigma"], size, rng)

    def typical(self, y: Floats) -> Mapping[str, float]:
        return self.start

    def units(self, y: Floats) -> Floats:
        return np.array([self.scales[name] for name in self.predicted])

    @property
    def rates(self) -> dict[str, str]:
        return {}

    @property
    def has_expected_information(self) -> bool:
        return True

    @property
    def first_is_mean(self) -> bool:
        return False

    def values(self, etas: Sequence[Floats] | Floats) -> dict[str, Floats]:
        """From the K predictors, the C covariates and then any scalar."""
        first = len(self.predicted)
        last = first + len(self.covariates)
        found = super().values([*etas[:first], *etas[last:]])
        found |= zip(self.covariates, etas[first:last], strict=True)
        return dict(zip(found, np.broadcast_arrays(*found.values()), strict=True))
