"""The studentized range, against SciPy and closed forms."""

import numpy as np
import pytest
from scipy import special, stats

from lmerpy.inference.multiplicity import critical_values
from lmerpy.inference.studentized_range import range_tail


@pytest.mark.parametrize("means", [3, 10, 200])
@pytest.mark.parametrize("df", [1, 2.5, 12, 400, np.inf])
def test_the_tail_is_scipys(means, df):
    q = np.array([0.3, 2, 4.5, 7, 30])
    np.testing.assert_allclose(range_tail(q, means, df), stats.studentized_range.sf(q, means, df), 1e-6, 1e-9)


@pytest.mark.parametrize("df", [1, 4, 60, 1e5, np.inf])
def test_two_means_give_students_t_far_into_the_tail(df):
    t = np.array([0, 0.01, 1, 5, 12, 30])
    np.testing.assert_allclose(range_tail(t * np.sqrt(2), 2, df), 2 * special.stdtr(df, -t), 1e-7)


def test_critical_values_invert_scipys_tail():
    df = np.array([[2, 5, 5, 30.5, 1000, np.inf]])  # 6 pairs of 4 means
    q = np.sqrt(2) * critical_values(df, 0.99, "tukey")
    np.testing.assert_allclose(stats.studentized_range.sf(q, 4, df), 0.01, 1e-6)
