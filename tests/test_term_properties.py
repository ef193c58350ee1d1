"""Tests of terms against their dense definitions, on random formulas with aliased terms and empty cells."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg
from support import assert_close

import lmerpy as lp

pytestmark = pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
FACTORS = {"a", "b", "c", "coarse"}
# score and coarse are functions of a, and total is x + z.
PIECES = ["a", "b", "c", "x", "z", "score", "coarse", "total", "a*b", "a*x", "b*c", "a/c", "x*z", "a*b*c", "b*score"]
NOT_HIERARCHICAL = ["a:x", "b:x", "a:b", "b:c", "c:z"]


def table_of(seed, empty_cells, n=150):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {name: rng.choice(list(levels), n) for name, levels in [("a", "pqr"), ("b", "uvw"), ("c", "st")]}
    )
    data["g"] = rng.integers(10, size=n)
    data["x"] = rng.normal(1, 1, n)
    data["z"] = rng.normal(0, 30, n)
    data["w"] = rng.uniform(0.2, 3, n)
    data["score"] = data["a"].map({"p": 1.0, "q": 2.0, "r": 5.0})
    data["coarse"] = np.where(data["a"] == "q", "in", "out")
    data["total"] = data["x"] + data["z"]
    signal = rng.normal(size=10)[data["g"]] + 0.3 * data["x"] + 0.2 * data["score"]
    data["y"] = signal + rng.normal(size=n)
    data["count"] = rng.poisson(np.exp(1.5 + 0.4 * signal))
    cells = data["a"] + data["b"]
    return data[~cells.isin(rng.choice(cells.unique(), empty_cells, replace=False))]


@st.composite
def fits(draw, fitters=("lm", "lmer", "glm", "glmer"), hierarchical=False):
    """A fit and its data."""
    data = table_of(draw(st.integers(0, 10**6)), draw(st.integers(0, 2)))
    pieces = draw(
        st.lists(st.sampled_from(PIECES + ([] if hierarchical else NOT_HIERARCHICAL)), min_size=1, max_size=3)
    )
    right = " + ".join(["1" if hierarchical else draw(st.sampled_from("011")), *pieces])
    coding = draw(st.sampled_from(["contr.treatment", "contr.sum", "contr.poly"]))
    arguments = {"contrasts": {"b": coding} if "b" in right else None}
    fitter = draw(st.sampled_from(fitters))
    if fitter.endswith("er"):
        right += " + (1 | g)"
    if fitter.startswith("g"):
        return getattr(lp, fitter)(f"count ~ {right}", data, "poisson", **arguments), data
    return getattr(lp, fitter)(f"y ~ {right}", data, weights=draw(st.sampled_from([None, "w"])), **arguments), data


def span(matrix):
    """An orthonormal basis of the columns."""
    matrix = matrix[:, matrix.any(axis=0)]
    return linalg.orth(matrix / np.linalg.norm(matrix, axis=0), 1e-9) if matrix.size else matrix


def beyond(outer, inner):
    """An orthonormal basis of what the columns `outer` add to `inner`."""
    inner = span(inner)
    both = span(np.hstack([inner, outer]))
    return both @ linalg.null_space(inner.T @ both) if inner.size else both


def kept_columns(fit):
    return fit.design.columns[fit.basis.kept].T


def whitener(fit, data):
    """W, such that W V W' is the identity at the fit's estimates."""
    V = np.diag(lp.sigma(fit) ** 2 / fit.prior_weights)
    if fit.fitter == "lmer":
        V += lp.VarCorr(fit)["g"].iloc[0, 0] * np.equal.outer(*[data["g"].to_numpy()] * 2)
    return np.linalg.inv(np.linalg.cholesky(V))


def assert_row_is_wald_test(row, fit, L):
    """`L` (m, p) has independent rows."""
    assert row.get("NumDF", row.get("Df")) == len(L)
    if not len(L):
        assert np.isnan(row.iloc[-1])
        return
    gaps = L @ lp.fixef(fit).to_numpy()
    wald = gaps @ np.linalg.solve(L @ lp.vcov(fit).to_numpy() @ L.T, gaps)
    assert_close(row["Chisq"] if "Chisq" in row else row["F value"] * len(L), wald, 1e-6)


def contains(outer, inner, by_factors_only):
    outer, inner = set(outer.split(":")), set(inner.split(":"))
    return inner < outer and (outer - inner <= FACTORS or not by_factors_only)


def refitted_without(fit, label):
    """The model that R's rules make of the formula without the term, if it is nested in the fit."""
    small = lp.update(fit, f". ~ . - {label}")
    return None if beyond(kept_columns(small), kept_columns(fit)).size else small


@seeded
@given(fits())
def test_drop1_is_a_refit_without_the_term(case):
    fit, _ = case
    table = lp.drop1(fit)
    wald = lp.drop1(fit, test="F")
    assert table["npar"].iloc[1:].tolist() == wald["NumDF" if "NumDF" in wald else "Df"].tolist()
    assert (table["LRT"].iloc[1:] >= 0).all()
    full = lp.refitML(fit)
    for label in table.index[1:]:
        if small := refitted_without(full, label):
            assert table.loc[label, "npar"] == lp.logLik(full).df - lp.logLik(small).df
            assert_close(table.loc[label, "LRT"], 2 * (lp.logLik(full) - lp.logLik(small)), 1e-6, floor=1e-5)


@seeded
@given(fits(["lm", "lmer"]))
def test_drop1_f_is_the_extra_sum_of_squares(case):
    fit, data = case
    W = whitener(fit, data)
    for label, row in lp.drop1(fit, fit.design.fixed.terms.labels, test="F").iterrows():
        if small := refitted_without(fit, label):
            extra = beyond(W @ kept_columns(fit), W @ kept_columns(small))
            assert row["NumDF"] == extra.shape[1]
            squares = np.sum((extra.T @ W @ data["y"].to_numpy()) ** 2)
            assert_close(row["F value"], squares / row["NumDF"] if extra.size else np.nan, 1e-6)


def test_drop1_keeps_the_contrasts_of_the_other_terms():
    """Without a main effect of c, the span of c:b depends on the contrasts of b."""
    fit = lp.lm("y ~ c:z + b:c + a * x", table_of(0, 0), contrasts={"b": "contr.poly"})
    assert lp.drop1(fit, "x", test="F").loc["x", "NumDF"] == 0


@settings(seeded, max_examples=120)
@given(fits(), st.sampled_from([1, 2]))
def test_types_1_and_2_test_what_a_term_adds(case, kind):
    fit, _ = case
    X = kept_columns(fit)
    # lmerTest adjusts by X'X, and car by the inverse covariance.
    root = X if fit.fitter == "lmer" else np.linalg.inv(np.linalg.cholesky(lp.vcov(fit)))
    columns = root @ np.linalg.lstsq(X, fit.design.columns.T)[0]
    owner = fit.design.fixed.term_of_column
    labels = fit.design.fixed.terms.labels
    table = lp.anova(fit, type=kind)
    for place, label in enumerate(labels):
        above = [at for at, other in enumerate(labels) if contains(other, label, fit.fitter == "lmer")]
        adjusted_for = owner < place if kind == 1 else ~np.isin(owner, [place, *above])
        added = beyond(columns[:, owner == place], columns[:, adjusted_for])
        assert_row_is_wald_test(table.loc[label], fit, added.T @ root)


def indicators(data, label):
    parts = [pd.get_dummies(data[name]) if name in FACTORS else data[[name]] for name in label.split(":")]
    columns = itertools.product(*(part.to_numpy(float).T for part in parts))
    return np.transpose([np.prod(factors, axis=0) for factors in columns])


@settings(seeded, max_examples=150)
@given(fits(["lm", "lmer", "glm"], hierarchical=True))
def test_type_3_tests_the_estimable_functions_of_goodnight(case):
    fit, data = case
    labels = fit.design.fixed.terms.labels
    blocks = [np.ones((len(data), 1)), *(indicators(data, label) for label in labels)]
    owner = np.repeat(np.arange(-1, len(labels)), [block.shape[1] for block in blocks])
    full = np.hstack(blocks)
    estimable = linalg.orth(full.T, 1e-10)

    def involving_only(terms):
        axes, sizes, _ = np.linalg.svd(estimable[~np.isin(owner, terms)].T)
        return estimable @ axes[:, np.count_nonzero(sizes > 1e-9) :]

    to_full = np.linalg.lstsq(full, kept_columns(fit), 1e-10)[0]
    table = lp.anova(fit, type=3)
    for place, label in enumerate(labels):
        above = [at for at, other in enumerate(labels) if contains(other, label, by_factors_only=True)]
        L = beyond(involving_only([place, *above]), involving_only(above))
        assert_row_is_wald_test(table.loc[label], fit, L.T @ to_full)


# Each term, and what ranova's rows should leave of it.
REDUCTIONS = {
    "(1 | {g})": [""],
    "(x | {g})": ["(1 | {g})"],
    "(0 + x | {g})": [""],
    "(0 + c:x | {g})": [""],
    "(0 + c | {g})": ["(1 | {g})"],
    "(0 + x + z | {g})": ["(0 + z | {g})", "(0 + x | {g})"],
    "(0 + c + x | {g})": ["(0 + x | {g})", "(0 + c | {g})"],
    "(x || {g})": ["(0 + x | {g})", "(1 | {g})"],
    "(C(c, contr.sum) || {g})": ["(0 + I(2 * (c == 's') - 1) | {g})", "(1 | {g})"],
    "(1 | {g}) + (0 + x | {g})": ["(0 + x | {g})", "(1 | {g})"],
    "(1 | {g}/c)": ["(1 | {g})", "(1 | {g}:c)"],
    "diag(x | {g})": [""],
    "diag(x | {g}, hom = TRUE)": [""],
    "cs(0 + a | {g}, hom = TRUE)": [""],
    "cs(0 + a | {g})": [""],
    "ar1(0 + time | {g})": [""],
}


@settings(seeded, max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from(list(REDUCTIONS)), st.sampled_from([None, *REDUCTIONS]), st.booleans())
def test_ranova_is_a_refit_of_each_nested_model(seed, first, second, reml):
    rng = np.random.default_rng(seed)
    data = table_of(seed, 0, n=500)
    data["h"] = rng.integers(14, size=len(data))
    data["time"] = pd.Categorical(rng.integers(4, size=len(data)))
    for effect in (1, data["x"], data["z"] / 30, data["c"] == "s", data["a"] == "p", data["a"] == "q"):
        data["y"] += effect * (rng.normal(size=10)[data["g"]] + rng.normal(size=14)[data["h"]])

    def log_likelihood(on_g, on_h):
        bars = [bar for bar in (on_g.format(g="g"), (on_h or "").format(g="h")) if bar]
        fit = lp.lmer(" + ".join(["y ~ x", *bars]), data, REML=reml) if bars else lp.lm("y ~ x", data)
        return fit, lp.logLik(fit, REML=reml)

    fit, full = log_likelihood(first, second)
    reduced = [(rest, second) for rest in REDUCTIONS[first]] + [(first, rest) for rest in REDUCTIONS.get(second, [])]
    expected = [log_likelihood(*bars)[1] for bars in reduced]
    table = lp.ranova(fit).iloc[1:]
    assert table["Df"].tolist() == [full.df - small.df for small in expected]
    assert_close(table["LRT"], [2 * (full - small) for small in expected], 1e-6, floor=1e-5)
    assert (table["Df"] > 0).all()
    assert (table["LRT"] >= 0).all()
