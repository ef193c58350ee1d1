"""The shipped data sets come back as R holds them."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lmerpy.datasets import list_datasets, load_dataset
from lmerpy.errors import DataError

CATALOGUE = list_datasets()


def test_listing() -> None:
    assert list(CATALOGUE.columns) == ["title", "rows", "source"]
    assert CATALOGUE.loc["InstEval", "rows"] == 73421
    assert CATALOGUE.loc["Oats", "source"] == "R package nlme"


@pytest.mark.parametrize("name", CATALOGUE.index)
def test_every_value_is_a_number_or_a_known_level(name: str) -> None:
    data = load_dataset(name)
    assert len(data) == CATALOGUE.loc[name, "rows"]
    assert data.select_dtypes(exclude=["number", "category"]).columns.empty
    # A value outside its factor's levels would be missing. Only FEV1 has missed visits.
    assert data.drop(columns="FEV1", errors="ignore").notna().all(axis=None)


def test_sleepstudy_has_the_values_of_r() -> None:
    sleep = load_dataset("sleepstudy")
    assert sleep.iloc[0].tolist() == [249.56, 0, "308"]
    assert sleep["Reaction"].mean() == pytest.approx(298.5078917)


def test_levels_keep_the_order_of_r() -> None:
    assert list(load_dataset("cbpp")["herd"].cat.categories) == [str(herd) for herd in range(1, 16)]
    assert list(load_dataset("Orthodont")["Sex"].cat.categories) == ["Male", "Female"]
    cake = load_dataset("cake")
    assert cake["temperature"].cat.ordered
    assert not cake["recipe"].cat.ordered


def test_simulated_data_are_labelled_and_come_from_their_generator() -> None:
    for study in runpy.run_path(str(Path(__file__).parents[1] / "data" / "simulate.py"))["STUDIES"]:
        name = f"{study.__name__}_simulated"
        assert CATALOGUE.loc[name, "source"].startswith("simulated")
        pd.testing.assert_frame_equal(load_dataset(name), study(np.random.default_rng(1)))


def test_each_call_gives_a_fresh_frame() -> None:
    changed = load_dataset("Dyestuff")
    changed.loc[0, "Yield"] = 0
    assert load_dataset("Dyestuff").loc[0, "Yield"] == 1545


def test_letter_case_is_forgiven() -> None:
    assert load_dataset("PASTES").equals(load_dataset("Pastes"))


@pytest.mark.parametrize(
    ("name", "advice"), [("sleep", "'sleepstudy'"), ("penicilin", "'Penicillin'"), ("", "list_datasets")]
)
def test_unknown_name_points_to_the_nearest(name: str, advice: str) -> None:
    with pytest.raises(DataError, match=advice):
        load_dataset(name)
