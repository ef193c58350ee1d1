"""A row has one prediction, in whatever company, or none if the data do not determine it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import lmerpy as lp

FUNCTIONS = {
    "cube": lambda x: x**3,
    "centred": lambda x: x - np.nanmean(x),
    "ranked": lambda x: stats.rankdata(x, nan_policy="omit"),
    "within": lambda x, g: x - pd.Series(x).groupby(g).transform("mean"),
}
NUMERIC = [
    "{}", "scale({})", "center({})", "center({}, by = g)", "center({}, by = g:a)", "ave({}, g)",
    "ave({}, a, b, FUN = median)", "poly({}, 2)[, 2]", "ns({}, 3)[, 1]", "I({} - median(z))", "cube({})",
    "centred({})", "ranked({})", "within({}, g)",
]  # fmt: skip
FACTORS = ["a", "b", "dummy(a)", "dummy(b, 'v')", "interaction(a, b)", "cut(z, 3)", "relevel(a, 'q')", "poly(z, 2)"]
inner = st.builds(str.format, st.sampled_from(NUMERIC[:5]), st.sampled_from("xz"))
variables = st.builds(str.format, st.sampled_from(NUMERIC), inner) | st.sampled_from(FACTORS)
terms = st.builds(str.join, st.sampled_from(":*"), st.lists(variables, min_size=1, max_size=2))
seeds = st.integers(0, 10**6)


def random_data(seed):
    """The cell of r and v is empty, and some responses are missing."""
    rng = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([range(8), list("pqr"), list("uv"), range(3)], names=list("gabk"))
    data = cells.to_frame(index=False).query("a != 'r' or b != 'v'")
    x, z, y = rng.normal(size=(3, len(data))) + rng.normal(size=(3, 8))[:, data["g"]]
    return data.assign(x=x, z=z, y=np.where(rng.random(len(data)) < 0.1, np.nan, y))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(terms, min_size=1, max_size=3), st.sampled_from(["1", "center(x, by = g)"]), seeds)
def test_a_row_predicts_the_same_alone_in_a_batch_and_after_saving(tmp_path_factory, fixed, effects, seed):
    data = random_data(seed)
    path = tmp_path_factory.mktemp("fits") / "fit.lmerpy"
    with warnings.catch_warnings(action="ignore", category=lp.LmerpyWarning):
        fit = lp.lmer(f"y ~ {' + '.join(fixed)} + ({effects} | g)", data, functions=FUNCTIONS)
        lp.save(fit, path, keep_rows=any(name in fit.formula for name in ("centred", "ranked", "within")))
        loaded = lp.load(path, functions=FUNCTIONS)
    fitted = lp.fitted(fit)
    batch = np.random.default_rng(seed).choice(fitted.index, 7)
    for model in (fit, loaded):
        for rows in (batch[:1], batch, fitted.index):
            assert_allclose(lp.predict(model, data.loc[rows]), fitted[rows], rtol=1e-6, atol=1e-6)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(["a * b", "a * b * x", "a / b", "0 + a:b", "a + b", "x + w", "a * b + x + w"]), seeds)
def test_a_row_is_predicted_just_if_it_adds_nothing_to_the_rank(fixed, seed):
    rng = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([list("pqr"), list("uvw"), range(6)], names=list("abk")).to_frame(index=False)
    data = cells.assign(x=rng.normal(size=54), y=rng.normal(size=54))
    data["w"] = 2 * data["x"] + 1 + (data["k"] == 0)
    empty = rng.choice(9, 2, replace=False)
    used = (data["k"] > 0) & ~np.isin(data.index // 6, empty)
    units = data.assign(x=data["x"] * 10.0 ** rng.integers(-6, 7))
    with warnings.catch_warnings(action="ignore", category=lp.RankWarning):
        got = lp.predict(lp.lm(f"y ~ {fixed}", units[used]), units)
        X = lp.model_matrix(lp.lm(f"y ~ {fixed}", data)).to_numpy()
    rank = np.linalg.matrix_rank(X[used])
    is_estimable = [np.linalg.matrix_rank(np.vstack([X[used], row])) == rank for row in X]
    expected = X @ np.linalg.lstsq(X[used], data["y"][used])[0]
    assert_allclose(got, np.where(is_estimable, expected, np.nan), rtol=1e-6, atol=1e-6)


@pytest.fixture(scope="module")
def with_empty_cell():
    with pytest.warns(lp.RankWarning):
        return lp.lmer("y ~ a * b + (1 | g)", random_data(1), weights="k + 1")


@pytest.mark.parametrize(
    "call",
    [
        lambda fit, new: lp.predict(fit, new),
        lambda fit, new: lp.predict(fit, new, se_fit=True, interval="confidence"),
        lambda fit, new: lp.predict(fit, new, "~0", interval="prediction"),
        lambda fit, new: lp.simulate(fit, 2, seed=1, newdata=new),
        lambda fit, new: lp.augment(fit, newdata=new, se_fit=True)[[".fitted", ".se.fit"]],
    ],
)
def test_an_empty_cell_is_nan_with_one_warning(with_empty_cell, call):
    new = pd.DataFrame({"a": ["p", None, "r", "r"], "b": list("vuvu"), "g": 1, "k": range(4)}, list("ABCD"))
    with pytest.warns(lp.RankWarning, match=r"1 row \('C'\)") as caught:
        got = call(with_empty_cell, new)
    assert len(caught) == 1
    assert got.loc[["B", "C"]].isna().all(axis=None)
    assert_allclose(got.loc[["A", "D"]], call(with_empty_cell, new.loc[["A", "D"]]))
    with pytest.warns(lp.RankWarning):
        assert call(with_empty_cell, new.loc[["C"]]).isna().all(axis=None)


def test_a_figure_leaves_out_an_empty_cell(with_empty_cell):
    with pytest.warns(lp.RankWarning) as caught:
        figure = lp.plot_groups(with_empty_cell, "a")
    assert isinstance(figure, Figure)
    assert len(caught) == 1


def test_a_group_of_lmlist_has_no_prediction_for_a_level_that_it_lacks():
    data = random_data(2).query("g != 0 or a != 'q'")
    with warnings.catch_warnings(action="ignore", category=lp.RankWarning):
        fits = lp.lmList("y ~ a | g", data)
    with pytest.warns(lp.RankWarning, match="1 row"):
        got = lp.predict(fits, {"g": [0, 0, 1], "a": ["q", "r", "q"]})
    means = data.groupby(["g", "a"])["y"].mean()
    assert_allclose(got, [np.nan, means[0, "r"], means[1, "q"]])
