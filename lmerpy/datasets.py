"""The classic mixed-model data sets of lme4 and nlme."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pandas as pd

from lmerpy.boundary import public
from lmerpy.errors import DataError

# A wheel holds the data inside the package; a checkout keeps them beside it.
_PACKAGE = Path(__file__).parent
_FOLDER = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent / "data"


def _catalogue() -> dict[str, Any]:
    return dict(json.loads((_FOLDER / "catalogue.json").read_text(encoding="utf-8")))


@public
def list_datasets() -> pd.DataFrame:
    """The data sets that `load_dataset` serves: `title`, `rows` and `source`, indexed by name.

    >>> from lmerpy import list_datasets
    >>> int(list_datasets().loc["sleepstudy", "rows"])
    180
    """
    table = pd.DataFrame.from_dict(_catalogue(), orient="index")
    return table[["title", "rows", "source"]].rename_axis("name")


@public
def load_dataset(name: str) -> pd.DataFrame:
    """A fresh copy of a data set, with R's factors as categoricals. The name's letter case is ignored.

    >>> from lmerpy import load_dataset
    >>> load_dataset("sleepstudy").head(2)
       Reaction  Days Subject
    0  249.5600     0     308
    1  258.7047     1     308
    """
    catalogue = _catalogue()
    names = {known.lower(): known for known in catalogue}
    wanted = str(name).lower()
    if wanted not in names:
        nearest = get_close_matches(wanted, names, n=1, cutoff=0.4)
        guess = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
        raise DataError(f"There is no data set {name!r}.{guess} list_datasets() shows them all.")
    entry = catalogue[names[wanted]]
    types = {}
    for column, factor in entry["factors"].items():
        types[column] = pd.CategoricalDtype(factor["levels"], factor["ordered"])
    return pd.read_csv(_FOLDER / entry["file"], dtype=types)
