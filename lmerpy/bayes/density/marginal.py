"""The Gaussian likelihood with the group effects integrated out, and exact draws of those effects.

This is `lmer`'s likelihood before anything is profiled out, on the same cross-products, so an evaluation does not
touch the rows. With e = (y - X beta) / sigma, it is -e'e / 2 - n log(sigma) plus what `integral` gives for Z'e.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba import carray
from scipy import linalg, sparse

from lmerpy.arrays import Floats, Ints
from lmerpy.bayes.density.integral import integral_for
from lmerpy.bayes.density.native import Handle, Native, add, dot, evaluate
from lmerpy.design.design import Design
from lmerpy.models.linear import linear_problem

_NUMBERS_PER_BATCH = 500_000


class _Products(NamedTuple):
    """e sigma is the combination at_zero - beta @ per_coefficient of the conditioned [X y], which has c columns."""

    at_zero: Floats  # (c,)
    per_coefficient: Floats  # (p, c)
    gram: Floats  # (c, c): [X y]'[X y]
    by_effects: Floats  # (c, q): Z'[X y]
    n: int
    constant: float
    # The sparse matrix that takes the roots' entries from the user's scale to the conditioned basis.
    rows: Ints
    columns: Ints
    factors: Floats
    entries: int
    integral: Handle


class Marginal:
    """`likelihood` takes beta, sigma and the other population parameters, and then the roots' entries."""

    def __init__(self, design: Design, y: Floats, columns: Floats) -> None:
        """`columns` (p, n) may be aliased."""
        problem = linear_problem(replace(design, columns=columns))
        basis = problem.basis
        responses = problem.responses((y if design.offset is None else y - design.offset)[None])
        self.basis = basis
        self.blocks = basis.pattern.diagonal(problem.ZtZ)[0] if design.terms else np.zeros((0, 0, 0))  # (k, k, G)
        self.integral = integral_for(basis.pattern, problem.ZtZ, self.blocks)

        changes = [np.zeros((0, 0))]
        for factor in range(len(basis.Z.factors)):
            pairs = zip(basis.covariances.blocks, basis.whitenings, strict=True)
            change = linalg.block_diag(*(np.linalg.inv(matrix) for block, matrix in pairs if block.factor == factor))
            changes.append(sparse.kron(change, sparse.eye_array(len(change))))
        self.to_basis = sparse.coo_array(sparse.block_diag([sparse.coo_array(change) for change in changes]))
        self.to_basis.eliminate_zeros()

        log_weights = 0.0 if design.weights is None else np.log(design.weights).sum()
        self.products = _Products(
            at_zero=np.append(responses.least_squares[0], responses.scale[0]),
            per_coefficient=np.pad(basis.weighted(columns) @ basis.X.T / basis.n, ((0, 0), (0, 1))),
            gram=responses.gram[0],
            by_effects=responses.by_effects[0],
            n=basis.n,
            constant=float(log_weights - basis.n * np.log(2 * np.pi)) / 2,
            rows=self.to_basis.row,
            columns=self.to_basis.col,
            factors=self.to_basis.data.astype(float),
            entries=self.to_basis.shape[0],
            integral=self.integral,  # type: ignore[arg-type]
        )
        self.likelihood = Native(log_likelihood, self.products)

    def draw_effects(self, beta: Floats, sigma: Floats, roots: Floats, rng: np.random.Generator) -> list[Floats]:
        """Each term's effects (S, k, G), given beta (S, p), sigma (S,) and the roots' entries (S, entries).

        A draw from the prior is corrected by the conditional mean given a perturbed residual, which needs only solves
        (Papandreou and Yuille 2010, NIPS 23).
        """
        basis = self.basis
        pattern = basis.pattern
        drawn = [np.empty((len(beta), *term.shape[1:])) for term in basis.term_effects(np.zeros((1, pattern.q)))]
        starts = np.cumsum([0, *(piece.width**2 for piece in sorted(pattern.pieces))])
        noise_root = None if pattern.m else _square_roots(self.blocks)
        step = max(_NUMBERS_PER_BATCH // (3 * pattern.q + (basis.n if pattern.m else 0)), 1)
        for start in range(0, len(beta), step):
            batch = slice(start, start + step)
            unit = sigma[batch, None]
            relative = (self.to_basis @ roots[batch].T).T / unit
            from_prior = np.empty((len(unit), pattern.q))
            for piece in pattern.pieces:
                root = relative[:, starts[piece.factor] : starts[piece.factor + 1]].reshape(len(unit), piece.width, -1)
                piece.of(from_prior)[:] = root @ rng.standard_normal((len(unit), piece.width, piece.groups))

            residual = (self.products.at_zero - beta[batch] @ self.products.per_coefficient) / unit
            right = residual @ self.products.by_effects + self._perturbation(from_prior, noise_root, rng)
            _, gradients = self.integral.at_each(np.hstack([relative, right]))
            effects = from_prior + gradients[:, starts[-1] :]
            for kept, new in zip(drawn, basis.term_effects(effects * unit), strict=True):
                kept[batch] = new
        return drawn

    def _perturbation(self, effects: Floats, noise_root: Floats | None, rng: np.random.Generator) -> Floats:
        """Z'(noise - Z effects) for standard normal noise, (S, q). One factor needs no rows: Z'Z is block diagonal."""
        if noise_root is None:
            noise = rng.standard_normal((len(effects), self.basis.n))
            return self.basis.Z.transposed((noise - self.basis.Z.times(effects))[None])[0]
        by_group = self.basis.pattern.layer.of(effects)
        noise = np.einsum("ijg,sjg->sig", noise_root, rng.standard_normal(by_group.shape))
        return (noise - np.einsum("ijg,sjg->sig", self.blocks, by_group)).reshape(effects.shape)


def _square_roots(blocks: Floats) -> Floats:
    """R (k, k, G), such that RR' is each of the blocks, which may be singular."""
    variances, axes = np.linalg.eigh(blocks.transpose(2, 0, 1))
    return np.ascontiguousarray((axes * np.sqrt(np.maximum(variances, 0))[:, None]).transpose(1, 2, 0))


def log_likelihood(size: int, x_at: Any, gradient_at: Any, value_at: Any, table_at: Any) -> int:
    table = table_at[0]
    x = carray(x_at, size)
    gradient = carray(gradient_at, size)
    p, c = table.per_coefficient.shape
    q = table.by_effects.shape[1]
    entries = table.entries
    first_entry = size - entries
    sigma = x[p]
    start = np.intp(0)

    e = np.empty(c)
    for j in range(c):
        total = table.at_zero[j]
        for i in range(p):
            total -= x[i] * table.per_coefficient[i, j]
        e[j] = total / sigma

    value = table.constant - table.n * math.log(sigma)
    by_sigma = -table.n / sigma
    by_e = np.zeros(c)
    for j in range(c):
        by_e[j] = -dot(table.gram[j], start, e, start, c)
        value += e[j] * by_e[j] / 2

    if q:
        inner = np.zeros(entries + q)  # the relative roots in the conditioned basis, and then Z'e
        by_inner = np.zeros(entries + q)
        for t in range(len(table.factors)):
            inner[table.rows[t]] += table.factors[t] * x[first_entry + table.columns[t]] / sigma
        for j in range(c):
            add(e[j], table.by_effects[j], start, inner, entries, q)
        value += evaluate(table.integral, inner, by_inner)
        for t in range(len(table.factors)):
            gradient[first_entry + table.columns[t]] += table.factors[t] * by_inner[table.rows[t]] / sigma
        by_sigma -= dot(inner, start, by_inner, start, entries) / sigma
        for j in range(c):
            by_e[j] += dot(table.by_effects[j], start, by_inner, entries, q)

    for i in range(p):
        gradient[i] = -dot(table.per_coefficient[i], start, by_e, start, c) / sigma
    gradient[p] = by_sigma - dot(e, start, by_e, start, c) / sigma
    value_at[0] = value
    return 0
