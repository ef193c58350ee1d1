"""Ordered categories, as a latent variable that thresholds cut (McCullagh 1980, JRSS B 42, 109-142)."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.errors import ArgumentError, choose
from lmerpy.families.family import Family
from lmerpy.families.links import LINKS, Link
from lmerpy.families.thresholds import KINDS, CategoryThresholds

# For each link, that of the latent variable's negative.
_MIRRORED = {"logit": "logit", "probit": "probit", "cloglog": "loglog", "loglog": "cloglog", "cauchit": "cauchit"}
_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6, "loglog": np.pi**2 / 6}


class cumulative(Family):
    """Ordered categories, such as ratings: P(y <= j) = F((threshold_j - eta) / disp). `clmm` fits this family.

    link: F is the inverse of "logit", "probit", "cloglog", "loglog" or "cauchit".
    threshold: "flexible" estimates each one, "equidistant" one spacing, and "symmetric" spacings that mirror each
        other around the middle of the scale.
    disp: a formula for the log of the latent scale, as `dispformula` gives it. It has no intercept.

    >>> fixef(glm("y ~ 1", {"y": [1, 2, 2, 3]}, cumulative("probit"))).round(3).to_dict()
    {'1|2': -0.674, '2|3': 0.674}
    """

    links: ClassVar[Mapping[str, str]] = {"eta": "identity", "disp": "log"}
    relative = ("disp",)
    support = "one of the model's categories"
    discrete = True
    is_ordinal = True
    mean_name = "mean.class"

    def __init__(self, link: str = "logit", threshold: str = "flexible", disp: str | float = 1.0) -> None:
        super().__init__(disp=disp)
        self._latent = choose("link", link, list(_MIRRORED))
        self.threshold = choose("threshold", threshold, KINDS)

    @property
    def arguments(self) -> Mapping[str, Any]:
        scale = {} if self.constants.get("disp") == 1 else super().arguments
        return {"link": self._latent, "threshold": self.threshold, **scale}

    @property
    def link(self) -> Link:
        return LINKS[self._latent]

    def link_of(self, parameter: str) -> Link:
        return super().link_of(parameter) if parameter in self.links else LINKS["identity"]

    @property
    def first_is_mean(self) -> bool:
        return False

    def latent_variance(self) -> float | None:
        return _VARIANCES.get(self._latent)

    def units(self, y: Floats) -> Floats:
        return np.ones(len(self.predicted))

    # The categories, which are known once a response has been read.

    def with_thresholds(self, thresholds: CategoryThresholds) -> Self:
        changed = copy.copy(self)
        changed.thresholds = thresholds
        return changed

    @property
    def _known(self) -> CategoryThresholds:
        if self.thresholds is None:
            raise ArgumentError("The cumulative family takes its categories from a response. Fit it with clmm().")
        return self.thresholds

    @property
    def scalars(self) -> list[str]:
        return [] if self.thresholds is None else [f"gap{place + 1}" for place in range(self.thresholds.size)]

    def in_range(self, y: Floats) -> Bools:
        return np.isin(y, self._known.scores)

    def values(self, etas: Sequence[Floats] | Floats) -> dict[str, Floats]:
        """`eta`, `disp`, and then the J - 1 cuts in their order."""
        count = len(self.predicted)
        found = {name: np.array(value) for name, value in self.constants.items()}
        found |= {
            name: self.link_of(name).mean(np.asarray(eta)) for name, eta in zip(self.predicted, etas, strict=False)
        }
        gaps = np.array(np.broadcast_arrays(*map(_without_repeats, etas[count:])))
        cuts = np.tensordot(self._known.to_cuts, gaps, 1)
        found |= {f"cut{place + 1}": cut for place, cut in enumerate(cuts)}
        return dict(zip(found, np.broadcast_arrays(*found.values()), strict=True))

    def typical(self, y: Floats) -> Mapping[str, float]:
        thresholds = self._known
        counts = np.bincount(thresholds.codes(y), minlength=len(thresholds.labels))
        counts = np.maximum(counts, 0.5)
        quantiles = self.link.link(counts.cumsum()[:-1] / counts.sum())
        gaps = dict(zip(self.scalars, thresholds.gaps_near(quantiles).tolist(), strict=True))
        return {"eta": -float(quantiles.mean()), "disp": 1.0, **gaps}

    # The distribution.

    def log_density(self, y: Any, eta: Any, disp: Any, lower: Any, upper: Any, xp: Any) -> Any:
        """log(F(b) - F(a)), in forms that keep their digits in both tails and in a narrow category."""
        a = (lower - eta) / disp
        b = (upper - eta) / disp
        width = (upper - lower) / disp
        is_first = lower == -xp.inf
        is_last = upper == xp.inf
        if self._latent == "logit":
            narrowing = xp.where(is_first | is_last, 0, xp.log(1 - xp.exp(-width)))
            return xp.where(is_first, 0, xp.log(xp.expit(-a))) + xp.where(is_last, 0, xp.log(xp.expit(b))) + narrowing
        if self._latent == "probit":
            is_above = a + b > 0
            near = xp.log_normal_cdf(xp.where(is_above, -a, b))
            far = xp.log_normal_cdf(xp.where(is_above, -b, a))
            return near + xp.where(is_first | is_last, 0, xp.log(1 - xp.exp(far - near)))
        if self._latent == "cauchit":  # a difference of two angles
            rise = xp.where(is_first | is_last, 1, width)
            run = xp.where(is_first, -b, xp.where(is_last, a, 1 + a * b))
            return xp.log(xp.arctan2(rise, run) / xp.pi)
        if self._latent == "cloglog":
            return _log_hazard_interval(a, b, width, is_first, is_last, xp)
        return _log_hazard_interval(-b, -a, width, is_last, is_first, xp)

    def exceeds(self, x: Floats) -> Floats:
        """1 - F(x)."""
        return LINKS[_MIRRORED[self._latent]].mean(-x)

    def between(self, a: Floats, b: Floats) -> Floats:
        """F(b) - F(a), from the nearer tail."""
        return np.where(a > -b, self.exceeds(a) - self.exceeds(b), self.link.mean(b) - self.link.mean(a))

    def probabilities(self, eta: Floats, disp: Floats, **cuts: Floats) -> Floats:
        """(J, ...): of each category."""
        return np.array(list(self._each_probability(eta, disp, cuts)))

    def _each_probability(self, eta: Floats, disp: Floats, cuts: Mapping[str, Floats]) -> Iterator[Floats]:
        bounds: list[Floats | float] = [-np.inf, *cuts.values(), np.inf]
        return (self.between((a - eta) / disp, (b - eta) / disp) for a, b in pairwise(bounds))

    def _above_cuts(self, eta: Floats, disp: Floats, cuts: Mapping[str, Floats]) -> Iterator[Floats]:
        return (self.exceeds((cut - eta) / disp) for cut in cuts.values())

    def mean(self, eta: Floats, disp: Floats, **cuts: Floats) -> Floats:
        scores = self._known.scores
        steps = zip(np.diff(scores), self._above_cuts(eta, disp, cuts), strict=True)
        return scores[0] + sum(step * above for step, above in steps)

    def variance(self, eta: Floats, disp: Floats, **cuts: Floats) -> Floats:
        mean = self.mean(eta, disp, **cuts)
        total = np.zeros_like(mean)
        for score, probability in zip(self._known.scores, self._each_probability(eta, disp, cuts), strict=True):
            total += (score - mean) ** 2 * probability
        return total

    def draw(self, eta: Floats, disp: Floats, rng: np.random.Generator, **cuts: Floats) -> Floats:
        latent = eta + disp * self.link.link(rng.random(np.shape(eta)))
        return self._known.scores[sum(latent > cut for cut in cuts.values())]


def _without_repeats(values: Floats) -> Floats:
    """With length 1 along any axis that was broadcast."""
    array = np.asarray(values)
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def _log_hazard_interval(a: Any, b: Any, width: Any, is_first: Any, is_last: Any, xp: Any) -> Any:
    """Under cloglog: the chance of passing a, times that of an event from the hazard exp(b) - exp(a)."""
    log_hazard = b + xp.where(is_first, 0, xp.log(1 - xp.exp(-width)))
    stopping = xp.log(LINKS["cloglog"].mean(log_hazard))
    return xp.where(is_first, 0, -xp.exp(a)) + xp.where(is_last, 0, stopping)
