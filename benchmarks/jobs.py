"""Write a workload out as files that every package, in Python or R, reads alike."""

import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.frames import read_frame
from benchmarks.packages import CHECKOUT
from benchmarks.simulated import SIMULATED
from benchmarks.workloads import Workload

# After the warm-up, calls go on until they have taken `seconds` and number `least`, but stop at `most`
# calls or once they have taken `patience` seconds, so a slow job is timed once.
REPEATS = {"seconds": 2, "least": 3, "most": 500, "patience": 8}


def find_data(name: str, supplied: Path | None) -> tuple[pd.DataFrame, str]:
    """The data set, and where it came from."""
    catalogues = {"supplied": supplied / "schema.json"} if supplied else {}
    catalogues["shipped"] = CHECKOUT / "data" / "catalogue.json"
    for origin, catalogue in catalogues.items():
        if entry := json.loads(catalogue.read_text(encoding="utf-8")).get(name):
            return read_frame(catalogue.parent / entry["file"], entry["factors"] or {}), origin
    return SIMULATED[name](np.random.default_rng(0)), "simulated"


def write_job(workload: Workload, data: pd.DataFrame, folder: Path) -> Path:
    """Only the formula's columns and complete rows go out, as the packages differ on missing values."""
    texts = [workload.formula, workload.ziformula, workload.dispformula, workload.series, workload.weights]
    words = re.findall(r"[\w.]+", " ".join(texts))
    data = data[[name for name in data.columns if name in words]].dropna()
    data.to_csv(folder / "data.csv", index=False)
    factors = {}
    for name in data.select_dtypes("category").columns:
        used = data[name].cat.remove_unused_categories().cat
        # Never ordered: only some packages would switch to polynomial contrasts, which shift REML's value.
        factors[name] = {"levels": list(used.categories.astype(str)), "ordered": False}
    job = asdict(workload) | {"csv": str(folder / "data.csv"), "factors": factors, "repeats": REPEATS}
    (folder / "job.json").write_text(json.dumps(job))
    return folder / "job.json"
