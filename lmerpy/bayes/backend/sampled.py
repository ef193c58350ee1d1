"""The PyMC model that is sampled: the population parameters' priors, and one compiled operation for all the rest.

PyTensor would compile this model's density for half a minute, and anew for each formula. `compiled` instead reads the
model's distributions into a table, and hands it to code that was compiled once for all models.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.backend.priors import create, scalars_of, shared_statement, stated
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.bayes.density.native import Native
from lmerpy.bayes.density.prior import Scalar, ScalarPriors
from lmerpy.bayes.libraries import alone


class LikelihoodOp(Op):
    """The log density of the response and of any sampled effects, and then its gradient in each input.

    The inputs are vectors, each of which holds some `places` of a point of `joint`, on their own scale.
    """

    def __init__(self, joint: JointDensity, places: Sequence[Ints]) -> None:
        self.joint = joint
        self.places = places

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.dscalar(), *(variable.type() for variable in inputs)])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: list[Any]) -> None:
        point = np.empty(self.joint.size)
        point[np.concatenate(self.places)] = np.concatenate(inputs)
        value, gradient = self.joint.given_population(point)
        storage[0][0] = np.array(value)
        for cell, places in zip(storage[1:], self.places, strict=True):
            cell[0] = gradient[places]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], by_outputs: Sequence[Any]) -> list[Any]:
        return [by_outputs[0] * gradient for gradient in outputs[1:]]

    if not hasattr(Op, "pullback"):  # its name before PyTensor 3
        L_op = pullback


@alone()
def sampled_model(joint: JointDensity) -> pm.Model:
    """Population parameters with one kind of prior share a vector, which keeps the model small."""
    scalars = joint.population.scalars
    by_kind: dict[str, list[int]] = {}
    for place, scalar in enumerate(scalars):
        by_kind.setdefault(stated(scalar)[0], []).append(place)
    places = [np.array(own) for own in by_kind.values()]
    with pm.Model(model=None) as model:
        variables = []
        for own in places:
            distribution, arguments = shared_statement([scalars[place] for place in own])
            variables.append(create(distribution, distribution, shape=len(own), **arguments))
        if joint.size > len(scalars):
            places.append(np.arange(len(scalars), joint.size))
            variables.append(pm.Flat("effects", shape=len(places[-1])))
        pm.Potential("likelihood", LikelihoodOp(joint, places)(*variables)[0])
    return model


@alone()
def compiled(model: pm.Model, centre: Floats, axes: Floats) -> Native:
    """The log density of a `sampled_model`, with its unconstrained population parameters at centre + axes @ z."""
    node = model["likelihood"].owner
    joint = node.op.joint
    places = [own for own in node.op.places if own[0] < len(centre)]  # any effects come last
    by_place: dict[int, Scalar] = {}
    for own, scalars in zip(places, scalars_of(node.inputs[: len(places)], list(map(len, places))), strict=True):
        by_place.update(zip(own, scalars, strict=True))
    priors = ScalarPriors([by_place[place] for place in range(len(centre))])
    return priors.posterior(joint.population.entries, joint.likelihood, centre, axes)
