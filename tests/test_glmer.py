"""Responses, simulation, refits, invariances and extensions of generalised models."""

import pickle
import re
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from support import Geometric, assert_close

import lmerpy as lp

HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"


@pytest.fixture
def cbpp():
    return lp.load_dataset("cbpp")


@pytest.fixture
def herds(cbpp):
    return lp.glmer(HERDS, cbpp, "binomial")


@pytest.fixture
def animals(cbpp):
    """One row for each animal."""
    rows = cbpp.loc[cbpp.index.repeat(cbpp["size"])]
    return rows.assign(ill=rows.groupby(level=0).cumcount() < rows["incidence"]).reset_index(drop=True)


def assert_same_estimates(one, other, tolerance=1e-5):
    assert_close(lp.fixef(one), lp.fixef(other), tolerance)
    assert_close(lp.getME(one, "theta"), lp.getME(other, "theta"), tolerance)
    assert_close(lp.vcov(one), lp.vcov(other), 10 * tolerance)


@pytest.mark.parametrize(
    ("response", "success"),
    [
        (lambda ill: ill, "TRUE"),
        (lambda ill: ill.astype(int), None),
        (lambda ill: np.where(ill, "sick", "healthy"), "sick"),
        (lambda ill: pd.Categorical(np.where(ill, "ill", "well"), ["well", "ill"]), "ill"),
    ],
)
def test_true_or_the_second_level_is_the_success(herds, animals, response, success):
    fit = lp.glmer("y ~ period + (1 | herd)", animals.assign(y=response(animals["ill"])), "binomial")
    assert_same_estimates(fit, herds)
    assert re.findall("success is '(.*)'", str(lp.summary(fit))) == [success] * bool(success)


def test_rows_without_trials_or_weight_are_dropped(cbpp):
    rest = lp.glmer(HERDS, cbpp.iloc[2:], "binomial")
    weightless = lp.glmer(HERDS, cbpp, "binomial", weights=1.0 * (np.arange(56) > 1))
    cbpp.loc[cbpp.index[:2], ["incidence", "size"]] = 0
    for fit in (weightless, lp.glmer(HERDS, cbpp, "binomial")):
        assert_same_estimates(fit, rest)
        assert lp.logLik(fit) == pytest.approx(lp.logLik(rest))
        assert lp.refit(fit, lp.simulate(fit, seed=1)).fitted().index.equals(cbpp.index[2:])


@pytest.mark.parametrize(("formula", "family"), [(HERDS, "binomial"), ("incidence ~ period + (1 | herd)", "poisson")])
def test_weights_count_rows(cbpp, formula, family):
    counts = 1 + np.arange(56) % 3
    weighted, repeated = lp.glmer(formula, cbpp, family, weights=counts), cbpp.loc[cbpp.index.repeat(counts)]
    assert lp.logLik(weighted) == pytest.approx(lp.logLik(lp.glmer(formula, repeated, family)))


def test_simulating_cbind_gives_counts_of_its_own_trials(cbpp):
    fit = lp.glmer(HERDS, cbpp, "binomial", weights=np.full(56, 3))
    draws, chance = lp.simulate(fit, 4000, seed=1, use_u=True), lp.fitted(fit)
    variance = cbpp["size"] * chance * (1 - chance)
    assert draws.eq(draws.round()).all(axis=None)
    assert ((draws.mean(axis=1) - cbpp["size"] * chance).abs() < 4 * np.sqrt(variance / 4000)).all()
    assert (draws.var(axis=1) / variance).mean() == pytest.approx(1, abs=0.03)


def test_new_rows_take_trials_from_their_columns_or_weights(herds):
    new = pd.DataFrame({"period": 1, "herd": 1, "incidence": 0, "size": [10**7, 0, np.nan]})
    expected = [10**7 * lp.fitted(herds).iloc[0], np.nan, np.nan]
    assert_close(lp.simulate(herds, seed=1, use_u=True, newdata=new)["sim_1"], expected, 2e-3)
    bare = new[["period", "herd"]]
    assert_close(lp.simulate(herds, seed=1, use_u=True, newdata=bare, weights=new["size"])["sim_1"], expected, 2e-3)
    with pytest.raises(lp.DataError, match="needs its numbers of trials"):
        lp.simulate(herds, newdata=bare)


def test_refit_takes_what_simulate_gives(herds, cbpp):
    shares = lp.glmer("I(incidence / size) ~ period + (1 | herd)", cbpp, "binomial", weights="size")
    counts = lp.simulate(herds, seed=1)["sim_1"]
    afresh = lp.glmer(HERDS, cbpp.assign(incidence=counts), "binomial")
    assert_same_estimates(lp.refit(herds, counts), afresh)
    assert_same_estimates(lp.refit(herds, np.column_stack([counts, cbpp["size"] - counts])), afresh)
    assert_same_estimates(lp.refit(shares, lp.simulate(shares, seed=1)), afresh)


@pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
@pytest.mark.parametrize(
    ("data", "formula", "family", "options"),
    [
        ("cbpp", HERDS, "binomial", {"weights": "1 + size %% 2"}),
        ("cbpp", HERDS, lp.binomial("cloglog"), {"nAGQ": 5}),
        ("cbpp", "incidence ~ offset(log(size)) + (1 | herd)", "poisson", {"nAGQ": 0}),
        ("grouseticks", "TICKS ~ YEAR + (1 | LOCATION)", "negative_binomial", {}),
        ("sleepstudy", "Reaction ~ Days + (Days | Subject)", lp.Gamma("log"), {}),
    ],
)
def test_each_bootstrap_replicate_is_the_fit_of_its_response(data, formula, family, options):
    def gaps(replicate):
        afresh = lp.refit(replicate)
        stale = np.abs(replicate.response.y - replicate.y).max()
        return [stale, replicate.logLik() - afresh.logLik(), (replicate.residuals() - afresh.residuals()).abs().max()]

    boot = lp.bootMer(lp.glmer(formula, lp.load_dataset(data), family, **options), gaps, nsim=6, seed=1)
    assert (boot.t.abs() < [1e-300, 1e-6, 1e-3]).all(axis=None)


def test_the_bootstrap_spread_is_near_the_standard_errors(herds):
    boot = lp.bootMer(herds, lp.fixef, nsim=400, seed=1)
    assert boot.t.std().to_numpy() == pytest.approx(np.sqrt(np.diag(lp.vcov(herds))), rel=0.2)


def test_draws_outside_the_range_are_reported():
    rng, g = np.random.default_rng(1), np.arange(120) % 6
    data = {"y": rng.gamma(20, np.array([1, 2, 2, 3, 9, 20])[g] / 20), "g": g}
    fit = lp.glmer("y ~ (1 | g)", data, lp.Gamma("identity"))
    with pytest.warns(lp.DataWarning, match="draws are NaN"):
        lp.simulate(fit, 50, seed=1)
    with pytest.warns(lp.ConvergenceWarning, match="left out"):
        assert 0 < lp.bootMer(fit, nsim=30, seed=1).failed < 30


def test_offsets_come_from_the_new_data(cbpp):
    doubled = cbpp.assign(size=2 * cbpp["size"])
    fit = lp.glmer("incidence ~ period + offset(log(size)) + (1 | herd)", cbpp, "poisson")
    assert_close(lp.predict(fit, doubled, type="response"), 2 * lp.fitted(fit))
    given = lp.glmer("incidence ~ period + (1 | herd)", cbpp, "poisson", offset=np.log(cbpp["size"]))
    assert_close(lp.predict(given, doubled, offset=np.log(doubled["size"])), lp.predict(fit, doubled))
    with pytest.raises(lp.ArgumentError, match="Pass offset="):
        lp.predict(given, doubled)


def test_a_constant_offset_moves_only_the_intercept(cbpp):
    plain = lp.glmer("incidence ~ period + (1 | herd)", cbpp, "poisson")
    assert_close(lp.update(plain, offset=np.full(56, 40.0)).fixef(), plain.fixef() - [40, 0, 0, 0], 1e-6)


@pytest.mark.parametrize("family", [lp.Gamma(), lp.Gamma("log"), lp.inverse_gaussian(), lp.gaussian("log")], ids=str)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_and_order_change_nothing(sleep, family, unit):
    fit = lp.glmer("Reaction ~ Days + (Days | Subject)", sleep, family)
    other = sleep.assign(Reaction=sleep["Reaction"] * unit, Days=1.7e9 + 86400 * sleep["Days"])
    moved = lp.update(fit, data=other.sample(frac=1, random_state=1))
    assert_close(lp.fitted(moved).sort_index() / unit, lp.fitted(fit), 1e-5)
    assert lp.logLik(moved) + 180 * np.log(unit) == pytest.approx(lp.logLik(fit), abs=1e-6)
    assert moved.summary().coefficients.iloc[1, 2] == pytest.approx(fit.summary().coefficients.iloc[1, 2], rel=1e-4)


def test_vast_counts_leave_the_standard_error_of_a_mean_of_groups():
    rng, g = np.random.default_rng(1), np.arange(400) % 20
    effects = rng.normal(20, 0.5, 20)
    fit = lp.glmer("y ~ (1 | g)", {"y": rng.poisson(np.exp(effects[g])), "g": g}, "poisson")
    assert lp.vcov(fit).iloc[0, 0] == pytest.approx(effects.var() / 20, rel=5e-3)


def test_fits_compare_across_nagq(herds):
    assert lp.AIC(lp.update(herds, nAGQ=25)) == pytest.approx(lp.AIC(herds), abs=0.1)


def test_a_fit_pickles(herds):
    assert str(lp.summary(pickle.loads(pickle.dumps(herds)))) == str(lp.summary(herds))


def test_the_default_family_is_a_linear_fit_by_maximum_likelihood(slopes, sleep):
    assert lp.logLik(lp.glmer(slopes.formula, sleep, "gaussian")) == pytest.approx(lp.logLik(lp.refitML(slopes)))


def test_no_family_passes_for_another():
    families = [lp.binomial, lp.poisson, lp.negative_binomial, lp.Gamma, lp.inverse_gaussian, lp.gaussian]
    assert all(issubclass(one, other) == (one is other) for one in families for other in families)


class Gumbel(lp.Link):
    def link(self, mu):
        return -np.log(-np.log(mu))

    def mean(self, eta):
        return np.exp(-np.exp(-eta))

    def slopes(self, eta):
        first = self.mean(eta) * np.exp(-eta)
        return first, first * np.expm1(-eta)


def test_a_users_link(cbpp):
    fit = lp.glmer("cbind(size - incidence, incidence) ~ period + (1 | herd)", cbpp, lp.binomial(Gumbel()))
    mirrored = lp.glmer(HERDS, cbpp, lp.binomial("cloglog"))
    assert_close(-lp.fixef(fit), lp.fixef(mirrored), 1e-5)
    assert "( gumbel )" in str(fit)


class Normal(lp.Family):
    links: ClassVar = {"mu": "identity", "sigma": "log"}
    single = ("sigma",)
    meanings: ClassVar = {"sigma": "SD"}

    def log_density(self, y, mu, sigma, xp):
        return -(((y - mu) / sigma) ** 2) / 2 - xp.log(sigma * xp.sqrt(2 * xp.pi))

    def draw(self, mu, sigma, rng):
        return rng.normal(mu, sigma)

    def mean(self, mu, sigma):
        return mu

    def typical(self, y):
        return {"mu": y.mean(), "sigma": y.std()}


def test_a_users_family():
    fit = lp.glmer("TICKS ~ YEAR + (1 | LOCATION)", lp.load_dataset("grouseticks"), Geometric, nAGQ=25)
    same = lp.update(fit, family=lp.negative_binomial(theta=1))  # the two take other curvatures, to the same integral
    assert_same_estimates(fit, same)
    assert (lp.logLik(fit), lp.deviance(fit)) == pytest.approx((lp.logLik(same), lp.deviance(same)))
    assert lp.bootMer(fit, nsim=3, seed=1).failed == 0


def test_a_users_family_with_a_dispersion(slopes, sleep):
    fit, linear = lp.glmer(slopes.formula, sleep, Normal()), lp.refitML(slopes)
    assert lp.logLik(fit) == pytest.approx(lp.logLik(linear), abs=1e-6)
    assert_close(lp.VarCorr(fit).to_frame()["sdcor"], lp.VarCorr(linear).to_frame()["sdcor"], 1e-4)
