"""One fit of each kind.

Run with PYTHONPATH=tests, it writes those that version2/ lacks. Files that are there stay for good.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special
from support import lognormal

import lmerpy as lp

FOLDER = Path(__file__).parent / "version1"
NEWEST = Path(__file__).parent / "version2"
SLOPES = "Reaction ~ Days + (Days | Subject)"
HERDS = "cbind(incidence, size - incidence) ~ period + (1 | herd)"
SHORT = {"chains": 2, "iter": 60, "seed": 1, "refresh": 0}


class Guessing(lp.Link):
    """A logit with a floor."""

    def link(self, mu):
        return special.logit(np.maximum(mu - 0.01, 1e-3) / 0.99)

    def mean(self, eta):
        return 0.01 + 0.99 * special.expit(eta)

    def slopes(self, eta):
        p = special.expit(eta)
        return 0.99 * p * (1 - p), 0.99 * p * (1 - p) * (1 - 2 * p)


OWN = {
    "own_process": {"family": lognormal},
    "own_family": {"family": lognormal},
    "own_function": {"functions": {"standard": lambda x: (x - x.mean()) / x.std()}},
    "own_link": {"family": lp.binomial(link=Guessing())},
}


def sleep():
    return lp.load_dataset("sleepstudy")


def herds():
    return lp.load_dataset("cbpp")


def untidy():
    data = sleep()
    data = data.assign(
        Reaction=data["Reaction"].mask(data.index % 17 == 3),
        w=np.arange(180) % 30 / 10,
        twice=2 * data["Days"],
        phase=pd.cut(data["Days"], [-1, 2, 6, 9]),
        größe=pd.array(np.array(["klein", "groß", "中"])[np.arange(180) % 7 % 3], "string"),
    )
    days = pd.date_range("2020-03-25", periods=180, tz="Europe/Berlin")
    return data.set_axis(pd.MultiIndex.from_arrays([data["Subject"], days], names=["who", "when"]))


def _refitted():
    fit = lp.lmer(SLOPES, sleep())
    return lp.refit(fit, lp.simulate(fit, seed=1))


def _no_trials():
    data = herds()
    data.loc[[4, 9], ["incidence", "size"]] = 0
    return lp.glmer(HERDS, data, "binomial")


MODELS = {
    "lmer": lambda: lp.lmer(SLOPES, sleep()),
    "lm": lambda: lp.lm("Reaction ~ poly(Days, 2)", sleep(), subset="Days > 0"),
    "untidy": lambda: lp.lmer(
        "Reaction ~ scale(Days) + twice + phase + größe + (scale(Days) || Subject)",
        untidy(),
        REML=False,
        weights="w",
        offset=np.arange(180) / 50,
        subset="Subject != '310'",
        contrasts={"größe": "contr.sum", "phase": np.array([[1, 0], [-1, 1], [0, -1.0]])},
        na_action="exclude",
    ),
    "learnt": lambda: lp.lm(
        "Reaction ~ ns(Days, 3) + cut(Days, 2) + as.numeric(Subject)", sleep(), subset="Subject != '310'"
    ),
    "singular": lambda: lp.lmer("Yield ~ (1 | Batch)", lp.load_dataset("Dyestuff2")),
    "rank_one": lambda: lp.lmer("yield ~ nitro + (nitro | Block)", lp.load_dataset("Oats")),
    "nested": lambda: lp.lmer("strength ~ (1 | batch/cask)", lp.load_dataset("Pastes")),
    "ar1": lambda: lp.lmer("Reaction ~ Days + ar1(0 + factor(Days) | Subject)", sleep()),
    "cs": lambda: lp.lmer("score ~ Machine + cs(0 + Machine | Worker)", lp.load_dataset("Machines")),
    "unconverged": lambda: lp.glmer(HERDS, herds(), "binomial", control={"maxiter": 1}),
    "refitted": _refitted,
    "own_function": lambda: lp.lmer("Reaction ~ standard(Days) + (1 | Subject)", sleep(), **OWN["own_function"]),
    "glmer": lambda: lp.glmer(HERDS, herds(), "binomial"),
    "quadrature": lambda: lp.glmer(HERDS, herds(), lp.binomial("probit"), nAGQ=7),
    "no_trials": _no_trials,
    "separated": lambda: lp.glmer(HERDS, herds().eval("incidence = incidence * (period != '4')"), lp.binomial("log")),
    "own_link": lambda: lp.glmer(HERDS, herds(), **OWN["own_link"]),
    "gamma": lambda: lp.glmer(SLOPES, sleep(), lp.Gamma("log")),
    "glm": lambda: lp.glm("incidence ~ period + offset(log(size))", herds(), "poisson"),
    "glmer_nb": lambda: lp.glmer_nb("TICKS ~ YEAR + (1 | LOCATION)", lp.load_dataset("grouseticks")),
    "lmList": lambda: lp.lmList("Reaction ~ Days | Subject", sleep()),
}
SAMPLED = {
    "psychometric": lambda: lp.stan_glmer(
        "rr ~ dx + (dx | id)", lp.load_dataset("bisection_simulated")[::15], lp.psychometric("~ beta(1 | id)"), **SHORT
    ),
    "von_mises": lambda: lp.stan_glmer(
        "rerr ~ 1 + (1 | p | id)",
        lp.load_dataset("cueing_simulated")[::19],
        lp.von_mises_mixture(kappa="~ factor(cue) + scale(alpha_deg) + (1 | p | id)", guess=0.05),
        prior={"kappa": lp.normal(0, 1)},
        subset="location > 1",
        **SHORT,
    ),
    "own_process": lambda: lp.stan_glm("Reaction ~ 1", sleep(), lognormal(sigma="~ Days"), **SHORT),
    "metropolis": lambda: lp.metropolis(lambda x: -x @ x, {"a": 0, "b": 1}, chains=2, iter=50, seed=1),
    "stan_lmer": lambda: lp.stan_lmer(
        SLOPES,
        sleep(),
        prior={"Days": lp.normal(0, 20)},
        prior_covariance=lp.lkj(2, {"Days": lp.cauchy(0, 5)}),
        **SHORT,
    ),
    "stan_glmer": lambda: lp.stan_glmer(HERDS, herds(), "binomial", prior=lp.student_t(3, 0, [1, 2, 3]), **SHORT),
    "stan_glmer_nb": lambda: lp.stan_glmer_nb("incidence ~ period + (1 | herd)", herds(), offset="log(size)", **SHORT),
    "stan_glm": lambda: lp.stan_glm("Reaction ~ Days", sleep(), prior_intercept=None, **SHORT),
}
SALAMANDERS = "count ~ mined + (1 | site)"
RATINGS = "rating ~ temp + (1 | judge)"
TREES = "circumference ~ SSlogis(age, Asym, xmid, scal) ~ (Asym | Tree)"
SINCE_VERSION_2 = {
    "zero_inflated": lambda: lp.glmer(
        SALAMANDERS, lp.load_dataset("Salamanders"), "nbinom2", ziformula="~ mined", dispformula="~ DOY"
    ),
    "hurdle": lambda: lp.glmer(SALAMANDERS, lp.load_dataset("Salamanders"), "truncated_poisson", ziformula="~ ."),
    "student": lambda: lp.glmer(
        "Reaction ~ Days + (1 | p | Subject)", sleep(), lp.t_family(sigma="~ (1 | p | Subject)")
    ),
    "own_family": lambda: lp.glmer(SLOPES, sleep(), lognormal(sigma="~ Days")),
    "clmm": lambda: lp.clmm(RATINGS, lp.load_dataset("wine"), "probit", "equidistant", nAGQ=5),
    "nlmer": lambda: lp.nlmer(TREES, lp.load_dataset("Orange")),
    "correlated": lambda: lp.lmer(SLOPES, sleep(), correlation=lp.corAR1("~ Days | Subject"), dispformula="~ Days"),
    "gls": lambda: lp.gls("Reaction ~ Days", sleep(), lp.corExp("~ Days | Subject", nugget=True)),
    "mmrm": lambda: lp.mmrm("FEV1 ~ ARMCD + us(AVISIT | USUBJID)", lp.load_dataset("fev_data")),
    "iterative": lambda: lp.lmer(
        "diameter ~ (1 | plate) + (1 | sample)", lp.load_dataset("Penicillin"), control={"solver": "iterative"}
    ),
    "lagged": lambda: lp.lmer("Reaction ~ center(lag(Reaction, Subject, Days), by=Subject) + (1 | Subject)", sleep()),
    "stan_zeros": lambda: lp.stan_glmer(
        SALAMANDERS, lp.load_dataset("Salamanders"), "poisson", ziformula="~ 1", **SHORT
    ),
    "stan_ordinal": lambda: lp.stan_glmer(RATINGS, lp.load_dataset("wine"), lp.cumulative(), **SHORT),
    "stan_correlated": lambda: lp.stan_lmer(SLOPES, sleep(), correlation=lp.corAR1("~ Days | Subject"), **SHORT),
    "stan_nlmer": lambda: lp.stan_nlmer(TREES, lp.load_dataset("Orange"), **SHORT),
}


def quietly(make):
    with warnings.catch_warnings(action="ignore", category=lp.LmerpyWarning):
        return make()


def figures(fit):
    """Numbers that are read from the file, and numbers that are computed from what is read."""
    if hasattr(fit, "path"):
        found = {"means": fit.to_frame().mean(), "acceptance": fit.acceptance_rate}
    elif fit.fitter == "lmList":
        found = {"coef": lp.coef(fit), "tests": fit.to_frame(), "fitted": lp.fitted(fit)[::9]}
    elif hasattr(fit, "draws"):
        found = {"means": fit.to_frame().mean(), "log_lik": np.mean(lp.log_lik(fit), axis=0)[::9]}
    else:
        found = {"tests": lp.summary(fit).coefficients, "AIC": lp.AIC(fit), "fitted": lp.fitted(fit)[::9]}
        found["sdcor"] = lp.VarCorr(fit).to_frame()["sdcor"]
        found["condsd"] = lp.ranef(fit).to_frame()["condsd"][::5]
    return {name: np.ravel(np.asarray(values, dtype=float)).tolist() for name, values in found.items()}


if __name__ == "__main__":
    NEWEST.mkdir(exist_ok=True)
    for name, make in (MODELS | SAMPLED | SINCE_VERSION_2).items():
        if not (NEWEST / f"{name}.lmerpy").exists():
            fit = quietly(make)
            lp.save(fit, NEWEST / f"{name}.lmerpy")
            (NEWEST / f"{name}.json").write_text(json.dumps(figures(fit)) + "\n")
