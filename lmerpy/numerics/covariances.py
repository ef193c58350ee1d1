"""All covariance parameters of a model, and the one matrix for each grouping factor that they make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lmerpy.arrays import Bools, Floats
from lmerpy.numerics.charts import Region, Space
from lmerpy.numerics.newton import Optimum
from lmerpy.numerics.pattern import Pattern
from lmerpy.numerics.structures import Structure

_SINGULAR_SD = 1e-4  # lme4's threshold, here free of units
_NO_INFORMATION = 1e-9  # over a long step, in units of deviance: a direction with less is flat
_INVOLVED = 1e-4  # the share of a parameter that must lie in flat directions for its term to be named
_CLEAR_VARIANCE = 0.05  # of the squared resolution: the least eigenvalue of a start
_RIDGE = 1e-3  # the share by which a scoring step raises the diagonal of a matrix that may be singular
_TINY = 1e-100  # and what it adds in case that diagonal is zero


@dataclass(frozen=True, eq=False)
class Block:
    """A term's place. Terms on one factor are the diagonal blocks of that factor's matrix."""

    structure: Structure
    factor: int
    rows: slice  # of the factor's matrix
    params: slice  # of the P parameters


class Covariances:
    """Sigma as a function of `size` parameters. Factor f has a matrix of order `widths[f]`, which its groups share."""

    def __init__(self, structures: Sequence[Structure], factors: Sequence[int]) -> None:
        """For each term, its structure and the number of its grouping factor."""
        self.widths = [0] * len(set(factors))
        self.size = 0
        self.blocks = []
        for structure, factor in zip(structures, factors, strict=True):
            rows = slice(self.widths[factor], self.widths[factor] + structure.width)
            params = slice(self.size, self.size + structure.size)
            self.blocks.append(Block(structure, factor, rows, params))
            self.widths[factor] = rows.stop
            self.size = params.stop
        self.is_linear = all(structure.is_linear for structure in structures)
        self._constant_directions: list[Floats] | None = None

    def regions(self, resolutions: Sequence[float]) -> list[Region]:
        return [region for block in self.blocks for region in block.structure.regions(resolutions[block.factor])]

    def matrices(self, params: Floats) -> list[Floats]:
        """(B, k, k) for each factor."""
        matrices = [np.zeros((len(params), width, width)) for width in self.widths]
        for block in self.blocks:
            matrices[block.factor][:, block.rows, block.rows] = block.structure.matrix(params[:, block.params])
        return matrices

    def directions(self, params: Floats) -> list[Floats]:
        """(B or 1, P, k, k) for each factor: the derivatives of its matrix."""
        if self._constant_directions is not None:
            return self._constant_directions
        batch = 1 if self.is_linear else len(params)
        directions = [np.zeros((batch, self.size, width, width)) for width in self.widths]
        for block in self.blocks:
            derivatives = block.structure.directions(params[:, block.params])
            directions[block.factor][:, block.params, block.rows, block.rows] = derivatives
        if self.is_linear:
            self._constant_directions = directions
        return directions

    def chain(self, params: Floats, gradients: Sequence[Floats]) -> Floats:
        """The chain rule: from gradients (B, k, k) in each factor's matrix to the gradient (B, P) in the parameters."""
        total = np.zeros((len(params), self.size))
        for direction, gradient in zip(self.directions(params), gradients, strict=True):
            total += np.einsum("baij,bij->ba", direction, gradient)
        return total

    def along_directions(self, params: Floats, pattern: Pattern, vectors: Floats) -> Floats:
        """Each derivative of the covariance of all q effects, times vectors (B, q): (B, P, q)."""
        directions = self.directions(params)
        out = np.empty((len(vectors), self.size, pattern.q))
        for piece in pattern.pieces:
            stacked = directions[piece.factor].reshape(-1, self.size * piece.width, piece.width)
            effects = piece.of(vectors)
            moved = stacked * effects if piece.width == 1 else stacked @ effects  # the same, but faster for scalars
            piece.of(out)[:] = moved.reshape(len(out), self.size, piece.width, -1)
        return out

    def nearest(self, matrices: Sequence[Floats]) -> Floats:
        """(B, P): the parameters that come nearest to a matrix (B, k, k) for each factor."""
        parts = [block.structure.nearest(matrices[block.factor][:, block.rows, block.rows]) for block in self.blocks]
        return np.hstack(parts) if parts else np.zeros((1, 0))

    def neutral(self) -> Floats:
        """(1, P): every factor adds as much variance as the residual does."""
        return self.nearest([np.eye(width)[None] / width for width in self.widths])

    def restarts(self, params: Floats, converged: Bools) -> Iterator[tuple[Bools, Floats]]:
        """Which optima to doubt, and where else to start them. `params` may have further columns."""
        if not converged.all():
            other = params.copy()
            other[:, : self.size] = self.neutral()
            yield ~converged, other
        for block in self.blocks:
            for doubtful, term_start in block.structure.other_starts(params[:, block.params]):
                other = params.copy()
                other[:, block.params] = term_start
                yield doubtful, other

    def singular(self, params: Floats) -> list[Bools]:
        """For each term, whether (B,) some combination of its effects has no variance."""
        matrices = [block.structure.matrix(params[:, block.params]) for block in self.blocks]
        return [np.linalg.eigvalsh(matrix)[:, 0] < _SINGULAR_SD**2 for matrix in matrices]

    def any_singular(self, params: Floats) -> Bools:
        """(B,): whether any term is."""
        return np.any([np.zeros(len(params), dtype=bool), *self.singular(params)], axis=0)

    def flat(self, optimum: Optimum, resolutions: Sequence[float]) -> tuple[bool, ...]:
        """For each term of one fit, whether it lies along a direction with neither slope nor information."""
        params = optimum.params[0]
        covariance = slice(self.size)  # a generalised model has further parameters
        directions = Space(self.regions(resolutions)).inward(params[None, covariance])[0]
        slopes = directions @ optimum.last.gradient[0, covariance]
        information = directions @ optimum.last.information[0, covariance, covariance] @ directions.T
        sensitivity = information + slopes * slopes[:, None]
        strengths, axes = np.linalg.eigh(np.where(np.isfinite(sensitivity), sensitivity, 0))
        flat_axes = axes[:, np.abs(strengths) < _NO_INFORMATION]  # negative weights can give a negative one
        involved = np.sum(flat_axes**2, axis=1) > _INVOLVED
        is_nonzero = np.abs(params) > _SINGULAR_SD
        verdicts = []
        for block in self.blocks:
            # A zero SD hides a correlation, and is reported as a singular fit instead.
            is_hidden = not block.structure.is_linear and not is_nonzero[block.params].all()
            verdicts.append(bool(involved[block.params].any()) and not is_hidden)
        return tuple(verdicts)

    def inside(self, matrices: Sequence[Floats], resolutions: Sequence[float]) -> Floats:
        """Parameters near `matrices` and clear of the boundary, to start from."""
        lifted = []
        for matrix, resolution in zip(matrices, resolutions, strict=True):
            variances, axes = np.linalg.eigh(matrix)
            variances = np.maximum(variances, _CLEAR_VARIANCE * resolution**2)
            lifted.append((axes * variances[:, None]) @ axes.mT)
        return self.nearest(lifted)


def outer_sums(pattern: Pattern, left: Floats, right: Floats, weights: Floats | None = None) -> list[Floats]:
    """For each factor, the sum (B, k, k) over its groups and over c of left right', both (B, c, q).

    `weights` (c, 1, 1) multiply the terms.
    """
    sums = [np.zeros((len(left), len(slots), len(slots))) for slots in pattern.slots]
    for piece in pattern.pieces:
        products = piece.of(left) @ piece.of(right).mT
        if weights is not None:
            products = products * weights
        sums[piece.factor] += products.sum(axis=1)
    return sums


def scoring_step(pattern: Pattern, traces: Sequence[Floats], gradients: Sequence[Floats]) -> list[Floats]:
    """The change in each factor's matrix by Fisher scoring, as if all of its groups were alike.

    `traces` and `gradients` are the derivatives (B, k, k) of log|V| and of the deviance in each factor's matrix.
    """
    changes = []
    for slots, trace, gradient in zip(pattern.slots, traces, gradients, strict=True):
        width, groups = slots.shape
        inverse = np.linalg.inv(trace + (_RIDGE * trace + _TINY) * np.eye(width))
        changes.append(-groups * inverse @ gradient @ inverse)
    return changes
