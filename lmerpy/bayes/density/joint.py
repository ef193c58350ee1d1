"""The joint density of a model's parameters and its response, and the way between its coordinates and a fit's draws.

A point holds the d population parameters on the unconstrained scale. Variables for the group effects and for any rates
follow, unless those are integrated out, or there are no data.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.centring import Centring, Working
from lmerpy.bayes.density.conditional import SampledEffects
from lmerpy.bayes.density.marginal import Marginal
from lmerpy.bayes.density.native import Native
from lmerpy.bayes.density.population import Population
from lmerpy.bayes.density.prior import Scalar, ScalarPriors
from lmerpy.bayes.density.rates import Rates
from lmerpy.bayes.density.rows import rows_for
from lmerpy.bayes.density.series import correlated_rows
from lmerpy.bayes.fit import Draws, Specification
from lmerpy.bayes.guess import Guess, first_guess, mild_correlation
from lmerpy.bayes.priors import flat
from lmerpy.bayes.process.cells import Cells
from lmerpy.bayes.process.curve_centring import tangent_centring
from lmerpy.bayes.process.mode import RoughFit, rough_fit


class JointDensity:
    def __init__(self, specification: Specification) -> None:
        self.specification = specification
        self.population = Population(specification)
        self.columns = specification.centred_columns[self.population.places.coefficients]
        self.size = self.population.size
        self.marginal: Marginal | None = None
        self.effects: SampledEffects | None = None
        self.rates = Rates(self._cells, self._rough_fit) if specification.family.rates else None
        self.likelihood: Native | None = None  # of the population parameters, the roots' entries and the variables

        form = specification.parameterization
        if form == "marginal":
            self.marginal = Marginal(specification.design, specification.response.y, self.columns)
            self.likelihood = self.marginal.likelihood
        elif form == "centered" or not specification.prior_only:
            self.effects = SampledEffects(self.population, self._centring(), form == "centered")
            self.size += self.effects.size
            rows = None
            factors = self.population.roots.factors
            if not specification.prior_only and specification.design.series is not None:
                rows = correlated_rows(
                    self._cells, factors, self.effects.first, self.population.places.correlation.start
                )
            elif not specification.prior_only:
                rows = rows_for(self._cells, factors, self.effects.first)
                if self.rates:
                    rows = self.rates.before(rows, self.population.places.shapes.start)
                    self.size += self.rates.size
            self.likelihood = self.effects.before(rows)

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self.specification)

    @cached_property
    def _rough_fit(self) -> RoughFit:
        return rough_fit(self._cells)

    @cached_property
    def guess(self) -> Guess:
        if not self.specification.is_process:
            return first_guess(self.specification)
        rough = self._rough_fit
        family = self.specification.family
        p = len(self.columns)
        K = len(family.predicted) - len(family.rates)
        covariances = [np.diag(sds**2)[None] for sds in rough.sds[: len(self.population.roots.terms)]]
        working = Working(rough.weights[:K].ravel(), rough.response[:K].ravel(), covariances)
        correlation = mild_correlation(self.specification)
        return Guess(
            rough.beta[:p], rough.errors[:p], 1.0, 1.0, working, scalars=rough.scalars, correlation=correlation
        )

    def _centring(self) -> Centring:
        specification = self.specification
        factors = self.population.roots.factors
        if specification.parameterization != "adaptive" or not factors:
            return Centring.of(specification.design, factors, self.columns, None)
        tangent = tangent_centring(specification, factors) if specification.family.curve else None
        if tangent is not None:
            return tangent
        if specification.is_process:
            by_cell = self._cells.design(with_rates=False)
            # The scalars follow the coefficients in a point, and shift the effects' centres as those do.
            K = by_cell.n // self._cells.count
            of_scalars = self._rough_fit.scalar_columns[:, :K].reshape(-1, by_cell.n)
            return Centring.of(by_cell, factors, np.vstack([by_cell.columns, of_scalars]), self.guess.working)
        return Centring.of(specification.design, factors, self.columns, self.guess.working)

    def start(self, guess: Guess | None = None) -> Floats:
        """(d,): where to begin the search for a mode."""
        population = self.population
        if guess is None and self.specification.is_process:
            return population.start_at_sds(self.guess, self._rough_fit.sds)
        return population.start(guess or self.guess)

    def in_default_form(self) -> "JointDensity":
        """The same model in the parameterisation whose density is nearest to the marginal one."""
        specification = self.specification
        default = "marginal" if specification.is_linear else "adaptive"
        if specification.prior_only:
            default = "noncentered"
        if default == specification.parameterization:
            return self
        return JointDensity(replace(specification, parameterization=default))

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

    def points(self, draws: Draws) -> Floats:
        """(S, size)."""
        values = self.population.values(draws)
        parts = [self.population.priors.unconstrained(values)]
        if self.effects:
            parts.append(self.effects.variables(values, draws))
        if self.rates and not self.specification.prior_only:
            parts.append(self.rates.variables(draws))
        return np.hstack(parts)

    def draws(self, points: Floats, rng: np.random.Generator) -> Draws:
        """From points (S, size). Effects that they do not hold are drawn given the rest."""
        population = self.population
        d = population.size
        values = population.priors.constrained(points[:, :d])
        entries = population.entries(values)
        roots = population.roots.of_terms(entries)
        if not roots:
            effects = []
        elif self.effects:
            effects = self.effects.effects(values, entries, points[:, d : d + self.effects.size])
        elif self.marginal:
            sigma = values[:, population.unit]
            effects = self.marginal.draw_effects(values[:, population.places.coefficients], sigma, entries, rng)
        else:
            sizes = [term.grouping.size for term, _ in population.roots.terms]
            effects = [root @ rng.standard_normal((*root.shape[:2], G)) for root, G in zip(roots, sizes, strict=True)]
        draws = Draws(population.beta(values), None, roots, tuple(effects))
        draws = population.with_further(draws, values[:, population.places.further])
        if self.specification.priors.correlation:
            draws = replace(draws, correlation=values[:, population.places.correlation].copy())
        if not self.rates:
            return draws
        z = None if self.specification.prior_only else points[:, -self.rates.size :]
        return self.rates.added_to(draws, values[:, population.places.shapes].copy(), z, rng)
