"""`fit.bambi` and `fit.pymc` are the model that was sampled, and Bambi's own methods work on `fit.idata`."""

import copy

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from bayes_support import assert_same_distribution, dataset, fit_of, pymc_log_density, quietly
from scipy import stats
from support import assert_close

import lmerpy as lp
from lmerpy.bayes.backend.statement import pymc_model
from lmerpy.bayes.bambi_terms import Translation, key
from lmerpy.bayes.density.joint import JointDensity
from lmerpy.families.amounts import tweedie

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:pytensor")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    n = 120
    frame = pd.DataFrame({"x": rng.normal(3, 2, n), "v": rng.normal(size=n), "w": rng.integers(1, 4, n)})
    frame["f"] = pd.Categorical(rng.choice(list("abc"), n), list("cab"))
    frame["e"] = rng.choice(["p", "q", "r"], n)
    frame["g"] = rng.integers(7, 13, n)
    frame["h"] = rng.choice(list("zyxw"), n)
    frame["two words"] = rng.random(n) < 0.5
    frame["y"] = frame.x + frame.g + rng.normal(size=n)
    frame["k"] = rng.binomial(5, 0.4, n)
    frame["a"] = rng.vonmises(0, 3, n)
    frame.loc[3, "x"] = np.nan
    return frame


MODELS = {
    "factors": ("y ~ f * e + x * f + (f | g) + (0 + e | h)", {"weights": "w"}),
    "functions": (
        "log(y) ~ poly(x, 2) + scale(v):f + `two words` + I(v / 2) + (1 | g / h)",
        {"contrasts": {"f": "sum"}},
    ),
    "structures": ("y ~ 0 + f + (x + f || g) + cs(0 + f | h)", {"prior_covariance": lp.lkj(2, sd=lp.normal(1, 2))}),
    "repeats": ("y ~ g + f + (1 | g) + (v | g)", {"prior": {"fa": lp.cauchy(0, 1)}, "center_intercept": False}),
    "trials": ("cbind(k, 5 - k) ~ x + (x | g)", {"family": lp.binomial("cauchit")}),
    "offsets": ("k ~ x + offset(log(w)) + (1 | g)", {"family": lp.negative_binomial(), "offset": "v"}),
    "shape": ("y ~ x + (1 | h)", {"family": lp.Gamma("log"), "prior_aux": lp.student_t(3, 1, 5)}),
    "zeros": ("k ~ x + (1 | p | g)", {"family": "nbinom1", "ziformula": "~ v + (1 | p | g)", "dispformula": "~ f"}),
    "ordinal": ("k ~ x + (1 | g)", {"family": lp.cumulative("cloglog"), "dispformula": "~ f"}),
    "links": ("y ~ x + (1 | h)", {"family": tweedie(power="~ v")}),
    "t": ("y ~ x + (1 | g)", {"family": "t_family"}),
    "process": ("a ~ x + (1 | p | g)", {"family": lp.von_mises_mixture("~ f + log(w) + (v | p | g)", guess=0.1)}),
}


def short_fit(formula, data, **arguments):
    return quietly(lp.stan_glmer, formula, data, chains=2, iter=60, max_treedepth=4, refresh=0, seed=1, **arguments)


@pytest.fixture(scope="module", params=MODELS)
def fit(request, data):
    formula, arguments = MODELS[request.param]
    return short_fit(formula, data, **arguments)


def standardised_effects(fit, draw):
    terms = zip(fit.design.terms, draw.roots, draw.effects, strict=True)
    return {key(f"b[{term.name}]_offset"): np.linalg.solve(root[0], b[0]) for term, root, b in terms}


def log_determinant(joint, point):
    """Of the affine map from the sampled effects' variables to the effects over their roots."""
    q = joint.effects.size
    moved = point.repeat(q + 1, 0)
    moved[1:, -q:] += np.eye(q)
    draws = joint.draws(moved, None)
    pairs = zip(draws.roots, draws.effects, strict=True)
    offsets = np.hstack([np.linalg.solve(root, effects).reshape(q + 1, -1) for root, effects in pairs])
    return np.linalg.slogdet(offsets[1:] - offsets[0])[1]


def conditional_density(fit, draw):
    """Of a linear model's effects over their roots, given everything else."""
    design = fit.design
    pairs = list(zip(design.terms, draw.roots, draw.effects, strict=True))
    zl = np.hstack([np.kron(t.columns.T @ L[0], np.ones(t.grouping.size)) for t, L, _ in pairs])
    zl *= np.hstack([np.tile(np.eye(t.grouping.size)[t.grouping.codes], len(t.names)) for t, _, _ in pairs])
    precisions = fit.sizes / draw.auxiliary**2
    covariance = np.linalg.inv(np.eye(zl.shape[1]) + zl.T * precisions @ zl)
    mean = covariance @ zl.T @ (precisions * (fit.observed - draw.beta[0] @ design.columns))
    offsets = np.concatenate([own.ravel() for own in standardised_effects(fit, draw).values()])
    return stats.multivariate_normal(mean, covariance).logpdf(offsets)


def test_the_joint_density_is_the_sampled_one(fit):
    joint = JointDensity(fit.specification)
    draw = fit.draws[-1:]
    point = joint.points(draw)
    expected = joint.log_density(point)[0]
    assert_close(expected, fit.sample_stats["lp"][-1, -1])
    expected += conditional_density(fit, draw) if joint.marginal else -log_determinant(joint, point)

    population = joint.population.values(draw)[0]
    values = {key(scalar.name): value for scalar, value in zip(joint.population.scalars, population, strict=True)}
    values |= {f"{name}_centred": value for name, value in values.items()} | standardised_effects(fit, draw)
    assert_close(pymc_log_density(pymc_model(fit), values), expected, 1e-8)
    translation = Translation(fit.specification)
    for term in translation.common:
        values[translation.common_name(term)] = population[term.index]
    assert_close(pymc_log_density(fit.bambi.backend.model, values), expected, 1e-8)


def test_predictions_and_the_log_likelihood_are_lmerpys(fit, data):
    model = fit.bambi
    (response,) = fit.pymc.observed_RVs
    for new in (None, data.iloc[[50, 7, 9, 10]]):
        predicted = model.predict(fit.idata, data=new, kind="response", inplace=False, random_seed=1)
        means = predicted.posterior[fit.family.first].to_numpy().reshape(len(fit.draws), -1)
        expected = lp.posterior_epred(fit, new, dpar=fit.family.first if fit.specification.is_process else None)
        if fit.family.is_ordinal:  # Bambi's model has an intercept, and cuts that average 0
            expected = expected.sub(fit.to_frame("alpha").mean(axis=1), axis=0)
        assert_close(means, expected, 1e-8)
        assert predicted.posterior_predictive[response.name].shape == (2, 30, means.shape[1])
        pointwise = model.compute_log_likelihood(fit.idata, data=new, inplace=False).log_likelihood[response.name]
        assert_close(pointwise.to_numpy().reshape(means.shape), lp.log_lik(fit, new), 1e-8)


def test_ordinary_terms_keep_their_spelling():
    assert fit_of("sleep").bambi.formula.main == "Reaction ~ Days + (Days | Subject)"
    assert fit_of("logit").bambi.formula.main.endswith("~ period + (1 | herd)")
    assert "Days|Subject ~ MvNormal(mu: 0.0, sigma: decov(" in str(fit_of("sleep").bambi)


def test_interpret_new_groups_prior_draws_and_figures(data):
    import bambi

    fit = fit_of("sleep")
    model = fit.bambi
    grid = {"Days": np.array([0.0, 9.0]), "Subject": np.array(["308"])}
    table = bambi.interpret.predictions(model, fit.idata, grid)
    means = lp.posterior_epred(fit, {"Days": [0, 9], "Subject": ["308"] * 2}).mean()
    assert_close(getattr(table, "summary", table)["estimate"], means)
    stranger = pd.DataFrame({"Days": [0.0], "Subject": ["new"]})
    assert model.predict(fit.idata, data=stranger, sample_new_groups=True, inplace=False).posterior["mu"].std() > 15

    prior = model.prior_predictive(400, random_seed=1)
    assert prior.prior_predictive["Reaction"].shape == (1, 400, 180)
    assert stats.kstest(prior.prior["cor_Days.(Intercept)|Subject"][0], stats.uniform(-1, 2).cdf).pvalue > 1e-6
    model.plot_priors(200, var_names=["Days", "sigma", "Days|Subject_sigma"])
    plt.close("all")
    assert "Days|Subject" in model.graph().source

    transformed = short_fit("k ~ log(w) * f + offset(v) + (1 | g / h)", data, family="poisson")
    table = bambi.interpret.predictions(transformed.bambi, transformed.idata, "w", sample_new_groups=True)
    assert np.isfinite(getattr(table, "summary", table)["estimate"]).all()


def test_bambis_own_sampler_finds_the_same_posterior():
    fit = quietly(lp.stan_lmer, "Reaction ~ Days + (Days | Subject)", dataset("sleepstudy").head(80), seed=1)
    posterior = fit.bambi.fit(
        300, 300, chains=4, cores=1, random_seed=1, progressbar=False, target_accept=0.9
    ).posterior
    ours = fit.to_frame(["alpha", "beta", "aux", "sd", "cor"])
    same = {"Intercept": "(Intercept)", "Days|Subject_sigma": "sd_Days|Subject"}
    for name in ("Days", "sigma", "cor_Days.(Intercept)|Subject", *same):
        assert_same_distribution(posterior[name].to_numpy().ravel(), ours[same.get(name, name)])


@pytest.mark.parametrize(
    ("formula", "family", "reason"),
    [
        ("y ~ x + I(0 * v + 1) + (1 | g)", "gaussian", "constant"),
        ("a ~ x + (1 | h)", lp.von_mises_mixture(guess="~ beta(1 | g)"), r"beta\(1 \| g\)"),
    ],
)
def test_what_bambi_cannot_state_fails_only_there(data, formula, family, reason):
    fit = short_fit(formula, data, family=family)
    with pytest.raises(lp.FormulaError, match=reason):
        _ = fit.bambi
    (response,) = fit.pymc.observed_RVs
    assert_close(fit.pymc.rvs_to_values[response].eval(), fit.observed)
    assert copy.deepcopy(fit.idata).posterior["x"].shape == (2, 30)


@pytest.mark.parametrize("is_array", [False, True])
def test_new_data_bring_their_own_offset(data, is_array):
    fit = short_fit("k ~ v + (1 | g)", data, family="poisson", offset=np.log(data.w) if is_array else "log(w)")
    new = data.head(3).assign(w=[5, 6, 7])
    expected = lp.posterior_epred(fit, new, offset=np.log(new.w) if is_array else None)
    if is_array:
        with pytest.raises(lp.DataError, match="no column 'offset'"):
            fit.bambi.predict(fit.idata, data=new, inplace=False)
        new = new.assign(offset=np.log(new.w))
    predicted = fit.bambi.predict(fit.idata, data=new, inplace=False).posterior["mu"]
    assert_close(predicted.to_numpy().reshape(-1, 3), expected, 1e-8)


def test_the_scale_of_a_t_is_no_residual_sd(data):
    fit = short_fit("y ~ x + (1 | g)", data, family="t_family")
    assert lp.VarCorr(fit).sigma is None
    assert "Residual" not in str(fit)
    assert lp.sigma(fit) == fit.to_frame()["sigma"].median()
