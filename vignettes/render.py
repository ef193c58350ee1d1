"""Run the vignettes as notebooks, and write each as a Markdown page with its outputs and figures.

python vignettes/render.py [names] [--to FOLDER]
"""

import argparse
import io
import os
import re
from pathlib import Path

import jupytext
from nbconvert import MarkdownExporter
from nbconvert.preprocessors import ExecutePreprocessor
from nbformat.v4 import new_code_cell
from PIL import Image

FOLDER = Path(__file__).resolve().parent
NAMES = sorted(script.stem for script in FOLDER.glob("*.py") if script.stem != "render")

# Runs first and is not shown. It keeps this machine's paths out of the warnings.
SETUP = """
import warnings
warnings.formatwarning = lambda message, category, *_, **__: f"{category.__name__}: {message}\\n"
warnings.filterwarnings("ignore", "IProgress not found")
%matplotlib inline
"""


def render(name: str, target: Path) -> None:
    notebook = jupytext.read(FOLDER / f"{name}.py")
    notebook.cells.insert(0, new_code_cell(SETUP))
    ExecutePreprocessor(timeout=1800, kernel_name="python3", coalesce_streams=True).preprocess(notebook)
    del notebook.cells[0]
    for cell in notebook.cells:
        if cell.cell_type == "code":  # the only HTML is the sampler's progress
            cell.outputs = [each for each in cell.outputs if "text/html" not in each.get("data", {})]
    page, resources = MarkdownExporter().from_notebook_node(notebook)

    figures = target / "figures"
    figures.mkdir(parents=True, exist_ok=True)
    for stale in figures.glob(f"{name}-*.png"):
        stale.unlink()
    for number, (old_name, png) in enumerate(resources["outputs"].items(), 1):
        new_name = f"{name}-{number}.png"
        # A palette makes the files a third of the size.
        picture = Image.open(io.BytesIO(png)).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        picture.save(figures / new_name, optimize=True)
        page = page.replace(f"![png]({old_name})", f"![Figure {number}](figures/{new_name})")
    page = re.sub(r"\n{4,}", "\n\n", re.sub(r"(?m) +$", "", page))
    note = f"<!-- Written by render.py from {name}.py. Edit that file. -->\n\n"
    (target / f"{name}.md").write_text(note + page.strip() + "\n", "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(NAMES)}")
    parser.add_argument("--to", type=Path, default=FOLDER, help="where to write; by default beside the scripts")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"there is no vignette {min(unknown)!r}; choose from {', '.join(NAMES)}")
    os.environ["TQDM_DISABLE"] = "1"  # no progress bars in the pages
    for each in arguments.names or NAMES:
        print(each, flush=True)
        render(each, arguments.to)
