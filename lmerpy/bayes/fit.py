"""A Bayesian fit: what was asked for, and the draws. It is plain data."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from lmerpy.arrays import Floats
from lmerpy.bayes.named_draws import NamedDraws
from lmerpy.bayes.prior_choice import Priors
from lmerpy.design.design import Design, RandomTerm
from lmerpy.design.predictors import is_rate
from lmerpy.design.values import label
from lmerpy.families.density import Density
from lmerpy.families.family import Family
from lmerpy.models.fit import Fit
from lmerpy.models.parameters import sds_and_correlations, term_parameters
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
        """Whether every parameter of the family has a predictor, as in brms. Otherwise the model is rstanarm's."""
        return not self.family.is_classical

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

    def __post_init__(self) -> None:
        for array in (self.beta, self.auxiliary, self.shapes, *self.roots, *self.effects):
            if array is not None:
                array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.beta)

    def __getitem__(self, chosen: Any) -> "Draws":
        auxiliary, shapes = (None if each is None else each[chosen] for each in (self.auxiliary, self.shapes))
        roots, effects = (tuple(each[chosen] for each in arrays) for arrays in (self.roots, self.effects))
        return Draws(self.beta[chosen], auxiliary, roots, effects, shapes)

    @property
    def covariances(self) -> list[Floats]:
        return [root @ root.mT for root in self.roots]


@dataclass(frozen=True, eq=False, repr=False)
class BayesFit(Fit, NamedDraws):
    """A fit by `stan_lmer`, `stan_glmer`, `stan_glmer_nb` or `stan_glm`."""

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

    @cached_property
    def sizes(self) -> Floats:
        """(n,): the trials behind a binomial row, the precision of a continuous one, and 1 for a count."""
        return self.specification.response.sizes(self.family)

    @property
    def observed(self) -> Floats:
        """(n,): the response as `posterior_predict` draws it, so for the binomial family the successes."""
        y = self.specification.response.y
        return np.round(y * self.sizes) if self.specification.counts_successes else y.copy()

    @cached_property
    def parameters(self) -> dict[str, dict[str, Floats]]:
        """Views (S,) of the draws under rstanarm's names, in its order, by its kinds of parameter."""
        draws, has_intercept = self.draws, int(self.design.fixed.terms.intercept)
        coefficients = list(zip(self.design.fixed.names, draws.beta.T, strict=True))
        varying: dict[str, Floats] = {}
        covariances: dict[str, Floats] = {}
        for term, effects, covariance in zip(self.design.terms, draws.effects, draws.covariances, strict=True):
            group, names = self._group_label(term), term.names
            for g, level in enumerate(label(each).replace(" ", "_") for each in term.grouping.levels):
                for i, name in enumerate(names):
                    key = f"b[{name} {group}:{level}]"
                    varying[f"{key}.{g}" if key in varying else key] = effects[:, i, g]
            for j, i in itertools.combinations_with_replacement(range(len(names)), 2):
                if (i == j or term.bar.structure != "diag") and not is_rate(term):
                    covariances[f"Sigma[{group}:{names[i]},{names[j]}]"] = covariance[:, i, j]
        auxiliary = {}
        if self.priors.auxiliary and draws.auxiliary is not None:
            name = self.priors.auxiliary.name  # which a predictor may have too
            auxiliary[f"{name}.aux" if name in self.design.fixed.names else name] = draws.auxiliary
        if draws.shapes is not None:
            shapes = [choice.name for term in self.priors.terms for choice in term.shapes]
            auxiliary = dict(zip(shapes, draws.shapes.T, strict=True))
        return {
            "alpha": dict(coefficients[:has_intercept]),
            "beta": dict(coefficients[has_intercept:]),
            "varying": varying,
            "aux": auxiliary,
            "Sigma": covariances,
        }

    @cached_property
    def derived(self) -> dict[str, dict[str, Floats]]:
        """The terms' SDs and correlations (S,), under the names that `confint` gives them.

        A process model adds a kind for each parameter: its coefficients, or for a rate each group's value.
        """
        found: dict[str, dict[str, Floats]] = {"sd": {}, "cor": {}}
        for term, covariance in zip(self.design.terms, self.draws.covariances, strict=True):
            sds, correlations = sds_and_correlations(covariance)
            for name, (i, j) in term_parameters(term).items():
                kind, values = (found["sd"], sds[:, i]) if i == j else (found["cor"], correlations[:, i, j])
                kind[name.removesuffix(term.grouping.name) + term.name if name in kind else name] = values
        return found | (self._by_parameter() if self.specification.is_process else {})

    def _by_parameter(self) -> dict[str, dict[str, Floats]]:
        found: dict[str, dict[str, Floats]] = {name: {} for name in self.family.predicted}
        for owner, name, values in zip(
            self.design.fixed.predictors, self.design.fixed.names, self.draws.beta.T, strict=True
        ):
            found[self.family.predicted[owner]][name] = values
        pairs = [pair for pair in zip(self.design.terms, self.draws.effects, strict=True) if is_rate(pair[0])]
        for name, (term, effects) in zip(self.family.rates, pairs, strict=True):
            rates, levels = expit(found[name][term.names[0]] + effects[:, 0].T), term.grouping.levels
            found[name] = {
                f"{name}[{term.grouping.name}:{label(each)}]": x for each, x in zip(levels, rates, strict=True)
            }
        return found

    def _group_label(self, term: RandomTerm) -> str:
        """The grouping's name, numbered only if two of its terms have the same effect."""
        others = [other for other in self.design.terms if other.grouping is term.grouping and other is not term]
        return term.name if any(set(other.names) & set(term.names) for other in others) else term.grouping.name
