"""A fit with a NumPy-only family of release 0.1.0 opens when it is given that family's rewritten class."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import Geometric

import lmerpy as lp

FOLDER = Path(__file__).parent / "version1_families"


class Waiting(lp.Family):
    links = {"mu": "log", "shape": "log"}  # noqa: RUF012

    def log_density(self, y, mu, shape, xp):
        return shape * xp.log(shape * y / mu) - shape * y / mu - xp.log(y) - xp.log_gamma(shape)

    def draw(self, mu, shape, rng):
        return rng.gamma(shape, mu / shape)

    def mean(self, mu, shape):
        return mu

    def typical(self, y):
        return {"mu": y.mean(), "shape": y.mean() ** 2 / y.var()}


@pytest.mark.parametrize(("name", "family"), [("geometric", Geometric), ("waiting", Waiting)])
def test_it_opens_with_its_numbers_and_can_be_saved_again(name, family, tmp_path):
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    first = lp.load(FOLDER / f"{name}.lmerpy", family=family)
    lp.save(first, tmp_path / "again")
    for fit in (first, lp.load(tmp_path / "again", family=first.family)):
        assert_allclose(lp.summary(fit).coefficients, expected["tests"], rtol=1e-5)  # the Hessian is by differences
        assert_allclose([lp.AIC(fit), lp.sigma(fit)], [expected["AIC"], expected["sigma"]], rtol=1e-10)
        assert_allclose(lp.fitted(fit)[::9], expected["fitted"], rtol=1e-8)
        assert np.isfinite(lp.simulate(fit, seed=1)).all(axis=None)


def test_the_dispersion_becomes_the_rewritten_parameter():
    sigma = json.loads((FOLDER / "waiting.json").read_text())["sigma"]
    assert lp.load(FOLDER / "waiting.lmerpy", family=Waiting).scalars["shape"] == pytest.approx(sigma**-2)


def test_another_family_is_refused():
    with pytest.raises(lp.LmerpyError, match="differs from the fit's family 'geometric'"):
        lp.load(FOLDER / "geometric.lmerpy", family="poisson")
