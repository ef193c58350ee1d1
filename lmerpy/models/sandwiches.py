"""A fit's cluster-robust covariance: CR0, CR1 or CR2 for a linear model, and the plain sandwich for the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Floats, Ints
from lmerpy.design.clusters import Clustering, clustering_of
from lmerpy.errors import ArgumentError, LimitError, choose
from lmerpy.models.correlated import CorrelatedFit
from lmerpy.models.fit import LikelihoodFit
from lmerpy.models.generalised import GeneralisedFit
from lmerpy.models.linear import LinearFit
from lmerpy.numerics.cluster_robust import Clusters, LinearSandwich
from lmerpy.numerics.cluster_scores import influences

_ENOUGH_CLUSTERS = 40  # with fewer, the plain sandwich is too small
_NUMBERS_AT_ONCE = 4_000_000


@dataclass(frozen=True, eq=False)
class Sandwich:
    kind: str
    clustering: Clustering
    root: Floats  # (p + m, columns): RR' is the covariance of `beta` and then of a generalised model's m scalars
    linear: LinearSandwich | None = None  # over the coefficients that the solution's `conditional_root` whitens

    @property
    def factor(self) -> float:
        return _factor(self.kind, self.clustering)

    @property
    def note(self) -> str:
        clusters = f"{self.clustering.count:,} clusters of {self.clustering.name}"
        if self.linear is not None:
            return f"Standard errors: cluster-robust ({self.kind}), from {clusters}, with Satterthwaite's df"
        caution = ", which are too few for it to be reliable" if self.clustering.count < _ENOUGH_CLUSTERS else ""
        return f"Standard errors: the plain sandwich ({self.kind}), from {clusters}{caution}"

    def reported_root(self, fit: LikelihoodFit) -> Floats:
        """For the coefficients that users see."""
        return fit.reported_rows(self.root)


def _factor(kind: str, clustering: Clustering) -> float:
    return clustering.count / (clustering.count - 1) if kind == "CR1" else 1.0


def sandwich_of(fit: LikelihoodFit, kind: str | None, cluster: Any, argument: str = "vcov") -> Sandwich | None:
    """None if the user asked for none. `argument` is the name under which they gave `kind`."""
    if kind is None:
        if cluster is not None:
            raise ArgumentError(f"cluster= is for robust standard errors. Add {argument}='CR2', or leave it out.")
        return None
    if not isinstance(kind, str):
        raise ArgumentError(f"{argument} names a kind of robust standard errors, such as 'CR2'. It takes no matrix.")
    if kind.upper().startswith("HC"):
        raise ArgumentError(
            f"{argument}={kind!r} is not offered. With no grouping and no cluster, 'CR2' is HC2 and 'CR0' is HC0."
        )
    kind = choose(argument, kind, ["CR2", "CR1", "CR0"])
    clustering = clustering_of(fit.design, cluster)
    linear = None
    if isinstance(fit, LinearFit):
        linear = LinearSandwich(_batches(fit, clustering), is_adjusted=kind == "CR2")
        conditioned = fit.solution.conditional_root[0] @ linear.scores.T
    else:
        assert isinstance(fit, GeneralisedFit)
        fit.check_maximises_likelihood()
        kind = "CR0" if kind == "CR2" else kind
        conditioned = influences(fit.solution, clustering.codes)
    root = np.asarray(np.linalg.qr(conditioned.T, mode="r")).T * np.sqrt(_factor(kind, clustering))
    root[: fit.basis.p] = fit.basis.to_coefficients @ root[: fit.basis.p]
    return Sandwich(kind, clustering, root, linear)


def _places_in_cluster(groups: Ints, clusters: Ints) -> Ints:
    """(n,): each row's group, numbered from 0 within its cluster."""
    _, in_order = np.unique(clusters * (groups.max() + 1) + groups, return_inverse=True)
    first = np.full(clusters.max() + 1, len(groups))
    np.minimum.at(first, clusters, in_order)
    return in_order - first[clusters]


def _batches(fit: LinearFit, clustering: Clustering) -> Iterator[Clusters]:
    """Clusters of one size at a time, with weighted rows, and covariances relative to the residual's."""
    basis = fit.basis
    design = fit.design
    X = (fit.solution.conditional_root[0].T @ basis.X).T
    offset = 0 if design.offset is None else design.offset
    e = basis.weighted(fit.y - offset - fit.beta @ design.columns[basis.kept])
    terms = []
    for term, root in zip(design.terms, fit.estimates.roots, strict=True):
        columns = basis.weighted(root[0].T @ term.columns / fit.effects_unit)
        terms.append((_places_in_cluster(term.grouping.codes, clustering.codes), columns.T))
    sizes = np.bincount(clustering.codes)
    order = np.argsort(clustering.codes, kind="stable")
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes)[::-1].tolist():
        all_rows = order[starts[sizes == size, None] + np.arange(size)]
        width = basis.p + 1 + sum((places[all_rows].max() + 1) * columns.shape[1] for places, columns in terms)
        order_of_Phi = size if isinstance(fit, CorrelatedFit) else min(size, width)
        if order_of_Phi > limits.CLUSTER_ORDER or size * width > limits.MATRIX_CELLS:
            raise LimitError(
                f"A cluster of {clustering.name} needs a dense matrix of order {order_of_Phi:,} for its {size:,} rows; "
                f"the limit is {limits.CLUSTER_ORDER:,}. Use smaller clusters, or the model's own standard errors."
            )
        at_once = max(_NUMBERS_AT_ONCE // (size * (width + order_of_Phi)), 1)
        for first in range(0, len(all_rows), at_once):
            rows = all_rows[first : first + at_once]
            Z = [np.zeros((*rows.shape, 0)), *(_spread(places[rows], columns[rows]) for places, columns in terms)]
            yield Clusters(X[rows], np.concatenate(Z, axis=2), e[rows, None], _residual_blocks(fit, rows))


def _spread(places: Ints, columns: Floats) -> Floats:
    """A term's dense Z (m, s, groups k), from each row's group (m, s) and columns (m, s, k)."""
    is_own = places[..., None] == np.arange(places.max() + 1)
    return (is_own[..., None] * columns[:, :, None]).reshape(*places.shape, -1)


def _residual_blocks(fit: LinearFit, rows: Ints) -> Floats | None:
    """R (m, s, s) for `rows` (m, s)."""
    if not isinstance(fit, CorrelatedFit):
        return None
    residuals = fit.problem.layout.rows
    first, second = np.broadcast_arrays(rows[:, :, None], rows[:, None])
    is_pair = residuals.groups[first] == residuals.groups[second]
    R = np.zeros(first.shape)
    R[is_pair] = residuals.between(fit.params_of_R, first[is_pair], second[is_pair])
    return R
