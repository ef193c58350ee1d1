"""Profile intervals, against lme4 and against the definition on a dense likelihood."""

import numpy as np
import pytest
from scipy import optimize, stats
from support import QUIET, assert_close, fit_case, reference
from textbook import random_model

import lmerpy as lp
from lmerpy.inference import profile_search

CASES = reference("inference")["reading"]
# Before SciPy 1.16, the SLSQP that serves as an oracle here reports its own steps beyond the bounds.
pytestmark = pytest.mark.filterwarnings("ignore:Values in x were outside bounds:RuntimeWarning")

CUTOFF = stats.chi2.ppf(0.95, 1)


def test_sleepstudy_matches_lme4(slopes):
    lme4 = [[14.3815, 37.7160], [3.8012, 8.7534], [-0.4815, 0.6850], [22.8983, 28.8580], [237.6807, 265.1295]]
    np.testing.assert_allclose(lp.confint(slopes).iloc[:5], lme4, atol=3e-4)


def test_near_a_boundary_the_ends_are_exact_where_lme4s_splines_are_not():
    case = CASES[0]
    data, fit = lp.load_dataset("sleepstudy").iloc[case["rows"]], lp.refitML(fit_case(case))
    x, subject = np.column_stack([np.ones(len(data)), data["Days"]]), data["Subject"].cat.codes.to_numpy()

    def deviance(at):
        covariance = np.outer(at[:2], at[:2]) * [[1, at[2]], [at[2], 1]]
        v = x @ covariance @ x.T * (subject[:, None] == subject) + at[3] ** 2 * np.eye(len(x))
        residual = data["Reaction"].to_numpy() - x @ at[4:]
        return np.linalg.slogdet(2 * np.pi * v)[1] + residual @ np.linalg.solve(v, residual)

    for place, end in enumerate(lp.confint(fit).iloc[:3, 0]):
        bounds = [(0, None), (0, None), (-1, 1), (1, None), (None, None), (None, None)]
        bounds[place] = (end, end)
        lowest = optimize.minimize(deviance, [20, 6, 0.1, 25, 250, 10], bounds=bounds, method="SLSQP", tol=1e-11).fun
        assert lowest - lp.deviance(fit) == pytest.approx(CUTOFF, abs=1e-3)


@pytest.mark.parametrize("case", CASES[1:], ids=lambda case: case["formula"])
def test_profile_intervals_match_lme4(case):
    intervals, expected = lp.confint(fit_case(case)), np.array(case["profile"]["data"])
    assert list(intervals.index) == case["profile"]["index"]
    assert np.all(np.abs(intervals.to_numpy() - expected) < 1e-3 * np.diff(expected))


@pytest.mark.parametrize("kind", ["diag hom", "cs", "cs hom", "ar1", "ar1 het"])
def test_each_end_raises_the_dense_deviance_by_the_cutoff(kind):
    model = random_model(11, "single", [kind], weighted=True, n=90, levels=(10, 6))
    fit = lp.lmer(model.formula, model.data, REML=False, weights="w", control=QUIET)
    intervals, lags = lp.confint(fit), np.abs(np.subtract.outer(range(3), range(3)))
    sds = intervals.index.str.startswith("sd_")
    bounds = [(1e-9, None)] * sds.sum() + [(-0.5 if "cs" in kind else -1, 1)] * (kind != "diag hom") + [(0.1, None)]

    def deviance(x):
        own, rho = np.resize(x[sds], 3), x[-4] * (kind != "diag hom")
        v = x[-3] ** 2 * model.marginal(
            {"g": np.outer(own, own) * rho ** (lags if "ar1" in kind else lags > 0) / x[-3] ** 2}
        )
        residual = model.data["y"].to_numpy() - model.x @ x[-2:]
        return np.linalg.slogdet(2 * np.pi * v)[1] + residual @ np.linalg.solve(v, residual)

    start, bounds = lp.bootMer(fit, nsim=1).t0.to_numpy(), [*bounds, (None, None), (None, None)]
    for place in (0, len(start) - 4, len(start) - 3, len(start) - 1):
        for end in intervals.iloc[place]:
            held = [(end, end) if i == place else each for i, each in enumerate(bounds)]
            is_rho = np.arange(len(start)) == len(start) - 4
            starts = [start, *(np.where(is_rho, rho, np.where(sds, 1.0, start)) for rho in (-0.45, 0.1, 0.8))]
            lowest = min(optimize.minimize(deviance, x, bounds=held, method="SLSQP", tol=1e-10).fun for x in starts)
            rise = lowest - lp.deviance(fit)
            at_boundary = end in (0, 1, -1, -0.5)
            assert (rise < CUTOFF) if at_boundary else rise == pytest.approx(CUTOFF, abs=2e-3), (place, end, rise)


def test_a_true_boundary_is_reported_as_one():
    dyestuff2 = lp.confint(lp.lmer("Yield ~ (1 | Batch)", lp.load_dataset("Dyestuff2"), control=QUIET))
    assert dyestuff2.iloc[0].tolist() == [0, pytest.approx(2.084, abs=1e-3)]
    orthodont = lp.confint(lp.lmer("distance ~ age * Sex + (age | Subject)", lp.load_dataset("Orthodont")))
    assert orthodont.loc["sd_age|Subject"].iloc[0] == 0
    assert orthodont.loc["cor_age.(Intercept)|Subject"].tolist() == [-1, 1]


def test_a_failed_search_is_not_reported_as_a_boundary(slopes, monkeypatch):
    monkeypatch.setattr(profile_search, "_MOST_ROUNDS", 1)
    with pytest.warns(lp.ConvergenceWarning, match="could not be followed"):
        assert lp.confint(slopes, "sd_Days|Subject").isna().all(axis=None)


def test_intervals_follow_units_and_origins(slopes, sleep):
    moved = sleep.assign(Days=sleep["Days"] * 86400 + 1.7e9, Reaction=sleep["Reaction"] / 1000)
    intervals, expected = lp.confint(lp.update(slopes, data=moved)), lp.confint(slopes)
    assert intervals.notna().all(axis=None)
    for name, unit in (("sd_Days|Subject", 86400e3), ("Days", 86400e3), ("sigma", 1e3)):
        assert_close(intervals.loc[name] * unit, expected.loc[name], 1e-4)


def test_the_curves_pass_through_the_estimates_and_the_intervals(slopes):
    curves = lp.profile(slopes, ["sigma", "Days"], alphamax=0.05)
    ends = curves.to_frame().groupby(".par", sort=False)[".focal"].agg(["min", "max"])
    assert_close(ends, lp.confint(curves), 1e-4)
    assert_close(curves.to_frame().query("`.zeta` == 0")["sigma"], [lp.sigma(lp.refitML(slopes))] * 2)


def test_least_squares_gets_exact_intervals(sleep):
    fit = lp.lm("Reaction ~ Days", sleep)
    line = stats.linregress(sleep["Days"], sleep["Reaction"])
    assert_close(lp.confint(fit).loc["Days"], stats.t.interval(0.95, 178, line.slope, line.stderr))
    assert_close(lp.confint(fit).loc["sigma"], lp.sigma(fit) * np.sqrt(178 / stats.chi2.ppf([0.975, 0.025], 178)))


@pytest.mark.parametrize("method", ["profile", "Wald", "boot"])
def test_a_model_without_variances_has_no_intervals_for_them(method):
    fit = lp.glm("cbind(yes, 20 - yes) ~ x", {"x": [1, 2, 3, 4], "yes": [2, 7, 12, 17]}, "binomial")
    assert lp.confint(fit, "theta_", method, nsim=2, seed=1).shape == (0, 2)
    with pytest.raises(lp.ArgumentError, match="chooses no parameter"):
        lp.profile(fit, "theta_")


def test_parameters_are_chosen_by_any_collection_of_names_or_positions(slopes):
    error = np.sqrt(lp.vcov(slopes).loc["Days", "Days"])
    expected = stats.norm.interval(0.95, lp.fixef(slopes)["Days"], error)
    for parm in ({"Days"}, {"Days": 1}.keys(), np.array([5]), np.str_("Days"), -1):
        assert lp.confint(slopes, parm, "Wald").loc["Days"].tolist() == pytest.approx(expected)
    for parm in ([False, False, False, False, True, True], np.arange(6) > 3, slice(4, 6), [["Days"]]):
        with pytest.raises(lp.ArgumentError):
            lp.confint(slopes, parm, "Wald")
