"""The Bambi model of a process family: that of an ordinary design over its cells, with another likelihood."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import polygamma

from lmerpy.arrays import Floats
from lmerpy.bayes.backend.likelihoods import log_likelihood
from lmerpy.bayes.backend.model import Model, in_order
from lmerpy.bayes.backend.ops import data
from lmerpy.bayes.backend.special import log_gamma
from lmerpy.bayes.backend.variables import Variable, unbounded, variables
from lmerpy.bayes.centring import Working
from lmerpy.bayes.fit import Draws, Specification
from lmerpy.bayes.guess import Guess
from lmerpy.bayes.process.cells import Cells
from lmerpy.bayes.process.mode import Mode, find_mode
from lmerpy.bayes.process.rates import draw_logits
from lmerpy.design.predictors import Stack, is_rate
from lmerpy.families.density import Density
from lmerpy.models.responses import Response


def model_for(specification: Specification) -> Model:
    return ProcessModel(specification) if specification.is_process else Model(specification)


class _Rates:
    """Rates from beta distributions, end to end, as logits x.

    As for normal effects (see `centring`), x is centred and scaled by an approximation to its conditional posterior.
    That combines the groups' data with the prior's mode log(a / b) and curvature ab / (a + b).
    """

    def __init__(self, cells: Cells, mode: Mode) -> None:
        specification = cells.specification
        self.groupings = [term.grouping for term in specification.design.terms if is_rate(term)]
        self.codes = [grouping.codes[cells.first] for grouping in self.groupings]
        self.ends = np.cumsum([0, *(grouping.size for grouping in self.groupings)])
        self.owner = np.repeat(np.arange(len(self.codes)), np.diff(self.ends))
        own = slice(len(mode.weights) - len(self.codes), None)
        self.information, self.score = (
            np.concatenate([np.bincount(*pair) for pair in zip(self.codes, each[own], strict=True)])
            for each in (mode.weights, mode.weights * mode.response)
        )
        priors = [choice.used for term in specification.priors.terms for choice in term.shapes]
        self.shapes = variables(
            "shapes", priors, np.array([abs(each.typical) or 1.0 for each in priors]), positive=True
        )
        # Without data, the rates are exact draws given the shapes.
        self.standardised = [] if specification.prior_only else [unbounded("z_rates", np.zeros(self.ends[-1]))]

    def logits(self, shapes: Any, z: Any, xp: Any = np, data: Any = np.asarray) -> tuple[Any, Any]:
        """x, and the precision that scales it."""
        a, b = shapes[..., data(2 * self.owner)], shapes[..., data(2 * self.owner + 1)]
        curvature = a * b / (a + b)
        precision = curvature + data(self.information)
        return (curvature * xp.log(a / b) + data(self.score)) / precision + z / xp.sqrt(precision), precision

    def by_cell(self, model: pm.Model) -> list[Any]:
        """Each rate's logit (C,). Adds their density to the model."""
        shapes = in_order(self.shapes, model, pt, data)
        (x, precision), a, b = self.logits(shapes, model["z_rates"], pt, data), shapes[::2], shapes[1::2]
        kernels = -a[data(self.owner)] * pt.softplus(-x) - b[data(self.owner)] * pt.softplus(x) - pt.log(precision) / 2
        normalisers = log_gamma(a + b) - log_gamma(a) - log_gamma(b)
        pm.Potential("rates", pt.sum(kernels + normalisers[data(self.owner)]))
        return [x[data(start + codes)] for start, codes in zip(self.ends, self.codes, strict=False)]

    def added_to(self, draws: Draws, values: Mapping[str, Floats], rng: np.random.Generator) -> Draws:
        """Each rate gives an intercept, the logit of its mean, and a term of the logits' distances from that."""
        shapes = in_order(self.shapes, values)
        a, b = shapes[:, ::2], shapes[:, 1::2]
        if self.standardised:
            logits = self.logits(shapes, values["z_rates"])[0]
        else:
            logits = draw_logits(a[:, self.owner], b[:, self.owner], rng)
        intercepts, sds = np.log(a / b), np.sqrt(polygamma(1, a) + polygamma(1, b))
        effects = np.split((logits - intercepts[:, self.owner])[:, None], self.ends[1:-1], axis=2)
        roots = [sd[:, None, None].copy() for sd in sds.T]
        return Draws(
            np.hstack([draws.beta, intercepts]), None, (*draws.roots, *roots), (*draws.effects, *effects), shapes
        )


class ProcessModel(Model):
    def __init__(self, specification: Specification) -> None:
        self.cells, family = Cells(specification), specification.family
        self.mode = mode = find_mode(self.cells)
        self.rates = _Rates(self.cells, mode) if family.rates else None
        design = self.cells.design(with_rates=False)
        p, count = len(design.columns), len(design.terms)
        priors = replace(specification.priors, terms=specification.priors.terms[:count], centres=np.zeros(p))
        weights, response = (each.ravel()[: design.n] for each in (mode.weights, mode.response))
        working = Working(weights, response, [np.diag(sds**2)[None] for sds in mode.sds[:count]])
        over_cells = replace(specification, design=design, response=Response(response, weights), priors=priors)
        super().__init__(over_cells, Guess(mode.beta[:p], mode.errors[:p], 1.0, 1.0, working))

    def _further_variables(self) -> tuple[list[Variable], list[Variable]]:
        return (self.rates.shapes, self.rates.standardised) if self.rates else ([], [])

    def _starting_scales(self) -> Floats:
        """For each scale, the geometric mean of the SDs that it enters."""
        factors, enters = self.roots.factors, self.roots.powers["scale"] > 0
        sds = [self.mode.sds[place].repeat(factor.width) for factor in factors for place in factor.rows]
        return np.exp(enters @ np.log(np.concatenate([[], *sds])) / enters.sum(axis=1))

    def _observed(self, name: str, eta: Any, auxiliary: Any, observed: Floats, dims: Any) -> Any:
        family = self.specification.family
        count = self.cells.count
        normal = range(len(family.predicted) - len(family.rates))
        by_cell = [eta[data(place * count) : data((place + 1) * count)] for place in normal]
        if self.rates:
            by_cell += self.rates.by_cell(pm.modelcontext(None))
        cell, y, sizes, repeats = self.cells.distinct_rows()
        rows = log_likelihood(Density(family, sizes, repeats), y, [each[data(cell)] for each in by_cell])
        return pm.Potential(name, pt.sum(rows))

    def draws(self, values: Mapping[str, Floats], rng: np.random.Generator) -> Draws:
        draws, specification = super().draws(values, rng), self.cells.specification
        draws = self.rates.added_to(draws, values, rng) if self.rates else draws
        beta, fixed = draws.beta.copy(), specification.design.fixed
        assert isinstance(fixed, Stack)
        for owner in np.unique(fixed.owners):  # an intercept is its parameter's first column
            own = np.flatnonzero(fixed.owners == owner)
            beta[:, own[0]] -= beta[:, own] @ specification.priors.centres[own]
        return replace(draws, beta=beta)
