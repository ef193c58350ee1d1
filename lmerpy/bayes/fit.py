"""A Bayesian fit: what was asked for, and the draws. It is plain data."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.auxiliary import family_scalars
from lmerpy.bayes.correlation import scalars_for
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.bayes.prior_choice import Priors
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.predictors import is_rate
from lmerpy.design.values import label
from lmerpy.families.density import Density
from lmerpy.families.family import Family
from lmerpy.models.fit import Fit
from lmerpy.models.parameters import Parameter, sds_and_correlations, table_of_parameters
from lmerpy.models.responses import Response


@dataclass(frozen=True, eq=False)
class Specification:
    """A model, with every default settled."""

    design: Design
    family: Family
    response: Response
    priors: Priors
    parameterization: str
    prior_only: bool

    @property
    def centred_columns(self) -> Floats:
        """(p, n): X', less the centres at which the intercept has its prior."""
        return self.design.columns - self.priors.centres[:, None]

    @property
    def is_process(self) -> bool:
        """Whether the family may have several predictors and scalars, as in brms. Otherwise it is rstanarm's."""
        return not self.family.is_classical

    @property
    def is_linear(self) -> bool:
        """Whether the errors are normal, independent and alike, so that the group effects integrate out."""
        return self.family.is_linear and self.design.series is None

    @property
    def counts_successes(self) -> bool:
        return self.family.has_trials

    @property
    def has_sizes(self) -> bool:
        """Whether weights are trials or precisions, which shape a new response. Otherwise they count rows."""
        return self.family.weights_are != "rows"

    @cached_property
    def density(self) -> Density:
        return self.response.density(self.family)


@dataclass(frozen=True)
class Sampling:
    chains: int
    warmup: int
    draws: int  # that are kept of each chain, after the warm-up
    cores: int
    adapt_delta: float
    max_treedepth: int
    progress: bool
    thin: int = 1  # each chain makes this many draws for each that is kept


@dataclass(frozen=True, eq=False)
class Draws:
    """S draws, chain after chain, in the user's units."""

    beta: Floats  # (S, p)
    auxiliary: Floats | None  # (S,): sigma, or whatever the family has in its place
    roots: tuple[Floats, ...]  # for each term (S, k, k): L, where LL' is the covariance of its effects
    effects: tuple[Floats, ...]  # for each term (S, k, G)
    shapes: Floats | None = None  # (S, 2 R): a and b of the beta distribution of each of a process model's R rates
    scalars: Floats | None = None  # (S, m): those of a family that has no auxiliary parameter
    correlation: Floats | None = None  # (S, P): the scalars behind the residuals' correlation

    def __post_init__(self) -> None:
        for array in (
            self.beta,
            self.auxiliary,
            self.shapes,
            self.scalars,
            self.correlation,
            *self.roots,
            *self.effects,
        ):
            if array is not None:
                array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.beta)

    def __getitem__(self, chosen: Any) -> "Draws":
        return Draws(
            beta=self.beta[chosen],
            auxiliary=None if self.auxiliary is None else self.auxiliary[chosen],
            roots=tuple(root[chosen] for root in self.roots),
            effects=tuple(effects[chosen] for effects in self.effects),
            shapes=None if self.shapes is None else self.shapes[chosen],
            scalars=None if self.scalars is None else self.scalars[chosen],
            correlation=None if self.correlation is None else self.correlation[chosen],
        )

    @property
    def further(self) -> Floats:
        """(S, m): the auxiliary parameter or the scalars, if there are any."""
        if self.auxiliary is not None:
            return self.auxiliary[:, None]
        return np.zeros((len(self), 0)) if self.scalars is None else self.scalars

    @property
    def covariances(self) -> list[Floats]:
        return [root @ root.mT for root in self.roots]


def group_parameters(design: Design) -> list[Parameter]:
    """The terms' SDs and correlations, under the names that `confint` gives them."""
    return table_of_parameters(design, scalars={}, fed=np.zeros(0, dtype=np.intp), names=[])


class Coefficients(NamedTuple):
    names: list[str]
    predictors: Ints  # that each one feeds
    draws: Floats  # (S, coefficients)


@dataclass(frozen=True, eq=False, repr=False)
class BayesFit(Fit, NamedDraws):
    """A fit by `stan_lmer`, `stan_glmer`, `stan_glmer_nb`, `stan_glm` or `stan_nlmer`."""

    fitter: str
    arguments: Mapping[str, Any]  # the fitter's, other than the formula, the data and the design's options
    specification: Specification
    sampling: Sampling
    draws: Draws
    sample_stats: Mapping[str, np.ndarray]  # each (chains, draws), under ArviZ's names
    sampler_notes: tuple[str, ...] = ()  # on several modes and on a conflict with the prior, which draws cannot show

    @property
    def chains(self) -> int:
        return self.sampling.chains

    @property
    def family(self) -> Family:
        return self.specification.family

    @property
    def priors(self) -> Priors:
        return self.specification.priors

    @property
    def y(self) -> Floats:
        """(n,); for the binomial family, a proportion."""
        return self.specification.response.y

    @property
    def prior_weights(self) -> Floats:
        return self.specification.response.weights

    @property
    def trials(self) -> Floats | None:
        """(n,), from cbind()."""
        return self.specification.response.trials

    @cached_property
    def sizes(self) -> Floats:
        """(n,): the trials behind a binomial row, the precision of a continuous one, and 1 for a count."""
        return self.specification.response.sizes(self.family)

    @property
    def repeats(self) -> Floats:
        """(n,): how many rows each one counts as. Trials and precisions belong to one row."""
        return self.prior_weights / self.sizes

    @property
    def observed(self) -> Floats:
        """(n,): the response as `posterior_predict` draws it, so for the binomial family the successes."""
        y = self.specification.response.y
        return np.round(y * self.sizes) if self.specification.counts_successes else y.copy()

    @cached_property
    def scalars(self) -> dict[str, Floats]:
        """The draws (S,) of the family's further parameters that are one number for all rows, on their own scales."""
        return dict(zip(self.family.scalars, family_scalars(self.family, self.draws.further).T, strict=True))

    @cached_property
    def coefficients(self) -> Coefficients:
        """As users see them. In an ordinal model the thresholds take the place of the intercept."""
        fixed = self.design.fixed
        thresholds = self.family.thresholds
        if thresholds is None:
            return Coefficients(list(fixed.names), fixed.predictors, self.draws.beta)
        predictors = np.pad(fixed.predictors, (thresholds.size, 0))
        draws = thresholds.reported(self.draws.beta, self.draws.further)
        return Coefficients(thresholds.among(fixed.names), predictors, draws)

    @cached_property
    def parameters(self) -> dict[str, dict[str, Floats]]:
        """Views (S,) of the draws under rstanarm's names, in its order, by its kinds of parameter."""
        coefficients = list(zip(self.coefficients.names, self.coefficients.draws.T, strict=True))
        slopes = len(self.design.columns) - (1 if self.design.fixed.terms.intercept else 0)
        intercepts = len(coefficients) - slopes
        return {
            "alpha": dict(coefficients[:intercepts]),
            "beta": dict(coefficients[intercepts:]),
            "varying": self._group_effects(),
            "aux": self._auxiliaries(),
            "Sigma": self._covariance_entries(),
        }

    def _group_effects(self) -> dict[str, Floats]:
        found = {}
        for term, effects in zip(self.design.terms, self.draws.effects, strict=True):
            group = self._group_label(term)
            for g, level in enumerate(term.grouping.levels):
                spelt = label(level).replace(" ", "_")
                for i, effect in enumerate(term.names):
                    name = f"b[{effect} {group}:{spelt}]"
                    if name in found:
                        name = f"{name}.{g}"
                    found[name] = effects[:, i, g]
        return found

    def _auxiliaries(self) -> dict[str, Floats]:
        found: dict[str, Floats] = {}
        if not self.family.is_ordinal:  # whose gaps show in the thresholds
            found |= dict(zip([choice.name for choice in self.priors.further], self.draws.further.T, strict=True))
        if self.draws.shapes is not None:
            names = [choice.name for term in self.priors.terms for choice in term.shapes]
            found |= dict(zip(names, self.draws.shapes.T, strict=True))
        if self.draws.correlation is not None:
            found |= scalars_for(self.design).reported(self.draws.correlation)
        coefficients = self.design.fixed.names
        return {f"{name}.aux" if name in coefficients else name: values for name, values in found.items()}

    def _covariance_entries(self) -> dict[str, Floats]:
        found = {}
        for term, covariance in zip(self.design.terms, self.draws.covariances, strict=True):
            if is_rate(term):
                continue
            group = self._group_label(term)
            for j, i in itertools.combinations_with_replacement(range(len(term.names)), 2):
                if i == j or term.bar.structure != "diag":
                    found[f"Sigma[{group}:{term.names[i]},{term.names[j]}]"] = covariance[:, i, j]
        return found

    @cached_property
    def derived(self) -> dict[str, dict[str, Floats]]:
        """The terms' SDs and correlations (S,), under the names that `confint` gives them.

        A process model adds a kind for each parameter: its coefficients, or for a rate each group's value.
        """
        found: dict[str, dict[str, Floats]] = {"sd": {}, "cor": {}}
        spreads = [sds_and_correlations(covariance) for covariance in self.draws.covariances]
        for parameter in group_parameters(self.design):
            sds, correlations = spreads[parameter.place]
            i, j = parameter.entry
            found[parameter.kind][parameter.name] = sds[:, i] if i == j else correlations[:, i, j]
        if self.specification.is_process and not self.family.curve:
            found |= self._by_parameter()
        return found

    def _by_parameter(self) -> dict[str, dict[str, Floats]]:
        """For each parameter that has a formula, its coefficients' draws (S,); for a rate, those of each group's."""
        names, predictors, draws = self.coefficients
        found: dict[str, dict[str, Floats]] = {name: {} for name in self.family.predicted}
        for owner, name, values in zip(predictors, names, draws.T, strict=True):
            found[self.family.predicted[owner]][name] = values
        places = [place for place, term in enumerate(self.design.terms) if is_rate(term)]
        for name, place in zip(self.family.rates, places, strict=True):
            term = self.design.terms[place]
            intercept = found[name][term.names[0]]
            rates = expit(intercept + self.draws.effects[place][:, 0].T)  # (G, S)
            labels = [f"{name}[{term.grouping.name}:{label(level)}]" for level in term.grouping.levels]
            found[name] = dict(zip(labels, rates, strict=True))
        return found

    def _group_label(self, term: RandomTerm) -> str:
        """The grouping's name, numbered only if two of its terms have the same effect."""
        others = [other for other in self.design.terms if other.grouping is term.grouping and other is not term]
        is_ambiguous = any(set(other.names) & set(term.names) for other in others)
        return term.name if is_ambiguous else term.grouping.name
