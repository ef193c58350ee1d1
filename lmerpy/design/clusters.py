"""The independent clusters of a design's rows, for robust standard errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmerpy.arrays import Ints
from lmerpy.design.design import Design
from lmerpy.design.rows import refuse_rows
from lmerpy.design.table import shape_of
from lmerpy.design.values import as_groups, is_constant_within, is_missing
from lmerpy.errors import ArgumentError, DataError, listing


@dataclass(frozen=True, eq=False)
class Clustering:
    name: str
    codes: Ints  # (n,), from 0, with none unused

    @property
    def count(self) -> int:
        return int(self.codes.max()) + 1


def clustering_of(design: Design, cluster: Any) -> Clustering:
    """From a column's or grouping's name, or from values. By default the outermost grouping or, with none, the rows."""
    dependent = {name: grouping.codes for name, grouping in design.groupings.items()}
    if design.series is not None:
        grouping = design.series.grouping
        dependent["the one series of residuals" if grouping is None else grouping.name] = design.series.groups
    if cluster is not None:
        clustering = _given(design, cluster, dependent)
    elif dependent:
        clustering = Clustering(*min(dependent.items(), key=lambda item: item[1].max()))
    else:
        clustering = Clustering("rows", np.arange(design.n))
    split = [name for name, groups in dependent.items() if not is_constant_within(clustering.codes, groups)]
    if split:
        raise ArgumentError(
            f"The clusters of {clustering.name} do not contain the groups of {listing(split)}, so they are not "
            "independent under the model. Give a cluster= that contains every group. Crossed groupings have none: "
            "use the model's own standard errors, or leave out a term."
        )
    if clustering.count < 2:
        raise DataError(f"Robust errors need several clusters, but {clustering.name} has one. Leave out vcov.")
    return clustering


def _given(design: Design, cluster: Any, groupings: dict[str, Ints]) -> Clustering:
    rows: Ints | slice
    if isinstance(cluster, str):
        name = cluster.strip().removeprefix("~").strip()
        if name in groupings:
            return Clustering(name, groupings[name])
        table = design.table
        rows = design.rows.used
        value = table.read(name)
    else:
        if len(shape_of(cluster, "cluster")) == 0:
            raise ArgumentError(f"cluster must be a column's name or a value for each row, not {cluster!r}.")
        name = str(getattr(cluster, "name", None) or "cluster")
        table, rows = design.lined_up_with(len(cluster))
        value = table.per_row(cluster, "cluster")
    is_used = np.zeros(len(table), dtype=bool)
    is_used[rows] = True
    refuse_rows(table, is_missing(value) & is_used, f"{name} is missing", "Fit the model without those rows.")
    return Clustering(name, as_groups(name, value[rows]).without_unused_levels().codes)
