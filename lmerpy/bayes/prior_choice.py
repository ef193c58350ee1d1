"""Give each parameter of a design its prior: rstanarm's defaults and autoscaling, or the user's choice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.auxiliary import auxiliary_of
from lmerpy.bayes.priors import Decov, Lkj, Prior, decov, exponential, flat, normal
from lmerpy.design.design import Design, RandomTerm
from lmerpy.errors import ArgumentError, listing, suggestion
from lmerpy.families.classical import Classical

INTERCEPT = "(Intercept)"
DEFAULT = "default"
DEFAULT_SCALE = 2.5  # of a coefficient's prior, before autoscaling
_PROBIT = 4 / np.sqrt(2 * np.pi)  # the ratio of the normal to the logistic density at zero


@dataclass(frozen=True)
class Choice:
    """A parameter's prior as it was specified, and as it is used after autoscaling."""

    name: str
    specified: Prior
    used: Prior


@dataclass(frozen=True)
class TermPrior:
    """A term has either a `decov` or priors on its `sds`: one each, or one for all if they are equal.

    A term of rates has neither, but priors on the two `shapes` of their beta distribution.
    """

    regularization: float
    decov: Decov | None
    sds: tuple[Choice, ...] = ()
    shapes: tuple[Choice, ...] = ()


@dataclass(frozen=True, eq=False)
class Priors:
    coefficients: tuple[Choice, ...]  # one for each column of X, but for the intercepts of rates, which are last
    auxiliary: Choice | None
    terms: tuple[TermPrior, ...]
    centres: Floats  # (p,): the intercept's prior is on the linear predictor at these values of the others
    scalars: tuple[Choice, ...] = ()  # of a family that has no auxiliary parameter: one for each of its scalars
    correlation: tuple[Choice, ...] = ()  # of the residuals

    @property
    def further(self) -> list[Choice]:
        """Those of the parameters that are one number for all rows."""
        return [self.auxiliary] if self.auxiliary else list(self.scalars)

    @property
    def choices(self) -> list[Choice]:
        sds = [sd for term in self.terms for sd in (*term.sds, *term.shapes)]
        return [*self.coefficients, *self.further, *sds, *self.correlation]


def choose_priors(design: Design, y: Floats, family: Classical, given: Mapping[str, Any]) -> Priors:
    """`given` holds the arguments of `stan_glmer`."""
    auxiliary = auxiliary_of(family)
    unit = family.prior_unit(y)
    scale = DEFAULT_SCALE * _PROBIT if family.link.name == "probit" else DEFAULT_SCALE
    has_intercept = design.fixed.terms.intercept
    first_slope = 1 if has_intercept else 0
    names = design.fixed.names[first_slope:]
    columns = design.columns[first_slope:]

    slopes = by_name("prior", given["prior"], names, normal(0, scale, autoscale=True))
    coefficients = [
        in_units(name, prior, unit / spread(column)) for name, prior, column in zip(names, slopes, columns, strict=True)
    ]
    centres = np.zeros(len(design.columns))
    if has_intercept:
        location = family.prior_location(y)
        intercept = single("prior_intercept", given["prior_intercept"], normal(location, scale, autoscale=True))
        coefficients.insert(0, in_units(INTERCEPT, intercept, unit))
        if given["center_intercept"]:
            centres[1:] = columns.mean(axis=1)
    else:
        refuse_unused("prior_intercept", given, "The model has no intercept")

    further = None
    if auxiliary:
        prior = single("prior_aux", given["prior_aux"], exponential(1, autoscale=True))
        further = positive(in_units(auxiliary.name, prior, unit))
    else:
        refuse_unused("prior_aux", given, f"The {family.name} family has no auxiliary parameter")
    if not design.terms:
        refuse_unused("prior_covariance", given, "The model has no group effects")
    terms = term_priors(design, given["prior_covariance"], unit, decov())
    return Priors(tuple(coefficients), further, terms, centres)


def spread(column: Floats) -> float:
    return column.std(ddof=1) if np.ptp(column) else 1.0


def is_default(given: Any) -> bool:
    return isinstance(given, str) and given == DEFAULT


def refuse_unused(argument: str, given: Mapping[str, Any], reason: str) -> None:
    if given[argument] is not None and not is_default(given[argument]):
        raise ArgumentError(
            f"{reason}, so {argument} matches no parameter. Leave it out, or in update() set it to None."
        )


def in_units(name: str, prior: Prior, unit: float) -> Choice:
    return Choice(name, prior, prior.in_units_of(unit))


def positive(choice: Choice) -> Choice:
    if choice.used.distribution == "uniform" and choice.used.support[0] < 0:
        raise ArgumentError(f"{choice.name} is positive, but its prior is {choice.used}. Use a lower end of 0 or more.")
    return choice


def _as_prior(argument: str, given: Any, default: Prior) -> Prior:
    if is_default(given):
        return default
    if not isinstance(given, Prior | None):
        raise ArgumentError(f"{argument} must be a prior such as normal(0, 1), or None for a flat one, not {given!r}.")
    return given or flat()


def single(argument: str, given: Any, default: Prior) -> Prior:
    return _as_prior(argument, given, default).each(1, argument)[0]


def check_names(argument: str, given: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            is_intercept = argument == "prior" and str(name).endswith((INTERCEPT, "Intercept"))
            advice = "The intercept's prior is prior_intercept=." if is_intercept else suggestion(name, known)
            raise ArgumentError(f"{argument} names {name!r}, which matches no parameter. {advice}")


def by_name(argument: str, given: Any, names: Sequence[str], default: Prior) -> list[Prior]:
    if isinstance(given, Mapping):
        check_names(argument, given, names)
        return [single(f"{argument}[{name!r}]", given.get(name, DEFAULT), default) for name in names]
    if not names and isinstance(given, Prior):
        raise ArgumentError(
            f"The model has no coefficients but an intercept, so {argument} matches no parameter. "
            "Leave it out (in update(), set it to None), or use prior_intercept=."
        )
    return _as_prior(argument, given, default).each(len(names), f"{argument} (for {listing(names)})")


def term_priors(design: Design, given: Any, unit: float, default: Decov | Lkj) -> tuple[TermPrior, ...]:
    by_group = given if isinstance(given, Mapping) else dict.fromkeys(design.groupings, given)
    check_names("prior_covariance", by_group, list(design.groupings))
    chosen = [by_group.get(term.grouping.name, DEFAULT) for term in design.terms]
    priors = []
    for term, prior in zip(design.terms, chosen, strict=True):
        prior = default if is_default(prior) else prior
        if isinstance(prior, Decov):
            priors.append(TermPrior(prior.regularization, prior))
        elif isinstance(prior, Lkj):
            sharing = [other for other, its in zip(design.terms, chosen, strict=True) if its is prior]
            priors.append(TermPrior(prior.regularization, None, _sd_priors(term, prior, sharing, unit)))
        else:
            raise ArgumentError(
                f"prior_covariance must be decov() or lkj(), or a dict of them by grouping, not {prior!r}. "
                "For a prior on each SD, use lkj(sd=...)."
            )
    return tuple(priors)


def _effects_with_sds(term: RandomTerm) -> tuple[str, ...]:
    return ("*",) if term.bar.homogeneous and len(term.names) > 1 else term.names


def _sd_priors(term: RandomTerm, prior: Lkj, sharing: Sequence[RandomTerm], unit: float) -> tuple[Choice, ...]:
    """`sharing` are all the terms that `prior` was given for."""
    effects = _effects_with_sds(term)
    names = [f"{effect}|{term.grouping.name}" for effect in effects]
    if isinstance(prior.sd, Mapping):
        pairs = [(effect, other.grouping.name) for other in sharing for effect in _effects_with_sds(other)]
        check_names("lkj(sd=)", prior.sd, [effect for effect, _ in pairs] + ["|".join(pair) for pair in pairs])
        given = [prior.sd.get(name, prior.sd.get(effect, DEFAULT)) for name, effect in zip(names, effects, strict=True)]
        priors = [single("lkj(sd=)", chosen, prior.otherwise) for chosen in given]
    else:
        priors = (prior.sd or prior.otherwise).each(len(effects), f"lkj(sd=) for {term.text}")
    return tuple(positive(in_units(f"sd_{name}", sd, unit)) for name, sd in zip(names, priors, strict=True))
