"""Student's t, for responses with outliers (Lange, Little and Taylor 1989, JASA 84, 881-896)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.families.family import Dispersion, Family

_NORMAL_DF = 1e4  # beyond which the tails are as a normal distribution has them


class t_family(Family):
    """Errors from Student's t, with scale `sigma` and `df` degrees of freedom. Each is estimated unless given.

    >>> fixef(glm("y ~ 1", {"y": [9, 10, 11, 10, 60]}, t_family(df=3))).round().tolist()
    [10.0]
    """

    links: ClassVar[Mapping[str, str]] = {"mu": "identity", "sigma": "log", "df": "log"}
    single = ("sigma", "df")
    dispersion = Dispersion("sigma")
    meanings: ClassVar[Mapping[str, str]] = {"sigma": "scale"}

    def log_density(self, y: Any, mu: Any, sigma: Any, df: Any, xp: Any) -> Any:
        normaliser = xp.log_rising(df / 2, 0.5) - xp.log(2 * xp.pi) / 2 - xp.log(sigma)
        return normaliser - (df + 1) / 2 * xp.log1p(((y - mu) / sigma) ** 2 / df)

    def draw(self, mu: Floats, sigma: Floats, df: Floats, rng: np.random.Generator) -> Floats:
        return mu + sigma * rng.standard_t(df)

    def mean(self, mu: Floats, sigma: Floats, df: Floats) -> Floats:
        return mu

    def variance(self, mu: Floats, sigma: Floats, df: Floats) -> Floats:
        return np.where(df > 2, sigma**2 * df / (df - 2), np.inf)

    def typical(self, y: Floats) -> Mapping[str, float]:
        centre = float(np.median(y))
        return {"mu": centre, "sigma": float(np.mean(np.abs(y - centre))), "df": 10.0}

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        is_normal = "df" not in self.constants and values["df"].min() > _NORMAL_DF
        return "The errors have no heavy tails, so df has no finite estimate. Use lmer()." if is_normal else None
