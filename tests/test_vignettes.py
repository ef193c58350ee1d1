"""The rendered pages are those of the scripts. `python vignettes/render.py --to FOLDER` runs them all."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent.parent / "vignettes"
SCRIPTS = sorted(path for path in FOLDER.glob("*.py") if path.stem != "render")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_the_page_is_up_to_date(script):
    page, place = script.with_suffix(".md").read_text("utf-8"), 0
    for cell in script.read_text("utf-8").split("# %%")[1:]:
        kind, _, body = cell.partition("\n")
        text = re.sub(r"(?m)^# ?", "", body).strip() if "markdown" in kind else f"```python\n{body.strip()}\n```"
        place = page.find(text, place)
        assert place > 0, f"Run python vignettes/render.py {script.stem}"
    figures = re.findall(r"\]\((figures/.*?)\)", page)
    assert figures
    assert {FOLDER / each for each in figures} == set(FOLDER.glob(f"figures/{script.stem}-*"))
    assert f"({script.stem}.md)" in (FOLDER / "README.md").read_text("utf-8")


def test_a_notebook_shows_each_figure_once(tmp_path):
    for package in ("jupytext", "nbconvert", "ipykernel"):
        pytest.importorskip(package)
    subprocess.run([sys.executable, FOLDER / "render.py", "sleepstudy", "--to", tmp_path], check=True, timeout=600)
    calls = re.findall(r"(?m)^lp\.(?:dot)?plot", (FOLDER / "sleepstudy.py").read_text("utf-8"))
    assert len(list(tmp_path.glob("figures/*.png"))) == len(calls) > 0
