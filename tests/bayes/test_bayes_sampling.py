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
from numba.core import event
from scipy import stats
from support import SLOPES, assert_close

import lmerpy as lp
from lmerpy.bayes.backend import nuts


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


def test_another_formula_prior_offset_or_number_of_rows_compiles_nothing(sleep):
    fit_of("sleep")
    fit_of("logit")
    herds = dataset("cbpp")
    short = {"iter": 40, "chains": 1, "seed": 1}
    priors = {"prior_aux": lp.cauchy(1, 5), "prior": lp.uniform(-90, 90), "prior_covariance": lp.lkj()}
    with event.install_recorder("numba:run_pass") as compiled:
        quietly(lp.stan_lmer, "distance ~ age * Sex + (age | Subject)", dataset("Orthodont"), **short, **priors)
        quietly(lp.stan_lmer, "diameter ~ (1 | plate) + (1 | sample)", dataset("Penicillin"), **short)
        quietly(lp.stan_lmer, "strength ~ (1 | batch / cask)", dataset("Pastes"), **short)
        quietly(lp.stan_glm, "Reaction ~ offset(Days)", sleep.head(7), **short)
        quietly(lp.stan_lmer, SLOPES, sleep, prior_PD=True, **short)
        quietly(lp.stan_glmer, "I(incidence > 1) ~ offset(size / 9) + (1 | herd)", herds.head(40), "binomial", **short)
        quietly(lp.stan_glm, "cbind(incidence, size) ~ period", herds, lp.binomial("probit"), prior=None, **short)
    assert {record.data["qualname"] for _, record in compiled.buffer} == set()


def test_thin_keeps_one_draw_in_so_many(sleep, tmp_path):
    thinned = lp.stan_lmer(SLOPES, sleep, iter=3000, warmup=1000, thin=2, seed=1)
    assert thinned.to_frame().shape == fit_of("sleep").to_frame().shape
    assert_close(thinned.by_chain(thinned.draws.beta)[:, :500], thinned.by_chain(fit_of("sleep").draws.beta)[:, ::2])
    uneven = quietly(lp.stan_lmer, SLOPES, sleep, iter=100, thin=3, chains=2, init=[{"Days": 3}, {}], seed=1)
    lp.save(uneven, tmp_path / "fit.lmerpy")
    loaded = lp.load(tmp_path / "fit.lmerpy")
    assert loaded.to_frame().shape[0] == 2 * 17
    assert quietly(lp.update, loaded).to_frame().equals(uneven.to_frame())


def test_control_is_another_way_to_give_two_arguments(sleep):
    fit = quietly(lp.stan_lmer, SLOPES, sleep, iter=60, control={"adapt_delta": 0.7, "max_treedepth": 2})
    assert (fit.sampling.adapt_delta, fit.sample_stats["tree_depth"].max()) == (0.7, 2)
    assert quietly(lp.update, fit, control={"adapt_delta": 0.6}).sampling.adapt_delta == 0.6


@pytest.mark.parametrize("form", ["marginal", "adaptive", "centered"])
def test_chains_start_at_the_values_of_init(sleep, form, monkeypatch):
    found = []

    def record(model, starts, sampling, rng):
        for start in starts:
            point = start(0)
            d = len(start.mode.centre)
            found.append(start.joint.population.reported((start.mode.centre + start.mode.axes @ point[:d])[None]))
        raise KeyboardInterrupt

    monkeypatch.setattr(nuts, "sample", record)
    init = [{"(Intercept)": 100, "Days": -3, "sigma": 7, "sd_Days|Subject": 2}, {"sd_(Intercept)|Subject": 90}]
    with pytest.raises(KeyboardInterrupt):
        lp.stan_lmer(SLOPES, sleep, chains=2, init=init, parameterization=form)
    for given, start in zip(init, found, strict=True):
        assert_close([start[name][0] for name in given], list(given.values()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"init": {"days": 1}}, "Did you mean 'Days'"),
        ({"init": {"sigma": -1}}, "density is zero"),
        ({"init": {"sd_Days|Subject": 0}}, "density is zero"),
        ({"init": {"Days": 5}, "prior": lp.uniform(9, 12)}, "density is zero"),
        ({"init": {"Days": "a"}}, "finite number"),
        ({"init": [{}, {}]}, "2 sets of values for 4 chains"),
        ({"init": 0}, "must be a dict"),
        ({"thin": 500}, "under 10"),
        ({"control": {"stepsize": 1}}, "no setting 'stepsize'"),
        ({"control": {"adapt_delta": 0.9}, "adapt_delta": 0.8}, "Give it once"),
    ],
)
def test_bad_settings_are_refused(sleep, arguments, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.stan_lmer(SLOPES, sleep, **arguments)


def test_the_samplers_own_error_is_passed_on(sleep, monkeypatch):
    def fail(*args, **kwargs):
        raise RuntimeError("no threads")

    monkeypatch.setattr(nuts.nutpie, "sample", fail)
    with pytest.raises(lp.LmerpyError, match=r"nutpie, stopped with an error: no threads$"):
        lp.stan_lmer(SLOPES, sleep)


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
assert "bambi" not in sys.modules
pickle.dump((predicted, again.to_frame(), crossed.to_frame(), len(saved.pymc.free_RVs)), open(sys.argv[1], "wb"))
"""


def test_an_unguarded_script_loads_a_fit_and_reproduces_it(tmp_path, seed_shift):
    fit, script, path = fit_of("logit"), tmp_path / "script.py", tmp_path / "fit.pickle"
    expected = fit_of("crossed").to_frame()
    script.write_text(SCRIPT)
    path.write_bytes(pickle.dumps(fit))
    command = [sys.executable, script, path, str(1 + seed_shift)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONHASHSEED": "7"})
    assert not done.returncode, done.stderr
    assert "Compiling" not in done.stderr
    predicted, draws, crossed, variables = pickle.loads(path.read_bytes())
    assert predicted.equals(lp.posterior_predict(fit, dataset("cbpp").head(), seed=1))
    assert draws.equals(fit.to_frame())
    assert_same_distribution(crossed["sigma"], expected["sigma"])
    assert variables == len(fit.pymc.free_RVs)
