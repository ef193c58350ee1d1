"""Stock statsmodels' task."""

from functools import partial

import pandas as pd
from statsmodels.formula.api import mixedlm

from benchmarks.runners.one_group import lmer, split_formula
from benchmarks.runners.timing import Job, UnsupportedError, main


def prepare(job: Job, data: pd.DataFrame) -> None:
    split_formula(job, data)
    if data[job["group"]].nunique() > 10_000:
        raise UnsupportedError("too many groups for its Python loop over them")


if __name__ == "__main__":
    main("statsmodels", {"lmer": partial(lmer, mixedlm)}, prepare)
