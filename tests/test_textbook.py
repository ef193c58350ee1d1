"""On random designs, fits agree with dense textbook formulas, and gradients with finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import QUIET, ROUNDING, assert_close
from textbook import LAYOUTS, TERMS, random_model

from lmerpy import lmer
from lmerpy.numerics.linear import LinearSolution

KINDS = st.sampled_from(list(TERMS))
MODELS = st.builds(
    random_model, st.integers(0, 10**6), st.sampled_from(LAYOUTS), st.tuples(KINDS, KINDS), st.booleans(), st.booleans()
)
# Designs that reach each path of the factorisation, which the first test confirms.
PATHS = {
    "block diagonal": dict(layout="single", kinds=["two slopes"]),
    "dense coupling": dict(layout="crossed", kinds=["slope", "cs"]),
    "sparse coupling": dict(layout="partly crossed", kinds=["slope", "slope"], n=300, levels=(70, 30)),
    "sparse core": dict(layout="partly crossed", kinds=["slope", "slope"], n=900, levels=(300, 170)),
}


def fit_of(model, reml=True):
    return lmer(model.formula, model.data, REML=reml, weights="w", control=QUIET)


def relative_covariances(fit):
    return {name: frame.to_numpy() / fit.sigma() ** 2 for name, frame in fit.VarCorr().items()}


def assert_textbook(model, reml):
    fit = fit_of(model, reml)
    relative = relative_covariances(fit)
    criterion, beta, variance, vcov, scores = model.solve(relative, reml)
    assert -2 * fit.logLik() == pytest.approx(criterion, abs=1e-7)
    assert_close(fit.fixef(), beta)
    assert_close(fit.sigma() ** 2, variance)
    assert_close(fit.vcov(), vcov)
    assert_close(fit.residuals(), scores / model.data["w"])
    for group in model.terms:
        modes, covariances = model.effects(relative, reml, group)
        assert_close(fit.ranef()[group], modes, floor=ROUNDING)
        assert_close(fit.ranef().condVar(group), covariances, floor=ROUNDING)


def assert_exact_gradient(model, reml):
    """At a batch of two points inside the parameter space."""
    fit, rng = fit_of(model, reml), np.random.default_rng(0)
    covariances = fit.basis.covariances
    roots = [np.eye(width) + 0.2 * rng.normal(size=(2, width, width)) for width in covariances.widths]
    params = covariances.nearest([root @ root.mT for root in roots])
    responses = fit.reduced(np.array([fit.y, fit.y[::-1]]))

    def at(point):
        return LinearSolution(fit.problem, responses, point, reml)

    steps = 1e-5 * np.eye(params.shape[1])
    differences = [(at(params + step).criterion - at(params - step).criterion) / 2e-5 for step in steps]
    # The criterion's rounding, of about 1e-12, is divided by the step.
    assert_close(at(params).gradient, np.transpose(differences), 1e-6, floor=5e-8)


def test_the_chosen_designs_reach_every_path():
    single, dense, sparse, planned = (fit_of(random_model(1, **each)).basis.pattern for each in PATHS.values())
    assert single.m == 0
    assert (dense.m > 0, dense.links, dense.plan) == (True, None, None)
    assert (sparse.links is not None, sparse.plan) == (True, None)
    assert len(planned.plan.supernodes.firsts) > 10


@settings(max_examples=100)
@given(MODELS, st.booleans())
def test_estimates_and_effects(model, reml):
    assert_textbook(model, reml)


@given(MODELS, st.booleans())
def test_gradient(model, reml):
    assert_exact_gradient(model, reml)


@pytest.mark.parametrize("path", PATHS)
def test_each_path(path):
    model = random_model(1, weighted=True, **PATHS[path])
    assert_textbook(model, True)
    assert_exact_gradient(model, True)


@pytest.mark.parametrize("singular", [False, True])
@pytest.mark.parametrize("kind", TERMS)
def test_a_general_optimiser_finds_nothing_lower(kind, singular):
    model = random_model(2, "crossed", [kind, "intercept"], weighted=True, singular=singular, n=80)
    assert fit_of(model).REMLcrit() < model.lowest_criterion(True) + 1e-6


@pytest.mark.parametrize("path", PATHS)
def test_a_batch_gives_each_response_its_own_fit(path):
    model = random_model(3, **PATHS[path])
    fit = fit_of(model)
    responses = fit.simulate(3, seed=1).to_numpy().T
    batch = fit.estimate(responses)[0]
    assert batch.converged.all()
    for member, y in enumerate(responses):
        pairs = zip(fit.design.terms, batch.covariances, strict=True)
        relative = {term.name: each[member] / batch.sigma[member] ** 2 for term, each in pairs}
        criterion, beta, *_ = model.solve(relative, True, y)
        assert [batch.criterion[member], fit.refit(y).REMLcrit()] == pytest.approx([criterion] * 2, abs=1e-6)
        assert_close(batch.beta[member], beta)


def test_heterogeneous_cs_finds_the_lower_of_two_optima():
    model = random_model(116, "crossed", ["intercept", "cs"], True, False, 50)
    fit = lmer(model.formula, model.data, weights="w", control=QUIET)
    assert fit.REMLcrit() < model.lowest_criterion(reml=True) + 1e-5
