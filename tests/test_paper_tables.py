"""Tables as journals want them. The numbers are those that lmerTest and emmeans print."""

import pickle
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import lmerpy as lp
from lmerpy.report.table_numbers import Numbers

SAVED = Path(__file__).parent / "saving" / "version1"
MINUS = "\N{MINUS SIGN}"
TIMES = "\N{MULTIPLICATION SIGN}"


@pytest.fixture(scope="module")
def baked():
    return lp.lmer("angle ~ recipe * temperature + (1 | recipe:replicate)", lp.load_dataset("cake"))


def test_apa_numbers():
    apa = Numbers(apa=True, digits=None, stars=False)
    assert [apa.p(p) for p in (0.0009, 0.001, 0.0456, 0.9995, np.nan)] == ["< .001", ".001", ".046", "> .999", ""]
    assert [apa.decimal(x, 2) for x in (-0.001, -0.5, 1234.5)] == ["0.00", f"{MINUS}0.50", "1,234.50"]
    assert [apa.share(x) for x in (-0.25, 1.0, 0.0)] == [f"{MINUS}.25", "1.00", ".00"]
    assert [apa.df(df) for df in (16.9999, 18.156, 1200, np.inf)] == ["17", "18.16", "1200", ""]


def test_statistics_stand_side_by_side(slopes, sleep):
    line = lp.lm("Reaction ~ Days", sleep)
    odds = lp.load(SAVED / "glmer.lmerpy")
    table = lp.apa_table(slopes, line, odds, exponentiate=[False, False, True])
    days = table.to_frame().loc["fixed", "Days"]
    assert days["slopes"].tolist() == ["10.47", "1.55", "[7.21, 13.73]", "6.77", "17", "< .001"]
    assert days["line"].tolist() == ["10.47", "1.24", "[8.02, 12.91]", "8.45", "178", "< .001"]
    assert table.to_text().split("\n")[1].split()[-6:] == ["OR", "SE", "95%", "CI", "z", "p"]
    assert table.to_frame().loc["random", "Correlation of Intercept and Days (Subject)"].iloc[0] == ".07"
    assert pickle.loads(pickle.dumps(table)).to_latex() == table.to_latex()


def test_each_format_has_its_italics_and_spanners(slopes, tmp_path):
    table = lp.apa_table({"A": slopes, "B": slopes}, columns=["estimate", "p.value"])
    assert r"& \multicolumn{2}{c}{A} & \multicolumn{2}{c}{B} \\" in table.to_latex()
    assert r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}" in table.to_latex()
    assert r"\textit{p}" in table.to_latex()
    assert [cell.strip() for cell in table.to_markdown().split("\n")[2].split("|")[2:4]] == ["*b*", "*p*"]
    fragment = table.to_html()
    assert fragment.isascii()
    rows = ElementTree.fromstring(fragment).findall(".//tr")
    assert {sum(int(cell.get("colspan", 1)) for cell in row) for row in rows} == {5}
    assert all("border-top" in cell.get("style") for cell in rows[0])
    assert all("border-bottom" in cell.get("style") for cell in rows[-1])
    table.save(tmp_path / "table.html")
    assert fragment in (tmp_path / "table.html").read_text()
    with pytest.raises(lp.ArgumentError, match=r"Word opens the \.html"):
        table.save(tmp_path / "table.docx")


@pytest.mark.filterwarnings("ignore::lmerpy.LmerpyWarning")
def test_terms_on_one_grouping_are_not_numbered(sleep, slopes):
    apart = lp.lmer("Reaction ~ Days + (Days || Subject)", sleep)
    random = lp.model_table(apart, slopes, digits=2).to_frame().loc["random"]
    assert random.loc["SD Days | Subject", "estimate"].tolist() == ["5.99", "5.92"]
    assert "Subject.1" not in lp.apa_table(apart).to_text()
    twice = lp.lmer("Reaction ~ (Days | Subject) + (I(Days^2) | Subject)", sleep)
    assert len(lp.model_table(twice).to_frame().loc["random"]) == 7


def test_a_label_reaches_every_row_that_has_the_variable(baked):
    labels = {"recipe": "Mix", "recipeC": "Third"}
    terms = lp.model_table(baked, labels=labels, statistic=None).to_frame().index.get_level_values("term")
    assert {"Mix [B]", "Third", f"Mix [B] {TIMES} temperature.L", "temperature.L"} <= set(terms)


def test_measures_of_fit(slopes):
    likeliest = lp.refitML(slopes)
    own = {"Slope": lambda fit: fit.fixef()["Days"], "Method": ["REML", "ML"]}
    table = lp.model_table(slopes, likeliest, gof=["npar", "AICc", "deviance", "REMLcrit", "rmse", own])
    assert table.to_frame().loc["fit"].to_numpy().T.tolist() == [
        ["6", "1756.1", "", "1743.6", "23.438", "10.467", "REML"],
        ["6", "1764.4", "1751.9", "", f"{np.sqrt(np.mean(likeliest.residuals() ** 2)):.3f}", "10.467", "ML"],
    ]
    with pytest.raises(lp.ArgumentError, match="'looic', which no fit here has"):
        lp.model_table(slopes, gof="looic")


def test_further_parameters_and_draws():
    fits = {name: lp.load(SAVED / f"{name}.lmerpy") for name in ("glmer_nb", "stan_glmer_nb", "von_mises")}
    cells = lp.apa_table(fits).to_frame()
    assert cells.loc["auxiliary", "theta"]["glmer_nb", "estimate"] == f"{fits['glmer_nb'].scalars['theta']:.2f}"
    assert list(cells["stan_glmer_nb"]) == ["estimate", "std.error", "conf.int"]
    spread = lp.model_table(fits["von_mises"], component="kappa", statistic=None, gof=[]).to_frame()
    assert all("kappa_" in term for term in spread.index.get_level_values("term"))
    assert len(spread.loc["fixed"]) == len(lp.fixef(fits["von_mises"], component="kappa"))


def test_tests_and_contrasts(baked):
    tests = lp.apa_table(lp.anova(baked)).to_frame()
    assert tests.iloc[2].tolist() == [f"recipe {TIMES} temperature", "1.01", "10", "210", ".439"]
    chosen = lp.model_table(lp.anova(baked), columns=["Sum Sq", "p.value"], terms="recipe").to_frame()
    assert chosen.to_numpy().tolist() == [["recipe", f"{lp.anova(baked)['Sum Sq'].iloc[0]:.3f}", "0.781"]]
    pairs = lp.apa_table(lp.emmeans(baked, "recipe", level=0.9).pairs())
    assert pairs.to_frame().iloc[0].tolist() == ["A - B", "1.48", "2.46", f"[{MINUS}3.70, 6.66]", "0.60", "42", ".820"]
    assert "90% CI" in pairs.to_text()
    assert any("Tukey" in note for note in pairs.notes)
    means = lp.emmeans(baked, "recipe")
    assert set(lp.apa_table(means.test(null=30)).to_frame()["null"]) == {"30.00"}
    assert lp.apa_table(lp.joint_tests(baked)).to_frame().iloc[2].tolist() == tests.iloc[2].tolist()
    assert "90% CI" in lp.apa_table(lp.avg_predictions(baked, by="recipe", conf_level=0.9)).to_text()


def test_the_samplers_warnings_are_short():
    table = lp.apa_table(lp.emmeans(lp.load(SAVED / "stan_glmer.lmerpy"), "period"))
    assert table.notes[0] == "The draws do not pass all diagnostics."
    assert "Rhat" not in table.to_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: lp.apa_table(lp.anova(fit), conf_level=0.9), "conf_level applies to a table of fits"),
        (lambda fit: lp.apa_table(lp.anova(fit), ddf="KR"), "ddf applies to a table of fits"),
        (lambda fit: lp.apa_table(lp.anova(fit), lp.ranova(fit)), "only if they have the same rows"),
        (lambda fit: lp.apa_table(lp.anova(fit), columns="conf.int"), "does not have"),
        (lambda fit: lp.apa_table(fit, lp.anova(fit)), "fits or results, not both"),
        (lambda fit: lp.apa_table(lp.load(SAVED / "metropolis.lmerpy")), "draws with no model"),
        (lambda fit: lp.apa_table("fit"), "not str"),
        (lambda fit: lp.model_table(fit, columns="df", statistic="p.value"), "not both"),
        (lambda fit: lp.model_table(fit, component="zi"), "no ziformula"),
    ],
)
def test_refusals(slopes, call, message):
    with pytest.raises(lp.ArgumentError, match=message):
        call(slopes)


def test_every_part_of_other_kinds_of_fit_has_its_rows():
    growth = lp.load_dataset("Orthodont")
    fits = {
        "ordinal": lp.clm("rating ~ temp", lp.load_dataset("wine")),
        "counts": lp.glm("TICKS ~ YEAR", lp.load_dataset("grouseticks"), "poisson", ziformula="~ cHEIGHT"),
        "serial": lp.gls("distance ~ age", growth, lp.corAR1(form="~ 1 | Subject"), "~ Sex"),
        "visits": lp.mmrm("distance ~ age + us(factor(age) | Subject)", growth),
    }
    cells = lp.apa_table(fits, columns="estimate").to_frame().droplevel(1, axis=1).sort_index()
    assert cells.loc["thresholds", "2|3"]["ordinal"] == f"{fits['ordinal'].fixef()['2|3']:.2f}"
    assert cells.loc["zi"].index.tolist() == ["Intercept", "cHEIGHT"]
    assert {"Correlation: Phi", "Log SD ratio: Sex [Female]", "Correlation of 8 and 12"} <= set(
        cells.loc["residual"].index
    )
    conditional = lp.model_table(fits, component="cond").to_text()
    assert "cHEIGHT" not in conditional
    assert "SexFemale" not in conditional


def test_a_frame_whose_columns_are_not_named_by_text(sleep):
    early = sleep.query("Days < 2")
    wide = early.pivot_table("Reaction", "Subject", "Days", observed=True)
    assert lp.model_table(wide, digits=1).to_frame().loc[0].tolist() == ["308", "249.6", "258.7"]
    extremes = early.groupby("Subject", observed=True).agg({"Reaction": ["min", "max"]})
    cells = lp.model_table(extremes, digits=1).to_frame()
    assert cells.loc[0].to_dict() == {"term": "308", "Reaction min": "249.6", "Reaction max": "258.7"}


def test_a_table_is_saved_under_the_home_folder(slopes, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    table = lp.model_table(slopes)
    table.save("~/table.txt")
    assert (tmp_path / "table.txt").read_text(encoding="utf-8") == table.to_text() + "\n"
