"""The vignette and the manual's examples run."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_vignette_prints_the_analysis(capsys):
    runpy.run_path(str(ROOT / "vignettes" / "sleepstudy.py"))
    printed = capsys.readouterr().out
    for expected in ("REML criterion at convergence: 1743.6", "sd_Days|Subject", "42.139"):
        assert expected in printed


@pytest.mark.parametrize("page", ["README.md", "docs/lmer.md", "docs/inference.md"])
def test_examples_run(page, capsys):
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)), {})
    assert "7.072e-10" in capsys.readouterr().out
