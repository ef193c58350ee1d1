"""Factors under ||, one contrast for all factors, and the times of ar1()."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import lmerpy as lp

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
quick = settings(max_examples=12, deadline=None, derandomize=True)
seeds = st.integers(0, 2**16)


def within_subjects(seed):
    """A 2 x 2 design. A and B are the factors a and b as 1 and -1."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {"id": np.repeat(np.arange(15), 12), "A": np.tile([1, -1], 90), "B": np.tile([1, 1, -1, -1], 45)}
    )
    columns = np.array([np.ones(180), data["A"], data["B"], data["A"] * data["B"]])
    y = np.sum(rng.normal(size=(4, 15))[:, data["id"]] * columns, axis=0) + rng.normal(size=180)
    return data.assign(y=y, a=np.where(data["A"] > 0, "p", "q"), b=np.where(data["B"] > 0, "u", "v"))


KINDS = {
    "text": lambda column: column,
    "reversed": lambda column: pd.Categorical(column, sorted(set(column), reverse=True)),
    "ordered": lambda column: pd.Categorical(column, ordered=True),
    "logical": lambda column: column == column[0],
}


@quick
@given(seeds, st.sampled_from(list(KINDS)), st.sampled_from(list(KINDS)), st.sampled_from(["A * B", "A", "1"]))
def test_a_double_bar_is_the_model_of_centred_columns_whichever_level_is_first(seed, first, second, fixed):
    data = within_subjects(seed)
    data = data.assign(a=KINDS[first](data["a"]), b=KINDS[second](data["b"]))
    fit = lp.lmer(f"y ~ {fixed.lower()} + (a * b || id)", data, REML=False)
    assert_allclose(lp.logLik(fit), lp.logLik(lp.lmer(f"y ~ {fixed} + (A * B || id)", data, REML=False)))


@pytest.mark.parametrize(
    ("bar", "contrasts", "names"),
    [
        ("(a || id)", None, ["(Intercept)", "a1"]),
        ("(a || id)", {"a": "contr.treatment"}, ["(Intercept)", "aq"]),
        ("(a || id)", "contr.SAS", ["(Intercept)", "ap"]),
        ("(C(a, contr.poly) || id)", "contr.SAS", ["(Intercept)", "C(a, contr.poly).L"]),
        ("(0 + a + b || id)", None, ["ap", "aq", "b1"]),
        ("(a | id)", "contr.sum", ["(Intercept)", "aq"]),
        ("diag(a | id)", "contr.sum", ["(Intercept)", "aq"]),
    ],
)
def test_which_contrast_a_bar_takes(bar, contrasts, names):
    fit = lp.lmer(f"y ~ {bar}", within_subjects(0), contrasts=contrasts)
    assert list(lp.ranef(fit)["id"]) == names
    assert list(lp.ranef(lp.update(fit, ". ~ . + B"))["id"]) == names


@pytest.mark.parametrize(
    "fit_with",
    [
        lambda data, contrasts: lp.lm("y ~ a * b", data, contrasts=contrasts),
        lambda data, contrasts: lp.glm("I(y > 0) ~ a * b", data, "binomial", contrasts=contrasts),
        lambda data, contrasts: lp.glmer("I(y > 0) ~ a * b + (1 | id)", data, "binomial", contrasts=contrasts),
        lambda data, contrasts: lp.lmList("y ~ a * b | id", data, contrasts=contrasts),
        lambda data, contrasts: lp.update(lp.lmer("y ~ a + (1 | id)", data), ". ~ . + a * b", contrasts=contrasts),
    ],
)
def test_one_contrast_for_all_factors(fit_with):
    data = within_subjects(1)
    named = lp.fixef(fit_with(data, {"a": "contr.sum", "b": "contr.sum"}))
    pd.testing.assert_series_equal(lp.fixef(fit_with(data, "contr.sum")), named)
    assert "a1:b1" in named


def test_coef_gives_each_groups_own_predictions_although_the_codings_share_a_name():
    data = within_subjects(2).assign(a=lambda d: pd.Categorical((d["A"] > 0).astype(int)))
    fit = lp.lmer("y ~ a * b + (a * b || id)", data)
    by_row = lp.coef(fit)["id"].loc[data["id"]].to_numpy()
    assert_allclose(np.sum(by_row * np.asarray(lp.getME(fit, "X")), axis=1), lp.fitted(fit))


@pytest.mark.parametrize(
    ("bar", "advice"),
    [("(a | id)", r"\(a \|\| id\) or"), ("(0 + a | id)", r"\(a \|\| id\) or"), ("(d | id)", "with d centred")],
)
def test_advice_on_a_singular_fit_singles_out_no_level(bar, advice):
    data = within_subjects(3).assign(d=lambda d: (d["A"] + 1) / 2)
    noise = data["y"] - data.groupby(["id", "a"])["y"].transform("mean")
    with pytest.warns(lp.SingularFitWarning, match=advice):
        lp.lmer(f"y ~ a + {bar}", data.assign(y=noise + data["id"]))


@pytest.mark.parametrize("term", ["cs(0 + herd | period, hom = TRUE)", "diag(0 + herd | period, hom = TRUE)"])
def test_a_term_that_can_imitate_the_residual_is_reported(term):
    with pytest.warns(lp.RankWarning, match="between them and the residual"):
        lp.lmer(f"incidence ~ {term}", lp.load_dataset("cbpp"))


def series(seed, times, rho, count=40):
    """Two rows at each time, of which those the smallest gap apart correlate by rho."""
    rng = np.random.default_rng(seed)
    effects = rng.multivariate_normal(np.zeros(len(times)), rho ** lags_of(times), count)
    data = pd.DataFrame({"id": np.repeat(np.arange(count), 2 * len(times)), "t": np.tile(np.repeat(times, 2), count)})
    return data.assign(y=np.repeat(effects.ravel(), 2) + 0.5 * rng.normal(size=len(data)))


def lags_of(times):
    return np.round(np.abs(np.subtract.outer(times, times)) / np.diff(times).min(), 7)


def dense_log_likelihood(data, times, mean, sd, rho, sigma):
    V = np.kron(sd**2 * rho ** lags_of(times), np.ones((2, 2))) + sigma**2 * np.eye(2 * len(times))
    return stats.multivariate_normal(cov=V).logpdf(data["y"].to_numpy().reshape(-1, len(V)) - mean).sum()


SPACINGS = [
    ([1, 2, 3, 8, 9], 0.7),
    ([1, 2, 4, 7], -0.6),
    ([0, 6, 12, 24], 0.5),
    ([0.1, 0.2, 0.3, 0.6], -0.5),
    ([0, 2, 5, 9], 0.6),
    ([0, 7, 30, 90, 180], 0.9),
    ([0, 0.01, 1, 2.5, 3.333], 0.995),
]


@pytest.mark.parametrize(("times", "rho"), SPACINGS)
@settings(quick, max_examples=3)
@given(seeds)
def test_ar1_maximises_the_dense_likelihood_with_gaps(times, rho, seed):
    data = series(seed, times, rho)
    fit = lp.lmer("y ~ ar1(0 + factor(t) | id)", data, REML=False)
    sd, estimate, sigma = lp.tidy(fit, effects="ran_pars")["estimate"]
    assert_allclose(lp.logLik(fit), dense_log_likelihood(data, times, lp.fixef(fit).iloc[0], sd, estimate, sigma))
    bounds = [(None, None), (0.01, None), (-1 if rho < 0 else 0, 1), (0.01, None)]
    best = optimize.minimize(lambda x: -dense_log_likelihood(data, times, *x), [0, 1, rho, 0.5], bounds=bounds)
    assert lp.logLik(fit) > -best.fun - 1e-5


@pytest.mark.parametrize(("times", "rho"), [([0, 6, 8, 14], -0.5), ([0, 5, 7, 12], 0.6)])
def test_all_that_reads_the_correlation_means_the_smallest_gap(times, rho):
    data = series(1, times, rho)
    fit = lp.lmer("y ~ ar1(0 + factor(t) | id)", data, REML=False)
    estimate = lp.VarCorr(fit).corr("id").iloc[1, 2]
    assert f"{estimate:.3f} (ar1, 2 apart)" in repr(lp.VarCorr(fit))
    for end in lp.confint(fit, "cor_rho|id").iloc[0]:
        best = optimize.minimize(lambda x, end=end: -dense_log_likelihood(data, times, *x[:2], end, x[2]), [0, 1, 0.5])
        assert_allclose(2 * (lp.logLik(fit) + best.fun), stats.chi2.ppf(0.95, 1), rtol=1e-2)
    assert_allclose(lp.logLik(lp.update(fit, start=lp.getME(fit, "theta"))), lp.logLik(fit))
    lp.power(fit, VarCorr={"id": rho ** lags_of(times)}, test="(Intercept)", nsim=2, seed=1)
    with pytest.raises(lp.ArgumentError, match="structure"):
        lp.power(fit, VarCorr={"id": rho ** lags_of([1, 2, 3, 4])}, test="(Intercept)", nsim=2, seed=1)


def test_every_way_to_give_the_same_times():
    data = series(2, [1, 2, 3, 4, 10], 0.7)
    expected = lp.logLik(lp.lmer("y ~ ar1(0 + factor(t) | id)", data.query("t != 3")))
    declared = pd.Categorical("V" + data["t"].astype(str), [f"V{week}" for week in range(1, 12)])
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * data["t"], "D")
    data = data.assign(y=data["y"].mask(data["t"] == 3), visit=declared, date=dates, numeral=data["t"].astype(str))
    for time in ("factor(t)", "visit", "factor(visit)", "factor(date)", "factor(numeral)", "relevel(factor(t), '4')"):
        assert_allclose(lp.logLik(lp.lmer(f"y ~ ar1(0 + {time} | id)", data)), expected, err_msg=time)


@pytest.mark.parametrize(
    ("effects", "remedy"),
    [
        ("0 + visit", "pd.Categorical"),
        ("0 + factor(visit)", "pd.Categorical"),
        ("0 + t", r"ar1\(0 \+ factor\(t\) \| id\)"),
        ("t", r"ar1\(0 \+ factor\(t\) \| id\)"),
        ("factor(t)", "no intercept"),
        ("0 + factor(t) + y", "one effect for each time"),
    ],
)
def test_ar1_refuses_effects_that_have_no_times(effects, remedy):
    data = series(3, [1, 2, 10], 0.5).assign(visit=lambda d: "V" + d["t"].astype(str))
    with pytest.raises(lp.LmerpyError, match=remedy):
        lp.lmer(f"y ~ ar1({effects} | id)", data)


def test_ar1_tells_of_an_alphabetical_order_and_of_a_correlation_that_cannot_be_negative():
    data = series(4, [1, 2, 3], -0.7)
    with pytest.warns(lp.DataWarning, match="alphabetical"):
        lp.lmer("y ~ ar1(0 + v | id)", data.assign(v=data["t"].map({1: "V1", 2: "V2", 3: "V10"}).astype("category")))
    with pytest.warns(lp.LmerpyWarning, match="cannot be negative"):
        lp.lmer("y ~ ar1(0 + factor(t) | id)", data.assign(t=data["t"].replace(3, 3.1)))


def test_a_bayesian_fit_refuses_uneven_times():
    with pytest.raises(lp.FormulaError, match="equally spaced"):
        lp.stan_lmer("y ~ ar1(0 + factor(t) | id)", series(5, [1, 2, 4], 0.5))
