"""Priors as PyMC's distributions. The model that is sampled, `fit.pymc` and `fit.bambi` all take theirs from here."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode

from lmerpy.bayes.density.prior import Scalar
from lmerpy.bayes.priors import Prior

# PyMC's name for each distribution, and for each of its parameters.
_WHOLE = {
    "normal": ("Normal", {"location": "mu", "scale": "sigma"}),
    "student_t": ("StudentT", {"df": "nu", "location": "mu", "scale": "sigma"}),
    "cauchy": ("Cauchy", {"location": "alpha", "scale": "beta"}),
    "exponential": ("Exponential", {"rate": "lam"}),
    "gamma": ("Gamma", {"shape": "alpha", "rate": "beta"}),
    "lognormal": ("LogNormal", {"meanlog": "mu", "sdlog": "sigma"}),
    "beta": ("Beta", {"a": "alpha", "b": "beta"}),
    "uniform": ("Uniform", {"lower": "lower", "upper": "upper"}),
    "flat": ("Flat", {}),
}
_HALVES = {
    "normal": ("HalfNormal", {"scale": "sigma"}),
    "student_t": ("HalfStudentT", {"df": "nu", "scale": "sigma"}),
    "cauchy": ("HalfCauchy", {"scale": "beta"}),
    "flat": ("HalfFlat", {}),
}
_CUT = "Truncated"  # the prefix of a distribution that is cut off at zero, away from its centre


def stated(scalar: Scalar) -> tuple[str, dict[str, float]]:
    """The name of a scalar's distribution, and its arguments."""
    prior = scalar.prior
    name, renamed = _WHOLE[prior.distribution]
    if scalar.positive and prior.support[0] < 0:
        if prior.parameters.get("location", 0) == 0:
            name, renamed = _HALVES[prior.distribution]
        else:
            name = _CUT + name
    return name, {new: prior.parameters[old] for old, new in renamed.items()}


def shared_statement(scalars: Sequence[Scalar]) -> tuple[str, dict[str, Any]]:
    """As `stated`, with vectors for arguments, for scalars that have one kind of distribution."""
    statements = [stated(scalar) for scalar in scalars]
    name, first = statements[0]
    return name, {key: np.array([arguments[key] for _, arguments in statements], dtype=float) for key in first}


def create(distribution: str, name: str, **arguments: Any) -> Any:
    """A variable of the current PyMC model, from what `stated` gives and any `dims` or `shape`."""
    if not distribution.startswith(_CUT):
        return getattr(pm, distribution)(name, **arguments)
    layout = {key: arguments.pop(key) for key in ("dims", "shape") if key in arguments}
    whole = getattr(pm, distribution.removeprefix(_CUT)).dist(**arguments)
    return pm.Truncated(name, whole, lower=0, **layout)


def scalars_of(variables: Sequence[Any], sizes: Sequence[int]) -> list[list[Scalar]]:
    """The way back: the priors that some vectors of a PyMC model have, entry by entry."""
    parameters = [_parameters(variable.owner) for variable in variables]
    flat = [parameter for own in parameters for parameter in own]
    values = iter(pytensor.function([], flat, mode=Mode("py", None))() if flat else [])
    found = []
    for variable, own, size in zip(variables, parameters, sizes, strict=True):
        columns = [np.broadcast_to(next(values), size) for _ in own]
        entries = [[float(column[place]) for column in columns] for place in range(size)]
        found.append([_scalar(variable.name, variable.owner.op, entry) for entry in entries])
    return found


def _parameters(node: Any) -> list[Any]:
    if not isinstance(node.op, pm.Truncated):
        return list(node.op.dist_params(node))
    # Those of the whole distribution, and then the two bounds.
    return [given for given in node.op.base_rv_op.dist_params(node) if isinstance(given.type, pt.TensorType)]


def _scalar(name: str, op: Any, values: list[float]) -> Scalar:
    """`values` are the parameters of PyTensor's `op`, which has scales where PyMC takes rates."""
    if isinstance(op, pm.Truncated):
        return Scalar(name, _scalar(name, op.base_rv_op, values[:-2]).prior, positive=True)
    if isinstance(op, pm.TruncatedNormal):
        return Scalar(name, Prior("normal", {"location": values[0], "scale": values[1]}), positive=True)
    if isinstance(op, pm.Exponential):
        return Scalar(name, Prior("exponential", {"rate": 1 / values[0]}))
    if isinstance(op, pm.Gamma):
        return Scalar(name, Prior("gamma", {"shape": values[0], "rate": 1 / values[1]}))
    for distribution, (in_pymc, renamed) in _HALVES.items():
        if isinstance(op, getattr(pm, in_pymc)):
            given = dict(zip(reversed(renamed), reversed(values), strict=False))  # some lead with a location of 0
            return Scalar(name, Prior(distribution, {"location": 0.0, **given} if given else {}), positive=True)
    for distribution, (in_pymc, renamed) in _WHOLE.items():
        if isinstance(op, getattr(pm, in_pymc)):
            return Scalar(name, Prior(distribution, dict(zip(renamed, values, strict=True))))
    raise NotImplementedError(f"The sampler has no code for {op}, the distribution of {name}.")
