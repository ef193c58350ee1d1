"""lmerpy's tasks."""

from typing import Any

import pandas as pd

import lmerpy
from benchmarks.runners.timing import Job, main


def _finish(fit: Any) -> float:
    lmerpy.vcov(fit)  # computed on demand, and the peers' times include it
    return -2 * float(lmerpy.logLik(fit))


def lmer(job: Job, data: pd.DataFrame) -> float:
    return _finish(lmerpy.lmer(job["formula"], data, REML=job["reml"], weights=job["weights"] or None))


def glmer(job: Job, data: pd.DataFrame) -> float:
    return _finish(lmerpy.glmer(job["formula"], data, job["family"]))


def glmmTMB(job: Job, data: pd.DataFrame) -> float:
    dispformula = None if job["dispformula"] == "~ 1" else job["dispformula"]
    return _finish(lmerpy.glmer(job["formula"], data, job["family"], job["ziformula"], dispformula))


def clmm(job: Job, data: pd.DataFrame) -> float:
    response = job["formula"].partition("~")[0].strip()
    return _finish(lmerpy.clmm(job["formula"], data.assign(**{response: data[response].cat.as_ordered()})))


def nlmer(job: Job, data: pd.DataFrame) -> float:
    return _finish(lmerpy.nlmer(job["formula"], data))


def lme(job: Job, data: pd.DataFrame) -> float:
    return _finish(lmerpy.lmer(job["formula"], data, correlation=lmerpy.corAR1(job["series"])))


def mmrm(job: Job, data: pd.DataFrame) -> float:
    return _finish(lmerpy.mmrm(job["formula"], data))


def mmrm_kenward_roger(job: Job, data: pd.DataFrame) -> float:
    fit = lmerpy.mmrm(job["formula"], data)
    lmerpy.summary(fit, ddf="Kenward-Roger")
    return _finish(fit)


def boot(job: Job, data: pd.DataFrame) -> float:
    fit = lmerpy.lmer(job["formula"], data)
    lmerpy.confint(fit, method="boot", nsim=job["nsim"], seed=1)
    return _finish(fit)


def profile(job: Job, data: pd.DataFrame) -> float:
    fit = lmerpy.lmer(job["formula"], data)
    lmerpy.confint(fit, method="profile")
    return _finish(fit)


def kenward_roger(job: Job, data: pd.DataFrame) -> float:
    fit = lmerpy.lmer(job["formula"], data)
    lmerpy.anova(fit, ddf="Kenward-Roger")
    return _finish(fit)


def refit_many(job: Job, data: pd.DataFrame) -> float:
    fit = lmerpy.lmer(job["formula"], data)
    lmerpy.refit_many(fit, lmerpy.simulate(fit, job["nsim"], seed=1))
    return _finish(fit)


if __name__ == "__main__":
    main(
        "lmerpy",
        {
            task.__name__: task
            for task in (
                lmer,
                glmer,
                glmmTMB,
                clmm,
                nlmer,
                lme,
                mmrm,
                mmrm_kenward_roger,
                boot,
                profile,
                kenward_roger,
                refit_many,
            )
        },
    )
