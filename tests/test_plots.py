"""What the figures of likelihood fits draw, against the numbers that they should show."""

import io
import pickle
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats
from support import QUIET, SLOPES, assert_close

import lmerpy as lp

ODD = ["$a_$^$", "_b & <c>", r"\d\$ $", "_e"]


@pytest.fixture(autouse=True)
def _figures_are_closed_and_settings_kept():
    pyplot.switch_backend("agg")
    before = dict(matplotlib.rcParams)
    yield
    pyplot.close("all")
    assert dict(matplotlib.rcParams) == before


@pytest.fixture(scope="module")
def herds():
    return lp.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", lp.load_dataset("cbpp"), "binomial")


@pytest.fixture(scope="module")
def cakes():
    return lp.lmer("angle ~ recipe * temperature + (1 | recipe:replicate)", lp.load_dataset("cake"))


def bars(ax):
    """(bars, 2 ends, 2 coordinates)"""
    return np.array(ax.collections[0].get_segments())


def texts(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


def test_residuals_are_those_that_lme4_summarises(slopes):
    x, y = lp.plot(slopes).axes[0].lines[0].get_data()
    assert_close(x, slopes.fitted())
    assert [y.min().round(4), y.max().round(4)] == [-3.9536, 5.1793]


def test_rows_that_are_excluded_stay_out(sleep):
    sleep.loc[3, "Reaction"] = np.nan
    fit = lp.lmer(SLOPES, sleep, na_action="exclude")
    assert_close(fit.plot("Days").axes[0].lines[0].get_xdata(), sleep["Days"].drop(3))
    separate = lp.coef(lp.lmList("Reaction ~ Days | Subject", sleep))
    assert_close(fit.plot_shrinkage().axes[0].lines[0].get_xydata(), separate)


def test_quantile_plot(slopes, herds):
    x, y = lp.qqmath(slopes).axes[0].lines[1].get_data()
    assert_close(x, stats.norm.ppf((np.arange(180) + 0.5) / 180))
    assert_close(y, np.sort(slopes.residuals(scaled=True)))
    expected = np.sort(lp.quantile_residuals(herds, seed=3, normal=True))
    assert_close(lp.qqmath(herds, seed=3).axes[0].lines[1].get_ydata(), expected)


def test_quantile_residuals_of_a_true_model_show_no_trend():
    rng, groups = np.random.default_rng(1), np.arange(4000) // 10
    data = {"g": groups, "x": rng.normal(size=4000)}
    data["y"] = rng.poisson(np.exp(0.5 * data["x"] + rng.normal(size=400)[groups]))
    x, y = lp.plot(lp.glmer("y ~ x + (1 | g)", data, "poisson")).axes[0].lines[0].get_data()
    assert abs(np.corrcoef(x, y)[0, 1]) < 4 / np.sqrt(4000)


def test_caterpillars_keep_levels_with_their_effects(slopes):
    first, second = lp.dotplot(lp.ranef(slopes), level=0.9).axes
    levels = [text.get_text() for text in first.get_yticklabels()]
    table = lp.ranef(slopes).to_frame().set_index(["term", "grp"]).loc["Days"].loc[levels]
    assert (levels[0], levels[-1]) == ("309", "337")
    assert_close(bars(second)[:, :, 0].T, stats.norm.interval(0.9, table["condval"], table["condsd"]))


@pytest.mark.parametrize("origin", [0, 2000])
def test_shrinkage_starts_at_each_groups_regression(sleep, origin):
    sleep = sleep.assign(Days=sleep["Days"] + origin, w=np.arange(180) % 3 + 1.0).iloc[9:]  # 308 has one row left
    fit = lp.lmer(SLOPES, sleep, weights="w")
    groups = [rows for _, rows in sleep.groupby("Subject") if len(rows) > 1]
    expected = [np.polyfit(rows["Days"], rows["Reaction"], 1, w=rows["w"] ** 0.5)[::-1] for rows in groups]
    figure = lp.plot_shrinkage(fit)
    assert_close(figure.axes[0].lines[0].get_xydata(), expected, 1e-7)
    assert_close(figure.axes[0].lines[1].get_xydata(), lp.coef(fit)["Subject"][1:])
    assert figure.legends[0].get_title().get_text() == "17 of 18 levels of Subject"


def test_group_curves_are_the_groups_lines(slopes, sleep):
    points, own, typical = lp.plot_groups(slopes, levels=[335]).axes[0].lines
    assert sorted(points.get_ydata()) == sorted(sleep.query("Subject == '335'")["Reaction"])
    assert_close(np.polyfit(*own.get_data(), 1)[::-1], lp.coef(slopes)["Subject"].loc["335"])
    assert_close(np.polyfit(*typical.get_data(), 1)[::-1], lp.fixef(slopes))


def test_curves_average_over_other_predictors_and_offsets(sleep):
    data = sleep.assign(late=np.arange(180) % 4 == 0, k=np.arange(180) % 3, z=np.sin(np.arange(180)))
    fit = lp.lmer("Reaction ~ Days + late + factor(k) + offset(z) + (1 | Subject)", data, offset=data["z"] ** 2)
    rows = data.query("Subject == '309'")
    for name, value, place in [("Days", 9, -1), ("k", 1, 1), ("late", True, 1)]:
        curve = lp.plot_groups(fit, name, levels="309").axes[0].lines[1].get_ydata()
        assert curve[place] == pytest.approx(
            lp.predict(fit, rows.assign(**{name: value}), offset=rows["z"] ** 2).mean()
        )


def band(ax, x):
    """The lower and upper end of the last band at `x`."""
    corners = ax.collections[-1].get_paths()[0].vertices
    heights = corners[corners[:, 0] == x, 1]
    return [heights.min(), heights.max()]


@pytest.fixture(scope="module")
def crossed():
    rng, (person, item) = np.random.default_rng(2), np.indices((8, 20)).reshape(2, -1)
    x = rng.uniform(0, 3, 160)
    eta = x - 1.5 + rng.normal(size=8)[person] + rng.normal(0, 0.5, 8)[person] * x + rng.normal(size=20)[item]
    answer = np.where(rng.logistic(size=160) < eta, "yes", "no")
    return pd.DataFrame({"person": person, "item": item, "x": x, "y": eta + rng.normal(size=160), "answer": answer})


def test_a_band_over_crossed_items_is_that_of_the_dense_equations(crossed):
    fit = lp.lmer("y ~ x + (x || person) + (1 | item)", crossed)
    person, item, x = np.eye(8)[crossed["person"]], np.eye(20)[crossed["item"]], crossed[["x"]].to_numpy()
    columns = np.hstack([x**0, x, person, person * x, item])
    variances = lp.VarCorr(fit).to_frame().iloc[:3].sort_values(["var1", "grp"])["vcov"].to_numpy()[[1, 2, 0]]
    covariance = np.linalg.inv(
        columns.T @ columns / fit.sigma() ** 2 + np.diag([0, 0, *np.repeat(1 / variances, [8, 8, 20])])
    )
    ax = lp.plot_groups(fit, levels=[1, 3], level=0.9).axes[1]  # of the formula's first grouping
    for at, centre in ax.lines[1].get_xydata()[[0, 20, -1]]:
        row = np.hstack([1, at, np.eye(8)[3], at * np.eye(8)[3], item.mean(axis=0)])
        assert_close(band(ax, at), stats.norm.interval(0.9, centre, np.sqrt(row @ covariance @ row)), 1e-6)


@pytest.mark.parametrize("groups", ["", " + (1 | person)"])
def test_a_band_over_one_row_is_predicts_interval(crossed, groups):
    fit = (lp.glmer if groups else lp.glm)("answer ~ x" + groups, crossed, lp.binomial("probit"))
    ax = lp.plot_psychometric(fit, levels=2 if groups else None).axes[0]
    at = ax.lines[0].get_xdata()[5]
    expected = lp.predict(fit, {"x": [at], "person": 2}, type="response", interval="confidence")
    assert_close(band(ax, at), expected.iloc[0, 1:], 1e-6)
    assert ax.get_ylabel() == "Proportion of answer = yes"


def test_a_predictor_that_also_groups_is_drawn_at_its_levels(crossed):
    fit = lp.lmer("y ~ item + (1 | person) + (1 | item)", crossed)
    x, y = lp.plot_groups(fit, levels=0).axes[0].lines[1].get_data()
    assert_close(x, np.arange(20))
    assert_close(y, lp.fitted(fit)[:20])


def test_a_logarithm_is_drawn_finely_where_it_bends(crossed):
    fit = lp.glm("answer ~ log(dose)", crossed.assign(dose=1000 ** crossed["x"]), "binomial")
    assert np.diff(lp.plot_psychometric(fit).axes[0].lines[0].get_ydata()).max() < 0.05


def test_long_names_leave_the_panels_their_room(crossed):
    names = np.array(["control without any treatment", "low", "a_very_long_name_without_spaces"])
    fit = lp.lmer("y ~ dose + (1 | item)", crossed.assign(dose=names[crossed["person"] % 3]))
    pairs = lp.emmeans(fit, "dose").pairs()
    for figure in (lp.plot_groups(fit), lp.plot(fit, "dose"), lp.emmip(fit, "~ dose"), lp.plot(pairs)):
        figure.draw_without_rendering()
        assert figure.axes[0].bbox.size.min() > 0.8 * figure.dpi
        assert figure.get_tightbbox().x1 <= figure.get_figwidth()


def test_marginal_means_along_a_number(crossed):
    fit, at = lp.lmer("y ~ x + (1 | person)", crossed), {"x": np.linspace(0, 3, 30)}
    expected = lp.predict(fit, {"x": [3]}, "~0", interval="confidence").iloc[0, 1:]
    assert_close(band(lp.emmip(fit, "~ x", at=at).axes[0], 3), expected, 1e-4)
    by_year = lp.lmer(
        "y ~ factor(year) + (1 | g)",
        {"y": np.sin(np.arange(60)) + np.arange(60) // 6, "year": [2001, 2002, 2010] * 20, "g": np.arange(60) // 6},
    )
    assert [each.get_text() for each in lp.emmip(by_year, "~ year").axes[0].get_xticklabels()] == [
        "2001",
        "2002",
        "2010",
    ]
    assert lp.emmip(fit, "~ x").axes[0].lines[0].get_xdata()[[0, -1]].tolist() == [
        crossed["x"].min(),
        crossed["x"].max(),
    ]


def test_a_step_in_a_number_keeps_its_axis(sleep):
    fit = lp.lmer("Reaction ~ I(x > 20) + (1 | Subject)", sleep.assign(x=sleep["Days"] ** 2))
    x, y = lp.plot_groups(fit, levels=308).axes[0].lines[2].get_data()
    assert x.max() == 81
    assert_close(y, np.polyval(lp.fixef(fit)[::-1], x > 20))


def test_psychometric_points_pool_trials():
    trials = pd.DataFrame({"x": [1, 1, 2, 3, 3], "yes": [1, 3, 10, 15, 2], "n": [10, 30, 20, 16, 4]})
    fit = lp.glm("cbind(yes, n - yes) ~ x", trials, lp.binomial("probit"))
    ax = lp.plot_psychometric(fit).axes[0]
    assert_close(ax.collections[0].get_offsets(), [[1, 0.1], [2, 0.5], [3, 0.85]])
    x, y = ax.lines[0].get_data()
    assert_close(y, stats.norm.cdf(np.polyval(lp.fixef(fit)[::-1], x)))


def test_profile_marks_lme4s_interval(slopes):
    ends = bars(lp.profile(slopes, "sd_Days|Subject").plot().axes[0])[:, 0, 0]
    assert ends == pytest.approx([3.801, 8.753], abs=0.01)


def test_bootstrap_density_has_unit_area_and_shades_the_interval(slopes):
    result = lp.bootMer(slopes, nsim=200, seed=1)
    ax = result.plot("Days").axes[0]
    assert np.trapezoid(*ax.lines[0].get_data()[::-1]) == pytest.approx(1, abs=0.01)
    shaded = ax.collections[0].get_paths()[0].vertices[:, 0]
    assert [shaded.min(), shaded.max()] == pytest.approx(result.confint("Days").iloc[0].tolist(), abs=0.03)


def test_marginal_means(cakes, herds):
    table = lp.emmeans(cakes, "temperature", by="recipe").to_frame().query("recipe == 'B'")
    ax = lp.plot(lp.emmeans(cakes, "temperature", by="recipe")).axes[1]
    assert ax.get_title() == "recipe = B"
    assert_close(bars(ax)[:, :, 0], table[["lower.CL", "upper.CL"]])
    assert_close(lp.emmip(cakes, "recipe ~ temperature").axes[0].lines[1].get_ydata(), table["emmean"])
    ratios = lp.emmeans(herds, "period", type="response").pairs()
    estimates, null = lp.plot(ratios).axes[0].lines
    assert_close(estimates.get_xdata(), ratios["odds.ratio"])
    assert list(null.get_xdata()) == [1, 1]


def test_power_curve(slopes):
    table = lp.power(slopes, fixef={"Days": 3}, along="Subject", sizes=[30, 10], nsim=40, seed=1)
    ax = lp.plot(table).axes[0]
    assert_close(ax.lines[0].get_xydata(), table[["size", "power"]][::-1])
    assert ax.get_xlabel() == "Number of levels of Subject"


FIGURES = {
    "residuals": (1, lambda fit, **ax: lp.plot(fit, "_f$ $", **ax)),
    "diagnostics": (3, lp.plot_diagnostics),
    "dotplot": (2, lp.dotplot),
    "qqmath": (2, lambda fit, **ax: lp.ranef(fit).qqmath(**ax)),
    "shrinkage": (1, lp.plot_shrinkage),
    "groups": (4, lambda fit, **ax: lp.plot_groups(fit, "$x^$", "_f$ $", **ax)),
    "profile": (1, lambda fit, **ax: lp.profile(fit, -3).plot(**ax)),
    "bootstrap": (1, lambda fit, **ax: lp.bootMer(fit, lambda each: {ODD[0]: each.sigma()}, 20, 1).plot(**ax)),
    "means": (1, lambda fit, **ax: lp.emmeans(fit, "_f$ $").plot(**ax)),
    "emmip": (1, lambda fit, **ax: lp.emmip(fit, "`_f$ $` ~ `$x^$`", **ax)),
    "power": (1, lambda fit, **ax: lp.plot(lp.power(fit, nsim=10, seed=1), **ax)),
    "trace": (4, lambda fit, **ax: lp.mcmc_trace(dict.fromkeys(ODD, fit.fitted()), **ax)),
    "pairs": (4, lambda fit, **ax: lp.mcmc_pairs(dict.fromkeys(ODD[:2], fit.fitted()), **ax)),
    "intervals": (1, lambda fit, **ax: lp.mcmc_intervals(dict.fromkeys(ODD, fit.fitted()), **ax)),
    "areas": (1, lambda fit, **ax: lp.mcmc_areas(dict.fromkeys(ODD, fit.fitted()), **ax)),
}


@pytest.fixture(scope="module")
def odd():
    rng = np.random.default_rng(1)
    data = {"$g^$": np.repeat(ODD, 20), "_f$ $": ODD * 20, "$x^$": rng.normal(size=80)}
    data["$y^$"] = rng.normal(size=80) + rng.normal(size=4).repeat(20) * (3 + data["$x^$"])
    return lp.lmer("`$y^$` ~ `$x^$` + `_f$ $` + (`$x^$` | `$g^$`)", data, control=QUIET)


@pytest.mark.parametrize("name", FIGURES)
def test_names_stay_text_on_the_callers_axes(odd, name):
    (count, draw), figure = FIGURES[name], Figure()
    assert draw(odd, ax=figure.subfigures(1, 2)[0].subplots(1, count)) is figure
    assert not pyplot.get_fignums()
    for each in (figure, draw(odd)):
        marked = [text for text in texts(each) if "$" in text.get_text()]
        assert marked or name == "diagnostics"
        assert not any(text.get_parse_math() for text in marked)
    assert len(pyplot.get_fignums()) == 1


def test_a_leading_underscore_stays_in_the_legend(odd):
    figure = pickle.loads(pickle.dumps(lp.plot_groups(odd, "$x^$", "_f$ $")))
    assert {f"_f$ $ = {level}" for level in ODD} <= {text.get_text() for text in figure.legends[0].get_texts()}


def test_many_groups_make_small_figures():
    rng, groups = np.random.default_rng(1), np.arange(30_000) // 5
    data = {"g": groups, "x": rng.normal(size=30_000), "y": rng.normal(size=30_000) + rng.normal(size=6000)[groups]}
    fit = lp.lmer("y ~ x + (1 | g)", data)
    for draw in (lp.plot_diagnostics, lp.dotplot, lp.plot_shrinkage):
        draw(fit).savefig(file := io.BytesIO(), format="pdf")
        assert file.tell() < 300_000
    assert lp.dotplot(fit).axes[0].lines[0].get_xdata().max() == lp.ranef(fit)["g"].max().item()
    assert len(lp.plot_groups(fit).axes) == 36
    with pytest.raises(lp.LimitError, match="101 panels"):
        lp.plot_groups(fit, levels=range(101))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: lp.plot(fit, "days"), "Did you mean 'Days'"),
        (lambda fit: lp.plot(fit, type="raw"), "Choose from"),
        (lambda fit: lp.plot(fit, ax="left"), "matplotlib axes"),
        (lambda fit: lp.plot(pd.DataFrame({"a": [1]})), "mcmc_intervals"),
        (lambda fit: lp.dotplot(fit, ax=Figure().subplots()), "2 panels"),
        (lambda fit: lp.dotplot(fit, "subject"), "Did you mean 'Subject'"),
        (lambda fit: lp.plot_groups(fit, levels=[1]), "among those of Subject"),
        (lambda fit: lp.plot_groups(fit, by="Subject"), "18 colours"),
        (lambda fit: lp.plot_psychometric(fit), "binomial"),
        (lambda fit: lp.plot_shrinkage(fit, effects="x"), "one or two of"),
        (lambda fit: lp.emmip(fit, "Days"), "a ~ b"),
        (lambda fit: lp.mcmc_trace(fit), "needs a Bayesian fit"),
        (lambda fit: lp.mcmc_pairs(np.eye(11)), "limit is 10"),
    ],
)
def test_a_refusal_leaves_no_figure(slopes, call, message):
    with pytest.raises(lp.LmerpyError, match=message):
        call(slopes)
    assert not pyplot.get_fignums()


def test_matplotlib_loads_on_first_use():
    subprocess.run([sys.executable, "-c", "import sys, lmerpy; assert 'matplotlib' not in sys.modules"], check=True)


def test_the_type_of_a_prediction_is_read_in_any_letter_case(sleep):
    axes = lp.plot_predictions(lp.lmer(SLOPES, sleep), "Days", type="Response").axes[0]
    assert axes.get_ylabel() == "Reaction"
    assert sorted(axes.lines[0].get_ydata()) == sorted(sleep["Reaction"])
