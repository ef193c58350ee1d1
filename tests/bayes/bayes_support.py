"""What the Bayesian tests share. Every tolerance is a number of Monte Carlo standard errors."""

import warnings
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
from support import SLOPES, reference

import lmerpy as lp
from lmerpy.bayes.auxiliary import sampled_family
from lmerpy.bayes.libraries import arviz
from lmerpy.bayes.stan import DEFAULTS, specified
from lmerpy.design.build import build_design
from lmerpy.design.design import Options
from lmerpy.design.residual_forms import residuals_for
from lmerpy.design.table import Table
from lmerpy.models.responses import for_family

ERRORS = 4.5  # exceeded by chance once in 150,000 comparisons
HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
CASES = {case["id"]: case for case in reference("bayes")["cases"]}

assert CASES["sleep"]["formula"] == SLOPES


def dataset(name):
    data = lp.load_dataset(name)
    return data.assign(seconds=data["Reaction"] / 1000) if name == "sleepstudy" else data


@cache
def fit_of(name):
    """The model that rstanarm fitted under this name, with default settings."""
    case = CASES[name]
    fitter = lp.stan_glmer if "|" in case["formula"] else lp.stan_glm
    family = getattr(lp, case["family"])(link=case["link"])
    # The default exponential(1) halves a shape that the data put near 118.
    with pytest.warns(lp.PriorWarning, match="'shape'") if name == "gamma" else nullcontext():
        return fitter(case["formula"], dataset(case["data"]), family, seed=1)


def quietly(function, *args, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lp.LmerpyWarning)
        return function(*args, **kwargs)


def specification(formula, data, family="gaussian", weights=None, correlation=None, **arguments):
    options = for_family(
        Options(weights=weights, residuals=residuals_for(correlation, None)), sampled_family(family), is_bayesian=True
    )
    design = build_design(formula, Table(data), options)
    return specified(design, {**DEFAULTS, "family": family, **arguments})


def ess(draws):
    return float(arviz().ess(np.asarray(draws, dtype=float).reshape(4, -1), method="mean"))


def mean_error(draws):
    """The Monte Carlo standard error of the draws' mean."""
    return np.std(draws) / np.sqrt(ess(draws))


def assert_quantiles(draws, probs, values, their_ess=np.inf, rounding=0.0):
    """The draws' distribution function at `values`, give or take `rounding`, is `probs`."""
    draws = np.asarray(draws)
    for prob, value, theirs in np.broadcast(probs, values, their_ess):
        error = np.sqrt(prob * (1 - prob) * (1 / ess(draws <= np.quantile(draws, prob)) + 1 / theirs))
        low, high = np.mean(draws <= value - rounding), np.mean(draws <= value + rounding)
        assert low - ERRORS * error < prob < high + ERRORS * error, (prob, value, np.quantile(draws, prob))


def assert_same_distribution(draws, others):
    others, probs = np.asarray(others), [0.05, 0.5, 0.95]
    values = np.quantile(others, probs)
    assert_quantiles(draws, probs, values, [ess(others <= value) for value in values])


def assert_follows(draws, distribution):
    probs = [0.05, 0.25, 0.5, 0.75, 0.95]
    assert_quantiles(draws, probs, distribution.ppf(probs))


def assert_gradient(density, point, rng):
    """Along a random direction in each fifth of the coordinates."""
    _, gradient = density(point)
    for chosen in np.array_split(np.arange(len(point)), 5):
        step = np.zeros(len(point))
        step[chosen] = 1e-5 * rng.normal(size=len(chosen))
        assert gradient @ step == pytest.approx((density(point + step)[0] - density(point - step)[0]) / 2, 1e-5, 1e-9)


def pymc_log_density(model, values, jacobian=True):
    """At the free variables' `values` on their own scales, without compiling."""
    import pytensor
    from pytensor.compile.mode import Mode

    interpreted = Mode("py", None)
    point = {}
    for variable in model.free_RVs:
        value = pytensor.tensor.constant(np.asarray(values[variable.name], dtype=float))
        transform = model.rvs_to_transforms[variable]
        point[model.rvs_to_values[variable]] = transform.forward(value, *variable.owner.inputs) if transform else value
    numbers = pytensor.function([], list(point.values()), mode=interpreted)()
    return pytensor.function(list(point), model.logp(jacobian=jacobian), mode=interpreted)(*numbers)
