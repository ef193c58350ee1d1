"""The manual's code runs, and prints what its pages show."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

DOCS = Path(__file__).parent.parent / "docs"
NUMBER = re.compile(r"\d+(?:\.(\d+))?(?:e([-+]\d+))?")
# These sample a posterior, and are run beside the other tests that do.
SAMPLING = {"after-bayes.md", "bayes.md", "nonlinear.md", "plots.md", "process-models.md"}
RANDOM = "missing-data.md"
PAGES = sorted(page.name for page in DOCS.glob("*.md") if "```python" in page.read_text("utf-8"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def run_page(page):
    """Run the page's examples in order, and return their variables."""
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    return names


def layout(line):
    return NUMBER.sub("0", line).split()


def has_same_numbers(shown, printed):
    """Up to the last digit, or the sixth, which can differ between processors."""
    for first, second in zip(NUMBER.finditer(shown), NUMBER.finditer(printed), strict=True):
        decimals, exponent = first.groups("")
        last_digit = 10.0 ** (int(exponent or 0) - len(decimals)) if decimals else 0
        if float(second[0]) != pytest.approx(float(first[0]), rel=1e-5, abs=1.5 * last_digit):
            return False
    return True


def assert_shows(page, output, is_random=False):
    """Each line of output on the page was printed, in that order. Random output is compared without its numbers."""
    printed = iter(output.splitlines())
    for shown in "".join(blocks(page, "text")).splitlines():
        if is_random:
            found = any(re.findall(r"[A-Za-z]{2,}", shown) == re.findall(r"[A-Za-z]{2,}", line) for line in printed)
        else:
            found = any(layout(shown) == layout(line) and has_same_numbers(shown, line) for line in printed)
        assert found, f"{page} shows a line that its code does not print:\n{shown}"


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"age": [30, 99, 41], "group": [1, 2, 1]}).to_stata("study.dta")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if page not in {*SAMPLING, RANDOM}])
def test_the_output_is_as_shown(page, readers_folder, capsys):
    run_page(page)
    assert_shows(page, capsys.readouterr().out)


@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
def test_the_imputed_analysis_runs(capsys):
    run_page(RANDOM)
    assert_shows(RANDOM, capsys.readouterr().out, is_random=True)


def test_repeated_measures_give_the_f_tests_of_afex():
    """Those of aov_ez() without a correction, and its multivariate tests."""
    names = run_page("repeated-measures.md")
    plt.close("all")
    univariate = names["fit"].anova()
    multivariate = names["free"].anova(ddf="Kenward-Roger")
    assert univariate["Pr(>F)"].tolist() == pytest.approx([0.005375, 2.397e-14, 0.078058], rel=1e-3, abs=0)
    assert multivariate["Pr(>F)"].tolist() == pytest.approx([0.005375, 2.42e-08, 0.069604], rel=1e-3, abs=0)
