"""What is read from a fit: estimates, tables, predictions, comparisons and figures."""

import bambi
import numpy as np
import pandas as pd
import pytest
from bayes_support import assert_follows, assert_same_distribution, dataset, fit_of, quietly
from matplotlib.figure import Figure
from scipy import special, stats
from support import SLOPES, assert_close
from test_how_to_pages import assert_shows, run_page

import lmerpy as lp
from lmerpy.bayes.predictions import mean_ppd


@pytest.fixture
def fit():
    return fit_of("sleep")


def test_estimates_are_medians_and_variances_are_means(fit):
    draws = fit.to_frame()
    assert_close(lp.fixef(fit), draws[["(Intercept)", "Days"]].median())
    assert_close(lp.vcov(fit), draws[["(Intercept)", "Days"]].cov())
    assert_close(lp.sigma(fit), draws["sigma"].median())
    slope = draws["b[Days Subject:309]"]
    assert_close(lp.coef(fit)["Subject"].loc["309", "Days"], draws["Days"].median() + slope.median())
    assert_close(lp.ranef(fit).to_frame().query("grp == '309' and term == 'Days'")["condsd"], [slope.std()])
    assert_close(lp.VarCorr(fit)["Subject"].iloc[0, 1], draws["Sigma[Subject:Days,(Intercept)]"].mean())
    assert_close(lp.fitted(fit)[10], lp.coef(fit)["Subject"].loc["309", "(Intercept)"])
    assert_close(lp.fitted(fit) + lp.residuals(fit), dataset("sleepstudy").Reaction)
    assert_close(lp.posterior_interval(fit, 0.8).loc["sigma", ["10%", "90%"]], draws["sigma"].quantile([0.1, 0.9]))


def test_a_fit_cannot_be_changed_through_its_results(fit):
    frame, before = fit.to_frame(), lp.fixef(fit)
    frame.iloc[:, :] = 0
    assert lp.fixef(fit).equals(before)
    with pytest.raises(ValueError, match="read-only"):
        fit.draws.beta[0] = 0


def test_hpd_intervals_are_shortest(fit):
    draws = fit.to_frame()
    ratio = np.sort(draws["Sigma[Subject:Days,Days]"] / draws["sigma"])
    lower, upper = lp.hpd_interval(ratio, 0.9)
    assert_close(upper - lower, np.min(ratio[3600:] - ratio[:400]))
    assert_close(lp.hpd_interval(fit, pars="Days"), [lp.hpd_interval(draws["Days"])])


def test_printed_layouts(fit):
    printed = repr(lp.summary(fit)).splitlines()
    headings = ["Model Info:", "Estimates:", "Fit Diagnostics:", "MCMC diagnostics"]
    assert [line for line in printed if line in headings] == headings
    assert printed[printed.index("Estimates:") + 1].split() == ["mean", "sd", "10%", "50%", "90%"]
    assert printed[printed.index("MCMC diagnostics") + 1].split() == ["mcse", "Rhat", "n_eff"]
    assert list(lp.summary(fit, regex_pars="Days Subject:30").to_frame().index) == [
        "b[Days Subject:308]",
        "b[Days Subject:309]",
    ]
    for text in ("Median MAD_SD", "Auxiliary parameter(s):", "Error terms:", "Num. levels: Subject 18"):
        assert text in repr(fit)
    assert "decov(reg. = 1, conc. = 1, shape = 1, scale = 1)" in repr(lp.prior_summary(fit))
    table = lp.precis(fit)
    assert list(table) == ["Mean", "StdDev", "lower 0.89", "upper 0.89", "n_eff", "Rhat"]
    assert_close(table.loc["sd_Days|Subject", "Mean"], np.sqrt(fit.to_frame()["Sigma[Subject:Days,Days]"]).mean())
    assert "36 group effects omitted" in repr(table)
    assert len(lp.precis(fit, depth=2)) == len(table) + 36


def test_bambi_pymc_and_arviz_views(fit):
    import arviz

    assert isinstance(fit.bambi, bambi.Model)
    assert fit.pymc is fit.bambi.backend.model
    assert "Normal" in str(fit.bambi)
    assert_close(fit.idata.posterior["Days"].to_numpy().ravel(), fit.to_frame()["Days"])
    effect = fit.idata.posterior["b[Subject]"].sel(Subject_effect="Days", Subject_level="309")
    assert_close(effect.to_numpy().ravel(), fit.to_frame()["b[Days Subject:309]"])
    assert_close(arviz.ess(fit.idata, var_names=["Days"])["Days"], lp.summary(fit, "Days").to_frame()["n_eff"].item())
    assert fit.idata.log_likelihood["y"].shape == (4, 1000, 180)


def test_predictions_for_known_groups(fit, sleep):
    draws, new = fit.to_frame(), pd.DataFrame({"Days": [4, np.nan, 4], "Subject": [309.0, 309, 308]}, list("abc"))
    population = draws["(Intercept)"] + 4 * draws["Days"]
    means = lp.posterior_epred(fit, new)
    assert_close(means["a"], population + draws["b[(Intercept) Subject:309]"] + 4 * draws["b[Days Subject:309]"])
    assert means["b"].isna().all()
    assert_close(lp.posterior_linpred(fit, {"Days": [4]}, re_form="~0")[0], population)
    assert_close(lp.posterior_epred(fit, sleep), lp.posterior_epred(fit))
    assert_close(lp.log_lik(fit, sleep.tail(3)), lp.log_lik(fit).iloc[:, -3:])
    assert_follows((lp.posterior_predict(fit, new, seed=1)["c"] - means["c"]) / draws["sigma"], stats.norm())
    assert lp.posterior_predict(fit, draws=7).shape == (7, 180)


def test_each_new_group_has_its_own_draw_which_its_rows_share(fit):
    new = {"Days": [0, 0, 0], "Subject": ["x", "x", "y"]}
    draws, means = fit.to_frame(), lp.posterior_epred(fit, new, seed=1)
    effects = means.sub(draws["(Intercept)"], axis=0).div(
        draws["Sigma[Subject:(Intercept),(Intercept)]"] ** 0.5, axis=0
    )
    assert effects[0].equals(effects[1])
    assert_follows(effects[0], stats.norm())
    assert_follows((effects[0] - effects[2]) / np.sqrt(2), stats.norm())
    redrawn = lp.posterior_epred(fit, redraw=True, seed=1)[10] - draws["(Intercept)"]
    assert_follows(redrawn / draws["Sigma[Subject:(Intercept),(Intercept)]"] ** 0.5, stats.norm())
    with pytest.raises(lp.DataError, match="2 levels that the fitted data did not have"):
        lp.posterior_predict(fit, new, allow_new_levels=False)


def test_trials_and_offsets_reach_predictions():
    fit, herds = fit_of("logit"), dataset("cbpp")
    chance = lp.posterior_epred(fit)
    assert_close(chance, special.expit(lp.posterior_linpred(fit)))
    assert_close(lp.log_lik(fit), stats.binom(herds["size"], chance).logpmf(herds.incidence))
    assert_close(lp.log_lik(fit, herds.head(4)), lp.log_lik(fit).iloc[:, :4])
    many = lp.posterior_predict(fit, herds.head(1).assign(size=10**6), seed=1)[0]
    assert_follows((many - 1e6 * chance[0]) / np.sqrt(1e6 * chance[0] * (1 - chance[0])), stats.norm())
    assert many.equals(lp.posterior_predict(fit, herds[["period", "herd"]].head(1), weights=[10**6], seed=1)[0])
    with pytest.raises(lp.DataError, match="or pass weights="):
        lp.posterior_predict(fit, herds[["period", "herd"]])
    with pytest.raises(lp.DataError, match="Trials must be 0 or more"):
        lp.posterior_predict(fit, herds.assign(size=-1))
    counts = fit_of("poisson")
    assert_close(lp.posterior_epred(counts, herds.assign(size=2 * herds["size"])), 2 * lp.posterior_epred(counts))


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "gamma"])
def test_new_responses_have_the_familys_distribution(name):
    fit = fit_of(name)
    mean, drawn, shape = lp.posterior_epred(fit)[0], lp.posterior_predict(fit, seed=1)[0], fit.draws.auxiliary
    if name == "gamma":
        return assert_follows(stats.gamma(shape, scale=mean / shape).cdf(drawn), stats.uniform())
    law = stats.poisson(mean) if name == "poisson" else stats.nbinom(shape, shape / (shape + mean))
    assert_follows(law.cdf(drawn) - np.random.default_rng(0).random(4000) * law.pmf(drawn), stats.uniform())


def test_comparisons(fit):
    pooled = fit_of("pooled")
    with pytest.warns(lp.LmerpyWarning, match=r"fit: p_waic exceeds 0.4 in \d+ rows"):
        table = lp.compare(pooled, fit)
    assert list(table) == ["WAIC", "pWAIC", "dWAIC", "weight", "SE", "dSE"]
    assert list(table.index) == ["fit", "pooled"]
    logs = [lp.log_lik(each).to_numpy() for each in (fit, pooled)]
    deviances = np.array([-2 * (np.log(np.exp(x).mean(0)) - x.var(0, ddof=1)) for x in logs])
    assert_close(table["WAIC"], deviances.sum(axis=1))
    assert_close(table["weight"], special.softmax(-deviances.sum(axis=1) / 2))
    assert_close(table["dSE"], [np.nan, np.sqrt(180 * np.var(deviances[1] - deviances[0], ddof=1))])

    criterion = quietly(lp.loo, fit)  # three rows have a Pareto k near the bound
    ranked = lp.loo_compare(lp.loo(pooled), criterion, names=["a", "b"])
    assert_close(ranked["elpd_diff"], [0, lp.loo(pooled).elpd - criterion.elpd])
    assert_close(quietly(lp.loo_compare, pooled, fit), ranked)
    with pytest.raises(lp.ArgumentError, match="different rows or responses"):
        lp.compare(fit, fit_of("gamma"))


def test_loo_names_a_row_that_the_fit_depends_on(sleep):
    sleep.loc[59, "Reaction"] = 10_000
    fit = lp.stan_glm("Reaction ~ Days", sleep, seed=1)
    with pytest.warns(lp.LmerpyWarning, match="Pareto k exceeds 0.7"):
        assert lp.loo(fit).pareto_k.idxmax() == 59


@pytest.mark.parametrize(("plotfun", "lines"), [("dens_overlay", 11), ("ecdf_overlay", 11), ("stat", 1)])
def test_pp_check_draws_on_given_axes(fit, plotfun, lines):
    ax = Figure().subplots()
    assert lp.pp_check(fit, plotfun, 10, redraw=True, seed=1, ax=ax) is ax.figure
    assert len(ax.lines) == lines
    assert "Reaction" in ax.get_xlabel()


def test_pp_check_counts_and_keeps_names_as_text(sleep):
    ax = Figure().subplots()
    lp.pp_check(fit_of("logit"), ax=ax)
    assert [bar.get_height() for bar in ax.patches][:13] == np.bincount(dataset("cbpp").incidence).tolist()
    odd = lp.stan_lmer("`$a_$^$` ~ Days + (Days | Subject)", sleep.rename(columns={"Reaction": "$a_$^$"}), seed=1)
    figure = lp.pp_check(odd, ax=Figure().subplots())
    figure.draw_without_rendering()
    assert "$a_$^$" in figure.axes[0].get_xlabel()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": {"days": lp.normal()}}, "matches no parameter. Did you mean 'Days'"),
        ({"prior": {"(Intercept)": lp.normal()}}, "prior_intercept="),
        ({"prior": lp.normal([0, 0], 1)}, "2 values of location; it needs one"),
        ({"prior": "normal"}, "must be a prior such as"),
        ({"prior_aux": lp.uniform(-1, 1)}, "sigma is positive"),
        ({"prior_covariance": lp.cauchy()}, r"use lkj\(sd="),
        ({"prior_covariance": {"subject": lp.decov()}}, "Did you mean 'Subject'"),
        ({"prior_covariance": lp.lkj(sd={"Day": lp.normal()})}, "Did you mean 'Days'"),
        ({"prior": None, "prior_PD": True}, "flat prior of 'Days'"),
        ({"parameterization": "auto"}, "Choose from 'marginal'"),
        ({"iter": 500, "warmup": 500}, "includes warmup"),
        ({"chain": 2}, "Did you mean 'chains'"),
        ({"family": "binomial"}, r"Use stan_glmer\(\)"),
        ({"adapt_delta": 95}, "between 0 and 1"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_arguments(sleep, arguments, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.stan_lmer(SLOPES, sleep, **arguments)


def test_other_refusals(fit, sleep):
    herds = dataset("cbpp")
    refusals = {
        "no auxiliary parameter": lambda: lp.stan_glm("incidence ~ period", herds, "poisson", prior_aux=lp.normal()),
        "no intercept": lambda: lp.stan_glm("Reaction ~ 0 + Days", sleep, prior_intercept=lp.normal()),
        "no coefficients but an intercept": lambda: lp.stan_glm("Reaction ~ 1", sleep, prior=lp.normal()),
        "only in a linear": lambda: lp.stan_glmer_nb("incidence ~ (1 | herd)", herds, parameterization="marginal"),
        "outside the poisson": lambda: lp.stan_glmer(SLOPES, sleep, "poisson"),
        r"use stan_glm\(\)": lambda: lp.stan_lmer("Reaction ~ Days", sleep),
        "Lower iter": lambda: lp.stan_lmer(SLOPES, sleep, iter=10**8),
        "positive, finite": lambda: lp.normal(0, 0),
        "less than upper": lambda: lp.uniform(1, 1),
        "Did you mean 'sigma'": lambda: lp.summary(fit, pars="sgima"),
        r"made by stan_glmer\(\)": lambda: lp.logLik(fit),
        r"made by lmer\(\)": lambda: lp.loo(lp.lmer(SLOPES, sleep)),
    }
    for message, call in refusals.items():
        with pytest.raises(lp.LmerpyError, match=message):
            call()


@pytest.mark.parametrize(("page", "expected"), [("bayes.md", "(Days | Subject)\n[2"), ("after-bayes.md", "over level")])
def test_the_manuals_examples_run(capsys, page, expected):
    from matplotlib import pyplot

    quietly(run_page, page)
    pyplot.close("all")
    printed = capsys.readouterr().out
    assert expected in printed
    assert_shows(page, printed, is_random=True)


def test_r2_counts_a_row_as_often_as_its_weight():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.linspace(-2, 2, 400)})
    data["y"] = rng.poisson(np.exp(data["x"]))
    data["w"] = np.where(data["x"] < 0, 9, 1)
    fit = quietly(lp.stan_glm, "y ~ x", data, family="poisson", weights="w", chains=2, iter=400, seed=1)
    means = lp.posterior_epred(fit, data.loc[data.index.repeat(data["w"])])
    explained = means.var(axis=1)
    # The two variances differ in their divisors, by 1 in 400.
    np.testing.assert_allclose(lp.bayes_R2(fit), explained / (explained + means.mean(axis=1)), rtol=1 / 400)


def test_binomial_r2_counts_successes():
    fit, trials = fit_of("logit"), lp.load_dataset("cbpp")["size"]
    chance = lp.posterior_epred(fit)
    explained, residual = (chance * trials).var(axis=1), (chance * (1 - chance) * trials).mean(axis=1)
    np.testing.assert_allclose(lp.bayes_R2(fit), explained / (explained + residual))
    with pytest.raises(lp.ArgumentError, match="Leave weights= out"):
        lp.log_lik(fit, lp.load_dataset("cbpp"), weights="size")


def test_intervals_of_predictions_keep_rows_with_missing_values():
    fit = fit_of("sleep")
    draws = lp.posterior_epred(fit, {"Days": [1, None]}, re_form="~0")
    for intervals in (lp.hpd_interval(draws), lp.posterior_interval(draws)):
        assert intervals.isna().all(axis=1).tolist() == [False, True]
    with pytest.raises(lp.ArgumentError, match="no option 'ndraws'"):
        lp.posterior_epred(fit, ndraws=5)
    with pytest.raises(lp.ArgumentError, match="Use posterior_epred"):
        lp.predict(fit)
    result = quietly(lp.loo, fit)
    assert lp.compare(result, result).columns[0] == "LOO"


def test_mean_ppd_of_a_linear_model_is_that_of_its_predictions():
    rng, data = np.random.default_rng(0), dataset("sleepstudy").iloc[:115]
    data = data.assign(w=np.exp(rng.normal(size=115)), shift=rng.uniform(0, 50, 115), site=rng.integers(5, size=115))
    formula = "Reaction ~ Days + offset(shift) + (Days | Subject) + (1 | site)"
    fit = quietly(lp.stan_lmer, formula, data, weights="w", iter=1000, seed=1)
    noise = (mean_ppd(fit) - fit.posterior_epred().mean(axis=1)) / fit.to_frame()["sigma"]
    assert_follows(noise, stats.norm(0, np.sqrt(np.sum(1 / data["w"])) / 115))
    assert_same_distribution(mean_ppd(fit), fit.posterior_predict(seed=1).mean(axis=1))
