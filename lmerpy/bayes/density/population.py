"""A model's population parameters, each a scalar with a prior of its own: the coefficients, sigma or its like, the
scales and fractions behind the covariances, the shapes of any rates, and any correlation of the residuals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmerpy.arrays import Floats
from lmerpy.bayes.auxiliary import range_of
from lmerpy.bayes.density.prior import Scalar, ScalarPriors
from lmerpy.bayes.fit import Draws, Specification, group_parameters
from lmerpy.bayes.guess import Guess
from lmerpy.bayes.priors import Prior
from lmerpy.bayes.roots import Roots
from lmerpy.design.predictors import is_rate

_MARGIN = 1e-3  # of a bounded prior's range, by which a start stays inside it


@dataclass(frozen=True)
class Places:
    """Where each kind lies among the d population parameters. `further` is sigma or its like, or a family's scalars."""

    coefficients: slice
    further: slice
    scales: slice
    fractions: slice
    shapes: slice
    correlation: slice


class Population:
    def __init__(self, specification: Specification) -> None:
        design = specification.design
        priors = specification.priors
        self._without_rates = replace(design, terms=tuple(term for term in design.terms if not is_rate(term)))
        self.roots = Roots(self._without_rates, priors.terms)
        # The intercept's prior is at the other columns' centres. It is the first column of its predictor.
        p = len(priors.coefficients)
        self._intercepts = [
            (predictor.columns.start, predictor.columns, priors.centres[predictor.columns])
            for predictor in design.predictors
            if predictor.fixed.terms.intercept and predictor.columns.start < p
        ]
        coefficients = [Scalar(choice.name, choice.used) for choice in priors.coefficients]
        family = specification.family
        further = [
            Scalar(choice.name, choice.used, range_of(family, name)[0] >= 0)
            for choice, name in zip(priors.further, family.scalars, strict=True)
        ]
        scales = [
            Scalar(name, prior, True)
            for name, prior in zip(self.roots.scale_names, self.roots.scale_priors, strict=True)
        ]
        fractions = [
            Scalar(name, Prior("beta", {"a": a, "b": b}))
            for name, (a, b) in zip(self.roots.fraction_names, self.roots.fraction_priors, strict=True)
        ]
        shapes = [Scalar(choice.name, choice.used, True) for term in priors.terms for choice in term.shapes]
        correlation = [
            Scalar(choice.name, choice.used, choice.used.distribution != "uniform") for choice in priors.correlation
        ]
        ends = np.cumsum([0, *map(len, (coefficients, further, scales, fractions, shapes, correlation))]).tolist()
        self.places = Places(*map(slice, ends[:-1], ends[1:]))
        self.scalars = [*coefficients, *further, *scales, *fractions, *shapes, *correlation]
        self.size = len(self.scalars)
        self.priors = ScalarPriors(self.scalars)
        self.unit = self.places.further.start if priors.auxiliary else None  # the place of decov's unit
        self.entries = self.roots.table(self.places.scales.start, self.unit)

    def beta(self, values: Floats) -> Floats:
        """(S, p) on the user's scale, from values (S, d), whose intercept is that of the centred columns."""
        beta = values[:, self.places.coefficients].copy()
        for intercept, columns, centres in self._intercepts:
            beta[:, intercept] -= beta[:, columns] @ centres
        return beta

    @property
    def sd_rows(self) -> dict[str, tuple[int, list[int]]]:
        """For each group SD, by its name in a fit's draws: its term's place, and the rows of the root that have it."""
        found = {}
        for parameter in group_parameters(self._without_rates):
            if parameter.kind == "sd":
                term = self._without_rates.terms[parameter.place]
                rows = list(range(len(term.names))) if term.bar.homogeneous else [parameter.entry[0]]
                found[parameter.name] = (parameter.place, rows)
        return found

    def reported(self, points: Floats) -> dict[str, Floats]:
        """The coefficients, sigma or its like, and the group SDs (S,), at unconstrained points (S, d)."""
        values = self.priors.constrained(points)
        columns = np.column_stack([self.beta(values), values[:, self.places.further]])
        found = {scalar.name: column for scalar, column in zip(self.scalars, columns.T, strict=False)}
        roots = self.roots.of_terms(self.entries(values))
        for name, (place, rows) in self.sd_rows.items():
            found[name] = np.linalg.norm(roots[place][:, rows[0]], axis=1)
        return found

    def values(self, draws: Draws) -> Floats:
        """(S, d)."""
        beta = draws.beta[:, self.places.coefficients].copy()
        for intercept, columns, centres in self._intercepts:
            beta[:, intercept] += beta[:, columns] @ centres
        unit = np.ones(len(draws)) if draws.auxiliary is None else draws.auxiliary
        shapes = [] if draws.shapes is None else [draws.shapes]
        correlation = [] if draws.correlation is None else [draws.correlation]
        return np.column_stack([beta, draws.further, self.roots.scalars(draws.roots, unit), *shapes, *correlation])

    def log_prior(self, draws: Draws) -> dict[str, Floats]:
        """Each parameter's normalised log prior density (S,), on its own scale."""
        densities = self.priors.log_densities(self.values(draws))
        return {scalar.name: column for scalar, column in zip(self.scalars, densities.T, strict=True)}

    def with_further(self, draws: Draws, further: Floats) -> Draws:
        """`draws` with the values (S, m) of the auxiliary parameter or of the family's scalars."""
        if self.unit is not None:
            return replace(draws, auxiliary=further[:, 0].copy())
        return replace(draws, scalars=further.copy()) if further.size else draws

    def start(self, guess: Guess) -> Floats:
        """An unconstrained point (d,) with uncorrelated effects, each of which adds `effects_sd` to the predictor."""
        units = np.where(self.roots.are_relative, guess.auxiliary, 1)
        return self._start(guess, guess.effects_sd / units / self.roots.column_sizes)

    def start_at_sds(self, guess: Guess, sds: Sequence[Floats]) -> Floats:
        """The same, from each term's SDs (k,), for a model with no auxiliary parameter."""
        # Each scale is a function of the SDs alone, whatever the structure makes of these correlations.
        roots = [np.diag(own)[None] for own in sds]
        return self._start(guess, self.roots.scalars(roots, np.ones(1))[0, : len(self.roots.scale_priors)])

    def _start(self, guess: Guess, scales: Floats) -> Floats:
        values = np.zeros(self.size)
        values[self.places.coefficients] = guess.beta
        values[self.places.further] = guess.scalars if self.unit is None else guess.auxiliary
        values[self.places.scales] = scales
        values[self.places.fractions] = [a / (a + b) for a, b in self.roots.fraction_priors]
        values[self.places.correlation] = guess.correlation
        inside = [_inside(scalar, value) for scalar, value in zip(self.scalars, values, strict=True)]
        return self.priors.unconstrained(np.array(inside))


def _inside(scalar: Scalar, value: float) -> float:
    """`value`, or if the prior rules that out, one that it allows."""
    lower, upper = scalar.bounds
    if np.isfinite(upper):
        margin = _MARGIN * (upper - lower)
        return min(max(value, lower + margin), upper - margin)
    return value if value > lower else abs(scalar.prior.typical) or 1.0
