"""The Bambi model of a specification, and the way from its variables to draws in the user's terms.

Bambi gets the design's columns, and so states the coefficients and their linear predictor. The group
effects belong to the family, because Bambi's own are uncorrelated and make Z dense. The family either
integrates them out or adds them to the predictor.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from lmerpy.arrays import Floats
from lmerpy.bayes import centring, collapsed
from lmerpy.bayes.auxiliary import scalar_from
from lmerpy.bayes.backend.likelihoods import log_likelihood
from lmerpy.bayes.backend.ops import Kernel, ValueAndGradients, data
from lmerpy.bayes.backend.variables import Variable, positive_scalar, unbounded, variables
from lmerpy.bayes.fit import Draws, Specification
from lmerpy.bayes.guess import Guess, first_guess
from lmerpy.bayes.libraries import alone
from lmerpy.bayes.priors import Prior
from lmerpy.bayes.roots import Roots

# The families apply their links themselves, on the log scale. A predictor with only an offset is no tensor yet.
_AS_TENSOR = bmb.Link("none", np.asarray, np.asarray, pt.as_tensor)


class _Family(bmb.Family):
    @property
    def auxiliary_parameters(self) -> list[str]:
        """Bambi's own are a set, whose order, and with it the draws for a seed, differs between processes."""
        return self.likelihood.params[1:]


class Model:
    def __init__(self, specification: Specification, guess: Guess | None = None) -> None:
        self.specification = specification
        design, priors = specification.design, specification.priors
        self.roots, self.guess = Roots(design, priors.terms), guess or first_guess(specification)
        used = [choice.used for choice in priors.coefficients]
        self.coefficients = variables("beta", used, self.guess.beta, design.fixed.names)
        self.columns = specification.centred_columns[_places(self.coefficients)]
        # Bambi refuses a term that is the same in all rows, such as a lone intercept; the family adds those.
        spreads = np.ptp(design.columns, axis=1)
        self.constant = [each for each in self.coefficients if not spreads[each.places].any()]
        self.auxiliary = []
        if priors.auxiliary:
            self.auxiliary = [positive_scalar(priors.auxiliary.name, priors.auxiliary.used, self.guess.auxiliary)]
        self.scales = variables("scales", self.roots.scale_priors, self._starting_scales(), positive=True)
        shapes = np.reshape(self.roots.fraction_priors, (-1, 2))
        betas = [Prior("beta", {"a": a, "b": b}) for a, b in shapes]
        self.fractions = variables("fractions", betas, shapes[:, 0] / shapes.sum(axis=1))
        further_population, further_effects = self._further_variables()
        self.population = [*self.coefficients, *self.auxiliary, *self.scales, *self.fractions, *further_population]

        self.is_marginal = specification.parameterization == "marginal"
        self.effects: list[Variable] = []
        if self.is_marginal:
            self.collapsed = collapsed.Collapsed(design, specification.response.y, self.columns)
        elif design.terms:
            working = None if specification.parameterization == "noncentered" else self.guess.working
            self.centring = centring.Centring.of(design, self.roots.factors, self.columns, working)
            self.effects = [self._effects_variable()]
        self.effects += further_effects
        self.bambi = self._bambi_model()

    def _further_variables(self) -> tuple[list[Variable], list[Variable]]:
        """Those that a subclass adds to `population` and to `effects`."""
        return [], []

    def _starting_scales(self) -> Floats:
        relative = self.roots.powers["scale"] @ self.roots.powers["auxiliary"][0] > 0
        return self.guess.effects_sd / np.where(relative, self.guess.auxiliary, 1) / self.roots.column_sizes

    def _effects_variable(self) -> Variable:
        q = self.centring.scores.shape[1]
        if self.specification.parameterization != "centered":
            return unbounded("z", np.zeros(q))
        # Effects that all start at their modes would pull their SD towards zero.
        start = {variable.name: variable.start[None] for variable in self.population}
        z = np.random.default_rng(0).standard_normal((1, q))
        return unbounded("b", self.centring.effects(z, self._roots(start), _joined(self.coefficients, start))[0])

    @alone()
    def _bambi_model(self) -> bmb.Model:
        design, family = self.specification.design, self.specification.family
        frame = pd.DataFrame(
            {"y": self.specification.response.y, "known": 0.0 if design.offset is None else design.offset}
        )
        if design.n == 1:  # Bambi would squeeze a lone row to a scalar; `_response` drops the copy
            frame = pd.concat([frame, frame], ignore_index=True)
        columns = self.specification.centred_columns
        varying = [each for each in self.coefficients if each not in self.constant]
        matrices = {each.name.replace("beta", "X"): columns[each.places].T for each in varying}
        common = {f"I({matrix})": each for matrix, each in zip(matrices, varying, strict=True)}
        others = {each.name: each for each in (*self.population, *self.effects) if each not in varying}
        terms = [*common, *["offset(known)"] * (design.offset is not None or not common)]
        likelihood = bmb.Likelihood("lmerpy", ["eta", *others], parent="eta", dist=self._response)
        model = bmb.Model(
            " + ".join(["y ~ 0", *terms]),
            frame,
            _Family(f"{family.name} ({family.link.name} link)", likelihood, _AS_TENSOR),
            {term: variable.prior for term, variable in (common | others).items()},
            auto_scale=False,
            extra_namespace=matrices,
        )
        model.set_alias({term: variable.name for term, variable in common.items()})
        model.build()
        return model

    def _response(self, name: str, eta: Any, observed: Floats, dims: Any, **_: Any) -> Any:
        """The family's distribution. Bambi calls this within the PyMC model, once all priors are in it."""
        model, specification = pm.modelcontext(None), self.specification
        beta = _joined(self.coefficients, model, pt)
        auxiliary = model[self.auxiliary[0].name] if self.auxiliary else None
        roots = self._roots(model, pt, data) if self.scales else None
        if self.is_marginal:
            return pm.Potential(name, self._marginal(beta, auxiliary, roots))
        if specification.design.n == 1:
            eta, observed, dims = eta[:1], observed[:1], None
        for each in self.constant:
            eta += model[each.name] @ data(specification.centred_columns[each.places, 0])
        if specification.design.terms:
            places, values = centring.sparse_columns(specification.design, self.roots.factors)
            effects = self._effects(model[self.effects[0].name], roots, beta)
            eta += Kernel(centring.z_times, 1, 1, centring.z_times_gradient)(effects, data(places), data(values))
        return None if specification.prior_only else self._observed(name, eta, auxiliary, observed, dims)

    def _observed(self, name: str, eta: Any, auxiliary: Any, observed: Floats, dims: Any) -> Any:
        def logp(y: Any, eta: Any, auxiliary: Any = None) -> Any:
            specification = self.specification
            scalars = [] if auxiliary is None else [pt.log(scalar_from(specification.family, auxiliary))]
            return log_likelihood(specification.density, specification.response.y, [eta, *scalars])

        further = [] if auxiliary is None else [auxiliary]
        return pm.CustomDist(name, eta, *further, logp=logp, observed=observed, dims=dims)

    def _marginal(self, beta: Any, sigma: Any, roots: Any) -> Any:
        products = self.collapsed
        residual = (data(products.at_zero) - beta @ data(products.per_coefficient)) / sigma
        if roots is None:
            value = -residual @ data(products.gram) @ residual / 2
        elif len(self.roots.factors) == 1:
            given = map(data, products.one_factor_data())
            value = ValueAndGradients(collapsed.one_factor, 2, 3)(residual, roots / sigma, *given)[0][0]
        else:
            which = data([id(products)])
            which.tag.keeps_alive = products
            value = ValueAndGradients(collapsed.many_factors, 2, 3)(residual, roots / sigma, which)[0][0]
        return value - data(float(products.basis.n)) * pt.log(sigma) + data(products.constant)

    def _effects(self, sampled: Any, roots: Any, beta: Any) -> Any:
        shapes, scores = data(self.centring.shapes), self.centring.scores
        if sampled.name == "b":
            effects, density = sampled, ValueAndGradients(centring.centred_density, 2, 3)(sampled, roots, shapes)[0]
        else:
            score, information = data(scores[-1]) - beta @ data(scores[:-1]), data(self.centring.information)
            transform = Kernel(centring.effects, 3, 2, centring.effects_gradient)
            effects, density = transform(sampled, roots, score, shapes, information)
        pm.Potential("group_effects", density[0])
        return effects

    def _roots(self, values: Any, xp: Any = np, data: Any = np.asarray) -> Any:
        scales = in_order(self.scales, values, xp, data)
        fractions, auxiliary = (values[each[0].name] if each else None for each in (self.fractions, self.auxiliary))
        return self.roots(scales, fractions, auxiliary, xp, data)

    def draws(self, values: Mapping[str, Floats], rng: np.random.Generator) -> Draws:
        """From the draws (S, size) of each PyMC variable."""
        design, factors = self.specification.design, self.roots.factors
        sampled = _joined(self.coefficients, values)
        auxiliary = values[self.auxiliary[0].name][:, 0] if self.auxiliary else None
        beta = sampled[:, np.argsort(_places(self.coefficients))]
        beta[:, :1] -= beta @ self.specification.priors.centres[:, None]
        if not design.terms:
            return Draws(beta, auxiliary, (), ())

        entries = self._roots(values)
        by_factor = self.roots.by_factor(entries)
        rows = sorted((place, f, own) for f, factor in enumerate(factors) for place, own in factor.rows.items())
        roots = tuple(by_factor[f][:, own, own].copy() for _, f, own in rows)
        if self.is_marginal:
            assert auxiliary is not None
            return Draws(beta, auxiliary, roots, tuple(self.collapsed.draw_effects(sampled, auxiliary, by_factor, rng)))
        b = values["b"] if "b" in values else self.centring.effects(values["z"], entries, sampled)
        parts = np.split(b, np.cumsum([factor.width * factor.levels for factor in factors]), axis=1)
        effects = tuple(parts[f].reshape(len(b), factors[f].width, -1)[:, own] for _, f, own in rows)
        return Draws(beta, auxiliary, roots, effects)


def _places(parts: Sequence[Variable]) -> np.ndarray:
    return np.array([place for part in parts for place in part.places], dtype=np.intp)


def in_order(parts: Sequence[Variable], values: Any, xp: Any = np, data: Any = np.asarray) -> Any:
    """The vector of which the variables hold some places each."""
    joined = _joined(parts, values, xp)
    return joined[..., data(np.argsort(_places(parts)))] if len(parts) > 1 else joined


def _joined(parts: Sequence[Variable], values: Any, xp: Any = np) -> Any:
    """The variables end to end, from a PyMC model or from arrays (S, size) by name."""
    if parts:
        return xp.concatenate([values[part.name] for part in parts], axis=-1)
    return data(np.zeros(0)) if xp is pt else next(iter(values.values()))[:, :0]
