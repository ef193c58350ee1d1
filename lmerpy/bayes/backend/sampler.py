"""Sample a model with nutpie's NUTS (Hoffman and Gelman 2014, JMLR 15, 1593-1623).

The population parameters are few, and often strongly correlated. They are sampled in coordinates that
the curvature at their mode makes standard normal, on top of which the warm-up adapts each one's scale.
"""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import nutpie
import pytensor.tensor as pt
from nutpie.compile_pymc import CompiledPyMCModel
from scipy.optimize import minimize

from lmerpy.arrays import Floats
from lmerpy.bayes.backend.compiled import Density, evaluated, keep_draw
from lmerpy.bayes.backend.model import Model
from lmerpy.bayes.backend.variables import Variable
from lmerpy.bayes.fit import Draws, Sampling
from lmerpy.bayes.libraries import alone
from lmerpy.errors import DataError

_DISPERSION = 3.0  # chains start up to this many approximate posterior SDs from the mode, in each direction
_WIDEST_LOG = 2.0  # the largest SD to suppose of a variable on the log or logit scale
_STEP = 1e-4
_STATISTICS = {
    "diverging": "diverging",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "energy": "energy",
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
}


def sample(model: Model, sampling: Sampling, rng: np.random.Generator) -> tuple[Draws, dict[str, np.ndarray]]:
    """The draws, and the sampler's statistics (chains, draws)."""
    pymc_model, variables = model.bambi.backend.model, [*model.population, *model.effects]
    sizes = [len(variable.start) for variable in variables]
    dense = sum(sizes[: len(model.population)])
    with alone():
        density = Density(pymc_model, [pymc_model[variable.name] for variable in variables], sizes, dense)
    start = np.concatenate(_transformed(pymc_model, variables, [each.start for each in variables], "forward"))

    def initial_point(seed: int) -> Floats:
        jitter = np.random.default_rng(seed).uniform(-1, 1, density.size)
        standardised = np.repeat([variable.name != "b" for variable in variables], sizes)[dense:]
        return np.concatenate([_DISPERSION * jitter[:dense], start[dense:] + 2 * standardised * jitter[dense:]])

    if model.is_marginal and not model.collapsed.suits_threads:
        sampling = replace(sampling, cores=1)
    try:
        _precondition(density, start, *_first_scales(model))
        trace = _run(density, initial_point, sampling, int(rng.integers(2**63)))
    except RuntimeError as error:
        raise DataError(
            f"The sampler could not run ({str(error).splitlines()[0]}). Check that the priors are proper and allow "
            "values near the data's, or use a link such as log, under which every predictor is valid."
        ) from None
    finally:
        if model.is_marginal and model.collapsed.failure:
            raise model.collapsed.failure from None
    points = density.unconstrained(trace.posterior["point"].to_numpy().reshape(-1, density.size))
    statistics = {new: trace.sample_stats[old].to_numpy() for old, new in _STATISTICS.items()}
    values = _transformed(pymc_model, variables, np.split(points, np.cumsum(sizes)[:-1], axis=1), "backward")
    return model.draws({each.name: value for each, value in zip(variables, values, strict=True)}, rng), statistics


@alone()
def _transformed(pymc_model: Any, variables: list[Variable], values: list[Floats], direction: str) -> list[Floats]:
    """To PyMC's unconstrained scale ("forward"), or from it."""
    graphs = {}
    for place, variable in enumerate(pymc_model[each.name] for each in variables):
        if transform := pymc_model.rvs_to_transforms[variable]:
            graphs[place] = getattr(transform, direction)(pt.constant(values[place]), *variable.owner.inputs)
    changed = dict(zip(graphs, evaluated(list(graphs.values())), strict=True))
    return [changed.get(place, value) for place, value in enumerate(values)]


def _first_scales(model: Model) -> tuple[Floats, Floats]:
    """For each population parameter, a rough posterior SD and the largest that the mode's curvature may suggest."""
    pymc_model, rough, widest = model.bambi.backend.model, [], []
    for variable in model.population:
        is_plain = pymc_model.rvs_to_transforms[pymc_model[variable.name]] is None  # only coefficients are
        rough.append(model.guess.errors[variable.places] if is_plain else np.full(len(variable.start), 0.3))
        widest.append(1e6 * rough[-1] if is_plain else np.full(len(variable.start), _WIDEST_LOG))
    return np.concatenate(rough), np.concatenate(widest)


def _precondition(density: Density, start: Floats, rough: Floats, widest: Floats) -> None:
    """Put the density's centre at the population parameters' mode, and its axes along the curvature there.

    The effects stay at their start. For z = 0 the density is then Laplace's approximation to the marginal one.
    """
    dense = len(rough)
    density.centre[:], density.axes[:] = start[:dense], np.diag(rough)

    def objective(z: Floats) -> tuple[float, Floats]:
        value, gradient = density(np.concatenate([z, start[dense:]]))
        return -value, -gradient[:dense]

    def whiten() -> None:
        here = objective(np.zeros(dense))[1]
        moved = [objective(step) for step in _STEP * np.eye(dense)]
        if all(np.isfinite(value) for value, _ in moved):
            hessian = np.array([gradient - here for _, gradient in moved]) / _STEP
            curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
            bound = density.axes / widest[:, None]
            curvatures, axes = np.linalg.eigh((axes * np.abs(curvatures)) @ axes.T + bound.T @ bound)
            # The symmetric root keeps each coordinate nearest to its own parameter.
            density.axes[:] = density.axes @ (axes / np.sqrt(np.maximum(curvatures, 1e-12))) @ axes.T

    if not np.isfinite(objective(np.zeros(dense))[0]):
        raise DataError(
            "The posterior density is zero or undefined where sampling would start. Check that bounded priors "
            "allow values near the data's, or use a link such as log, under which every predictor is valid."
        )
    for _ in range(4):
        whiten()
        step = minimize(objective, np.zeros(dense), jac=True, method="BFGS", options={"gtol": 0.01, "maxiter": 50}).x
        if not np.isfinite(objective(step)[0]) or np.abs(step).max() < 0.1:
            break
        density.centre += density.axes @ step


def _run(density: Density, initial_point: Any, sampling: Sampling, seed: int) -> Any:
    shape = (density.size,)
    given = {
        "compiled_logp_func": density.function,
        "compiled_expand_func": keep_draw,
        "initial_point_func": initial_point,
        "user_data": density.table,
        "logp_func": density,  # keeps alive what the table points to
        "n_expanded": density.size,
        "shape_info": (["point"], [slice(density.size)], [shape]),
        "dims": {},
        "_n_dim": density.size,
        "_shapes": {"point": shape},
        "_coords": {},
    }
    # The other fields differ between nutpie's versions, and serve only to swap the data.
    compiled = CompiledPyMCModel(**(dict.fromkeys(field.name for field in fields(CompiledPyMCModel)) | given))
    running = nutpie.sample(
        compiled,
        draws=sampling.draws,
        tune=sampling.warmup,
        chains=sampling.chains,
        cores=sampling.cores,
        seed=seed,
        save_warmup=False,
        progress_bar=sampling.progress,
        target_accept=sampling.adapt_delta,
        maxdepth=sampling.max_treedepth,
        blocking=False,  # or nutpie would answer Ctrl-C with half a trace
    )
    try:
        return running.wait()
    except KeyboardInterrupt:
        running.cancel()
        raise
