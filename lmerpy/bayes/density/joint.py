"""The joint density of a model's parameters and its response, and the way between its coordinates and a fit's draws.

A point holds the d population parameters on the unconstrained scale. Variables for the group effects follow, unless
those are integrated out, or there are no data.
"""

from functools import cached_property

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.density.marginal import Marginal
from lmerpy.bayes.density.native import Native
from lmerpy.bayes.density.population import Population
from lmerpy.bayes.density.prior import Scalar, ScalarPriors
from lmerpy.bayes.fit import Draws, Specification
from lmerpy.bayes.guess import Guess, _from_least_squares, first_guess
from lmerpy.bayes.priors import flat


class JointDensity:
    def __init__(self, specification: Specification) -> None:
        self.specification = specification
        self.population = Population(specification)
        self.columns = specification.centred_columns
        self.marginal: Marginal | None = None
        self.likelihood: Native | None = None
        self.size = self.population.size
        if not specification.prior_only:
            self.marginal = Marginal(specification.design, specification.response.y, specification.centred_columns)
            self.likelihood = self.marginal.likelihood

    @cached_property
    def guess(self) -> Guess:
        if self.marginal:  # its density is as quick to climb as lmer's
            return _from_least_squares(self.specification)
        return first_guess(self.specification)

    @property
    def start(self) -> Floats:
        """(d,): where to begin the search for a mode."""
        return self.population.start(self.guess.beta, self.guess.auxiliary, self.guess.effects_sd)

    @property
    def rival_starts(self) -> list[Floats]:
        return []

    @property
    def default_parameterization(self) -> str:
        return self.specification.parameterization

    @property
    def improper(self) -> list[str]:
        """The parameters with flat priors."""
        return [scalar.name for scalar in self.population.scalars if scalar.prior.distribution == "flat"]

    def posterior(
        self, centre: Floats | None = None, axes: Floats | None = None, powers: Floats | None = None
    ) -> Native:
        """See `ScalarPriors.posterior`."""
        return self.population.priors.posterior(self.population.entries, self.likelihood, centre, axes, powers)

    @cached_property
    def given_population(self) -> Native:
        """The density of the response and any effects' variables, at population parameters on their own scale."""
        free = ScalarPriors([Scalar(scalar.name, flat()) for scalar in self.population.scalars])
        return free.posterior(self.population.entries, self.likelihood)

    def log_density(self, points: Floats) -> Floats:
        """(S,), at points (S, size), with the Jacobians and all constants; -inf where it is undefined."""
        values, _ = self.posterior().at_each(points)
        return np.where(np.isnan(values), -np.inf, values)

    def log_prior(self, draws: Draws) -> dict[str, Floats]:
        """Each population parameter's normalised log prior density (S,), on its own scale."""
        densities = self.population.priors.log_densities(self.population.values(draws))
        return {scalar.name: column for scalar, column in zip(self.population.scalars, densities.T, strict=True)}

    def points(self, draws: Draws) -> Floats:
        """(S, size)."""
        return self.population.priors.unconstrained(self.population.values(draws))

    def draws(self, points: Floats, rng: np.random.Generator) -> Draws:
        """From points (S, size). Effects that they do not hold are drawn given the rest."""
        population = self.population
        values = population.priors.constrained(points[:, : population.size])
        entries = population.entries(values)
        roots = population.roots.of_terms(entries)
        auxiliary = None if population.unit is None else values[:, population.unit].copy()
        terms = self.specification.design.terms
        if self.marginal and terms:
            assert auxiliary is not None
            effects = self.marginal.draw_effects(values[:, population.places.coefficients], auxiliary, entries, rng)
        else:
            effects = [
                root @ rng.standard_normal((*root.shape[:2], term.grouping.size))
                for term, root in zip(terms, roots, strict=True)
            ]
        return Draws(population.beta(values), auxiliary, roots, tuple(effects))
