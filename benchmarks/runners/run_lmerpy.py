"""lmerpy's tasks."""

from typing import Any

import pandas as pd

import lmerpy
from benchmarks.runners.timing import Job, main


def _finish(fit: Any) -> float:
    lmerpy.vcov(fit)  # computed on demand, and the peers' times include it
    return -2 * float(lmerpy.logLik(fit))


def lmer(job: Job, data: pd.DataFrame) -> float:
    return _finish(lmerpy.lmer(job["formula"], data))


def glmer(job: Job, data: pd.DataFrame) -> float:
    return _finish(lmerpy.glmer(job["formula"], data, "binomial"))


def boot(job: Job, data: pd.DataFrame) -> float:
    fit = lmerpy.lmer(job["formula"], data)
    lmerpy.confint(fit, method="boot", nsim=job["nsim"], seed=1)
    return _finish(fit)


def profile(job: Job, data: pd.DataFrame) -> float:
    fit = lmerpy.lmer(job["formula"], data)
    lmerpy.confint(fit, method="profile")
    return _finish(fit)


if __name__ == "__main__":
    main("lmerpy", {"lmer": lmer, "glmer": glmer, "boot": boot, "profile": profile})
