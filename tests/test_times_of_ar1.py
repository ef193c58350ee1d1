"""The times of an ar1() term survive summer time and a saved file, and an accidental order is noticed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lmerpy as lp

DAYS = [0, 1, 2, 5, 6]
WORDS = ["pre", "mid", "post", "none", "spare", "follow", "late"]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    root = np.linalg.cholesky(0.7 ** np.abs(np.subtract.outer(DAYS, DAYS)))
    y = (rng.normal(size=(60, 5)) @ root.T).ravel() + 0.8 * rng.normal(size=300)
    day = np.tile(DAYS, 60)
    visit = pd.Categorical.from_codes(day, WORDS)
    return pd.DataFrame({"y": y, "id": np.repeat(np.arange(60), 5), "day": day, "visit": visit})


def criterion(time, data, **arguments):
    return lp.REMLcrit(lp.lmer(f"y ~ ar1(0 + {time} | id)", data, **arguments))


def test_daily_visits_stay_a_day_apart_when_the_clocks_change(data):
    when = (pd.Timestamp("2024-03-30 09:00") + pd.to_timedelta(data["day"], "D")).dt.tz_localize("Europe/Berlin")
    assert_allclose(criterion("factor(when)", data.assign(when=when)), criterion("factor(day)", data))


def test_hourly_visits_keep_their_true_gaps_when_the_clocks_change(data):
    when = pd.Timestamp("2024-03-31 00:00", tz="Europe/Berlin") + pd.to_timedelta(data["day"], "h")
    assert_allclose(criterion("factor(when)", data.assign(when=when)), criterion("factor(day)", data))


@pytest.mark.parametrize("subset", [None, "day != 1"])
@pytest.mark.parametrize("time", ["visit", "factor(visit)"])
def test_a_term_added_to_a_loaded_fit_keeps_the_gaps(data, tmp_path, time, subset):
    fit = lp.lmer("y ~ (1 | id)", data, subset=subset)
    for name in ("first", "second"):
        lp.save(fit, tmp_path / name, keep_columns=["visit"])
        fit = lp.load(tmp_path / name)
        updated = lp.update(fit, f". ~ ar1(0 + {time} | id)")
        assert_allclose(lp.REMLcrit(updated), criterion("factor(day)", data, subset=subset))


def test_words_in_alphabetical_order_draw_a_warning_unless_ordered(data):
    by_alphabet = data["visit"].astype(str).astype("category")
    with pytest.warns(lp.DataWarning, match="which is alphabetical"):
        warned = criterion("visit", data.assign(visit=by_alphabet))
    assert criterion("visit", data.assign(visit=by_alphabet.cat.as_ordered())) == warned
