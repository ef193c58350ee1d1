"""Cluster-robust errors against dense formulas (Pustejovsky and Tipton 2018), HC2 and refitted likelihoods."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg, stats
from support import QUIET

import lmerpy as lp
from lmerpy import ArgumentError, DataError


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    sizes = rng.integers(2, 7, 36)
    pupil = np.arange(36).repeat(sizes)
    school = np.sort(rng.integers(0, 9, 36))[pupil]
    frame = pd.DataFrame({"pupil": pupil, "school": school, "t": np.concatenate([np.arange(size) for size in sizes])})
    n = len(frame)
    frame = frame.assign(x=rng.normal(size=n), arm=np.array(list("abc"))[school % 3], w=rng.uniform(0.5, 2, n))
    eta = rng.normal(size=9)[school] + rng.normal(size=36)[pupil] + frame.x * (1 + rng.normal(size=9)[school] / 2)
    frame = frame.assign(y=eta + rng.normal(size=n) * (1 + frame.t / 3), count=rng.poisson(np.exp(eta / 2 + 1)))
    return frame.assign(rating=np.digitize(frame.y, [-1, 0.5, 2])).sample(frac=1, random_state=1)


def dense_covariance(fit, data):
    if fit.design.residuals is not None:
        V = np.zeros((len(data), len(data)))
        for _, rows in data.reset_index().groupby("pupil"):
            times = rows.t.to_numpy()
            rho = fit.parameter_values(fit.estimates)[0][fit.parameter_names.index("sigma") + 1]
            V[np.ix_(rows.index, rows.index)] = fit.sigma() ** 2 * rho ** np.abs(times - times[:, None])
    else:
        V = fit.sigma() ** 2 * np.eye(len(data))
    A = fit.getME("A").toarray() * fit.sigma()
    return V + A.T @ A


def textbook(fit, data, clusters, C):
    """The CR2 matrix, and the df of Hotelling's approximation for the rows C."""
    X = fit.model_matrix().to_numpy()
    V = dense_covariance(fit, data)
    W = np.linalg.inv(V)
    M = np.linalg.inv(X.T @ W @ X)
    I_H = np.eye(len(X)) - X @ M @ X.T @ W
    e = I_H @ data.y.to_numpy()
    loadings = []
    scores = []
    for cluster in np.unique(clusters):
        own = clusters == cluster
        D = linalg.cholesky(V[np.ix_(own, own)])
        values, axes = np.linalg.eigh(D @ I_H[own] @ V @ I_H[own].T @ D.T)
        inverse_root = axes / np.sqrt(np.where(values > 1e-9, values, np.inf)) @ axes.T
        bread = M @ X[own].T @ W[np.ix_(own, own)] @ D.T @ inverse_root @ D
        scores.append(bread @ e[own])
        loadings.append(np.linalg.solve(linalg.sqrtm(C @ M @ C.T), C @ bread @ I_H[own]))
    P = np.einsum("isn,nm,jtm->ijst", loadings, V, loadings, optimize=True)
    total = np.einsum("ijst,ijts->", P, P) + np.einsum("ijss,ijtt->", P, P)
    return np.transpose(scores) @ scores, len(C) * (len(C) + 1) / total


@pytest.mark.parametrize(
    "make",
    [
        lambda d: lp.lm("y ~ x + arm", d),
        lambda d: lp.lmer("y ~ x + arm + (1 | pupil)", d),
        lambda d: lp.lmer("y ~ x + arm + (x | school) + (1 | pupil)", d, REML=False, control=QUIET),
        lambda d: lp.gls("y ~ x + arm", d, lp.corAR1("~ t | pupil"), REML=False),
        lambda d: lp.lmer("y ~ x + arm + (1 | school)", d, correlation=lp.corAR1("~ t | pupil"), control=QUIET),
    ],
)
def test_cr2_and_its_df_are_the_dense_formulas(data, make):
    fit = make(data)
    robust = {"vcov": "CR2", "cluster": "school"}
    table = fit.summary(**robust).coefficients
    for place in range(4):
        matrix, df = textbook(fit, data, data.school.to_numpy(), np.eye(4)[[place]])
        assert table["df"].iloc[place] == pytest.approx(df)
    assert_allclose(fit.vcov("CR2", "school"), matrix, rtol=1e-6)
    assert_allclose(table["Std. Error"] ** 2, matrix.diagonal(), rtol=1e-6)
    eta = textbook(fit, data, data.school.to_numpy(), np.eye(4)[2:])[1]
    F = fit.beta[2:] @ np.linalg.solve(matrix[2:, 2:], fit.beta[2:]) * (eta - 1) / (2 * eta)
    expected = [2, eta - 1, F, stats.f.sf(F, 2, eta - 1)]
    assert_allclose(fit.anova(type=3, **robust).loc["arm"], expected, rtol=1e-6)
    assert_allclose(fit.contest(["armb", "armc"], **robust).iloc[0], expected, rtol=1e-6)
    first_pair = fit.emmeans("arm", **robust).pairs().iloc[0]
    assert_allclose(first_pair[["SE", "df"]].astype(float), table.loc["armb", ["Std. Error", "df"]])
    assert_allclose(fit.tidy("fixed", **robust)["p.value"], table["Pr(>|t|)"])


def test_single_rows_give_hc2(data):
    fit = lp.lm("y ~ x + arm", data, weights="w")
    other = sm.WLS(data.y, fit.model_matrix(), data.w).fit()
    assert_allclose(fit.vcov("CR2"), other.cov_HC2)
    assert_allclose(fit.vcov("CR0", np.arange(len(data))), other.cov_HC0)


def test_two_groups_of_single_rows_give_welchs_standard_error(data):
    is_a = data.arm == "a"
    welch = stats.ttest_ind(data.y[is_a], data.y[~is_a], equal_var=False)
    found = lp.lm("y ~ I(arm == 'a')", data).summary(vcov="CR2").coefficients
    assert found["t value"].iloc[1] == pytest.approx(welch.statistic)


def test_an_estimate_that_rests_on_one_cluster_has_no_test(data):
    fit = lp.lm("y ~ x + factor(school)", data)
    table = fit.summary(vcov="CR2", cluster="school").coefficients
    matrix, df = textbook(fit, data, data.school.to_numpy(), np.eye(len(table))[[1]])
    assert table.loc["x", ["Std. Error", "df"]].tolist() == pytest.approx([matrix[1, 1] ** 0.5, df])
    assert table["Pr(>|t|)"].drop("x").isna().all()


@pytest.mark.parametrize("family", ["poisson", lp.Gamma("log")])
def test_the_sandwich_of_a_glm_is_statsmodels(data, family):
    fit = lp.glm("I(count + 1) ~ x + arm", data, family)
    theirs = sm.families.Poisson() if family == "poisson" else sm.families.Gamma(sm.families.links.Log())
    model = sm.GLM(data["count"] + 1, fit.model_matrix(), theirs)
    other = model.fit(tol=1e-12)
    scores = pd.DataFrame(model.score_obs(other.params)).groupby(data.school.to_numpy()).sum().to_numpy()
    bread = other.cov_params().to_numpy()
    assert_allclose(fit.vcov("CR0", "school"), bread @ scores.T @ scores @ bread, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "family", "nAGQ"),
    [
        ("count ~ x + (1 | school) + (1 | pupil)", "poisson", 1),
        ("count ~ x + (x | school)", "poisson", 5),
        ("y ~ x + (1 | school)", lp.t_family(df=5), 1),
        ("rating ~ x + (1 | school)", lp.cumulative(), 1),
    ],
)
def test_the_sandwich_of_a_mixed_model_is_the_infinitesimal_jackknife(data, formula, family, nAGQ):
    """In 30 copies of the data, one copy of a school more or less moves the estimates by a 30th of its influence."""
    copies = 30
    whole = pd.concat(data.assign(school=data.school + 9 * c, pupil=data.pupil + 36 * c) for c in range(copies))

    def estimates(frame):
        return lp.glmer(formula, frame.reset_index(), family, nAGQ=nAGQ, control={"tolerance": 1e-11}).fixef()

    influences = []
    for _, rows in data.groupby("school"):
        more = pd.concat([whole, rows.assign(school=-1, pupil=-1 - rows.pupil)])
        influences.append(copies * (estimates(more) - estimates(whole[whole.school != rows.school.iloc[0]])) / 2)
    fit = lp.glmer(formula, data, family, nAGQ=nAGQ)
    expected = np.sqrt(np.sum(np.square(influences), axis=0))
    assert_allclose(fit.summary(vcov="CR2").coefficients["Std. Error"], expected, rtol=3e-3)
    assert "plain sandwich (CR0), from 9 clusters of school" in repr(fit.summary(vcov="CR2"))


def test_asking_for_robust_errors_changes_nothing_else(data):
    fit = lp.lmer("y ~ x + arm + (1 | school)", data)
    before = repr(fit.summary())
    assert "(CR2), from 9 clusters of school" in repr(fit.summary(vcov="CR2"))
    assert "CR2" in lp.apa_table(fit, vcov="CR2").to_text()
    assert repr(fit.summary()) == before


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("(1 | school)", {"vcov": "CR2", "cluster": "pupil"}, ArgumentError, "do not contain the groups of 'school'"),
        ("(1 | school) + (1 | t)", {"vcov": "CR2"}, ArgumentError, "of t do not contain the groups of 'school'"),
        ("(1 | school)", {"cluster": "school"}, ArgumentError, "Add vcov='CR2'"),
        ("(1 | school)", {"vcov": "CR2", "ddf": "Kenward-Roger"}, ArgumentError, "own degrees of freedom"),
        ("(1 | school)", {"vcov": "CR2", "cluster": "district"}, DataError, "no column 'district'"),
    ],
)
def test_requests_that_cannot_be_met(data, formula, options, error, message):
    fit = lp.lmer(f"y ~ x + {formula}", data, control=QUIET)
    with pytest.raises(error, match=message):
        fit.summary(**options)
