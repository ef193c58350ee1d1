"""Families made from another: with extra zeros or a hurdle, without zeros, or with a formula for the dispersion.

Lambert (1992, Technometrics 34, 1-14); Mullahy (1986, J. Econometrics 33, 341-365).
"""

# A wrapper's traits are those of the family inside, so they cannot belong to its class.
# mypy: disable-error-code="misc"

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.errors import ArgumentError, DataError
from lmerpy.families.arguments import checked_argument
from lmerpy.families.family import Family
from lmerpy.families.inversion import draw_by_inversion, log_probability
from lmerpy.families.links import LINKS, Link, Log

_NEGLIGIBLE = 1e-6  # a probability
_LARGEST_LOG = 120
_MOST_REJECTIONS = 10
_ALL_BUT_CERTAIN = -1e-4  # a log probability


class BoundedLog(Log):
    """A slope that has no finite estimate can take a dispersion to where its derivatives would overflow."""

    @property
    def name(self) -> str:
        return "log"

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, _LARGEST_LOG))


class Wrapper(Family):
    """It behaves as its `base` does, in all that a subclass leaves alone."""

    def __init__(self, base: Family) -> None:
        self.base = base
        self.links = self._links = {name: base.link_of(name) for name in base.links}
        self._given = dict(base._given)
        self.single = base.single
        self.meanings = base.meanings
        self.dispersion = base.dispersion
        self.support = base.support
        self.discrete = base.discrete
        self.circular = base.circular
        self.weights_are = base.weights_are
        self.mean_name = base.mean_name

    def _insert(self, name: str, link: Link, formula: str) -> None:
        """Add a parameter, right after the first."""
        self.links = self._links = {self.first: self._links[self.first], name: link} | self._links
        self._given = {name: checked_argument(name, link, formula)} | self._given

    def of_base(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that `base` takes."""
        return dict(parameters)

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def link(self) -> Link:
        return self.base.link

    @property
    def arguments(self) -> Mapping[str, Any]:
        return self.base.arguments

    @property
    def has_zeros(self) -> bool:
        return self.base.has_zeros

    def given(self, **formulas: str | float | None) -> Self:
        changed = super().given(**formulas)
        changed.base = self.base.given(**{name: given for name, given in formulas.items() if name in self.base.links})
        return changed

    def log_density(self, y: Any, xp: Any, **parameters: Any) -> Any:
        return self.base.log_density(y, **self.of_base(parameters), xp=xp)

    def draw(self, rng: np.random.Generator, **parameters: Floats) -> Floats:
        return self.base.draw(**self.of_base(parameters), rng=rng)

    def mean(self, **parameters: Floats) -> Floats:
        return self.base.mean(**self.of_base(parameters))

    def expectation(self, **parameters: Floats) -> Floats:
        return self.base.expectation(**self.of_base(parameters))

    def variance(self, **parameters: Floats) -> Floats:
        return self.base.variance(**self.of_base(parameters))

    def typical(self, y: Floats) -> Mapping[str, float]:
        return self.base.typical(y)

    def in_range(self, y: Floats) -> Bools:
        return self.base.in_range(y)

    def accepts(self, y: Floats, weights: Floats) -> Bools:
        return self.base.accepts(y, weights) if self.has_trials else self.in_range(y)

    def check_response(self, y: Floats, trials: Floats) -> None:
        self.base.check_response(y, trials)

    def ceilings(self, y: Floats) -> Mapping[str, float]:
        return self.base.ceilings(y)

    def units(self, y: Floats) -> Floats | None:
        stated = self.base.units(y)
        if stated is None:
            return None
        by_name = dict(zip(self.base.predicted, stated, strict=False))
        return np.array([by_name.get(name, 1.0) for name in self.predicted])

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        return self.base.boundary_note(self.of_base(values), y)


class Dispersed(Wrapper):
    """The dispersion of `base` becomes the parameter `disp`, on glmmTMB's scale, and follows a formula."""

    def __init__(self, base: Family, disp: str) -> None:
        super().__init__(base)
        assert base.dispersion is not None
        self.replaced = base.dispersion
        del self._links[self.replaced.parameter]
        del self._given[self.replaced.parameter]
        self._insert("disp", BoundedLog(), disp)
        meaning = self.replaced.meaning or base.meanings.get(self.replaced.parameter, "dispersion")
        self.meanings = {**base.meanings, "disp": meaning}

    def __repr__(self) -> str:
        return f"{self.base!r} with dispformula={self._given['disp']!r}"

    def of_base(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        arguments = dict(parameters)
        disp = arguments.pop("disp")
        power = self.replaced.power
        return {**arguments, self.replaced.parameter: disp if power == 1 else disp ** (1 / power)}

    def typical(self, y: Floats) -> Mapping[str, float]:
        typical = dict(self.base.typical(y))
        typical["disp"] = typical.pop(self.replaced.parameter) ** self.replaced.power
        return typical


class ZeroInflated(Wrapper):
    """A response is 0 with probability `zi`, and otherwise comes from `base`. If that has no zeros, a hurdle."""

    def __init__(self, base: Family, zi: str) -> None:
        super().__init__(base)
        self._insert("zi", LINKS["logit"], zi)
        self.meanings = {**base.meanings, "zi": "probability of " + ("an extra zero" if base.has_zeros else "a zero")}
        if not base.in_range(np.zeros(1))[0]:
            self.support = f"0, or {base.support}"

    def __repr__(self) -> str:
        return f"{self.base!r} with ziformula={self._given['zi']!r}"

    @property
    def has_zeros(self) -> bool:
        return True

    @property
    def has_residual_sd(self) -> bool:
        return False

    def of_base(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in parameters.items() if name != "zi"}

    def log_density(self, y: Any, xp: Any, **parameters: Any) -> Any:
        zi = parameters["zi"]
        at_zero = xp.log(zi)
        if self.base.has_zeros:
            at_zero = xp.logaddexp(at_zero, xp.log(1 - zi) + super().log_density(xp.zeros_like(y), xp, **parameters))
        return xp.where(y == 0, at_zero, xp.log(1 - zi) + super().log_density(y, xp, **parameters))

    def draw(self, rng: np.random.Generator, **parameters: Floats) -> Floats:
        drawn = super().draw(rng, **parameters)
        return np.where(rng.random(np.shape(drawn)) < parameters["zi"], 0.0, drawn)

    def mean(self, **parameters: Floats) -> Floats:
        return (1 - parameters["zi"]) * super().mean(**parameters)

    def expectation(self, **parameters: Floats) -> Floats:
        return (1 - parameters["zi"]) * super().expectation(**parameters)

    def variance(self, **parameters: Floats) -> Floats:
        zi = parameters["zi"]
        mean = super().expectation(**{name: parameters[name] for name in self.links})
        return (1 - zi) * (super().variance(**parameters) + zi * mean**2)

    def in_range(self, y: Floats) -> Bools:
        return (y == 0) | self.base.in_range(y)

    def typical(self, y: Floats) -> Mapping[str, float]:
        """If `base` gives zeros too, it is taken to have given half of them."""
        zeros = np.flatnonzero(y == 0)
        extra = zeros[::2] if self.base.has_zeros else zeros
        others = np.delete(y, extra)
        typical = self.base.typical(others if len(others) else np.array([0.25, 0.5, 0.75]))
        return {**typical, "zi": (len(extra) + 0.5) / (len(y) + 1)}

    def check_response(self, y: Floats, trials: Floats) -> None:
        super().check_response(y, trials)
        if self.has_trials and trials.max() <= 1 and "zi" not in self.constants:
            raise DataError(
                "In rows of one trial an extra zero is the same as a failure. Remove ziformula, or sum the rows that "
                "share their predictors and fit cbind(successes, failures). For lapses, see psychometric()."
            )

    def special_case(self) -> Mapping[str, float]:
        return {"zi": _NEGLIGIBLE**2} if self.base.has_zeros and "zi" in self.predicted else {}

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        notes = [super().boundary_note(values, y)]
        if "zi" not in self.constants and values["zi"].max() < _NEGLIGIBLE:
            notes.append(
                "The data show no extra zeros, so the logit of their probability has no finite estimate. The other "
                "estimates and their standard errors are those of the model without ziformula. Use that model."
            )
        return " ".join(filter(None, notes)) or None


class truncated(Wrapper):
    """Any family of counts, given that they are not 0. With a `ziformula` it makes a hurdle model.

    The formula predicts the mean that the counts would have without the truncation.

    >>> fitted(glm("y ~ 1", {"y": [1, 1, 2, 4]}, truncated(poisson()))).round(3).tolist()
    [2.0, 2.0, 2.0, 2.0]
    """

    def __init__(self, family: Family) -> None:
        if not (isinstance(family, Family) and family.discrete and family.has_zeros and not family.has_trials):
            raise ArgumentError(f"truncated() takes a family of counts, such as genpois(), not {family!r}.")
        super().__init__(family)
        self.support = "a whole number of 1 or more"
        self.mean_name = "response"

    @property
    def name(self) -> str:
        return f"truncated_{self.base.name}"

    def __repr__(self) -> str:
        return f"truncated_{self.base!r}"

    @property
    def has_zeros(self) -> bool:
        return False

    def log_density(self, y: Any, xp: Any, **parameters: Any) -> Any:
        at_zero = super().log_density(xp.zeros_like(y), xp, **parameters)
        return super().log_density(y, xp, **parameters) - xp.log(-xp.expm1(at_zero))

    def _above_zero(self, parameters: Mapping[str, Floats]) -> Floats:
        """Its probability under `base`."""
        return -np.expm1(log_probability(self.base, 0, parameters))

    def draw(self, rng: np.random.Generator, **parameters: Floats) -> Floats:
        """By drawing zeros again and, where they keep coming, by inversion."""
        drawn = np.array(self.base.draw(**parameters, rng=rng), dtype=np.float64)
        for _ in range(_MOST_REJECTIONS):
            again = drawn == 0
            drawn[again] = self.base.draw(**{name: value[again] for name, value in parameters.items()}, rng=rng)
        left = {name: value[drawn == 0] for name, value in parameters.items()}
        above_zero = self._above_zero(left)
        drawn[drawn == 0] = draw_by_inversion(self.base, left, 1, above_zero * rng.random(len(above_zero)))
        return drawn

    def mean(self, **parameters: Floats) -> Floats:
        return self.base.mean(**parameters) / self._above_zero(parameters)

    expectation = mean

    def variance(self, **parameters: Floats) -> Floats:
        mean = self.base.mean(**parameters)
        above_zero = self._above_zero(parameters)
        return (self.base.variance(**parameters) + mean**2) / above_zero - (mean / above_zero) ** 2

    def in_range(self, y: Floats) -> Bools:
        return self.base.in_range(y) & (y > 0.5)

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        if log_probability(self.base, 0, values).min() < _ALL_BUT_CERTAIN:
            return super().boundary_note(values, y)
        return (
            "The counts are so skewed that their mean before truncation goes to 0, so the intercept has no finite "
            "estimate. Predictions are not affected. Use truncated_poisson, with a random effect for each row."
        )
