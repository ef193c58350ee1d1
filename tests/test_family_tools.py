"""What must not change a fit of the further families, and what their tools must agree on."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import lmerpy as lp


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    g = np.repeat(np.arange(20), 12)
    x = rng.normal(size=len(g))
    eta = 0.6 * x + 0.7 * rng.normal(size=20)[g]
    latent = eta + np.exp(0.4 * x) * rng.logistic(size=len(g))
    columns = {
        "rating": np.searchsorted([-2, -0.6, 0.6, 2], latent) + 1,
        "slider": np.clip(0.7 + latent / 6, 0, 1),
        "amount": rng.gamma(3, np.exp(eta) / 3),
    }
    return pd.DataFrame({"g": g, "x": x, "f": rng.choice(list("abc"), len(g)), **columns})


@pytest.mark.parametrize("origin", [2000, -1e5])
@pytest.mark.parametrize("dispformula", ["~ x + f", "~ x * f"])
def test_the_origin_of_a_scale_effect_does_not_matter(data, origin, dispformula, tmp_path):
    def results(table):
        fit = lp.clmm("rating ~ x + (1 | g)", table, dispformula=dispformula)
        lp.save(fit, tmp_path / "fit.zip")
        return [
            float(lp.logLik(fit)),
            lp.fixef(fit, component="disp")["x"],
            lp.vcov(fit, component="disp").loc["x", "x"],
            *lp.predict(lp.load(tmp_path / "fit.zip"), table[:1], type="prob").iloc[0],
            *lp.emtrends(fit, "f", var="x", mode="scale").to_frame()["x.trend"],
            *lp.drop1(fit, component="disp")["AIC"],
        ]

    assert_allclose(results(data.assign(x=data["x"] + origin)), results(data), atol=1e-4)


def test_only_a_far_origin_is_moved_and_the_summary_says_so(data):
    centred = data.assign(x=data["x"] - data["x"].mean())
    plain, near, far = (lp.clm("rating ~ f", centred.assign(x=centred["x"] + c), dispformula="~ x") for c in (0, 2, 50))
    assert_allclose(lp.fixef(far), lp.fixef(plain), atol=1e-5)
    assert_allclose(lp.fixef(near), lp.fixef(plain) * np.exp(2 * lp.fixef(plain, component="disp")["x"]), atol=1e-4)
    assert "from their means" in str(lp.summary(far))
    assert "from their means" not in str(lp.summary(near))


def test_a_constant_scale_effect_is_refused(data):
    with pytest.raises(lp.FormulaError, match="constant"):
        lp.clm("rating ~ x", data.assign(k=0.1), dispformula="~ k + x")


def test_an_update_of_the_thresholds_restores_an_unused_category(data):
    table = data[data["rating"] != 2].astype({"rating": pd.CategoricalDtype(range(1, 6), ordered=True)})
    updated = lp.update(lp.clm("rating ~ x", table), threshold="equidistant")
    assert list(updated.categories) == [1, 2, 3, 4, 5]
    assert_allclose(lp.fixef(updated), lp.fixef(lp.clm("rating ~ x", table, threshold="equidistant")), atol=1e-6)


def test_average_latent_means_have_the_origin_of_predictions(data):
    fit = lp.clmm("rating ~ x + (1 | g)", data)
    average = lp.avg_predictions(fit, variables={"x": [2]}, type="link", re_form="~0").to_frame().iloc[0]
    assert_allclose(average["estimate"], 2 * lp.fixef(fit)["x"])
    assert_allclose(average["std.error"], 2 * lp.vcov(fit).loc["x", "x"] ** 0.5)
    assert_allclose(lp.avg_predictions(fit, type="link").to_frame()["estimate"], lp.predict(fit).mean())


def test_the_whole_distribution_of_ordbeta_has_its_ends(data):
    fit = lp.glm("slider ~ 1", data, "ordbeta")
    whole = lp.emmeans(fit, "1", component="response").to_frame()["emmean"]
    assert_allclose(whole, data["slider"].mean(), atol=0.01)
    assert abs(lp.fitted(fit).mean() - data["slider"].mean()) > 0.03


def test_a_predicted_gamma_dispersion_is_sigma_with_or_without_a_formula(data):
    plain = lp.glm("amount ~ x", data, lp.ziGamma("log"))
    assert_allclose(lp.predict(lp.update(plain, dispformula="~ 1"), type="disp"), lp.sigma(plain), rtol=1e-5)


def test_drop1_names_a_further_component(data):
    assert "Component: disp" in str(lp.drop1(lp.clm("rating ~ x", data, dispformula="~ x"), component="disp"))


def test_standardised_coefficients_leave_a_far_origin_behind(data):
    near, far = (lp.clm("rating ~ x", data.assign(x=data["x"] + c), dispformula="~ x") for c in (0, 2000))
    assert_allclose(*(lp.standardize_parameters(fit)["Std_Coefficient"] for fit in (near, far)), atol=1e-5)


def test_a_comparison_lists_the_settings_that_differ(data):
    flexible = lp.clm("rating ~ x", data)
    even = lp.update(flexible, threshold="equidistant")
    printed = str(lp.anova(even, flexible))
    assert "rating ~ x, threshold = equidistant\n" in printed
    assert "link" not in printed
    printed = str(lp.anova(lp.update(even, link="probit"), flexible))
    assert "rating ~ x, link = logit, threshold = flexible\n" in printed
    assert "not nested" in printed
    counts = [lp.glm("rating ~ x", data, family) for family in ("poisson", "genpois")]
    assert "rating ~ x, family = genpois\n" in str(lp.anova(*counts))


def test_a_comparison_lists_a_curve_by_its_formula_alone():
    orange = lp.load_dataset("Orange")
    curve = "circumference ~ SSlogis(age, Asym, xmid, scal) ~ "
    assert f": {curve}Asym | Tree\n" in str(lp.anova(*(lp.nlmer(curve + end, orange) for end in ("1", "Asym | Tree"))))
