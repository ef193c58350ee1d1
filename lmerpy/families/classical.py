"""What R's families for `glm` share (McCullagh and Nelder 1989).

Their first parameter is the mean, and their curvature is linear in y. So they have an expected information, a deviance,
and a start from the response itself.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.families.family import Auxiliary, Family

_WHOLE = 1e-3  # how far from a whole number a count may be, as when it comes from a rounded proportion


class Classical(Family):
    canonical_link: ClassVar[str | None] = None  # under which the expected information is the observed one
    edgeless_link: ClassVar[str] = "log"  # under which every predictor gives a mean in range
    auxiliary: ClassVar[Auxiliary | None] = None

    @property
    def is_classical(self) -> bool:
        return not self.formulas

    @property
    def has_canonical_link(self) -> bool:
        return self.is_classical and self.link.name == self.canonical_link

    def __repr__(self) -> str:
        stated = {**self.arguments, "link": self.link.name}
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in stated.items())})"

    def mean(self, mu: Floats, **others: Floats) -> Floats:
        return mu

    def near(self, y: Floats, size: Floats) -> Floats:
        """A mean near each response (B, n) that is inside the range."""
        return y

    def moments(self, y: Floats, mu: Floats, weights: Floats) -> Mapping[str, Floats]:
        """The moment estimate (B,) of each further parameter, given the means (B, n)."""
        return {}

    def typical(self, y: Floats) -> Mapping[str, float]:
        ones = np.ones(len(y))
        mu = self.near(y, ones).mean()
        return {"mu": mu} | {name: float(value) for name, value in self.moments(y, mu * ones, ones).items()}

    def latent_variance(self) -> float | None:
        """Of one row on the link's scale, where the family fixes it (Nakagawa and Schielzeth 2013)."""
        return None

    def prior_unit(self, y: Floats) -> float:
        """What rstanarm multiplies its default priors by."""
        return 1.0

    def prior_location(self, y: Floats) -> float:
        """The centre of rstanarm's default prior for the intercept."""
        return 0.0


def is_whole(values: Any) -> Any:
    return np.abs(values - np.round(values)) < _WHOLE
