"""A distribution of the response. Each parameter can take a formula, as in brms (Bürkner 2018, R Journal 10(1))."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.errors import ArgumentError, choose, listing, suggestion
from lmerpy.families.arguments import beta_bar, checked_argument
from lmerpy.families.links import LINKS, Link
from lmerpy.families.thresholds import CategoryThresholds
from lmerpy.formula.curve import Curve

_RESERVED = ("y", "xp", "rng", "self")
_PROBES = (0.25, 0.75, 4.0)


def as_link(link: str | Link) -> Link:
    return link if isinstance(link, Link) else LINKS[choose("link", link, list(LINKS))]


@dataclass(frozen=True)
class Auxiliary:
    """The one further parameter as rstanarm has it, which is the family's own to the `power`."""

    name: str
    power: float = 1.0


@dataclass(frozen=True)
class Dispersion:
    """What `dispformula` predicts the log of: a `parameter` to the `power`, which then has its own `meaning`."""

    parameter: str
    power: float = 1.0
    meaning: str | None = None


class Family:
    """The base of every family. A subclass works in `glmer`, `glm`, `stan_glmer` and `stan_glm`.

    It states `links`, `log_density`, `draw`, `mean` and `typical`, and `in_range` with `support` if not every
    number is a possible response. The methods take the parameters by name, on their own scale.

    link: another link for the first parameter, which has the model's formula.
    formulas: each other parameter is an argument: a formula such as "~ cond + (1 | p | id)", by default "~ 1"; a
        number, which fixes it; or, in a Bayesian fit, "~ beta(1 | id)" for a rate for each group.

    >>> import numpy as np
    >>> from lmerpy import Family
    >>> class lognormal(Family):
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

    links: ClassVar[Mapping[str, str | Link]] = {}  # each parameter's
    single: ClassVar[tuple[str, ...]] = ()  # parameters that are plain numbers, like sigma, unless given a formula
    relative: ClassVar[tuple[str, ...]] = ()  # parameters whose formula has no intercept, which others would absorb
    dispersion: ClassVar[Dispersion | None] = None
    meanings: ClassVar[Mapping[str, str]] = {}  # of further parameters, such as "precision", for summaries
    support: ClassVar[str] = "a number"
    discrete: ClassVar[bool] = False
    circular: ClassVar[bool] = False
    weights_are: ClassVar[str] = "rows"  # or "trials" or "precisions", which the methods then take as `size`
    mean_name: ClassVar[str] = "response"  # in tables of means
    is_ordinal: ClassVar[bool] = False
    # Of an ordinal family that has read a response. Its scalars are their gaps.
    thresholds: CategoryThresholds | None = None
    curve: Curve | None = None  # a nonlinear mean, of the parameters and of the rows' `covariates`
    covariates: tuple[str, ...] = ()  # their names, under which the methods take them

    def __init__(self, link: str | Link | None = None, **formulas: str | float | None) -> None:
        self._check_definition()
        first, *others = self.links
        for name in formulas:
            if name not in others:
                advice = "It has the model's own formula." if name == first else suggestion(name, others)
                raise ArgumentError(f"{self.name}() has no argument {name!r}. {advice}")
        self._links = {name: as_link(known) for name, known in self.links.items()}
        if link is not None:
            self._links[first] = as_link(link)
        self._given: dict[str, str | float | None] = {}
        for name in others:
            given = formulas.get(name, None if name in self.single else "~ 1")
            is_single = given is None and name in self.single
            self._given[name] = None if is_single else checked_argument(name, self._links[name], given)

    # What a subclass supplies.

    def log_density(self, y: Any, *args: Any, **parameters: Any) -> Any:
        """Each row's, with its constants: `log_density(self, y, mu, sigma, xp)`.

        lmerpy records the arithmetic and differentiates it. So take functions from `xp`, such as `exp`, `log`,
        `log1p`, `sqrt`, `cos`, `abs`, `logaddexp`, `log_gamma` and `log_normal_cdf`, and write `xp.where` for `if`.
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

    # What it may supply.

    def variance(self, *args: Any, **parameters: Any) -> Floats:
        """The response's variance, for Pearson residuals and R2: `variance(self, mu, sigma)`."""
        raise ArgumentError(
            f"The {self.name} family states no variance. Use quantile_residuals(), or if Bayesian loo()."
        )

    def expectation(self, *args: Any, **parameters: Any) -> Floats:
        """The centre of `variance`, for a family whose `mean` follows another package in leaving some responses out."""
        return self.mean(*args, **parameters)

    def in_range(self, y: Floats) -> Bools:
        return np.isfinite(y)

    @property
    def has_zeros(self) -> bool:
        """Whether a response is exactly 0 with some probability. If not, a `ziformula` makes a hurdle."""
        return self.discrete and bool(self.in_range(np.zeros(1))[0])

    def check_response(self, y: Floats, trials: Floats) -> None:
        """Raise an error if the response as a whole cannot determine the parameters."""

    def accepts(self, y: Floats, weights: Floats) -> Bools:
        """`in_range`, for a family whose possible responses depend on the weights."""
        return self.in_range(y)

    def draw_average(self, values: Mapping[str, Floats], size: Floats, repeats: Floats, rng: Any) -> Floats:
        """For rows that count `repeats` times, a response whose likelihood is that of so many draws."""
        if np.any(repeats != 1):
            raise ArgumentError(
                f"Weights count rows in the {self.name} family, and each needs a draw of its own. "
                "Repeat the rows instead, as in data.loc[data.index.repeat(weights)]."
            )
        return self.draw_with(values, size, rng)

    def units(self, y: Floats) -> Floats | None:
        """The scale of each predictor, by which default priors are multiplied. By default lmerpy measures it."""
        return None

    def boundary_note(self, values: Mapping[str, Floats], y: Floats) -> str | None:
        """What to tell the user if a parameter has run to a limit at which a simpler family serves."""
        return None

    def special_case(self) -> Mapping[str, float]:
        """Parameters at which this is a simpler family, whose own optimum may be the better one."""
        return {}

    def ceilings(self, y: Floats) -> Mapping[str, float]:
        """Values that the responses forbid some scalars to reach. Their default priors are uniform below those."""
        return {}

    def cell_kernel(self, cells: np.ndarray, y: Floats, repeats: Floats) -> tuple[Any, tuple[Any, ...]] | None:
        """For the sampler: a faster log-likelihood of rows that share their parameters, and its data.

        They are the arguments of `bayes.density.native.Native`. The function takes the cells' parameters (links, C).
        """
        return None

    # What lmerpy derives.

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def first(self) -> str:
        return next(iter(self.links))

    @property
    def link(self) -> Link:
        """The one that summaries name."""
        return self._links[self.first]

    def link_of(self, parameter: str) -> Link:
        return self._links[parameter]

    @property
    def arguments(self) -> Mapping[str, Any]:
        """Plain values from which the class makes this family again."""
        stated: dict[str, Any] = {name: given for name, given in self._given.items() if given is not None}
        if self._links[self.first] != as_link(self.links[self.first]):
            stated["link"] = self.link.name
        return stated

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"

    def title(self, scalars: Mapping[str, float]) -> str:
        """Its name in a summary, given the estimates."""
        return self.name

    def given(self, **formulas: str | float | None) -> Self:
        """The same family with other formulas or values, or with None for a plain number to estimate."""
        changed = copy.copy(self)
        changed._given = self._given | formulas
        return changed

    def without_links(self, names: Sequence[str]) -> Self:
        """The same distribution, for a `Density` that takes these parameters on their own scales."""
        changed = copy.copy(self)
        changed._links = self._links | dict.fromkeys(names, LINKS["identity"])
        return changed

    @property
    def formulas(self) -> dict[str, str]:
        return {name: given for name, given in self._given.items() if isinstance(given, str)}

    @property
    def constants(self) -> dict[str, float]:
        return {name: given for name, given in self._given.items() if isinstance(given, float)}

    @property
    def scalars(self) -> list[str]:
        """The m parameters that are estimated as one number each."""
        return [name for name, given in self._given.items() if given is None]

    @property
    def rates(self) -> dict[str, str]:
        """The parameters that come from a beta distribution, each with its bar."""
        bars = {name: beta_bar(name, formula) for name, formula in self.formulas.items()}
        return {name: bar for name, bar in bars.items() if bar}

    @property
    def predicted(self) -> list[str]:
        """The K parameters that have a linear predictor: the first one, other formulas, and then the `rates`."""
        formulas = self.formulas
        rates = self.rates if any("beta" in formula for formula in formulas.values()) else {}
        return [self.first, *(name for name in formulas if name not in rates), *rates]

    @property
    def has_trials(self) -> bool:
        """Whether the response is a proportion of successes."""
        return self.weights_are == "trials"

    @property
    def has_sigma(self) -> bool:
        """Whether one number, sigma, is the scale of the response around its mean."""
        return "sigma" in self.scalars

    @property
    def has_residual_sd(self) -> bool:
        """Whether sigma is reported as the residuals' SD: because it is that, or because lme4 does so."""
        return self.has_sigma and (self.is_classical or self.meanings.get("sigma") == "SD")

    @property
    def sigma_parameter(self) -> str | None:
        """The one that `sigma()` reports: glmmTMB's dispersion, or else any that has that name."""
        if self.dispersion and not self.is_classical:
            return self.dispersion.parameter
        return "sigma" if "sigma" in self.links else None

    def labelled(self, parameter: str) -> str:
        """Its name, with its meaning."""
        return f"{parameter} ({self.meanings[parameter]})" if parameter in self.meanings else parameter

    @property
    def first_is_mean(self) -> bool:
        """Whether the model's own formula predicts the mean, through the link."""
        count = len(self.predicted) + len(self.scalars)
        values = self.values(np.outer(np.linspace(1, 2, count), _PROBES))
        return np.array_equal(self.mean(**values), values[self.first])

    @property
    def is_classical(self) -> bool:
        """Whether this is one of R's families for `glm`, with one predictor."""
        return False

    @property
    def has_expected_information(self) -> bool:
        """Whether the curvature is linear in the response, so that its expectation is its value at the mean."""
        return self.is_classical

    @property
    def has_canonical_link(self) -> bool:
        """Whether the curvature is the same for every response."""
        return False

    @property
    def is_linear(self) -> bool:
        """Whether this is the model of `lmer`."""
        return False

    def values(self, etas: Sequence[Floats] | Floats) -> dict[str, Floats]:
        """All parameters, in one shape, from the K predictors and then the m scalars, on the scales of their links."""
        names = [*self.predicted, *self.scalars]
        found = {name: self._links[name].mean(np.asarray(eta)) for name, eta in zip(names, etas, strict=True)}
        found |= {name: np.array(value) for name, value in self.constants.items()}
        return dict(zip(found, np.broadcast_arrays(*found.values()), strict=True))

    def with_size(self, values: Mapping[str, Any], size: Any) -> Mapping[str, Any]:
        """The arguments of `log_density`, `draw` and `variance`."""
        return values if self.weights_are == "rows" else {**values, "size": size}

    def draw_with(self, values: Mapping[str, Floats], size: Floats, rng: np.random.Generator) -> Floats:
        shaped = dict(zip(values, np.broadcast_arrays(*values.values()), strict=True))
        return np.asarray(self.draw(**self.with_size(shaped, size), rng=rng), dtype=np.float64)

    def _check_definition(self) -> None:
        if isinstance(self.links, tuple | list):
            raise ArgumentError(
                f"{self.name}.links must give each parameter its link, as in {{'mu': 'log'}}, and log_density takes "
                "those parameters and xp. See help(Family)."
            )
        required = ("links", "log_density", "draw", "mean", "typical")
        lacking = [name for name in required if getattr(type(self), name) is getattr(Family, name)]
        if lacking:
            raise ArgumentError(f"{self.name} must define {listing(lacking)}. See help(Family).")
        for name, link in self.links.items():
            if not name.isidentifier() or name in _RESERVED:
                raise ArgumentError(f"{self.name}.links names {name!r}, which cannot be a parameter. Rename it.")
            if not isinstance(link, Link) and link not in LINKS:
                raise ArgumentError(
                    f"{self.name}.links gives {name} the link {link!r}. Choose from {listing(LINKS, len(LINKS))}."
                )
