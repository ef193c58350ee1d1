"""The dense factor agrees with NumPy, whether or not LAPACK can work in place."""

import numpy as np
import pytest
from support import assert_close

from lmerpy.numerics.dense import DenseFactor


def strided(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


@pytest.mark.parametrize("laid_out", [np.copy, np.asfortranarray, strided])
def test_any_layout_in_memory(laid_out):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(2, 5, 9))
    matrices = roots @ roots.mT
    right = rng.normal(size=(2, 3, 5))
    expected = np.linalg.inv(matrices)

    factor = DenseFactor(laid_out(matrices))
    inverse = laid_out(np.zeros_like(matrices))
    factor.invert(inverse)
    assert_close(factor.log_determinant, np.linalg.slogdet(matrices)[1])
    assert_close(factor.solve(laid_out(right)), right @ expected)
    assert_close(np.triu(inverse), np.triu(expected))


def test_an_indefinite_matrix_spoils_only_its_own_results():
    factor = DenseFactor(np.array([[[1.0, 2], [2, 1]], [[2, 0], [0, 3]]]))
    np.testing.assert_allclose(factor.log_determinant, [np.nan, np.log(6)])
