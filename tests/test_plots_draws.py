"""What the figures of posterior draws draw."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats
from support import SLOPES, assert_close
from test_how_to_pages import run_page

import lmerpy as lp


@pytest.fixture(autouse=True)
def _figures_are_closed():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def fit():
    return lp.stan_lmer(SLOPES, lp.load_dataset("sleepstudy"), prior=lp.normal(0, 10), seed=1)


def ends(collection):
    return np.array(collection.get_segments())[:, :, 0]


def test_traces_and_pairs_mark_the_divergences(fit):
    diverging = np.zeros((4, 1000), dtype=bool)
    diverging[2, 17] = True
    marked, draws = replace(fit, sample_stats={"diverging": diverging}), fit.to_frame(["Days", "sigma"])
    ax = marked.mcmc_trace("Days").axes[0]
    assert_close(ax.lines[2].get_ydata(), draws["Days"][2000:3000])
    assert ends(ax.collections[0]).tolist() == [[18, 18]]
    assert_close(lp.plot(marked, "pairs", ["Days", "sigma"]).axes[2].lines[1].get_xydata(), draws.iloc[[2017]])


def test_intervals_show_sds_and_no_group_effects(fit):
    ax = lp.plot(fit).axes[0]
    names = [text.get_text() for text in ax.get_yticklabels()]
    assert sorted(names) == sorted(lp.precis(fit).index)
    assert_close(ends(ax.collections[0]), lp.posterior_interval(fit, 0.9, names))


def test_shortest_intervals_of_derived_draws():
    draws = {"waiting": stats.expon.ppf(np.linspace(0, 0.9999, 5000))}
    ax = lp.mcmc_intervals(draws, prob_outer=0.95, point_est="mean", interval="hpd").axes[0]
    assert ends(ax.collections[0])[0] == pytest.approx([0, -np.log(0.05)], abs=0.01)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(1, abs=0.01)
    shaded = lp.mcmc_areas(draws, prob=0.5).axes[0].collections[0].get_paths()[0].vertices[:, 0]
    assert [shaded.min(), shaded.max()] == pytest.approx(stats.expon.interval(0.5), abs=0.03)


def test_a_walk_can_show_its_warm_up():
    walk = lp.metropolis(lambda x: -(x[0] ** 2) / 2, {"mu": 50}, 2.4, iter=4000, seed=1)
    assert walk.mcmc_trace().axes[0].lines[0].get_ydata().max() < 6
    assert walk.plot("trace", inc_warmup=True).axes[0].lines[0].get_ydata()[0] > 40


def test_caterpillars_and_curves_come_from_the_draws(fit):
    first, second = lp.dotplot(fit, level=0.8).axes
    names = [f"b[Days Subject:{text.get_text()}]" for text in first.get_yticklabels()]
    assert_close(ends(second.collections[0]), lp.posterior_interval(fit, 0.8, names))
    means = lp.posterior_epred(fit, {"Days": [9], "Subject": ["308"]})[0]
    curve = lp.plot_groups(fit, levels="308").axes[0].lines[1].get_ydata()
    assert curve[-1] == pytest.approx(means.median(), abs=4.5 * 1.25 * means.std() / np.sqrt(400))


def test_shrinkage_starts_where_that_of_lmer_does(fit, slopes):
    assert_close(*(lp.plot_shrinkage(each).axes[0].lines[0].get_xydata() for each in (fit, slopes)))


def test_the_prior_is_the_one_that_was_given(fit):
    prior, posterior = lp.posterior_vs_prior(fit, "Days").axes[0].lines
    x, height = prior.get_data()
    assert height.max() == 1
    for power in (1, 2):  # the curve's moments, within 4.5 Monte Carlo errors of 1,000 effective draws
        exact = np.average(x**power, weights=stats.norm.pdf(x, 0, 10))
        variance = np.average((x**power - exact) ** 2, weights=stats.norm.pdf(x, 0, 10))
        assert np.average(x**power, weights=height) == pytest.approx(exact, abs=4.5 * np.sqrt(variance / 1000))
    assert np.average(posterior.get_xdata(), weights=posterior.get_ydata()) == pytest.approx(10.2, abs=0.3)


def test_the_manuals_examples_run():
    run_page("plots.md")
    assert len(pyplot.get_fignums()) == 7


def test_checks_by_a_column_show_its_rows(fit, sleep):
    ax = lp.pp_check(fit, "stat", 20, by="Subject", stat="max", seed=1).axes[1]
    assert ax.get_title() == "Subject = 309"
    assert ax.lines[0].get_xdata()[0] == sleep.query("Subject == '309'")["Reaction"].max()
    assert ax.patches[-1].get_x() < 400  # the other people reach 466


def test_psychometric_curves_level_off_at_the_lapse_rate():
    x = np.linspace(-8, 8, 17)
    trials = {"x": x, "yes": np.round(200 * (0.8 * stats.norm.cdf(x) + 0.1))}
    fit = lp.stan_glm("cbind(yes, 200 - yes) ~ x", trials, lp.psychometric(), seed=1)
    grid, curve = lp.plot_psychometric(fit).axes[0].lines[0].get_data()
    assert curve == pytest.approx(0.8 * stats.norm.cdf(grid) + 0.1, abs=0.02)


def test_angles_are_checked_on_the_circle():
    angles = np.random.default_rng(1).vonmises(3.0, 10, 400)  # a third of them wrap round to near -3
    fit = lp.stan_glm("y ~ 1", {"y": angles}, lp.von_mises_mixture(guess=0), seed=1)
    assert lp.pp_check(fit, "stat", stat="sd").axes[0].lines[0].get_xdata()[0] == pytest.approx(stats.circstd(angles))
    grid, height = lp.pp_check(fit, seed=1).axes[0].lines[-1].get_data()
    assert height == pytest.approx(stats.vonmises.pdf(grid, 10, 3.0), abs=0.2)
