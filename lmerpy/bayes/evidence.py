"""Marginal likelihoods and Bayes factors (Kass and Raftery 1995, JASA 90, 773-795)."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from lmerpy import text
from lmerpy.arrays import Seed
from lmerpy.bayes.bridge import log_integral
from lmerpy.bayes.comparison import names_of
from lmerpy.bayes.cross_validation import check_posterior
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.bayes.diagnostics import findings
from lmerpy.bayes.fit import BayesFit
from lmerpy.bayes.observations import Observations
from lmerpy.errors import ArgumentError, ConvergenceWarning, listing, warn
from lmerpy.models.generics import generic
from lmerpy.models.predictions import generator

_LARGEST_ERROR = 0.2  # of a log marginal likelihood; beyond it, the error itself tends to be underestimated
_LEAST_DRAWS = 200
_DRAWS_PER_PARAMETER = 10
_ON_PRIORS = (
    "A Bayes factor depends on the priors, however much data there is. A wider prior on an effect favours the model\n"
    "without it, and the default priors are wide. Report your priors, and try other plausible ones."
)


@dataclass(frozen=True, repr=False)
class MarginalLikelihood:
    """From `bridge_sampler`: the log marginal likelihood `logml`, and its Monte Carlo standard error `mcse`."""

    logml: float
    mcse: float

    def __repr__(self) -> str:
        return f"Log marginal likelihood: {self.logml:.3f} (Monte Carlo SE {self.mcse:.2g})"


@dataclass(frozen=True, repr=False)
class BayesFactor:
    """From `bayes_factor`: `bf` for the first model, its natural log `log_bf`, and the latter's `mcse`."""

    names: tuple[str, str]
    first: MarginalLikelihood
    second: MarginalLikelihood

    @property
    def log_bf(self) -> float:
        return self.first.logml - self.second.logml

    @property
    def mcse(self) -> float:
        return float(np.hypot(self.first.mcse, self.second.mcse))

    @property
    def bf(self) -> float:
        """Infinite beyond about 1e308; `log_bf` is not."""
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_bf))

    def to_frame(self) -> pd.DataFrame:
        """Each model's log marginal likelihood, with its Monte Carlo standard error."""
        rows = [(model.logml, model.mcse) for model in (self.first, self.second)]
        return pd.DataFrame(rows, list(self.names), ["logml", "mcse"])

    def __repr__(self) -> str:
        first, second = map(text.one_line, self.names)
        return (
            f"Bayes factor in favour of {first} over {second}: {Decimal(self.log_bf).exp():.4g}\n"
            f"Log Bayes factor: {self.log_bf:.2f} (Monte Carlo SE {self.mcse:.2g})\n\n{_ON_PRIORS}"
        )


def _joint_density(fit: BayesFit, name: str, function: str) -> JointDensity:
    """That of a fit which has a marginal likelihood, and enough draws to estimate it."""
    check_posterior(fit, function)
    joint = JointDensity(fit.specification).in_default_form()
    if joint.improper:
        raise ArgumentError(
            f"The prior of {listing(joint.improper)} in {name} is flat, so the model has no marginal likelihood. "
            "Give every parameter a proper prior, such as normal(0, 1)."
        )
    needed = max(_LEAST_DRAWS, _DRAWS_PER_PARAMETER * joint.population.size)
    if len(fit.draws) < needed:
        raise ArgumentError(
            f"Bridge sampling needs {needed:,} draws or more of {name}, not {len(fit.draws):,}. Raise iter."
        )
    return joint


def _marginal_likelihood(fit: BayesFit, joint: JointDensity, name: str, rng: np.random.Generator) -> MarginalLikelihood:
    troubles = findings(fit)
    if troubles:
        warn(f"The marginal likelihood of {name} rests on doubtful draws. {troubles[0]}", ConvergenceWarning)
    points = joint.points(fit.draws)
    if not (np.isfinite(points).all() and np.ptp(points, axis=0).all()):
        raise ArgumentError(
            f"Some draws of {name} are stuck, or at the end of their range. Use more informative priors."
        )
    logml, mcse = log_integral(joint.log_density, fit.by_chain(points), joint.population.size, rng)
    if not mcse < _LARGEST_ERROR:
        warn(
            f"The log marginal likelihood of {name} has a Monte Carlo error of {mcse:.2g} or more. Fit it again with a "
            "much larger iter.",
            ConvergenceWarning,
        )
    return MarginalLikelihood(logml, mcse)


@generic
def bridge_sampler(fit: BayesFit, *, seed: Seed = 0) -> MarginalLikelihood:
    """The log marginal likelihood `.logml`, by bridge sampling, with its Monte Carlo standard error `.mcse`.

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> round(bridge_sampler(fit).logml, -1)
    -960.0
    """
    joint = _joint_density(fit, "the fit", "bridge_sampler")
    return _marginal_likelihood(fit, joint, "the fit", generator(seed))


@generic
def bayes_factor(fit: BayesFit, other: BayesFit, *, names: Sequence[str] | None = None, seed: Seed = 0) -> BayesFactor:
    """How much more probable the data are under `fit` than under `other`: `.bf`, `.log_bf` and the log's `.mcse`.

    The fits need the same response and proper priors, on which the result depends. They need not be nested.
    names: of the two models; by default those of your variables.

    The method is bridge sampling (Meng and Wong 1996, Stat. Sinica 6, 831-860).

    >>> fit = stan_glm("Reaction ~ Days", load_dataset("sleepstudy"), seed=1)
    >>> bayes_factor(fit, update(fit, ". ~ 1")).log_bf > 20
    True
    """
    if not isinstance(other, BayesFit):
        raise ArgumentError(f"bayes_factor() compares two Bayesian fits, but the second is a {type(other).__name__}.")
    first, second = map(str, names_of((fit, other), names))
    Observations.of(fit).check_same(Observations.of(other), f"{first} and {second}")
    joint = _joint_density(fit, first, "bayes_factor")
    other_joint = _joint_density(other, second, "bayes_factor")
    rng = generator(seed)
    return BayesFactor(
        (first, second),
        _marginal_likelihood(fit, joint, first, rng),
        _marginal_likelihood(other, other_joint, second, rng),
    )
