"""Residuals that depend on the past only through their group's previous row, in time linear in the rows.

With r the correlation of a row with that one (0 for a group's first), the standardised residuals follow
e[i] = r[i] e[i - 1] + sqrt(1 - r[i]^2) w[i], for independent w. So Q is tridiagonal.
"""

from functools import cached_property

import numpy as np

from lmerpy.arrays import Floats, Ints
from lmerpy.numerics.kernels import kernel
from lmerpy.numerics.residual_covariance import ResidualCovariance, ResidualLayout, ResidualRows

_SINGULAR = 1e-13  # the share of a row's variance that the previous row leaves


@kernel
def _accumulate(r: Floats, vectors: Floats, backwards: bool) -> None:
    """Add to each entry of vectors (B, c, n), in turn, its neighbour times the correlation r (B, n) between them."""
    n = r.shape[1]
    for b in range(vectors.shape[0]):
        for c in range(vectors.shape[1]):
            if backwards:
                for i in range(n - 1, 0, -1):
                    vectors[b, c, i - 1] += r[b, i] * vectors[b, c, i]
            else:
                for i in range(1, n):
                    vectors[b, c, i] += r[b, i] * vectors[b, c, i - 1]


class Chains(ResidualLayout):
    def __init__(self, rows: ResidualRows) -> None:
        self.rows = rows
        self.order = rows.in_time_order()
        self.U = rows.U[:, self.order]
        self.followers = np.flatnonzero(np.diff(rows.groups[self.order]) == 0) + 1  # the rows that have a previous one
        coordinates = rows.coordinates[:, self.order]
        gaps = rows.correlation.separations(coordinates[:, self.followers], coordinates[:, self.followers - 1])
        self.separations, places = np.unique(gaps, return_inverse=True)
        self.keys = np.full(len(self.order), len(self.separations))  # a group's first row reads a zero at the end
        self.keys[self.followers] = places
        self.numbers = 8 * len(self.order)

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        own = np.arange(len(self.order))
        later = self.followers
        return np.concatenate([own, later, later - 1]), np.concatenate([own, later - 1, later])

    def by_row(self, by_separation: Floats) -> Floats:
        """(..., L) to (..., n)."""
        zeros = np.zeros((*by_separation.shape[:-1], 1))
        return np.concatenate([by_separation, zeros], axis=-1).take(self.keys, axis=-1)

    def at(self, params: Floats) -> "ChainCovariance":
        return ChainCovariance(self, params)


class ChainCovariance(ResidualCovariance):
    def __init__(self, chains: Chains, params: Floats) -> None:
        self.chains = chains
        correlation = chains.rows.correlation
        self.own_params = params[:, : correlation.size]
        by_gap = correlation.at(self.own_params, chains.separations)
        is_singular = np.any(1 - by_gap**2 < _SINGULAR, axis=1)
        by_gap[is_singular] = 0
        self.r = chains.by_row(by_gap)
        self.innovation = 1 - self.r**2
        self.sds = np.exp(params[:, correlation.size :] @ chains.U)
        self.log_determinant = np.where(is_singular, np.inf, np.log(self.innovation).sum(axis=1))

        # Q's diagonal (B, n), and the entries (B, n - 1) beside it.
        regression = self.r[:, 1:] / self.innovation[:, 1:]
        self.diagonal = 1 / self.innovation
        self.diagonal[:, :-1] += self.r[:, 1:] * regression
        self.diagonal /= self.sds**2
        self.beside = -regression / (self.sds[:, 1:] * self.sds[:, :-1])

    @cached_property
    def slopes(self) -> Floats:
        """(B, the correlation's parameters, n): the derivatives of r."""
        chains = self.chains
        return chains.by_row(chains.rows.correlation.slopes(self.own_params, chains.separations))

    def solve(self, vectors: Floats) -> Floats:
        out = self.diagonal[:, None] * vectors
        if len(self.chains.followers):
            out[..., 1:] += self.beside[:, None] * vectors[..., :-1]
            out[..., :-1] += self.beside[:, None] * vectors[..., 1:]
        return out

    def whiten(self, vectors: Floats) -> Floats:
        out = vectors / self.sds[:, None]
        out[..., 1:] -= self.r[:, None, 1:] * out[..., :-1]
        return out / np.sqrt(self.innovation)[:, None]

    def colour(self, vectors: Floats) -> Floats:
        return self.sds[:, None] * self._sums(vectors * np.sqrt(self.innovation)[:, None], backwards=False)

    def _sums(self, vectors: Floats, backwards: bool) -> Floats:
        """The lower triangle of the correlation matrix times vectors, or else the upper."""
        out = np.array(vectors, order="C")
        _accumulate(self.r, out, backwards)
        return out

    @cached_property
    def entries(self) -> Floats:  # type: ignore[override]
        beside = self.beside.take(self.chains.followers - 1, axis=1)
        return np.hstack([self.diagonal, beside, beside])

    @property
    def determinant_gradient(self) -> Floats:
        by_correlation = np.matvec(self.slopes, -2 * self.r / self.innovation)
        return np.hstack([by_correlation, np.zeros((len(self.r), len(self.chains.U)))])

    def form_gradient(self, vectors: Floats, weights: Floats | None = None) -> Floats:
        # The form is the sum of `diagonal` times `squares` and of `beside` times `products`.
        squares = np.einsum("bcn,bcn->bn", vectors, vectors)
        products = 2 * np.einsum("bcn,bcn->bn", vectors[..., 1:], vectors[..., :-1])
        if weights is not None:
            n = squares.shape[1]
            below, above = np.hsplit(weights[:, n:], 2)
            squares += weights[:, :n]
            products[:, self.chains.followers - 1] += below + above

        across = self.beside * products
        by_log_sd = -2 * self.diagonal * squares
        by_log_sd[:, 1:] -= across
        by_log_sd[:, :-1] -= across

        squares /= self.sds**2
        products /= self.sds[:, 1:] * self.sds[:, :-1]
        r = self.r[:, 1:]
        by_r = (2 * r * (squares[:, 1:] + squares[:, :-1]) - (1 + r**2) * products) / self.innovation[:, 1:] ** 2
        return np.hstack([np.matvec(self.slopes[..., 1:], by_r), by_log_sd @ self.chains.U.T])

    def directions_times(self, vector: Floats) -> Floats:
        scaled = (self.sds * vector)[:, None]
        from_earlier = self._sums(scaled, backwards=False)
        from_later = self._sums(scaled, backwards=True)

        # A correlation is the product of the r between its two rows, so each r passes on what reaches it.
        forwards, backwards = np.zeros((2, *self.slopes.shape))
        forwards[..., 1:] = self.slopes[..., 1:] * from_earlier[..., :-1]
        backwards[..., :-1] = self.slopes[..., 1:] * from_later[..., 1:]
        by_correlation = self._sums(forwards, backwards=False) + self._sums(backwards, backwards=True)

        # An SD enters its row and its column.
        moved = self.chains.U * scaled
        by_column = self._sums(moved, backwards=False) + self._sums(moved, backwards=True) - moved
        by_row = self.chains.U * (from_earlier + from_later - scaled)
        return self.sds[:, None] * np.concatenate([by_correlation, by_row + by_column], axis=1)
