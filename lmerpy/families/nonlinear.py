"""Normal errors around a mean that is a nonlinear function of several predictors and of covariates.

Lindstrom and Bates (1990, Biometrics 46, 673-687) state the model. `nlmer` makes this family from its formula.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.errors import listing
from lmerpy.families.continuous import gaussian
from lmerpy.families.curves import input_names, mean_program, traced_mean
from lmerpy.families.family import Family
from lmerpy.formula.curve import Curve
from lmerpy.formula.parser import parse

_ERRORS = gaussian()
_COLLINEAR = 1e-5  # the least singular value of the mean's slopes, each scaled to a length of 1
_INVOLVED = 0.05  # a parameter's share in that direction


def confounded(names: Sequence[str], slopes: Floats) -> list[str]:
    """The parameters of which some combination leaves the mean as it is, given its slopes (K, n)."""
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    scaled = slopes / np.where(lengths > 0, lengths, 1)
    strengths, axes = np.linalg.eigh(scaled @ scaled.T)
    shares = np.linalg.norm(axes[:, strengths < _COLLINEAR**2], axis=1)
    return [name for name, share in zip(names, shares, strict=True) if share > _INVOLVED]


class nonlinear(Family):
    """`start` holds typical values of the `parameters` of the expression `mean` and of sigma, and `scales` their units.

    A parameter's terms stand in the model's own formula, so its formula here is empty.
    """

    links: ClassVar[Mapping[str, str]] = {"sigma": "log"}
    single = ("sigma",)
    weights_are = "precisions"
    curve: Curve

    def __init__(
        self,
        mean: str,
        parameters: Sequence[str],
        start: Sequence[float],
        scales: Sequence[float],
        sigma: str | float | None = None,
    ) -> None:
        self.curve = Curve(parse(mean), tuple(parameters))
        self.links = dict.fromkeys(parameters, "identity") | {"sigma": "log"}  # type: ignore[misc]
        self.covariates = tuple(input_names(self.curve)[len(parameters) :])
        self.start = dict(zip(self.links, map(float, start), strict=True))
        self.scales = dict(zip(self.links, map(float, scales), strict=True))
        super().__init__(sigma=sigma)
        self._given = dict.fromkeys(parameters[1:], "") | {"sigma": self._given["sigma"]}

    def _check_definition(self) -> None:
        """`Curve.of` has checked the names, which need not be Python's."""

    @property
    def arguments(self) -> Mapping[str, Any]:
        stated = {
            "mean": self.curve.mean.text,
            "parameters": self.curve.parameters,
            "start": tuple(self.start.values()),
            "scales": tuple(self.scales.values()),
        }
        return stated if self._given["sigma"] is None else stated | {"sigma": self._given["sigma"]}

    def __repr__(self) -> str:
        return f"the nonlinear model {self.curve.mean.text}"

    def title(self, scalars: Mapping[str, float]) -> str:
        return _ERRORS.name

    def log_density(self, y: Any, sigma: Any, size: Any, xp: Any, **values: Any) -> Any:
        return _ERRORS.log_density(y, traced_mean(self.curve, values), sigma, size, xp)

    def _evaluated(self, values: Mapping[str, Floats], with_slopes: bool) -> Floats:
        inputs = [values[name] for name in input_names(self.curve)]
        return mean_program(self.curve, with_slopes).elementwise(*inputs)

    def mean(self, **values: Floats) -> Floats:
        return self._evaluated(values, False)[0]

    def variance(self, sigma: Floats, size: Floats, **values: Floats) -> Floats:
        return sigma**2 / size

    def draw(self, size: Floats, rng: np.random.Generator, **values: Floats) -> Floats:
        return _ERRORS.draw(self.mean(**values), values["sigma"], size, rng)

    def typical(self, y: Floats) -> Mapping[str, float]:
        return self.start

    def units(self, y: Floats) -> Floats:
        return np.array([self.scales[name] for name in self.predicted])

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        slopes = self._evaluated(values, True)[1:]
        names = confounded(self.curve.parameters, slopes.reshape(len(slopes), -1))
        if not names:
            return None
        return (
            f"These data do not determine {listing(names)}: other values give the same curve, as when the data show "
            "only its beginning. Those estimates and their errors mean nothing. Use a simpler curve, put a number in "
            "the place of a parameter, or use stan_nlmer() with priors."
        )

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
