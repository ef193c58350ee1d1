"""Fits by the iterative solver: their agreement with exact ones, the choice between the two, and what users see."""

import re
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from support import QUIET, assert_close

import lmerpy as lp
from lmerpy import limits, progress
from lmerpy.numerics import costs, krylov, pattern, threads
from lmerpy.numerics.z_matrix import FactorColumns, ZMatrix

CROSSED = "y ~ x + (1 | user) + (1 | film)"
ITERATIVE = {"solver": "iterative", "check_conv_singular": "ignore"}


def popular(rng, levels, rows):
    weights = 1 / np.arange(10, levels + 10)
    return rng.choice(levels, rows, p=weights / weights.sum())


@pytest.fixture(scope="module")
def ratings():
    rng = np.random.default_rng(0)
    user = rng.integers(800, size=8000)
    film = popular(rng, 300, len(user))
    x = rng.normal(size=len(user))
    by_user, by_film = rng.normal(0, 0.5, (2, 800))[:, user], rng.normal(0, 0.5, (3, 300))
    eta = 0.1 * x + by_user[0] + by_film[0, film] + x * (by_user[1] + by_film[1, film]) + by_film[2, film % 80]
    columns = {"user": user, "film": film, "director": film % 80, "x": x, "noise": rng.normal(size=len(x))}
    return pd.DataFrame(columns).assign(y=rng.normal(eta), liked=rng.logistic(size=len(x)) < eta)


def movers(sd, pupils=6000, schools=1500):
    """Nearly nested: each year a tenth of the pupils change school."""
    rng = np.random.default_rng(0)
    path = [rng.integers(schools, size=pupils)]
    for _ in range(2):
        path.append(np.where(rng.random(pupils) < 0.1, rng.integers(schools, size=pupils), path[-1]))
    school = np.concatenate(path)
    x, pupil = np.divmod(np.arange(3 * pupils), pupils)
    y = rng.normal(0.3 * x + sd * (rng.normal(size=pupils)[pupil] + rng.normal(size=schools)[school]))
    return pd.DataFrame({"y": y, "x": x, "user": pupil, "film": school})


@pytest.fixture(scope="module")
def pair(ratings):
    return lp.lmer(CROSSED, ratings, control=ITERATIVE), lp.lmer(CROSSED, ratings)


def stated_error(printed):
    return float(re.search(r"Monte Carlo standard error of ([\d.e-]*\d)", str(printed))[1])


def assert_same_estimates(iterative, exact):
    ours, theirs = iterative.summary().coefficients, exact.summary().coefficients
    assert (np.abs(ours["Estimate"] - theirs["Estimate"]) < 0.02 * theirs["Std. Error"]).all()
    columns = ours.columns.intersection(["Std. Error", "df"])
    assert_close(ours[columns], theirs[columns], 0.005)
    assert_close(*(fit.VarCorr().to_frame()["sdcor"] for fit in (iterative, exact)), 0.005, floor=0.002)
    error = stated_error(iterative.summary())
    assert 2 * abs(iterative.logLik() - exact.logLik()) < 3 * error < 0.3


def assert_same_fit(iterative, exact):
    assert_same_estimates(iterative, exact)
    assert_close(*(fit.ranef().to_frame()["condsd"] for fit in (iterative, exact)), 0.03, floor=1e-7)


@pytest.mark.parametrize(
    ("fitter", "formula", "options"),
    [
        (lp.lmer, "y ~ x + (x | user) + (x | film) + (1 | director)", {}),
        (lp.lmer, "y ~ x + (1 | user) + (noise || film)", {"REML": False}),
        (lp.glmer, "liked ~ x + (1 | user) + (1 | film)", {"family": "binomial"}),
    ],
)
def test_fits_agree_with_the_exact_solver(ratings, fitter, formula, options):
    exact = fitter(formula, ratings, control=QUIET, **options)
    assert "iterative" not in str(exact)
    assert_same_fit(fitter(formula, ratings, control=ITERATIVE, **options), exact)


@pytest.mark.parametrize("sd", [1.5, 10])
def test_nearly_nested_designs_agree_with_the_exact_solver(sd):
    data = movers(sd)
    assert_same_fit(lp.lmer(CROSSED, data, control=ITERATIVE), lp.lmer(CROSSED, data))


@pytest.mark.parametrize("seed", range(4))
def test_a_small_factor_beside_nearly_nested_ones_agrees_with_the_exact_solver(seed):
    data = movers(sd=5, pupils=2000, schools=500)
    rng = np.random.default_rng(seed)
    data["rater"] = rng.integers(25, size=len(data))
    data["y"] += rng.normal(size=25)[data["rater"]]
    formula = f"{CROSSED} + (1 | rater)"
    assert_same_estimates(lp.lmer(formula, data, control=ITERATIVE), lp.lmer(formula, data))


def test_a_small_factor_does_not_spoil_the_precision_of_the_deviance():
    data = movers(sd=10, pupils=24_000, schools=6000)
    data["rater"] = np.random.default_rng(0).integers(25, size=len(data))
    data["y"] += np.linspace(-1, 1, 25)[data["rater"]]
    formula = f"{CROSSED} + (1 | rater)"
    assert_same_estimates(lp.lmer(formula, data, control=ITERATIVE), lp.lmer(formula, data))


def test_probes_are_added_until_the_error_is_small():
    data = movers(sd=10, pupils=24_000, schools=6000)
    iterative = lp.lmer(CROSSED, data, control=ITERATIVE)
    assert len(iterative.solution.cholesky.determinant_samples) > 32
    assert_same_estimates(iterative, lp.lmer(CROSSED, data))


def test_what_follows_a_fit_agrees(ratings, pair):
    new = ratings[:200].assign(film=ratings["film"].to_numpy()[200:400])
    for result, tolerance in (
        (lambda fit: fit.predict(new, se_fit=True, interval="prediction"), 0.01),
        (lambda fit: fit.hatvalues(), 0.02),
        (lambda fit: fit.summary(ddf="Kenward-Roger").coefficients[["Std. Error", "df"]], 0.005),
        (lambda fit: fit.confint([".sig02"]), 0.001),
        (lambda fit: fit.estimate(pair[1].simulate(2, seed=1).to_numpy(float).T)[0].sigma, 0.001),
    ):
        assert_close(*map(result, pair), tolerance, floor=1e-3 * tolerance)


@pytest.mark.parametrize("sd", [30, 100])
def test_leverage_survives_large_variances_in_both_factors(ratings, sd):
    """Each effect is then far less certain than the sum of a row's two."""
    by_user, by_film = np.random.default_rng(1).normal(0, sd, (2, 800))
    data = ratings.assign(y=ratings["noise"] + by_user[ratings["user"]] + by_film[ratings["film"]])
    fits = lp.lmer(CROSSED, data, control=ITERATIVE), lp.lmer(CROSSED, data)
    assert_same_fit(*fits)
    assert_close(*(fit.hatvalues() for fit in fits), 0.02)
    assert_close(*(fit.predict(se_fit=True).iloc[:, 1] for fit in fits), 0.01)


def test_nonlinear_fits_agree_with_the_exact_solver(ratings):
    rng = np.random.default_rng(1)
    by_user, by_film = rng.normal(size=(2, 800))
    top = 10 + by_user[ratings["user"]] + by_film[ratings["film"]]
    data = ratings.assign(y=top / (1 + np.exp(-2 * ratings["x"])) + ratings["noise"])
    curve = "y ~ SSlogis(x, Asym, xmid, scal) ~ (Asym | user) + (Asym | film)"
    assert_same_fit(lp.nlmer(curve, data, control=ITERATIVE), lp.nlmer(curve, data))


def test_tables_that_show_the_likelihood_give_its_error(pair):
    iterative, exact = pair
    table = lp.model_table(iterative, exact, names=["quick", "exact"]).to_text()
    assert "quick: by the iterative solver" in " ".join(table.split())
    assert stated_error(" ".join(table.split())) == stated_error(iterative) == stated_error(lp.step(iterative))
    assert "Monte Carlo" in lp.model_table(iterative, gof=["REMLcrit"]).to_text()
    assert "Monte Carlo" not in lp.model_table(iterative, gof=["nobs"]).to_text()
    assert "Monte Carlo" not in lp.model_table(exact).to_text()


def test_the_answer_depends_on_neither_the_cores_nor_the_order_of_rows(ratings, pair, monkeypatch):
    monkeypatch.setattr(threads, "_CORES", 1)
    assert lp.lmer(CROSSED, ratings, control=ITERATIVE).logLik() == pair[0].logLik()
    reordered = lp.lmer("y ~ x + (1 | film) + (1 | user)", ratings[::-1], control=ITERATIVE)
    assert reordered.logLik() == pytest.approx(pair[0].logLik(), abs=1e-6)


@pytest.mark.parametrize("is_nearly_nested", [False, True])
def test_anova_shares_probes(pair, is_nearly_nested):
    if is_nearly_nested:
        data = movers(sd=3).assign(noise=lambda data: np.sin(np.arange(len(data))))
        pair = lp.lmer(CROSSED, data, control=ITERATIVE), lp.lmer(CROSSED, data)
    tables = [lp.anova(fit, fit.update(". ~ . + noise")) for fit in pair]
    error = stated_error(tables[0])
    assert error < stated_error(pair[0]) / 10
    assert tables[0]["Chisq"].iloc[1] == pytest.approx(tables[1]["Chisq"].iloc[1], abs=3 * error)
    assert "Monte Carlo" not in str(tables[1])


def test_a_variance_of_zero_is_no_worse_than_the_model_without_it(ratings):
    data = ratings.assign(half=np.arange(len(ratings)) % 2)
    data["y"] -= data.groupby("half")["y"].transform("mean")
    table = lp.lmer(CROSSED + " + (1 | half)", data, control=ITERATIVE).ranova()
    assert 0 <= table.loc["(1 | half)", "LRT"] < 0.2
    assert "for (1 | half)" in str(table)


def test_a_saved_fit_keeps_its_solver(ratings, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(costs.Costs, "affords", lambda self, exact: False)
        fit = lp.lmer(CROSSED, ratings)
    fit.save(tmp_path / "fit.lmerpy")
    loaded = lp.load(tmp_path / "fit.lmerpy")
    assert "iterative" in str(loaded)
    assert str(loaded.summary()) == str(fit.summary())
    assert "iterative" not in str(loaded.update(control={"solver": "cholesky"}))


def test_auto_returns_to_the_exact_solver_if_the_error_is_large(monkeypatch):
    data = movers(sd=10)
    monkeypatch.setattr(costs, "_AFFORDABLE", 0)
    monkeypatch.setattr(costs, "_WORTH_EXACTNESS", 0)
    monkeypatch.setattr("lmerpy.numerics.probing._MOST_DIRECTIONS", 16)
    monkeypatch.setattr("lmerpy.numerics.probing._MOST_PANELS", 2)
    monkeypatch.setattr("lmerpy.numerics.probing._PANELS_IF_HOPELESS", 2)
    assert "iterative" not in str(lp.lmer(CROSSED, data))
    monkeypatch.setattr(costs, "_MEMORY_SHARE", 0)
    with pytest.warns(lp.LmerpyWarning, match="only weakly crossed"):
        lp.lmer(CROSSED, data)


def pattern_of(rows, users, films, solver):
    rng = np.random.default_rng(0)
    drawn = rng.integers(users, size=rows), popular(rng, films, rows)
    codes = [np.unique(own, return_inverse=True)[1] for own in drawn]
    return ZMatrix([FactorColumns(own, own.max() + 1, np.ones((1, rows))) for own in codes], rows, solver).pattern


def test_auto_is_exact_where_that_is_affordable(monkeypatch):
    assert not pattern_of(200_000, 6000, 3700, "auto").is_iterative
    monkeypatch.setattr(pattern, "plan_for", lambda graph, splits: pytest.fail("ordered"))
    assert pattern_of(600_000, 40_000, 30_000, "auto").is_iterative


def test_hubs_go_last():
    found = pattern_of(80_000, 12_000, 8000, "cholesky")
    assert found.plan.size < found.m**2 / 4


def test_hubs_in_both_factors_leave_the_factor_sparse():
    weights = 1 / np.arange(1, 5001)
    drawn = np.random.default_rng(0).choice(5000, (2, 60_000), p=weights / weights.sum())
    codes = [np.unique(own, return_inverse=True)[1] for own in drawn]
    found = ZMatrix(
        [FactorColumns(own, own.max() + 1, np.ones((1, 60_000))) for own in codes], 60_000, "cholesky"
    ).pattern
    assert found.plan.size < 0.7 * found.m**2


def test_advice_at_the_limit_fits_the_model(ratings, monkeypatch):
    monkeypatch.setattr(limits, "FACTOR_ENTRIES", 50_000)
    assert "iterative" in str(lp.lmer(CROSSED, ratings))
    with pytest.raises(lp.LimitError, match='solver="auto"') as refusal:
        lp.lmer(CROSSED, ratings, control={"solver": "cholesky"})
    assert "slopes" not in str(refusal.value)
    monkeypatch.setattr(limits, "FACTOR_ENTRIES", 10_000)
    with pytest.raises(lp.LimitError, match="You can give each group fewer random effects"):
        lp.lmer("y ~ x + (x | user) + (x | film)", ratings)
    with pytest.raises(lp.ArgumentError, match="solver"):
        lp.lmerControl(solver="cg")


def test_a_long_fit_shows_progress(ratings, monkeypatch, capsys):
    lp.lmer(CROSSED, ratings)
    assert not capsys.readouterr().err
    monkeypatch.setattr(pattern, "_SLOW", 0)
    monkeypatch.setattr(progress, "_DELAY", 0)
    lp.lmer(CROSSED, ratings)
    assert "Fitting" in capsys.readouterr().err


def test_an_interrupt_stops_the_other_threads(monkeypatch):
    monkeypatch.setattr(threads, "_CORES", 2)
    started = threading.Event()
    steps = []

    def slow_product(vectors, out):
        steps.append(started.set())
        threading.Event().wait(0.01)
        out[:] = np.geomspace(1, 1e12, len(vectors))[:, None] * vectors

    def task(part):
        if part == "solve":
            return krylov.conjugate_gradients(slow_product, np.ones((1000, 1)), np.zeros(1))
        started.wait()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.in_parallel(task, ["interrupted", "solve"])
    assert len(steps) < 1000


def test_both_of_two_optima_are_found():
    """The slope is 1 within users and -1 between them. Each has an optimum."""
    rng = np.random.default_rng(0)
    user = np.arange(2000) // 20
    film = rng.integers(80, size=len(user))
    between = 3 * rng.normal(size=100)[user]
    within = 0.4 * rng.normal(size=len(user))
    y = rng.normal(within - between + rng.normal(size=80)[film])
    data = {"y": y, "x": between + within, "user": user, "film": film}
    with warnings.catch_warnings(action="ignore", category=lp.ConvergenceWarning):
        exact = lp.lmer(CROSSED, data, control=QUIET)
        iterative = lp.lmer(CROSSED, data, control=ITERATIVE)
    assert len(iterative.rivals) == len(exact.rivals) == 1
    assert_same_fit(iterative, exact)


def test_a_response_of_the_films_alone_is_refused_before_the_search(ratings, monkeypatch):
    monkeypatch.setattr("lmerpy.models.linear.LinearLandscape", lambda *_: pytest.fail("searched"))
    with pytest.raises(lp.DataError, match="constant within groups"):
        lp.lmer(CROSSED, ratings.assign(y=np.sin(ratings["film"])))


def test_advice_for_models_that_need_the_exact_solver(ratings, monkeypatch):
    monkeypatch.setattr(limits, "FACTOR_ENTRIES", 50_000)
    with pytest.raises(lp.LimitError, match=r'glmer\(family="gaussian"\)'):
        lp.lmer(CROSSED, ratings, dispformula="~ x")
    assert "iterative" in str(lp.glmer(CROSSED, ratings, "gaussian", dispformula="~ x"))
    with pytest.raises(lp.LimitError, match="leave out correlation="):
        lp.lmer(CROSSED, ratings, correlation=lp.corAR1("~ 1 | user"))


def test_rare_events_that_inflate_the_sds_get_a_warning():
    """The true SDs are 1 and 0.7. The flat optimum also shows what the probes of the search do to the deviance."""
    rng = np.random.default_rng(0)
    user = rng.integers(1500, size=15_000)
    film = rng.integers(500, size=len(user))
    x = rng.normal(size=len(user))
    latent = 0.3 * x + rng.normal(size=1500)[user] + 0.7 * rng.normal(size=500)[film] + rng.logistic(size=len(x))
    data = {"y": latent > 6, "x": x, "user": user, "film": film}
    with pytest.warns(lp.LmerpyWarning, match=r"not reliable here: in 96% of the groups of \(1 \| user\)"):
        iterative, exact = (lp.glmer(CROSSED, data, "binomial", control=control) for control in (ITERATIVE, QUIET))
    assert 2 * abs(iterative.logLik() - exact.logLik()) < 3 * stated_error(iterative)


def test_the_highest_leverages_are_exact():
    data = movers(sd=10, pupils=12_000, schools=3000).sample(frac=0.5, random_state=0)
    ours, exact = (lp.lmer(CROSSED, data, control=control).hatvalues() for control in (ITERATIVE, QUIET))
    assert ours.max() < 1
    highest = ours.nlargest(30).index
    assert_close(1 - ours[highest], 1 - exact[highest], 0.02)


def test_a_loaded_fit_states_the_error_of_the_deviance_that_it_saved(monkeypatch, tmp_path):
    """As when an earlier release, with noisier estimates, wrote the file."""
    data = movers(sd=10)
    with monkeypatch.context() as patch:
        patch.setattr("lmerpy.numerics.probing._TARGET_ERROR", np.inf)
        lp.lmer(CROSSED, data, control=ITERATIVE).save(tmp_path / "fit.lmerpy")
    loaded = lp.load(tmp_path / "fit.lmerpy")
    gap = 2 * abs(loaded.logLik() - lp.lmer(CROSSED, data).logLik())
    assert 0.1 < gap < 3 * stated_error(loaded)
