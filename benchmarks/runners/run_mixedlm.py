"""mixedlm's tasks. Its profile intervals cover only the coefficients, a smaller job, so they are left out."""

import re
from typing import Any

import mixedlm  # type: ignore[import-not-found]
import pandas as pd

from benchmarks.runners.timing import Job, main


def prepare(job: Job, data: pd.DataFrame) -> None:
    """mixedlm writes binomial counts as `successes / trials`."""
    job["formula"] = re.sub(r"cbind\((\w+), (\w+) - \1\)", r"\1 / \2", job["formula"])


def _fit(job: Job, data: pd.DataFrame) -> Any:
    control = mixedlm.lmerControl(calc_derivs=False)
    return mixedlm.lmer(job["formula"], data, weights=job["weights"] or None, control=control)


def lmer(job: Job, data: pd.DataFrame) -> float:
    return -2 * float(_fit(job, data).logLik().value)


def glmer(job: Job, data: pd.DataFrame) -> float:
    if job["family"] == "negative_binomial":
        return -2 * float(mixedlm.glmer_nb(job["formula"], data).logLik().value)
    family = getattr(mixedlm.families, job["family"].title())()
    return -2 * float(mixedlm.glmer(job["formula"], data, family).logLik().value)


def boot(job: Job, data: pd.DataFrame) -> float:
    fit = _fit(job, data)
    mixedlm.bootMer(fit, nsim=job["nsim"], seed=1)
    return -2 * float(fit.logLik().value)


if __name__ == "__main__":
    main("mixedlm", {"lmer": lmer, "glmer": glmer, "boot": boot}, prepare)
