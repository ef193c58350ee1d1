"""The Gaussian likelihood with the group effects integrated out, and exact draws of those effects.

This is `lmer`'s likelihood before anything is profiled out, on the same cross-products, so an evaluation
does not touch the rows. With e = (y - X beta) / sigma, A = Z'Z and the relative covariance S = LL',
it is -(log|I + L'AL| + e'e - e'Z C Z'e) / 2 - n log(sigma), where C = L (I + L'AL)^-1 L'.
"""

import ctypes
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types
from scipy import linalg

from lmerpy.arrays import Floats, Ints
from lmerpy.design.design import Design
from lmerpy.models.linear import linear_problem
from lmerpy.numerics.cholesky import times_blocks
from lmerpy.numerics.covariances import outer_sums
from lmerpy.numerics.kernels import factor_blocks, kernel, multiply_blocks
from lmerpy.numerics.solver import factorise

_NUMBERS_PER_BATCH = 500_000
_WORTH_THREADS = 25_000  # numbers in the factorisation
_LIVE: "weakref.WeakValueDictionary[int, Collapsed]" = weakref.WeakValueDictionary()  # compiled code holds only ids


class Collapsed:
    """A Gaussian model's cross-products. `columns` (p, n) may be aliased."""

    def __init__(self, design: Design, y: Floats, columns: Floats) -> None:
        self.problem = problem = linear_problem(replace(design, columns=columns))
        self.basis = basis = problem.basis
        responses = problem.responses((y if design.offset is None else y - design.offset)[None])
        self.gram, self.by_effects = responses.gram[0], responses.by_effects[0]
        # The residual is the combination at_zero - beta @ per_coefficient of the conditioned [X y].
        self.at_zero = np.append(responses.least_squares[0], responses.scale[0])
        self.per_coefficient = np.pad(basis.weighted(columns) @ basis.X.T / basis.n, ((0, 0), (0, 1)))
        log_weights = 0.0 if design.weights is None else np.log(design.weights).sum()
        self.constant = (log_weights - basis.n * np.log(2 * np.pi)) / 2
        blocks = list(zip(basis.covariances.blocks, basis.whitenings, strict=True))
        self.to_basis = [
            linalg.block_diag(*(np.linalg.inv(whitening) for block, whitening in blocks if block.factor == factor))
            for factor in range(len(basis.Z.factors))
        ]
        self.failure: BaseException | None = None
        _LIVE[id(self)] = self

    @property
    def suits_threads(self) -> bool:
        """A small `evaluate` is mostly Python, and chains that contend for the interpreter take twice as long."""
        return len(self.to_basis) < 2 or self.basis.pattern.numbers >= _WORTH_THREADS

    def one_factor_data(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The arguments of `one_factor` after the first two."""
        blocks = self.basis.pattern.diagonal(self.problem.ZtZ)
        return self.gram, self.by_effects, blocks, self.to_basis[0]

    def evaluate(self, residual: Floats, roots: Floats) -> tuple[Floats, Floats, Floats]:
        """What `one_factor` returns, for any number of factors, whose `roots` lie end to end."""
        own, start = [], 0
        for matrix in self.to_basis:
            own.append(matrix @ roots[start : start + matrix.size].reshape(matrix.shape))
            start += matrix.size
        pattern, right = self.basis.pattern, residual @ self.by_effects
        cholesky = factorise(self.basis.Z, self.problem.ZtZ, [(root @ root.T)[None] for root in own])
        effects, alpha = cholesky.solve(right[None, None])
        slope = self.by_effects @ effects[0, 0] - self.gram @ residual
        parts = zip(self.to_basis, outer_sums(pattern, alpha, alpha), cholesky.determinant_gradients, own, strict=True)
        by_roots = [(matrix.T @ (explained[0] - trace[0]) @ root).ravel() for matrix, explained, trace, root in parts]
        return (residual @ slope - cholesky.log_determinant) / 2, slope, np.concatenate(by_roots)

    def draw_effects(
        self, beta: Floats, sigma: Floats, roots: Sequence[Floats], rng: np.random.Generator
    ) -> list[Floats]:
        """Each term's effects (S, k, G), given beta (S, p), sigma (S,) and each factor's root (S, k, k).

        A draw from the prior is corrected by the conditional mean given a perturbed residual, which needs
        only solves (Papandreou and Yuille 2010, NIPS 23). Z' times the noise is drawn through a root of Z'Z.
        """
        basis, pattern = self.basis, self.basis.pattern
        drawn = [np.empty((len(beta), *each.shape[1:])) for each in basis.term_effects(np.zeros((1, pattern.q)))]
        noise = _Noise(self)
        step = max(_NUMBERS_PER_BATCH // (pattern.size + pattern.q + basis.n * (len(roots) > 1)), 1)
        for batch in (slice(start, start + step) for start in range(0, len(beta), step)):
            unit = sigma[batch, None]
            own = [matrix @ root[batch] / unit[..., None] for matrix, root in zip(self.to_basis, roots, strict=True)]
            prior = np.empty((len(unit), 1, pattern.q))
            for piece in pattern.pieces:
                piece.of(prior)[:, 0] = own[piece.factor] @ rng.standard_normal((len(unit), piece.width, piece.groups))
            cholesky = factorise(self.basis.Z, self.problem.ZtZ, [root @ root.mT for root in own])
            right = ((self.at_zero - beta[batch] @ self.per_coefficient) / unit @ self.by_effects)[:, None]
            effects = prior + cholesky.solve(right + noise(len(unit), rng) - cholesky.times_ZtZ(prior))[0]
            for kept, new in zip(drawn, basis.term_effects(effects[:, 0] * unit), strict=True):
                kept[batch] = new
        return drawn


class _Noise:
    """Draws (B, 1, q) of Z' times standard normal noise. One factor needs no rows: Z'Z is block diagonal."""

    def __init__(self, collapsed: Collapsed) -> None:
        self.effects, self.root = collapsed.basis.Z, None
        if len(self.effects.factors) == 1:
            variances, axes = np.linalg.eigh(collapsed.one_factor_data()[2][0].transpose(2, 0, 1))
            root = axes * np.sqrt(np.maximum(variances, 0))[:, None]
            self.root = np.ascontiguousarray(root.transpose(1, 2, 0))[None]

    def __call__(self, count: int, rng: np.random.Generator) -> Floats:
        if self.root is None:
            return self.effects.transposed(rng.standard_normal((1, count, self.effects.n))).swapaxes(0, 1)
        return times_blocks(self.root, rng.standard_normal((count, 1, *self.root.shape[2:]))).reshape(count, 1, -1)


@kernel
def one_factor(
    residual: Floats, roots: Floats, gram: Floats, by_effects: Floats, blocks: Floats, to_basis: Floats
) -> tuple[Floats, Floats, Floats]:
    """The log-likelihood (1,) less its constants, and its gradients in the first two arguments.

    residual (p + 1,): e as a combination of [X y]; roots (k k,): L in the user's units; blocks (1, k, k, G): A.
    """
    k, groups = blocks.shape[2:]
    root = to_basis @ roots.copy().reshape(k, k)
    solver, pivots = np.empty((1, k, k, groups)), np.empty((1, k, groups))
    factor_blocks(blocks, root.reshape(1, k, k), solver, np.empty_like(solver), pivots)

    right = (residual.copy() @ by_effects).reshape(1, 1, k, groups)
    spherical = np.zeros_like(right)
    multiply_blocks(solver, right, spherical)
    effects = (root @ spherical[0, 0]).reshape(right.shape)
    multiply_blocks(blocks, -effects, right)  # now alpha, Z'V^-1 e
    slope = by_effects @ effects.ravel() - gram @ residual.copy()
    by_root = right[0, 0] @ spherical[0, 0].T - blocks.reshape(k, k * groups) @ solver.reshape(k, k * groups).T

    value, product = 0.0, 1.0
    for i in range(k):
        for pivot in pivots[0, i]:  # logarithms are dear, so take few
            product *= pivot
            if not product < 1e100:
                value, product = value - np.log(product), 1.0
    value += residual.copy() @ slope - np.log(product)
    return np.full(1, value / 2), slope, (to_basis.T.copy() @ by_root).ravel()


@ctypes.CFUNCTYPE(None, ctypes.c_ssize_t, ctypes.c_ssize_t, ctypes.POINTER(ctypes.c_double))
def _call_back(which: int, size: int, pointer: Any) -> None:
    """Replace [NaN, residual, roots] by the results of `Collapsed.evaluate`. The sampler rejects a NaN."""
    held, collapsed = np.ctypeslib.as_array(pointer, (size,)), _LIVE[which]
    if collapsed.failure is None:
        try:
            with np.errstate(all="ignore"):  # the sampler's threads do not inherit the caller's setting
                split = 1 + len(collapsed.gram)
                held[:1], held[1:split], held[split:] = collapsed.evaluate(held[1:split], held[split:])
        except np.linalg.LinAlgError:  # an overflow
            pass
        except BaseException as error:  # Ctrl-C among them; it cannot pass through compiled code
            collapsed.failure = error


# Compiled code finds the callback by name, since its address changes between processes. Numba's own
# object mode would be shorter, but crashes when it is loaded from the cache of a C function.
llvmlite.binding.add_symbol("lmerpy_collapsed", ctypes.cast(_call_back, ctypes.c_void_p).value)
_external = types.ExternalFunction("lmerpy_collapsed", types.void(types.intp, types.intp, types.CPointer(types.double)))


@kernel
def many_factors(residual: Floats, roots: Floats, which: Ints) -> tuple[Floats, Floats, Floats]:
    """`Collapsed.evaluate` from compiled code; `which` (1,) is the object's id."""
    held = np.concatenate((np.full(1, np.nan), residual, roots))
    _external(which[0], held.size, held.ctypes)
    return held[:1], held[1 : 1 + residual.size], held[1 + residual.size :]
