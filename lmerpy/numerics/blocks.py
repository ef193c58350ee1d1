"""Residuals with a dense covariance matrix in each group. Groups with the same pattern share one factorisation.

A pattern is the separations of a group's rows, with their dispersion columns. The T patterns that have k rows and
G groups each make a bundle, whose rows are stored as an array (T, G, k), so that one matrix product serves them all.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lmerpy import limits
from lmerpy.arrays import Bools, Floats, Ints
from lmerpy.errors import LimitError
from lmerpy.numerics.residual_covariance import ResidualCovariance, ResidualLayout, ResidualRows

_SINGULAR = 1e-13  # the share of a row's variance that the group's earlier rows leave
_MATRICES_HELD = 5  # for each pattern, beside the derivatives
_NUMBERS_PER_PAIR = 20  # of rows in a group, with random effects: their codes, columns and products
_STEP = 1e-7


class Bundle(NamedTuple):
    span: slice  # of the sorted rows
    shape: tuple[int, int, int]  # T, G, k
    keys: Ints  # (T, k, k): places among the separations
    U: Floats  # (r, T, k)

    def of(self, vectors: Floats) -> Floats:
        """The view (..., T, G, k) of vectors (..., n)."""
        return vectors[..., self.span].reshape(*vectors.shape[:-1], *self.shape)

    def add_by_separation(self, totals: Floats, matrices: Floats) -> None:
        """totals (B, L) += the entries of matrices (B, T, k, k)."""
        np.add.at(totals.T, self.keys, np.moveaxis(matrices, 0, -1))


def _bundled_rows(rows: ResidualRows) -> Iterator[Ints]:
    """The design's rows (T, G, k) in each bundle."""
    order = rows.in_time_order()
    sizes = np.bincount(rows.groups)
    firsts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]):
        members = order[firsts[sizes == size, None] + np.arange(size)]
        marks = rows.coordinates[:, members]
        if len(marks) == 1:  # in one dimension, the separations from the first row settle all the others
            marks = rows.correlation.separations(marks[..., :1], marks)[None]
        by_pattern = defaultdict(list)
        for group, pattern in enumerate(np.hstack([*marks, *rows.U[:, members]])):
            by_pattern[pattern.tobytes()].append(group)
        by_count = defaultdict(list)
        for groups in by_pattern.values():
            by_count[len(groups)].append(groups)
        for patterns in by_count.values():
            yield members[np.array(patterns)]


def check_numbers(numbers: int, longest: int) -> None:
    if longest > limits.CORRELATED_ROWS or numbers > limits.CORRELATION_ENTRIES:
        raise LimitError(
            f"Groups of up to {longest:,} correlated rows need {numbers:,} numbers; the limits are "
            f"{limits.CORRELATED_ROWS:,} rows and {limits.CORRELATION_ENTRIES:,} numbers. Use smaller groups after the "
            "'|', or corAR1(), corCAR1() or corARMA() with q=0, which take series of any length (in lmer(), with "
            "Satterthwaite's tests)."
        )


class Blocks(ResidualLayout):
    def __init__(self, rows: ResidualRows) -> None:
        self.rows = rows
        bundled = list(_bundled_rows(rows))
        self.order = np.concatenate([members.ravel() for members in bundled])
        self.longest = bundled[-1].shape[2]
        self.numbers = (rows.size + _MATRICES_HELD) * sum(len(members) * members.shape[2] ** 2 for members in bundled)
        check_numbers(self.numbers, self.longest)

        by_bundle = []
        for members in bundled:
            coordinates = rows.coordinates[:, members[:, 0]]
            by_bundle.append(rows.correlation.separations(coordinates[..., None], coordinates[..., None, :]))
        self.separations = np.unique(np.concatenate([own.ravel() for own in by_bundle]))
        self.bundles = []
        start = 0
        for members, own in zip(bundled, by_bundle, strict=True):
            span = slice(start, start + members.size)
            keys = np.searchsorted(self.separations, own)
            self.bundles.append(Bundle(span, members.shape, keys, rows.U[:, members[:, 0]]))  # type: ignore[arg-type]
            start = span.stop

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """Bundle by bundle, as arrays (T, G, k, k)."""
        count = sum(bundle.keys.size * bundle.shape[1] for bundle in self.bundles)
        check_numbers(self.numbers + _NUMBERS_PER_PAIR * count, self.longest)
        firsts = []
        seconds = []
        for bundle in self.bundles:
            k = bundle.shape[2]
            members = np.arange(bundle.span.start, bundle.span.stop)
            firsts.append(np.repeat(members, k))
            seconds.append(np.tile(members.reshape(-1, k), k).ravel())
        return np.concatenate(firsts), np.concatenate(seconds)

    def _correlation_start(self, standardised: Floats) -> Floats:
        products, squares = np.zeros((2, len(standardised), len(self.separations)))
        standardised = standardised.take(self.order, axis=1)
        for bundle in self.bundles:
            own = bundle.of(standardised)
            moments = own.mT @ own
            sums = moments.diagonal(axis1=2, axis2=3)
            bundle.add_by_separation(products, moments)
            bundle.add_by_separation(squares, (sums[..., None] + sums[..., None, :]) / 2)
        return self.rows.correlation.start_near(self.separations, products / np.where(squares > 0, squares, 1))

    def at(self, params: Floats) -> "BlockCovariance":
        return BlockCovariance(self, params)


def _lower_factors(correlations: Floats) -> tuple[Floats, Bools]:
    """Of matrices (B, T, k, k), and which (B,) have a singular one. Those get identities."""
    identity = np.eye(correlations.shape[-1])
    try:
        factors: np.ndarray = np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        if len(correlations) == 1:
            return np.broadcast_to(identity, correlations.shape), np.ones(1, dtype=bool)
        each_factor, each_verdict = zip(*map(_lower_factors, correlations[:, None]), strict=True)
        return np.concatenate(each_factor), np.concatenate(each_verdict)
    is_singular = ~np.all(factors.diagonal(axis1=2, axis2=3) ** 2 > _SINGULAR, axis=(1, 2))
    factors[is_singular] = identity
    return factors, is_singular


def _flat(arrays: Floats) -> Floats:
    """(B, c, ...) as (B, c, the rest)."""
    return arrays.reshape(*arrays.shape[:2], math.prod(arrays.shape[2:]))


class BlockCovariance(ResidualCovariance):
    """Lists here have an array for each bundle, (B, T, k, k) unless it says otherwise."""

    def __init__(self, blocks: Blocks, params: Floats) -> None:
        self.blocks = blocks
        self.bundles = blocks.bundles
        self.correlation = blocks.rows.correlation
        self.params = params
        self.own_params = params[:, : self.correlation.size]
        self.by_separation = self.correlation.at(self.own_params, blocks.separations)
        self.log_determinant = np.zeros(len(params))
        self.sd_products = []
        self.L = []
        self.L_inverse = []
        for bundle in self.bundles:
            factors, is_singular = _lower_factors(self.by_separation.take(bundle.keys, axis=1))
            pivots = factors.diagonal(axis1=2, axis2=3)
            self.log_determinant += np.where(is_singular, np.inf, 2 * bundle.shape[1] * np.log(pivots).sum(axis=(1, 2)))
            sds = np.exp(np.einsum("br,rtk->btk", params[:, self.correlation.size :], bundle.U))
            self.sd_products.append(sds[..., None] * sds[..., None, :])
            self.L.append(sds[..., None] * factors)
            self.L_inverse.append(np.linalg.inv(factors) / sds[..., None, :])
        self.Q = [inverse.mT @ inverse for inverse in self.L_inverse]

    @cached_property
    def directions(self) -> list[Floats]:
        """(B, P, T, k, k): the derivatives of R."""
        slopes = self.correlation.slopes(self.own_params, self.blocks.separations)
        directions = []
        for bundle, sd_products in zip(self.bundles, self.sd_products, strict=True):
            correlations = self.by_separation.take(bundle.keys, axis=1)
            by_sds = (bundle.U[..., None] + bundle.U[..., None, :]) * correlations[:, None]
            directions.append(np.concatenate([slopes.take(bundle.keys, axis=2), by_sds], axis=1) * sd_products[:, None])
        return directions

    def times(self, matrices: Sequence[Floats], vectors: Floats) -> Floats:
        """A block diagonal matrix times vectors (B, c, n)."""
        out = np.empty((max(len(vectors), len(self.params)), *vectors.shape[1:]))
        for bundle, matrix in zip(self.bundles, matrices, strict=True):
            np.matmul(bundle.of(vectors), matrix[:, None].mT, out=bundle.of(out))
        return out

    def solve(self, vectors: Floats) -> Floats:
        return self.times(self.Q, vectors)

    def whiten(self, vectors: Floats) -> Floats:
        return self.times(self.L_inverse, vectors)

    def colour(self, vectors: Floats) -> Floats:
        return self.times(self.L, vectors)

    def directions_times(self, vector: Floats) -> Floats:
        out = np.empty((*self.params.shape, vector.shape[1]))
        for bundle, directions in zip(self.bundles, self.directions, strict=True):
            np.matmul(bundle.of(vector[:, None]), directions, out=bundle.of(out))
        return out

    def variate_products(self, vector: Floats, others: Floats) -> tuple[Floats, Floats]:
        """The cross-products of `directions_times(vector)`: (B, P, P) under Q, and (B, P, c) with `others` (B, c, n).

        Where many groups share a pattern, their sums of products stand in for their rows.
        """
        batch, count = self.params.shape
        under_Q = np.zeros((batch, count, count))
        with_others = np.zeros((batch, count, others.shape[1]))
        for bundle, directions, L_inverse in zip(self.bundles, self.directions, self.L_inverse, strict=True):
            _, G, k = bundle.shape
            rows = bundle.of(vector[:, None])
            if k < G:
                with_others += _flat(directions) @ _flat(rows.mT @ bundle.of(others)).mT
                variates = np.linalg.qr(rows, mode="r") @ directions
            else:
                variates = rows @ directions
                with_others += _flat(variates) @ others[..., bundle.span].mT
            whitened = _flat(variates @ L_inverse[:, None].mT)
            under_Q += whitened @ whitened.mT
        return under_Q, with_others

    @cached_property
    def entries(self) -> Floats:  # type: ignore[override]
        by_group = [np.repeat(Q, bundle.shape[1], axis=1) for bundle, Q in zip(self.bundles, self.Q, strict=True)]
        return np.hstack([Q.reshape(len(Q), -1) for Q in by_group])

    @cached_property
    def diagonal(self) -> Floats:  # type: ignore[override]
        return self.times([Q * np.eye(Q.shape[-1]) for Q in self.Q], np.ones((1, 1, len(self.blocks.order))))[:, 0]

    def moments(self, vectors: Floats, weights: Floats | None = None) -> list[Floats]:
        """The sums of vv' over the vectors and a pattern's groups, plus those of any `weights` (B, pairs)."""
        moments = []
        start = 0
        for bundle in self.bundles:
            T, G, k = bundle.shape
            stacked = bundle.of(vectors).swapaxes(1, 2).reshape(len(vectors), T, vectors.shape[1] * G, k)
            moments.append(stacked.mT @ stacked)
            if weights is not None:
                own = weights[:, start : start + T * G * k * k].reshape(-1, T, G, k, k).sum(axis=2)
                moments[-1] += (own + own.mT) / 2
                start += T * G * k * k
        return moments

    def chain(self, gradients: Sequence[Floats]) -> Floats:
        """The chain rule: from gradients in each pattern's matrix to the gradient (B, P) in the parameters."""
        total = np.zeros(self.params.shape)
        for directions, gradient in zip(self.directions, gradients, strict=True):
            flat = gradient.reshape(len(gradient), -1)
            total += np.matvec(directions.reshape(*total.shape, flat.shape[1]), flat)
        return total

    @property
    def determinant_matrices(self) -> list[Floats]:
        """The gradients of log|R| in each pattern's matrix."""
        return [bundle.shape[1] * Q for bundle, Q in zip(self.bundles, self.Q, strict=True)]

    def form_matrices(self, vectors: Floats, weights: Floats | None = None) -> list[Floats]:
        """The same for the form of `form_gradient`."""
        return [-Q @ moments @ Q for Q, moments in zip(self.Q, self.moments(vectors, weights), strict=True)]

    @property
    def determinant_gradient(self) -> Floats:
        return self.chain(self.determinant_matrices)

    def form_gradient(self, vectors: Floats, weights: Floats | None = None) -> Floats:
        return self.chain(self.form_matrices(vectors, weights))

    def second_derivatives(self, gradients: Sequence[Floats]) -> Floats:
        """(B, P, P): the sum of `gradients` times the second derivatives of each pattern's matrix."""
        batch, count = self.params.shape
        own = self.correlation.size
        separations = self.blocks.separations
        total = np.zeros((batch, count, count))
        by_separation = np.zeros((batch, len(separations)))
        parts = zip(self.bundles, self.directions, self.sd_products, gradients, strict=True)
        for bundle, directions, sd_products, gradient in parts:
            by_log_sd = 2 * np.vecdot(directions, gradient[:, None])
            total[:, :, own:] += np.tensordot(by_log_sd, bundle.U, ((2, 3), (1, 2)))
            bundle.add_by_separation(by_separation, gradient * sd_products)
        total[:, own:, :own] = total[:, :own, own:].mT

        def slope_at(params: Floats) -> Floats:
            return np.matvec(self.correlation.slopes(params, separations), by_separation)

        here = slope_at(self.own_params)
        for place, step in enumerate(_STEP * np.eye(own)):
            total[:, place, :own] = (slope_at(self.own_params + step) - here) / _STEP
        return total
