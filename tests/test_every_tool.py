"""Every tool on every kind of fit: it answers, or it is listed here as refused and names what to use instead."""

import re
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import lmerpy as lp

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
TERMS = "~ x + a + (1 | g)"
SHORT = {"chains": 2, "iter": 400, "seed": 1, "refresh": 0}


@cache
def data():
    rng = np.random.default_rng(3)
    g = np.arange(24).repeat(10)
    t = np.tile(np.arange(10), 24)
    frame = pd.DataFrame({"g": g, "t": t, "x": rng.normal(size=240), "a": rng.choice(["u", "v"], 240)})
    eta = 0.5 * frame.x + 0.4 * (frame.a == "v") + 0.8 * rng.normal(size=24)[g]
    noise = rng.normal(size=241)
    y = eta + noise[1:] + 0.5 * noise[:-1]
    return frame.assign(
        y=y,
        visit=pd.Categorical(t % 3),
        patient=np.arange(240) // 10 * 4 + t // 3,
        yes=(y > 0) * 1,
        count=rng.negative_binomial(3, 3 / (3 + np.exp(1.5 + eta / 2))) * (rng.random(240) > 0.25),
        share=rng.beta(8 / (1 + np.exp(-eta)), 8 / (1 + np.exp(eta))),
        rating=np.digitize(y, [-1, 0, 1]) + 1,
        time=np.exp(y / 4),
        size=(6 + eta) * np.exp(-0.2 * t) + noise[1:] / 4,
    )


KINDS = {
    "lm": lambda d: lp.lm("y ~ x + a", d),
    "lmer": lambda d: lp.lmer(f"y {TERMS}", d),
    "iterative": lambda d: lp.lmer(f"y {TERMS} + (1 | t)", d, control={"solver": "iterative"}),
    "correlated": lambda d: lp.lmer(f"y {TERMS}", d, correlation=lp.corAR1("~ t | g"), dispformula="~ a"),
    "gls": lambda d: lp.gls("y ~ x + a", d, lp.corAR1("~ t | g")),
    "mmrm": lambda d: lp.mmrm("y ~ x + a + us(visit | patient)", d),
    "glm": lambda d: lp.glm("yes ~ x + a", d, "binomial"),
    "glmer": lambda d: lp.glmer(f"yes {TERMS}", d, "binomial"),
    "quadrature": lambda d: lp.glmer(f"time {TERMS}", d, lp.Gamma("log"), nAGQ=5),
    "zero-inflated": lambda d: lp.glmer(f"count {TERMS}", d, "nbinom2", ziformula="~ 1"),
    "hurdle": lambda d: lp.glmer(f"count {TERMS}", d, "truncated_poisson", ziformula="~ a"),
    "dispersion": lambda d: lp.glmer(f"share {TERMS}", d, "beta_family", dispformula="~ a"),
    "clm": lambda d: lp.clm("rating ~ x + a", d),
    "clmm": lambda d: lp.clmm(f"rating {TERMS}", d),
    "nlmer": lambda d: lp.nlmer(
        "size ~ top * exp(-rate * t) ~ top + top:x + top:a + rate + (top | g)", d, {"top": 6, "rate": 0.2}
    ),
    "stan_lmer": lambda d: lp.stan_lmer(f"y {TERMS}", d, **SHORT),
    "stan zero-inflated": lambda d: lp.stan_glmer(f"count {TERMS}", d, "poisson", ziformula="~ 1", **SHORT),
    "stan ordinal": lambda d: lp.stan_glmer(f"rating {TERMS}", d, lp.cumulative(), **SHORT),
}


def slope(fit):
    return next(name for name in lp.fixef(fit).index if name.endswith("x"))


def reloaded(fit, folder):
    lp.save(fit, folder / "fit")
    again = lp.load(folder / "fit")
    pd.testing.assert_frame_equal(lp.tidy(again), lp.tidy(fit), rtol=1e-5)
    return lp.fixef(again)


def on_fewer_rows(fit):
    fewer = lp.update(fit, subset="g > 0")
    assert lp.nobs(fewer) == 230
    return lp.fixef(fewer)


TOOLS = {
    "summary": lambda fit, _: repr(lp.summary(fit)),
    "html": lambda fit, _: lp.summary(fit)._repr_html_(),
    "robust": lambda fit, _: lp.vcov(fit, "CR2", "g"),
    "Wald": lambda fit, _: lp.confint(fit, slope(fit), "Wald"),
    "profile": lambda fit, _: lp.confint(fit, slope(fit)),
    "boot": lambda fit, _: lp.confint(fit, slope(fit), "boot", nsim=5, seed=1),
    "anova": lambda fit, _: lp.anova(fit),
    "LRT": lambda fit, _: lp.anova(fit, test="LRT"),
    "drop1": lambda fit, _: lp.drop1(fit).iloc[1:],
    "predict": lambda fit, _: lp.predict(fit, data().head(3), type="response"),
    "simulate": lambda fit, _: lp.simulate(fit, 2, seed=1),
    "bootMer": lambda fit, _: lp.bootMer(fit, lp.fixef, 3, seed=1).t0,
    "power": lambda fit, _: lp.power(fit, slope(fit), nsim=5, seed=1),
    "emmeans": lambda fit, _: lp.emmeans(fit, "a").pairs().iloc[:, 1:3],
    "emtrends": lambda fit, _: lp.emtrends(fit, "a", "x").to_frame().iloc[:, 1:3],
    "avg_slopes": lambda fit, _: lp.avg_slopes(fit, "x")[["estimate", "conf.low"]],
    "avg_comparisons": lambda fit, _: lp.avg_comparisons(fit, "a")[["estimate", "conf.low"]],
    "residuals": lambda fit, _: lp.residuals(fit),
    "residual checks": lambda fit, _: repr(lp.testUniformity(lp.simulateResiduals(fit, 20, seed=1))),
    "plot": lambda fit, _: lp.plot(fit),
    "plot_predictions": lambda fit, _: lp.plot_predictions(fit, "a"),
    "plot_coefficients": lambda fit, _: lp.plot_coefficients(fit),
    "tidy": lambda fit, _: lp.tidy(fit)["estimate"],
    "glance": lambda fit, _: lp.glance(fit)["nobs"],
    "augment": lambda fit, _: lp.augment(fit)["x"],
    "model_table": lambda fit, _: lp.apa_table(fit).to_markdown(),
    "update": lambda fit, _: on_fewer_rows(fit),
    "save": reloaded,
}

# What has no meaning for a kind of fit, and the nearest tool, which the refusal must name.
FOR_DRAWS = {
    "robust": "posterior_interval",
    "Wald": "posterior_interval",
    "profile": "posterior_interval",
    "boot": "posterior_interval",
    "anova": "loo_compare",
    "LRT": "loo_compare",
    "drop1": "loo_compare",
    "predict": "posterior_epred",
    "simulate": "posterior_predict",
    "bootMer": "to_frame",
    "power": "lmer",
}
REFUSED = {(kind, tool): nearest for kind in KINDS if "stan" in kind for tool, nearest in FOR_DRAWS.items()}
REFUSED["iterative", "robust"] = "the model's own standard errors"  # its groupings are crossed


@cache
def fit_of(kind):
    return KINDS[kind](data())


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_tool_answers_or_names_the_nearest(kind, tool, tmp_path):
    fit = fit_of(kind)
    if (kind, tool) in REFUSED:
        with pytest.raises(lp.LmerpyError, match=re.escape(REFUSED[kind, tool])):
            TOOLS[tool](fit, tmp_path)
        return
    result = TOOLS[tool](fit, tmp_path)
    plt.close("all")
    if isinstance(result, pd.Series | pd.DataFrame):
        numbers = pd.DataFrame(result).select_dtypes("number")
        assert numbers.size
        assert np.isfinite(numbers).all(axis=None)
    else:
        assert len(str(result)) > 10
