"""The Bambi model's density and gradient, against dense formulas and finite differences. Nothing is sampled."""

import numpy as np
import pandas as pd
import pytensor
import pytest
from bayes_support import HERDS, assert_follows, dataset, specification
from pytensor.compile.mode import Mode
from scipy import linalg, special, stats
from support import ROUNDING, assert_close

import lmerpy as lp
from lmerpy.bayes.backend.compiled import Density
from lmerpy.bayes.backend.model import Model
from lmerpy.bayes.backend.sampler import _transformed
from lmerpy.bayes.backend.special import log_gamma, log_normal_cdf
from lmerpy.bayes.roots import Roots

INTERPRETED = Mode("py", None)
BARS = ["(x | g)", "(x + v || g)", "(x + v | g) + (1 | h)", "ar1(0 + f | g)", "cs(0 + f | g) + (x | h)", "1"]


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 60
    columns = {"x": rng.normal(3, 2, n), "v": rng.normal(size=n), "w": rng.uniform(0.5, 2, n), "o": rng.normal(size=n)}
    groups = {"g": rng.integers(6, size=n), "h": rng.integers(4, size=n)}
    groups["f"] = pd.Categorical(rng.choice(list("abc"), n))
    return pd.DataFrame(columns | groups).assign(y=lambda d: d.x + d.g + rng.normal(size=n))


def point_and_draw(model, rng):
    """A random unconstrained point by PyMC's names, and what it is in the user's terms."""
    pymc, variables = model.bambi.backend.model, [*model.population, *model.effects]
    point = [rng.normal(0, 0.5, (1, len(each.start))) for each in variables]
    values = dict(zip([each.name for each in variables], _transformed(pymc, variables, point, "backward"), strict=True))
    inputs = [pymc.rvs_to_values[pymc[each.name]] for each in variables]
    return inputs, [x[0] if each.ndim else x[0, 0] for each, x in zip(inputs, point, strict=True)], values


def dense_pieces(model, draws):
    """The fixed part of the predictor, Z, and the covariance of all effects."""
    design = model.specification.design
    blocks = [np.kron(np.eye(t.grouping.size), s[0]) for t, s in zip(design.terms, draws.covariances, strict=True)]
    covariance = linalg.block_diag(*blocks) if blocks else np.zeros((0, 0))
    return draws.beta[0] @ design.columns + design.offset, design.sparse_z().toarray(), covariance


def model_of(data, bar, **arguments):
    return Model(specification(f"y ~ x + I(2 * x) + offset(o) + {bar}", data, weights="w", **arguments))


@pytest.mark.parametrize("bar", BARS)
def test_the_marginal_likelihood_is_the_multivariate_normal_with_weights_as_precisions(data, bar):
    model, rng = model_of(data, bar, prior={"x": lp.cauchy(0, 1)}), np.random.default_rng(1)
    inputs, point, values = point_and_draw(model, rng)
    draws = model.draws(values, rng)
    mean, z, covariance = dense_pieces(model, draws)
    expected = stats.multivariate_normal(mean, z @ covariance @ z.T + np.diag(draws.auxiliary**2 / data.w)).logpdf(
        data.y
    )
    likelihood = model.bambi.backend.model.potentiallogp
    assert_close(pytensor.function(inputs, likelihood, mode=INTERPRETED, on_unused_input="ignore")(*point), expected)


@pytest.mark.parametrize("bar", BARS[:-1])
def test_effects_are_drawn_from_their_exact_conditional_distribution(data, bar):
    model, rng, count = model_of(data, bar), np.random.default_rng(2), 20_000
    draws = model.draws({name: x.repeat(count, 0) for name, x in point_and_draw(model, rng)[2].items()}, rng)
    mean, z, prior = dense_pieces(model, draws)
    gain = prior @ z.T @ np.linalg.inv(z @ prior @ z.T + np.diag(draws.auxiliary[0] ** 2 / data.w))
    effects = np.hstack([each.mT.reshape(count, -1) for each in draws.effects]) - gain @ (data.y - mean)
    white = np.linalg.solve(np.linalg.cholesky(prior - gain @ z @ prior), effects.T)
    assert np.abs(white.mean(axis=1)).max() < 4.5 / np.sqrt(count)
    assert np.abs(np.cov(white) - np.eye(len(white))).max() < 4.5 * np.sqrt(2 / count)


@pytest.mark.parametrize("form", ["adaptive", "centered", "noncentered"])
def test_the_effects_density_includes_the_jacobian(data, form):
    model, rng = model_of(data, BARS[2], parameterization=form), np.random.default_rng(3)
    inputs, point, values = point_and_draw(model, rng)
    name, q = model.effects[0].name, len(point[-1])
    moved = {key: x.repeat(q + 1, 0) for key, x in values.items()}
    moved[name][1:] += np.eye(q)  # the map is affine
    draws = model.draws(moved, rng)
    effects = np.hstack([each.mT.reshape(q + 1, -1) for each in draws.effects])
    mean, z, covariance = dense_pieces(model, draws)
    expected = (
        stats.multivariate_normal(cov=covariance).logpdf(effects[0]) + np.linalg.slogdet(effects[1:] - effects[0])[1]
    )
    expected += stats.norm(mean + z @ effects[0], draws.auxiliary[0] / np.sqrt(data.w)).logpdf(data.y).sum()
    pymc = model.bambi.backend.model
    assert_close(pytensor.function(inputs, pymc.datalogp, mode=INTERPRETED)(*point), expected)


@pytest.mark.parametrize(
    ("bar", "form"), [*((bar, "marginal") for bar in BARS), (BARS[2], "adaptive"), (BARS[4], "centered")]
)
def test_gradients(data, bar, form):
    model, rng = model_of(data, bar, parameterization=form), np.random.default_rng(4)
    inputs, point, _ = point_and_draw(model, rng)
    logp = model.bambi.backend.model.logp()
    function = pytensor.function(inputs, [logp, *pytensor.grad(logp, inputs)], mode=INTERPRETED)
    for place, gradient in enumerate(function(*point)[1:]):
        step = 1e-5 * rng.normal(size=np.shape(point[place]))
        up, down = (function(*point[:place], point[place] + each, *point[place + 1 :])[0] for each in (step, -step))
        assert np.sum(gradient * step) == pytest.approx((up - down) / 2, rel=1e-5, abs=1e-10)


@pytest.mark.parametrize(
    ("formula", "name", "family"),
    [("Reaction ~ Days + (Days | Subject)", "sleepstudy", "gaussian"), (HERDS, "cbpp", "binomial")],
)
def test_the_sampler_sees_the_bambi_models_own_density(formula, name, family):
    model = Model(specification(formula, dataset(name), family))
    inputs, point, _ = point_and_draw(model, np.random.default_rng(5))
    pymc, variables = model.bambi.backend.model, [*model.population, *model.effects]
    assert set(inputs) == set(pymc.value_vars)
    density = Density(pymc, [pymc[each.name] for each in variables], [np.size(x) for x in point], dense=0)
    logp = pymc.logp()
    value, *gradients = pytensor.function(inputs, [logp, *pytensor.grad(logp, inputs)], mode=INTERPRETED)(*point)
    compiled = density(np.hstack(point))
    assert_close(compiled[0], value)
    assert_close(compiled[1], np.hstack(gradients), floor=ROUNDING)


@pytest.mark.parametrize(
    ("function", "x", "value", "slope"),
    [
        (log_gamma, np.geomspace(1e-4, 1e6, 50), special.gammaln, special.digamma),
        (
            log_normal_cdf,
            np.linspace(-90, 9, 100),
            special.log_ndtr,
            lambda x: (2 / np.pi) ** 0.5 / special.erfcx(-x / 2**0.5),
        ),
    ],
)
def test_special_functions(function, x, value, slope):
    at = pytensor.shared(x)
    found = pytensor.function([], [function(at), pytensor.grad(function(at).sum(), at)], mode=INTERPRETED)()
    np.testing.assert_allclose(found, [value(x), slope(x)], rtol=1e-9, atol=1e-15)


def prior_covariances(data, bar, prior, count=4000):
    """Covariance matrices from independent draws of the scalars behind them, at sigma = 1."""
    stated, rng = specification(f"y ~ {bar}", data, prior_covariance=prior), np.random.default_rng(7)
    roots = Roots(stated.design, stated.priors.terms)
    scales = [rng.gamma(each.parameters["shape"], 1 / each.parameters["rate"], count) for each in roots.scale_priors]
    fractions = [rng.beta(*shapes, count) for shapes in roots.fraction_priors]
    root = roots.by_factor(roots(np.transpose(scales), np.transpose(fractions), np.ones((count, 1))))[0]
    return root @ root.mT


def test_decov_is_a_gamma_scale_dirichlet_shares_and_lkj_correlations(data):
    covariances = prior_covariances(data, "(x * v | g)", lp.decov(2, 3, 1.5, 0.7))
    variances = np.einsum("sii->si", covariances)
    assert_follows(np.sqrt(variances.mean(axis=1)), stats.gamma(1.5, scale=0.7))
    for i in range(4):
        assert_follows(variances[:, i] / variances.sum(axis=1), stats.beta(3, 9))
        for j in range(i):  # under LKJ(eta), each correlation of k is Beta(eta - 1 + k / 2) on (-1, 1)
            assert_follows(covariances[:, i, j] / np.sqrt(variances[:, i] * variances[:, j]), stats.beta(3, 3, -1, 2))


@pytest.mark.parametrize(("structure", "lowest", "power"), [("ar1", -1, 2), ("cs", -0.5, 1)])
def test_structured_terms_keep_their_structure(data, structure, lowest, power):
    covariances = prior_covariances(data, f"{structure}(0 + f | g, hom = TRUE)", lp.lkj(sd=lp.gamma(2, 3)))
    assert_follows(np.sqrt(covariances[:, 0, 0]), stats.gamma(2, scale=1 / 3))
    correlations = covariances / covariances[:, :1, :1]
    rho = correlations[:, 0, 1]
    assert_follows(rho, stats.uniform(lowest, 1 - lowest))
    assert_close(correlations[:, 2], np.column_stack([rho**power, rho, np.ones_like(rho)]))
