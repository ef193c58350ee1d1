import numpy as np
import pandas as pd
import pytest
from planted import planted
from support import assert_close

import lmerpy as lp


@pytest.fixture(scope="module")
def fit():
    data = lp.load_dataset("cake").assign(**{"bake time": lambda cake: cake["temp"] % 7})
    return planted("angle ~ recipe * log(temp) + `bake time` + (temp | replicate)", data)


def test_a_direction_has_the_share_of_its_draws(fit):
    draws = fit.to_frame()["recipeB"] + 1
    result = fit.hypothesis("recipeB > -1", alpha=0.2)
    share = np.mean(draws > 0)
    expected = [draws.mean(), draws.std(), *draws.quantile([0.2, 0.8]), share / (1 - share), share]
    assert_close(result.iloc[0, :6], expected)
    assert result["Star"].tolist() == ["*" * bool(share > 0.8)]
    assert_close(fit.hypothesis("recipeB < -1")["Post.Prob"], [1 - share])
    assert "central 60% interval" in repr(result)
    assert "recipeB &gt; -1" in result._repr_html_()


def test_an_equality_has_an_interval_and_no_probability(fit):
    draws = fit.to_frame().eval("recipeB - recipeC")
    result = fit.hypothesis({"same": "recipeB = recipeC", "far": "recipeB == 10"})
    assert_close(result.loc["same", ["CI.Lower", "CI.Upper"]], draws.quantile([0.025, 0.975]))
    assert result["Post.Prob"].isna().all()
    assert result["Star"].tolist() == ["", "*"]


def test_every_name_can_be_written_as_it_is_printed(fit):
    draws = fit.to_frame(["alpha", "beta", "varying", "aux", "Sigma", "sd", "cor"])
    assert_close(fit.hypothesis([f"{name} > 0" for name in draws]).draws, draws)
    stated = fit.hypothesis("exp(recipeB:log(temp)) - log(temp)*2 <= Intercept/sigma^2").draws
    left = np.exp(draws["recipeB:log(temp)"]) - 2 * draws["log(temp)"]
    assert_close(stated.iloc[:, 0], left - draws["(Intercept)"] / draws["sigma"] ** 2)


def test_a_name_that_is_a_number_needs_backticks():
    draws = pd.DataFrame({0: [1.0, 2, 3], 1: [5.0, 7, 6]})
    assert_close(lp.hypothesis(draws, "`1` - `0` > 1")["Estimate"], [3])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("recipeb > 0", "Did you mean 'recipeB'"),
        ("log(temp):recipeB > 0", "neither a parameter nor arithmetic"),
        ("recipeB", "not a comparison"),
        ("recipeB != 0", "not a comparison"),
        ("recipeB > 0 & recipeC > 0", "not a comparison"),
        ("0 < recipeB < 1", "Write one comparison"),
        ("1 > 0", "names no parameter"),
        ("recipeB > recipeB", "the same in every draw"),
        ("sqrt(recipeB) > 1", "undefined in"),
        (3, "must be a statement"),
    ],
)
def test_other_statements_are_refused(fit, statement, message):
    with pytest.raises(lp.ArgumentError, match=message):
        fit.hypothesis(statement)
