"""A fit's model in PyMC's terms, with its group effects and its observed response. `fit.bambi` has the same parts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import grad_not_implemented
from pytensor.graph import Apply, Op

from lmerpy.arrays import Floats
from lmerpy.bayes.auxiliary import auxiliary_of, scalar_from
from lmerpy.bayes.backend.priors import create, stated
from lmerpy.bayes.bambi_terms import key, response_name
from lmerpy.bayes.density.population import Population
from lmerpy.bayes.density.prior import Scalar
from lmerpy.bayes.fit import BayesFit, Specification
from lmerpy.bayes.libraries import alone
from lmerpy.design.predictors import is_rate
from lmerpy.design.values import label
from lmerpy.families.density import natural_score
from lmerpy.families.family import Family
from lmerpy.families.links import Link, Power
from lmerpy.models.parameters import term_parameters

_INVERSE_LINKS = {
    "identity": pt.as_tensor,
    "log": pt.exp,
    "logit": pt.sigmoid,
    "probit": lambda eta: pt.erfc(-eta / np.sqrt(2)) / 2,
    "cauchit": lambda eta: pt.arctan2(1, -eta) / np.pi,
    "cloglog": lambda eta: -pt.expm1(-pt.exp(eta)),
}


def inverse_link(link: Link, eta: Any) -> Any:
    return eta ** (1 / link.exponent) if isinstance(link, Power) else _INVERSE_LINKS[link.name](eta)


def parameter_names(specification: Specification) -> list[str]:
    """The family's parameters that the model estimates, with a scalar under rstanarm's name for it."""
    auxiliary = specification.priors.auxiliary
    return [*specification.family.predicted, *([auxiliary.name] if auxiliary else [])]


def family_values(family: Family, parameters: Sequence[Any]) -> dict[str, Any]:
    """The arguments of the family's methods, from the values of `parameter_names`."""
    values = dict(zip([*family.predicted, *family.scalars], parameters, strict=True))
    if auxiliary_of(family):
        values[family.scalars[0]] = scalar_from(family, parameters[-1])
    return values


def draw_response(family: Family, parameters: Sequence[Floats], sizes: Floats, rng: np.random.Generator) -> Floats:
    """As `posterior_predict` does, so a binomial response counts successes."""
    values = {**family_values(family, parameters), **family.constants}
    sizes, *arrays = np.broadcast_arrays(sizes, *values.values())
    drawn = family.draw_with(dict(zip(values, arrays, strict=True)), sizes, rng)
    return np.round(drawn * sizes) if family.has_trials else drawn


class RowDensity(Op):
    """Each row's log-likelihood and its derivatives, by the family's traced density, from y and the parameters (n,)."""

    def __init__(self, specification: Specification) -> None:
        self.program = natural_score(specification.family)
        self.weights = specification.density.weights

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(given) for given in inputs], [pt.dvector() for _ in inputs])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: list[Any]) -> None:
        stacked = np.array(inputs, dtype=np.float64)[:, None]
        for cell, row in zip(storage, self.program(stacked[:1], self.weights, stacked[1:]), strict=True):
            cell[0] = row[0]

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
        values = family_values(family, own)
        ordered = [values[name] for name in family.links if name in values]
        return density(y / sizes if family.has_trials else y, *ordered)[0]

    def random(*own: Any, rng: np.random.Generator, size: Any) -> Floats:
        return draw_response(family, own, np.broadcast_to(sizes, size or sizes.shape), rng)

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
    name = key(f"b[{term.name}]_offset")
    if name not in model.named_vars:
        pm.Normal(name, dims=_term_dims(term))
        directions = root / pt.sqrt(pt.sum(root**2, axis=1, keepdims=True))
        for parameter, (i, j) in term_parameters(term).items():
            if i != j and key(parameter) not in model.named_vars:
                pm.Deterministic(key(parameter), pt.sum(directions[i] * directions[j]))
    return pt.dot(root, model[name])


def _term_dims(term: Any) -> tuple[str, str]:
    effect = key(f"{term.name}_effect")
    level = key(f"{term.name}_level")
    pm.modelcontext(None).add_coords({effect: list(term.names), level: list(map(label, term.grouping.levels))})
    return effect, level


@alone()
def pymc_model(fit: BayesFit) -> pm.Model:
    specification = fit.specification
    design = fit.design
    family = fit.family
    population = Population(specification)
    with pm.Model(coords={"row": np.arange(design.n)}, model=None) as model:
        further = [variable_for(scalar) for scalar in population.scalars[population.places.further]]
        etas = _fixed_parts(specification, population)
        for place, (term, _) in enumerate(population.roots.terms):
            effects = pm.Deterministic(key(f"b[{term.name}]"), term_effects(population, place), dims=_term_dims(term))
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
