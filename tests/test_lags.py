"""lag() in formulas, against a merge in pandas."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from support import assert_close

import lmerpy as lp

LAGGED = "y ~ lag(y, id, day) + lag(cue, id, day) + day + (1 | id)"
BY_HAND = "y ~ y_before + cue_before + day + (1 | id)"


def with_earlier(data, k=1):
    earlier = data[["id", "day", "y", "cue"]].assign(day=data["day"] + k)
    return data.merge(earlier, "left", ["id", "day"], suffixes=("", "_before")).set_axis(data.index)


@pytest.fixture(scope="module")
def diary():
    """Shuffled, with days left out and a missing response."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": np.repeat(list("abcdefghijkl"), 15), "day": np.tile(np.arange(15), 12)})
    data["cue"] = rng.choice(["left", "none", "right"], 180)
    data["y"] = np.repeat(rng.normal(size=12), 15) * 2 + rng.normal(size=180)
    data.loc[20, "y"] = np.nan
    return data.sample(160, random_state=1)


@pytest.fixture(scope="module")
def fit(diary):
    return lp.lmer(LAGGED, diary)


def test_a_lag_follows_time_and_not_rows(fit, diary):
    by_hand = lp.lmer(BY_HAND, with_earlier(diary))
    assert list(fit.fixef().index[1:3]) == ["lag(y, id, day)", "lag(cue, id, day)none"]
    assert_close(fit.fixef(), by_hand.fixef())
    assert fit.fitted().index.equals(by_hand.fitted().index)
    assert_close(lp.emmeans(fit, "day")["emmean"], lp.emmeans(by_hand, "day")["emmean"])
    assert_close(lp.emmeans(fit, "~ lag(cue, id, day)")["emmean"], lp.emmeans(by_hand, "cue_before")["emmean"])


@pytest.mark.parametrize(
    ("call", "k"),
    [
        ("lag(y, id, day, 2)", 2),
        ("lag(y, time = day, k = -1, g = id)", -1),
        ("lag(y, id, day / 10, k = 0.1)", 1),
        ("lag(y, id, date, k = 3)", 3),
        ("lag(y, half:place, factor(day))", 1),
    ],
)
def test_other_lags_and_times(diary, call, k, tmp_path):
    place = diary["id"].map(ord)
    data = diary.assign(date=pd.Timestamp("2024-02-25") + pd.to_timedelta(diary["day"], "D"))
    data = data.assign(half=place % 2, place=place // 2)
    fit = lp.lm(f"y ~ {call}", data)
    assert_close(fit.fixef(), lp.lm("y ~ y_before", with_earlier(diary, k)).fixef())
    fit.save(tmp_path / "fit")
    last = data.loc[fit.fitted().index[-1:]]
    assert_close(lp.load(tmp_path / "fit").predict(last), fit.fitted().iloc[-1:])


def test_new_data_supply_their_lags_or_keep_the_fitted_ones(fit, diary, tmp_path):
    fit.save(tmp_path / "fit")
    by_hand = lp.lmer(BY_HAND, with_earlier(diary))
    later = diary.assign(day=diary["day"] + 100, y=-diary["y"])
    for model in (fit, lp.load(tmp_path / "fit")):
        assert_close(model.predict(diary), by_hand.predict(with_earlier(diary)))
        assert_close(model.predict(later), by_hand.predict(with_earlier(later)))
        row = fit.fitted().index[5:6]
        assert_close(model.predict(diary.loc[row]), fit.fitted()[row])
        assert_close(model.update(". ~ . - day").fixef(), by_hand.update(". ~ . - day").fixef())


def test_rows_may_share_a_time_if_they_share_the_value(diary):
    twice = pd.concat([diary, diary.assign(y=diary["y"] + 1)])
    assert lp.lm("y ~ lag(cue, id, day)", twice).nobs() == 2 * lp.lm("y ~ lag(cue, id, day)", diary).nobs()
    with pytest.raises(lp.DataError, match="different values at one time"):
        lp.lm("y ~ lag(y, id, day)", twice)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("lag(y)", "needs the groups and the time"),
        ("lag(y, 1)", "needs the groups and the time"),
        ("lag(y, id, 1)", "must be columns"),
        ("lag(y, id, cue)", "numbers or dates"),
        ("lag(y, id, day, 0)", "other than 0"),
        ("lag(y, id, 7 * day)", "no row has a value 1 earlier"),
    ],
)
def test_refusals(diary, call, message):
    with pytest.raises(lp.FormulaError, match=message):
        lp.lm(f"y ~ {call}", diary)


def test_a_lag_can_be_stated_and_curves_keep_the_fitted_ones(fit, diary):
    by_hand = lp.lmer(BY_HAND, with_earlier(diary))
    new = {"id": ["a"], "day": [99]}
    stated = fit.predict(new | {"lag(y, id, day)": [2.0], "lag(cue, id, day)": ["none"]})
    assert_close(stated, by_hand.predict(new | {"y_before": [2.0], "cue_before": ["none"]}))
    figures = [lp.plot_groups(model, "day", levels="a") for model in (fit, by_hand)]
    for ours, expected in zip(*(figure.axes[0].lines for figure in figures), strict=True):
        assert_close(ours.get_ydata(), expected.get_ydata())
    pyplot.close("all")
