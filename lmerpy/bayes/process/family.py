"""A distribution with several parameters, each of which takes a formula, as in brms (Bürkner 2018, R Journal 10(1))."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import special

from lmerpy.arrays import Bools, Floats
from lmerpy.errors import ArgumentError, listing, suggestion
from lmerpy.formula.algebra import expand
from lmerpy.formula.nodes import Call, Chain, Name, Unary, without_parentheses
from lmerpy.formula.parser import parse
from lmerpy.numerics.families import Family
from lmerpy.numerics.links import LINKS, Link

_STEP = 1e-5
_OF_RATES = ("logit", "probit", "cloglog")


class Maths:
    """The `xp` of `ProcessFamily.log_density`: an array library, and two special functions."""

    def __init__(self, library: Any, log_gamma: Any, log_normal_cdf: Any) -> None:
        self.library, self.log_gamma, self.log_normal_cdf, self.pi = library, log_gamma, log_normal_cdf, math.pi

    def __getattr__(self, name: str) -> Any:
        return getattr(self.library, name)


NUMPY = Maths(np, special.gammaln, special.log_ndtr)


class ProcessFamily:
    """The base of a family whose parameters each take a formula. `stan_glmer` and `stan_glm` sample it.

    A subclass states `links`, `log_density`, `draw`, `mean` and `typical`, and `in_range` with `support` if not every
    number is a possible response. The methods take the parameters by name, on their own scale.

    The first parameter has the model's formula. Each other one is an argument: a formula such as
    "~ cond + (1 | p | id)", by default "~ 1"; a number, which fixes it; or, under the logit link,
    "~ beta(1 | id)" for a rate for each group from a beta distribution.

    >>> import numpy as np
    >>> from lmerpy import ProcessFamily
    >>> class lognormal(ProcessFamily):
    ...     links = {"mu": "identity", "sigma": "log"}
    ...     support = "greater than 0"
    ...
    ...     def in_range(self, y):
    ...         return y > 0
    ...
    ...     def log_density(self, y, mu, sigma, xp):
    ...         return -(((xp.log(y) - mu) / sigma) ** 2) / 2 - xp.log(y * sigma * xp.sqrt(2 * xp.pi))
    ...
    ...     def draw(self, mu, sigma, rng):
    ...         return rng.lognormal(mu, sigma)
    ...
    ...     def mean(self, mu, sigma):
    ...         return np.exp(mu + sigma**2 / 2)
    ...
    ...     def typical(self, y):
    ...         return {"mu": np.log(y).mean(), "sigma": np.log(y).std()}
    >>> lognormal(sigma="~ Days")
    lognormal(sigma='~ Days')
    """

    links: ClassVar[Mapping[str, str]] = {}  # each parameter's: identity, log, logit, probit or cloglog
    support: ClassVar[str] = "a number"
    discrete: ClassVar[bool] = False
    circular: ClassVar[bool] = False

    def __init__(self, **formulas: str | float) -> None:
        self._check_definition()
        first, *others = self.links
        for name in formulas.keys() - set(others):
            advice = "It has the model's own formula." if name == first else suggestion(name, others)
            raise ArgumentError(f"{self.name}() has no argument {name!r}. {advice}")
        self._given = {name: self._checked(name, formulas.get(name, "~ 1")) for name in others}

    # What a subclass supplies.

    def log_density(self, y: Any, *args: Any, **parameters: Any) -> Any:
        """Each row's, with its constants: `log_density(self, y, mu, sigma, xp)`.

        It runs on NumPy arrays and on PyTensor's, so take functions from `xp`: `exp`, `log`, `log1p`, `sqrt`, `cos`,
        `abs`, `where`, `logaddexp` and others that both have, and `pi`, `log_gamma` and `log_normal_cdf`.
        """
        raise NotImplementedError

    def draw(self, *args: Any, **parameters: Any) -> Floats:
        """A response for each entry of the parameters, which have one shape: `draw(self, mu, sigma, rng)`."""
        raise NotImplementedError

    def mean(self, *args: Any, **parameters: Any) -> Floats:
        """The expected response: `mean(self, mu, sigma)`."""
        raise NotImplementedError

    def typical(self, y: Floats) -> Mapping[str, float]:
        """A rough value of each parameter, at which the search starts and its default prior is centred."""
        raise NotImplementedError

    def in_range(self, y: Floats) -> Bools:
        return np.isfinite(y)

    # What lmerpy derives.

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def arguments(self) -> Mapping[str, Any]:
        """Plain values from which the class makes this family again."""
        return dict(self._given)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"

    @property
    def link(self) -> Link:
        return self.link_of(self.predicted[0])

    def link_of(self, parameter: str) -> Link:
        return LINKS[self.links[parameter]]

    @property
    def formulas(self) -> dict[str, str]:
        return {name: given for name, given in self._given.items() if isinstance(given, str)}

    @property
    def constants(self) -> dict[str, float]:
        return {name: given for name, given in self._given.items() if not isinstance(given, str)}

    @cached_property
    def rates(self) -> dict[str, str]:
        """The parameters that come from a beta distribution, each with its bar."""
        bars = {name: _beta_bar(name, formula) for name, formula in self.formulas.items()}
        return {name: bar for name, bar in bars.items() if bar}

    @property
    def predicted(self) -> list[str]:
        """The m parameters that have a linear predictor: the first one, other formulas, and then the `rates`."""
        rates = self.rates
        return [next(iter(self.links)), *(name for name in self.formulas if name not in rates), *rates]

    @property
    def response_family(self) -> Family:
        """What reads and checks the response."""
        return _Range(self)

    def values(self, etas: Sequence[Floats] | Floats) -> dict[str, Floats]:
        """All parameters, in one shape, from the m linear predictors."""
        found = {name: self.link_of(name).mean(eta) for name, eta in zip(self.predicted, etas, strict=True)}
        return found | {name: np.broadcast_to(value, np.shape(etas[0])) for name, value in self.constants.items()}

    def log_density_at(self, y: Floats, etas: Floats) -> Floats:
        return self.log_density(y, **self.values(etas), xp=NUMPY)

    def scores(self, y: Floats, etas: Floats, units: Floats) -> Floats:
        """(m, ...): the log density's slopes in the predictors (m, ...), by central differences."""
        steps = np.diag(_STEP * units).reshape(len(units), len(units), *[1] * (etas.ndim - 1))
        gaps = [self.log_density_at(y, etas + step) - self.log_density_at(y, etas - step) for step in steps]
        return np.array([gap / (2 * _STEP * unit) for gap, unit in zip(gaps, units, strict=True)])

    def typical_predictors(self, y: Floats) -> Floats:
        """(m,)."""
        typical = self.typical(y)
        etas = np.array(
            [self.link_of(name).link(np.array(typical.get(name, np.nan), float)) for name in self.predicted]
        )
        if not (np.isfinite(etas).all() and np.isfinite(self.log_density_at(y, np.tile(etas[:, None], len(y)))).all()):
            raise ArgumentError(
                f"{self.name}.typical() gave {dict(typical)}. It must give each of {listing(self.predicted)} a value "
                "inside its link's range, at which log_density() is finite in every row."
            )
        return etas

    def units(self, y: Floats) -> Floats:
        """(m,): the scale of each predictor, by which default priors are multiplied.

        It is 1 under a link. Without one, it is the SD with which a single row determines the parameter, which for
        the mean of a normal distribution is sd(y).
        """
        etas = self.typical_predictors(y)
        is_plain = np.array([self.links[name] == "identity" for name in self.predicted])
        units = np.where(is_plain, y.std() or 1.0, 1.0)
        for _ in range(2):  # the first round finds the size of the differences' steps
            found = np.mean(self.scores(y, np.tile(etas[:, None], len(y)), units) ** 2, axis=1) ** -0.5
            units = np.where(is_plain & np.isfinite(found) & (found > 0), found, units)
        return units

    def _check_definition(self) -> None:
        lacking = [
            name
            for name in ("links", "log_density", "draw", "mean", "typical")
            if getattr(type(self), name) is getattr(ProcessFamily, name)
        ]
        if lacking:
            raise ArgumentError(f"{self.name} must define {listing(lacking)}. See help(ProcessFamily).")
        for name, link in self.links.items():
            if not name.isidentifier() or name in ("y", "xp", "rng", "self"):
                raise ArgumentError(f"{self.name}.links names {name!r}, which cannot be a parameter. Rename it.")
            if link not in (known := ("identity", "log", *_OF_RATES)):
                raise ArgumentError(f"{self.name}.links gives {name} the link {link!r}. Choose from {listing(known)}.")

    def _checked(self, name: str, given: Any) -> str | float:
        if isinstance(given, Real) and not isinstance(given, bool):
            with np.errstate(all="ignore"):
                is_inside = np.isfinite(self.link_of(name).link(np.array(given, float)))
            if not (is_inside or (given == 0 and self.links[name] in _OF_RATES)):
                raise ArgumentError(f"{name}={given!r} is outside the range of its {self.links[name]} link.")
            return float(given)
        if not (isinstance(given, str) and "~" in given):
            raise ArgumentError(
                f"{name} must be a number or a formula, such as '~ 1' or '~ cond + (1 | id)', not {given!r}."
                + " For a rate for each observer, write '~ beta(1 | id)'." * (self.links[name] == "logit")
            )
        match tree := parse(given):
            case Unary(operator="~", operand=right):
                pass
            case Chain(operators=("~",), operands=(left, right)) if left == Name(name):
                pass
            case _:
                raise tree.error(f"The formula for {name} starts with '~', as in '~ cond + (1 | id)'.")
        if _beta_bar(name, given) and self.links[name] != "logit":
            raise right.error(f"beta() gives rates, but {name} has the {self.links[name]} link. Write (1 | g).")
        return f"~ {right.text}"


def _beta_bar(name: str, formula: str) -> str | None:
    """The inside of `~ beta(1 | g)`, or None for any other formula."""
    right = without_parentheses(parse(formula).children[-1])
    for node in right.walk():
        if isinstance(node, Call) and node.function == "beta" and "|" in node.text:
            match node.children:
                case (Chain(operators=("|",), operands=(effects, groups)) as bar,) if node is right:
                    if effects.text == "1" and len(expand(groups).terms) == 1:
                        return bar.text
            raise node.error(
                f"beta(1 | g) stands alone, with one grouping. For predictors of {name}, write '~ x + (1 | g)'."
            )
    return None


class _Range(Family):
    """Reads the response of a process family. Weights count rows."""

    links = ("identity",)

    def __init__(self, family: ProcessFamily) -> None:
        super().__init__()
        self.family = family
        vars(self).update(name=family.name, support=family.support, discrete=family.discrete)

    def in_range(self, y: Floats, weights: Floats) -> Bools:
        return self.family.in_range(y)
