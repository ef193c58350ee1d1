"""Read a CSV file with its factor levels. Peers' environments have no lmerpy to do it."""

from pathlib import Path
from typing import Any

import pandas as pd


def read_frame(path: Path, factors: dict[str, Any]) -> pd.DataFrame:
    types = {name: pd.CategoricalDtype(f["levels"], f["ordered"]) for name, f in factors.items()}
    return pd.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])
