"""gpboost's tasks. It takes no formula, and maximises the likelihood itself, never REML's."""

import re

import numpy as np
import pandas as pd
from gpboost import GPModel  # type: ignore[import-not-found]

from benchmarks.runners.timing import Job, UnsupportedError, main

_INTERCEPT = r"\(1 \| (\w+)\)"
_LIKELIHOODS = {"binomial": "bernoulli_logit"}


def split_formula(job: Job, data: pd.DataFrame) -> None:
    """Only numeric predictors and random intercepts are translated."""
    response, right = job["formula"].split(" ~ ")
    predictors = [term for term in right.split(" + ") if not re.fullmatch(_INTERCEPT, term)]
    if not {response, *predictors} <= set(data.select_dtypes("number")) or job["weights"] or job["form"] != "pandas":
        raise UnsupportedError("a model that is not translated")
    is_translated = {
        "lmer": not job["reml"],
        "glmer": job["family"] in _LIKELIHOODS,
        # Its zero part has the predictors of the mean, and no groups.
        "glmmTMB": (job["family"], job["ziformula"], job["dispformula"])
        == ("nbinom2", f"~ {' + '.join(predictors)}", "~ 1"),
    }
    if not is_translated[job["task"]]:
        raise UnsupportedError("another likelihood")
    job |= {"response": response, "predictors": predictors, "groupings": re.findall(_INTERCEPT, right)}


def _fit(job: Job, data: pd.DataFrame, likelihood: str) -> float:
    model = GPModel(group_data=data[job["groupings"]].to_numpy(), likelihood=likelihood)
    model.fit(data[job["response"]].to_numpy(float), np.column_stack([np.ones(len(data)), data[job["predictors"]]]))
    return 2 * float(model.get_current_neg_log_likelihood())


def lmer(job: Job, data: pd.DataFrame) -> float:
    return _fit(job, data, "gaussian")


def glmer(job: Job, data: pd.DataFrame) -> float:
    return _fit(job, data, _LIKELIHOODS[job["family"]])


def glmmTMB(job: Job, data: pd.DataFrame) -> float:
    return _fit(job, data, "zero_inflated_regression_negative_binomial")


if __name__ == "__main__":
    main("gpboost", {"lmer": lmer, "glmer": glmer, "glmmTMB": glmmTMB}, split_formula)
