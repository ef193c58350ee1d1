"""Autoregressions that are held in stretches, against the same ones with a dense matrix for each group."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import lmerpy as lp
from lmerpy.numerics import correlated
from lmerpy.numerics.blocks import Blocks
from lmerpy.numerics.correlations import Arma
from lmerpy.numerics.residual_covariance import ResidualRows
from lmerpy.numerics.stretches import Stretches


def diary(people, days, kept, seed=0):
    """Shuffled rows with gaps, and items crossed with people."""
    rng = np.random.default_rng(seed)
    person, day = np.divmod(np.arange(people * days), days)
    item = rng.integers(6, size=len(day))
    x = rng.normal(size=len(day))
    noise = signal.lfilter([1], [1, -0.5, 0.3], rng.normal(size=len(day))) * np.exp(0.2 * x)
    y = x + 2 * rng.normal(size=people)[person] + rng.normal(size=6)[item] + noise
    return pd.DataFrame({"y": y, "x": x, "id": person, "t": day, "item": item}).sample(frac=kept, random_state=seed)


@pytest.mark.parametrize(("p", "kept"), [(2, 1.0), (2, 0.7), (3, 0.7), (4, 0.1)])
def test_each_operation_is_that_of_the_dense_matrix(p, kept):
    data = diary(5, 25, kept)
    rng = np.random.default_rng(1)
    x = data["x"].to_numpy()
    rows = ResidualRows(Arma(p, 0), data["id"].to_numpy(), data["t"].to_numpy(float)[None], (x - x.mean())[None])
    params = rng.normal(0, 0.5, (2, p + 1))
    vectors = rng.normal(size=(2, 3, len(x)))
    weights = rng.normal(size=(2, len(x), len(x)))

    def results(layout):
        R = layout.at(params)
        own = vectors[..., layout.order]
        first, second = layout.order[np.array(layout.pairs)]
        Q = np.zeros_like(weights)
        np.add.at(Q.T, (second, first), R.entries.T)
        by_row = [R.solve(own), R.whiten(own), R.colour(own), R.diagonal, R.directions_times(own[:, 0])]
        gradient = R.form_gradient(own, weights[:, first, second])
        return [Q, R.log_determinant, R.determinant_gradient, gradient, *map(layout.unsorted, by_row)]

    for found, expected in zip(results(Stretches(rows)), results(Blocks(rows)), strict=True):
        np.testing.assert_allclose(found, expected, 1e-8, 1e-8)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | id) + (1 | item)", "y ~ x"])
def test_fits_tests_and_forecasts_are_those_of_the_dense_matrix(formula, monkeypatch):
    data = diary(5, 60, 0.8)
    every_day = diary(5, 66, 1.0).assign(t=lambda new: new["t"] - 3)

    def results(kind):
        fitter = lp.lmer if "|" in formula else lp.gls
        fit = fitter(formula, data, correlation=lp.corARMA("~ t | id", p=2), dispformula="~ x")
        assert isinstance(fit.problem.layout, kind)
        tables = [lp.summary(fit, ddf).coefficients.iloc[:, :3] for ddf in ("Satterthwaite", "Kenward-Roger")]
        return [lp.REMLcrit(fit), *tables, lp.hatvalues(fit), lp.predict(fit, every_day, se_fit=True)]

    in_stretches = results(Stretches)
    monkeypatch.setattr(correlated, "_LONG_SERIES", 1000)
    for found, expected in zip(in_stretches, results(Blocks), strict=True):
        np.testing.assert_allclose(found, expected, 1e-3, 1e-5)


def test_a_series_may_be_longer_than_any_block():
    data = diary(1, 12_000, 0.9)
    fit = lp.gls("y ~ x + factor(item)", data, lp.corARMA("~ t", p=2), dispformula="~ x")
    estimates = lp.tidy(fit).set_index("term")["estimate"]
    np.testing.assert_allclose(estimates[["cor_Phi1", "cor_Phi2", "disp_x"]], [0.5, -0.3, 0.2], atol=0.05)
    assert np.isfinite(lp.predict(fit, data.head(1).assign(t=12_000))).all()
