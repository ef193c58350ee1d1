"""Tests of main effects and interactions, as joint tests of contrasts among marginal means."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from lmerpy.arrays import Floats
from lmerpy.errors import ArgumentError
from lmerpy.inference.comparisons import groups_of
from lmerpy.inference.degrees import either_ddf
from lmerpy.inference.grid_means import GridMeans
from lmerpy.inference.grouped_table import GroupedTable
from lmerpy.inference.joint_tables import joint_table, joint_test
from lmerpy.inference.means import AVERAGED_OVER, IN_INTERACTIONS
from lmerpy.inference.reference_grid import ReferenceGrid
from lmerpy.inference.specs import Specs, name_list
from lmerpy.inference.targets import Target
from lmerpy.inference.wald_means import WaldMeans
from lmerpy.models.dispersion import described
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generics import generic

_HALF_WIDTH = 0.01  # of the step around a covariate's mean, in its SDs


@generic
def joint_tests(
    fit: LikelihoodFit,
    by: str | Sequence[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    ddf: str | None = None,
    lmer_df: str | None = None,
    weights: str = "equal",
    component: str | None = None,
    vcov: str | None = None,
    cluster: Any = None,
) -> GroupedTable:
    """An F or chi-square test of each main effect and interaction, from the marginal means.

    by: tests the other terms within each level of these variables. Those are tests of simple effects.
    at, ddf, lmer_df, weights, component, vcov, cluster: as in `emmeans`.

    With factors alone, these are type 3 tests. A covariate is held at its mean for the other terms. Its own test is of
    its slope there, or of its values in `at`.

    >>> fit = lmer("angle ~ recipe * temperature + (1 | recipe:replicate)", load_dataset("cake"))
    >>> joint_tests(fit, by="recipe")["F.ratio"].round(2).tolist()
    [8.58, 7.21, 6.75]
    """
    by = name_list("by", by)
    fit, component = described(fit, component)
    target = Target.of(fit, component, False)
    if target.outcome is not None:
        raise ArgumentError(
            "joint_tests() tests the terms of one formula. Name it as component=, or for a mean that several make, "
            "use emmeans(...).pairs().test(joint=True)."
        )
    grid = ReferenceGrid.of(fit.design, at, by, linear=target.predictors)
    ddf = either_ddf(ddf, lmer_df)
    averages = GridMeans(fit, target, grid, ddf=ddf, weights=weights, vcov=vcov, cluster=cluster)
    nests = averages.averaging.nests
    overall = averages.means(Specs([], by, ""))
    assert isinstance(overall, WaldMeans)
    by = list(overall.by)
    labels: list[list[Any]] = []
    tested = []
    for names in _effects(grid, by, nests, at or {}):
        means = replace(averages, grid=_with_steps(grid, names)).means(Specs(list(names), by, ""))
        outers = list(dict.fromkeys(outer for name in names for outer in nests.get(name, []) if outer not in by))
        crossed = [name for name in names if name not in outers]
        for group, places in enumerate(groups_of(means.cells, by)):
            cells = means.cells.iloc[places]
            parts = [
                _differences(cells.iloc[own], means.rows[places[own]], crossed) for own in groups_of(cells, outers)
            ]
            rows, magnitudes = (np.vstack(part) for part in zip(*parts, strict=True))
            rows[:, -1] = 0  # an offset is no effect
            test = joint_test(fit, overall.tests, rows, magnitudes, 0)
            if test.df1 or test.is_partial:
                labels.append([group, ":".join(names), *cells[by].iloc[0]])
                tested.append(test)
    if not tested:
        raise ArgumentError("The model has no fixed terms to test, other than those in by= or held by at=.")
    order = np.argsort([row[0] for row in labels], kind="stable")
    table = pd.DataFrame([labels[place][1:] for place in order], columns=["model term", *by])
    notes = [note for note in overall.notes if not note.startswith(AVERAGED_OVER) and note != IN_INTERACTIONS]
    if component is None:
        notes = [note for note in notes if note not in target.notes]
    return joint_table(table, by, [tested[place] for place in order], overall.tests, notes)


def _effects(
    grid: ReferenceGrid, by: Sequence[str], nests: Mapping[str, list[str]], at: Mapping[str, Any]
) -> list[tuple[str, ...]]:
    """Each set of variables that some term has, the smallest first. A nested factor comes with its nests."""
    free = [name for name, size in grid.sizes.items() if name not in by and (size > 1 or name not in at)]
    found = set()
    for term in grid.terms:
        own = [name for name in free if name in term]
        for size in range(1, len(own) + 1):
            for names in itertools.combinations(own, size):
                whole = {*names, *(outer for name in names for outer in nests.get(name, []))}
                found.add(tuple(place for place, name in enumerate(free) if name in whole))
    return [tuple(free[place] for place in places) for places in sorted(found, key=lambda own: (len(own), own))]


def _with_steps(grid: ReferenceGrid, names: Sequence[str]) -> ReferenceGrid:
    """The grid with two values, just either side of the mean, for each covariate among `names` that is held there."""
    axes = dict(grid.axes)
    for name in names:
        if name not in grid.discrete and len(axes[name]) == 1:
            step = _HALF_WIDTH * np.nanstd(np.asarray(grid.observed[name]))
            axes[name] = np.asarray(axes[name]) + np.array([-step, step])
    return replace(grid, axes=axes)


def _differences(cells: pd.DataFrame, rows: Floats, names: Sequence[str]) -> tuple[Floats, Floats]:
    """Consecutive differences of `rows` in each of the crossed `names` in turn, and the sizes of their terms."""
    sizes = [cells[name].nunique() for name in reversed(names)]  # the first varies fastest
    differences = rows.reshape(*sizes, -1)
    magnitudes = np.abs(differences)
    for axis in range(len(sizes)):
        differences = np.diff(differences, axis=axis)
        magnitudes = np.delete(magnitudes, 0, axis) + np.delete(magnitudes, -1, axis)
    return differences.reshape(-1, rows.shape[1]), magnitudes.reshape(-1, rows.shape[1])
