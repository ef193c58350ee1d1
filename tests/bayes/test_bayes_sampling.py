"""Sampling: closed forms, one posterior from every parameterisation, hard models, warnings, reproducibility."""

import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from bayes_support import CASES, HERDS, assert_follows, assert_same_distribution, dataset, fit_of, quietly
from scipy import stats
from support import SLOPES, assert_close

import lmerpy as lp
from lmerpy.bayes.backend import compiled


@pytest.mark.parametrize("form", ["adaptive", "centered", "noncentered"])
def test_the_full_model_has_the_marginal_ones_posterior(sleep, form):
    full = quietly(lp.stan_lmer, SLOPES, sleep, parameterization=form, iter=3000, warmup=1000, seed=2).to_frame()
    marginal = fit_of("sleep").to_frame()
    for name in [*fit_of("sleep").population, "b[(Intercept) Subject:309]", "b[Days Subject:372]"]:
        assert_same_distribution(full[name], marginal[name])


def test_weighted_regression_with_flat_priors_has_its_closed_form(sleep):
    data = sleep.head(12).assign(w=np.linspace(0.2, 5, 12))
    fit = lp.stan_glm("Reaction ~ Days", data, weights="w", prior=None, prior_intercept=None, prior_aux=None, seed=1)
    x = np.column_stack([np.ones(12), data.Days])
    inverse = np.linalg.inv(x.T * data.w.to_numpy() @ x)
    beta = inverse @ x.T @ (data.w * data.Reaction)
    squares, df = data.w @ (data.Reaction - x @ beta) ** 2, 12 - 2 - 1  # flat in sigma, not in its log
    draws = fit.to_frame()
    assert_follows(squares / draws["sigma"] ** 2, stats.chi2(df))
    for place, name in enumerate(["(Intercept)", "Days"]):
        assert_follows(draws[name], stats.t(df, beta[place], np.sqrt(inverse[place, place] * squares / df)))

    mean, sd = lp.posterior_epred(fit), draws[["sigma"]].to_numpy() / np.sqrt(data.w.to_numpy())
    assert_close(lp.log_lik(fit), stats.norm(mean, sd).logpdf(data.Reaction))
    for row in (0, 11):
        assert_follows(((lp.posterior_predict(fit, seed=1) - mean) / sd)[row], stats.norm())


def test_prior_pd_draws_from_each_kind_of_prior(sleep):
    fit = lp.stan_lmer(
        "Reaction ~ Days + I(Days^2) + I(Days^3) + (Days | Subject)",
        sleep,
        prior_PD=True,
        prior_intercept=lp.normal(300, 50),
        prior={"Days": lp.uniform(-1, 3), "I(Days^2)": lp.student_t(7, 1, 2), "I(Days^3)": lp.exponential(4)},
        prior_aux=lp.normal(10, 20),
        prior_covariance=lp.lkj(3, sd={"(Intercept)": lp.uniform(0, 40), "Days|Subject": lp.gamma(3, 2)}),
        seed=1,
    )
    draws = fit.to_frame(["alpha", "beta", "aux", "sd", "cor", "varying"])
    assert_follows(draws[lp.fixef(fit).index] @ lp.model_matrix(fit).mean(), stats.norm(300, 50))
    assert_follows(draws["b[Days Subject:308]"] / draws["sd_Days|Subject"], stats.norm())
    expected = {
        "Days": stats.uniform(-1, 4),
        "I(Days^2)": stats.t(7, 1, 2),
        "I(Days^3)": stats.expon(scale=1 / 4),
        "sigma": stats.truncnorm(-0.5, np.inf, 10, 20),
        "sd_(Intercept)|Subject": stats.uniform(0, 40),
        "sd_Days|Subject": stats.gamma(3, scale=1 / 2),
        "cor_Days.(Intercept)|Subject": stats.beta(3, 3, -1, 2),
    }
    for name, distribution in expected.items():
        assert_follows(draws[name], distribution)
    with pytest.raises(lp.ArgumentError, match="without prior_PD"):
        lp.loo(fit)


def test_separated_and_all_zero_responses_sample_well():
    """More divergences than chance gives, or chains that disagree, would be an error: see pyproject.toml."""
    data = pd.DataFrame({"x": np.linspace(-1, 1, 60), "g": np.arange(60) % 6})
    separated = lp.stan_glmer("y ~ x + (1 | g)", data.assign(y=data.x > 0), "binomial", seed=1)
    assert 0 < lp.posterior_interval(separated).loc["x", "5%"] < lp.fixef(separated)["x"] < 3 * 2.5 / data.x.std()
    zeros = lp.stan_glmer("y ~ x + (1 | g)", data.assign(y=0), "binomial", seed=1)
    assert lp.posterior_epred(zeros).mean().max() < 0.1


def test_units_origins_and_aliased_columns_do_not_disturb_the_sampler(sleep):
    data = sleep.assign(time=1.7e9 + 86400 * sleep.Days, y=sleep.Reaction * 1e-9)
    fit = lp.stan_lmer("y ~ time + Days + (Days | Subject)", data, seed=1)
    draws = fit.to_frame()
    assert lp.summary(fit, pars="beta").to_frame()["n_eff"].min() > 1000
    # The two priors add up to one that is sqrt(2) times as wide, which these data do not notice.
    assert_same_distribution((draws["Days"] + 86400 * draws["time"]) * 1e9, fit_of("sleep").to_frame()["Days"])


def test_each_kind_of_trouble_is_named_with_a_remedy(sleep):
    with pytest.warns(lp.ConvergenceWarning) as caught:
        fit = lp.stan_lmer(SLOPES, sleep, iter=60, max_treedepth=1, seed=1)
    messages = "\n".join(str(each.message) for each in caught)
    for pattern in ("chains disagree about '", "sample size of '", "a larger iter", "max_treedepth=3"):
        assert pattern in messages
        assert pattern in repr(lp.summary(fit))
    assert {each.filename for each in caught} == {__file__}
    with pytest.warns(lp.ConvergenceWarning) as caught:
        lp.stan_lmer("Yield ~ (1 | Batch)", lp.load_dataset("Dyestuff2"), adapt_delta=0.1, seed=1)
    assert "diverged, mostly where '" in str(caught[0].message)
    assert "adapt_delta=0.91" in str(caught[0].message)


def test_a_seed_gives_the_same_draws_on_any_number_of_cores_and_leaves_no_trace(sleep):
    first = fit_of("sleep").to_frame()
    filters, state = list(warnings.filters), np.random.get_state()[1].copy()  # noqa: NPY002
    assert first.equals(lp.stan_lmer(SLOPES, sleep, seed=1, cores=1).to_frame())
    assert not first.equals(lp.stan_lmer(SLOPES, sleep, seed=np.random.default_rng([2, 3])).to_frame())
    assert warnings.filters == filters
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_compiled_code_serves_other_formulas_and_can_be_kept_on_disk():
    for name in ("sleep", "crossed", "probit", "negative_binomial", "gamma"):
        fit_of(name)
    before = len(compiled._LOADED)
    quietly(lp.stan_lmer, "distance ~ age * Sex + (age | Subject)", dataset("Orthodont"), seed=1)
    assert len(compiled._LOADED) == before
    assert not any(function._library.has_dynamic_globals for function in compiled._LOADED.values())


def test_update_keeps_the_arguments(sleep):
    smaller = quietly(lp.update, fit_of("sleep"), ". ~ Days + (1 | Subject)", prior=lp.normal(0, 0.01), chains=2)
    assert smaller.to_frame().shape == (2000, 22)
    assert abs(lp.fixef(smaller)["Days"]) < 0.01
    assert quietly(lp.update, smaller, ". ~ Days").fitter == "stan_glm"


SCRIPT = f"""
import multiprocessing, pickle, sys
import lmerpy as lp
multiprocessing.set_start_method("spawn")
seed = int(sys.argv[2])
herds = lp.load_dataset("cbpp")
saved = pickle.load(open(sys.argv[1], "rb"))
predicted = lp.posterior_predict(saved, herds.head(), seed=seed)
try:
    lp.stan_glmer({HERDS!r}, herds, "binomial", prior={{"periodd2": lp.normal()}})
except lp.ArgumentError:
    assert not {{"pymc", "bambi", "nutpie", "arviz", "matplotlib"}} & set(sys.modules)
    again = lp.stan_glmer({HERDS!r}, herds, "binomial", cores=4, seed=seed)
crossed = lp.stan_lmer({CASES["crossed"]["formula"]!r}, lp.load_dataset("Penicillin"), iter=400, seed=seed)
assert [each.cache_hits for each in sys.modules["lmerpy.bayes.backend.compiled"]._LOADED.values()] == [1]
pickle.dump((predicted, again.to_frame(), crossed.to_frame(), len(saved.pymc.free_RVs)), open(sys.argv[1], "wb"))
"""


def test_an_unguarded_script_loads_a_fit_and_reproduces_it(tmp_path, seed_shift):
    fit, script, path = fit_of("logit"), tmp_path / "script.py", tmp_path / "fit.pickle"
    expected = fit_of("crossed").to_frame()
    script.write_text(SCRIPT)
    path.write_bytes(pickle.dumps(fit))
    command = [sys.executable, script, path, str(1 + seed_shift)]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    predicted, draws, crossed, variables = pickle.loads(path.read_bytes())
    assert predicted.equals(lp.posterior_predict(fit, dataset("cbpp").head(), seed=1))
    assert draws.equals(fit.to_frame())
    assert_same_distribution(crossed["sigma"], expected["sigma"])
    assert variables == len(fit.pymc.free_RVs)
