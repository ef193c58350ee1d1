"""Fits whose formulas now mean another model, or are refused. Release 0.1.0 ran this to write their files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from saved_models import SHORT, figures, quietly

import lmerpy as lp

FOLDER = Path(__file__).parent / "version1"


def visits():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"id": np.repeat(np.arange(12), 12), "week": np.tile([1, 2, 3, 10], 36)})
    data["visit"] = "V" + data["week"].astype(str)
    data["arm"] = np.tile(np.repeat(["p", "q", "r"], 4), 12)
    data["x"] = rng.normal(size=len(data))
    by_visit = rng.normal(size=(12, 4)).cumsum(axis=1)[data["id"], pd.factorize(data["week"])[0]]
    by_arm = rng.normal(size=(12, 3))[data["id"], pd.factorize(data["arm"])[0]]
    return data.assign(y=by_visit + by_arm + 0.5 * rng.normal(size=len(data)))


MODELS = {
    "double_bar": lambda: lp.lmer("y ~ arm + x + (arm || id)", visits(), contrasts={"arm": "contr.sum"}),
    "double_bar_binomial": lambda: lp.glmer("I(y > 0) ~ arm + x + (arm || id)", visits(), "binomial"),
    "ar1_gaps": lambda: lp.lmer("y ~ x + ar1(0 + factor(week) | id)", visits()),
    "ar1_text": lambda: lp.lmer("y ~ x + ar1(0 + visit | id)", visits()),
    "ar1_number": lambda: lp.lmer("y ~ x + ar1(0 + week | id)", visits()),
    "idle_removals": lambda: lp.lmer("y ~ x - offset(week) + (week || id) - (0 + week | id) - arm", visits()),
}
SAMPLED = {
    "stan_codings": lambda: lp.stan_lmer(
        "y ~ x + (0 + x:arm || id) + (arm || id) + ar1(0 + factor(week) | id)", visits(), **SHORT
    ),
}


def refitted_figures(fit):
    """Numbers that need the design again."""
    found = {
        "predict": lp.predict(fit, visits()[::13]),
        "refitML": lp.logLik(lp.refitML(fit)),
        "update": lp.logLik(lp.update(fit, ". ~ . - x")),
        "drop1": lp.drop1(fit, "x").loc["x", "LRT"],
        "confint": lp.confint(fit, "x"),
        "coef": lp.coef(fit)["id"].iloc[0],
    }
    return {name: np.ravel(np.asarray(values, dtype=float)).tolist() for name, values in found.items()}


if __name__ == "__main__":
    assert lp.__version__ == "0.1.0"
    for name, make in (MODELS | SAMPLED).items():
        if not (FOLDER / f"{name}.lmerpy").exists():
            fit = quietly(make)
            recorded = figures(fit) | (refitted_figures(fit) if name in MODELS else {})
            lp.save(fit, FOLDER / f"{name}.lmerpy")
            (FOLDER / f"{name}.json").write_text(json.dumps(recorded) + "\n")
