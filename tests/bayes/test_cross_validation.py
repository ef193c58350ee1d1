"""Refits against closed forms and rstanarm. Tolerances are numbers of Monte Carlo standard errors."""

import numpy as np
import pandas as pd
import pytest
from bayes_support import ERRORS, assert_quantiles, fit_of, quietly
from planted import planted
from scipy import stats
from support import assert_close, reference

import lmerpy as lp
from lmerpy.bayes.criteria import Criterion
from lmerpy.bayes.libraries import arviz
from lmerpy.bayes.observations import Observations
from lmerpy.bayes.psis import loo_weights

R = reference("after_bayes")
FLAT = {"prior": None, "prior_intercept": None, "prior_aux": None}
LEAST_ESS = 1000  # of a row's likelihood, in 4,000 draws


@pytest.fixture(scope="module")
def line():
    """A weighted regression with an offset, a row that is missing, and a row of high leverage."""
    rng = np.random.default_rng(1)
    x = np.append(rng.normal(size=23), 9)
    data = pd.DataFrame({"x": x, "w": rng.uniform(0.5, 2, 24), "o": rng.normal(size=24), "g": np.arange(24) % 6})
    data["y"] = data.x + data.o + rng.normal(size=24) / np.sqrt(data.w) + 7 * (x == 9)
    data.loc[3, "y"] = np.nan
    data.index = [f"r{row}" for row in data.index]
    return data.dropna(), lp.stan_glm("y ~ x", data, weights=data.w.to_numpy(), offset="o", seed=1, **FLAT)


def exact_densities(data, is_held):
    """Under flat priors a new row has a t distribution. Returns its log density, and the Monte Carlo error."""
    X = np.column_stack([np.ones(len(data)), data.x])
    y = (data.y - data.o).to_numpy()
    w = data.w.to_numpy()
    inverse = np.linalg.inv(X.T * (w * ~is_held) @ X)
    residuals = y - X @ inverse @ X.T @ (w * ~is_held * y)
    df = np.sum(~is_held) - 3
    squares = np.sum(w * ~is_held * residuals**2)
    leverage = np.sum(X @ inverse * X, axis=1)
    exact = stats.t.logpdf(residuals, df, 0, np.sqrt(squares / df * (1 / w + leverage)))
    rng = np.random.default_rng(0)
    variances = squares / rng.chisquare(df, (50_000, 1))
    means = np.sqrt(variances * leverage) * rng.standard_normal(variances.shape)
    ratios = stats.norm.pdf(residuals, means, np.sqrt(variances / w)) / np.exp(exact)
    return exact[is_held], ratios.std(axis=0)[is_held] / np.sqrt(LEAST_ESS)


def test_kfold_has_the_closed_form(line):
    data, fit = line
    result = fit.kfold(3, "g")
    folds = result.pointwise["fold"]
    assert folds.index.equals(data.index)
    assert folds.groupby(data.g).nunique().eq(1).all()
    assert data.g.groupby(folds).nunique().tolist() == [2, 2, 2]
    for fold in (1, 2, 3):
        exact, errors = exact_densities(data, (folds == fold).to_numpy())
        assert np.all(np.abs(result.pointwise["elpd"][folds == fold] - exact) < ERRORS * errors)
    assert_close(result.se, np.sqrt(6) * result.pointwise["elpd"].groupby(data.g).sum().std())
    assert "3-fold cross-validation, holding out whole levels of g" in repr(result)
    assert list(result.to_frame().index) == ["elpd_kfold", "p_kfold", "kfoldic"]


def test_loo_refits_the_rows_that_it_cannot_approximate(line):
    data, fit = line
    with pytest.warns(lp.LmerpyWarning, match=r"'r23'.*Keep these rows.*k_threshold=0.7\)"):
        rough = fit.loo()
    assert "(very bad)" in repr(rough)
    assert "(very bad)" in rough._repr_html_()
    assert lp.pareto_k_table(rough)["Count"].iloc[1:].sum() == (rough.pareto_k > 0.7).sum()
    mended = fit.loo(k_threshold=0.7)
    assert mended.refitted.equals(rough.pareto_k > 0.7)
    exact, error = exact_densities(data, data.index == "r23")
    assert abs(mended.pointwise.loc["r23", "elpd"] - exact) < ERRORS * error
    assert_close(mended.pointwise["elpd"][~mended.refitted], rough.pointwise["elpd"][~mended.refitted])
    assert "All other Pareto k estimates are good" in repr(mended)
    pyplot = pytest.importorskip("matplotlib.pyplot")
    assert "r23" in [text.get_text() for text in rough.plot().axes[0].texts]
    pyplot.close("all")


@pytest.mark.parametrize("split", ["by_row", "by_subject"])
def test_kfold_agrees_with_rstanarm(split):
    """A row's error is about the SD of its likelihood over the root of the ESS. Most have an SD near their mean."""
    expected = R["sleep"][split]
    result = quietly(fit_of("sleep").kfold, folds=expected["folds"])
    gaps = result.pointwise["elpd"] - expected["elpd"]
    assert np.median(np.abs(gaps)) < 2 / np.sqrt(LEAST_ESS)
    assert abs(gaps.sum()) < 0.3 * result.se


def test_held_out_groups_of_a_binomial_model_are_new_groups():
    fit = fit_of("logit")
    herds = lp.load_dataset("cbpp")
    is_held = (herds["herd"].astype(int) % 2 == 0) | (herds.index == 0)
    result = quietly(fit.kfold, folds=is_held)
    likelihoods = np.exp(quietly(lp.update, fit, data=herds[~is_held]).log_lik(herds[is_held], seed=1))
    errors = likelihoods.std() / likelihoods.mean() * np.sqrt(2 / LEAST_ESS)
    assert np.all(np.abs(result.pointwise["elpd"][is_held] - np.log(likelihoods.mean())) < ERRORS * errors)


def test_a_level_that_a_fold_lacks_is_left_to_its_prior():
    data = pd.DataFrame({"y": np.random.default_rng(1).normal(size=21), "f": ["a", "b"] * 10 + ["c"]})
    fit = lp.stan_glm("y ~ f", data, prior=lp.normal(0, 30), seed=1)
    elpd = quietly(fit.kfold, 2).pointwise["elpd"]
    assert elpd.iloc[-1] == pytest.approx(stats.norm.logpdf(0, 0, 30), abs=ERRORS * np.sqrt(30 / LEAST_ESS))


def test_weights_are_those_of_arviz():
    log_lik = fit_of("sleep").log_lik().to_numpy()[:, 50:62]
    theirs, k = arviz().psislw(log_lik, axis=0)
    weights, ours = loo_weights(log_lik)
    assert_close(ours, k, 1e-6)
    assert_close(weights, np.exp(np.reshape(theirs, (12, -1)).T), 1e-6)


def test_loo_R2_and_predictive_intervals_agree_with_rstanarm():
    fit = fit_of("sleep")
    # The leave-one-out means of two outliers move all draws together, by up to about 0.003.
    assert_quantiles(quietly(fit.loo_R2), [0.05, 0.5, 0.95], R["sleep"]["loo_R2"], 10_000, rounding=0.005)
    replicated = fit.posterior_predict(seed=1)
    intervals = fit.predictive_interval(0.8, seed=1)
    assert list(intervals) == ["10%", "90%"]
    assert_close(intervals, lp.predictive_interval(replicated, 0.8))
    for row, ends in enumerate(R["sleep"]["predictive_interval"]):
        assert_quantiles(replicated[row], [0.1, 0.9], ends, 5000)


def zeros(n):
    return Observations(np.zeros(n), np.ones(n), None, np.zeros(n, dtype=bool))


def criteria(kind="waic", **further):
    densities = np.array(R["weights"]["densities"]).T
    tables = [pd.DataFrame({"elpd": elpd, "p": 0.0, "fold": np.arange(40) % 4}) for elpd in densities]
    return [Criterion(kind, table, 4000, zeros(40), **further) for table in tables]


def test_model_weights_are_those_of_loo():
    models = criteria()
    assert_close(lp.loo_model_weights(*models), R["weights"]["stacking"], floor=1e-4)
    assert_close(lp.loo_model_weights(*models, method="pseudobma", BB=False), R["weights"]["pseudobma"], 1e-6)
    error = 0.5 / np.sqrt(4000)
    assert_close(lp.loo_model_weights(*models, method="pseudobma"), R["weights"]["bootstrapped"], floor=ERRORS * error)


def test_stacking_finds_a_model_that_alone_predicts_one_row():
    elpd = np.zeros((2, 1000))
    elpd[0, 0] = elpd[1, 1:] = -2000
    models = [Criterion("waic", pd.DataFrame({"elpd": row, "p": 0.0}), 4000, zeros(1000)) for row in elpd]
    assert_close(lp.loo_model_weights(*models), [0.999, 0.001], 1e-3)


def test_folds_by_group_compare_by_group():
    codes = np.arange(40) % 8
    first, second, *_ = criteria("kfold", group="g", group_codes=codes)
    sums = (first.pointwise["elpd"] - second.pointwise["elpd"]).groupby(codes).sum()
    assert_close(lp.loo_compare(first, second)["se_diff"], [0, np.sqrt(8) * sums.std()])
    with pytest.raises(lp.ArgumentError, match="same group="):
        lp.loo_compare(first, criteria("kfold")[0])


def test_bad_arguments_are_refused_before_any_refit(sleep):
    fit = planted("Reaction ~ Days + (1 | Subject)", sleep)
    calls = {
        "K must be a whole number of at least 2": lambda: fit.kfold(1),
        "only 18 levels of Subject": lambda: fit.kfold(19, "Subject"),
        "Did you mean 'Subject'": lambda: fit.kfold(group="subject"),
        "use K=": lambda: fit.kfold(folds=5),
        "same value in all rows": lambda: fit.kfold(folds=np.ones(180)),
        "folds has 10 different values": lambda: fit.kfold(5, folds="Days"),
        "splits some of the groups": lambda: fit.kfold(group="Subject", folds="Days"),
        "k_threshold must be": lambda: fit.loo(7),
        "BB= belongs": lambda: lp.loo_model_weights(fit, fit, BB=True),
        "without prior_PD": lambda: planted("Reaction ~ Days", sleep, prior_PD=True).kfold(),
    }
    for message, call in calls.items():
        with pytest.raises(lp.ArgumentError, match=message):
            call()


def test_a_group_that_loses_all_its_rows_takes_its_label_along():
    herds = lp.load_dataset("cbpp")
    herds.loc[herds["herd"] == "2", ["incidence", "size"]] = 0
    fit = planted("cbind(incidence, size - incidence) ~ (1 | herd)", herds, "binomial")
    assert list(fit.ranef()["herd"].index[:3]) == ["1", "3", "4"]
