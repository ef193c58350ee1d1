"""Quadrature over several effects, against integration on a fine grid."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import lmerpy as lp
from lmerpy.families.further import with_formulas
from lmerpy.numerics import quadrature
from lmerpy.numerics.laplace import LaplaceSolution

QUIET = lp.lmerControl(check_conv_singular="ignore")
GROUPS = 12


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    g = np.arange(GROUPS * 10) % GROUPS
    x, w = rng.normal(size=(2, len(g)))
    b = rng.normal(size=(3, GROUPS))[:, g]
    eta = 0.3 + 0.4 * x + 0.9 * b[0] + 0.5 * (b[1] + b[0] / 2) * x + 0.5 * b[2] * w
    return pd.DataFrame(
        {
            "g": g,
            "x": x,
            "w": w,
            "yes": rng.binomial(1, special.expit(1.5 * eta)),
            "count": rng.poisson(np.exp(eta)),
            "y": 0.4 * x + b[0] + np.exp(0.6 * b[1] + 0.3 * b[0]) * rng.standard_t(6, len(g)),
            "some": rng.poisson(np.exp(1 + 0.4 * b[0])) * rng.binomial(1, special.expit(0.5 + 2 * b[1])),
        }
    )


MODELS = {
    "slope": ("yes ~ x + (x | g)", lp.binomial("probit"), lambda y, eta: stats.norm.logcdf((2 * y - 1) * eta[0])),
    "two terms": (
        "yes ~ x + (x | g) + (0 + w | g)",
        lp.binomial(),
        lambda y, eta: special.log_expit((2 * y - 1) * eta[0]),
    ),
    "two predictors": (
        "y ~ x + (1 | p | g)",
        lp.t_family(sigma="~ 1 + (1 | p | g)", df=6),
        lambda y, eta: stats.t.logpdf(y, 6, eta[0], np.exp(eta[1])),
    ),
    "zero inflation": (
        "some ~ 1 + (1 | g)",
        with_formulas(lp.poisson(), "some ~ 1", "~ 1 + (1 | g)", None),
        lambda y, eta: np.logaddexp(
            np.where(y == 0, special.log_expit(eta[1]), -np.inf),
            special.log_expit(-eta[1]) + stats.poisson.logpmf(y, np.exp(eta[0])),
        ),
    ),
    "the second predictor only": (
        "y ~ x",
        lp.t_family(sigma="~ 1 + (1 | g)", df=6),
        lambda y, eta: stats.t.logpdf(y, 6, eta[0], np.exp(eta[1])),
    ),
}
every_model = pytest.mark.parametrize("name", MODELS)


def fit_of(name, data, nAGQ):
    formula, family, _ = MODELS[name]
    return lp.glmer(formula, data, family, nAGQ=nAGQ, control=QUIET)


def integrated(fit, log_density):
    """The log-likelihood by the trapezoid rule over standard normal effects, which knows nothing of the modes."""
    design = fit.design
    root = linalg.block_diag(*(root[0] for root in fit.estimates.roots))
    axis = np.linspace(-5.5, 5.5, {1: 400, 2: 110, 3: 40}[len(root)])
    u = np.array(list(itertools.product(axis, repeat=len(root))))
    log_weights = (stats.norm.logpdf(u) + np.log(axis[1] - axis[0])).sum(axis=1)
    columns = np.vstack([term.columns for term in design.terms])
    fed = np.concatenate([term.predictors for term in design.terms])
    total = 0
    for group in range(GROUPS):
        rows = design.terms[0].grouping.codes == group
        eta = [
            fit.beta[predictor.columns] @ design.columns[predictor.columns][:, rows]
            + (u @ root.T)[:, fed == place] @ columns[fed == place][:, rows]
            for place, predictor in enumerate(design.predictors)
        ]
        total += special.logsumexp(log_density(fit.y[rows], eta).sum(axis=1) + log_weights)
    return total


@every_model
def test_the_likelihood_is_the_integral(name, data):
    fit = fit_of(name, data, 13 if name == "two terms" else 31)
    exact = integrated(fit, MODELS[name][2])
    assert fit.estimates.converged[0]
    assert lp.logLik(fit) == pytest.approx(exact, abs=1e-4)
    assert abs(lp.logLik(fit_of(name, data, 1)) - exact) > 1e-2


def solution_at(fit, params):
    y = np.tile(fit.y, (len(params), 1))
    with np.errstate(all="ignore"):
        return LaplaceSolution(fit.problem, y, params, fit.problem.first_guess(y))


@every_model
@pytest.mark.parametrize("nAGQ", [2, 5])
def test_the_gradient_is_exact(name, data, nAGQ, monkeypatch):
    fit = fit_of(name, data, nAGQ)
    params = fit.estimates.params + 0.05
    params[:, : fit.basis.covariances.size] += 0.05 * fit.basis.covariances.neutral()
    gradient = solution_at(fit, params).gradient[0]
    monkeypatch.setattr(quadrature, "_ROWS_AT_ONCE", 2000)  # so that the nodes come in several parts
    steps = 1e-5 * np.eye(params.shape[1])
    differences = (solution_at(fit, params + steps).value - solution_at(fit, params - steps).value) / 2e-5
    np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(solution_at(fit, params).gradient[0], gradient, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("direction", [[1.0, 0.5, -0.3], [0.0, 0.0, 0.0]])
def test_the_gradient_is_exact_at_a_singular_covariance(data, direction):
    fit = lp.glmer("yes ~ x + (x + w | g)", data, "binomial", nAGQ=3, control=QUIET)
    covariances = fit.basis.covariances
    params = fit.estimates.params.copy()
    params[:, : covariances.size] = covariances.nearest([np.outer(direction, direction)[None]])
    inward = np.zeros_like(params)
    inward[:, : covariances.size] = covariances.nearest([np.eye(3)[None] + 0.4])
    values = solution_at(fit, params + np.array([[0], [1e-5], [2e-5]]) * inward).value
    difference = values @ [-3, 4, -1] / 2e-5
    assert np.vdot(solution_at(fit, params).gradient, inward) == pytest.approx(difference, rel=1e-4)


def test_summary_says_how_far_quadrature_would_move_the_estimates():
    fit = lp.glmer("outcome ~ treatment * visit + (1 | patientID)", lp.load_dataset("toenail"), "binomial")
    summary = lp.summary(fit)
    assert "nAGQ=25" in repr(summary)
    assert "nAGQ=25" in summary._repr_html_()
    assert summary.quadrature_shifts["sd_(Intercept)|patientID"] < -0.25
    exact = lp.update(fit, nAGQ=25)
    shifts = (exact.beta - fit.beta) / summary.coefficients["Std. Error"]
    np.testing.assert_allclose(summary.quadrature_shifts[fit.names], shifts, atol=0.1)
    assert "nAGQ=" not in repr(lp.summary(exact))


@every_model
def test_the_estimated_shifts_are_near_the_true_ones(name, data):
    fit = fit_of(name, data, 1)
    errors = np.linalg.norm(fit.beta_root, axis=1)
    shifts = (fit_of(name, data, 11).beta - fit.beta) / errors
    np.testing.assert_allclose(lp.summary(fit).quadrature_shifts[fit.names], shifts, rtol=0.35, atol=0.01)


def test_an_accurate_approximation_draws_no_note():
    herds = lp.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", lp.load_dataset("cbpp"), "binomial")
    assert lp.summary(herds).quadrature_shifts.abs().max() < 0.1
    assert "nAGQ" not in repr(lp.summary(herds))


@pytest.mark.parametrize(
    ("terms", "nAGQ", "message"),
    [
        ("(1 | g) + (1 | I(x > 0))", 3, "one grouping, and this model has 2"),
        ("(x * w | g)", 3, "up to 3 effects for each group, and this model has 4"),
        ("(x + w | g)", 26, "17,576 nodes.*nAGQ=25"),
    ],
)
def test_models_beyond_quadrature_are_refused(data, terms, nAGQ, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.glmer(f"count ~ {terms}", data, "poisson", nAGQ=nAGQ)
