"""Every public name of `fit.statsmodels` and of its model gives the stock class's answer, or a clear error."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, VCSpec

import lmerpy as lp

# Fixed part, lmerpy's bars, and the same random effects for the stock class.
MODELS = {
    "factor": ("y ~ a + x", "(1 | g)", {}),
    "interaction": ("y ~ a * b", "(1 | g)", {}),
    "no intercept": ("y ~ 0 + a + x", "(1 | g)", {}),
    "slopes": ("y ~ a + x", "(x | g)", {"re_formula": "~x"}),
    "components": ("y ~ a + x", "(1 | g/b)", {"re_formula": "1", "vc_formula": {"b": "0 + b"}}),
}
REFUSED = {
    "bootstrap", "bsejac", "bsejhj", "covjac", "covjhj", "get_nlfun", "hessv", "profile_re", "remove_data",
    "score_obsv", "model.fit_regularized", "model.get_distribution", "model.get_fe_params", "model.get_scale",
    "model.hessian", "model.information", "model.score", "model.score_full", "model.score_sqrt",
}  # fmt: skip
# lmerpy keeps variance components as blocks of cov_re, so these are laid out in another way.
LAID_OUT_BY_TERM = {
    "cov_re", "cov_re_unscaled", "vcomp", "k_re", "k_re2", "k_vc", "params_object", "random_effects",
    "random_effects_cov", "model.k_re", "model.k_re2", "model.k_vc", "model.k_params", "model.exog_re",
    "model.exog_vc", "model.groups", "model.group_labels", "model.n_groups", "model.row_indices", "model.endog_li",
    "model.exog_li", "model.exog_re_li", "model.exog_re2_li", "model.group_list", "model.loglike", "model.data",
}  # fmt: skip
BY_PARAMETER = {"params", "bse", "tvalues", "pvalues", "conf_int", "normalized_cov_params"}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    cells = pd.MultiIndex.from_product([range(20), list("pqr"), list("uv"), [-1.0, 0.0, 2.0]], names=list("gabx"))
    frame = cells.to_frame(index=False)
    intercepts, slopes, nested = rng.normal(size=(3, 20))[:, frame["g"]]
    mean = 0.2 * (frame["a"] == "q") + (0.3 + 0.6 * slopes) * frame["x"] + 1.5 * intercepts
    return frame.assign(y=2 * (mean + 0.7 * nested * np.where(frame["b"] == "u", 1, -1) + rng.normal(size=len(frame))))


def numbers(value):
    """Any answer as a flat list."""
    if isinstance(value, dict):
        return numbers(list(value.items()))
    if isinstance(value, MixedLMParams):
        return numbers([value.fe_params, value.cov_re, value.vcomp])
    if isinstance(value, VCSpec):
        return numbers(value.names)
    if isinstance(value, list | tuple):
        return [number for part in value for number in numbers(part)]
    return np.ravel(value).tolist()


def answers(data, path):
    """How to ask for each name that is a method, or whose labels follow R in lmerpy and patsy in statsmodels."""

    def rows(results):
        return np.eye(len(results.params))[1:3]

    def test(outcome):
        return [outcome.statistic, outcome.pvalue]

    def terms(results):
        options = {"combine_terms": ["a"], "extra_constraints": [("extra", rows(results)[:1])]}
        tables = [results.wald_test_terms(scalar=True), results.wald_test_terms(True, **options, scalar=True)]
        return [[table.table.index.str.strip("()").tolist(), table.table] for table in tables]

    def saved(results):
        results.save(path)
        return results.load(path).fe_params

    def summary(results):
        return results.summary(alpha=0.1).tables[1].iloc[: results.k_fe].astype(float).round(1)

    def loglike(results):
        root = np.arange(1.0, results.k_re2 + 1)
        return [results.model.loglike(root), results.model.loglike(results.params_object)]

    return {
        "conf_int": lambda r: r.conf_int(0.1),
        "cov_params": lambda r: [
            np.asarray(r.cov_params(scale=2))[:2, :2],
            np.asarray(r.cov_params(r_matrix=np.tri(len(r.params))))[:2, :2],
        ],
        "f_test": lambda r: test(r.f_test(rows(r))),
        "wald_test": lambda r: test(r.wald_test(rows(r), scalar=True)),
        "t_test": lambda r: r.t_test(rows(r)[:, : r.k_fe], use_t=True).summary_frame(),
        "wald_test_terms": terms,
        "predict": lambda r: [r.predict(), r.predict(data.iloc[::7]), r.predict(r.model.exog[:3], transform=False)],
        "initialize": lambda r: r.initialize(r.model, r.params),
        "save": saved,
        "load": saved,
        "summary": summary,
        "model": lambda r: isinstance(r.model, MixedLM),
        "model.data": lambda r: [r.model.data.endog, len(r.model.data.param_names)],
        "model.exog_names": lambda r: len(r.model.exog_names),
        "model.formula": lambda r: r.model.formula.replace("a + b + a:b", "a * b"),
        "model.fit": lambda r: r.model.fit().fe_params,
        "model.from_formula": lambda r: r.model.from_formula("y ~ x", data, groups="g").exog,
        "model.group_list": lambda r: r.model.group_list(np.arange(len(data))),
        "model.initialize": lambda r: r.model.initialize(),
        "model.loglike": loglike,
        "model.predict": lambda r: r.model.predict(np.asarray(r.params)),
    }


def lookup(results, name):
    return getattr(results.model, name.removeprefix("model.")) if "." in name else getattr(results, name)


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("model", MODELS)
def test_every_public_name(model, reml, data, tmp_path):
    fixed, bars, random = MODELS[model]
    ours = lp.lmer(f"{fixed} + {bars}", data, REML=reml).statsmodels
    with warnings.catch_warnings(action="ignore"):
        stock = MixedLM.from_formula(fixed, data, groups="g", **random).fit(reml=reml, method="bfgs", gtol=1e-8)
    names = [name for name in dir(stock) if name[0] != "_"]
    names += [f"model.{name}" for name in dir(stock.model) if name[0] != "_"]
    skipped = {"bse_re", "t_test_pairwise"}  # tested below: the stock class has no usable answer
    if reml:
        skipped |= {"aic", "bic"}  # NaN in the stock class
    if "vc_formula" in random:
        skipped |= LAID_OUT_BY_TERM
    ask = answers(data, str(tmp_path / "results.pickle"))
    for name in sorted(names, key=lambda name: name in ("initialize", "model.fit")):  # these change the stock fit
        if name in REFUSED:
            with pytest.raises(lp.ArgumentError, match=r"\. Use "):
                lookup(ours, name)()
        elif name not in skipped:
            with warnings.catch_warnings(action="ignore"):
                got, expected = (ask[name](r) if name in ask else lookup(r, name) for r in (ours, stock))
            assert not inspect.ismethod(expected), f"{name} is not compared"
            if name in BY_PARAMETER and "vc_formula" in random:
                part = (slice(stock.k_fe),) * (2 if name == "normalized_cov_params" else 1)
                got, expected = np.asarray(got)[part], np.asarray(expected)[part]
            close = [pytest.approx(v, rel=2e-3, abs=1e-6) if isinstance(v, float) else v for v in numbers(expected)]
            assert numbers(got) == close, name


def test_variance_components_are_the_blocks_of_cov_re(data):
    fixed, bars, random = MODELS["components"]
    ours = lp.lmer(f"{fixed} + {bars}", data).statsmodels
    stock = MixedLM.from_formula(fixed, data, groups="g", **random).fit(method="bfgs", gtol=1e-6)
    assert np.diag(ours.cov_re) == pytest.approx([stock.vcomp[0], stock.cov_re.iloc[0, 0]], rel=1e-3)
    assert ours.random_effects["g", 3].item() == pytest.approx(stock.random_effects[3].iloc[0], rel=1e-3)


@pytest.mark.parametrize(("fixed", "contrast"), [("a", "contr.treatment"), ("a", "contr.sum"), ("0 + a", "contr.sum")])
def test_pairwise_tests_are_the_stock_tests_of_differences(data, fixed, contrast):
    ours = lp.lmer(f"y ~ {fixed} + (1 | g)", data, contrasts={"a": contrast}).statsmodels
    frame = ours.t_test_pairwise("a", method="bonferroni").result_frame
    stock = MixedLM.from_formula("y ~ a", data, groups="g").fit().t_test(np.array([[0, 1, 0], [0, 0, 1], [0, -1, 1]]))
    assert list(frame.index) == ["q-p", "r-p", "r-q"]
    assert frame["coef"].to_numpy() == pytest.approx(stock.effect, rel=1e-4)
    assert frame["pvalue-bonferroni"].to_numpy() == pytest.approx(np.minimum(3 * stock.pvalue, 1), rel=1e-3)


def test_bse_re_has_the_unit_of_cov_re(data):
    """The stock class's has the unit of an SD, so it is the standard error of nothing that it reports."""
    plain, tenfold = (lp.lmer(f"I({k} * y) ~ x + (x | g)", data).statsmodels for k in (1, 10))
    assert tenfold.bse_re.to_numpy() == pytest.approx(100 * plain.bse_re.to_numpy(), rel=1e-4)


def test_the_likelihood_refuses_what_it_would_ignore(data):
    results = lp.lmer("y ~ x + (x || g)", data).statsmodels
    correlated = MixedLMParams.from_components(np.zeros(2), np.array([[1, 0.5], [0.5, 1]]))
    for arguments in ([correlated], [results.params], [results.params_object, False]):
        with pytest.raises(lp.ArgumentError, match=r"params_object|profile_fe"):
            results.model.loglike(*arguments)


def test_terms_are_not_tested_by_what_is_left_of_their_columns(data):
    with pytest.warns(lp.RankWarning):
        fit = lp.lmer("y ~ a * b + (1 | g)", data.query("a != 'r' or b != 'v'"))
    with pytest.raises(lp.ArgumentError, match="anova"):
        fit.statsmodels.wald_test_terms()
