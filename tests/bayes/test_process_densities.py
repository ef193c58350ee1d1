"""Process models without sampling: densities against SciPy, gradients, designs, priors, helpers and refusals."""

import numpy as np
import pandas as pd
import pytest
from bayes_support import assert_follows, assert_gradient, specification
from scipy import special, stats
from support import assert_close, lognormal
from test_bayes_densities import random_point, without_priors

import lmerpy as lp
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.bayes.density.native import Native
from lmerpy.bayes.process.cells import Cells
from lmerpy.bayes.process.rates import draw_logits

SIGMOIDS = {"probit": stats.norm.cdf, "logit": stats.logistic.cdf, "cloglog": stats.gumbel_l.cdf}


@pytest.fixture(scope="module")
def data():
    rng, n = np.random.default_rng(0), 90
    columns = {"x": rng.integers(3, size=n), "g": rng.integers(4, size=n), "h": rng.integers(3, size=n)}
    responses = {"k": rng.integers(6, size=n), "a": rng.vonmises(0, 3, n).round(1), "t": rng.lognormal(size=n)}
    return pd.DataFrame(columns | responses | {"w": rng.integers(1, 3, n), "f": rng.choice(["u", "v"], n)})


def assert_likelihood(stated, ranges, expected):
    """The family's rows, at random parameters for each cell. Returns the cells and their parameters."""
    cells, rng = Cells(stated), np.random.default_rng(1)
    values = {name: draw(rng.random(cells.count)) for name, draw in ranges.items()}
    by_row = {name: each[cells.of_row] for name, each in values.items()}
    assert_close(stated.density.at_values(stated.response.y, by_row), expected(**by_row))
    return cells, values


@pytest.mark.parametrize("link", SIGMOIDS)
@pytest.mark.parametrize("guess", [None, 0.25])
def test_the_psychometric_likelihood(data, link, guess):
    def expected(eta, lapse):
        seen = (1 - lapse) * SIGMOIDS[link](eta)
        return data.w * stats.binom.logpmf(data.k, 5, seen + lapse / 2 if guess is None else 0.25 + 0.75 * seen)

    stated = specification("cbind(k, 5 - k) ~ x + (1 | g)", data, lp.psychometric(guess=guess, link=link), "w")
    assert_likelihood(stated, {"eta": lambda u: 6 * u - 3, "lapse": lambda u: u / 2}, expected)


@pytest.mark.parametrize("most", [0, 0.5])
def test_the_mixtures_likelihood_from_vague_to_very_precise(data, most):
    def expected(mu, kappa, guess):
        parts = [stats.vonmises.logpdf(data.a, kappa, mu), np.full(len(mu), -np.log(2 * np.pi))]
        return data.w * special.logsumexp(parts, axis=0, b=[1 - guess, guess])

    stated = specification("a ~ x + (1 | g) + (1 | h)", data, "von_mises_mixture", "w")
    ranges = {"mu": lambda u: u - 0.5, "kappa": lambda u: 10 ** (6 * u - 2), "guess": lambda u: most * u}
    cells, values = assert_likelihood(stated, ranges, expected)
    cell, y, _, repeats = cells.distinct_rows()
    kernel = Native(*stated.family.cell_kernel(cell, y, repeats))
    point = np.concatenate(list(values.values()))
    total, gradient = kernel(point)
    assert_close(total, expected(**{name: own[cells.of_row] for name, own in values.items()}).sum(), 1e-12)
    for parameter in np.eye(3).repeat(cells.count, axis=1):
        step = 1e-6 * parameter * point * np.random.default_rng(2).normal(size=len(point))
        assert gradient @ step == pytest.approx((kernel(point + step)[0] - kernel(point - step)[0]) / 2, rel=1e-5)


def test_the_whole_posterior_density_is_the_one_written_out(data):
    """Labelled bars, a second grouping, an offset, centred intercepts and rates, all at once."""
    family = lp.von_mises_mixture(kappa="~ x + (1 | p | g) + (1 | h)", guess="~ beta(1 | h)")
    stated = specification("a ~ x + offset(w / 9) + (x | p | g)", data, family, parameterization="centered")
    model, rng = JointDensity(stated), np.random.default_rng(2)
    point = random_point(model, rng)
    draws = model.draws(point, rng)
    beta, (joint, own, logits), (a, b) = draws.beta[0], (each[0] for each in draws.effects), draws.shapes[0]
    x, g, h = data.x.to_numpy(), data.g.to_numpy(), data.h.to_numpy()
    mu = beta[0] + joint[0, g] + (beta[1] + joint[1, g]) * x + data.w / 9
    kappa, rates = np.exp(beta[2] + beta[3] * x + joint[2, g] + own[0, h]), special.expit(beta[4] + logits[0])
    expected = np.log((1 - rates[h]) * stats.vonmises.pdf(data.a, kappa, mu) + rates[h] / (2 * np.pi)).sum()
    expected += stats.multivariate_normal(cov=draws.covariances[0][0]).logpdf(joint.T).sum()
    expected += stats.norm(0, draws.roots[1].item()).logpdf(own).sum() + stats.beta(a, b).logpdf(rates).sum()
    moved = model.draws(point + (np.arange(model.size) >= model.size - len(rates)), rng).effects[2]
    expected += np.log(rates * (1 - rates) * (moved - logits)).sum()  # the Jacobian
    assert_close(without_priors(model, point), expected)
    assert_gradient(model.posterior(), point[0], rng)
    assert_close(model.points(draws), point)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("cbind(k, 5 - k) ~ x + (x | g)", lp.psychometric("~ beta(1 | h)")),
        ("a ~ x + (1 | g)", lp.von_mises_mixture(kappa=2, guess="~ x + (1 | h)")),
        ("t ~ f + (1 | p | g)", lognormal(sigma="~ x + (1 | p | g)")),
    ],
)
def test_gradients_in_the_adaptive_form(data, formula, family):
    model, rng = JointDensity(specification(formula, data, family)), np.random.default_rng(3)
    point = random_point(model, rng)
    assert_gradient(model.posterior(), point[0], rng)
    assert_close(model.points(model.draws(point, rng)), point)


def test_logits_of_beta_variates():
    logits = draw_logits(np.full(4000, 0.3), np.full(4000, 4.0), np.random.default_rng(3))
    assert_follows(special.expit(logits), stats.beta(0.3, 4))


def test_the_formulas_share_their_rows_and_labels_join_terms(data):
    family = lp.von_mises_mixture(kappa="kappa ~ f + (1 | p | g)", guess="~ 0 + f + (1 | g)")
    design = specification("a ~ x + (x | p | g)", data.assign(f=data.f.mask(data.index < 7)), family).design
    assert design.n == 83
    assert design.fixed.names == ("(Intercept)", "x", "kappa_(Intercept)", "kappa_fv", "guess_fu", "guess_fv")
    assert [term.names for term in design.terms] == [("(Intercept)", "x", "kappa_(Intercept)"), ("guess_(Intercept)",)]


def test_priors_by_parameter_and_by_name(data):
    given = {"prior": {"kappa": lp.cauchy(0, 7), "kappa_x": lp.normal(1, 2)}, "prior_aux": {"guess_b": lp.gamma(2)}}
    family = lp.von_mises_mixture(kappa="~ x + f", guess="~ beta(1 | g)")
    priors = specification("a ~ x", data, family, prior_intercept={"kappa": lp.normal(3, 4)}, **given).priors
    used = {choice.name: choice.used for choice in priors.choices}
    assert used["x"].parameters["scale"] == pytest.approx(2.5 * 0.5 / data.x.std())
    wanted = [lp.normal(3, 4), lp.normal(1, 2), lp.cauchy(0, 7), lp.gamma(4, 1), lp.gamma(2)]
    assert [used[name] for name in ("kappa_(Intercept)", "kappa_x", "kappa_fv", "guess_a", "guess_b")] == wanted


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_default_priors_of_ones_own_family_follow_the_data(data, unit):
    intercept = specification("t ~ 1", data.assign(t=data.t * unit), lognormal).priors.coefficients[0].used
    logs = np.log(data.t * unit)
    assert_close(list(intercept.parameters.values()), [logs.mean(), 2.5 * logs.std(ddof=0)], 1e-5)


@pytest.mark.parametrize(
    ("formula", "family", "arguments", "message"),
    [
        ("I(a * 180 / 3.14) ~ (1 | g)", lp.von_mises_mixture, {}, "np.radians"),
        ("k ~ (1 | g)", lp.psychometric, {}, "0 or 1"),
        ("I(t - 1) ~ (1 | g)", lognormal, {}, "greater than 0"),
        ("a ~ (1 | p | g)", lambda: "gaussian", {}, "process model"),
        ("a ~ (1 | h | g)", lp.von_mises_mixture, {}, "this is a column"),
        ("a ~ (1 | p | g)", lambda: lp.von_mises_mixture("~ (1 | p | h)"), {}, "its own label"),
        ("a ~ (1 | g)", lambda: lp.von_mises_mixture("~ beta(1 | g)"), {}, "gives rates"),
        ("a ~ (1 | g)", lambda: lp.von_mises_mixture("~ xx"), {}, "xx"),
        ("a ~ (1 | g)", lambda: lp.von_mises_mixture("~ 0"), {}, "no terms"),
        ("a ~ (1 | g)", lambda: lp.von_mises_mixture("guess ~ x"), {}, "starts with '~'"),
        ("a ~ (1 | g)", lambda: lp.von_mises_mixture(guess=1), {}, "outside the range"),
        ("f ~ (1 | g)", lambda: lp.psychometric("g"), {}, r"beta\(1 \| id\)"),
        ("f ~ (1 | g)", lambda: lp.psychometric("~ x + beta(1 | g)"), {}, "stands alone"),
        ("f ~ (1 | g)", lambda: lp.psychometric(guess=2), {}, "1 / alternatives"),
        ("f ~ (1 | g)", lp.psychometric, {"prior": {"lapse": lp.normal()}}, "matches no parameter"),
        ("f ~ (1 | g)", lp.psychometric, {"prior_aux": lp.gamma(1)}, "matches no parameter"),
        ("f ~ (1 | g)", lp.psychometric, {"parameterization": "marginal"}, "only in a linear model"),
        ("f ~ (1 | g)", lp.ProcessFamily, {}, "must define"),
    ],
)
def test_refusals(data, formula, family, arguments, message):
    with pytest.raises(lp.LmerpyError, match=message):
        lp.stan_glmer(formula, data, family(), **arguments)


def test_a_density_may_compare_the_response(data):
    class boosted(lognormal):
        def log_density(self, y, mu, sigma, xp):
            return super().log_density(y, mu, sigma + (1 - (y != 1)), xp)

    class written_for_both(lognormal):
        def log_density(self, y, mu, sigma, xp=np):
            return super().log_density(y, mu, xp.where(xp.equal(y, 1), sigma + 1, sigma), xp)

    data = data.assign(t=data.k + 1.0)
    for family in (boosted, written_for_both):
        assert_likelihood(
            specification("t ~ x", data, family),
            {"mu": lambda u: u, "sigma": lambda u: u + 0.5},
            lambda mu, sigma: stats.lognorm.logpdf(data.t, sigma + (data.t == 1), scale=np.exp(mu)),
        )


def test_angle_differences():
    a, b = pd.Series([0.1, 6.2, np.nan], [7, 7, 9]), pd.Series([6.2, 0.1, 1], [7, 7, 9])
    pd.testing.assert_series_equal(lp.angle_difference(a, b), pd.Series(np.angle(np.exp(1j * (a - b))), a.index))
    assert_close(lp.angle_difference([350, 10, 90], 5, degrees=True), [-15, 5, 85])
    with pytest.raises(lp.ArgumentError, match="looks like degrees"):
        lp.angle_difference([-1.77, 0.3], [220, 10])


def test_concentration_and_circular_sd():
    for kappa in (0.3, 8, 300):
        assert lp.kappa_to_sd(kappa) == pytest.approx(np.sqrt(-2 * np.log(stats.vonmises(kappa).expect(np.cos))))
    assert lp.kappa_to_sd(1e4 + 1e-9) == pytest.approx(lp.kappa_to_sd(1e4), rel=1e-10)  # where the method changes
    kappas = np.array([0, *np.geomspace(1e-6, 1e18, 25), np.inf, np.nan])
    np.testing.assert_allclose(lp.sd_to_kappa(lp.kappa_to_sd(kappas, True), True), kappas, rtol=1e-8)
    with pytest.raises(lp.ArgumentError, match="looks like degrees"):
        lp.sd_to_kappa(20)
