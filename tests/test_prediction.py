"""`predict` and `simulate`."""

import numpy as np
import pandas as pd
import pytest
from support import INTERCEPTS, QUIET, SLOPES, assert_close

import lmerpy as lp


@pytest.mark.parametrize(
    "right",
    [
        "Days + (1 | Subject) + (0 + Days | Subject)",
        "scale(Days) + (scale(Days) | Subject)",
        "poly(Days, 2) + (poly(Days, 2) || Subject)",
        "bs(Days, 4) + (ns(Days, 2) | Subject)",
        "I(Days - mean(Days)) + (cut(Days, 2) | Subject)",
        "factor(9 - Days, levels = Days) + (1 | Subject)",
        "factor(Days) + (1 | Subject/I(Days > 4))",
    ],
)
def test_a_row_predicts_as_fitted_alone_or_in_a_batch(sleep, right):
    fit = lp.lmer(f"Reaction ~ {right}", sleep, control=QUIET)
    assert_close(fit.predict(sleep), fit.fitted())
    assert_close(fit.predict(sleep.iloc[[37]]), fit.fitted().iloc[[37]])
    assert_close(fit.predict(sleep.iloc[37]), fit.fitted().iloc[[37]])


def test_only_the_requested_terms_need_columns(slopes):
    intercept, slope = slopes.fixef()
    assert_close(slopes.predict({"Days": [2, None]}, re_form="~0"), [intercept + 2 * slope, np.nan])
    assert_close(slopes.predict({"Days": [None], "Subject": [None]}), [np.nan])
    assert slopes.predict({"Days": [], "Subject": []}).empty
    with pytest.raises(lp.DataError, match="'Subject'"):
        slopes.predict({"Days": [2]})


def test_part_of_a_term(slopes):
    expected = slopes.fixef() @ [1, 2] + slopes.ranef()["Subject"].loc["308", "(Intercept)"]
    assert_close(slopes.predict({"Days": 2, "Subject": "308"}, re_form="~(1 | Subject)"), [expected])


@pytest.mark.parametrize("fitted_as", [str, int, float])
@pytest.mark.parametrize("given", [308, 308.0, "308", "308.0", " 308"])
def test_an_id_of_another_type_is_the_same_group(sleep, fitted_as, given):
    fit = lp.lmer(SLOPES, sleep.astype({"Subject": fitted_as}))
    assert_close(fit.predict({"Days": [0], "Subject": [given]}, allow_new_levels=True), fit.fitted()[:1])


def test_new_groups_must_be_allowed(slopes):
    new = {"Days": [0], "Subject": ["new"]}
    assert_close(slopes.predict(new, allow_new_levels=True), slopes.fixef()[:1])
    with pytest.raises(lp.DataError, match="'new'.*allow_new_levels"):
        slopes.predict(new)


@pytest.mark.parametrize("term", ["factor(Days)", "relevel(factor(Days), '3')", "C(Days, levels = 0:9)"])
def test_an_unseen_fixed_level_is_an_error(sleep, term):
    fit = lp.lmer(f"Reaction ~ {term} + (1 | Subject)", sleep)
    with pytest.raises(lp.DataError, match="'10'"):
        fit.predict({"Days": [10], "Subject": ["308"]}, allow_new_levels=True)


def test_offsets_come_from_the_new_data(sleep):
    data, new = sleep.assign(o=sleep["Days"] ** 2), {"Days": [3], "Subject": ["308"], "o": [100]}
    expected = lp.lmer("Reaction - o ~ Days + (1 | Subject)", data).predict(new) + 100
    assert_close(lp.lmer(f"{INTERCEPTS} + offset(o)", data).predict(new), expected)
    assert_close(lp.lmer(INTERCEPTS, data, offset="o").predict(new), expected)
    from_array = lp.lmer(INTERCEPTS, data, offset=data["o"].to_numpy())
    assert_close(from_array.predict(new, offset=[100]), expected)
    with pytest.raises(lp.ArgumentError, match="offset="):
        from_array.predict(new)


def test_aliased_columns_stay_dropped(slopes, sleep):
    data = sleep.assign(Hours=24 * sleep["Days"])
    with pytest.warns(lp.RankWarning, match="'Hours'"):
        fit = lp.lmer("Reaction ~ Days + Hours + (Days | Subject)", data)
    assert_close(fit.predict(data), slopes.fitted(), 1e-6)
    with pytest.warns(lp.RankWarning, match="'Hours'"):
        assert_close(fit.refit(sleep["Reaction"]).fixef(add_dropped=True), [*slopes.fixef(), np.nan])


def assert_moments(draws, mean, covariance):
    """Each mean and covariance lies within 4.5 of its own standard errors."""
    count, variances = draws.shape[1], np.diag(covariance)
    assert np.all(np.abs(draws.mean(axis=1) - mean) < 4.5 * np.sqrt(variances / count))
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / count)
    assert np.all(np.abs(np.cov(draws) - covariance) < 4.5 * errors)


def test_simulations_have_the_models_moments(sleep):
    fit, rows = lp.lmer(SLOPES, sleep, weights="1 + Days", offset="Days^2"), sleep[:20]
    z, subject = np.column_stack([np.ones(20), rows["Days"]]), rows["Subject"].to_numpy()
    between = z @ fit.VarCorr()["Subject"].to_numpy() @ z.T * (subject[:, None] == subject)
    within, population = np.diag(fit.sigma() ** 2 / (1 + rows["Days"])), z @ fit.fixef() + rows["Days"] ** 2
    assert_moments(fit.simulate(5000, seed=1)[:20], population, between + within)
    assert_moments(fit.simulate(5000, seed=1, use_u=True)[:20], fit.fitted()[:20], within)
    strangers = rows.assign(Subject=np.repeat(["a", "b"], 10))
    draws = fit.simulate(5000, seed=1, use_u=True, newdata=strangers, allow_new_levels=True)
    assert_moments(draws, population, between + within)


def test_simulations_repeat_with_a_seed(slopes):
    pd.testing.assert_frame_equal(slopes.simulate(2, seed=4), slopes.simulate(2, seed=np.random.default_rng(4)))


def test_an_offset_in_the_formula_cannot_be_added_twice(sleep):
    fit = lp.lmer("Reaction ~ offset(Days) + (1 | Subject)", sleep)
    with pytest.raises(lp.ArgumentError, match="Leave offset= out"):
        lp.predict(fit, sleep, offset="Days")
