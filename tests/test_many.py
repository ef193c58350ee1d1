"""`refit_many` and `power`, and their workers."""

import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from support import QUIET, assert_close

import lmerpy as lp


@pytest.mark.parametrize("ddf", ["Satterthwaite", "Kenward-Roger"])
@pytest.mark.parametrize("terms", ["(Days | Subject)", "diag(Days | Subject) + (1 | factor(Days))"])
def test_each_response_gets_what_its_own_fit_gives(sleep, terms, ddf):
    fit = lp.lmer(f"Reaction ~ Days + offset(Days^2) + {terms}", sleep, weights="1 + Days %% 3", control=QUIET)
    responses = lp.simulate(fit, 6, seed=1) * 10.0 ** np.arange(-2, 4)
    responses.iloc[[3, 50], 2] = responses.iloc[:10, 4] = np.nan
    table = lp.refit_many(fit, responses.sample(frac=1, random_state=0), ddf).set_index(["response", "term"])
    for name, response in responses.items():
        own = lp.update(fit, data=sleep.assign(Reaction=response))
        expected = lp.summary(own, ddf).coefficients
        np.testing.assert_allclose(table.loc[name, expected.columns[:4]], expected.iloc[:, :4], rtol=1e-3)
        assert table.loc[name, ["nobs", "singular"]].iloc[0].tolist() == [lp.nobs(own), lp.isSingular(own)]


def test_binomial_responses_are_counts_of_successes():
    cbpp = lp.load_dataset("cbpp")
    fit = lp.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", cbpp, "binomial")
    table = lp.refit_many(fit, pl.DataFrame({"a": cbpp["incidence"], "b": cbpp["size"] - cbpp["incidence"]}))
    expected = lp.summary(fit).coefficients["z value"]
    assert_close(table["z value"], [*expected, *-expected], 1e-4)
    gappy = cbpp[["incidence"]].mask(cbpp.index.to_series() % 9 == 0, axis=0)
    own = lp.summary(lp.update(fit, data=cbpp.assign(incidence=gappy))).coefficients
    assert_close(lp.refit_many(fit, gappy)["z value"], own["z value"], 1e-4)


def test_binomial_power_uses_the_trials():
    fit = lp.glm("cbind(incidence, size - incidence) ~ I(period == '1')", lp.load_dataset("cbpp"), "binomial")
    table = lp.power(fit, fixef=[0, 0.3], nsim=2000, seed=1)
    trials = lp.weights(fit).groupby(lp.model_matrix(fit).iloc[:, 1]).sum()
    error = np.sqrt(np.sum(1 / (trials * stats.logistic.pdf([0, 0.3]))))
    assert table["power"].item() == pytest.approx(stats.norm.sf(1.96 - 0.3 / error), abs=0.04)


def test_responses_that_cannot_be_fitted_are_named_and_spoil_no_others(slopes, sleep):
    responses = pd.DataFrame({"flat": 0.0, "empty": np.nan, "line": 2.0 * sleep["Days"], "good": sleep["Reaction"]})
    responses["by group"] = sleep["Subject"].cat.codes
    with pytest.warns(lp.ConvergenceWarning, match="4 of 5 responses .*'flat', 'empty', 'line', 'by group'"):
        table = lp.refit_many(slopes, responses).set_index("response")
    assert table.drop("good")["Estimate"].isna().all()
    assert_close(table.loc["good", "Estimate"], lp.fixef(slopes), 1e-8)
    with pytest.raises(lp.ArgumentError, match="180 rows"):
        lp.refit_many(slopes, responses.T.to_numpy())
    with pytest.raises(lp.ArgumentError, match="differ in length"):
        lp.refit_many(slopes, [[1, 2], [3]])


def paired_power(pairs, effect, sd):
    df, shift = pairs - 1, effect / (sd * np.sqrt(2 / pairs))
    return stats.ncf.sf(stats.f.ppf(0.95, 1, df), 1, df, shift**2)


def test_power_over_groups_is_that_of_the_paired_t_test():
    design = {"id": np.repeat(range(6), 2), "when": ["after", "before"] * 6}
    truth = {"fixef": [0, 1], "VarCorr": {"id": 5}, "sigma": 1}
    table = lp.power("y ~ when + (1 | id)", design, **truth, along="id", sizes=[5, 20], nsim=3000, seed=1)
    assert table["nobs"].tolist() == [10, 40]
    np.testing.assert_allclose(table["power"], paired_power(table["size"], 1, 1), atol=0.03)
    exact = stats.binomtest(round(table["power"][0] * 3000), 3000).proportion_ci()
    assert_close(table.loc[0, ["lower", "upper"]], list(exact), 1e-6)


def test_power_keeps_the_shares_of_between_group_conditions_and_renews_nested_groups():
    design = pd.MultiIndex.from_product([range(12), range(2), range(2)], names=["school", "room", "pupil"]).to_frame()
    design["arm"] = np.where(design["school"] < 6, "control", "treated")
    truth = {"fixef": [0, 3], "VarCorr": {"school": 2, "room:school": 0.5}, "sigma": 0.5}
    table = lp.power("~ arm + (1 | school/room)", design, **truth, along="school", sizes=[6, 30], nsim=2000, seed=1)
    df, shift = table["size"] - 2, 3 / np.sqrt((4 + 0.25 / 2 + 0.25 / 4) * 4 / table["size"])
    np.testing.assert_allclose(table["power"], stats.ncf.sf(stats.f.ppf(0.95, 1, df), 1, df, shift**2), atol=0.035)


def test_power_over_rows_within_groups(sleep):
    fit = lp.lmer("Reaction ~ Days + (1 | Subject)", sleep)
    table = lp.power(fit, fixef={"Days": 1.2}, within="Subject", sizes=[10, 30], nsim=2000, seed=1)
    shift = 1.2 / lp.sigma(fit) * np.sqrt(18 * 8.25 * table["size"])
    np.testing.assert_allclose(table["power"], stats.norm.sf(1.96 - shift), atol=0.035)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"test": "days"}, "Did you mean 'Days'"),
        ({"fixef": {"Day": 1}}, "Did you mean 'Days'"),
        ({"sizes": [10]}, "either along"),
        ({"VarCorr": {"Subject": [[1, 2], [2, 1]]}}, "semidefinite"),
        ({"sigma": -1}, "positive"),
    ],
)
def test_power_names_a_bad_argument(slopes, arguments, message):
    with pytest.raises(lp.ArgumentError, match=message):
        lp.power(slopes, **arguments)


def batch_jobs(fit, **workers):
    return [
        lp.bootMer(fit, nsim=600, seed=1, **workers).t,
        lp.refit_many(fit, lp.simulate(fit, 600, seed=1), **workers),
        lp.power(fit, fixef={"Days": 3}, nsim=600, seed=1, **workers).to_frame(),
    ]


def test_a_dask_cluster_gives_the_same_numbers(slopes):
    from distributed import Client, LocalCluster

    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**settings) as cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        on_cluster = batch_jobs(slopes)
        assert all(client.run(lambda: "lmerpy" in sys.modules).values())
    for remote, local in zip(on_cluster, batch_jobs(slopes), strict=True):
        pd.testing.assert_frame_equal(remote, local, check_exact=True)


def test_workers_run_from_a_script_with_no_main_guard(tmp_path):
    script = tmp_path / "analysis.py"
    script.write_text(
        "import multiprocessing, threadpoolctl, lmerpy as lp\n"
        "multiprocessing.set_start_method('spawn')\n"
        "fit = lp.lmer('Yield ~ (1 | Batch)', lp.load_dataset('Dyestuff'))\n"
        "def statistic(fit):\n"
        "    pools = [each for each in threadpoolctl.threadpool_info() if each['user_api'] == 'blas']\n"
        "    return lp.sigma(fit), max(each['num_threads'] for each in pools)\n"
        "one, two = (lp.bootMer(fit, statistic, 20, seed=1, n_jobs=n).t for n in (1, 2))\n"
        "print(one.equals(two), two['t2'].max())\n"
    )
    assert subprocess.run([sys.executable, script], capture_output=True, text=True).stdout == "True 1.0\n"
