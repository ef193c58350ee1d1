"""The table of several models, and HTML for notebooks."""

import re
import shutil
import subprocess
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support import INTERCEPTS

import lmerpy as lp

SAVED = Path(__file__).parent / "saving" / "version1"
ODD = ["<b>x</b>", "a&amp;b_c", "$5 or $6", "|p|%", r"\(q\) \emph{z}", "[1] *s* ~^#", "é--`'\""]


@pytest.fixture(scope="module")
def odd():
    data = lp.load_dataset("sleepstudy").rename(columns={"Subject": "<i>S&"})
    data["f"] = np.array(["_", *ODD])[np.arange(180) % 11 % 8]
    return lp.lmer("Reaction ~ Days + f + (Days | `<i>S&`)", data)


def parsed(fragment):
    """Well-formed, out of MathJax's reach, and with no element that a label could have made."""
    root = ElementTree.fromstring(fragment)
    assert {"tex2jax_ignore", "mathjax_ignore"} <= set(root.get("class").split())
    tags = {"div", "style", "p", "b", "i", "table", "thead", "tbody", "tr", "th", "td"}
    assert {each.tag for each in root.iter()} <= tags
    assert {each.text for each in root.findall(".//td/*")} <= {"SD", "R", "Fixed effects", "Random effects"}
    return root


def cells(fragment):
    return [(each.text or "").strip() for each in parsed(fragment).iter() if each.tag in ("td", "th")]


def test_the_table_has_lme4s_numbers(slopes, sleep):
    line = lp.lm("Reaction ~ 1", sleep)
    table = lp.model_table(line, slopes, digits=2, stars=True, gof=["nobs", "ngrps", "AIC", "r2"])
    assert list(table.to_frame()) == ["line", "slopes"]
    assert [(key[1], cell) for key, cell in table.to_frame()["slopes"].items()] == [
        ("(Intercept)", "251.41***"),
        ("(Intercept)", "(6.82)"),
        ("Days", "10.47***"),
        ("Days", "(1.55)"),
        ("SD (Intercept) | Subject", "24.74"),
        ("SD Days | Subject", "5.92"),
        ("Cor (Intercept).Days | Subject", "0.07"),
        ("SD Residual", "25.59"),
        ("Observations", "180"),
        ("Groups: Subject", "18"),
        ("AIC", "1755.6"),
        ("R2", ""),
        ("Marginal R2", "0.279"),
        ("Conditional R2", "0.799"),
    ]
    assert "slopes: by REML" in repr(table)


def test_options_of_the_table():
    fits = {name: lp.load(SAVED / f"{name}.lmerpy") for name in ("glmer", "stan_glmer", "singular")}
    options = {"statistic": "conf.int", "exponentiate": True, "terms": ["period3", "period2"], "gof": []}
    table = lp.model_table(fits, labels={"period3": "Third"}, digits=2, **options)
    assert table.to_frame()["glmer"].tolist()[:4] == ["0.32", "[0.17, 0.61]", "0.37", "[0.20, 0.68]"]
    assert table.to_frame().index[0] == ("fixed", "Third", "estimate")
    assert "singular: a parameter is estimated at its boundary (singular fit)." in table.notes
    for bad in ({"names": ["a"]}, {"terms": ["x"]}, {"labels": {"x": "y"}}, {"gof": ["x"]}, {"star": True}):
        with pytest.raises(lp.ArgumentError):
            lp.model_table(fits, **bad)


def test_a_small_coefficient_does_not_show_as_zero(sleep):
    fit = lp.lmer(INTERCEPTS, sleep.assign(Days=sleep["Days"] * 1e5))
    assert lp.model_table(fit).to_frame().iloc[2:4, 0].tolist() == ["0.0001047", "(0.0000080)"]


def test_labels_stay_text_in_html(odd):
    for result in (odd, lp.summary(odd), lp.model_table(odd, title="<u>", columns=["estimate", "df"])):
        assert {f"f{level}" for level in ODD} <= set(cells(result._repr_html_()))
    assert set(ODD) <= set(cells(lp.emmeans(odd, "f")._repr_html_()))
    assert set(ODD) <= set(cells(lp.apa_table(lp.emmeans(odd, "f")).to_html()))
    assert {"<b>{x}", "*y*"} <= set(cells(lp.apa_table(odd, odd, names=["<b>{x}", "*y*"]).to_html()))
    assert "<i>S&" in cells(lp.VarCorr(odd)._repr_html_())
    assert "<i>S&" in parsed(lp.ranef(odd)._repr_html_()).itertext()


def test_labels_stay_text_in_markdown(odd):
    lines = lp.model_table(odd, statistic=None).to_markdown().split("\n\n")[0].split("\n")[2:]
    rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in lines]
    assert {len(row) for row in rows} == {2}
    labels = [re.sub("</?span>", "", row[0].strip()) for row in rows]
    assert not any(re.search(r"[<>$*_`\[\]~^\\]", re.sub(r"\\\W|\\_", "", each)) for each in labels)
    assert {f"f{level}" for level in ODD} <= {unescape(re.sub(r"\\(.)", r"\1", each)) for each in labels}


def test_labels_stay_text_in_latex(odd, tmp_path):
    signs = "≤≥≠≈∞ \N{MINUS SIGN}1 CO₂ m⁻⁴ δ¹³C " + " ".join("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ")
    table = lp.model_table(odd, statistic="conf.int", labels={"Days": "[d]\n\nx", "(Intercept)": signs}, title="5% & $")
    source = table.to_latex("tab:odd_1")
    assert "\\caption{5\\% \\& \\$}\n\\label{tab:odd_1}" in source
    assert "$\\lambda$" in source
    assert "ημέρες" in lp.model_table(odd, title="ημέρες").to_latex()
    with pytest.raises(lp.ArgumentError, match="label"):
        table.to_latex("}x")
    for expected in (r"f\$5 or \$6", r"a\&amp;b\_c", r"\textbar{}p\textbar{}\%", r"\textbackslash{}emph\{z\}", "$-$"):
        assert expected in source
    assert "\n {[}d{]}  x" in source
    if shutil.which("pdflatex"):
        document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{source}\end{{document}}"
        (tmp_path / "table.tex").write_text(document, "utf-8")
        command = ["pdflatex", "-halt-on-error", "-draftmode", "table.tex"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=60)


@pytest.mark.parametrize(
    "name", ["lmer", "lm", "untidy", "separated", "singular", "lmList", "stan_lmer", "von_mises", "metropolis"]
)
def test_html_keeps_the_notes_and_coefficients_of_the_text(name):
    fit = lp.load(SAVED / f"{name}.lmerpy")
    for result in (fit, lp.summary(fit)):
        shown = " ".join(parsed(result._repr_html_()).itertext())
        notes = re.findall(
            r"^(?:\(\d+ obs|The [cef]|boundary|Separation|Formula|Multiple).*", repr(result), re.MULTILINE
        )
        assert all(each in shown for each in [*notes, *lp.tidy(fit)["term"][:1]])


def test_tables_of_tests_keep_their_headings_and_notes(slopes):
    for table in (lp.ranova(slopes), lp.anova(slopes), lp.emmeans(slopes, "Days", at={"Days": [0, 5, 9]}).pairs()):
        shown = " ".join(parsed(table._repr_html_()).itertext())
        assert all(each in shown for each in (table.heading, *table.notes))
        assert set(re.findall(r"\d+\.\d+", repr(table))) <= set(re.findall(r"\d+\.\d+", shown))


def test_a_long_table_shows_its_ends():
    rng = np.random.default_rng(1)
    groups = np.arange(1000) // 2
    fit = lp.lmer("y ~ (1 | g)", {"g": groups, "y": rng.normal(rng.normal(size=500)[groups])})
    shown = cells(lp.ranef(fit)._repr_html_())
    assert (len(shown), shown[2], shown[-2]) == (44, "0", "499")


def test_times_stand_beside_odds_ratios(sleep):
    data = sleep.assign(pace=np.where(sleep["Reaction"] > 300, "slow", "quick"), x=np.sin(sleep.index))
    times, odds = lp.lm("Reaction ~ Days * x", data), lp.glm("pace ~ x * Days", data, "binomial")
    table = lp.model_table(times, odds, exponentiate=[False, True], statistic=None, gof=[])
    expected = [f"{times.fixef()['Days:x']:.3f}", f"{np.exp(odds.fixef()['x:Days']):.3f}"]
    assert table.to_frame().loc["fixed", "Days:x", "estimate"].tolist() == expected
    assert table.notes == ("Coefficients of odds are exponentiated.", "odds: success is 'slow'.")
    with pytest.raises(lp.ArgumentError, match="a list of 2"):
        lp.model_table(times, odds, exponentiate=[True])
