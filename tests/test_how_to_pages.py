"""The how-to pages print what they show."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parent.parent / "docs"


def run(source, capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", source, re.DOTALL)), {})
    return capsys.readouterr().out, re.findall(r"```text\n(.*?)```", source, re.DOTALL)


@pytest.mark.parametrize(
    ("page", "start", "end"),
    [
        ("effect-sizes.md", "# ", "\0"),
        ("model-selection.md", "# ", "\0"),
        ("formulas.md", "## Lagged predictors", "## Contrasts"),
        ("diagnostics.md", "# ", "## Overdispersion"),
    ],
)
def test_the_output_is_as_shown(page, start, end, capsys):
    printed, shown = run((DOCS / page).read_text("utf-8").partition(start)[2].partition(end)[0], capsys)
    assert shown
    for block in shown:
        assert re.sub(r"\d+", "0", block) in re.sub(r"\d+", "0", printed)  # the layout; last digits vary by processor
        assert set(re.findall(r"\d+\.\d", block)) <= set(re.findall(r"\d+\.\d", printed))


@pytest.mark.filterwarnings("ignore::lmerpy.SingularFitWarning")
def test_the_imputed_analysis_runs(capsys):
    printed, (shown,) = run((DOCS / "missing-data.md").read_text("utf-8"), capsys)
    assert printed.split()[:10] == shown.split()[:10]
