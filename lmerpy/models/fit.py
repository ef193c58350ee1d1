"""The immutable fit, and what each kind of likelihood fit supplies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.design.design import Design
from lmerpy.design.values import Value
from lmerpy.errors import LmerpyWarning
from lmerpy.families.family import Family
from lmerpy.families.links import Link
from lmerpy.families.lookup import LINEAR
from lmerpy.models.control import FitControl
from lmerpy.models.estimates import Estimates
from lmerpy.models.parameters import Parameter, parameter_values, table_of_parameters
from lmerpy.numerics.charts import Space
from lmerpy.numerics.conditioning import Basis
from lmerpy.numerics.newton import Objective
from lmerpy.numerics.optima import DISTINCT_HEIGHT, Search


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model of any kind. It never changes."""

    design: Design

    @property
    def formula(self) -> str:
        return self.design.formula.text

    @property
    def family(self) -> Family:
        """The response's distribution. That of a linear model is normal, with the identity link."""
        return LINEAR

    def __getstate__(self) -> dict[str, Any]:
        """Without what can be computed again."""
        return {kept.name: getattr(self, kept.name) for kept in fields(self) if kept.name != "search"}

    if TYPE_CHECKING:  # at run time a property here would keep a subclass from making it a field

        @property
        def fitter(self) -> str:
            """The name of the function that makes such a fit."""

        @property
        def arguments(self) -> Mapping[str, Any]:
            """That function's arguments, other than the formula, the data and the design's options."""


@dataclass(frozen=True, eq=False)
class Surface:
    """The deviance over covariance parameters, conditioned coefficients and scalars, none profiled out."""

    objective: Callable[[int], Objective]  # for a batch of the given size
    space: Space
    optimum: Floats  # (1, P)
    origin: Floats  # (p,): the conditioned coefficients are origin + scale * their parameters
    scale: float  # of the response, and so of sigma
    relative: bool  # covariances are in units of sigma^2, whose log is the last parameter


@dataclass(frozen=True, eq=False)
class Saved:
    """What a fit computes on demand, as a file had it, so that a loaded fit reports the very same numbers."""

    beta_root: Floats
    effects: list[Floats]
    singular_terms: list[bool]
    diagnoses: list[tuple[str, type[LmerpyWarning]]]
    solution: Any = None  # only where the estimates do not determine it
    joint_root: Floats | None = None  # only where it gives the errors of reported coefficients


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodFit(Fit):
    """A fit by maximum likelihood or REML. Subclasses supply what depends on the response's distribution."""

    problem: Any  # the design, prepared for the subclass's numerics
    y: Floats  # (n,)
    estimates: Estimates  # a batch of one
    control: FitControl
    reml: bool
    flat_terms: tuple[bool, ...]  # for each term, whether the data leave its variances undetermined
    search: Search[Any] | None = field(default=None, kw_only=True)  # as the optimiser left it, which saves work
    saved: Saved | None = field(default=None, kw_only=True)  # for a fit from `load`

    @property
    def basis(self) -> Basis:
        return self.problem.basis

    @cached_property
    def names(self) -> list[str]:
        """The fixed effects that were estimated."""
        return [self.design.fixed.names[place] for place in self.basis.kept]

    @property
    def beta(self) -> Floats:
        return self.estimates.beta[0]

    @cached_property
    def effects(self) -> list[Floats]:
        """For each term, the conditional modes (k, G)."""
        if self.saved:
            return self.saved.effects
        return [batch[0] for batch in self.basis.term_effects(self.solution.effects)]

    @cached_property
    def beta_root(self) -> Floats:
        """(p, p): R, where RR' is the covariance of `beta`."""
        if self.saved:
            return self.saved.beta_root
        return self.basis.to_coefficients @ self.solution.coefficient_root[0]

    # The c coefficients that users see are `beta`, except where thresholds take the place of the intercept.

    def reported_columns(self, places: Ints) -> tuple[Ints, list[str]]:
        """Their predictors and names, if the design's columns at `places` are estimated."""
        return self.design.fixed.predictors[places], [self.design.fixed.names[place] for place in places]

    @property
    def reported_names(self) -> list[str]:
        return self.reported_columns(self.basis.kept)[1]

    def reported(self, beta: Floats, scalars: Floats) -> Floats:
        """(..., c): a linear function of `beta` (..., p) and the scalars (..., m)."""
        return beta

    def reported_rows(self, joint_root: Floats) -> Floats:
        """(c, columns): a root of their covariance, from one (p + m, columns) for `beta` and then the scalars."""
        return self.reported(joint_root[: self.basis.p].T, joint_root[self.basis.p :].T).T

    @property
    def reported_beta(self) -> Floats:
        return self.reported(self.beta, self.estimates.scalars[0])

    @property
    def reported_root(self) -> Floats:
        """(c, c), as `beta_root`."""
        return self.beta_root

    @cached_property
    def singular_terms(self) -> list[bool]:
        if self.saved:
            return self.saved.singular_terms
        return [bool(batch[0]) for batch in self.basis.covariances.singular(self.estimates.params)]

    @cached_property
    def rivals(self) -> list[Self]:
        """The same model at the other optima of its likelihood, the best first."""
        if self.search:
            params = self.search.rivals.params
        else:  # as after loading. An earlier release may have stopped at a worse optimum
            search = self.searched(self.y[None], self.estimates.params)
            params = np.vstack([search.optimum.params[search.optimum.converged], search.rivals.params])
        fits = [self.with_estimates(self.y, self.estimates_at(point[None])) for point in params]
        return [fit for fit in fits if abs(fit.estimates.criterion[0] - self.estimates.criterion[0]) > DISTINCT_HEIGHT]

    @cached_property
    def parameters(self) -> list[Parameter]:
        return table_of_parameters(self.design, self.scalar_links, *self.reported_columns(self.basis.kept))

    @property
    def parameter_names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    def parameter_values(self, estimates: Estimates) -> Floats:
        """(B, parameters), for estimates of this design."""
        shown = replace(estimates, beta=self.reported(estimates.beta, estimates.scalars))
        return parameter_values(self.design, self.parameters, shown)

    @property
    def scalars(self) -> dict[str, float]:
        return dict(zip(self.scalar_links, self.estimates.scalars[0].tolist(), strict=True))

    @property
    def held(self) -> dict[str, float]:
        """The family's parameters that were given as numbers."""
        return {}

    @property
    def reported_unit(self) -> float:
        """The SD relative to which theta is reported."""
        return self.effects_unit

    @property
    def has_sigma(self) -> bool:
        return "sigma" in self.scalar_links

    @property
    def has_residual_sd(self) -> bool:
        return self.has_sigma and self.family.has_residual_sd

    @property
    def takes_t_tests(self) -> bool:
        """As R's `lm`, and its `glm` with a sigma, on the residual degrees of freedom."""
        return self.has_sigma and not self.design.terms and self.family.is_classical

    @property
    def has_approximate_df(self) -> bool:
        """Whether it is a linear model with an estimated covariance, whose tests take df such as Satterthwaite's."""
        return self.fitter in ("lmer", "gls", "mmrm")

    @property
    def npar(self) -> int:
        return self.basis.covariances.size + len(self.scalar_links) + self.basis.p

    @property
    def prior_weights(self) -> Floats:
        return self.design.prior_weights

    def with_estimates(self, y: Floats, estimates: Estimates) -> Self:
        """The fit of the same design to `y`, given its estimates."""
        return replace(self, y=y, estimates=estimates, search=None, saved=None)

    def like_self(self, other: "LikelihoodFit") -> "LikelihoodFit":
        """A plain fit of any family, with the methods of `lmerpy.fits` if this one has them."""
        return other

    # What a subclass supplies.

    @property
    def fitter(self) -> str:
        """The name of the function that makes such a fit."""
        raise NotImplementedError

    @property
    def title(self) -> str:
        """The first lines of the printed fit."""
        raise NotImplementedError

    @property
    def arguments(self) -> dict[str, Any]:
        """That function's arguments, other than the formula, the data and the design's options."""
        raise NotImplementedError

    @property
    def scalar_links(self) -> dict[str, Link]:
        """The parameters that are neither coefficients nor covariances, each with its link."""
        raise NotImplementedError

    @property
    def effects_unit(self) -> float:
        """The SD relative to which the numerics hold the covariances."""
        raise NotImplementedError

    @cached_property
    def solution(self) -> Any:
        """The factorisation at the estimates, with `cholesky`, `effects` and `coefficient_root`."""
        raise NotImplementedError

    def fit_design(self, design: Design, **changes: Any) -> "LikelihoodFit":
        """The same kind of model on another design, with some `arguments` changed. Gives no warnings."""
        raise NotImplementedError

    def searched(self, responses: Floats, start: Floats | None) -> Search[Any]:
        """The search for responses (B, n), from the parameters `start` (B, P), or only the covariances', or afresh."""
        raise NotImplementedError

    def estimates_at(self, params: Floats) -> Estimates:
        """For the fit's own response at another optimum (1, P)."""
        raise NotImplementedError

    def estimate(self, responses: Floats, similar: bool = True, start: Floats | None = None) -> tuple[Estimates, Any]:
        """Fit responses (B, n) together, and give their solution too.

        The search begins at any `start` as in `searched`, or else near this fit if the responses are `similar`.
        """
        raise NotImplementedError

    def stated(self, design: Design, beta: Floats, roots: tuple[Floats, ...], scalars: Floats) -> "LikelihoodFit":
        """The same kind of model with given parameters, to simulate from. `beta` covers all of the design's columns."""
        raise NotImplementedError

    def surface(self) -> Surface:
        raise NotImplementedError

    def mean(self, eta: Floats) -> Floats:
        """The expected response (...), from the K linear predictors (K, ...)."""
        raise NotImplementedError

    def draw(self, eta: Floats, sizes: Floats, rng: np.random.Generator) -> Floats:
        """Responses (B, n), from the predictors (K, B, n) and each row's trials or precision."""
        raise NotImplementedError

    def residuals_of(self, eta: Floats, kind: str | None) -> Floats:
        raise NotImplementedError

    @property
    def is_discrete(self) -> bool:
        return False

    def draw_to_refit(self, eta: Floats, rng: np.random.Generator) -> Floats:
        return self.draw(eta, self.prior_weights, rng)

    def separated(self, solution: Any) -> Bools:
        """(B,): which fits of a batch have coefficients with no finite estimate."""
        return np.zeros(len(solution.params), dtype=bool)

    def slopes_separated(self, solution: Any) -> Bools:
        """The same, as far as it affects the tests of terms."""
        return self.separated(solution)

    @property
    def trials(self) -> Floats | None:
        """(n,), for a response given by cbind()."""
        return None

    @cached_property
    def diagnoses(self) -> list[tuple[str, type[LmerpyWarning]]]:
        """What the user must know, beyond what `checks` finds in any fit."""
        return self.saved.diagnoses if self.saved else []

    @property
    def response_value(self) -> Value:
        """`y` in the form that a design holds it."""
        return self.y
