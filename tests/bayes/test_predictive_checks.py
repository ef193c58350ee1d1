"""The kinds of `pp_check`, and ArviZ's own figures of a fit."""

import warnings

import numpy as np
import pytest
from bayes_support import ERRORS, dataset, fit_of, quietly
from matplotlib import pyplot
from planted import planted
from scipy import stats
from support import assert_close

import lmerpy as lp
from lmerpy.bayes.libraries import importing
from lmerpy.bayes.predictive_summaries import loo_pit
from lmerpy.plots.tails import TailScale

with importing():
    import arviz_base
    import arviz_plots
    import arviz_stats


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_intervals_are_the_predictive_ones_in_order():
    fit = fit_of("logit")
    ax = fit.pp_check("intervals", 4000, seed=1).axes[0]
    bars = [np.array(marks.get_segments())[:, :, 1] for marks in ax.collections if hasattr(marks, "get_segments")]
    bars = bars or [np.reshape([line.get_ydata() for line in ax.lines], (-1, 2))]
    ends = [fit.predictive_interval(prob, draws=4000, seed=1) for prob in (0.5, 0.9)]
    assert sorted(np.vstack(bars).tolist()) == sorted(np.vstack(ends).tolist())
    assert sorted(ax.collections[-1].get_offsets()[:, 1]) == sorted(fit.observed)


def test_a_rootogram_shows_every_count_in_every_panel():
    herds = dataset("cbpp")
    figure = fit_of("logit").pp_check("rootogram", by="period", seed=1)
    figure.draw_without_rendering()
    for ax, (_, rows) in zip(figure.axes, herds.groupby("period", observed=True), strict=True):
        counts, frequencies = ax.lines[-1].get_data()
        assert frequencies.tolist() == np.bincount(rows["incidence"], minlength=len(counts)).tolist()
        assert ax.get_ylim()[1] > frequencies.max()


def test_the_scatter_is_of_the_response_against_its_prediction():
    fit = fit_of("sleep")
    means, y = fit.pp_check("scatter", 4000, seed=1).axes[0].lines[0].get_data()
    assert_close(y, fit.observed)
    assert_close(means, fit.posterior_predict(draws=4000, seed=1).mean())


def test_loo_pit_has_the_closed_form(sleep):
    """Under flat priors it is the t distribution function of the deleted residual."""
    rows = sleep[::4]
    fit = lp.stan_glm("Reaction ~ 1", rows, prior_intercept=None, prior_aux=None, seed=1)
    y = rows["Reaction"].to_numpy()
    others = np.array([np.delete(y, row) for row in range(len(y))])
    df = len(y) - 3
    scale = np.sqrt(others.var(axis=1) * len(y) / df)
    exact = stats.t.cdf(y, df, others.mean(axis=1), scale)
    assert np.abs(loo_pit(fit, 1) - exact).max() < ERRORS * 0.5 / np.sqrt(3000)


def test_loo_pit_shows_predictions_that_are_all_too_high():
    fit = planted("y ~ 1", {"y": np.linspace(-1, 0, 50)}, beta=np.full((400, 1), 1.0))
    places, gaps = quietly(fit.pp_check, "loo_pit", seed=1).axes[0].lines[-1].get_data()
    assert_close(gaps[places >= 0.5], 1 - places[places >= 0.5], floor=1e-12)


def test_tied_counts_get_uniform_pit_values():
    y = np.random.default_rng(1).poisson(0.3, 1000)
    fit = planted("y ~ 1", {"y": y}, "poisson", beta=np.full((400, 1), np.log(0.3)))
    assert stats.kstest(loo_pit(fit, 1), "uniform").pvalue > 1e-5


@pytest.mark.parametrize("plotfun", ["dens_overlay", "ecdf_overlay"])
def test_heavy_tails_leave_room_for_the_data(sleep, plotfun):
    beta = 300 + 1000 * np.random.default_rng(1).standard_cauchy((50, 1))
    ax = planted("Reaction ~ 1", sleep, beta=beta).pp_check(plotfun, seed=1).axes[0]
    ax.figure.draw_without_rendering()
    places = ax.transData.transform([[x, 0] for x in sleep["Reaction"].quantile([0, 1])])[:, 0]
    assert np.diff(places) > 0.1 * ax.bbox.width  # on a linear axis, under 0.01
    assert ax.get_xlim()[0] < beta.min() < beta.max() < ax.get_xlim()[1]
    assert ax.get_xlabel() == "Reaction (tails compressed)"


def test_only_heavy_tails_change_the_axis():
    z = np.random.default_rng(1).standard_normal((51, 1000))
    kinds = [TailScale.showing(values[0], values[1:]).kind for values in (z, 1.0 * (z > 2), np.exp(2 * z), z**5)]
    assert kinds == ["linear", "linear", "log", "asinh"]


def test_a_caterpillar_plot_names_85_groups():
    rng = np.random.default_rng(1)
    g = np.repeat(np.arange(85), 4)
    figure = lp.lmer("y ~ (1 | g)", {"g": g, "y": rng.normal(size=85)[g] + rng.normal(size=340)}).dotplot()
    figure.draw_without_rendering()
    labels = figure.axes[0].get_yticklabels()
    assert sorted(int(label.get_text()) for label in labels) == list(range(85))
    boxes = [label.get_window_extent() for label in labels]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_options_that_a_check_would_ignore_are_refused(sleep):
    fit = planted("Reaction ~ Days", sleep)
    for message, options in {
        "stat= belongs": {"stat": "max"},
        "Leave out nreps": {"plotfun": "loo_pit", "nreps": 10},
        "shows counts": {"plotfun": "rootogram"},
    }.items():
        with pytest.raises(lp.ArgumentError, match=message):
            fit.pp_check(**options)


def test_idata_holds_the_log_prior_and_whole_counts(sleep):
    fit = planted("Reaction ~ y", sleep.rename(columns={"Days": "y"}), prior=lp.normal(1, 2), prior_aux=lp.cauchy(0, 3))
    draws = fit.to_frame()
    assert_close(fit.idata.log_prior["y"][0], stats.norm.logpdf(draws["y"], 1, 2))
    assert_close(fit.idata.log_prior["sigma"][0], stats.halfcauchy.logpdf(draws["sigma"], 0, 3))
    thinned = fit_of("logit").to_idata(thin=7)
    assert thinned.posterior_predictive["y"].dims == ("chain", "draw", "row")
    assert thinned.posterior_predictive["y"].dtype == thinned.observed_data["y"].dtype == np.int64
    assert_close(thinned.log_likelihood["y"], fit_of("logit").idata.log_likelihood["y"][:, ::7])


@pytest.mark.parametrize("name", ["sleep", "logit"])
def test_arviz_draws_its_own_figures(name):
    fit = fit_of(name)
    tree = arviz_base.convert_to_datatree(quietly(fit.to_idata, prior=True, thin=4))
    slope = fit.design.fixed.names[1]
    assert tree["prior"][slope].std() > 3 * tree["posterior"][slope].std()
    with warnings.catch_warnings(action="ignore"):  # ArviZ's remarks on counts and on Pareto k
        arviz_plots.plot_ppc_dist(tree, num_samples=5)
        arviz_plots.plot_ppc_dist(tree, group="prior_predictive", kind="ecdf", num_samples=5)
        arviz_plots.plot_loo_pit(tree)
        arviz_plots.plot_prior_posterior(tree, var_names=[slope])
        arviz_plots.plot_psense_dist(tree, var_names=[slope])
        sensitivity = arviz_stats.psense_summary(tree, var_names=[slope])
    assert sensitivity["prior"].item() < sensitivity["likelihood"].item()


def test_a_statistic_of_ones_own_must_be_one_number():
    fit = fit_of("logit")
    ax = fit.pp_check("stat", 20, stat=lambda y: (y == 0).mean(), seed=1).axes[0]
    assert_close(ax.lines[0].get_xdata()[0], (dataset("cbpp")["incidence"] == 0).mean())
    for stat in (lambda y: y == 0, lambda y: None):
        with pytest.raises(lp.ArgumentError, match="stat must return one number"):
            fit.pp_check("stat", 20, stat=stat)
