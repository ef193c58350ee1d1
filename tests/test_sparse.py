"""The supernodal factor agrees with dense linear algebra, and a fit is the same with either kind of core."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from support import QUIET, assert_close

import lmerpy as lp
from lmerpy.numerics import ordering, pattern
from lmerpy.numerics.ordering import plan_for
from lmerpy.numerics.supernodal import SparseFactor
from lmerpy.numerics.z_matrix import FactorColumns, ZMatrix


def random_matrix(rng, size, reach, far, hubs):
    """Positive definite: near neighbours, some distant ones, and rows that meet all others."""
    rows = rng.integers(size, size=4 * size)
    columns = np.where(rng.random(len(rows)) < far, rng.permutation(rows), rows + rng.integers(reach, size=len(rows)))
    matrix = np.zeros((size, size))
    matrix[rows, columns % size] = rng.normal(size=len(rows))
    matrix[:hubs] = rng.normal(size=(hubs, size))
    matrix += matrix.T
    order = rng.permutation(size)
    return (matrix + np.diag(np.abs(matrix).sum(axis=1) + 0.1))[order][:, order]


@settings(max_examples=60)
@given(
    st.integers(0, 10**6), st.integers(120, 400), st.integers(1, 40), st.sampled_from([0, 0.05, 1]), st.integers(0, 2)
)
def test_the_factor_agrees_with_the_dense_inverse(seed, size, reach, far, hubs):
    rng = np.random.default_rng(seed)
    matrix = random_matrix(rng, size, reach, far, hubs)
    assume(plan := plan_for(sparse.csr_array(matrix != 0)))
    matrices, (rows, columns) = np.array([matrix, matrix + np.eye(size)]), np.nonzero(matrix)
    places, values = plan.locate(rows, columns), np.zeros((2, plan.size))
    values[:, places] = matrices[:, rows, columns]
    factor, inverse, right = SparseFactor(plan, values), np.linalg.inv(matrices), rng.normal(size=(2, 3, size))
    assert_close(factor.log_determinant, np.linalg.slogdet(matrices)[1], 1e-11)
    assert_close(factor.solve(right), right @ inverse, 1e-11, floor=1e-14)
    assert_close(factor.selected_inverse()[:, places], inverse[:, rows, columns], 1e-11, floor=1e-14)


@pytest.fixture(scope="module")
def movers():
    """Pupils who move to nearby schools, in districts and years. Districts do not differ."""
    rng, pupils, schools = np.random.default_rng(0), 1500, 400
    pupil, year = np.divmod(np.arange(4 * pupils), 4)
    school = (rng.integers(schools, size=pupils)[pupil] + rng.integers(6, size=len(year)) * (year > 1)) % schools
    x = rng.normal(size=len(year))
    slopes = rng.normal(size=(2, schools))
    mean = rng.normal(size=pupils)[pupil] + slopes[0, school] + 0.5 * x * slopes.sum(axis=0)[school] + 0.3 * year**2
    columns = {"pupil": pupil, "year": year, "school": school, "district": school // 8, "x": x}
    return pd.DataFrame(columns).assign(y=rng.normal(mean), hit=rng.logistic(size=len(x)) < mean / 2)


@pytest.mark.parametrize(
    ("fitter", "response", "family"), [(lp.lmer, "y", {}), (lp.glmer, "hit", {"family": "binomial"})]
)
def test_a_fit_is_the_same_with_a_dense_core(movers, monkeypatch, fitter, response, family):
    formula = f"{response} ~ x + (1 | pupil) + (x | school) + (x || district) + (1 | year)"
    planned = fitter(formula, movers, **family, control=QUIET)
    monkeypatch.setattr(pattern, "plan_for", lambda graph, splits: None)
    dense = fitter(formula, movers, **family, control=QUIET)
    assert (planned.basis.pattern.plan is None, dense.basis.pattern.plan is None) == (False, True)
    assert planned.isSingular() or fitter is lp.glmer
    assert planned.logLik() == pytest.approx(dense.logLik(), abs=1e-7)
    for read in (
        lambda fit: fit.summary().coefficients,
        lambda fit: fit.ranef().to_frame()[["condval", "condsd"]],
        lambda fit: fit.hatvalues(),
        lambda fit: fit.predict(movers[:50], se_fit=True),
        lambda fit: fit.estimate(fit.simulate(2, seed=1).to_numpy(float).T)[0].criterion,
    ):
        assert_close(read(planned), read(dense), 1e-5)


@pytest.mark.parametrize(("classes", "raters", "rows"), [(1500, 100, 20), (21_000, 500, 20), (45_000, 1000, 6)])
def test_a_small_crossed_factor_does_not_make_a_nested_one_dense(classes, raters, rows):
    row = np.arange(classes * rows)
    codes = row // 2, row // rows, np.random.default_rng(0).integers(raters, size=len(row))
    effects = ZMatrix([FactorColumns(each, each.max() + 1, np.ones((1, len(row)))) for each in codes], len(row))
    assert effects.pattern.numbers < 1.2 * raters**2 + 10 * len(row)


@pytest.mark.parametrize("sd", [1, 100, 1000])
def test_balanced_nesting_has_exact_degrees_of_freedom_whatever_the_variances(sd):
    rng, row = np.random.default_rng(0), np.arange(4800)
    groups = {"pupil": row // 2, "room": row // 8, "school": row // 160}
    noise, pupil, room, school = (rng.normal(size=len(row))[codes] for codes in (row, *groups.values()))
    y = noise + pupil + sd * (room + school)
    fit = lp.lmer("y ~ (1 | pupil) + (1 | room) + (1 | school)", groups | {"y": y})
    assert fit.summary().coefficients["df"].item() == pytest.approx(29, rel=1e-6 * sd)
    mean = fit.predict({"any": [0]}, re_form="~0", se_fit=True, interval="confidence").iloc[0]
    assert (mean["upr"] - mean["fit"]) / mean["se.fit"] == pytest.approx(stats.t.ppf(0.975, 29), rel=1e-6 * sd)


@pytest.mark.parametrize(
    ("levels", "rows", "regions"), [(60_000, 300_000, 1), (300_000, 620_000, 1), (30_000, 900_000, 6)]
)
def test_vast_crossed_factors_are_refused_before_they_are_ordered(levels, rows, regions, monkeypatch):
    monkeypatch.setattr(ordering, "_minimum_degree", lambda graph: pytest.fail("ordered"))
    first, second = np.random.default_rng(0).integers(levels, size=(2, rows)) + np.arange(rows) % regions * levels
    data = {"first": first, "second": second, "y": np.sin(first + second)}
    with pytest.raises(
        lp.LimitError,
        match='The factorisation of .* You can use lmerControl.solver="auto"., .* factor, or fit',
    ):
        lp.lmer("y ~ (1 | first) + (1 | second)", data, control={"solver": "cholesky"})


def test_a_vast_lattice_stays_sparse():
    line = sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(250, 250))
    assert plan_for(sparse.csr_array(sparse.kron(line, line, format="csr") != 0)).size < 100 * 250**2
