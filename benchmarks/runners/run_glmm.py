"""glmm's tasks, with its optional tests switched off."""

import re

import glmm  # type: ignore[import-not-found]
import pandas as pd

from benchmarks.runners.timing import Job, main


def prepare(job: Job, data: pd.DataFrame) -> None:
    """Hand glmm, ready made, the columns that its formulas cannot compute."""
    for a, b in set(re.findall(r"\((\w+) \* (\w+) \|", job["formula"])):
        data[f"{a}_{b}"] = data[a] * data[b]
        job["formula"] = job["formula"].replace(f"{a} * {b}", f"{a} + {b} + {a}_{b}")
    for size, successes in re.findall(r"cbind\(\w+, (\w+) - (\w+)\)", job["formula"]):
        data["failures"] = data[size] - data[successes]
        job["formula"] = job["formula"].replace(f"{size} - {successes}", "failures")
    # The response and random slopes must be numbers; a two-level factor is the same model as 0 and 1.
    for name in [job["formula"].split()[0], *re.findall(r"\((\w+) \|", job["formula"])]:
        if name in job["factors"] and len(job["factors"][name]["levels"]) == 2:
            data[name] = data[name].cat.codes.astype(float)


def fit(job: Job, data: pd.DataFrame) -> float:
    family = job["family"].replace("_", "") if job["task"] == "glmer" else "gaussian"
    weights = data[job["weights"]].to_numpy() if job["weights"] else None
    fitted = glmm.fit(data, job["formula"], family, weights=weights, satterthwaite=False, anova_test="Wald")
    return -2 * float(fitted.loglik)


if __name__ == "__main__":
    main("glmm", {"lmer": fit, "glmer": fit}, prepare)
