"""F tests that several rows of marginal means are all zero, and their table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.inference.degrees import WaldTests
from lmerpy.inference.estimability import estimable_combinations
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.models.fit import LikelihoodFit

PARTLY_ESTIMABLE = "NOTE: Because of empty cells, some tests cover only what the data can estimate, and have fewer df1"


class JointResult(NamedTuple):
    df1: int
    df2: float
    statistic: float
    p: float
    is_partial: bool  # only a part of the hypothesis could be estimated


def joint_test(fit: LikelihoodFit, tests: WaldTests, rows: Floats, magnitudes: Floats, accuracy: float) -> JointResult:
    """The F test that `rows` are all zero."""
    estimable, is_partial = estimable_combinations(fit, rows, magnitudes, accuracy)
    if not len(estimable):
        return JointResult(0, np.nan, np.nan, np.nan, is_partial)
    tested = tests.jointly(estimable[:, :-1], -estimable[:, -1])
    return JointResult(tested.rank, tested.df[0], tested.statistic[0], tested.p[0], is_partial)


def joint_table(
    labels: pd.DataFrame, by: Sequence[str], tested: list[JointResult], tests: WaldTests, notes: Sequence[str]
) -> GroupedTable:
    """With one result for each row of `labels`."""
    df1, df2, statistic, p, is_partial = np.array(tested, dtype=np.float64).T
    columns: dict[str, Any] = {"df1": df1.astype(np.int64), "df2": df2, "F.ratio": statistic}
    if tests.is_chi_square:
        columns["Chisq"] = df1 * statistic
    columns["p.value"] = p
    return GroupedTable.join(labels, columns, by, [PARTLY_ESTIMABLE, *notes] if is_partial.any() else notes)
