"""What users meet around correlated and unequal residuals: times, messages, and the tools that refit."""

import numpy as np
import pandas as pd
import pytest
from support import INTERCEPTS, assert_close

import lmerpy as lp
from lmerpy.design.residual_forms import MMRM_STRUCTURES

DAYS = lp.corAR1("~ Days | Subject")
IN_ORDER = lp.corAR1("~ 1 | Subject")


@pytest.fixture(scope="module")
def gappy():
    sleep = lp.load_dataset("sleepstudy")
    return sleep.assign(Reaction=sleep["Reaction"].mask(sleep.index % 7 == 3))


def test_time_comes_from_its_column_and_missing_rows_leave_gaps(gappy):
    expected = lp.REMLcrit(lp.lmer(INTERCEPTS, gappy, correlation=DAYS))
    words = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
    data = gappy.assign(
        date=pd.Timestamp("2024-02-25") + pd.to_timedelta(gappy["Days"], "D"),
        word=pd.Categorical(words[gappy["Days"]], words, ordered=True),
    )
    assert lp.REMLcrit(lp.lmer(INTERCEPTS, data, correlation=IN_ORDER)) == pytest.approx(expected)
    for time in ("Days", "date", "word"):
        fit = lp.lmer(INTERCEPTS, data.sample(frac=1, random_state=1), correlation=lp.corAR1(f"~ {time} | Subject"))
        assert lp.REMLcrit(fit) == pytest.approx(expected)
    by_date = lp.gls("Reaction ~ 1", data.query("Days < 8"), lp.corAR1("~ date | Subject"))
    by_day = lp.gls("Reaction ~ 1", data.query("Days < 8"), DAYS)
    assert_close(by_date.predict(data), by_day.predict(data), 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: lp.gls("Reaction ~ 1", d, lp.corAR1("~ I(Days %/% 2) | Subject")), "repeat another's"),
        (lambda d: lp.gls("Reaction ~ 1", d, lp.corAR1("~ I(Days / 3) | Subject")), "use corCAR1"),
        (lambda d: lp.mmrm("Reaction ~ ar1(v | Subject)", d.assign(v="d" + d["Days"].astype(str))), "plain text"),
        (lambda d: lp.gls("Reaction ~ 1", d, "corAR1"), "must be a structure"),
        (lambda d: lp.gls("Reaction ~ 1", d, dispformula="~ (1 | Subject)"), "glmer"),
        (lambda d: lp.gls(INTERCEPTS, d, DAYS), "Use lmer"),
        (lambda d: lp.mmrm(INTERCEPTS, d), "one covariance term"),
        (lambda d: lp.mmrm("Reaction ~ us(Days | Subject)", d).update(". ~ . - us(Days | Subject)"), "one covariance"),
        (lambda d: lp.gls("Reaction ~ 1", d, lp.corAR1("~ 1 | Subject:Days")), "nothing to correlate"),
        (lambda d: lp.gls("Reaction ~ Days", d, DAYS).power(within="Subject", sizes=[20]), "times for the new rows"),
        (lambda d: lp.gls("Reaction ~ 1", d, DAYS).update(family="Gamma"), "Call glmer"),
        (lambda d: lp.gls("Reaction ~ 1", d, DAYS).statsmodels, "getVarCov"),
        (lambda d: lp.gls("y ~ 1", {"y": np.arange(6000) % 7}, lp.corARMA(q=1)), "limits are 5,000 rows"),
    ],
)
def test_what_cannot_be_done_names_its_remedy(call, message):
    with pytest.raises(lp.LmerpyError, match=message):
        call(lp.load_dataset("sleepstudy"))


def test_one_long_series_needs_no_matrix_of_its_rows():
    rng = np.random.default_rng(1)
    y = pd.Series(rng.normal(size=50_000)).ewm(alpha=0.4, adjust=False).mean()
    fit = lp.gls("y ~ 1", {"y": y}, lp.corAR1())
    assert fit.tidy().set_index("term").loc["cor_Phi", "estimate"] == pytest.approx(0.6, abs=0.02)
    assert fit.summary("Kenward-Roger").coefficients["df"].item() > 1000


def test_compound_symmetry_can_be_negative():
    noise = np.random.default_rng(2).normal(size=(40, 4))
    y = noise - 0.8 * noise.mean(axis=1, keepdims=True)
    fit = lp.gls("y ~ 1", {"y": y.ravel(), "g": np.repeat(range(40), 4)}, lp.corCompSymm("~ 1 | g"))
    between = 4 * y.mean(axis=1).var(ddof=1)
    within = y.var(axis=1, ddof=1).mean()
    matrix = fit.getVarCov().to_numpy()
    assert_close(matrix[0, :2], [(between + 3 * within) / 4, (between - within) / 4], 1e-5)
    assert -1 / 3 < fit.confint("cor_Rho").iloc[0, 0] < matrix[0, 1] / matrix[0, 0] < -0.25


def test_a_pair_of_visits_that_nobody_shares_is_named():
    growth = lp.load_dataset("Orthodont")
    growth = growth[growth["age"] != np.where(growth["Subject"].cat.codes % 2, 8, 14)]
    with pytest.warns(lp.RankWarning, match="'14.8' is unidentified"):
        fit = lp.mmrm("distance ~ age + us(age | Subject)", growth)
    assert fit.getVarCov().isna().to_numpy().sum() == 2
    assert lp.logLik(fit).df == 2 + 9
    assert fit.summary("Kenward-Roger").coefficients["df"].between(10, 40).all()


def test_confounded_structures_are_blamed(gappy):
    with pytest.warns(lp.RankWarning, match=r"\(1 \| Subject\) and corCompSymm"):
        lp.lmer(INTERCEPTS, gappy, correlation=lp.corCompSymm("~ 1 | Subject"))
    with pytest.warns(lp.RankWarning, match=r"cannot tell ar1\(.* correlation=corAR1\('~ Days \| Subject'\)"):
        lp.lmer(f"{INTERCEPTS} + ar1(0 + factor(Days) | Subject)", gappy.query("Days < 3"))


def test_profiles_are_those_of_the_equivalent_random_intercept(gappy):
    symmetric = lp.gls("Reaction ~ Days", gappy, lp.corCompSymm("~ 1 | Subject"))
    assert_close(symmetric.confint("beta_"), lp.lmer(INTERCEPTS, gappy).confint("beta_"), 1e-4)


def test_a_profile_of_the_dispersion_ends_where_known_weights_cost_the_cutoff(gappy):
    fit = lp.lmer(INTERCEPTS, gappy, correlation=DAYS, dispformula="~ Days", REML=False)
    for end in fit.confint("disp_Days").iloc[0]:
        held = fit.update(dispformula=None, weights=np.exp(-2 * end * gappy["Days"]))
        assert lp.deviance(held) - lp.deviance(fit) == pytest.approx(3.8415, abs=0.01)


def test_simulations_have_the_models_covariance(gappy):
    for correlation in (DAYS, lp.corARMA("~ Days | Subject", q=2)):
        fit = lp.lmer(INTERCEPTS, gappy, correlation=correlation, dispformula="~ Days")
        own = gappy.dropna().query("Subject == '309'")
        expected = fit.getVarCov("309").to_numpy()
        for draws in (fit.simulate(8000, seed=1), fit.simulate(8000, seed=1, newdata=own[::-1])):
            assert_close(np.cov(draws.loc[own.index]), expected, 0, floor=0.08 * expected.max())


def test_a_batch_of_responses_gives_what_single_fits_do():
    growth = lp.load_dataset("Orthodont").drop([2, 7])
    for fit in (
        lp.mmrm("distance ~ age + toeph(age | Sex / Subject)", growth),
        lp.lmer("distance ~ age + (1 | Subject)", growth, correlation=IN_ORDER, dispformula="~ Sex"),
    ):
        responses = fit.simulate(3, seed=3)
        together = fit.refit_many(responses, "Kenward-Roger")[["Estimate", "Std. Error", "df"]]
        alone = pd.concat([fit.refit(responses[name]).summary("Kenward-Roger").coefficients for name in responses])
        assert_close(together, alone[together.columns], 1e-3)


def test_cooks_distance_is_the_move_without_a_row_at_a_fixed_covariance():
    sleep = lp.load_dataset("sleepstudy").head(30)
    fit = lp.gls("Reaction ~ Days", sleep, lp.corARMA("~ Days | Subject", p=2))
    V = sum(np.kron(np.diag(np.eye(3)[g]), fit.getVarCov(level)) for g, level in enumerate(["308", "309", "310"]))
    kept = np.arange(30) != 4
    X = fit.model_matrix().to_numpy()[kept]
    solved = np.linalg.solve(V[kept][:, kept], X)
    move = np.linalg.solve(X.T @ solved, solved.T @ sleep["Reaction"][kept]) - fit.fixef()
    assert fit.cooks_distance()[4] == pytest.approx(move @ np.linalg.solve(fit.vcov(), move) / 2)


@pytest.mark.parametrize("kind", ["rows in order", "trial"])
def test_a_saved_fit_keeps_its_gaps(gappy, kind, tmp_path):
    if kind == "trial":
        data = gappy.assign(visit=pd.Categorical(gappy["Days"].map("day {}".format)))
        fit = lp.mmrm("Reaction ~ Days + ar1h(visit | Subject)", data, subset="Days != 4")
    else:
        fit = lp.lmer(INTERCEPTS, gappy, correlation=IN_ORDER, dispformula="~ scale(Days)")
    fit.save(tmp_path / "fit")
    loaded = lp.load(tmp_path / "fit")
    assert repr(loaded.summary()) == repr(fit.summary())
    assert lp.REMLcrit(loaded.update(". ~ . + I(Days^2)")) == pytest.approx(
        lp.REMLcrit(fit.update(". ~ . + I(Days^2)"))
    )


def test_power_copies_whole_series(gappy):
    fit = lp.gls("Reaction ~ Days", gappy, DAYS)
    table = fit.power("Days", fixef={"Days": 0}, along="Subject", sizes=[36], nsim=200, seed=1)
    assert table["nobs"].item() == 2 * fit.nobs()
    assert table["power"].item() < 0.12


@pytest.mark.parametrize("arguments", [{"value": 0.5}, {"fixed": True}, {"form": "~ t | id"}])
@pytest.mark.parametrize("structure", [lp.corAR1, lp.corARMA, lp.corExp, lp.corSymm])
def test_nlmes_values_are_refused_by_name(structure, arguments):
    with pytest.raises(lp.ArgumentError, match="no value to start from or to hold fixed"):
        structure(*[0.5] * ("form" in arguments), **arguments)


@pytest.mark.parametrize("times", ["I(7 * Days)", "I(round(30.4 * Days))"])
def test_arma_refuses_rows_that_are_never_single_steps_apart(gappy, times):
    with pytest.raises(lp.DataError, match="counts the occasions"):
        lp.gls("Reaction ~ 1", gappy, lp.corARMA(f"~ {times} | Subject", p=2))


@pytest.mark.parametrize("structure", [lp.corCAR1("~ I(Days / 1e5) | Subject"), lp.corAR1("~ I(Days * 1e5) | Subject")])
def test_a_phi_that_prints_as_0_or_1_comes_with_that_of_neighbouring_rows(gappy, structure):
    Phi = lp.tidy(lp.gls("Reaction ~ Days", gappy, DAYS)).set_index("term").loc["cor_Phi", "estimate"]
    assert f"which is {Phi:.3g} over the typical gap" in str(lp.gls("Reaction ~ Days", gappy, structure))


@pytest.mark.parametrize("term", ["us", "ar1h"])
def test_a_baseline_among_the_changes_from_it_is_named(term):
    sleep = lp.load_dataset("sleepstudy").query("Days < 4")
    change = sleep["Reaction"] - sleep.groupby("Subject", observed=True)["Reaction"].transform("first")
    with pytest.raises(lp.DataError, match="falls to zero where .Days = 0"):
        lp.mmrm(f"change ~ factor(Days) + {term}(Days | Subject)", sleep.assign(change=change))


def test_the_dispersion_is_a_component():
    growth = lp.load_dataset("Orthodont")
    fit = lp.lmer("log(distance) ~ age + offset(age / 50) + (1 | Subject)", growth, dispformula="~ Sex + scale(age)")
    delta = lp.fixef(fit, component="disp").to_numpy()
    covariance = lp.vcov(fit, component="disp").to_numpy()
    names = ["(Intercept)", "age", "disp_(Intercept)", "disp_SexFemale", "disp_scale(age)"]
    assert list(lp.fixef(fit, component="all").index) == list(lp.model_matrix(fit, component="all")) == names
    assert_close(lp.vcov(fit, component="all").loc[names[2:], names[2:]], covariance, 1e-12)
    assert list(lp.coef(fit)["Subject"]) == names[:2]

    rows = np.array([[1, 0, 0], [1, 1, 0]])
    sds = lp.emmeans(fit, "Sex", component="disp", type="response").to_frame()
    assert_close(sds["response"], np.exp(rows @ delta), 1e-9)
    assert_close(sds["SE"], np.exp(rows @ delta) * np.sqrt(np.diag(rows @ covariance @ rows.T)), 1e-9)
    slopes = lp.emtrends(fit, "Sex", "age", component="disp").to_frame()["age.trend"]
    assert_close(slopes, [delta[2] / growth["age"].std()] * 2, 1e-6)
    wald = (delta**2 / covariance.diagonal())[1:]
    assert_close(lp.anova(fit, component="disp")["Chisq"], wald, 1e-9)
    assert_close(lp.joint_tests(fit, component="disp")["F.ratio"], wald, 1e-5)
    for call in (lambda: lp.vcov(fit, "CR2", component="disp"), lambda: lp.anova(fit, vcov="CR2", component="disp")):
        with pytest.raises(lp.ArgumentError, match="only for its mean"):
            call()


def test_sums_of_squares_need_one_residual_variance(gappy):
    assert "Sum Sq" in lp.anova(lp.gls("Reaction ~ Days", gappy, DAYS))
    for fit in (
        lp.gls("Reaction ~ Days", gappy, dispformula="~ Days"),
        lp.mmrm("Reaction ~ Days + cs(Days | Subject)", gappy),
    ):
        assert list(lp.anova(fit)) == ["NumDF", "DenDF", "F value", "Pr(>F)"]
        assert list(lp.anova(fit, ddf="lme4")) == ["npar", "F value"]


SYMMETRIC = lp.corCompSymm("~ 1 | Subject")


def arma(p, q):
    return lp.corARMA("~ Days | Subject", p=p, q=q)


@pytest.mark.parametrize(
    ("small", "large", "is_nested"),
    [
        ({}, {"correlation": DAYS}, True),
        ({"correlation": IN_ORDER}, {"correlation": arma(1, 1)}, True),
        ({"correlation": DAYS}, {"correlation": DAYS, "dispformula": "~ Days"}, True),
        ({"correlation": DAYS}, {"correlation": lp.corExp("~ Days | Subject", nugget=True)}, True),
        ({"correlation": SYMMETRIC}, {"correlation": DAYS, "formula": INTERCEPTS}, True),
        ({"correlation": DAYS}, {"formula": "Reaction ~ Days + ar1(0 + factor(Days) | Subject)"}, True),
        ({"dispformula": "~ Days"}, {"dispformula": "~ factor(Days)"}, True),
        ({"weights": "1 / (Days + 1)"}, {"dispformula": "~ log(Days + 1)"}, True),
        ({"weights": "Days + 1"}, {"weights": "3 * (Days + 1)", "correlation": DAYS}, True),
        ({"correlation": SYMMETRIC}, {"correlation": arma(2, 0)}, False),
        ({"correlation": DAYS}, {"correlation": arma(0, 2)}, False),
        ({"correlation": arma(0, 1)}, {"correlation": arma(2, 0)}, False),
        ({"correlation": lp.corAR1("~ 1 | Days")}, {"correlation": arma(2, 0)}, False),
        ({"correlation": DAYS}, {"dispformula": "~ factor(Days)"}, False),
        ({"dispformula": "~ Days"}, {"dispformula": "~ Subject"}, False),
        ({"weights": "Days + 1"}, {"correlation": DAYS}, False),
    ],
)
def test_a_comparison_says_if_the_residuals_are_not_nested(sleep, small, large, is_nested):
    def fit(formula="Reaction ~ Days", **options):
        return (lp.lmer if "|" in formula else lp.gls)(formula, sleep, REML=False, **options)

    printed = str(lp.anova(fit(**large), fit(**small), names=["large", "small"]))
    assert ("structure of small is not nested in that of large" not in printed) == is_nested


def test_the_structures_of_mmrm_nest_as_their_matrices_do():
    growth = lp.load_dataset("Orthodont")
    fits = {name: lp.mmrm(f"distance ~ age + {name}(age | Subject)", growth) for name in MMRM_STRUCTURES}
    for small, large in [("ar1", "toep"), ("cs", "toep"), ("ar1h", "adh"), ("cs", "csh"), ("toeph", "us")]:
        assert "not nested" not in str(lp.anova(fits[small], fits[large]))
    for small, large in [("cs", "ar1h"), ("ar1", "csh"), ("cs", "ad"), ("toep", "adh"), ("toep", "csh")]:
        assert "not nested" in str(lp.anova(fits[small], fits[large]))


def test_shuffled_rows_do_not_hide_that_residuals_are_nested(sleep):
    small = lp.gls("Reaction ~ Days", sleep, DAYS, dispformula="~ Days")
    large = lp.gls("Reaction ~ Days", sleep.sample(frac=1, random_state=1), arma(2, 0), dispformula="~ Days")
    assert "not nested" not in str(lp.anova(small, large))
