"""Marginal means with a fixed factor nested in another, against R's emmeans."""

import numpy as np
import pytest
from support import assert_close, reference

from lmerpy import ArgumentError, emmeans, lm, lmer, load_dataset

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.RankWarning")


@pytest.fixture(scope="module")
def oats():
    data = load_dataset("Oats").drop(index=[1, 6, 7, 18, 29, 30, 54])
    return data.assign(
        N=data["nitro"].astype("category"),
        dose=np.where(data["nitro"] == 0, "none", "some"),
        half=np.where(data["nitro"] < 0.3, "low", "high"),
        step=data["nitro"].map({0: "a", 0.2: "a", 0.4: "b", 0.6: "c"}),
    )


@pytest.mark.parametrize("case", reference("nesting")["cases"], ids=lambda case: case["specs"])
def test_nested_means_and_contrasts_are_those_of_r(oats, case):
    means = emmeans(lmer(case["formula"], oats), case["specs"], weights=case["weights"])
    assert "A nesting structure was detected" in repr(means)
    table = means.contrast(case["method"]) if case["method"] else means.to_frame()
    for name, expected in zip(
        ["estimate" if case["method"] else "emmean", "SE", "df"], np.transpose(case["table"]), strict=True
    ):
        assert_close(table[name], expected, 1e-4)
    if case["method"]:
        assert_close(table["p.value"], case["p"], 1e-3, floor=1e-12)  # R takes Tukey's tail as 1 less the rest


def test_a_nest_of_one_level_has_no_comparisons(oats):
    fit = lmer("yield ~ dose/N + (1 | Block)", oats)
    pairs = emmeans(fit, "~ N | dose").pairs()
    assert pairs["dose"].tolist() == ["some"] * 3
    assert_close(pairs["estimate"], emmeans(fit, "N").pairs()["estimate"][3:])
    with pytest.raises(ArgumentError, match="never occur together"):
        emmeans(fit, "N", at={"N": 0.2, "dose": "none"})


def test_a_covariate_cut_into_bands_is_not_nested():
    rng = np.random.default_rng(1)
    data = {"group": ["a", "b"] * 30, "age": rng.normal(size=60) + [0, 1] * 30, "y": rng.normal(size=60)}
    fit = lm("y ~ group + cut(age, 3)", data)
    assert_close(emmeans(fit, "group").pairs()["estimate"], [-fit.fixef()["groupb"]])
