"""The lmer task for packages with statsmodels' interface."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from benchmarks.runners.timing import Job, UnsupportedError


def split_formula(job: Job, data: pd.DataFrame) -> None:
    parts = re.fullmatch(r"([^|]+) \+ \(([^|]+) \| (\w+)\)", job["formula"])
    if not parts:
        raise UnsupportedError("more than one grouping factor")
    if job["weights"] or job["form"] == "polars":
        raise UnsupportedError("no weights and no Polars tables")
    job["fixed"], job["random"], job["group"] = parts.groups()


def lmer(mixedlm: Callable[..., Any], job: Job, data: pd.DataFrame) -> float:
    return -2 * float(mixedlm(job["fixed"], data, groups=job["group"], re_formula=job["random"]).fit().llf)
