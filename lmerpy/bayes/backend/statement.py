"""A fit's model in PyMC's terms, with its group effects and its observed response. `fit.bambi` has the same parts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op

from lmerpy.arrays import Floats
from lmerpy.bayes.auxiliary import auxiliary_of, family_scalars
from lmerpy.bayes.backend.priors import create, stated
from lmerpy.bayes.backend.sampled import sampled_model
from lmerpy.bayes.bambi_terms import effects_dims, effects_key, key, response_name
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.bayes.density.population import Population
from lmerpy.bayes.density.prior import Scalar
from lmerpy.bayes.fit import BayesFit, Specification
from lmerpy.bayes.libraries import alone
from lmerpy.design.predictors import is_rate
from lmerpy.design.values import label
from lmerpy.families.density import Density
from lmerpy.families.family import Family
from lmerpy.families.links import Link
from lmerpy.models.parameters import term_parameters
from lmerpy.models.responses import Response

_INVERSE_LINKS = {
    "identity": pt.as_tensor,
    "log": pt.exp,
    "logit": pt.sigmoid,
    "probit": lambda eta: pt.erfc(-eta / np.sqrt(2)) / 2,
    "cauchit": lambda eta: pt.arctan2(1, -eta) / np.pi,
    "sqrt": pt.square,
    "inverse": pt.reciprocal,
    "cloglog": lambda eta: -pt.expm1(-pt.exp(eta)),
}


class _InverseLink(Op):
    """The mean under any other link, and its slope."""

    def __init__(self, link: Link) -> None:
        self.link = link

    def make_node(self, eta: Any) -> Apply:
        return Apply(self, [eta], [eta.type(), eta.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: list[Any]) -> None:
        storage[0][0] = np.array(self.link.mean(inputs[0]))
        storage[1][0] = np.array(self.link.slopes(inputs[0])[0])

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], by_outputs: Sequence[Any]) -> list[Any]:
        return [by_outputs[0] * outputs[1]]

    if not hasattr(Op, "pullback"):  # its name before PyTensor 3
        L_op = pullback


def inverse_link(link: Link, eta: Any) -> Any:
    if link.name in _INVERSE_LINKS:
        return _INVERSE_LINKS[link.name](eta)
    return _InverseLink(link)(pt.as_tensor(eta))[0]


def parameter_names(specification: Specification) -> list[str]:
    """The family's parameters that the model estimates, with an auxiliary one under rstanarm's name for it."""
    return [*specification.family.predicted, *(choice.name for choice in specification.priors.further)]


def _by_name(family: Family, parameters: Sequence[Any]) -> dict[str, Any]:
    K = len(family.predicted)
    scalars = [family_scalars(family, further) for further in parameters[K:]]
    return dict(zip([*family.predicted, *family.scalars], [*parameters[:K], *scalars], strict=True))


def draw_response(
    family: Family,
    parameters: Sequence[Floats],
    sizes: Floats,
    rng: np.random.Generator,
    covariates: Sequence[Floats] | Floats = (),
) -> Floats:
    """As `posterior_predict` does, so a binomial response counts successes."""
    values = _by_name(family, parameters)
    if family.is_ordinal:  # whose methods take cuts for gaps
        values = family.values([family.link_of(name).link(value) for name, value in values.items()])
    values |= family.constants
    values |= zip(family.covariates, covariates, strict=True)
    sizes, *arrays = np.broadcast_arrays(sizes, *values.values())
    drawn = family.draw_with(dict(zip(values, arrays, strict=True)), sizes, rng)
    return np.round(drawn * sizes) if family.has_trials else drawn


def row_scores(density: Density, y: Floats, parameters: Sequence[Floats]) -> Floats:
    """(1 + T, n): each row's log-likelihood, and its derivatives in the T `parameter_names`, from their values (n,)."""
    family = density.family
    K = len(family.predicted)
    further = np.reshape(parameters[K:], (-1, len(y)))[:, :1]  # (m, 1), as they are the same in all rows
    eta = np.array(parameters[:K], dtype=np.float64)[:, None]
    scores = density.run(density.programs.score, y[None], eta, family_scalars(family, further).T)
    log_likelihoods = scores[0] + density.constants(y[None])
    by_further = scores[1 + K :, 0]
    auxiliary = auxiliary_of(family)
    if auxiliary:
        by_further *= further ** (1 / auxiliary.power - 1) / auxiliary.power
    if family.thresholds is not None:
        by_further = family.thresholds.sums(family.thresholds.codes(y), scores[1 + K :], np.arange(len(y)), len(y))[0]
    return np.vstack([log_likelihoods, scores[1 : 1 + K, 0], by_further])


def natural_density(family: Family, response: Response) -> Density:
    """One that takes all parameters on their own scales."""
    return response.density(family.without_links([*family.predicted, *family.scalars]))


class RowDensity(Op):
    """`row_scores` as an operation on y and the parameters."""

    def __init__(self, specification: Specification) -> None:
        self.density = natural_density(specification.family, specification.response)

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(given) for given in inputs], [pt.dvector() for _ in inputs])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: list[Any]) -> None:
        y, *parameters = np.array(inputs, dtype=np.float64)
        for cell, row in zip(storage, row_scores(self.density, y, parameters), strict=True):
            cell[0] = row

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], by_outputs: Sequence[Any]) -> list[Any]:
        return [grad_not_implemented(self, 0, inputs[0]), *(by_outputs[0] * slope for slope in outputs[1:])]

    if not hasattr(Op, "pullback"):  # its name before PyTensor 3
        L_op = pullback


def observed_response(specification: Specification, name: str, parameters: Sequence[Any], **given: Any) -> Any:
    """The response in the current model. `given` holds `observed` and `dims`."""
    family = specification.family
    sizes = specification.response.sizes(family)
    density = RowDensity(specification)

    def logp(y: Any, *own: Any) -> Any:
        return density(y / sizes if family.has_trials else y, *own)[0]

    def random(*own: Any, rng: np.random.Generator, size: Any) -> Floats:
        return draw_response(
            family, own, np.broadcast_to(sizes, size or sizes.shape), rng, specification.design.covariates
        )

    by_row = [pt.as_tensor(parameter) + np.zeros(len(sizes)) for parameter in parameters]
    return pm.CustomDist(name, *by_row, logp=logp, random=random, class_name=family.name, **given)


def variable_for(scalar: Scalar) -> Any:
    """Its variable in the current model, which is made on first use."""
    model = pm.modelcontext(None)
    name = key(scalar.name)
    if name not in model.named_vars:
        distribution, arguments = stated(scalar)
        create(distribution, name, **arguments)
    return model[name]


def term_root(population: Population, place: int) -> Any:
    """L (k, k) of a term's covariance, from the scales and fractions in the current model."""
    roots = population.roots
    table = population.entries
    positions = roots.of_terms(np.arange(len(table.constants), dtype=float)[None])[place][0].astype(int)
    entries = []
    for position in positions.ravel():
        entry = pt.as_tensor(table.constants[position]).astype("float64")
        for t in np.flatnonzero(table.entries == position):
            x = variable_for(population.scalars[table.scalars[t]])
            base = (x, 1 - x, 2 * x - 1)[table.bases[t]]
            entry = entry * (base if table.powers[t] == 1 else base ** table.powers[t])
        entries.append(entry)
    return pt.stack(entries).reshape(positions.shape)


def term_effects(population: Population, place: int) -> Any:
    """A term's effects (k, G), as L times standard normal offsets. The first use also records their correlations."""
    model = pm.modelcontext(None)
    term, _ = population.roots.terms[place]
    root = term_root(population, place)
    name = f"{effects_key(term)}_offset"
    if name not in model.named_vars:
        pm.Normal(name, dims=_term_dims(term))
        directions = root / pt.sqrt(pt.sum(root**2, axis=1, keepdims=True))
        for parameter, (i, j) in term_parameters(term).items():
            if i != j and key(parameter) not in model.named_vars:
                pm.Deterministic(key(parameter), pt.sum(directions[i] * directions[j]))
    return pt.dot(root, model[name])


def _term_dims(term: Any) -> tuple[str, str]:
    """The dims of a term's effects, whose coordinates this adds to the current model."""
    effect, level = effects_dims(term)
    pm.modelcontext(None).add_coords({effect: list(term.names), level: list(map(label, term.grouping.levels))})
    return effect, level


@alone()
def pymc_model(fit: BayesFit) -> pm.Model:
    specification = fit.specification
    design = fit.design
    family = fit.family
    if design.series is not None:  # whose rows have no densities of their own
        return sampled_model(JointDensity(specification))
    population = Population(specification)
    with pm.Model(coords={"row": np.arange(design.n)}, model=None) as model:
        further = [variable_for(scalar) for scalar in population.scalars[population.places.further]]
        etas = _fixed_parts(specification, population)
        for place, (term, _) in enumerate(population.roots.terms):
            effects = pm.Deterministic(effects_key(term), term_effects(population, place), dims=_term_dims(term))
            for row, (column, owner) in enumerate(zip(term.columns, term.predictors, strict=True)):
                etas[owner] += column * effects[row][term.grouping.codes]
        parameters = {
            name: inverse_link(family.link_of(name), eta) for name, eta in zip(family.predicted, etas, strict=True)
        }
        parameters |= _rates(specification, population)
        name = response_name(design, set(model.named_vars))
        observed_response(specification, name, [*parameters.values(), *further], observed=fit.observed, dims="row")
    return model


def _fixed_parts(specification: Specification, population: Population) -> list[Any]:
    """X beta and any offset (n,), for each predictor. An intercept has its prior at the other columns' centres."""
    design = specification.design
    model = pm.modelcontext(None)
    scalars = population.scalars[population.places.coefficients]
    parts = []
    for predictor in design.predictors:
        own = scalars[predictor.columns]
        centres = specification.priors.centres[predictor.columns]
        names = [f"{scalar.name}.beta" if scalar.name in model.named_vars else scalar.name for scalar in own]
        if centres.any():
            names[0] += "_centred"
        beta = [variable_for(Scalar(name, scalar.prior)) for name, scalar in zip(names, own, strict=True)]
        if centres.any():
            pm.Deterministic(key(own[0].name), beta[0] - pt.dot(pt.stack(beta), centres))
        columns = specification.centred_columns[predictor.columns]
        parts.append(pt.dot(pt.stack(beta), columns) if beta else pt.zeros(design.n))
    if design.offset is not None:
        parts[0] += design.offset
    return parts


def _rates(specification: Specification, population: Population) -> Mapping[str, Any]:
    """Each rate (n,), from its beta distribution."""
    shapes = [variable_for(scalar) for scalar in population.scalars[population.places.shapes]]
    terms = [term for term in specification.design.terms if is_rate(term)]
    rates = {}
    for name, term, a, b in zip(specification.family.rates, terms, shapes[::2], shapes[1::2], strict=True):
        rates[name] = pm.Beta(name, a, b, dims=_term_dims(term)[1])[term.grouping.codes]
    return rates
