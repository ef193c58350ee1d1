"""The compiled density and its gradient, against dense formulas, finite differences and PyMC. Nothing is sampled."""

import numpy as np
import pandas as pd
import pytest
from bayes_support import HERDS, assert_follows, assert_gradient, dataset, pymc_log_density, specification
from scipy import linalg, stats
from support import assert_close

import lmerpy as lp
from lmerpy.bayes.backend.sampled import compiled, sampled_model
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.bayes.density.population import Population
from lmerpy.bayes.density.skew import fitted_skews
from lmerpy.bayes.modes import find_modes
from lmerpy.formula import bars

BARS = ["(x | g)", "(x + v || g)", "(x + v | g) + (1 | h)", "ar1(0 + f | g)", "cs(0 + f | g) + (x | h)", "1"]
SPARSE_COUPLING = "(x | fifteen) + (v | thirty) + (1 | h)"
SPARSE_CORE = "(x | two) + (v | four) + (1 | thirty) + (1 | h)"


def simulated(n):
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(3, 2, n), "v": rng.normal(size=n), "w": rng.uniform(0.5, 2, n), "o": rng.normal(size=n)}
    groups = {"g": rng.integers(6, size=n), "h": rng.integers(4, size=n)}
    groups["f"] = pd.Categorical(rng.choice(list("abc"), n))
    groups |= {name: np.arange(n) // size for name, size in {"two": 2, "four": 4, "fifteen": 15, "thirty": 30}.items()}
    return pd.DataFrame(columns | groups).assign(y=lambda d: d.x + d.g + rng.normal(size=n))


@pytest.fixture(scope="module")
def data():
    return simulated(60)


def joint_of(data, bar, **arguments):
    return JointDensity(specification(f"y ~ x + I(2 * x) + offset(o) + {bar}", data, weights="w", **arguments))


def random_point(joint, rng):
    return rng.normal(0, 0.5, (1, joint.size))


def without_priors(joint, point):
    """The density of the response and of the effects' variables."""
    d = joint.population.size
    return joint.given_population(np.concatenate([joint.population.priors.constrained(point[0, :d]), point[0, d:]]))[0]


def dense_pieces(joint, draws):
    """The fixed part of the predictor, Z, and the covariance of all effects."""
    design = joint.specification.design
    blocks = [np.kron(np.eye(t.grouping.size), s[0]) for t, s in zip(design.terms, draws.covariances, strict=True)]
    covariance = linalg.block_diag(*blocks) if blocks else np.zeros((0, 0))
    return draws.beta[0] @ design.columns + design.offset, design.sparse_z().toarray(), covariance


@pytest.mark.parametrize("bar", [*BARS, SPARSE_COUPLING, SPARSE_CORE])
def test_the_marginal_likelihood_is_the_multivariate_normal_with_weights_as_precisions(bar):
    data = simulated(60 if bar in BARS else 900)
    joint = joint_of(data, bar, prior={"x": lp.cauchy(0, 1)})
    pattern = joint.marginal.basis.pattern
    assert (pattern.links is not None, pattern.plan is not None) == (bar not in BARS, bar == SPARSE_CORE)
    rng = np.random.default_rng(1)
    point = random_point(joint, rng)
    draws = joint.draws(point, rng)
    mean, z, covariance = dense_pieces(joint, draws)
    expected = stats.multivariate_normal(mean, z @ covariance @ z.T + np.diag(draws.auxiliary**2 / data.w))
    assert_close(without_priors(joint, point), expected.logpdf(data.y))
    assert_gradient(joint.posterior(), point[0], rng)
    assert_close(joint.points(draws), point)


@pytest.mark.parametrize("bar", BARS[:-1])
def test_effects_are_drawn_from_their_exact_conditional_distribution(data, bar):
    joint = joint_of(data, bar)
    rng = np.random.default_rng(2)
    count = 20_000
    draws = joint.draws(random_point(joint, rng).repeat(count, 0), rng)
    mean, z, prior = dense_pieces(joint, draws)
    gain = prior @ z.T @ np.linalg.inv(z @ prior @ z.T + np.diag(draws.auxiliary[0] ** 2 / data.w))
    effects = np.hstack([term.mT.reshape(count, -1) for term in draws.effects]) - gain @ (data.y - mean)
    white = np.linalg.solve(np.linalg.cholesky(prior - gain @ z @ prior), effects.T)
    assert np.abs(white.mean(axis=1)).max() < 5 / np.sqrt(count)
    assert np.abs(np.cov(white) - np.eye(len(white))).max() < 5 * np.sqrt(2 / count)


@pytest.mark.parametrize("bar", [BARS[2], BARS[4]])
@pytest.mark.parametrize("form", ["adaptive", "centered", "noncentered"])
def test_the_effects_density_includes_the_jacobian(data, form, bar):
    joint = joint_of(data, bar, parameterization=form)
    rng = np.random.default_rng(3)
    point = random_point(joint, rng)
    q = joint.effects.size
    moved = point.repeat(q + 1, 0)
    moved[1:, -q:] += np.eye(q)  # the map is affine
    draws = joint.draws(moved, rng)
    effects = np.hstack([term.mT.reshape(q + 1, -1) for term in draws.effects])
    mean, z, covariance = dense_pieces(joint, draws)
    expected = stats.multivariate_normal(cov=covariance).logpdf(effects[0])
    expected += np.linalg.slogdet(effects[1:] - effects[0])[1]
    expected += stats.norm(mean + z @ effects[0], draws.auxiliary[0] / np.sqrt(data.w)).logpdf(data.y).sum()
    assert_close(without_priors(joint, point), expected)
    assert_gradient(joint.posterior(), point[0], rng)
    assert_close(joint.points(draws), moved)


@pytest.mark.parametrize(
    ("family", "distribution"),
    [
        (lp.poisson(), lambda mean, _: stats.poisson(mean)),
        (lp.negative_binomial(), lambda mean, shape: stats.nbinom(shape, shape / (shape + mean))),
        (lp.Gamma("log"), lambda mean, shape: stats.gamma(shape, scale=mean / shape)),
        (lp.inverse_gaussian("log"), lambda mean, shape: stats.invgauss(mean / shape, scale=shape)),
    ],
)
def test_a_family_has_its_likelihood_in_rstanarms_parameters(data, family, distribution):
    """Rows repeat their predictors, and some their response too."""
    data = data.assign(y=1 + data.h)
    joint = JointDensity(specification("y ~ f + (1 | g)", data, family, parameterization="noncentered"))
    rng = np.random.default_rng(6)
    point = random_point(joint, rng)
    draws = joint.draws(point, rng)
    mean = np.exp(draws.beta[0] @ joint.specification.design.columns + draws.effects[0][0, 0, data.g])
    rows = distribution(mean, draws.auxiliary)
    expected = (rows.logpmf if family.discrete else rows.logpdf)(data.y).sum()
    assert_close(without_priors(joint, point), expected + stats.norm.logpdf(point[0, -6:]).sum())
    assert_gradient(joint.posterior(), point[0], rng)


EVERY_PRIOR = {
    "prior_intercept": lp.student_t(4, 1, 2),
    "prior": {"x": lp.uniform(-1, 3), "v": lp.exponential(2), "o": lp.cauchy(1, 2), "w": None, "fb": lp.gamma(2, 3)},
    "prior_aux": lp.normal(1, 2),
    "prior_covariance": {
        "g": lp.lkj(2, sd={"(Intercept)": lp.normal(0, 2), "x": lp.cauchy(0, 3), "v": lp.student_t(3, 1, 2)}),
        "h": lp.lkj(sd={"(Intercept)": lp.student_t(5, 0, 2), "x": lp.flat(), "v": lp.cauchy(-1, 2)}),
    },
}


def test_priors_are_normalised(data):
    joint = JointDensity(specification("y ~ x + v + o + w + f + (x + v | g) + (x + v | h)", data, **EVERY_PRIOR))
    rng = np.random.default_rng(7)
    draws = joint.draws(random_point(joint, rng), rng)
    values = dict(zip(joint.population.log_prior(draws), joint.population.values(draws)[0], strict=True))
    whole = {"x": stats.uniform(-1, 4), "v": stats.expon(0, 1 / 2), "o": stats.cauchy(1, 2)}
    whole |= {"(Intercept)": stats.t(4, 1, 2), "fb": stats.gamma(2, 0, 1 / 3), "fraction_v.x|g": stats.beta(2, 2)}
    cut = {"sigma": stats.norm(1, 2), "sd_x|g": stats.cauchy(0, 3), "sd_v|g": stats.t(3, 1, 2)}
    for name, distribution in (whole | cut).items():
        expected = distribution.logpdf(values[name]) - (distribution.logsf(0) if name in cut else 0)
        assert_close(joint.population.log_prior(draws)[name], [expected])
    assert joint.improper == ["w", "sd_x|h"]


@pytest.mark.parametrize("case", ["every prior", "binomial"])
def test_the_sampler_sees_the_pymc_models_own_density(data, case):
    if case == "binomial":
        joint = JointDensity(specification(HERDS, dataset("cbpp"), "binomial"))
    else:
        joint = JointDensity(specification("y ~ x + v + o + w + f + (x + v | g) + (x + v | h)", data, **EVERY_PRIOR))
    rng = np.random.default_rng(5)
    point = random_point(joint, rng)[0]
    model = sampled_model(joint)
    node = model["likelihood"].owner
    d = joint.population.size
    values = np.concatenate([joint.population.priors.constrained(point[:d]), point[d:]])
    by_name = {variable.name: values[places] for variable, places in zip(node.inputs, node.op.places, strict=True)}
    density = compiled(model, np.zeros(d), np.eye(d))
    assert_close(density(point)[0], pymc_log_density(model, by_name))
    assert_close(density(point)[0], joint.log_density(point[None])[0])
    assert_gradient(density, point, rng)


def prior_covariances(data, bar, prior, count=4000):
    """Covariance matrices from independent draws of the scalars behind them, at sigma = 1."""
    population = Population(specification(f"y ~ {bar}", data, prior_covariance=prior))
    roots = population.roots
    rng = np.random.default_rng(7)
    scales = [rng.gamma(own.parameters["shape"], 1 / own.parameters["rate"], count) for own in roots.scale_priors]
    fractions = [rng.beta(*shapes, count) for shapes in roots.fraction_priors]
    (root,) = roots.of_terms(population.entries(np.column_stack([np.ones((count, 2)), *scales, *fractions])))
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


def test_a_structure_that_has_no_prior_is_refused(data, monkeypatch):
    monkeypatch.setitem(bars.STRUCTURES, "gau", "times")
    with pytest.raises(lp.FormulaError, match=r"no prior for gau\(0 \+ f \| g\)"):
        lp.stan_lmer("y ~ gau(0 + f | g)", data.astype({"f": pd.CategoricalDtype(ordered=True)}))


def test_skews_change_the_coordinates_and_not_the_posterior():
    joint = JointDensity(specification("Yield ~ (1 | Batch)", lp.load_dataset("Dyestuff2")))
    mode = find_modes(joint).modes[0]
    of_z = joint.posterior(mode.centre, mode.axes)
    skews = fitted_skews(of_z, np.ones(joint.size, dtype=bool), joint.size)
    assert skews.sinh[joint.population.places.scales] > 0.3  # an SD near zero has a long tail on the left
    rng = np.random.default_rng(0)
    v = rng.normal(size=joint.size)
    z, log_jacobian = skews.forward(v)
    slopes = (skews.forward(v + 1e-6)[0] - skews.forward(v - 1e-6)[0]) / 2e-6
    assert_close(skews.backward(z), v)
    assert_close(log_jacobian, np.log(slopes).sum(), 1e-6)
    assert_close(skews.density(of_z)(v)[0], of_z(z)[0] + log_jacobian)
    assert_gradient(skews.density(of_z), v, rng)
