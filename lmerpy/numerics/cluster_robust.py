"""Cluster-robust variances of a linear model, and their degrees of freedom (Pustejovsky and Tipton 2018, JBES 36(4)).

Cluster j has the fitted covariance Phi = LL', columns X and residuals e. The coefficients are whitened, so that their
model-based covariance is the identity. The sandwich is the sum of u u', where u = X' Phi^-1 A e. For CR0, A is the
identity. For CR2 it makes the sandwich unbiased if Phi is right (Bell and McCaffrey 2002, Surv. Methodol. 28(2)):

    A = L B^(-1/2) L',   where B = L' (Phi - XX') L.

All that follows needs only L^-1 X and E = L' A Phi^-1 X, whose rows are kept cluster after cluster.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lmerpy.arrays import Floats

_ABSORBED = 1e-9  # the share of a direction in a cluster that the coefficients leave, below which they fit it exactly


class Clusters(NamedTuple):
    """m clusters of s rows each. Phi = R + ZZ'."""

    X: Floats  # (m, s, p)
    Z: Floats  # (m, s, q)
    e: Floats  # (m, s, 1)
    R: Floats | None  # (m, s, s); None for the identity

    def reduced(self) -> "Clusters":
        """In an orthonormal basis of all their columns. Outside it, Phi and A are the identity and nothing happens."""
        columns = np.concatenate([self.X, self.Z, self.e], axis=2)
        if self.R is not None or columns.shape[1] <= columns.shape[2]:
            return self
        coordinates = np.asarray(np.linalg.qr(columns, mode="r"))
        X, Z, e = np.split(coordinates, [self.X.shape[2], -1], axis=2)
        return Clusters(X, Z, e, None)


def _adjusted(L: Floats, white_X: Floats) -> Floats:
    """E for CR2. B = FF' has the square of Phi's condition number, so its root comes from F."""
    shares, axes = np.linalg.eigh(np.eye(L.shape[1]) - white_X @ white_X.mT)
    is_left = shares > _ABSORBED
    gram = L.mT @ L
    F = gram @ axes * np.sqrt(np.where(is_left, shares, 0))[:, None]
    vectors, values, _ = np.linalg.svd(F)
    inverse_values = 1 / np.where(is_left[:, ::-1], values, np.inf)  # the values descend, and the shares ascend
    return gram @ (vectors * inverse_values[:, None]) @ (vectors.mT @ white_X)


class LinearSandwich:
    """`covariance` (p, p) is the sandwich. With `is_adjusted` it is CR2, and otherwise CR0."""

    def __init__(self, batches: Iterable[Clusters], is_adjusted: bool) -> None:
        self.parts = []
        scores = []
        for batch in batches:
            X, Z, e, R = batch.reduced()
            Phi: Floats = Z @ Z.mT + (np.eye(X.shape[1]) if R is None else R)
            L = np.asarray(np.linalg.cholesky(Phi), dtype=np.float64)
            whitened: Floats = np.linalg.solve(L, np.concatenate([X, e], axis=2))
            white_X = whitened[..., :-1]
            white_e = whitened[..., -1:]
            E = _adjusted(L, white_X) if is_adjusted else white_X
            self.parts.append((white_X, E))
            scores.append((E.mT @ white_e)[..., 0])
        self.scores = np.vstack(scores)  # (J, p)
        self.covariance = self.scores.T @ self.scores

    def _products(self, axes: Floats) -> Iterator[tuple[Floats, Floats]]:
        for white_X, E in self.parts:
            along = E @ axes
            yield along.mT @ along, white_X.mT @ along

    def wishart_df(self, axes: Floats) -> tuple[float, float]:
        """For orthonormal `axes` (p, q): the df of a Wishart matrix with the sandwich's total variance along them, and
        the least share of the true variance that the sandwich is expected to show.

        For one axis these are Satterthwaite's df. The sandwich's moments are sums over pairs of clusters of the q by q
        matrices P_ij = G_i [i = j] - h_i'h_j.
        """
        G, h = (np.concatenate(part) for part in zip(*self._products(axes), strict=True))
        shares, directions = np.linalg.eigh(np.sum(G - h.mT @ h, axis=0))
        if not shares[0] > _ABSORBED:
            return np.nan, 0.0
        standardising = directions / np.sqrt(shares)
        G = standardising.T @ G @ standardising
        h = h @ standardising
        own = h.mT @ h
        total = _over_all_pairs(h) + np.sum(_variance_terms(G - own) - _variance_terms(own))
        q = len(shares)
        return float(q * (q + 1) / total), float(shares[0])


def _variance_terms(P: Floats) -> Floats:
    """tr(PP) + tr(P)^2, for matrices (..., q, q)."""
    return np.einsum("...st,...ts->...", P, P) + np.einsum("...ss->...", P) ** 2


def _over_all_pairs(h: Floats) -> float:
    """The sum of `_variance_terms` of h_i'h_j, for h (J, p, q): pair by pair, or through the sum of h_j h_j'."""
    J, p, q = h.shape
    if p >= J:
        return float(sum(_variance_terms(one.T @ h).sum() for one in h))
    flat = h.reshape(J, p * q)
    T = (flat.T @ flat).reshape(p, q, p, q)
    return float(np.einsum("asbt,atbs->", T, T) + np.sum(T**2))
